"""The F-NET format of Frequency Disturbance Recorders.

<01>unit MMDDYY HHMMSS index analog frequency voltage angle<00>
"""

import math
import re
import time
from collections.abc import Mapping, Sequence
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from gridbench.core.clock import SECOND_NS
from gridbench.core.streams import Channel
from gridbench.wire.frames import Garbage, Padding

START, END = b"\x01", b"\x00"
MAX_FRAME_BYTES = 4096
CHANNELS = tuple(
    Channel(name, unit, step=1e-4, limits=(-1e9, 1e9))
    for name, unit in (("frequency", "Hz"), ("voltage", "V"), ("angle", "rad"))
)
CHANNEL_NAMES = [channel.name for channel in CHANNELS]

_CONTROL = bytes([*range(32), 127])
_PIECE = re.compile(rb"\x01[^\x00\x01]*\x00?|[^\x01]+")
_ONE_FRAME = re.compile(rb"\x01[^\x00\x01]{0,%d}\x00" % (MAX_FRAME_BYTES - 2))
_UNDERSCORE = ord("_")  # which Python would take for part of a number
_EPOCH_DAY = date(1970, 1, 1).toordinal()
_ANGLE_TURN = 6.2832  # a full turn at the wire's four decimals, which a device may send as it is


class FdrFrame(NamedTuple):
    unit: int
    time_ns: int
    values: tuple[float, float, float]  # in the order of CHANNELS
    satellites: int | None  # sent once a minute
    raw: bytes


class FdrDecoder:
    """Cuts a byte stream into frames. Every byte comes out again, in order, in some piece's `raw`."""

    def __init__(self, rate_hz: float = 10.0, wraps_angle: bool = True) -> None:
        """Without `wraps_angle`, the third number is left as it is, for a device that sends no angle there."""
        self._rate_hz = rate_hz
        self._wraps_angle = wraps_angle
        self._pending = b""
        self._in_garbage = False

    def feed(self, data: bytes) -> list[FdrFrame | Garbage | Padding]:
        if not self._pending and _ONE_FRAME.fullmatch(data):  # as most reads are
            self._in_garbage = False
            return [_parse(data, self._rate_hz, self._wraps_angle)]
        pieces = _PIECE.findall(self._pending + data)
        self._pending = b""
        if pieces and pieces[-1][:1] == START and pieces[-1][-1:] != END and len(pieces[-1]) <= MAX_FRAME_BYTES:
            self._pending = pieces.pop()
        return [self._classify(piece) for piece in pieces]

    def whole(self, message: bytes) -> list[FdrFrame | Garbage | Padding]:
        """Decode bytes that stand alone, as those of one message do."""
        self._in_garbage = False
        pieces = self.feed(message)
        return [*pieces, *self.finish()] if self._pending else pieces

    def finish(self) -> list[Garbage]:
        """The link has closed: what was still open is torn."""
        pending, self._pending = self._pending, b""
        return [Garbage("torn", pending)] if pending else []

    def _classify(self, piece: bytes) -> FdrFrame | Garbage | Padding:
        if piece[:1] != START:
            # One run of noise counts once, however many reads it took.
            if self._in_garbage or not piece.strip(b"\x00\r\n "):
                return Padding(piece)
            self._in_garbage = True
            return Garbage("garbage", piece)
        self._in_garbage = len(piece) > MAX_FRAME_BYTES
        if self._in_garbage:
            return Garbage("too_long", piece)
        if piece[-1:] != END:
            return Garbage("torn", piece)
        return _parse(piece, self._rate_hz, self._wraps_angle)


def _parse(raw: bytes, rate_hz: float, wraps_angle: bool) -> FdrFrame | Garbage:
    fields = raw.translate(None, _CONTROL).split()
    if len(fields) != 8:
        return Garbage("field_count", raw)
    try:
        unit, analog = int(fields[0]), float(fields[4])
        frequency, voltage, angle = float(fields[5]), float(fields[6]), float(fields[7])
        time_ns, tells_satellites = _time(fields[1], fields[2], fields[3], rate_hz)
    except ValueError:
        return Garbage("bad_number", raw)
    if not 0 <= unit <= 65535 or _UNDERSCORE in raw or math.inf in (abs(frequency), abs(voltage), abs(angle)):
        return Garbage("bad_number", raw)
    if time_ns is None:
        return Garbage("bad_time", raw)
    satellites = int(analog) if tells_satellites and 0 <= analog <= 64 else None
    if wraps_angle and not 0 <= angle <= _ANGLE_TURN:
        angle = round(angle % math.tau, 4)
    return FdrFrame(unit, time_ns, (frequency, voltage, angle), satellites, raw)


@lru_cache(maxsize=256)
def _time(day: bytes, clock: bytes, count: bytes, rate_hz: float) -> tuple[int | None, bool]:
    """None if it is no time. With it, whether this frame's analog slot holds the number of satellites."""
    index, second = int(count), _second(day, clock)
    if second is None or not 0 <= index <= max(rate_hz, 1):
        return None, False
    return second * SECOND_NS + round(index * SECOND_NS / max(rate_hz, 1)), index == 3 and second % 60 == 0


def _second(day: bytes, clock: bytes) -> int | None:
    if not (day.isdigit() and clock.isdigit() and len(day) <= 6 and len(clock) <= 6):
        return None
    mmddyy = int(day)
    hhmmss = int(clock)
    hours, minutes, seconds = hhmmss // 10000, hhmmss // 100 % 100, hhmmss % 100
    try:
        days = date(2000 + mmddyy % 100, mmddyy // 10000, mmddyy // 100 % 100).toordinal() - _EPOCH_DAY
    except ValueError:
        return None
    if hours > 23 or minutes > 59 or seconds > 60:  # 60 is a leap second
        return None
    return days * 86400 + hours * 3600 + minutes * 60 + seconds


@lru_cache(maxsize=64)
def _stamp(time_ns: int, rate_hz: float) -> tuple[bytes, bytes, bytes]:
    second, part_ns = divmod(time_ns, SECOND_NS)
    index = round(part_ns * max(rate_hz, 1) / SECOND_NS)
    if index == 0 and rate_hz > 1:  # units count from 1, so a whole second is the last index of the one before
        second = second - 1
        index = round(rate_hz)
    day, clock = time.strftime("%m%d%y %H%M%S", time.gmtime(second)).split()
    return b"%d" % int(day), b"%d" % int(clock), b"%d" % index


def _number(value: float) -> bytes:
    return b"NaN" if math.isnan(value) else b"%.4f" % value


def encode(unit: int, time_ns: int, values: Sequence[float], rate_hz: float = 10.0) -> bytes:
    """With fewer than three values, the rest are sent as missing."""
    day, clock, index = _stamp(time_ns, rate_hz)
    frequency, voltage, angle, *_ = map(_number, [*values, math.nan, math.nan])
    gps_slots = {b"1": b"0.0000", b"2": b"0.0000", b"3": b"8.0000"}  # latitude, longitude, satellites
    analog = gps_slots.get(index, frequency) if int(clock) % 100 == 0 else frequency
    return b"\x01%d %6s %6s %2s %s %s %s %s\x00" % (unit, day, clock, index, analog, frequency, voltage, angle)


def rewrite(raw: bytes, values: Mapping[int, float], time_ns: int | None, rate_hz: float) -> bytes:
    """A frame with some channels, and perhaps its stamp, replaced. All its other bytes stay."""
    replacements = {5 + channel: _number(value) for channel, value in values.items()}
    if time_ns is not None:
        replacements |= dict(enumerate(_stamp(time_ns, rate_hz), start=1))
    parts = re.split(rb"( +)", raw[1:-1])
    fields = [index for index, part in enumerate(parts) if part.translate(None, _CONTROL).strip()]
    for field, text in replacements.items():
        parts[fields[field]] = text
    return START + b"".join(parts) + END
