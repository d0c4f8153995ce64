"""Keeps a bench's journals within a size and an age, and counts what that costs."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ByteSize, Field

from gridbench.core.clock import SECOND_NS, to_ns
from gridbench.core.errors import BadInput
from gridbench.core.settings import Duration, Settings
from gridbench.store import layout
from gridbench.store.reader import Segment, StoredRun, runs_beside

SEGMENT_BYTES = 32 * 2**20
SEGMENTS_KEPT = 8  # at least, so that deleting one takes a small part of what is allowed
IN_USE_NS = 60 * SECOND_NS  # an unfinished run whose last record is this young may still be writing


class Retention(Settings):
    """With neither setting, nothing is ever deleted."""

    quota_bytes: ByteSize | None = Field(None, ge=1_000_000, alias="quota")
    """For the journals of all this bench's live runs in one folder, such as 20GB."""
    keep_s: Duration | None = Field(None, alias="keep")

    @property
    def segment_bytes(self) -> int:
        return min(SEGMENT_BYTES, self.quota_bytes // SEGMENTS_KEPT) if self.quota_bytes else SEGMENT_BYTES

    @property
    def segment_s(self) -> float:
        return self.keep_s / SEGMENTS_KEPT if self.keep_s else float("inf")


class Trimmer:
    """Deletes whole segments, oldest first, from a live run and from the earlier live runs of its bench."""

    def __init__(self, folder: Path, retention: Retention) -> None:
        self._run = StoredRun(folder)
        self._retention = retention
        bench_id = self._run.manifest.bench_id
        self._earlier = [run for run in runs_beside(self._run) if run.manifest.bench_id == bench_id]
        self._closed: dict[Path, Segment] = {}
        self.discarded: Counter[str] = Counter(rows=0, unsent_rows=0)

    def trim(self) -> None:
        quota_bytes, keep_s = self._retention.quota_bytes, self._retention.keep_s
        segments = sorted(self._deletable(), key=lambda entry: _by_the_hosts_clock(*entry))
        # The open segment and its write-ahead log are given room in advance.
        used_bytes = sum(segment.bytes for _, segment in segments) + 2 * self._retention.segment_bytes
        for run, segment in segments:
            too_old = keep_s and _age_ns(run, segment) > to_ns(keep_s)
            if too_old or (quota_bytes and used_bytes > quota_bytes):
                with contextlib.suppress(BadInput, OSError):
                    self._discard(run, segment)
                    used_bytes -= segment.bytes

    def _deletable(self) -> Iterator[tuple[StoredRun, Segment]]:
        for run in (*self._earlier, self._run):
            numbers = run.segments()
            for number in numbers[:-1] if run is self._run else numbers:
                path = layout.segment_path(run.folder, number)
                with contextlib.suppress(BadInput, OSError):  # what cannot be counted is not deleted
                    segment = self._closed.get(path) or run.segment(number)
                    if number < numbers[-1] or run.finished or _age_ns(run, segment) > IN_USE_NS:
                        self._closed[path] = segment
                        yield run, segment

    def _discard(self, run: StoredRun, segment: Segment) -> None:
        counts = Counter(rows=segment.rows, unsent_rows=0)
        if key := run.manifest.forwarded_to:
            number, record = run.progress(key).cursor
            if number <= segment.number:
                counts["unsent_rows"] = run.segment(segment.number, record if number == segment.number else 0).rows
        total: dict[str, Any] = {name: run.discarded().get(name, 0) + count for name, count in counts.items()}
        total["last_segment"] = max(segment.number, run.last_discarded_segment())
        layout.write_json(run.folder / layout.DISCARDED, total)  # first, so that no loss goes uncounted
        path = layout.segment_path(run.folder, segment.number)
        for file in path.parent.glob(f"{path.name}*"):
            file.unlink()
        del self._closed[path]
        self.discarded.update(counts)


def _by_the_hosts_clock(run: StoredRun, segment: Segment) -> int:
    """Give the segment's end by the host's clock. A run that began before the clock was set is not decades old."""
    return segment.last_ns + run.clock_steps().offset_ns


def _age_ns(run: StoredRun, segment: Segment) -> int:
    return time.time_ns() - _by_the_hosts_clock(run, segment)
