"""Writes a run. Each commit is one transaction, so a killed run opens with its data and its ledger in step."""

import contextlib
import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json

from gridbench.core.blocks import Block
from gridbench.core.errors import ServiceFailed
from gridbench.core.ledger import Ledger
from gridbench.core.notes import Note
from gridbench.core.settings import write_yaml
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.store import layout
from gridbench.store.alarms import is_raised_by_an_attack
from gridbench.store.folders import new_folder
from gridbench.store.manifest import Manifest
from gridbench.store.retention import Retention
from gridbench.store.stamps import ClockSteps

MAX_HELD_BYTES = 64 * 2**20  # of packed records, while the disk takes none
RECORD_OVERHEAD_BYTES = 50
PAGE_BYTES = 4096


class Journal:
    def __init__(self, folder: Path, manifest: Manifest, ledger: Ledger, retention: Retention | None = None) -> None:
        self._claim = contextlib.ExitStack()
        self.folder = self._claim.enter_context(new_folder(folder))
        self._ledger = ledger
        self._retention = retention or Retention()
        (folder / layout.JOURNAL).mkdir()
        self.error: str | None = None
        self.is_closed = False
        self._group_ids: dict[Group, int] = {}
        self._rows: defaultdict[tuple[Group, str | None], list[Any]] = defaultdict(list)
        self._documents: list[tuple[str, int, Any]] = []
        self._held: list[tuple[Any, ...]] = []
        self._held_bytes = self._held_frames = self._segment = self._bytes = self._records = 0
        self._opened_s = 0.0
        self._described: dict[Group, int] = {}
        self._open_segment()
        layout.write_json(folder / layout.MANIFEST, manifest.as_json())

    def keep_settings(self, bench: dict[str, Any] | None, drill: dict[str, Any]) -> None:
        """Files that repeat the run."""
        if bench is not None:
            write_yaml(self.folder / layout.BENCH, bench)
        write_yaml(self.folder / layout.DRILL, drill | ({"bench": layout.BENCH} if bench else {}))

    def keep_clock_steps(self, steps: ClockSteps) -> None:
        if steps.steps:
            with contextlib.suppress(OSError):  # a full disk is the next commit's to report
                layout.write_json(self.folder / layout.CLOCK, {"steps": steps.steps})

    def add(self, rows: Block | Verdicts) -> None:
        self._rows[rows.group, rows.detector if isinstance(rows, Verdicts) else None].append(rows)

    def note(self, note: Note) -> None:
        self.add_document("note", note.time_ns, vars(note))

    def add_document(self, kind: str, time_ns: int, document: Any) -> None:
        self._documents.append((kind, time_ns, document))

    def commit(self, state: Callable[[], dict[str, Any]]) -> None:
        """Store what was added, with the run's state as it then stands. After a failure, the next commit has it all."""
        self._pack()
        try:
            age_s = time.monotonic() - self._opened_s
            if self._bytes >= self._retention.segment_bytes or (self._bytes and age_s >= self._retention.segment_s):
                full = self._database
                self._open_segment()
                _close(full)
            sizes = {group: len(group.streams) for group in self._group_ids}
            with self._database as database:
                numbered = (self._checked(number, *one) for number, one in enumerate(self._held, self._records + 1))
                database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", numbered)
                for group, group_id in self._group_ids.items():
                    if self._described.get(group) != sizes[group]:
                        row = self._checked(group_id, layout.group_to_json(group))
                        database.execute("REPLACE INTO groups VALUES (?, ?, ?)", row)
                text = to_json(state()).decode()  # four times as fast as the standard library, with many streams
                database.execute("REPLACE INTO state VALUES (1, ?, ?)", (text, self._records + len(self._held)))
        except (sqlite3.Error, OSError) as error:
            self.error = f"{self.folder}: cannot write the journal: {error}; {self._held_frames:,} frames are not in it"
            raise ServiceFailed(self.error) from None
        self._described, self._bytes, self.error = sizes, self._bytes + self._held_bytes, None
        self._records += len(self._held)
        self._held, self._held_bytes, self._held_frames = [], 0, 0

    def _checked(self, *fields: Any) -> tuple[Any, ...]:
        return *fields, layout.checksum(self._segment, *fields)

    def close(self, summary: dict[str, Any] | None) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        with self._claim:
            _close(self._database)
            if summary is not None:
                layout.write_json(self.folder / layout.SUMMARY, summary)

    def _pack(self) -> None:
        """Move what was added to the held records. If too many are held already, it is counted as lost."""
        records: list[tuple[Any, ...]] = []
        verdicts = []
        room = self._held_bytes < MAX_HELD_BYTES
        for (group, detector), parts in self._rows.items():
            rows = type(parts[0]).joined(parts)
            if room:
                group_id = self._group_ids.setdefault(group, len(self._group_ids))
                span_ns = int(rows.time_ns.min()), int(rows.time_ns.max())
                kind = "samples" if detector is None else "verdicts"
                records.append((kind, group_id, detector, *span_ns, len(rows), layout.pack_rows(rows)))
            if detector is not None:
                verdicts.append(rows)
            else:
                self._held_frames += len(rows)
                for stream, count in zip(group.streams, np.bincount(rows.stream).tolist(), strict=False):
                    if room:
                        self._ledger.streams[stream].stored += count
                    elif count:
                        self._ledger.streams[stream].rejected["disk_full"] += count
        for kind, time_ns, document in self._documents:
            if kind == "note" and document["kind"] == "alarm" and document["end_ns"] is None:
                # The verdict that raised it is at hand now, and retention may delete it.
                document = document | {"attacked": is_raised_by_an_attack(Note(**document), verdicts)}
            if room or kind == "summary":
                records.append((kind, None, None, time_ns, time_ns, 1, json.dumps(document).encode()))
        self._rows.clear()
        self._documents.clear()
        self._held += records
        self._held_bytes += sum(len(record[-1]) + RECORD_OVERHEAD_BYTES for record in records)

    def _open_segment(self) -> None:
        path = layout.segment_path(self.folder, self._segment + 1)
        # It gets its name only once it has its tables, because a reader may come at any moment.
        (partial := path.with_suffix(".new")).unlink(missing_ok=True)
        with contextlib.closing(sqlite3.connect(partial)) as database:
            database.executescript(f"PRAGMA journal_mode = WAL; {layout.SCHEMA}")
        database = sqlite3.connect(partial.replace(path), timeout=0.2)
        log_pages = min(1000, self._retention.segment_bytes // 2 // PAGE_BYTES)
        database.executescript(f"PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = {log_pages};")
        self._database = database
        self._segment = self._segment + 1
        self._bytes = self._records = 0
        self._opened_s = time.monotonic()
        self._described = {}  # each segment describes its groups, so that others can be deleted


def _close(database: sqlite3.Connection) -> None:
    with contextlib.suppress(sqlite3.OperationalError):  # a reader may hold it; then it stays in WAL mode
        database.execute("PRAGMA journal_mode = DELETE")  # one file, readable in a read-only folder
    database.close()
