"""The objects that carry a device's inputs, with their flags and times, to and from updates."""

import math
import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from gridbench.wire.dnp3.application import (
    COMMON_TIME,
    INDEXED_16,
    RANGE_16,
    ObjectRun,
    UnknownDnp3Object,
    runs_in,
)
from gridbench.wire.frames import Garbage
from gridbench.wire.points.records import (
    DOUBTFUL,
    GOOD,
    INVALID,
    STALE,
    SUBSTITUTED,
    TEST,
    Update,
    UpdateColumns,
    mapped_once,
)

NumberType = Literal["float", "float64", "int32", "int16"]
InputType = Literal[NumberType, "binary", "double_bit"]

MILLISECOND_NS = 1_000_000
TIME_BYTES = 6
LAST_TIME_NS = 2**63 - 1
INDEXES = 2**32  # a key is the index, plus this for each of the families before its own
ANALOG, BINARY, DOUBLE_BIT = range(3)
FAMILIES: dict[InputType, int] = {
    "float": ANALOG,
    "float64": ANALOG,
    "int32": ANALOG,
    "int16": ANALOG,
    "binary": BINARY,
    "double_bit": DOUBLE_BIT,
}
NUMBER_CODES: dict[InputType, str] = {"float": "f", "float64": "d", "int32": "i", "int16": "h"}
LARGEST: dict[InputType, float] = {"float": 3.4028234e38, "float64": math.inf, "int32": 2**31 - 1, "int16": 2**15 - 1}
INTEGERS = ("int32", "int16")
# By the type that is sent, the types of a map whose values it would cut.
CUTS: dict[str, tuple[InputType, ...]] = {
    "int16": ("int32", "float", "float64"),
    "int32": ("float", "float64"),
    "float": ("float64",),
}

ONLINE, RESTART, COMM_LOST, REMOTE_FORCED, LOCAL_FORCED, OVER_RANGE, REFERENCE_ERROR = (1 << bit for bit in range(7))
CHATTER, IS_ON, IS_OFF = 0x20, 0x80, 0x40  # of a status; only a double-bit one has the last
_INDEX_CODES = {0: "", 1: "B", 2: "H", 4: "I"}
_TIME_CODES = {"none": "0s", "absolute": "6s", "relative": "2s"}


class Variation(NamedTuple):
    group: int
    number: int
    kind: InputType
    has_flags: bool = True
    time: Literal["none", "absolute", "relative"] = "none"

    @property
    def is_event(self) -> bool:
        return self.group in EVENT_GROUPS

    @property
    def codes(self) -> str:
        """Its layout for `struct`. A status is in its flags, and a time that is absent has no bytes."""
        return ("B" if self.has_flags else "") + NUMBER_CODES.get(self.kind, "") + _TIME_CODES[self.time]


STATIC_GROUPS = {30: ANALOG, 1: BINARY, 3: DOUBLE_BIT}
EVENT_GROUPS = {32: ANALOG, 2: BINARY, 4: DOUBLE_BIT}
VARIATIONS = {
    (one.group, one.number): one
    for one in (
        Variation(1, 1, "binary", has_flags=False),
        Variation(1, 2, "binary"),
        Variation(2, 1, "binary"),
        Variation(2, 2, "binary", time="absolute"),
        Variation(2, 3, "binary", time="relative"),
        Variation(3, 1, "double_bit", has_flags=False),
        Variation(3, 2, "double_bit"),
        Variation(4, 1, "double_bit"),
        Variation(4, 2, "double_bit", time="absolute"),
        Variation(4, 3, "double_bit", time="relative"),
        Variation(30, 1, "int32"),
        Variation(30, 2, "int16"),
        Variation(30, 3, "int32", has_flags=False),
        Variation(30, 4, "int16", has_flags=False),
        Variation(30, 5, "float"),
        Variation(30, 6, "float64"),
        Variation(32, 1, "int32"),
        Variation(32, 2, "int16"),
        Variation(32, 3, "int32", time="absolute"),
        Variation(32, 4, "int16", time="absolute"),
        Variation(32, 5, "float"),
        Variation(32, 6, "float64"),
        Variation(32, 7, "float", time="absolute"),
        Variation(32, 8, "float64", time="absolute"),
    )
}
STATIC = {one.kind: one for one in VARIATIONS.values() if one.has_flags and not one.is_event}
STAMPED = {one.kind: one for one in VARIATIONS.values() if one.time == "absolute"}


class InputRun(NamedTuple):
    """Those of one header."""

    variation: Variation
    updates: Sequence[Update]


def key_of(kind: InputType, index: int) -> int:
    return FAMILIES[kind] * INDEXES + index


def _quality(flags: int, doubts: int) -> int:
    quality = GOOD if flags & (ONLINE | RESTART | COMM_LOST) == ONLINE else INVALID
    if flags & (REMOTE_FORCED | LOCAL_FORCED):
        quality |= SUBSTITUTED
    return quality | DOUBTFUL if flags & doubts else quality


def _flags(quality: int, doubt: int) -> int:
    """DNP3 has no test bit, so a test goes out as offline, on which nobody acts. Nor can it call a value stale."""
    flags = 0 if quality & (INVALID | TEST) else ONLINE
    if quality & SUBSTITUTED:
        flags |= REMOTE_FORCED
    return flags | doubt if quality & (DOUBTFUL | STALE) else flags


_ANALOG_QUALITIES = [_quality(flags, OVER_RANGE | REFERENCE_ERROR) for flags in range(256)]
_STATUS_QUALITIES = [_quality(flags, CHATTER) for flags in range(256)]
_ANALOG_FLAGS = [_flags(quality, REFERENCE_ERROR) for quality in range(2 * TEST)]
_STATUS_FLAGS = [_flags(quality, CHATTER) for quality in range(2 * TEST)]


def inputs_in(objects: bytes) -> Iterator[InputRun | Garbage]:
    """The inputs of a response. Its other objects are skipped, as far as their sizes are known."""
    common_ns, read = None, 0
    try:
        for run in runs_in(objects):
            variation = VARIATIONS.get((run.group, run.variation))
            if run.group == COMMON_TIME:
                common_ns = _decode_time(run.body[-TIME_BYTES:], 0)
            elif variation and run.length:
                yield InputRun(variation, _decode(run, variation, common_ns if variation.time == "relative" else 0))
            read = run.end
    except UnknownDnp3Object:
        yield Garbage("unknown_object", objects[read:])
    except ValueError:
        yield Garbage("bad_message", objects[read:])


def _decode(run: ObjectRun, variation: Variation, base_ns: int | None) -> Sequence[Update]:
    family, first = key_of(variation.kind, 0), run.first or 0
    if variation.kind in NUMBER_CODES or variation.has_flags:
        layout = f"<{_INDEX_CODES[run.index_bytes]}{variation.codes}"
        columns: list[Sequence[Any]] = list(zip(*struct.iter_unpack(layout, run.body), strict=True))
    elif run.index_bytes:
        raise ValueError("packed bits have no indexes")
    else:
        columns = [flags := _unpacked_flags(run, variation), [b""] * len(flags)]
    indexes = columns.pop(0) if run.index_bytes else range(first, first + len(columns[0]))
    raw_times = columns.pop()
    times_ns = mapped_once(lambda raw: _decode_time(raw, base_ns), raw_times)
    if variation.kind not in NUMBER_CODES:
        states = (_status(flags, variation.kind) for flags in columns[0])
        return [Update(family + index, *state, at) for index, state, at in zip(indexes, states, times_ns, strict=True)]
    values = columns.pop()
    qualities = mapped_once(_ANALOG_QUALITIES.__getitem__, columns[0]) if columns else [GOOD] * len(values)
    numbers = list(map(float, values)) if variation.kind in INTEGERS else values
    updates = UpdateColumns(indexes, numbers, qualities, times_ns)
    if math.isfinite(sum(values)):
        return updates
    return [one if math.isfinite(one.value) else one._replace(quality=one.quality | INVALID) for one in updates]


def _unpacked_flags(run: ObjectRun, variation: Variation) -> list[int]:
    width = 1 if variation.kind == "binary" else 2
    states = [byte >> shift & (1 << width) - 1 for byte in run.body for shift in range(0, 8, width)]
    return [ONLINE | state << 8 - width for state in states[: run.length]]


def _status(flags: int, kind: InputType) -> tuple[float, int]:
    value, quality = 1.0 if flags & IS_ON else 0.0, _STATUS_QUALITIES[flags]
    if kind == "double_bit" and flags & (IS_ON | IS_OFF) not in (IS_ON, IS_OFF):  # it is moving, or broken
        return value, quality | INVALID
    return value, quality


def _decode_time(raw: bytes, base_ns: int | None) -> int | None:
    """A device with no clock sends 0."""
    if base_ns is None:
        return None
    time_ns = base_ns + int.from_bytes(raw, "little") * MILLISECOND_NS
    return time_ns if 0 < time_ns <= LAST_TIME_NS else None


@lru_cache(maxsize=64)
def _encode_time(time_ns: int | None) -> bytes:
    milliseconds = ((time_ns or 0) + MILLISECOND_NS // 2) // MILLISECOND_NS
    return (milliseconds if 0 <= milliseconds < 256**TIME_BYTES else 0).to_bytes(TIME_BYTES, "little")


def header_bytes(variation: Variation) -> int:
    return 5 if variation.is_event else 7


def object_bytes(variation: Variation) -> int:
    return struct.calcsize(f"<{'H' if variation.is_event else ''}{variation.codes}")


def encode(variation: Variation, updates: Sequence[Update]) -> bytes:
    """One header and its objects. Static points must have consecutive indexes."""
    keys, values, qualities, times_ns = zip(*updates, strict=True)
    family = key_of(variation.kind, 0)
    columns: list[Sequence[object]] = []
    if variation.is_event:
        header = struct.pack("<BBBH", variation.group, variation.number, INDEXED_16, len(keys))
        columns.append([key - family for key in keys] if family else keys)
    else:
        header = struct.pack("<BBBHH", variation.group, variation.number, RANGE_16, keys[0] - family, keys[-1] - family)
    if variation.kind in NUMBER_CODES:
        flags, numbers = _fitted(mapped_once(_ANALOG_FLAGS.__getitem__, qualities), values, variation.kind)
        columns += [flags, numbers] if variation.has_flags else [numbers]
    else:
        off = IS_OFF if variation.kind == "double_bit" else 0
        columns.append([_STATUS_FLAGS[one.quality] | (IS_ON if one.value >= 0.5 else off) for one in updates])
    pack = struct.Struct(f"<{'H' if variation.is_event else ''}{variation.codes}").pack
    return header + b"".join(map(pack, *columns, mapped_once(_encode_time, times_ns)))


def fits(value: float, kind: InputType) -> bool:
    largest = LARGEST[kind]
    return math.isfinite(value) and -largest - 1 <= value <= largest


def _fitted(flags: list[int], values: Sequence[float], kind: InputType) -> tuple[list[int], Sequence[float]]:
    """A value that its type cannot hold goes out as the nearest that it can, with the flag that says so."""
    largest = LARGEST[kind]
    if not sum(map(abs, values)) < largest:
        values = list(values)
        for place, value in enumerate(values):
            if not math.isfinite(value):
                flags[place], values[place] = flags[place] & ~ONLINE, 0
            elif not fits(value, kind):
                flags[place], values[place] = flags[place] | OVER_RANGE, min(max(value, -largest - 1), largest)
    return flags, [round(value) for value in values] if kind in INTEGERS else values
