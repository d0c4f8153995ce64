"""What the bench needs of a detector."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.streams import Group
from gridbench.models.card import Card
from gridbench.models.detectors.sessions import Assessment, Memory, Session, StatefulSession, StatelessSession

if TYPE_CHECKING:
    from gridbench.hosting.hosted import Hosted

Weights = dict[str, np.ndarray[Any, Any]]
OpenSession = Callable[["Detector"], Session]


class Detector:
    """Windows are arrays of windows by samples by channels: oldest sample first, channel units, NaN where missing."""

    differentiable = False
    has_memory = False  # it cannot judge a window alone, and so has no `probabilities`
    hosted: "Hosted | None" = None  # the child process of a user's model, which may hang or die
    caveat = ""  # what the reader of any run of it must know
    is_monitor: ClassVar[bool] = False  # it also estimates an attack's size

    def __init__(self, card: Card, scale: Floats | None) -> None:
        self.card = card
        self.scale = scale  # each channel's normalised unit, in the channel's own unit
        self.sha256 = ""
        self.threshold: float | None = None  # of a detector that gives a score

    def probabilities(self, windows: Floats) -> Floats:
        """One row of class probabilities for each window."""
        raise NotImplementedError

    def rough_scores(self, windows: Floats) -> Floats:
        """The logarithms of the probabilities but for a constant, as fast as they can be had. They serve searches."""
        return np.log(np.maximum(self.probabilities(windows), 1e-300))

    @property
    def regresses(self) -> bool:
        return False

    def predictions(self, windows: Floats) -> Floats:
        """The class's number, before any rounding. NaN where there is no answer."""
        probabilities = self.probabilities(windows)
        return np.where(np.isfinite(probabilities).all(axis=1), probabilities.argmax(axis=1), np.nan)

    def assess(self, windows: Floats) -> Assessment:
        return Assessment(self.probabilities(windows))

    def session(self, group: Group) -> Session:
        return StatelessSession(self.assess, len(self.card.classes))

    def hosted_session(self, open_session: OpenSession) -> Session:
        """Return a session that does all its work in the child of a hosted detector."""
        raise NotImplementedError

    def failure_on_all(self) -> str:
        """Say why a user's model answers none of some made-up windows, if that is so."""
        return ""

    def check_judges_alone(self) -> None:
        """Raise BadInput if its answer for a window changes with chance, or with other windows."""

    def check_takes_missing(self) -> None:
        """Raise BadInput unless it can judge a window that lacks a sensor, from that window alone."""

    def gradient(self, windows: Floats, class_weights: Floats) -> Floats:
        """The gradient of each window's weighted sum of class scores, in channel units."""
        raise NotImplementedError

    def weights(self) -> Weights:
        raise NotImplementedError


class StatefulDetector(Detector):
    has_memory = True

    def new_memory(self, group: Group) -> Memory:
        raise NotImplementedError

    def session(self, group: Group) -> Session:
        return StatefulSession(self.new_memory(group), self.new_memory(group))
