"""Joins channels of several streams into one stream, for a detector that reads them all. See docs/detectors.md."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from gridbench.core.alignment import (
    HELD_FOR,
    Alignment,
    ByArrival,
    BySlowestStream,
    ByStamps,
    Member,
    MemberSample,
    Tick,
)
from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.blocks import GPS_UNLOCKED, OUT_OF_ORDER, Block, Rows
from gridbench.core.clock import MICROSECOND_NS, NEVER_NS, SECOND_NS, to_ns
from gridbench.core.errors import BadInput
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.settings import Duration, Settings
from gridbench.core.streams import Channel, Group

HEARD_WITHIN_NS = 3 * SECOND_NS  # after the first of the streams; the others may still be connecting
INCOMPLETE = "incomplete"  # the flag of a tick at which some stream has no sample
SLOW_NS = SECOND_NS  # a stream with a longer period is not waited for; its samples are the ticks
MOST_TICKS = 10_000  # in one block


class JoinedChannel(NamedTuple):
    """One channel of one stream."""

    name: str  # as a target would name it
    source: str
    owner: str  # the stream, or its source if that has only one
    channel: str
    unit: str

    def is_of(self, group: Group, stream: str) -> bool:
        return group.source == self.source and self.owner in (stream, self.source)


def joined_channels_of(channels: Mapping[str, str], sources: Iterable[str]) -> tuple[JoinedChannel, ...]:
    """Empty unless every channel is named by one of these sources, or by a stream of one."""
    longest_first = sorted(sources, key=len, reverse=True)
    joined_channels = []
    for name, unit in channels.items():
        source = next((source for source in longest_first if name.startswith((f"{source}.", f"{source}/"))), None)
        if source is None or "." not in name[len(source) :]:
            return ()
        owner = source if name[len(source)] == "." else name.rpartition(".")[0]
        joined_channels.append(JoinedChannel(name, source, owner, name[len(owner) + 1 :], unit))
    return tuple(joined_channels)


def sources_of(joined_channels: Iterable[JoinedChannel]) -> list[str]:
    return list(dict.fromkeys(wanted.source for wanted in joined_channels))


def joined_name(joined_channels: Iterable[JoinedChannel]) -> str:
    sources = sources_of(joined_channels)
    return "+".join(sources) if len(sources) > 1 else f"{sources[0]}+"


class Joining(Settings):
    """How a detector's streams are joined."""

    align: Literal["stamps", "arrival"] | None = None
    """What the streams are aligned by. By default that is their stamps, if all have GPS clocks."""
    wait_s: Duration = Field(0.5, alias="wait", le=60)
    """By stamps: how long after the first frame of a tick the others are waited for."""

    @classmethod
    def among(cls, entry: Mapping[str, Any]) -> "Joining":
        """Take these settings from a detector's entry in a bench file."""
        return Joining.model_validate({key: entry[key] for key in ("align", "wait") if key in entry})


class Joiner:
    def __init__(
        self,
        joined_channels: Sequence[JoinedChannel],
        origin_ns: int,
        groups: Sequence[Group] = (),
        settings: Joining | None = None,
        kept_s: float = 0.0,
    ) -> None:
        """`groups` are those that are known before any sample. `kept_s` is how far back `windows` can look."""
        self.joined_channels, self._origin_ns, self._kept_ns = joined_channels, origin_ns, to_ns(kept_s)
        self._settings = settings or Joining()
        self.group: Group | None = None  # known once its streams have been heard
        self._members = [
            self._member(owner, groups) for owner in dict.fromkeys(wanted.owner for wanted in joined_channels)
        ]
        self._found: dict[Group, tuple[int, list[tuple[Member, int]]]] = {}  # after the count of its streams
        self._columns: dict[tuple[Member, Group], Ints] = {}
        self._alignment: Alignment | None = None
        self._last_ns = 0
        self._end_ns = NEVER_NS
        self._ended_ns: dict[str, int] = {}

    def _member(self, owner: str, groups: Sequence[Group]) -> Member:
        places = [place for place, wanted in enumerate(self.joined_channels) if wanted.owner == owner]
        wanted = self.joined_channels[places[0]]
        own = (one for one in groups if any(wanted.is_of(one, stream) for stream in one.streams or [owner]))
        return Member(owner, places, next((one for one in own if not one.provisional), None))

    def add(self, block: Block) -> None:
        """Raises BadInput if a stream lacks a channel or has it in another unit, or if a source has several streams."""
        in_order = block.flag != OUT_OF_ORDER
        for member, stream in self._members_in(block.group):
            rows = np.flatnonzero((block.stream == stream) & in_order)
            if len(rows):
                samples = self._samples(member, block if len(rows) == len(block) else block.take(rows))
                member.group, member.stream = block.group, block.group.streams[stream]
                member.first = member.first or samples[0]
                member.samples += samples
                if self._alignment:
                    self._alignment.add(member, samples)

    def _members_in(self, group: Group) -> list[tuple[Member, int]]:
        """Each with its stream's number. They are sought anew only when the group has gained a stream."""
        count, found = self._found.get(group, (0, []))
        if count == len(group.streams):
            return found
        found = []
        for member in self._members:
            first = self.joined_channels[member.places[0]]
            streams = [number for number, name in enumerate(group.streams) if first.is_of(group, name)]
            if len(streams) > 1:
                raise BadInput(several_streams(first, group))
            found += [(member, stream) for stream in streams]
        self._found[group] = len(group.streams), found
        return found

    def _samples(self, member: Member, block: Block) -> list[MemberSample]:
        if (member, block.group) not in self._columns:
            wanted = [self.joined_channels[place] for place in member.places]
            self._columns[member, block.group] = np.array([column_of(one, block.group) for one in wanted])
        columns = self._columns[member, block.group]
        stamps = np.array([block.device_ns, block.seen_device_ns], object)
        stamps[:, block.flag == GPS_UNLOCKED] = None
        values = block.clean[:, columns], block.seen[:, columns], block.touched[:, columns]
        return list(
            map(
                MemberSample,
                block.time_ns.tolist(),
                *stamps,
                *values,
                block.attack,
                block.truth,
                block.onset_ns,
                block.stale,
            )
        )

    def end(self, source: str, time_ns: int) -> None:
        """Take note that a source has played its whole recording. Until all have, that is an outage like any other."""
        self._ended_ns[source] = time_ns
        self._end_ns = max(self._ended_ns.get(name, NEVER_NS) for name in sources_of(self.joined_channels))

    def out_of_step_s(self) -> dict[str, float]:
        return self._alignment.out_of_step_s() if self._alignment else {}

    def take_due(self, heard_until_ns: int = 0) -> Block | None:
        """The next ticks that no later sample can change. All that came before `heard_until_ns` must be added."""
        self._begin_if_due(heard_until_ns)
        alignment, group = self._alignment, self.group
        if alignment is None or group is None:
            self._forget(heard_until_ns)
            return None
        lasts_ns = [member.samples[-1].time_ns + member.near_ns for member in self._members if member.samples]
        end_ns = max([self._end_ns - SECOND_NS, *lasts_ns])  # the end is noted a little late
        ticks: list[Tick] = []
        while len(ticks) < MOST_TICKS and (tick := alignment.next_tick(heard_until_ns, end_ns)):
            self._last_ns = max(tick.time_ns, self._last_ns + MICROSECOND_NS)  # bench time is unique within a stream
            ticks.append(tick._replace(time_ns=self._last_ns))
            self._forget(alignment.needed_from_ns(0))
        self._forget(alignment.needed_from_ns(heard_until_ns))
        return self._block(group, ticks) if ticks else None

    def _forget(self, needed_from_ns: int) -> None:
        before_ns = needed_from_ns - self._kept_ns - to_ns(self._settings.wait_s) - SECOND_NS
        for member in self._members:
            member.forget(before_ns - HELD_FOR * member.period_ns)

    def _begin_if_due(self, heard_until_ns: int) -> None:
        """The joined stream has the rate of the slowest, even if that one describes itself only after the start."""
        firsts_ns = [member.first_ns for member in self._members]
        if min(firsts_ns) == NEVER_NS:
            return
        groups = [member.group for member in self._members if member.group]
        slowest = max(groups, key=lambda group: group.arrival_period_ns)
        if self.group is None:
            awaited_ns = max(HEARD_WITHIN_NS, round(HELD_FOR * slowest.arrival_period_ns))
            start_ns = min(max(firsts_ns), min(firsts_ns) + awaited_ns)
            if max(firsts_ns) == NEVER_NS and heard_until_ns <= start_ns:
                return
        elif slowest.arrival_period_ns > self.group.arrival_period_ns:
            start_ns = max(self._last_ns, *(member.first_ns for member in self._members if member.group is slowest))
        else:
            return
        name = joined_name(self.joined_channels)
        self.group = replace(slowest, source=name, channels=self._channels(), streams=[name], provisional=False)
        self._alignment = self._new_alignment(self.group, groups, start_ns)

    def _new_alignment(self, joined: Group, groups: Sequence[Group], start_ns: int) -> Alignment:
        align = self._settings.align or ("stamps" if all(group.has_gps for group in groups) else "arrival")
        if align == "stamps" and all(group.speed == 1 for group in groups):
            return ByStamps(self._members, joined, self._origin_ns, start_ns, to_ns(self._settings.wait_s))
        if joined.arrival_period_ns > SLOW_NS:
            return BySlowestStream(self._members, joined, self._origin_ns, start_ns)
        return ByArrival(self._members, joined, self._origin_ns, start_ns)

    def _channels(self) -> tuple[Channel, ...]:
        channels = [Channel(wanted.name, wanted.unit) for wanted in self.joined_channels]
        for member in self._members:
            if member.group and member.stream:
                for place in member.places:
                    own = member.group.channels[column_of(self.joined_channels[place], member.group)]
                    channels[place] = replace(own, name=self.joined_channels[place].name)
        return tuple(channels)

    def _block(self, group: Group, ticks: list[Tick]) -> Block:
        count = len(ticks)
        time_ns, pace_ns = np.array([(tick.time_ns, tick.pace_ns) for tick in ticks]).T.copy()
        rows = Rows(
            group, np.zeros(count, np.int64), time_ns, np.full(count, ABSENT, object), np.zeros(count, np.int64)
        )
        values, flag = np.full((count, len(self.joined_channels)), np.nan), np.full(count, ABSENT, object)
        block = Block.of_clean(rows, pace_ns, time_ns.copy(), values, flag)
        for row, tick in enumerate(ticks):
            for member, clean, seen in zip(self._members, tick.clean, tick.seen, strict=True):
                _fill_in(block, row, member, clean, seen)
            truths = [member.truth for member in self._members]
            block.truth[row], block.onset_ns[row] = min(truths, key=lambda one: (one[0] == ABSENT, one[0] == NORMAL))
        return block

    def windows(self, now_ns: int, ages_ns: Ints) -> tuple[Floats, Floats]:
        """Both twins as they stand, for an attacker. The newest row has the latest sample of each stream."""
        clean, seen = np.full((2, len(ages_ns), len(self.joined_channels)), np.nan)
        for member in self._members:
            if not member.samples or member.group is None:
                continue
            times_ns = np.array([sample.time_ns for sample in member.samples])
            errors_ns = np.abs(times_ns - (now_ns - ages_ns / member.group.speed)[:, None])
            near_ns = np.where(ages_ns, member.near_ns, 2 * member.near_ns)
            for row in np.flatnonzero(errors_ns.min(axis=1) <= near_ns):
                sample = member.samples[errors_ns[row].argmin()]
                clean[row, member.places], seen[row, member.places] = sample.clean, sample.seen
        return clean, seen

    def picked(self, of_stream: Callable[[Group, str], Flags]) -> Flags:
        """Which joined channels are among the channels that `of_stream` picks from their streams."""
        picked = np.zeros(len(self.joined_channels), bool)
        for member in self._members:
            if member.group and member.stream:
                own = of_stream(member.group, member.stream)
                picked[member.places] = [
                    own[column_of(self.joined_channels[place], member.group)] for place in member.places
                ]
        return picked


def _fill_in(block: Block, row: int, member: Member, clean: MemberSample | None, seen: MemberSample | None) -> None:
    at = row, member.places
    if clean is None or np.isnan(clean.clean).all():
        block.flag[row] = INCOMPLETE
    if clean:
        member.truth = clean.truth, clean.onset_ns
        block.clean[at], block.touched[at] = clean.clean, clean.touched
        block.attack[row] = clean.attack or block.attack[row]
    if seen:
        block.seen[at] = seen.seen
        block.stale[row] |= seen.is_stale or member.is_outdated(seen, int(block.time_ns[row]))
        block.attack[row] = seen.attack or block.attack[row]
    if seen is not clean:  # a false stamp has put another frame in this one's place, or none
        block.touched[at] = True


def column_of(wanted: JoinedChannel, group: Group) -> int:
    if wanted.channel not in group.channel_names:
        raise BadInput(f"it needs {wanted.name}, but {wanted.owner} has {', '.join(group.channel_names)}")
    column = group.channel_names.index(wanted.channel)
    unit = group.channels[column].unit
    if wanted.unit and unit != wanted.unit:
        raise BadInput(f"it needs {wanted.name} in {wanted.unit}, but {wanted.owner} gives {unit or 'no unit'}")
    return column


def wiring(joined_channels: Sequence[JoinedChannel], group: Group, stream: str) -> tuple[list[int], list[int]]:
    """The places of this stream's joined channels, and their columns in it."""
    places = [place for place, wanted in enumerate(joined_channels) if wanted.is_of(group, stream)]
    return places, [column_of(joined_channels[place], group) for place in places]


def several_streams(wanted: JoinedChannel, group: Group) -> str:
    return f"{wanted.source} has several streams, so name one, as in {group.streams[0]}.{wanted.channel}"
