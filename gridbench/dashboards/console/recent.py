"""The last moments of a live run. The pipeline only appends to queues; all else is done in the server's threads."""

from collections import deque
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from gridbench.bench.running.health import Status
from gridbench.core.arrays import Floats, finite, share
from gridbench.core.blocks import Block
from gridbench.core.clock import SECOND_NS
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.reports.traces import is_angle, wrapped
from gridbench.scoring.summary import RollingScores
from gridbench.scoring.tallies import ROLLING_NS

SHOWN_S = 40
MAX_VALUES = 2_000_000
ATTACKED_FOR_NS = SECOND_NS  # or two of its periods: a channel counts as attacked for so long after it was touched


class StreamNow(NamedTuple):
    """One detector on one stream, over the last few seconds."""

    detector: str
    stream: str
    sop: float | None
    trouble: float  # the share of its verdicts that were wrong, absent, or changed when they should not be
    seen: str
    clean: str
    truth: str


class ScoresThen(NamedTuple):
    at_s: float
    detectors: dict[str, RollingScores]
    is_attacked: bool


class Recent:
    def __init__(self) -> None:
        self.blocks: deque[tuple[int, Block]] = deque()  # each with its number
        self.scores: deque[ScoresThen] = deque(maxlen=6 * SHOWN_S)
        self.groups: dict[tuple[str, tuple[str, ...]], Group] = {}
        self._verdicts: deque[Verdicts] = deque()
        self._numbers = count(1)
        self._values = 0

    def keep(self, rows: Block | Verdicts, status: Status) -> None:
        if isinstance(rows, Block):
            self.groups[rows.group.source, tuple(rows.group.channel_names)] = rows.group
            self.blocks.append((next(self._numbers), rows))
            self._values += rows.clean.size
            oldest_ns = rows.time_ns[0] - SHOWN_S * SECOND_NS
            while len(self.blocks) > 1 and (self.blocks[0][1].time_ns[0] < oldest_ns or self._values > MAX_VALUES):
                self._values -= self.blocks.popleft()[1].clean.size
        else:
            self._verdicts.append(rows)
            while self._verdicts[0].time_ns[-1] < rows.time_ns[-1] - 2 * ROLLING_NS:
                self._verdicts.popleft()
        if not self.scores or self.scores[-1].at_s != status.elapsed_s:
            self.scores.append(ScoresThen(status.elapsed_s, status.detectors, bool(status.attacks)))

    def samples(self, stream: str, after_block: int) -> tuple[Block | None, int]:
        """Those of one stream in the blocks after that one, with the number of the newest block."""
        blocks = [(number, block) for number, block in self.blocks.copy() if number > after_block]
        groups = dict.fromkeys(block.group for _, block in blocks)
        group = next((group for group in reversed(groups) if stream in group.streams), None)
        newest = blocks[-1][0] if blocks else after_block
        if group is None:
            return None, newest
        place = group.streams.index(stream)
        return Block.joined([block.take(block.stream == place) for _, block in blocks if block.group is group]), newest

    def newest_truth(self, source: str) -> str:
        return next((block.truth[-1] for _, block in reversed(self.blocks.copy()) if block.group.source == source), "")

    def attacked(self, now_ns: int) -> dict[str, list[str]]:
        """The channels of each stream that an attack has just touched."""
        touched: dict[Group, Any] = {}
        for _, block in reversed(self.blocks.copy()):
            group, age_ns = block.group, now_ns - block.time_ns[-1]
            if age_ns > 5 * ATTACKED_FOR_NS:
                break
            if age_ns <= max(ATTACKED_FOR_NS, 2 * group.arrival_period_ns) and block.touched.any():
                if group not in touched:
                    touched[group] = np.zeros((len(group.streams), len(group.channels)), bool)
                np.logical_or.at(touched[group], block.stream, block.touched)
        return {
            group.streams[row]: [group.channels[column].name for column in np.flatnonzero(flags[row])]
            for group, flags in touched.items()
            for row in np.flatnonzero(flags.any(axis=1))
        }

    def each_stream(self, now_ns: int) -> list[StreamNow]:
        """The worst first."""
        parts: dict[tuple[str, Group], list[Verdicts]] = {}
        for verdicts in self._verdicts.copy():
            parts.setdefault((verdicts.detector, verdicts.group), []).append(verdicts)
        joined = (Verdicts.joined(some) for some in parts.values())
        streams = [
            one for verdicts in joined for one in _by_stream(verdicts.take(verdicts.time_ns > now_ns - ROLLING_NS))
        ]
        return sorted(streams, key=lambda one: -one.trouble)


def _by_stream(verdicts: Verdicts) -> Iterator[StreamNow]:
    should_change = verdicts.truth != verdicts.clean_truth  # as for a detector of attacks
    troubled = verdicts.wrong | ~verdicts.available | (verdicts.changed & ~should_change)
    due, compared, changed, trouble = (
        np.bincount(verdicts.stream, flags * verdicts.ticks)
        for flags in (1, verdicts.compared, verdicts.changed, troubled)
    )
    real = verdicts.as_acted_on()
    streams, from_the_end = np.unique(verdicts.stream[::-1], return_index=True)
    for stream, row in zip(streams.tolist(), (len(verdicts) - 1 - from_the_end).tolist(), strict=True):
        shares = share(compared[stream] - changed[stream], compared[stream]), float(trouble[stream] / due[stream])
        labels = real.seen[row], verdicts.clean[row], real.truth[row]
        yield StreamNow(verdicts.detector, verdicts.group.streams[stream], *shares, *labels)


def as_rows(block: Block, origin_ns: int) -> list[list[Any]]:
    """Each sample's time, truth, twins and touched channels. An attacked angle is kept near the clean one."""
    angles = [is_angle(channel) for channel in block.group.channels]
    seen = np.where(angles, block.clean + wrapped(block.seen - block.clean), block.seen)
    at_s = ((block.time_ns - origin_ns) / SECOND_NS).tolist()
    columns = at_s, block.truth, map(_plain, block.clean), map(_plain, seen), block.touched.tolist()
    return [list(row) for row in zip(*columns, strict=True)]


def _plain(values: Floats) -> list[float | None]:
    return [finite(value) for value in values.tolist()]
