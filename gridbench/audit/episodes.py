"""Cuts a clean run into short episodes, which attacks are then tried on side by side."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from gridbench.audit.scripts import Written
from gridbench.core.arrays import Floats, Ints, Labels
from gridbench.core.blocks import Block
from gridbench.core.clock import SECOND_NS
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.models.detectors.detector import Detector
from gridbench.scoring.episodes import GRACE_S

T = TypeVar("T")

# An attack begins with an event, in quiet time, or on an event's last sample.
Kind = Literal["event", "quiet", "aftermath"]

# In beats: a detector's ticks, or tenths of a second if it is faster.
SHORTEST_BEAT_S = 0.1
LONGEST_EVENT, QUIET, LOOKBACK, RAMP_LEAD, WARM_UP = 100, 30, 50, 10, 300
MOST_QUIET, MOST_FOR_A_LABEL = 12, 8  # that are cut, of which the detector may get some wrong


class Situation(NamedTuple):
    kind: Kind
    label: str  # the true one


@dataclass(frozen=True)
class Lengths:
    """In samples of the stream."""

    tick: int
    warm_up: int  # which the detector needs before its first verdict
    longest_event: int
    quiet: int
    grace: int
    lookback: int  # of a replay or a delay
    ramp_lead: int

    @classmethod
    def of(cls, detector: Detector, group: Group) -> "Lengths":
        rule = detector.card.window_rule(group)
        beat = max(rule.tick_ns, SHORTEST_BEAT_S * SECOND_NS) / group.period_ns
        span = round(rule.span_ns / group.period_ns)
        return cls(
            tick=math.ceil(rule.tick_ns / group.period_ns - 0.01),
            warm_up=span + (round(WARM_UP * beat) if detector.has_memory else 0),
            longest_event=max(round(LONGEST_EVENT * beat), 2 * span),
            quiet=max(round(QUIET * beat), round(1.5 * span)),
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
    values: Floats  # streams by samples by channels, the lead first
    truth: Labels  # for each sample
    length: int  # from its start on
    whole_length: int  # in the run, where an event may last longer
    at_s: float  # its start in the run
    calm: int  # how many samples of its lead are normal
    events: tuple[Written, ...]  # those that caused it, if they were scripted
    unproved: int | None  # of a guarded detector's verdicts on it, those that are not proved right
    is_proved: bool  # the guard's liars cannot reach any goal on it


@dataclass(frozen=True)
class Cutter:
    """For one stream."""

    detector: Detector
    lengths: Lengths
    block: Block
    shown: Sequence[Block]  # the streams that the detector judges together with it, itself among them
    verdicts: Verdicts | None  # of a guarded detector
    events: Sequence[Written]
    origin_ns: int

    def episodes(self) -> Iterator[Episode]:
        """At most a few for each label, spread over the run."""
        lengths = self.lengths
        own = self.detector.card.own_labels(self.block.truth)
        if (own == ABSENT).all():  # nothing is known to have happened
            own[:] = NORMAL
        edges = np.r_[0, np.flatnonzero(own[1:] != own[:-1]) + 1, len(own)].tolist()
        events: defaultdict[str, list[int]] = defaultdict(list)
        quiet = []
        for place, (start, end) in enumerate(pairwise(edges)):
            if own[start] == NORMAL:
                settled = lengths.grace + lengths.warm_up + lengths.ramp_lead
                quiet += [(first, start) for first in range(start + settled, end - lengths.quiet + 1, lengths.quiet)]
            elif own[start] != ABSENT and start >= lengths.warm_up and place and own[start - 1] == NORMAL:
                events[self.block.truth[start]].append(place)
        for first, since in _spread(quiet, MOST_QUIET):
            yield self._episode(Situation("quiet", NORMAL), own, first, lengths.quiet, first - since)
        for label, places in events.items():
            rested = [place for place in places if edges[place] - edges[place - 1] >= lengths.lead]
            for place in _spread(rested if len(rested) >= MOST_FOR_A_LABEL / 2 else places, MOST_FOR_A_LABEL):
                yield from self._of_event(label, own, *edges[place - 1 : place + 2])

    def _of_event(self, label: str, own: Labels, calm_since: int, start: int, end: int) -> Iterator[Episode]:
        lengths = self.lengths
        later_calm = np.flatnonzero(own[end:] == NORMAL)
        over = end + int(later_calm[0]) if len(later_calm) else len(own)  # another label may follow this one
        causes = self._events_between(start - 1, min(over + 1, len(own) - 1))
        length = max(end - start, lengths.tick)
        yield self._episode(Situation("event", label), own, start, length, start - calm_since, causes)
        after = 1 + lengths.grace + lengths.quiet
        if over == end and end - 1 + after <= len(own) and (own[end : end - 1 + after] == NORMAL).all():
            yield self._episode(Situation("aftermath", label), own, end - 1, after, 0, causes)

    def _events_between(self, first: int, last: int) -> tuple[Written, ...]:
        after_s, until_s = (self.block.time_ns[[first, last]] - self.origin_ns) / SECOND_NS
        return tuple(event for event in self.events if after_s < event["at"] <= until_s)

    def _episode(
        self, situation: Situation, own: Labels, start: int, whole: int, calm: int, causes: tuple[Written, ...] = ()
    ) -> Episode:
        length = min(whole, self.lengths.longest_event) if situation.kind == "event" else whole
        columns = self.detector.card.columns_in(self.block.group)
        values = np.full((len(self.shown), self.lengths.lead + length, len(columns)), np.nan)
        for stream, block in zip(values, self.shown, strict=True):
            rows, places = self._near(block, start, length)
            stream[places] = block.clean[rows][:, columns]
        rows, places = self._near(self.block, start, length)
        truth = own[rows][np.maximum(np.searchsorted(places, np.arange(values.shape[1]), "right") - 1, 0)]
        unproved, is_proved = self._proofs(situation, start, rows[-1])
        at_s = (int(self.block.time_ns[start]) - self.origin_ns) / SECOND_NS
        calm = min(calm, self.lengths.lead)
        return Episode(situation, values, truth, length, whole, at_s, calm, causes, unproved, is_proved)

    def _near(self, block: Block, start: int, length: int) -> tuple[Ints, Ints]:
        """The rows of a stream that lie in an episode, and their places in it."""
        period_ns, lead = block.group.period_ns, self.lengths.lead
        start_ns = int(self.block.pace_ns[start])
        bounds_ns = start_ns + np.rint(np.array([-lead - 0.49, length - 0.51]) * period_ns).astype(np.int64)
        rows = np.arange(*np.searchsorted(block.pace_ns, bounds_ns))
        return rows, lead + np.rint((block.pace_ns[rows] - start_ns) / period_ns).astype(np.int64)

    def _proofs(self, situation: Situation, first: int, last: int) -> tuple[int | None, bool]:
        """One verdict that is proved right shows and names an event. A false alarm takes just one that is not."""
        if self.verdicts is None:
            return None, False
        time_ns = self.verdicts.time_ns
        proved = self.verdicts.proved_right[
            (time_ns >= self.block.time_ns[first]) & (time_ns <= self.block.time_ns[last])
        ]
        return int((~proved).sum()), bool(proved.any() if situation.kind == "event" else proved.all())


def _spread(options: Sequence[T], most: int) -> list[T]:
    places = np.unique(np.linspace(0, len(options) - 1, min(most, len(options))).round().astype(int))
    return [options[place] for place in places]
