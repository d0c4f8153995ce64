"""An under-frequency relay, as a score: how far the frequency lies below 60 Hz."""

import numpy as np


def sag_hz(windows):
    """The median is of the samples that have come, so that one lost sample costs no verdict."""
    return 60 - np.ma.median(np.ma.masked_invalid(windows[:, :, 0]), axis=1).filled(60)
