"""Structs of a fixed length with no framing, as real-time simulators send them. A map says where each field lies."""

import math
import struct
from collections.abc import Mapping
from functools import cached_property
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput, unknown
from gridbench.core.settings import Name, Rate, Settings, wrong
from gridbench.core.streams import MAX_CHANNELS, Channel
from gridbench.wire.frames import Garbage
from gridbench.wire.registers import LARGEST_SINGLE

ByteOrder = Literal["big", "little"]
FieldType = Literal["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
Numbers = dict[str, float]  # by field, as they are on the wire

MAX_LENGTH = 65_507  # of a UDP datagram
LATEST_S = 4e9
_CODES = {"int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I"}
_CODES |= {"int64": "q", "uint64": "Q", "float32": "f", "float64": "d"}
_ORDERS = {"big": ">", "little": "<"}


class StructField(Settings):
    type: FieldType
    """The type of its number."""
    offset: int | None = Field(None, ge=0, lt=MAX_LENGTH)
    """Its first byte, counted from 0. By default it follows the field before it."""
    scale: float = Field(1.0, ge=1e-30, le=1e30)
    """The reading is the field's number times this."""
    unit: str = ""
    """The unit of the reading."""
    constant: int | None = None
    """The number that a header's field always holds. Such a field is no channel."""
    usual: tuple[float, float] | None = None
    """The range in which `gridbench doctor` expects the value."""

    @model_validator(mode="after")
    def _holds_its_constant(self) -> Self:
        if self.constant is not None and not self.limits[0] <= self.constant <= self.limits[1]:
            raise wrong("constant", f"{self.constant} does not fit a {self.type}")
        return self

    @property
    def size(self) -> int:
        return struct.calcsize(">" + _CODES[self.type])

    @property
    def is_float(self) -> bool:
        return self.type.startswith("float")

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest number on the wire."""
        if self.is_float:
            largest = LARGEST_SINGLE if self.type == "float32" else math.inf
            return -largest, largest
        span = 2 ** (8 * self.size)
        return (0, span - 1) if self.type.startswith("u") else (-span // 2, span // 2 - 1)

    def value_of(self, number: float) -> float:
        return math.nan if math.isinf(number) else number / (1 / self.scale)

    def number_of(self, value: float) -> float:
        """The nearest number that the field can carry. Only a float has one for a missing value, and the rest NaN."""
        if math.isnan(value):
            return value
        low, high = self.limits
        number = min(max(value / self.scale, low), high)
        return number if self.is_float else min(round(number), high)

    def check_fits(self, value: float) -> None:
        if not math.isclose(self.value_of(self.number_of(value)), value, rel_tol=1e-12):
            low, high = (limit * self.scale for limit in self.limits)
            steps = "" if self.is_float else f" in steps of {self.scale:g}"
            raise BadInput(f"the field takes {low:.10g} to {high:.10g}{steps}, and not {value:.15g}")

    def channel(self, name: str) -> Channel:
        if self.is_float:
            return Channel(name, self.unit, single=self.type == "float32" and self.scale == 1)
        low, high = self.limits
        return Channel(name, self.unit, step=self.scale, limits=(low * self.scale, high * self.scale))


class SentField(StructField):
    initial: float | None = None
    """What the field holds until it is written. Each struct that is sent carries all its fields."""
    echo: Name | None = None
    """The channel in which the simulator shows the value that it has taken."""


class StructLayout(Settings):
    fields: Mapping[Name, StructField] = Field(min_length=1, max_length=MAX_CHANNELS)
    """The struct's fields, in order, each under its name."""
    align: Literal[1, 2, 4, 8] = 1
    """As in C, each field begins at a multiple of its size or of this, whichever is less."""
    length: int | None = Field(None, ge=1, le=MAX_LENGTH)
    """The struct's bytes. By default it ends after its last field and that one's padding."""
    counter: Name | None = None
    """The field that goes up by one with each struct."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        end, last = 0, ""
        for name in self._in_order:
            if self.offsets[name] < end:
                raise wrong("fields", f"{last} and {name} share byte {self.offsets[name]}")
            end, last = self.offsets[name] + self.fields[name].size, name
        room = min(self.size, MAX_LENGTH)
        if end > room:
            raise wrong("length", f"{last} needs {end:,} bytes, and the struct has room for {room:,}")
        if self.counter is not None and self.counter not in self.fields:
            raise wrong("counter", unknown("field", self.counter, self.fields))
        return self

    @cached_property
    def offsets(self) -> dict[str, int]:
        offsets, end = {}, 0
        for name, field in self.fields.items():
            offsets[name] = _rounded_up(end, min(field.size, self.align)) if field.offset is None else field.offset
            end = offsets[name] + field.size
        return offsets

    @cached_property
    def size(self) -> int:
        end = max(self.offsets[name] + field.size for name, field in self.fields.items())
        widest = max(field.size for field in self.fields.values())
        return self.length or _rounded_up(end, min(widest, self.align))

    @cached_property
    def constants(self) -> Numbers:
        return {name: field.constant for name, field in self.fields.items() if field.constant is not None}

    @cached_property
    def _in_order(self) -> list[str]:
        return sorted(self.fields, key=self.offsets.__getitem__)

    @cached_property
    def _format(self) -> str:
        codes, end = [], 0
        for name in self._in_order:
            codes.append(f"{self.offsets[name] - end}x{_CODES[self.fields[name].type]}")
            end = self.offsets[name] + self.fields[name].size
        return f"{''.join(codes)}{self.size - end}x"

    def unpack(self, raw: bytes, order: ByteOrder) -> Numbers:
        return dict(zip(self._in_order, struct.unpack(_ORDERS[order] + self._format, raw), strict=True))

    def checked(self, raw: bytes, order: ByteOrder) -> Numbers | Garbage:
        if len(raw) != self.size:
            return Garbage("wrong_size", raw)
        numbers = self.unpack(raw, order)
        if any(numbers[name] != constant for name, constant in self.constants.items()):
            return Garbage("wrong_constant", raw)
        return numbers

    def pack(self, numbers: Numbers, count: int, order: ByteOrder) -> bytes:
        """Make the struct that has this place in its series. The constants are filled in."""
        numbers = numbers | self.constants
        if self.counter:
            numbers[self.counter] = self._wrapped(count)
        return struct.pack(_ORDERS[order] + self._format, *(numbers[name] for name in self._in_order))

    def _wrapped(self, count: int) -> float:
        field = self.fields[str(self.counter)]
        low, high = field.limits
        return count if field.is_float else (count - low) % (high - low + 1) + low

    def counted(self, earlier: float, later: float) -> float:
        """How many structs lie between two values of the counter, which may have wrapped round."""
        field = self.fields[str(self.counter)]
        if field.is_float:
            return later - earlier
        span = 2 ** (8 * field.size)
        return (later - earlier + span // 2) % span - span // 2


class SentLayout(StructLayout):
    """The struct that goes to the simulator."""

    fields: Mapping[Name, SentField] = Field(min_length=1, max_length=MAX_CHANNELS)
    """The struct's fields, in order, each under its name."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for name, field in self.points.items():
            if field.initial is None:
                raise wrong("fields", f"{name} needs `initial`, since it is sent whenever another field is written")
            try:
                field.check_fits(field.initial)
            except BadInput as refusal:
                raise wrong("fields", f"the `initial` of {name}: {refusal}") from None
        return self

    @cached_property
    def points(self) -> dict[str, SentField]:
        """The fields that can be written."""
        return {name: field for name, field in self.fields.items() if name not in (self.counter, *self.constants)}

    @property
    def initial_values(self) -> dict[str, float]:
        return {name: field.initial or 0.0 for name, field in self.points.items()}

    def encode(self, values: Mapping[str, float], count: int, order: ByteOrder) -> bytes:
        return self.pack({name: field.number_of(values[name]) for name, field in self.points.items()}, count, order)

    def decode(self, raw: bytes, order: ByteOrder) -> dict[str, float] | Garbage:
        numbers = self.checked(raw, order)
        if isinstance(numbers, Garbage):
            return numbers
        values = {name: field.value_of(numbers[name]) for name, field in self.points.items()}
        return Garbage("bad_number", raw) if any(map(math.isnan, values.values())) else values


class PackedFrame(NamedTuple):
    values: tuple[float, ...]
    counter: float | None
    time_ns: int | None


class StructMap(StructLayout):
    byte_order: ByteOrder
    """The order of the bytes in each number."""
    rate_hz: Rate
    """How many structs the simulator sends in a second."""
    nominal_hz: float | None = Field(None, gt=0)
    """The grid's nominal frequency."""
    time: Name | None = None
    """The field with the simulator's time, in seconds after scaling."""
    time_since: Literal["epoch", "start"] = "epoch"
    """Whether that time counts from 1970, or from the start of the simulation."""
    send: SentLayout | None = None
    """The struct that the bench sends to the simulator."""

    @model_validator(mode="after")
    def _names_its_fields(self) -> Self:
        if self.time is not None and self.time not in self.fields:
            raise wrong("time", unknown("field", self.time, self.fields))
        if not self.readings:
            raise wrong("fields", "all of these are the counter, the time or constants, so there is no channel")
        for name, field in self.send.fields.items() if self.send else ():
            if field.echo is not None and field.echo not in self.readings:
                raise wrong("send", f"the `echo` of {name}: {unknown('channel', field.echo, self.readings)}")
        return self

    @cached_property
    def readings(self) -> dict[str, StructField]:
        """The fields that are channels."""
        others = {self.counter, self.time, *self.constants}
        return {name: field for name, field in self.fields.items() if name not in others}

    def channels(self) -> tuple[Channel, ...]:
        return tuple(field.channel(name) for name, field in self.readings.items())

    def decode(self, raw: bytes) -> PackedFrame | Garbage:
        numbers = self.checked(raw, self.byte_order)
        if isinstance(numbers, Garbage):
            return numbers
        counter = numbers[self.counter] if self.counter else None
        if counter is not None and not abs(counter) <= 2**64:
            return Garbage("bad_number", raw)
        time_ns = None
        if self.time:
            time_s = numbers[self.time] * self.fields[self.time].scale
            if not 0 <= time_s < LATEST_S:
                return Garbage("bad_time", raw)
            time_ns = round(time_s * 1e6) * 1000
        values = tuple(field.value_of(numbers[name]) for name, field in self.readings.items())
        return PackedFrame(values, counter, time_ns)

    def encode(self, values: Mapping[str, float], count: int, time_ns: int) -> bytes | None:
        """Return None if a value is missing whose field cannot say so."""
        if self.time:
            values = {**values, self.time: time_ns / SECOND_NS}
        numbers = self._numbers_of(values)
        return None if numbers is None else self.pack(numbers, count, self.byte_order)

    def rewrite(self, raw: bytes, values: Mapping[str, float], shift_ns: int) -> bytes | None:
        """Change these values and the time, and no other byte. Return None as `encode` does."""
        if self.time and shift_ns:
            time_s = self.fields[self.time].value_of(self.unpack(raw, self.byte_order)[self.time])
            values = {**values, self.time: time_s + shift_ns / SECOND_NS}
        numbers = self._numbers_of(values)
        if numbers is None:
            return None
        changed = bytearray(raw)
        for name, number in numbers.items():
            code = _ORDERS[self.byte_order] + _CODES[self.fields[name].type]
            struct.pack_into(code, changed, self.offsets[name], number)
        return bytes(changed)

    def _numbers_of(self, values: Mapping[str, float]) -> Numbers | None:
        if any(math.isnan(value) and not self.fields[name].is_float for name, value in values.items()):
            return None
        return {name: self.fields[name].number_of(value) for name, value in values.items()}


class StructCutter:
    """Cuts a stream of bytes into structs. Nothing but their length frames them."""

    def __init__(self, length: int) -> None:
        self._length = length
        self.rest = b""

    def feed(self, data: bytes) -> list[bytes]:
        data = self.rest + data
        end = len(data) - len(data) % self._length
        self.rest = data[end:]
        return [data[start : start + self._length] for start in range(0, end, self._length)]


def _rounded_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple
