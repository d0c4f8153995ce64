"""The application layer of DNP3: fragments, and the headers that divide their objects.

fragment: control | function | indications (2, only in a response) | header and objects | header and objects ...
header:   group | variation | qualifier | first and last index, or a count
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

FIRST, FINAL, ASKS_CONFIRM, IS_UNASKED, SEQUENCES = 0x80, 0x40, 0x20, 0x10, 16
WHOLE = FIRST | FINAL

CONFIRM, READ, WRITE, SELECT, OPERATE, DIRECT_OPERATE, DIRECT_OPERATE_UNANSWERED = range(7)
ENABLE_UNSOLICITED, DISABLE_UNSOLICITED = 20, 21
RESPONSE, UNSOLICITED = 129, 130
RESPONSE_HEAD_BYTES = 4

# The internal indications
RESTARTED, CLASS_1_WAITS, EVENTS_WAIT, OVERFLOWED = 0x8000, 0x0200, 0x0E00, 0x0008
UNKNOWN_FUNCTION, UNKNOWN_OBJECT, BAD_PARAMETER = 1, 2, 4
REFUSED = UNKNOWN_FUNCTION | UNKNOWN_OBJECT | BAD_PARAMETER

TIME, COMMON_TIME, CLASSES, INDICATIONS = 50, 51, 60, 80  # groups
CLASS_0, CLASS_1 = 1, 2  # variations
RANGE_16, ALL, INDEXED_8, INDEXED_16 = 0x01, 0x06, 0x17, 0x28  # qualifiers
CLEAR_RESTART = bytes([INDICATIONS, 1, 0, 7, 7, 0])

_INDEX_BYTES = {0: 0, 1: 1, 2: 2, 3: 4}
_RANGE_BYTES, _COUNT_BYTES = {0: 1, 1: 2, 2: 4}, {7: 1, 8: 2, 9: 4}
_PACKED_BITS = {(1, 1): 1, (3, 1): 2, (10, 1): 1, (12, 3): 1, (INDICATIONS, 1): 1}
_STRINGS = (110, 111, 112, 113)  # their variation is their length
_ANALOG_EVENT_BYTES, _COUNTER_EVENT_BYTES = (5, 3, 11, 9, 5, 9, 11, 15), (5, 3, 5, 3, 11, 9, 11, 9)
_OBJECT_BYTES: dict[int, tuple[int, ...]] = {  # by group, from variation 1 on
    **dict.fromkeys((1, 3, 10), (0, 1)),
    **dict.fromkeys((2, 4), (1, 7, 3)),
    **dict.fromkeys((11, 13), (1, 7)),
    **dict.fromkeys((22, 23), _COUNTER_EVENT_BYTES),
    **dict.fromkeys((32, 33, 42, 43), _ANALOG_EVENT_BYTES),
    **dict.fromkeys((40, 41), (5, 3, 5, 9)),
    12: (11, 11),
    20: (5, 3, 5, 3, 4, 2, 4, 2),
    21: (*_COUNTER_EVENT_BYTES, 4, 2, 4, 2),
    30: (5, 3, 4, 2, 5, 9),
    31: (5, 3, 11, 9, 4, 2, 5, 9),
    34: (2, 4, 4),
    TIME: (6, 10, 6, 11),
    COMMON_TIME: (6, 6),
    52: (2, 2),
    102: (1,),
    121: (7,),
    122: (7, 13),
}


class UnknownDnp3Object(ValueError):
    """An object whose size is not known, so that nothing after it can be found."""


class Fragment(NamedTuple):
    control: int
    function: int
    objects: bytes = b""
    indications: int = 0

    @property
    def sequence(self) -> int:
        return self.control % SEQUENCES

    def encode(self) -> bytes:
        indications = self.indications.to_bytes(2, "big") if self.function >= RESPONSE else b""
        return bytes([self.control, self.function]) + indications + self.objects

    @classmethod
    def decode(cls, raw: bytes) -> Self:
        """Raises ValueError."""
        control, function = raw[:2]
        if function < RESPONSE:
            return cls(control, function, raw[2:])
        if len(raw) < RESPONSE_HEAD_BYTES:
            raise ValueError("a response has indications")
        return cls(control, function, raw[RESPONSE_HEAD_BYTES:], int.from_bytes(raw[2:RESPONSE_HEAD_BYTES], "big"))

    def confirmation(self) -> "Fragment":
        return Fragment(WHOLE | self.control & IS_UNASKED | self.sequence, CONFIRM)

    def repeats(self, other: "Fragment | None") -> bool:
        """Whether it is a second try at the other. Its indications may have changed since."""
        return other is not None and self[:3] == other[:3]


class ObjectRun(NamedTuple):
    """One header, with its objects."""

    group: int
    variation: int
    first: int | None  # the first index of a range
    length: int | None  # how many objects; None for all that there are
    index_bytes: int  # before each object
    body: bytes
    end: int  # its place in the fragment's objects


def header_for_all(group: int, variation: int) -> bytes:
    return bytes([group, variation, ALL])


EVENT_CLASSES = b"".join(header_for_all(CLASSES, CLASS_1 + later) for later in range(3))
STATIC_CLASS = header_for_all(CLASSES, CLASS_0)


def runs_in(objects: bytes, has_values: bool = True) -> Iterator[ObjectRun]:
    """A read names objects without their values. Raises ValueError at the first header that cannot be read."""
    at = 0

    def take(size: int) -> bytes:
        nonlocal at
        at += size
        if at > len(objects):
            raise ValueError("the objects are cut short")
        return objects[at - size : at]

    while at < len(objects):
        group, variation, qualifier = take(3)
        index_bytes, extent = _INDEX_BYTES.get(qualifier >> 4), qualifier & 0x0F
        if qualifier == ALL:
            yield ObjectRun(group, variation, None, None, 0, b"", at)
            continue
        if index_bytes is None or extent not in _RANGE_BYTES | _COUNT_BYTES:
            raise UnknownDnp3Object
        if extent in _RANGE_BYTES:
            first, last = (int.from_bytes(take(_RANGE_BYTES[extent]), "little") for _ in range(2))
            if last < first:
                raise ValueError("the range runs backwards")
            start, length = first, last - first + 1
        else:
            start, length = None, int.from_bytes(take(_COUNT_BYTES[extent]), "little")
        value_bytes = _bytes_of(group, variation, length) if has_values else 0
        body = take(length * index_bytes + value_bytes)
        yield ObjectRun(group, variation, start, length, index_bytes, body, at)


def _bytes_of(group: int, variation: int, length: int) -> int:
    if bits := _PACKED_BITS.get((group, variation)):
        return (length * bits + 7) // 8
    if group in _STRINGS:
        return length * variation
    if not 1 <= variation <= len(_OBJECT_BYTES.get(group, ())):
        raise UnknownDnp3Object
    return length * _OBJECT_BYTES[group][variation - 1]
