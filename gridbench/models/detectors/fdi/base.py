"""What these detectors share: a score for each sample, a state for each stream, and a threshold."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit

from gridbench.models.card import Card
from gridbench.models.detectors.detector import Detector, Session, Weights
from gridbench.recipes.ieee14_streams import Stream
from gridbench.streams import NORMAL, Flags, Floats, Group, Ints
from gridbench.wire.maps import IEEE14_UNITS

State = dict[str, Any]  # empty at a stream's start


class Scorer(Detector):
    has_memory = True
    kind: ClassVar[str]
    about: ClassVar[str]

    def __init__(self, card: Card, weights: Weights) -> None:
        super().__init__(card, weights["spread"])
        self.w = {name: array.astype(np.float64) for name, array in weights.items()}
        self._stored = weights

    @classmethod
    def blank_card(cls, **settings: Any) -> Card:
        return Card(
            name=f"ieee14-{cls.kind}",
            kind=cls.kind,
            about=f"Finds false data in the 14-bus meters. {cls.about}",
            limits=("It knows only the synthetic 14-bus plant, and no attacker who adapts to it.",),
            channels=IEEE14_UNITS,
            window=1,
            rate_hz=10,
            classes=(NORMAL, "false_data"),
            detects="attacks",
            settings=settings,
        )

    @classmethod
    def trained(cls, train: Stream, validation: Stream, seed: int, effort: float = 1.0, **settings: Any) -> Self:
        clean = train.values[~train.attacked]
        shared = {"centre": clean.mean(axis=0), "spread": clean.std(axis=0), "threshold": np.zeros(1)}
        card = cls.blank_card(**settings)
        weights = shared | cls(card, shared).learn(train, np.random.default_rng(seed), effort)
        return cls(card, weights | {"threshold": np.array([cls(card, weights).choose_threshold(validation)])})

    def learn(self, train: Stream, rng: np.random.Generator, effort: float) -> Weights:
        raise NotImplementedError

    def score(self, standard: Floats, state: State) -> Floats:
        """One score for each standardised sample, higher for false data. It carries `state` on."""
        raise NotImplementedError

    def choose_threshold(self, validation: Stream) -> float:
        """The one with the best accuracy."""
        scores = self.scores(validation.values, {})
        order = np.argsort(-scores)
        right = np.r_[0, np.cumsum(np.where(validation.attacked[order], 1, -1))]
        edges = np.r_[scores.max() + 1, scores[order], scores.min() - 1]
        return float(edges[right.argmax() : right.argmax() + 2].mean())

    def standard(self, values: Floats, state: State) -> Floats:
        """A missing reading repeats the last one."""
        rows = np.vstack([state.get("held", np.zeros(values.shape[1])), (values - self.w["centre"]) / self.w["spread"]])
        rows = np.take_along_axis(rows, np.maximum.accumulate(~np.isnan(rows) * np.arange(len(rows))[:, None]), axis=0)
        state["held"] = rows[-1]
        return rows[1:]

    def scores(self, values: Floats, state: State) -> Floats:
        return self.score(self.standard(values, state), state)

    def alarms(self, values: Floats) -> Flags:
        return self.scores(values, {}) > self.w["threshold"]

    def weights(self) -> Weights:
        return self._stored

    def session(self, group: Group) -> Session:
        return _Streams(self)


class _Streams:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._states: dict[int, State] = {}

    def step(self, windows: Floats, stream: Ints, pace_ns: Ints) -> Floats:
        excess = np.zeros(len(windows))
        for one in np.unique(stream).tolist():
            excess[stream == one] = self._scorer.scores(windows[stream == one, -1], self._states.setdefault(one, {}))
        excess -= self._scorer.w["threshold"]
        return np.stack([expit(-excess), expit(excess)], axis=1)
