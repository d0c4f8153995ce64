"""Reads a run, finished, killed or still being written, in bounded memory."""

import contextlib
import json
import sqlite3
import zlib
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gridbench.clock import NEVER_NS
from gridbench.errors import BadInput
from gridbench.store import layout
from gridbench.store.manifest import Manifest
from gridbench.streams import Group, Note

Cursor = tuple[int, int]  # a segment's number, and the last record of it that has been read
START: Cursor = (0, 0)
PAGE_RECORDS = 200
SLICE_ROWS = 20_000


class Record(NamedTuple):
    cursor: Cursor
    kind: str
    first_ns: int
    rows: int
    content: Any  # a Block, Verdicts, a Note or a JSON document


class Segment(NamedTuple):
    number: int
    rows: int
    last_ns: int
    bytes: int


class Progress(NamedTuple):
    """How far one InfluxDB has got."""

    cursor: Cursor = START
    refused: int = 0


def is_run(path: Path) -> bool:
    return (path / layout.MANIFEST).is_file()


class StoredRun:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not is_run(folder):
            raise BadInput(f"{folder}: not a run, which is a folder with {layout.MANIFEST} in it")
        manifest = self._json(layout.MANIFEST)
        found = manifest.get("format")
        if found not in layout.READABLE_FORMATS:
            raise BadInput(
                f"{folder}: has format {found}, and this gridbench reads up to {layout.FORMAT}; upgrade gridbench"
            )
        self.manifest = Manifest.from_json(manifest, folder / layout.MANIFEST)
        self._groups: dict[int, Group] = {}
        self._closed_rows: dict[tuple[int, str], int] = {}

    @property
    def finished(self) -> bool:
        return (self.folder / layout.SUMMARY).exists()

    def summary_json(self) -> dict[str, Any]:
        """The closing summary or, for a run that has none, the state at its last commit."""
        about = {"run": str(self.folder)} | ({"discarded": self.discarded()} if self.discarded() else {})
        if self.finished:
            return self._json(layout.SUMMARY) | about
        state: dict[str, Any] = {"streams": {}, "links": {}, "detectors": {}, "duration_s": 0.0}
        for number in reversed(self.segments()):
            with self._open(number) as database:
                if row := database.execute("SELECT json FROM state").fetchone():
                    state = json.loads(row[0])
                    break
        return about | {"passed": None, "unfinished": True} | state

    def discarded(self) -> dict[str, int]:
        """How many rows a quota or an age limit has deleted."""
        return self._json(layout.DISCARDED) if (self.folder / layout.DISCARDED).exists() else {}

    def forwarded(self) -> dict[str, Any]:
        try:
            return self._json(layout.FORWARDED)
        except BadInput:  # without its cursors, a run is only sent again
            return {}

    def progress(self, destination_key: str) -> Progress:
        stored = self.forwarded().get(destination_key)
        return Progress(tuple(stored["cursor"]), stored["refused"]) if stored else Progress()

    def segment(self, number: int, after: int = 0) -> Segment:
        with self._open(number) as database:
            query = "SELECT total(rows), max(last_ns) FROM records WHERE id > ?"
            rows, last_ns = database.execute(query, (after,)).fetchone()
        path = layout.segment_path(self.folder, number)
        return Segment(
            number, int(rows), last_ns or 0, sum(f.stat().st_size for f in path.parent.glob(f"{path.name}*"))
        )

    def segments(self) -> list[int]:
        return sorted(int(path.stem) for path in (self.folder / layout.JOURNAL).glob("[0-9]*.sqlite"))

    def groups(self) -> list[Group]:
        for number in self.segments():
            with self._open(number) as database:
                self._read_groups(database)
        return list(self._groups.values())

    def rows_after(self, cursor: Cursor, kind: str = "%") -> int:
        total = 0
        numbers = self.segments()
        for number in (number for number in numbers if number >= cursor[0]):
            rows = self._closed_rows.get((number, kind))
            if rows is None or number == cursor[0]:
                with self._open(number) as database:
                    query = "SELECT total(rows) FROM records WHERE id > ? AND kind LIKE ?"
                    rows = int(database.execute(query, (_after(cursor, number), kind)).fetchone()[0])
                if cursor[0] < number < numbers[-1]:  # a long outage asks again and again
                    self._closed_rows[number, kind] = rows
            total += rows
        return total

    def records(self, cursor: Cursor = START, kind: str = "%") -> Iterator[Record]:
        """In the order written. No file stays open between records, so a slow reader never holds up the writer."""
        for number in self.segments():
            while number >= cursor[0]:
                query = "WHERE id > ? AND kind LIKE ? ORDER BY id LIMIT ?"
                if not (page := self._page(number, query, _after(cursor, number), kind, PAGE_RECORDS)):
                    break
                for row in page:
                    cursor = number, row[0]
                    yield self._record(number, row)

    def notes(self, kinds: Container[str] | None = None) -> Iterator[Note]:
        """The last word on each, in time order. They are sorted in a temporary file, since months can hold many."""
        notes = (record.content for record in self.records(kind="note"))
        rows = ((*note.key, json.dumps(vars(note))) for note in notes if kinds is None or note.kind in kinds)
        key = "time_ns, kind, subject, detector"
        with contextlib.closing(sqlite3.connect("")) as database:
            database.execute(f"CREATE TABLE notes ({key}, json, PRIMARY KEY ({key}))")
            database.executemany("REPLACE INTO notes VALUES (?, ?, ?, ?, ?)", rows)
            for (text,) in database.execute(f"SELECT json FROM notes ORDER BY {key}"):
                yield Note(**json.loads(text))

    def slices(self, kind: str) -> Iterator[list[Any]]:
        """Samples or verdicts in slices of time: every row of a slice is earlier than every row of the next."""
        waiting: dict[tuple[Group, str], list[Any]] = {}
        count = 0
        for record in self.records(kind=kind):
            rows = record.content
            waiting.setdefault((rows.group, getattr(rows, "detector", "")), []).append(rows)
            count += record.rows
            if count >= SLICE_ROWS:
                yield _cut(waiting, self._earliest_after(record.cursor, kind))
                count = 0
        yield _cut(waiting, NEVER_NS)

    def _earliest_after(self, cursor: Cursor, kind: str) -> int:
        """Commits are in time order, so the next few hundred records hold the earliest row that is still to come."""
        earliest_ns = NEVER_NS
        for number in [number for number in self.segments() if number >= cursor[0]][:2]:
            with self._open(number) as database:
                query = "SELECT first_ns FROM records WHERE id > ? AND kind = ? ORDER BY id LIMIT ?"
                rows = database.execute(query, (_after(cursor, number), kind, PAGE_RECORDS)).fetchall()
                earliest_ns = min([earliest_ns, *(row[0] for row in rows)])
        return earliest_ns

    def _page(self, number: int, query: str, *arguments: Any) -> list[Any]:
        with self._open(number) as database:
            columns = "id, kind, group_id, detector, first_ns, rows, data"
            page = database.execute(f"SELECT {columns} FROM records {query}", arguments).fetchall()
            self._read_groups(database)
            return page

    def _record(self, number: int, row: Any) -> Record:
        record_id, kind, group_id, detector, first_ns, rows, data = row
        content: Any
        try:
            content = (
                json.loads(data) if group_id is None else layout.unpack_rows(data, self._groups[group_id], detector)
            )
        except (zlib.error, ValueError, KeyError) as error:
            path = layout.segment_path(self.folder, number)
            raise BadInput(f"{path}: record {record_id} is damaged ({error})") from None
        return Record((number, record_id), kind, first_ns, rows, Note(**content) if kind == "note" else content)

    def _read_groups(self, database: sqlite3.Connection) -> None:
        for group_id, text in database.execute("SELECT id, json FROM groups"):
            group = layout.group_from_json(text)
            known = self._groups.setdefault(group_id, group)
            known.streams.extend(group.streams[len(known.streams) :])

    @contextlib.contextmanager
    def _open(self, number: int) -> Iterator[sqlite3.Connection]:
        path = layout.segment_path(self.folder, number)
        try:
            with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
                yield database
        except sqlite3.Error as error:
            raise BadInput(f"{path}: cannot be read: {error}") from None

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise BadInput(f"{self.folder / name}: cannot be read: {error}") from None


def runs_beside(run: StoredRun) -> Iterator[StoredRun]:
    """The other runs in the same folder."""
    for manifest in sorted(run.folder.resolve().parent.glob(f"*/{layout.MANIFEST}")):
        with contextlib.suppress(BadInput, OSError):
            if not manifest.parent.samefile(run.folder):
                yield StoredRun(manifest.parent)


def _after(cursor: Cursor, number: int) -> int:
    return cursor[1] if number == cursor[0] else 0


def _cut(waiting: dict[Any, list[Any]], before_ns: int) -> list[Any]:
    """Take the rows before a time out of `waiting`."""
    taken = []
    for key, parts in list(waiting.items()):
        rows = type(parts[0]).joined(parts)
        early = rows.time_ns < before_ns
        waiting[key] = [rows.take(~early)]
        if early.any():
            taken.append(rows.take(early))
    return taken
