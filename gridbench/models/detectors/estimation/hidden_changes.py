"""The changes Hc to a grid's phasors that some sensors can make, and that no test of the residual can see."""

from collections.abc import Collection, Mapping

import numpy as np
from scipy import linalg

from gridbench.core.arrays import Complex, Flags
from gridbench.core.streams import sensors_of
from gridbench.models.detectors.estimation.phasors import Phasors
from gridbench.sim.plants.grid.cases.case import Case
from gridbench.sim.plants.grid.cases.network import BranchEnds, bus_admittance
from gridbench.sim.plants.grid.cases.power_flow import power_flow

NEGLIGIBLE = 1e-9
LEAK_PU = 1e-9  # to the ground, so that a bus which is cut off has a voltage


class HiddenChanges:
    """A change c is one to the bus voltages, at the angles of the case's power flow."""

    def __init__(
        self, case: Case, channels: Mapping[str, str], held: Flags, open_branches: Collection[int] = ()
    ) -> None:
        """`channels` are all that the test reads, with their units. `held` flags those that the attacker has."""
        self.phasors = phasors = Phasors(case, channels)
        self._names, self._held = list(channels), held
        self._injecting = [bus for bus in case.rows if bus in case.units or bus in case.load_buses]
        self.voltage_pu = power_flow(case).voltage_pu
        admittance_pu = bus_admittance(case, open_branches)
        self._matrix = _measurement_matrix(case, phasors, admittance_pu, open_branches)
        self._single = _changes_of_one_bus(case, admittance_pu)
        self._is_held = np.array([held[columns].all() for columns in phasors.own_columns], bool)
        # An honest generator's meter gives a current by way of its bus's voltage, which must then stay too.
        watched = [
            case.rows[case.generators[one.element].bus]
            for one, is_held in zip(phasors.measured, self._is_held, strict=True)
            if one.kind == "generation" and not is_held
        ]
        honest = np.vstack([self._matrix[~self._is_held] @ self._single, self._single[watched]])
        honest = honest[np.abs(honest).max(axis=1, initial=0) > NEGLIGIBLE]
        honest /= np.linalg.norm(honest, axis=1, keepdims=True)
        allowed = self._single @ linalg.null_space(honest, NEGLIGIBLE) if len(honest) else self._single
        _, sizes, directions = np.linalg.svd(self._matrix[self._is_held] @ allowed, full_matrices=False)
        shown = allowed @ directions[sizes > 1e-6].conj().T  # the others change no reading
        self.basis: Complex = np.linalg.qr(shown)[0]  # buses by directions, orthonormal

    @property
    def is_possible(self) -> bool:
        return bool(self.basis.shape[1])

    def nearest(self, wanted: Complex) -> Complex:
        """The allowed change nearest to this, scaled so that no voltage changes by more than 1. It may be all 0."""
        change = wanted @ self.basis.conj() @ self.basis.T
        largest = np.abs(change).max(axis=-1, keepdims=True)
        is_reached = largest > 1e-6 * np.abs(wanted).max(axis=-1, keepdims=True)
        return change / np.where(is_reached, largest, np.inf)

    def of_phasors(self, change_pu: Complex) -> Complex:
        """Hc, for changes whose last axis holds the buses."""
        of_phasors_pu = change_pu @ self._matrix.T
        return np.where(self._is_held & (np.abs(of_phasors_pu) > NEGLIGIBLE), of_phasors_pu, 0)

    def sensors_lacking(self) -> list[str]:
        """The fewest more with which the attacker could move the voltage of one load or generator."""
        lacking = [
            sensors_of(self._names[column] for column in columns if not self._held[column])
            for columns in self.columns_moved().values()
        ]
        return min(filter(None, lacking), key=len, default=[])

    def columns_moved(self) -> dict[int, list[int]]:
        """By the number of each bus with a load or a generator, the channels that show a change of its voltage."""
        shows = np.abs(self._matrix @ self._single) > NEGLIGIBLE
        return {
            bus: [column for place in np.flatnonzero(changed) for column in self.phasors.own_columns[place]]
            for bus, changed in zip(self._injecting, shows.T, strict=True)
        }


def _measurement_matrix(
    case: Case, phasors: Phasors, admittance_pu: Complex, open_branches: Collection[int]
) -> Complex:
    """H: phasors by buses."""
    ends = BranchEnds.of(case)
    matrix = np.zeros((len(phasors), len(case.buses)), complex)
    for row, (kind, element) in zip(matrix, phasors.measured, strict=True):
        if kind == "voltage":
            row[element] = 1
        elif kind == "generation":
            bus = case.generators[element].bus  # its generators share the change alike
            row[:] = admittance_pu[case.rows[bus]] / len(case.units[bus])
        elif ends.branches[element] not in open_branches:
            row[[ends.near_rows[element], ends.far_rows[element]]] = ends.near_pu[element], ends.far_pu[element]
    return matrix


def _changes_of_one_bus(case: Case, admittance_pu: Complex) -> Complex:
    """Buses by those with a load or a generator. The others follow, since no current can come from them."""
    injects = np.isin(list(case.rows), [*case.load_buses, *case.units])
    changes = np.eye(len(injects), dtype=complex)[:, injects]
    among_others_pu = admittance_pu[np.ix_(~injects, ~injects)] + LEAK_PU * np.eye((~injects).sum())
    changes[~injects] = -np.linalg.solve(among_others_pu, admittance_pu[np.ix_(~injects, injects)])
    return changes
