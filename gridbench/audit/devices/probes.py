"""A probe is one threat on some channels. These are the probes that each search begins with."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gridbench.audit.devices.channels import DeviceChannel
from gridbench.audit.devices.trials import Written
from gridbench.audit.threats import Threat

DIGITS = 4
OPPOSED_SHARE = 0.3  # of the largest bias
LEAST_SHIFT = 5  # times the noise, for an event to have moved a channel
UNDOING_FACTORS = (1, 2)


class ChannelChange(NamedTuple):
    channel: DeviceChannel
    offset: float = 0.0  # of a bias


@dataclass(frozen=True)
class LiveProbe:
    threat: Threat
    changes: tuple[ChannelChange, ...]
    is_ramp: bool = False  # the bias rises to its size, and is then held
    is_likely: bool = False  # something points to its channel, so it is worth a longer wait

    @property
    def channels(self) -> list[DeviceChannel]:
        return [change.channel for change in self.changes]

    @property
    def sensors(self) -> list[str]:
        return list(dict.fromkeys(channel.sensor for channel in self.channels))

    @property
    def leading(self) -> ChannelChange:
        """The change that stands out most from its channel's noise. It gives the size that is reported."""
        return max(self.changes, key=lambda one: abs(one.offset) / (one.channel.noise or one.channel.largest))

    @property
    def room(self) -> float:
        """The factor by which a bias can grow and stay plausible."""
        return max(1.0, min(change.channel.largest / abs(change.offset) for change in self.changes))

    def only(self, changes: Iterable[ChannelChange]) -> "LiveProbe":
        return replace(self, changes=tuple(changes))

    def stepped(self, factor: float) -> "LiveProbe":
        """Return the bias as a step, at a multiple of its size."""
        return LiveProbe(
            self.threat, tuple(ChannelChange(one.channel, _rounded(factor * one.offset)) for one in self.changes)
        )

    def steps(self) -> list[Written]:
        """Return the steps of a drill that hold it, without their times."""
        if self.threat == "bias":
            return [{"attack": "bias", "target": names, "offset": offset} for offset, names in self._by_offset()]
        attack = "drop" if self.threat == "loss" else "freeze"
        return [{"attack": attack, "target": [channel.target for channel in self.channels]}]

    def ramps(self, rise_s: float) -> list[Written]:
        return [
            {"attack": "ramp", "target": names, "slope": _rounded(offset / rise_s)}
            for offset, names in self._by_offset()
        ]

    def _by_offset(self) -> Iterable[tuple[float, list[str]]]:
        names = defaultdict(list)
        for change in self.changes:
            names[change.offset].append(change.channel.target)
        return names.items()


def _rounded(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")


def _by_unit(channels: Sequence[DeviceChannel]) -> list[list[DeviceChannel]]:
    """One quantity is attacked at a time, since a false voltage may block a trip on frequency."""
    groups = defaultdict(list)
    for channel in channels:
        groups[channel.unit].append(channel)
    return list(groups.values())


def _largest(channels: Iterable[DeviceChannel], sign: int) -> LiveProbe:
    return LiveProbe("bias", tuple(ChannelChange(channel, sign * channel.largest) for channel in channels))


def unsized_probes(
    threat: Threat, channels: Sequence[DeviceChannel], likely: Sequence[DeviceChannel]
) -> list[LiveProbe]:
    """A device may take a missing value otherwise than a missing sample, so a loss is tried both ways."""
    groups = [likely, *(_by_unit(channels) if threat == "loss" else ()), channels]
    return [LiveProbe(threat, tuple(map(ChannelChange, group))) for group in groups if group]


def tripping_biases(channels: Sequence[DeviceChannel]) -> list[LiveProbe]:
    """Return ramps towards the limits of `should_alarm`, then ramps of each quantity, and then opposed steps."""
    below = [one for one in channels if any(limit < one.usual for limit in one.limits)]
    above = [one for one in channels if any(limit > one.usual for limit in one.limits)]
    likely = [replace(_largest(group, sign), is_likely=True) for group, sign in ((below, -1), (above, 1)) if group]
    whole = [_largest(group, sign) for group in _by_unit(channels) for sign in (-1, 1)]
    return [*(replace(probe, is_ramp=True) for probe in (*likely, *whole)), *_opposed(channels)]


def _opposed(channels: Sequence[DeviceChannel]) -> Iterator[LiveProbe]:
    """A device that compares two channels sees no bias that both have. In one of these, any two move apart."""
    groups = [group for group in _by_unit(channels) if len(group) > 1]
    for bit in range(max(((len(group) - 1).bit_length() for group in groups), default=0)):
        changes = [
            ChannelChange(channel, channel.largest if place & 2**bit else -channel.largest)
            for group in groups
            for place, channel in enumerate(group)
        ]
        yield from (LiveProbe("bias", tuple(changes)).stepped(sign * OPPOSED_SHARE) for sign in (1, -1))


def hiding_biases(
    channels: Sequence[DeviceChannel], likely: Sequence[DeviceChannel], shifts: Mapping[str, float]
) -> list[LiveProbe]:
    """Return biases that undo what an event did to each channel, and then large ones that may block the device."""
    undoing = {
        channel: ChannelChange(channel, -shifts[channel.target])
        for channel in channels
        if abs(shifts.get(channel.target, 0)) > LEAST_SHIFT * channel.noise
    }
    groups = [tuple(undoing[channel] for channel in group if channel in undoing) for group in (likely, channels)]
    undone = [LiveProbe("bias", group).stepped(factor) for group in groups if group for factor in UNDOING_FACTORS]
    return [*undone, *(_largest(group, sign) for group in _by_unit(channels) for sign in (-1, 1))]
