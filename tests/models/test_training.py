import numpy as np
import pytest
import torch
from support import GRID, cli, verdicts
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from gridbench.attack_injector.probe import Probe, ProbeOutcome, stability
from gridbench.models import files
from gridbench.models.detectors.architecture import Architecture
from gridbench.models.detectors.torch_network import Network
from gridbench.models.training import levenberg
from gridbench.models.training.nets import Choices, finished, range_scaling, train_net
from gridbench.recipes import paper
from gridbench.scoring.intervals import interval


@pytest.fixture(scope="module")
def data():
    return [paper.paper_data(np.random.default_rng(seed), 1500).examples for seed in (1, 2)]


@pytest.mark.parametrize("net", ["ffn", "cfn", "pattern"])
def test_the_jacobian_agrees_with_finite_differences(net):
    torch.manual_seed(0)
    network = Network(Choices(net=net, hidden="4,3", activation="tanh").architecture(), 2, 3, 4).double()
    inputs, weights = torch.randn(5, 6, dtype=torch.float64), parameters_to_vector(network.parameters()).detach()
    jacobian = levenberg.jacobian(network, inputs)

    def at(weights):
        vector_to_parameters(weights, network.parameters())
        return levenberg.responses(network, inputs).detach().flatten()

    differences = [(at(weights + step) - at(weights - step)) / 2e-6 for step in 1e-6 * torch.eye(len(weights)).double()]
    assert torch.allclose(jacobian, torch.stack(differences, 1), atol=1e-7)


def test_the_papers_gradient_step_agrees_with_finite_differences(data):
    probe = Probe(files.load("paper-ffn"), data[0].subset(slice(20)))
    steps = 1e-6 * np.eye(30).reshape(30, 10, 3) * probe.unit
    slopes = np.stack(
        [probe.detector.predictions(probe.windows + s) - probe.detector.predictions(probe.windows - s) for s in steps],
        1,
    )
    assert probe.change("gradient", 0.05).reshape(20, 30) == pytest.approx(
        0.05 * slopes / np.linalg.norm(slopes, axis=1)[:, None], abs=1e-5
    )


@pytest.mark.parametrize(
    ("net", "optimizer"), [("ffn", "lm"), ("cfn", "lm"), ("pattern", "lm"), ("cfn", "adam"), ("pattern", "rmsprop")]
)
def test_each_kind_of_net_learns_and_runs_live(data, play, tmp_path, net, optimizer):
    choices = Choices(
        net=net,
        hidden="8,8",
        activation="tanh",
        optimizer=optimizer,
        epochs=30 if optimizer == "lm" else 200,
        rate=0.02,
    )
    detector = train_net(paper.CARD, data[0], choices, seed=1)
    assert Probe(detector, data[1]).under("normal", 0).misclassification < 0.05
    files.save(detector, tmp_path / "net")
    bench = {"sources": {"grid": {"kind": "modbus", "emulate": {"profile": "paper"}}}}
    bench["detectors"] = {"mine": {"model": "net", "source": "grid"}}
    scores = play({"event": "corridor_fault", "corridor": "2-3"}, bench=bench, duration=5)["detectors"]["mine"]
    assert scores["misclassification"] < 0.3 < scores["misclassification_always_normal"]


def test_the_shipped_ffn_on_unseen_windows_and_on_the_paper_bench(data, play):
    assert Probe(files.load("paper-ffn"), data[1]).under("normal", 0).misclassification <= 0.0007
    assert (
        play({"event": "corridor_fault", "corridor": "3-1"}, bench="paper", duration=5)["detectors"]["fault"][
            "identified"
        ]
        == 1
    )


def test_sop_in_both_forms_by_hand():
    before, after = np.array([0, 1, 2, 3, 1.0]), np.array([0.25, 1.5, 1, 5, np.nan])  # shifts 0.25, 0.5, -1, 2, none
    assert stability(before, after) == stability(before, after, -0.5) == 0.2
    assert stability(before, after, 0.5, signed=True) == 0.4
    assert stability(before, after, -0.5, signed=True) == 0.6
    assert stability(before, after, 2, signed=True) == 0.6


def test_measures_by_hand():
    outcome = ProbeOutcome(np.array([0, 1, 2, 3]), 4, np.zeros(4), np.array([-1, 1.25, 0.5, 3]))
    assert (outcome.misclassification, outcome.mean_error, outcome.within()) == (0.25, 0.6875, [0.5, 0.5, 0.75, 1])
    assert outcome.rmse == pytest.approx(np.sqrt((1 + 0.0625 + 2.25) / 4))


def test_intervals_are_wilsons_and_widen_for_clusters():
    from scipy.stats import binomtest

    flags, wilson = np.arange(400) < 40, binomtest(40, 400).proportion_ci(method="wilson")
    assert interval(flags, np.arange(400)) == pytest.approx((wilson.low, wilson.high), abs=1e-3)
    assert np.ptp(interval(flags, np.arange(400) // 20)) > 3 * (wilson.high - wilson.low)


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
@pytest.mark.parametrize("form", ["plain", "cascade", "regression", "masked", "relative", "angles"])
def test_a_detector_gives_the_scores_and_the_gradient_of_the_torch_net_that_was_trained(activation, form):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    settings = {"plain": {}, "angles": {"angles": (0, 2), "relative": True}}.get(form, {form: True})
    network = Network(Architecture(hidden=(7, 5), activation=activation, **settings), 10, 3, 4)
    windows = rng.normal(2, 3, (20, 10, 3))
    network.centre[:], network.scale[:] = map(torch.from_numpy, range_scaling(windows))
    windows[rng.random(windows.shape) < 0.2] = windows[0, :, 0] = np.nan
    detector = finished(network, paper.CARD)
    inputs, weights = torch.from_numpy(windows).requires_grad_(), rng.normal(size=(20, 4))
    expected = detector.network(detector.network.scaled(inputs))
    assert detector.scores(windows) == pytest.approx(expected.detach().numpy(), abs=1e-12)
    assert detector.rough_scores(windows) == pytest.approx(expected.detach().numpy(), abs=1e-4)
    (gradient,) = torch.autograd.grad((expected * torch.from_numpy(weights)).sum(), inputs)
    assert detector.gradient(windows, weights) == pytest.approx(np.nan_to_num(gradient.numpy()), rel=1e-2, abs=1e-5)


@pytest.mark.parametrize("defence", ["oneshot", "minimax", "mask-aware"])
def test_a_defence_keeps_the_training_on_gaps(play, defence):
    faults = {"at": 2, "for": 3, "repeat": 10, "every": 6, "event": "corridor_fault", "corridor": "1-2"}
    run = play(faults, duration=60)["run"]
    channels = [word for name in ("p1", "q1", "q2") for word in ("--channel", name)]
    cli("train", run, *channels, "--window", 0.5, "--epochs", 300, "--defence", defence, "--losses", 1, "--out", "net")
    bench = {"sources": {"grid": GRID}, "detectors": {"net": {"model": "net", "source": "grid"}}}
    lossy = {"attack": "drop", "target": "grid", "frames": True, "probability": 0.3}
    said = verdicts(play(faults, lossy, bench=bench, duration=60)["run"], "net")
    assert (said.seen != said.clean)[said.available].mean() < 0.03
