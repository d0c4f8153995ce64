"""A bench as it was read from its file, and the changes that a command's options make to it."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.bench.files.equipment import Equipment
from gridbench.bench.files.estimators import Site
from gridbench.bench.files.installed import InstalledDetector
from gridbench.bench.files.plants import PlantSettings
from gridbench.core.errors import BadInput, unknown
from gridbench.core.joining import Joining, joined_channels_of, sources_of
from gridbench.core.settings import Document, check_name
from gridbench.evaluation.loading import load_detector
from gridbench.ingest.inbox import Inbox
from gridbench.links.labels import LabelSettings
from gridbench.links.link import Link, LinkSettings
from gridbench.models import files
from gridbench.models.detectors.estimation.settings import CASE_MODELS
from gridbench.sim.devices.device import Device
from gridbench.store.destination import Destination
from gridbench.store.retention import Retention


@dataclass
class Bench:
    name: str
    own_plants: dict[str, PlantSettings]
    sources: dict[str, LinkSettings]
    labellers: dict[str, LabelSettings]
    equipment: Equipment
    influxdb: Destination | None
    retention: Retention | None
    id: str  # the same in each run of this file on this machine
    shadow: Document | None = None  # `guest_drills.shadow_of` checks it, since only monitoring needs it
    file: Path | None = None  # from which it can be read again

    def links(self, inbox: Inbox, seed: int) -> dict[str, Link]:
        # Seeded by name, so that adding a source leaves other plants' data as it was.
        links = {
            name: settings.link(name, inbox, np.random.default_rng([seed, zlib.crc32(name.encode())]))
            for name, settings in self.sources.items()
        }
        Device.join_shared_plants(link.device for link in links.values() if link.device)
        return links

    def change_detectors(self, models: Sequence[str], guards: Sequence[str], may_add: bool = False) -> None:
        """From each NAME=MODEL, and then each NAME=LIARS."""
        for guard in guards:  # a guard that is to go must not refuse the new model
            if guard.rpartition("=")[2].strip() == "0":
                self.set_guard(guard)
        for model in models:
            (self.swap_or_add_model if may_add else self.swap_model)(model)
        for guard in guards:
            self.set_guard(guard)

    def swap_or_add_model(self, given: str) -> None:
        """A name that the bench does not have makes a new detector, on the first source that the model can read."""
        name, model = files.name_and_model(given)
        detectors = self.equipment.detectors
        if name in detectors or (detectors and not name):
            self.swap_model(given)
            return
        if model in CASE_MODELS:
            detectors[check_name(name or model)] = self.equipment.zoned(self.estimator(model))
            return
        detector = load_detector(model)
        joined_channels = joined_channels_of(detector.card.channels, self.sources)
        refusals = []
        choices: list[str | list[str]] = [sources_of(joined_channels)] if joined_channels else list(self.sources)
        for reads in choices:
            installed = InstalledDetector(detector, reads, files.reference(model))
            try:
                self.equipment.check_serves(installed)
                detectors[check_name(name or detector.card.name)] = self.equipment.zoned(installed)
                return
            except (BadInput, ValueError) as refusal:
                refusals.append(str(refusal))
        raise BadInput(f"--detector {given}: {'; '.join(refusals)}")

    def estimator(self, model: str) -> InstalledDetector:
        """The bench's own detector of this model, or else one on the first source that can serve it."""
        if own := next((one for one in self.equipment.detectors.values() if one.model == model), None):
            return own.with_guard(None)
        refusals = []
        for source in self.sources:
            try:
                detector, settings = site_of(self.equipment, self.sources).load(model, [source])
                return InstalledDetector(detector, source, model, estimating=settings)
            except BadInput as refusal:
                refusals.append(str(refusal))
        raise BadInput("; ".join(dict.fromkeys(refusals)))

    def swap_model(self, given: str) -> None:
        """From NAME=MODEL. Attacks keep the old model's unit, so that both models meet the same physical sizes."""
        name, model = files.name_and_model(given)
        detectors = self.equipment.detectors
        if not name and len(detectors) == 1:
            (name,) = detectors
        try:
            if not name:
                raise BadInput(f"say which detector it replaces, as NAME={model}: {' or '.join(detectors) or 'none'}")
            if name not in detectors:
                raise BadInput(unknown("detector", name, detectors))
            old = detectors[name]
            site = site_of(self.equipment, self.sources)
            detector, estimating = site.load(model, old.sources, old.estimating)
            self.equipment.check_serves(InstalledDetector(detector, old.reads, model))
            for action in self.equipment.actions.values():
                if action.alarm == name:
                    action.check_label(detector.card.classes)
            if old.certify:
                old.certify.check(detector)
            new = self.equipment.zoned(replace(old, detector=detector, estimating=estimating)).with_guard(old.guard)
        except BadInput as error:
            raise BadInput(f"--detector {given}: {error}") from None
        if name in self.equipment.devices:
            new = replace(new, joining=Joining())
        sizes = {} if old.scale is None else dict(zip(old.detector.card.channels, old.scale.tolist(), strict=True))
        scale = {channel: sizes[channel] for channel in detector.card.channels if channel in sizes}
        detectors[name] = replace(new, model=files.reference(model), given_scale=scale)

    def set_guard(self, given: str) -> None:
        """From what `--guard` takes: NAME=LIARS, or LIARS alone. With 0 liars, the detector's guard is taken off."""
        self.equipment.set_guard(given)

    def check_live(self) -> None:
        """Refuse to go live with an action that could never be carried out."""
        for name, action in self.equipment.actions.items():
            try:
                if action.output:
                    action.output.check_live()
            except BadInput as error:
                raise BadInput(f"{name}: {error}") from None

    def written(self) -> dict[str, Any]:
        sources = {name: source.written() for name, source in self.sources.items()}
        written: dict[str, Any] = {"sources": sources, "detectors": self.equipment.written()}
        if self.equipment.zones:
            written["zones"] = self.equipment.written_zones()
        if self.own_plants:
            written["plants"] = {name: plant.written() for name, plant in self.own_plants.items()}
        if self.equipment.actions:
            written["actions"] = [action.written for action in self.equipment.actions.values()]
        if self.labellers:
            written["labels"] = [entry.written() for entry in self.labellers.values()]
        if self.retention:
            written["retention"] = self.retention.written()
        if self.influxdb:
            written["influxdb"] = self.influxdb.written()
        return written


def site_of(equipment: Equipment, sources: dict[str, LinkSettings]) -> Site:
    return Site(equipment.known_plants, {name: one.written() for name, one in sources.items()}, equipment.groups)
