"""Cuts a clean run into short episodes, which attacks are then tried on side by side."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gridbench.audit.scripts import ScriptedEvent
from gridbench.bench.files.installed import InstalledDetector
from gridbench.core.arrays import Floats, Ints, Labels
from gridbench.core.blocks import OUT_OF_ORDER, Block
from gridbench.core.clock import SECOND_NS
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.streams import Group
from gridbench.models.detectors.detector import Detector
from gridbench.scoring.episodes import GRACE_S
from gridbench.store.recordings import streams_of_run

T = TypeVar("T")

# An attack begins with an event, in quiet time, or on an event's last sample. In a `moment` it has long been going on.
# An `averted` episode is that of an event as it would have been without it. Only a counterfeit is tried there.
Kind = Literal["event", "quiet", "aftermath", "moment", "averted"]

# In beats: a detector's ticks, or tenths of a second if it is faster.
SHORTEST_BEAT_S = 0.1
LONGEST_EVENT, QUIET, LOOKBACK, RAMP_LEAD, WARM_UP = 100, 30, 50, 10, 300
LONGER = 10  # times: of events where long ones are wanted, and of quiet time for a stateful detector
MOST_QUIET, MOST_FOR_A_LABEL = 12, 8  # that are cut, of which the detector may get some wrong
NO_CLASS = -2  # the right verdict on a label that is not among a detector's classes


class Situation(NamedTuple):
    kind: Kind
    label: str  # the true one
    element: str = ""  # where it happens, if the label does not say

    @property
    def name(self) -> str:
        return f"{self.label} ({self.element})" if self.element else self.label


@dataclass(frozen=True)
class Lengths:
    """In samples of the stream."""

    tick: int
    ages: tuple[int, ...]  # of a window's samples, the oldest first
    warm_up: int  # which the detector needs before its first verdict
    longest_event: int
    quiet: int
    grace: int
    lookback: int  # of a replay or a delay
    ramp_lead: int

    @classmethod
    def of(cls, detector: Detector, group: Group, long_events: bool = False) -> "Lengths":
        rule = detector.card.window_rule(group)
        beat = max(rule.tick_ns, SHORTEST_BEAT_S * SECOND_NS) / group.period_ns
        ages = np.rint(rule.ages_ns / group.period_ns).astype(int).tolist()
        return cls(
            tick=math.ceil(rule.tick_ns / group.period_ns - 0.01),
            ages=tuple(ages),
            warm_up=ages[0] + (round(WARM_UP * beat) if detector.has_memory else 0),
            longest_event=max(round(LONGEST_EVENT * beat), 2 * ages[0]) * (LONGER if long_events else 1),
            quiet=max(round(QUIET * beat), round(1.5 * ages[0])),
            grace=math.ceil(GRACE_S * group.rate_hz),
            lookback=round(LOOKBACK * beat),
            ramp_lead=round(RAMP_LEAD * beat),
        )

    @property
    def lead(self) -> int:
        """What an episode holds from before its start."""
        return max(self.warm_up + self.ramp_lead, self.lookback)


@dataclass(frozen=True, eq=False)
class Episode:
    situation: Situation
    values: Floats  # samples by streams by channels
    start: int  # the sample at which it begins, after those that lead up to it
    right: Ints  # for each sample, the number of the class that is the right verdict
    whole_length: int  # in the run, where an event may last longer
    at_s: float  # its start in the run
    calm: int  # how many samples before its start are normal
    events: tuple[ScriptedEvent, ...] = ()  # those that caused it, if they were scripted
    counterfeit: Floats | None = None  # from its start on: without its event, or with the one that is `shown`
    shown: ScriptedEvent | None = None
    of_sources: NDArray[np.float32] | None = None  # from the sample before its start: every channel of its sources

    @property
    def length(self) -> int:
        return len(self.values) - self.start


@dataclass(frozen=True)
class Cutter:
    """For one stream."""

    detector: Detector
    lengths: Lengths
    block: Block
    shown: Sequence[Block]  # the streams that the detector judges together with it, itself among them
    events: Sequence[ScriptedEvent]
    origin_ns: int
    counterfeits: Mapping[str, Floats] | None = None  # by stream: its rows under a counterfeit during each event
    of_sources: Sequence[Block] = ()  # every stream of the detector's sources, where a hidden change can be tried

    @cached_property
    def _own(self) -> Labels:
        own = self.detector.card.own_labels(self.block.truth)
        if (own == ABSENT).all():  # nothing is known to have happened
            own[:] = NORMAL
        return own

    @cached_property
    def _right(self) -> Ints:
        numbers = {name: number for number, name in enumerate(self.detector.card.classes)}
        return np.array([numbers.get(label, NO_CLASS) for label in self._own])

    def episodes(self, until_s: float | None) -> Iterator[Episode]:
        """At most a few for each situation, spread over the run."""
        lengths, truth = self.lengths, self.block.truth
        own = self._own[self.block.time_ns <= self.origin_ns + (until_s or math.inf) * SECOND_NS]
        edges = np.r_[0, np.flatnonzero(own[1:] != own[:-1]) + 1, len(own)].tolist()
        events: defaultdict[Situation, list[int]] = defaultdict(list)
        calms = []
        for place, (start, end) in enumerate(pairwise(edges)):
            if own[start] == NORMAL:
                calms.append((start, end))
            elif own[start] != ABSENT and start >= lengths.warm_up and place and own[start - 1] == NORMAL:
                causes = self._events_between(start - 1, start)
                element = causes[0].element if causes and causes[0].label == truth[start] else ""
                events[Situation("event", truth[start], "" if element == truth[start] else element)].append(place)
        yield from self._quiet(calms)
        for situation, places in events.items():
            rested = [place for place in places if edges[place] - edges[place - 1] >= lengths.lead]
            for place in spread(rested if len(rested) >= MOST_FOR_A_LABEL / 2 else places, MOST_FOR_A_LABEL):
                yield from self._of_event(situation, *edges[place - 1 : place + 2])

    def _quiet(self, calms: Sequence[tuple[int, int]]) -> Iterator[Episode]:
        """A state can add up a small lie, so a detector with one gets episodes as long as the calms allow."""
        lengths = self.lengths
        length, settled = lengths.quiet, lengths.grace + lengths.warm_up + lengths.ramp_lead
        if self.detector.has_memory:
            longest = max((end - start - settled for start, end in calms), default=0)
            length = max(length, min(longest, LONGER * length))
        quiet = [(first, start) for start, end in calms for first in range(start + settled, end - length + 1, length)]
        for first, since in spread(quiet, MOST_QUIET):
            yield self._episode(Situation("quiet", NORMAL), first, length, first - since)

    def moment(self, row: int, usual: Floats) -> Episode:
        """The verdicts from this row on. It opens with the usual readings, which is what a freeze would hold."""
        length = self.lengths.quiet if self.detector.has_memory else 1
        whole = self._episode(Situation("moment", ""), row, length, 0)
        first = max(whole.start - self.lengths.warm_up - 1, 0)
        values = whole.values[first:].copy()
        values[0] = usual
        return replace(whole, values=values, start=whole.start - first, right=whole.right[first:])

    def _of_event(self, situation: Situation, calm_since: int, start: int, end: int) -> Iterator[Episode]:
        lengths, own = self.lengths, self._own
        later_calm = np.flatnonzero(own[end:] == NORMAL)
        over = end + int(later_calm[0]) if len(later_calm) else len(own)  # another label may follow this one
        causes = self._events_between(start - 1, min(over + 1, len(own) - 1))
        yield self._episode(situation, start, max(end - start, lengths.tick), start - calm_since, causes)
        after = 1 + lengths.grace + lengths.quiet
        if over == end and end - 1 + after <= len(own) and (own[end : end - 1 + after] == NORMAL).all():
            yield self._episode(situation._replace(kind="aftermath"), end - 1, after, 0, causes)

    def _events_between(self, first: int, last: int) -> tuple[ScriptedEvent, ...]:
        after_s, until_s = (self.block.time_ns[[first, last]] - self.origin_ns) / SECOND_NS
        return tuple(event for event in self.events if after_s < event.at_s <= until_s)

    def _episode(
        self, situation: Situation, start: int, whole: int, calm: int, causes: tuple[ScriptedEvent, ...] = ()
    ) -> Episode:
        lead = self.lengths.lead
        length = min(whole, self.lengths.longest_event) if situation.kind == "event" else whole
        columns = self.detector.card.columns_in(self.block.group)
        values = np.full((lead + length, len(self.shown), len(columns)), np.nan)
        for stream, block in enumerate(self.shown):
            rows, places = self._near(block, start, length)
            values[places, stream] = block.clean[rows][:, columns]
        rows, places = self._near(self.block, start, length)
        right = self._right[rows][np.maximum(np.searchsorted(places, np.arange(len(values)), "right") - 1, 0)]
        if situation.kind == "event":  # it may be over by the verdict that falls due on it
            right[lead:] = self._right[start]
        at_s = (int(self.block.time_ns[start]) - self.origin_ns) / SECOND_NS
        episode = Episode(situation, values, lead, right, whole, at_s, min(calm, lead), causes)
        if self.counterfeits and situation.kind == "event" and causes:
            counterfeit = values.copy()
            for stream, block in enumerate(self.shown):
                rows, places = self._near(block, start, length)
                counterfeit[places, stream] = self.counterfeits[name_of(block)][rows][:, columns]
            episode = replace(episode, counterfeit=counterfeit[lead:].copy())
        if self.of_sources and situation.kind in ("event", "quiet"):
            episode = replace(episode, of_sources=self._of_sources(start, length))
        return episode

    def _of_sources(self, start: int, length: int) -> NDArray[np.float32]:
        """Each stream's latest sample at the times of the detector's."""
        period_ns = self.block.group.arrival_period_ns
        times_ns = self.block.time_ns[start] + np.arange(-1, length) * period_ns + period_ns // 10
        parts = [one.clean[np.maximum(np.searchsorted(one.time_ns, times_ns) - 1, 0)] for one in self.of_sources]
        return np.hstack(parts).astype(np.float32)

    def _near(self, block: Block, start: int, length: int) -> tuple[Ints, Ints]:
        """The rows of a stream that lie in an episode, and their places in it."""
        period_ns, lead = block.group.period_ns, self.lengths.lead
        start_ns = int(self.block.pace_ns[start])
        bounds_ns = start_ns + np.rint(np.array([-lead - 0.49, length - 0.51]) * period_ns).astype(np.int64)
        rows = np.arange(*np.searchsorted(block.pace_ns, bounds_ns))
        return rows, lead + np.rint((block.pace_ns[rows] - start_ns) / period_ns).astype(np.int64)


def name_of(block: Block) -> str:
    """That of a block's one stream."""
    return block.group.streams[block.stream[0]]


def blocks_read(installed: InstalledDetector, run: Path) -> dict[str, Block]:
    """By its name, each stream of a run that a detector judges."""
    streams = streams_of_run(run, list(installed.detector.card.channels))
    blocks = [one for one in streams if one.group.source == installed.source]
    return {name_of(one): one.take(one.flag != OUT_OF_ORDER) for one in blocks if one.group is blocks[0].group}


def spread(options: Sequence[T], most: int) -> list[T]:
    places = np.unique(np.linspace(0, len(options) - 1, min(most, len(options))).round().astype(int))
    return [options[place] for place in places]
