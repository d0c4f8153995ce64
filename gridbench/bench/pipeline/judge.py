"""Cuts the windows that are due from one group's history, and turns one detector's answers into verdicts."""

from collections.abc import Callable

import numpy as np

from gridbench.bench.files.equipment import InstalledDetector
from gridbench.bench.pipeline.gaps import Gaps
from gridbench.bench.pipeline.truth import TRUTHS
from gridbench.history import History
from gridbench.models.detectors.sessions import Answers, Windows
from gridbench.streams import ABSENT, OUT_OF_ORDER, Block, Flags, Floats, Ints, Labels, Note, Rows, Verdicts


class Judge:
    def __init__(self, name: str, installed: InstalledDetector, history: History, note: Callable[[Note], None]) -> None:
        """Raises BadInput if the detector cannot serve the group."""
        card, group = installed.detector.card, history.group
        self.name = name
        self.columns = card.columns_in(group)
        self._history, self._note = history, note
        self._rule = card.window_rule(group)
        self._ages_ns = self._rule.ages_ns
        self._truth = TRUTHS[card.detects](card, self.columns)
        self._session = installed.session(group)
        self._labels = np.array([*card.classes, ABSENT], dtype=object)

    def on_samples(self, block: Block, position: Ints) -> Verdicts:
        """A row for each sample, whether or not a verdict is due on it."""
        due = self._due(block, position)
        verdicts = self._absent(block, due.astype(np.int64))
        rows = np.flatnonzero(due & self._has_something_to_judge(block.clean[:, self.columns]))
        if len(rows):
            windows = self._windows(block.stream[rows], position[rows], block.pace_ns[rows])
            self._fill_in(verdicts, rows, windows, self._session.judge(windows))
        return verdicts

    def on_gaps(self, gaps: Gaps) -> Verdicts:
        """The verdicts that were due, and are absent."""
        rule = self._rule
        ticks = gaps.samples
        if rule.skips_samples:  # only those of the detector's ticks in which no sample came at all
            first_ns = gaps.elapsed_ns - (gaps.samples - 1) * rule.period_ns
            first_tick = np.maximum(rule.tick_of(first_ns), rule.tick_of(gaps.heard_ns) + 1)
            ticks = np.maximum(rule.tick_of(gaps.elapsed_ns + rule.period_ns) - first_tick, 0)
        return self._absent(gaps, np.where(rule.has_whole_window(gaps.elapsed_ns), ticks, 0))

    def _due(self, block: Block, position: Ints) -> Flags:
        first_ns = self._history.first_ns[block.stream]
        previous_ns = self._history.pace_at(block.stream, position - 1)
        due = self._rule.is_due(block.pace_ns - first_ns, previous_ns - first_ns, is_first=position == 0)
        return due & (block.flag != OUT_OF_ORDER)

    def _absent(self, rows: Rows, ticks: Ints) -> Verdicts:
        verdicts = Verdicts.absent(rows, self.name, rows.truth, ticks)
        verdicts.certified_losses[:], verdicts.certified_change[:] = self._session.unproved
        self._truth.label(verdicts, rows)
        return verdicts

    def _has_something_to_judge(self, newest: Floats) -> Flags:
        return ~np.isnan(newest).all(axis=1) | self._truth.judges_empty_samples

    def _windows(self, stream: Ints, position: Ints, pace_ns: Ints) -> Windows:
        history = self._history
        at = history.locate(stream, position, self._ages_ns)
        touched: Flags = history.touched[at][:, :, self.columns].any(axis=(1, 2))
        clean = history.clean[at][:, :, self.columns]
        seen = history.seen[at][:, :, self.columns] if touched.any() else clean
        return Windows(clean, seen, touched, self._has_something_to_judge(seen[:, -1]), stream, pace_ns)

    def _fill_in(self, verdicts: Verdicts, rows: Ints, windows: Windows, answers: Answers) -> None:
        verdicts.clean[rows], verdicts.clean_confidence[rows] = self._likeliest(answers.clean)
        verdicts.seen[rows], verdicts.seen_confidence[rows] = self._likeliest(answers.seen)
        # A memory can carry an attack beyond its windows.
        verdicts.touched[rows] = windows.touched | (verdicts.clean[rows] != verdicts.seen[rows])
        verdicts.strength[rows] = np.round(answers.strength, 4)
        verdicts.failed[rows] = answers.failed
        verdicts.certified_losses[rows], verdicts.certified_change[rows] = answers.certificates
        if answers.remark:
            time_ns, source = int(verdicts.time_ns[rows[0]]), self._history.group.source
            self._note(Note(time_ns, answers.remark.kind, source, answers.remark.text, self.name))

    def _likeliest(self, probabilities: Floats) -> tuple[Labels, Floats]:
        valid = np.isfinite(probabilities).all(axis=1)
        label = self._labels[np.where(valid, probabilities.argmax(axis=1), -1)]
        return label, np.where(valid, probabilities.max(axis=1).round(3), np.nan)
