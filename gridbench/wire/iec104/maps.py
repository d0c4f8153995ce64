"""The map and the settings of a device of IEC 104."""

from collections.abc import Mapping
from datetime import UTC, tzinfo
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator

from gridbench.core.settings import Name
from gridbench.core.streams import MAX_CHANNELS
from gridbench.wire.iec104.apci import Timers
from gridbench.wire.iec104.asdu import FULL_SCALE, PointType
from gridbench.wire.points.maps import MAX_COMMANDS, MappedCommand, MappedPoint, PointMap
from gridbench.wire.points.records import INVALID, UpdateColumns, Updates

LAST_ADDRESS = 2**24 - 1
FIRST_POINT, FIRST_COMMAND = 1001, 50_001  # of an emulator
_COUNTS: dict[PointType, tuple[float, float, float] | None] = {
    "float": None,
    "scaled": (-FULL_SCALE, FULL_SCALE - 1, 1),
    "normalised": (-1, 1 - 1 / FULL_SCALE, 1 / FULL_SCALE),
    "single": (0, 1, 1),
    "double": (0, 1, 1),
}


class Iec104Settings(Timers):
    common_address: int = Field(1, ge=1, le=65534)
    """The station's."""
    time_zone: str = "UTC"
    """That of the device's clock, such as Europe/Berlin. Its stamps do not say."""

    @field_validator("time_zone")
    @classmethod
    def _is_known(cls, name: str) -> str:
        try:
            _zone(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{name!r} is no time zone; write it like UTC or Europe/Berlin") from None
        return name

    @property
    def zone(self) -> tzinfo:
        return _zone(self.time_zone)


def _zone(name: str) -> tzinfo:
    return UTC if name == "UTC" else ZoneInfo(name)


class Iec104Point(MappedPoint):
    address: int = Field(ge=1, le=LAST_ADDRESS)
    """Its information object address."""
    type: PointType = "float"
    """A normalised value runs from -1 to 1 before its `scale`. A single or a double point is 0 for off and 1 for on."""

    @property
    def key(self) -> int:
        return self.address

    @property
    def is_status(self) -> bool:
        return self.type in ("single", "double")

    @property
    def counts(self) -> tuple[float, float, float] | None:
        return _COUNTS[self.type]

    def takes(self, kind: str) -> bool:
        """A normalised value is a 32,768th of the same count when scaled, so a `scale` fits only one type."""
        return kind in ("single", "double") if self.is_status else kind == self.type


class Iec104Command(MappedCommand):
    address: int = Field(ge=1, le=LAST_ADDRESS)
    """Its information object address."""
    select: bool = False
    """It is selected before it is operated."""
    stamped: bool = False
    """It carries the time at which it is sent."""

    @property
    def key(self) -> int:
        return self.address


class Iec104Map(PointMap):
    points: Mapping[Name, Iec104Point] = Field(min_length=1, max_length=MAX_CHANNELS)
    """The points that are read, each under the name of its channel."""
    commands: Mapping[Name, Iec104Command] = Field({}, max_length=MAX_COMMANDS)
    """The commands that can be sent, each under a name of your choice."""

    @cached_property
    def _misfits(self) -> dict[str, dict[int, str]]:
        """For each type, the keys and the names of the points that must not come in it."""
        points = self.points.items()
        return {kind: {point.key: name for name, point in points if not point.takes(kind)} for kind in _COUNTS}

    def as_typed(self, news: Updates) -> tuple[Updates, list[str]]:
        misfits = self._misfits[news.kind]
        if not misfits or misfits.keys().isdisjoint(UpdateColumns.of(news.updates).keys):
            return news, []
        marked = [one._replace(quality=one.quality | INVALID) if one.key in misfits else one for one in news.updates]
        return Updates(news.kind, marked), [misfits[one.key] for one in news.updates if one.key in misfits]

    @classmethod
    def address_of_point(cls, place: int) -> dict[str, Any]:
        return {"address": FIRST_POINT + place}

    @classmethod
    def address_of_command(cls, place: int) -> dict[str, Any]:
        return {"address": FIRST_COMMAND + place}

    @classmethod
    def point_found(cls, key: int, kind: str) -> tuple[str, dict[str, Any]]:
        return f"point{key}", {"address": key, "type": kind}
