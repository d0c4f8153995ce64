"""The 9-bus case, and the loads that its machines' readings imply."""

from functools import cache
from pathlib import Path

import numpy as np

from gridbench.core.arrays import Complex, Floats
from gridbench.sim.plants.grid.cases.network import bus_admittance
from gridbench.sim.plants.grid.cases.reading import read_case
from gridbench.sim.plants.grid.loads import admittance_of
from gridbench.sim.plants.grid.state import Grid, OperatingPoint, Rest

CASE = read_case(Path(__file__).with_name("case.yaml"))
GRID = Grid(CASE)
REST = Rest.at(GRID, [OperatingPoint()])
LINES = ("4-5", "4-6", "5-7", "6-9", "7-8", "8-9")  # the ring, without the machines' transformers


def implied_loads(angle_rad: Floats, power_pu: Complex, loading: float = 1.0) -> Complex:
    """The loads that would explain the machines' angles and powers, as multiples of their nominal admittances.

    The last axis of both holds the machines. The result has one more axis before it: the intact network, and then each
    line open. For honest readings and the true network and loading, every multiple is a real number.
    """
    rest = _rest_at(loading)
    emf_pu, reactance_pu = rest.emf_pu[0], (1 / GRID.admittance_pu).imag
    emf = emf_pu * np.exp(1j * angle_rad)
    # S = E I* - j x |I|^2 gives a quadratic in |I|^2. The smaller root is the one of ordinary operation.
    half_sum = emf_pu**2 / 2 - power_pu.imag * reactance_pu
    root = np.sqrt(np.maximum(half_sum**2 - np.abs(power_pu * reactance_pu) ** 2, 0))
    current_squared = (half_sum - root) / reactance_pu**2
    current = np.conj((power_pu + 1j * reactance_pu * current_squared) / emf)
    terminals = np.concatenate([emf - 1j * reactance_pu * current, current], axis=-1)
    at_loads = np.tensordot(terminals, _terminals_to_loads(), axes=(-1, -1))
    voltage, drawn = at_loads[..., :3], at_loads[..., 3:]
    return drawn / voltage / admittance_of(rest.drawn_pu[0], np.abs(rest.voltage_pu[0, GRID.load_rows]))


@cache
def _rest_at(loading: float) -> Rest:
    return Rest.at(GRID, [OperatingPoint(loading)])


@cache
def _terminals_to_loads() -> Complex:
    """For each network, the matrix from the machines' voltages and currents to those of the loads."""
    buses, load_rows = len(CASE.buses), GRID.load_rows
    unloaded_rows = np.setdiff1d(np.arange(buses), load_rows)  # the machines' buses come first
    matrices = []
    for open_branches in ([], *(CASE.circuits[line] for line in LINES)):
        admittance = bus_admittance(CASE, open_branches)
        equations = np.vstack([np.eye(3, buses), admittance[unloaded_rows]])
        voltages = np.linalg.solve(equations, np.eye(buses, 6))
        matrices.append(np.vstack([voltages[load_rows], -admittance[load_rows] @ voltages]))
    return np.array(matrices)
