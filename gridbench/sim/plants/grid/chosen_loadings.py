"""Labelled runs of a grid at loadings that the caller chooses, for a model that holds only at some."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from gridbench.core.errors import BadInput
from gridbench.core.progress import track
from gridbench.core.recording import Recording
from gridbench.sim.plants.description import PlantDescription
from gridbench.sim.plants.grid.cases.case import Case
from gridbench.sim.plants.grid.cases.plausible import check_machines
from gridbench.sim.plants.grid.cases.power_flow import power_flow
from gridbench.sim.plants.grid.runs import played
from gridbench.sim.plants.grid.simulation import GridSimulation
from gridbench.sim.plants.grid.state import OperatingPoint

CHANNELS_AT_ONCE, LEAST_BATCHES = 8000, 8  # the runs of one batch share any errors in their lines


def solvable(case: Case, loadings: Iterable[float]) -> Iterator[float]:
    for loading in loadings:
        try:
            check_machines(case, power_flow(case, loading))
        except BadInput:
            continue
        yield loading


def runs_from(
    start: Callable[[Sequence[OperatingPoint]], GridSimulation],
    plant: PlantDescription,
    points: Sequence[OperatingPoint],
    rng: np.random.Generator,
    duration_s: float,
) -> Recording:
    """One stream for each point. `start` makes the simulation of a batch of them."""
    assert plant.scenario is not None
    size = 1 + min(CHANNELS_AT_ONCE // len(plant.channels), max(15, len(points) // LEAST_BATCHES))
    batches = []
    for first in track(range(0, len(points), size), "Simulating"):
        simulation = start(points[first : first + size])
        simulation.scatter_loads()
        batches.append(played(simulation, plant.scenario, rng, duration_s))
    values, truth = map(np.concatenate, zip(*batches, strict=True))
    return Recording.evenly_spaced(plant.group(), values, truth)
