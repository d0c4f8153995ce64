import json
import shutil

import numpy as np
import pytest
from measures import at_loading, real_recordings, unseen_hour
from support import cli_json, shared

from gridbench.core.errors import BadInput
from gridbench.models import files
from gridbench.recipes.built_in import CARDS, RECIPES


def test_hardened_detector_on_an_unseen_hour(tmp_path):
    events, detectors = unseen_hour(tmp_path / "hour")
    scores = detectors["fault"]
    assert events["corridor_fault"] >= 30
    assert events["bus_fault"] >= 5
    assert (
        scores["detected"] == scores["events"] == events["corridor_fault"] + events["bus_fault"] + events["line_trip"]
    )
    assert scores["misclassification"] <= 0.005 < scores["misclassification_always_normal"]
    assert scores["delay_s"]["median"] <= 0.3
    assert scores["false_alarms"] <= 1


@pytest.mark.parametrize("loading", [0.6, 1.25])
def test_hardened_detector_at_both_ends_of_a_day(loading):
    scores = at_loading(loading, 600)["detectors"]
    assert scores["bare"]["misclassification"] <= 0.005
    assert scores["guarded"]["proved_right"] >= 0.9
    assert scores["plain"]["misclassification"] > 0.1


def test_load_change_on_real_recordings(tmp_path):
    result = real_recordings(shared("frequency/fdr_10hz"), tmp_path, seeds=1)
    assert result["recordings"] == 7
    assert result["alarms_with_no_switching"] <= 1
    assert result["detected"] >= 0.98 * result["events"] > 200
    assert result["longest_delay_s"] <= 1
    assert "No real load switching was available" in " ".join(files.load("load-change").card.limits)


def test_training_repeats_from_its_seed(tmp_path):
    card = cli_json("train", "load-change", "--quick", "--seed", 5, "--out", "model")
    again = RECIPES["load-change"](5, 0.02)
    assert card["training"] == again.card.training
    assert all(np.array_equal(array, again.weights()[name]) for name, array in files.load("model").weights().items())


@pytest.mark.parametrize("name", RECIPES)
def test_shipped_cards_are_those_of_their_recipes(name):
    unlearnt = {"settings", "training"}
    assert files.load(name).card.model_dump(exclude=unlearnt) == CARDS[name].model_dump(exclude=unlearnt)


def test_gradient_agrees_with_finite_differences():
    detector, rng = files.load("ninebus-hardened"), np.random.default_rng(0)
    windows = detector.network.centre.numpy() + 0.1 * detector.scale * rng.standard_normal((4, 10, 11))
    windows[:, 3, 2] = np.nan
    weights, step = np.tile([1.0, -1, 0, 0, 0], (4, 1)), 1e-7 * detector.scale * rng.standard_normal(windows.shape)
    up, down = ((np.log(detector.probabilities(windows + side * step)) * weights).sum(1) for side in (1, -1))
    assert (detector.gradient(windows, weights) * step).sum(axis=(1, 2)) == pytest.approx((up - down) / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 99}, "upgrade gridbench"), ({"window": 7}, "not the weights of this card")]
)
def test_a_wrong_model_is_refused(tmp_path, change, message):
    card = shutil.copytree(files.locate("load-change"), tmp_path / "model") / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    with pytest.raises(BadInput, match=message):
        files.load("model")
