"""The lists of runs and of alarms, as `runs`, `alarms` and the console give them. Their times are stamps."""

import hashlib
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from gridbench.core.clock import SECOND_NS, iso
from gridbench.core.errors import BadInput
from gridbench.core.local_times import as_argument
from gridbench.core.notes import Note
from gridbench.core.records import JsonRecord
from gridbench.core.spans import TimeSpan, parts_within
from gridbench.store import layout
from gridbench.store.history import PastRun, RunStatus
from gridbench.store.pins import pins_of

AROUND_NS, MOST_SHOWN_NS = 25 * SECOND_NS, 120 * SECOND_NS  # of a close-up; retention keeps a little more


class ListedRun(JsonRecord):
    id: str
    run: str  # its folder
    bench: str
    name: str
    mode: str
    status: RunStatus
    start: str
    end: str
    start_ns: int
    end_ns: int
    duration_s: float
    alarms: int
    bytes: int  # of its journal
    pinned: list[tuple[str, str]]
    is_pinned_whole: bool
    deleted: list[tuple[str, str]]
    damage: list[str]


class ListedAlarm(JsonRecord):
    time: str
    end: str | None
    time_ns: int
    end_ns: int | None
    status: str  # ended, or silent if its verdicts stopped; with no end, on or killed, as its run is
    bench: str
    detector: str
    stream: str
    outcome: str
    attacked: bool | None  # None where an older run has lost the verdict that would tell
    mode: str
    run: str  # its folder
    run_id: str
    close_up: str  # the command that writes it
    close_up_ns: tuple[int, int]


def listed_runs(runs: Iterable[PastRun], asked: TimeSpan) -> Iterator[ListedRun]:
    for run in runs:
        if run.spans_stamped_within(asked):
            try:
                yield _listed_run(run)
            except BadInput as error:
                run.damage.append(str(error))


def _listed_run(run: PastRun) -> ListedRun:
    def as_times(spans: Iterable[TimeSpan]) -> list[tuple[str, str]]:
        stamps = map(run.stamped, parts_within(spans, run.span))
        return [(iso(start_ns), iso(end_ns)) for start_ns, end_ns in stamps]

    run.check_segments()
    stamps, pins = run.stamped(run.span), pins_of(run)
    return ListedRun(
        id=run.manifest.id,
        run=str(run.folder),
        bench=run.bench_name,
        name=run.manifest.name,
        mode=run.manifest.mode,
        status=run.status,
        start=iso(stamps.start_ns),
        end=iso(stamps.end_ns),
        start_ns=stamps.start_ns,
        end_ns=stamps.end_ns,
        duration_s=run.span.length_ns // 10**6 / 1000,
        alarms=len(run.alarm_notes()),
        bytes=layout.bytes_of((run.folder / layout.JOURNAL).glob("*")),
        pinned=as_times(pins),
        is_pinned_whole=not run.span.without(pins),
        deleted=as_times(run.deleted_spans()),
        damage=run.damage,
    )


def listed_alarms(folder: Path, runs: Iterable[PastRun], asked: TimeSpan) -> list[ListedAlarm]:
    """List the alarms that were on at some of the time that is asked for, the oldest first."""
    alarms: list[ListedAlarm] = []
    for run in runs:
        try:
            if spans := run.spans_stamped_within(asked):
                run.check_segments()
            notes = {note.key: note for span in spans for note in run.alarms_within(span)}
        except BadInput as error:
            run.damage.append(str(error))
        else:
            alarms += (_listed_alarm(folder, run, note) for note in notes.values())
    return sorted(alarms, key=lambda alarm: alarm.time_ns)


def _listed_alarm(folder: Path, run: PastRun, note: Note) -> ListedAlarm:
    time_ns, until_ns = run.stamped(run.span_of(note))
    end_ns = None if note.end_ns is None else until_ns - 1
    shown = TimeSpan(time_ns, time_ns + min(run.span_of(note).length_ns, MOST_SHOWN_NS)).widened(AROUND_NS)
    where = folder if run.manifest.mode == "live" else run.folder
    return ListedAlarm(
        time=iso(time_ns),
        end=None if end_ns is None else iso(end_ns),
        time_ns=time_ns,
        end_ns=end_ns,
        status=_status(run, note),
        bench=run.bench_name,
        detector=note.detector,
        stream=note.subject,
        outcome=note.outcome,
        attacked=note.attacked,
        mode=run.manifest.mode,
        run=str(run.folder),
        run_id=run.manifest.id,
        close_up=shlex.join(["gridbench", *close_up_arguments(where, run.bench_name, note.subject, shown)]),
        close_up_ns=shown,
        **{"class": note.text},
    )


def _status(run: PastRun, note: Note) -> str:
    if note.end_ns is not None:
        return "silent" if note.fell_silent else "ended"
    return "on" if run.status == "live" else "killed"


def alarm_anchor(detector: str, stream: str, time_ns: int) -> str:
    """Name an alarm's close-up within a report, which may hold those of other alarms too."""
    return "alarm-" + hashlib.sha256(f"{detector} {stream} {time_ns}".encode()).hexdigest()[:12]


def close_up_arguments(folder: Path, bench: str, stream: str, shown: TimeSpan) -> list[str]:
    where = [] if folder == Path() else [str(folder)]
    times = ["--from", as_argument(shown.start_ns), "--to", as_argument(shown.end_ns)]
    return ["report", *where, "--bench", bench, "--stream", stream, *times]
