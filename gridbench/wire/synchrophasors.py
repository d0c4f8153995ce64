"""The bodies of C37.118 frames: a configuration, and the data that it describes."""

import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from gridbench.core.blocks import GPS_UNLOCKED
from gridbench.core.clock import SECOND_NS
from gridbench.core.streams import MAX_CHANNELS, RESERVED_CHANNELS, Channel
from gridbench.wire import c37118
from gridbench.wire.c37118 import Kind, PmuFrame

POLAR, FLOAT_PHASORS, FLOAT_ANALOGS, FLOAT_FREQUENCY = 1, 2, 4, 8
UNUSABLE, DEVICE_ERROR, UNLOCKED, CHANGING = 0x8000, 0x4000, 0x2000, 0x0400  # bits of STAT
UNLOCKED_FOR = 0x0030  # 0 if for less than 10 s
CLOCK_CODE = 0x0F  # of a frame's time quality; 0 is locked
MISSING = -0x8000
IS_CURRENT = 0x08  # of a phasor's type in a CFG-3
WHOLE, LAST_PIECE, MAX_PIECES = 0, 0xFFFF, 100  # of a CFG-3
CONFIGURATIONS = (Kind.CFG2, Kind.CFG3)
TIME_BASE = 1_000_000
MAIN_CHANNELS = (Channel("frequency", "Hz"), Channel("rocof", "Hz/s"), Channel("voltage", "V"), Channel("angle", "rad"))
NAME_LETTERS = 16  # in a CFG-2
MOST_FRAME_BYTES = 0xFFFF
# A current into a branch is named by the bus at its other end, and by its circuit if that is not the first.
BRANCH_CURRENT = re.compile(r"current_to\d+(-\d+)?")
LONG_PREFIX, SHORT_PREFIX = "current_", "I_"
# PHUNIT and ANUNIT: a byte for the kind, and a scale that floats do not use.
VOLTAGE_UNIT, CURRENT_UNIT, ANALOG_UNIT = b"\0\0\0\1", b"\1\0\0\1", b"\0\0\0\1"


class Phasor(NamedTuple):
    name: str
    is_current: bool
    scale: float  # of whole counts
    float_scale: float = 1.0
    lead_rad: float = 0.0  # to be taken off its angle


class Measurement(NamedTuple):
    status: int
    frequency_hz: float
    rocof_hz_s: float
    phasors: list[tuple[float, float]]  # magnitude, and angle in radians
    analogs: list[float]
    digitals: list[int]


@dataclass(frozen=True)
class Pmu:
    station: str
    idcode: int
    form: int
    phasors: tuple[Phasor, ...]
    analogs: tuple[str, ...]
    digital_words: int
    nominal_hz: float
    analog_scales: tuple[tuple[float, float], ...] = ()  # each one's factor and offset, where a CFG-3 gives them

    @cached_property
    def layout(self) -> struct.Struct:
        phasor = "ff" if self.form & FLOAT_PHASORS else "Hh" if self.form & POLAR else "hh"
        frequency = "ff" if self.form & FLOAT_FREQUENCY else "hh"
        analog = "f" if self.form & FLOAT_ANALOGS else "h"
        return struct.Struct(
            f">H{phasor * len(self.phasors)}{frequency}{len(self.analogs)}{analog}{self.digital_words}H"
        )

    @cached_property
    def main_phasor(self) -> int | None:
        """The place of the first voltage phasor."""
        return next((index for index, phasor in enumerate(self.phasors) if not phasor.is_current), None)

    @cached_property
    def channels(self) -> tuple[Channel, ...]:
        """The first voltage phasor is `voltage` and `angle`, as on an FDR. The others keep their own names."""
        wanted = []
        for index, phasor in enumerate(self.phasors):
            if index != self.main_phasor:
                name = _name_of_phasor(phasor)
                wanted += [(name, "A" if phasor.is_current else "V"), (f"{name}_angle".lstrip("_"), "rad")]
        wanted += [(_plain(title), "") for title in self.analogs]
        wanted += [(f"digital{n + 1}", "") for n in range(self.digital_words)]
        units = {channel.name: channel.unit for channel in MAIN_CHANNELS}
        for name, unit in wanted:
            units[f"c{len(units)}_{name}" if not name or name in units or name in RESERVED_CHANNELS else name] = unit
        return tuple(Channel(name, unit) for name, unit in units.items())

    def measure(self, body: bytes, offset: int) -> Measurement:
        status, *numbers = self.layout.unpack_from(body, offset)
        numbers = [number if math.isfinite(number) else math.nan for number in numbers]
        count = 2 * len(self.phasors)
        phasors = list(map(self._phasor, self.phasors, numbers[0:count:2], numbers[1:count:2]))
        frequency, rocof, *rest = numbers[count:]
        if not self.form & FLOAT_FREQUENCY:
            frequency = (1000 * self.nominal_hz + _present(frequency)) / 1000
            rocof = _present(rocof) / 100
        analogs = [value if self.form & FLOAT_ANALOGS else _present(value) for value in rest[: len(self.analogs)]]
        if self.analog_scales:
            analogs = [
                value * factor + offset for value, (factor, offset) in zip(analogs, self.analog_scales, strict=True)
            ]
        return Measurement(status, frequency, rocof, phasors, analogs, rest[len(self.analogs) :])

    def _phasor(self, phasor: Phasor, first: float, second: float) -> tuple[float, float]:
        if not self.form & FLOAT_PHASORS:
            if MISSING in (first, second):
                return math.nan, math.nan
            first = first * phasor.scale
            second = second * (1e-4 if self.form & POLAR else phasor.scale)
        size, angle_rad = (
            (first, second) if self.form & POLAR else (math.hypot(first, second), math.atan2(second, first))
        )
        return size * phasor.float_scale, angle_rad - phasor.lead_rad

    def values(self, measurement: Measurement) -> tuple[float, ...]:
        """In the order of `channels`. What the device marks as filler or wrong is missing."""
        if measurement.status & UNUSABLE:
            return (math.nan,) * len(self.channels)
        phasors = [(magnitude, angle % math.tau) for magnitude, angle in measurement.phasors]
        main = (math.nan, math.nan) if self.main_phasor is None else phasors.pop(self.main_phasor)
        others = (part for phasor in phasors for part in phasor)
        return (
            measurement.frequency_hz,
            measurement.rocof_hz_s,
            *main,
            *others,
            *measurement.analogs,
            *measurement.digitals,
        )


def _plain(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", title.lower()).strip("_")


def _name_of_phasor(phasor: Phasor) -> str:
    """A branch's current has the name that it was sent under. Any other name is made plain."""
    name = re.sub(f"^{SHORT_PREFIX}", LONG_PREFIX, phasor.name)
    if phasor.is_current and BRANCH_CURRENT.fullmatch(name) and _title_of_current(name) == phasor.name:
        return name
    return _plain(phasor.name)


def _title_of_current(name: str) -> str:
    """What a configuration calls a branch's current. Where current_to100001-2 has no room, that is I_to100001-2."""
    return name if len(name) <= NAME_LETTERS else name.replace(LONG_PREFIX, SHORT_PREFIX)


def _present(count: float) -> float:
    return math.nan if count == MISSING else count


def doubt(frame: PmuFrame, measurement: Measurement) -> str:
    if measurement.status & (UNUSABLE | DEVICE_ERROR):
        return "invalid" if measurement.status & UNUSABLE else "device_error"
    if measurement.status & (UNLOCKED | UNLOCKED_FOR) or frame.quality & CLOCK_CODE:
        return GPS_UNLOCKED
    return ""


@dataclass(frozen=True)
class Configuration:
    time_base: int
    pmus: tuple[Pmu, ...]
    rate_hz: float

    @classmethod
    def decode(cls, body: bytes, kind: int = Kind.CFG2) -> "Configuration":
        """Decode a CFG-2, or a CFG-3 once its pieces are joined. Raises ValueError if the body is neither."""
        try:
            time_base, count = struct.unpack_from(">IH", body)
            pmus, offset = [], 6
            for _ in range(count):
                pmu, offset = (_decode_pmu_of_cfg3 if kind == Kind.CFG3 else _decode_pmu)(body, offset)
                pmus.append(pmu)
            (rate,) = struct.unpack(">h", body[offset:])
        except struct.error:
            raise ValueError("the configuration's size does not fit its content") from None
        if not (time_base & 0xFFFFFF and pmus and rate) or rate > 1000:
            raise ValueError("the configuration has no time base, no PMU or no usable rate")
        if any(len(pmu.channels) > MAX_CHANNELS for pmu in pmus):
            raise ValueError(f"a PMU has more than the limit of {MAX_CHANNELS} channels")
        return cls(time_base & 0xFFFFFF, tuple(pmus), float(rate) if rate > 0 else -1 / rate)

    @cached_property
    def names(self) -> list[str]:
        """Each PMU's ID code, with its position if others share the code."""
        codes = [pmu.idcode for pmu in self.pmus]
        return [str(code) if codes.count(code) == 1 else f"{code}-{place}" for place, code in enumerate(codes, start=1)]

    def time_ns(self, frame: PmuFrame) -> int:
        return frame.second * SECOND_NS + frame.fraction * SECOND_NS // self.time_base

    def measure(self, frame: PmuFrame) -> list[Measurement] | None:
        """None if the frame is not of the size that this configuration gives."""
        if len(frame.body) != sum(pmu.layout.size for pmu in self.pmus):
            return None
        measurements, offset = [], 0
        for pmu in self.pmus:
            measurements.append(pmu.measure(frame.body, offset))
            offset += pmu.layout.size
        return measurements

    def blocks(self, frame: PmuFrame) -> list[bytes] | None:
        """Each PMU's bytes, or None if the frame is not of the size that this configuration gives."""
        edges = list(accumulate((pmu.layout.size for pmu in self.pmus), initial=0))
        return [frame.body[start:end] for start, end in pairwise(edges)] if len(frame.body) == edges[-1] else None


def cfg2_of_each(body: bytes) -> Iterator[bytes]:
    """Split the body of a valid CFG-2 into those that its PMUs would each send alone."""
    time_base, count = struct.unpack_from(">IH", body)
    start = 6
    for _ in range(count):
        _, end = _decode_pmu(body, start)
        yield struct.pack(">IH", time_base, 1) + body[start:end] + body[-2:]
        start = end


def _decode_pmu(body: bytes, offset: int) -> tuple[Pmu, int]:
    station, idcode, form, phasors, analogs, digitals = struct.unpack_from(">16s5H", body, offset)
    rest = struct.Struct(f">{'16s' * (phasors + analogs)}{256 * digitals}x{phasors}I{4 * (analogs + digitals)}xH2x")
    *fields, nominal = rest.unpack_from(body, offset + 26)
    names = [name.decode("latin-1").strip("\0 ") for name in (station, *fields[: phasors + analogs])]
    units = fields[phasors + analogs :]
    described = (
        Phasor(name, unit >> 24 == 1, (unit & 0xFFFFFF) * 1e-5) for name, unit in zip(names[1:], units, strict=False)
    )
    pmu = Pmu(
        names[0], idcode, form, tuple(described), tuple(names[1 + phasors :]), digitals, 50.0 if nominal & 1 else 60.0
    )
    return pmu, offset + 26 + rest.size


def _decode_pmu_of_cfg3(body: bytes, offset: int) -> tuple[Pmu, int]:
    """Each name follows its length, and each scale is a float."""

    def take(layout: str) -> tuple[Any, ...]:
        nonlocal offset
        fields = struct.unpack_from(f">{layout}", body, offset)
        offset += struct.calcsize(f">{layout}")
        return fields

    def name() -> str:
        return str(take(f"{take('B')[0]}s")[0].decode(errors="replace").strip("\0 "))

    station = name()
    idcode, form, phasor_count, analog_count, digitals = take("H16x4H")
    names = [name() for _ in range(phasor_count + analog_count + 16 * digitals)]
    phasors = []
    for title in names[:phasor_count]:
        kind, scale, lead_rad = take("2xBx2f")
        count_scale, float_scale = (1.0, scale) if form & FLOAT_PHASORS else (scale, 1.0)
        phasors.append(Phasor(title, bool(kind & IS_CURRENT), count_scale, float_scale, lead_rad))
    analog_scales = tuple(take("2f") for _ in range(analog_count))
    (nominal,) = take(f"{4 * digitals}x12x9xH2x")  # after the masks, its place on earth, and its filter
    analogs = tuple(names[phasor_count : phasor_count + analog_count])
    pmu = Pmu(station, idcode, form, tuple(phasors), analogs, digitals, 50.0 if nominal & 1 else 60.0, analog_scales)
    return pmu, offset


class ConfigurationReader:
    """A CFG-3 may come in several frames, each of which begins with its place among them."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def take(self, frame: PmuFrame) -> Configuration | None:
        """None while more is to come. Raises ValueError if it is no configuration."""
        if frame.kind == Kind.CFG2:
            return Configuration.decode(frame.body)
        place = int.from_bytes(frame.body[:2])
        pieces, self._pieces = [*(self._pieces if place > 1 else ()), frame.body[2:]], []
        if place not in (WHOLE, LAST_PIECE, len(pieces)) or len(pieces) > MAX_PIECES:
            raise ValueError("a piece of the configuration is missing")
        if place in (WHOLE, LAST_PIECE):
            return Configuration.decode(b"".join(pieces), Kind.CFG3)
        self._pieces = pieces
        return None


class SentPmu(NamedTuple):
    """One PMU of the emulator. It sends a voltage, its branches' currents and its analog values, all in floats."""

    idcode: int
    currents: Sequence[str] = ()
    analogs: Sequence[str] = ()


def encode_configuration(
    idcode: int, pmus: Sequence[SentPmu], nominal_hz: float, rate_hz: float, kind: Kind = Kind.CFG2
) -> bytes:
    """Raises ValueError if it does not fit in a frame."""
    form = POLAR | FLOAT_PHASORS | FLOAT_ANALOGS | FLOAT_FREQUENCY
    body = struct.pack(">IH", TIME_BASE, len(pmus))
    for pmu in pmus:
        titles = [_title_of_current(name) for name in pmu.currents]
        if too_long := [title for title in titles if len(title) > NAME_LETTERS]:
            raise ValueError(f"a phasor's name has at most {NAME_LETTERS} characters, and {too_long[0]} has more")
        body += _padded(f"gridbench {pmu.idcode}")
        body += struct.pack(">5H", pmu.idcode, form, 1 + len(titles), len(pmu.analogs), 0)
        body += b"".join(map(_padded, ["VA", *titles, *pmu.analogs]))
        body += VOLTAGE_UNIT + CURRENT_UNIT * len(titles) + ANALOG_UNIT * len(pmu.analogs)
        body += struct.pack(">HH", nominal_hz == 50, 0)
    body += struct.pack(">h", round(rate_hz) if rate_hz >= 1 else -round(1 / rate_hz))
    if (size := c37118.LEAST_BYTES + len(body)) > MOST_FRAME_BYTES:
        raise ValueError(
            f"their configuration takes {size:,} bytes, and a frame holds {MOST_FRAME_BYTES:,}; "
            "share them among several sources"
        )
    return c37118.encode(kind, idcode, body)


def _padded(name: str) -> bytes:
    return name.encode("ascii", "replace")[:NAME_LETTERS].ljust(NAME_LETTERS)


def encode_data(idcode: int, time_ns: int, pmus: Sequence[SentPmu], readings: Sequence[Sequence[float]]) -> bytes:
    """Each reading has MAIN_CHANNELS, each current's size and angle, and the analog values. Any more is left out."""
    blocks = []
    for pmu, (frequency, rocof, *rest) in zip(pmus, readings, strict=True):
        count = 2 * (1 + len(pmu.currents))
        phasors, analogs = rest[:count], rest[count : count + len(pmu.analogs)]
        phasors[1::2] = [math.remainder(angle_rad, math.tau) for angle_rad in phasors[1::2]]
        blocks.append(struct.pack(f">H{count + 2 + len(analogs)}f", 0, *phasors, frequency, rocof, *analogs))
    return c37118.encode(Kind.DATA, idcode, b"".join(blocks), *divmod((time_ns + 500) // 1000, TIME_BASE))
