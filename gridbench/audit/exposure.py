"""Where a guard's certificates fail for each sensor, and which of its views are then the likeliest to be fooled."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gridbench.audit.episodes import Episode, Lengths
from gridbench.core.arrays import Flags, Ints
from gridbench.models.robustness.guard import GuardedDetector, GuardWeakness
from gridbench.models.robustness.views import LeavesOutChannels

MANY_PARTIES = 16  # from here on, a guard's verdict is slow enough to be worth a first look at a few views
WEAKEST = 2  # views of each kind: those that come nearest to `normal`, and to any wrong class
WINDOWS_AT_ONCE = 16


class Exposure(NamedTuple):
    """For each sample and each sensor."""

    exposed: Flags  # its lies may be able to make the verdict wrong
    partners: Ints  # the other sensors whose hiding, together with its own, leaves the weakest views
    with_partners: Ints  # the verdicts of those views, which none of its lies can change


def has_slow_guard(detector: object) -> bool:
    if not (isinstance(detector, GuardedDetector) and detector.guard.liars == 1):
        return False
    # An estimator solves its equations anew for each set of hidden sensors.
    return len(detector.parties) > MANY_PARTIES or isinstance(detector.bare, LeavesOutChannels)


def unknown_exposure(guard: GuardedDetector, samples: int) -> Exposure:
    shape = samples, len(guard.parties)
    partners: Any = np.zeros((*shape, 2 * WEAKEST if has_slow_guard(guard) else 0), np.int16)
    return Exposure(np.ones(shape, bool), partners, partners.copy())


def exposures(guard: GuardedDetector, episodes: Iterable[Episode], lengths: Lengths) -> dict[Episode, Exposure]:
    found = {episode: unknown_exposure(guard, len(episode.values)) for episode in episodes}
    for episode, exposure in found.items():
        lead = lengths.ramp_lead // lengths.tick * lengths.tick if episode.situation.kind == "event" else 0
        places = np.arange(episode.start - lead, len(episode.values), lengths.tick)
        for some in np.array_split(places, 1 + len(places) // WINDOWS_AT_ONCE):
            weakness = guard.weakness(episode.values[some[:, None] - lengths.ages, 0], episode.right[some])
            exposure.exposed[some] = weakness.exposed
            if has_slow_guard(guard):
                exposure.partners[some], exposure.with_partners[some] = _weakest(weakness)
    return found


def _weakest(weakness: GuardWeakness) -> tuple[Ints, Ints]:
    """Windows by sensors by partners: who they are, and the verdicts with each pair hidden."""
    hidden = weakness.hidden
    first, last = hidden.argmax(axis=1), hidden.shape[1] - 1 - hidden[:, ::-1].argmax(axis=1)
    view_of = np.zeros((hidden.shape[1],) * 2, np.int64)
    view_of[first, last] = view_of[last, first] = np.arange(len(hidden))
    is_itself = np.eye(len(view_of), dtype=bool)
    ranked = [
        np.argsort(np.where(is_itself, np.inf, leads[:, view_of]), axis=2)[..., :WEAKEST]
        for leads in (weakness.right_leads, -weakness.normal_leads)
    ]
    partners = np.concatenate(ranked, axis=2)
    return partners, np.take_along_axis(weakness.verdicts[:, view_of], partners, axis=2)
