"""An under-frequency relay, as a score: how far the frequency lies below 60 Hz."""

import numpy as np


def sag_hz(windows):
    return 60 - np.median(windows[:, :, 0], axis=1)
