"""A model for ninebus that needs only NumPy, so that MLServer and gridbench can both run it."""

import numpy as np

STEP_PU = 0.05


def predict(windows):
    """Give the chance of a change: the share of the present channels that have stepped within the window."""
    steps = np.abs(windows[:, -1] - windows[:, 0])
    present = np.isfinite(steps).sum(axis=1)
    with np.errstate(invalid="ignore"):
        return (1 + np.tanh(10 * (np.nansum(np.minimum(steps / STEP_PU, 1), axis=1) / present - 0.5))) / 2
