"""Audits a device under test in real time. docs/devices.md says how."""

import threading
from pathlib import Path

import numpy as np

from gridbench.audit.devices.conclusions import DeviceConclusions, SaveDrill
from gridbench.audit.devices.disturbances import PlantEvents
from gridbench.audit.devices.rig import LiveRig
from gridbench.audit.devices.runner import TrialRunner
from gridbench.audit.devices.safe_bench import safe_bench
from gridbench.audit.devices.search import DeviceFacts, DeviceOptions, DeviceSearch
from gridbench.audit.result import DetectorResult
from gridbench.bench.files.loaded_bench import Bench
from gridbench.core.clock import SECOND_NS
from gridbench.core.labels import ABSENT, NORMAL

__all__ = ["DeviceOptions", "audit_device"]


def audit_device(
    bench: Bench, name: str, options: DeviceOptions, folder: Path, stopping: threading.Event, save_drill: SaveDrill
) -> DetectorResult:
    """The trials are kept in `folder`, and the same call goes on from them."""
    folder.mkdir(parents=True, exist_ok=True)
    installed, written = bench.equipment.devices[name], safe_bench(bench, name)
    runner = TrialRunner(LiveRig(written, name, folder, stopping), options.duration_s, folder)
    search = DeviceSearch(runner, device_of(bench, name), options)
    search.run()
    conclusions = DeviceConclusions(search, name, written, stopping.is_set())
    return conclusions.result(installed.model, installed.detector.sha256, save_drill)


def device_of(bench: Bench, name: str) -> DeviceFacts:
    installed = bench.equipment.devices[name]
    source = installed.sources[0]
    period_ns = max(group.arrival_period_ns for group in bench.equipment.groups if group.source == source)
    emulation = bench.sources[source].emulate
    events = PlantEvents.of(emulation.description, source) if emulation else None
    card, rule = installed.detector.card, installed.should_alarm
    labels = np.array(emulation.description.labels if emulation else (), object)
    due_labels = labels[~np.isin(card.own_labels(labels), [NORMAL, ABSENT])].tolist()
    if rule:
        due_labels = [rule.label or card.classes[1]]
    return DeviceFacts(period_ns / SECOND_NS, rule, installed.written()["external"].get("point"), events, due_labels)
