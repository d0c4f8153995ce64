"""The search for what each sensor, or each zone, can do alone."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from gridbench.audit.aiming import Aiming, Attempt
from gridbench.audit.channels import Channels
from gridbench.audit.combinations import within_a_sensor
from gridbench.audit.exposure import has_slow_guard
from gridbench.audit.goals import GOALS, Goal
from gridbench.audit.harm import Harm, most_harm
from gridbench.audit.hidden import HiddenSearch
from gridbench.audit.rule import EpisodeJudge, Success, cheapest
from gridbench.audit.several_sensors import along_events
from gridbench.audit.threats import TIMED, UNSIZED, Perturbation, Threat, perturbations_with
from gridbench.core.streams import sensor_of

MARGINAL: tuple[Threat, ...] = ("loss", "freeze", "bias")
AIMS = 3  # of each sensor and goal, the most promising


@dataclass
class Alone:
    """What one sensor can do."""

    successes: list[Success]  # the cheapest of each threat and goal
    by_situation: list[Success]
    harm: Harm | None
    allows_hidden: bool = False


def alone(judge: EpisodeJudge, sensors: Sequence[str], threats: Collection[Threat]) -> dict[str, Alone]:
    found = {sensor: Alone([], [], most_harm(judge, sensor, threats)) for sensor in sensors}
    plain: list[Threat] = [threat for threat in threats if threat not in ("aimed", "hidden")]
    hidden = HiddenSearch(judge) if "hidden" in threats else None
    for sensor in sensors:
        found[sensor].allows_hidden = bool(hidden and hidden.allows([sensor]))
    if "aimed" in threats and "bias" not in threats:  # an aimed attack can send one, which a slope may not lead to
        plain.append("bias")
    for goal in (goal for goal in GOALS if judge.cases[goal]):
        biases = {}
        for sensor in sensors:
            for threat in plain:
                best, by_situation = _plain(judge, threat, judge.audit_data.sensors[sensor], goal, threats)
                if threat in threats:
                    found[sensor].successes += [best] if best else []
                    found[sensor].by_situation += by_situation
                if best and threat == "bias" and not best.perturbation.lost:
                    biases[sensor] = best
            if hidden and (unseen := hidden.smallest([sensor], goal)):
                found[sensor].successes.append(unseen)
        if "aimed" in threats:
            for sensor, success in _aimed(judge, sensors, goal, biases).items():
                found[sensor].successes.append(success)
        for sensor in (name for name in sensors if goal not in {one.goal for one in found[name].successes}):
            found[sensor].successes += _marginal(judge, sensor, goal, threats)
    return found


def _plain(
    judge: EpisodeJudge, threat: Threat, channels: Channels, goal: Goal, threats: Collection[Threat]
) -> tuple[Success | None, list[Success]]:
    """Return the smallest success, and where that is quick, that of each situation."""
    perturbations = list(perturbations_with(judge.audit_data, threat, channels))
    by_situation = []
    is_cheap = threat in UNSIZED or (threat == "bias" and not has_slow_guard(judge.audit_data.detector))
    if is_cheap and goal != "fake":
        by_situation = list(judge.smallest_in_each(perturbations, goal).values())
        least = min((one.size for one in by_situation), default=0)
        found = [
            judge.narrowed(one) for one in {one.perturbation: one for one in by_situation if one.size == least}.values()
        ]
    else:
        found = list(filter(None, [judge.smallest(perturbations, goal)]))
    if len({sensor_of(channel.target) for channel in channels}) > 1:  # a zone's sensors can lie in concert
        found += filter(None, [judge.narrowest(along_events(judge, threat, goal, channels))])
    if goal in judge.ruled_goals and len(channels) > 1:
        if threat == "bias":
            to_beat = judge.up_to(min((one.size for one in found), default=math.inf))
            found += filter(None, [judge.narrowest(within_a_sensor(to_beat, goal, threats, channels))])
        elif threat in ("loss", "freeze", *TIMED) and not found:
            found += filter(None, [judge.smallest([Perturbation(threat, (one,)) for one in channels], goal)])
    return cheapest(found) if found else None, by_situation


def _marginal(judge: EpisodeJudge, sensor: str, goal: Goal, threats: Collection[Threat]) -> list[Success]:
    """A sensor that can reach a goal now and then is no safe one."""
    channels = judge.audit_data.sensors[sensor]
    for threat in (threat for threat in MARGINAL if threat in threats):
        if success := judge.marginal(list(perturbations_with(judge.audit_data, threat, channels)), goal):
            return [success]
    return []


def _aimed(judge: EpisodeJudge, sensors: Sequence[str], goal: Goal, biases: dict[str, Success]) -> dict[str, Success]:
    aiming, channels = Aiming(judge, goal), judge.audit_data.sensors
    attempts = {sensor: [Attempt(channels[sensor], aim) for aim in aiming.aims] for sensor in sensors}
    found = aiming.best_of_each(attempts, AIMS, biases)
    for sensor, bias in biases.items():
        as_aimed = replace(bias, perturbation=Perturbation("aimed", channels[sensor], goal=goal))
        found[sensor] = cheapest([as_aimed, found.get(sensor, as_aimed)])
    return found
