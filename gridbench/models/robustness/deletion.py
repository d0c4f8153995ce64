"""Attacks that delete at most K channels of a window, to get one of the wanted classes."""

import itertools
import math
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.progress import track
from gridbench.core.streams import sensor_channels
from gridbench.core.zones import with_zones
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.layers import Layers
from gridbench.models.detectors.network import layers_of
from gridbench.models.detectors.sessions import DetectorFailed

SAFE, BROKEN, UNDECIDED = 0, 1, 2
BATCH_NUMBERS = 400_000  # in the arrays of one step of the search
MAX_LIVE_SETS = 5000
ROUNDING = 1e-9


class Deletions(NamedTuple):
    """For each example: a deletion that works, a proof that none does, or neither."""

    status: Ints
    deleted: Flags  # examples by channels

    def applied(self, windows: Floats) -> Floats:
        return np.where(self.deleted[:, None], np.nan, windows)


def lead(scores: Floats, wanted: Flags) -> Floats:
    """Above 0 where a wanted class wins."""
    return np.where(wanted, scores, -np.inf).max(axis=-1) - np.where(wanted, -np.inf, scores).max(axis=-1)


def _lead_without(detector: Detector, windows: Floats, deleted: Flags, wanted: Flags) -> Floats:
    try:
        probabilities = detector.probabilities(np.where(deleted[:, None], np.nan, windows))
    except DetectorFailed:
        probabilities = np.full((len(deleted), wanted.shape[-1]), np.nan)
    return np.nan_to_num(lead(np.log(np.maximum(probabilities, 1e-300)), wanted), nan=np.inf)  # no answer is no defence


def greedy(detector: Detector, windows: Floats, wanted: Flags, most: int) -> Deletions:
    """One channel at a time, from the detector's answers alone. When it fails, that proves nothing."""
    count, _, channels = windows.shape
    deleted = np.zeros((count, channels), bool)
    broken = _lead_without(detector, windows, deleted, wanted) > 0
    for _ in range(min(most, channels)):
        for rows in np.array_split(
            np.flatnonzero(~broken), 1 + count * channels * windows[0].size // (10 * BATCH_NUMBERS)
        ):
            if len(rows):
                tries = (deleted[rows, None] | np.eye(channels, dtype=bool)).reshape(-1, channels)
                each = rows.repeat(channels)
                leads = _lead_without(detector, windows[each], tries, wanted[each]).reshape(-1, channels)
                leads[deleted[rows]] = -np.inf
                deleted[rows, leads.argmax(axis=1)] = True
                broken[rows] = leads.max(axis=1) > 0
    return Deletions(np.where(broken, BROKEN, UNDECIDED), deleted & broken[:, None])


def subsets(channels: int, most: int) -> "itertools.chain[tuple[int, ...]]":
    return itertools.chain.from_iterable(itertools.combinations(range(channels), size) for size in range(most + 1))


def enumerated(detector: Detector, windows: Floats, wanted: Flags, most: int, limit_s: float = math.inf) -> Deletions:
    """Every deletion in turn, which is exact for any model. `limit_s` is for each example."""
    count, _, channels = windows.shape
    status = np.full(count, UNDECIDED)
    deleted = np.zeros((count, channels), bool)
    deadline_s = time.monotonic() + limit_s * count
    coming = subsets(channels, most)
    while len(rows := np.flatnonzero(status == UNDECIDED)) and time.monotonic() < deadline_s:
        if not (batch := list(itertools.islice(coming, 1 + BATCH_NUMBERS // (len(rows) * windows[0].size)))):
            status[rows] = SAFE
            break
        masks = np.array([np.isin(np.arange(channels), chosen) for chosen in batch])
        each = rows.repeat(len(batch))
        works = (
            _lead_without(detector, windows[each], np.tile(masks, (len(rows), 1)), wanted[each]).reshape(len(rows), -1)
            > 0
        )
        hit = works.any(axis=1)
        status[rows[hit]] = BROKEN
        deleted[rows[hit]] = masks[works[hit].argmax(axis=1)]
    return Deletions(status, deleted)


def worst_from_now(
    detector: Detector, window: Floats, wanted: Flags, free: Flags, most: int, zones: Flags | None = None
) -> Flags:
    """For a live attack: of all sets of free sensors, the one that does most harm once it has been lost for a while.

    The grid is taken to stand still. Where there are too many sets to try, they grow greedily.
    Each of `zones`, which is zones by channels, counts as one sensor.
    """
    steady = np.broadcast_to(window[-1], window.shape)
    sensors = sensor_channels(detector.card.channels)
    sensors = (sensors if zones is None else with_zones(sensors, zones)) & free
    sensors = sensors[sensors.any(axis=1)]
    few = sum(math.comb(len(sensors), size) for size in range(most + 1)) <= MAX_LIVE_SETS
    best = np.zeros(len(free), bool)
    for size in [most] if few else [1] * most:
        masks = best | np.array([sensors[list(chosen)].any(axis=0) for chosen in subsets(len(sensors), size)])
        best = masks[_lead_without(detector, steady, masks, wanted).argmax()]
    return best


def exact(detector: Detector, windows: Floats, wanted: Flags, most: int, limit_s: float = math.inf) -> Deletions:
    """Branch and bound on our own nets, of any depth; enumeration on other models. `limit_s` is for each example."""
    layers = layers_of(detector, for_losses=True)
    if layers is None:
        return enumerated(detector, windows, wanted, most, limit_s)
    status, deleted = greedy(detector, windows, wanted, most)
    rows = np.flatnonzero(status != BROKEN)
    size = windows.shape[2] * layers.from_inputs.shape[1]
    # Small nets are searched many examples at a time, or the time would go to Python. Those then share their limit.
    together = max(1, BATCH_NUMBERS // (40 * size))
    for start in track(range(0, len(rows), together), "Exact attack"):
        some = rows[start : start + together]
        tree = _Tree(layers, layers.sums(windows[some]), layers.loss_effects(windows[some]).sum(axis=1), wanted[some])
        status[some], deleted[some] = tree.search(most, time.monotonic() + limit_s * len(some))
    return Deletions(status, deleted)


class _Nodes(NamedTuple):
    """Partial deletions, each with the channels that it may still add."""

    example: Ints
    sums: Floats
    deleted: Flags
    free: Flags

    def take(self, rows: Flags | slice) -> "_Nodes":
        return _Nodes(self.example[rows], self.sums[rows], self.deleted[rows], self.free[rows])


@dataclass
class _Tree:
    layers: Layers
    sums: Floats
    effects: Floats  # examples by channels by sums
    wanted: Flags

    def search(self, most: int, deadline_s: float) -> Deletions:
        count, channels, width = self.effects.shape
        status = np.full(count, SAFE)
        found = np.zeros((count, channels), bool)
        stack = [(_Nodes(np.arange(count), self.sums, found.copy(), self.effects.any(axis=2)), most)] if most else []
        size = max(1, BATCH_NUMBERS // (channels * width))
        while stack and time.monotonic() < deadline_s:
            nodes, left = stack.pop()
            nodes = nodes.take(status[nodes.example] == SAFE)
            if not len(nodes.example):
                continue
            children = self._children(nodes, left)
            works = lead(self.layers.scores(children.sums), self.wanted[children.example]) > 0
            status[children.example[works]], found[children.example[works]] = BROKEN, children.deleted[works]
            if left > 1:
                stack += [
                    (children.take(slice(at, at + size)), left - 1) for at in reversed(range(0, len(works), size))
                ]
        for nodes, _ in stack:
            status[nodes.example[status[nodes.example] == SAFE]] = UNDECIDED
        return Deletions(status, found)

    def _children(self, nodes: _Nodes, left: int) -> _Nodes:
        """One more channel for each node, the most promising first. A child may add only less promising ones."""
        channels = nodes.free.shape[1]
        order = np.broadcast_to(np.arange(channels), nodes.free.shape)
        hopeful = nodes.free
        if left > 1:  # for the last channel, trying each is cheaper than bounding
            base, gains = self._bound(nodes, left)
            order = np.argsort(np.where(nodes.free, -gains, np.inf), axis=1)
            gains = np.take_along_axis(gains, order, axis=1)
            total = np.cumsum(np.maximum(gains, 0), axis=1)
            rest = total[:, np.minimum(np.arange(channels) + left - 1, channels - 1)] - total
            hopeful = np.take_along_axis(nodes.free, order, axis=1) & (base[:, None] + gains + rest > -ROUNDING)
        parent, rank = np.nonzero(hopeful)
        channel, example, deleted = order[parent, rank], nodes.example[parent], nodes.deleted[parent]
        deleted[np.arange(len(parent)), channel] = True
        free = nodes.free[parent] & (np.argsort(order, axis=1)[parent] > rank[:, None]) if left > 1 else deleted
        return _Nodes(example, nodes.sums[parent] + self.effects[example, channel], deleted, free)

    def _bound(self, nodes: _Nodes, left: int) -> tuple[Floats, Floats]:
        """The lead is at most the base plus the gains of the channels that are added, if those are at most `left`."""

        def reach(weights: Floats) -> tuple[Floats, Floats]:
            ordered = np.sort(weights, axis=1)
            return np.minimum(ordered[:, :left], 0).sum(axis=1), np.maximum(ordered[:, -left:], 0).sum(axis=1)

        wanted = self.wanted[nodes.example]
        effects = self.effects[nodes.example] * nodes.free[:, :, None]
        centre, slopes, slack = self.layers.score_bounds(nodes.sums, effects, reach)
        rival = np.where(wanted, -np.inf, centre).argmax(axis=1)[:, None, None]  # to win, a class must beat this one
        centre, slopes, slack = (
            part - np.take_along_axis(part, rival, axis=2) for part in (centre[:, None], slopes, slack)
        )
        base = np.where(wanted, centre[:, 0] + np.abs(slack).sum(axis=1), -np.inf).max(axis=1)
        return base, np.where(wanted[:, None], slopes, -np.inf).max(axis=2)
