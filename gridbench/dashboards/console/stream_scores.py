"""The rolling scores of a detector that judges many streams apart. A mean over those would hide one that is beaten."""

from collections import deque
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Flags
from gridbench.core.labels import NORMAL
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.scoring.summary import RollingScores
from gridbench.scoring.tallies import ROLLING_NS, Rolling, count_rows


class StreamTrouble(NamedTuple):
    """One detector on one stream, over the last few seconds."""

    detector: str
    stream: str
    bad_share: float  # of its verdicts: those that were wrong, absent, or changed when they should not be
    changed_share: float
    seen: str  # the newest verdict that is acted on


class _Batch(NamedTuple):
    verdicts: Verdicts
    is_bad: Flags
    is_changed: Flags

    @classmethod
    def of(cls, verdicts: Verdicts) -> "_Batch":
        should_change = verdicts.truth != verdicts.clean_truth  # as for a detector of attacks
        is_changed = verdicts.changed & ~should_change
        return cls(verdicts, verdicts.wrong | ~verdicts.available | is_changed, is_changed)


class StreamScores:
    def __init__(self) -> None:
        self._batches: dict[Group, deque[_Batch]] = {}

    @property
    def stream_count(self) -> int:
        return sum(len(group.streams) for group in self._batches)

    def add(self, parts: list[Verdicts]) -> None:
        """Take some verdicts of one group."""
        batches = self._batches.setdefault(parts[0].group, deque())
        if self.stream_count > 1:
            batches.append(_Batch.of(Verdicts.joined(parts)))

    def worst_first(self, now_ns: int) -> list[StreamTrouble]:
        since_ns = now_ns - ROLLING_NS
        streams = []
        for group, batches in self._batches.items():
            while batches and batches[0].verdicts.time_ns.max() <= since_ns:
                batches.popleft()
            streams += _troubles(group, batches, since_ns)
        return sorted(streams, key=lambda one: (-one.bad_share, -one.changed_share))

    def of_stream(self, stream: str, now_ns: int) -> RollingScores:
        """Score a stream that `worst_first` has just listed, by the rules of the bench's own status."""
        group = next(group for group, batches in self._batches.items() if batches and stream in group.streams)
        place = group.streams.index(stream)
        verdicts = Verdicts.joined([one.take(one.stream == place) for one, _, _ in self._batches[group]])
        verdicts = verdicts.take(verdicts.time_ns > now_ns - ROLLING_NS)
        attacked = _rolling(verdicts, now_ns)
        scores = _rolling(verdicts.as_acted_on(), now_ns)
        scores.sop, scores.caught, scores.unarmed = attacked.sop, attacked.caught, attacked.seen
        return scores


def _troubles(group: Group, batches: deque[_Batch], since_ns: int) -> list[StreamTrouble]:
    count = len(group.streams)
    due, bad, changed = np.zeros((3, count))
    seen = np.full(count, "", object)
    for verdicts, is_bad, is_changed in batches:
        ticks = np.where(verdicts.time_ns > since_ns, verdicts.ticks, 0)
        due += np.bincount(verdicts.stream, ticks, count)
        bad += np.bincount(verdicts.stream, ticks * is_bad, count)
        changed += np.bincount(verdicts.stream, ticks * is_changed, count)
        seen[verdicts.stream] = verdicts.acted_on
    return [
        StreamTrouble(
            batches[0].verdicts.detector, group.streams[row], bad[row] / due[row], changed[row] / due[row], seen[row]
        )
        for row in np.flatnonzero(due).tolist()
    ]


def _rolling(verdicts: Verdicts, now_ns: int) -> RollingScores:
    rolling = Rolling()
    rolling.add(verdicts, count_rows(verdicts, in_normal_time=verdicts.truth == NORMAL).sum(axis=1))
    return rolling.scores(now_ns)
