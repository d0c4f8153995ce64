import numpy as np
import pytest
from support import cli_json, samples, verdicts

from gridbench.models import files
from gridbench.studies.noise_monitor import BENCH, CASES, honest_timeline, played, said_under

SEED = 77_000  # neither trained nor calibrated on
BY_TITLE = {case.title: case for case in CASES}


def test_it_stays_quiet_through_an_unseen_honest_hour():
    timeline = honest_timeline(SEED, 3600)
    kinds = [step["event"] for step in timeline]
    assert min(map(kinds.count, ("corridor_fault", "bus_fault", "line_trip", "load_step"))) >= 10
    scores = played(timeline, SEED, 3600)[0]["detectors"]["monitor"]
    assert scores["alarms"] == scores["false_alarms"] <= 2
    assert scores["availability"] == 1


@pytest.mark.parametrize(
    "title",
    [
        "noise of 0.05",
        "noise of 0.2",
        "gradient of 0.6",
        "two sensors dropped",
        "a tenth of values dropped",
    ],
)
def test_it_names_an_attack_nine_times_in_ten(title):
    case = BY_TITLE[title]
    assert said_under(case, SEED, 60).share(case.truth) >= 0.9


def test_it_names_a_small_gradient_step_nearly_as_often():
    assert said_under(BY_TITLE["gradient of 0.2"], SEED, 60).share("gradient") >= 0.85


@pytest.mark.parametrize("title", ["bias of 0.5 on q2", "p1 frozen", "speeds delayed by 1 s"])
def test_it_says_other_rather_than_a_wrong_name(title):
    said = said_under(BY_TITLE[title], SEED, 60)
    assert said.share("other") > 0.5
    assert said.share("noise") + said.share("gradient") < 0.05


@pytest.mark.parametrize("loading", [0.6, 1.25])
def test_it_takes_neither_end_of_a_day_for_an_attack_and_still_sees_a_bias(loading):
    assert said_under(BY_TITLE["none"], SEED, 60, loading).share("normal") > 0.99
    assert said_under(BY_TITLE["bias of 0.5 on q2"], SEED, 30, loading).share("other") > 0.5


def test_it_is_scored_on_the_attacks_and_a_blackout_is_lost_sensors(play):
    timeline = [
        {"at": 3, "for": 4, "attack": "noise", "against": "plain", "unit": "model", "scale": 0.1},
        {"at": 10, "for": 3, "event": "corridor_fault", "corridor": "1-2"},
        {"at": 16, "for": 3, "attack": "drop", "target": "grid"},
    ]
    summary = play(*timeline, bench=BENCH, duration=24)
    scores = summary["detectors"]["monitor"]
    assert [scores[key] for key in ("events", "identified", "false_alarms", "availability")] == [2, 2, 0, 1]
    said = verdicts(summary["run"], "monitor")
    assert (said.seen == "lost").sum() == 30
    assert np.median(said.strength[said.seen == "noise"]) == pytest.approx(0.1, rel=0.3)


def test_it_can_be_remade():
    card = cli_json("train", "ninebus-monitor", "--quick", "--out", "mine")
    assert card["detects"] == "attacks"
    assert card["classes"] == list(files.load("ninebus-monitor").card.classes)


def test_its_doubt_never_rounds_to_nothing_so_that_an_attack_on_it_has_a_slope_to_follow(play):
    monitor = files.load("ninebus-monitor")
    block = samples(play({"attack": "bias", "target": "grid.q2", "offset": 0.5}, duration=3)["run"])
    monitor.weights()["threshold"] -= 50  # so that it is surer than a float can tell from 1
    calm = monitor.probabilities(block.seen[None, -monitor.card.window :])[0, 0]
    assert 0 < calm < 1e-17
