"""A PMU at every bus, and a meter at every generator."""

import math
from collections.abc import Sequence

import numpy as np

from gridbench.core.arrays import Complex, Floats
from gridbench.core.streams import Channel
from gridbench.sim.plants.grid.cases.network import BranchEnds
from gridbench.sim.plants.grid.engines.engine import Buses
from gridbench.sim.plants.grid.state import Grid

BUS_UNITS = {"voltage": "pu", "angle": "rad", "frequency": "Hz"}
GENERATOR_UNITS = {"speed": "Hz", "p": "MW", "q": "Mvar"}
VOLTAGE_NOISE_PU, ANGLE_NOISE_RAD, FREQUENCY_NOISE_HZ = 0.0005, 0.0005, 0.001
CURRENT_NOISE_PU = 0.002  # along the phasor, and across it
POWER_NOISE = 0.0005  # of the generator's rating
LEAST_VOLTAGE_PU = 0.1  # below this, a PMU finds no angle and no frequency


def channels_of(grid: Grid) -> tuple[Channel, ...]:
    """The currents come last, so that the other channels have the same registers with them and without."""
    case = grid.case
    of_buses = (Channel(f"bus{bus.number}_{name}", unit) for bus in case.buses for name, unit in BUS_UNITS.items())
    of_generators = (
        Channel(f"{generator}_{name}", unit)
        for generator in case.generator_names
        for name, unit in GENERATOR_UNITS.items()
    )
    currents = BranchEnds.of(case).names if grid.has_currents else ()
    of_branches = (channel for name in currents for channel in (Channel(name, "pu"), Channel(f"{name}_angle", "rad")))
    return (*of_buses, *of_generators, *of_branches)


class Sensors:
    """Arrays have a row for each trajectory."""

    def __init__(
        self, grid: Grid, trajectories: int, noise: float, instrument_error: float, rng: np.random.Generator
    ) -> None:
        """`noise` is a multiple of the usual."""
        self._case = case = grid.case
        of_buses = np.tile([VOLTAGE_NOISE_PU, ANGLE_NOISE_RAD, FREQUENCY_NOISE_HZ], (len(case.buses), 1))
        power_mw = POWER_NOISE * grid.generator_rating_pu * case.base_mva
        of_generators = np.stack([np.full_like(power_mw, FREQUENCY_NOISE_HZ), power_mw, power_mw], axis=1)
        self._noise = noise * np.vstack([of_buses, of_generators])
        self._current_noise_pu = noise * CURRENT_NOISE_PU
        self._ends = BranchEnds.of(case) if grid.has_currents else None
        ends = len(self._ends.names) if self._ends else 0
        self._is_closed = np.ones((trajectories, ends), bool)
        self.count = self._noise.size + 2 * ends
        self._voltage_gains, self._power_gains, self._current_gains = (
            _gains((trajectories, count), instrument_error, rng)
            for count in (len(case.buses), len(case.generators), ends)
        )

    def switch(self, trajectory: int, open_branches: Sequence[int]) -> None:
        if self._ends:
            self._is_closed[trajectory] = ~np.isin(self._ends.branches, open_branches)

    def read(self, buses: Buses, slip_rad_s: Floats, power_pu: Complex, errors: Floats) -> Floats:
        """Given each generator's speed, which is NaN if it is not running, its power, and standard normal errors."""
        case = self._case
        voltage_pu = buses.voltage_pu * self._voltage_gains
        size_pu = np.abs(voltage_pu)
        of_buses = np.stack([size_pu, np.angle(voltage_pu), case.nominal_hz + buses.slip_rad_s / math.tau], -1)
        of_buses[size_pu < LEAST_VOLTAGE_PU, 1:] = np.nan
        power_mva = power_pu * case.base_mva * self._power_gains
        of_generators = np.stack([case.nominal_hz + slip_rad_s / math.tau, power_mva.real, power_mva.imag], -1)
        readings = np.concatenate([of_buses, of_generators], axis=1)
        readings += self._noise * errors[:, : self._noise.size].reshape(readings.shape)
        at_buses = readings[:, : len(case.buses)]
        at_buses[..., 0] = np.abs(at_buses[..., 0])
        at_buses[..., 1] = (at_buses[..., 1] + math.pi) % math.tau - math.pi
        readings = readings.reshape(len(readings), -1)
        if self._ends is None:
            return readings
        return np.hstack([readings, self._currents(self._ends, buses.voltage_pu, errors[:, self._noise.size :])])

    def _currents(self, ends: BranchEnds, voltage_pu: Complex, errors: Floats) -> Floats:
        """An open branch reads only noise, at any angle."""
        current_pu = np.where(self._is_closed, ends.currents_pu(voltage_pu), 0) * self._current_gains
        current_pu += self._current_noise_pu * (errors[:, ::2] + 1j * errors[:, 1::2])
        return np.stack([np.abs(current_pu), np.angle(current_pu)], axis=-1).reshape(len(current_pu), -1)


def _gains(shape: tuple[int, int], error: float, rng: np.random.Generator) -> Complex:
    """What each instrument multiplies its phasor by. Perfect ones take nothing from the random stream."""
    if not error:
        return np.ones((1, shape[1]), complex)
    return (1 + rng.normal(0, error, shape)) * np.exp(1j * rng.normal(0, error, shape))
