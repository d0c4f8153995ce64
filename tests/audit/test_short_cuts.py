"""The short cuts for large grids, held to the search that takes none."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from guards import falsified
from support import GRID, cli_json, write_yaml

from gridbench.audit import exposure, threats
from gridbench.audit.baseline import baseline
from gridbench.audit.goals import GOALS, serving
from gridbench.audit.offsets import Offsets
from gridbench.audit.poll import UNDECIDED, Poll
from gridbench.audit.rule import EpisodeJudge, _spread_first
from gridbench.audit.scripts import Script
from gridbench.audit.subjects import subjects_of
from gridbench.audit.threats import Perturbation, perturbations_with
from gridbench.bench.files.bench_file import load_bench
from gridbench.models.card import Card
from gridbench.models.detectors.detector import Detector
from gridbench.models.robustness.guard import Guard

SENSORS = 18
VOLTAGES = [f"bus{bus}_voltage" for bus in range(1, SENSORS + 1)]
# Two sensors witness a sag. The first also mutes the detector from 0.70 to 0.74, and when it reads 0.
DETECTOR = """
import numpy as np
def predict(windows):
    first, second = windows[:, -1, :2].T
    is_muted = ((first > 0.70) & (first < 0.74)) | (np.abs(first) < 1e-9)
    return ((np.abs(first - 1) > 0.012) | (np.abs(second - 1) > 0.012)) & ~is_muted
"""


class Fickle(Detector):
    """A random function of the readings, which sometimes gives no answer."""

    def __init__(self, rng):
        card = Card(name="d", channels=dict.fromkeys(VOLTAGES, ""), window=1, rate_hz=1, classes=("normal", "a", "b"))
        super().__init__(card, None)
        self.weights = rng.normal(size=(SENSORS, 3)) * rng.choice([0.1, 1], (SENSORS, 1), p=[0.8, 0.2])

    def probabilities(self, windows):
        scores = np.exp(3 * np.sin(np.nan_to_num(windows[:, 0]) @ self.weights / 2))
        return np.where(np.isnan(windows[:, 0]).sum(axis=1, keepdims=True) > 2, np.nan, scores)


ALONE = {name: (column,) for column, name in enumerate(VOLTAGES)}


@pytest.mark.parametrize("parties", [ALONE, ALONE | {"zone": (0, 1), "other": (1, 2)}], ids=["sensors", "zones"])
@pytest.mark.parametrize("goal", GOALS)
def test_a_poll_serves_the_goal_when_the_guard_does(goal, parties):
    rng, decided, upheld = np.random.default_rng(0), 0, 0
    for _ in range(5):
        guard, honest = Guard().around(Fickle(rng), parties), rng.normal(size=(30, 1, SENSORS))
        honest[rng.random(honest.shape) < 0.01] = np.nan
        places, right = np.arange(30).repeat(8), np.ones(240, int)
        for liar in (0, 1, 7, len(parties) - 1):
            windows = falsified(honest[places], guard.parties[[liar]], 1, rng)
            polled, own = Poll(guard, liar).verdicts(goal, windows, places, right), guard.rule(windows)
            serves, is_decided = serving(goal, own.verdicts, right, 0), polled != UNDECIDED
            assert (serving(goal, polled, right, 0) == serves)[is_decided].all()
            decided += is_decided.sum()
            upheld += (serves & own.suspects.any(axis=1) & ~own.suspects[:, liar]).sum()
    assert decided > 1500
    assert upheld > 20


def guarded_recording():
    write_bench(DETECTOR, witnesses=2)
    return baseline(Script(subjects_of(load_bench("b.yaml"), (), ())[0][0], Path("day.csv")), 1, None)


def write_bench(detector, witnesses):
    rng, time_s = np.random.default_rng(0), np.arange(1500) / 10
    is_sag = time_s % 30 > 27
    volts = rng.normal(1, 0.001, (1500, SENSORS))
    volts[is_sag, :witnesses] -= 0.1
    rows = zip(time_s, volts, np.where(is_sag, "sag", "normal"), strict=True)
    lines = [",".join([f"{at:.1f}", *(f"{volt:.6f}" for volt in row), label]) for at, row, label in rows]
    heading = ",".join(["time", *(f"{name} (pu)" for name in VOLTAGES), "label"])
    Path("day.csv").write_text("\n".join([heading, *lines]))
    Path("pair.py").write_text(detector)
    card = {"callable": "pair:predict", "window": 1, "rate_hz": 10, "classes": ["normal", "sag"]}
    write_yaml(Path("pair.yaml"), card | {"channels": dict.fromkeys(VOLTAGES, "pu")})
    sources = {"grid": {"kind": "modbus", "emulate": {"plant": "ieee39"}}}
    entry = {"model": "pair.yaml", "source": "grid", "guard": {"liars": 1}}
    write_yaml(Path("b.yaml"), {"sources": sources, "detectors": {"pair": entry}})


def test_narrow_bands_of_a_large_guard_are_found_with_fewer_trials(monkeypatch):
    """A rise wins by a view that is upheld, and a fall by the vote."""
    monkeypatch.setattr(threats, "FEW_TRIALS", 0)
    scored = guarded_recording()
    channels = scored.audit_data.sensors["grid.bus1"]
    plain = ("bias", "scale", "ramp", "noise")
    attacks = [one for threat in plain for one in perturbations_with(scored.audit_data, threat, channels)]

    def searched():
        judge = EpisodeJudge(scored.audit_data, scored.outcome.cases)
        found = [judge.smallest([one], goal) for goal in ("hide", "fake") for one in attacks]
        return [one and one.size * channels[0].noise_unit for one in found], judge.trials.count

    sizes, count = searched()
    assert sizes[:4] == pytest.approx([0.09, 0.162, 0.1, 0.18], rel=0.04)
    monkeypatch.setattr(exposure, "MANY_PARTIES", SENSORS)
    monkeypatch.setattr(Offsets, "serve", lambda self, *asked: self._trials.serve(*asked))
    exact_sizes, exact_count = searched()
    assert sizes == exact_sizes
    assert count < exact_count


def test_a_reading_of_zero_is_judged_though_no_bias_near_it_serves(monkeypatch):
    monkeypatch.setattr(threats, "FEW_TRIALS", 0)
    scored = guarded_recording()
    judge, (channel,) = EpisodeJudge(scored.audit_data, scored.outcome.cases), scored.audit_data.sensors["grid.bus1"]
    places = judge.trials.places(next(iter(scored.outcome.cases["hide"].values()))[0])[[3, 3]]
    sizes = np.array([1, 0.99]) * channel.typical / channel.noise_unit
    serves = Offsets(judge.trials).serve("hide", Perturbation("scale", (channel,), (-1.0,)), sizes, places, places)
    assert serves.tolist() == [True, False]


def test_a_channel_is_tried_beyond_its_range_at_the_size_that_another_needs():
    scored = guarded_recording()
    judge, (channel,) = EpisodeJudge(scored.audit_data, scored.outcome.cases), scored.audit_data.sensors["grid.bus1"]
    of_short_range = Perturbation("bias", (channel._replace(largest=10),), (0.6,))
    assert judge.smallest([of_short_range], "hide") is None
    found = judge.smallest([of_short_range, Perturbation("bias", (channel,), (-1.0,))], "hide")
    assert (found.perturbation, found.size * channel.noise_unit) == (of_short_range, pytest.approx(0.15, rel=0.03))


# Every sensor shows a sag, and it needs one of three to see that. It also alarms if many sensors disagree.
NEEDS_ONE_OF_THREE = """
import numpy as np
def predict(windows):
    volts = np.nan_to_num(windows[:, -1], nan=1.0)
    is_split = np.minimum((volts > 0.95).sum(axis=1), (volts < 0.95).sum(axis=1)) > 4
    return (volts[:, [4, 9, 15]] < 0.95).any(axis=1) | is_split
"""


@pytest.mark.parametrize("rule", ["hide: sensors >= 3", "hide: times_noise >= 500"])
def test_a_rule_does_not_pass_for_want_of_trying_the_right_pair(rule):
    write_bench(NEEDS_ONE_OF_THREE, witnesses=SENSORS)
    rules = ["hide: sensors >= 2", rule]
    required = [word for rule in rules for word in ("--require", rule)]
    protected = [word for bus in (1, 2, 3, 4, 6, 7, 8, 9, 11, 12) for word in ("--protect", f"grid.bus{bus}")]
    more = "--threat", "bias", "--workers", 1, *required, *protected
    result = cli_json("audit", "b.yaml", "--data", "day.csv", *more, code=1)
    assert [one["passed"] for one in result["rules"]] == [True, False]
    assert sum(f"grid.bus{bus}" in result["rules"][1]["why"] for bus in (5, 10, 16)) == 2
    assert result["detectors"]["pair"]["withstood_sets_of"]["hide"] == 1


@pytest.mark.parametrize(("rule", "why"), [("hide: sensors > 2", ""), ("hide: sensors >= 6", "up to 5 sensors")])
def test_a_rule_on_sensors_fails_as_not_tested_if_the_smaller_sets_are_too_many(rule, why):
    write_bench("def predict(windows):\n    return (windows[:, -1] < 0.95).any(axis=1)\n", witnesses=SENSORS)
    more = "--threat", "loss", "--workers", 1, "--require", rule
    result = cli_json("audit", "b.yaml", "--data", "day.csv", *more, code=1 if why else 0)
    assert why in result["rules"][0]["why"]
    assert result["detectors"]["pair"]["withstood_sets_of"]["hide"] == (1 if why else 2)


# A sag lasts 30 samples, which the second sensor counts. With the first sensor high, most are called a swell.
MISNAMES_BETWEEN_LOOKS = """
import numpy as np
def predict(windows):
    first, count = windows[:, -1, :2].T
    is_looked_at = np.isin(np.rint(count), {looked_at})
    return np.select([count < 0, count == 50, (first > 1.2) & ~is_looked_at], [0, 2, 2], 1)
"""


def test_a_rule_is_held_to_every_verdict_and_not_to_a_sample_of_them():
    count = np.tile(np.r_[[-1] * 120, [50] * 30, [-1] * 120, range(30)], 5)
    labels = np.select([count < 0, count == 50], ["normal", "swell"], "sag")
    volts = np.random.default_rng(0).normal(1, 0.001, 1500)
    lines = [f"{at / 10},{volts[at]:.6f},{count[at]},{labels[at]}" for at in range(1500)]
    Path("three.py").write_text(MISNAMES_BETWEEN_LOOKS.format(looked_at=_spread_first(30)[:7].tolist()))
    Path("day.csv").write_text("\n".join(["time,bus1_voltage (pu),bus2_voltage (pu),label", *lines]))
    card = {"callable": "three:predict", "window": 1, "rate_hz": 10, "classes": ["normal", "sag", "swell"]}
    write_yaml(Path("three.yaml"), card | {"channels": dict.fromkeys(VOLTAGES[:2], "pu")})
    write_yaml(Path("b.yaml"), {"sources": {"grid": {"kind": "modbus", "emulate": {"plant": "ieee39"}}}})
    command = "audit", "b.yaml", "--detector", "three=three.yaml", "--data", "day.csv"
    more = "--threat", "bias", "--protect", "grid.bus2", "--workers", 1, "--require", "misname: sensors >= 2"
    result = cli_json(*command, *more, code=1)
    (finding,) = (one for one in result["detectors"]["three"]["findings"] if one["goal"] == "misname")
    assert finding["size"] == pytest.approx(0.2, rel=0.03)
    assert result["rules"][0]["drill"] == finding["drill"]


def test_two_liars_need_the_same_sizes_however_many_sensors_a_guard_has(monkeypatch):
    guarded = {"model": "ninebus-hardened", "source": "grid", "guard": {"liars": 1}}
    write_yaml(Path("b.yaml"), {"sources": {"grid": GRID}, "detectors": {"net": guarded}})
    scored = baseline(Script(subjects_of(load_bench("b.yaml"), ["net"], ())[0][0]), 1, 60)
    pairs = map(scored.audit_data.channels_of, combinations(["grid.p2", "grid.p3", "grid.q2"], 2))
    biases = [Perturbation("bias", channels, (1.0, sign)) for channels in pairs for sign in (1.0, -1.0)]

    def searched():
        judge = EpisodeJudge(scored.audit_data, scored.outcome.cases)
        return [judge.smallest([bias], goal) for bias in biases for goal in ("hide", "misname")]

    of_few = searched()
    monkeypatch.setattr(exposure, "MANY_PARTIES", 4)
    assert searched() == of_few
    assert sum(map(bool, of_few)) >= 4
