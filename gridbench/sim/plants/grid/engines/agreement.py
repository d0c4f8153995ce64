"""The check that both engines start from the same point, and so have the same network."""

import numpy as np

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.engines.orders import Answer
from gridbench.sim.plants.grid.state import Grid, Rest

VOLTAGE_WITHIN_PU = 1e-4
POWER_WITHIN = 1e-3  # of a machine's rating


def check_agreement(grid: Grid, rest: Rest, by_andes: Answer) -> None:
    """Raise BadInput unless ANDES's first solution is `rest`, which is the fast engine's."""
    case = grid.case
    if by_andes.is_lost:
        raise _refusal(grid, "ANDES finds no solution at rest, where the fast engine has one")
    voltage_gap_pu = np.abs(by_andes.voltage_pu - rest.voltage_pu[0])
    row = int(voltage_gap_pu.argmax())
    if not voltage_gap_pu[row] <= VOLTAGE_WITHIN_PU:
        gap = f"{voltage_gap_pu[row]:.2g} pu in the voltage of bus {case.buses[row].number}"
        raise _refusal(grid, f"at rest, the two engines differ by {gap}")
    power_gap_pu = np.abs(by_andes.power_pu - rest.terminal_power_pu(grid)[0])
    machine = int((power_gap_pu / grid.rating_pu).argmax())
    if not power_gap_pu[machine] <= POWER_WITHIN * grid.rating_pu[machine]:
        name = case.generator_names[grid.machine_places[machine]]
        gap = f"{power_gap_pu[machine] * case.base_mva:.3g} MVA in the power of {name}"
        raise _refusal(grid, f"at rest, the two engines differ by {gap}")


def _refusal(grid: Grid, cause: str) -> BadInput:
    return BadInput(
        f"{grid.case.origin}: {cause}, so ANDES would run another grid; check its models, or use `engine: fast`"
    )
