"""The messages of IEC 104: measurements, statuses and commands.

type  count, and 0x80 for a run of addresses  cause  originator  common address (2 bytes)  objects
"""

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import tzinfo
from functools import lru_cache
from typing import Literal, NamedTuple

from gridbench.wire.iec104 import stamps
from gridbench.wire.iec104.apci import LONGEST_ASDU
from gridbench.wire.points.maps import LARGEST_FLOAT32
from gridbench.wire.points.records import (
    DOUBTFUL,
    INVALID,
    STALE,
    SUBSTITUTED,
    TEST,
    CommandKind,
    Update,
    UpdateColumns,
    Updates,
    mapped_once,
)

PointType = Literal["float", "scaled", "normalised", "single", "double"]

END_OF_INITIALISATION, INTERROGATION, CLOCK = 70, 100, 103
SPONTANEOUS, ACTIVATE, CONFIRM, DEACTIVATE, DEACTIVATED, TERMINATE, INTERROGATED = 3, 6, 7, 8, 9, 10, 20
UNKNOWN_TYPE, UNKNOWN_CAUSE, UNKNOWN_STATION, UNKNOWN_ADDRESS = 44, 45, 46, 47
UNKNOWN = {
    UNKNOWN_TYPE: "type of message",
    UNKNOWN_CAUSE: "cause",
    UNKNOWN_STATION: "common address",
    UNKNOWN_ADDRESS: "address",
}
EVERY_STATION, WHOLE_STATION = 0xFFFF, 20
ADDRESS_BYTES, FULL_SCALE = 3, 2**15
_NEGATIVE, _TESTING, _RUN, _SELECT = 0x40, 0x80, 0x80, 0x80
_HEADER = struct.Struct("<4BH")
_ADDRESS = struct.Struct("<I")  # of which the first three bytes are sent
_QUALITY_BITS = {0x80: INVALID, 0x40: STALE, 0x10: STALE, 0x20: SUBSTITUTED, 0x01: DOUBTFUL}
_QUALITIES = [sum({ours for bit, ours in _QUALITY_BITS.items() if byte & bit}) for byte in range(256)]
_BITS_OF = {INVALID: 0x80, STALE: 0x40, SUBSTITUTED: 0x20, DOUBTFUL: 0x01}
_QUALITY_BYTES = [sum(bit for ours, bit in _BITS_OF.items() if quality & ours) for quality in range(32)]


class Asdu(NamedTuple):
    type_id: int
    cause: int
    station: int  # the common address
    body: bytes
    objects: int = 1
    is_run: bool = False
    is_negative: bool = False
    is_test: bool = False
    originator: int = 0

    @classmethod
    def decode(cls, raw: bytes) -> "Asdu":
        """Raises ValueError, as all that reads an ASDU does."""
        if len(raw) < _HEADER.size + ADDRESS_BYTES:
            raise ValueError
        type_id, count, cause, originator, station = _HEADER.unpack_from(raw)
        if type_id == INTERROGATION and len(raw) != _HEADER.size + ADDRESS_BYTES + 1:
            raise ValueError
        flags = bool(count & _RUN), bool(cause & _NEGATIVE), bool(cause & _TESTING)
        return cls(type_id, cause & 0x3F, station, raw[_HEADER.size :], count & 0x7F, *flags, originator)

    def encode(self) -> bytes:
        cause = self.cause | (_NEGATIVE if self.is_negative else 0) | (_TESTING if self.is_test else 0)
        count = self.objects | (_RUN if self.is_run else 0)
        return _HEADER.pack(self.type_id, count, cause, self.originator, self.station) + self.body

    @property
    def address(self) -> int:
        """Of its first object."""
        return int.from_bytes(self.body[:ADDRESS_BYTES], "little")

    def reply(self, cause: int, is_negative: bool = False) -> bytes:
        return self._replace(cause=cause, is_negative=is_negative).encode()


def shape_of(raw: bytes) -> tuple[bytes, int] | None:
    """What messages of points must share to be read as one. None for any other message, and for a run of addresses."""
    is_list_of_points = len(raw) > _HEADER.size and raw[0] in _MONITORED and not raw[1] & _RUN
    return (raw[: _HEADER.size], len(raw)) if is_list_of_points else None


def joined(alike: Sequence[bytes]) -> Asdu:
    """Read messages of one shape as one, which takes far less time than each alone."""
    first = Asdu.decode(alike[0])
    return first._replace(objects=first.objects * len(alike), body=b"".join([raw[_HEADER.size :] for raw in alike]))


def interrogation(station: int) -> bytes:
    return Asdu(INTERROGATION, ACTIVATE, station, bytes([0, 0, 0, WHOLE_STATION])).encode()


def _status(byte: int) -> tuple[float, int]:
    return float(byte & 1), _QUALITIES[byte & 0xF0]


def _double_status(byte: int) -> tuple[float, int]:
    """A switch that is on its way, or shows both states, has no valid position."""
    return float(byte & 3 == 2), _QUALITIES[byte & 0xF0] | (INVALID if byte & 3 in (0, 3) else 0)


def _whole(value: float, quality: int) -> tuple[int, int]:
    count = round(min(max(value, -FULL_SCALE), FULL_SCALE - 1))
    return count, _QUALITY_BYTES[quality | (DOUBTFUL if abs(count - value) > 1 else 0)]


class _Element(NamedTuple):
    plain: int  # its types, without a stamp and with one
    stamped: int
    layout: str
    read: Callable[..., tuple[float, int]]
    write: Callable[[float, int], tuple[float, ...]]


_ELEMENTS: dict[PointType, _Element] = {
    "float": _Element(
        13,
        36,
        "fB",
        lambda value, byte: (value, _QUALITIES[byte] if math.isfinite(value) else INVALID),
        lambda value, quality: (min(max(value, -LARGEST_FLOAT32), LARGEST_FLOAT32), _QUALITY_BYTES[quality]),
    ),
    "scaled": _Element(11, 35, "hB", lambda count, byte: (float(count), _QUALITIES[byte]), _whole),
    "normalised": _Element(
        9,
        34,
        "hB",
        lambda count, byte: (count / FULL_SCALE, _QUALITIES[byte]),
        lambda value, quality: _whole(value * FULL_SCALE, quality),
    ),
    "single": _Element(
        1, 30, "B", _status, lambda value, quality: (int(value >= 0.5) | _QUALITY_BYTES[quality] & 0xF0,)
    ),
    "double": _Element(
        3,
        31,
        "B",
        _double_status,
        lambda value, quality: ((2 if value >= 0.5 else 1) | _QUALITY_BYTES[quality] & 0xF0,),
    ),
}
_MONITORED = {
    type_id: (kind, element, stamp_bytes)
    for kind, element in _ELEMENTS.items()
    for type_id, stamp_bytes in ((element.plain, 0), (element.stamped, stamps.SIZE))
}


@lru_cache(maxsize=256)
def _objects_layout(one: str, count: int) -> struct.Struct:
    return struct.Struct("<" + one * count)


def _are_plain_floats(kind: PointType, values: Sequence[float]) -> bool:
    """Whether they are on the wire just as they are."""
    return kind == "float" and sum(map(abs, values)) < LARGEST_FLOAT32


def updates_in(asdu: Asdu, zone: tzinfo) -> Updates | None:
    """None if it is of another type."""
    if asdu.type_id not in _MONITORED:
        return None
    kind, element, stamp_bytes = _MONITORED[asdu.type_id]
    codes, body = ("", asdu.body[ADDRESS_BYTES:]) if asdu.is_run else ("HB", asdu.body)
    layout = _objects_layout(f"{codes}{element.layout}{stamp_bytes}s", asdu.objects)
    if len(body) != layout.size:
        raise ValueError
    fields, width = layout.unpack(body), len(codes) + len(element.layout) + 1
    *columns, raw_stamps = [fields[place::width] for place in range(width)]
    keys: Sequence[int]
    if asdu.is_run:
        keys = range(asdu.address, asdu.address + asdu.objects)
    else:
        lows, highs, *columns = columns
        keys = [low | high << 16 for low, high in zip(lows, highs, strict=True)] if any(highs) else lows
    values: Sequence[float]
    if _are_plain_floats(kind, columns[0]):
        values, qualities = columns[0], mapped_once(_QUALITIES.__getitem__, columns[1])
    else:
        read = list(map(element.read, *columns))
        values, qualities = [value for value, _ in read], [quality for _, quality in read]
    if asdu.is_test:
        qualities = [quality | TEST for quality in qualities]
    times_ns = mapped_once(lambda raw: stamps.decode(raw, zone) if raw else None, raw_stamps)
    return Updates(kind, UpdateColumns(keys, values, qualities, times_ns))


def asdus_of(kind: PointType, updates: Sequence[Update], template: Asdu, zone: tzinfo | None) -> Iterator[bytes]:
    """With stamps if there is a zone. It never sends a run of addresses, which some readers get wrong."""
    element, columns = _ELEMENTS[kind], UpdateColumns.of(updates)
    layout = struct.Struct(f"<3s{element.layout}{stamps.SIZE if zone else 0}s")
    written: Iterable[Iterable[float]]
    if _are_plain_floats(kind, columns.values):
        written = columns.values, mapped_once(_QUALITY_BYTES.__getitem__, columns.qualities)
    else:
        written = zip(*map(element.write, columns.values, columns.qualities), strict=True)
    raw_stamps = mapped_once(lambda time_ns: stamps.encode(time_ns, zone) if zone else b"", columns.times_ns)
    objects = b"".join(map(layout.pack, map(_ADDRESS.pack, columns.keys), *written, raw_stamps))
    most = min((LONGEST_ASDU - _HEADER.size) // layout.size, 127)
    empty = template._replace(type_id=element.stamped if zone else element.plain, body=b"")
    full_header = empty._replace(objects=most).encode()
    for first in range(0, len(columns), most):
        count = min(most, len(columns) - first)
        header = full_header if count == most else empty._replace(objects=count).encode()
        yield header + objects[first * layout.size : (first + count) * layout.size]


class ControlObject(NamedTuple):
    """A command as it is on the wire."""

    address: int
    kind: CommandKind
    value: float
    is_select: bool
    stamp: bytes = b""


_CONTROLS: dict[CommandKind, tuple[int, int]] = {"single": (45, 58), "double": (46, 59), "setpoint": (50, 63)}
CONTROL_TYPES = {type_id: kind for kind, type_ids in _CONTROLS.items() for type_id in type_ids}


def control_asdu(control: ControlObject, station: int, cause: int = ACTIVATE) -> Asdu:
    select = _SELECT if control.is_select else 0
    if control.kind == "setpoint":
        element = struct.pack("<fB", control.value, select)
    else:
        element = bytes([select | int(control.value) + (1 if control.kind == "double" else 0)])
    body = control.address.to_bytes(ADDRESS_BYTES, "little") + element + control.stamp
    return Asdu(_CONTROLS[control.kind][1 if control.stamp else 0], cause, station, body)


def control_in(asdu: Asdu) -> ControlObject:
    """A double command that is neither on nor off has the value NaN."""
    kind = CONTROL_TYPES[asdu.type_id]
    end = ADDRESS_BYTES + (5 if kind == "setpoint" else 1)
    if asdu.objects != 1 or len(asdu.body) != end + (stamps.SIZE if asdu.type_id == _CONTROLS[kind][1] else 0):
        raise ValueError
    last = asdu.body[end - 1]
    if kind == "setpoint":
        value = struct.unpack_from("<f", asdu.body, ADDRESS_BYTES)[0]
    else:
        value = float(last & 1) if kind == "single" else {1: 0.0, 2: 1.0}.get(last & 3, math.nan)
    return ControlObject(asdu.address, kind, value, bool(last & _SELECT), asdu.body[end:])
