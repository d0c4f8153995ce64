"""The two engines, against each other, against ANDES by itself, and against sums done by hand."""

from pathlib import Path

import numpy as np
import psutil
import pytest
from grids import CASES, Trace, by_andes, classical_kundur, grid
from support import ROOT, write_yaml

from gridbench.sim.plants.grid.inspection import inspect_grid

KUNDUR = CASES / "kundur/kundur.raw"
TOWN = ROOT / "examples/grids/town.raw", ROOT / "examples/grids/town.dyr"
DROOP_GAINS_MW = np.array([1 / 0.05, 1.2 / 0.03, 0.6 / 0.04])  # the diesel set and the two batteries


def test_modes_agree_with_andes_on_the_same_classical_models():
    dyr = Path("classical.dyr")
    records = (f"{bus} 'GENCLS' 1 6.5 3 /\n{bus} 'TGOV1' 1 0.05 0.5 2 0 2.1 7 0 /\n" for bus in (1, 2, 3, 4))
    dyr.write_text("".join(records))
    ours = inspect_grid(grid(KUNDUR, dyr).grid)["modes_hz"]
    assert ours == pytest.approx(by_andes(KUNDUR, dyr)["modes_hz"], rel=0.0005)


@pytest.mark.parametrize(("case", "line"), [("ninebus", "5-7"), ("kundur", "7-8")])
def test_with_classical_models_both_engines_give_one_frequency_after_a_line_trip(case, line):
    event = {"at": 1, "event": "line_trip", "line": line}
    plant = classical_kundur(damping_pu=13) if case == "kundur" else grid(case)
    fast, detailed = (Trace(plant, 10, event, engine=engine) for engine in ("fast", "andes"))
    channels = ".*_(frequency|speed)"
    assert np.ptp(fast[channels]) > 0.04
    assert np.abs(fast[channels] - detailed[channels]).max() < 0.005


def test_the_detailed_engine_runs_the_files_exciters_and_says_what_it_swaps():
    event = {"at": 1, "event": "load_step", "bus": 40, "size": 0.3}
    fast, detailed = (Trace(grid(*TOWN), 15, event, engine=engine) for engine in ("fast", "andes"))
    assert detailed.values[5] == pytest.approx(fast.values[5], abs=1e-3)
    assert detailed["bus102_voltage"][-1] == pytest.approx(1.03, abs=0.003)
    assert fast["bus102_voltage"][-1] < 1.02
    assert detailed.notices == ["ANDES runs GENROU in place of GENSAL at bus 103"]
    assert not [child for child in psutil.Process().children() if "andes_process" in " ".join(child.cmdline())]


@pytest.mark.parametrize("engine", ["fast", "andes"])
def test_every_kind_of_event_comes_and_goes(engine):
    run = Trace(
        grid("kundur"),
        50,
        {"at": 1, "event": "bus_fault", "bus": 8, "trip": "9-8", "circuit": 2},
        {"at": 4, "event": "reclose", "line": "8-9", "circuit": 2},
        {"at": 8, "for": 2, "event": "generator_trip", "bus": 2},
        {"at": 16, "for": 3, "event": "island"},
        {"at": 24, "for": 1, "event": "island", "buses": [8]},
        engine=engine,
    )
    assert [one for one in run.spells if one != "normal"] == ["fault_8", "open_8-9", "tripped_2", *["islanded"] * 2]
    assert run["bus8_voltage"][10] < 0.3
    assert run["gen2_p"][90] == 0
    assert np.isnan(run["gen2_speed"][90])
    assert run["bus7_frequency"][185] > 60.2
    assert run["bus9_frequency"][185] < 59.8
    assert run["bus8_voltage"][245] == 0
    assert np.isnan(run["bus8_(angle|frequency)"][245]).all()
    assert run["gen._p"][-50:].mean(axis=0) == pytest.approx(run["gen._p"][0], abs=10)
    assert not run.notices


@pytest.mark.parametrize("engine", ["fast", "andes"])
def test_an_islanded_microgrid_follows_its_droops(engine):
    step = {"at": 15, "event": "load_step", "bus": 5, "size": 0.5}
    run = Trace(grid("microgrid"), 30, {"at": 1, "event": "island"}, step, engine=engine)
    imported_mw, frequency_hz, power_mw = run["gen1_p"][0], run["bus5_frequency"], run["gen[246]_p"]
    assert frequency_hz[149] == pytest.approx(60 * (1 - imported_mw / DROOP_GAINS_MW.sum()), abs=0.001)
    assert frequency_hz[300] == pytest.approx(60 * (1 - (imported_mw + 0.3) / DROOP_GAINS_MW.sum()), abs=0.001)
    assert power_mw[300] - power_mw[149] == pytest.approx(0.3 * DROOP_GAINS_MW / DROOP_GAINS_MW.sum(), rel=0.01)
    assert run["gen1_p"][300] == pytest.approx(0, abs=1e-3)
    assert run["gen7_p"][300] == pytest.approx(0.5, abs=1e-3)


def test_inertia_and_loading_move_the_operating_point():
    def first_slope(*point):
        run = Trace(grid("ieee39"), 0.2, {"at": 0, "event": "generator_trip", "bus": 32}, point=point)
        return run.mean_hz[1] - 60

    assert first_slope(1, 0.5) == pytest.approx(2 * first_slope(), rel=0.1)
    assert Trace(grid("ieee39"), 0.1, point=(1.1, 1))["gen32_p"][0] == pytest.approx(715)


@pytest.mark.parametrize("engine", ["fast", "andes"])
def test_a_machine_that_loses_step_is_tripped_and_comes_back(engine):
    run = Trace(grid(*TOWN), 30, {"at": 1, "for": 0.6, "event": "bus_fault", "bus": 103}, engine=engine)
    assert "a generator at bus 103 lost step, and its protection has tripped it" in run.notices
    assert run.spells[:2] == ["normal", "fault_103"]
    assert run.spells[-2:] == ["tripped_103", "normal"]
    assert np.nanmax(np.abs(run[".*_speed"] - 50)) < 6
    assert run["gen103_p"][50] == 0
    assert run["gen103_p"][-1] == pytest.approx(65, abs=2)


@pytest.mark.parametrize("engine", ["fast", "andes"])
def test_a_long_fault_that_speeds_all_machines_up_together_trips_none(engine):
    run = Trace(grid(*TOWN), 30, {"at": 1, "for": 0.8, "event": "bus_fault", "bus": 102}, engine=engine)
    turned_deg = 360 * 0.1 * np.cumsum(run[".*_speed"] - 50, axis=0)
    assert np.ptp(turned_deg, axis=1).max() < 120  # a machine loses step past 180
    assert run.spells == ["normal", "fault_102", "normal"]
    assert run["gen102_p"][-1] == pytest.approx(90, abs=2)


@pytest.mark.parametrize("engine", ["fast", "andes"])
def test_an_island_that_collapses_is_dead_until_it_is_joined_again(engine):
    events = [{"at": 1, "for": 9, "event": "island"}, {"at": 1, "for": 9, "event": "generator_trip", "bus": 2}]
    overload = {"at": 1, "for": 9, "event": "load_step", "bus": 3, "size": 2}
    run = Trace(grid("microgrid"), 30, *events, overload, engine=engine)
    assert "the island of buses 2, 3, 4, 5, 6, 7, 8 has collapsed, and has no voltage" in run.notices
    assert run["bus[2-8]_voltage|gen._p"][95] == pytest.approx(0, abs=1e-4)
    assert np.isnan(run["bus[2-8]_(angle|frequency)|gen[2467]_speed"][95]).all()
    assert run[".*_(voltage|p|speed)"][-1] == pytest.approx(run[".*_(voltage|p|speed)"][0], abs=0.02)


def test_a_machine_alone_with_its_load_follows_the_swing_equation():
    machine = {"bus": 1, "slack": True, "mva": 200, "inertia_s": 5, "reactance": 1e-4, "damping": 0}
    machine["governor"] = {"valve_s": 1000}
    case = {"frequency_hz": 50, "buses": {1: 20}, "loads": [{"bus": 1, "mw": 100}], "machines": [machine]}
    run = Trace(grid(write_yaml(Path("one.yaml"), case)), 1, {"at": 0, "event": "load_step", "bus": 1, "size": 0.2})
    assert run["bus1_frequency"][10] == pytest.approx(50 * (1 - 0.1 / (2 * 5)), abs=1e-3)
