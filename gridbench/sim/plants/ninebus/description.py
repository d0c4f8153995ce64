"""The 9-bus grid's description."""

from pathlib import Path
from typing import Literal

import numpy as np

from gridbench.sim.plants.description import Chart, Control, Emulation, PlantDescription
from gridbench.sim.plants.ninebus import network
from gridbench.sim.plants.ninebus.dynamics import CHANNELS, PROFILES, RATE_HZ, NineBus
from gridbench.sim.plants.ninebus.events import CORRIDORS, EVENTS, LABELS
from gridbench.sim.plants.ninebus.scenarios import ninebus_runs
from gridbench.streams import Complex, Floats


class NineBusEmulation(Emulation):
    profile: Literal["bench", "paper", "textbook"] = "bench"

    def simulate(self, rng: np.random.Generator, rate_hz: float | None, nominal_hz: float | None) -> NineBus:
        return NineBus(PROFILES[self.profile], rng)


def _implied_loads(readings: Floats) -> Complex:
    _speeds, angles, active, reactive = np.split(readings, [3, 5, 8], axis=-1)
    reference = np.zeros_like(angles[..., :1])
    return network.implied_loads(np.concatenate([reference, angles], axis=-1), active + 1j * reactive)


_FAULTS: dict[str, dict[str, object]] = {
    **{f"Corridor {name}, 6 s": {"event": "corridor_fault", "corridor": name, "for": 6} for name in CORRIDORS},
    "Bus 7, trips 5-7": {"event": "bus_fault", "bus": 7, "trip": "5-7"},
    "Load at bus 5, +8%": {"event": "load_step", "bus": 5, "size": 0.08, "for": 20},
}

NINEBUS = DESCRIPTION = PlantDescription(
    name="ninebus",
    about="The 9-bus grid",
    emulation=NineBusEmulation,
    channels=CHANNELS,
    rate_hz=RATE_HZ,
    labels=LABELS,
    events=EVENTS,
    implied_loads=_implied_loads,
    labelled_runs=ninebus_runs,
    reference_model="ninebus-plain",
    charts=(
        Chart("Machine speeds", ("omega1", "omega2", "omega3")),
        Chart("Active power", ("p1", "p2", "p3")),
        Chart("Reactive power", ("q1", "q2", "q3")),
        Chart("Machine angles", ("delta2", "delta3")),
    ),
    controls=(Control("Inject", _FAULTS), Control("Clear", {"Clear": {"event": "clear"}})),
    diagram_svg=Path(__file__).with_name("diagram.svg").read_text(encoding="utf-8"),
    shown_first=("omega1", "p1", "q2"),
    attacked_first=("q1", "q2"),
)
