"""The fast engine's steps for one trajectory, compiled by Numba. A test holds them to `FastEngine.advance`.

Importing this takes half a second and 100 MB, so only a long run in virtual time does it.
"""

import cmath
import contextlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from gridbench.streams import Complex, Floats

ANGLE, SLIP, VALVE, TURBINE = range(4)


def _compiled(function: Callable[..., Any]) -> Any:
    compiled = numba.njit(function)
    with contextlib.suppress(RuntimeError):  # with no folder to write to, it is compiled in each run
        compiled.enable_caching()
    return compiled


@_compiled
def _slope(state: Floats, admittance_pu: Complex, machines: Floats, mean_weights: Floats, slope: Floats) -> None:
    """`machines` has a row for each, as `FastEngine` makes it."""
    count = len(machines)
    emfs_pu = np.empty(count, np.complex128)
    for one in range(count):
        emfs_pu[one] = cmath.rect(machines[one, 0], state[ANGLE, one])
    for one in range(count):
        _, set_pu, gain, damping, damper, droop_gain, valve_s, lag_s, lead_share, _, _ = machines[one]
        current_pu, mean_slip_rad_s = 0j, 0.0
        for other in range(count):
            current_pu += admittance_pu[one, other] * emfs_pu[other]
            mean_slip_rad_s += mean_weights[one, other] * state[SLIP, other]
        slip_rad_s, valve_pu, turbine_pu = state[SLIP, one], state[VALVE, one], state[TURBINE, one]
        opening_pu = valve_pu - turbine_pu
        surplus_pu = turbine_pu + lead_share * opening_pu - (emfs_pu[one].conjugate() * current_pu).real
        surplus_pu -= damping * slip_rad_s + damper * (slip_rad_s - mean_slip_rad_s)
        slope[ANGLE, one] = slip_rad_s
        slope[SLIP, one] = gain * surplus_pu
        slope[VALVE, one] = (set_pu - droop_gain * slip_rad_s - valve_pu) / valve_s
        slope[TURBINE, one] = opening_pu / lag_s


@_compiled
def _add(start: Floats, step_s: float, slope: Floats, result: Floats) -> None:
    for index in np.ndindex(start.shape):
        result[index] = start[index] + step_s * slope[index]


@_compiled
def advance(
    start: Floats, admittances_pu: Complex, seconds: Floats, substeps: int, machines: Floats, mean_weights: Floats
) -> Floats:
    """The state after each of some intervals, of which each has its own admittance."""
    states = np.empty((4, len(seconds), len(machines)))
    state, trial, slope = start.copy(), start.copy(), start.copy()
    for interval in range(len(seconds)):
        step_s = seconds[interval] / substeps
        for _ in range(substeps):
            before = state.copy()
            for ahead, weight in ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)):
                _add(before, ahead * step_s, slope, trial)
                _slope(trial, admittances_pu[interval], machines, mean_weights, slope)
                _add(state, weight * step_s, slope, state)
            for one in range(len(machines)):
                least_pu, most_pu = machines[one, -2:]
                state[VALVE, one] = min(max(state[VALVE, one], least_pu), most_pu)
        for part, one in np.ndindex(state.shape):
            states[part, interval, one] = state[part, one]
    return states
