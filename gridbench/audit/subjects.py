"""The detectors that an audit examines, each on a bench of its own."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from gridbench.attack_injector import targets
from gridbench.bench.files.bench_file import parse_bench
from gridbench.bench.files.installed import InstalledDetector
from gridbench.bench.files.loaded_bench import Bench
from gridbench.core.arrays import Flags
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.core.settings import Document
from gridbench.core.streams import Group, sensor_of
from gridbench.scoring.summary import Summary

UNGUARDED = "-unguarded"


@dataclass(frozen=True)
class Subject:
    name: str
    bench: dict[str, Any] = field(hash=False)  # as a file would hold it, with only this detector and its sources
    sha256: str  # of its model
    protected_columns: frozenset[int] = frozenset()
    is_for_comparison: bool = False
    protected: tuple[str, ...] = ()  # patterns, also of channels that it does not read
    # By their models, the settings of the bench's own detectors that are made from a case and read its sources.
    estimating: dict[str, dict[str, Any]] = field(default_factory=dict, hash=False)

    def protects(self, group: Group, stream: str) -> Flags:
        """Flag the channels of a stream that the attacker cannot have."""
        if not self.protected:
            return np.zeros(len(group.channels), bool)
        return targets.Selection(self.protected).row(group, stream)

    def loaded(self) -> Bench:
        """Once for each process."""
        return _loaded(json.dumps(self.bench), self.sha256)

    @property
    def installed(self) -> InstalledDetector:
        return self.loaded().equipment.detectors[self.name]

    def check_server(self, summary: Summary) -> None:
        """A server's outage must end the audit, or it would pass for the model's own answer."""
        for problem in summary.problems or ():
            if self.installed.detector.card.kind == "server" and problem.kind == "detector":
                raise ServiceFailed(f"a drill of the audit could not be played: {problem.text}")

    @property
    def period_s(self) -> float:
        """Between the samples of its slowest source, in the bench's time."""
        return max(group.arrival_period_ns for group in self.loaded().equipment.groups) / SECOND_NS

    @property
    def entry(self) -> dict[str, Any]:
        return self.bench["detectors"][self.name]

    def with_entry(self, entry: dict[str, Any], name: str | None = None) -> "Subject":
        name = name or self.name
        return replace(self, name=name, bench=self.bench | {"detectors": {name: entry}})

    def is_unguarded_form_of(self, other: "Subject") -> bool:
        reads_alike = all(self.entry[key] == other.entry[key] for key in ("model", "source"))
        return reads_alike and "guard" in other.entry and "guard" not in self.entry


@lru_cache(maxsize=8)
def _loaded(bench: str, _sha256: str) -> Bench:
    return parse_bench(Document(json.loads(bench), "the audited bench"))


def subjects_of(bench: Bench, only: Collection[str], protected: Sequence[str]) -> tuple[list[Subject], dict[str, str]]:
    """With the detectors that are left out, and why. A guarded detector gets its bare net beside it."""
    written = bench.written()
    subjects, left_out = [], {}
    for pattern in protected:
        try:
            targets.check(pattern, bench.equipment.groups, bench.equipment.zones)
        except BadInput as refusal:
            raise BadInput(f"--protect: {refusal}") from None
    for name, installed in bench.equipment.detectors.items():
        if only and name not in only:
            continue
        if name in bench.equipment.devices:
            left_out[name] = "it is outside the bench; add --live to test it in real time"
            continue
        if installed.detector.card.detects == "attacks":
            left_out[name] = "it detects attacks, and the audit's goals are about events"
            continue
        own: dict[str, Any] = {"plants": written["plants"]} if "plants" in written else {}
        own["sources"] = {source: _in_virtual_time(written["sources"][source]) for source in installed.sources}
        own["detectors"] = {name: _without(installed.written(), "certify", "should_alarm")}
        if zones := bench.equipment.written_zones(installed.sources):
            own["zones"] = zones
        columns = frozenset(bench.equipment.columns_named(installed, protected) if protected else ())
        estimating = {
            other.model: other.estimating.written()
            for other in bench.equipment.detectors.values()
            if other.estimating and set(other.sources) & set(installed.sources)
        }
        patterns = _whole_sensors_of_zones(bench, protected)
        subjects.append(Subject(name, own, installed.detector.sha256, columns, False, patterns, estimating))
    for guarded in [subject for subject in subjects if "guard" in subject.entry]:
        if not any(other.is_unguarded_form_of(guarded) for other in subjects):
            bare = guarded.with_entry(_without(guarded.entry, "guard"), guarded.name + UNGUARDED)
            subjects.append(replace(bare, is_for_comparison=True))
    return subjects, left_out


def _whole_sensors_of_zones(bench: Bench, protected: Sequence[str]) -> tuple[str, ...]:
    zones = bench.equipment.zones
    return tuple(one for name in protected for one in (map(sensor_of, zones[name]) if name in zones else [name]))


def _in_virtual_time(source: dict[str, Any]) -> dict[str, Any]:
    return _without(source, "proxy", "keep_raw")


def _without(settings: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}
