"""The fast engine: classical machines with TGOV1 governors on the reduced network, by fourth-order Runge-Kutta."""

import math
from copy import copy

import numpy as np

from gridbench.sim.plants.grid.cases.case import Governor
from gridbench.sim.plants.grid.engines.engine import Buses, Engine, Rotors
from gridbench.sim.plants.grid.engines.reduction import ReducedNetwork
from gridbench.sim.plants.grid.state import Grid, Rest, Switching, Topology
from gridbench.streams import Complex, Flags, Floats, Ints

LONGEST_STEP_S = 0.025
SHORTEST_LAG_S = 0.02  # a governor's shorter lags are taken as this, so that they do not set the step
NO_GOVERNOR = Governor(droop=math.inf, least_pu=-math.inf, most_pu=math.inf)
ANGLE, SLIP, VALVE, TURBINE = range(4)  # along the first axis of the state


class FastEngine(Engine):
    def __init__(self, grid: Grid, rest: Rest, period_s: float) -> None:
        self._grid, self._rest = grid, rest
        self.network = ReducedNetwork(grid, len(rest))
        self.state = np.stack([rest.angle_rad, np.zeros_like(rest.angle_rad), rest.power_pu, rest.power_pu])
        self._set_constants()
        self._gain = np.zeros_like(rest.inertia_s)  # from surplus power to acceleration
        self._mean_weights = np.zeros((*rest.inertia_s.shape, len(grid.machines)))  # for each machine's island
        self._switch(slice(None), grid.topology(Switching()))
        self.is_compiled = False
        self._substeps = math.ceil(period_s / self._longest_step_s() - 1e-9)

    def _set_constants(self) -> None:
        grid, set_pu = self._grid, self._rest.power_pu
        governors = [machine.governor or NO_GOVERNOR for machine in grid.machines]
        per_slip = grid.rating_pu / grid.nominal_rad_s
        self._droop_gain = per_slip / [one.droop for one in governors]
        self._damping = per_slip * [machine.damping_pu for machine in grid.machines]
        self._damping += per_slip * [one.damping_pu for one in governors]
        self._damper = per_slip * [machine.damper_pu for machine in grid.machines]
        self._has_dampers = bool(self._damper.any())
        self._valve_s = np.maximum([one.valve_s for one in governors], SHORTEST_LAG_S)
        self._lag_s = np.maximum([one.lag_s for one in governors], SHORTEST_LAG_S)
        self._lead_share = [one.lead_s for one in governors] / self._lag_s
        # A dispatch may lie outside a governor's limits, which must then not move it.
        self._least_pu = np.minimum(grid.rating_pu * [one.least_pu for one in governors], set_pu)
        self._most_pu = np.maximum(grid.rating_pu * [one.most_pu for one in governors], set_pu)

    def _longest_step_s(self) -> float:
        """No machine can swing faster than against a short circuit at its terminals."""
        gain = self._gain.max(axis=0)
        swing = np.sqrt(gain * np.abs(self._grid.admittance_pu) * self._rest.emf_pu.max(axis=0) ** 2)
        rates = [swing, gain * (self._damping + self._damper), 1 / self._valve_s, 1 / self._lag_s]
        return min(LONGEST_STEP_S, 1 / np.max(rates))

    def switch(self, trajectory: int, topology: Topology) -> None:
        self.network.switch(trajectory, topology)
        self._switch(slice(trajectory, trajectory + 1), topology)

    def _switch(self, trajectories: slice, topology: Topology) -> None:
        inertia_s = self._rest.inertia_s[trajectories]
        self._gain[trajectories] = np.where(topology.is_running, self._grid.nominal_rad_s / (2 * inertia_s), 0)
        is_in_island = (topology.machine_island[:, None] == topology.machine_island) & topology.is_running
        weights = np.where(is_in_island | np.eye(len(is_in_island), dtype=bool), inertia_s[:, None, :], 0)
        self._mean_weights[trajectories] = weights / weights.sum(axis=2, keepdims=True)
        of_rotors = [self._rest.emf_pu[0], self._rest.power_pu[0], self._gain[0], self._damping, self._damper]
        of_governors = [self._droop_gain, self._valve_s, self._lag_s, self._lead_share]
        self._machines = np.stack([*of_rotors, *of_governors, self._least_pu[0], self._most_pu[0]], axis=1)

    def set_draws(self, admittance_pu: Complex, trajectories: Ints | slice) -> None:
        self.network.set_draws(admittance_pu, trajectories)

    def place_rotors(self, trajectory: int, rotors: Rotors, is_restarted: Flags) -> None:
        state = self.state[:, trajectory]
        state[ANGLE] = self._rest.angle_rad[trajectory] + rotors.turned_rad
        state[SLIP] = rotors.slip_rad_s
        state[VALVE:, is_restarted] = self._rest.power_pu[trajectory, is_restarted]

    def slope(self, state: Floats) -> Floats:
        angle_rad, slip_rad_s, valve_pu, turbine_pu = state
        emf_pu = self._rest.emf_pu * np.exp(1j * angle_rad)
        electrical_pu = (emf_pu.conj() * self._current_pu(emf_pu)).real
        opening_pu = valve_pu - turbine_pu
        surplus_pu = turbine_pu + self._lead_share * opening_pu - electrical_pu - self._damping * slip_rad_s
        if self._has_dampers:
            surplus_pu -= self._damper * (slip_rad_s - (self._mean_weights @ slip_rad_s[:, :, None])[:, :, 0])
        wanted_pu = self._rest.power_pu - self._droop_gain * slip_rad_s
        valve_slope = (wanted_pu - valve_pu) / self._valve_s
        return np.array([slip_rad_s, self._gain * surplus_pu, valve_slope, opening_pu / self._lag_s])

    def advance_through(self, admittances_pu: Complex, seconds: Floats) -> None:
        """Take one trajectory through several intervals. The state then has a row for the end of each."""
        from gridbench.sim.plants.grid.engines import kernel

        start = np.ascontiguousarray(self.state[:, 0])
        constants = self._substeps, self._machines, self._mean_weights[0]
        self.state = kernel.advance(start, admittances_pu, seconds, *constants)

    def keep_last_row(self) -> None:
        self.state = self.state[:, -1:].copy()
        self.network.keep_last_row()

    def copy(self) -> "FastEngine":
        """It stays as it is while this one advances or has all its draws set."""
        other = copy(self)
        other.network = copy(self.network)
        return other

    def advance(self, seconds: Floats) -> None:
        if self.is_compiled:
            self.advance_through(self.network.admittance_pu, seconds)
            return
        step_s, state = seconds[:, None] / self._substeps, self.state
        half_s, sixth_s = step_s / 2, step_s / 6
        for _ in range(self._substeps):
            k1 = self.slope(state)
            k2 = self.slope(state + half_s * k1)
            k3 = self.slope(state + half_s * k2)
            state = state + sixth_s * (k1 + 2 * (k2 + k3) + self.slope(state + step_s * k3))
            state[VALVE] = np.minimum(np.maximum(state[VALVE], self._least_pu), self._most_pu)
        self.state = state

    def rotors(self) -> Rotors:
        return Rotors(self.state[ANGLE] - self._rest.angle_rad, self.state[SLIP])

    def terminal_power_pu(self) -> Complex:
        emf_pu = self._emf_pu()
        current_pu = self._current_pu(emf_pu)
        return (emf_pu - current_pu / self._grid.admittance_pu) * current_pu.conj()

    def buses(self) -> Buses:
        return self.network.buses(self._emf_pu(), self.state[SLIP])

    def _emf_pu(self) -> Complex:
        return self._rest.emf_pu * np.exp(1j * self.state[ANGLE])

    def _current_pu(self, emf_pu: Complex) -> Complex:
        return (self.network.admittance_pu @ emf_pu[:, :, None])[:, :, 0]
