"""The property that a guard proves, tried with random lies."""

import numpy as np

from gridbench.models.robustness.guard import Guard


def falsified(windows, sensors, liars, rng):
    """By anything from a whisper to the largest reading, and with holes."""
    count = len(windows)
    lying = np.array([rng.choice(sensors, liars, replace=False).any(axis=0) for _ in range(count)])[:, None]
    size = 10 ** np.where(rng.random(count) < 0.5, rng.uniform(-3, 1, count), rng.uniform(1, 30, count))
    is_constant = rng.random((count, 1, 1)) < 0.5
    wild = windows + size[:, None, None] * np.where(
        is_constant, rng.normal(size=(count, 1, 1)), rng.normal(size=windows.shape)
    )
    wild[rng.random(windows.shape) < rng.choice([0, 0, 0.3, 1], (count, 1, 1))] = np.nan
    return np.where(lying, wild, windows)


def assert_proof_holds(detector, windows, liars, rng, each, parties=None):
    """Returns how many falsifications were tried, and how many of them beat the bare net."""
    guard = Guard(liars=liars).around(detector, parties)
    prediction = guard.rule(windows)
    certified = guard.certified(windows, prediction)
    if not certified.any():
        return 0, 0
    held = (
        np.array([np.isin(range(windows.shape[2]), columns) for columns in parties.values()])
        if parties
        else guard.views.sensors
    )
    lies = falsified(windows[certified].repeat(each, axis=0), held, liars, rng)
    honest = prediction.verdicts[certified].repeat(each)
    assert (guard.probabilities(lies).argmax(axis=1) == honest).all()
    return len(lies), int((detector.probabilities(lies).argmax(axis=1) != honest).sum())
