"""What the loads and the grid-following inverters draw as time goes on."""

import math
from collections.abc import Callable

import numpy as np

from gridbench.core.arrays import Complex, Floats, Ints
from gridbench.sim.plants.grid.state import Grid, Rest

WANDER, WANDER_S = 0.01, 20.0
STEP, STEP_EVERY_S = 0.10, 20.0  # somewhere on the grid
LEAST_SIZE = 0.01
RECOVERY_S = 0.2  # of one that holds its power, after a change of its voltage
RIDES_THROUGH_BELOW_PU = 0.8  # it then keeps its admittance


def admittance_of(power_pu: Complex, voltage_pu: Floats) -> Complex:
    return power_pu.conj() / voltage_pu**2


class Loads:
    def __init__(self, grid: Grid, rest: Rest, wander: float, rng: np.random.Generator, period_s: float) -> None:
        """`wander` is a multiple of the usual random changes."""
        self._rest, self._amount, self._rng, self._period_s = rest, wander, rng, period_s
        self._rows = grid.draw_rows
        shape = rest.drawn_pu.shape
        self._wander = rng.normal(0, WANDER, shape)
        self._level = np.zeros(shape)
        self.commanded = np.zeros(shape)  # as shares of their sizes at rest
        self.is_drawing = np.ones(shape, bool)
        self._felt_pu = np.abs(rest.voltage_pu[:, self._rows])
        self._holds_power = (np.arange(shape[1]) >= len(grid.load_rows)) | grid.case.loads_hold_power
        self.follows_voltage = bool(self._holds_power.any())
        self.wanders = wander > 0

    def admittance_pu(self, trajectories: Ints | slice) -> Complex:
        size = np.maximum(1 + self._amount * (self._wander + self._level) + self.commanded, LEAST_SIZE)
        drawn_pu = np.where(self.is_drawing, size * self._rest.drawn_pu, 0)
        return admittance_of(drawn_pu[trajectories], self._felt_pu[trajectories])

    def redispatch(self, rest: Rest) -> None:
        """Take the sizes of another equilibrium."""
        self._rest = rest
        self._felt_pu = np.where(self._holds_power, self._felt_pu, np.abs(rest.voltage_pu[:, self._rows]))

    def wander(self) -> None:
        shape = self._level.shape
        draws = max(len(self._rows), 1)
        keep = math.exp(-self._period_s / WANDER_S)
        self._wander = keep * self._wander + self._rng.normal(0, WANDER * math.sqrt(1 - keep**2), shape)
        steps = self._rng.random(shape) < self._period_s / STEP_EVERY_S / draws
        if np.count_nonzero(steps):  # a step is at most 10%, and so is the distance from nominal
            moved = self._level + self._rng.uniform(-STEP, STEP, shape)
            self._level = np.where(steps, np.clip(moved, -STEP, STEP), self._level)

    def wander_through(self, count: int, after_each: Callable[[], None]) -> None:
        """Take one trajectory through its next samples. The loads then have a row for each."""
        wanders, levels = [], []
        for _ in range(count):
            if self.wanders:
                self.wander()
            wanders.append(self._wander)
            levels.append(self._level)
            after_each()
        self._wander, self._level = np.concatenate(wanders), np.concatenate(levels)

    def keep_last_row(self) -> None:
        self._wander, self._level = self._wander[-1:], self._level[-1:]

    def scatter(self, share: float) -> None:
        """In this share of the trajectories, put the loads where an hour of their steps might have left them."""
        is_scattered = self._rng.random((len(self._level), 1)) < share
        self._level = np.where(is_scattered, self._rng.uniform(-STEP, STEP, self._level.shape), self._level)

    def follow(self, voltage_pu: Complex) -> None:
        """Given each bus's voltage."""
        own_pu = np.abs(voltage_pu[:, self._rows])
        recovered_pu = own_pu + (self._felt_pu - own_pu) * math.exp(-self._period_s / RECOVERY_S)
        self._felt_pu = np.where(self._holds_power & (own_pu > RIDES_THROUGH_BELOW_PU), recovered_pu, self._felt_pu)
