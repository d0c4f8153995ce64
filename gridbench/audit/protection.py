"""The fewest sensors whose protection stops every attack that was found, and any that a new search then finds."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gridbench.audit.goals import Goal
from gridbench.audit.rule import EpisodeJudge, Success
from gridbench.audit.several_sensors import any_success
from gridbench.audit.threats import Threat

EXACT_ROUNDS = 6  # after which the set only grows, so that the search comes to an end
MOST_ROUNDS = 12


@dataclass
class Protected:
    sensors: list[str]
    at_least: int  # no fewer would stop the attacks that are known
    successes: list[Success]  # those that the new searches found


def protected(
    judge: EpisodeJudge,
    goals: Sequence[Goal],
    threats: Collection[Threat],
    known: Sequence[Success],
    enough_for: Mapping[Goal, Collection[str]],
) -> Protected:
    """`enough_for` has sets that have already been checked for some goals."""
    everything = list(judge.audit_data.sensors)
    attacks = [one.perturbation.sensors for one in known if one.goal in goals]
    found: list[Success] = []
    chosen = fewest_to_stop(attacks)
    for turn in range(MOST_ROUNDS):
        open_goals = [goal for goal in goals if not set(enough_for.get(goal, everything)) <= chosen]
        success = _searched_again(judge, open_goals, threats, chosen)
        if success is None:
            break
        found.append(success)
        attacks.append(success.perturbation.sensors)
        if turn < EXACT_ROUNDS:
            chosen = fewest_to_stop(attacks)
        else:  # by as few as will reach all sensors in the rounds that are left
            count = math.ceil((len(everything) - len(chosen)) / (MOST_ROUNDS - turn))
            chosen |= set(success.perturbation.sensors[:count])
    else:
        chosen = {name for goal in goals for name in enough_for.get(goal, everything)}
    return Protected([name for name in everything if name in chosen], len(fewest_to_stop(attacks)), found)


def _searched_again(
    judge: EpisodeJudge, goals: Sequence[Goal], threats: Collection[Threat], sensors: Collection[str]
) -> Success | None:
    """No single sensor that is left can succeed, since each has been searched."""
    audit_data = judge.audit_data
    rest = judge.without({channel.target for channel in audit_data.channels_of(sensors)})
    return next(filter(None, (any_success(rest, goal, threats) for goal in goals if judge.cases[goal])), None)


def fewest_to_stop(attacks: Sequence[Sequence[str]]) -> set[str]:
    """A smallest set that holds a sensor of every attack, by an integer program."""
    forced = {attack[0] for attack in attacks if len(attack) == 1}
    rest = [attack for attack in attacks if forced.isdisjoint(attack)]
    if not rest:
        return forced
    from scipy.optimize import LinearConstraint, milp  # which takes half a second to load

    names = sorted({name for attack in rest for name in attack})
    holds = np.array([[name in attack for name in names] for attack in rest], float)
    costs = 1 - holds.mean(axis=0) / (2 * len(names))  # of equally small sets, that of the most used sensors
    taken = milp(costs, constraints=LinearConstraint(holds, lb=1), integrality=np.ones(len(names)), bounds=(0, 1)).x
    return forced | {name for name, amount in zip(names, taken, strict=True) if amount > 0.5}
