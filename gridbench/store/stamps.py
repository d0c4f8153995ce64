"""Within a run, time only counts on. The stamps that leave it follow the host's clock across that clock's steps."""

import time
from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gridbench.core.clock import MICROSECOND_NS, SECOND_NS, Clock
from gridbench.core.spans import TimeSpan, united

LEAST_STEP_NS = SECOND_NS
EASED_STEP_NS = 60 * SECOND_NS  # up to this far back, stamps run at half speed until they are in line


class ClockStep(NamedTuple):
    at_ns: int
    offset_ns: int  # from then on
    eased_from_ns: int  # the stamp from which they run at half speed; 0 where they leap


class ClockSteps:
    def __init__(self, steps: Iterable[Iterable[int]] = ()) -> None:
        self.steps = [ClockStep(*step) for step in steps]

    @property
    def offset_ns(self) -> int:
        return self.steps[-1].offset_ns if self.steps else 0

    def follow_host(self, clock: Clock) -> int:
        """How far the host's clock has stepped since the last call, or 0."""
        before_ns, host_ns, after_ns = clock.now_ns(), time.time_ns(), clock.now_ns()
        step_ns = host_ns - after_ns - self.offset_ns
        if abs(step_ns) < LEAST_STEP_NS + after_ns - before_ns:
            return 0
        # Live times are whole microseconds. Each step has nanoseconds of its own, so that no stamp comes twice.
        own_ns = (len(self.steps) + 1) % (MICROSECOND_NS // 2)
        offset_ns = (host_ns - after_ns) // MICROSECOND_NS * MICROSECOND_NS + own_ns
        eased_from_ns = self.stamp(after_ns) if -EASED_STEP_NS <= step_ns < 0 else 0
        self.steps.append(ClockStep(after_ns, offset_ns, eased_from_ns))
        return step_ns

    def stamps(self, time_ns: Any) -> Any:
        stamps_ns = time_ns
        for at_ns, offset_ns, eased_from_ns in self.steps:
            eased_ns = eased_from_ns + (time_ns - at_ns) // 2
            stamps_ns = np.where(time_ns >= at_ns, np.maximum(time_ns + offset_ns, eased_ns), stamps_ns)
        return stamps_ns

    def stamp(self, time_ns: int) -> int:
        return int(self.stamps(time_ns))

    def stamped_within(self, stamps: TimeSpan, limits: TimeSpan) -> list[TimeSpan]:
        """Find the bench times within `limits` that have these stamps. After a step back, they can be two spans."""
        steps_ns = [step.at_ns for step in self.steps if limits.start_ns < step.at_ns < limits.end_ns]
        spans = []
        for start_ns, end_ns in pairwise([limits.start_ns, *steps_ns, limits.end_ns]):
            places = (bisect_left(range(start_ns, end_ns), stamp_ns, key=self.stamp) for stamp_ns in stamps)
            spans.append(TimeSpan(*(start_ns + place for place in places)))
        return united(spans)
