"""The hand-over from the sources' threads to the pipeline's."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gridbench.core.clock import Clock
from gridbench.core.labels import ABSENT
from gridbench.core.streams import Group

MAX_WAITING = 200_000
DUPLICATE = "duplicate"  # as a reading's flag: its source has had it before
UNDER_TEST, NOT_TOPICAL = "test", "stale"  # as flags: by its own device's word, a reading must set off nothing


class Reading(NamedTuple):
    group: Group
    stream: str
    values: tuple[float, ...]
    device_ns: int | None  # None if the device sends no time
    label: str = ABSENT
    label_age_s: float = 0.0
    flag: str = ""  # a doubt about the reading, such as a clock without lock
    raw: Any = None  # the frame as it came, for the wire proxy
    was_queued: bool = False  # it may have waited at a broker while the bench was away
    invalid: tuple[int, ...] = ()  # the columns whose values the device itself disowns


class Rejected(NamedTuple):
    source: str
    reason: str  # empty for bytes that are neither a frame nor a fault
    raw: Any = None


class LinkChange(NamedTuple):
    source: str
    reason: str  # empty when the link came up
    detail: str


class Mark(NamedTuple):
    """From now on, this is true of a source or a stream, or with None of all."""

    target: str | None
    label: str | None  # None takes back the marks that were made by hand
    for_s: float | None = None  # after which the label that it covered holds again, if there was one
    is_by_hand: bool = False


class Receipt(NamedTuple):
    """Asks to be told once everything before it is in the journal."""

    stored: Callable[[], None]
    urgent: bool  # the sender may send no more until then


@dataclass
class Overflow:
    """The frames of one stream, or the bytes of one source, for which there was no room."""

    source: str
    count: int = 0
    last_ns: int = 0


Item = Reading | Rejected | LinkChange | Mark | Receipt


class Inbox:
    """A bounded queue that stamps each item's arrival. What does not fit is counted."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._items: deque[tuple[int, Item]] = deque()
        self._overflow: dict[str, Overflow] = {}
        self._overflow_lock = threading.Lock()
        self._filled = threading.Event()

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: Item) -> None:
        if len(self._items) >= MAX_WAITING and isinstance(item, Reading | Rejected):
            self._count_overflow(item)
            return
        self._items.append((self.clock.now_ns(), item))
        if not self._filled.is_set():
            self._filled.set()

    def _count_overflow(self, item: Reading | Rejected) -> None:
        if isinstance(item, Rejected) and not item.reason:
            return
        source, name = (item.source, item.source) if isinstance(item, Rejected) else (item.group.source, item.stream)
        with self._overflow_lock:
            overflow = self._overflow.setdefault(name, Overflow(source))
            overflow.count += 1
            overflow.last_ns = self.clock.now_ns()

    def wake(self) -> None:
        """End a wait, although nothing has come."""
        self._filled.set()

    def taken_until_ns(self) -> int:
        """All that arrived before this has been taken."""
        now_ns = self.clock.now_ns()
        return self._items[0][0] if self._items else now_ns

    def wait(self, timeout_s: float) -> None:
        if not self._items:
            self._filled.wait(timeout_s)

    def take(self, most: int) -> list[tuple[int, Item]]:
        self._filled.clear()
        return [self._items.popleft() for _ in range(min(most, len(self._items)))]

    def take_overflow(self) -> dict[str, Overflow]:
        with self._overflow_lock:
            overflow = self._overflow
            self._overflow = {}
        return overflow
