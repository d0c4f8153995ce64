"""A map names a device's points and commands. Each protocol adds how they are addressed."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from gridbench.core.settings import Name, Settings, wrong
from gridbench.core.streams import MAX_CHANNELS, Channel
from gridbench.wire.points.records import CommandKind, Updates

LARGEST_FLOAT32 = 3e38
MAX_COMMANDS = 10_000


class MappedPoint(Settings):
    unit: str = ""
    """The unit of the reading."""
    scale: float = 1.0
    """The reading is the number on the wire times this, plus `offset`."""
    offset: float = 0.0
    """Is added after `scale`."""

    @model_validator(mode="after")
    def _has_a_scale(self) -> Self:
        if not self.scale:
            raise wrong("scale", "a scale of 0 would hide the reading")
        return self

    @property
    def key(self) -> int:
        """Its address as one number, as an `Update` has it."""
        raise NotImplementedError

    @property
    def is_status(self) -> bool:
        """Whether it is on or off, so that each of its changes matters."""
        raise NotImplementedError

    @property
    def counts(self) -> tuple[float, float, float] | None:
        """The least, the most and the step of the number on the wire. None for a float."""
        raise NotImplementedError

    @property
    def has_double_precision(self) -> bool:
        return False

    def takes(self, kind: str) -> bool:
        """Whether a value that comes in this `type` means what the map says."""
        return bool(getattr(self, "type", kind) == kind)

    def channel(self, name: str) -> Channel:
        if self.counts is None:
            is_single = not self.has_double_precision and (self.scale, self.offset) == (1, 0)
            return Channel(name, self.unit, single=is_single)
        least, most, step = self.counts
        low, high = sorted(self.scale * end + self.offset for end in (least, most))
        return Channel(name, self.unit, step=0 if self.offset else abs(self.scale) * step, limits=(low, high))


class MappedCommand(Settings):
    type: CommandKind = "single"
    """A single or a double command is on (1) or off (0). A setpoint is a number."""
    when_on: dict[str, Any] | None = None
    """The event that 1 causes, such as a `reclose`."""
    when_off: dict[str, Any] | None = None
    """The event that 0 causes, such as a `line_trip`."""

    @model_validator(mode="after")
    def _switches(self) -> Self:
        if self.type == "setpoint" and (self.when_on or self.when_off):
            raise wrong("type", "a setpoint causes no event")
        return self

    @property
    def key(self) -> int:
        raise NotImplementedError

    def check_fits(self, value: float) -> None:
        """Raises ValueError."""
        if self.type != "setpoint" and value not in (0, 1):
            raise ValueError(f"a {self.type} command is 0 for off or 1 for on, and not {value:g}")
        if not abs(value) < LARGEST_FLOAT32:
            raise ValueError(f"{value:g} does not fit a 32-bit float")


class PointMap(Settings):
    rate_hz: float = Field(10.0, ge=1e-5, le=200)
    """How many rows are made each second."""
    nominal_hz: float | None = Field(None, gt=0)
    """The grid's nominal frequency."""
    plant: Name | None = None
    """The plant whose events the commands name. By default they are those of any grid."""
    points: Mapping[Name, MappedPoint] = Field(min_length=1, max_length=MAX_CHANNELS)
    commands: Mapping[Name, MappedCommand] = Field({}, max_length=MAX_COMMANDS)

    @model_validator(mode="after")
    def _apart(self) -> Self:
        for part, entries in (("points", self.points), ("commands", self.commands)):
            owners: dict[int, str] = {}
            for name, entry in entries.items():
                if owners.setdefault(entry.key, name) != name:
                    raise wrong(part, f"{owners[entry.key]} and {name} have the same address")
        return self

    def channels(self) -> tuple[Channel, ...]:
        return tuple(point.channel(name) for name, point in self.points.items())

    def as_typed(self, news: Updates) -> tuple[Updates, list[str]]:
        """Mark as invalid the values that would be misread in the type that they came in, and name their points."""
        return news, []

    @classmethod
    def address_of_point(cls, place: int) -> dict[str, Any]:
        """Where an emulator puts the channel that has this place in its plant, as a map would say it."""
        raise NotImplementedError

    @classmethod
    def address_of_command(cls, place: int) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def completed(cls, layout: dict[str, Any]) -> dict[str, Any]:
        """An emulator's map, with whatever this protocol needs beside its points and commands."""
        return layout

    @classmethod
    def point_found(cls, key: int, kind: str) -> tuple[str, dict[str, Any]]:
        """A name and a map's entry for a point that a device has sent."""
        raise NotImplementedError
