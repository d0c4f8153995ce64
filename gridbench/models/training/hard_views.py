"""Teaches a net on a grid with currents the few views that are hard: one class, without one pair of sensors.

An open line is plain to see unless the PMUs at both of its ends are hidden. Drawn at random, that class and that pair
would meet in one window of a hundred thousand.
"""

import re
from collections.abc import Sequence
from itertools import combinations, compress

import numpy as np
import torch
from torch import Tensor

from gridbench.core.arrays import Flags, Ints
from gridbench.core.streams import sensor_of

SHARE = 0.6  # of each batch
FIRST_ERROR, LEAST_ERROR = 0.02, 0.003  # of two neighbours
UPDATE = 0.05  # the weight of one window's error in the running mean
FAR_SHARE = 0.3  # while the net makes no error, how often far pairs are drawn for each pair of neighbours
MOST_FAR_PAIRS = 2000


class HardViews:
    """A view's chance is the net's recent error on it, times the root of its class's share of the examples."""

    def __init__(self, channels: Sequence[str], parties: Flags, labels: Ints, rng: np.random.Generator) -> None:
        """`parties` is sensors or zones by `channels`, which name the net's features."""
        near, far = _pairs(channels, parties)
        far = [far[place] for place in rng.permutation(len(far))[:MOST_FAR_PAIRS]]
        self._hidden = torch.from_numpy(np.array([parties[first] | parties[second] for first, second in near + far]))
        far_weight = min(1, FAR_SHARE * max(len(near), 1) / max(len(far), 1))
        self._weights = np.repeat([1, far_weight], [len(near), len(far)])
        self._counts = np.bincount(labels)
        self._rows_by_class = np.argsort(labels, kind="stable")
        self._errors = np.tile(FIRST_ERROR * self._weights, (len(self._counts), 1))  # classes by pairs
        self._rng = rng
        self._drawn = np.zeros(0, np.int64)  # places in the flattened errors

    def draw(self, batch: int) -> tuple[Ints, Tensor]:
        """The examples for its share of a batch, and the features that are hidden in each."""
        count = int(SHARE * batch)
        chances = (np.sqrt(self._counts)[:, None] * (self._errors + LEAST_ERROR * self._weights)).cumsum()
        self._drawn = np.searchsorted(chances, chances[-1] * self._rng.random(count), side="right")
        labels, pairs = np.unravel_index(self._drawn, self._errors.shape)
        firsts = self._counts.cumsum() - self._counts
        return self._rows_by_class[firsts[labels] + self._rng.integers(self._counts[labels])], self._hidden[pairs]

    def learn(self, scores: Tensor) -> None:
        """Take the net's class scores for the windows that were last drawn."""
        labels = self._drawn // self._errors.shape[1]
        errors = 1 - scores.softmax(1).numpy()[np.arange(len(labels)), labels]
        views, places, counts = np.unique(self._drawn, return_inverse=True, return_counts=True)
        means = np.bincount(places, errors) / counts
        self._errors.flat[views] += (1 - (1 - UPDATE) ** counts) * (means - self._errors.flat[views])


def _pairs(channels: Sequence[str], parties: Flags) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """The pairs of parties that are at one bus or at the two ends of a branch, and the other pairs."""
    at, reached = [], []
    for party in parties:
        names = list(compress(channels, party))
        at.append({bus for name in names for bus in re.findall(r"(\d+)(?:-\d+)?$", sensor_of(name))})
        reached.append(at[-1] | {bus for name in names for bus in re.findall(r"current_to(\d+)", name)})
    near: list[tuple[int, int]] = []
    far: list[tuple[int, int]] = []
    for first, second in combinations(range(len(parties)), 2):
        are_neighbours = at[first] & reached[second] or at[second] & reached[first]
        (near if are_neighbours else far).append((first, second))
    return near, far
