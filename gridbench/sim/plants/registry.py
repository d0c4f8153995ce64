"""The plants that can be emulated behind Modbus. Each has a register map of the same name."""

from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
from pydantic import model_validator

from gridbench.errors import unknown
from gridbench.settings import Settings, wrong
from gridbench.sim.devices.modbus import ModbusDevice
from gridbench.sim.plants.ieee14 import dynamics as ieee14
from gridbench.sim.plants.ninebus import dynamics as ninebus
from gridbench.sim.plants.pressurizer import dynamics as pressurizer
from gridbench.sim.plants.simulation import Plant
from gridbench.wire.maps import MAPS

Maker = Callable[[np.random.Generator], Plant]

# For each plant, its profiles. The first is the default.
PLANTS: dict[str, dict[str, Maker]] = {
    "ninebus": {name: partial(ninebus.NineBus, ninebus.PROFILES[name]) for name in ("bench", "paper", "textbook")},
    "ieee14": {"day": ieee14.Ieee14},
    "pressurizer": {name: partial(pressurizer.Pressurizer, flow) for name, flow in pressurizer.SPRAY_KG_S.items()},
}


class PlantEmulation(Settings):
    plant: str = "ninebus"
    profile: str | None = None
    controller: bool = True
    """For the pressurizer: whether the bench also runs its controller, or leaves that to a real PLC."""

    @property
    def controlled(self) -> bool:
        return self.controller and self.plant == "pressurizer"

    @model_validator(mode="after")
    def _known(self) -> Self:
        if self.plant not in PLANTS:
            raise wrong("plant", unknown("plant", self.plant, PLANTS))
        if self.profile and self.profile not in PLANTS[self.plant]:
            raise wrong("profile", unknown("profile", self.profile, PLANTS[self.plant]))
        return self

    def device(self, rng: np.random.Generator) -> ModbusDevice:
        profiles = PLANTS[self.plant]
        return ModbusDevice(profiles[self.profile or next(iter(profiles))](rng), MAPS[self.plant], self.plant)
