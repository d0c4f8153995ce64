"""How often the surrogates' 95% intervals hold the truth, on synthetic problems with known answers.

python benchmarks/surrogates.py          with the prior that campaigns use
python benchmarks/surrogates.py paper    with the paper's
"""

import sys

import numpy as np

from gridbench.campaigns import surrogates
from gridbench.core.progress import track
from tests.measures import covers

PROBLEMS = 500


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
