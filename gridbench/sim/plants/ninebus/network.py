"""The three-machine, nine-bus system of Anderson and Fouad, on 100 MVA and 60 Hz: its data, and what follows."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from gridbench.sim.plants.ninebus.events import LINES, LOAD_BUSES
from gridbench.streams import Complex, Floats

BUSES = 9
BRANCHES_PU = {  # resistance, reactance, total charging
    "1-4": (0.0, 0.0576, 0.0),
    "2-7": (0.0, 0.0625, 0.0),
    "3-9": (0.0, 0.0586, 0.0),
    "4-5": (0.010, 0.085, 0.176),
    "4-6": (0.017, 0.092, 0.158),
    "5-7": (0.032, 0.161, 0.306),
    "6-9": (0.039, 0.170, 0.358),
    "7-8": (0.0085, 0.072, 0.149),
    "8-9": (0.0119, 0.1008, 0.209),
}
LOADS_PU = np.array([1.25 + 0.50j, 0.90 + 0.30j, 1.00 + 0.35j])
LOAD_ROWS = np.array(LOAD_BUSES) - 1
INERTIA_S = np.array([23.64, 6.40, 3.01])
TRANSIENT_REACTANCE_PU = np.array([0.0608, 0.1198, 0.1813])
RATING_PU = np.array([2.5, 2.0, 1.3])
SET_VOLTAGE_PU = np.array([1.040, 1.025, 1.025])
SET_POWER_PU = np.array([1.63, 0.85])  # machines 2 and 3; machine 1 is the slack
SOLID_FAULT_PU = -1e7j

_MACHINE_ADMITTANCE = 1 / (1j * TRANSIENT_REACTANCE_PU)
_TO_MACHINES = np.eye(BUSES, 3) * _MACHINE_ADMITTANCE


@dataclass(frozen=True)
class Equilibrium:
    emf_pu: Floats
    angle_rad: Floats
    power_pu: Floats
    load_admittance_pu: Complex


def bus_admittance(open_lines: frozenset[str] = frozenset()) -> Complex:
    admittance = np.zeros((BUSES, BUSES), complex)
    for name, (resistance, reactance, charging) in BRANCHES_PU.items():
        if name not in open_lines:
            ends = [int(bus) - 1 for bus in name.split("-")]
            series = 1 / complex(resistance, reactance)
            admittance[np.ix_(ends, ends)] += series * np.array([[1, -1], [-1, 1]]) + 0.5j * charging * np.eye(2)
    return admittance


@cache
def equilibrium(loading: float = 1.0) -> Equilibrium:
    """Solve the power flow, with the loads and the set powers scaled by `loading`."""
    from scipy.optimize import fsolve  # a slow import that most commands never need

    admittance = bus_admittance()
    injection = np.zeros(BUSES, complex)
    injection[1:3], injection[LOAD_ROWS] = loading * SET_POWER_PU, -loading * LOADS_PU

    def voltages(unknowns: Floats) -> Complex:
        return np.r_[SET_VOLTAGE_PU, unknowns[8:]] * np.exp(1j * np.r_[0, unknowns[:8]])

    def mismatch(unknowns: Floats) -> Floats:
        voltage = voltages(unknowns)
        error = voltage * np.conj(admittance @ voltage) - injection
        return np.r_[error.real[1:], error.imag[3:]]

    voltage = voltages(fsolve(mismatch, np.r_[np.zeros(8), np.ones(6)], xtol=1e-12))
    current = (admittance @ voltage)[:3]
    emf = voltage[:3] + 1j * TRANSIENT_REACTANCE_PU * current
    loads = np.conj(loading * LOADS_PU) / np.abs(voltage[LOAD_ROWS]) ** 2
    return Equilibrium(np.abs(emf), np.angle(emf), (emf * np.conj(current)).real, loads)


@cache
def network(open_lines: frozenset[str] = frozenset(), faulted_buses: frozenset[int] = frozenset()) -> Complex:
    """The bus admittances with the machines' reactances and any faults, but without the loads."""
    admittance = bus_admittance(open_lines)
    admittance[range(3), range(3)] += _MACHINE_ADMITTANCE
    for bus in faulted_buses:
        admittance[bus - 1, bus - 1] += SOLID_FAULT_PU
    return admittance


def reduced(networks: Complex, load_admittance_pu: Complex) -> Complex:
    """Kron-reduce each of several networks, with its loads, to the machines' internal nodes."""
    loaded = networks.copy()
    loaded[:, LOAD_ROWS, LOAD_ROWS] += load_admittance_pu
    return np.diag(_MACHINE_ADMITTANCE) - _TO_MACHINES.T @ np.linalg.solve(loaded, _TO_MACHINES[None])


def implied_loads(angle_rad: Floats, power_pu: Complex) -> Complex:
    """The loads that would explain the machines' angles and powers, as multiples of their nominal admittances.

    The last axis of both holds the machines. The result has one more axis before it: the intact network, and then each
    line open. For honest readings and the true network, every multiple is a real number.
    """
    rest = equilibrium()
    emf = rest.emf_pu * np.exp(1j * angle_rad)
    # S = E I* - j x |I|^2 gives a quadratic in |I|^2. The smaller root is the one of ordinary operation.
    half_sum = rest.emf_pu**2 / 2 - power_pu.imag * TRANSIENT_REACTANCE_PU
    root = np.sqrt(np.maximum(half_sum**2 - np.abs(power_pu * TRANSIENT_REACTANCE_PU) ** 2, 0))
    current_squared = (half_sum - root) / TRANSIENT_REACTANCE_PU**2
    current = np.conj((power_pu + 1j * TRANSIENT_REACTANCE_PU * current_squared) / emf)
    terminals = np.concatenate([emf - 1j * TRANSIENT_REACTANCE_PU * current, current], axis=-1)
    at_loads = np.tensordot(terminals, _terminals_to_loads(), axes=(-1, -1))
    voltage, drawn = at_loads[..., :3], at_loads[..., 3:]
    return drawn / voltage / rest.load_admittance_pu


@cache
def _terminals_to_loads() -> Complex:
    """For each network, the matrix from the machines' voltages and currents to those of the loads."""
    unloaded_rows = np.setdiff1d(np.arange(BUSES), LOAD_ROWS)  # the machines' buses come first
    matrices = []
    for open_lines in (frozenset[str](), *(frozenset([line]) for line in LINES)):
        admittance = bus_admittance(open_lines)
        equations = np.vstack([np.eye(3, BUSES), admittance[unloaded_rows]])
        voltages = np.linalg.solve(equations, np.eye(BUSES, 6))
        matrices.append(np.vstack([voltages[LOAD_ROWS], -admittance[LOAD_ROWS] @ voltages]))
    return np.array(matrices)
