"""A user's model in its child process, and what the bench can ask of it there."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gridbench.core.arrays import Floats
from gridbench.models.card import Card
from gridbench.models.detectors.detector import OpenSession
from gridbench.models.detectors.own import trial
from gridbench.models.detectors.own.detectors import OwnDetector
from gridbench.models.detectors.own.settings import Output, OwnSettings
from gridbench.models.detectors.sessions import Answers, Assessment, Session, Windows


class OutputRule(NamedTuple):
    """How the model's numbers are read. The trial and a calibration decide that, so each call brings it along."""

    output: Output
    threshold: float | None


class Description(NamedTuple):
    settings: OwnSettings
    card: Card
    scale: Floats | None
    differentiable: bool
    reading: OutputRule


class InChild:
    def __init__(self, make: Callable[[], OwnDetector]) -> None:
        self._detector = make()
        self._sessions: dict[int, Session] = {}

    def describe(self) -> Description:
        detector = self._detector
        reading = OutputRule(detector.reader.output, detector.threshold)
        return Description(detector.settings, detector.card, detector.scale, detector.differentiable, reading)

    def try_out(self) -> Output:
        with self._as_a_trial():
            trial.check_fits(self._detector)
        return self._detector.reader.output

    def try_each_window(self) -> str:
        with self._as_a_trial():
            return trial.failure_on_all(self._detector)

    def try_missing(self, reading: OutputRule) -> None:
        self._read_as(reading)
        with self._as_a_trial():
            trial.check_takes_missing(self._detector)

    def try_alone(self, reading: OutputRule) -> None:
        self._read_as(reading)
        with self._as_a_trial():
            trial.check_judges_alone(self._detector)

    def assess(self, reading: OutputRule, windows: Floats) -> Assessment:
        self._read_as(reading)
        return self._detector.assess(windows)

    def gradient(self, reading: OutputRule, windows: Floats, class_weights: Floats) -> Floats:
        self._read_as(reading)
        return self._detector.gradient(windows, class_weights)

    def judge(
        self, reading: OutputRule, number: int, open_session: OpenSession, windows: Windows, ended: list[int]
    ) -> Answers:
        """`number` names the session, which is opened when it is first met. Those that have `ended` are dropped."""
        self._read_as(reading)
        for other in ended:
            self._sessions.pop(other, None)
        if number not in self._sessions:
            self._sessions[number] = open_session(self._detector)
        return self._sessions[number].judge(windows)

    def _read_as(self, reading: OutputRule) -> None:
        self._detector.reader.output = reading.output
        if reading.threshold is not None and reading.threshold != self._detector.threshold:
            self._detector.set_threshold(reading.threshold)

    @contextmanager
    def _as_a_trial(self) -> Iterator[None]:
        """The thread's name tells the model's own logs that these readings are made up."""
        thread = threading.current_thread()
        name, thread.name = thread.name, f"trial of {self._detector.card.name}"
        try:
            yield
        finally:
            thread.name = name
