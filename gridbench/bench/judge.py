"""Runs one detector on both twins of one group, once over all the windows that are due."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from gridbench.bench.stage import Watch
from gridbench.history import History
from gridbench.models.detector import DetectorFailed
from gridbench.streams import ABSENT, NORMAL, Block, Flags, Floats, Ints, Labels, Note, Verdicts


class Judge:
    def __init__(self, name: str, watch: Watch, history: History, note: Callable[[Note], None]) -> None:
        detector, self._certify = watch.detector, watch.certify
        self._name, self._detector, self._history, self._note = name, detector, history, note
        card = detector.card
        self._columns = card.columns_in(history.group)
        self._ages_ns = card.ages_ns(history.group)
        self._labels = np.array([*card.classes, ABSENT], dtype=object)
        self._failure = ""
        self._since_ns: dict[tuple[int, bool], int] = {}
        if watch.certify:
            from gridbench.models.certificates import Certifier  # it loads torch

            self._certifier: Any = Certifier(detector)
        self._sessions = [detector.session(history.group) for _ in range(2)] if detector.has_memory else []

    def verdicts(self, block: Block, position: Ints) -> Verdicts | None:
        if not len(rows := np.flatnonzero(self._due(block, position))):
            return None
        history, stream, columns = self._history, block.stream[rows], self._columns
        at = history.locate(stream, position[rows], self._ages_ns)
        touched: Flags = history.touched[at][:, :, columns].any(axis=(1, 2))
        windows = history.clean[at][:, :, columns]
        attacked = history.seen[at][:, :, columns] if self._sessions or touched.any() else windows
        came = ~np.isnan(attacked[:, -1]).all(axis=1)
        time_ns = int(block.time_ns[rows[0]])
        truth = self._detector.card.own_labels(block.truth[rows])
        strength = np.full(len(rows), np.nan)
        if self._detector.is_monitor:  # it sees only the attacked twin, and the plant's truth says nothing of it
            seen, strength = self._detector.assess(attacked)
            clean = seen
            truth = np.full(len(rows), ABSENT, object)
            touched = touched & False
            came = came | True
        elif self._sessions:
            pace_ns = block.pace_ns[rows]
            clean, seen = (
                s.step(twin, stream, pace_ns) for s, twin in zip(self._sessions, (windows, attacked), strict=True)
            )
        else:  # where nothing is touched the twins are equal, and one answer serves both
            answers = self._probabilities(np.concatenate([windows, attacked[touched & came]]), time_ns)
            clean = answers[: len(rows)]
            seen = answers[: len(rows)].copy()
            seen[touched & came] = answers[len(rows) :]
        seen[~came] = np.nan
        clean_label, clean_confidence = self._read(clean)
        seen_label, seen_confidence = self._read(seen)
        clean_truth, onset_ns = truth, block.onset_ns[rows]
        if self._detector.card.detects == "attacks":
            clean_truth = np.full(len(rows), NORMAL, object)
            truth, onset_ns = self._attack_truth(windows[:, -1], attacked[:, -1], stream, block.time_ns[rows])
        return Verdicts(
            block.group,
            stream,
            block.time_ns[rows],
            truth,
            onset_ns,
            self._name,
            clean_truth,
            clean_label,
            seen_label,
            clean_confidence,
            seen_confidence,
            touched | (clean_label != seen_label),  # a state can carry an attack beyond its windows
            failed=np.isnan(clean_confidence) | (np.isnan(seen_confidence) & came),
            strength=strength.round(4),
            **self._certificates(attacked, seen),
        )

    def _attack_truth(self, clean: Floats, seen: Floats, stream: Ints, time_ns: Ints) -> tuple[Labels, Ints]:
        """For a detector of attacks: whether each sample is falsified, and since when that has been so."""
        falsified = ((seen != clean) & ~np.isnan(clean)).any(axis=1)
        onset_ns = time_ns.copy()
        for row, key in enumerate(zip(stream.tolist(), falsified.tolist(), strict=True)):
            self._since_ns.pop((key[0], not key[1]), None)
            onset_ns[row] = self._since_ns.setdefault(key, time_ns[row])
        alarm = next(name for name in self._detector.card.classes if name != NORMAL)
        return np.where(falsified, alarm, NORMAL).astype(object), onset_ns

    def _certificates(self, windows: Floats, probabilities: Floats) -> dict[str, Floats]:
        """Of the attacked twin, which is all that a real detector has. An absent verdict has none."""
        proved = {name: np.full(len(windows), np.nan) for name in ("certified_losses", "certified_change")}
        if certify := self._certify:
            came = np.isfinite(probabilities).all(axis=1)
            for column, prove, size in (
                (proved["certified_losses"], self._certifier.against_losses, certify.losses),
                (proved["certified_change"], self._certifier.against_change, certify.change),
            ):
                if size:
                    column[:] = 0
                    column[came] = prove(windows[came], probabilities[came].argmax(axis=1), size)
        return proved

    def _due(self, block: Block, position: Ints) -> Flags:
        """A verdict is due on each clean sample that has something to judge, once a whole window has passed."""
        history, period_ns = self._history, block.group.period_ns
        since_ns = block.pace_ns - history.first_ns[block.stream]
        due = (since_ns + period_ns // 2 >= self._ages_ns[0]) & ~np.isnan(block.clean[:, self._columns]).all(axis=1)
        tick_ns = 1e9 / self._detector.card.rate_for(block.group)
        if period_ns < 0.9 * tick_ns:  # a faster stream: only the first sample in each of the detector's ticks
            before_ns = history.pace_at(block.stream, position - 1) - history.first_ns[block.stream]
            due &= (position == 0) | ((since_ns + period_ns / 4) // tick_ns > (before_ns + period_ns / 4) // tick_ns)
        return due

    def _probabilities(self, windows: Floats, time_ns: int) -> Floats:
        try:
            answers = self._detector.probabilities(windows)
            failure = "" if np.isfinite(answers).all() else "it returned NaN"
        except DetectorFailed as error:
            answers = np.full((len(windows), len(self._labels) - 1), np.nan)
            failure = str(error)[:300]
            for row in range(len(windows)):  # one bad window must not cost the others their verdicts
                with contextlib.suppress(DetectorFailed):
                    answers[row] = self._detector.probabilities(windows[row : row + 1])[0]
        if failure and not self._failure:
            self._note(Note(time_ns, "failure", self._history.group.source, failure, self._name))
        self._failure = failure
        return answers

    def _read(self, probabilities: Floats) -> tuple[Labels, Floats]:
        valid = np.isfinite(probabilities).all(axis=1)
        label = self._labels[np.where(valid, probabilities.argmax(axis=1), -1)]
        return label, np.where(valid, probabilities.max(axis=1).round(3), np.nan)
