"""The link and transport layers of DNP3, which carry the application's fragments.

05 64 | length | control | destination (2) | source (2) | CRC | transport byte and data, with a CRC after each 16
"""

import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import add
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
        return _encode_frames(self.control, self.destination, self.source, [self.data])[0]


def _encode_frames(control: int, destination: int, source: int, datas: list[bytes]) -> list[bytes]:
    headers = [_header(len(data), control, destination, source) for data in datas]
    return list(map(add, headers, with_crcs(datas)))


@lru_cache(maxsize=1024)  # a link has few different headers
def _header(data_bytes: int, control: int, destination: int, source: int) -> bytes:
    header = HEADER.pack(START, COUNTED_BYTES + data_bytes, control, destination, source)
    return header + crc(header)


class _LinkHeader(NamedTuple):
    frame_bytes: int
    fields: tuple[int, int, int]  # the control, the destination and the source


@lru_cache(maxsize=1024)
def _read_header(raw: bytes) -> _LinkHeader | None:
    if len(raw) < HEADER_BYTES:
        return None
    start, length, control, destination, source = HEADER.unpack_from(raw)
    if start != START or length < COUNTED_BYTES or crc(raw[: HEADER.size]) != raw[HEADER.size :]:
        return None
    return _LinkHeader(HEADER_BYTES + size_with_crcs(length - COUNTED_BYTES), (control, destination, source))


class LinkFramer:
    """Finds frames in a stream, and after damage the next one."""

    def __init__(self) -> None:
        self._pending = b""

    def feed(self, data: bytes) -> list[LinkFrame | Garbage]:
        pending, at = self._pending + data, 0
        found: list[LinkFrame | Garbage] = []
        most = len(pending)  # frames whose CRCs are checked at once
        while at < len(pending):
            headers, bodies, end = _whole_frames(pending, at, most)
            if headers and (datas := without_crcs(bodies)) is not None:
                found += [LinkFrame(*header.fields, data) for header, data in zip(headers, datas, strict=True)]
                at = end
            elif len(headers) > 1:
                most = 1
            elif not headers and _may_become_a_frame(pending[at : at + HEADER_BYTES]):
                break
            else:
                end = _next_start(pending, at + 1)  # a frame that was cut short has the next inside it
                found.append(Garbage("bad_crc" if pending.startswith(START, at) else "bad_start", pending[at:end]))
                at = end
        self._pending = pending[at:]
        return found


def _whole_frames(pending: bytes, at: int, most: int) -> tuple[list[_LinkHeader], list[bytes], int]:
    """The headers and the unchecked bodies of the frames that follow each other from here, and where they end."""
    headers: list[_LinkHeader] = []
    bodies: list[bytes] = []
    while len(headers) < most and (header := _read_header(pending[at : at + HEADER_BYTES])):
        end = at + header.frame_bytes
        if end > len(pending):
            break
        headers.append(header)
        bodies.append(pending[at + HEADER_BYTES : end])
        at = end
    return headers, bodies, at


def _may_become_a_frame(head: bytes) -> bool:
    if len(head) < HEADER_BYTES:
        return START.startswith(head[: len(START)])
    return _read_header(head) is not None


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
        segments = []
        for at in range(0, len(fragment), SEGMENT_BYTES):
            head = self._segment
            if at == 0:
                head |= FIRST_SEGMENT
            if at + SEGMENT_BYTES >= len(fragment):
                head |= LAST_SEGMENT
            segments.append(bytes([head]) + fragment[at : at + SEGMENT_BYTES])
            self._segment = (self._segment + 1) % SEGMENT_NUMBERS
        for frame in _encode_frames(self._direction | DATA, self._other, self._own, segments):
            self._emit(frame)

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

    def _send_frame(self, function: int) -> None:
        self._emit(LinkFrame(self._direction | function, self._other, self._own).encode())
