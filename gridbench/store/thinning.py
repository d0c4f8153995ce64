"""Deletes the records of one closed segment, but for those that must stay.

The rest are copied, under their own numbers, to a file that then takes the segment's name. So a kill leaves the old
segment or the new one, and the place of a reader or of InfluxDB's cursor still holds.
"""

import os
import sqlite3
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from gridbench.core.clock import SECOND_NS
from gridbench.core.spans import TimeSpan, united
from gridbench.store import layout
from gridbench.store.health import Discarded
from gridbench.store.history import PastRun

# Deleted spans this close together are noted as one. A live run writes a record at least once a second.
BRIDGED_NS = 2 * SECOND_NS
ROWS = ("samples", "verdicts")
_ALWAYS_KEPT = f"""({layout.IS_AN_ALARM}) OR (kind = 'note' AND instr(data, CAST('"kind": "action"' AS BLOB)))"""
_END_OF_A_NOTE = """
CASE WHEN kind = 'note' AND json_valid(CAST(data AS TEXT)) THEN json_extract(CAST(data AS TEXT), '$.end_ns') END
"""


class RecordHead(NamedTuple):
    id: int
    kind: str
    first_ns: int
    last_ns: int
    rows: int
    is_always_kept: bool


def thin(run: PastRun, number: int, kept_spans: Sequence[TimeSpan]) -> Discarded:
    """Keep the records that reach into `kept_spans`, and the notes of alarms and actions. Return what was deleted."""
    path = layout.segment_path(run.folder, number)
    kept_spans = united(span.widened(BRIDGED_NS) for span in kept_spans)
    ends_ns = [span.end_ns for span in kept_spans]

    def next_kept_span(head: RecordHead) -> int:
        return bisect_right(ends_ns, head.first_ns)

    def is_kept(head: RecordHead) -> bool:
        place = next_kept_span(head)
        return head.is_always_kept or (place < len(kept_spans) and kept_spans[place].start_ns <= head.last_ns)

    heads = _heads(path)
    # The last segment of a killed run is all that knows when it ended.
    is_needed = any(map(is_kept, heads)) or (not run.finished and number == run.segments()[-1])
    deleted = [head for head in heads if not (is_needed and (is_kept(head) or head.kind == "summary"))]
    if is_needed and not deleted:
        return Discarded()
    kept = [head for head in heads if is_needed and is_kept(head)]
    timed = sorted(_showing_lost_time(deleted, kept), key=next_kept_span)
    spans = [_span_of(list(some)) for _, some in groupby(timed, next_kept_span)]
    if not is_needed:
        counts = _note_deletion(run, number, deleted, spans, is_whole=True)
        for file in sorted(path.parent.glob(f"{path.stem}.*")):
            file.unlink(missing_ok=True)
        return counts
    copy = path.with_suffix(".thinned")
    try:
        _copy_records(path, copy, {head.id for head in heads} - {head.id for head in deleted})
        counts = _note_deletion(run, number, deleted, spans, is_whole=False)
        copy.replace(path)
    finally:
        copy.unlink(missing_ok=True)
    return counts


def _heads(path: Path) -> list[RecordHead]:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
        last_ns = f"coalesce({_END_OF_A_NOTE}, last_ns)"
        query = f"SELECT id, kind, first_ns, {last_ns}, rows, {_ALWAYS_KEPT} FROM records ORDER BY id"
        return list(map(RecordHead._make, database.execute(query)))


def _showing_lost_time(deleted: Sequence[RecordHead], kept: Sequence[RecordHead]) -> Iterator[RecordHead]:
    """Choose the deleted samples and verdicts, and the health between those of a slow sensor."""
    left = united((_span_of([head]) for head in kept if head.kind in ROWS), BRIDGED_NS)
    for head in deleted:
        if head.kind in ROWS or (head.kind == "health" and not any(map(_span_of([head]).overlaps, left))):
            yield head


def _span_of(heads: Sequence[RecordHead]) -> TimeSpan:
    return TimeSpan(min(head.first_ns for head in heads), max(head.last_ns for head in heads) + 1)


def _copy_records(path: Path, copy: Path, ids: set[int]) -> None:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True, timeout=0.2)) as database:
        # A killed run leaves a write-ahead log, which SQLite would otherwise apply to the copy.
        database.execute("PRAGMA journal_mode = DELETE")
        copy.unlink(missing_ok=True)
        with closing(sqlite3.connect(copy)) as thinned:
            tables = database.execute("SELECT sql FROM sqlite_master WHERE type = 'table'").fetchall()
            thinned.executescript(f"PRAGMA journal_mode = OFF; PRAGMA user_version = {layout.THINNED};")
            thinned.executescript(";".join([*(sql for (sql,) in tables), layout.INDEXES]))
            thinned.execute("ATTACH ? AS whole", (str(path),))
            thinned.execute("INSERT INTO groups SELECT * FROM whole.groups")
            thinned.execute("INSERT INTO state SELECT * FROM whole.state")
            thinned.executemany("INSERT INTO records SELECT * FROM whole.records WHERE id = ?", zip(sorted(ids)))
            thinned.execute("CREATE TABLE kept AS SELECT count(*) AS records FROM main.records")
            thinned.commit()
    with copy.open("rb") as file:
        os.fsync(file.fileno())


def _note_deletion(
    run: PastRun, number: int, deleted: Sequence[RecordHead], spans: Sequence[TimeSpan], is_whole: bool
) -> Discarded:
    """Note a deletion before it is made, so that no loss goes uncounted."""
    counts = Discarded(rows=sum(head.rows for head in deleted), unsent_rows=0)
    if key := run.manifest.forwarded_to:
        cursor = run.progress(key).cursor
        counts.unsent_rows = sum(head.rows for head in deleted if (number, head.id) > cursor)
    total = run.deletions()
    this_one = (number, deleted[0].id if deleted else 0)
    if total.latest != this_one:  # or else a kill came between noting it and making it
        total.rows += counts.rows
        total.unsent_rows += counts.unsent_rows
    total.latest = this_one
    total.spans = list(united([*run.deleted_spans(), *spans], BRIDGED_NS))
    if is_whole:
        total.segments = list(united([*(TimeSpan(*some) for some in total.segments), TimeSpan(number, number + 1)]))
    layout.write_json(run.folder / layout.DISCARDED, total.model_dump(exclude={"last_segment"}))
    return counts
