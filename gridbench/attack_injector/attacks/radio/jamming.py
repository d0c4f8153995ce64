"""Telemetry over a jammed wireless link."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from gridbench.attack_injector.attack import Attack, Proposal, View
from gridbench.attack_injector.describing import Wording
from gridbench.core.streams import Group
from gridbench.models.detectors.detector import Detector


class Radio(Attack):
    """Loses frames at the rate measured on the simulated link, with this receiver at this SNR."""

    drops: ClassVar[bool] = True
    snr_db: float = Field(ge=-20, le=80)
    """With the jammer on."""
    receiver: Literal["lmmse", "sphere", "esn", "wesn"] = "lmmse"
    """A linear MMSE receiver, a sphere decoder, an echo state network, or a windowed one."""
    backoff_db: float = Field(12.0, ge=-10, le=60)
    """The back-off of the sender's amplifier. Less means more distortion."""
    bits: int = Field(440, ge=1, le=40_960)
    """In one frame of telemetry."""

    def loss(self) -> float:
        from gridbench.attack_injector.attacks.radio.receivers import packet_loss  # slow to import, and seldom needed

        return packet_loss(self.receiver, self.snr_db, self.backoff_db, self.bits)

    def check(self, detector: Detector | None, reach: list[tuple[Group, str]]) -> None:
        self.loss()  # measured now, so that a live run does not wait for it

    def propose(self, view: View) -> Proposal:
        return Proposal(np.full(view.values.shape, np.nan), acted=view.rng.random((len(view.values), 1)) < self.loss())

    def in_words(self, wording: Wording) -> str:
        return f"jamming of {wording.on}, at {self.snr_db:g} dB"
