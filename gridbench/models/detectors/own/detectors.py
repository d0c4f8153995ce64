"""A user's model as a detector: what it is given, and how it is called."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.plugins import users_code
from gridbench.core.streams import Group
from gridbench.models.card import Card, Inputs
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.own.outputs import OutputReader, as_rows, first_output
from gridbench.models.detectors.own.settings import OwnSettings
from gridbench.models.detectors.sessions import (
    Answers,
    Assessment,
    DetectorFailed,
    Session,
    TwinSession,
    Windows,
)

Predict = Callable[[Any], Any]


class OwnDetector(Detector):
    def __init__(self, settings: OwnSettings, predict: Predict) -> None:
        shared = {key: getattr(settings, key) for key in Inputs.model_fields}
        scale = np.array([settings.scale[channel] for channel in settings.channels]) if settings.scale else None
        super().__init__(Card(name=str(settings.name), about=settings.about, kind=settings.kind, **shared), scale)
        self.settings, self._predict = settings, predict
        output = settings.output or ("logits" if settings.torch or settings.onnx else "probabilities")
        self.reader = OutputReader(settings.classes, output, settings.output is not None)
        if settings.threshold is not None:
            self.set_threshold(settings.threshold)

    def set_threshold(self, threshold: float) -> None:
        self.threshold = self.reader.threshold = threshold
        self.card = self.card.model_copy(update={"settings": {"threshold": threshold}})

    def probabilities(self, windows: Floats) -> Floats:
        return self.assess(windows).probabilities

    def assess(self, windows: Floats) -> Assessment:
        return self.assess_with(self._predict, windows)

    def assess_with(self, predict: Predict, windows: Floats) -> Assessment:
        answer = self._rows(predict, self.inputs(windows))
        try:
            return self.reader.read(answer)
        except (TypeError, ValueError):
            raise DetectorFailed("it returned neither numbers nor classes") from None

    def answer(self, inputs: Any) -> Any:
        """What the model itself returns, as a row for each window."""
        return self._rows(self._predict, inputs)

    def _rows(self, predict: Predict, inputs: Any) -> Any:
        with users_code(DetectorFailed):
            answer = first_output(predict(inputs), len(inputs), self.card.window)
            answer = answer.detach().numpy() if hasattr(answer, "detach") else answer
        return as_rows(answer, len(inputs))

    def inputs(self, windows: Floats) -> Floats:
        settings = self.settings
        if settings.missing == "hold":
            latest = np.maximum.accumulate(~np.isnan(windows) * np.arange(windows.shape[1])[:, None], axis=1)
            windows = np.take_along_axis(windows, latest, axis=1)
        windows = np.nan_to_num(windows) if settings.missing == "zero" else windows
        windows = windows.swapaxes(1, 2).copy() if settings.channels_first else windows.copy()
        return windows.reshape(len(windows), *settings.input_shape)


class StatefulOwnDetector(OwnDetector):
    has_memory = True

    def __init__(self, settings: OwnSettings, make: Callable[[], Predict]) -> None:
        """`make` gives a model with a fresh memory. The one that is made here serves only the trial."""
        super().__init__(settings, lambda inputs: make()(inputs))
        self.make = make

    def session(self, group: Group) -> Session:
        return _OwnStatefulSession(self)


class _OwnStatefulSession(TwinSession):
    """Each twin of each stream has a model of its own, which gets one window at a time."""

    def __init__(self, detector: StatefulOwnDetector) -> None:
        self._detector = detector
        self._models: dict[tuple[str, int], Predict] = {}
        self._has_answered: set[tuple[str, int]] = set()

    def answer(self, windows: Windows) -> tuple[Answers, str]:
        count, classes = len(windows.stream), len(self._detector.card.classes)
        clean, seen = np.full((2, count, classes), np.nan)
        clean_score, seen_score = np.full((2, count), np.nan)
        answers = Answers(clean, seen, failed=np.zeros(count, bool), clean_score=clean_score, seen_score=seen_score)
        twins = [("clean", windows.clean, clean, clean_score, list(range(count)))]
        twins.append(("seen", windows.seen, seen, seen_score, np.flatnonzero(windows.arrived).tolist()))
        cause = ""
        for twin, values, probabilities, scores, rows in twins:
            for row in rows:
                try:
                    probabilities[row], scores[row : row + 1] = self._step((twin, windows.stream[row]), values[row])
                except DetectorFailed as failure:
                    answers.failed[row] = True
                    cause = cause or str(failure)
        return answers, cause

    def _step(self, key: tuple[str, int], window: Floats) -> tuple[Floats, Floats | float]:
        """Until its first verdict, NaN means that it is still learning."""
        if key not in self._models:
            with users_code(DetectorFailed):
                self._models[key] = self._detector.make()
        assessment = self._detector.assess_with(self._models[key], window[None])
        if np.isfinite(assessment.probabilities).all():
            self._has_answered.add(key)
        elif key in self._has_answered:
            raise DetectorFailed("it returned NaN")
        return assessment.probabilities[0], assessment.score
