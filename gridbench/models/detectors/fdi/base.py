"""What these detectors share: a score for each sample, a state for each stream, and a threshold."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.errors import BadInput
from gridbench.core.labels import FALSE_DATA
from gridbench.core.recording import Recording
from gridbench.core.streams import Group
from gridbench.models.card import Card
from gridbench.models.detectors.detector import StatefulDetector, Weights
from gridbench.models.detectors.sessions import Memory
from gridbench.models.functions import expit
from gridbench.sim.plants.description import plant_with_channels
from gridbench.sim.plants.measurement_model import MeasurementModel
from gridbench.sim.plants.registry import PLANTS

State = dict[str, Any]  # empty at a stream's start


def is_attacked(recording: Recording) -> Flags:
    return recording.truth[0] == FALSE_DATA


class Scorer(StatefulDetector):
    kind: ClassVar[str]
    about: ClassVar[str]

    def __init__(self, card: Card, weights: Weights) -> None:
        super().__init__(card, weights["spread"])
        self.arrays = {name: array.astype(np.float64) for name, array in weights.items()}
        self._stored = weights

    @cached_property
    def measurement_model(self) -> MeasurementModel:
        plant = plant_with_channels(PLANTS, self.card.channels)
        if plant is None or plant.measurement_model is None:
            raise BadInput(f"{self.card.name}: its channels are not those of a grid whose model gridbench has")
        return plant.measurement_model

    def learn(self, train: Recording, rng: np.random.Generator, effort: float) -> Weights:
        """Learn the detector's own weights from one labelled stream."""
        raise NotImplementedError

    def score(self, standard: Floats, state: State) -> Floats:
        """One score for each standardised sample, higher for false data. It carries `state` on."""
        raise NotImplementedError

    def choose_threshold(self, validation: Recording) -> float:
        """The one with the best accuracy."""
        scores = self.scores(validation.values[0], {})
        order = np.argsort(-scores)
        right = np.r_[0, np.cumsum(np.where(is_attacked(validation)[order], 1, -1))]
        edges = np.r_[scores.max() + 1, scores[order], scores.min() - 1]
        return float(edges[right.argmax() : right.argmax() + 2].mean())

    def standard(self, values: Floats, state: State) -> Floats:
        """A missing reading repeats the last one."""
        rows = np.vstack(
            [state.get("held", np.zeros(values.shape[1])), (values - self.arrays["centre"]) / self.arrays["spread"]]
        )
        rows = np.take_along_axis(rows, np.maximum.accumulate(~np.isnan(rows) * np.arange(len(rows))[:, None]), axis=0)
        state["held"] = rows[-1]
        return rows[1:]

    def scores(self, values: Floats, state: State) -> Floats:
        return self.score(self.standard(values, state), state)

    def alarms(self, values: Floats) -> Flags:
        return self.scores(values, {}) > self.arrays["threshold"]

    def weights(self) -> Weights:
        return self._stored

    def new_memory(self, group: Group) -> Memory:
        return _Streams(self)


class _Streams:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._states: dict[int, State] = {}

    def step(self, windows: Floats, stream: Ints, pace_ns: Ints) -> Floats:
        excess = np.zeros(len(windows))
        for one in np.unique(stream).tolist():
            excess[stream == one] = self._scorer.scores(windows[stream == one, -1], self._states.setdefault(one, {}))
        excess -= self._scorer.arrays["threshold"]
        return np.stack([expit(-excess), expit(excess)], axis=1)
