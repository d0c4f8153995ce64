"""The attack monitor, measured on unseen runs through the whole pipeline."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gridbench.bench.api import run_drill
from gridbench.core.labels import NORMAL
from gridbench.core.progress import track
from gridbench.core.scratch import scratch_folder
from gridbench.models.detectors.monitor import CLASSES, SIZED
from gridbench.reports.findings import Findings
from gridbench.reports.words import percent
from gridbench.sim.plants.ninebus.scenarios import busy_events
from gridbench.store.export import read_run
from gridbench.studies.study import StudySetup

UNSEEN_SEEDS = 5000
ATTACK_AT_S = 3
BENCH = {
    "sources": {"grid": {"kind": "modbus", "emulate": {"plant": "ninebus"}}},
    "detectors": {name: {"model": f"ninebus-{name}", "source": "grid"} for name in ("monitor", "plain", "hardened")},
}


class MonitorCase(NamedTuple):
    title: str
    truth: str
    attack: dict[str, Any]  # its sizes are in normalised units


CASES = [
    MonitorCase("none", NORMAL, {}),
    *(MonitorCase(f"noise of {size}", "noise", {"attack": "noise", "scale": size}) for size in (0.02, 0.05, 0.2)),
    *(
        MonitorCase(f"gradient of {size}", "gradient", {"attack": "gradient", "budget": size})
        for size in (0.05, 0.2, 0.6)
    ),
    MonitorCase("iterated of 0.3", "gradient", {"attack": "iterated", "budget": 0.3, "steps": 5}),
    MonitorCase("two sensors dropped", "lost", {"attack": "drop", "target": ["grid.q1", "grid.q2"]}),
    MonitorCase("a tenth of values dropped", "lost", {"attack": "drop", "probability": 0.1}),
    MonitorCase("bias of 0.5 on q2", "other", {"attack": "bias", "offset": 0.5, "target": "grid.q2"}),
    MonitorCase("p1 frozen", "other", {"attack": "freeze", "target": "grid.p1"}),
    MonitorCase("speeds delayed by 1 s", "other", {"attack": "delay", "by": 1, "target": "grid.omega*"}),
    MonitorCase(
        "spikes of 1 on p2, five a second", "other", {"attack": "spike", "size": 1, "period": 0.2, "target": "grid.p2"}
    ),
    MonitorCase("all replayed from 2 s before", "other", {"attack": "replay", "back": 2}),
]


@dataclass
class Said:
    """What the monitor said of the samples that one case falsified."""

    verdicts: Counter[str] = field(default_factory=Counter)
    sizes: list[float] = field(default_factory=list)

    def share(self, name: str) -> float:
        return self.verdicts[name] / self.verdicts.total()


def honest_timeline(seed: int, duration_s: float) -> list[dict[str, Any]]:
    """Corridor faults, bus faults and trips, with load steps among them."""
    events = busy_events(np.random.default_rng(seed), duration_s)
    return [event.written() for event in events if event.at_s + (event.for_s or 0) < duration_s]


def played(
    timeline: Iterable[dict[str, Any]], seed: int, duration_s: float, loading: float = 1.0
) -> tuple[dict[str, Any], Any]:
    """The drill's summary, and the monitor's verdicts."""
    drill = {
        "seed": seed,
        "duration": duration_s,
        "timeline": list(timeline),
        "plants": {"ninebus": {"loading": loading}},
    }
    with scratch_folder() as scratch:
        summary = run_drill(drill, bench=BENCH, out=scratch, report=False)
        return summary, read_run(Path(scratch), "verdicts").query("detector == 'monitor'")


def said_under(case: MonitorCase, seed: int, duration_s: float, loading: float = 1.0) -> Said:
    """Once with the attack aimed at each of the two nets, while honest events go on."""
    said = Said()
    for turn, against in enumerate(("plain", "hardened")):
        timeline = honest_timeline(seed + turn, duration_s)
        if case.attack:
            timeline.append({"at": ATTACK_AT_S, "against": against, "unit": "model"} | case.attack)
        verdicts = played(timeline, seed + turn, duration_s, loading)[1]
        verdicts = verdicts[verdicts.truth == case.truth]
        said.verdicts.update(verdicts.seen)
        said.sizes += list(verdicts.strength[verdicts.seen == case.truth])
    return said


def add_monitor(findings: Findings, setup: StudySetup) -> None:
    rows = []
    confusion = {truth: Counter[str]() for truth in CLASSES}
    for number, case in enumerate(track(CASES, "Monitor")):
        said = said_under(case, UNSEEN_SEEDS + setup.seed + 2 * number, setup.pick(120, 8))
        confusion[case.truth] += said.verdicts
        size = float(np.median(said.sizes)) if said.sizes and case.truth in SIZED else None
        rows.append([case.title, *(percent(said.share(name)) for name in CLASSES), size])
    findings.data["monitor"] = {truth: {name: said[name] for name in CLASSES} for truth, said in confusion.items()}
    headings = ["Attack", *(f"Said {name}" for name in CLASSES), "Median size said"]
    findings.table("The live monitor on unseen runs", headings, rows)
    kinds = (NORMAL, *SIZED)
    recall = float(np.mean([confusion[truth][truth] / confusion[truth].total() for truth in kinds]))
    findings.claim(
        "Several nets together can tell the kind of noise",
        "proposed",
        f"{percent(recall)} balanced accuracy (chance: 33%), with the help of the readings themselves",
        recall > 2 / 3,
    )
