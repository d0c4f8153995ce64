"""Time, in nanoseconds since 1970 (UTC). The pipeline is handed a clock and never reads the host's."""

import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol

SECOND_NS = 1_000_000_000
MICROSECOND_NS = 1000
NEVER_NS = 2**63 - 1


def to_ns(seconds: float) -> int:
    return round(seconds * SECOND_NS)


def iso(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns / SECOND_NS, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Clock(Protocol):
    def now_ns(self) -> int: ...


def _uptime_ns() -> int:
    """Read a clock that counts the time in which the host sleeps, which Linux's monotonic clock does not."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    return time.monotonic_ns()


class WallClock:
    """Reads the host's time once and counts on from there, so a step of the host clock cannot reorder a run."""

    def __init__(self) -> None:
        self._offset_ns = time.time_ns() - _uptime_ns()

    def now_ns(self) -> int:
        return (self._offset_ns + _uptime_ns()) // MICROSECOND_NS * MICROSECOND_NS


@dataclass
class SetClock:
    """Virtual or recorded time: it stands wherever it was put."""

    time_ns: int = 0

    def now_ns(self) -> int:
        return self.time_ns
