"""What the bench needs of a detector."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from gridbench.models.card import Card
from gridbench.streams import Floats

Weights = dict[str, np.ndarray[Any, Any]]


class Detector(ABC):
    """Windows are arrays of windows by samples by channels: oldest sample first, channel units, NaN where missing."""

    differentiable: ClassVar[bool] = False

    def __init__(self, card: Card, scale: Floats | None) -> None:
        self.card = card
        self.scale = scale  # each channel's normalised unit, in the channel's own unit
        self.sha256 = ""

    @abstractmethod
    def probabilities(self, windows: Floats) -> Floats:
        """One row of class probabilities for each window."""

    def gradient(self, windows: Floats, class_weights: Floats) -> Floats:
        """The gradient of each window's weighted sum of class scores, in channel units."""
        raise NotImplementedError

    def weights(self) -> Weights:
        raise NotImplementedError
