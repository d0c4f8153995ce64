"""A grid whose load follows a day's curve, and the loadings at which detectors are trained."""

from contextlib import closing

import numpy as np
import pytest
from grids import grid
from support import samples

import gridbench
from gridbench.core.clock import to_ns
from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid import loadings
from gridbench.sim.plants.grid.cases.power_flow import power_flow
from gridbench.sim.plants.grid.state import OperatingPoint
from gridbench.sim.plants.registry import PLANTS

STILL = {"wander": 0, "noise": 0}
HILL = [0.6 + 0.05 * min(hour, 24 - hour) for hour in range(24)]  # 1.2 at noon


def emulation_of(name, **settings):
    return PLANTS[name].emulation.chosen(settings, {"plants": PLANTS}, PLANTS[name])


def readings(name, seconds, *events, is_hurried=False, **settings):
    simulation = emulation_of(name, **settings).simulate(np.random.default_rng(1), None, None)
    with closing(simulation):
        simulation.start(lambda: False)
        for event in events:
            simulation.schedule(PLANTS[name].events[event["event"]].model_validate(event), to_ns(event["at"]))
        if is_hurried:
            simulation.hurry()
            simulation.leave_undisturbed(10 * seconds)
        values = np.concatenate([simulation.step().values for _ in range(10 * seconds + 1)])
    return dict(zip(PLANTS[name].units, values.T, strict=True))


def bench_of(name, **settings):
    return {"sources": {"grid": {"kind": "modbus", "emulate": {"plant": name, **settings}}}}


@pytest.mark.parametrize(("name", "engine"), [("ieee39", "fast"), ("microgrid", "fast"), ("kundur", "andes")])
def test_at_each_hour_the_grid_is_at_the_power_flow_of_that_hours_load(name, engine):
    case = PLANTS[name].grid.case
    day = readings(name, 72, daily={"hourly": HILL, "length": 72, "start_hour": 3}, engine=engine, **STILL)
    for hour in range(25):
        flow = power_flow(case, HILL[(3 + hour) % 24])
        voltages_pu = [day[f"bus{bus}_voltage"][30 * hour] for bus in case.rows]
        powers_pu = [day[f"{generator}_p"][30 * hour] / case.base_mva for generator in case.generator_names]
        assert voltages_pu == pytest.approx(np.abs(flow.voltage_pu), abs=0.005)
        assert powers_pu == pytest.approx(flow.generated_pu.real, abs=0.01 * flow.generated_pu.real.max())
    assert day[f"bus{case.load_buses[0]}_frequency"] == pytest.approx(
        case.nominal_hz, abs=0.15 if engine == "andes" else 0.02
    )


def test_a_machine_that_comes_back_takes_up_the_dispatch_of_that_hour():
    trip = {"at": 2, "for": 20, "event": "generator_trip", "bus": 32}
    daily = {"hourly": [0.6, 0.6, 0.7, 0.8, *[0.9] * 20], "length": 120}
    day = readings("ieee39", 70, trip, daily=daily, **STILL)
    assert day["gen32_p"][[0, 100, 700]] == pytest.approx([0.6 * 650, 0, 0.9 * 650], abs=2)


def test_a_day_in_stretches_is_the_day_sample_by_sample():
    fault = {"at": 12.34, "for": 3, "event": "corridor_fault", "corridor": "1-2"}
    daily = {"length": "1h", "start_hour": 6}
    slow, hurried = (readings("ninebus", 40, fault, is_hurried=flag, daily=daily) for flag in (False, True))
    assert np.array(list(hurried.values())) == pytest.approx(np.array(list(slow.values())), abs=1e-9)
    assert slow["p2"][-1] - slow["p2"][0] > 0.02


@pytest.mark.parametrize(
    ("bench", "drill", "multiple"),
    [
        ({"daily": True}, {}, 0.7),
        ({"daily": HILL}, {"loading": 0.9}, 0.54),
        ({}, {"daily": {"hourly": HILL, "start_hour": 10.5}}, 1.125),
        ({"daily": True}, {"daily": False}, 1),
    ],
)
def test_a_bench_and_a_drill_set_the_day_and_its_run_replays(play, bench, drill, multiple):
    bench = bench_of("kundur", **STILL) | {"plants": {"kundur": bench}}
    run = play(bench=bench, duration=1, plants={"kundur": drill})["run"]
    assert samples(run).clean[0, list(PLANTS["kundur"].units).index("gen2_p")] == pytest.approx(700 * multiple, abs=0.1)
    assert gridbench.replay(run, report=False)["passed"]


@pytest.mark.parametrize(
    ("daily", "loading", "message"),
    [
        ([1] * 23, 1, "daily.hourly: give 24 values, one for each hour from midnight on, and not 23"),
        ([70] * 24, 1, r"daily.hourly\[0\]: should be less than or equal to 3"),
        ({"length": "5s"}, 1, "daily.length: a day must last at least 60 s"),
        ({"start_hour": 24}, 1, "daily.start_hour: should be less than 24"),
        ("typical", 1, "daily: give `true`, a list of 24 hourly values"),
        (HILL, 1.25, "plants.kundur.daily: at 12:00, .* does not converge at a loading of 1.5"),
    ],
)
def test_a_day_that_cannot_be_played_is_refused(play, daily, loading, message):
    with pytest.raises(BadInput, match=message):
        play(bench=bench_of("kundur", daily=daily), plants={"kundur": {"loading": loading}})


def test_training_runs_reach_both_ends_of_a_day_and_of_the_benchs_own_curve():
    def loadings_met(**settings):
        runs = emulation_of("kundur", **STILL, **settings).labelled_runs(np.random.default_rng(1), 3, 0.1)
        return sorted(runs.values[:, 0, runs.group.channel_names.index("gen2_p")] / 700)

    assert loadings_met(loading=0.8) == pytest.approx([0.48, 0.74, 1])
    assert loadings_met(daily=[0.4, *[1] * 23])[::2] == pytest.approx([0.4, 1.25])


def test_the_loadings_end_where_the_case_has_no_solution():
    highest = emulation_of("kundur", loading=1.2).loadings[-1]
    power_flow(PLANTS["kundur"].grid.case, highest)
    with pytest.raises(BadInput, match="does not converge"):
        power_flow(PLANTS["kundur"].grid.case, highest + 1.2 * loadings.STEP)


def test_the_loadings_end_where_an_inverter_would_trip_with_no_event(tmp_path):
    (tmp_path / "island.yaml").write_text(
        "frequency_hz: 50\nbase_mva: 1\nbuses: {1: 11, 2: 11}\nlines: [{from: 1, to: 2, x: 0.01}]\n"
        "loads: [{bus: 2, mw: 1.3, mvar: 0}]\ninverters: [{bus: 1, mva: 1, slack: true, kind: grid_forming}]\n"
    )
    found = loadings.workable_loadings(grid(tmp_path / "island.yaml").grid, OperatingPoint())
    assert found[0] == 0.6
    assert 1.02 < found[-1] < 1.22  # it trips at 1.5 MVA, and its load moves by up to 10%
