"""What the bench needs of a detector."""

from typing import Any, ClassVar, Protocol

import numpy as np

from gridbench.errors import BadInput
from gridbench.models.card import Card
from gridbench.streams import Floats, Group, Ints

Weights = dict[str, np.ndarray[Any, Any]]


class DetectorFailed(BadInput):
    """A user's own detector raised. A run counts that and goes on; any other command ends with this message."""


class Session(Protocol):
    """The state of a detector with memory, for one twin of one group."""

    def step(self, windows: Floats, stream: Ints, pace_ns: Ints) -> Floats:
        """Class probabilities for the next windows, which come in time order. NaN while it is still learning."""


class Detector:
    """Windows are arrays of windows by samples by channels: oldest sample first, channel units, NaN where missing."""

    differentiable: ClassVar[bool] = False
    has_memory: ClassVar[bool] = False  # it answers through `session`, not `probabilities`
    is_monitor: ClassVar[bool] = False  # it also estimates an attack's size

    def __init__(self, card: Card, scale: Floats | None) -> None:
        self.card = card
        self.scale = scale  # each channel's normalised unit, in the channel's own unit
        self.sha256 = ""

    def probabilities(self, windows: Floats) -> Floats:
        """One row of class probabilities for each window."""
        raise NotImplementedError

    @property
    def regresses(self) -> bool:
        return False

    def predictions(self, windows: Floats) -> Floats:
        """The class's number, before any rounding. NaN where there is no answer."""
        probabilities = self.probabilities(windows)
        return np.where(np.isfinite(probabilities).all(axis=1), probabilities.argmax(axis=1), np.nan)

    def assess(self, windows: Floats) -> tuple[Floats, Floats]:
        """Class probabilities, and a monitor's estimate of the attack's size."""
        return self.probabilities(windows), np.full(len(windows), np.nan)

    def session(self, group: Group) -> Session:
        raise NotImplementedError

    def gradient(self, windows: Floats, class_weights: Floats) -> Floats:
        """The gradient of each window's weighted sum of class scores, in channel units."""
        raise NotImplementedError

    def weights(self) -> Weights:
        raise NotImplementedError
