"""Watches for the condition of a step that has a `when`, and says when the step is to begin."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np

from gridbench.attack_injector.targets import Selection
from gridbench.core.arrays import Flags
from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS, to_ns
from gridbench.core.labels import NORMAL
from gridbench.core.steps import Event, Step
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts


@dataclass(eq=False)
class Trigger:
    step: Step
    armed_ns: int
    left: int
    selection: Selection
    event_kind: type[Event] | None  # if its condition names one
    held: set[tuple[Group, int]] = field(default_factory=set)  # the streams in which the condition holds now

    @property
    def awaited_kind(self) -> str | None:
        """The kind of event that it waits for, if that has no true label of its own to be seen by."""
        assert self.step.when is not None
        if self.event_kind is None or self.event_kind.label_pattern:
            return None
        return str(self.step.when.event).casefold()

    def fire(self, time_ns: int) -> int | None:
        """The start of the step's next occurrence, unless it is too early for one or none is left."""
        step = self.step
        assert step.when is not None
        if not self.left or time_ns < self.armed_ns:
            return None
        start_ns = time_ns + to_ns(step.when.after_s)
        self.left -= 1
        self.armed_ns = start_ns + max(1, to_ns(max(step.for_s or 0, step.every_s or 0)))
        return start_ns

    def first_firing_ns(self, rows: Block | Verdicts) -> int:
        """Say when these rows would first fire it, or NEVER_NS. It stays as it is."""
        if not (self.left and self.watches(rows)):
            return NEVER_NS
        onsets_ns = replace(self, held=set(self.held)).onsets_ns(rows)
        return min((time_ns for time_ns in onsets_ns if time_ns >= self.armed_ns), default=NEVER_NS)

    def watches(self, rows: Block | Verdicts) -> bool:
        assert self.step.when is not None
        alarm = self.step.when.alarm
        return rows.detector == alarm if isinstance(rows, Verdicts) else not (alarm or self.awaited_kind)

    def onsets_ns(self, rows: Block | Verdicts) -> Iterator[int]:
        """When the condition begins to hold in some stream."""
        times_ns = rows.given_ns if isinstance(rows, Verdicts) else rows.time_ns
        for stream, time_ns, holds in zip(rows.stream.tolist(), times_ns.tolist(), self._holds(rows), strict=True):
            key = rows.group, stream
            if not holds:
                self.held.discard(key)
            elif key not in self.held:
                self.held.add(key)
                yield time_ns

    def _holds(self, block: Block | Verdicts) -> Flags:
        when = self.step.when
        assert when is not None
        if isinstance(block, Verdicts):
            return block.available & (block.seen != NORMAL)
        if when.event:
            pattern = (self.event_kind and self.event_kind.label_pattern) or when.event.casefold()
            return np.array([fnmatchcase(label, pattern) for label in block.truth.tolist()])
        measured = block.measured
        above = measured > (np.inf if when.above is None else when.above)
        below = measured < (-np.inf if when.below is None else when.below)
        return ((above | below) & self.selection.mask(block.group)[block.stream]).any(axis=1)
