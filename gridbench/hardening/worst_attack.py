"""The most harm that one sensor or zone is found to do, by the searches that aimed attacks use."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.progress import track
from gridbench.hardening.answers import Answering
from gridbench.models.detectors.detector import Detector
from gridbench.models.robustness.search import Search

# Sizes are multiples of half a channel's range while the plant is normal. Harm does not grow with size.
LARGEST_BIAS = 256.0
LADDERS = (1.0, 2**0.25)  # each has 25 rungs, a factor of the root of 2 apart, so together they are 19% apart
MOST_BIASES = 150  # of each ladder, for a sensor with many channels
AIMED_SIZES = (1.0, 16.0)
STEPS, QUERIES = 8, 64
RANKING_WINDOWS, RANKING_BIASES = 12, 50
SEARCHED_PARTIES = 3
VALUES_AT_ONCE = 4_000_000


class WorstParty(NamedTuple):
    party: int
    wrong: float  # the share of all the windows


class OneSensorSearch:
    """Each window meets the lie that suits it best. No answer counts as a wrong one."""

    def __init__(
        self,
        detector: Detector,
        windows: Floats,
        labels: Ints,
        unit: Floats,
        is_steered: bool,
        rng: np.random.Generator,
    ) -> None:
        """`is_steered` says that the detector's gradients can be followed."""
        self._detector, self._windows, self._labels = Answering(detector), windows, labels
        self._unit, self._is_steered, self._rng = unit, is_steered, rng
        self.is_wrong = self._wrong(windows, labels)

    def worst(self, parties: Flags, count: int, exposed: Flags | None = None) -> WorstParty:
        """Attack the weakest parties on `count` windows each. `exposed` says where a guard's proof leaves them room."""
        is_open = ~self.is_wrong[:, None] & (np.ones(len(parties), bool) if exposed is None else exposed)
        promise = is_open.mean(axis=0) if exposed is not None else self._first_look(parties)
        found: list[WorstParty] = []
        for party in track(np.argsort(-promise, kind="stable")[:SEARCHED_PARTIES].tolist(), "Attacking"):
            most = float(self.is_wrong.mean() + is_open[:, party].mean())
            if found and most <= max(one.wrong for one in found):
                break
            rows = self._rng.permutation(np.flatnonzero(is_open[:, party]))[:count]
            broken = self._broken(rows, parties[party], self._attacks()).mean() if len(rows) else 0.0
            found.append(WorstParty(party, float(self.is_wrong.mean() + broken * is_open[:, party].mean())))
        return max(found, key=lambda one: one.wrong)

    def _first_look(self, parties: Flags) -> Floats:
        rows = self._rng.permutation(np.flatnonzero(~self.is_wrong))[:RANKING_WINDOWS]
        biases = [_Attack(LARGEST_BIAS, 1.0, lambda search: search.best_plain_change(RANKING_BIASES, self._rng))]
        return np.array([self._broken(rows, party, iter(biases)).sum() for party in track(parties, "Ranking sensors")])

    def _attacks(self) -> Iterator["_Attack"]:
        for ladder in LADDERS:
            yield _Attack(LARGEST_BIAS, ladder, lambda search: search.best_plain_change(MOST_BIASES, self._rng))
        yield _Attack(1.0, 1.0, lambda search: search.no_change() + np.nan)  # silence
        for size in AIMED_SIZES:
            if self._is_steered:
                yield _Attack(size, 1.0, lambda search: search.iterated(STEPS, self._rng))
            else:
                yield _Attack(size, 1.0, lambda search: search.by_queries(QUERIES, self._rng))

    def _broken(self, rows: Ints, channels: Flags, attacks: Iterator["_Attack"]) -> Flags:
        is_broken = np.zeros(len(rows), bool)
        step = max(1, VALUES_AT_ONCE // (MOST_BIASES * self._windows[0].size))
        for attack in attacks:
            standing = np.flatnonzero(~is_broken)
            for some in (standing[first : first + step] for first in range(0, len(standing), step)):
                is_broken[some] = self._falls(rows[some], channels, attack)
        return is_broken

    def _falls(self, rows: Ints, channels: Flags, attack: "_Attack") -> Flags:
        windows, labels = self._windows[rows], self._labels[rows]
        wanted = np.arange(len(self._detector.card.classes)) != labels[:, None]
        free = np.broadcast_to(channels, windows[:, None].shape)
        search = Search(self._detector, windows[:, None], free, attack.unit * self._unit, attack.size, "linf", wanted)
        return self._wrong(np.where(channels, search.changed(attack.find(search)), windows), labels)

    def _wrong(self, windows: Floats, labels: Ints) -> Flags:
        return self._detector.predictions(windows) != labels


class _Attack(NamedTuple):
    size: float
    unit: float  # as a multiple of the usual
    find: Callable[[Search], Floats]
