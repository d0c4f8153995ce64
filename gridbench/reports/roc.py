"""The ROC curve of a score: at every threshold, the share of event windows found and of normal ones in alarm."""

from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Flags, Floats, Labels
from gridbench.core.labels import NORMAL

MOST_SCORES = 200_000  # of each kind; past that, a random half is dropped again and again


class Curve(NamedTuple):
    false_share: Floats
    found_share: Floats
    area: float
    at_threshold: tuple[float, float]


class Roc:
    """The ROC curve of one twin. A window with no score alarms at no threshold."""

    def __init__(self) -> None:
        self._scores: dict[bool, list[Floats]] = {False: [], True: []}  # by whether an event was true
        self._counts = {False: 0, True: 0}
        self._kept_share = {False: 1.0, True: 1.0}
        self._rng = np.random.default_rng(0)

    def add(self, scores: Floats, truth: Labels, labelled: Flags) -> None:
        for is_event in (False, True):
            own = scores[labelled & ((truth != NORMAL) == is_event)]
            own = own[self._rng.random(len(own)) < self._kept_share[is_event]]
            self._scores[is_event].append(own)
            self._counts[is_event] += len(own)
            if self._counts[is_event] > MOST_SCORES:
                kept = np.concatenate(self._scores[is_event])
                kept = kept[self._rng.random(len(kept)) < 0.5]
                self._scores[is_event], self._counts[is_event] = [kept], len(kept)
                self._kept_share[is_event] /= 2

    def curve(self, threshold: float, high_is_alarm: bool) -> Curve | None:
        """None unless there were both normal windows and events."""
        if not all(self._counts.values()):
            return None
        sign = 1 if high_is_alarm else -1
        normal, events = (
            np.sort(np.nan_to_num(sign * np.concatenate(self._scores[is_event]), nan=-np.inf))
            for is_event in (False, True)
        )
        limits = np.unique(np.r_[-np.inf, normal, events])[::-1]
        false_share, found_share = _share_above(normal, limits), _share_above(events, limits)
        area = float(np.trapezoid(np.r_[found_share, found_share[-1]], np.r_[false_share, 1]))
        limit = np.array([threshold if high_is_alarm else np.nextafter(-threshold, -np.inf)])
        at_threshold = float(_share_above(normal, limit)[0]), float(_share_above(events, limit)[0])
        return Curve(false_share, found_share, area, at_threshold)


def _share_above(ordered: Floats, limits: Floats) -> Floats:
    return 1 - np.searchsorted(ordered, limits, side="right") / len(ordered)
