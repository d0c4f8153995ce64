"""The fast engine's steps for one trajectory, compiled by Numba. A test holds them to `FastEngine.advance`.

Importing this takes half a second and 100 MB, so only a long run in virtual time does it.
Numba keeps what it has compiled until this file changes, so touch it after a change to `machines.slopes`.
"""

import cmath
from typing import Any

import numpy as np

from gridbench.core.arrays import Complex, Floats, Ints
from gridbench.core.compiling import compiled
from gridbench.sim.plants.grid.engines.machines import ANGLE, SLIP, TURBINE, VALVE, slopes

_slopes = compiled(slopes)


@compiled
def _slope(state: Floats, admittance_pu: Complex, machines: Any, islands: Ints, slope: Floats) -> None:
    count = len(machines)
    emfs_pu = np.empty(count, np.complex128)
    for one in range(count):
        emfs_pu[one] = cmath.rect(machines[one].emf_pu, state[ANGLE, one])
    for one in range(count):
        current_pu, mean_slip_rad_s = 0j, 0.0
        for other in range(count):
            current_pu += admittance_pu[one, other] * emfs_pu[other]
            if islands[other] == islands[one]:
                mean_slip_rad_s += machines[other].inertia_share * state[SLIP, other]
        electrical_pu = (emfs_pu[one].conjugate() * current_pu).real
        slope[ANGLE, one], slope[SLIP, one], slope[VALVE, one], slope[TURBINE, one] = _slopes(
            machines[one], state[SLIP, one], state[VALVE, one], state[TURBINE, one], electrical_pu, mean_slip_rad_s
        )


@compiled
def _add(start: Floats, step_s: float, slope: Floats, result: Floats) -> None:
    for index in np.ndindex(start.shape):
        result[index] = start[index] + step_s * slope[index]


@compiled
def advance(
    start: Floats, admittances_pu: Complex, seconds: Floats, substeps: int, machines: Any, islands: Ints
) -> Floats:
    """The state after each of some intervals, of which each has its own admittance. Each machine is a record."""
    states = np.empty((4, len(seconds), len(machines)))
    state, trial, slope = start.copy(), start.copy(), start.copy()
    for interval in range(len(seconds)):
        step_s = seconds[interval] / substeps
        for _ in range(substeps):
            before = state.copy()
            for ahead, weight in ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)):
                _add(before, ahead * step_s, slope, trial)
                _slope(trial, admittances_pu[interval], machines, islands, slope)
                _add(state, weight * step_s, slope, state)
            for one in range(len(machines)):
                machine = machines[one]
                state[SLIP, one] = min(max(state[SLIP, one], -machine.most_slip_rad_s), machine.most_slip_rad_s)
                state[VALVE, one] = min(max(state[VALVE, one], machine.least_pu), machine.most_pu)
        for part, one in np.ndindex(state.shape):
            states[part, interval, one] = state[part, one]
    return states
