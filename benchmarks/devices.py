"""The example relay's operate time on each wire, beside its setting, and what each lie costs.

python benchmarks/devices.py
"""

import contextlib
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the tests' helpers import each other by name

from relays import play_example, relay_bench
from support import mosquitto

SETTING_S, TURNS = 0.3, 5

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), mosquitto(Path(folder)) as broker:
        for wire in ("modbus", "mqtt", "pmu"):
            honest = [play_example("honest", *relay_bench(wire, broker.url), seed=seed) for seed in range(TURNS)]
            trips = [summary["trips"]["relay"] for summary in honest]
            times_s = sorted(one["clean"]["median_s"] for one in trips)
            print(
                f"{wire}: {sum(summary['passed'] for summary in honest)} of {TURNS} passed; set to {SETTING_S} s, it "
                f"operated in {times_s[0]:.3f} to {times_s[-1]:.3f} s, with a sample every {trips[0]['timed_to_s']} s",
                flush=True,
            )
