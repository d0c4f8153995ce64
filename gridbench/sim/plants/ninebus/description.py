"""The 9-bus grid's description."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from gridbench.core.arrays import Complex, Floats
from gridbench.core.diagrams import Diagram
from gridbench.core.recording import Recording
from gridbench.sim.plants.description import Control, Emulation
from gridbench.sim.plants.grid.description import GridDescription, OperatingSettings, diagram_of
from gridbench.sim.plants.grid.loadings import workable_loadings
from gridbench.sim.plants.grid.runs import played, varied_points
from gridbench.sim.plants.grid.simulation import RATE_HZ
from gridbench.sim.plants.grid.state import OperatingPoint
from gridbench.sim.plants.ninebus import network
from gridbench.sim.plants.ninebus.dynamics import CHANNELS, PROFILES, NineBus, Profile
from gridbench.sim.plants.ninebus.events import CORRIDORS, EVENTS, LABELS
from gridbench.sim.plants.ninebus.scenarios import ninebus_runs, random_events


class NineBusEmulation(Emulation, OperatingSettings):
    plant_settings: ClassVar[tuple[str, ...]] = ("profile", *OperatingSettings.model_fields)
    profile: Literal["bench", "paper", "textbook"] = "bench"
    """Which damping, governors, loads and meters the grid has."""

    @model_validator(mode="after")
    def _solves(self) -> Self:
        self.check_runs(network.CASE)
        return self

    @property
    def _profile(self) -> Profile:
        return replace(PROFILES[self.profile], loading=self.loading, inertia=self.inertia)

    def simulate(self, rng: np.random.Generator, rate_hz: float | None, nominal_hz: float | None) -> NineBus:
        return NineBus(self._profile, rng, daily=self.daily)

    @property
    def loadings(self) -> tuple[float, ...]:
        return workable_loadings(network.GRID, self.operating_point, self.training_span)

    def labelled_runs(self, rng: np.random.Generator, count: int, duration_s: float) -> Recording:
        return self.runs_at(varied_points(self.loadings, self.inertia, rng, count), rng, duration_s)

    def runs_at(self, points: Sequence[OperatingPoint], rng: np.random.Generator, duration_s: float) -> Recording:
        simulation = NineBus(self._profile, rng, len(points), points=points)
        simulation.scatter_loads()
        values, truth = played(simulation, random_events, rng, duration_s)
        return Recording.evenly_spaced(self.description.group(), values, truth)


def _implied_loads(readings: Floats, loading: float) -> Complex:
    _speeds, angles, active, reactive = np.split(readings, [3, 5, 8], axis=-1)
    reference = np.zeros_like(angles[..., :1])
    return network.implied_loads(np.concatenate([reference, angles], axis=-1), active + 1j * reactive, loading)


def _diagram() -> Diagram:
    """`network_fault` names no element. A corridor is the path of lines between two machines."""
    diagram = diagram_of(network.CASE)
    diagram.labels |= {"corridor_1-2": ["4-5", "5-7"], "corridor_2-3": ["7-8", "8-9"], "corridor_3-1": ["4-6", "6-9"]}
    diagram.sensors = {channel.name: f"gen{channel.name[-1]}" for channel in CHANNELS}
    return diagram


_FAULTS: dict[str, dict[str, object]] = {
    **{f"Corridor {name}, 6 s": {"event": "corridor_fault", "corridor": name, "for": 6} for name in CORRIDORS},
    "Bus 7, trips 5-7": {"event": "bus_fault", "bus": 7, "trip": "5-7"},
    "Load at bus 5, +8%": {"event": "load_step", "bus": 5, "size": 0.08, "for": 20},
}

NINEBUS = DESCRIPTION = GridDescription(
    name="ninebus",
    about="The 9-bus grid",
    emulation=NineBusEmulation,
    channels=CHANNELS,
    rate_hz=RATE_HZ,
    labels=LABELS,
    events=EVENTS,
    scenario=random_events,
    grid=network.GRID,
    implied_loads=_implied_loads,
    labelled_runs=ninebus_runs,
    reference_model="ninebus-plain",
    controls=(Control("Inject", _FAULTS), Control("Clear", {"Clear": {"event": "clear"}})),
    diagram=_diagram(),
    shown_first=("omega1", "p1", "q2"),
    attacked_first=("q1", "q2"),
)
