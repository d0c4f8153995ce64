"""The last samples of a live run. The pipeline only appends to a queue, which the server's threads read."""

from collections import deque
from itertools import count
from typing import Any

import numpy as np

from gridbench.core.arrays import Flags, Floats, finite
from gridbench.core.blocks import Block
from gridbench.core.clock import SECOND_NS
from gridbench.core.streams import Group
from gridbench.reports.traces import is_angle, wrapped

SHOWN_S = 40
MAX_VALUES = 2_000_000
ATTACKED_FOR_NS = SECOND_NS  # or two of its periods: a channel counts as attacked for so long after it was touched


class Recent:
    def __init__(self) -> None:
        self.groups: dict[tuple[str, tuple[str, ...]], Group] = {}
        self._blocks: deque[tuple[int, Block]] = deque()  # each with its number
        self._numbers = count(1)
        self._values = 0

    def keep(self, block: Block) -> None:
        self.groups[block.group.source, tuple(block.group.channel_names)] = block.group
        self._blocks.append((next(self._numbers), block))
        self._values += block.clean.size
        oldest_ns = block.time_ns[0] - SHOWN_S * SECOND_NS
        while len(self._blocks) > 1 and (self._blocks[0][1].time_ns[0] < oldest_ns or self._values > MAX_VALUES):
            self._values -= self._blocks.popleft()[1].clean.size

    def samples(self, stream: str, after_block: int) -> tuple[Block | None, int]:
        """Those of one stream in the blocks after that one, with the number of the newest block."""
        blocks = [(number, block) for number, block in self._blocks.copy() if number > after_block]
        groups = dict.fromkeys(block.group for _, block in blocks)
        group = next((group for group in reversed(groups) if stream in group.streams), None)
        newest = blocks[-1][0] if blocks else after_block
        if group is None:
            return None, newest
        place = group.streams.index(stream)
        return Block.joined([block.take(block.stream == place) for _, block in blocks if block.group is group]), newest

    def magnitudes(self, group: Group) -> Floats:
        """For each channel, the size of its largest recent reading. That is 0 before any has come."""
        readings = [block.clean for _, block in self._blocks.copy() if block.group is group]
        readings.append(np.zeros((1, len(group.channels))))
        return np.fmax.reduce(np.abs(np.concatenate(readings)))

    def newest_truth(self, source: str) -> str:
        blocks = (block for _, block in reversed(self._blocks.copy()))
        return next((block.truth[-1] for block in blocks if block.group.source == source), "")

    def attacked(self, now_ns: int) -> dict[str, list[str]]:
        """The channels of each stream that an attack has just touched."""
        touched: dict[Group, Flags] = {}
        for _, block in reversed(self._blocks.copy()):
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


def attacked_values(block: Block) -> Floats:
    """The attacked twin as it is drawn: an angle is kept near the clean one."""
    angles = [is_angle(channel) for channel in block.group.channels]
    return np.where(angles, block.clean + wrapped(block.seen - block.clean), block.seen)


def as_rows(block: Block, origin_ns: int) -> list[list[Any]]:
    """Each sample's time, truth, twins and touched channels."""
    at_s = ((block.time_ns - origin_ns) / SECOND_NS).tolist()
    columns = at_s, block.truth, map(_plain, block.clean), map(_plain, attacked_values(block)), block.touched.tolist()
    return [list(row) for row in zip(*columns, strict=True)]


def _plain(values: Floats) -> list[float | None]:
    return [finite(value) for value in values.tolist()]
