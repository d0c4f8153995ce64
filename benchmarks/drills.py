"""How fast a drill runs in virtual time, and how much harm attacks of equal size do.

python benchmarks/drills.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gridbench.settings import write_yaml
from tests.measures import ATTACKS, faults, harm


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
