"""Follows the true readings for a detector's `should_alarm`, and labels its verdicts by them."""

from bisect import bisect_right
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gridbench.attack_injector.targets import Selection
from gridbench.bench.files.should_alarm import ShouldAlarm
from gridbench.core.arrays import Flags
from gridbench.core.blocks import OUT_OF_ORDER, Block, Rows
from gridbench.core.clock import to_ns
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.detecting.verdicts import Verdicts
from gridbench.models.card import Card

MOST_CHANGES = 2000  # for each stream; far more than lie between a sample and its verdict


class _Due(NamedTuple):
    time_ns: int
    label: str
    onset_ns: int


@dataclass
class _FollowedStream:
    changes: list[_Due] = field(default_factory=list)
    crossed: tuple[int, int] | None = None  # the bench time and the pace of the first sample beyond the limit

    def at(self, time_ns: int) -> _Due:
        place = bisect_right(self.changes, time_ns, key=attrgetter("time_ns"))
        return self.changes[place - 1] if place else _Due(0, ABSENT, 0)


class DueAlarms:
    """A missing reading leaves the truth as it was."""

    def __init__(self, rule: ShouldAlarm, card: Card) -> None:
        self._rule, self._selection = rule, Selection([rule.channel])
        self._label = rule.label or next(name for name in card.classes if name != NORMAL)
        self._streams: dict[str, _FollowedStream] = {}

    @property
    def is_due(self) -> bool:
        return any(stream.changes[-1].label == self._label for stream in self._streams.values())

    def follow(self, block: Block) -> None:
        watched = self._selection.mask(block.group)[block.stream] & ~np.isnan(block.clean)
        low = -np.inf if self._rule.below is None else self._rule.below
        high = np.inf if self._rule.above is None else self._rule.above
        is_beyond: Flags = (watched & ((block.clean < low) | (block.clean > high))).any(axis=1)
        rows = np.flatnonzero(watched.any(axis=1) & (block.flag != OUT_OF_ORDER))
        columns = block.stream_names(), block.time_ns, block.pace_ns, is_beyond
        for name, time_ns, pace_ns, beyond in zip(*(column[rows].tolist() for column in columns), strict=True):
            stream = self._streams.setdefault(name, _FollowedStream())
            stream.crossed = (stream.crossed or (time_ns, pace_ns)) if beyond else None
            due = _Due(time_ns, NORMAL, time_ns)
            if stream.crossed and pace_ns - stream.crossed[1] >= to_ns(self._rule.for_s) - block.group.period_ns // 4:
                due = _Due(time_ns, self._label, stream.crossed[0])
            if not stream.changes or stream.changes[-1].label != due.label:
                stream.changes = [*stream.changes[-MOST_CHANGES:], due]

    def label(self, verdicts: Verdicts, rows: Rows) -> None:
        """A stream that has the channel is judged by its own readings, and any other by all that have it."""
        truth, onset_ns = np.full(len(rows), ABSENT, object), np.zeros(len(rows), np.int64)
        for row, (name, time_ns) in enumerate(zip(rows.stream_names(), rows.time_ns.tolist(), strict=True)):
            streams = [self._streams[name]] if name in self._streams else self._streams.values()
            dues = [stream.at(time_ns) for stream in streams]
            if dues:
                _, truth[row], onset_ns[row] = min(dues, key=self._precedence)
        verdicts.truth, verdicts.clean_truth, verdicts.onset_ns = truth, truth.copy(), onset_ns

    def _precedence(self, due: _Due) -> tuple[int, int]:
        """The earliest alarm comes first, and otherwise the latest return to normal."""
        if due.label == self._label:
            return 0, due.onset_ns
        return (1 if due.label == NORMAL else 2), -due.onset_ns
