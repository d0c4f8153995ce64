"""Channels, the sensors that read them, and groups of streams."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints

MAX_STREAMS = 5000
MAX_CHANNELS = 12_000
LARGEST_READING = 1e30  # no sensor means more, and sums of more overflow
RESERVED_CHANNELS = ("time", "run", "source", "stream", "truth", "flag", "device_ns", "lost")  # by InfluxDB's schema


@dataclass(frozen=True)
class Channel:
    name: str
    unit: str = ""
    step: float = 0.0  # the wire's resolution, where it carries whole counts or fixed decimals
    single: bool = False  # the wire carries 32-bit floats
    limits: tuple[float, float] = (-LARGEST_READING, LARGEST_READING)  # what the wire can carry

    @property
    def is_phase_angle(self) -> bool:
        return self.unit == "rad" and self.name.endswith("angle")

    def rounded(self, values: Floats) -> Floats:
        """The nearest values that the wire can carry."""
        values = np.minimum(np.maximum(values, self.limits[0]), self.limits[1])
        if self.step:
            return np.rint(values / self.step) / (1 / self.step)
        return values.astype(np.float32).astype(np.float64) if self.single else values


@dataclass(eq=False)
class Group:
    """The streams of one source that share channels and a rate, and so can share arrays."""

    source: str
    channels: tuple[Channel, ...]
    rate_hz: float
    nominal_hz: float | None = None
    streams: list[str] = field(default_factory=list)
    provisional: bool = False  # a stand-in, until the device has described itself
    speed: float = 1.0  # an emulator may play its samples faster or slower than their stamps say
    measures_the_grid: bool = False  # its `frequency` is known to be the grid's, even with no `nominal_hz`
    has_gps: bool = False  # its stamps are from a locked clock, except where a sample is flagged as unlocked
    has_quality: bool = False  # each value comes with its device's word on whether it is valid
    control_blocks: dict[str, list[str]] = field(default_factory=dict)  # the channels that GOOSE sends as one state

    @cached_property
    def period_ns(self) -> int:
        return round(1e9 / self.rate_hz)

    @cached_property
    def arrival_period_ns(self) -> int:
        """The bench time from one sample to the next."""
        return round(1e9 / self.rate_hz / self.speed)

    @cached_property
    def silent_after_ns(self) -> int:
        """A stream that has been quiet for longer than this is silent."""
        return 1_000_000_000 + 2 * self.arrival_period_ns

    @cached_property
    def age_limit_ns(self) -> int:
        """How late a reading may arrive, and how long after that its verdict may come, and still move hardware."""
        return min(2_000_000_000 + self.arrival_period_ns, 10_000_000_000)

    @cached_property
    def wires(self) -> list[tuple[Channel, Ints]]:
        """Each kind of rounding among the channels, with the columns that have it."""
        kinds = [replace(channel, name="", unit="") for channel in self.channels]
        return [(kind, np.flatnonzero([other == kind for other in kinds])) for kind in dict.fromkeys(kinds)]

    @cached_property
    def sensors(self) -> Flags:
        return sensor_channels(self.channel_names)

    @cached_property
    def frequency_columns(self) -> list[int]:
        """The columns that are known to hold the grid's frequency, and so can be checked for sense."""
        if not (self.measures_the_grid or self.nominal_hz):  # a drive's, say, can be anything
            return []
        return [index for index, one in enumerate(self.channels) if (one.name, one.unit) == ("frequency", "Hz")]

    def impossible(self, values: Floats) -> Flags:
        """The readings that no sensor means. The last axis is the channels."""
        impossible = np.abs(values) > LARGEST_READING
        for column in self.frequency_columns:
            impossible[..., column] |= implausible(values[..., column], self.nominal_hz)
        return impossible

    @property
    def channel_names(self) -> list[str]:
        return [channel.name for channel in self.channels]


def sensor_of(channel: str) -> str:
    """A grid's bus16_voltage and bus16_angle are read by one sensor, bus16.

    So are pmus/2.voltage and pmus/2.angle, in a joined stream. Any other channel is a sensor by itself.
    """
    of_an_element = re.fullmatch(r"((?:.+\.)?(?:bus\d+|gen\d+(?:-\d+)?))_.+", channel)
    shared = of_an_element or re.fullmatch(r"(.+/.+)\.[^.]+", channel)
    return shared[1] if shared else channel


def sensors_of(channels: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(sensor_of, channels)))


def sensor_channels(channels: Iterable[str]) -> Flags:
    """Which channels each sensor reads: sensors by channels."""
    sensors = np.array([sensor_of(channel) for channel in channels])
    return np.array(list(dict.fromkeys(sensors.tolist())))[:, None] == sensors


def implausible(frequency_hz: Floats, nominal_hz: float | None) -> Flags:
    low_hz, high_hz = (0.8 * nominal_hz, 1.2 * nominal_hz) if nominal_hz else (40.0, 72.0)
    return (frequency_hz < low_hz) | (frequency_hz > high_hz)
