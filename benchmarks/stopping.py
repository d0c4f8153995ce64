"""One signal must end any run within 10 s, with its summary, and an overloaded bench must still record everything."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gridbench.sim.servers.mqtt_broker import free_port
from tests.fakes import Listener
from tests.support import GRIDBENCH, listening, until, write_yaml

LOAD = Path(__file__).parent.resolve() / "load.py"
SENDING_S = 15
SPINNING = "def predict(windows):\n    while True:\n        pass\n"
NET = {"model": "load-change", "source": "fdr"}
ITERATED = {"attack": "iterated", "against": "load", "budget": 1}


def spinning():
    Path("spin.py").write_text(SPINNING)
    card = {"callable": "spin:predict", "channels": {"frequency": "Hz"}, "window": 1, "rate_hz": 10}
    return NET | {"model": str(write_yaml(Path("spin.yaml"), card | {"classes": ["normal", "odd"]}))}


def stopped(name, detector, timeline=(), sensors=1000, live=True, **more):
    port = free_port()
    source = {"url": f"listen://127.0.0.1:{port}"} if live else {"emulate": {"units": sensors}}
    write_yaml(Path("b.yaml"), {"sources": {"fdr": {"kind": "fdr", **source}}, "detectors": {"load": detector}, **more})
    write_yaml(Path("d.yaml"), {"bench": "b.yaml", "duration": "1h", "timeline": list(timeline)})
    command = [*GRIDBENCH, "drill", "d.yaml", "--json", *(["--live"] if live else [])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as bench:
        sent = "-"
        if live:
            until(lambda: listening(port) and any(Path().glob("runs/*/marks")))
            sent = int(subprocess.check_output([sys.executable, LOAD, "tcp", *map(str, (port, sensors, SENDING_S, 0))]))
        else:
            time.sleep(SENDING_S)
        began_s = time.monotonic()
        bench.terminate()
        summary = json.loads(bench.communicate()[0])
    took_s, accounts = time.monotonic() - began_s, summary["streams"].values()
    stored, rejected = sum(a["stored"] for a in accounts), sum(sum(a["rejected"].values()) for a in accounts)
    scores = summary["detectors"]["load"]
    print(
        f"{name:46}{took_s:4.1f} s  sent {sent}, stored {stored}, rejected {rejected}, "
        f"skipped {scores['skipped']} of {scores['windows']}, {'a' if 'report' in summary else 'no'} report",
        flush=True,
    )
    return took_s <= 10 and sent in ("-", stored + rejected)


if __name__ == "__main__":
    certified = NET | {"certify": {"losses": 1, "change": 0.1}}
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        Listener(lambda _: time.sleep(3600)) as mute,
    ):
        results = [
            stopped("1,000 FDRs under `iterated`", NET, [ITERATED]),
            stopped("1,000 FDRs with certificates", certified),
            stopped("1,000 FDRs and a detector that spins", spinning()),
            stopped("5,000 FDRs with certificates", certified, sensors=5000),
            stopped(
                "1,000 FDRs and an InfluxDB that never answers", NET, influxdb={"url": f"http://127.0.0.1:{mute.port}"}
            ),
            stopped("1,000 FDRs under `iterated`, in virtual time", certified, [ITERATED], live=False),
        ]
    sys.exit(not all(results))
