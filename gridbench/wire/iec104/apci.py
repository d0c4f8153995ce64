"""The frames of IEC 104, and the counting and the timers that both ends of a connection keep alike.

0x68  length  control (4 bytes)  ASDU

An I-frame carries an ASDU, with its own number and that of the next frame that its sender awaits. An S-frame carries
only the latter. A U-frame starts, stops or tests the link.
"""

import struct
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from pydantic import Field

from gridbench.core.clock import NEVER_NS, to_ns
from gridbench.core.settings import Duration, Settings
from gridbench.wire.frames import Garbage
from gridbench.wire.points.records import Broken

START, CONTROL_BYTES, LONGEST = 0x68, 4, 253
LONGEST_ASDU = LONGEST - CONTROL_BYTES
MODULUS = 2**15
STARTDT, STARTED, STOPDT, STOPPED, TESTFR, TESTED = 0x07, 0x0B, 0x13, 0x23, 0x43, 0x83
_FUNCTIONS = STARTDT, STARTED, STOPDT, STOPPED, TESTFR, TESTED
MOST_QUEUED = 20_000  # ASDUs that wait for the other end to acknowledge earlier ones
_HEADER = struct.Struct("<BBHH")


class Timers(Settings):
    t1_s: Duration = Field(15.0, alias="t1")
    """How long a frame may stay unacknowledged."""
    t2_s: Duration = Field(10.0, alias="t2")
    """How long it may wait before it acknowledges one."""
    t3_s: Duration = Field(20.0, alias="t3")
    """How long the link may be idle before it is tested."""
    k: int = Field(12, ge=1, lt=MODULUS)
    """How many frames it sends unacknowledged."""
    w: int = Field(8, ge=1, lt=MODULUS)
    """How many it takes before it acknowledges them."""


class Apdu(NamedTuple):
    first: int  # the two halves of the control field
    second: int
    asdu: bytes

    @property
    def is_information(self) -> bool:
        return not self.first & 1

    @property
    def is_unnumbered(self) -> bool:
        return self.first & 3 == 3

    @property
    def is_well_formed(self) -> bool:
        if self.is_unnumbered:
            return self.first in _FUNCTIONS and not (self.second or self.asdu)
        return not self.second & 1 and (self.is_information or (self.first == 1 and not self.asdu))


def encode(first: int, second: int = 0, asdu: bytes = b"") -> bytes:
    return _HEADER.pack(START, CONTROL_BYTES + len(asdu), first, second) + asdu


class ApduCutter:
    """Cuts a stream into frames, wherever it was split."""

    def __init__(self) -> None:
        self.rest = b""

    def feed(self, data: bytes) -> Iterator[Apdu | Garbage]:
        data, at = self.rest + data, 0
        pieces: list[Apdu | Garbage] = []
        while len(data) - at >= 2:
            length = data[at + 1]
            if data[at] != START or not CONTROL_BYTES <= length <= LONGEST:
                end = data.find(START, at + 1)
                end = len(data) if end < 0 else end
                pieces.append(Garbage("bad_start", data[at:end]))
            elif (end := at + 2 + length) <= len(data):
                _, _, first, second = _HEADER.unpack_from(data, at)
                pieces.append(Apdu(first, second, data[at + _HEADER.size : end]))
            else:
                break
            at = end
        self.rest = data[at:]
        return iter(pieces)


class Transfer:
    """One end of a connection. It hands each frame that is to be sent to `put`."""

    def __init__(self, timers: Timers, put: Callable[[bytes], None], now_ns: int) -> None:
        self.is_started = False
        self._timers, self._put, self._cutter = timers, put, ApduCutter()
        self._t1_ns, self._t2_ns, self._t3_ns = to_ns(timers.t1_s), to_ns(timers.t2_s), to_ns(timers.t3_s)
        self._next_sent = 0
        self._next_awaited: int | None = None  # some devices count from 1, so the first frame sets it
        self._sent_ns: deque[int] = deque()  # of those that are not yet acknowledged
        self._owed, self._owed_since_ns = 0, NEVER_NS
        self._queued: deque[bytes] = deque()
        self._asked_ns: dict[int, int] = {}  # by the U-frame that would answer
        self._heard_ns = now_ns
        self._is_broken = False

    def ask(self, function: int, now_ns: int) -> None:
        answer = {STARTDT: STARTED, TESTFR: TESTED}[function]
        if answer not in self._asked_ns:
            self._asked_ns[answer] = now_ns
            self._put(encode(function))

    def send(self, asdu: bytes, now_ns: int, is_urgent: bool = False) -> None:
        """An urgent one goes ahead of those that wait."""
        if len(self._queued) <= MOST_QUEUED:
            (self._queued.appendleft if is_urgent else self._queued.append)(asdu)
        self._send_queued(now_ns)

    @property
    def can_send_now(self) -> bool:
        return self.is_started and len(self._sent_ns) < self._timers.k

    def feed(self, data: bytes, now_ns: int) -> Iterator[bytes | int | Garbage | Broken]:
        """Yield each ASDU, and the function of each U-frame."""
        for piece in () if self._is_broken else self._cutter.feed(data):
            if isinstance(piece, Garbage):  # with no checksum, nothing after it can be trusted
                yield piece
                yield self._broken("bad_frame", "it sent bytes that are no frame of IEC 104")
            elif not piece.is_well_formed:  # such as one whose length has swallowed the next
                yield Garbage("bad_control", encode(*piece))
                yield self._broken("bad_frame", "it sent a frame whose control field is none of IEC 104")
            elif piece.is_unnumbered:
                yield self._take_function(piece.first)
            else:
                yield from self._take_numbered(piece, now_ns)
            if self._is_broken:
                return
            self._heard_ns = now_ns
        self._send_queued(now_ns)
        if self._owed >= self._timers.w:
            self._acknowledge()

    def tick(self, now_ns: int) -> list[Broken]:
        if len(self._queued) > MOST_QUEUED:
            return [self._broken("overflow", "it does not take frames as fast as they come")]
        if now_ns - min([*self._asked_ns.values(), *list(self._sent_ns)[:1]], default=now_ns) > self._t1_ns:
            return [self._broken("no_answer", f"it has not acknowledged a frame within t1, {self._timers.t1_s:g} s")]
        if self._owed and now_ns - self._owed_since_ns >= self._t2_ns:
            self._acknowledge()
        if now_ns - self._heard_ns >= self._t3_ns:
            self.ask(TESTFR, now_ns)
        return []

    def acknowledge_owed(self) -> None:
        if self._owed:
            self._acknowledge()

    def _broken(self, reason: str, text: str) -> Broken:
        self._is_broken = True
        return Broken(reason, text)

    def _take_function(self, function: int) -> int:
        self._asked_ns.pop(function, None)
        if function == TESTFR:
            self._put(encode(TESTED))
        return function

    def _take_numbered(self, frame: Apdu, now_ns: int) -> Iterator[bytes | Garbage | Broken]:
        unacknowledged = (self._next_sent - (frame.second >> 1)) % MODULUS
        if unacknowledged > len(self._sent_ns):
            yield Garbage("bad_sequence", encode(*frame))
            yield self._broken("bad_sequence", "it acknowledged a frame that was never sent")
            return
        while len(self._sent_ns) > unacknowledged:
            self._sent_ns.popleft()
        if not frame.is_information:
            return
        number = frame.first >> 1
        if self._next_awaited not in (None, number):
            yield Garbage("bad_sequence", encode(*frame))
            yield self._broken("bad_sequence", f"it sent frame {number} when {self._next_awaited} was due")
            return
        self._next_awaited = (number + 1) % MODULUS
        self._owed, self._owed_since_ns = self._owed + 1, min(self._owed_since_ns, now_ns)
        yield frame.asdu

    def _acknowledge(self) -> None:
        self._put(encode(1, self._receipt()))

    def _receipt(self) -> int:
        self._owed, self._owed_since_ns = 0, NEVER_NS
        return (self._next_awaited or 0) << 1

    def _send_queued(self, now_ns: int) -> None:
        while self._queued and self.can_send_now:
            self._put(encode(self._next_sent << 1, self._receipt(), self._queued.popleft()))
            self._next_sent = (self._next_sent + 1) % MODULUS
            self._sent_ns.append(now_ns)
