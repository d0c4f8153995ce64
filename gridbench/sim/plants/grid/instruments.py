"""A grid's PMUs and FDRs as streams of their own, one for each bus, in volts and amperes."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.streams import Channel, sensor_of
from gridbench.sim.plants.description import Instruments, channels_of
from gridbench.sim.plants.grid import sensors
from gridbench.sim.plants.grid.cases.case import Case
from gridbench.sim.plants.grid.state import Grid

AT_A_BUS = channels_of({"frequency": "Hz", "voltage": "V", "angle": "rad"})
MAINS_VOLTS = {50: 230, 60: 120}
LARGEST_ID = 65_534


def unit_ids(case: Case) -> dict[int, int]:
    """By its bus's number, the ID of each PMU: that number, unless one is too large for a frame."""
    if max(case.rows) <= LARGEST_ID:
        return {number: number for number in case.rows}
    return {number: row + 1 for number, row in case.rows.items()}


def base_volts(case: Case, bus: int) -> float:
    """What 1 pu is at a bus, from a phase to neutral."""
    return 1000 * case.buses[case.rows[bus]].base_kv / math.sqrt(3)


def base_amperes(case: Case, bus: int) -> float:
    return 1000 * case.base_mva / (math.sqrt(3) * case.buses[case.rows[bus]].base_kv)


def at_buses(grid: Grid, numbers: Sequence[int], is_at_a_wall_socket: bool) -> Instruments:
    """An instrument for each of these buses. One at a wall socket sees no branch."""
    case = grid.case
    places = {channel.name: place for place, channel in enumerate(sensors.channels_of(grid))}
    currents = {} if is_at_a_wall_socket else _currents_by_sensor(grid)
    further = [tuple(currents.get(f"bus{number}", ())) for number in numbers]
    shape = len(numbers), len(AT_A_BUS) + max(map(len, further))
    columns, factors, is_angle = np.zeros(shape, int), np.full(shape, np.nan), np.zeros(shape, bool)
    for row, number in enumerate(numbers):
        volts = MAINS_VOLTS[round(case.nominal_hz)] if is_at_a_wall_socket else base_volts(case, number)
        for_one_pu = {"V": volts, "A": base_amperes(case, number)}
        for place, channel in enumerate(AT_A_BUS + further[row]):
            columns[row, place] = places[f"bus{number}_{channel.name}"]
            factors[row, place] = for_one_pu.get(channel.unit, 1)
            is_angle[row, place] = channel.is_phase_angle

    def read_series(values: Floats) -> Floats:
        readings = values[..., columns] * factors
        return np.mod(readings, math.tau, out=readings, where=is_angle)

    ids = unit_ids(case)
    return Instruments([ids[number] for number in numbers], lambda values: read_series(values[0]), read_series, further)


def _currents_by_sensor(grid: Grid) -> dict[str, list[Channel]]:
    """The plant's bus16_current_to17 in pu is, to the sensor bus16, current_to17 in A."""
    currents = defaultdict(list)
    for channel in sensors.channels_of(grid):
        sensor = sensor_of(channel.name)
        name = channel.name.removeprefix(f"{sensor}_")
        if name.startswith("current_"):
            currents[sensor].append(Channel(name, "rad" if channel.is_phase_angle else "A"))
    return currents
