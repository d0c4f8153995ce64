"""The estimator on several grids, its cost, and false data that its test for bad data cannot see.

python benchmarks/estimator.py [ieee39] [others] [build] [live] [hidden]

With NET set to a net that `train --bench` made for ieee39 with currents, `hidden` does not train one.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import gridbench
from gridbench.bench.files.for_models import model_for
from tests.grids import CASES, grid
from tests.large_grids import write_grid
from tests.support import GRIDBENCH, verdicts, write_yaml

ERRORS = {"currents": True, "line_error": 0.02, "instrument_error": 0.002}
IEEE39 = {"case": "ieee39"} | ERRORS
WECC = {"case": str(CASES / "wecc/wecc.raw"), "dynamics": str(CASES / "wecc/wecc_full.dyr")} | ERRORS
RANDOM = [{"event": "random"}]
UNSEEN_SEEDS = range(2901, 2907)  # each gives other errors to the lines and the instruments
LIVE_S = 60


def bench_of(plant, guarded=False, kind="modbus", **emulate):
    guard = {"guard": {"liars": 1}} if guarded else {}
    return {
        "plants": {"grid": plant},
        "sources": {"grid": {"kind": kind, "emulate": {"plant": "grid", **emulate}}},
        "detectors": {
            "estimator": {"model": "estimator", "source": "grid"} | guard,
            "residual": {"model": "estimator-residual", "source": "grid"},
        },
    }


def share_of_bad_data(summary):
    return (verdicts(summary["run"], "residual").seen == "false_data").mean()


def measure(name, bench, minutes, seeds):
    drill = {"duration": f"{minutes}min", "timeline": RANDOM}
    runs = [gridbench.run_drill(drill, bench=bench, seed=seed, report=False) for seed in seeds]

    def each(metric):
        return np.array([run["detectors"]["estimator"].get(metric) for run in runs], float)

    proved = f", {each('proved_right').mean():.2%} proved right (least {each('proved_right').min():.2%})"
    confusions = model_for("estimator", write_yaml(Path("b.yaml"), bench)).card.training["cannot_tell_apart"]
    print(
        f"{name}, {len(runs)} x {minutes} min: {each('misclassification').mean():.2%} wrong "
        f"(always normal {each('misclassification_always_normal').mean():.1%})"
        f"{proved if 'guard' in bench['detectors']['estimator'] else ''}; "
        f"{each('identified').sum():.0f} of {each('events').sum():.0f} events named, "
        f"{each('false_alarms').sum():.0f} false alarms; {len(confusions)} labels not told apart; "
        f"bad data in {np.mean(list(map(share_of_bad_data, runs))):.2%}",
        flush=True,
    )


def ieee39():
    measure("ieee39, guarded", bench_of(IEEE39, guarded=True), 10, UNSEEN_SEEDS)


def others():
    seeds = UNSEEN_SEEDS[:2]
    measure("ieee39 with no currents", bench_of(IEEE39 | {"currents": False}), 10, seeds)
    measure("ieee39 at a loading of 0.65", bench_of(IEEE39 | {"loading": 0.65}), 10, seeds)
    measure("ieee39, PMUs at every third bus", bench_of(IEEE39, True, buses=list(range(1, 40, 3))), 10, seeds)
    measure("ieee39 on ANDES, guarded", bench_of(IEEE39 | {"engine": "andes"}, guarded=True), 5, seeds[:1])
    measure("WECC 179", bench_of(WECC), 10, seeds)
    third = list(grid(WECC["case"], Path(WECC["dynamics"])).grid.case.rows)[::3]
    measure("WECC 179, PMUs at every third bus", bench_of(WECC, buses=third), 10, seeds)


def build():
    raw, dyr = write_grid("large", buses=500, machines=100)
    path = write_yaml(Path("large.yaml"), bench_of({"case": str(raw), "dynamics": str(dyr), "currents": True}))
    began_s = time.monotonic()
    process = subprocess.Popen([*GRIDBENCH, "inspect", "estimator", "--bench", path], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    print(f"500 buses with currents: built in {time.monotonic() - began_s:.1f} s and {usage.ru_maxrss / 1000:.0f} MB")


def live():
    bench = bench_of(IEEE39, guarded=True, kind="pmu")
    del bench["detectors"]["residual"]
    lie = {"at": LIVE_S / 2, "attack": "bias", "target": "grid/16.voltage", "offset": -100_000}
    began_s = time.process_time()
    summary = gridbench.run_drill(
        {"duration": LIVE_S, "timeline": [*RANDOM, lie]}, bench=bench, live=True, report=False
    )
    scores = summary["detectors"]["estimator"]
    print(
        f"39 guarded PMUs at 30 frames a second, one lying for half of {LIVE_S} s: {scores['windows']} verdicts, "
        f"{scores.get('skipped', 0)} skipped, latency {scores['latency_ms']}, "
        f"{scores['misclassification']:.2%} wrong, {(time.process_time() - began_s) / LIVE_S:.0%} of a core"
    )


def hidden():
    bench = bench_of({"case": "ieee39", "currents": True})
    net = os.environ.get("NET", "net")
    if net == "net":
        subprocess.check_output([*GRIDBENCH, "train", "--bench", write_yaml(Path("b.yaml"), bench), "--out", net])
    bench["detectors"]["net"] = {"model": net, "source": "grid"}
    steps = {"no attack": []}
    for size in (0.03, 0.1):
        steps[f"hidden, {size} pu"] = [{"attack": "hidden", "target": "grid", "size": size}]
        steps[f"a bias of {size} pu on one voltage"] = [
            {"attack": "bias", "target": "grid.bus16_voltage", "offset": size}
        ]
    three = {"attack": "hidden", "target": ["grid.bus26", "grid.bus28", "grid.bus29"], "form": "single", "size": 0.1}
    steps["hidden on three PMUs, 0.1 pu"] = [three | {"direction": {28: [0, -1]}}]
    steps["a bias of 0.1 on the same three"] = [{"attack": "bias", "target": three["target"], "offset": 0.1}]
    for name, attack in steps.items():
        drill = {"duration": "3min", "timeline": [*RANDOM, *attack]}
        summary = gridbench.run_drill(drill, bench=bench, seed=UNSEEN_SEEDS[0], report=False)
        wrong = {one: summary["detectors"][one]["misclassification"] for one in ("net", "estimator")}
        print(
            f"{name}: bad data in {share_of_bad_data(summary):.2%}; the net is {wrong['net']:.1%} wrong, "
            f"and the estimator {wrong['estimator']:.1%}",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        parts = {part.__name__: part for part in (ieee39, others, build, live, hidden)}
        for name in sys.argv[1:] or parts:
            parts[name]()
