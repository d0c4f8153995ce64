"""Patterns that name channels: `grid.p1`, `grid.omega*`, `campus/732.frequency`, or a sensor, stream or source."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache

import numpy as np

from gridbench.core.arrays import Flags
from gridbench.core.errors import BadInput, unknown
from gridbench.core.streams import Channel, Group, sensor_of
from gridbench.core.zones import Zones, expanded


def _fits(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def matches(pattern: str, source: str, stream: str, channel: str) -> bool:
    endings = {"", f".{channel}", f".{sensor_of(channel)}"}
    return any(_fits(owner + ending, pattern) for owner in (source, stream) for ending in endings)


def _tells_streams_apart(pattern: str) -> bool:
    return any(mark in pattern for mark in "/*?[")


@lru_cache(maxsize=4096)
def _named(pattern: str, source: str, stream: str, channels: tuple[str, ...]) -> Flags:
    return np.array([matches(pattern, source, stream, channel) for channel in channels], bool)


class Selection:
    """The channels that some patterns name, for each stream of a group, kept up as streams appear."""

    def __init__(self, patterns: Sequence[str], within: Sequence[str] = ()) -> None:
        self._lists = [patterns, within] if within else [patterns]
        self._tells_streams_apart = any(map(_tells_streams_apart, (*patterns, *within)))
        self._masks: dict[Group, Flags] = {}

    def row(self, group: Group, stream: str) -> Flags:
        names = tuple(group.channel_names)
        row = np.ones(len(names), bool)
        for patterns in self._lists:
            row &= np.any([_named(pattern, group.source, stream, names) for pattern in patterns], axis=0)
        return row

    def streams(self) -> list[str]:
        """Those that it has been found to reach so far."""
        return [group.streams[row] for group, mask in self._masks.items() for row in np.flatnonzero(mask.any(axis=1))]

    def sources(self) -> set[str]:
        """The sources that it has been found to reach so far."""
        return {group.source for group, mask in self._masks.items() if mask.any()}

    def mask(self, group: Group) -> Flags:
        """Streams by channels."""
        mask = self._masks.get(group, np.zeros((0, len(group.channels)), bool))
        if len(mask) < len(group.streams):
            streams = group.streams[len(mask) :]
            if self._tells_streams_apart:
                rows = np.array([self.row(group, stream) for stream in streams])
            else:
                rows = np.tile(self.row(group, group.source), (len(streams), 1))
            mask = self._masks[group] = np.vstack([mask, rows])
        return mask


def may_reach(patterns: Sequence[str], group: Group) -> bool:
    """False only if none can name a channel of this group, whatever streams it comes to have."""
    heads = [re.split(r"[*?\[]", pattern)[0] for pattern in patterns]
    owners = group.source, *group.streams
    return any(head.startswith(owner) or owner.startswith(head) for head in heads for owner in owners)


def expected_streams(group: Group, patterns: Sequence[str]) -> list[str]:
    """A group's streams. Where devices name themselves only once they send, those that the patterns foresee."""
    if group.streams:
        return group.streams
    prefix = f"{group.source}/"
    named = [pattern for pattern in patterns if pattern.startswith(prefix)]
    return [f"{prefix}0", *(pattern.rpartition(".")[0] or pattern for pattern in named)]


def reached(patterns: Sequence[str], groups: Sequence[Group], within: Sequence[str] = ()) -> list[tuple[Group, str]]:
    """The groups and channels that the patterns can reach."""
    selection = Selection(patterns, within)
    # A device that has not described itself yet may have any channel that a pattern names.
    named = tuple(Channel(pattern.rpartition(".")[2]) for pattern in patterns if "." in pattern)
    groups = [replace(group, channels=group.channels + named) if group.provisional else group for group in groups]
    return [
        (group, name)
        for group in groups
        for name, hits in zip(
            group.channel_names,
            zip(*(selection.row(group, s) for s in expected_streams(group, [*patterns, *within])), strict=True),
            strict=True,
        )
        if any(hits)
    ]


def check(pattern: str, groups: Sequence[Group], zones: Zones | None = None) -> None:
    """Raise BadInput unless the pattern names a channel, or is one of `zones` and holds one."""
    zones = zones or {}
    if not reached(expanded([pattern], zones), groups):
        if pattern in zones:
            raise BadInput(f"the zone {pattern} holds no channel here")
        names = [f"{o}.{name}" for g in groups for o in (g.source, *g.streams[:20]) for name in g.channel_names]
        raise BadInput(f"matches no channel: {unknown('target', pattern, dict.fromkeys([*zones, *names]))}")
