from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from guards import assert_proof_holds, falsified
from hypothesis import given
from hypothesis import strategies as st
from support import GRID, problems, verdicts, wrapped_hardened, write_yaml

import gridbench
from gridbench.models import files
from gridbench.models.card import Card
from gridbench.models.data.recorded import of_simulated_runs
from gridbench.models.detectors.architecture import Architecture
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.network import NetworkDetector
from gridbench.models.robustness.compiled_views import CompiledViews
from gridbench.models.robustness.guard import Guard
from gridbench.models.robustness.views import FEW_VIEWS, NetViews, Views
from gridbench.sim.plants.ninebus.scenarios import ninebus_runs

FAULT = {"at": 3, "for": 4, "event": "corridor_fault", "corridor": "3-1"}
LIE = {"at": 2, "for": 6, "attack": "bias", "target": "grid.q2", "offset": 0.3, "name": "lie"}
TWO = ("normal", "alarm")
CHANNELS = [f"bus{bus}_{name}" for bus in range(1, 5) for name in ("voltage", "angle")] + ["gen1_p", "alone"]


def guarded(model="ninebus-hardened", liars=1, **more):
    detectors = {"guarded": {"model": model, "source": "grid", "guard": {"liars": liars}, **more}}
    return {"sources": {"grid": GRID}, "detectors": detectors | {"bare": {"model": model, "source": "grid"}}}


def random_net(rng, **shape):
    architecture = Architecture(hidden=(12, 6), masked=True, **shape)
    card = Card(
        name="net",
        channels=dict.fromkeys(CHANNELS, ""),
        window=2,
        rate_hz=10,
        classes=("normal", "a", "b"),
        settings=architecture.model_dump(),
    )
    weights = {"centre": rng.normal(size=10), "scale": rng.uniform(0.5, 2, 10)}
    for layer, (inputs, outputs) in enumerate(architecture.layer_sizes(2, 10, 3)):
        weights[f"layers.{layer}.weight"] = rng.normal(0, inputs**-0.5, (outputs, inputs))
        weights[f"layers.{layer}.bias"] = rng.normal(0, 0.3, outputs)
    return NetworkDetector(card, weights)


@pytest.mark.parametrize("liars", [1, 2])
def test_no_falsification_changes_a_certified_verdict_of_the_shipped_net(liars):
    rng, net = np.random.default_rng(liars), files.load("ninebus-hardened")
    windows = of_simulated_runs(ninebus_runs(rng, 4, 40), net.card).examples.windows()[::8]
    tried, beat_the_bare_net = assert_proof_holds(net, windows, liars, rng, each=40 // liars)
    assert tried > (7000 if liars == 1 else 500)
    assert beat_the_bare_net > tried / 4


SHAPES = [
    {},
    {"angles": (1, 3, 5, 7)},
    {"relative": True},
    {"cascade": True, "activation": "tanh"},
    {"regression": True},
]


@given(st.integers(0, 10**6), st.sampled_from(SHAPES), st.sampled_from([1, 2]), st.sampled_from([0, 0.05]))
def test_nor_of_any_net_whose_sensors_have_several_channels(seed, shape, liars, missing_share):
    rng = np.random.default_rng(seed)
    windows = rng.normal(0, 1.5, (30, 2, 10))
    windows[rng.random(windows.shape) < missing_share] = np.nan
    assert_proof_holds(random_net(rng, **shape), windows, liars, rng, each=10)


ZONED = [
    (1, {"a": (0, 1, 2, 3), "b": (4, 5, 8), "bus4": (6, 7), "alone": (9,)}),
    (1, {"a": (0, 1, 2, 3), "link": (2, 3, 4, 5), "within": (0, 1), "bus4": (6, 7), "rest": (8, 9)}),
    (2, {"a": (0, 1, 8), "b": (2, 3, 8), "bus3": (4, 5), "bus4": (6, 7), "alone": (9,)}),
]


@given(st.integers(0, 10**6), st.sampled_from(SHAPES), st.sampled_from(ZONED), st.sampled_from([0, 0.05]))
def test_nor_do_lies_by_whole_zones_which_may_overlap(seed, shape, zoned, missing_share):
    rng, (liars, parties) = np.random.default_rng(seed), zoned
    windows = rng.normal(0, 1.5, (30, 2, 10))
    windows[rng.random(windows.shape) < missing_share] = np.nan
    assert_proof_holds(random_net(rng, **shape), windows, liars, rng, each=10, parties=parties)


@given(st.integers(0, 10**6), st.sampled_from([(1, None), (2, None), *ZONED]))
def test_the_quick_way_to_tell_a_wanted_verdict_agrees_with_the_rule(seed, zoned):
    rng, (liars, parties) = np.random.default_rng(seed), zoned
    guard, wanted = Guard(liars=liars).around(random_net(rng), parties), rng.random((60, 4)) < 0.5
    windows = falsified(rng.normal(0, 1.5, (60, 2, 10)), guard.parties, 1, rng)
    assert (guard.gives_one_of(windows, wanted) == wanted[np.arange(60), guard.rule(windows).verdicts]).all()


@pytest.mark.parametrize("views", [FEW_VIEWS, FEW_VIEWS + 1])
@pytest.mark.parametrize("missing_share", [0, 0.1])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_quick_views_are_those_that_the_net_gives_when_asked(shape, missing_share, views):
    rng = np.random.default_rng(0)
    net, windows, hidden = random_net(rng, **shape), rng.normal(0, 3, (20, 2, 10)), rng.random((20, views, 6)) < 0.3
    windows[rng.random(windows.shape) < missing_share] = np.nan
    quick, asked = NetViews(net).scores(windows, hidden), Views(net).scores(windows, hidden)
    assert np.allclose(quick - quick[..., :1], asked - asked[..., :1], atol=1e-3)


@pytest.mark.parametrize("missing_share", [0, 0.1])
@pytest.mark.parametrize("shape", [shape for shape in SHAPES if "cascade" not in shape])
def test_so_are_the_compiled_views_and_no_hidden_lie_sways_their_verdicts(shape, missing_share):
    rng = np.random.default_rng(0)
    net, windows, hidden = random_net(rng, **shape), rng.normal(0, 1, (400, 2, 10)), rng.random((400, 9, 6)) < 0.3
    windows[rng.random(windows.shape) < missing_share] = np.nan
    hidden[..., 1] = True
    compiled = CompiledViews(net)
    quick, asked = compiled.scores(windows, hidden), Views(net).scores(windows, hidden)
    assert np.allclose(quick - quick[..., :1], asked - asked[..., :1], atol=1e-3)
    under_lies = compiled.scores(falsified(windows, compiled.sensors[[1]], 1, rng), hidden)
    assert np.allclose(under_lies, quick, atol=1e-3)
    assert (under_lies.argmax(axis=2) == quick.argmax(axis=2)).all()


def test_a_certificate_means_that_every_pair_of_hidden_sensors_agrees():
    net = files.load("ninebus-hardened")
    honest = of_simulated_runs(ninebus_runs(rng := np.random.default_rng(3), 1, 31), net.card).examples.windows()[:300]
    windows = honest + rng.uniform(0, 0.6, (300, 1, 1)) * net.scale * rng.normal(size=(300, 1, 11))
    guard = Guard().around(net)
    masks = [first | second for first, second in combinations(guard.views.sensors, 2)] + list(guard.views.sensors)
    said = np.array([net.probabilities(np.where(mask, np.nan, windows)).argmax(axis=1) for mask in masks])
    agree, certified = (said == said[0]).all(axis=0), guard.certified(windows, guard.rule(windows))
    assert 30 < agree.sum() < 270
    assert not (certified & ~agree).any()
    assert certified.sum() >= agree.sum() - 3


class Dissenter(Detector):
    """It says normal, but for the one view that hides exactly these sensors."""

    def __init__(self, hidden):
        super().__init__(Card(name="d", channels=dict.fromkeys("abcdef", ""), window=1, rate_hz=1, classes=TWO), None)
        self.hidden = np.isin(range(6), hidden)

    def probabilities(self, windows):
        return np.where((np.isnan(windows[:, 0]) == self.hidden).all(axis=1)[:, None], [0.1, 0.9], [0.9, 0.1])


@pytest.mark.parametrize(("liars", "needed_sizes"), [(1, {1, 2}), (2, {2, 3, 4})])
def test_a_certificate_needs_each_view_that_hides_from_liars_to_twice_as_many_and_no_other(liars, needed_sizes):
    window = np.zeros((1, 1, 6))
    for hidden in (hidden for size in range(7) for hidden in combinations(range(6), size)):
        guard = Guard(liars=liars).around(Dissenter(hidden))
        prediction = guard.rule(window)
        assert guard.certified(window, prediction)[0] == (len(hidden) not in needed_sizes), hidden
        assert guard.weakness(window, np.array([0])).exposed.any() == (len(hidden) in needed_sizes), hidden
        assert prediction.verdicts[0] == 0


@pytest.mark.parametrize(("liars", "lying"), [(1, 1), (2, 1), (2, 2)])
def test_a_verdict_that_is_certified_under_attack_is_the_guards_own_on_the_honest_readings(liars, lying):
    rng, certified_count, changed_count = np.random.default_rng(0), 0, 0
    for shape in SHAPES * 2:
        guard = Guard(liars=liars).around(random_net(rng, **shape))
        honest = rng.normal(0, 1.5, (200, 2, 10))
        seen = falsified(honest, guard.views.sensors, lying, rng)
        prediction = guard.rule(seen)
        certified, is_changed = guard.certified(seen, prediction), prediction.verdicts != guard.rule(honest).verdicts
        assert not (certified & is_changed).any()
        certified_count += certified.sum()
        changed_count += is_changed.sum()
    assert certified_count > 100
    assert changed_count > 50


def test_the_certificate_and_the_suspect_are_stored_expected_and_replayed(play):
    expect = [
        {"detector": "guarded", "metric": "suspected", "sensor": "grid.q2", "phase": "lie", "min": 0.8},
        {"detector": "guarded", "metric": "suspected", "sensor": "grid.q1", "max": 0},
        {"detector": "guarded", "metric": "suspect_right", "min": 1},
        {"detector": "guarded", "metric": "proved_right", "min": 0.95},
        {"detector": "guarded", "metric": "certified_liars", "phase": "lie", "max": 0.2},
        {"detector": "guarded", "metric": "misclassification", "max": 0},
        {"detector": "bare", "metric": "misclassification", "min": 0.3},
    ]
    summary = play(FAULT, LIE, bench=guarded(), expect=expect)
    assert summary["passed"], summary["expectations"]
    table = gridbench.read_run(summary["run"], "verdicts")
    assert set(table[table.detector == "guarded"].suspect.dropna()) == {"grid.q2"}
    assert table[table.detector == "bare"].certified_liars.isna().all()
    assert gridbench.replay(summary["run"], report=False)["detectors"] == summary["detectors"]


def test_a_value_that_makes_a_users_detector_raise_costs_no_verdict(play):
    body = "if (windows[:, :, 9] > 1e5).any(): raise ValueError\n    return net.probabilities(windows)"
    summary = play(FAULT, LIE | {"offset": 1e6}, bench=guarded(wrapped_hardened("touchy", body)))
    assert summary["detectors"]["guarded"]["misclassification"] == 0
    assert summary["detectors"]["bare"]["failures"] > 50
    assert problems(summary)["detector"].startswith("bare failed")


@pytest.mark.parametrize("attack", ["iterated", "query"])
def test_aimed_attacks_meet_the_guard_itself(play, attack):
    def wrong(against, target):
        step = {"at": 2, "for": 2, "attack": attack, "against": against, "target": target, "budget": 3, "name": "aim"}
        summary = play(step, bench=guarded(), duration=4)
        return {name: one["misclassification"] for name, one in summary["steps"][0]["detectors"].items()}

    assert wrong("bare", "grid.q2")["bare"] > 0.8
    assert wrong("guarded", "grid.q2")["guarded"] == 0
    assert wrong("guarded", ["grid.q2", "grid.q3"])["guarded"] > 0.7


def test_a_swapped_model_gets_the_guard_too(play):
    drill = {"duration": 9, "timeline": [FAULT, LIE]}
    summary = gridbench.run_drill(
        drill, bench=guarded(), detectors=[f"guarded={wrapped_hardened('mine')}"], report=False
    )
    assert summary["detectors"]["guarded"]["misclassification"] == 0
    assert set(verdicts(summary["run"], "guarded").suspect) == {"", "grid.q2"}


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda: "ninebus-plain", "was not trained with lost sensors.*`gridbench harden`"),
        (lambda: "ninebus-monitor", "detects attacks"),
        (
            lambda: wrapped_hardened("nan", "return net.probabilities(windows) + 0 * windows.sum((1, 2))[:, None]"),
            "no answer when",
        ),
        (lambda: wrapped_hardened("mix", "return net.probabilities(windows - np.nanmean(windows))"), "other windows"),
        (
            lambda: wrapped_hardened("two", "return np.zeros(len(windows), int)", channels={"p1": "pu", "p2": "pu"}),
            "at least 3 sensors",
        ),
    ],
)
def test_it_refuses_what_it_cannot_serve(model, cause):
    write_yaml(Path("bench.yaml"), guarded(model()))
    with pytest.raises(gridbench.BadInput, match=f"bench.yaml, line .*guard: .*{cause}"):
        gridbench.run_drill({"duration": 1}, bench="bench.yaml")


def test_each_pmu_of_a_joined_detector_is_one_sensor():
    Path("vote.py").write_text(
        "import numpy as np\ndef predict(w):\n    return 1 * (np.nanmax(np.abs(w[:, -1, ::2] - 60), axis=1) > 0.5)"
    )
    channels = {
        f"pmus/{bus}.{name}": unit for bus in (7, 8, 9) for name, unit in (("frequency", "Hz"), ("angle", "rad"))
    }
    model = write_yaml(
        Path("vote.yaml"), {"callable": "vote:predict", "channels": channels, "classes": ["normal", "dip"]}
    )
    bench = {
        "sources": {"pmus": {"kind": "pmu", "rate_hz": 30, "emulate": {"plant": "kundur", "buses": [7, 8, 9]}}},
        "detectors": {"dip": {"model": str(model), "source": "pmus", "guard": {"liars": 1}}},
    }
    drill = {"duration": 2, "timeline": [{"at": 1, "attack": "bias", "target": "pmus/8", "offset": 1}]}
    scores = gridbench.run_drill(drill, bench=bench, report=False)["detectors"]["dip"]
    assert scores["alarms"] == 0
    assert scores["suspects"] == {"pmus/8": 30}
