"""The certificates that a bench file asks of a detector, and the session that gives them."""

import math
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from gridbench.core.errors import BadInput
from gridbench.core.settings import Settings
from gridbench.core.streams import sensor_channels
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.network import layers_of
from gridbench.models.detectors.sessions import Answers, Columns, Session, Windows
from gridbench.models.robustness.certificates import Certifier

MAX_CASES = 200_000  # for one window


class Certify(Settings):
    losses: int | None = Field(None, ge=1, le=8)
    """Prove that the verdict holds if this many more sensors are lost, each from any sample of the window on."""
    change: float | None = Field(None, gt=0)
    """Prove that it holds if every input changes by up to this much, in normalised units."""

    @model_validator(mode="after")
    def _asks(self) -> Self:
        if self.losses is None and self.change is None:
            raise ValueError("give `losses`, `change` or both")
        return self

    @property
    def unproved(self) -> Columns:
        asked = {"certified_losses": self.losses, "certified_change": self.change}
        return {name: 0.0 for name, size in asked.items() if size}

    def check(self, detector: Detector) -> None:
        card = detector.card
        if detector.has_memory or detector.is_monitor:
            raise BadInput(f"{card.name} keeps a state or is a monitor, so its verdicts cannot be certified")
        if self.change and card.kind != "network":
            raise BadInput("`change` needs one of gridbench's own nets, whose weights it can bound")
        if self.change and layers_of(detector) is None:
            has_powers = card.settings.get("branch_ends")
            cause = (
                "multiplies its voltages by its currents" if has_powers else "takes its angles from a common reference"
            )
            raise BadInput(f"`change` cannot bound {card.name}, which {cause}")
        sensors = len(sensor_channels(card.channels))
        cases = sum(math.comb(sensors, k) * card.window**k for k in range((self.losses or 0) + 1))
        if cases > MAX_CASES:
            raise BadInput(
                f"{self.losses} losses make {cases:,} cases for each verdict, and the limit is {MAX_CASES:,}"
            )


class CertifiedSession(Session):
    """Adds certificates to another session's answers, for the attacked twin: that is all that a real detector has."""

    def __init__(self, inner: Session, detector: Detector, asked: Certify) -> None:
        self._inner, self._certifier, self._asked = inner, Certifier(detector), asked
        self.unproved = asked.unproved

    def judge(self, windows: Windows) -> Answers:
        answers = self._inner.judge(windows)
        given = np.isfinite(answers.seen).all(axis=1)
        seen, verdicts = windows.seen[given], answers.seen[given].argmax(axis=1)
        answers.columns = proofs = {name: np.zeros(len(answers.seen)) for name in self.unproved}
        if self._asked.losses:
            proofs["certified_losses"][given] = self._certifier.against_losses(seen, verdicts, self._asked.losses)
        if self._asked.change:
            proofs["certified_change"][given] = self._certifier.against_change(seen, verdicts, self._asked.change)
        return answers
