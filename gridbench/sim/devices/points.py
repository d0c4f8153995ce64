"""An emulated substation device: any plant as single points, with commands for its events and actuators."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from pydantic import ValidationError

from gridbench.core.arrays import Flags, Floats
from gridbench.core.errors import BadInput, unknown
from gridbench.core.settings import Document
from gridbench.core.steps import RANDOM, Event
from gridbench.core.streams import Channel
from gridbench.sim.devices.device import Device
from gridbench.sim.devices.point_server import PointServer
from gridbench.sim.plants.description import PlantDescription
from gridbench.sim.plants.simulation import Sample
from gridbench.wire.points.maps import PointMap
from gridbench.wire.points.records import GOOD, INVALID, CommandRequest, Unserved, UpdateColumns

M = TypeVar("M", bound=PointMap)


def point_map_of(kind: type[M], plant: PlantDescription, channels: Sequence[Channel], rate_hz: float) -> M:
    """A float for each channel, and a command for each of the plant's controls and actuators."""
    points = {one.name: kind.address_of_point(place) | {"unit": one.unit} for place, one in enumerate(channels)}
    entries = dict(_event_commands(plant)) | {name: {"type": "setpoint"} for name in plant.actuators}
    commands = {name: kind.address_of_command(place) | entry for place, (name, entry) in enumerate(entries.items())}
    layout = {"rate_hz": rate_hz, "points": points} | ({"plant": plant.name, "commands": commands} if commands else {})
    return Document(kind.completed(layout), f"the map of {plant.name}").parse(kind)


def _event_commands(plant: PlantDescription) -> Iterator[tuple[str, dict[str, Any]]]:
    """An event that another undoes on the same element is a switch, which opens with 0 and closes with 1."""
    for control in plant.offered_controls:
        for step in control.choices.values():
            given = {key: value for key, value in step.items() if key != "for"}
            settings = [str(value) for key, value in given.items() if key != "event"]
            if undoing := _undoing(plant, given):
                yield "_".join(["breaker", *settings]), {"type": "double", "when_off": given, "when_on": undoing}
            else:
                yield "_".join([given["event"], *settings]), {"when_on": given}


def _undoing(plant: PlantDescription, given: dict[str, Any]) -> dict[str, Any] | None:
    event = plant.events[given["event"]].model_validate(given)
    for name, kind in plant.events.items():
        if kind.is_momentary and not kind.ends_all:
            with contextlib.suppress(ValidationError):
                if kind.model_validate(given | {"event": name}).ends(event):
                    return given | {"event": name}
    return None


def events_of_commands(
    layout: PointMap, kinds: Mapping[str, type[Event]], origin: str
) -> dict[tuple[str, float], Event]:
    """By a command's name and value, the event that it causes."""
    document = Document(layout.written(), origin)
    able = {name: kind for name, kind in kinds.items() if name != RANDOM}
    return {
        (name, value): document.choose("event", able, "commands", name, key)
        for name, command in layout.commands.items()
        for value, key in ((1.0, "when_on"), (0.0, "when_off"))
        if getattr(command, key)
    }


class EmulatedPoints:
    def __init__(
        self,
        device: Device,
        layout: PointMap,
        server: PointServer,
        events: Mapping[tuple[str, float], Event],
        deadband: float | None,
    ) -> None:
        """With no `deadband`, every point is sent for every sample."""
        if len(device.units) > 1:
            raise BadInput(f"this protocol serves one unit, and the emulator has {len(device.units)}")
        if layout.rate_hz != device.rate_hz:
            raise BadInput(f"{device.plant.name} is sampled at {device.rate_hz:g} Hz, so give the map that `rate_hz`")
        for channel in device.channels:
            if (unit := layout.points[channel.name].unit) != channel.unit:
                raise BadInput(f"{device.plant.name} has {channel.name} in {channel.unit!r}, and the map in {unit!r}")
        self._device, self._map, self._server, self._events, self._deadband = device, layout, server, events, deadband
        points = [layout.points[name] for name in device.channel_names]
        self._keys = np.array([point.key for point in points], object)  # those of GOOSE outgrow 64 bits
        self._offsets, self._scales = np.array([(point.offset, point.scale) for point in points]).T
        self._sent = np.full(len(points), np.inf)  # NaN once it has been sent as invalid
        self._last_valid = np.zeros(len(points))
        self._names = {command.key: name for name, command in layout.commands.items()}
        server.on_write = self._obey

    def send(self, stamp_ns: int, sample: Sample) -> None:
        """A reading that is missing keeps its last value, and is marked as invalid."""
        values = sample.values[0].astype(float)
        is_due = self._is_due(values)
        self._sent[is_due] = values[is_due]
        is_valid = np.isfinite(values)
        np.copyto(self._last_valid, (values - self._offsets) / self._scales, where=is_due & is_valid)
        columns = self._keys, self._last_valid, np.where(is_valid, GOOD, INVALID)
        keys, on_the_wire, qualities = (column[is_due].tolist() for column in columns)
        if keys:
            self._server.publish(UpdateColumns(keys, on_the_wire, qualities, [stamp_ns] * len(keys)))

    def _is_due(self, values: Floats) -> Flags:
        if self._deadband is None:
            return np.ones(len(values), bool)
        with np.errstate(invalid="ignore"):
            has_moved = np.abs(values - self._sent) > self._deadband
        is_due: Flags = has_moved | (np.isnan(values) != np.isnan(self._sent))
        return is_due

    def check(self, name: str, value: float) -> None:
        """Raise BadInput unless the plant does something at this command."""
        if name in self._device.plant.actuators:
            if not 0 <= value <= 100:
                raise BadInput(f"an actuator is set from 0 to 100%, and not to {value:g}")
        elif self._map.commands[name].type == "setpoint":
            raise BadInput(unknown("actuator", name, self._device.plant.actuators))
        elif (name, value) not in self._events:
            raise BadInput(f"the map names no event for {name} = {value:g}")

    def operate(self, name: str, value: float, at_ns: int) -> None:
        if name in self._device.plant.actuators:
            self._device.actuate(name, value, at_ns)
        else:
            self._device.schedule(self._events[name, value], at_ns)

    def _obey(self, _client: str, write: CommandRequest | Unserved) -> None:
        if isinstance(write, Unserved):
            return
        name, command = self._names[write.command.key], write.command
        try:
            self.check(name, command.value)
        except BadInput as refusal:
            write.answer(str(refusal))
            return
        if not command.is_test:
            self.operate(name, command.value, self._device.clock.now_ns())
        write.answer("")
