"""The fast engine: classical machines with TGOV1 governors, by fourth-order Runge-Kutta."""

import math
from copy import copy
from typing import Any

import numpy as np

from gridbench.core.arrays import Complex, Flags, Floats, Ints
from gridbench.sim.plants.grid.engines.engine import Buses, Engine, Rotors
from gridbench.sim.plants.grid.engines.machines import (
    ANGLE,
    SLIP,
    VALVE,
    Constants,
    constants_of,
    longest_step_s,
    slopes,
)
from gridbench.sim.plants.grid.engines.reduction import ReducedNetwork
from gridbench.sim.plants.grid.engines.solvers import network_for
from gridbench.sim.plants.grid.state import Grid, Rest, Switching, Topology

RECORD = np.dtype([(name, float) for name in Constants._fields])  # of one machine, as Numba takes it


def _bounds_of_states(machines: Constants) -> tuple[Floats, Floats]:
    unbounded = np.full_like(machines.set_pu, np.inf)
    least = np.stack([-unbounded, -machines.most_slip_rad_s, machines.least_pu, -unbounded])
    return least, np.stack([unbounded, machines.most_slip_rad_s, machines.most_pu, unbounded])


class FastEngine(Engine):
    def __init__(self, grid: Grid, rest: Rest, period_s: float) -> None:
        self._grid, self._rest = grid, rest
        with np.errstate(all="ignore"):  # data that is too large or too small for a float is refused here too
            self._machines = machines = constants_of(grid, rest)
            self._substeps = math.ceil(period_s / longest_step_s(grid, machines) - 1e-9)
        self._has_dampers = bool(machines.damper.any())
        self.network = network_for(grid)(grid, len(rest))
        self.state = np.stack([rest.angle_rad, np.zeros_like(rest.angle_rad), rest.power_pu, rest.power_pu])
        self._least, self._most = _bounds_of_states(machines)
        self._islands = np.zeros(rest.emf_pu.shape, int)  # of each machine; no two trajectories share a number
        self._records: np.ndarray | None = None  # the first trajectory's constants, once the steps are compiled
        for trajectory in range(len(rest)):
            self._switch_machines(trajectory, grid.topology(Switching()))

    @property
    def is_compiled(self) -> bool:
        return self._records is not None

    def compile(self) -> None:
        """Have Numba take the steps of one trajectory. A large network gains nothing, since solving it is the cost."""
        if isinstance(self.network, ReducedNetwork):
            self._records = np.rec.fromarrays([one[0] for one in self._machines], RECORD)

    @property
    def reduced(self) -> ReducedNetwork:
        """The network of a grid that is known to be small."""
        assert isinstance(self.network, ReducedNetwork)
        return self.network

    def switch(self, trajectory: int, topology: Topology) -> None:
        self.network.switch(trajectory, topology)
        self._switch_machines(trajectory, topology)
        if self.is_compiled:
            self.compile()

    def _switch_machines(self, trajectory: int, topology: Topology) -> None:
        inertia_s = self._rest.inertia_s[trajectory]
        self._machines.gain[trajectory] = np.where(topology.is_running, self._grid.nominal_rad_s / (2 * inertia_s), 0)
        self._machines.inertia_share[trajectory] = topology.inertia_shares(inertia_s)
        self._islands[trajectory] = trajectory * len(topology.island) + topology.machine_island

    def set_draws(self, admittance_pu: Complex, trajectories: Ints | slice) -> None:
        self.network.set_draws(admittance_pu, trajectories)

    def redispatch(self, rest: Rest) -> None:
        """The turbines move with their set powers, so that the machines keep up with a short day too."""
        self.state[VALVE:] += rest.power_pu - self._rest.power_pu
        switched = {"gain": self._machines.gain, "inertia_share": self._machines.inertia_share}
        self._rest, self._machines = rest, constants_of(self._grid, rest)._replace(**switched)
        self._least, self._most = _bounds_of_states(self._machines)
        if self.is_compiled:
            self.compile()

    def place_rotors(self, trajectory: int, rotors: Rotors, is_restarted: Flags) -> None:
        state = self.state[:, trajectory]
        state[ANGLE] = self._rest.angle_rad[trajectory] + rotors.turned_rad
        state[SLIP] = rotors.slip_rad_s
        state[VALVE:, is_restarted] = self._rest.power_pu[trajectory, is_restarted]

    def slope(self, state: Floats) -> Floats:
        angle_rad, slip_rad_s, valve_pu, turbine_pu = state
        emf_pu = self._rest.emf_pu * np.exp(1j * angle_rad)
        electrical_pu = (emf_pu.conj() * self.network.currents_pu(emf_pu)).real
        mean_slip_rad_s = self._mean_slip_rad_s(slip_rad_s) if self._has_dampers else slip_rad_s
        return np.array(slopes(self._machines, slip_rad_s, valve_pu, turbine_pu, electrical_pu, mean_slip_rad_s))

    def _mean_slip_rad_s(self, slip_rad_s: Floats) -> Floats:
        """For each machine, the mean slip of its island."""
        weighted_rad_s = self._machines.inertia_share * slip_rad_s
        of_islands_rad_s: Any = np.bincount(self._islands.ravel(), weighted_rad_s.ravel())
        return of_islands_rad_s[self._islands]

    def advance_through(self, admittances_pu: Complex, seconds: Floats) -> None:
        """Take one trajectory through several intervals. The state then has a row for the end of each."""
        from gridbench.sim.plants.grid.engines import kernel

        start = np.ascontiguousarray(self.state[:, 0])
        self.state = kernel.advance(start, admittances_pu, seconds, self._substeps, self._records, self._islands[0])

    def keep_last_row(self) -> None:
        self.state = self.state[:, -1:].copy()
        self.reduced.keep_last_row()

    def copy(self) -> "FastEngine":
        """Make a copy, which stays as it is while this engine advances or has all its draws set."""
        other = copy(self)
        other.network = copy(self.network)
        return other

    def advance(self, seconds: Floats) -> None:
        if self.is_compiled:
            self.advance_through(self.reduced.admittance_pu, seconds)
            return
        step_s, state = seconds[:, None] / self._substeps, self.state
        half_s, sixth_s = step_s / 2, step_s / 6
        for _ in range(self._substeps):
            k1 = self.slope(state)
            k2 = self.slope(state + half_s * k1)
            k3 = self.slope(state + half_s * k2)
            state = state + sixth_s * (k1 + 2 * (k2 + k3) + self.slope(state + step_s * k3))
            state = np.minimum(np.maximum(state, self._least), self._most)
        self.state = state

    def rotors(self) -> Rotors:
        return Rotors(self.state[ANGLE] - self._rest.angle_rad, self.state[SLIP])

    def terminal_power_pu(self) -> Complex:
        emf_pu = self._emf_pu()
        current_pu = self.network.currents_pu(emf_pu)
        return (emf_pu - current_pu / self._grid.admittance_pu) * current_pu.conj()

    def buses(self) -> Buses:
        return self.network.buses(self._emf_pu(), self.state[SLIP])

    def _emf_pu(self) -> Complex:
        return self._rest.emf_pu * np.exp(1j * self.state[ANGLE])
