"""Asks a model about many windows, of which some may make it raise."""

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.streams import sensors_of
from gridbench.hosting.process import ProcessEnded
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.sessions import DetectorFailed
from gridbench.models.robustness.views import Views


class Answering(Detector):
    """A detector that gives NaN for a window on which its model raises, as it may for a wild or a missing value."""

    def __init__(self, model: Detector) -> None:
        super().__init__(model.card, model.scale)
        self._views = Views(model)
        self._nothing_hidden = np.zeros((1, 1, len(sensors_of(model.card.channels))), bool)

    @property
    def failure(self) -> str:
        return self._views.failure or "it returned NaN"

    def probabilities(self, windows: Floats) -> Floats:
        try:
            return self._views.detector.probabilities(windows)
        except DetectorFailed as failure:
            return np.exp(self._in_parts(windows, failure))

    def rough_scores(self, windows: Floats) -> Floats:
        try:
            return self._views.detector.rough_scores(windows)
        except DetectorFailed as failure:
            return self._in_parts(windows, failure)

    def _in_parts(self, windows: Floats, failure: DetectorFailed) -> Floats:
        """A guard's views find the windows that are to blame. A process that dies would be started again for each."""
        if isinstance(failure.__context__, ProcessEnded):
            raise failure
        return self._views.scores(windows, self._nothing_hidden)[:, 0]

    def gradient(self, windows: Floats, class_weights: Floats) -> Floats:
        return self._views.detector.gradient(windows, class_weights)
