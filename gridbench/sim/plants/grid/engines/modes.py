"""The frequencies at which a grid's machines swing against each other, in the fast engine."""

import math
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Complex
from gridbench.sim.plants.grid.engines.fast import FastEngine
from gridbench.sim.plants.grid.loads import admittance_of
from gridbench.sim.plants.grid.state import Grid, OperatingPoint, Rest

NUDGE = 1e-6
GROWING_PER_S = 1e-3


class Mode(NamedTuple):
    frequency_hz: float
    damping: float  # as a share of the critical


def eigenvalues(grid: Grid, point: OperatingPoint) -> Complex:
    rest = Rest.at(grid, [point])
    engine = FastEngine(grid, rest, 1.0)
    engine.set_draws(admittance_of(rest.drawn_pu, np.abs(rest.voltage_pu[:, grid.draw_rows])), slice(None))
    nudges = NUDGE * np.eye(engine.state.size).reshape(-1, *engine.state.shape)
    changes = [(engine.slope(engine.state + nudge) - engine.slope(engine.state - nudge)).ravel() for nudge in nudges]
    return np.linalg.eigvals(np.array(changes) / (2 * NUDGE)).astype(complex)


def swing_modes(grid: Grid, roots: Complex, islands: int) -> list[Mode]:
    """Slowest first. An island has one for each machine but one, and any slower ones are its governors'."""
    swinging = sorted((root for root in roots.tolist() if root.imag > NUDGE), key=lambda root: -root.imag)
    fastest = swinging[: len(grid.machines) - islands]
    return [Mode(root.imag / math.tau, -root.real / abs(root)) for root in reversed(fastest)]


def is_unstable(roots: Complex) -> bool:
    return bool(roots.real.max() > GROWING_PER_S)
