"""The observations behind a figure: whether they bound its change, and how many more would show it."""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy import stats

from gridbench.core.arrays import Floats

CONFIDENCE = 0.9  # of an interval, so that each of its ends is a one-sided test at 5%
POWER = 0.8  # the chance that the seeds which are asked for show a change of the size that was seen
MOST_NEEDED = 10_000
SMALL_SHARE, SMALL_DELAY_S, SMALL_RATIO = 0.01, 0.1, 1.25  # the largest changes that count as small

Growth = tuple[float, float]  # how many times as much data A and B would have


class Observations(Protocol):
    def bound_the_change(self) -> bool:
        """Whether the change's whole confidence interval is small."""

    def power(self, growth: Growth, level: float) -> float:
        """The chance that so much data would show a change of the size that was seen, in a one-sided test."""


class Means(NamedTuple):
    """Two samples, for Student's t if they are paired and otherwise for Welch's."""

    before: Floats
    after: Floats
    is_paired: bool
    small: float
    are_stretches: bool = False  # more data makes each observation steadier, and their number stays

    def bound_the_change(self) -> bool:
        if self._are_too_few:
            return False
        error, freedom = self._error((1, 1))
        return bool(self._size + stats.t.ppf((1 + CONFIDENCE) / 2, freedom) * error <= self.small)

    def power(self, growth: Growth, level: float) -> float:
        if self._are_too_few:
            return 0.0
        error, freedom = self._error(growth)
        if error == 0:
            return 1.0 if self._size else 0.0
        return float(stats.nct.sf(stats.t.isf(level, freedom), freedom, self._size / error))

    @property
    def _are_too_few(self) -> bool:
        return min(len(self.before), len(self.after)) < 2

    @property
    def _size(self) -> float:
        return abs(float(self.after.mean() - self.before.mean()))

    def _error(self, growth: Growth) -> tuple[float, float]:
        """The standard error of the change, and its degrees of freedom by Welch and Satterthwaite."""
        samples = [self.after - self.before] if self.is_paired else [self.before, self.after]
        counts = np.array([len(sample) for sample in samples])
        grown = counts * np.array(growth[: len(samples)])
        variances = np.array([sample.var(ddof=1) for sample in samples]) / grown
        if not variances.any():
            return 0.0, 1.0
        freedoms = (counts if self.are_stretches else grown) - 1
        return math.sqrt(variances.sum()), float(variances.sum() ** 2 / (variances**2 / freedoms).sum())


class Proportions(NamedTuple):
    """For Fisher's exact test. Each is a count and the number that it is out of."""

    before: tuple[int, int]
    after: tuple[int, int]

    def bound_the_change(self) -> bool:
        """By Newcombe's interval."""
        lower, higher = sorted((stats.binomtest(*one) for one in self), key=lambda test: test.statistic)
        below = lower.statistic - lower.proportion_ci(CONFIDENCE, "wilson").low
        above = higher.proportion_ci(CONFIDENCE, "wilson").high - higher.statistic
        return bool(higher.statistic - lower.statistic + math.hypot(below, above) <= SMALL_SHARE)

    def power(self, growth: Growth, level: float) -> float:
        return _power_of_counts(np.array(self), lambda share: share * (1 - share), growth, level)


class Rates(NamedTuple):
    """For the binomial test of two Poisson rates. Each is a count and the time in which it arose."""

    before: tuple[int, float]
    after: tuple[int, float]

    def bound_the_change(self) -> bool:
        (old_count, old_time), (new_count, new_time) = self
        low, high = stats.binomtest(new_count, old_count + new_count).proportion_ci(CONFIDENCE)
        least, most = (new_time * ratio / (old_time + new_time * ratio) for ratio in (1 / SMALL_RATIO, SMALL_RATIO))
        return bool(least <= low and high <= most)

    def power(self, growth: Growth, level: float) -> float:
        return _power_of_counts(np.array(self), lambda rate: rate, growth, level)


def _power_of_counts(observed: Floats, variance: Callable[[Floats], Floats], growth: Growth, level: float) -> float:
    """By the normal approximation, with the correction for continuity that makes it follow an exact test."""
    counts, totals = observed.T * np.array(growth)
    means, pooled = counts / totals, counts.sum() / totals.sum()
    least_shown = stats.norm.isf(level) * math.sqrt((variance(pooled) / totals).sum()) + (1 / totals).sum() / 2
    margin, error = abs(means[1] - means[0]) - least_shown, math.sqrt((variance(means) / totals).sum())
    if error == 0:
        return 1.0 if margin > 0 else 0.0
    return float(stats.norm.cdf(margin / error))


class Sampling(NamedTuple):
    """The observations behind a figure, and the way to get more of them."""

    observations: Observations
    seeds: tuple[int, int] | None  # of A and B, if it takes more seeds to get more; None if it takes a longer drill

    def needed(self, level: float) -> int | None:
        """How many seeds would show the change, or how many times as long a drill. None if that cannot be told."""
        seeds = self.seeds or (1, 1)
        amounts = range(min(seeds) + 1, MOST_NEEDED + 1)

        def is_enough(amount: int) -> bool:
            # SciPy's noncentral t gives NaN far out in its tail, where the power is 1.
            return not self.observations.power((amount / seeds[0], amount / seeds[1]), level) < POWER

        place = bisect_left(amounts, True, key=is_enough)
        return amounts[place] if place < len(amounts) else None
