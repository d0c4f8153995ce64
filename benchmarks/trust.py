"""The guard's figures, and how often `compare` raises a false flag.

python benchmarks/trust.py [guard] [live] [compare] [--model39 DIR] [--pmus39 DIR]

Without those options, the nets for ieee39 are trained first.
"""

import argparse
import contextlib
import itertools
import json
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import gridbench
from gridbench.comparing.report import compared
from gridbench.core.settings import write_yaml
from tests.measures import UNSEEN_SEED
from tests.support import GRIDBENCH

SOURCES = {
    "ninebus": {"kind": "modbus", "emulate": {"plant": "ninebus"}},
    "model39": {"kind": "modbus", "emulate": {"plant": "ieee39"}},
    "pmus39": {"kind": "pmu", "rate_hz": 30, "emulate": {"plant": "ieee39"}},
}
SEEDS = 7


def command(*arguments):
    return json.loads(subprocess.check_output([*GRIDBENCH, *map(str, arguments), "--json"]))


@cache
def model_of(name):
    if name == "ninebus":
        return "ninebus-hardened"
    if given := getattr(OPTIONS, name):
        return str(given)
    write_yaml(Path("plant.yaml"), {"sources": {"grid": SOURCES[name]}})
    return command("train", "--bench", "plant.yaml", "--out", name)["model"]


def bench_of(name, **more):
    return {
        "sources": {"grid": SOURCES[name]},
        "detectors": {"net": {"model": model_of(name), "source": "grid", **more}},
    }


def guard():
    for name in SOURCES:
        drill = {"duration": "1h", "seed": UNSEEN_SEED, "timeline": [{"event": "random"}]}
        scores = gridbench.run_drill(drill, bench=bench_of(name, guard={"liars": 1}), report=False)["detectors"]["net"]
        figures = ("misclassification", "misclassification_always_normal", "proved_right", "suspected")
        print(name, *(f"{figure} {scores[figure]:.3%}" for figure in figures), scores["false_alarms"], flush=True)


def live():
    lie = {"at": 30, "attack": "bias", "target": "grid/16.angle", "offset": 0.2}
    drill = {"duration": 90, "seed": UNSEEN_SEED, "timeline": [{"event": "random"}, lie]}
    summary = gridbench.run_drill(drill, bench=bench_of("pmus39", guard={"liars": 1}), live=True, report=False)
    scores = summary["detectors"]["net"]
    figures = ("windows", "skipped", "latency_ms", "misclassification", "proved_right", "suspected", "suspect_right")
    print("39 PMUs at 30 frames a second:", {figure: scores[figure] for figure in figures}, summary["problems"])


def compare():
    threats = [word for threat in ("freeze", "noise", "bias", "scale") for word in ("--threat", threat)]
    folders = [Path(f"audit-{seed}") for seed in range(SEEDS)]
    for seed, folder in enumerate(folders):
        command("audit", "ninebus", "--only", "fault", *threats, "--seed", 100 * seed, "--out", folder)
    flags = [compared(*pair) for pair in itertools.permutations(folders, 2)]
    print(f"Audits of one model: {sum(not one.passed for one in flags)} of {len(flags)} pairs flagged")
    print([change for one in flags for change in one.data["changes"] if change["verdict"] == "worse"])
    aimed = {"attack": "gradient", "against": "fault", "budget": 0.35}
    drill = {"bench": "ninebus", "duration": 60, "timeline": [{"event": "random"}, aimed]}
    runs = [Path(gridbench.run_drill(drill, seed=seed, report=False)["run"]) for seed in range(41)]
    flagged = sum(not compared(*pair).passed for pair in itertools.pairwise(runs))
    print(f"Runs of one model: {flagged} of {len(runs) - 1} pairs flagged")


if __name__ == "__main__":
    PARTS = {"guard": guard, "live": live, "compare": compare}
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    for option in ("--model39", "--pmus39"):
        parser.add_argument(option, type=lambda path: Path(path).resolve())
    OPTIONS = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for part in OPTIONS.parts:
            PARTS[part]()
