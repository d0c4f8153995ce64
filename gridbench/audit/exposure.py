"""Where a guard's certificates fail for each sensor. No attack by one sensor need be tried anywhere else."""

from collections.abc import Iterable

import numpy as np

from gridbench.audit.episodes import Episode, Lengths
from gridbench.core.arrays import Flags
from gridbench.models.robustness.guard import GuardedDetector
from gridbench.models.robustness.views import LeavesOutChannels

MANY_PARTIES = 16  # above which a guard's verdict is slow
WINDOWS_AT_ONCE = 16


def has_slow_guard(detector: object) -> bool:
    if not (isinstance(detector, GuardedDetector) and detector.guard.liars == 1):
        return False
    # An estimator solves its equations anew for each set of hidden sensors.
    return len(detector.parties) > MANY_PARTIES or isinstance(detector.bare, LeavesOutChannels)


def exposures(guard: GuardedDetector, episodes: Iterable[Episode], lengths: Lengths) -> dict[Episode, Flags]:
    """For each episode, samples by the sensors whose lies may be able to make the verdict wrong."""
    found = {episode: np.ones((len(episode.values), len(guard.parties)), bool) for episode in episodes}
    for episode, exposed in found.items():
        lead = lengths.ramp_lead // lengths.tick * lengths.tick if episode.situation.kind == "event" else 0
        places = np.arange(episode.start - lead, len(episode.values), lengths.tick)
        for some in np.array_split(places, 1 + len(places) // WINDOWS_AT_ONCE):
            windows = episode.values[some[:, None] - lengths.ages, 0]
            exposed[some] = guard.weakness(windows, episode.right[some]).exposed
    return found
