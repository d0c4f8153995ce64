"""The channels that a device may read, and how far each can be falsified and stay plausible."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gridbench.attack_injector.targets import matches
from gridbench.audit.devices.trials import TrueReading
from gridbench.bench.files.should_alarm import ShouldAlarm
from gridbench.core.streams import sensor_of

FREQUENCY_SHARE, VOLTAGE_SHARE = 0.05, 0.6  # of the usual reading
QUARTER_TURN = {"rad": math.pi / 2, "deg": 90.0}
OTHER_TIMES = 3  # the largest usual reading in that unit
LEAST_TIMES_NOISE = 100


class DeviceChannel(NamedTuple):
    target: str  # as a drill names it
    unit: str
    usual: float  # its reading in quiet time
    noise: float
    largest: float  # bias that is tried
    limits: tuple[float, ...]  # that `should_alarm` gives it, if any

    @property
    def sensor(self) -> str:
        return sensor_of(self.target)


def channels_of(readings: Mapping[str, TrueReading], rule: ShouldAlarm | None) -> list[DeviceChannel]:
    channels = []
    for target, reading in readings.items():
        limits: tuple[float, ...] = ()
        if rule and is_named(target, rule.channel):
            limits = tuple(limit for limit in (rule.below, rule.above) if limit is not None)
        past_limits = [2 * abs(limit - reading.median) for limit in limits]
        largest = max(_plausible(reading, readings), LEAST_TIMES_NOISE * reading.noise, *past_limits) or 1.0
        rounded = float(f"{largest:.2g}")  # so that like channels share one step of a drill
        channels.append(DeviceChannel(target, reading.unit, reading.median, reading.noise, rounded, limits))
    return channels


def is_named(target: str, pattern: str) -> bool:
    owner, _, channel = target.rpartition(".")
    return matches(pattern, owner.partition("/")[0], owner, channel)


def _plausible(reading: TrueReading, readings: Mapping[str, TrueReading]) -> float:
    size = abs(reading.median)
    if reading.unit in QUARTER_TURN:
        return QUARTER_TURN[reading.unit]
    if reading.unit == "Hz" and size > 1:
        return FREQUENCY_SHARE * size
    if reading.unit in ("V", "kV") or (reading.unit == "pu" and 0.8 < size < 1.2):
        return VOLTAGE_SHARE * size
    return OTHER_TIMES * max(abs(other.median) for other in readings.values() if other.unit == reading.unit)
