"""The 14-bus grid's description."""

from typing import Literal

import numpy as np

from gridbench.core.diagrams import Diagram, of_buses
from gridbench.core.streams import Channel
from gridbench.sim.plants.description import Emulation, PlantDescription
from gridbench.sim.plants.ieee14.dynamics import BRANCHES, BUSES, LOAD_PU, NOISE_PU, H, Ieee14, readings_pu
from gridbench.sim.plants.measurement_model import MeasurementModel

GENERATOR_BUSES = (1, 2, 3, 6, 8)


class Ieee14Emulation(Emulation):
    profile: Literal["day"] = "day"
    """The loads follow a day's curve."""

    def simulate(self, rng: np.random.Generator, rate_hz: float | None, nominal_hz: float | None) -> Ieee14:
        return Ieee14(rng)


def _diagram() -> Diagram:
    diagram = of_buses(BRANCHES, GENERATOR_BUSES, (np.flatnonzero(LOAD_PU) + 1).tolist())
    diagram.sensors = {f"inj{bus}": f"bus{bus}" for bus in range(1, BUSES + 1)}
    diagram.sensors |= {f"flow{first}-{second}": f"{first}-{second}" for first, second in BRANCHES}
    return diagram


MEASUREMENT_MODEL = MeasurementModel(H, NOISE_PU, readings_pu(LOAD_PU), ("inj7", "inj8", "flow7-8"))

IEEE14 = DESCRIPTION = PlantDescription(
    name="ieee14",
    about="The 14-bus grid's 34 meters",
    emulation=Ieee14Emulation,
    channels=(
        *(Channel(f"inj{bus}", "pu") for bus in range(1, BUSES + 1)),
        *(Channel(f"flow{first}-{second}", "pu") for first, second in BRANCHES),
    ),
    rate_hz=10.0,
    needs_double_precision=True,  # or the wire's rounding would give a hidden attack away
    measurement_model=MEASUREMENT_MODEL,
    diagram=_diagram(),
    attacked_first=MEASUREMENT_MODEL.smallest_hidden_set,
)
