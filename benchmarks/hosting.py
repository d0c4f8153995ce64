"""What the child processes cost, and whether any result has changed: this tree beside commit f7b5f53, turn by turn.

python benchmarks/hosting.py [speed] [results]
"""

import compileall
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gridbench.sim.servers.mqtt_broker import free_port
from tests.support import GRID, GRIDBENCH, ROOT, Server, write_yaml

RELEASE = "f7b5f53"
TURNS = 3
NET = """
import torch
def make():
    torch.manual_seed(0)
    layers = torch.nn.Flatten(), torch.nn.Linear(110, 64), torch.nn.ReLU(), torch.nn.Linear(64, 5)
    return torch.nn.Sequential(*layers)
"""
OF_THE_MOMENT = ("run", "report", "runs", "command", "folder", "seconds", "took_s", "versions")


def models():
    Path("net.py").write_text(NET)
    shutil.copytree(ROOT / "examples/detectors", "examples")
    net = write_yaml(Path("net.yaml"), {"torch": "net:make", "like": "ninebus-hardened", "missing": "zero"})
    return {"built-in net": "ninebus-hardened", "NumPy callable": "examples/reactive.yaml", "torch net": str(net)}


def drill(name, model, duration, seed=0):
    bench = {"sources": {"grid": GRID}, "detectors": {"own": {"model": model, "source": "grid"}}}
    timeline = [{"event": "random"}, {"at": 3, "attack": "noise", "target": "grid", "scale": 0.01}]
    return write_yaml(Path(name), {"bench": bench, "duration": duration, "seed": seed, "timeline": timeline})


def play(tree, *arguments):
    """Return the command's result, and its seconds from start to exit."""
    shutil.rmtree("out", ignore_errors=True)
    began_s = time.monotonic()
    command = [*GRIDBENCH, *map(str, arguments), "--out", "out", "--json"]
    ended = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tree)}, capture_output=True, text=True)
    if ended.returncode > 1:
        sys.exit(ended.stderr)
    return json.loads(ended.stdout), time.monotonic() - began_s


def speed(released):
    for kind, model in models().items():
        suite = [drill(f"short{seed}.yaml", model, 20, seed) for seed in range(20)]
        for job, drills in (("ten-minute drill", [drill("long.yaml", model, 600)]), ("suite of 20", suite)):
            turns = [[play(tree, "drill", *drills)[1] for tree in (released, ROOT)] for _ in range(TURNS)]
            before_s, now_s = map(statistics.median, zip(*turns, strict=True))
            print(
                f"{kind}, {job}: {before_s:.2f} s before, {now_s:.2f} s now, {now_s / before_s:.2f} times", flush=True
            )


def differences(before, now, place=""):
    """Fields that have been added since are passed over."""
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before.keys() - set(OF_THE_MOMENT):
            yield from differences(before[key], now.get(key), f"{place}.{key}")
    elif isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
        for number, pair in enumerate(zip(before, now, strict=True)):
            yield from differences(*pair, f"{place}[{number}]")
    elif before != now:
        yield f"{place}: {before!r:.100} became {now!r:.100}"


@contextlib.contextmanager
def dask_cluster():
    port, dask = free_port(), [sys.executable, "-m", "distributed.cli"]
    scheduler = [*dask[:2], f"{dask[2]}.dask_scheduler", "--host", "127.0.0.1", "--port", str(port), "--no-dashboard"]
    with Server(scheduler, port):
        address = f"tcp://127.0.0.1:{port}"
        worker = [*dask[:2], f"{dask[2]}.dask_worker", address, "--host", "127.0.0.1", "--nthreads", "1"]
        worker += ["--no-nanny", "--no-dashboard"]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        with subprocess.Popen(worker, env=environment, stderr=subprocess.DEVNULL) as process:
            try:
                yield address
            finally:
                process.kill()


def results(released):
    jobs = {"the example drills": ["drill", released / "examples/drills"]}

    def outcome(tree, *arguments):
        result, _ = play(tree, *arguments)
        summaries = {str(file): json.loads(file.read_text()) for file in Path("out").rglob("summary.json")}
        return {"result": result, **summaries}

    with dask_cluster() as address:
        for job, arguments in jobs.items():
            before = outcome(released, *arguments)
            for where, options in (("on local cores", []), ("on Dask", ["--scheduler", address])):
                found = list(differences(before, outcome(ROOT, *arguments, *options)))
                print(f"{job}, {where}: {len(found)} differences, with {len(before) - 1} runs", *found[:40], sep="\n  ")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        subprocess.run(["git", "-C", ROOT, "archive", RELEASE, "--prefix", "released/", "-o", f"{folder}/old.tar"])
        shutil.unpack_archive("old.tar")
        for tree in (Path("released"), ROOT):
            compileall.compile_dir(tree / "gridbench", quiet=1)
        for name in sys.argv[1:] or ["speed", "results"]:
            {"speed": speed, "results": results}[name](Path("released").resolve())
