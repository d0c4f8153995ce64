"""The searches with several sensors: for the fewest that succeed, and for how small their changes can then be."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from gridbench.audit.aiming import Aim, Aiming, Attempt, by_sensor
from gridbench.audit.channels import Channels
from gridbench.audit.combinations import of_sensors
from gridbench.audit.episodes import Situation
from gridbench.audit.goals import Goal
from gridbench.audit.hidden import HiddenSearch
from gridbench.audit.rule import EpisodeJudge, Success, cheapest, frontier_of
from gridbench.audit.threats import OF_VALUES, SIGNED, Perturbation, Threat, phase_angles

PROMISING = 4  # kinds of event, whose sensors are tried together
MOST_PAIRED = 12  # sensors, up to which every pair is tried
SCREENED_AIMS, AIMS = 6, 2  # for each number of sensors

Sensors = tuple[str, ...]


def counts_up_to(sensors: int) -> list[int]:
    """The numbers of sensors that are tried."""
    counts = [2, 3, *(2**power for power in range(2, sensors.bit_length() + 1))]
    return [*(count for count in counts if count < sensors), sensors] if sensors > 1 else []


def fewest(judge: EpisodeJudge, threat: Threat, goal: Goal) -> Success | None:
    """Ever larger sets are tried. From the first that succeeds, each sensor that is not needed is taken away."""
    if threat == "hidden":
        return HiddenSearch(judge).fewest(goal)
    for count in counts_up_to(len(judge.audit_data.sensors)):
        if found := list(islice(_with_so_many(judge, threat, goal, count), PROMISING)):
            return judge.narrowest([_without_needless(judge, success) for success in found])
    return None


def with_each_set(
    judge: EpisodeJudge, goal: Goal, threats: Collection[Threat], sets: Sequence[Sensors]
) -> list[Success]:
    """The cheapest of each threat. Of those that change values plainly one is tried, along every kind of event."""
    of_values, found = _first_plain(threats), []
    channel_sets = [judge.audit_data.channels_of(sensors) for sensors in sets]
    for threat in threats:
        successes: list[Success] = []
        for channels in channel_sets:
            if threat == of_values:
                successes += along_events(judge, threat, goal, channels, list(judge.cases["hide"]))
            elif threat not in OF_VALUES:
                successes += judge.roughly_smallest([Perturbation(threat, channels)], goal)
        if threat == "bias":
            successes += [one for sensors in sets for one in of_sensors(judge, goal, threats, sensors)]
        found.append(judge.narrowest(successes))
    if "hidden" in threats:
        hidden = HiddenSearch(judge)
        found += [hidden.smallest(sensors, goal) for sensors in sets]
    if "aimed" in threats:
        aiming = Aiming(judge, goal)
        attempts = [Attempt(channels, aim) for channels in channel_sets for aim in aiming.aims]
        found += aiming.best_of_each({goal: attempts}, AIMS, {}).values()
    return list(filter(None, found))


def _first_plain(threats: Collection[Threat]) -> Threat | None:
    plain_threats = (threat for threat in ("bias", *OF_VALUES) if threat not in ("aimed", "hidden"))
    return next((threat for threat in plain_threats if threat in threats), None)


def frontier(
    judge: EpisodeJudge, goal: Goal, threats: Collection[Threat], of_one: Sequence[Success] = ()
) -> list[Success]:
    """The smallest change of values for each of some numbers of sensors. `of_one` is what single sensors can do."""
    counts = counts_up_to(len(judge.audit_data.sensors))
    plain = _first_plain(threats)
    found: list[Success] = []

    def to_beat(count: int) -> EpisodeJudge:
        known = (one for one in frontier_of([*of_one, *found]) if len(one.perturbation.sensors) <= count)
        return judge.up_to(min((one.size for one in known), default=math.inf))

    if "aimed" in threats:
        found += _aimed(judge, goal, counts, any(one.perturbation.threat == "aimed" for one in of_one))
    if "hidden" in threats and counts and (unseen := HiddenSearch(to_beat(counts[-1])).with_all(goal)):
        found.append(unseen)
    is_flat = "aimed" in threats and not judge.audit_data.detector.differentiable  # as a tree or a threshold may be
    if plain or is_flat:
        for count in counts:
            rough = list(_with_so_many(to_beat(count), plain or "bias", goal, count, every_pair=False))
            if best := judge.narrowest(rough):
                found.append(best if plain else _as_aimed(best))
    return found


def _as_aimed(bias: Success) -> Success:
    return replace(bias, perturbation=Perturbation("aimed", bias.perturbation.channels, goal=bias.goal))


def any_success(judge: EpisodeJudge, goal: Goal, threats: Collection[Threat]) -> Success | None:
    """The first that the searches above find. The threats that are quickest to search come first."""
    for threat in threats:
        if threat != "aimed" and (success := fewest(judge, threat, goal)):
            return success
    found = frontier(judge, goal, ["aimed"]) if "aimed" in threats else []
    return cheapest(found) if found else None


def _with_so_many(
    judge: EpisodeJudge, threat: Threat, goal: Goal, count: int, every_pair: bool = True
) -> Iterator[Success]:
    """The successes are not yet narrowed."""
    audit_data = judge.audit_data
    sets: dict[Sensors, Situation | None] = {}
    if every_pair and count == 2 and threat not in OF_VALUES and len(audit_data.sensors) <= MOST_PAIRED:
        sets = dict.fromkeys(combinations(audit_data.sensors, 2), None)
    for situation in _most_local(judge, count):
        sets.setdefault(tuple(islice(audit_data.showing(situation), count)), situation)
    for sensors, shown in (sets or {tuple(islice(audit_data.sensors, count)): None}).items():
        channels = audit_data.channels_of(sensors)
        if threat in OF_VALUES:
            yield from along_events(judge, threat, goal, channels, [shown] if shown else None)
        else:
            among = _among(judge, goal, shown, len(sets))
            yield from judge.roughly_smallest([Perturbation(threat, channels)], goal, among)


def _among(judge: EpisodeJudge, goal: Goal, shown: Situation | None, sets: int) -> list[Situation] | None:
    """On a large grid, a set that was chosen for one kind of event is tried on that alone."""
    is_large = len(judge.audit_data.sensors) > MOST_PAIRED and sets > 1
    return [shown] if is_large and shown and goal != "fake" else None


def along_events(
    judge: EpisodeJudge, threat: Threat, goal: Goal, channels: Channels, events: Sequence[Situation] | None = None
) -> list[Success]:
    """The change that undoes one event hides it. The change that copies it fakes it, and misnames the others.

    The successes are not yet narrowed.
    """
    audit_data = judge.audit_data
    if threat == "time_shift":
        channels = phase_angles(audit_data, channels)
    if threat not in OF_VALUES or not channels:
        return []
    most_shown = _most_shown(judge, channels)
    shown: Sequence[Situation | None] = events or most_shown
    found = []
    for event in shown or [None]:
        shifts = np.array([audit_data.shift(event, one) if event else 1.0 for one in channels])
        weights = shifts / np.abs(shifts).max() if threat in SIGNED and shifts.any() else np.ones(len(channels))
        if threat == "scale":
            weights *= [channel.sign for channel in channels]
        signs = (1, -1) if threat == "time_shift" or not event else (-1 if goal == "hide" else 1,)
        perturbations = [Perturbation(threat, channels, tuple((sign * weights).tolist())) for sign in signs]
        others = [one for one in most_shown if one != event]
        among = {"hide": [event] if event else None, "misname": others or None, "fake": None}[goal]
        found += judge.roughly_smallest(perturbations, goal, among, is_steady=threat in ("bias", "scale", "time_shift"))
    return found


def _most_shown(judge: EpisodeJudge, channels: Channels) -> list[Situation]:
    """The kinds of event that show most in these channels, and least in the others."""
    sensors = {channel.sensor for channel in channels}

    def share(situation: Situation) -> float:
        showing = judge.audit_data.showing(situation)
        return sum(showing[name] for name in sensors) / (1 + sum(showing.values()))

    return sorted(judge.cases["hide"], key=share, reverse=True)[:PROMISING]


def _most_local(judge: EpisodeJudge, count: int) -> list[Situation]:
    """The kinds of event that this many sensors show most fully."""

    def unshown(situation: Situation) -> float:
        shown = list(judge.audit_data.showing(situation).values())
        return sum(shown[count:]) or shown[0] * 1e-9

    return sorted(judge.cases["hide"], key=unshown)[:PROMISING]


def _without_needless(judge: EpisodeJudge, success: Success) -> Success:
    """Each half is tried away, then each quarter, and so on down to single sensors."""
    step = len(success.perturbation.sensors) // 2
    while step and len(success.perturbation.sensors) > 2:
        sensors = success.perturbation.sensors[::-1]
        for first in range(0, len(sensors), step):
            kept = set(success.perturbation.sensors).difference(sensors[first : first + step])
            if 1 < len(kept) < len(success.perturbation.sensors):
                fewer = _with_only(success.perturbation, kept)
                found = judge.roughly_smallest([fewer], success.goal, success.situations, is_steady=True)
                success = cheapest([success, *found])
        step //= 2
    return success


def _with_only(perturbation: Perturbation, sensors: Collection[str]) -> Perturbation:
    channels, weights = zip(*(pair for pair in perturbation.weighted if pair[0].sensor in sensors), strict=True)
    heaviest = max(map(abs, weights)) or 1
    return replace(perturbation, channels=channels, weights=tuple(weight / heaviest for weight in weights))


def _aimed(judge: EpisodeJudge, goal: Goal, counts: list[int], one_suffices: bool) -> list[Success]:
    """The sensors are ranked by the slope of an attack on all, and by how much they show of the events at stake."""
    audit_data, aiming = judge.audit_data, Aiming(judge, goal)
    if not counts:
        return []
    everything = audit_data.channels_of(audit_data.sensors)
    aims = [aim for aim in aiming.aims if aiming.may_succeed(Attempt(everything, aim))]
    least = aiming.screened([Attempt(everything, aim) for aim in aims])
    slopes = {aim: by_sensor(judge, slope) for aim, slope in zip(aims, least.slope, strict=True)}
    budgets = {aim: budget for aim, budget in zip(aims, least.budget.tolist(), strict=True) if budget < np.inf}

    def attempts(count: int) -> list[Attempt]:
        def foreseen_budget(aim: Aim) -> float:
            parts = list(slopes[aim].values())
            return budgets[aim] * sum(parts) / (sum(parts[:count]) or 1)

        found = []
        for aim in sorted(budgets, key=foreseen_budget)[:SCREENED_AIMS]:
            sets = [sorted(islice(ranked, count)) for ranked in (slopes[aim], *_showing_of(judge, aim))]
            if count == 2 and not one_suffices and len(audit_data.sensors) <= MOST_PAIRED:
                sets = [list(pair) for pair in combinations(audit_data.sensors, 2)]
            found += [Attempt(audit_data.channels_of(sensors), aim) for sensors in sets]
        return list(dict.fromkeys(found))

    found = aiming.best_of_each({count: attempts(count) for count in counts}, AIMS, {})
    if found and not one_suffices:  # the fewest may lie between two of the counts
        failed = max([1, *(count for count in counts if count < min(found))])
        between = np.unique(np.linspace(failed, min(found), PROMISING + 1).round().astype(int))[1:-1].tolist()
        found |= aiming.best_of_each({count: attempts(count) for count in between}, AIMS, {})
    return list(found.values())


def _showing_of(judge: EpisodeJudge, aim: Aim) -> list[dict[str, float]]:
    """For the event that is attacked, and for one that its rival class names."""
    events = judge.cases["hide"]
    rivals = [one for one, episodes in events.items() if episodes[0].right[episodes[0].start] == aim.rival]
    return [judge.audit_data.showing(one) for one in (aim.situation, *rivals[:1]) if one.kind == "event"]
