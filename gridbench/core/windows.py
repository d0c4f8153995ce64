"""The one rule by which windows are cut from a stream, in a run and for training alike. See docs/scoring.md."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints

NEAR = 0.75  # of the stream's period
NOT_FOUND = -1
LEAST_HISTORY_S = 2.0


@dataclass(frozen=True)
class WindowRule:
    """For one detector on one stream. Elapsed times run from the stream's first sample, at its own pace."""

    window: int
    spacing_ns: float  # between the samples of a window
    tick_ns: float  # between verdicts
    period_ns: int  # between the stream's samples

    @property
    def ages_ns(self) -> Ints:
        return window_ages_ns(self.window, self.spacing_ns)

    @property
    def span_ns(self) -> int:
        return round((self.window - 1) * self.spacing_ns)

    @property
    def skips_samples(self) -> bool:
        """Whether the stream is faster than the detector."""
        return self.period_ns < 0.9 * self.tick_ns

    def has_whole_window(self, elapsed_ns: Ints) -> Flags:
        return elapsed_ns + self.period_ns // 2 >= self.span_ns

    def tick_of(self, elapsed_ns: Ints) -> Ints:
        return ((elapsed_ns + self.period_ns / 4) // self.tick_ns).astype(np.int64)

    def is_due(self, elapsed_ns: Ints, previous_ns: Ints, is_first: Flags) -> Flags:
        """A verdict is due on the first sample in each of the detector's ticks, once a whole window has passed."""
        due = self.has_whole_window(elapsed_ns)
        if self.skips_samples:
            due &= is_first | (self.tick_of(elapsed_ns) > self.tick_of(previous_ns))
        return due


def window_ages_ns(window: int, spacing_ns: float | Floats) -> Ints:
    """How long before the newest sample each sample of a window lies."""
    return np.rint(np.arange(window - 1, -1, -1) * spacing_ns).astype(np.int64)


def search_depth(span_s: float, rate_hz: float) -> int:
    """How many samples back to look for one that is `span_s` old. A device may run somewhat fast."""
    return math.ceil(1.25 * span_s * rate_hz) + 4


def nearest_samples(
    pace_at: Callable[[Ints], Ints], newest: Ints, oldest: Ints, ages_ns: Ints, period_ns: int | Ints
) -> Ints:
    """For each newest sample and each age, the position of the sample nearest to that long before it.

    `newest` and `oldest` are columns of positions, and bound the search. NOT_FOUND stands where no sample is near.
    """
    wanted_ns = pace_at(newest) - ages_ns
    found = np.maximum(newest - np.rint(ages_ns / period_ns).astype(np.int64), oldest)
    error_ns = np.abs(pace_at(found) - wanted_ns)
    is_evenly_spaced = (error_ns <= period_ns // 100).all()
    if not is_evenly_spaced:
        before = _last_not_after(pace_at, wanted_ns, oldest, newest)
        after = np.minimum(before + 1, newest)
        before_ns = np.abs(pace_at(before) - wanted_ns)
        after_ns = np.abs(pace_at(after) - wanted_ns)
        found = np.where(after_ns < before_ns, after, before)
        error_ns = np.minimum(before_ns, after_ns)
    return np.where(error_ns <= NEAR * period_ns, found, NOT_FOUND)


def _last_not_after(pace_at: Callable[[Ints], Ints], wanted_ns: Ints, oldest: Ints, newest: Ints) -> Ints:
    """By bisection. Where every sample is later, the oldest."""
    low = np.broadcast_to(oldest, wanted_ns.shape)
    high = np.broadcast_to(newest, wanted_ns.shape)
    for _ in range(int((newest - oldest).max()).bit_length()):
        middle = (low + high + 1) // 2
        is_early = pace_at(middle) <= wanted_ns
        high = np.where(is_early, high, np.maximum(middle - 1, low))
        low = np.where(is_early, middle, low)
    return low
