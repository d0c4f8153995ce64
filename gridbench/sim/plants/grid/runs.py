"""Labelled runs of a grid, for training and testing detectors."""

from collections.abc import Iterator

import numpy as np

from gridbench.core.arrays import Floats, Labels
from gridbench.core.clock import to_ns
from gridbench.core.errors import BadInput
from gridbench.core.progress import track
from gridbench.core.recording import Recording
from gridbench.core.streams import Group
from gridbench.sim.plants.description import Scenario
from gridbench.sim.plants.grid.cases.power_flow import power_flow
from gridbench.sim.plants.grid.engines.solvers import network_for
from gridbench.sim.plants.grid.sensors import channels_of
from gridbench.sim.plants.grid.simulation import RATE_HZ, Ambient, GridSimulation
from gridbench.sim.plants.grid.state import Grid, OperatingPoint

LOADINGS = np.linspace(0.9, 1.1, 21)  # as multiples of the bench's own
INERTIAS = (0.8, 1.2)
BATCH_BYTES, LARGEST_BATCH = 50_000_000, 128
BATCH_WITH_LINE_ERRORS = 16  # the runs of one batch have the same lines


def played(
    simulation: GridSimulation, scenario: Scenario, rng: np.random.Generator, duration_s: float
) -> tuple[Floats, Labels]:
    """The readings and the labels of each trajectory, under its own events."""
    for trajectory in range(len(simulation.rest)):
        for event in scenario(rng, duration_s):
            simulation.schedule(event, to_ns(event.at_s), trajectory)
    samples = [simulation.step() for _ in range(round(duration_s * RATE_HZ))]
    return np.stack([one.values for one in samples], axis=1), np.stack([one.label for one in samples], axis=1)


def varied_runs(
    grid: Grid,
    scenario: Scenario,
    around: OperatingPoint,
    ambient: Ambient,
    rng: np.random.Generator,
    count: int,
    duration_s: float,
) -> Recording:
    """One stream for each run, and each at its own operating point. They are made by the fast engine."""
    points = varied_points(grid, around, rng, count)
    size = min(
        BATCH_WITH_LINE_ERRORS if ambient.line_error else LARGEST_BATCH,
        1 + BATCH_BYTES // network_for(grid).bytes_for_each(grid),
    )
    group = Group("the plant", channels_of(grid), RATE_HZ)
    values = np.zeros((count, round(duration_s * RATE_HZ), len(group.channels)))
    truth = np.zeros(values.shape[:2], object)
    for first in track(range(0, count, size), "Simulating"):
        batch = slice(first, first + size)
        simulation = GridSimulation(grid, points[batch], ambient, rng)
        simulation.scatter_loads()
        values[batch], truth[batch] = played(simulation, scenario, rng, duration_s)
    return Recording.evenly_spaced(group, values, truth)


def varied_points(grid: Grid, around: OperatingPoint, rng: np.random.Generator, count: int) -> list[OperatingPoint]:
    loadings = rng.choice(list(_solvable(grid, around.loading)), count).tolist()
    return [OperatingPoint(loading, around.inertia * rng.uniform(*INERTIAS)) for loading in loadings]


def _solvable(grid: Grid, usual: float) -> Iterator[float]:
    for loading in (usual * LOADINGS).tolist():
        try:
            power_flow(grid.case, loading)
        except BadInput:
            continue
        yield loading
