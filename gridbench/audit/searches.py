"""The searches for what one sensor can do alone, and for the fewest sensors that can do what none can alone."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, combinations, islice

import numpy as np

from gridbench.audit.audit_data import Dial
from gridbench.audit.episodes import Situation
from gridbench.audit.rule import Judge, Success, cheapest
from gridbench.audit.threats import GOALS, RUNG_RATIO, SIGNED, TIMED, UNSIZED, Goal, Lie, Threat, lies_with

LEAST_SHIFT = 5  # in grains, for an event to count as moving a channel
PROMISING = 4  # situations, on which the costlier attacks are tried
AIMED_PRECISION, AIMED_REACH = 1.06, 20  # its search begins at the bias's size, and goes this far below
MOST_PAIRS = 66
SET_SIZES = (2, 3, 4, 6, 9, 14, 20, 30, 50)


def with_one_sensor(judge: Judge, sensor: str, threats: Collection[Threat]) -> dict[Threat, dict[Goal, Success]]:
    dials = judge.material.sensors[sensor]
    found: dict[Threat, dict[Goal, Success]] = {}
    for threat in threats:
        if threat == "aimed":
            aimed = (_aimed(judge, dials, goal, found.get("bias", {}).get(goal)) for goal in GOALS)
            found[threat] = {success.goal: success for success in aimed if success}
            continue
        found[threat] = best = judge.smallest(list(lies_with(threat, dials)), GOALS)
        for goal, success in _imitations(judge, threat, dials, best):
            best[goal] = cheapest([success, best.get(goal, success)])
    return found


def _imitations(
    judge: Judge, threat: Threat, dials: Sequence[Dial], best: dict[Goal, Success]
) -> Iterator[tuple[Goal, Success]]:
    """A change that undoes an event, or copies one, may work only near that size, between the ladder's rungs."""
    if threat not in ("bias", "scale"):
        return
    for situation in _promising(judge, dials):
        for dial in dials:
            shift = judge.material.shifts[situation][dial]
            attempts: list[tuple[Goal, float, list[Situation] | None]] = [("hide", -shift, [situation])]
            for goal, change, among in [*attempts, ("fake", shift, None)]:
                if abs(shift) < LEAST_SHIFT or (goal in best and best[goal].size < abs(shift) / RUNG_RATIO):
                    continue
                sign = np.sign(change) * (dial.sign if threat == "scale" else 1)
                success = judge.attempt(Lie(threat, (dial,), (float(sign),)), abs(shift), [goal], among).get(goal)
                if success:
                    yield goal, judge.narrowed(success, success.size / RUNG_RATIO**2)


def _promising(judge: Judge, dials: Sequence[Dial]) -> list[Situation]:
    """The kinds of event that show most in these channels, and least in the others."""
    shifts = judge.material.shifts

    def share(situation: Situation) -> float:
        return sum(shifts[situation][dial] ** 2 for dial in dials) / (1 + sum(x**2 for x in shifts[situation].values()))

    return sorted(judge.cases["hide"], key=share, reverse=True)[:PROMISING]


def _aimed(judge: Judge, dials: Sequence[Dial], goal: Goal, bias: Success | None) -> Success | None:
    """More budget never does less, so it is tried at the bias's size and then at the largest, with no ladder."""
    lie = Lie("aimed", tuple(dials), goal=goal)
    among = None if goal == "fake" else [*(bias.situations[:1] if bias else ()), *_promising(judge, dials)]
    failed_size = 0.0
    for size in [*([bias.size, 2 * bias.size] if bias else []), lie.largest(judge.material)]:
        if success := judge.attempt(lie, size, [goal], among).get(goal):
            return _least_budget(judge, success, failed_size)
        failed_size = size
    return None


def _least_budget(judge: Judge, success: Success, failed_size: float) -> Success:
    while not failed_size:
        size = success.size / AIMED_REACH
        smaller = judge.attempt(success.lie, size, [success.goal], success.situations).get(success.goal)
        success, failed_size = (smaller, size if size < 0.1 else 0) if smaller else (success, size)
    return judge.narrowed(success, failed_size, AIMED_PRECISION)


def with_several_sensors(judge: Judge, threat: Threat, goal: Goal) -> Success | None:
    """Ever larger sets are tried. From the first that succeeds, each sensor that is not needed is taken away."""
    count = len(judge.material.sensors)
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
    judge: Judge, lie: Lie, sizes: list[float], among: list[Situation] | None, goal: Goal
) -> Success | None:
    attempts = (judge.attempt(lie, size, [goal], among).get(goal) for size in sizes)
    return next(filter(None, attempts), None)


def _candidates(
    judge: Judge, threat: Threat, goal: Goal, count: int
) -> Iterator[tuple[Lie, list[float], list[Situation] | None]]:
    """Sets of that many sensors, each with the sizes and the situations in which to try it."""
    material = judge.material
    if (
        threat in (*UNSIZED, *TIMED)
        and count == 2
        and len(material.sensors) * (len(material.sensors) - 1) <= 2 * MOST_PAIRS
    ):
        for pair in combinations(material.sensors.values(), 2):
            lie = Lie(threat, tuple(chain(*pair)))
            yield lie, [lie.largest(material)], None
        return
    for situation, shifts in _most_local(judge, count):
        sensors = sorted(material.sensors.values(), key=lambda dials: -sum(shifts[dial] ** 2 for dial in dials))
        dials = tuple(chain(*sensors[:count]))
        among = [situation] if situation and goal != "fake" else None
        if threat not in (*SIGNED, "noise"):
            lie = Lie(threat, dials, goal=goal if threat == "aimed" else "any")
            yield lie, [lie.largest(material)], among if threat == "aimed" else None
            continue
        shift = max(abs(shifts[dial]) for dial in dials) or 1
        weights = [shifts[dial] / shift * (dial.sign if threat == "scale" else 1) for dial in dials]
        lie = Lie(threat, dials, tuple(-weight if goal == "hide" else weight for weight in weights))
        # The change that undoes one event hides that one. The change that copies it misnames the others.
        yield lie, sorted([shift, *lie.rungs(material)[1:]]), among if goal == "hide" else None


def _most_local(judge: Judge, count: int) -> list[tuple[Situation | None, dict[Dial, float]]]:
    """The kinds of event that this many sensors show most fully, with their shifts."""
    material = judge.material

    def unshown(situation: Situation) -> float:
        shifts = material.shifts[situation]
        by_sensor = sorted(sum(shifts[dial] ** 2 for dial in dials) for dials in material.sensors.values())
        return sum(by_sensor[:-count]) or by_sensor[-1] * 1e-9

    situations = sorted(judge.cases["hide"], key=unshown)[:PROMISING]
    if not situations:
        return [(None, dict.fromkeys(material.dials, 1.0))]
    return [(situation, material.shifts[situation]) for situation in situations]


def _without_needless(judge: Judge, success: Success) -> Success:
    """Each half is tried away, then each quarter, and so on down to single sensors."""
    step = len(success.lie.sensors) // 2
    while step:
        sensors = success.lie.sensors[::-1]
        for first in range(0, len(sensors), step):
            kept = set(success.lie.sensors).difference(sensors[first : first + step])
            if len(kept) > 1:
                success = judge.of_sensors(success, kept) or success
        step //= 2
    return success
