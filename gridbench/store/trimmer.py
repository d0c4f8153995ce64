"""Holds a bench's journals to their retention, and keeps what must outlast it."""

import contextlib
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from gridbench.core.clock import SECOND_NS, to_ns
from gridbench.core.errors import BadInput
from gridbench.core.spans import TimeSpan, parts_within, united
from gridbench.store import layout
from gridbench.store.folders import is_being_written
from gridbench.store.health import Discarded
from gridbench.store.history import PastRun
from gridbench.store.manifest import Manifest
from gridbench.store.pins import holding_pins, pins_of
from gridbench.store.reader import Segment, StoredRun, runs_beside
from gridbench.store.retention import Retention
from gridbench.store.thinning import thin

IN_USE_NS = 60 * SECOND_NS  # an unfinished run whose last record is this young may still be writing
HOUR_NS = 3600 * SECOND_NS
KEPT_OF_AN_ALARM_NS = 120 * SECOND_NS  # from its start; the time around its end is kept besides
KEPT_IN_AN_HOUR_NS = 900 * SECOND_NS  # for the alarms of one detector


class ClosedSegment(NamedTuple):
    run: StoredRun
    segment: Segment
    end_ns: int  # by the host's clock, so that a run which began before that was set is not decades old

    @property
    def path(self) -> Path:
        return layout.segment_path(self.run.folder, self.segment.number)


class Trimmer:
    """Thins the segments of a live run, and of the earlier live runs of its bench, oldest first."""

    def __init__(self, folder: Path, retention: Retention) -> None:
        self._run = StoredRun(folder)
        self._retention = retention
        self._earlier = [run for run in runs_beside(self._run) if _is_of_the_bench(run.manifest, self._run.manifest)]
        self._closed: dict[Path, Segment] = {}
        self._thinned: dict[Path, list[TimeSpan]] = {}  # with the pins that their run then had
        self._around_past_alarms: dict[Path, list[TimeSpan]] = {}  # of the runs that have ended
        self.discarded = Discarded(rows=0, unsent_rows=0)
        self.excess_bytes = 0  # by which what must be kept is more than the quota

    def trim(self, is_stopping: Callable[[], bool] = lambda: False) -> None:
        """Raises BadInput or OSError for a segment that cannot be thinned, once the others have had their turn."""
        quota_bytes, keep_s = self._retention.quota_bytes, self._retention.keep_s
        segments = sorted(self._closed_segments(), key=lambda one: one.end_ns)
        used_bytes = sum(one.segment.bytes for one in segments)
        room_bytes = 2 * self._retention.segment_bytes  # for the open segment and its write-ahead log
        # An alarm that is yet to come will want the samples before it.
        least_age_ns = to_ns(self._retention.around_s) if self._run.manifest.models else 0
        pins: dict[StoredRun, list[TimeSpan]] = {}
        around_alarms, failure = None, None
        for one in segments:
            age_ns = time.time_ns() - one.end_ns
            is_due = (keep_s and age_ns > to_ns(keep_s)) or (quota_bytes and used_bytes + room_bytes > quota_bytes)
            if not is_due or 0 <= age_ns < least_age_ns or is_stopping():
                continue
            try:
                if one.run not in pins:
                    pins[one.run] = pins_of(one.run)
                if self._thinned.get(one.path) != pins[one.run]:
                    around_alarms = self._around_alarms() if around_alarms is None else around_alarms
                    used_bytes -= self._thin(one, around_alarms)
            except (BadInput, OSError) as error:
                failure = failure or error
        if quota_bytes and not is_stopping():
            self.excess_bytes = max(0, used_bytes - quota_bytes)
        if failure:
            raise failure

    def _closed_segments(self) -> Iterator[ClosedSegment]:
        for run in (*self._earlier, self._run):
            numbers = run.segments()
            with contextlib.suppress(BadInput):  # what cannot be counted is not deleted
                offset_ns = run.clock_steps().offset_ns
                for number in numbers[:-1] if run is self._run else numbers:
                    path = layout.segment_path(run.folder, number)
                    with contextlib.suppress(BadInput, OSError):
                        segment = self._closed.get(path) or run.segment(number)
                        end_ns = segment.last_ns + offset_ns
                        if path in self._closed or number < numbers[-1] or _has_ended(run, end_ns):
                            self._closed[path] = segment
                            yield ClosedSegment(run, segment, end_ns)

    def _thin(self, one: ClosedSegment, around_alarms: list[TimeSpan]) -> int:
        """Return the bytes that were freed."""
        run = PastRun(one.run.folder)
        with holding_pins(run):
            pins = pins_of(run)
            nearby = parts_within(around_alarms, run.span.shifted(run.steps.offset_ns).widened(HOUR_NS))
            kept = [*pins, *(span.shifted(-run.steps.offset_ns) for span in nearby)]
            try:
                if one.path.exists() and run.span.without(pins):
                    counts = thin(run, one.segment.number, kept)
                    self.discarded = Discarded(
                        rows=self.discarded.rows + counts.rows,
                        unsent_rows=self.discarded.unsent_rows + counts.unsent_rows,
                    )
            except sqlite3.Error as error:
                if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:  # a reader has it for a moment
                    return 0
                raise BadInput(f"{one.path}: cannot be thinned: {error}") from None
        self._thinned[one.path] = pins
        left_bytes = layout.bytes_of(one.path.parent.glob(f"{one.path.name}*"))
        self._closed[one.path] = one.segment._replace(bytes=left_bytes)
        return one.segment.bytes - left_bytes

    def _around_alarms(self) -> list[TimeSpan]:
        """Find the times to keep in all the runs, by the host's clock, since they reach from one run into the next."""
        spans = []
        for folder in (run.folder for run in (*self._earlier, self._run) if run.segments()):
            own = self._around_past_alarms.get(folder)
            if own is None:
                run = PastRun(folder, past_damage=True)
                has_ended = run.status != "live" and folder != self._run.folder
                own = [span.shifted(run.steps.offset_ns) for span in around_alarms_of(run, self._retention)]
                if has_ended:
                    self._around_past_alarms[folder] = own
            spans += own
        return united(spans)


def around_alarms_of(run: PastRun, retention: Retention) -> Iterator[TimeSpan]:
    """Choose the times to keep for a run's alarms. A detector that is stuck or flickers cannot keep everything."""
    around_ns = to_ns(retention.around_s)
    spent_ns: Counter[tuple[str, int]] = Counter()  # by detector and hour
    kept_until_ns: dict[str, int] = {}
    wanted = []
    for alarm in run.alarm_notes():
        start_ns, end_ns = run.span_of(alarm)
        wanted.append((TimeSpan(start_ns, min(end_ns, start_ns + KEPT_OF_AN_ALARM_NS)), alarm.detector))
        if alarm.end_ns is not None:
            wanted.append((TimeSpan(end_ns - 1, end_ns), alarm.detector))
    for span, detector in sorted(wanted):
        account = detector, span.start_ns // HOUR_NS
        if spent_ns[account] < KEPT_IN_AN_HOUR_NS:
            kept = span.widened(around_ns)
            until_ns = kept_until_ns.get(detector, kept.start_ns)
            spent_ns[account] += max(0, kept.end_ns - max(kept.start_ns, until_ns))
            kept_until_ns[detector] = max(until_ns, kept.end_ns)
            yield kept


def _is_of_the_bench(other: Manifest, own: Manifest) -> bool:
    """A bench keeps its name when its folder moves. But two files can have one name, and one may delete nothing."""
    has_its_name = other.bench_name == own.bench_name and "retention" in other.bench
    return other.mode == "live" and (other.bench_id == own.bench_id or has_its_name)


def _has_ended(run: StoredRun, end_ns: int) -> bool:
    return run.finished or (time.time_ns() - end_ns > IN_USE_NS and not is_being_written(run.folder))
