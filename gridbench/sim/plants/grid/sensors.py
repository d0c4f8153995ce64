"""A PMU at every bus, and a meter at every generator."""

import math

import numpy as np

from gridbench.core.arrays import Complex, Floats
from gridbench.core.streams import Channel
from gridbench.sim.plants.grid.cases.case import Case
from gridbench.sim.plants.grid.engines.engine import Buses
from gridbench.sim.plants.grid.state import Grid

BUS_UNITS = {"voltage": "pu", "angle": "rad", "frequency": "Hz"}
GENERATOR_UNITS = {"speed": "Hz", "p": "MW", "q": "Mvar"}
VOLTAGE_NOISE_PU, ANGLE_NOISE_RAD, FREQUENCY_NOISE_HZ = 0.0005, 0.0005, 0.001
POWER_NOISE = 0.0005  # of the generator's rating
LEAST_VOLTAGE_PU = 0.1  # below this, a PMU finds no angle and no frequency


def channels_of(case: Case) -> tuple[Channel, ...]:
    of_buses = (Channel(f"bus{bus.number}_{name}", unit) for bus in case.buses for name, unit in BUS_UNITS.items())
    of_generators = (
        Channel(f"{generator}_{name}", unit)
        for generator in case.generator_names
        for name, unit in GENERATOR_UNITS.items()
    )
    return (*of_buses, *of_generators)


class Sensors:
    def __init__(self, grid: Grid, noise: float) -> None:
        """`noise` is a multiple of the usual."""
        self._case = grid.case
        of_buses = np.tile([VOLTAGE_NOISE_PU, ANGLE_NOISE_RAD, FREQUENCY_NOISE_HZ], (len(grid.case.buses), 1))
        power_mw = POWER_NOISE * grid.generator_rating_pu * grid.case.base_mva
        of_generators = np.stack([np.full_like(power_mw, FREQUENCY_NOISE_HZ), power_mw, power_mw], axis=1)
        self._noise = noise * np.vstack([of_buses, of_generators])
        self.count = self._noise.size

    def read(self, buses: Buses, slip_rad_s: Floats, power_pu: Complex, errors: Floats) -> Floats:
        """Given each generator's speed, which is NaN if it is not running, its power, and standard normal errors."""
        case = self._case
        size_pu = np.abs(buses.voltage_pu)
        of_buses = np.stack([size_pu, np.angle(buses.voltage_pu), case.nominal_hz + buses.slip_rad_s / math.tau], -1)
        of_buses[size_pu < LEAST_VOLTAGE_PU, 1:] = np.nan
        power_mva = power_pu * case.base_mva
        of_generators = np.stack([case.nominal_hz + slip_rad_s / math.tau, power_mva.real, power_mva.imag], -1)
        readings = np.concatenate([of_buses, of_generators], axis=1)
        readings += self._noise * errors.reshape(readings.shape)
        at_buses = readings[:, : len(case.buses)]
        at_buses[..., 0] = np.abs(at_buses[..., 0])
        at_buses[..., 1] = (at_buses[..., 1] + math.pi) % math.tau - math.pi
        return readings.reshape(len(readings), -1)
