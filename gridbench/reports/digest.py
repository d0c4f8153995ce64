"""A run boiled down to what its report shows, in one pass and in bounded memory."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gridbench.clock import SECOND_NS
from gridbench.progress import track
from gridbench.reports.roc import Roc
from gridbench.store.reader import Record, StoredRun
from gridbench.streams import LARGEST_READING, Block, Flags, Floats, Group, Ints, Labels, Note, Verdicts

TRACE_BINS, SCORE_BINS = 900, 240
STREAMS_SHOWN = 2  # of each group: its first ones, and as many of those that were attacked
NOTES_KEPT = 600  # of each kind


class Trace:
    """The lowest and highest value in each bin of time, so that no spike is averaged away."""

    def __init__(self, group: Group, duration_s: float) -> None:
        self.group = group
        self.bin_s = max(duration_s / TRACE_BINS, 1 / group.rate_hz)
        shape = TRACE_BINS + 1, len(group.channels)
        self.filled = np.zeros(shape[0], bool)
        self.touched = np.zeros(shape, bool)
        self.lost = np.zeros(shape, bool)
        self.extremes = {twin: np.full((2, *shape), np.nan) for twin in ("clean", "seen")}

    def add(self, block: Block, at_s: Floats) -> None:
        bins = np.clip(np.rint(at_s / self.bin_s), 0, TRACE_BINS).astype(int)
        self.filled[bins] = True
        np.logical_or.at(self.touched, bins, block.touched)
        np.logical_or.at(self.lost, bins, block.touched & np.isnan(block.seen))
        for twin, (low, high) in self.extremes.items():
            values = np.clip(getattr(block, twin), -LARGEST_READING, LARGEST_READING)  # format 1 can hold more
            np.fmin.at(low, bins, values)
            np.fmax.at(high, bins, values)

    def line(self, twin: str, column: int) -> tuple[Floats, Floats]:
        # One empty bin is jitter and is bridged. More are a gap, and stay as NaN.
        kept = np.flatnonzero(self.filled | ~np.roll(self.filled, 1))
        values = self.extremes[twin][:, kept, column]
        if twin == "seen":
            values = np.where(self.touched[kept, column], values, np.nan)
        return np.repeat(kept * self.bin_s, 2), values.T.ravel()


@dataclass
class Scores:
    bin_s: float
    counts: Floats = field(default_factory=lambda: np.zeros((6, SCORE_BINS + 1)))
    confusion: dict[str, Counter[tuple[str, str]]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, verdicts: Verdicts, at_s: Floats) -> None:
        bins = np.clip(at_s / self.bin_s, 0, SCORE_BINS).astype(int)
        flags = (
            np.ones(len(bins)),
            verdicts.changed,
            verdicts.labelled,
            verdicts.wrong,
            verdicts.wrong_clean,
            verdicts.touched,
        )
        self.counts += [np.bincount(bins, weights * verdicts.ticks, SCORE_BINS + 1) for weights in flags]
        known = verdicts.labelled
        for twin, truth in (("clean", verdicts.clean_truth), ("seen", verdicts.truth)):
            self._count(twin, truth[known], getattr(verdicts, twin)[known], verdicts.ticks[known])
        self._count("twins", verdicts.clean, verdicts.seen, verdicts.ticks)

    def _count(self, matrix: str, actual: Labels, said: Labels, ticks: Ints) -> None:
        for (row, column, each), rows in Counter(zip(actual, said, ticks.tolist(), strict=True)).items():
            self.confusion[matrix][row, column] += each * rows

    @property
    def touched(self) -> Flags:
        return self.counts[-1] > 0

    def lines(self) -> tuple[Any, ...]:
        """Time, SOP, and misclassification attacked and clean."""
        due, changed, labelled, wrong, wrong_clean, _ = self.counts
        with np.errstate(invalid="ignore"):
            return np.arange(SCORE_BINS + 1) * self.bin_s, 1 - changed / due, wrong / labelled, wrong_clean / labelled


class Digest:
    def __init__(self, run: StoredRun, duration_s: float, records: Iterable[Record]) -> None:
        self.origin_ns = run.manifest.origin_ns
        self.duration_s = max(duration_s, 0.1)
        self.traces: dict[str, Trace] = {}
        self.scores: dict[str, Scores] = {}
        models = run.manifest.models
        self.rocs = {name: (Roc(), Roc()) for name, model in models.items() if model.threshold is not None}
        self._notes: defaultdict[str, dict[object, Note]] = defaultdict(dict)
        self._shown: defaultdict[Group, set[int]] = defaultdict(lambda: set(range(STREAMS_SHOWN)))
        for record in track(records, "Writing the report"):
            if isinstance(record.content, Block):
                self._add_samples(record.content)
            elif isinstance(record.content, Verdicts):
                self._add_verdicts(record.content)
            elif isinstance(note := record.content, Note):
                kept = self._notes[note.kind]
                if len(kept) < NOTES_KEPT or note.key in kept:
                    kept[note.key] = note

    def seconds(self, time_ns: int | None) -> float:
        return self.duration_s if time_ns is None else (time_ns - self.origin_ns) / SECOND_NS

    def notes(self, kind: str) -> list[Note]:
        return sorted(self._notes[kind].values(), key=lambda note: note.key)

    def _add_samples(self, block: Block) -> None:
        shown = self._shown[block.group]
        attacked = [
            stream for stream in np.unique(block.stream[block.touched.any(axis=1)]).tolist() if stream not in shown
        ]
        shown.update(attacked[: 2 * STREAMS_SHOWN - len(shown)])
        for stream in sorted(shown):
            if len(rows := block.take(block.stream == stream)):
                name = block.group.streams[stream]
                if name not in self.traces:
                    self.traces[name] = Trace(block.group, self.duration_s)
                if self.traces[name].group is block.group:
                    self.traces[name].add(rows, (rows.time_ns - self.origin_ns) / SECOND_NS)

    def _add_verdicts(self, verdicts: Verdicts) -> None:
        if verdicts.detector in self.rocs:
            clean, seen = self.rocs[verdicts.detector]
            clean.add(verdicts.clean_score, verdicts.clean_truth, verdicts.labelled)
            seen.add(verdicts.seen_score, verdicts.truth, verdicts.labelled)
        if verdicts.detector not in self.scores:
            self.scores[verdicts.detector] = Scores(max(self.duration_s / SCORE_BINS, 5 / verdicts.group.rate_hz))
        self.scores[verdicts.detector].add(verdicts, (verdicts.time_ns - self.origin_ns) / SECOND_NS)
