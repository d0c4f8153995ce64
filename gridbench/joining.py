"""Joins channels of several streams into one stream, for a detector that reads them all. See docs/detectors.md."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gridbench.clock import NEVER_NS, SECOND_NS
from gridbench.errors import BadInput
from gridbench.streams import ABSENT, NORMAL, OUT_OF_ORDER, Block, Channel, Flags, Floats, Group, Ints, Rows
from gridbench.windows import NEAR

HEARD_WITHIN_NS = 3 * SECOND_NS  # after the first of the streams; the others may still be connecting
INCOMPLETE = "incomplete"  # the flag of a tick at which some stream has no sample
MOST_TICKS = 10_000  # in one block


class Tap(NamedTuple):
    """One channel of one stream."""

    name: str  # as a target would name it
    source: str
    owner: str  # the stream, or its source if that has only one
    channel: str
    unit: str

    def is_of(self, group: Group, stream: str) -> bool:
        return group.source == self.source and self.owner in (stream, self.source)


def taps_of(channels: Mapping[str, str], sources: Iterable[str]) -> tuple[Tap, ...]:
    """Empty unless every channel is named by one of these sources, or by a stream of one."""
    longest_first = sorted(sources, key=len, reverse=True)
    taps = []
    for name, unit in channels.items():
        source = next((source for source in longest_first if name.startswith((f"{source}.", f"{source}/"))), None)
        if source is None or "." not in name[len(source) :]:
            return ()
        owner = source if name[len(source)] == "." else name.rpartition(".")[0]
        taps.append(Tap(name, source, owner, name[len(owner) + 1 :], unit))
    return tuple(taps)


def sources_of(taps: Iterable[Tap]) -> list[str]:
    return list(dict.fromkeys(tap.source for tap in taps))


def joined_name(taps: Iterable[Tap]) -> str:
    sources = sources_of(taps)
    return "+".join(sources) if len(sources) > 1 else f"{sources[0]}+"


class _Sample(NamedTuple):
    time_ns: int
    clean: Floats
    seen: Floats
    touched: Flags
    attack: str
    truth: str
    onset_ns: int


@dataclass
class _Member:
    """One of the streams, with its recent samples."""

    places: list[int]  # of its taps
    group: Group | None = None
    stream: str = ""
    samples: deque[_Sample] = field(default_factory=deque)
    truth: tuple[str, int] = (ABSENT, 0)  # and its onset, at the last tick at which it had a sample

    @property
    def near_ns(self) -> float:
        return NEAR * self.group.arrival_period_ns if self.group else 0

    def nearest(self, time_ns: int) -> _Sample | None:
        best = None
        for sample in self.samples:
            if sample.time_ns > time_ns + self.near_ns:
                break
            if abs(sample.time_ns - time_ns) <= (abs(best.time_ns - time_ns) - 1 if best else self.near_ns):
                best = sample
        return best


class Joiner:
    """It goes by bench times alone, so a replay joins the samples that its run joined."""

    def __init__(self, taps: Sequence[Tap], origin_ns: int, kept_s: float = 0.0) -> None:
        """`kept_s` is how far back `windows` can look."""
        self.taps, self._origin_ns, self._kept_ns = taps, origin_ns, round(kept_s * SECOND_NS)
        self.group: Group | None = None  # known once its streams have been heard
        owners = dict.fromkeys(tap.owner for tap in taps)
        self._members = [_Member([at for at, tap in enumerate(taps) if tap.owner == owner]) for owner in owners]
        self._tick = 0
        self._end_ns = NEVER_NS
        self._ended_ns: dict[str, int] = {}

    def add(self, block: Block) -> None:
        """Raises BadInput if a stream lacks a channel or has it in another unit, or if a source has several streams."""
        for member in self._members:
            first = self.taps[member.places[0]]
            if first.source != block.group.source:
                continue
            streams = [number for number, name in enumerate(block.group.streams) if first.is_of(block.group, name)]
            if len(streams) > 1:
                raise BadInput(several_streams(first, block.group))
            rows = np.flatnonzero(np.isin(block.stream, streams) & (block.flag != OUT_OF_ORDER))
            if len(rows):
                member.group, member.stream = block.group, block.group.streams[streams[0]]
                self._keep(member, block.take(rows))

    def _keep(self, member: _Member, block: Block) -> None:
        columns = [column_of(self.taps[place], block.group) for place in member.places]
        values = block.clean[:, columns], block.seen[:, columns], block.touched[:, columns]
        member.samples.extend(map(_Sample, block.time_ns.tolist(), *values, block.attack, block.truth, block.onset_ns))

    def end(self, source: str, time_ns: int) -> None:
        """Its recording is over. Until all are, that is an outage like any other."""
        self._ended_ns[source] = time_ns
        self._end_ns = max(self._ended_ns.get(name, NEVER_NS) for name in sources_of(self.taps))

    def take_due(self, heard_until_ns: int = 0) -> Block | None:
        """The next ticks that no later sample can change. All that came before `heard_until_ns` must be added."""
        group = self.group = self.group or self._begin(heard_until_ns)
        if group is None:
            return None
        ticks: list[int] = []
        while len(ticks) < MOST_TICKS and self._is_settled(self._time_of(self._tick, group), heard_until_ns):
            ticks.append(self._tick)
            self._tick += 1
        return self._block(group, ticks) if ticks else None

    def _time_of(self, tick: int, group: Group) -> int:
        return self._origin_ns + round(tick * SECOND_NS / (group.rate_hz * group.speed))

    def _is_settled(self, time_ns: int, heard_until_ns: int) -> bool:
        lasts_ns = (member.samples[-1].time_ns + member.near_ns for member in self._members if member.samples)
        if time_ns + SECOND_NS > self._end_ns and time_ns > max(lasts_ns, default=0):  # the end is noted a little late
            return False
        return all(
            (member.samples and member.samples[-1].time_ns >= time_ns) or time_ns + member.near_ns < heard_until_ns
            for member in self._members
        )

    def _begin(self, heard_until_ns: int) -> Group | None:
        """It has the rate of its slowest stream."""
        groups = [member.group for member in self._members if member.group]
        if not groups:
            return None
        slowest = max(groups, key=lambda group: group.arrival_period_ns)
        firsts_ns = [member.samples[0].time_ns if member.samples else NEVER_NS for member in self._members]
        start_ns = min(max(firsts_ns), min(firsts_ns) + HEARD_WITHIN_NS)
        if len(groups) < len(self._members) and heard_until_ns <= start_ns:
            return None
        earliest_ns = start_ns - min(group.arrival_period_ns for group in groups) / 2
        self._tick = max(0, math.ceil((earliest_ns - self._origin_ns) / slowest.arrival_period_ns))
        name = joined_name(self.taps)
        return replace(slowest, source=name, channels=self._channels(), streams=[name], provisional=False)

    def _channels(self) -> tuple[Channel, ...]:
        channels = [Channel(tap.name, tap.unit) for tap in self.taps]
        for member in self._members:
            if member.group:
                for place in member.places:
                    own = member.group.channels[column_of(self.taps[place], member.group)]
                    channels[place] = replace(own, name=self.taps[place].name)
        return tuple(channels)

    def _block(self, group: Group, ticks: list[int]) -> Block:
        count = len(ticks)
        time_ns = np.array([self._time_of(tick, group) for tick in ticks])
        rows = Rows(
            group, np.zeros(count, np.int64), time_ns, np.full(count, ABSENT, object), np.zeros(count, np.int64)
        )
        values, flag = np.full((count, len(self.taps)), np.nan), np.full(count, ABSENT, object)
        block = Block.of_clean(rows, np.array(ticks) * group.period_ns, time_ns.copy(), values, flag)
        for row, tick_ns in enumerate(time_ns.tolist()):
            for member in self._members:
                self._fill_in(block, row, member, tick_ns)
            truths = [member.truth for member in self._members]
            block.truth[row], block.onset_ns[row] = min(truths, key=lambda one: (one[0] == ABSENT, one[0] == NORMAL))
        return block

    def _fill_in(self, block: Block, row: int, member: _Member, tick_ns: int) -> None:
        while len(member.samples) > 1 and member.samples[0].time_ns < tick_ns - member.near_ns - self._kept_ns:
            member.samples.popleft()
        sample = member.nearest(tick_ns)
        if sample is None or np.isnan(sample.clean).all():
            block.flag[row] = INCOMPLETE
        if sample is None:
            return
        member.truth = sample.truth, sample.onset_ns
        at = row, member.places
        block.clean[at], block.seen[at], block.touched[at] = sample.clean, sample.seen, sample.touched
        block.time_ns[row] = max(block.time_ns[row], sample.time_ns)  # no verdict comes before its data
        block.attack[row] = sample.attack or block.attack[row]

    def windows(self, now_ns: int, ages_ns: Ints) -> tuple[Floats, Floats]:
        """Both twins as they stand, for an attacker. The newest row has the latest sample of each stream."""
        clean, seen = np.full((2, len(ages_ns), len(self.taps)), np.nan)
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
        """Which taps are among the channels that `of_stream` picks from their streams."""
        picked = np.zeros(len(self.taps), bool)
        for member in self._members:
            if member.group:
                own = of_stream(member.group, member.stream)
                picked[member.places] = [own[column_of(self.taps[place], member.group)] for place in member.places]
        return picked


def column_of(tap: Tap, group: Group) -> int:
    if tap.channel not in group.channel_names:
        raise BadInput(f"it needs {tap.name}, but {tap.owner} has {', '.join(group.channel_names)}")
    column = group.channel_names.index(tap.channel)
    unit = group.channels[column].unit
    if tap.unit and unit != tap.unit:
        raise BadInput(f"it needs {tap.name} in {tap.unit}, but {tap.owner} gives {unit or 'no unit'}")
    return column


def wiring(taps: Sequence[Tap], group: Group, stream: str) -> tuple[list[int], list[int]]:
    """The places of this stream's taps, and their columns in it."""
    places = [place for place, tap in enumerate(taps) if tap.is_of(group, stream)]
    return places, [column_of(taps[place], group) for place in places]


def several_streams(tap: Tap, group: Group) -> str:
    return f"{tap.source} has several streams, so name one, as in {group.streams[0]}.{tap.channel}"
