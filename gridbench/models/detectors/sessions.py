"""A session gives one detector's answers on one group of streams, for as long as a run lasts."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.errors import BadInput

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


Columns = Mapping[str, Any]  # values for further columns of the verdicts, by their names


@dataclass
class Answers:
    clean: Floats  # class probabilities; NaN where there is no answer
    seen: Floats
    strength: Floats | float = np.nan  # a monitor's estimate of the attack's size
    clean_score: Floats | float = np.nan
    seen_score: Floats | float = np.nan
    failed: Flags = False
    columns: Columns = field(default_factory=dict)
    remark: Remark | None = None  # news for the run's log


class Session(ABC):
    unproved: Columns = MappingProxyType({})  # the certificates of a verdict that is absent

    @abstractmethod
    def judge(self, windows: Windows) -> Answers: ...


class TwinSession(Session):
    """Keeps the rules for judging both twins: no verdict on a sample that never arrived, and each news told once."""

    _is_failing = False
    _has_told_of_learning = False

    @abstractmethod
    def answer(self, windows: Windows) -> tuple[Answers, str]:
        """Return the answers for both twins, and the cause of the first failure among them."""

    def judge(self, windows: Windows) -> Answers:
        answers, failure = self.answer(windows)
        answers.seen = np.where(windows.arrived[:, None], answers.seen, np.nan)
        answers.seen_score = np.where(windows.arrived, answers.seen_score, np.nan)
        if failure and not self._is_failing:
            answers.remark = Remark("failure", failure)
        elif not self._has_told_of_learning and _is_learning(answers):
            self._has_told_of_learning = True
            answers.remark = Remark("learning", LEARNING)
        self._is_failing = bool(failure)
        return answers


def _is_learning(answers: Answers) -> bool:
    return bool((np.isnan(answers.clean).any(axis=1) & np.logical_not(answers.failed)).any())


class BothTwins(NamedTuple):
    """The windows of both twins in one batch. Where nothing is touched, one window serves both."""

    windows: Floats
    clean: slice  # the rows of each twin
    seen: Ints

    @classmethod
    def of(cls, windows: Windows) -> "BothTwins":
        count = len(windows.clean)
        differs = windows.touched & windows.arrived
        both = np.concatenate([windows.clean, windows.seen[differs]])
        seen = np.arange(count)
        seen[differs] = np.arange(count, len(both))
        return cls(both, slice(count), seen)


class StatelessSession(TwinSession):
    """The session of a detector that judges each window alone."""

    def __init__(self, assess: Callable[[Floats], Assessment], classes: int) -> None:
        self._assess, self._classes = assess, classes

    def answer(self, windows: Windows) -> tuple[Answers, str]:
        both = BothTwins.of(windows)
        assessment, failure = self._ask(both.windows)
        strengths, scores = (np.full(len(both.windows), numbers) for numbers in assessment[1:])
        clean, seen = assessment.probabilities[both.clean], assessment.probabilities[both.seen]
        failed = ~np.isfinite(clean + seen).all(axis=1)
        return Answers(clean, seen, strengths[both.seen], scores[both.clean], scores[both.seen], failed), failure

    def _ask(self, windows: Floats) -> tuple[Assessment, str]:
        """Return the assessment, with the cause of any failure."""
        began_s = time.monotonic()
        try:
            assessment = self._assess(windows)
        except DetectorFailed as error:
            left_s = RETRIES_FAIL_FOR_S - (time.monotonic() - began_s) if len(windows) > 1 else 0
            return self._ask_one_by_one(windows, left_s), str(error)
        return assessment, "" if np.isfinite(assessment.probabilities).all() else "it returned NaN"

    def _ask_one_by_one(self, windows: Floats, left_s: float) -> Assessment:
        """One bad window must not cost the others their verdicts. But a detector that is slow to fail is left."""
        probabilities = np.full((len(windows), self._classes), np.nan)
        scores = np.full(len(windows), np.nan)
        for row in range(len(windows)):
            if left_s <= 0:
                break
            began_s = time.monotonic()
            try:
                probabilities[row : row + 1], _, scores[row : row + 1] = self._assess(windows[row : row + 1])
            except DetectorFailed:
                left_s -= time.monotonic() - began_s
        return Assessment(probabilities, score=scores)


class Memory(Protocol):
    """What a detector remembers of one twin of one group."""

    def step(self, windows: Floats, stream: Ints, pace_ns: Ints) -> Floats:
        """Class probabilities for the next windows, which come in time order. NaN while it is still learning."""


class StatefulSession(TwinSession):
    """Gives each twin a memory of its own."""

    def __init__(self, clean: Memory, seen: Memory) -> None:
        self._clean, self._seen = clean, seen

    def answer(self, windows: Windows) -> tuple[Answers, str]:
        clean = self._clean.step(windows.clean, windows.stream, windows.pace_ns)
        seen = self._seen.step(windows.seen, windows.stream, windows.pace_ns)
        return Answers(clean, seen), ""
