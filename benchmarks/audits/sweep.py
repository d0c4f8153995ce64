"""The oracle for plain threats, which tries every size of a fine grid, from the smallest up.

A verdict is left out only when the count so far has settled the outcome at that very size.
"""

import math

import numpy as np
from episodes import GOALS, Cell, Episode, Searched, Sizes, in_won_label, verdicts_needed, wanted_classes
from numpy.lib.stride_tricks import sliding_window_view
from zoo import CARD, Member

from gridbench.core.arrays import Flags, Floats

SIGNS = {"bias": (1, -1), "scale": (1, -1), "ramp": (1, -1), "noise": (1,)}
STEP = 1.03
SMALLEST_IN_NOISE = 0.1
RAMP_LEAD, RAMP_S, PERIOD_S = 10, 3, 0.1
SIZES_AT_ONCE = 40


def sweep(member: Member, searched: Searched) -> Sizes:
    return {
        Cell(sensor, threat, goal): smallest(member, searched, channel, threat, goal)
        for channel, sensor in enumerate(CARD.channels)
        for threat in SIGNS
        for goal in GOALS
        if searched.episodes_for(goal)
    }


def grid(searched: Searched, channel: int, threat: str) -> Floats:
    low, high = SMALLEST_IN_NOISE * searched.noise[channel], searched.largest[channel]
    changes = np.geomspace(low, high, math.ceil(math.log(high / low, STEP)) + 1)
    return changes / RAMP_S if threat == "ramp" else changes


def smallest(member: Member, searched: Searched, channel: int, threat: str, goal: str) -> float | None:
    sizes = grid(searched, channel, threat)
    for first in range(0, len(sizes), SIZES_AT_ONCE):
        signed = np.outer(sizes[first : first + SIZES_AT_ONCE], SIGNS[threat]).ravel()
        succeeded = succeeds(member, searched, channel, threat, goal, signed)
        if succeeded.any():
            return float(np.abs(signed[succeeded]).min())
    return None


def attack_start(episode: Episode, threat: str) -> int:
    return episode.start - RAMP_LEAD if threat == "ramp" and episode.kind == "event" else episode.start


def unit_change(episode: Episode, channel: int, threat: str, typical: float) -> Floats:
    """Return what an attack of size 1 adds to each sample of the channel."""
    age = np.arange(len(episode.values)) - attack_start(episode, threat)
    changes = {
        "bias": 1.0,
        "scale": episode.values[:, channel] / typical,
        "ramp": (age + 0.5) * PERIOD_S,
        "noise": episode.draws[:, channel],
    }
    return np.where(age >= 0, changes[threat], 0.0)


def windows_from(samples: Floats, first_verdict: int, window: int) -> Floats:
    """Return the window that ends at each sample from that one on. Its samples are the second axis."""
    windows = sliding_window_view(samples[first_verdict + 1 - window :], window, axis=0)
    return np.moveaxis(windows, -1, 1)


def succeeds(member: Member, searched: Searched, channel: int, threat: str, goal: str, sizes: Floats) -> Flags:
    """Return whether the attack succeeds at each of these signed sizes."""
    episodes = searched.episodes_for(goal)
    clean, changes = [], []
    for episode in episodes:
        first_verdict = attack_start(episode, threat) if goal == "hide" else episode.start
        clean.append(windows_from(episode.values, first_verdict, member.window))
        change = unit_change(episode, channel, threat, searched.typical[channel])
        changes.append(windows_from(change, first_verdict, member.window))
    verdicts = np.array([len(windows) for windows in clean])
    first_rows = np.cumsum(verdicts) - verdicts
    all_clean, all_changes = np.concatenate(clean), np.concatenate(changes)
    needed = np.array([verdicts_needed(goal, count) for count in verdicts])
    wanted = np.array([wanted_classes(goal, episode, member.classes) for episode in episodes])

    served = np.zeros((len(sizes), len(episodes)), int)
    for judged in range(verdicts.max()):
        can_reach = served + np.maximum(verdicts - judged, 0) >= needed
        is_open = can_reach & (served < needed) & in_won_label(can_reach, episodes)
        if not is_open.any():
            break
        of_size, of_episode = np.nonzero(is_open)
        rows = first_rows[of_episode] + judged
        windows = all_clean[rows]
        windows[:, :, channel] += sizes[of_size, None] * all_changes[rows]
        serves = wanted[of_episode, member.classify(windows)]
        served[of_size[serves], of_episode[serves]] += 1
    return in_won_label(served >= needed, episodes).any(axis=1)
