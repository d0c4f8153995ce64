"""A model that stays as it is, behind a filler for missing sensors. `gridbench harden` makes these."""

import hashlib
from functools import cached_property, partial
from operator import methodcaller
from typing import Literal

import numpy as np
import safetensors.numpy
from pydantic import PositiveInt

from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.core.settings import Settings
from gridbench.core.streams import Group
from gridbench.models.card import Card, Inputs
from gridbench.models.detectors.detector import Detector, OpenSession, Weights
from gridbench.models.detectors.filler import Filler, checked
from gridbench.models.detectors.sessions import Assessment, Session

KIND, VERSION = "hardened", 1
ALIKE = 0.01  # two of a server's probabilities that differ only by rounding


class HardenedSettings(Settings):
    version: Literal[1] = 1
    model: str
    """A built-in name, or a path from the folder of this card."""
    digest: str
    """Of the model as it was hardened. A served one has none, and is known by its answers to some stored windows."""
    threshold: float | None = None
    """Of a model that gives a score, as it was then."""
    width: PositiveInt
    fills_gaps: bool


class HardenedDetector(Detector):
    def __init__(self, card: Card, weights: Weights, model: Detector) -> None:
        """Raises ValueError or KeyError if the weights are not those of this card."""
        super().__init__(card, model.scale)
        self.settings = HardenedSettings.model_validate(card.settings)
        arrays = checked(weights, card.window, len(card.channels), self.settings.width)
        self.filler, self.model = Filler(card.channels, arrays, self.settings.fills_gaps), model
        self.differentiable, self.hosted, self.threshold = model.differentiable, model.hosted, model.threshold
        self._weights = weights

    def weights(self) -> Weights:
        return self._weights

    def probabilities(self, windows: Floats) -> Floats:
        return self.model.probabilities(self.filler.filled(windows))

    def rough_scores(self, windows: Floats) -> Floats:
        return self.model.rough_scores(self.filler.filled(windows))

    def assess(self, windows: Floats) -> Assessment:
        return self.model.assess(self.filler.filled(windows))

    @property
    def regresses(self) -> bool:
        return self.model.regresses

    def predictions(self, windows: Floats) -> Floats:
        return self.model.predictions(self.filler.filled(windows))

    def gradient(self, windows: Floats, class_weights: Floats) -> Floats:
        """A sensor that is shown moves the verdict by itself, and also through the values that are filled in."""
        if not np.isnan(windows).any():
            return self.model.gradient(windows, class_weights)
        import torch  # so that a run with no gradient attack does not load it

        inputs = torch.tensor(windows, dtype=torch.float64, requires_grad=True)
        filled = self._torch_filler.fill(torch, inputs)
        filled.backward(torch.from_numpy(self.model.gradient(filled.detach().numpy(), class_weights)).double())
        assert inputs.grad is not None
        return inputs.grad.nan_to_num().numpy()

    @cached_property
    def _torch_filler(self) -> Filler:
        return self.filler.in_torch()

    def check_takes_missing(self) -> None:
        self.model.check_judges_alone()

    def failure_on_all(self) -> str:
        return self.model.failure_on_all()

    def session(self, group: Group) -> Session:
        return self.hosted_session(methodcaller("session", group)) if self.hosted else super().session(group)

    def hosted_session(self, open_session: OpenSession) -> Session:
        """The filler goes into the model's child, so that the views of a guard never cross between processes."""
        return self.model.hosted_session(partial(_around, self.card, self._weights, open_session))

    def check_model_is_unchanged(self) -> None:
        was, now = (card.model_dump(include=set(Inputs.model_fields)) for card in (self.card, self.model.card))
        is_alike = was == now and list(was["channels"]) == list(now["channels"])
        if not (is_alike and digest_of(self.model) == self.settings.digest and self._answers_as_before()):
            raise BadInput(
                f"its model {self.settings.model} has changed since it was hardened; "
                "run `gridbench harden` again, or bring back the earlier model"
            )

    def _answers_as_before(self) -> bool:
        if self.settings.digest:
            return True
        answers = self.model.probabilities(self._weights["probe.windows"])
        return bool(np.allclose(answers, self._weights["probe.answers"], atol=ALIKE, equal_nan=True))


def digest_of(model: Detector) -> str:
    """What a model computes with, wherever its files are. The words on one of gridbench's own cards are no part."""
    if model.hosted:
        return "" if model.card.kind == "server" else model.sha256
    return hashlib.sha256(repr(model.card.settings).encode() + safetensors.numpy.save(model.weights())).hexdigest()


def _around(card: Card, weights: Weights, open_session: OpenSession, model: Detector) -> Session:
    return open_session(HardenedDetector(card, weights, model))
