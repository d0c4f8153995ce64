"""Hardening, with tiny efforts. benchmarks/hardening.py has the figures of whole ones."""

import json
import os
import shutil
from pathlib import Path

import joblib
import numpy as np
import pytest
import safetensors.torch
import torch
from guards import assert_proof_holds
from inference_server import InferenceServer
from sklearn.ensemble import HistGradientBoostingClassifier
from support import GRID, ROOT, wrapped_hardened, write_yaml
from typer.testing import CliRunner

import gridbench
from gridbench.bench.files.for_models import source_to_learn
from gridbench.cli.main import app
from gridbench.core.stopping import Stopped
from gridbench.models import files
from gridbench.models.card import Card
from gridbench.models.data.recorded import of_simulated_runs
from gridbench.sim.plants.ninebus.scenarios import ninebus_runs

TINY = 0.002
PLAIN = files.load("ninebus-plain")
CNN = """
from torch import nn
import torch
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros({channels}, 1))
        self.layers = nn.Sequential(nn.Conv1d({channels}, 8, 2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 2))
    def forward(self, windows):
        return self.layers(windows - self.centre)
"""


@pytest.fixture(scope="module")
def examples():
    return of_simulated_runs(ninebus_runs(np.random.default_rng(5), 4, 40), PLAIN.card).examples


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return gridbench.harden("ninebus-plain", bench="ninebus", out=tmp_path_factory.mktemp("plain"), effort=0.05)


def assert_can_be_guarded(folder, original, windows):
    detector = files.load(str(folder))
    assert np.array_equal(detector.probabilities(windows), files.load(original).probabilities(windows))
    tried, _ = assert_proof_holds(detector, windows, 1, np.random.default_rng(0), each=4)
    assert tried > 0


def test_a_plain_net_becomes_one_whose_verdicts_are_proved(plain, examples):
    before, after = plain["before"], plain["after"]
    assert before["proved_right"] < 0.1
    assert after["proved_right"] > 0.5
    assert before["misclassification_under_attack"] > 0.9
    assert after["misclassification"] < after["misclassification_under_attack"] <= 1.000001 - after["proved_right"]
    assert plain["best_addition"]["proved_right"] > after["proved_right"]
    assert plain["measured_on"].endswith("at a loading of 1")
    assert not plain["worse"]
    assert_can_be_guarded(plain["model"], "ninebus-plain", examples.windows()[::8])


def test_a_drill_finds_what_was_measured_and_an_aimed_attack_meets_the_guard(plain, play):
    bench = {"sources": {"grid": GRID}, "detectors": {"net": {"model": plain["model"], "source": "grid"}}}
    bench["detectors"]["net"]["guard"] = {"liars": 1}
    # The share that is proved follows the mix of events, which one minute leaves to chance.
    scores = play({"event": "random"}, bench=bench, duration=300)["detectors"]["net"]
    assert scores["proved_right"] == pytest.approx(plain["after"]["proved_right"], abs=0.2)
    aimed = {"at": 1, "attack": "iterated", "against": "net", "target": ["grid.q2", "grid.q3"], "budget": 3}
    assert play(aimed, bench=bench, duration=2)["steps"][0]["detectors"]["net"]["misclassification"] > 0.7


def test_the_gradient_passes_through_the_filler(plain, examples):
    detector, rng = files.load(plain["model"]), np.random.default_rng(0)
    windows, step = examples.windows()[::100], 1e-6 * PLAIN.scale * rng.normal(size=(10, 11))
    windows[..., 9] = np.nan
    weights = rng.normal(size=(len(windows), 5))
    up, down = (PLAIN.scores(detector.filler.filled(windows + sign * step)) for sign in (1, -1))
    slopes = (detector.gradient(windows, weights) * step).sum(axis=(1, 2))
    assert slopes == pytest.approx(((up - down) / 2 * weights).sum(axis=1), rel=1e-2)


def test_boosted_trees_are_hardened_on_recorded_runs_and_move_with_their_project(examples, play):
    Path("project").mkdir()
    trees = HistGradientBoostingClassifier(max_iter=3, max_bins=16)
    joblib.dump(trees.fit(examples.windows().reshape(len(examples), -1), examples.labels), "project/trees.joblib")
    write_yaml(Path("project/trees.yaml"), {"sklearn": "trees.joblib", "like": "ninebus-plain"})
    runs = [play({"event": "random"}, duration=40, seed=seed)["run"] for seed in (1, 2)]
    result = gridbench.harden("project/trees.yaml", data=runs, out="project/models/hard", effort=TINY)
    assert result["trained_through"] == "imitation"
    assert "split by run" in result["measured_on"]
    shutil.move("project", "moved")
    assert_can_be_guarded("moved/models/hard", "moved/trees.yaml", examples.windows()[::30])


def test_a_cnn_is_hardened_for_a_users_own_case_with_currents():
    town = {"case": str(ROOT / "examples/grids/town.raw"), "currents": True}
    bench = {"plants": {"town": town}, "sources": {"grid": {"kind": "modbus", "emulate": {"plant": "town"}}}}
    source = source_to_learn(str(write_yaml(Path("bench.yaml"), bench)), None)
    channels = {channel.name: channel.unit for channel in source.channels if channel.name.startswith("bus")}
    inputs = {"channels": channels, "window": 2, "rate_hz": 10, "classes": ["normal", "event"], "truth": {"*": "event"}}
    runs = source.labelled_runs(np.random.default_rng(0), 1, 5)
    windows = of_simulated_runs(runs, Card(name="cnn", **inputs)).examples.windows()
    Path("cnn.py").write_text(code := CNN.format(channels=len(channels)))
    exec(code, made := {})
    torch.manual_seed(0)
    net = made["Net"]()
    net.centre[:, 0] = torch.from_numpy(windows[0, 0])
    safetensors.torch.save_file(net.state_dict(), "cnn.safetensors")
    described = {"torch": "cnn:Net", "weights": "cnn.safetensors", "channels_first": True}
    write_yaml(Path("cnn.yaml"), inputs | described)
    result = gridbench.harden("cnn.yaml", bench="bench.yaml", out="hard", effort=TINY)
    assert result["trained_through"] == "gradients"
    assert result["before"]["proved_right"] == 0  # it has no answer for NaN
    assert_can_be_guarded("hard", "cnn.yaml", windows[~np.isnan(windows).any(axis=(1, 2))])


def test_a_served_model_is_known_by_its_answers(examples):
    with InferenceServer(PLAIN.probabilities) as server:
        write_yaml(Path("served.yaml"), {"server": server.url, "like": "ninebus-plain", "input_name": "x", "window": 1})
        server.predict = lambda samples: PLAIN.probabilities(samples.repeat(10, axis=1))
        gridbench.harden("served.yaml", bench="ninebus", out="hard", effort=TINY)
        server.version = "2"
        files.load("hard")
        other = files.load("ninebus-hardened")
        server.predict = lambda samples: other.probabilities(samples.repeat(10, axis=1))
        with pytest.raises(gridbench.BadInput, match=r"its model \.\./served.yaml has changed since it was hardened"):
            files.load("hard")


def test_a_users_model_runs_only_in_its_child_and_may_not_change(play):
    body = "Path('pid').write_text(str(__import__('os').getpid()))\n    return net.probabilities(windows)"
    zones = {"second": ["grid.p2", "grid.q2"], "third": ["grid.p3", "grid.q3"]}
    bench = {"sources": {"grid": GRID}, "zones": zones}
    bench["detectors"] = {"net": {"model": "hard", "source": "grid", "guard": {"liars": 1}}}
    write_yaml(Path("bench.yaml"), bench)
    done = CliRunner().invoke(
        app, ["harden", wrapped_hardened("mine", body), "--bench", "bench.yaml", "--out", "hard", "--quick"]
    )
    # A filler this briefly trained is no match for a net that was trained to do without sensors.
    assert done.exit_code == 1
    assert "Hardening made things worse" in done.output
    assert "second and third" in done.output
    lie = {"at": 1, "attack": "bias", "target": "second", "offset": 0.5}
    assert "second" in play(lie, bench="bench.yaml", duration=2)["detectors"]["net"]["suspects"]
    assert int(Path("pid").read_text()) != os.getpid()
    wrapped_hardened("mine", "return net.probabilities(windows + 1)")
    with pytest.raises(gridbench.BadInput, match=r"bench.yaml, line .* has changed since it was hardened"):
        play(bench="bench.yaml")
    Path("mine.yaml").unlink()
    with pytest.raises(gridbench.BadInput, match=r"needs the model that was hardened, at \.\./mine.yaml"):
        files.load("hard")


def test_it_names_a_sensor_that_the_model_does_not_read_if_that_would_help_most():
    """The model goes by `b`, which `a` repeats, and so does the unread `spare`."""
    rng = np.random.default_rng(0)
    for name in ("first.csv", "second.csv"):
        level = np.repeat(rng.integers(2, size=60), 5)
        noise = rng.normal(0, 1, (4, 300))
        rows = zip(np.arange(300) / 10, level + noise[0] / 50, level, noise[1], noise[2], level, strict=True)
        lines = [",".join(map(str, row)) + ("," + ("normal", "high")[row[2]]) for row in rows]
        Path(name).write_text("\n".join(["time,a,b,c,other,spare,label", *lines]))
    Path("high.py").write_text(
        "import numpy as np\ndef predict(w):\n    return 1 / (1 + np.exp(5 - 10 * w[:, 0, 1].clip(-9, 9)))"
    )
    inputs = {"channels": dict.fromkeys("abc", ""), "window": 1, "rate_hz": 10, "classes": ["normal", "high"]}
    write_yaml(Path("high.yaml"), {"callable": "high:predict", **inputs})
    result = gridbench.harden("high.yaml", data=["first.csv", "second.csv"], out="hard", effort=0.01)
    assert result["unproved_pairs"][0]["hidden"] == ["a", "b"]
    assert result["best_addition"] == {"sensor": "spare", "kind": "unread", "proved_right": pytest.approx(1, abs=0.05)}


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        ("ninebus-monitor", {}, "detects attacks"),
        ("disturbance", {}, "keeps a state"),
        ("estimator", {}, "needs no filler"),
        ("load-change", {}, "cannot read the bench"),
        ("ninebus-plain", {"bench": None}, "give --bench"),
        ("ninebus-plain", {"source": "gird"}, "--source: .*grid"),
        ("ninebus-plain", {"out": "."}, "is not empty"),
        (len, {}, "built-in names or paths"),
    ],
)
def test_it_refuses_with_the_cause_and_leaves_nothing(model, arguments, cause):
    Path("mine.txt").write_text("kept")
    with pytest.raises(gridbench.BadInput, match=cause):
        gridbench.harden(model, **{"bench": "ninebus", "out": "hard"} | arguments)
    assert [path.name for path in Path().iterdir()] == ["mine.txt"]


def test_a_stop_between_the_two_files_leaves_no_half_of_a_model(plain, monkeypatch):
    def stop(*_, **__):
        raise Stopped

    detector = files.load(plain["model"])
    monkeypatch.setattr(Path, "write_text", stop)
    with pytest.raises(Stopped):
        files.save(detector, Path("hard"))
    assert not list(Path("hard").iterdir())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "has version 2, .* upgrade gridbench"),
        ({"width": 7}, "not the weights of this card"),
        ({"model": "."}, "leads back to itself"),
        ({"model": "ninebus-hardened"}, "has changed since it was hardened"),
    ],
)
def test_a_card_that_does_not_fit_is_refused(plain, change, cause):
    file = Path(shutil.copytree(plain["model"], "hard"), "model.json")
    card = json.loads(file.read_text())
    file.write_text(json.dumps(card | {"settings": card["settings"] | change}))
    with pytest.raises(gridbench.BadInput, match=cause):
        files.load("hard")
