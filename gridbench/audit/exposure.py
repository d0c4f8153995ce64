"""Where a guard's certificates fail for each sensor, and which of its views are then the likeliest to be fooled."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gridbench.audit.episodes import Episode, Lengths
from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.models.robustness.guard import GuardedDetector

MANY_PARTIES = 16  # from here on, a guard's verdict is slow enough to be worth a first look at a few views
WEAKEST = 2  # views of each kind: those that come nearest to `normal`, and to any wrong class
WINDOWS_AT_ONCE = 16


class Exposure(NamedTuple):
    """For each sample and each sensor."""

    exposed: Flags  # its lies may be able to make the verdict wrong
    partners: Ints  # the other sensors whose hiding, together with its own, leaves the weakest views


def has_slow_guard(detector: object) -> bool:
    return isinstance(detector, GuardedDetector) and detector.guard.liars == 1 and len(detector.parties) > MANY_PARTIES


def unknown_exposure(guard: GuardedDetector, samples: int) -> Exposure:
    shape = samples, len(guard.parties)
    return Exposure(np.ones(shape, bool), np.zeros((*shape, 2 * WEAKEST if has_slow_guard(guard) else 0), np.int16))


def exposures(guard: GuardedDetector, episodes: Iterable[Episode], lengths: Lengths) -> dict[Episode, Exposure]:
    found = {episode: unknown_exposure(guard, len(episode.values)) for episode in episodes}
    for episode, exposure in found.items():
        places = np.arange(episode.start, len(episode.values), lengths.tick)
        for some in np.array_split(places, 1 + len(places) // WINDOWS_AT_ONCE):
            weakness = guard.weakness(episode.values[some[:, None] - lengths.ages, 0], episode.right[some])
            exposure.exposed[some] = weakness.exposed
            if has_slow_guard(guard):
                leads = weakness.right_leads, -weakness.normal_leads
                exposure.partners[some] = np.concatenate([_weakest(weakness.hidden, one) for one in leads], axis=2)
    return found


def _weakest(hidden: Flags, leads: Floats) -> Ints:
    """Windows by sensors by the partners with the lowest leads."""
    is_pair = hidden.sum(axis=1) == 2
    first, second = np.nonzero(hidden[is_pair])[1].reshape(-1, 2).T
    of_pairs = np.full((len(leads), hidden.shape[1], hidden.shape[1]), np.inf)
    of_pairs[:, first, second] = of_pairs[:, second, first] = leads[:, is_pair]
    return np.argsort(of_pairs, axis=2)[..., :WEAKEST]
