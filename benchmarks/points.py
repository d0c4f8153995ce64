"""2,000 points at 10 Hz over IEC 104 and DNP3: a whole live bench, and each end beside independent implementations.

python benchmarks/points.py [SECONDS [iec104|dnp3]]

Point p has the value 2,000 n + p in sample n, so any value that is lost, late or misplaced shows.
"""

import contextlib
import importlib.util
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from point_contenders import (
    CONTENDERS,
    HOST,
    POINTS,
    RATE_HZ,
    layout_of,
    our_device,
    our_reader,
    our_reader_of_integers,
)

from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.store.reader import StoredRun
from tests.support import GRIDBENCH, balanced, samples, until, write_yaml

PERIOD_NS = 10**9 // RATE_HZ
COMPARED_SAMPLES = 100
PROCESSES = multiprocessing.get_context("spawn")


class Progress:
    """What the processes of one trial tell each other."""

    def __init__(self):
        self.is_serving = PROCESSES.Event()
        self.allowed, self.sent, self.read = (PROCESSES.RawValue("i", first) for first in (0, 0, -1))
        self.device_cpu_s, self.reader_cpu_s = PROCESSES.RawValue("d"), PROCESSES.RawValue("d")


def play_device(device, kind, port, progress, waits_for_reader):
    """One that waits for its reader loses nothing to a slow one, so that every reader does the same work."""
    with device(kind, port) as send:
        send([float(point) for point in range(POINTS)], time.time_ns())
        progress.is_serving.set()
        time_ns = 0
        while True:
            if waits_for_reader or progress.sent.value in (0, progress.allowed.value):
                time_ns = time.time_ns() // PERIOD_NS * PERIOD_NS
            time_ns += PERIOD_NS
            time.sleep(max(0, time_ns - time.time_ns()) / 1e9)
            sent = progress.sent.value
            if sent < progress.allowed.value and not (waits_for_reader and progress.read.value < sent):
                send(np.arange((sent + 1) * POINTS, (sent + 2) * POINTS, dtype=float).tolist(), time_ns)
                progress.sent.value += 1
            progress.device_cpu_s.value = time.process_time()


def play_reader(reader, kind, port, progress):
    latest = [-1.0] * POINTS
    with reader(kind, port, latest):
        while True:
            time.sleep(0.5 / RATE_HZ)
            progress.reader_cpu_s.value = time.process_time()
            progress.read.value = int(min(latest) // POINTS)


@contextlib.contextmanager
def process_of(target, *arguments):
    process = PROCESSES.Process(target=target, args=arguments, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def read_up_to(progress, count):
    progress.allowed.value = count
    until(lambda: progress.read.value == count, 30 + 2 * count)  # a slow peer may need over a second for a sample
    time.sleep(1.5 / RATE_HZ)
    return np.array([progress.device_cpu_s.value, progress.reader_cpu_s.value])


def microseconds_a_point(kind, device, reader, count):
    """The CPU time of the device and of the reader, once the link is up and warm."""
    port, progress = free_port(), Progress()
    with process_of(play_device, device, kind, port, progress, True):
        until(progress.is_serving.is_set, 60)
        with process_of(play_reader, reader, kind, port, progress):
            before_s = read_up_to(progress, 3)
            return (read_up_to(progress, 3 + count) - before_s) * 1e6 / (count * POINTS)


def compare(kind, count):
    """Each other reader reads our device, and our reader reads each other device."""
    for name, (module, device, reader) in CONTENDERS[kind].items():
        if importlib.util.find_spec(module) is None:
            print(f"{kind:8}{name:14}is not installed")
            continue
        if name in ("bare socket", "gridbench"):
            device_us, reader_us = microseconds_a_point(kind, device, reader, count)
        else:
            ours = our_reader_of_integers if name == "py1815" else our_reader
            device_us, _ = microseconds_a_point(kind, device, ours, count)
            _, reader_us = microseconds_a_point(kind, our_device, reader, count)
        print(f"{kind:8}{name:14}reader {reader_us:6.2f} us a point, device {device_us:6.2f}", flush=True)


def hold(kind, count):
    """Return whether every value of every sample is in the stored run."""
    port, progress, folder = free_port(), Progress(), Path(kind)
    write_yaml(Path("map.yaml"), layout_of(kind))
    source = {"kind": kind, "url": f"tcp://{HOST}:{port}", "map": "map.yaml", "wait": "1s"}
    bench = write_yaml(Path("bench.yaml"), {"sources": {"rtu": source}})
    command = [*GRIDBENCH, "run", bench, "--out", folder, "--console", "off", "--json"]
    with process_of(play_device, our_device, kind, port, progress, False):
        until(progress.is_serving.is_set, 60)
        with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            try:
                until(lambda: (folder / "run.json").exists() and any(StoredRun(folder).records(kind="samples")), 60)
                before_s = sum(run.cpu_times()[:2])
                progress.allowed.value = count
                until(lambda: progress.sent.value == count, 60 + count / RATE_HZ)
                cpu_s, memory_mb = sum(run.cpu_times()[:2]) - before_s, run.memory_info().rss / 1e6
                time.sleep(2)
            finally:
                run.terminate()
    stored = samples(folder).clean
    first = np.argmax(stored[:, 0] > 0)
    sent = np.arange(POINTS, (count + 1) * POINTS).reshape(count, POINTS)
    held = stored[first : first + count]
    lost = sent.size - np.count_nonzero(held == sent[: len(held)])
    is_balanced = balanced(StoredRun(folder).summary_json())
    print(
        f"{kind:8}{'whole bench':14}{lost:,} of {sent.size:,} values lost in {count / RATE_HZ:g} s, "
        f"{cpu_s * 1e6 / sent.size:.2f} us a point, {memory_mb:.0f} MB; the ledger balances: {is_balanced}",
        flush=True,
    )
    return is_balanced and not lost


if __name__ == "__main__":
    os.environ["TZ"] = "UTC"  # c104 and hat-drivers stamp in local time
    count = round(RATE_HZ * float(sys.argv[1])) if sys.argv[1:] else 60 * RATE_HZ
    results = []
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for kind in sys.argv[2:] or CONTENDERS:
            results.append(hold(kind, count))
            compare(kind, min(count, COMPARED_SAMPLES))
    sys.exit(not all(results))
