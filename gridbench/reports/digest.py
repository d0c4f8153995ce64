"""A run boiled down to what its report shows, in bounded memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from gridbench.core.arrays import Floats, Ints, Labels
from gridbench.core.blocks import Block, Rows
from gridbench.core.clock import SECOND_NS
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.notes import Note
from gridbench.core.progress import track
from gridbench.core.spans import TimeSpan
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.reports.lanes import Lane, VerdictLanes
from gridbench.reports.roc import Roc
from gridbench.reports.traces import Trace
from gridbench.scoring.summary import Summary
from gridbench.store.reader import StoredRun
from gridbench.store.stretch import BenchStretch

MOST_BINS, MOST_VALUES = 12_000, 500_000  # of one trace: for each channel, and for all of them
STREAMS_SHOWN, FIRST_STREAMS = 8, 2  # in all; and of each source, where room is left
LANES_FOR = 2  # streams of each detector
NOTES_KEPT = 3000  # of each kind and outcome
SCORE_BIN_S, MOST_SCORE_BINS = 0.5, 200_000
CLOCK_FORMATS = {"recorded": "%Y-%m-%d %H:%M:%S.%f", "of_day": "%H:%M:%S.%f"}

InTime = Callable[[Iterable[Any]], Iterator[Any]]  # yields for as long as there is time


OF_THE_CLEAN_TWIN = ("labelled_clean", "wrong_clean")


class DetectorDigest:
    COUNTS = ("due", "compared", "changed", "absent", "labelled", "wrong", "abnormal", "caught", *OF_THE_CLEAN_TWIN)

    def __init__(self, group: Group, duration_s: float) -> None:
        self.period_s = group.arrival_period_ns / SECOND_NS
        self.bin_s = max(SCORE_BIN_S, self.period_s, duration_s / MOST_SCORE_BINS)
        self.counts = {name: np.zeros(math.ceil(duration_s / self.bin_s) + 1) for name in self.COUNTS}
        self.confusion: defaultdict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self.lanes: dict[str, VerdictLanes] = {}

    def add(self, verdicts: Verdicts, at_s: Floats) -> None:
        size = len(self.counts["due"])
        bins = np.clip(at_s / self.bin_s + 1e-6, 0, size - 1).astype(int)
        is_abnormal = verdicts.labelled & (verdicts.truth != NORMAL)
        is_caught = is_abnormal & verdicts.available & (verdicts.seen != NORMAL)
        wrong, changed, known = verdicts.wrong, verdicts.changed, verdicts.labelled
        absent = ~verdicts.available
        clean = verdicts.labelled_clean, verdicts.wrong_clean
        flags = True, verdicts.compared, changed, absent, known, wrong, is_abnormal, is_caught, *clean
        for counts, weights in zip(self.counts.values(), flags, strict=True):
            counts += np.bincount(bins, weights * verdicts.ticks, size)
        for twin, truth in (("clean", verdicts.clean_truth), ("seen", verdicts.truth)):
            rows = truth != ABSENT
            self._count(twin, truth[rows], getattr(verdicts, twin)[rows], verdicts.ticks[rows])
        both = ~verdicts.one_twin
        self._count("twins", verdicts.clean[both], verdicts.seen[both], verdicts.ticks[both])

    def _count(self, matrix: str, actual: Labels, said: Labels, ticks: Ints) -> None:
        for (row, column, each), rows in Counter(
            zip(actual.tolist(), said.tolist(), ticks.tolist(), strict=True)
        ).items():
            self.confusion[matrix][row, column] += each * rows

    def share(self, part: str, whole: str) -> Floats:
        """In each bin of time."""
        with np.errstate(invalid="ignore"):
            return self.counts[part] / self.counts[whole]


class Digest:
    def __init__(
        self, run: StoredRun | BenchStretch, summary: Summary, in_time: InTime, gaps: Sequence[TimeSpan] = ()
    ) -> None:
        self.gaps = gaps  # the times of which nothing is stored
        self._zone = " UTC" if isinstance(run, BenchStretch) else ""
        self.manifest, self.summary = run.manifest, summary
        self.duration_s = max(summary.duration_s, 0.1)
        self.note_counts: Counter[tuple[str, str]] = Counter()
        self._notes: defaultdict[str, list[Note]] = defaultdict(list)
        for note in in_time(notes_as_scored(run)):
            self.note_counts[note.kind, note.outcome] += 1
            if self.note_counts[note.kind, note.outcome] <= NOTES_KEPT:
                self._notes[note.kind].append(note)
        self.groups = run.groups()
        self._first_alarmed = {note.detector: note.subject for note in reversed(self.notes("alarm"))}
        self.shown = self._streams_to_show()
        self._groups_from: dict[str, list[tuple[float, Group]]] = {}
        self.traces: dict[str, Trace] = {}
        self.envelopes: dict[Group, Trace] = {}  # of the sources that have streams which are not shown
        self.truths: dict[str, Lane] = {}
        self.unarmed: dict[str, Lane] = {}  # when a shadow, which leaves no notes of its steps, attacked each stream
        self.detectors: dict[str, DetectorDigest] = {}
        self.rocs = {name: (Roc(), Roc()) for name, model in run.manifest.models.items() if model.threshold is not None}
        for kind, add in (("samples", self._add_samples), ("verdicts", self._add_verdicts)):
            for parts in in_time(track(run.slices(kind), f"Reading the {kind} for the report")):
                for rows in parts:
                    add(rows)

    def groups_at(self, at_s: float) -> dict[str, Group]:
        """Find the channels that each stream had at some time, since a reload or its device can change them."""
        changes = self._groups_from.items()
        return {stream: group for stream, own in changes for from_s, group in own if from_s <= max(at_s, own[0][0])}

    def seconds(self, time_ns: int | None) -> float:
        return self.duration_s if time_ns is None else (time_ns - self.manifest.origin_ns) / SECOND_NS

    def at_s(self, rows: Rows) -> Floats:
        return (rows.time_ns - self.manifest.origin_ns) / SECOND_NS

    def moment(self, at_s: float, decimals: int = 1) -> str:
        """Give a recording's own clock time, or else the seconds into the run, with at most so many decimals."""
        if self.manifest.times not in CLOCK_FORMATS:
            return f"{round(at_s, decimals) + 0.0:,} s"  # adding 0 takes the sign off -0.0
        time = datetime.fromtimestamp(round(self.manifest.origin_ns / SECOND_NS + at_s, decimals), UTC)
        return time.strftime(CLOCK_FORMATS[self.manifest.times]).rstrip("0").removesuffix(".") + self._zone

    def notes(self, *kinds: str) -> list[Note]:
        return sorted((note for kind in kinds for note in self._notes[kind]), key=lambda note: note.key)

    def _streams_to_show(self) -> list[str]:
        """Choose a few that were attacked, misjudged, first in alarm or troubled, and then each source's first."""
        summary = self.summary
        failed = [note.subject for note in self.notes("event", "alarm") if note.outcome in ("missed", "false")]
        attacked = [
            stream for step in sorted(summary.steps, key=lambda one: len(one.streams)) for stream in step.streams
        ]
        troubled = [name for name, counts in summary.streams.items() if counts.is_troubled]
        first_alarmed = self._first_alarmed.values()
        alarmed = list(dict.fromkeys([*failed, *(note.subject for note in self.notes("alarm"))]))
        telling = [*attacked[:3], *first_alarmed, *alarmed[:3], *troubled[:2]]
        firsts = [
            group.streams[turn] for turn in range(FIRST_STREAMS) for group in self.groups if turn < len(group.streams)
        ]
        known = {stream for group in self.groups for stream in group.streams}
        sampled = (name for name in dict.fromkeys([*telling, *firsts]) if name in known and name in summary.streams)
        return list(sampled)[:STREAMS_SHOWN]

    def _new_trace(self, group: Group, is_of_one: bool) -> Trace:
        return Trace(group, 0, self.duration_s, min(MOST_BINS, max(500, MOST_VALUES // len(group.channels))), is_of_one)

    def _add_samples(self, block: Block) -> None:
        group = block.group
        streams, firsts = np.unique(block.stream, return_index=True)
        for stream, from_s in zip(streams.tolist(), self.at_s(block)[firsts].tolist(), strict=True):
            changes = self._groups_from.setdefault(group.streams[stream], [])
            if not changes or changes[-1][1] is not group:
                changes.append((from_s, group))
        for name in (name for name in self.shown if name in group.streams):
            rows = block if len(group.streams) == 1 else block.take(block.stream == group.streams.index(name))
            if name not in self.traces:
                self.traces[name] = self._new_trace(group, is_of_one=True)
                self.truths[name] = Lane(group.arrival_period_ns / SECOND_NS)
            if len(rows) and self.traces[name].group.channels == group.channels:
                self.traces[name].add(rows, self.at_s(rows))
                self.truths[name].add_truth(self.at_s(rows), rows.truth)
            if len(rows) and self.manifest.shadow_drill:
                tones = np.where(rows.unarmed & rows.touched.any(axis=1), "attack", "calm")
                lane = self.unarmed.setdefault(name, Lane(group.arrival_period_ns / SECOND_NS))
                lane.add(self.at_s(rows), np.full(len(rows), ABSENT, object), tones)
        if len(group.streams) > FIRST_STREAMS and group not in self.envelopes and len(self.envelopes) < STREAMS_SHOWN:
            self.envelopes[group] = self._new_trace(group, is_of_one=False)
        if group in self.envelopes:
            self.envelopes[group].add(block, self.at_s(block))

    def _add_verdicts(self, verdicts: Verdicts) -> None:
        name, group = verdicts.detector, verdicts.group
        if name in self.rocs:
            clean, seen = self.rocs[name]
            clean.add(verdicts.clean_score, verdicts.clean_truth, verdicts.labelled)
            seen.add(verdicts.seen_score, verdicts.truth, verdicts.labelled)
        if name not in self.detectors:
            self.detectors[name] = DetectorDigest(group, self.duration_s)
        detector = self.detectors[name]
        detector.add(verdicts, self.at_s(verdicts))
        streams = [stream for stream in self.shown if stream in group.streams] or group.streams
        first_alarmed = [stream for stream in streams if stream == self._first_alarmed.get(name)]
        for stream in list(dict.fromkeys([*streams[:1], *first_alarmed, *streams[1:LANES_FOR]]))[:LANES_FOR]:
            rows = (
                verdicts if len(group.streams) == 1 else verdicts.take(verdicts.stream == group.streams.index(stream))
            )
            if len(rows):
                detector.lanes.setdefault(stream, VerdictLanes(detector.period_s)).add(rows, self.at_s(rows))


def notes_as_scored(run: StoredRun | BenchStretch) -> Iterator[Note]:
    """The report of an unarmed drill is about the alarms of its attacked twin, as that of any drill is."""
    for note in run.notes():
        if note.kind == "unarmed_alarm":
            yield replace(note, kind="alarm")
        elif not (note.kind == "alarm" and run.manifest.unarmed):
            yield note
