"""The members of a data set: values, qualities and times, in structures of any shape."""

import math
import struct
from collections.abc import Mapping
from typing import Literal

from gridbench.core.clock import SECOND_NS
from gridbench.wire.goose import ber
from gridbench.wire.goose.ber import BadEncoding, Element
from gridbench.wire.points.maps import LARGEST_FLOAT32
from gridbench.wire.points.records import DOUBTFUL, GOOD, INVALID, STALE, SUBSTITUTED, TEST

ValueType = Literal["boolean", "dbpos", "integer", "unsigned", "float", "float64"]
Position = tuple[int, ...]  # the entry, and then the member of each structure, all counted from 0
Members = dict[Position, Element]  # a structure has no content here, since its members follow it

ARRAY, STRUCTURE, BOOLEAN, BITS, INTEGER, UNSIGNED, FLOAT, UTC_TIME = 0xA1, 0xA2, 0x83, 0x84, 0x85, 0x86, 0x87, 0x91
MAX_DEPTH = 12
LIMITS = {"boolean": (0, 1), "dbpos": (0, 1), "integer": (-(2**31), 2**31 - 1), "unsigned": (0, 2**32 - 1)}
# A bit string begins with the count of its unused bits, and a float with the width of its exponent.
TWO_BITS, THIRTEEN_BITS, SINGLE, DOUBLE = b"\x06", b"\x03", b"\x08", b"\x0b"
BETWEEN, OFF, ON = 0x00, 0x40, 0x80  # of a Dbpos
# The bits of a quality.
VALIDITY, NOT_VALID, QUESTIONABLE, OLD_DATA, INACCURATE, OTHER_DETAILS = 0xC000, 0x4000, 0xC000, 0x0100, 0x0040, 0x3EC0
BY_HAND, TESTING, BLOCKED = 0x0020, 0x0010, 0x0008
CLOCK_FAILURE, GOOD_TO_A_MILLISECOND = 0x40, 0x0A  # of a time's last byte
FRACTIONS = 2**24


def members_of(data: bytes, within: Position = ()) -> Members:
    """Decode a data set. Raises BadEncoding."""
    if len(within) >= MAX_DEPTH:
        raise BadEncoding("its structures are nested too deeply")
    members: Members = {}
    for index, element in enumerate(ber.elements(data)):
        position = (*within, index)
        if element.tag in (ARRAY, STRUCTURE):
            members[position] = Element(element.tag, b"")
            members |= members_of(element.content, position)
        else:
            members[position] = element
    return members


def data_of(members: Mapping[Position, Element], within: Position = ()) -> bytes:
    parts: list[bytes] = []
    while element := members.get(position := (*within, len(parts))):
        content = data_of(members, position) if element.tag in (ARRAY, STRUCTURE) else element.content
        parts.append(ber.encoded(element.tag, content))
    return b"".join(parts)


def type_of(element: Element | None) -> ValueType | Literal["quality", "time", "other"]:
    if element is None:
        return "other"
    tag, size, first = element.tag, len(element.content), element.content[:1]
    if tag == FLOAT and size in (5, 9):
        return "float" if size == 5 else "float64"
    if tag == BITS and (size, first) == (2, TWO_BITS):
        return "dbpos"
    if tag == BITS and size == 3 and first <= THIRTEEN_BITS:  # some devices send 14 or 16 bits
        return "quality"
    if tag in (INTEGER, UNSIGNED) and 1 <= size <= 9:
        return "integer" if tag == INTEGER else "unsigned"
    if (tag, size) == (UTC_TIME, 8):
        return "time"
    return "boolean" if (tag, size) == (BOOLEAN, 1) else "other"


def decode_value(kind: ValueType, content: bytes) -> float:
    """Return NaN for a Dbpos that is neither on nor off."""
    match kind:
        case "boolean":
            return 1.0 if content[0] else 0.0
        case "dbpos":
            return {OFF: 0.0, ON: 1.0}.get(content[1] & (OFF | ON), math.nan)
        case "integer" | "unsigned":
            return float(int.from_bytes(content, "big", signed=kind == "integer"))
    return float(struct.unpack(">f" if kind == "float" else ">d", content[1:])[0])


def encode_value(kind: ValueType, value: float) -> Element:
    """Encode the nearest value that the type has. NaN is an intermediate Dbpos, and 0 in a boolean or an integer."""
    if kind == "float64":
        return Element(FLOAT, DOUBLE + struct.pack(">d", value))
    if kind == "float":
        value = math.copysign(LARGEST_FLOAT32, value) if abs(value) > LARGEST_FLOAT32 else value
        return Element(FLOAT, SINGLE + struct.pack(">f", value))
    least, most = LIMITS[kind]
    count = 0 if math.isnan(value) else round(min(max(value, least), most))
    if kind == "boolean":
        return Element(BOOLEAN, b"\xff" if count else b"\x00")
    if kind == "dbpos":
        return Element(BITS, TWO_BITS + bytes([BETWEEN if math.isnan(value) else (OFF, ON)[count]]))
    return Element(INTEGER if kind == "integer" else UNSIGNED, ber.integer(count))


def decode_quality(content: bytes) -> int:
    bits, quality = int.from_bytes(content[1:], "big"), GOOD
    if bits & VALIDITY not in (0, QUESTIONABLE):
        quality |= INVALID
    if bits & VALIDITY == QUESTIONABLE and (bits & OTHER_DETAILS or not bits & OLD_DATA):
        quality |= DOUBTFUL
    for theirs, ours in ((OLD_DATA | BLOCKED, STALE), (BY_HAND, SUBSTITUTED), (TESTING, TEST)):
        if bits & theirs:
            quality |= ours
    return quality


def encode_quality(quality: int) -> Element:
    bits = 0
    for ours, theirs in ((STALE, OLD_DATA), (DOUBTFUL, INACCURATE), (SUBSTITUTED, BY_HAND), (TEST, TESTING)):
        if quality & ours:
            bits |= theirs
    if quality & INVALID:
        bits |= NOT_VALID
    elif quality & (STALE | DOUBTFUL):
        bits |= QUESTIONABLE
    return Element(BITS, THIRTEEN_BITS + bits.to_bytes(2, "big"))


def decode_time(content: bytes) -> int:
    """Return nanoseconds since 1970, to the nearest microsecond."""
    return (int.from_bytes(content[:7], "big") * 1_000_000 + FRACTIONS // 2) // FRACTIONS * 1000


def decode_stamp(content: bytes) -> int | None:
    """Return None for a time that was never set, or whose clock has failed."""
    return None if content[7] & CLOCK_FAILURE else decode_time(content) or None


def encode_time(time_ns: int | None) -> Element:
    fractions = ((time_ns or 0) * FRACTIONS + SECOND_NS // 2) // SECOND_NS
    return Element(UTC_TIME, min(max(fractions, 0), 2**56 - 1).to_bytes(7, "big") + bytes([GOOD_TO_A_MILLISECOND]))
