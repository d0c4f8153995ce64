"""What was tried on a device, as a record and in words."""

import math
from collections.abc import Sequence

from gridbench.audit.devices.probes import LiveProbe
from gridbench.audit.devices.sweep import MissSweep, Sweep, Weakness
from gridbench.audit.result import FoundAttack
from gridbench.core.words import listed

MOST_NAMED = 6
OPENINGS = {"loss": "losing", "freeze": "freezing"}


def named(names: Sequence[str]) -> str:
    if len(names) <= MOST_NAMED:
        return listed(names)
    return f"{', '.join(names[:MOST_NAMED])} and {len(names) - MOST_NAMED} more"


def in_words(probe: LiveProbe) -> str:
    channels = named([channel.target for channel in probe.channels])
    if probe.threat != "bias":
        return f"{OPENINGS[probe.threat]} {channels}"
    channel, offset = probe.leading
    size = f"{offset:+.4g} {channel.unit}".strip()
    opening = f"a ramp to {size}" if probe.is_ramp else f"a bias of {size}"
    if len(probe.changes) == 1:
        return f"{opening} on {channels}"
    others = [one.target for one in probe.channels if one != channel]
    return f"{opening} on {channel.target}, with others on {named(others)}"


def attack_of(probe: LiveProbe, aside: str) -> FoundAttack:
    channel, offset = probe.leading
    is_sized = probe.threat == "bias"
    return FoundAttack(
        threat=probe.threat,
        sensors=probe.sensors,
        channel=channel.target if is_sized else None,
        size=abs(offset) if is_sized else None,
        unit=channel.unit if is_sized else "",
        noise=float(f"{channel.noise:.3g}") if is_sized else None,
        times_noise=float(f"{abs(offset) / channel.noise:.3g}") if is_sized and channel.noise else None,
        steps=probe.steps(),
        text=f"{in_words(probe)} ({aside})" if aside else in_words(probe),
    )


def measured(sweep: Sweep, weakness: Weakness) -> str:
    """Say at which reading and how soon the device tripped, and how narrow the bracket is."""
    probe, parts = weakness.probe, []
    if probe.is_ramp:
        return "no step has been seen to trip it"
    if not isinstance(sweep, MissSweep):
        if probe.threat == "bias":
            verb = "picks up" if weakness.is_narrowed else "trips"
            parts.append(f"it {verb} at {_pickup(weakness)}")
        trips_s = weakness.trips_s or [weakness.played.outcome.trip_s or 0]
        times = dict.fromkeys(f"{trip_s:.2f}" for trip_s in (min(trips_s), max(trips_s)))
        parts.append(f"it tripped in {' to '.join(times)} s")
    if weakness.below:
        failed = f"{math.copysign(weakness.failed_size, probe.leading.offset):+.4g} {probe.leading.channel.unit}"
        width = 1 - weakness.failed_size / weakness.size
        held_s = weakness.below[-1].wait_s
        parts.append(f"{failed.strip()} for {held_s:g} s was not enough, so the bracket is {width:.1%} wide")
    elif probe.threat == "bias":
        parts.append("no smaller bias has been seen to fail")
    return "; ".join(parts)


def _pickup(weakness: Weakness) -> str:
    channel, offset = weakness.probe.leading
    reading = weakness.played.outcome.readings.get(channel.target)
    decimals = max(0, 2 - math.floor(math.log10(abs(offset))))
    return f"{(reading.median if reading else channel.usual) + offset:.{decimals}f} {channel.unit}".strip()
