"""A stretch of one bench's time, read as if it were one run. Its times are stamps, as in exports."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import cached_property
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gridbench.core.blocks import Block
from gridbench.core.clock import SECOND_NS, iso
from gridbench.core.errors import BadInput
from gridbench.core.local_times import span_in_words
from gridbench.core.notes import Note
from gridbench.core.spans import TimeSpan, parts_within, united
from gridbench.core.streams import Group
from gridbench.core.words import listed
from gridbench.store.history import PastRun, RunsInFolder
from gridbench.store.manifest import Manifest
from gridbench.store.reader import ALL_TIME, START, Cursor, Record, Spans
from gridbench.store.stamps import ClockSteps

EDGE_NS = 5 * SECOND_NS  # a frame may have come just before its run began, or as it ended
LOOK_BACK_NS = 86_400 * SECOND_NS  # for what began before a stretch and lasts into it; alarms have no such limit
REMEMBERED_VALUES = 4_000_000  # a report reads a stretch several times, and one this small is unpacked only once
LASTING_NOTES = ("attack", "command", "scenario", "event", "alarm")


class StretchPart(NamedTuple):
    """Some time of one run that is stored without a break."""

    run: PastRun
    span: TimeSpan  # in the run's bench time

    @property
    def stamps(self) -> TimeSpan:
        return self.run.stamped(self.span)


class BenchStretch:
    """Has the methods of a StoredRun that exports, reports, replays, training and comparisons read by."""

    def __init__(self, folder: Path, runs: Sequence[PastRun], asked: TimeSpan, unreadable: Sequence[str] = ()) -> None:
        self.folder, self.asked, self.unreadable = folder, asked, unreadable
        self.pieces = [StretchPart(run, span) for run in runs for span in run.spans_stamped_within(asked)]
        self.runs = list(dict.fromkeys(piece.run for piece in self.pieces))
        self._deleted = {run: run.deleted_spans() for run in self.runs}
        self.parts = [StretchPart(run, kept) for run, span in self.pieces for kept in span.without(self._deleted[run])]
        self.deleted = [
            StretchPart(run, gone) for run, span in self.pieces for gone in parts_within(self._deleted[run], span)
        ]
        self._groups: list[Group] = []
        self._remembered: dict[str, list[list[Any]]] = {}
        for run in self.runs:
            run.check_segments()

    @classmethod
    def find(cls, folder: Path, asked: TimeSpan, bench: str | None, past_damage: bool = False) -> "BenchStretch":
        """Raises BadInput unless the live runs of exactly one bench have some of that time."""
        found = RunsInFolder.find(folder, past_damage)
        runs = found.chosen(bench)
        within = [run for run in runs if run.spans_stamped_within(asked)]
        if len(names := sorted({run.bench_name for run in within})) > 1:
            raise BadInput(f"{folder}: the benches {listed(names)} ran {span_in_words(asked)}; choose one with --bench")
        if not within:
            causes = [f"{folder}: nothing was recorded {span_in_words(asked)}", *_what_there_is(runs, asked)]
            raise BadInput(". ".join([*causes, *found.unreadable]))
        return cls(folder, within, asked, found.unreadable)

    def __str__(self) -> str:
        return f"{self.bench_name} {span_in_words(self.span)}"

    def as_options(self) -> list[str]:
        """Name it for a command line, by times that stay the same whenever that is run."""
        return ["--bench", self.bench_name, "--from", iso(self.span.start_ns), "--to", iso(self.span.end_ns)]

    @property
    def bench_name(self) -> str:
        return self.runs[-1].bench_name

    @cached_property
    def span(self) -> TimeSpan:
        """From the first time that was recorded to the last."""
        stamps = united(piece.stamps for piece in self.pieces) or [self.asked]
        return TimeSpan(stamps[0].start_ns, stamps[-1].end_ns)

    @property
    def gaps(self) -> list[TimeSpan]:
        """The times within it of which nothing is stored."""
        return self.span.without(part.stamps for part in self.parts)

    @property
    def stored_s(self) -> float:
        return sum(part.span.length_ns for part in self.parts) / SECOND_NS

    @property
    def damage(self) -> list[str]:
        return [text for run in self.runs for text in run.damage]

    def check_not_deleted(self) -> None:
        if not self.parts:
            raise BadInput(f"retention has deleted all the samples and verdicts of {self}; only its alarms are left")

    def each_run(self) -> list["BenchStretch"]:
        stored = dict.fromkeys(part.run for part in self.parts)
        return [BenchStretch(run.folder, [run], self.asked) for run in stored]

    @cached_property
    def manifest(self) -> Manifest:
        """The settings of its last run, with the sources and detectors that only earlier ones had."""
        manifests = [run.manifest for run in self.runs]
        bench = dict(manifests[-1].bench)
        for key in ("sources", "detectors"):
            bench[key] = {name: entry for one in manifests for name, entry in one.bench.get(key, {}).items()}
        changes = {
            "name": re.sub(r"[/\\]", "-", self.bench_name),
            "started": iso(self.span.start_ns),
            "origin_ns": self.span.start_ns,
            "duration_s": self.span.length_ns / SECOND_NS,
            "loop": False,
            "bench": bench,
            "drill": {key: value for key, value in manifests[-1].drill.items() if key in ("seed", "grace")},
            "models": {name: model for one in manifests for name, model in one.models.items()},
            "shadow_drill": next((one.shadow_drill for one in reversed(manifests) if one.shadow_drill), None),
            "named_streams": manifests[0].named_streams,
            "diagrams": manifests[-1].diagrams if _are_alike(one.diagrams for one in manifests) else {},
            "times": "recorded",
        }
        return manifests[-1].model_copy(update=changes)

    def clock_steps(self) -> ClockSteps:
        """None, since its times follow the host's clock already."""
        return ClockSteps()

    def groups(self) -> list[Group]:
        """The groups of all its runs. Those that are alike are one, which has the streams of all."""
        return list(dict.fromkeys(self._common(group) for run in self.runs for group in run.groups()))

    def _common(self, group: Group) -> Group:
        empty = replace(group, streams=[])
        common = next((one for one in self._groups if _differ_only_in_streams(one, group)), empty)
        if common is empty:
            self._groups.append(empty)
        known = set(common.streams)
        common.streams += [name for name in group.streams if name not in known]
        return common

    def rows_after(self, cursor: Cursor, kind: str) -> int:
        """Count its rows, and the few others that share a record with them."""
        assert cursor == START
        return sum(part.run.rows_within(kind, self._to_read(part)) for part in self.parts)

    def slices(self, kind: str) -> Iterator[list[Any]]:
        """Samples or verdicts in slices of time, each of which lies within one run."""
        if kind in self._remembered:
            yield from self._remembered[kind]
            return
        kept, values = [], 0
        for _, some in self.slices_by_part(kind):
            values += sum(column.size for rows in some for column in rows.columns().values())
            if values <= REMEMBERED_VALUES:
                kept.append(some)
            yield some
        if values <= REMEMBERED_VALUES:
            self._remembered[kind] = kept

    def slices_by_part(self, kind: str, spans: Sequence[TimeSpan] = ()) -> Iterator[tuple[StretchPart, list[Any]]]:
        """With `spans`, only the rows that have those stamps."""
        paces = _PaceJoiner()
        for part in self.parts:
            readable = self._to_read(part)
            wanted = [own for span in united(spans) for own in part.run.steps.stamped_within(span, readable)]
            for span in wanted if spans else [readable]:
                for some in part.run.slices_within(kind, span):
                    yield part, [paces.joined(part.run, self._stamped(part.run, rows)) for rows in some]
            if any(part.span.overlaps(gone) for gone in part.run.deleted_spans()):
                raise BadInput(f"{part.run.folder}: retention deleted some of it while it was read; pin it, and repeat")

    def _to_read(self, part: StretchPart) -> TimeSpan:
        """A live run is read only as far as it had got, so that each reading finds the same."""
        run, (start_ns, end_ns) = part
        if start_ns == run.span.start_ns:
            start_ns = max(start_ns - EDGE_NS, min(self.asked.start_ns, start_ns))
        if end_ns == run.span.end_ns and run.status != "live":
            end_ns = min(end_ns + EDGE_NS, max(self.asked.end_ns - run.steps.offset_ns, end_ns))
        return TimeSpan(start_ns, end_ns)

    def _stamped(self, run: PastRun, rows: Any) -> Any:
        common = self._common(rows.group)
        places = {name: place for place, name in enumerate(common.streams)}
        stream = np.array([places[name] for name in rows.group.streams])[rows.stream]
        time_ns = run.steps.stamps(rows.time_ns)
        onset_ns = rows.onset_ns + (time_ns - rows.time_ns)
        return replace(rows, group=common, stream=stream, time_ns=time_ns, onset_ns=onset_ns)

    def records(self, kind: str = "%", spans_ns: Spans = ALL_TIME) -> Iterator[Record]:
        """Its notes, or its samples and verdicts. It may leave out those that lie outside all of `spans_ns`."""
        if kind == "note":
            yield from (Record(START, kind, note.time_ns, 1, note) for note in self.notes())
            return
        spans = [TimeSpan(*span).widened(1) for span in spans_ns]
        for own in ("samples", "verdicts") if kind == "%" else (kind,):
            slices = self._remembered.get(own) or (some for _, some in self.slices_by_part(own, spans))
            for rows in chain.from_iterable(slices):
                yield Record(START, own, int(rows.time_ns.min()), len(rows), rows)

    def notes(self, kinds: Container[str] | None = None, as_stored: bool = False) -> Iterator[Note]:
        """The notes that reach into it. Unless `as_stored`, what had not ended with its run ends there."""
        for run, pieces in groupby(self.pieces, lambda piece: piece.run):
            spans = [piece.span for piece in pieces]
            for note in _notes_reaching(run, spans):
                if kinds is None or note.kind in kinds:
                    yield _stamped_note(run, note if as_stored else _ended(run, note))

    def discarded(self) -> dict[str, int]:
        """None of its rows are counted as deleted. Its remarks say which times were."""
        return {}

    def ended_recordings(self) -> dict[str, int]:
        """None counts as ended, since a later run may play it again."""
        return {}


class _PaceJoiner:
    """Each run has a pace of its own. This carries a stream's on from one run to the next, with the gap between."""

    def __init__(self) -> None:
        self._shifts_ns: dict[tuple[PastRun, str], int] = {}
        self._leads_ns: dict[str, int] = {}  # of each stream's pace over its time, at its last sample

    def joined(self, run: PastRun, rows: Any) -> Any:
        if not isinstance(rows, Block):
            return rows
        shifts_ns = np.zeros(len(rows.group.streams), np.int64)
        leads_ns = rows.pace_ns - rows.time_ns
        streams, firsts = np.unique(rows.stream, return_index=True)
        lasts = len(rows) - 1 - np.unique(rows.stream[::-1], return_index=True)[1]
        for stream, first_ns, last_ns in zip(streams, leads_ns[firsts].tolist(), leads_ns[lasts].tolist(), strict=True):
            name = rows.group.streams[stream]
            shift_ns = self._shifts_ns.setdefault((run, name), self._leads_ns.get(name, first_ns) - first_ns)
            shifts_ns[stream], self._leads_ns[name] = shift_ns, last_ns + shift_ns
        return replace(rows, pace_ns=rows.pace_ns + shifts_ns[rows.stream])


def _are_alike(values: Iterable[object]) -> bool:
    return all(one == following for one, following in pairwise(values))


def _notes_reaching(run: PastRun, spans: list[TimeSpan]) -> Iterator[Note]:
    whole = TimeSpan(spans[0].start_ns, spans[-1].end_ns)
    looked_at = TimeSpan(whole.start_ns - LOOK_BACK_NS, whole.end_ns)
    older_alarms = [note for note in run.alarms_within(whole) if note.time_ns < looked_at.start_ns]
    for note in chain(older_alarms, run.notes_begun_within(looked_at)):
        own = run.span_of(note) if note.kind in LASTING_NOTES else TimeSpan(note.time_ns, note.time_ns + 1)
        if any(map(own.overlaps, spans)):
            yield note


def _ended(run: PastRun, note: Note) -> Note:
    if note.end_ns is not None or note.kind not in LASTING_NOTES:
        return note
    outcome = "still on" if run.status == "live" else "on when its run was killed"
    return replace(note, end_ns=run.span_of(note).end_ns - 1, outcome=note.outcome or outcome)


def _stamped_note(run: PastRun, note: Note) -> Note:
    if not run.steps.steps:
        return note
    return replace(note, time_ns=run.steps.stamp(note.time_ns), end_ns=note.end_ns and run.steps.stamp(note.end_ns))


def _what_there_is(runs: Sequence[PastRun], asked: TimeSpan) -> Iterator[str]:
    if not runs:
        yield "It holds no live run. To take a stretch of a virtual drill or a replay, name that run"
    for name in dict.fromkeys(run.bench_name for run in runs):
        stamps = [run.stamped(run.span) for run in runs if run.bench_name == name]
        before = [span for span in stamps if span.start_ns < asked.start_ns]
        after = [span for span in stamps if span.start_ns >= asked.start_ns]
        nearest = " and ".join(map(span_in_words, [*before[-1:], *after[:1]]))
        yield f"The nearest that {name} has is {nearest}"


def _differ_only_in_streams(one: Group, other: Group) -> bool:
    names = (field.name for field in fields(Group) if field.name != "streams")
    return all(getattr(one, name) == getattr(other, name) for name in names)
