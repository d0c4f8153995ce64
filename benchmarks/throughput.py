"""gridbench against the script that a lab writes in an afternoon, on real mosquitto and InfluxDB.

  throughput.py compare   all three at 10, 100 and 1,000 sensors, then each one's highest sustained rate
  throughput.py hold      gridbench alone for five minutes: FDRs over TCP, without InfluxDB and then with it.
                          Two numbers may follow, which say how many.

A load is sustained if InfluxDB holds every frame that the sender counted, 99% are judged within a second of being
sent, and the reader has written everything within three seconds of the last frame.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gridbench.core.streams import MAX_STREAMS
from gridbench.sim.servers.mqtt_broker import free_port
from tests.support import influxd_with_login, mosquitto

HERE = Path(__file__).parent
CONTENDERS = ("afternoon", "batched", "gridbench")
TRIAL_S = 10
HOLD_S = 300


def start(script, *arguments):
    command = [sys.executable, HERE / script, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def trial(name, sensors, wire="mqtt", qos=0, seconds=TRIAL_S, with_influxdb=True):
    with (
        tempfile.TemporaryDirectory() as folder,
        mosquitto(Path(folder)) as broker,
        influxd_with_login(Path(folder)) as server,
    ):
        server.query("CREATE DATABASE gridbench")
        port = broker.port if wire == "mqtt" else free_port()
        with start(
            "contenders.py", name, wire, port, qos, server.url if with_influxdb else "", f"{folder}/run"
        ) as reader:
            assert reader.stdout.readline() == "ready\n"
            with start("load.py", wire, port, sensors, seconds, qos) as load:
                sent = int(load.stdout.readline())
                ended_s = time.monotonic()
            print(file=reader.stdin, flush=True)
            result = json.loads(reader.stdout.readline()) | {"finished_after_s": round(time.monotonic() - ended_s, 1)}
        series = server.query("SELECT count(frequency) FROM samples")
    result |= {"sent": sent, "in_influxdb": series[0]["values"][0][1] if series else 0}
    prompt = (result["p99_from_sending_ms"] or 1e9) <= 1000 and result["finished_after_s"] <= 3
    result["sustained"] = prompt and result["in_influxdb" if with_influxdb else "frames"] == sent
    if "journal_bytes" in result:
        result["journal_bytes"] = round(result["journal_bytes"] / result["frames"], 1)
    print(f"{name:10}{sensors:5} {wire} qos {qos}", *(f"{key}={value}" for key, value in result.items()), flush=True)
    return result["sustained"]


def compare():
    for name in CONTENDERS:
        held = {sensors: trial(name, sensors) for sensors in (10, 100, 1000)}
        low = max((sensors for sensors, sustained in held.items() if sustained), default=1)
        high = min((sensors for sensors in held if sensors > low), default=MAX_STREAMS)
        while high > 1.12 * low and high > low + 1:
            middle = round((low * high) ** 0.5)
            low, high = (middle, high) if trial(name, middle) else (low, middle)
        print(f"{name}: sustains {10 * low:,} frames a second, and not {10 * high:,}\n", flush=True)


def hold(without=1500, with_it=1000):
    trial("gridbench", int(without), "tcp", seconds=HOLD_S, with_influxdb=False)
    trial("gridbench", int(with_it), "tcp", seconds=HOLD_S)


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    {"compare": compare, "hold": hold}[sys.argv[1]](*sys.argv[2:])
