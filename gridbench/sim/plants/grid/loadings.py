"""The loadings at which a grid can run, and so can teach a detector."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile

import numpy as np

from gridbench.core.errors import BadInput
from gridbench.core.labels import NORMAL
from gridbench.sim.plants.grid.cases.plausible import check_machines
from gridbench.sim.plants.grid.cases.power_flow import power_flow
from gridbench.sim.plants.grid.engines.solvers import network_for
from gridbench.sim.plants.grid.simulation import RATE_HZ, Ambient, GridSimulation
from gridbench.sim.plants.grid.state import Grid, OperatingPoint

# The least and the most, as multiples of the bench's own loading.
OVER_A_DAY, NEARBY = (0.6, 1.25), (0.9, 1.1)
STEP = 0.0125
TRIAL_S = 15
LINE_ERROR_MARGIN = 3  # standard deviations; weaker lines carry less, in about that proportion
BATCH_BYTES, LARGEST_BATCH = 50_000_000, 128


def batch_size(grid: Grid) -> int:
    """How many trajectories are simulated at once."""
    return min(LARGEST_BATCH, 1 + BATCH_BYTES // network_for(grid).bytes_for_each(grid))


@lru_cache(maxsize=8)
def workable_loadings(
    grid: Grid, own: OperatingPoint, span: tuple[float, float] = OVER_A_DAY, line_error: float = 0.0
) -> tuple[float, ...]:
    """In rising order: the grid's own loading, and those on each side of it as far as the case solves and rides."""
    margin = 1 + LINE_ERROR_MARGIN * line_error
    lower, higher = (list(_steps(own.loading, end)) for end in span)
    lower = list(takewhile(lambda loading: solves(grid, loading), lower))
    higher = list(takewhile(lambda loading: solves(grid, loading) and solves(grid, margin * loading), higher))
    is_ridden = set(_ridden(grid, [own._replace(loading=loading) for loading in lower + higher])).__contains__
    return tuple(sorted([own.loading, *takewhile(is_ridden, lower), *takewhile(is_ridden, higher)]))


def _steps(own: float, end: float) -> Iterator[float]:
    """From the first step beyond the grid's own loading to `end` times that loading."""
    for multiple in np.linspace(1, end, 1 + round(abs(end - 1) / STEP))[1:].tolist():
        yield round(own * multiple, 6)


def solves(grid: Grid, loading: float) -> bool:
    try:
        check_machines(grid.case, power_flow(grid.case, loading))
    except BadInput:
        return False
    return True


def _ridden(grid: Grid, points: Sequence[OperatingPoint]) -> Iterator[float]:
    """The loadings at which the loads' everyday changes trip no machine. Events may still trip one."""
    size = batch_size(grid)
    for first in range(0, len(points), size):
        batch = points[first : first + size]
        simulation = GridSimulation(grid, batch, Ambient(), np.random.default_rng(0))
        simulation.scatter_loads()
        labels = np.array([simulation.step().label for _ in range(round(TRIAL_S * RATE_HZ))])
        is_calm = (labels == NORMAL).all(axis=0)
        yield from (point.loading for point, calm in zip(batch, is_calm, strict=True) if calm)
