"""Spans of time, and lists of them."""

from collections.abc import Iterable
from typing import NamedTuple

from gridbench.core.clock import NEVER_NS


class TimeSpan(NamedTuple):
    """The time from its start up to its end, which is not part of it."""

    start_ns: int = -NEVER_NS
    end_ns: int = NEVER_NS

    @property
    def is_empty(self) -> bool:
        return self.start_ns >= self.end_ns

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns

    def within(self, other: "TimeSpan") -> "TimeSpan":
        return TimeSpan(max(self.start_ns, other.start_ns), min(self.end_ns, other.end_ns))

    def overlaps(self, other: "TimeSpan") -> bool:
        return not self.within(other).is_empty

    def widened(self, by_ns: int) -> "TimeSpan":
        return TimeSpan(self.start_ns - by_ns, self.end_ns + by_ns).within(ALWAYS)

    def shifted(self, by_ns: int) -> "TimeSpan":
        return TimeSpan(self.start_ns + by_ns, self.end_ns + by_ns).within(ALWAYS)

    def without(self, holes: Iterable["TimeSpan"]) -> list["TimeSpan"]:
        left, start_ns = [], self.start_ns
        for hole in united(holes):
            left.append(TimeSpan(start_ns, min(hole.start_ns, self.end_ns)))
            start_ns = max(start_ns, hole.end_ns)
        left.append(TimeSpan(start_ns, self.end_ns))
        return [span for span in left if not span.is_empty]


ALWAYS = TimeSpan()


def united(spans: Iterable[TimeSpan], bridged_ns: int = 0) -> list[TimeSpan]:
    """Put spans in order, and join those that overlap or are at most `bridged_ns` apart."""
    joined: list[TimeSpan] = []
    for span in sorted(span for span in spans if not span.is_empty):
        if joined and span.start_ns <= joined[-1].end_ns + bridged_ns:
            joined[-1] = TimeSpan(joined[-1].start_ns, max(joined[-1].end_ns, span.end_ns))
        else:
            joined.append(span)
    return joined


def parts_within(spans: Iterable[TimeSpan], limits: TimeSpan) -> list[TimeSpan]:
    return [span.within(limits) for span in spans if span.overlaps(limits)]
