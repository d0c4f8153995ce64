"""All that decides a run."""

import platform
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.registry import is_plain_arithmetic
from gridbench.bench.files.drill_file import Drill
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.files.expectations import Measure
from gridbench.bench.files.guest_drills import GuestDrill
from gridbench.bench.files.installed import InstalledDetector
from gridbench.core.clock import iso
from gridbench.core.notes import Note
from gridbench.core.stopping import Stop
from gridbench.links.registry import SOURCES
from gridbench.scoring.summary import Summary
from gridbench.sim.plants.grid.description import GridDescription
from gridbench.store import layout
from gridbench.store.destination import Destination
from gridbench.store.manifest import Manifest, Mode, ModelUsed, Replayed, Times
from gridbench.store.retention import Retention


@dataclass
class Inherited:
    """What a replay must know of the run that it plays again."""

    summary: Summary | None = None  # that run's, if its own drill is judged again
    named_streams: list[str] = field(default_factory=list)
    transfers: list[str] = field(default_factory=list)  # the detectors that meet attacks aimed at another model
    unjudged: int = 0  # its expectations of detectors that the replay does not have
    firings: dict[str, list[Note]] = field(default_factory=dict)  # of each action whose detector is as it was
    unchanged: list[str] = field(default_factory=list)  # the detectors whose models are as they were


@dataclass
class Plan:
    mode: Mode
    equipment: Equipment
    drill: Drill
    bench: dict[str, Any]  # as written
    name: str
    duration_s: float | None
    influxdb: Destination | None = None
    retention: Retention | None = None
    bench_id: str | None = None
    bench_name: str | None = None
    out: Path | None = None
    loop: bool = False
    is_recording: bool = False  # a bench that runs with no drill
    is_hurried: bool = False  # its plants are compiled, however short it is
    measures: Sequence[Measure] = ()  # wanted of the summary, besides what the drill expects
    replayed: Replayed | None = None
    written_bench: dict[str, Any] | None = None  # of a replay whose detectors are those of a bench
    times: Times = "run"
    inherited: Inherited = field(default_factory=Inherited)
    shadow: GuestDrill | None = None
    visited_run: str | None = None  # the id of the run that this drill visits
    is_unarmed: bool = False  # such a drill, or the replay of one
    is_clean_pass: bool = False
    clean_pass: Summary | None = None  # the same drill, as it went without its attacks
    stop: Stop = field(default_factory=Stop)
    id: str | None = None  # of its run, where that must be known before it begins
    follows: str | None = None  # the ID of the run that a reload ended
    changes: Sequence[str] = ()  # what that reload took up

    @property
    def asked(self) -> list[Measure]:
        return [*self.measures, *self.drill.settings.expect]

    @property
    def named_streams(self) -> list[str]:
        """The streams that are due from the start."""
        if self.mode == "replay":
            return self.inherited.named_streams
        listed = [*(group.streams for group in self.equipment.groups), *self.equipment.expected_streams.values()]
        return list(dict.fromkeys(stream for streams in listed for stream in streams))

    @property
    def may_be_slow(self) -> bool:
        """Whether an attack or a detector may take long over a sample. Blocks are then kept short."""
        attacks = (step for step in self.drill.steps if isinstance(step, Attack))
        is_hosted = any(installed.detector.hosted for installed in self.equipment.detectors.values())
        return is_hosted or not all(map(is_plain_arithmetic, attacks))

    @property
    def runs_folder(self) -> Path:
        return self.out.parent if self.out else Path("runs")

    def bench_to_repeat(self) -> dict[str, Any] | None:
        """Return what the bench file in the run's folder holds."""
        if self.mode == "replay":
            return self.written_bench
        return self.bench | {"shadow": self.shadow.drill.written()} if self.shadow else self.bench

    def folder_of(self, run_id: str) -> Path:
        return self.out or self.runs_folder / run_id

    def continues(self, earlier: "Plan") -> bool:
        """Whether the dashboards see one bench that has never stopped."""
        return (self.bench_name, self.influxdb) == (earlier.bench_name, earlier.influxdb)

    def manifest(self, run_id: str, origin_ns: int) -> Manifest:
        detectors = self.equipment.detectors
        manifest = Manifest(
            format=layout.FORMAT,
            id=run_id,
            name=self.name,
            mode=self.mode,
            started=iso(origin_ns),
            origin_ns=origin_ns,
            seed=self.drill.settings.seed,
            versions=_versions(),
            bench=self.bench,
            bench_id=self.bench_id,
            bench_name=self.bench_name,
            forwarded_to=self.influxdb.key if self.influxdb else None,
            duration_s=self.duration_s,
            loop=self.loop,
            named_streams=self.named_streams,
            monitors=[name for name, installed in detectors.items() if installed.detector.is_monitor],
            replayed=self.replayed,
            drill=self.drill.written(),
            shadow_drill=self.shadow.drill.written() if self.shadow else None,
            visited_run=self.visited_run,
            unarmed=self.is_unarmed,
            models={name: _model_used(one) for name, one in detectors.items()},
            diagrams=self.equipment.diagrams,
            times=self.times,
        )
        plants = (self.equipment.known_plants.get(name) for name in self.bench.get("plants", ()))
        manifest.cases = {one.name: one.grid.case.digest for one in plants if isinstance(one, GridDescription)}
        if self.follows:
            manifest.follows, manifest.changes = self.follows, list(self.changes)
        return manifest


def new_run_id(name: str) -> str:
    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return f"{stamp}-{re.sub(r'[^A-Za-z0-9_-]+', '-', name)[:40]}-{secrets.token_hex(2)}"


def _model_used(installed: InstalledDetector) -> ModelUsed:
    detector = installed.detector
    used = ModelUsed(model=installed.model, sha256=detector.sha256, classes=list(detector.card.classes))
    used.detects, used.channels = detector.card.detects, list(detector.card.channels)
    if detector.threshold is not None:
        used.threshold = detector.threshold
    if installed.scale is not None:
        used.scale = installed.scale.tolist()
    return used


@cache
def _versions() -> dict[str, str]:
    libraries = ["gridbench", "numpy", "torch", *filter(None, (kind.library for kind in SOURCES.values()))]
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}
