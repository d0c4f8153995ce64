"""The attack monitor, measured on unseen runs through the whole pipeline."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.bench.api import run_drill
from gridbench.models.monitor import CLASSES
from gridbench.progress import track
from gridbench.reports.findings import Findings
from gridbench.reports.words import percent
from gridbench.sim.runs import random_events
from gridbench.store.export import read_run
from gridbench.studies.study import Setup

UNSEEN_SEEDS = 5000
BENCH = {
    "sources": {"grid": {"kind": "modbus", "emulate": {"plant": "ninebus"}}},
    "detectors": {name: {"model": f"ninebus-{name}", "source": "grid"} for name in ("monitor", "plain", "hardened")},
}
# The truth, the size, and the attack. It never met the iterated attack in training.
CASES: list[tuple[str, float, dict[str, Any]]] = [
    ("normal", 0, {}),
    *(("noise", size, {"attack": "noise", "scale": size, "unit": "model"}) for size in (0.02, 0.05, 0.2)),
    *(("gradient", size, {"attack": "gradient", "budget": size}) for size in (0.05, 0.2, 0.6)),
    ("gradient", 0.3, {"attack": "iterated", "budget": 0.3, "steps": 5}),
]


def add_monitor(findings: Findings, setup: Setup) -> None:
    rows = []
    confusion = {truth: Counter[str]() for truth in CLASSES}
    duration_s = setup.pick(60, 8)
    for number, (truth, size, attack) in enumerate(track(CASES, "Monitor")):
        said = Counter[str]()
        sizes = []
        for turn, against in enumerate(("plain", "hardened")):
            seed = UNSEEN_SEEDS + setup.seed + 2 * number + turn
            events = random_events(np.random.default_rng(seed), duration_s)
            timeline = [e.written() for e in events if e.at_s + (e.for_s or 0) < duration_s]
            if attack:
                timeline.append(attack | {"against": against})
            drill = {"seed": seed, "duration": duration_s, "timeline": timeline}
            with tempfile.TemporaryDirectory() as scratch:
                run_drill(drill, bench=BENCH, out=scratch, report=False)
                verdicts = read_run(Path(scratch), "verdicts").query("detector == 'monitor'")
            said.update(verdicts.seen)
            sizes += list(verdicts.strength[verdicts.seen == truth])
        confusion[truth] += said
        estimate = float(np.median(sizes)) if sizes else None
        rows.append(
            [attack.get("attack", "none"), size, *(percent(said[name] / said.total()) for name in CLASSES), estimate]
        )
    findings.data["monitor"] = {truth: {name: said[name] for name in CLASSES} for truth, said in confusion.items()}
    findings.table(
        "The live monitor on unseen runs",
        ["Attack", "Size", "Said clean", "Said noise", "Said gradient", "Median size said"],
        rows,
    )
    findings.table(
        "The monitor's confusion matrix",
        ["Truth", *CLASSES],
        [[t, *said.values()] for t, said in findings.data["monitor"].items()],
    )
    recall = float(np.mean([said[truth] / said.total() for truth, said in confusion.items()]))
    findings.claim(
        "Several nets together can tell the kind of noise",
        "proposed",
        f"{percent(recall)} balanced accuracy (chance: 33%)",
        recall > 2 / 3,
    )
