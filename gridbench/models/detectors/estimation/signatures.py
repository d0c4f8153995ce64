"""What perfect sensors would read just after each event, with every machine's internal voltage as it was."""

from collections.abc import Sequence

import numpy as np

from gridbench.core.arrays import Complex
from gridbench.models.detectors.estimation.phasors import MeasuredPhasor
from gridbench.sim.plants.grid.cases.network import BranchEnds, two_port_pu
from gridbench.sim.plants.grid.engines.network import SOLID_FAULT_PU, unloaded_admittance_pu
from gridbench.sim.plants.grid.loads import admittance_of
from gridbench.sim.plants.grid.state import Grid, OperatingPoint, Rest, Switching

LEAK_PU = 1e-6  # to the ground, so that a part which is cut off has a voltage, of 0


class Signatures:
    def __init__(self, grid: Grid) -> None:
        self._grid, self._ends = grid, BranchEnds.of(grid.case)
        rest = Rest.at(grid, [OperatingPoint()])
        self._voltage_pu = rest.voltage_pu[0]
        drawing_pu = admittance_of(rest.drawn_pu[0], np.abs(self._voltage_pu[grid.draw_rows]))
        admittance_pu = unloaded_admittance_pu(grid, grid.topology(Switching()))
        np.add.at(admittance_pu, (grid.draw_rows, grid.draw_rows), drawing_pu)
        self._impedance_pu = np.linalg.inv(admittance_pu)
        # Each generator is a current source beside an admittance.
        self._sources_pu, self._shunts_pu = np.zeros((2, len(grid.generator_rows)), complex)
        self._sources_pu[grid.machine_places] = grid.admittance_pu * rest.emf_pu[0] * np.exp(1j * rest.angle_rad[0])
        self._shunts_pu[grid.machine_places] = grid.admittance_pu
        self._shunts_pu[grid.follower_places] = drawing_pu[len(grid.load_rows) :]

    def read(self, measured: Sequence[MeasuredPhasor], switchings: Sequence[Switching]) -> Complex:
        """Switchings by phasors."""
        rows = self._grid.generator_rows
        voltage_pu = np.array([self._voltages_after(one) for one in switchings])
        current_pu = self._ends.currents_pu(voltage_pu)
        of_generators_pu = self._sources_pu - self._shunts_pu * voltage_pu[:, rows]
        for place, switching in enumerate(switchings):
            current_pu[place, np.isin(self._ends.branches, list(switching.open_branches))] = 0
            of_generators_pu[place, list(switching.tripped_generators)] = 0
        arrays = {"voltage": voltage_pu, "current": current_pu, "generation": of_generators_pu}
        return np.stack([arrays[phasor.kind][:, phasor.element] for phasor in measured], axis=1)

    def _voltages_after(self, switching: Switching) -> Complex:
        """An event changes the admittances among a few buses, so the network need not be solved again."""
        case, generator_rows = self._grid.case, self._grid.generator_rows.tolist()
        changes_pu = [(row, row, SOLID_FAULT_PU) for row in switching.faulted_buses]
        voltage_pu = self._voltage_pu.copy()
        for place in switching.open_branches:
            ends = [case.rows[number] for number in case.branches[place].ends]
            matrix_pu = two_port_pu(case.branches[place])
            changes_pu += [(ends[near], ends[far], -matrix_pu[near][far]) for near in (0, 1) for far in (0, 1)]
        for place in switching.tripped_generators:
            row = generator_rows[place]
            changes_pu.append((row, row, -self._shunts_pu[place]))
            voltage_pu -= self._impedance_pu[:, row] * self._sources_pu[place]
        rows = sorted({row for row, _, _ in changes_pu})
        change_pu = LEAK_PU * np.eye(len(rows), dtype=complex)
        for row, column, admittance_pu in changes_pu:
            change_pu[rows.index(row), rows.index(column)] += admittance_pu
        feedback = np.eye(len(rows)) + change_pu @ self._impedance_pu[np.ix_(rows, rows)]
        return voltage_pu - self._impedance_pu[:, rows] @ np.linalg.solve(feedback, change_pu @ voltage_pu[rows])
