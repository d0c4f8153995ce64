"""This tree beside commit 2703b88, each through its own command line, one after the other.

python benchmarks/against_release.py [drills] [tcp] [demo] [tables] [--only-now] [--rounds N]
"""

import argparse
import compileall
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

from gridbench.core.settings import write_yaml
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.store.reader import StoredRun
from tests.measures import faults

RELEASE = "2703b88"
ROOT = Path(__file__).resolve().parent.parent
QUICK = ("drills", "tcp")
FDRS, TCP_S = 1000, 15
TABLE_ROWS = 3_600_000  # about 250 MB


class Ended(NamedTuple):
    result: dict
    seconds: float
    memory_mb: int


def start(tree, *arguments):
    command = [sys.executable, "-m", "gridbench", *map(str, arguments), "--json"]
    environment = os.environ | {"PYTHONPATH": str(tree)}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def run(tree, *arguments):
    """The whole command, from its start to its exit. Its memory is read from outside, since a fork inherits a peak."""
    began_s, peak_kb = time.monotonic(), 0
    with start(tree, *arguments) as process:
        status = Path(f"/proc/{process.pid}/status")
        os.set_blocking(process.stdout.fileno(), False)
        output = b""
        while process.poll() is None:
            _, found, rest = status.read_text().partition("VmHWM:")
            peak_kb = int(rest.split()[0]) if found else peak_kb
            output += process.stdout.read() or b""
            time.sleep(0.02)
        output += process.stdout.read() or b""
    assert process.returncode == 0, output
    return Ended(json.loads(output), time.monotonic() - began_s, round(peak_kb * 1024 / 1e6))


def drills(tree):
    noise = {"attack": "noise", "target": "grid", "against": "fault", "unit": "model", "scale": 0.05}
    drop = {"attack": "drop", "target": "grid", "probability": 0.05}
    bias = {"attack": "bias", "target": "grid.q2", "offset": 0.02, "for": 5, "repeat": 1000}
    more = {"with noise and drops": [], "that also has a `when`": [bias | {"when": {"event": "corridor_fault"}}]}
    for name, steps in more.items():
        timeline = [*faults(10, 20, 59), noise, drop, *steps]
        drill = write_yaml(Path("hour.yaml"), {"bench": "ninebus", "duration": "1h", "timeline": timeline})
        yield f"An hour's drill {name} (s)", run(tree, "drill", drill).seconds


def tcp(tree):
    port = free_port()
    bench = {
        "sources": {"fdr": {"kind": "fdr", "url": f"listen://127.0.0.1:{port}"}},
        "detectors": {"load": {"model": "load-change", "source": "fdr"}},
    }
    noise = {"attack": "noise", "target": "fdr*.frequency", "scale": 0.0005}
    bench_file = write_yaml(Path("tcp.yaml"), bench)
    drill = write_yaml(Path("noise.yaml"), {"duration": 600, "timeline": [noise]})
    with start(tree, "run", bench_file, "--drill", drill, "--console", "off") as reader:
        while not is_listening(port):
            time.sleep(0.1)
        time.sleep(3)
        before = psutil.Process(reader.pid).cpu_times()
        load = [sys.executable, ROOT / "benchmarks/load.py", "tcp", *map(str, (port, FDRS, TCP_S, 0))]
        sent = int(subprocess.check_output(load))
        after = psutil.Process(reader.pid).cpu_times()
        reader.send_signal(signal.SIGTERM)
        summary = json.load(reader.stdout)
    assert sum(account["stored"] for account in summary["streams"].values()) == sent
    yield f"CPU for each frame of {FDRS:,} FDRs over TCP (us)", 1e6 * (sum(after[:2]) - sum(before[:2])) / sent


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def demo(tree):
    yield "The demo, median from arrival to verdict (ms)", run(tree, "demo").result["latency_ms"]["p50"]
    files = Path("release/gridbench/bench/built_in")
    same_demo = run(tree, "run", files / "demo.bench.yaml", "--drill", files / "demo.drill.yaml")
    yield "The same, with the release's bench and drill (ms)", same_demo.result["latency_ms"]["p50"]
    began_ns = time.time_ns()
    ended = run(tree, "run", "demo", "--duration", 20)
    first = next(StoredRun(Path(ended.result["run"])).records(kind="verdicts"))
    yield "Its bench with no attack, from the command to the first verdict (s)", (first.first_ns - began_ns) / 1e9
    yield "The same, peak memory (MB)", ended.memory_mb


def tables(tree):
    if not Path("table.csv").exists():
        rng = np.random.default_rng(0)
        columns = {"time": np.datetime64("2026-01-01") + np.arange(TABLE_ROWS) * np.timedelta64(100, "ms")}
        columns |= {f"f{unit}_hz": rng.normal(60, 0.01, TABLE_ROWS).round(5) for unit in range(5)}
        pd.DataFrame(columns).to_csv("table.csv", index=False)
        pd.DataFrame(columns).to_parquet("table.parquet")
    for name in ("table.csv", "table.parquet"):
        ended = run(tree, "inspect", name)
        assert ended.result["rows"] == TABLE_ROWS
        yield f"{name} of {Path(name).stat().st_size / 1e6:.0f} MB, time to inspect (s)", ended.seconds
        yield f"{name}, peak memory (MB)", ended.memory_mb


if __name__ == "__main__":
    PARTS = {"drills": drills, "tcp": tcp, "demo": demo, "tables": tables}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--only-now", action="store_true", help="leave the release out")
    parser.add_argument("--rounds", type=int, default=3, help="of the quick parts, whose median is shown")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        archive = subprocess.check_output(["git", "archive", "--prefix=release/", RELEASE, "gridbench"], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, check=True)
        trees = [ROOT] if options.only_now else [Path(scratch, "release"), ROOT]
        warm_up = write_yaml(Path("warm-up.yaml"), {"bench": "ninebus", "duration": 400})
        for tree in trees:  # so that Python and Numba have compiled what they keep
            compileall.compile_dir(tree / "gridbench", quiet=1)
            run(tree, "drill", warm_up)
        print(f"{RELEASE:>9}" * (len(trees) - 1) + "      now")
        for part in options.parts:
            measured = defaultdict(list)
            for _ in range(options.rounds if part in QUICK else 1):
                for figures in zip(*map(PARTS[part], trees), strict=True):  # in turns, since a machine's speed drifts
                    measured[figures[0][0]].append([figure for _, figure in figures])
            for name, rounds in measured.items():
                print(*(f"{figure:9.4g}" for figure in np.median(rounds, axis=0)), f"  {name}", sep="", flush=True)
