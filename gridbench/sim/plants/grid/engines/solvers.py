"""The choice between the two ways to solve a grid's network, which give the same answer."""

from gridbench.sim.plants.grid.engines.network import AdmittanceNetwork
from gridbench.sim.plants.grid.engines.reduction import ReducedNetwork
from gridbench.sim.plants.grid.state import Grid

# Reducing costs the cube of the draws and machines at each sample, and the cube of the buses at each switching.
MOST_REDUCED_SOURCES, MOST_REDUCED_BUSES = 120, 300


def network_for(grid: Grid) -> type[AdmittanceNetwork]:
    sources = len(grid.draw_rows) + len(grid.machine_rows)
    if sources <= MOST_REDUCED_SOURCES and len(grid.case.buses) <= MOST_REDUCED_BUSES:
        return ReducedNetwork
    from gridbench.sim.plants.grid.engines.sparse import SparseNetwork  # a small grid is spared loading SciPy

    return SparseNetwork
