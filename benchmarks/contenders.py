"""The three readers that throughput.py compares. Each prints `ready`, reads until told to stop, and prints JSON.

Usage: contenders.py gridbench|afternoon|batched tcp|mqtt PORT QOS INFLUX_URL FOLDER
"""

import calendar
import json
import resource
import sys
import threading
import time
from collections import defaultdict, deque
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import paho.mqtt.client as paho
import torch
from influxdb_client import Point

from gridbench.bench.api import run_drill
from gridbench.bench.running.run import Observer
from gridbench.detecting.verdicts import Verdicts
from gridbench.models import files
from gridbench.store.destination import Destination
from gridbench.store.influx import Influx

MODEL = "load-change"
stopping, waited_ms, began = threading.Event(), np.zeros(60_000, np.int64), {}  # a histogram, from sending to verdict


def ready():
    began["cpu_s"] = time.process_time()
    threading.Thread(target=lambda: (sys.stdin.readline(), stopping.set()), daemon=True).start()
    print("ready", flush=True)


class Stopwatch(Observer):
    def follow(self, rows):
        if isinstance(rows, Verdicts):
            waited_ns = np.where(rows.skipped, 10**12, time.time_ns() - rows.device_ns)[rows.device_ns > 0]
            np.add.at(waited_ms, np.clip(waited_ns // 10**6, 0, len(waited_ms) - 1), 1)

    @contextmanager
    def watching(self, run):
        while not any("subscribed" in note.text or "listening" in note.text for note in run.notes):
            run.drain()
        ready()
        yield


def gridbench(wire, port, qos, url, folder):
    """With noise on every sensor, so that both twins are judged and stored."""
    source = {"kind": "fdr", "url": f"listen://127.0.0.1:{port}"}
    if wire == "mqtt":
        source = {"kind": "mqtt", "url": f"mqtt://127.0.0.1:{port}", "qos": qos}
    bench = {"sources": {"fdr": source}, "detectors": {"load": {"model": MODEL, "source": "fdr"}}}
    noise = {"at": 0, "for": "1h", "attack": "noise", "target": "fdr*.frequency", "scale": 0.05}
    options = {"live": True, "loop": True, "report": False, "observers": [Stopwatch()], "stopping": stopping}
    summary = run_drill(
        {"duration": "1h", "timeline": [noise]}, bench=bench, influxdb=url or None, out=folder, **options
    )
    return {
        "frames": sum(account["stored"] for account in summary["streams"].values()),
        "p99_from_arrival_ms": summary["latency_ms"]["p99"],
        "journal_bytes": sum(path.stat().st_size for path in Path(folder, "journal").iterdir()),
    }


@cache
def second_of(day, clock):
    return calendar.timegm(time.strptime(f"{int(day):06d}{int(clock):06d}", "%m%d%y%H%M%S"))


def script(batched, port, qos, url):
    """One callback parses a frame, runs the net on it, and writes one point: at once, or in batches."""
    detector, windows, lines = files.load(MODEL), defaultdict(lambda: deque(maxlen=detector.card.window)), []
    influx, counts = Influx(Destination(url=url)), {"frames": 0}  # influxdb-client, on the endpoint that 1.6 has

    def on_message(_client, _userdata, message):
        unit, day, clock, index, _, *values = message.payload[1:-1].decode().split()
        frequency, voltage, angle = map(float, values)
        time_ns = second_of(day, clock) * 10**9 + int(index) * 10**8
        label = -1
        (window := windows[unit]).append(frequency)
        if len(window) == window.maxlen:
            scaled = detector.network.scaled(torch.tensor(window, dtype=torch.float64).view(1, -1, 1))
            label = int(detector.network(scaled).argmax())
            waited_ms[min(max(0, time.time_ns() - time_ns) // 10**6, len(waited_ms) - 1)] += 1
        counts["frames"] += 1
        if batched:
            fields = f"frequency={frequency},voltage={voltage},angle={angle},label={label}i"
            lines.append(f"samples,stream={unit} {fields} {time_ns}")
        else:
            point = Point("samples").tag("stream", unit).field("frequency", frequency).field("voltage", voltage)
            influx.write([point.field("angle", angle).field("label", label).time(time_ns).to_line_protocol()])

    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    flushed_s = time.monotonic()
    client.on_message = on_message
    client.on_subscribe = lambda *_: ready()
    client.connect("127.0.0.1", port)
    client.subscribe("fdr/+", qos)
    while lines or not stopping.is_set():
        client.loop(0.05)
        if lines and (len(lines) >= 5000 or time.monotonic() - flushed_s > 0.5 or stopping.is_set()):
            influx.write(lines)
            lines.clear()
            flushed_s = time.monotonic()
    return counts


if __name__ == "__main__":
    name, wire, port, qos, url, folder = sys.argv[1:]
    torch.set_num_threads(1)
    if name == "gridbench":
        result = gridbench(wire, int(port), int(qos), url, folder)
    else:
        result = script(name == "batched", int(port), int(qos), url)
    reached = np.cumsum(waited_ms)
    result["p99_from_sending_ms"] = int(np.searchsorted(reached, 0.99 * reached[-1])) + 1 if reached[-1] else None
    result["cpu_us"] = round(1e6 * (time.process_time() - began["cpu_s"]) / max(result["frames"], 1))
    print(json.dumps(result | {"memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}), flush=True)
