"""Puts other values into the blocks of C37.118 data frames, in the device's own formats."""

import math
from collections.abc import Mapping

from gridbench.core.clock import SECOND_NS
from gridbench.wire.registers import LARGEST_SINGLE
from gridbench.wire.synchrophasors import (
    FLOAT_ANALOGS,
    FLOAT_FREQUENCY,
    FLOAT_PHASORS,
    MISSING,
    POLAR,
    UNUSABLE,
    Phasor,
    Pmu,
)

LARGEST_COUNT, LARGEST_WORD, LAST_SECOND = 0x7FFF, 0xFFFF, 2**32 - 1
FREQUENCY, ROCOF, FIRST_PHASOR = 0, 1, 2  # among a PMU's channels


def rewrite(pmu: Pmu, block: bytes, values: Mapping[int, float]) -> bytes:
    """A PMU's block with these values, by channel, in the place of its own. NaN is sent as missing."""
    if not values:
        return block
    status, *fields = pmu.layout.unpack(block)
    measured = pmu.measure(block, 0)
    for place, channel in _phasor_channels(pmu).items():
        if channel in values or channel + 1 in values:
            size, angle_rad = measured.phasors[place]
            size, angle_rad = values.get(channel, size), values.get(channel + 1, angle_rad)
            fields[2 * place : 2 * place + 2] = _phasor_fields(pmu.form, pmu.phasors[place], size, angle_rad)

    at = 2 * len(pmu.phasors)
    is_float = pmu.form & FLOAT_FREQUENCY
    if FREQUENCY in values:
        hertz = values[FREQUENCY]
        fields[at] = _single(hertz) if is_float else _count(1000 * (hertz - pmu.nominal_hz))
    if ROCOF in values:
        fields[at + 1] = _single(values[ROCOF]) if is_float else _count(100 * values[ROCOF])

    # The analog values and the digital words end both the channels and the fields.
    first_digital = len(pmu.channels) - pmu.digital_words
    first_analog = first_digital - len(pmu.analogs)
    for channel, value in values.items():
        from_end = channel - len(pmu.channels)
        if channel >= first_digital and math.isnan(value):
            fields[from_end] = 0
            status |= UNUSABLE  # a digital word has no mark of its own for that
        elif channel >= first_digital:
            fields[from_end] = _word(value)
        elif channel >= first_analog:
            factor, offset = pmu.analog_scales[channel - first_analog] if pmu.analog_scales else (1.0, 0.0)
            raw = _unscaled(value - offset, factor)
            fields[from_end] = _single(raw) if pmu.form & FLOAT_ANALOGS else _count(raw)
    return pmu.layout.pack(status, *fields)


def as_absent(pmu: Pmu, block: bytes) -> bytes:
    """The filler that a concentrator sends for a PMU whose data did not come."""
    filler = rewrite(pmu, block, dict.fromkeys(range(len(pmu.channels)), math.nan))
    return UNUSABLE.to_bytes(2) + filler[2:]


def stamp_of(time_ns: int, time_base: int) -> tuple[int, int]:
    """The second and the fraction that are nearest to a time."""
    ticks = (time_ns * time_base + SECOND_NS // 2) // SECOND_NS
    return divmod(min(max(ticks, 0), LAST_SECOND * time_base), time_base)


def _phasor_channels(pmu: Pmu) -> dict[int, int]:
    """For each phasor, the channel of its magnitude. That of its angle is the next."""
    others = [place for place in range(len(pmu.phasors)) if place != pmu.main_phasor]
    in_order = enumerate([pmu.main_phasor, *others])
    return {place: FIRST_PHASOR + 2 * rank for rank, place in in_order if place is not None}


def _phasor_fields(form: int, phasor: Phasor, size: float, angle_rad: float) -> tuple[float, float]:
    size = _unscaled(size, phasor.float_scale)
    if not form & FLOAT_PHASORS:
        size = _unscaled(size, phasor.scale)
    angle_rad = math.remainder(angle_rad + phasor.lead_rad, math.tau) if math.isfinite(angle_rad) else math.nan
    if not form & POLAR:
        encode = _single if form & FLOAT_PHASORS else _count
        return encode(size * math.cos(angle_rad)), encode(size * math.sin(angle_rad))
    if form & FLOAT_PHASORS:
        return _single(size), angle_rad
    if math.isnan(size) or math.isnan(angle_rad):
        return -MISSING, MISSING  # the same bits, since the magnitude has no sign
    return _word(size), _count(1e4 * angle_rad)


def _unscaled(value: float, scale: float) -> float:
    return value / scale if scale else math.nan


def _single(value: float) -> float:
    return value if math.isnan(value) else min(max(value, -LARGEST_SINGLE), LARGEST_SINGLE)


def _count(value: float) -> int:
    return MISSING if math.isnan(value) else round(min(max(value, -LARGEST_COUNT), LARGEST_COUNT))


def _word(value: float) -> int:
    return round(min(max(value, 0), LARGEST_WORD))
