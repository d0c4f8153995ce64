"""The link and transport layers of DNP3, which carry the application's fragments.

05 64 | length | control | destination (2) | source (2) | CRC | transport byte and data, with a CRC after each 16
"""

import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from gridbench.wire.dnp3.crc import CRC_BYTES, crc, size_with_crcs, with_crcs, without_crcs
from gridbench.wire.frames import Garbage

START = b"\x05\x64"
HEADER = struct.Struct("<2sBBHH")
HEADER_BYTES = HEADER.size + CRC_BYTES
COUNTED_BYTES = 5  # of the header, in its length
SEGMENT_BYTES = 249
MOST_FRAGMENT_BYTES = 65_536

FROM_MASTER, PRIMARY, COUNT_BIT, FUNCTION = 0x80, 0x40, 0x20, 0x0F
RESET, TEST_LINK, CONFIRMED_DATA, DATA, ASK_STATUS = (PRIMARY | code for code in (0, 2, 3, 4, 9))
ACK, STATUS = 0, 11
LAST_SEGMENT, FIRST_SEGMENT, SEGMENT_NUMBERS = 0x80, 0x40, 64


class LinkFrame(NamedTuple):
    control: int
    destination: int
    source: int
    data: bytes = b""

    @property
    def function(self) -> int:
        return self.control & (PRIMARY | FUNCTION)

    def encode(self) -> bytes:
        header = HEADER.pack(START, COUNTED_BYTES + len(self.data), self.control, self.destination, self.source)
        return header + _header_crc(header) + with_crcs(self.data)


_header_crc = lru_cache(maxsize=1024)(crc)  # a link has few different headers


class LinkFramer:
    """Finds frames in a stream, and after damage the next one."""

    def __init__(self) -> None:
        self._pending = b""

    def feed(self, data: bytes) -> list[LinkFrame | Garbage]:
        pending, at = self._pending + data, 0
        found: list[LinkFrame | Garbage] = []
        while at < len(pending):
            if not START.startswith(pending[at : at + len(START)]):
                end = _next_start(pending, at + 1)
                found.append(Garbage("bad_start", pending[at:end]))
                at = end
                continue
            if len(pending) - at < HEADER_BYTES:
                break
            _, length, control, destination, source = HEADER.unpack_from(pending, at)
            header, check = pending[at : at + HEADER.size], pending[at + HEADER.size : at + HEADER_BYTES]
            end = at + HEADER_BYTES + size_with_crcs(length - COUNTED_BYTES)
            if length >= COUNTED_BYTES and _header_crc(header) == check:
                if end > len(pending):
                    break
                if (body := without_crcs(pending[at + HEADER_BYTES : end])) is not None:
                    found.append(LinkFrame(control, destination, source, body))
                    at = end
                    continue
            end = _next_start(pending, at + 1)  # a frame that was cut short has the next inside it
            found.append(Garbage("bad_crc", pending[at:end]))
            at = end
        self._pending = pending[at:]
        return found


def _next_start(pending: bytes, after: int) -> int:
    if (found := pending.find(START, after)) >= 0:
        return found
    return len(pending.removesuffix(START[:1]))


class SegmentJoiner:
    """Makes fragments of the frames of one sender."""

    def __init__(self) -> None:
        self._joined = bytearray()
        self._next: int | None = None
        self._last_confirmed: LinkFrame | None = None

    def take(self, frame: LinkFrame) -> Iterator[bytes | Garbage]:
        if frame.function == RESET:
            self._last_confirmed = None
        if frame.function not in (DATA, CONFIRMED_DATA) or not frame.data:
            return
        if frame.function == CONFIRMED_DATA:
            if frame == self._last_confirmed:  # sent again, since its acknowledgement was lost
                return
            self._last_confirmed = frame
        head, number = frame.data[0], frame.data[0] % SEGMENT_NUMBERS
        if head & FIRST_SEGMENT:
            if self._next is not None:
                yield self._give_up(b"")
        elif number != self._next or len(self._joined) > MOST_FRAGMENT_BYTES:
            yield self._give_up(frame.data)
            return
        self._joined += frame.data[1:]
        self._next = (number + 1) % SEGMENT_NUMBERS
        if head & LAST_SEGMENT:
            yield self._take_joined()

    def _take_joined(self) -> bytes:
        joined, self._joined, self._next = bytes(self._joined), bytearray(), None
        return joined

    def _give_up(self, data: bytes) -> Garbage:
        return Garbage("lost_segment", self._take_joined() + data)


class LinkEnd:
    """One end of a link. It asks for no acknowledgements, as is the rule over TCP, but gives those that are asked for.

    It does so with no reset first: a device that has outlived its master's restart does not send another.
    """

    def __init__(self, own: int, other: int, is_master: bool, emit: Callable[[bytes], None]) -> None:
        self._own, self._other, self._emit = own, other, emit
        self._direction = FROM_MASTER if is_master else 0
        self._framer, self._joiner = LinkFramer(), SegmentJoiner()
        self._segment = 0
        self._awaits_status = False
        self.stranger: LinkFrame | None = None  # the last frame between other addresses

    def send(self, fragment: bytes) -> None:
        for at in range(0, len(fragment), SEGMENT_BYTES):
            head = self._segment
            if at == 0:
                head |= FIRST_SEGMENT
            if at + SEGMENT_BYTES >= len(fragment):
                head |= LAST_SEGMENT
            self._send_frame(DATA, bytes([head]) + fragment[at : at + SEGMENT_BYTES])
            self._segment = (self._segment + 1) % SEGMENT_NUMBERS

    def ask_status(self) -> None:
        if not self._awaits_status:
            self._awaits_status = True
            self._send_frame(ASK_STATUS)

    def feed(self, data: bytes) -> Iterator[bytes | Garbage]:
        for frame in self._framer.feed(data):
            if isinstance(frame, Garbage):
                yield frame
            elif (frame.destination, frame.source) != (self._own, self._other):
                self.stranger = frame
                yield Garbage("other_address", frame.data)
            else:
                self._awaits_status = False
                if frame.function in (RESET, TEST_LINK, CONFIRMED_DATA):
                    self._send_frame(ACK)
                elif frame.function == ASK_STATUS:
                    self._send_frame(STATUS)
                yield from self._joiner.take(frame)

    def _send_frame(self, function: int, data: bytes = b"") -> None:
        self._emit(LinkFrame(self._direction | function, self._other, self._own, data).encode())
