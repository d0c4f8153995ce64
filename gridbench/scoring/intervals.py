"""Confidence intervals."""

import math

import numpy as np

from gridbench.core.arrays import Flags, Ints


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
