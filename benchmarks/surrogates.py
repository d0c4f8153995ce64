"""How often the surrogates' 95% intervals hold the truth, on synthetic problems with known answers.

python benchmarks/surrogates.py          with the prior that campaigns use
python benchmarks/surrogates.py paper    with the paper's
"""

import sys

import numpy as np
from scipy.special import expit

from gridbench.campaigns import surrogates
from gridbench.progress import track

PROBLEMS = 500
NOISE = 0.1  # of a real-valued outcome
GRID = (np.arange(50)[:, None] + 0.5) / 50


def covers(seed, binary, effort, drills=83, prior="smooth"):
    """Whether the overall mean is in its interval, the share of the curve in its band, and the first for an oracle.

    The oracle knows the true noise, so it shows what the luck of these draws allows.
    """
    rng = np.random.default_rng(seed)
    centre = rng.uniform(0.2, 0.8)
    steepness = rng.uniform(2, 12)
    bump = rng.uniform(-1, 1)

    def truth(inputs):
        return expit(steepness * (inputs[:, 0] - centre) + bump * np.sin(7 * inputs[:, 0]))

    inputs = (np.arange(drills)[:, None] + rng.random((drills, 1))) / drills
    outcomes = 1.0 * (rng.random(drills) < truth(inputs)) if binary else truth(inputs) + rng.normal(0, NOISE, drills)
    draws = surrogates.fit(inputs, outcomes, binary, rng, effort, prior).draws(GRID)
    (low, high), (lows, highs) = (surrogates.interval_95(part) for part in (draws.mean(axis=1), draws))
    variance = np.mean(truth(inputs) * (1 - truth(inputs))) if binary else NOISE**2
    return (
        low <= truth(GRID).mean() <= high,
        np.mean((lows <= truth(GRID)) & (truth(GRID) <= highs)),
        abs(outcomes.mean() - truth(GRID).mean()) <= 1.96 * np.sqrt(variance / drills),
    )


if __name__ == "__main__":
    prior = sys.argv[1] if len(sys.argv) > 1 else "smooth"
    for binary in (True, False):
        overall, curve, oracle = np.mean(
            [covers(seed, binary, surrogates.FULL, prior=prior) for seed in track(range(PROBLEMS), "Fitting")], axis=0
        )
        name = "classifier" if binary else "regression"
        print(
            f"{name}, {PROBLEMS} problems: overall {overall:.1%} (oracle {oracle:.1%}), curve {curve:.1%}", flush=True
        )
