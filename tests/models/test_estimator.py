"""The detectors that are made from a grid's case."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from grids import CASES
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, cli, cli_json, verdicts, write_yaml

from gridbench import replay, run_drill
from gridbench.bench.files.bench_file import parse_bench
from gridbench.bench.files.for_models import model_for
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document
from gridbench.core.streams import sensor_channels
from gridbench.models.detectors.estimation.detectors import BadDataTest, Estimator
from gridbench.models.detectors.estimation.equations import Equations
from gridbench.models.detectors.estimation.fitting import LeastSquares
from gridbench.models.detectors.estimation.phasors import Phasors
from gridbench.models.detectors.estimation.settings import Tolerances
from gridbench.models.robustness.guard import Guard
from gridbench.sim.plants.grid.runs import played
from gridbench.sim.plants.grid.simulation import Ambient, GridSimulation
from gridbench.sim.plants.grid.state import OperatingPoint
from gridbench.sim.plants.registry import load_grid

ERRORS = {"line_error": 0.02, "instrument_error": 0.002}
EVENTS = [
    {"at": 1, "for": 1, "event": "line_trip", "line": "7-8"},
    {"at": 3.05, "for": 0.1, "event": "bus_fault", "bus": 9},
    {"at": 6, "for": 1, "event": "island"},
]


def sampled(plant, loading=1.0, runs=6, errors=ERRORS):
    rng = np.random.default_rng(29)
    simulation = GridSimulation(plant.grid, [OperatingPoint(loading)] * runs, Ambient(**errors), rng)
    values, truth = played(simulation, plant.scenario, rng, 30)
    return np.concatenate(values), np.concatenate(truth)


def windows_for(detector, plant, values):
    return values[:, None, [list(plant.units).index(name) for name in detector.card.channels]]


@pytest.fixture(scope="module")
def ieee39():
    plant = load_grid("grid", "ieee39", None, currents=True)[0]
    estimator = Estimator(plant.grid, plant.units, Tolerances())
    values, truth = sampled(plant)
    return plant, estimator, windows_for(estimator, plant, values), truth


def bench_with(*detectors, kind="modbus", plant=None, emulate=None, **entry):
    return {
        "plants": {"town": {"case": "kundur", "currents": True} | (plant or {})},
        "sources": {"grid": {"kind": kind, "emulate": {"plant": "town"} | (emulate or {})}},
        "detectors": {model: {"model": model, "source": "grid"} | entry for model in detectors},
    }


def test_every_fit_is_that_of_plain_least_squares():
    plant = load_grid("grid", "kundur", None, currents=True)[0]
    phasors = Phasors(plant.grid.case, plant.units)
    equations = Equations(plant.grid, phasors.measured, Tolerances(), "loads and generators")
    solver, matrix = LeastSquares(equations), equations.matrix().toarray()
    read_pu = phasors.read(sampled(plant, runs=1)[0][[40]])
    read_pu[0, [3, 17]] = np.nan
    hidden = np.random.default_rng(0).random((4, len(phasors))) < [[0], [0.1], [0.2], [0.4]]
    ((_, fits),) = solver.fits(read_pu, hidden)
    targets = np.zeros(len(matrix), complex)
    targets[: len(phasors)] = read_pu[0] / equations.spreads[: len(phasors)]
    for view, gone in enumerate(hidden | np.isnan(read_pu)):
        normal = set(range(equations.normal)) - set(np.flatnonzero(gone))
        squares, widths = [], []
        for rows in map(sorted, [normal, *(normal - {*one.removed} | {*one.added} for one in solver.hypotheses)]):
            fitted = matrix[rows] @ np.linalg.lstsq(matrix[rows], targets[rows])[0]
            squares.append(np.sum(np.abs(fitted - targets[rows]) ** 2))
            sizes = np.linalg.svd(matrix[rows], compute_uv=False)
            widths.append(2 * np.log(sizes).sum() + 2 * np.log(equations.spreads[rows]).sum())
        assert fits.residuals[0, view] == pytest.approx(squares, rel=1e-6)
        assert fits.log_widths[view] == pytest.approx(np.subtract(widths, widths[0]), abs=1e-5)


@pytest.mark.parametrize("loading", [0.65, 1.0, 1.15])
def test_it_names_events_untrained_though_lines_and_instruments_are_off(ieee39, loading):
    plant, estimator, _, _ = ieee39
    values, truth = sampled(plant, loading)
    said = np.array(estimator.card.classes)[estimator.probabilities(windows_for(estimator, plant, values)).argmax(1)]
    assert (truth != "normal").mean() > 0.25
    assert (said != truth).mean() <= 0.005


WILD = st.sampled_from([0.0, np.nan, np.inf, -np.inf, 1e30, -1e12, 1e5]) | st.floats(-20, 20)


@given(st.data())
def test_no_lie_of_one_sensor_changes_a_verdict_that_is_proved(ieee39, data):
    _, estimator, windows, truth = ieee39
    guarded = Guard().around(estimator)
    row = data.draw(st.sampled_from(np.flatnonzero(np.char.startswith(truth.astype(str), "open")).tolist()))
    honest = guarded.rule(windows[[row]])
    assert guarded.certified(windows[[row]], honest).all()
    liar = data.draw(st.sampled_from(list(sensor_channels(estimator.card.channels))))
    lied = windows[[row]].copy()
    lied[0, 0, liar] = data.draw(st.lists(WILD, min_size=int(liar.sum()), max_size=int(liar.sum())))
    assert estimator.card.classes[guarded.rule(lied).verdicts[0]] == truth[row]
    hiding_it = liar[None]
    before, after = (estimator.scores_without(one, hiding_it)[0, 0] for one in (windows[[row]], lied))
    assert after == pytest.approx(before, rel=1e-5, abs=1e-5)


def test_a_view_is_the_window_with_its_sensors_missing(ieee39):
    _, estimator, windows, _ = ieee39
    sensors = sensor_channels(estimator.card.channels)
    hidden = np.array([sensors[15] | sensors[16], sensors[29] | sensors[-1], sensors[-2]])
    at_once = estimator.scores_without(windows[::200], hidden)
    for view, channels in enumerate(hidden):
        missing = estimator.rough_scores(np.where(channels, np.nan, windows[::200]))
        assert at_once[:, view] == pytest.approx(missing, rel=1e-6, abs=1e-5)


def test_the_test_for_bad_data_is_quiet_through_events_and_sees_each_kind_of_phasor(ieee39):
    plant, _, windows, _ = ieee39
    test = BadDataTest(plant.grid, plant.units, Tolerances())
    assert (test.scores(windows[:, 0]) > 1).mean() < 0.002
    for channel, offset in {"bus16_voltage": 0.05, "bus4_angle": 0.05, "bus3_current_to4": 0.5, "gen32_p": 100}.items():
        biased = windows[:10, 0] + offset * (np.array(list(test.card.channels)) == channel)
        assert (test.scores(biased) > 1).all(), channel


@pytest.mark.parametrize("kind", ["modbus", "pmu"])
def test_a_drill_and_its_replays_give_the_same_verdicts(play, kind):
    bench = bench_with("estimator", "estimator-residual", kind=kind, plant=ERRORS)
    bench["detectors"]["estimator"] |= {"guard": {"liars": 1}, "tolerances": {"lines": 0.03}}
    lie = {"at": 0.5, "for": 2, "attack": "scale", "target": "grid/7" if kind == "pmu" else "grid.bus7", "factor": 0.5}
    summary = play(*EVENTS, lie, bench=bench, duration=8)
    scores = summary["detectors"]
    assert (scores["estimator"]["identified"], scores["estimator"]["false_alarms"]) == (3, 0)
    assert scores["estimator"]["misclassification"] == 0
    assert scores["estimator-residual"]["misclassification"] == 0
    again = replay(summary["run"], out=Path("again"), report=False)
    third = replay("again", out=Path("third"), report=False)
    assert not [remark for remark in again["remarks"] + third["remarks"] if "has changed" in remark]
    assert verdicts("third", "estimator").seen.tolist() == verdicts(summary["run"], "estimator").seen.tolist()


def test_it_is_tried_on_a_run_that_had_none_and_in_place_of_another(play):
    summary = play(*EVENTS, bench=bench_with(), duration=8)
    tried = replay(summary["run"], detectors=["estimator"], report=False)
    assert tried["detectors"]["estimator"]["identified"] == 3
    bench = parse_bench(Document(bench_with("estimator-residual"), "bench"))
    bench.change_detectors(["estimator-residual=estimator", "second=estimator"], [], may_add=True)
    assert {one["plant"] for one in bench.written()["detectors"].values()} == {"town"}
    assert {one.detector.card.name for one in bench.equipment.detectors.values()} == {"estimator"}


def test_it_says_what_its_sensors_cannot_tell_apart_and_is_right_about_that(play):
    bench = bench_with("estimator", plant={"case": "ieee39"}, emulate={"buses": [2, 6, 16, 29]})
    card = cli_json("inspect", "estimator", "--bench", write_yaml(Path("bench.yaml"), bench))
    doubtful = card["training"]["cannot_tell_apart"]
    assert "open_16-17" not in doubtful
    assert "normal" in doubtful["open_12-13"]
    trips = [{"at": at, "for": 1, "event": "line_trip", "line": line} for at, line in [(1, "16-17"), (4, "12-13")]]
    summary = play(*trips, bench=bench, duration=6)
    assert summary["detectors"]["estimator"]["identified"] == 1
    assert f"estimator: Its sensors cannot tell {len(doubtful)} of its 94 labels apart" in " ".join(summary["remarks"])


def test_it_serves_cases_of_other_forms_and_real_devices(play):
    for name in ("town.raw", "town.dyr"):
        shutil.copy(ROOT / "examples/grids" / name, name)
    for plant in [{"case": "town.raw", "dynamics": "town.dyr"}, {"case": str(CASES / "matpower/case14.m")}]:
        summary = play({"event": "random"}, bench=bench_with("estimator", kind="pmu", plant=plant), duration=20)
        assert summary["detectors"]["estimator"]["misclassification"] < 0.01
    bench = bench_with("estimator")
    bench["sources"] = {"grid": {"kind": "modbus", "url": "tcp://127.0.0.1:1502", "map": "town"}}
    assert (
        "bus7_current_to8" in parse_bench(Document(bench, "b")).equipment.detectors["estimator"].detector.card.channels
    )
    bench = bench_with("estimator", plant=None) | {
        "sources": {"grid": {"kind": "pmu", "url": "tcp://127.0.0.1:4712", "streams": [7, 9]}}
    }
    with pytest.raises(BadInput, match="say which with `plant`"):
        parse_bench(Document(bench, "b"))
    bench["detectors"]["estimator"]["plant"] = "town"
    assert parse_bench(Document(bench, "b")).equipment.detectors["estimator"].sensors == ["grid/7", "grid/9"]


@pytest.mark.parametrize(
    ("bench", "cause"),
    [
        (bench_with("estimator", emulate={"plant": "ninebus"}), "A plant with `case: ninebus` is that grid with a PMU"),
        (bench_with("estimator", emulate={"plant": "pressurizer"}), "unknown grid 'pressurizer'"),
        (
            bench_with("estimator") | {"detectors": {"d": {"model": "estimator", "source": "grid", "plant": "ieee39"}}},
            "other buses",
        ),
        (bench_with("estimator", kind="fdr"), "FDRs, which read wall sockets"),
        (bench_with("estimator", emulate={"channels": ["bus1_frequency"]}), "finds none among bus1_frequency"),
        (bench_with("estimator-residual", plant={"currents": False}, emulate={"buses": [7]}), "nothing to check"),
        (bench_with("estimator-residual", guard={"liars": 1}), "detects attacks"),
        (bench_with("disturbance", tolerances={"lines": 0.1}), "only for the models estimator and"),
    ],
)
def test_what_it_cannot_serve_is_refused_with_the_cause(bench, cause):
    with pytest.raises(BadInput, match=cause):
        parse_bench(Document(bench, "bench.yaml"))


SMALL = {
    "frequency_hz": 50,
    "buses": {3: 132, 7: 132, 12: 132, 40: 132},
    "lines": [
        {"from": first, "to": second, "r": 0.01, "x": x}
        for first, second, x in [
            (3, 7, 0.06),
            (3, 7, 0.07),
            (7, 12, 0.08),
            (12, 3, 0.15),
            (12, 40, 0.05),
            (40, 7, 0.09),
        ]
    ],
    "loads": [{"bus": 7, "mw": 70, "mvar": 20}, {"bus": 12, "mw": 55, "mvar": 15}],
    "machines": [
        {"bus": 3, "mw": 60, "mva": 220, "slack": True},
        {"bus": 40, "mw": 40, "mva": 70},
        {"bus": 40, "mw": 25, "mva": 45},
    ],
}


def wrong_verdicts(summary, detector):
    judged = verdicts(summary["run"], detector)
    return {(truth, said) for truth, said in zip(judged.truth, judged.clean, strict=True) if truth != said}


@pytest.mark.parametrize("kind", ["modbus", "pmu"])
def test_it_places_each_fault_in_a_grid_so_small_that_all_voltages_collapse(play, kind):
    faults = [
        {"at": 2 * place + 0.55, "for": 0.1, "event": "bus_fault", "bus": bus}
        for place, bus in enumerate(SMALL["buses"])
    ]
    bench = bench_with("estimator", kind=kind, plant={"case": str(write_yaml(Path("small.yaml"), SMALL))})
    summary = play(*faults, bench=bench, duration=8)
    assert summary["detectors"]["estimator"]["identified"] == 4
    assert not wrong_verdicts(summary, "estimator")


def test_it_sees_one_of_two_units_trip_and_both_circuits_open(play):
    steps = [{"at": 0.5, "for": 1, "event": "generator_trip", "bus": 40, "unit": 2}]
    steps += [{"at": 3, "for": 1, "event": "line_trip", "line": "3-7", "circuit": circuit} for circuit in (1, 2)]
    bench = bench_with("estimator", "estimator-residual", plant={"case": str(write_yaml(Path("small.yaml"), SMALL))})
    summary = play(*steps, bench=bench, duration=5)
    assert not wrong_verdicts(summary, "estimator")
    assert set(verdicts(summary["run"], "estimator-residual").clean) == {"normal"}


def test_a_replay_finds_the_case_of_a_moved_project_and_says_when_it_was_edited():
    Path("old/grids").mkdir(parents=True)
    bench = bench_with("estimator", plant={"case": str(write_yaml(Path("old/grids/small.yaml"), SMALL))})
    run_drill({"duration": 1}, bench=bench, out="old/runs/first", report=False)
    Path("old").rename("new")
    assert not replay("new/runs/first", report=False)["remarks"]
    write_yaml(Path("new/grids/small.yaml"), SMALL | {"lines": SMALL["lines"][1:]})
    remarks = replay("new/runs/first", detectors=["estimator-residual"], report=False)["remarks"]
    assert "The case of town has changed since the run" in " ".join(remarks)


def test_inspect_takes_one_of_several_estimators_by_its_name():
    bench = bench_with("estimator")
    bench["sources"]["few"] = {"kind": "pmu", "emulate": {"plant": "town", "buses": [7]}}
    bench["detectors"] = {name: {"model": "estimator", "source": name} for name in bench["sources"]}
    path = str(write_yaml(Path("bench.yaml"), bench))
    with pytest.raises(BadInput, match="give one by its name: grid, few"):
        model_for("estimator", path)
    assert "few/7.voltage" in cli_json("inspect", "few", "--bench", path)["channels"]


def test_without_a_bench_it_asks_for_one():
    assert "take --bench" in " ".join(cli("inspect", "estimator", code=2).stderr.split())


def test_with_no_sensor_hidden_its_short_cut_gives_the_scores_of_the_general_way():
    plant = load_grid("grid", "kundur", None, currents=True)[0]
    detector = Estimator(plant.grid, plant.units, Tolerances())
    windows = windows_for(detector, plant, sampled(plant, runs=1)[0])
    windows[::7, :, 3] = np.nan
    two_views = np.zeros((2, windows.shape[2]), bool)
    general = detector.scores_without(windows, two_views)[:, 0]
    np.testing.assert_allclose(detector.rough_scores(windows), general, rtol=1e-7, atol=1e-5)


def test_an_estimator_is_made_again_only_when_its_case_or_its_settings_change():
    def phasors(case="kundur", **settings):
        bench = {
            "plants": {"town": {"case": case, "currents": True}},
            "sources": {"grid": {"kind": "modbus", "emulate": {"plant": "town"}}},
            "detectors": {"physics": {"model": "estimator", "source": "grid", **settings}},
        }
        return parse_bench(Document(bench, "bench")).equipment.detectors["physics"].detector.phasors

    first = phasors()
    assert phasors() is first
    assert phasors(tolerances={"lines": 0.1}) is not first
    raw = Path(shutil.copy(CASES / "kundur/kundur.raw", "."))
    of_the_file = phasors(raw.name)
    assert phasors(raw.name) is of_the_file
    raw.write_text(raw.read_text().replace("5.00000E-2", "6.00000E-2", 1))
    assert phasors(raw.name) is not of_the_file
