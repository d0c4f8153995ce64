"""What an engine needs of the network: the currents and the voltages that the machines' internal voltages give."""

from abc import ABC, abstractmethod

import numpy as np

from gridbench.core.arrays import Complex, Floats, Ints
from gridbench.sim.plants.grid.cases.network import bus_admittance
from gridbench.sim.plants.grid.engines.engine import Buses
from gridbench.sim.plants.grid.state import Grid, Topology

SOLID_FAULT_PU = -1e7j
DEAD_PU = 1e-9


class AdmittanceNetwork(ABC):
    """A network whose loads are admittances. Its arrays have a row for each trajectory."""

    @abstractmethod
    def __init__(self, grid: Grid, trajectories: int) -> None: ...

    @staticmethod
    @abstractmethod
    def bytes_for_each(grid: Grid) -> int:
        """The memory that one trajectory takes."""

    @abstractmethod
    def switch(self, trajectory: int, topology: Topology) -> None:
        """`set_draws` must follow."""

    @abstractmethod
    def set_draws(self, admittance_pu: Complex, trajectories: Ints | slice) -> None: ...

    @abstractmethod
    def currents_pu(self, emf_pu: Complex) -> Complex:
        """The current out of each machine."""

    @abstractmethod
    def _voltages_pu(self, emf_pu: Complex) -> Complex:
        """The voltage of each bus, for each set of internal voltages along the last axis."""

    def buses(self, emf_pu: Complex, slip_rad_s: Floats) -> Buses:
        """Each voltage is a sum of the machines' own, so its frequency follows exactly from their speeds."""
        both = self._voltages_pu(np.stack([emf_pu, slip_rad_s * emf_pu], axis=-1))
        voltage_pu, turning = both[..., 0], both[..., 1]
        return Buses(voltage_pu, (turning / np.where(np.abs(voltage_pu) > DEAD_PU, voltage_pu, np.inf)).real)


def machine_admittances_pu(grid: Grid, topology: Topology) -> Complex:
    return np.where(topology.is_running, grid.admittance_pu, 0)


def unloaded_admittance_pu(grid: Grid, topology: Topology) -> Complex:
    """The bus admittance matrix, with the faults and the running machines, and without the draws."""
    switching = topology.switching
    admittance_pu = bus_admittance(grid.case, switching.open_branches)
    np.add.at(admittance_pu, (grid.machine_rows, grid.machine_rows), machine_admittances_pu(grid, topology))
    grounded = [*switching.faulted_buses, *np.flatnonzero(~topology.is_live)]  # a dead island would float
    admittance_pu[grounded, grounded] += SOLID_FAULT_PU
    return admittance_pu
