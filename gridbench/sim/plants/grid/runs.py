"""Labelled runs of a grid, for training and testing detectors."""

from collections.abc import Sequence

import numpy as np

from gridbench.core.arrays import Floats, Labels
from gridbench.core.clock import to_ns
from gridbench.core.progress import track
from gridbench.core.recording import Recording
from gridbench.core.streams import Group
from gridbench.sim.plants.description import Scenario
from gridbench.sim.plants.grid.loadings import NEARBY, batch_size, workable_loadings
from gridbench.sim.plants.grid.sensors import channels_of
from gridbench.sim.plants.grid.simulation import RATE_HZ, Ambient, GridSimulation
from gridbench.sim.plants.grid.state import Grid, OperatingPoint

INERTIAS = (0.8, 1.2)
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


def nearby_runs(grid: Grid, scenario: Scenario, rng: np.random.Generator, count: int, duration_s: float) -> Recording:
    """Runs near the case's own operating point, on which a detector can be measured whatever it was trained on."""
    points = varied_points(workable_loadings(grid, OperatingPoint(), NEARBY), 1.0, rng, count)
    return runs_at(grid, scenario, points, Ambient(), rng, duration_s)


def runs_at(
    grid: Grid,
    scenario: Scenario,
    points: Sequence[OperatingPoint],
    ambient: Ambient,
    rng: np.random.Generator,
    duration_s: float,
) -> Recording:
    """One stream for each operating point. They are made by the fast engine."""
    count = len(points)
    size = min(BATCH_WITH_LINE_ERRORS, batch_size(grid)) if ambient.line_error else batch_size(grid)
    group = Group("the plant", channels_of(grid), RATE_HZ)
    values = np.zeros((count, round(duration_s * RATE_HZ), len(group.channels)))
    truth = np.zeros(values.shape[:2], object)
    for first in track(range(0, count, size), "Simulating"):
        batch = slice(first, first + size)
        simulation = GridSimulation(grid, points[batch], ambient, rng)
        simulation.scatter_loads()
        values[batch], truth[batch] = played(simulation, scenario, rng, duration_s)
    return Recording.evenly_spaced(group, values, truth)


def varied_points(
    loadings: Sequence[float], inertia: float, rng: np.random.Generator, count: int
) -> list[OperatingPoint]:
    """The loadings are spread evenly over the runs, so that even a few runs reach both ends."""
    places = rng.permutation(np.linspace(0, len(loadings) - 1, count).round().astype(int))
    return [OperatingPoint(loadings[place], inertia * rng.uniform(*INERTIAS)) for place in places]
