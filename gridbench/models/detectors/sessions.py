"""A session gives one detector's answers on one group of streams, for as long as a run lasts."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from gridbench.errors import BadInput
from gridbench.streams import ABSENT, Flags, Floats, Ints, Labels

RETRIES_FAIL_FOR_S = 0.5  # in all, for one batch of windows
LEARNING = "it gives no verdict while it is still learning, and so misses any event in that time"


class DetectorFailed(BadInput):
    """A user's own detector raised. A run counts that and goes on; any other command ends with this message."""


class Windows(NamedTuple):
    """Both twins of the windows that are due, in time order."""

    clean: Floats
    seen: Floats
    touched: Flags  # an attack acted on something in the window
    arrived: Flags  # the attacked twin has a newest sample to judge
    stream: Ints
    pace_ns: Ints

    def take(self, rows: Flags | Ints) -> "Windows":
        return Windows._make(column[rows] for column in self)

    @classmethod
    def joined(cls, parts: Sequence["Windows"]) -> "Windows":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Remark(NamedTuple):
    kind: Literal["failure", "learning"]
    text: str


class Assessment(NamedTuple):
    """A detector's answers for some windows."""

    probabilities: Floats  # windows by classes
    strength: Floats | float = np.nan  # a monitor's estimate of the attack's size
    score: Floats | float = np.nan  # before its threshold, for a detector that has one


class Certificates(NamedTuple):
    """Each is 1 where the attacked verdict is proved to hold, 0 where it is not, and NaN if no proof was asked for."""

    losses: Floats | float = np.nan
    change: Floats | float = np.nan
    liars: Floats | float = np.nan
    clean_liars: Floats | float = np.nan  # the guard's certificate of the clean twin's verdict


class Suspects(NamedTuple):
    """The sensors that a guard takes to be lying."""

    names: Labels | str = ABSENT
    lied: Floats | float = np.nan  # 1 if an attack had changed each of them, else 0


@dataclass
class Answers:
    clean: Floats  # class probabilities; NaN where there is no answer
    seen: Floats
    strength: Floats | float = np.nan  # a monitor's estimate of the attack's size
    clean_score: Floats | float = np.nan
    seen_score: Floats | float = np.nan
    failed: Flags = False
    certificates: Certificates = Certificates()  # noqa: RUF009 (it is a tuple)
    suspects: Suspects = Suspects()  # noqa: RUF009
    remark: Remark | None = None  # news for the run's log


class Session(ABC):
    unproved = Certificates()  # those of a verdict that is absent

    @abstractmethod
    def judge(self, windows: Windows) -> Answers: ...


class StatelessSession(Session):
    """For a detector that judges each window alone. Where nothing is touched, one answer serves both twins."""

    def __init__(self, assess: Callable[[Floats], Assessment], classes: int) -> None:
        self._assess, self._classes = assess, classes
        self._is_failing = False

    def judge(self, windows: Windows) -> Answers:
        count = len(windows.clean)
        differs = windows.touched & windows.arrived
        assessment, failure = self._ask(np.concatenate([windows.clean, windows.seen[differs]]))
        probabilities = assessment.probabilities
        strengths, scores = (np.full(len(probabilities), numbers) for numbers in assessment[1:])
        of_attacked = np.arange(count)
        of_attacked[differs] = np.arange(count, len(probabilities))
        clean, seen = probabilities[:count], probabilities[of_attacked]
        failed = ~np.isfinite(clean + seen).all(axis=1)
        seen[~windows.arrived] = np.nan
        remark = Remark("failure", failure) if failure and not self._is_failing else None
        self._is_failing = bool(failure)
        seen_score = np.where(windows.arrived, scores[of_attacked], np.nan)
        return Answers(clean, seen, strengths[of_attacked], scores[:count], seen_score, failed, remark=remark)

    def _ask(self, windows: Floats) -> tuple[Assessment, str]:
        """With the cause of any failure."""
        began_s = time.monotonic()
        try:
            assessment = self._assess(windows)
        except DetectorFailed as error:
            patience_s = RETRIES_FAIL_FOR_S - (time.monotonic() - began_s) if len(windows) > 1 else 0
            return self._ask_one_by_one(windows, patience_s), str(error)
        return assessment, "" if np.isfinite(assessment.probabilities).all() else "it returned NaN"

    def _ask_one_by_one(self, windows: Floats, patience_s: float) -> Assessment:
        """One bad window must not cost the others their verdicts. But a detector that is slow to fail is left."""
        probabilities = np.full((len(windows), self._classes), np.nan)
        scores = np.full(len(windows), np.nan)
        for row in range(len(windows)):
            if patience_s <= 0:
                break
            began_s = time.monotonic()
            try:
                probabilities[row : row + 1], _, scores[row : row + 1] = self._assess(windows[row : row + 1])
            except DetectorFailed:
                patience_s -= time.monotonic() - began_s
        return Assessment(probabilities, score=scores)


class Memory(Protocol):
    """What a detector remembers of one twin of one group."""

    def step(self, windows: Floats, stream: Ints, pace_ns: Ints) -> Floats:
        """Class probabilities for the next windows, which come in time order. NaN while it is still learning."""


class StatefulSession(Session):
    """Each twin has a memory of its own."""

    def __init__(self, clean: Memory, seen: Memory) -> None:
        self._clean, self._seen = clean, seen
        self._has_remarked = False

    def judge(self, windows: Windows) -> Answers:
        clean = self._clean.step(windows.clean, windows.stream, windows.pace_ns)
        seen = self._seen.step(windows.seen, windows.stream, windows.pace_ns)
        seen[~windows.arrived] = np.nan
        answers = Answers(clean, seen)
        if not self._has_remarked and np.isnan(clean).any():
            self._has_remarked = True
            answers.remark = Remark("learning", LEARNING)
        return answers
