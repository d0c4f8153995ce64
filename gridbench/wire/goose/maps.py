"""The map of a device of GOOSE. Its data has no names on the wire, so each point is found by its position."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from gridbench.core.errors import unknown
from gridbench.core.settings import Name, Settings, wrong
from gridbench.core.streams import MAX_CHANNELS
from gridbench.wire.goose.members import LIMITS, MAX_DEPTH, Position, ValueType
from gridbench.wire.points.maps import MAX_COMMANDS, MappedCommand, MappedPoint, PointMap
from gridbench.wire.points.records import CommandKind

MOST_ENTRIES = 750  # no more fit a frame
USUAL_ADDRESS, COMMANDS_ADDRESS = "01:0C:CD:01:00:01", "01:0C:CD:01:00:02"
POINTS_IN_A_BLOCK, COMMANDS_IN_A_BLOCK = 50, 150  # of an emulator
_CARRIED_AS: dict[CommandKind, ValueType] = {"single": "boolean", "double": "dbpos", "setpoint": "float"}


def _as_list(given: object) -> object:
    return given if isinstance(given, list | tuple) else [given]


Place = Annotated[
    tuple[Annotated[int, Field(ge=0, lt=MOST_ENTRIES)], ...],
    Field(min_length=1, max_length=MAX_DEPTH),
    BeforeValidator(_as_list, json_schema_input_type=int | list[int]),
]
VisibleString = Annotated[str, Field(pattern=r"^[ -~]{1,129}$")]


def _key(block: str, entry: Position) -> int:
    return int.from_bytes(f"{block}{entry}".encode(), "big")


class ControlBlock(Settings):
    gocb_ref: VisibleString
    """Its reference, such as IED1LD0/LLN0$GO$gcb1, by which its frames are known."""
    entries: int = Field(ge=1, le=MOST_ENTRIES)
    """How many entries its data set has."""
    conf_rev: int = Field(1, ge=0, lt=2**32)
    """The revision of its data set. A frame with another is rejected."""
    address: str | None = None
    """The multicast address to which it is published. Without one, a subscriber takes all multicast."""
    app_id: int = Field(1, ge=0, le=0xFFFF)
    """The APPID of the frames that the bench publishes."""
    dat_set: VisibleString | None = None
    """The data set's name in those frames. By default it is the reference without `$GO`."""
    go_id: VisibleString | None = None
    """The goID of those frames. By default it is the reference."""
    vlan: int | None = Field(None, ge=0, le=4094)
    """With this, the frames that the bench publishes are tagged."""
    priority: int = Field(4, ge=0, le=7)
    """The priority in a tagged frame."""
    min_time_ms: int = Field(4, ge=1, le=500)
    """The wait before a state's first repeat. Each further wait is twice as long."""
    max_time_ms: int = Field(1000, ge=1, le=60_000)
    """The longest wait between repeats."""

    @field_validator("address")
    @classmethod
    def _is_multicast(cls, address: str | None) -> str | None:
        if address is not None and not re.fullmatch(r"(?i)[\da-f][13579bdf]([:-][\da-f]{2}){5}", address):
            raise ValueError(f"{address!r} is no multicast address; write it like {USUAL_ADDRESS}")
        return address

    @property
    def destination(self) -> bytes:
        return bytes.fromhex(re.sub("[:-]", "", self.address or USUAL_ADDRESS))


class GoosePoint(MappedPoint):
    block: Name
    """The control block that carries it."""
    entry: Place
    """Its position in the data set, counted from 0. [2, 0] is the first member of the third entry."""
    type: ValueType = "float"
    """The type of its value."""
    quality: Place | None = None
    """The position of its quality, if it has one."""
    time: Place | None = None
    """The position of its stamp. Without one, it has the time of the message."""

    @cached_property
    def key(self) -> int:
        return _key(self.block, self.entry)

    @property
    def is_status(self) -> bool:
        return self.type in ("boolean", "dbpos")

    @property
    def counts(self) -> tuple[float, float, float] | None:
        return (*LIMITS[self.type], 1) if self.type in LIMITS else None

    @property
    def has_double_precision(self) -> bool:
        return self.type == "float64"


class GooseCommand(MappedCommand):
    block: Name
    """The control block in which the bench publishes it."""
    entry: Place
    """Its position in the data set, counted from 0."""
    quality: Place | None = None
    """The position of its quality, if it has one."""
    time: Place | None = None
    """The position of its stamp, if it has one."""
    initial: float | None = None
    """What it holds until it is first written: by default false, an intermediate Dbpos, or NaN for a setpoint."""
    echo: Name | None = None
    """The point in which the device shows the value that it has taken."""

    @model_validator(mode="after")
    def _can_hold_its_initial(self) -> Self:
        try:
            self.check_fits(self.initial or 0)
        except ValueError as error:
            raise wrong("initial", str(error)) from None
        return self

    @property
    def key(self) -> int:
        return _key(self.block, self.entry)

    @property
    def at_rest(self) -> float:
        if self.initial is not None:
            return self.initial
        return 0.0 if self.type == "single" else math.nan

    @property
    def as_point(self) -> GoosePoint:
        """The command as a member of its data set."""
        kind = _CARRIED_AS[self.type]
        return GoosePoint(block=self.block, entry=self.entry, type=kind, quality=self.quality, time=self.time)


class GooseMap(PointMap):
    rate_hz: float = Field(200.0, ge=1e-5, le=200)
    """How many rows are made each second. A trip is timed by its row."""
    blocks: Mapping[Name, ControlBlock] = Field(min_length=1)
    """The control blocks, each under a name of your choice."""
    points: Mapping[Name, GoosePoint] = Field(min_length=1, max_length=MAX_CHANNELS)
    """The values that are read, each under the name of its channel."""
    commands: Mapping[Name, GooseCommand] = Field({}, max_length=MAX_COMMANDS)
    """The values that the bench publishes, each under a name of your choice."""

    @model_validator(mode="after")
    def _fits_its_blocks(self) -> Self:
        for reference, count in Counter(block.gocb_ref for block in self.blocks.values()).items():
            if count > 1:
                raise wrong("blocks", f"{count} blocks have the gocb_ref {reference}")
        self._check_positions("points", self.points)
        self._check_positions("commands", {name: command.as_point for name, command in self.commands.items()})
        for name, command in self.commands.items():
            if command.block in self.device_blocks:
                raise wrong("commands", f"{name}: the device publishes {command.block}; commands need their own block")
            if command.echo is not None and command.echo not in self.points:
                raise wrong("commands", f"{name}: echo: {unknown('point', command.echo, self.points)}")
        return self

    def _check_positions(self, part: str, points: Mapping[str, GoosePoint]) -> None:
        roles: dict[tuple[str, Position], str] = {}
        for name, point in points.items():
            if point.block not in self.blocks:
                raise wrong(part, f"{name}: {unknown('block', point.block, self.blocks)}")
            entries = self.blocks[point.block].entries
            for role, position in (("value", point.entry), ("quality", point.quality), ("time", point.time)):
                if position is None:
                    continue
                if position[0] >= entries:
                    raise wrong(part, f"{name}: the entries of {point.block} are counted from 0 to {entries - 1}")
                claims = {position[:depth]: "structure" for depth in range(1, len(position))} | {position: role}
                for place, claim in claims.items():
                    if (other := roles.setdefault((point.block, place), claim)) != claim:
                        raise wrong(part, f"{name}: {list(place)} cannot be both a {other} and a {claim}")

    @cached_property
    def device_blocks(self) -> dict[str, list[GoosePoint]]:
        """The points of each block that the device publishes."""
        return _by_block(list(self.points.values()))

    @cached_property
    def command_blocks(self) -> dict[str, list[GoosePoint]]:
        """The members of each block that commands the device."""
        return _by_block([command.as_point for command in self.commands.values()])

    @classmethod
    def address_of_point(cls, place: int) -> dict[str, Any]:
        block, entry = divmod(place, POINTS_IN_A_BLOCK)
        return {"block": f"readings{block + 1}", "entry": [entry, 0], "quality": [entry, 1], "time": [entry, 2]}

    @classmethod
    def address_of_command(cls, place: int) -> dict[str, Any]:
        block, entry = divmod(place, COMMANDS_IN_A_BLOCK)
        return {"block": f"commands{block + 1}", "entry": entry}

    @classmethod
    def completed(cls, layout: dict[str, Any]) -> dict[str, Any]:
        blocks: dict[str, Any] = {}
        for part, address, first_id in (("points", USUAL_ADDRESS, 1), ("commands", COMMANDS_ADDRESS, 0x1001)):
            sizes = Counter(member["block"] for member in layout.get(part, {}).values())
            for app_id, (name, entries) in enumerate(sizes.items(), first_id):
                reference = f"GridbenchLD0/LLN0$GO${name}"
                blocks[name] = {"gocb_ref": reference, "entries": entries, "address": address, "app_id": app_id}
        return {"blocks": blocks} | layout


def _by_block(points: list[GoosePoint]) -> dict[str, list[GoosePoint]]:
    blocks: dict[str, list[GoosePoint]] = {}
    for point in points:
        blocks.setdefault(point.block, []).append(point)
    return blocks
