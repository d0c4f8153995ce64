import numpy as np
import pytest
from pypower.api import case14, ppoption, rundcpf
from support import ROOT, samples

from gridbench import run_drill
from gridbench.core.errors import BadInput
from gridbench.models import files
from gridbench.models.detectors.fdi import spiking
from gridbench.recipes import ieee14_streams as streams
from gridbench.recipes.ieee14 import SCORERS, card_of
from gridbench.sim.plants.ieee14 import dynamics as ieee14
from gridbench.sim.plants.ieee14.description import MEASUREMENT_MODEL


def stream(samples, sigmas, seed=77):
    return streams.make_stream(np.random.default_rng(seed), samples, "hidden", [sigmas * ieee14.NOISE_PU]).recording


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_the_power_flow_agrees_with_pypower():
    result, solved = rundcpf(case14(), ppoption(VERBOSE=0, OUT_ALL=0))
    injection = np.bincount(result["gen"][:, 0].astype(int) - 1, result["gen"][:, 1], 14) - result["bus"][:, 2]
    readings = ieee14.readings_pu(ieee14.LOAD_PU)
    assert solved
    assert readings == pytest.approx(np.r_[injection, result["branch"][:, 13]] / 100, abs=1e-8, rel=0)
    assert MEASUREMENT_MODEL.estimate(readings)[0] == pytest.approx(np.radians(result["bus"][1:, 8]), abs=1e-8, rel=0)


@pytest.mark.parametrize(
    ("attack", "hidden"),
    [
        ({"attack": "hidden", "target": ["grid.inj7", "grid.inj8", "grid.flow7-8"]}, True),
        ({"attack": "hidden", "target": "grid", "form": "smooth", "budget": 0.05}, True),
        ({"attack": "hidden", "target": "grid", "form": "single"}, True),
        ({"attack": "load_shaped", "target": "grid"}, True),
        ({"attack": "unconstrained", "target": "grid"}, False),
    ],
)
def test_a_hidden_attack_moves_the_estimate_and_not_the_residual(play, attack, hidden):
    block = samples(play(attack | {"size": 0.1}, bench="ieee14", duration=4)["run"])
    (clean, before, _), (seen, after, _) = (
        zip(*map(MEASUREMENT_MODEL.estimate, twin), strict=True) for twin in (block.clean, block.seen)
    )
    assert np.abs(np.subtract(seen, clean)).max() > 1e-3
    assert (np.abs(np.subtract(after, before)).max() < 1e-9) == hidden
    change = block.seen - block.clean
    assert (np.linalg.matrix_rank(change, 1e-9) == 1) == hidden
    assert (np.ptp(change, axis=0).max() < 1e-9) == ("single" in attack.values())


@pytest.mark.parametrize(
    ("attack", "target"), [("hidden", ["grid.inj8", "grid.flow7-8"]), ("load_shaped", "grid.flow*")]
)
def test_meters_that_allow_no_hidden_attack_are_refused(play, attack, target):
    with pytest.raises(BadInput, match="these meters allow no hidden attack"):
        play({"attack": attack, "target": target, "size": 0.1}, bench="ieee14")


@pytest.mark.parametrize("lost", [[], [3, 20, 21]])
def test_the_residual_tests_false_alarm_rate_is_its_nominal_one(lost):
    values = stream(10_000, 0).values[0]
    values[:, lost] = np.nan
    assert files.load("ieee14-residual").alarms(values).mean() == pytest.approx(0.01, abs=0.003)


@pytest.mark.parametrize(("sigmas", "f1"), [(10, 0.95), (3, 0.9), (1, 0.7)])
def test_the_default_detector(sigmas, f1):
    test = stream(30_000, sigmas)
    assert streams.tested(files.load("ieee14-innovation"), test)["f1"] >= f1


def test_the_spiking_reservoir_reaches_the_papers_figures():
    test = stream(20_000, 10)  # a stream of 5,000 has so few episodes that its accuracy varies by a point
    scores = streams.tested(files.load("ieee14-dfr"), test)
    assert scores["accuracy"] >= 0.946
    assert scores["f1"] >= 0.78


@pytest.mark.parametrize("scorer", SCORERS)
def test_sample_by_sample_equals_a_batch_and_streams_keep_their_own_state(scorer):
    detector, values = files.load(card_of(scorer).name), stream(250, 10).values.reshape(125, 2, 1, 34)
    values[5, 0, 0, 3] = np.nan
    session, both = detector.new_memory(None), np.arange(2)
    one_by_one = np.array([session.step(pair, both, both) for pair in values])
    for which in both:
        batch = detector.new_memory(None).step(values[:, which], np.zeros(125, int), np.zeros(125, int))
        assert one_by_one[:, which] == pytest.approx(batch, abs=1e-9)
        assert np.ptp(batch[:, 1]) > 0


@pytest.mark.parametrize("delay_ms", [10, 40])
def test_the_reservoir_fires_as_a_neuron_stepped_through_time_does(delay_ms):
    steps = spiking.spike_steps(np.random.default_rng(0).normal(0, 1.5, (12, 1)))
    loop, state = spiking.DelayedFeedbackReservoir, {}
    detector = loop(card_of(loop, delay_ms=delay_ms), {"spread": np.ones(1)})
    ours = np.flatnonzero(np.concatenate([detector.frame(row, state)[0][0] for row in steps]))
    inputs, spikes, potential, keep = steps[:, 0] + 200 * np.arange(12), [], 0.0, np.exp(-0.01)
    for now in range(1, 2400):
        kernel = spiking.LOOP_NEURON.kernel
        current = 0.5 + 4 * kernel(now - inputs).sum() + kernel(now - np.array(spikes) - 10 * delay_ms).sum()
        potential = 0 if spikes and now <= spikes[-1] + 10 else keep * potential + (1 - keep) * current
        spikes += [now] * bool(potential >= 1)
    assert ours.tolist() == spikes
    assert len(spikes) > 24


def test_live_over_modbus_the_residual_test_is_blind_and_the_default_is_not():
    summary = run_drill(ROOT / "examples/drills/hidden-false-data.yaml", live=True, report=False)
    assert summary["passed"], summary["expectations"]
    assert summary["detectors"]["fdi"]["detected"] == 1, summary["expectations"]
