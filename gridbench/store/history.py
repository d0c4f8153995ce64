"""The runs in a folder, each with its bench, its time and its alarms."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Literal

from gridbench.core.clock import MICROSECOND_NS, to_ns
from gridbench.core.errors import BadInput, unknown
from gridbench.core.notes import Note
from gridbench.core.spans import TimeSpan
from gridbench.store import layout
from gridbench.store.alarms import is_raised_by_an_attack
from gridbench.store.folders import is_being_written
from gridbench.store.reader import is_run
from gridbench.store.seeking import SeekableRun

ROUNDING_NS = 500 * MICROSECOND_NS  # a run's duration is stored to the millisecond

RunStatus = Literal["live", "finished", "killed"]


class PastRun(SeekableRun):
    """A run as it stood when it was first asked about. Its times are bench times, unless they are called stamps."""

    def __init__(self, folder: Path, past_damage: bool = False) -> None:
        super().__init__(folder, past_damage)
        self.bench_name = self.manifest.bench_name or self.manifest.name
        self.steps = self.clock_steps()

    @cached_property
    def status(self) -> RunStatus:
        is_held = is_being_written(self.folder)  # first, since a run lets go of its folder once it has its summary
        if self.finished:
            return "finished"
        return "live" if is_held else "killed"

    @cached_property
    def span(self) -> TimeSpan:
        duration_s = self._stored_summary().get("duration_s")
        if not isinstance(duration_s, int | float):
            raise BadInput(f"{self.folder / layout.SUMMARY}: damaged: it gives no duration")
        origin_ns = self.manifest.origin_ns
        return TimeSpan(origin_ns, origin_ns + to_ns(duration_s) + ROUNDING_NS)

    def stamped(self, span: TimeSpan) -> TimeSpan:
        return TimeSpan(self.steps.stamp(span.start_ns), self.steps.stamp(span.end_ns - 1) + 1)

    def spans_stamped_within(self, stamps: TimeSpan) -> list[TimeSpan]:
        return self.steps.stamped_within(stamps, self.span)

    def deleted_spans(self) -> list[TimeSpan]:
        """Find the times whose samples and verdicts retention has deleted."""
        deletions = self.deletions()
        if deletions.spans is not None:
            return [TimeSpan(*span) for span in deletions.spans]
        if not deletions.rows:
            return []
        # Earlier releases did not note the times, and deleted only from the start.
        first_left = chain.from_iterable(self.slices_within("samples", self.span))
        end_ns = next((int(rows.time_ns.min()) for rows in first_left), self.span.end_ns)
        return [TimeSpan(self.span.start_ns, end_ns)]

    @cached_property
    def _all_alarms(self) -> list[Note]:
        return self.alarm_notes()

    def alarms_within(self, span: TimeSpan) -> list[Note]:
        """Find the alarms that were on at some time of a span. One with no end was on until the end of the run."""
        return [self._marked(note) for note in self._all_alarms if self.span_of(note).overlaps(span)]

    def span_of(self, note: Note) -> TimeSpan:
        end_ns = self.span.end_ns if note.end_ns is None else note.end_ns
        return TimeSpan(note.time_ns, max(note.time_ns, end_ns) + 1)

    def _marked(self, alarm: Note) -> Note:
        """The notes of older runs do not say whether an attack was behind an alarm, but their verdicts do."""
        if alarm.attacked is not None:
            return alarm
        if not self._attack_notes:
            return replace(alarm, attacked=False)
        slices = self.slices_within("verdicts", TimeSpan(alarm.time_ns, alarm.time_ns + 1))
        return replace(alarm, attacked=is_raised_by_an_attack(alarm, chain.from_iterable(slices)))


@dataclass
class RunsInFolder:
    folder: Path
    runs: list[PastRun]  # the oldest first
    unreadable: list[str]  # why each of the others could not be opened

    @classmethod
    def find(cls, folder: Path, past_damage: bool = True) -> "RunsInFolder":
        """Find the runs in a folder and in its `runs`. A run's own folder gives that run alone."""
        if is_run(folder):
            return cls(folder, [PastRun(folder, past_damage)], [])
        if not folder.is_dir():
            raise BadInput(f"{folder}: there is no such folder of runs")
        runs, unreadable = [], []
        for path in _run_folders(folder):
            try:
                run = PastRun(path, past_damage)
                runs.append((run.stamped(run.span).end_ns, run))
            except BadInput as error:
                unreadable.append(str(error))
        ordered = [run for _, run in sorted(runs, key=lambda one: one[0] - one[1].span.length_ns)]
        _name_older_benches(ordered)
        return cls(folder, ordered, unreadable)

    def chosen(self, bench: str | None, also_simulated: bool = False) -> list[PastRun]:
        """Choose the runs of one bench, or of all. Those that repeat or simulate time count only if asked for."""
        names = dict.fromkeys(run.bench_name for run in self.runs)
        if bench is not None and bench not in names:
            raise BadInput(f"{self.folder}: {unknown('bench', bench, names)}")
        takes_any = also_simulated or is_run(self.folder)
        runs = [run for run in self.runs if bench in (None, run.bench_name)]
        return [run for run in runs if takes_any or (run.manifest.mode == "live" and not run.manifest.visited_run)]

    @property
    def damage(self) -> list[str]:
        """What has been found damaged so far."""
        return [*self.unreadable, *(text for run in self.runs for text in run.damage)]


def _run_folders(folder: Path) -> Iterator[Path]:
    """A link to a run, such as `latest`, is not a second run."""
    seen = set()
    for path in sorted([*folder.glob("*"), *folder.glob("runs/*")], key=lambda one: (one.is_symlink(), one)):
        with suppress(PermissionError):  # of a folder that is someone else's
            has_lost_its_manifest = any((path / layout.JOURNAL).glob("*.sqlite")) and not is_being_written(path)
            if (is_run(path) or has_lost_its_manifest) and path.resolve() not in seen:
                seen.add(path.resolve())
                yield path


def _name_older_benches(runs: list[PastRun]) -> None:
    """An older run takes its bench's name from a run of the same file that gives one, or that had no drill."""
    plain = [run for run in runs if run.manifest.bench_name is None and not run.manifest.drill.get("timeline")]
    named = [run for run in runs if run.manifest.bench_name is not None]
    names = {run.manifest.bench_id: run.bench_name for run in (*plain, *named)}
    for run in runs:
        if run.manifest.bench_name is None and run.manifest.bench_id is not None:
            run.bench_name = names.setdefault(run.manifest.bench_id, run.bench_name)
