"""Modbus register maps. An address is the one on the wire, counted from 0, together with its table."""

import math
import struct
from collections.abc import Iterable
from functools import cached_property
from typing import Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from gridbench.core.labels import ABSENT, as_label
from gridbench.core.settings import Name, Rate, Settings, wrong
from gridbench.core.streams import MAX_CHANNELS, Channel

Table = Literal["input", "holding", "coil", "discrete"]
Order = Literal["ABCD", "CDAB", "BADC", "DCBA"]
Registers = dict[tuple[Table, int], int]

BIT_TABLES = ("coil", "discrete")
MAX_READ_REGISTERS = 125
MAX_READ_BITS = 2000
LARGEST_POWER = 10  # of a scale factor; SunSpec sends -32768 for none
LARGEST_SINGLE = 3.4028235e38
_FORMATS = {"int16": "h", "int32": "i", "int64": "q", "float32": "f", "float64": "d"}
_FORMATS |= {"uint16": "H", "uint32": "I", "uint64": "Q"}


class Point(Settings):
    """One value in a device's registers."""

    address: int = Field(ge=0, le=65535)
    """Its address on the wire, counted from 0. What a meter's manual calls 40001 is `holding` 0."""
    table: Table = "input"
    """The Modbus table that holds it."""
    type: Literal["int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"] = "uint16"
    """The type of its number."""
    order: Order = "ABCD"
    """A is the most significant byte. CDAB swaps the words, BADC the bytes in each word, DCBA both."""
    scale: float = Field(1.0, gt=0)
    """The reading is the register's number times this."""
    scale_factor: int | None = Field(None, ge=0, le=65535)
    """As in SunSpec, the address of an int16 in the same table: the value is multiplied by ten to its power."""
    unit: str = ""
    """The unit of the reading."""
    missing: int | float | None = None
    """The raw number that the device sends when it has no value, or its bits, such as 0x8000."""
    usual: tuple[float, float] | None = None
    """The range in which `gridbench doctor` expects the value."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.table in BIT_TABLES and self.type != "uint16":
            raise wrong("type", f"a {self.table} is one bit and takes no type")
        if self.address + self.size > 65536:
            raise wrong("address", "the value runs past the last address, 65535")
        if self.scale_factor is not None and (self.table in BIT_TABLES or self.span.size > MAX_READ_REGISTERS):
            raise wrong("scale_factor", "must be a register that one request can read together with the value")
        if self.missing is not None:
            self._as_raw(self.missing)
        return self

    def _as_raw(self, number: float) -> float:
        """Find what the registers decode to when they hold this number. Manuals also give it as bits, in hex."""
        bits = 16 * self.size
        if self.is_float:
            if abs(number) > LARGEST_SINGLE:
                raise wrong("missing", "a float that large is never passed to a detector, so leave `missing` out")
            return self._struct.unpack(self._struct.pack(number))[0]
        if self.table in BIT_TABLES or number != int(number) or not -(2 ** (bits - 1)) <= number < 2**bits:
            raise wrong("missing", f"{number} does not fit a {self.table if self.table in BIT_TABLES else self.type}")
        return self._struct.unpack((int(number) % 2**bits).to_bytes(bits // 8))[0]

    @cached_property
    def _missing(self) -> list[float]:
        """The raw numbers that mean no value. The first is the one that is sent for that."""
        given = [] if self.missing is None else [self._as_raw(self.missing)]
        return given if self.scale_factor is None else [*given, *self.not_implemented]

    @property
    def not_implemented(self) -> list[int]:
        """SunSpec's mark for this type: the lowest signed number, or the highest unsigned one. Its floats use NaN."""
        if self.is_float or self.table in BIT_TABLES:
            return []
        low, high = self._counts
        return [low or high]

    @property
    def span(self) -> "Read":
        """The registers that must be read at once. A scale factor changes together with its value."""
        if self.scale_factor is None:
            return Read(self.table, self.address, self.size)
        first = min(self.address, self.scale_factor)
        return Read(self.table, first, max(self.address + self.size, self.scale_factor + 1) - first)

    def as_scaled(self, registers: Registers) -> "Point | None":
        """With its scale factor as it stands there. None if that is missing."""
        if self.scale_factor is None:
            return self
        word = registers.get((self.table, self.scale_factor))
        power = None if word is None else int.from_bytes(word.to_bytes(2), signed=True)
        if power is None or abs(power) > LARGEST_POWER:
            return None
        return self.model_copy(update={"scale": self.scale * 10.0**power, "scale_factor": None})

    @cached_property
    def _struct(self) -> struct.Struct:
        return struct.Struct(">" + _FORMATS[self.type])

    @cached_property
    def size(self) -> int:
        return self._struct.size // 2

    @cached_property
    def keys(self) -> list[tuple[Table, int]]:
        """The point's registers, most significant first."""
        keys = [(self.table, self.address + offset) for offset in range(self.size)]
        return keys[::-1] if self.order in ("CDAB", "DCBA") else keys

    @cached_property
    def _words(self) -> struct.Struct:
        return struct.Struct(f"{'<' if self.order in ('BADC', 'DCBA') else '>'}{self.size}H")

    @property
    def is_float(self) -> bool:
        return self.type.startswith("float")

    def raw(self, registers: Registers) -> float | None:
        """The unscaled number, or None if its registers were not read."""
        try:
            return self._struct.unpack(self._words.pack(*[registers[key] for key in self.keys]))[0]
        except KeyError:
            return None

    def is_marked_missing(self, registers: Registers) -> bool:
        """Whether the device says that it has no such reading, by the point's mark or by its scale factor's."""
        has_no_scale = self.scale_factor is not None and registers.get((self.table, self.scale_factor)) == 0x8000
        return has_no_scale or self.raw(registers) in self._missing

    def decode(self, registers: Registers) -> float:
        raw, scaled = self.raw(registers), self.as_scaled(registers)
        if raw is None or scaled is None or raw in self._missing or math.isinf(raw):
            return math.nan
        return raw / (1 / scaled.scale)

    def encode_raw(self, raw: float) -> Registers:
        return dict(zip(self.keys, self._words.unpack(self._struct.pack(raw)), strict=True))

    def encode(self, value: float) -> Registers | None:
        """The registers that carry a value, or None if this point has no way to say "missing"."""
        if self.is_float:
            return self.encode_raw(value / self.scale)
        if math.isnan(value):
            return self.encode_raw(self._missing[0]) if self._missing else None
        low, high = self._counts
        return self.encode_raw(min(max(round(value / self.scale), low), high))

    def as_write(self, value: float) -> tuple[int, list[int]]:
        """The address and the words that set it."""
        return self.address, [word for _, word in sorted((self.encode(value) or {}).items())]

    @property
    def _counts(self) -> tuple[int, int]:
        span = 2 if self.table in BIT_TABLES else 2 ** (16 * self.size)
        return (0, span - 1) if self.type.startswith("u") else (-span // 2, span // 2 - 1)

    def channel(self, name: str) -> Channel:
        if self.scale_factor is not None:
            return Channel(name, self.unit)
        if self.is_float:
            return Channel(name, self.unit, single=self.type == "float32" and self.scale == 1)
        low, high = self._counts
        return Channel(name, self.unit, step=self.scale, limits=(low * self.scale, high * self.scale))


class Truth(Point):
    """The true state, as an index into `classes`. It never reaches a detector."""

    classes: tuple[Name, ...] = Field(min_length=1)
    """The true labels, in the order of their numbers."""
    age: Point | None = None
    """Seconds since the state began, so that delays count from the real onset."""


class Read(NamedTuple):
    table: Table
    address: int
    size: int

    def __str__(self) -> str:
        return f"{self.table} {self.address} to {self.address + self.size - 1}"


class Snapshot(NamedTuple):
    values: tuple[float, ...]
    time_ns: int | None
    label: str
    label_age_s: float


class RegisterMap(Settings):
    points: dict[Name, Point] = Field(min_length=1, max_length=MAX_CHANNELS)
    """The values that are read, each under the name of its channel."""
    rate_hz: Rate = 10.0
    """How often the device has a new sample."""
    nominal_hz: float | None = Field(None, gt=0)
    """The grid's nominal frequency."""
    sequence: Point | None = None
    """A counter that changes with each sample. With it, no sample is torn or read twice."""
    time: Point | None = None
    """The device's time since 1970, in seconds after scaling."""
    truth: Truth | None = None
    """The registers in which a simulator gives its true state."""
    commands: int | None = Field(None, ge=0, le=65500)
    """First holding register of the block that takes events."""
    actuators: dict[Name, Point] = {}  # noqa: RUF012 (pydantic copies it)
    """Holding registers that move the plant."""
    max_read: int = Field(MAX_READ_REGISTERS, ge=4, le=MAX_READ_REGISTERS)
    """The most registers in one request."""

    @field_validator("points")
    @classmethod
    def _with_sunspecs_marks(cls, points: dict[str, Point]) -> dict[str, Point]:
        """A scale factor shows that the device follows SunSpec, and so do its points that have none."""
        if all(point.scale_factor is None for point in points.values()):
            return points
        marked = {}
        for name, point in points.items():
            if point.missing is None and point.not_implemented:
                point = Point(**point.written(), missing=point.not_implemented[0])
            marked[name] = point
        return marked

    @model_validator(mode="after")
    def _apart(self) -> Self:
        if any(point.table != "holding" for point in self.actuators.values()):
            raise wrong("actuators", "an actuator needs `table: holding`")
        if any(point.scale_factor is not None for point in self.actuators.values()):
            raise wrong("actuators", "an actuator takes a fixed `scale`, and no `scale_factor`")
        owners: dict[tuple[Table, int], str] = {}
        truth = {"the truth": self.truth, "the truth's age": self.truth.age} if self.truth else {}
        for name, point in (self.points | truth).items():
            for table, address in point.keys if point else ():
                if owners.setdefault((table, address), name) != name:
                    raise wrong("points", f"{owners[table, address]} and {name} share {table} register {address}")
        return self

    def channels(self) -> tuple[Channel, ...]:
        return tuple(point.channel(name) for name, point in self.points.items())

    def all_points(self) -> list[Point]:
        extras = [self.sequence, self.time, self.truth, self.truth.age if self.truth else None]
        return [*self.points.values(), *filter(None, extras)]

    def reads(self, points: Iterable[Point]) -> list[Read]:
        """Requests that cover the points. Only neighbours merge, and no value is split."""
        reads: list[Read] = []
        for point in sorted(point.span for point in points):
            limit = MAX_READ_BITS if point.table in BIT_TABLES else self.max_read
            if reads and reads[-1].table == point.table and point.address <= reads[-1].address + reads[-1].size:
                size = max(reads[-1].size, point.address + point.size - reads[-1].address)
                if size <= limit:
                    reads[-1] = reads[-1]._replace(size=size)
                    continue
            reads.append(point)
        return reads

    def decode(self, registers: Registers) -> Snapshot:
        values = tuple(point.decode(registers) for point in self.points.values())
        time_ns, label, age_s = None, ABSENT, 0.0
        if self.time and (raw := self.time.raw(registers)) is not None and 0 <= raw * self.time.scale < 4e9:
            time_ns = round(raw * (self.time.scale * 1e6)) * 1000
        if self.truth and (index := self.truth.raw(registers)) in range(len(self.truth.classes)):
            label = as_label(self.truth.classes[int(index or 0)])
            if self.truth.age and 0 <= (age := self.truth.age.decode(registers)) < 1e9:
                age_s = age
        return Snapshot(values, time_ns, label, age_s)
