"""IEEE C37.118 (2005 and 2011) frames, all big-endian.

sync(2) size(2) idcode(2) second(4) quality(1) fraction(3) body crc(2)
"""

import struct
from binascii import crc_hqx
from enum import IntEnum
from typing import NamedTuple

from gridbench.wire.frames import Garbage, Padding

SYNC = 0xAA
LEAST_BYTES = 16
_HEAD = struct.Struct(">BBHHII")


class Kind(IntEnum):
    DATA = 0
    HEADER = 1
    CFG1 = 2
    CFG2 = 3
    COMMAND = 4
    CFG3 = 5


class Command(IntEnum):
    DATA_OFF = 1
    DATA_ON = 2
    SEND_HEADER = 3
    SEND_CFG1 = 4
    SEND_CFG2 = 5
    SEND_CFG3 = 6


class PmuFrame(NamedTuple):
    kind: int
    idcode: int
    second: int
    quality: int
    fraction: int
    body: bytes
    raw: bytes

    @property
    def is_of_2005(self) -> bool:
        return self.raw[1] & 15 == 1

    def encoded(self) -> bytes:
        """The frame with its fields as they now stand, in the version of the standard that it came in."""
        return encode(
            Kind(self.kind), self.idcode, self.body, self.second, self.fraction, self.quality, self.raw[1] & 15
        )


def parse(raw: bytes) -> PmuFrame:
    """Read a frame that is known to be whole and sound."""
    _, kind, _, idcode, second, fraction = _HEAD.unpack_from(raw)
    return PmuFrame(kind >> 4, idcode, second, fraction >> 24, fraction & 0xFFFFFF, raw[14:-2], raw)


def encode(
    kind: Kind, idcode: int, body: bytes, second: int = 0, fraction: int = 0, quality: int = 0, version: int = 1
) -> bytes:
    size = LEAST_BYTES + len(body)
    frame = _HEAD.pack(SYNC, kind << 4 | version, size, idcode, second, quality << 24 | fraction) + body
    return frame + crc_hqx(frame, 0xFFFF).to_bytes(2)


def command(idcode: int, code: Command, second: int = 0) -> bytes:
    return encode(Kind.COMMAND, idcode, code.to_bytes(2), second)


class PmuDecoder:
    """Cuts a byte stream into frames. Every byte comes out again, in order, in some piece's `raw`."""

    def __init__(self) -> None:
        self._pending = b""
        self._searched = 0  # in `_pending`, no whole frame ends at or before this
        self._in_garbage = False

    def feed(self, data: bytes) -> list[PmuFrame | Garbage | Padding]:
        pending = self._pending + data
        pieces = list[PmuFrame | Garbage | Padding]()
        start = 0
        while True:
            at, size = self._next_frame(pending, start)
            if at > start:
                junk = pending[start:at]
                reason = "bad_crc" if junk[0] == SYNC else "garbage"
                pieces.append(Padding(junk) if self._in_garbage else Garbage(reason, junk))
                self._in_garbage = True
            if not size:
                self._pending = pending[at:]
                self._searched = len(pending) - at
                return pieces
            raw, start, self._in_garbage, self._searched = pending[at : at + size], at + size, False, 0
            pieces.append(parse(raw))

    def finish(self) -> list[Garbage]:
        pending, self._pending, self._searched = self._pending, b"", 0
        return [Garbage("torn", pending)] if pending else []

    def _next_frame(self, data: bytes, start: int) -> tuple[int, int]:
        """The first whole frame's place and size, or where one may yet be completed and 0.

        A damaged size must not make us wait, so a whole frame further on wins over an unfinished one before it.
        """
        unfinished = len(data)
        at = start - 1
        while (at := data.find(SYNC, at + 1)) >= 0:
            if len(data) - at < 4:
                return min(unfinished, at), 0
            size = int.from_bytes(data[at + 2 : at + 4])
            if data[at + 1] >> 4 > Kind.CFG3 or not 1 <= data[at + 1] & 15 <= 3 or size < LEAST_BYTES:
                continue
            if at + size > len(data):
                unfinished = min(unfinished, at)
            elif at + size > self._searched and crc_hqx(data[at : at + size], 0xFFFF) == 0:
                return at, size
        return unfinished, 0
