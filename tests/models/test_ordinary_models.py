"""Models as people bring them. Each gives the verdicts that it gives outside gridbench, or is refused with the cure."""

import re
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas
import pytest
import torch
import yaml
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from support import GRID, cli_json, shared, verdicts, write_yaml

import gridbench
from gridbench.core.errors import BadInput
from gridbench.core.plugins import load_object
from gridbench.models import files

CARD = {"channels": {"frequency": "Hz", "voltage": "V"}, "window": 6, "rate_hz": 10, "classes": ["normal", "dip"]}
CODE = """
import numpy as np, torch
from torch import nn

class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.BatchNorm1d(2, momentum=1), nn.Conv1d(2, 4, 3), nn.Flatten(), nn.Linear(16, 2))
    def forward(self, x): return self.layers(x)

class Lstm(nn.Module):
    def __init__(self, batch_first=True):
        super().__init__()
        self.lstm, self.head = nn.LSTM(2, 6, batch_first=batch_first), nn.Linear(6, 2)
    def forward(self, x, state=None):
        outputs, state = self.lstm((x - torch.tensor([60.0, 120.0])) * 10, state)
        return self.head(outputs[:, -1]), state

def time_first(): return Lstm(False)

class Error(nn.Module):
    def forward(self, x): return ((x[:, :, 0] - 60) ** 2).mean(1) * 1e4

def z_score(windows): return (60 - windows[:, :, 0].mean(axis=1)) / 0.02
def three(windows): return np.ones((len(windows), 3)) / 3
def for_all(windows): return 0.5

class Cusum:
    total = calls = 0
    def __call__(self, windows):
        self.calls += 1
        self.total = max(0, self.total + 59.98 - windows[0, -1, 0])
        return np.nan if self.calls < 4 else self.total
"""


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    dips = np.arange(900) % 150 > 110
    rows = np.c_[np.arange(900) / 10, rng.normal(60 - 0.04 * dips, 0.03), rng.normal(120, 0.1, 900)].round(4)
    lines = (f"{t},{hz},{v},{'dip' if dip else 'normal'}" for (t, hz, v), dip in zip(rows.tolist(), dips, strict=True))
    Path("trace.csv").write_text("\n".join(["time,frequency,voltage,label", *lines]))
    Path("mine.py").write_text(CODE)
    data = gridbench.read_windows("trace.csv", window_s=0.6)
    assert np.array_equal(data.windows[0], rows[:6, 1:])
    assert np.array_equal(data.labels, dips[5:])
    assert (data.classes, data.channels) == (("normal", "dip"), CARD["channels"])
    return data


def replayed(drill=None, report=False, **settings):
    Path("mine.yaml").write_text("\n".join(f"{key}: {value}" for key, value in (CARD | settings).items()))
    summary = gridbench.replay("trace.csv", detectors=["mine.yaml"], drill=drill, report=report)
    return summary, verdicts(summary["run"], "mine")


def trained(name, inputs, labels):
    torch.manual_seed(0)
    net = load_object(f"mine:{name}", Path())[0]()
    optimiser = torch.optim.Adam(net.parameters(), 0.03)

    def logits():
        answer = net(torch.tensor(inputs, dtype=torch.float32))
        return answer[0] if isinstance(answer, tuple) else answer

    for _ in range(25):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits(), torch.tensor(labels)).backward()
        optimiser.step()
    torch.save({"epoch": 25, "model_state_dict": net.state_dict()}, "mine.pt")
    net.eval()
    return logits().argmax(1).numpy()


@pytest.mark.parametrize("kind", ["Cnn", "Lstm", "forest", "isolation"])
def test_four_ordinary_models_give_the_verdicts_that_they_give_outside(data, kind):
    flat, drill = data.windows.reshape(len(data.windows), -1), None
    if kind in ("Cnn", "Lstm"):
        outside = trained(kind, data.windows.swapaxes(1, 2) if kind == "Cnn" else data.windows, data.labels)
        settings = {"torch": f"mine:{kind}", "weights": "mine.pt", "channels_first": kind == "Cnn"}
        drill = {"timeline": [{"at": 2, "for": 2, "attack": "iterated", "unit": "channel", "budget": 0.1}]}
        drill["timeline"][0]["against"] = "mine"
    elif kind == "forest":
        model = RandomForestClassifier(9, random_state=0).fit(flat[::2], np.array(data.classes)[data.labels[::2]])
        outside, settings = model.predict(flat) == "dip", {"sklearn": joblib.dump(model, "mine.joblib")[0]}
    else:
        model = IsolationForest(n_estimators=20, random_state=0).fit(flat[data.labels == 0])
        outside, settings = model.predict(flat) == -1, {"sklearn": joblib.dump(model, "mine.joblib")[0]}
    summary, said = replayed(drill, **settings)
    assert len(Path("mine.yaml").read_text().splitlines()) <= 8
    assert 0.1 < outside.mean() < 0.6
    assert np.array_equal(said.clean == "dip", outside)
    assert summary["passed"]
    assert not drill or summary["detectors"]["mine"]["sop"] < 0.5


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("sigmoid", {"output": "probabilities"}),
        ("onnx_sigmoid", {"output": "probabilities"}),
        ("error_score", {"output": "score", "threshold": 50}),
        ("outlier", {"output": "outlier"}),
        *((name, None) for name in ("sigmoid_told", "class_order", "checkpoint", "pair", "float_labels")),
    ],
)
def test_each_misread_model_is_right_or_is_refused_with_its_cure(name, cure):
    folder = Path(shutil.copytree(shared("../cases/models"), "models", copy_function=shutil.copyfile))
    folder.chmod(0o755)
    path = folder / f"{name}.yaml"
    if cure:
        with pytest.raises(BadInput, match=rf"{name}\.yaml, line 1: .* add `output: {cure['output']}`"):
            gridbench.replay(folder / "labelled.csv", detectors=[str(path)])
        write_yaml(path, yaml.safe_load(path.read_text()) | cure)
    summary = gridbench.replay(folder / "labelled.csv", detectors=[str(path)], report=False)
    within = 0.02 if name == "class_order" else 0.001  # its tree reads one sample of the window, picked by chance
    assert summary["detectors"][name]["misclassification"] == pytest.approx(0.015, abs=within)
    assert summary["passed"]


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"torch": "mine:Cnn"}, "add `channels_first: true`"),
        ({"torch": "mine:time_first"}, "batch_first=True"),
        ({"torch": "mine:Error"}, "add `output: score`"),
        ({"callable": "mine:z_score"}, "add `output: score`"),
        ({"callable": "mine:three"}, "`classes` has 2"),
        ({"callable": "mine:for_all"}, "not a row for each"),
        ({"callable": "mine:Cusum"}, "add `stateful: true`"),
        ({"callable": "mine:z_score", "threshold": 3}, "goes with `output: score`"),
        ({"callable": "mine:z_score", "like": "mine.yaml"}, "leads back to itself"),
        ({"torch": "mine:Cnn", "weights": "whole.pt"}, "weights: .*running code"),
    ],
)
def test_a_model_that_does_not_fit_its_file_is_refused_before_the_run(data, settings, cure):
    torch.save(torch.nn.Linear(1, 1), "whole.pt")
    with pytest.raises(BadInput, match=cure):
        replayed(**settings)
    assert not Path("runs").exists()


def test_a_score_is_stored_exported_and_drawn(data):
    scores = (60 - data.windows[:, :, 0].mean(axis=1)) / 0.02
    summary, said = replayed(report=True, callable="mine:z_score", output="score", threshold=1.25)
    assert np.array_equal(said.clean == "dip", scores > 1.25)
    assert gridbench.read_run(summary["run"], "verdicts").seen_score.to_numpy() == pytest.approx(scores)
    truth = gridbench.read_run(summary["run"]).query("channel == 'frequency'").truth
    assert list(truth[5:] == "dip") == list(data.labels)
    area = re.search(r"clean, area ([\d.]+)", Path(summary["report"]).read_text())[1]
    assert float(area) == pytest.approx(roc_auc_score(data.labels, scores), abs=0.0006)


def test_clean_data_sets_a_threshold(data):
    settings = {"callable": "mine:z_score", "output": "score", "clean_data": "trace.csv"}
    _, said = replayed(false_alarm_rate=0.05, **settings)
    assert 0.047 < np.mean(said.clean[data.labels == 0] == "dip") <= 0.05
    assert cli_json("inspect", "mine.yaml")["settings"]["threshold"] == pytest.approx(1.645 * 0.61, abs=0.25)
    with pytest.raises(BadInput, match="needs 3,000 normal windows, and it has 661"):
        replayed(false_alarm_rate=0.001, **settings)


def test_a_torch_score_can_be_attacked_by_its_gradient(data):
    fake = {"at": 2, "for": 3, "attack": "iterated", "against": "mine", "unit": "channel", "budget": 0.2}
    summary, _ = replayed({"timeline": [fake]}, torch="mine:Error", output="score", threshold=50)
    assert summary["detectors"]["mine"]["sop"] < 0.2


def test_each_twin_has_a_state_of_its_own(data):
    bias = {"at": 2, "for": 1, "attack": "bias", "target": "outlet.frequency", "offset": -1}
    settings = {"callable": "mine:Cusum", "stateful": True, "output": "score", "threshold": 0.3}
    summary, said = replayed({"timeline": [bias]}, **settings)
    outside = load_object("mine:Cusum", Path())[0]()
    assert np.array_equal(said.clean_score, [outside(window[None]) for window in data.windows], equal_nan=True)
    assert (said.clean[80], said.seen[80], said.touched[80]) == ("normal", "dip", True)
    assert summary["passed"]
    assert "still learning" in summary["remarks"][-1]


def test_a_torch_module_gets_its_state_back(data):
    trained("Lstm", data.windows, data.labels)
    _, said = replayed(torch="mine:Lstm", weights="mine.pt", stateful=True, window=1)
    net = load_object("mine:Lstm", Path())[0]()
    net.load_state_dict(torch.load("mine.pt")["model_state_dict"])
    series = torch.tensor(np.r_[data.windows[0, :-1], data.windows[:, -1]], dtype=torch.float32)
    outside = net.head(net.lstm((series[None] - torch.tensor([60.0, 120.0])) * 10)[0][0]).argmax(1)
    assert np.array_equal(said.clean == "dip", outside.numpy())


def test_like_takes_another_models_card(play):
    Path("calm.py").write_text("def predict(windows):\n    return ['normal'] * len(windows)\n")
    path = str(write_yaml(Path("calm.yaml"), {"callable": "calm:predict", "like": "ninebus-hardened"}))
    mine, other = files.load(path), files.load("ninebus-hardened")
    assert (mine.card.channels, mine.card.window, mine.card.classes) == (other.card.channels, 10, other.card.classes)
    assert np.array_equal(mine.scale, other.scale)
    bench = {"sources": {"grid": GRID}, "detectors": {"calm": {"model": path, "source": "grid"}}}
    assert play(bench=bench, duration=2)["detectors"]["calm"]["windows"] == 11


@pytest.mark.parametrize("names", [("voltage", "frequency"), ("Voltage (V)", "FREQUENCY [Hz]")])
def test_an_estimator_gets_its_columns_and_its_classes_by_name(data, names):
    table = pandas.DataFrame(data.windows[:, -1, ::-1], columns=names)
    model = make_pipeline(StandardScaler(), SVC()).fit(table, np.where(data.labels, -1, 1))
    settings = {"sklearn": joblib.dump(model, "mine.joblib")[0], "window": 1}
    with pytest.raises(BadInput, match=r"own classes are \[-1, 1\].*`fitted_as`"):
        replayed(**settings)
    for more in ({}, {"output": "score", "threshold": 0}):
        _, said = replayed(fitted_as=[1, -1], **settings, **more)
        assert np.array_equal(said.clean[5:] == "dip", model.predict(table) == -1)
        assert "dip" in said.clean


def test_an_estimator_whose_names_fit_only_in_part_and_in_another_order_is_refused(data):
    model = SVC().fit(pandas.DataFrame(data.windows[:, -1, ::-1], columns=["voltage", "f"]), data.labels)
    with pytest.raises(BadInput, match="fitted on the columns voltage, f; put `channels` in that order"):
        replayed(sklearn=joblib.dump(model, "mine.joblib")[0], window=1)
