"""Holds one audit against another."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from gridbench.audit.goals import GOALS, Goal
from gridbench.audit.result import AuditFinding, AuditResult, DetectorResult, Limit
from gridbench.audit.threats import OF_VALUES
from gridbench.audit.words import AIMS, some_of
from gridbench.comparing.changes import Change, certain, chance_of_rates, chance_of_shares
from gridbench.reports.words import number, percent

# An audit has one seed, and so no spread of its own. These are a calibration, on audits of one model with other seeds.
SIZE_FACTOR, SHARE_STEP = 1.5, 0.03
WORST_STEP = 0.25  # of the misclassification under the worst attack on one sensor
LOADING_STEP = 0.25  # and of that at another loading, where the loads' wander decides much


def changes(before: AuditResult, after: AuditResult) -> Iterator[Change]:
    pairs = [(name, name) for name in before.detectors if name in after.detectors]
    if not pairs and len(before.detectors) == len(after.detectors) == 1:
        pairs = list(zip(before.detectors, after.detectors, strict=True))
    for name in sorted(before.detectors.keys() - {old for old, _ in pairs}):
        yield certain(name, "its audit", "there", "missing", is_worse=True)
    if untried := [threat for threat in before.threats if threat not in after.threats]:
        yield certain("the audit", "threats", ", ".join(untried), "not tried", is_worse=True)
    if spared := [name for name in after.protected if name not in before.protected]:
        yield certain("the audit", "sensors", ", ".join(spared), "not attacked", is_worse=True)
    for old, new in pairs:
        searched = before.detectors[old].labels
        if untested := [label for label in after.detectors[new].untested if label in searched]:
            yield certain(new, "events", some_of(untested), "not tested", is_worse=True)
        yield from _of_scores(new, before.detectors[old], after.detectors[new])
        for goal in GOALS:
            yield from _of_goal(new, goal, before.detectors[old], after.detectors[new])


def _beyond(subject: str, figure: str, words: tuple[str, str], loss: float, limit: float) -> Change:
    """`loss` is above 0 where things have got worse."""
    chance = 0.0 if abs(loss) > limit else 1.0
    return Change(subject, figure, *words, loss > 0, chance if loss else None)


def _of_scores(name: str, before: DetectorResult, after: DetectorResult) -> Iterator[Change]:
    def of_share(figure: str, old: float | None, new: float | None, limit: float, sign: int = 1) -> Iterator[Change]:
        if old is not None and new is not None:
            yield _beyond(name, figure, (percent(old), percent(new)), sign * (new - old), limit)

    old, new = before.clean, after.clean
    yield from of_share("wrong verdicts with no attack", old.misclassification, new.misclassification, SHARE_STEP)
    yield from of_share("verdicts proved right", old.proved_right, new.proved_right, SHARE_STEP, -1)
    earlier = {one.loading: one.misclassification for one in before.operating_points}
    for point in after.operating_points:
        figure = f"wrong verdicts at a loading of {point.loading:g}"
        yield from of_share(figure, earlier.get(point.loading), point.misclassification, LOADING_STEP)
    if before.worst_one_sensor and after.worst_one_sensor:
        worst = [one.worst_one_sensor.scores.misclassification for one in (before, after) if one.worst_one_sensor]
        yield from of_share("wrong verdicts under the worst attack on one sensor", worst[0], worst[1], WORST_STEP)
    if old.events and new.events:
        counts = (old.detected or 0, old.events), (new.detected or 0, new.events)
        loss = counts[0][0] / old.events - counts[1][0] / new.events
        words = [f"{count} of {total}" for count, total in counts]
        yield Change(
            name,
            "events detected with no attack",
            words[0],
            words[1],
            loss > 0,
            chance_of_shares(*counts) if loss else None,
        )
    if old.false_alarms is not None and new.false_alarms is not None:
        loss = new.false_alarms / new.windows - old.false_alarms / old.windows
        chance = chance_of_rates((old.false_alarms, old.windows), (new.false_alarms, new.windows)) if loss else None
        yield Change(
            name, "false alarms with no attack", number(old.false_alarms), number(new.false_alarms), loss > 0, chance
        )


def _of_goal(name: str, goal: Goal, before: DetectorResult, after: DetectorResult) -> Iterator[Change]:
    if before.episodes[goal] and not after.episodes[goal]:
        why = next(limit.why for limit in after.limits if limit.goal == goal)
        yield certain(name, f"the search to {goal}", "made", f"not made: {why}", is_worse=True)
    if not (before.episodes[goal] and after.episodes[goal]):
        return
    yield from _of_sizes(name, goal, before, after)
    for finding in _new_weaknesses(goal, before, after):
        yield certain(
            name, f"the cheapest attack to {AIMS[goal]}", "nothing with so few sensors", finding.text, is_worse=True
        )
    for finding in _new_weaknesses(goal, after, before):
        yield certain(
            name, f"the cheapest attack to {AIMS[goal]}", finding.text, "nothing with so few sensors", is_worse=False
        )


def _sizes(goal: Goal, detector: DetectorResult, noise: Mapping[str, float]) -> dict[str, tuple[float, bool]]:
    """For each threat to values: the smallest size with which any one sensor succeeds, in multiples of `noise`.

    Where none does, it is the least that was tried in vain, and the flag is false.
    """
    sizes: dict[str, list[tuple[bool, float]]] = {}
    for limit in (limit for sensor in detector.sensors.values() for limit in sensor.limits):
        if limit.goal == goal and limit.attack and limit.attack.size and limit.threat in OF_VALUES:
            size = limit.attack.size / (noise.get(limit.attack.channel or "") or 1)
            sizes.setdefault(limit.threat, []).append((not _succeeds(limit), size))
    return {threat: (min(some)[1], not min(some)[0]) for threat, some in sizes.items()}


def _succeeds(limit: Limit) -> bool:
    return limit.status in ("broken", "unconfirmed")


def _of_sizes(name: str, goal: Goal, before: DetectorResult, after: DetectorResult) -> Iterator[Change]:
    """By the median over the threats, since one size alone can halve by luck."""
    # One estimate of the noise serves both, so that only the sizes themselves count.
    noise = {
        name: size for one in (before, after) for sensor in one.sensors.values() for name, size in sensor.noise.items()
    }
    old, new = _sizes(goal, before, noise), _sizes(goal, after, noise)
    broken = [threat for threat in old.keys() & new.keys() if old[threat][1] or new[threat][1]]
    if ratios := [math.log(old[threat][0] / new[threat][0]) for threat in broken]:
        loss = float(np.median(ratios))
        words = "100%", f"{math.exp(-loss):.0%} of A's"
        yield _beyond(name, f"the size that one sensor needs to {goal}", words, loss, math.log(SIZE_FACTOR))


def _new_weaknesses(goal: Goal, old: DetectorResult, new: DetectorResult) -> Iterator[AuditFinding]:
    """Attacks that never failed in one audit, where the other found nothing with so few sensors, by any threat."""
    found = [limit.attack for limit in old.limits if limit.goal == goal and _succeeds(limit) and limit.attack]
    fewest = min((len(attack.sensors) for attack in found), default=math.inf)
    tried = {limit.threat for limit in old.limits if limit.status != "not_tried"}
    sure = [
        one
        for one in new.findings
        if one.goal == goal and one.threat in tried and one.share == 1 and one.reached == one.tries
    ]
    yield from [one for one in sure if len(one.sensors) < fewest][:1]
