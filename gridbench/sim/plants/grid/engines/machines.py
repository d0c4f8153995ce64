"""The classical machine with its TGOV1 governor: its constants, its equations, and the step that they need."""

import math
from typing import Any, NamedTuple

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.cases.case import Governor
from gridbench.sim.plants.grid.state import Grid, Rest

ANGLE, SLIP, VALVE, TURBINE = range(4)  # along the first axis of a state
LONGEST_STEP_S = 0.025
SHORTEST_STEP_S = 0.0005  # with shorter ones, a run would seem to hang
SHORTEST_LAG_S = 0.02  # a governor's shorter lags are taken as this, so that they do not set the step
RUNAWAY = 100  # times the nominal speed; an unstable machine is held there until it is tripped, and cannot overflow
NO_GOVERNOR = Governor(droop=math.inf, least_pu=-math.inf, most_pu=math.inf)


class Constants(NamedTuple):
    """The machines on the case's base, with speeds in rad/s. Each array has a row for each trajectory."""

    emf_pu: Floats
    set_pu: Floats  # the turbine's power at the nominal speed
    gain: Floats  # from surplus power to acceleration; 0 for a machine that is not running
    damping: Floats  # from slip to power
    damper: Floats  # the same, from the slip against the mean of its island
    inertia_share: Floats  # its weight in that mean
    droop_gain: Floats  # from slip to the valve's opening
    valve_s: Floats
    lag_s: Floats
    lead_share: Floats  # the turbine's lead over its lag
    least_pu: Floats  # of the valve
    most_pu: Floats
    most_slip_rad_s: Floats


def constants_of(grid: Grid, rest: Rest) -> Constants:
    """Every machine is taken as running, and alone in its island."""
    governors = [machine.governor or NO_GOVERNOR for machine in grid.machines]
    per_slip = grid.rating_pu / grid.nominal_rad_s
    damping_pu = np.add([machine.damping_pu for machine in grid.machines], [one.damping_pu for one in governors])
    lag_s = np.maximum([one.lag_s for one in governors], SHORTEST_LAG_S)
    constants = Constants(
        emf_pu=rest.emf_pu,
        set_pu=rest.power_pu,
        gain=grid.nominal_rad_s / (2 * rest.inertia_s),
        damping=per_slip * damping_pu,
        damper=per_slip * [machine.damper_pu for machine in grid.machines],
        inertia_share=np.ones_like(per_slip),
        droop_gain=per_slip / [one.droop for one in governors],
        valve_s=np.maximum([one.valve_s for one in governors], SHORTEST_LAG_S),
        lag_s=lag_s,
        lead_share=[one.lead_s for one in governors] / lag_s,
        # A dispatch may lie outside a governor's limits, which must then not move it.
        least_pu=np.minimum(grid.rating_pu * [one.least_pu for one in governors], rest.power_pu),
        most_pu=np.maximum(grid.rating_pu * [one.most_pu for one in governors], rest.power_pu),
        most_slip_rad_s=np.full_like(per_slip, RUNAWAY * grid.nominal_rad_s),
    )
    return Constants(*(np.broadcast_to(one, rest.emf_pu.shape).copy() for one in constants))


def slopes(
    machine: Any, slip_rad_s: Any, valve_pu: Any, turbine_pu: Any, electrical_pu: Any, mean_slip_rad_s: Any
) -> tuple[Any, Any, Any, Any]:
    """How fast the four states change. NumPy gives it `Constants` and arrays, and Numba one machine's numbers."""
    opening_pu = valve_pu - turbine_pu
    mechanical_pu = turbine_pu + machine.lead_share * opening_pu
    braking_pu = machine.damping * slip_rad_s + machine.damper * (slip_rad_s - mean_slip_rad_s)
    wanted_pu = machine.set_pu - machine.droop_gain * slip_rad_s
    acceleration = machine.gain * (mechanical_pu - electrical_pu - braking_pu)
    return slip_rad_s, acceleration, (wanted_pu - valve_pu) / machine.valve_s, opening_pu / machine.lag_s


def longest_step_s(grid: Grid, machines: Constants) -> float:
    """The step that follows the fastest motion of any machine. Raises BadInput if that is too short to run."""
    gain, emf_pu = machines.gain.max(axis=0), machines.emf_pu.max(axis=0, keepdims=True)
    turbine_gain = np.maximum(np.abs(machines.lead_share), 1)
    rates_per_s = {
        # No machine can swing faster than against a short circuit at its terminals.
        "inertia, reactance and rating": np.sqrt(gain * np.abs(grid.admittance_pu)) * emf_pu,
        "inertia and damping": gain * (np.abs(machines.damping) + np.abs(machines.damper)),
        "inertia and governor": np.sqrt(gain * np.abs(machines.droop_gain) * turbine_gain / machines.valve_s),
        "governor's lags": 1 / np.minimum(machines.valve_s, machines.lag_s),
    }
    for causes, rates in rates_per_s.items():
        is_sound = (rates <= 1 / SHORTEST_STEP_S).all(axis=0)
        if not is_sound.all():
            generator = grid.case.generators[grid.machine_places[is_sound.argmin()]]
            raise BadInput(
                f"{grid.case.origin}: generator {generator.unit_id!r} at bus {generator.bus} would need steps shorter "
                f"than {1000 * SHORTEST_STEP_S:g} ms, which no real machine does; check its {causes}"
            )
    return min(LONGEST_STEP_S, 1 / max(rates.max() for rates in rates_per_s.values()))
