"""A net on a grid with currents. torch's autograd is the judge of its NumPy twin."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import write_yaml

import gridbench
from gridbench.bench.files.for_models import source_to_learn
from gridbench.core.errors import BadInput
from gridbench.core.streams import sensor_channels
from gridbench.models import files
from gridbench.models.detectors.branch_powers import branch_ends_of, powers_of
from gridbench.models.robustness.compiled_views import CompiledViews
from gridbench.models.robustness.guard import views_of
from gridbench.models.robustness.views import NetViews, Views
from gridbench.models.training.hard_views import HardViews
from gridbench.recipes.for_a_plant import train_for_plant

PLANTS = {"two": {"case": "kundur", "currents": True, "line_error": 0.02, "instrument_error": 0.002}}
PMUS = {"kind": "pmu", "rate_hz": 10, "emulate": {"plant": "two", "buses": [5, 6, 7, 8, 9, 10, 11]}}
BENCH = {"plants": PLANTS, "sources": {"pmus": PMUS}}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return source_to_learn(str(write_yaml(tmp_path_factory.mktemp("bench") / "bench.yaml", BENCH)), None)


@pytest.fixture(scope="module")
def net(source):
    return train_for_plant(source, "net", [], 0.2, {"hidden": (64, 32), "batch": 256}, seed=1, effort=0.16)


@pytest.fixture(scope="module")
def windows(source):
    """Among them are one without a sensor, and ones without a voltage, an angle or a current."""
    windows = source.labelled_runs(np.random.default_rng(2), 1, 20).values[0].reshape(-1, 2, len(source.channels))[::10]
    windows[0, :, :7] = windows[1, 0, 1] = windows[2, 1, 2] = windows[3, :, 3] = windows[4, :, 4] = np.nan
    return windows


def test_the_powers_are_those_of_the_generators_meter():
    bench = {"plants": {"two": {"case": "kundur", "currents": True}}}
    bench["sources"] = {"grid": {"kind": "modbus", "emulate": {"plant": "two", "buses": [1]}}}
    source = source_to_learn(str(write_yaml(Path("bench.yaml"), bench)), None)
    units = {channel.name: channel.unit for channel in source.channels}
    runs = source.labelled_runs(np.random.default_rng(0), 1, 1)
    values = runs.values[0][:, [runs.group.channel_names.index(name) for name in units]]
    metered = values[:, [list(units).index(name) for name in ("gen1_p", "gen1_q")]]
    assert 100 * powers_of(values, branch_ends_of(units))[:, 0] == pytest.approx(metered, abs=3)
    assert not branch_ends_of(units | {"bus5_angle": "rad"})


def test_numpy_and_torch_agree(net, windows):
    weights = np.random.default_rng(0).normal(size=(len(windows), len(net.card.classes)))
    given = torch.tensor(windows, requires_grad=True)
    scores = net.network(net.network.scaled(given))
    (scores * torch.tensor(weights)).sum().backward()
    assert net.scores(windows) == pytest.approx(scores.detach().numpy(), abs=1e-9)
    assert net.rough_scores(windows) == pytest.approx(net.scores(windows), abs=1e-3)
    assert net.gradient(windows, weights) * net.scale == pytest.approx(given.grad.numpy() * net.scale, abs=1e-3)


@pytest.mark.parametrize("lie", [0, 7, -1e30, np.inf, np.nan])
def test_the_compiled_views_of_powers_are_the_plain_ones(net, windows, lie):
    plain, hidden = NetViews(net), np.eye(7, dtype=bool)[None]
    lied = np.where(plain.sensors[2], lie, windows)
    assert CompiledViews(net).scores(lied, hidden) == pytest.approx(plain.scores(lied, hidden), rel=1e-3, abs=1e-3)


def test_nothing_of_a_hidden_pmu_reaches_a_view_and_no_clock_matters(net, windows):
    views, hidden = views_of(net), np.eye(7, dtype=bool)[None]
    assert isinstance(views, NetViews)
    scores = views.scores(windows, hidden)
    assert torch.tensor(scores).softmax(2).numpy() == pytest.approx(
        np.exp(Views(net).scores(windows, hidden)), abs=1e-4
    )
    is_own = views.sensors[2]
    for lie in (0, -1e30, 1e300, np.inf):
        lied = views.scores(np.where(is_own, lie, windows), hidden)
        assert (lied[:, 2] == scores[:, 2]).all()
        assert (lied[:, 3] != scores[:, 3]).any()
    turned = windows + 2.5 * (is_own & np.char.endswith(list(net.card.channels), "angle"))
    assert net.scores(turned) == pytest.approx(net.scores(windows), abs=1e-9)


def test_it_is_guarded_attacked_and_not_bounded(net):
    files.save(net, Path("net"))
    entry = {"model": "net", "source": "pmus"}
    bench = BENCH | {"detectors": {"bare": entry, "guarded": entry | {"guard": {"liars": 1}}}}
    aimed = {"at": 7, "attack": "iterated", "against": "bare", "target": "pmus/7", "budget": 30}
    drill = {"duration": 9, "timeline": [{"at": 1, "for": 3, "event": "line_trip", "line": "7-8"}, aimed]}
    scores = gridbench.run_drill(drill, bench=bench, report=False)["detectors"]
    assert scores["bare"]["misclassification"] > 0.15
    assert scores["guarded"]["misclassification"] < 0.05
    assert scores["guarded"]["proved_right"] > 0.7
    with pytest.raises(BadInput, match="multiplies its voltages by its currents"):
        gridbench.run_drill(drill, bench=BENCH | {"detectors": {"bare": entry | {"certify": {"change": 0.1}}}})

    card = json.loads(Path("net/model.json").read_text())
    card["settings"]["branch_ends"][0][2] = len(card["channels"])
    Path("net/model.json").write_text(json.dumps(card))
    with pytest.raises(BadInput, match="not all among its channels"):
        files.load("net")


def test_neighbours_are_hidden_most_and_then_what_the_net_gets_wrong():
    channels = [f"bus{bus}_current_to{bus + 1}" for bus in range(1, 21)]
    labels = np.arange(1000) % 2
    views = HardViews(channels, sensor_channels(channels), labels, np.random.default_rng(0))
    pairs = views.draw(1000)[1].nonzero()[:, 1].reshape(-1, 2)
    assert (pairs.diff() == 1).float().mean() > 0.7
    for _ in range(100):
        rows, hidden = views.draw(1000)
        is_hard = hidden[:, [2, 15]].all(1).numpy() & (labels[rows] == 1)
        views.learn(20 * torch.eye(2)[np.where(is_hard, 0, labels[rows])])
    assert is_hard.mean() > 0.5
