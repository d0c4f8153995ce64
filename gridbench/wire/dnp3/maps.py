"""The map and the settings of a device of DNP3."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from gridbench.core.settings import Duration, Name, Settings, wrong
from gridbench.core.streams import MAX_CHANNELS
from gridbench.wire.dnp3.inputs import (
    CUTS,
    INDEXES,
    INTEGERS,
    LARGEST,
    NUMBER_CODES,
    InputType,
    NumberType,
    fits,
    key_of,
)
from gridbench.wire.dnp3.link import MOST_FRAGMENT_BYTES, SEGMENT_BYTES
from gridbench.wire.points.maps import MAX_COMMANDS, MappedCommand, MappedPoint, PointMap

LAST_INDEX = 2**16 - 1
LAST_ADDRESS = 0xFFEF  # those above are for broadcasts and the like


class Dnp3Settings(Settings):
    outstation_address: int = Field(1024, ge=0, le=LAST_ADDRESS)
    """The device's link address."""
    master_address: int = Field(1, ge=0, le=LAST_ADDRESS)
    """The link address that the device expects of its master."""
    poll_s: Duration | None = Field(None, alias="poll")
    """Ask for events this often, and for none unasked. By default, a device that sends none is asked for each row."""
    event_buffer: int | None = Field(None, ge=1, le=1_000_000)
    """How many events an emulator or a proxy keeps for each client. By default, those of 5 s, and at least 10,000."""
    fragment_bytes: int = Field(2048, ge=SEGMENT_BYTES, le=MOST_FRAGMENT_BYTES)
    """The longest fragment that an emulator or a proxy sends."""


class Dnp3Point(MappedPoint):
    index: int = Field(ge=0, le=LAST_INDEX)
    """Analog, binary and double-bit inputs are each numbered from 0."""
    type: InputType = "float"
    """An integer needs a `scale`. A binary or a double-bit input is 0 for off and 1 for on."""

    @model_validator(mode="after")
    def _integer_has_a_scale(self) -> Self:
        if self.type in INTEGERS and "scale" not in self.model_fields_set:
            raise wrong("type", "an integer needs a `scale`, which is what one count is worth; write 1 if it is 1")
        return self

    @property
    def key(self) -> int:
        return key_of(self.type, self.index)

    @property
    def is_status(self) -> bool:
        return self.type not in NUMBER_CODES

    @property
    def counts(self) -> tuple[float, float, float] | None:
        if self.is_status:
            return 0, 1, 1
        return (-LARGEST[self.type] - 1, LARGEST[self.type], 1) if self.type in INTEGERS else None

    @property
    def has_double_precision(self) -> bool:
        return self.type == "float64"

    def takes(self, kind: str) -> bool:
        return self.type not in CUTS.get(kind, ())


def command_key(index: int, is_setpoint: bool) -> int:
    return index + INDEXES if is_setpoint else index


class Dnp3Command(MappedCommand):
    index: int = Field(ge=0, le=LAST_INDEX)
    """Binary outputs and analog ones, which take setpoints, are each numbered from 0."""
    select: bool = False
    """It is selected before it is operated."""
    pulse_s: Duration = Field(0.1, alias="pulse", ge=0.001, le=3600)
    """How long a double command drives its trip or its close coil."""
    format: NumberType = "float"
    """The number that a setpoint is sent as."""

    @model_validator(mode="after")
    def _has_only_its_own_keys(self) -> Self:
        if "pulse_s" in self.model_fields_set and self.type != "double":
            raise wrong("pulse", "only a double command is a pulse")
        if "format" in self.model_fields_set and self.type != "setpoint":
            raise wrong("format", "only a setpoint has a format")
        return self

    @property
    def key(self) -> int:
        return command_key(self.index, self.type == "setpoint")

    def check_fits(self, value: float) -> None:
        super().check_fits(value)
        if self.format in INTEGERS and not (fits(value, self.format) and value == round(value)):
            raise ValueError(f"{value:g} is not a whole number that fits an {self.format}")


class Dnp3Map(PointMap):
    points: Mapping[Name, Dnp3Point] = Field(min_length=1, max_length=MAX_CHANNELS)
    """The inputs that are read, each under the name of its channel."""
    commands: Mapping[Name, Dnp3Command] = Field({}, max_length=MAX_COMMANDS)
    """The outputs that can be commanded, each under a name of your choice."""

    @classmethod
    def address_of_point(cls, place: int) -> dict[str, Any]:
        return {"index": place}

    @classmethod
    def address_of_command(cls, place: int) -> dict[str, Any]:
        return {"index": place}

    @classmethod
    def point_found(cls, key: int, kind: str) -> tuple[str, dict[str, Any]]:
        index = key % INDEXES
        scale = {"scale": 1} if kind in INTEGERS else {}
        return f"{'analog' if kind in NUMBER_CODES else kind}{index}", {"index": index, "type": kind, **scale}
