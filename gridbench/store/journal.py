"""Writes a run. Each commit is one transaction, so a killed run opens with its data and its ledger in step."""

import contextlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.errors import ServiceFailed
from gridbench.ledger import Ledger
from gridbench.settings import write_yaml
from gridbench.store import layout
from gridbench.streams import Block, Group, Note, Verdicts

SEGMENT_BYTES = 32 * 2**20


class Journal:
    def __init__(self, folder: Path, manifest: dict[str, Any], ledger: Ledger) -> None:
        self.folder, self._ledger = layout.new_folder(folder), ledger
        (folder / layout.JOURNAL).mkdir()
        self._group_ids: dict[Group, int] = {}
        self._rows: defaultdict[tuple[Group, str | None], list[Any]] = defaultdict(list)
        self._documents: list[tuple[str, int, Any]] = []
        self._segment = 0
        self._open_segment()
        layout.write_json(folder / layout.MANIFEST, {"format": layout.FORMAT} | manifest)

    def keep_settings(self, bench: dict[str, Any] | None, drill: dict[str, Any]) -> None:
        """Files that repeat the run."""
        if bench is not None:
            write_yaml(self.folder / layout.BENCH, bench)
        write_yaml(self.folder / layout.DRILL, drill | ({"bench": layout.BENCH} if bench else {}))

    def add(self, rows: Block | Verdicts) -> None:
        self._rows[rows.group, rows.detector if isinstance(rows, Verdicts) else None].append(rows)

    def note(self, note: Note) -> None:
        self.add_document("note", note.time_ns, asdict(note))

    def add_document(self, kind: str, time_ns: int, document: Any) -> None:
        self._documents.append((kind, time_ns, document))

    def commit(self, state: Callable[[], dict[str, Any]]) -> None:
        """Store what was added, with the run's state as it then stands."""
        try:
            if self._bytes >= SEGMENT_BYTES:
                self._close_segment()
                self._open_segment()
            with self._database as database:
                database.executemany("INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", self._records())
                for group, group_id in self._group_ids.items():
                    if self._described.get(group) != len(group.streams):
                        self._described[group] = len(group.streams)
                        database.execute("REPLACE INTO groups VALUES (?, ?)", (group_id, layout.group_to_json(group)))
                database.execute("REPLACE INTO state VALUES (1, ?)", (json.dumps(state()),))
        except (sqlite3.Error, OSError) as error:
            raise ServiceFailed(f"{self.folder}: cannot write the journal: {error}") from None

    def close(self, summary: dict[str, Any] | None) -> None:
        self._close_segment()
        if summary is not None:
            layout.write_json(self.folder / layout.SUMMARY, summary)

    def _records(self) -> list[tuple[Any, ...]]:
        records: list[tuple[Any, ...]] = []
        for (group, detector), parts in self._rows.items():
            rows = type(parts[0]).joined(parts)
            group_id = self._group_ids.setdefault(group, len(self._group_ids))
            span_ns = int(rows.time_ns.min()), int(rows.time_ns.max())
            kind = "samples" if detector is None else "verdicts"
            records.append((kind, group_id, detector, *span_ns, len(rows), layout.pack_rows(rows)))
            if detector is None:
                for stream, count in zip(group.streams, np.bincount(rows.stream).tolist(), strict=False):
                    self._ledger.streams[stream].stored += count
        for kind, time_ns, document in self._documents:
            records.append((kind, None, None, time_ns, time_ns, 1, json.dumps(document).encode()))
        self._rows.clear()
        self._documents.clear()
        self._bytes += sum(len(record[-1]) + 50 for record in records)
        return records

    def _open_segment(self) -> None:
        self._segment += 1
        self._bytes = 0
        self._described: dict[Group, int] = {}  # each segment describes its groups, so that others can be deleted
        path = layout.segment_path(self.folder, self._segment)
        # It gets its name only once it has its tables, because a reader may come at any moment.
        with contextlib.closing(sqlite3.connect(partial := path.with_suffix(".new"))) as database:
            database.executescript(f"PRAGMA journal_mode = WAL; {layout.SCHEMA}")
        self._database = sqlite3.connect(partial.replace(path), timeout=0.2)
        self._database.execute("PRAGMA synchronous = NORMAL")

    def _close_segment(self) -> None:
        with contextlib.suppress(sqlite3.OperationalError):  # a reader may hold it; then it stays in WAL mode
            self._database.execute("PRAGMA journal_mode = DELETE")  # one file, readable in a read-only folder
        self._database.close()
