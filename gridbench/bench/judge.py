"""Runs one detector on both twins of one group, once over all the windows that are due."""

from collections.abc import Callable

import numpy as np

from gridbench.history import History, window_ages_ns
from gridbench.models.detector import Detector
from gridbench.streams import ABSENT, Block, Flags, Floats, Ints, Labels, Note, Verdicts


class Judge:
    def __init__(self, name: str, detector: Detector, history: History, note: Callable[[Note], None]) -> None:
        self._name, self._detector, self._history, self._note = name, detector, history, note
        card = detector.card
        self._columns = card.columns_in(history.group)
        self._ages_ns = window_ages_ns(card.window, card.rate_hz)
        self._labels = np.array([*card.classes, ABSENT], dtype=object)
        self._failure = ""

    def verdicts(self, block: Block, position: Ints) -> Verdicts | None:
        if not len(rows := np.flatnonzero(self._due(block, position))):
            return None
        history, stream, columns = self._history, block.stream[rows], self._columns
        at = history.locate(stream, position[rows], self._ages_ns)
        touched: Flags = history.touched[at][:, :, columns].any(axis=(1, 2))
        windows = history.clean[at][:, :, columns]
        came = np.ones(len(rows), bool)
        if touched.any():  # elsewhere the twins are equal, and one answer serves both
            attacked = history.seen[at[0][touched], at[1][touched]][:, :, columns]
            came[touched] = ~np.isnan(attacked[:, -1]).all(axis=1)
            windows = np.concatenate([windows, attacked[came[touched]]])
        answers = self._probabilities(windows, int(block.time_ns[rows[0]]))
        clean, seen = answers[: len(rows)], answers[: len(rows)].copy()
        seen[touched & came], seen[~came] = answers[len(rows) :], np.nan
        (clean_label, clean_confidence), (seen_label, seen_confidence) = self._read(clean), self._read(seen)
        return Verdicts(
            block.group,
            stream,
            block.time_ns[rows],
            block.truth[rows],
            block.onset_ns[rows],
            self._name,
            clean_label,
            seen_label,
            clean_confidence,
            seen_confidence,
            touched,
            failed=np.isnan(clean_confidence) | (np.isnan(seen_confidence) & came),
        )

    def _due(self, block: Block, position: Ints) -> Flags:
        """A verdict is due on each clean sample that has something to judge, once a whole window has passed."""
        history, period_ns = self._history, block.group.period_ns
        since_ns = block.pace_ns - history.first_ns[block.stream]
        due = (since_ns + period_ns // 2 >= self._ages_ns[0]) & ~np.isnan(block.clean[:, self._columns]).all(axis=1)
        tick_ns = 1e9 / self._detector.card.rate_hz
        if period_ns < 0.9 * tick_ns:  # a faster stream: only the first sample in each of the detector's ticks
            before_ns = history.pace_at(block.stream, position - 1) - history.first_ns[block.stream]
            due &= (position == 0) | ((since_ns + period_ns / 4) // tick_ns > (before_ns + period_ns / 4) // tick_ns)
        return due

    def _probabilities(self, windows: Floats, time_ns: int) -> Floats:
        shape = len(windows), len(self._labels) - 1
        try:
            answers = np.asarray(self._detector.probabilities(np.ascontiguousarray(windows)), dtype=np.float64)
            if answers.shape != shape:
                raise ValueError(f"it returned the shape {answers.shape}, not {shape}")
            failure = "" if np.isfinite(answers).all() else "it returned NaN"
        except Exception as error:  # it may be a user's own code, and the run must go on
            answers, failure = np.full(shape, np.nan), f"{type(error).__name__}: {error}"[:300]
        if failure and not self._failure:
            self._note(Note(time_ns, "failure", self._history.group.source, failure, self._name))
        self._failure = failure
        return answers

    def _read(self, probabilities: Floats) -> tuple[Labels, Floats]:
        valid = np.isfinite(probabilities).all(axis=1)
        label = self._labels[np.where(valid, probabilities.argmax(axis=1), -1)]
        return label, np.where(valid, probabilities.max(axis=1).round(3), np.nan)
