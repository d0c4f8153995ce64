"""The lowest and highest clean value of the channels that a drill has expectations of."""

from collections.abc import Sequence

import numpy as np

from gridbench.attack_injector.targets import Selection
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.core.arrays import finite
from gridbench.core.blocks import Block
from gridbench.detecting.verdicts import Verdicts
from gridbench.scoring.summary import ChannelRange


class Extremes:
    def __init__(self, watched: Sequence[tuple[str, str | None]], timeline: Timeline) -> None:
        """`watched` holds a channel pattern and a phase, or None for the whole run."""
        self._timeline = timeline
        self._selections = {pattern: Selection([pattern]) for pattern, _ in watched}
        self._ranges = dict.fromkeys(watched, (np.nan, np.nan))

    def follow(self, rows: Block | Verdicts) -> None:
        if not isinstance(rows, Block):
            return
        for (pattern, phase), (low, high) in self._ranges.items():
            inside = np.full(len(rows), phase is None)
            for occurrence in self._timeline.occurrences:
                if occurrence.entry.name == phase:
                    inside |= (rows.time_ns >= occurrence.start_ns) & (rows.time_ns < occurrence.end_ns)
            values = rows.measured[self._selections[pattern].mask(rows.group)[rows.stream] & inside[:, None]]
            self._ranges[pattern, phase] = np.fmin.reduce(values, initial=low), np.fmax.reduce(values, initial=high)

    def summary(self) -> list[ChannelRange]:
        return [
            ChannelRange(channel=pattern, phase=phase, lowest=finite(low), highest=finite(high))
            for (pattern, phase), (low, high) in self._ranges.items()
        ]
