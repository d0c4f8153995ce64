"""Holds the last value of each point, and makes rows of them at a set rate."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from gridbench.core.clock import NEVER_NS, SECOND_NS
from gridbench.ingest.inbox import NOT_TOPICAL, UNDER_TEST
from gridbench.wire.points.maps import PointMap
from gridbench.wire.points.records import DOUBTFUL, INVALID, STALE, SUBSTITUTED, TEST, Update, UpdateColumns

ROUNDING_NS = 1_000_000  # stamps are in milliseconds
FLAGS = {TEST: UNDER_TEST, STALE: NOT_TOPICAL, SUBSTITUTED: "substituted", DOUBTFUL: "doubtful"}  # the first that holds
# The flags of a row for which a measurement came twice, and which holds only the later.
TOO_FAST = "faster_than_rows"  # the device made them less than a row apart
TOO_LATE = "later_than_wait"  # the earlier had missed its own row
STAMP_JITTER = 0.1  # as a share of the time between rows


class PointRow(NamedTuple):
    time_ns: int
    values: tuple[float, ...]  # in the map's units, also where they are invalid; NaN if none has come
    qualities: tuple[int, ...]
    stamps_ns: tuple[int | None, ...]  # of each value, if it had one
    updated: frozenset[int]  # the columns that have come since the row before
    flag: str

    @property
    def invalid(self) -> tuple[int, ...]:
        if not any(self.qualities):
            return ()
        return tuple(column for column, quality in enumerate(self.qualities) if quality & INVALID)


class HeldPoints:
    """Rows are numbered from an origin. A value belongs to the first row at or after its stamp, if that is still open.

    A row is closed once every point has come for it, or a later row's value has, or it has waited for long enough.
    A stamp that is no longer believable counts as none, so a device's wrong clock does no harm.
    """

    def __init__(self, layout: PointMap, wait_ns: int, emit: Callable[[PointRow], None]) -> None:
        self.origin_ns = 0
        self._period_ns, self._wait_ns, self._emit = SECOND_NS / layout.rate_hz, wait_ns, emit
        points = list(layout.points.values())
        self._columns = {point.key: column for column, point in enumerate(points)}
        self._keys = tuple(self._columns)
        self._scales = {
            column: (one.scale, one.offset) for column, one in enumerate(points) if one.scale != 1 or one.offset
        }
        self._statuses = {column for column, point in enumerate(points) if point.is_status}
        self.expire()

    def expire(self) -> None:
        """Forget every value. No row is made until all have been read again."""
        count = len(self._columns)
        self._values, self._qualities = [math.nan] * count, [INVALID] * count
        self._stamps_ns: list[int | None] = [None] * count
        self._updated: set[int] = set()
        self._stamped: set[int] = set()  # for the open row
        self._heard: set[int] = set()  # since the last full read began
        self._switched: set[int] = set()  # the statuses whose change no row has shown yet
        self._waiting: dict[int, tuple[float, int, int | None]] = {}  # their next states
        self._loss = ""  # the flag of the open row, if it has lost a measurement
        self._is_current = False
        self._open: int | None = None  # the number of the next row

    def begin_full_read(self) -> None:
        self._heard.clear()

    def end_full_read(self, now_ns: int) -> None:
        """A point that the device no longer sends is missing."""
        for column in set(range(len(self._values))) - self._heard:
            self._values[column], self._qualities[column] = math.nan, INVALID
        self._is_current = True
        if self._open is None and self._heard:
            self._open = self._row_at(now_ns)

    def take(self, updates: Sequence[Update], now_ns: int) -> None:
        if not (type(updates) is UpdateColumns and self._take_at_once(updates, now_ns)):
            self._take_one_by_one(updates, now_ns)
        if len(self._stamped) == len(self._values) and self.due_ns <= now_ns:
            self._close()

    def _take_at_once(self, updates: UpdateColumns, now_ns: int) -> bool:
        """Return whether they could be: measurements with one stamp, in the map's order, that displace none."""
        count, stamps_ns = len(updates.keys), updates.times_ns
        first = self._columns.get(updates.keys[0]) if count else None
        if first is None or stamps_ns.count(stamps_ns[0]) < count:
            return False
        span = slice(first, first + count)
        if self._keys[span] != tuple(updates.keys):
            return False
        is_on_time, columns = self._open_row_for(stamps_ns[0], now_ns), set(range(first, first + count))
        if not (self._statuses.isdisjoint(columns) and self._updated.isdisjoint(columns)):
            return False
        self._values[span], self._qualities[span], self._stamps_ns[span] = updates.values, updates.qualities, stamps_ns
        self._heard |= columns
        self._updated |= columns
        if is_on_time:
            self._stamped |= columns
        return True

    def _take_one_by_one(self, updates: Sequence[Update], now_ns: int) -> None:
        columns, values, qualities, stamps_ns = self._columns, self._values, self._qualities, self._stamps_ns
        last_stamp_ns: int | None = -1
        is_on_time = False
        for key, value, quality, stamp_ns in updates:
            column = columns.get(key)
            if column is None:
                continue
            if stamp_ns != last_stamp_ns:
                last_stamp_ns, is_on_time = stamp_ns, self._open_row_for(stamp_ns, now_ns)
            self._heard.add(column)
            if column in self._statuses:
                if self._must_wait(column, value, quality, stamp_ns):
                    continue
            elif column in self._updated:
                self._note_loss(stamps_ns[column], stamp_ns)
            values[column], qualities[column], stamps_ns[column] = value, quality, stamp_ns
            self._updated.add(column)
            if is_on_time:
                self._stamped.add(column)

    @property
    def due_ns(self) -> int:
        """When the next row is closed, unless more comes."""
        if self._open is None:
            return NEVER_NS
        return self._time_of(self._open) + (0 if len(self._stamped) == len(self._values) else self._wait_ns)

    def close_due(self, now_ns: int) -> None:
        while self.due_ns <= now_ns:
            self._close()

    def _row_at(self, time_ns: int) -> int:
        return math.ceil((time_ns - self.origin_ns - ROUNDING_NS) / self._period_ns)

    def _time_of(self, row: int) -> int:
        return self.origin_ns + round(row * self._period_ns)

    def _open_row_for(self, stamp_ns: int | None, now_ns: int) -> bool:
        """Close the rows before that of a value which has come. Return whether its stamp lies in the open row."""
        if not self._is_current:  # these may be events of long ago, which the device has kept
            return False
        earliest, latest = self._row_at(now_ns - self._wait_ns), self._row_at(now_ns)
        own = None if stamp_ns is None else self._row_at(stamp_ns)
        if self._open is None:
            self._open = own if own is not None and earliest <= own <= latest else latest
        row = own if own is not None and self._open <= own <= latest else earliest
        while self._open < row:
            self._close()
        return own == self._open

    def _note_loss(self, lost_ns: int | None, stamp_ns: int | None) -> None:
        """Say why a measurement that no row has shown gives way to the next. Only their stamps can tell."""
        if self._open is None or lost_ns is None or stamp_ns is None or lost_ns == stamp_ns:
            return
        if abs(stamp_ns - lost_ns) + ROUNDING_NS < (1 - STAMP_JITTER) * self._period_ns:
            self._loss = TOO_FAST
        else:
            self._loss = self._loss or TOO_LATE

    def _must_wait(self, column: int, value: float, quality: int, stamp_ns: int | None) -> bool:
        """A status that goes there and back between two rows is shown for one, or a brief trip would be lost."""
        self._waiting.pop(column, None)
        if (value, quality) == (self._values[column], self._qualities[column]) or self._open is None:
            return False
        if column in self._switched:
            self._waiting[column] = value, quality, stamp_ns
            return True
        self._switched.add(column)
        return False

    def _close(self) -> None:
        assert self._open is not None
        values = self._values.copy()
        for column, (scale, offset) in self._scales.items():
            values[column] = values[column] * scale + offset
        # A value that is missing needs no doubt, but it still shows that its device is being tested.
        doubts = reduce(or_, (quality & TEST if quality & INVALID else quality for quality in set(self._qualities)), 0)
        flag = next((word for bit, word in FLAGS.items() if doubts & bit), self._loss)
        columns = tuple(values), tuple(self._qualities), tuple(self._stamps_ns)
        self._emit(PointRow(self._time_of(self._open), *columns, frozenset(self._updated), flag))
        self._open += 1
        self._loss = ""
        self._stamped.clear()
        self._updated, self._switched = set(self._waiting), set(self._waiting)
        for column, state in self._waiting.items():
            self._values[column], self._qualities[column], self._stamps_ns[column] = state
        self._waiting.clear()
