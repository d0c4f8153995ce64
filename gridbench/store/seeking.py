"""Reads the records of one span of a run by the journal's indexes, and leaves the others alone."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from gridbench.core.clock import NEVER_NS
from gridbench.core.notes import Note
from gridbench.core.spans import TimeSpan
from gridbench.store import layout
from gridbench.store.reader import UNREADABLE, StoredRun, last_words, rows_before

PAGE_RECORDS = 4000
_IN_SPAN = "kind = ? AND last_ns >= ? AND first_ns < ?"


class SeekableRun(StoredRun):
    """A run whose spans can be read one by one. Segments with no index give the same answers, more slowly."""

    def slices_within(self, kind: str, span: TimeSpan) -> Iterator[list[Any]]:
        """The samples or verdicts of a span, in slices as `slices` gives them."""
        waiting: dict[Any, list[Any]] = {}
        for number, page, earliest_to_come_ns in self._pages_within(kind, span):
            for key, records in groupby(sorted(page, key=_owner), _owner):
                for rows in self._unpacked(number, list(records)):
                    is_inside = (rows.time_ns >= span.start_ns) & (rows.time_ns < span.end_ns)
                    waiting.setdefault(key, []).append(rows.take(is_inside))
            yield rows_before(waiting, earliest_to_come_ns)
        yield rows_before(waiting, NEVER_NS)

    def documents_within(self, kind: str, span: TimeSpan) -> Iterator[Any]:
        for number, page, _ in self._pages_within(kind, span):
            for row in page:
                with self._noting_damage():
                    yield self._record(number, row).content

    def notes_begun_within(self, span: TimeSpan) -> Iterator[Note]:
        return last_words(self.documents_within("note", span))

    def rows_within(self, kind: str, span: TimeSpan) -> int:
        """Count the rows of the records that reach into a span."""
        return sum(int(self._ask(number, "total(rows)", kind, span)[0] or 0) for number in self.segments())

    def alarm_notes(self) -> list[Note]:
        """The last word on each alarm of the run, in time order."""
        alarms: dict[object, Note] = {}
        for number in self.segments():
            with self._noting_damage():
                for note in self._alarm_notes_of(number):
                    begun = alarms.get(note.key, note)
                    alarms[note.key] = replace(note, attacked=begun.attacked)
        return sorted(alarms.values(), key=lambda note: note.key)

    def _alarm_notes_of(self, number: int) -> Iterator[Note]:
        after = 0
        while page := self._page(number, f"WHERE {layout.IS_AN_ALARM} AND id > ? ORDER BY id", after):
            after = page[-1][0]
            yield from (self._record(number, row).content for row in self._intact(number, page))

    def _pages_within(self, kind: str, span: TimeSpan) -> Iterator[tuple[int, list[Any], int]]:
        """Yield each page of records with its segment, and with the earliest time that a later page holds."""
        found = {number: self._ask(number, "min(id), max(id), min(first_ns)", kind, span) for number in self.segments()}
        found = {number: answer for number, answer in found.items() if answer[0] is not None}
        query = f"NOT INDEXED WHERE id BETWEEN ? AND ? AND {_IN_SPAN} ORDER BY id LIMIT {PAGE_RECORDS}"
        for number, (first, last, _) in found.items():
            later_ns = min((answer[2] for other, answer in found.items() if other > number), default=NEVER_NS)
            with self._noting_damage():
                while page := self._page(number, query, first, last, kind, *span):
                    first = page[-1][0] + 1
                    (next_ns, *_) = self._ask(number, "min(first_ns)", kind, span, first)
                    yield number, list(self._intact(number, page)), min(later_ns, next_ns or NEVER_NS)

    def _ask(self, number: int, figures: str, kind: str, span: TimeSpan, first: int = 0) -> tuple[Any, ...]:
        with self._noting_damage(), self._open(number) as database:
            query = f"SELECT {figures} FROM records WHERE {_IN_SPAN} AND +id >= ?"  # the + keeps it on the index
            return tuple(database.execute(query, (kind, *span, first)).fetchone())
        return (None,)

    def _intact(self, number: int, page: list[Any]) -> Iterator[Any]:
        for row in page:
            with self._noting_damage():
                self._check(number, row, f"record {row[0]}")
                yield row

    def _unpacked(self, number: int, records: list[Any]) -> Iterator[Any]:
        """Unpack the records of one group together, since a live run writes thousands that hold a row or two."""
        group_id, detector = records[0][2:4]
        try:
            rows = layout.unpack_joined([row[7] for row in records], self._groups[group_id], detector)
        except UNREADABLE:
            for row in records:  # so that the damaged one is named, and the others are read
                with self._noting_damage():
                    yield self._record(number, row).content
        else:
            yield self._upgraded(rows)


def _owner(row: Any) -> tuple[int, str]:
    """The group and the detector of a record."""
    return row[2], row[3] or ""
