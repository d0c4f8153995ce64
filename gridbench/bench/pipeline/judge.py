"""Runs one detector on both twins of one group, once over all the windows that are due."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from gridbench.bench.files.equipment import Watch
from gridbench.bench.pipeline.gaps import Gaps
from gridbench.bench.pipeline.truth import attack_truths
from gridbench.history import History
from gridbench.models.card import LOST
from gridbench.models.detectors.detector import DetectorFailed
from gridbench.streams import ABSENT, NORMAL, OUT_OF_ORDER, Block, Flags, Floats, Ints, Labels, Note, Verdicts


class Judge:
    def __init__(self, name: str, watch: Watch, history: History, note: Callable[[Note], None]) -> None:
        detector = watch.detector
        card, group = detector.card, history.group
        self.name = name
        self.columns = card.columns_in(group)
        self._detector, self._certify, self._history, self._note = detector, watch.certify, history, note
        self._ages_ns = card.ages_ns(group)
        self._tick_ns = 1e9 / card.rate_for(group)
        self._skips_samples = group.period_ns < 0.9 * self._tick_ns  # the stream is faster than the detector
        self._names_losses = card.detects == "attacks" and LOST in card.classes
        self._labels = np.array([*card.classes, ABSENT], dtype=object)
        self._failure = ""
        self._learning = False
        if watch.certify:
            from gridbench.models.robustness.certificates import Certifier  # it loads torch

            self._certifier: Any = Certifier(detector)
        self._sessions = [detector.session(group) for _ in range(2)] if detector.has_memory else []

    def on_samples(self, block: Block, position: Ints) -> Verdicts:
        """A row for each sample, whether or not a verdict is due on it."""
        card = self._detector.card
        due = self._due(block, position)
        verdicts = Verdicts.absent(block, self.name, card.own_labels(block.truth), due.astype(np.int64))
        if card.detects == "attacks":
            verdicts.clean_truth, verdicts.truth = attack_truths(card, block, self.columns)
            verdicts.onset_ns = block.time_ns
        rows = np.flatnonzero(due & self._has_something_to_judge(block.clean[:, self.columns]))
        if len(rows):
            self._judge(verdicts, rows, block, position)
        return verdicts

    def on_gaps(self, gaps: Gaps) -> Verdicts:
        """The verdicts that were due, and are absent."""
        card, period_ns = self._detector.card, gaps.group.period_ns
        first_ns = gaps.elapsed_ns - (gaps.samples - 1) * period_ns
        if self._skips_samples:  # only those of the detector's ticks in which no sample came at all
            first_tick = np.maximum(self._tick_of(first_ns), self._tick_of(gaps.heard_ns) + 1)
            ticks = np.maximum(self._tick_of(gaps.elapsed_ns + period_ns) - first_tick, 0)
        else:
            ticks = gaps.samples
        ticks = np.where(self._has_whole_window(gaps.elapsed_ns), ticks, 0)
        truth = np.full(len(gaps), NORMAL, object) if card.detects == "attacks" else card.own_labels(gaps.truth)
        verdicts = Verdicts.absent(gaps, self.name, truth, ticks)
        if card.detects == "attacks":
            verdicts.onset_ns = gaps.time_ns
        return verdicts

    def _judge(self, verdicts: Verdicts, rows: Ints, block: Block, position: Ints) -> None:
        """Fill in these rows of the verdicts."""
        history, stream = self._history, block.stream[rows]
        at = history.locate(stream, position[rows], self._ages_ns)
        touched: Flags = history.touched[at][:, :, self.columns].any(axis=(1, 2))
        windows = history.clean[at][:, :, self.columns]
        attacked = history.seen[at][:, :, self.columns] if touched.any() else windows
        came = self._has_something_to_judge(attacked[:, -1])
        time_ns = int(block.time_ns[rows[0]])
        if self._sessions:
            clean_session, seen_session = self._sessions
            clean = clean_session.step(windows, stream, block.pace_ns[rows])
            seen = seen_session.step(attacked, stream, block.pace_ns[rows])
            self._note_learning(clean, time_ns)
        else:  # where nothing is touched the twins are equal, and one answer serves both
            differs = touched & came
            answers, strengths = self._assess(np.concatenate([windows, attacked[differs]]), time_ns)
            answer_to_attacked = np.arange(len(rows))
            answer_to_attacked[differs] = np.arange(len(rows), len(answers))
            clean, seen = answers[: len(rows)], answers[answer_to_attacked]
            verdicts.strength[rows] = strengths[answer_to_attacked].round(4)
            verdicts.failed[rows] = ~np.isfinite(clean + seen).all(axis=1)
        seen[~came] = np.nan
        verdicts.clean[rows], verdicts.clean_confidence[rows] = self._read(clean)
        verdicts.seen[rows], verdicts.seen_confidence[rows] = self._read(seen)
        # A state can carry an attack beyond its windows.
        verdicts.touched[rows] = touched | (verdicts.clean[rows] != verdicts.seen[rows])
        if self._certify:
            self._add_certificates(verdicts, rows, attacked, seen)

    def _add_certificates(self, verdicts: Verdicts, rows: Ints, windows: Floats, probabilities: Floats) -> None:
        """Of the attacked twin, which is all that a real detector has."""
        assert self._certify is not None
        came = np.isfinite(probabilities).all(axis=1)
        said = probabilities[came].argmax(axis=1)
        if losses := self._certify.losses:
            verdicts.certified_losses[rows[came]] = self._certifier.against_losses(windows[came], said, losses)
        if change := self._certify.change:
            verdicts.certified_change[rows[came]] = self._certifier.against_change(windows[came], said, change)

    def deny_certificates(self, verdicts: Verdicts) -> None:
        """An absent verdict has none."""
        if self._certify and self._certify.losses:
            verdicts.certified_losses[~verdicts.available] = 0
        if self._certify and self._certify.change:
            verdicts.certified_change[~verdicts.available] = 0

    def _has_something_to_judge(self, newest: Floats) -> Flags:
        return ~np.isnan(newest).all(axis=1) | self._names_losses

    def _has_whole_window(self, elapsed_ns: Ints) -> Flags:
        return elapsed_ns + self._history.group.period_ns // 2 >= self._ages_ns[0]

    def _tick_of(self, elapsed_ns: Ints) -> Ints:
        return ((elapsed_ns + self._history.group.period_ns / 4) // self._tick_ns).astype(np.int64)

    def _due(self, block: Block, position: Ints) -> Flags:
        """A verdict is due on the first sample in each of the detector's ticks, once a whole window has passed."""
        first_ns = self._history.first_ns[block.stream]
        elapsed_ns = block.pace_ns - first_ns
        due = self._has_whole_window(elapsed_ns) & (block.flag != OUT_OF_ORDER)
        if self._skips_samples:
            before_ns = self._history.pace_at(block.stream, position - 1) - first_ns
            due &= (position == 0) | (self._tick_of(elapsed_ns) > self._tick_of(before_ns))
        return due

    def _assess(self, windows: Floats, time_ns: int) -> tuple[Floats, Floats]:
        try:
            answers, strengths = self._detector.assess(windows)
            failure = "" if np.isfinite(answers).all() else "it returned NaN"
        except DetectorFailed as error:
            answers = np.full((len(windows), len(self._labels) - 1), np.nan)
            strengths = np.full(len(windows), np.nan)
            failure = str(error)
            for row in range(len(windows)):  # one bad window must not cost the others their verdicts
                with contextlib.suppress(DetectorFailed):
                    answers[row] = self._detector.probabilities(windows[row : row + 1])[0]
        if failure and not self._failure:
            self._note(Note(time_ns, "failure", self._history.group.source, failure, self.name))
        self._failure = failure
        return answers, strengths

    def _note_learning(self, probabilities: Floats, time_ns: int) -> None:
        if not self._learning and np.isnan(probabilities).any():
            self._learning = True
            text = "it gives no verdict while it is still learning, and so misses any event in that time"
            self._note(Note(time_ns, "learning", self._history.group.source, text, self.name))

    def _read(self, probabilities: Floats) -> tuple[Labels, Floats]:
        valid = np.isfinite(probabilities).all(axis=1)
        label = self._labels[np.where(valid, probabilities.argmax(axis=1), -1)]
        return label, np.where(valid, probabilities.max(axis=1).round(3), np.nan)
