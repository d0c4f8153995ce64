"""How fast a drill runs in virtual time, and how much harm attacks of equal size do.

python benchmarks/drills.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from gridbench import run_drill
from gridbench.settings import write_yaml

ATTACKS = {"noise": {"scale": 1000}, "gradient": {}, "query": {}, "iterated": {}}


def faults(first_s, every_s, repeat):
    return [
        {"at": first_s + n * every_s, "for": every_s / 2, "event": "corridor_fault", "corridor": corridor}
        | ({"repeat": repeat, "every": 3 * every_s} if repeat > 1 else {})
        for n, corridor in enumerate(("1-2", "2-3", "3-1"))
    ]


def hour_s(folder):
    """The whole command, from its start to its written report, with both attacks on all the time."""
    attacks = [
        {"attack": "noise", "target": "grid", "against": "fault", "unit": "model", "scale": 0.05},
        {"attack": "drop", "target": "grid", "probability": 0.05},
    ]
    write_yaml(folder / "hour.yaml", {"bench": "ninebus", "duration": "1h", "timeline": faults(10, 20, 59) + attacks})
    began_s = time.monotonic()
    subprocess.run(
        [sys.executable, "-m", "gridbench", "drill", "hour.yaml"], cwd=folder, check=True, capture_output=True
    )
    return time.monotonic() - began_s


def harm(attack, budget, norm, against, folder, seeds=(1, 2, 3), every_s=10):
    """Mean misclassification. The noise is far larger than the budget, which then sets its size."""
    step = {"attack": attack, "against": against, "unit": "model", "budget": budget, "norm": norm, **ATTACKS[attack]}
    drill = {"bench": "ninebus", "duration": 3 * every_s + 1, "timeline": [*faults(3, every_s, 1), step]}
    runs = (run_drill(drill, seed=seed, out=tempfile.mkdtemp(dir=folder), report=False) for seed in seeds)
    return float(np.mean([summary["detectors"][against]["misclassification"] for summary in runs]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(f"One hour with noise and drops: {hour_s(Path(scratch)):.1f} s")
        print("detector norm budget", *ATTACKS)
        for against in ("plain", "fault"):
            for norm, budgets in (("l2", (0.1, 0.3, 0.6)), ("linf", (0.05, 0.15))):
                for budget in budgets:
                    print(
                        against,
                        norm,
                        budget,
                        *(f"{harm(a, budget, norm, against, scratch):.1%}" for a in ATTACKS),
                        flush=True,
                    )
