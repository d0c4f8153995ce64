"""The grid engines against each other and against the clock, and a detector that is trained on a grid.

python benchmarks/grids.py [engines] [largest] [live] [training]
"""

import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import gridbench
from gridbench.sim.plants.grid.inspection import inspect_grid
from tests.grids import CASES, Trace, classical_kundur, grid
from tests.large_grids import mesh, tangle, write_grid
from tests.support import GRIDBENCH, ROOT, write_yaml

WECC = {"case": str(CASES / "wecc/wecc.raw"), "dynamics": str(CASES / "wecc/wecc_full.dyr")}
KUNDUR = CASES / "kundur/kundur.raw"
LIVE_S, LARGEST_S = 300, 120
RANDOM = [{"event": "random"}]
UNSEEN_SEEDS = (2027, 2028, 2029)


def engines():
    cases = [
        ("ninebus, classical", grid("ninebus"), {"event": "line_trip", "line": "5-7"}),
        ("ANDES's Kundur, classical", classical_kundur(damping_pu=13), {"event": "line_trip", "line": "7-8"}),
        (
            "ANDES's Kundur, full",
            grid(KUNDUR, CASES / "kundur/kundur_full.dyr"),
            {"event": "load_step", "bus": 7, "size": 0.05},
        ),
        ("kundur", grid("kundur"), {"event": "load_step", "bus": 7, "size": 0.05}),
        ("kundur", grid("kundur"), {"event": "line_trip", "line": "7-8"}),
        ("ieee39", grid("ieee39"), {"event": "line_trip", "line": "16-17"}),
        ("ieee39", grid("ieee39"), {"event": "generator_trip", "bus": 32}),
    ]
    for name, plant, event in cases:
        fast, full = (Trace(plant, 30, event | {"at": 0}, engine=engine) for engine in ("fast", "andes"))
        apart_mhz = 1000 * np.nanmax(np.abs(fast[".*_frequency"] - full[".*_frequency"]), axis=1)
        apart_pu = np.abs(fast[".*_voltage"] - full[".*_voltage"])[-1].max()
        print(f"{name}, {event}; slowest modes {inspect_grid(plant.grid)['modes_hz'][:3]}")
        print(
            f"  frequencies differ by {apart_mhz[:11].max():.2f} mHz in 1 s, {apart_mhz.max():.2f} in 30 s; "
            f"voltages by {apart_pu:.4f} pu"
        )
        for engine, run in (("fast", fast), ("andes", full)):
            furthest = np.abs(run.mean_hz - 60).argmax()
            print(
                f"  {engine}: furthest {run.mean_hz[furthest]:.4f} Hz at {furthest / 10} s, "
                f"at 30 s {run.mean_hz[-1]:.4f}"
            )


def bench_of(plant, rate_hz=None):
    sources = {"grid": {"kind": "modbus", "emulate": {"plant": "grid"}}}
    if rate_hz:
        sources["pmus"] = {"kind": "pmu", "rate_hz": rate_hz, "emulate": {"plant": "grid"}}
    return {"plants": {"grid": plant}, "sources": sources}


def cost_of_drill(drill):
    """The CPU seconds and the peak MB of `gridbench drill`, from its start to its report."""
    command = [*GRIDBENCH, "drill", write_yaml(Path("drill.yaml"), drill)]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"this drill has failed: {drill}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def largest_plant(shape):
    raw, dyr = write_grid(shape.__name__, shape=shape)
    return {"case": str(raw), "dynamics": str(dyr)}


def largest():
    for shape, kind, timeline in (
        (mesh, "modbus", []),
        (mesh, "modbus", RANDOM),
        (tangle, "modbus", RANDOM),
        (mesh, "pmu", RANDOM),
    ):
        source = {"kind": kind, "emulate": {"plant": "grid"}}
        bench = {"plants": {"grid": largest_plant(shape)}, "sources": {"grid": source}}
        cpu_s, peak_mb = cost_of_drill({"bench": bench, "duration": LARGEST_S, "timeline": timeline})
        print(
            f"1,000 buses and 500 machines as a {shape.__name__}, over {kind}, {'random' if timeline else 'no'} "
            f"events: {LARGEST_S / cpu_s:.1f} times as fast as real time, in {peak_mb:.0f} MB",
            flush=True,
        )


def live():
    for name, plant in (("WECC 179, fast", WECC), ("ieee39, ANDES", {"case": "ieee39", "engine": "andes"})):
        drill = {"duration": LIVE_S, "timeline": RANDOM}
        summary = gridbench.run_drill(drill, bench=bench_of(plant, 30), live=True, report=False)
        accounts = summary["streams"].values()
        shares = {source: summary["overruns"][source] / LIVE_S / hz for source, hz in (("grid", 10), ("pmus", 30))}
        print(
            f"{name}: overruns of {shares['grid']:.2%} over Modbus and {shares['pmus']:.2%} over C37.118; "
            f"{sum(one['stored'] for one in accounts):,} stored, {sum(one['missed'] for one in accounts)} missed, "
            f"problems {summary['problems']}",
            flush=True,
        )


def training():
    began_s = time.monotonic()
    card = json.loads(subprocess.check_output([*GRIDBENCH, "train", "--bench", "ieee39", "--out", "net", "--json"]))
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
    print(f"Trained in {time.monotonic() - began_s:.0f} s and {peak_mb:.0f} MB: {card['training']['held_out_runs']}")
    for engine, seed in [*(("fast", seed) for seed in UNSEEN_SEEDS), ("andes", UNSEEN_SEEDS[0])]:
        bench = bench_of({"case": "ieee39", "engine": engine}) | {
            "detectors": {"net": {"model": "net", "source": "grid"}}
        }
        summary = gridbench.run_drill({"duration": "30min", "timeline": RANDOM}, bench=bench, seed=seed, report=False)
        scores, notes = summary["detectors"]["net"], gridbench.read_run(Path(summary["run"]), "events")
        events = notes[notes.kind == "event"]
        named = events.groupby(events.text.str.partition("_")[0]).identified.agg(
            lambda one: f"{one.sum()} of {len(one)}"
        )
        print(
            f"{engine}, seed {seed}: {scores['misclassification']:.2%} wrong (always normal: "
            f"{scores['misclassification_always_normal']:.1%}), {scores['false_alarms']} false alarms, "
            f"named {dict(named)}",
            summary["remarks"],
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        parts = {part.__name__: part for part in (engines, largest, live, training)}
        for name in sys.argv[1:] or parts:
            parts[name]()
