"""Zones, each of which an attacker takes whole. A party is what counts as one sensor: a zone, or a sensor in none."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from gridbench.core.arrays import Flags
from gridbench.core.streams import sensor_channels, sensors_of

Zones = Mapping[str, Sequence[str]]  # by each zone's name, its members, which are patterns as targets are
Parties = dict[str, tuple[int, ...]]  # by each party's name, the columns that it holds


def expanded(patterns: Iterable[str], zones: Zones) -> tuple[str, ...]:
    """Return the patterns, with each zone's members in the place of its name."""
    return tuple(member for pattern in patterns for member in zones.get(pattern, (pattern,)))


def columns_of(flags: Flags) -> tuple[int, ...]:
    return tuple(np.flatnonzero(flags).tolist())


def sensors_as_parties(channels: Collection[str]) -> Parties:
    """Return the parties of some channels where there are no zones."""
    return dict(zip(sensors_of(channels), map(columns_of, sensor_channels(channels)), strict=True))


def party_channels(parties: Parties, count: int) -> Flags:
    """Return which of `count` channels each party holds: parties by channels."""
    flags = np.zeros((len(parties), count), bool)
    for row, columns in zip(flags, parties.values(), strict=True):
        row[list(columns)] = True
    return flags


def whole_sensors(channels: Flags, sensors: Flags) -> Flags:
    """Widen some channels to all those of their sensors. `sensors` is sensors by channels."""
    return channels @ sensors.T @ sensors


def with_zones(sensors: Flags, zones: Flags) -> Flags:
    """Return parties by channels: the sensors that are in no zone, and then the zones that hold any."""
    zones = whole_sensors(zones, sensors)
    parties = np.vstack([sensors & ~zones.any(axis=0), zones])
    return parties[parties.any(axis=1)]


def can_be_covered(channels: Flags, parties: Flags, count: int) -> bool:
    """Whether `count` of the parties, which may overlap, hold all these channels between them."""
    if not channels.any():
        return True
    if count == 0:
        return False
    holders = parties[parties[:, channels.argmax()]]
    return any(can_be_covered(channels & ~holder, parties, count - 1) for holder in holders)
