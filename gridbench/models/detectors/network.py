"""gridbench's own nets as detectors."""

from functools import cached_property
from typing import TYPE_CHECKING

from gridbench.core.arrays import Floats
from gridbench.models.card import Card
from gridbench.models.detectors.architecture import SCORE_GAIN, Architecture
from gridbench.models.detectors.detector import Detector, Weights
from gridbench.models.detectors.layers import Layers
from gridbench.models.functions import softmax

if TYPE_CHECKING:
    from gridbench.models.detectors.torch_network import Network


class NetworkDetector(Detector):
    differentiable = True
    scale: Floats

    def __init__(self, card: Card, weights: Weights) -> None:
        self.architecture = Architecture.model_validate(card.settings)
        self.layers = Layers(self.architecture, weights, card.window, len(card.channels), len(card.classes))
        self._weights = weights
        super().__init__(card, self.layers.scale)

    @cached_property
    def network(self) -> "Network":
        from gridbench.models.detectors.torch_network import Network  # so that a run loads no torch

        return Network.of_weights(self.architecture, self.card, self._weights)

    def weights(self) -> Weights:
        return self._weights

    def scores(self, windows: Floats) -> Floats:
        return self.layers.scores(self.layers.sums(windows))

    def probabilities(self, windows: Floats) -> Floats:
        return softmax(self.scores(windows), axis=1)

    @property
    def regresses(self) -> bool:
        return self.architecture.regression

    def predictions(self, windows: Floats) -> Floats:
        if not self.regresses:
            return super().predictions(windows)
        return (self.scores(windows)[:, 1] / SCORE_GAIN + 1) / 2  # class 1's score is a line in the output

    def rough_scores(self, windows: Floats) -> Floats:
        return self.layers.rough_scores(windows)

    def gradient(self, windows: Floats, class_weights: Floats) -> Floats:
        return self.layers.gradient(windows, class_weights)


def layers_of(detector: Detector, for_losses: bool = False) -> Layers | None:
    """None unless its inputs are linear in the readings. Where the window's mean is subtracted, losses interact."""
    if not isinstance(detector, NetworkDetector) or detector.architecture.angles or detector.architecture.branch_ends:
        return None
    return None if for_losses and detector.architecture.relative else detector.layers
