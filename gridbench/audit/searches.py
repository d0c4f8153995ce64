"""The searches for what one sensor can do alone, and for the fewest sensors that can do what none can alone."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, combinations, islice

import numpy as np

from gridbench.audit.audit_data import AuditedChannel
from gridbench.audit.episodes import Situation
from gridbench.audit.rule import EpisodeJudge, Success, cheapest
from gridbench.audit.threats import (
    GOALS,
    RUNG_RATIO,
    SIGNED,
    TIMED,
    UNSIZED,
    Goal,
    Perturbation,
    Threat,
    perturbations_with,
)

LEAST_SHIFT = 5  # in noise units, for an event to count as moving a channel
PROMISING = 4  # situations, on which the costlier attacks are tried
AIMED_PRECISION, AIMED_REACH = 1.06, 20  # its search begins at the bias's size, and goes this far below
MOST_PAIRS = 66
SET_SIZES = (2, 3, 4, 6, 9, 14, 20, 30, 50)


def with_one_sensor(judge: EpisodeJudge, sensor: str, threats: Collection[Threat]) -> dict[Threat, dict[Goal, Success]]:
    audited_channels = judge.audit_data.sensors[sensor]
    found: dict[Threat, dict[Goal, Success]] = {}
    for threat in threats:
        if threat == "aimed":
            aimed = (_aimed(judge, audited_channels, goal, found.get("bias", {}).get(goal)) for goal in GOALS)
            found[threat] = {success.goal: success for success in aimed if success}
            continue
        found[threat] = best = judge.smallest(list(perturbations_with(threat, audited_channels)), GOALS)
        for goal, success in _imitations(judge, threat, audited_channels, best):
            best[goal] = cheapest([success, best.get(goal, success)])
    return found


def _imitations(
    judge: EpisodeJudge, threat: Threat, audited_channels: Sequence[AuditedChannel], best: dict[Goal, Success]
) -> Iterator[tuple[Goal, Success]]:
    """A change that undoes an event, or copies one, may work only near that size, between the ladder's rungs."""
    if threat not in ("bias", "scale"):
        return
    for situation in _promising(judge, audited_channels):
        for audited in audited_channels:
            shift = judge.audit_data.shifts[situation][audited]
            attempts: list[tuple[Goal, float, list[Situation] | None]] = [("hide", -shift, [situation])]
            for goal, change, among in [*attempts, ("fake", shift, None)]:
                if abs(shift) < LEAST_SHIFT or (goal in best and best[goal].size < abs(shift) / RUNG_RATIO):
                    continue
                sign = np.sign(change) * (audited.sign if threat == "scale" else 1)
                success = judge.attempt(
                    Perturbation(threat, (audited,), (float(sign),)), abs(shift), [goal], among
                ).get(goal)
                if success:
                    yield goal, judge.narrowed(success, success.size / RUNG_RATIO**2)


def _promising(judge: EpisodeJudge, audited_channels: Sequence[AuditedChannel]) -> list[Situation]:
    """The kinds of event that show most in these channels, and least in the others."""
    shifts = judge.audit_data.shifts

    def share(situation: Situation) -> float:
        return sum(shifts[situation][audited] ** 2 for audited in audited_channels) / (
            1 + sum(x**2 for x in shifts[situation].values())
        )

    return sorted(judge.cases["hide"], key=share, reverse=True)[:PROMISING]


def _aimed(
    judge: EpisodeJudge, audited_channels: Sequence[AuditedChannel], goal: Goal, bias: Success | None
) -> Success | None:
    """More budget never does less, so it is tried at the bias's size and then at the largest, with no ladder."""
    perturbation = Perturbation("aimed", tuple(audited_channels), goal=goal)
    among = None if goal == "fake" else [*(bias.situations[:1] if bias else ()), *_promising(judge, audited_channels)]
    failed_size = 0.0
    for size in [*([bias.size, 2 * bias.size] if bias else []), perturbation.largest(judge.audit_data)]:
        if success := judge.attempt(perturbation, size, [goal], among).get(goal):
            return _least_budget(judge, success, failed_size)
        failed_size = size
    return None


def _least_budget(judge: EpisodeJudge, success: Success, failed_size: float) -> Success:
    while not failed_size:
        size = success.size / AIMED_REACH
        smaller = judge.attempt(success.perturbation, size, [success.goal], success.situations).get(success.goal)
        success, failed_size = (smaller, size if size < 0.1 else 0) if smaller else (success, size)
    return judge.narrowed(success, failed_size, AIMED_PRECISION)


def with_several_sensors(judge: EpisodeJudge, threat: Threat, goal: Goal) -> Success | None:
    """Ever larger sets are tried. From the first that succeeds, each sensor that is not needed is taken away."""
    count = len(judge.audit_data.sensors)
    for size in [*(size for size in SET_SIZES if size < count), count] if count > 1 else []:
        attempts = (_first_success(judge, *candidate, goal) for candidate in _candidates(judge, threat, goal, size))
        found = list(islice(filter(None, attempts), 1 if threat == "aimed" else PROMISING))
        if found:
            fewest = cheapest([_without_needless(judge, success) for success in found])
            if threat == "aimed":
                return _least_budget(judge, fewest, 0)
            return judge.narrowed(fewest, fewest.size / RUNG_RATIO**2)
    return None


def _first_success(
    judge: EpisodeJudge, perturbation: Perturbation, sizes: list[float], among: list[Situation] | None, goal: Goal
) -> Success | None:
    attempts = (judge.attempt(perturbation, size, [goal], among).get(goal) for size in sizes)
    return next(filter(None, attempts), None)


def _candidates(
    judge: EpisodeJudge, threat: Threat, goal: Goal, count: int
) -> Iterator[tuple[Perturbation, list[float], list[Situation] | None]]:
    """Sets of that many sensors, each with the sizes and the situations in which to try it."""
    audit_data = judge.audit_data
    if (
        threat in (*UNSIZED, *TIMED)
        and count == 2
        and len(audit_data.sensors) * (len(audit_data.sensors) - 1) <= 2 * MOST_PAIRS
    ):
        for pair in combinations(audit_data.sensors.values(), 2):
            perturbation = Perturbation(threat, tuple(chain(*pair)))
            yield perturbation, [perturbation.largest(audit_data)], None
        return
    for situation, shifts in _most_local(judge, count):
        sensors = sorted(
            audit_data.sensors.values(),
            key=lambda audited_channels: -sum(shifts[audited] ** 2 for audited in audited_channels),
        )
        audited_channels = tuple(chain(*sensors[:count]))
        among = [situation] if situation and goal != "fake" else None
        if threat not in (*SIGNED, "noise"):
            perturbation = Perturbation(threat, audited_channels, goal=goal if threat == "aimed" else "any")
            yield perturbation, [perturbation.largest(audit_data)], among if threat == "aimed" else None
            continue
        shift = max(abs(shifts[audited]) for audited in audited_channels) or 1
        weights = [shifts[audited] / shift * (audited.sign if threat == "scale" else 1) for audited in audited_channels]
        perturbation = Perturbation(
            threat, audited_channels, tuple(-weight if goal == "hide" else weight for weight in weights)
        )
        # The change that undoes one event hides that one. The change that copies it misnames the others.
        yield perturbation, sorted([shift, *perturbation.rungs(audit_data)[1:]]), among if goal == "hide" else None


def _most_local(judge: EpisodeJudge, count: int) -> list[tuple[Situation | None, dict[AuditedChannel, float]]]:
    """The kinds of event that this many sensors show most fully, with their shifts."""
    audit_data = judge.audit_data

    def unshown(situation: Situation) -> float:
        shifts = audit_data.shifts[situation]
        by_sensor = sorted(
            sum(shifts[audited] ** 2 for audited in audited_channels)
            for audited_channels in audit_data.sensors.values()
        )
        return sum(by_sensor[:-count]) or by_sensor[-1] * 1e-9

    situations = sorted(judge.cases["hide"], key=unshown)[:PROMISING]
    if not situations:
        return [(None, dict.fromkeys(audit_data.audited_channels, 1.0))]
    return [(situation, audit_data.shifts[situation]) for situation in situations]


def _without_needless(judge: EpisodeJudge, success: Success) -> Success:
    """Each half is tried away, then each quarter, and so on down to single sensors."""
    step = len(success.perturbation.sensors) // 2
    while step:
        sensors = success.perturbation.sensors[::-1]
        for first in range(0, len(sensors), step):
            kept = set(success.perturbation.sensors).difference(sensors[first : first + step])
            if len(kept) > 1:
                success = judge.of_sensors(success, kept) or success
        step //= 2
    return success
