"""Three functions that SciPy also has. Loading it would delay a run's first verdict, and its checks each call."""

import numpy as np

from gridbench.core.arrays import Floats


def expit(values: Floats | float) -> Floats:
    return np.exp(-np.logaddexp(0, -values))


def softmax(scores: Floats, axis: int) -> Floats:
    weights = np.exp(scores - scores.max(axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)


def logsumexp(scores: Floats, axis: int) -> Floats:
    return np.logaddexp.reduce(scores, axis=axis)
