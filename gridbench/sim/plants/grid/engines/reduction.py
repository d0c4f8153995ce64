"""Kron reduction: a small network, with its loads as admittances, as the machines' internal voltages see it."""

from functools import lru_cache
from typing import Any

import numpy as np

from gridbench.core.arrays import Complex, Ints
from gridbench.sim.plants.grid.engines.network import AdmittanceNetwork, machine_admittances_pu, unloaded_admittance_pu
from gridbench.sim.plants.grid.state import Grid, Switching, Topology

CACHED_BYTES = 100_000_000


class ReducedNetwork(AdmittanceNetwork):
    """Loads change at every sample and switches seldom, so the unloaded network is inverted once for each switching."""

    def __init__(self, grid: Grid, trajectories: int) -> None:
        self._grid = grid
        draws, machines = len(grid.draw_rows), len(grid.machine_rows)
        # Voltages are kept for these buses, in this order.
        self._rows = np.r_[grid.draw_rows, grid.machine_rows, np.arange(len(grid.case.buses))]
        self._draws, self._terminals = slice(draws), slice(draws, draws + machines)
        self._all_buses = slice(draws + machines, None)
        self._inverted = lru_cache(maxsize=1 + CACHED_BYTES // self.bytes_for_each(grid))(self._invert)
        by_emf, by_current = self._inverted(Switching())
        self._by_emf, self._by_current = (np.tile(part, (trajectories, 1, 1)) for part in (by_emf, by_current))
        self._machine_pu = np.tile(grid.admittance_pu, (trajectories, 1))
        self._drawn_by_emf = np.zeros((trajectories, draws, machines), complex)
        self.admittance_pu = np.zeros((trajectories, machines, machines), complex)

    @staticmethod
    def bytes_for_each(grid: Grid) -> int:
        sources = len(grid.draw_rows) + len(grid.machine_rows)
        return 16 * sources * (sources + len(grid.case.buses))

    def switch(self, trajectory: int, topology: Topology) -> None:
        self._by_emf[trajectory], self._by_current[trajectory] = self._inverted(topology.switching)
        self._machine_pu[trajectory] = machine_admittances_pu(self._grid, topology)

    def set_draws(self, admittance_pu: Complex, trajectories: Ints | slice) -> None:
        by_emf, by_current = self._by_emf[trajectories], self._by_current[trajectories]
        coupling = np.eye(admittance_pu.shape[1]) + by_current[:, self._draws] * admittance_pu[:, None, :]
        drawn = admittance_pu[:, :, None] * np.linalg.solve(coupling, by_emf[:, self._draws])
        terminals = by_emf[:, self._terminals] - by_current[:, self._terminals] @ drawn
        drops = np.eye(terminals.shape[1]) - terminals
        reduced_pu = self._machine_pu[trajectories][:, :, None] * drops
        if isinstance(trajectories, slice):  # all of them, or a row for each of one trajectory's next samples
            self._drawn_by_emf, self.admittance_pu = drawn, reduced_pu
        else:
            self._drawn_by_emf[trajectories], self.admittance_pu[trajectories] = drawn, reduced_pu

    def keep_last_row(self) -> None:
        self._drawn_by_emf, self.admittance_pu = self._drawn_by_emf[-1:], self.admittance_pu[-1:]

    def currents_pu(self, emf_pu: Complex) -> Complex:
        return (self.admittance_pu @ emf_pu[:, :, None])[:, :, 0]

    def _voltages_pu(self, emf_pu: Complex) -> Complex:
        drawn = self._drawn_by_emf @ emf_pu
        return self._by_emf[:, self._all_buses] @ emf_pu - self._by_current[:, self._all_buses] @ drawn

    def _invert(self, switching: Switching) -> tuple[Complex, Complex]:
        """The voltages that each machine's own voltage gives, and those that a current into each draw's bus gives."""
        grid, topology = self._grid, self._grid.topology(switching)
        impedance: Any = np.linalg.inv(unloaded_admittance_pu(grid, topology))[self._rows]
        return impedance[:, grid.machine_rows] * machine_admittances_pu(grid, topology), impedance[:, grid.draw_rows]
