"""The pressurizer's description."""

from typing import Literal

import numpy as np

from gridbench.core.labels import NORMAL
from gridbench.sim.plants.description import Emulation, PlantDescription, channels_of
from gridbench.sim.plants.pressurizer.dynamics import OUT_OF_BAND, OUTSIDE_MODEL, SPRAY_KG_S, PiController, Pressurizer


class PressurizerEmulation(Emulation):
    profile: Literal["untuned", "calibrated"] = "untuned"
    """Textbook parameters, or those that were fitted to the results of McKenzie, Tarman and Lamb (2020)."""
    controller: bool = True
    """Whether the bench also runs its controller, or leaves that to a real PLC."""

    @property
    def is_controlled(self) -> bool:
        return self.controller

    def simulate(self, rng: np.random.Generator, rate_hz: float | None, nominal_hz: float | None) -> Pressurizer:
        return Pressurizer(SPRAY_KG_S[self.profile])


DESCRIPTION = PlantDescription(
    name="pressurizer",
    about="A hypothetical pressurizer",
    emulation=PressurizerEmulation,
    channels=channels_of({"pressure": "MPa", "level": "", "heater_power": "kW", "spray_flow": "kg/s"}),
    rate_hz=1.0,
    labels=(NORMAL, OUT_OF_BAND, OUTSIDE_MODEL),
    actuators=("heater", "spray"),
    controller=PiController,
)
