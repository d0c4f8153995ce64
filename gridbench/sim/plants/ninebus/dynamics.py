"""The 9-bus plant: a grid on the fast engine, with its own channels, its profiles and its corridors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from gridbench.core.arrays import Complex, Floats, Ints
from gridbench.core.labels import NORMAL
from gridbench.core.steps import Event
from gridbench.core.streams import Channel
from gridbench.sim.plants.grid.daily import FLAT, Daily
from gridbench.sim.plants.grid.engines.engine import Rotors
from gridbench.sim.plants.grid.engines.fast import FastEngine
from gridbench.sim.plants.grid.engines.machines import ANGLE
from gridbench.sim.plants.grid.simulation import Ambient, GridSimulation
from gridbench.sim.plants.grid.state import Grid, OperatingPoint, Switching
from gridbench.sim.plants.ninebus.events import NETWORK_FAULT, CorridorFault
from gridbench.sim.plants.ninebus.network import CASE

START_SPREAD_RAD = 0.05
CHANNELS = (
    *(Channel(f"omega{machine}", "rad/s") for machine in (1, 2, 3)),
    *(Channel(f"delta{machine}", "rad") for machine in (2, 3)),
    *(Channel(f"{power}{machine}", "pu") for power in "pq" for machine in (1, 2, 3)),
)
METER_NOISE = np.repeat([0.005, 0.0005, 0.001], [3, 2, 6])


@dataclass(frozen=True)
class Profile:
    damping: float  # D, as a multiple of 2H
    live: bool = False  # governors, moving loads and noisy meters
    start_spread_rad: float = 0.0
    inertia: float = 1.0  # multiples of the textbook's
    loading: float = 1.0


PROFILES = {
    "textbook": Profile(damping=0.0),
    "paper": Profile(damping=1.0, start_spread_rad=START_SPREAD_RAD),
    "bench": Profile(damping=1.0, live=True),
}


@cache
def grid_of(profile: Profile) -> Grid:
    generators = []
    for generator in CASE.generators:
        machine = generator.machine
        assert machine is not None
        damping_pu = profile.damping * 2 * machine.inertia_s * profile.inertia
        machine = replace(machine, damping_pu=damping_pu, governor=machine.governor if profile.live else None)
        generators.append(replace(generator, machine=machine))
    return Grid(replace(CASE, generators=tuple(generators)))


class NineBus(GridSimulation):
    engine: FastEngine

    def __init__(
        self,
        profile: Profile,
        rng: np.random.Generator,
        trajectories: int = 1,
        start_rad: Floats | None = None,
        points: Sequence[OperatingPoint] = (),
        daily: Daily = FLAT,
    ) -> None:
        """With `points`, each trajectory has its own in place of the profile's."""
        self._corridors = np.ones((trajectories, 3, 3))
        if start_rad is None:
            start_rad = rng.uniform(-1, 1, (trajectories, 3)) * profile.start_spread_rad
        points = points or [OperatingPoint(profile.loading, profile.inertia)] * trajectories
        super().__init__(grid_of(profile), points, Ambient(wander=1 if profile.live else 0), rng, daily=daily)
        self.engine.state[ANGLE] += start_rad
        self._noisy_channels = len(CHANNELS) if profile.live else 0

    def _set_draws(self, trajectories: Ints | slice) -> None:
        super()._set_draws(trajectories)
        self.engine.reduced.admittance_pu[trajectories] *= self._corridors[trajectories]

    def _take_events(self, trajectory: int, events: Sequence[Event]) -> None:
        super()._take_events(trajectory, events)
        self._corridors[trajectory] = 1
        for event in events:
            if isinstance(event, CorridorFault):
                first, second = (int(machine) - 1 for machine in event.corridor.split("-"))
                self._corridors[trajectory, [first, second], [second, first]] *= 1 - event.severity

    def _label_of(self, trajectory: int, events: Sequence[Event]) -> str:
        if self._topologies[trajectory].switching != Switching():
            return NETWORK_FAULT
        faults = [event for event in events if isinstance(event, CorridorFault)]
        return faults[-1].label if faults else NORMAL

    def _measure(self, rotors: Rotors, power_pu: Complex, errors: Floats) -> Floats:
        angle_rad = np.where(self._is_running, self.engine.state[ANGLE], np.nan)
        slip_rad_s = np.where(self._is_running, rotors.slip_rad_s, np.nan)
        parts = [slip_rad_s, angle_rad[:, 1:] - angle_rad[:, :1], power_pu.real, power_pu.imag]
        values = np.concatenate(parts, axis=1)
        return values + errors * METER_NOISE if self._noisy_channels else values
