"""Labelled windows, and a detector's scores on them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gridbench.core.arrays import Floats, Ints
from gridbench.core.windows import NOT_FOUND, nearest_samples, window_ages_ns
from gridbench.models.detectors.detector import Detector

CHUNK_WINDOWS = 20_000


@dataclass(frozen=True)
class Examples:
    """The windows are cut from the series when they are asked for, so that overlapping ones share their memory."""

    series: Floats  # samples by channels, one stream after another
    pace_ns: Ints  # of each sample
    window: int
    # For each window:
    labels: Ints
    ends: Ints  # its newest sample
    oldest: Ints  # the earliest sample that it may hold
    spacing_ns: Floats
    period_ns: Ints  # of its stream

    @classmethod
    def from_windows(cls, windows: Floats, labels: Ints) -> "Examples":
        count, window, channels = windows.shape
        oldest = np.arange(count) * window
        ones = np.ones(count, np.int64)
        series = windows.reshape(-1, channels)
        return cls(series, np.arange(len(series)), window, labels, oldest + window - 1, oldest, np.ones(count), ones)

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        offsets = np.cumsum([0, *(len(part.series) for part in parts[:-1])])
        return cls(
            series=np.concatenate([part.series for part in parts]),
            pace_ns=np.concatenate([part.pace_ns for part in parts]),
            window=parts[0].window,
            labels=np.concatenate([part.labels for part in parts]),
            ends=np.concatenate([part.ends + offset for part, offset in zip(parts, offsets, strict=True)]),
            oldest=np.concatenate([part.oldest + offset for part, offset in zip(parts, offsets, strict=True)]),
            spacing_ns=np.concatenate([part.spacing_ns for part in parts]),
            period_ns=np.concatenate([part.period_ns for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.ends)

    def digest(self) -> str:
        return hashlib.sha256(self.series.tobytes() + self.labels.tobytes()).hexdigest()

    def subset(self, rows: Any) -> "Examples":
        of_windows = "labels", "ends", "oldest", "spacing_ns", "period_ns"
        return replace(self, **{name: getattr(self, name)[rows] for name in of_windows})

    def positions(self, rows: Any = slice(None)) -> Ints:
        """Where the samples of these windows are in the series, or NOT_FOUND."""
        ages_ns = window_ages_ns(self.window, self.spacing_ns[rows, None])
        ends, oldest, period_ns = self.ends[rows, None], self.oldest[rows, None], self.period_ns[rows, None]
        return nearest_samples(self.pace_ns.__getitem__, ends, oldest, ages_ns, period_ns)

    def windows(self, rows: Any = slice(None)) -> Floats:
        positions = self.positions(rows)
        windows = self.series[positions]
        windows[positions == NOT_FOUND] = np.nan
        return windows


def half_range(values: Floats, outliers: float = 0.0) -> Floats:
    """Find half of each channel's range, less a share of outliers at each end; 1 for a channel that never moves."""
    low, high = np.nanquantile(values, [outliers, 1 - outliers], axis=0)
    return np.where(high > low, (high - low) / 2, 1)


def predictions(detector: Detector, examples: Examples) -> Ints:
    chunks = (slice(first, first + CHUNK_WINDOWS) for first in range(0, len(examples), CHUNK_WINDOWS))
    return np.concatenate([detector.probabilities(examples.windows(rows)).argmax(1) for rows in chunks])


def held_out_scores(detector: Detector, examples: Examples) -> dict[str, float]:
    """Misclassification, beside that of always answering "normal"."""
    normal = detector.card.classes.index("normal")
    return {
        "windows": len(examples),
        "misclassification": round(float(np.mean(predictions(detector, examples) != examples.labels)), 6),
        "misclassification_always_normal": round(float(np.mean(examples.labels != normal)), 6),
    }
