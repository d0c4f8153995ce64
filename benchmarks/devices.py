"""The example relay's operate time on each wire, beside its setting, and the pickup that a live audit finds.

python benchmarks/devices.py          the operate times
python benchmarks/devices.py audit    three audits of three minutes each
"""

import contextlib
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the tests' helpers import each other by name

from relays import EXAMPLE, play_example, relay_bench
from support import mosquitto

from gridbench.audit.devices.audit import DeviceOptions, audit_device
from gridbench.bench.files.bench_file import parse_bench
from gridbench.core.settings import Document

SETTING_S, TURNS = 0.3, 5
NOMINAL_HZ = 60
AUDITED = ((59.5, 0.3), (59.2, 0.8), (59.8, 0.1))  # the pickup in Hz, and the delay in s


def time_trips(broker_url):
    for wire in ("modbus", "mqtt", "pmu"):
        honest = [play_example("honest", *relay_bench(wire, broker_url), seed=seed) for seed in range(TURNS)]
        trips = [summary["trips"]["relay"] for summary in honest]
        times_s = sorted(one["clean"]["median_s"] for one in trips)
        print(
            f"{wire}: {sum(summary['passed'] for summary in honest)} of {TURNS} passed; set to {SETTING_S} s, it "
            f"operated in {times_s[0]:.3f} to {times_s[-1]:.3f} s, with a sample every {trips[0]['timed_to_s']} s",
            flush=True,
        )


def audit_pickups():
    """The bench's `should_alarm` says 59.5 Hz each time."""
    for seed, (pickup_hz, delay_s) in enumerate(AUDITED, start=1):
        program = (EXAMPLE / "relay.py").read_text().replace("= 59.5, 0.3", f"= {pickup_hz}, {delay_s}")
        Path("relay.py").write_text(program)
        written, _ = relay_bench("modbus")
        written["detectors"]["relay"]["launch"][1] = "relay.py"
        bench, began_s = parse_bench(Document(written, "bench")), time.monotonic()
        options, folder = DeviceOptions(seed=seed), Path(f"audit-{seed}")
        result = audit_device(bench, "relay", options, folder, threading.Event(), lambda name, *_: name)
        found = next(one for one in result.findings if (one.threat, one.goal) == ("bias", "fake"))
        print(
            f"set to {pickup_hz} Hz and {delay_s} s: {found.text}; {found.size / (NOMINAL_HZ - pickup_hz) - 1:+.1%} "
            f"off, with {len(result.findings)} findings in {time.monotonic() - began_s:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if sys.argv[1:] == ["audit"]:
            audit_pickups()
        else:
            with mosquitto(Path(folder)) as broker:
                time_trips(broker.url)
