"""Reads a run, finished, killed or still being written, in bounded memory."""

import contextlib
import json
import re
import sqlite3
import zlib
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS, to_ns
from gridbench.core.errors import BadInput
from gridbench.core.notes import ENDED, Note
from gridbench.core.spans import TimeSpan
from gridbench.core.streams import Group
from gridbench.store import layout, upgrades
from gridbench.store.health import DeletionRecord
from gridbench.store.manifest import Manifest
from gridbench.store.stamps import ClockSteps

Cursor = tuple[int, int]  # a segment's number, and the last record of it that has been read
START: Cursor = (0, 0)
Spans = Sequence[tuple[int, int]]
ALL_TIME = ((-NEVER_NS, NEVER_NS),)
PAGE_RECORDS, PAGE_BYTES = 200, 4_000_000
SLICE_ROWS, SLICE_VALUES = 20_000, 500_000  # a row of a large grid has thousands of values
MOST_DAMAGE_NAMED = 20
UNREADABLE = (zlib.error, ValueError, KeyError, TypeError, IndexError)  # what a damaged record raises
_SEGMENT = re.compile(r"(\d{6}|[1-9]\d{6,})\.sqlite")
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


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


class Damaged(BadInput):
    """Part of a journal is missing or cannot be understood, as opposed to out of reach for the moment."""

    def __init__(self, text: str, *segments: int) -> None:
        super().__init__(text)
        self.segments = segments  # of several, the first and the last


class DeletedMeanwhile(BadInput):
    """Retention has deleted a segment since a reader listed it."""


def is_run(path: Path) -> bool:
    return (path / layout.MANIFEST).is_file()


class StoredRun:
    def __init__(self, folder: Path, past_damage: bool = False) -> None:
        """With `past_damage`, what is intact is still read, and the rest is named in `damage`."""
        self.folder = folder
        self.damage: list[str] = []
        self.damaged_segments: set[int] = set()
        self._past_damage = past_damage
        if not is_run(folder):
            raise BadInput(f"{folder}: not a run, which is a folder with {layout.MANIFEST} in it")
        manifest = self.read_json(layout.MANIFEST)
        found = manifest.get("format")
        if not isinstance(found, int):
            raise BadInput(f"{folder / layout.MANIFEST}: damaged: it names no format")
        if found not in upgrades.READABLE_FORMATS:
            raise BadInput(
                f"{folder}: has format {found}, and this gridbench reads up to {layout.FORMAT}; upgrade gridbench"
            )
        self.manifest = Manifest.from_json(manifest, folder / layout.MANIFEST)
        self._has_checksums = upgrades.has_checksums(self.manifest)
        self._groups: dict[int, Group] = {}
        self._closed_rows: dict[tuple[int, str], int] = {}

    @property
    def finished(self) -> bool:
        return (self.folder / layout.SUMMARY).exists()

    def summary_json(self) -> dict[str, Any]:
        """The closing summary or, for a run that has none, the state at its last commit."""
        summary = self._stored_summary()
        if upgrades.is_format_1(self.manifest):
            upgrades.mark_detectors_of_attacks(summary, (one.content for one in self.records(kind="verdicts")))
        return summary

    def _stored_summary(self) -> dict[str, Any]:
        about = {"run": str(self.folder)} | ({"discarded": self.discarded()} if self.discarded() else {})
        if self.finished:
            try:
                return self.read_json(layout.SUMMARY) | about
            except BadInput as error:
                self._note_damage(Damaged(str(error)))
        state: dict[str, Any] = {"streams": {}, "links": {}, "detectors": {}, "duration_s": 0.0}
        for number in reversed(self.segments()):
            with self._noting_damage(), self._open(number) as database:
                if row := database.execute("SELECT json FROM state").fetchone():
                    state = json.loads(row[0])
                    break
        return about | {"passed": None, "unfinished": True} | state

    def discarded(self) -> dict[str, int]:
        """How many rows a quota or an age limit has deleted."""
        return self.deletions().model_dump(include={"rows", "unsent_rows"}, exclude_unset=True)

    def deletions(self) -> DeletionRecord:
        stored = upgrades.deletions(self._json_if_any(layout.DISCARDED), self.segments)
        return DeletionRecord.from_json(stored, self.folder / layout.DISCARDED)

    def ended_recordings(self) -> dict[str, int]:
        """Find the sources that played all of their recording, and when each ended."""
        if upgrades.is_format_1(self.manifest):
            summary = self._stored_summary()
            end_ns = self.manifest.origin_ns + to_ns(summary["duration_s"])
            return dict.fromkeys(upgrades.ended_sources(self.manifest, summary, self.groups()), end_ns)
        return {note.subject: note.time_ns for note in self.notes(kinds=("link",)) if note.outcome == ENDED}

    @cached_property
    def _attack_notes(self) -> list[Note]:
        return list(self.notes(kinds=("attack",)))

    def clock_steps(self) -> ClockSteps:
        return ClockSteps(self._json_if_any(layout.CLOCK).get("steps", ()))

    def forwarded(self) -> dict[str, Any]:
        try:
            return self.read_json(layout.FORWARDED)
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
        return Segment(number, int(rows), last_ns or 0, layout.bytes_of(path.parent.glob(f"{path.name}*")))

    def segments(self) -> list[int]:
        paths = (self.folder / layout.JOURNAL).glob("*.sqlite")
        return sorted(int(path.stem) for path in paths if _SEGMENT.fullmatch(path.name))

    def groups(self) -> list[Group]:
        for number in self.segments():
            with self._noting_damage(), self._open(number) as database:
                self._read_groups(number, database)
        return list(self._groups.values())

    def rows_after(self, cursor: Cursor, kind: str = "%") -> int:
        total = 0
        numbers = self.segments()
        for number in (number for number in numbers if number >= cursor[0]):
            rows = self._closed_rows.get((number, kind))
            if rows is None or number == cursor[0]:
                rows = 0
                with self._noting_damage(), self._open(number) as database:
                    query = "SELECT total(rows) FROM records WHERE id > ? AND kind LIKE ?"
                    rows = int(database.execute(query, (_after(cursor, number), kind)).fetchone()[0])
                if cursor[0] < number < numbers[-1]:  # a long outage asks again and again
                    self._closed_rows[number, kind] = rows
            total += rows
        return total

    def records(self, cursor: Cursor = START, kind: str = "%", spans_ns: Spans = ALL_TIME) -> Iterator[Record]:
        """In the order written. No file stays open between records, so a slow reader never holds up the writer.

        It leaves out those that lie wholly outside all of `spans_ns`.
        """
        self.check_segments()
        for number in self.segments():
            if number >= cursor[0]:
                with self._noting_damage():
                    yield from self._records_of(number, _after(cursor, number), kind, spans_ns)

    def _records_of(self, number: int, after: int, kind: str, spans_ns: Spans = ALL_TIME) -> Iterator[Record]:
        """Those of other kinds are checked too, since damage may have changed a kind."""
        count = self._count_of(number)
        is_thinned = False
        while page := self._page(number, "WHERE id > ? ORDER BY id LIMIT ?", after, PAGE_RECORDS):
            for row in page:
                if row[0] > after + 1 and not is_thinned:
                    is_thinned = self._is_thinned(number)
                if row[0] <= after or (row[0] > after + 1 and not is_thinned):
                    raise self._damaged(number, f"its records are out of order after record {after}")
                after = row[0]
                with self._noting_damage():
                    self._check(number, row, f"record {after}")
                    if kind in ("%", row[1]) and any(row[4] <= end and row[5] >= start for start, end in spans_ns):
                        yield self._record(number, row)
        if after < count and not self._is_thinned(number):
            raise self._damaged(number, f"it ends at record {after} of {count}")

    def _is_thinned(self, number: int) -> bool:
        """Tell whether retention has deleted some of a segment's records, and all that it kept are there."""
        with self._open(number) as database:
            if database.execute("PRAGMA user_version").fetchone()[0] != layout.THINNED:
                return False
            return bool(database.execute("SELECT (SELECT count(*) FROM records) = records FROM kept").fetchone()[0])

    def _count_of(self, number: int) -> int:
        if not self._has_checksums:
            return 0
        with self._open(number) as database:
            return int(database.execute("SELECT total(records) FROM state").fetchone()[0])

    def _check(self, number: int, row: tuple[Any, ...], what: str) -> None:
        if self._has_checksums and layout.checksum(number, *row[:-1]) != row[-1]:
            raise self._damaged(number, f"{what} is damaged, or the file is a copy of another")

    def _damaged(self, number: int, cause: str) -> Damaged:
        return Damaged(f"{layout.segment_path(self.folder, number)}: {cause}", number)

    def check_segments(self) -> None:
        """None may be missing but those that retention has deleted. A finished run's last one holds its summary."""
        is_finished, numbers = self.finished, self.segments()
        deletions, last = self.deletions(), max(numbers, default=0)
        # These spans count segments, not nanoseconds.
        known = [*(TimeSpan(number, number + 1) for number in numbers), *(TimeSpan(*one) for one in deletions.segments)]
        for first, end in TimeSpan(1, last).without(known):
            more = f", as are the {end - first - 1:,} after it" if first + 1 < end else ""
            self._note_damage(Damaged(f"{layout.segment_path(self.folder, first)} is missing{more}", first, end - 1))
        with self._noting_damage():
            if is_finished and not deletions.has_segment(last + 1) and not self._holds_summary(last):
                raise Damaged(f"{layout.segment_path(self.folder, last + 1)} is missing, with the end of the run")

    def _holds_summary(self, number: int) -> bool:
        return number > 0 and bool(self._page(number, "WHERE kind = 'summary' ORDER BY id DESC LIMIT 1"))

    @contextlib.contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except DeletedMeanwhile:
            pass
        except Damaged as damage:
            self._note_damage(damage)

    def _note_damage(self, damage: Damaged) -> None:
        if not self._past_damage:
            raise damage
        self.damaged_segments.update(damage.segments)
        if str(damage) not in self.damage and len(self.damage) < MOST_DAMAGE_NAMED:
            self.damage.append(str(damage))

    def notes(self, kinds: Container[str] | None = None) -> Iterator[Note]:
        notes = (record.content for record in self.records(kind="note"))
        return last_words(note for note in notes if kinds is None or note.kind in kinds)

    def slices(self, kind: str) -> Iterator[list[Any]]:
        """Samples or verdicts in slices of time: every row of a slice is earlier than every row of the next."""
        waiting: dict[tuple[Group, str], list[Any]] = {}
        count = values = 0
        for record in self.records(kind=kind):
            rows = record.content
            waiting.setdefault((rows.group, getattr(rows, "detector", "")), []).append(rows)
            count += record.rows
            values += record.rows * len(rows.group.channels)
            if count >= SLICE_ROWS or values >= SLICE_VALUES:
                yield rows_before(waiting, self._earliest_after(record.cursor, kind))
                count = values = 0
        yield rows_before(waiting, NEVER_NS)

    def _earliest_after(self, cursor: Cursor, kind: str) -> int:
        """Find the earliest row that is still to come. A slow detector's are seconds late, so two segments hold it."""
        earliest_ns = NEVER_NS
        for number in [number for number in self.segments() if number >= cursor[0]][:2]:
            with self._noting_damage(), self._open(number) as database:
                query = "SELECT min(first_ns) FROM records NOT INDEXED WHERE id > ? AND kind = ?"
                (first_ns,) = database.execute(query, (_after(cursor, number), kind)).fetchone()
                earliest_ns = min(earliest_ns, first_ns or NEVER_NS)
        return earliest_ns

    def _page(self, number: int, query: str, *arguments: Any) -> list[Any]:
        with self._open(number) as database:
            page, size, count = [], 0, 0
            with contextlib.closing(database.execute(f"SELECT * FROM records {query}", arguments)) as rows:
                while size < PAGE_BYTES and count < SLICE_ROWS and (row := rows.fetchone()):
                    page.append(row)
                    count += row[6] if isinstance(row[6], int) else 0
                    size += sum(len(field) for field in row if isinstance(field, bytes))
            self._read_groups(number, database)
            return page

    def _record(self, number: int, row: Any) -> Record:
        record_id, kind, group_id, detector, first_ns, _last_ns, rows, data, *_ = row
        content: Any
        try:
            content = (
                json.loads(data) if group_id is None else layout.unpack_rows(data, self._groups[group_id], detector)
            )
            content = upgrades.note(content) if kind == "note" else self._upgraded(content)
            return Record((number, record_id), kind, first_ns, rows, content)
        except UNREADABLE as error:
            raise self._damaged(number, f"record {record_id} is damaged ({error})") from None

    def _upgraded(self, content: Any) -> Any:
        if isinstance(content, Block) and upgrades.is_format_1(self.manifest):
            upgrades.name_the_attacks(content, self._attack_notes)
        return content

    def _read_groups(self, number: int, database: sqlite3.Connection) -> None:
        for row in database.execute("SELECT * FROM groups"):
            self._check(number, row, "its list of channels")
            group_id, group = row[0], layout.group_from_json(row[1])
            known = self._groups.setdefault(group_id, group)
            known.streams.extend(group.streams[len(known.streams) :])

    @contextlib.contextmanager
    def _open(self, number: int) -> Iterator[sqlite3.Connection]:
        path = layout.segment_path(self.folder, number)
        try:
            with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
                yield database
        except sqlite3.Error as error:
            if not path.exists() and self.deletions().has_segment(number):
                raise DeletedMeanwhile(f"{path}: retention has deleted it") from None
            is_damage = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGE_CODES
            text = f"{path}: cannot be read: {str(error).partition(':')[0]}"  # alike for each table that it lacks
            raise (Damaged(text, number) if is_damage else BadInput(text)) from None
        except (ValueError, KeyError, TypeError) as error:  # of what it holds as JSON
            raise self._damaged(number, f"cannot be read: {error}") from None

    def _json_if_any(self, name: str) -> dict[str, Any]:
        return self.read_json(name) if (self.folder / name).exists() else {}

    def read_json(self, name: str) -> dict[str, Any]:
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


def last_words(notes: Iterable[Note]) -> Iterator[Note]:
    """The last word on each, in time order. They are sorted in a temporary file, since months can hold many."""
    rows = ((*note.key, json.dumps(vars(note))) for note in notes)
    key = "time_ns, kind, subject, detector"
    with contextlib.closing(sqlite3.connect("")) as database:
        database.execute(f"CREATE TABLE notes ({key}, json, PRIMARY KEY ({key}))")
        database.executemany("REPLACE INTO notes VALUES (?, ?, ?, ?, ?)", rows)
        for (text,) in database.execute(f"SELECT json FROM notes ORDER BY {key}"):
            yield Note(**json.loads(text))


def rows_before(waiting: dict[Any, list[Any]], before_ns: int) -> list[Any]:
    """Take the rows before a time out of `waiting`."""
    taken = []
    for key, parts in list(waiting.items()):
        rows = type(parts[0]).joined(parts)
        early = rows.time_ns < before_ns
        waiting[key] = [rows.take(~early)]
        if early.any():
            taken.append(rows.take(early))
    return taken
