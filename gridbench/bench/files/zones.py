"""The `zones` of a bench file, and which of a detector's channels each of them holds."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from itertools import compress
from typing import NamedTuple

import numpy as np

from gridbench.attack_injector import targets
from gridbench.core.arrays import Flags
from gridbench.core.errors import BadInput
from gridbench.core.streams import Group
from gridbench.core.zones import Zones
from gridbench.sim.plants.description import EmulatedSource

MAX_ZONES = 1000
MARKS_OF_PATTERNS = "./*?[+"


class Input(NamedTuple):
    """Where one column of a detector's window comes from."""

    source: str
    stream: str
    channel: str


def check_zone(name: str, zones: Zones, groups: Sequence[Group], actuators: Collection[str]) -> None:
    if any(name in (group.source, *group.streams) for group in groups):
        raise BadInput(f"{name} is also the name of a source; give the zone another")
    if any(mark in name for mark in MARKS_OF_PATTERNS):
        raise BadInput(f"a zone's name cannot have any of {' '.join(MARKS_OF_PATTERNS)}, which patterns use")
    if not zones[name]:
        raise BadInput("a zone needs at least one member, such as a stream or a sensor")
    for member in zones[name]:
        if member in zones:
            raise BadInput(f"{member} is a zone, and cannot be a member; list its members, since zones may overlap")
        if not names_an_actuator(member, actuators):
            targets.check(member, groups)


def names_an_actuator(pattern: str, actuators: Collection[str]) -> bool:
    return any(fnmatchcase(actuator, pattern) for actuator in actuators)


def zones_of_source(source: EmulatedSource, zones: Zones) -> tuple[frozenset[str], ...]:
    """For each zone, the channels that it names of a detector that is yet to be trained on this source."""
    names = [channel.name for channel in source.channels]
    window = [Input(source.group.source, stream, one.name) for stream, own in source.streams.items() for one in own]
    return tuple(frozenset(compress(names, named_inputs(members, [window])[0])) for members in zones.values())


def named_inputs(patterns: Sequence[str], windows: Sequence[Sequence[Input]]) -> Flags:
    """Which inputs the patterns name: windows by columns."""
    return np.array([[any(targets.matches(one, *place) for one in patterns) for place in row] for row in windows])
