"""Bench files: the sources, the detectors, and where the data goes."""

import hashlib
import platform
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from gridbench.attack_injector import targets
from gridbench.bench.files.actions import Action, ActionSettings
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.files.estimators import EstimatorSettings, Site
from gridbench.bench.files.events import parse_event
from gridbench.bench.files.external import BY_ARRIVAL, EXTERNAL, DeviceSettings
from gridbench.bench.files.installed import InstalledDetector
from gridbench.bench.files.loaded_bench import Bench, site_of
from gridbench.bench.files.plants import PlantSettings, load_plants, with_shared_settings
from gridbench.bench.files.should_alarm import ShouldAlarm
from gridbench.bench.files.zones import MAX_ZONES, check_zone
from gridbench.core.clock import SetClock
from gridbench.core.errors import BadInput, unknown
from gridbench.core.joining import Joining
from gridbench.core.labels import NORMAL
from gridbench.core.settings import Document, Name, Patterns, Reference, Settings, plain_spaces, wrong
from gridbench.core.streams import RESERVED_CHANNELS
from gridbench.ingest.inbox import Inbox
from gridbench.links.link import Link, LinkSettings
from gridbench.links.registry import LABELLERS, SOURCES
from gridbench.models import files
from gridbench.models.detectors.estimation.settings import CASE_MODELS
from gridbench.models.robustness.certified_session import Certify
from gridbench.models.robustness.guard import Guard
from gridbench.sim.devices.device import Device
from gridbench.store.destination import Destination
from gridbench.store.retention import Retention

BUILT_IN = Path(__file__).parent / "built_in"
MAX_SOURCES, MAX_DETECTORS = 100, 32


class DetectorSettings(Joining, DeviceSettings, EstimatorSettings):
    model: str | None = None
    """A built-in name, or the path of a model."""
    source: Reference | Annotated[list[Reference], Field(min_length=1)]
    """With several, the model names its channels as targets are named."""
    certify: Certify | None = None
    """Proves for each verdict that it would withstand lost sensors or small changes."""
    guard: Guard | None = None
    """Keeps lying sensors from changing its verdicts."""
    scale: dict[str, PositiveFloat] = {}  # noqa: RUF012 (pydantic copies it)
    """For some channels, the size of 1 in attacks with `unit: model`, in place of the model's own."""
    should_alarm: ShouldAlarm | None = None
    """Its truth, from the true readings, in place of the plant's labels."""

    @model_validator(mode="after")
    def _is_a_model_or_a_device(self) -> Self:
        if (self.model is None) == (self.external is None):
            raise wrong("model", "give either a `model`, or `external` for a device")
        others = ("certify", "guard", "scale", "align", "wait") if self.external else ("launch", "launch_in")
        if stray := self.written().keys() & others:
            raise wrong(stray.pop(), f"this does not go with `{'external' if self.external else 'model'}`")
        if self.model not in CASE_MODELS and (stray := self.written().keys() & EstimatorSettings.model_fields):
            raise wrong(stray.pop(), f"this is only for the models {' and '.join(CASE_MODELS)}")
        if self.external and not isinstance(self.source, str):
            raise wrong("source", "a device watches one source")
        return self


class BenchSettings(Settings):
    name: Name | None = None
    """Ties its runs together, in InfluxDB and in their history. By default it is the file's name."""
    plants: dict[Name, PlantSettings] | None = Field(None, max_length=MAX_SOURCES)
    """Grids and other plants of your own, which a source can then emulate."""
    sources: dict[Name, dict[str, Any]] = Field(min_length=1, max_length=MAX_SOURCES)
    """The connections by which readings come in, each under a name of your choice."""
    zones: dict[Name, Patterns] | None = Field(None, max_length=MAX_ZONES)
    """What an attacker takes whole, such as a substation. Budgets, the guard and the audit count each as one sensor."""
    detectors: dict[Name, DetectorSettings] | None = Field(None, max_length=MAX_DETECTORS)
    """The detectors that judge the readings, each under a name of your choice."""
    labels: list[dict[str, Any]] | None = Field(None, max_length=MAX_SOURCES)
    """Switches and topics that tell the bench what is true of real hardware."""
    actions: list[dict[Any, Any]] | None = Field(None, max_length=MAX_SOURCES)
    """What is done when an alarm has held."""
    shadow: str | dict[str, Any] | None = None
    """A drill that loops unarmed while the bench monitors: a path from this file, or what a drill file would hold."""
    influxdb: Destination | None = None
    """The InfluxDB to which runs are also sent."""
    retention: Retention | None = None
    """How much of the bench's live runs is kept on disk."""


def find_file(name: str | Path, kind: str, folder: Path = Path()) -> Path:
    """A built-in bench or drill, or a path from `folder`."""
    built_in = {path.name.removesuffix(f".{kind}.yaml"): path for path in sorted(BUILT_IN.glob(f"*.{kind}.yaml"))}
    path = built_in.get(str(name), folder / Path(name).expanduser())
    if not path.is_file():
        raise BadInput(f"there is no file {path}, and {unknown(f'built-in {kind}', name, built_in)}")
    return path


def short_name(document: Document) -> str:
    return Path(document.name).name.partition(".")[0] or "run"


def load_bench(name: str | Path, folder: Path = Path()) -> Bench:
    return parse_bench(Document.read(find_file(name, "bench", folder)))


def parse_bench(document: Document) -> Bench:
    settings = document.parse(BenchSettings)
    known_plants, own_plants = load_plants(document, settings.plants or {})
    keys = {plain_spaces(str(key)): key for key in document.data["sources"]}
    sources = {
        name: document.choose("kind", SOURCES, "sources", keys[name], plants=known_plants) for name in settings.sources
    }
    sources = with_shared_settings(document, sources)
    equipment = Equipment([], {}, known_plants=known_plants)
    links = []
    for name, source in sources.items():
        with document.blame("sources", name):
            links.append(source.link(name, Inbox(SetClock()), np.random.default_rng(0)))
            _add_source(equipment, name, links[-1])
        equipment.expected_streams[name] = source.expected_streams(name)
    with document.blame("sources"):
        Device.join_shared_plants(link.device for link in links if link.device)
    equipment.zones = settings.zones or {}
    for name in equipment.zones:
        with document.blame("zones", name):
            check_zone(name, equipment.zones, equipment.groups, equipment.actuators)
    for name, entry in (settings.detectors or {}).items():
        if entry.external:
            installed = _device(document, name, entry, equipment, sources)
        else:
            installed = _installed(document, name, entry, equipment, site_of(equipment, sources))
        if entry.should_alarm:
            with document.blame("detectors", name, "should_alarm"):
                _check_rule(entry.should_alarm, installed, equipment)
        equipment.detectors[name] = replace(installed, should_alarm=entry.should_alarm)
    for index in range(len(settings.actions or ())):
        action = _action(document, index, equipment, sources)
        equipment.actions[action.name] = action
    labellers = {}
    for index in range(len(settings.labels or ())):
        labellers[f"labels {index + 1}"] = labeller = document.choose("kind", LABELLERS, "labels", index)
        with document.blame("labels", index, "source"):
            if labeller.source is not None:
                equipment.check_source_or_stream(labeller.source)
    place = f"{platform.node()} {document.folder.resolve() / Path(document.name).name}"
    return Bench(
        name=settings.name or short_name(document),
        own_plants=own_plants,
        sources=sources,
        labellers=labellers,
        equipment=equipment,
        influxdb=settings.influxdb,
        retention=settings.retention,
        id=hashlib.sha256(place.encode()).hexdigest()[:12],
        shadow=_shadow(document, settings.shadow),
        file=document.file,
    )


def _shadow(document: Document, given: str | dict[str, Any] | None) -> Document | None:
    if not isinstance(given, str):
        return None if given is None else document.part("shadow", given)
    with document.blame("shadow"):
        path = find_file(given, "drill", document.folder)
    return Document.read(path)


def _add_source(equipment: Equipment, name: str, link: Link) -> None:
    for group in link.source.groups:
        if taken := set(group.channel_names) & set(RESERVED_CHANNELS):
            raise BadInput(f"a channel cannot be named {taken.pop()!r}, which InfluxDB's schema uses")
    equipment.groups += link.source.groups
    equipment.actuators |= {f"{name}.{actuator}": name for actuator in link.actuators}
    equipment.actuator_channels |= {f"{name}.{actuator}": channel for actuator, channel in link.actuators.items()}
    equipment.writables[name] = link.writable
    if link.plant:
        equipment.plants[name] = link.plant
    if link.device:
        equipment.copy_refusals[name] = link.device.simulation.why_not_copied
    if link.device and link.device.plant.is_shared:
        equipment.shared_plants[name] = link.device.plant.name


def _device(
    document: Document, name: str, entry: DetectorSettings, equipment: Equipment, sources: dict[str, LinkSettings]
) -> InstalledDetector:
    source, external = str(entry.source), entry.external
    assert external is not None
    with document.blame("detectors", name, "source"):
        detector = entry.detector(name, source, equipment.groups, document.folder)
        if not sources[source].written().get("proxy"):
            raise BadInput(f"give {source} a `proxy`, from which the device reads the attacked values")
        if other := next((other for other, one in equipment.devices.items() if one.reads == source), None):
            raise BadInput(f"{other} already reads that proxy, and would hide this one's death; add a second source")
    if external.point:
        with document.blame("detectors", name, "external", "point"):
            targets.check(external.point, equipment.groups)
    kinds = ["any", *(equipment.plants[source].event_kinds if source in equipment.plants else ())]
    if external.command and external.command not in kinds:
        raise document.error(("detectors", name, "external", "command"), unknown("command", external.command, kinds))
    return equipment.zoned(InstalledDetector(detector, source, EXTERNAL, joining=BY_ARRIVAL))


def _check_rule(rule: ShouldAlarm, installed: InstalledDetector, equipment: Equipment) -> None:
    targets.check(rule.channel, equipment.groups)
    if strangers := {group.source for group, _ in targets.reached([rule.channel], equipment.groups)} - {
        *installed.sources
    }:
        raise BadInput(f"the channel must be of a source that the detector reads, and not of {strangers.pop()}")
    alarms = [name for name in installed.detector.card.classes if name != NORMAL]
    if rule.label and rule.label not in alarms:
        raise BadInput(unknown("class of alarm", rule.label, alarms))


def _installed(
    document: Document, name: str, entry: DetectorSettings, equipment: Equipment, site: Site
) -> InstalledDetector:
    assert entry.model is not None
    with document.blame("detectors", name, "model"):
        reads = [entry.source] if isinstance(entry.source, str) else entry.source
        given = EstimatorSettings.given_in(entry.written())
        detector, estimating = site.load(entry.model, reads, given, document.folder)
    model = files.reference(entry.model, document.folder)
    joining = Joining.among(entry.written())
    installed = InstalledDetector(
        detector, entry.source, model, entry.certify, entry.scale, joining=joining, estimating=estimating
    )
    if joining.written() and not installed.joined_channels:
        raise document.error(
            ("detectors", name, *list(joining.written())[:1]), "this is for a detector of several streams"
        )
    with document.blame("detectors", name, "source"):
        sources = dict.fromkeys(group.source for group in equipment.groups)
        for source in installed.sources:
            if source not in sources:
                raise BadInput(unknown("source", source, sources))
        equipment.check_serves(installed)
    for channel in entry.scale:
        if channel not in detector.card.channels:
            raise document.error(("detectors", name, "scale"), unknown("channel", channel, detector.card.channels))
    with document.blame("detectors", name, "guard"):
        installed = equipment.zoned(installed).with_guard(entry.guard)
    if entry.certify:
        with document.blame("detectors", name, "certify"):
            entry.certify.check(detector)
    return installed


def _action(document: Document, index: int, equipment: Equipment, sources: dict[str, LinkSettings]) -> Action:
    place = "actions", index
    entry = {"on" if key is True else key: value for key, value in document.at(place).items()}  # as YAML reads `on`
    document = document.with_value(place, entry)
    event = None
    if "event" in entry:
        of_event = {key: value for key, value in entry.items() if key not in ActionSettings.own_keys()}
        if timing := of_event.keys() & {"at", "when", "repeat", "every", "optional"}:
            raise document.error((*place, timing.pop()), "the alarm says when an action happens")
        event = parse_event(document.with_value(place, of_event), equipment, *place)
        document = document.with_value(place, {key: entry[key] for key in entry.keys() - of_event.keys()})
    settings = document.parse(ActionSettings, *place)
    with document.blame(*place):
        action = Action.of(settings, event, settings.name or f"action {index + 1}")
        if action.name in equipment.actions:
            raise BadInput(f"the name {action.name!r} is already taken")
        if action.alarm not in equipment.detectors:
            raise BadInput(unknown("detector", action.alarm, equipment.detectors))
        action.check_label(equipment.detectors[action.alarm].detector.card.classes)
        if action.output:
            action.output.check_sources(sources)
            action.output.check_writables(equipment.writables)
    return action
