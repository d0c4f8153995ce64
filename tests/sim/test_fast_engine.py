"""The fast engine on large grids, and on machines that no reader should have let through."""

from dataclasses import replace

import numpy as np
import pytest
from grids import Trace, grid
from large_grids import tangle, write_grid

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.cases.case import Governor
from gridbench.sim.plants.grid.engines import solvers
from gridbench.sim.plants.grid.engines.sparse import SparseNetwork
from gridbench.sim.plants.grid.simulation import Ambient, GridSimulation
from gridbench.sim.plants.grid.state import Grid, OperatingPoint


@pytest.mark.parametrize("case", ["ieee39", "microgrid", "several at a bus"])
def test_the_sparse_network_gives_the_readings_of_the_reduced_one(monkeypatch, case):
    plant = grid(*write_grid("several", 6, 18, tangle)) if case == "several at a bus" else grid(case)
    reduced = plant.labelled_runs(np.random.default_rng(3), 6, 15)
    monkeypatch.setattr(solvers, "MOST_REDUCED_BUSES", 0)
    sparse = plant.labelled_runs(np.random.default_rng(3), 6, 15)
    assert len(np.unique(reduced.truth)) > 2
    np.testing.assert_allclose(sparse.values, reduced.values, atol=1e-6)


def test_a_large_grid_follows_andes_through_an_island_that_dies():
    raw, _ = write_grid("large", 150, 50)
    plant = grid(raw)  # with typical machines, which are classical in both engines
    events = [
        {"at": 0.2, "for": 0.5, "event": "island", "buses": [2, 3]},
        {"at": 1, "event": "generator_trip", "bus": 76},
    ]
    fast, andes = (Trace(plant, 2, *events, engine=engine) for engine in ("fast", "andes"))
    assert solvers.network_for(plant.grid) is SparseNetwork
    assert fast["bus2_voltage"][4] == 0
    assert fast[".*_voltage"] == pytest.approx(andes[".*_voltage"], abs=0.001)
    assert fast.mean_hz == pytest.approx(andes.mean_hz, abs=0.001)


def kundur_with(rating_pu=9.0, **changes):
    """A simulation in which the machine at bus 2 is changed."""
    case = grid("kundur").grid.case
    first, second, *others = case.generators
    second = replace(second, rating_pu=rating_pu, machine=replace(second.machine, **changes))
    changed = Grid(replace(case, generators=(first, second, *others)))
    return GridSimulation(changed, [OperatingPoint()], Ambient(), np.random.default_rng(0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("changes", "causes"),
    [
        ({"inertia_s": 1e-9}, "inertia, reactance and rating"),
        ({"inertia_s": 0.0}, "inertia, reactance and rating"),
        ({"inertia_s": -4.0}, "inertia, reactance and rating"),
        ({"rating_pu": 1e-9}, "inertia, reactance and rating"),
        ({"impedance_pu": 1e-12j}, "inertia, reactance and rating"),
        ({"damping_pu": 1e8}, "inertia and damping"),
        ({"damping_pu": -1e8}, "inertia and damping"),
        ({"governor": Governor(damping_pu=1e300)}, "inertia and damping"),
        ({"governor": Governor(droop=1e-12)}, "inertia and governor"),
        ({"governor": Governor(lead_s=1e12)}, "inertia and governor"),
    ],
)
def test_a_machine_that_would_need_endless_steps_is_refused(changes, causes):
    with pytest.raises(BadInput, match=f"generator '1' at bus 2 would need steps shorter than 0.5 ms.*its {causes}"):
        kundur_with(**changes)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_hurried", [False, True])
def test_a_machine_that_runs_away_is_tripped_and_nothing_overflows(is_hurried):
    simulation = kundur_with(damping_pu=-10_000.0)
    if is_hurried:
        simulation.hurry()
    samples = [simulation.step() for _ in range(10)]
    assert any("a generator at bus 2" in notice.text for sample in samples for notice in sample.notices)
    assert np.nanmax(np.abs([sample.values for sample in samples])) < 1e5
