"""A net that is trained on ieee39 with currents, and what the currents of 39 PMUs cost a live bench.

python benchmarks/currents.py [guard] [liars] [live] [--net NAME] [--models DIR]

Each net is trained first, unless `--models` already holds it.
"""

import argparse
import contextlib
import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import gridbench
from gridbench.core.settings import write_yaml
from gridbench.models import files
from gridbench.models.robustness import guard as guards
from gridbench.store.recordings import streams_of_run
from tests.measures import UNSEEN_SEED
from tests.support import GRIDBENCH

PLANT = {"case": "ieee39", "currents": True}
METERS = {"kind": "modbus", "emulate": {"plant": "big"}}
PMUS = {"kind": "pmu", "rate_hz": 10, "emulate": {"plant": "big"}}
NETS = {
    "meters": (PLANT, METERS),
    "pmus": (PLANT, PMUS),
    "errors": (PLANT | {"line_error": 0.02, "instrument_error": 0.002}, METERS),
}
HOUR = {"duration": "1h", "seed": UNSEEN_SEED, "timeline": [{"event": "random"}]}
SAMPLED_WINDOWS = 150
LIVE_S = 10


def bench_of(plant, source, **detector):
    bench = {"plants": {"big": plant}, "sources": {"grid": source}}
    return bench | {"detectors": {"net": {"source": "grid", **detector}}} if detector else bench


def children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def model_of(name):
    folder = (OPTIONS.models or Path.cwd()) / name
    if not folder.exists():
        write_yaml(Path("plant.yaml"), bench_of(*NETS[name]))
        began_s, began_cpu_s = time.monotonic(), children_cpu_s()
        card = json.loads(
            subprocess.check_output([*GRIDBENCH, "train", "--bench", "plant.yaml", "--out", folder, "--json"])
        )
        print(
            f"{name}: trained in {time.monotonic() - began_s:.0f} s and {children_cpu_s() - began_cpu_s:.0f} CPU s;",
            card["training"]["held_out_runs"],
            flush=True,
        )
    return str(folder)


def guard():
    for name in OPTIONS.net or NETS:
        bench = bench_of(*NETS[name], model=model_of(name), guard={"liars": 1})
        scores = gridbench.run_drill(HOUR, bench=bench, report=False)["detectors"]["net"]
        figures = ("misclassification", "misclassification_always_normal", "proved_right", "suspected")
        print(name, *(f"{figure} {scores[figure]:.3%}" for figure in figures), scores["false_alarms"], flush=True)


def liars():
    """A bench refuses two liars among 49 sensors. Here the guard's limit is lifted, for some windows of the hour."""
    net = files.load(model_of("meters"))
    run = gridbench.run_drill(HOUR, bench=bench_of(*NETS["meters"]), report=False)["run"]
    (block,) = streams_of_run(Path(run))
    rows = np.random.default_rng(UNSEEN_SEED).choice(len(block), SAMPLED_WINDOWS, replace=False)
    windows = block.clean[rows][:, None, net.card.columns_in(block.group)]
    guards.MAX_VIEWS = 250_000
    guarded = guards.Guard(liars=2).around(net)
    began_s = time.process_time()
    prediction = guarded.rule(windows)
    is_right = np.array(net.card.classes)[prediction.verdicts] == block.truth[rows]
    is_proved = is_right & guarded.certified(windows, prediction)
    each_s, normal = (time.process_time() - began_s) / len(rows), (block.truth[rows] == "normal").sum()
    print(
        f"Two liars, on {len(rows)} windows: {is_right.sum()} right and {is_proved.sum()} proved right, in "
        f"{each_s:.2f} CPU s each; {normal} are normal",
        flush=True,
    )


def live():
    pmus = PMUS | {"rate_hz": 30}
    for name, bench in (
        ("without currents", bench_of({"case": "ieee39"}, pmus)),
        ("with currents", bench_of(PLANT, pmus)),
        ("with currents and a guarded net", bench_of(PLANT, pmus, model=model_of("pmus"), guard={"liars": 1})),
    ):
        began_s = time.process_time()
        summary = gridbench.run_drill(HOUR | {"duration": LIVE_S}, bench=bench, live=True, report=False)
        share = (time.process_time() - began_s) / LIVE_S
        skipped = sum(scores["skipped"] for scores in summary["detectors"].values())
        print(f"39 PMUs {name}: {share:.0%} of a core, {skipped} verdicts skipped", summary["problems"], flush=True)


if __name__ == "__main__":
    PARTS = {"guard": guard, "liars": liars, "live": live}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--net", action="append", choices=NETS)
    parser.add_argument("--models", type=lambda path: Path(path).resolve())
    OPTIONS = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for part in OPTIONS.parts:
            PARTS[part]()
