"""A small detector for the 9-bus grid. A fault moves the machines' reactive powers away from their usual values."""

import numpy as np

USUAL_PU = np.array([0.27, 0.07, -0.11])


def distance_pu(windows):
    """It gets windows by samples by channels, and gives a score for each window."""
    return np.nan_to_num(np.abs(windows[:, -1] - USUAL_PU)).max(axis=1)
