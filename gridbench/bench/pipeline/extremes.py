"""The lowest and highest clean value of the channels that a drill has expectations of."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gridbench.attack_injector.targets import Selection
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.streams import Block, Verdicts, finite


class Extremes:
    def __init__(self, watched: Sequence[tuple[str, str | None]], timeline: Timeline) -> None:
        """`watched` holds a channel pattern and a phase, or None for the whole run."""
        self._timeline = timeline
        self._selections = {pattern: Selection([pattern]) for pattern, _ in watched}
        self._ranges = dict.fromkeys(watched, (np.nan, np.nan))

    def follow(self, rows: Block | Verdicts) -> None:
        for (pattern, phase), (low, high) in self._ranges.items() if isinstance(rows, Block) else ():
            inside = np.full(len(rows), phase is None)
            for span in self._timeline.spans:
                inside |= (span.part.name == phase) & (rows.time_ns >= span.start_ns) & (rows.time_ns < span.end_ns)
            values = rows.clean[self._selections[pattern].mask(rows.group)[rows.stream] & inside[:, None]]
            self._ranges[pattern, phase] = np.fmin.reduce(values, initial=low), np.fmax.reduce(values, initial=high)

    def summary(self) -> list[dict[str, Any]]:
        return [
            {"channel": pattern, "phase": phase, "lowest": finite(low), "highest": finite(high)}
            for (pattern, phase), (low, high) in self._ranges.items()
        ]
