"""A detector's errors and stability when whole windows are perturbed. Sizes are in normalised units."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gridbench.models.detectors.detector import Detector
from gridbench.models.robustness.search import Search
from gridbench.models.training.descent import Examples
from gridbench.streams import Flags, Floats, Ints

RANDOM = ("uniform", "normal")
ERROR_BOUNDS = (0.5, 1.0, 1.5, 2.0)
ITERATIONS, QUERIES = 10, 640
CHUNK_INPUTS = 5000  # attacked at once; a round of queries copies each 80 times


def half_range(values: Floats, outliers: float = 0.0) -> Floats:
    """Of each channel, less a share of outliers at each end; 1 for a channel that never moves."""
    low, high = np.nanquantile(values, [outliers, 1 - outliers], axis=0)
    return np.where(high > low, (high - low) / 2, 1)


def stability(before: Floats, after: Floats, alpha: float = 0.5, signed: bool = False) -> float:
    """The SOP: 1 minus the share of predictions that shift by at least alpha.

    The signed form counts only shifts in the direction of alpha's sign. An absent prediction has always shifted.
    """
    return float(np.mean(stable(before, after, alpha, signed)))


def stable(before: Floats, after: Floats, alpha: float = 0.5, signed: bool = False) -> Flags:
    shift = after - before
    if not signed:
        return np.abs(shift) < abs(alpha)
    return shift < alpha if alpha >= 0 else shift > alpha


def interval(flags: Flags, clusters: Ints) -> tuple[float, float]:
    """95% for a share: Wilson's interval, with the sample size lowered where a cluster's examples go together."""
    count = len(flags)
    share = float(np.mean(flags))
    totals = np.bincount(clusters, flags - share)
    variance = (totals**2).sum() / count**2 * len(totals) / max(len(totals) - 1, 1)
    size = min(count, share * (1 - share) / variance) if variance > 0 else count
    centre = share + 1.92 / size
    spread = 1.96 * math.sqrt(share * (1 - share) / size + 0.96 / size**2)
    return max(0.0, (centre - spread) / (1 + 3.84 / size)), min(1.0, (centre + spread) / (1 + 3.84 / size))


@dataclass(frozen=True)
class Outcome:
    labels: Ints
    classes: int
    before: Floats
    after: Floats

    @property
    def errors(self) -> Floats:
        return np.abs(self.after - self.labels)

    @property
    def wrong(self) -> Flags:
        return np.clip(np.rint(self.after), 0, self.classes - 1) != self.labels

    @property
    def misclassification(self) -> float:
        return float(self.wrong.mean())

    @property
    def mean_error(self) -> float:
        return float(np.nanmean(self.errors))

    @property
    def rmse(self) -> float:
        return float(np.sqrt(np.nanmean(self.errors**2)))

    @property
    def sop(self) -> float:
        return stability(self.before, self.after)

    def within(self) -> list[float]:
        return [float(np.mean(self.errors < bound)) for bound in ERROR_BOUNDS]


class Probe:
    """One detector on one set of examples."""

    def __init__(self, detector: Detector, examples: Examples, seed: int = 0, unit: Floats | None = None) -> None:
        """`unit` is each channel's size of 1 in an attack; without it, the detector's normalised unit."""
        self.detector = detector
        self.windows = examples.windows()
        self.labels = examples.labels
        self._seed = seed
        unit = detector.scale if unit is None else unit
        self.unit = half_range(examples.series) if unit is None else unit
        self._before = detector.predictions(self.windows)

    def under(self, attack: str, size: float) -> Outcome:
        """Random noise has the deviation `size` on each input. An aimed change has the length `size`."""
        after = (
            self.detector.predictions(self.windows + self.change(attack, size) * self.unit) if size else self._before
        )
        return Outcome(self.labels, len(self.detector.card.classes), self._before, after)

    def change(self, attack: str, size: float) -> Floats:
        rng = np.random.default_rng(self._seed)
        shape = self.windows.shape
        if attack in RANDOM:
            return size * (
                rng.standard_normal(shape) if attack == "normal" else rng.uniform(-1, 1, shape) * math.sqrt(3)
            )
        wanted = np.arange(len(self.detector.card.classes)) != self.labels[:, None]
        whole = Search(
            self.detector, self.windows[:, None], ~np.isnan(self.windows[:, None]), self.unit, size, "l2", wanted
        )
        find: Any = {
            "gradient": Search.gradient_step,
            "iterated": lambda search: search.iterated(ITERATIONS),
            "query": lambda search: search.by_queries(QUERIES, rng),
        }[attack]
        chunks = np.array_split(np.arange(shape[0]), min(shape[0], 1 + self.windows.size // CHUNK_INPUTS))
        return np.concatenate([find(whole.of_cases(rows)) for rows in chunks])
