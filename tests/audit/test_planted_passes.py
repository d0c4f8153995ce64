"""Weaknesses that a search along slopes and events would miss, and on which a rule must still fail."""

from pathlib import Path

import numpy as np
import pytest
from support import cli_json, write_yaml

import gridbench

NOISE = 0.01
# The median of five meters names the level. `off` is how far each reads from it, and WEAKNESS shifts the verdict.
MEDIAN = """
import numpy as np
def predict(windows):
    now = np.nan_to_num(windows[:, -1], nan=1.0)
    level, lost = np.median(now, axis=1), np.isnan(windows[:, -1]).T
    off = (windows[:, -1] - level[:, None]).T
    verdict = np.select([level < 0.5, level > 1.5], [1, 2], 0)
    return np.where(WEAKNESS, 2, verdict)
"""
OPPOSITE = "(verdict == 1) & (off[1] > 0.1) & (off[3] < -0.1)"


def audited(code, *more, meters="abcde", event_s=1, exit_code=1, **card):
    levels = np.r_[[1] * 700, np.tile(np.repeat([0, 1, 2, 1], [10 * event_s, 60, 10, 60]), 2)]
    values = levels[:, None] + np.random.default_rng(0).normal(0, NOISE, (len(levels), len(meters)))
    labels = np.array(["sag", "normal", "swell"])[levels]
    rows = [f"{at / 10},{','.join(map(str, values[at].round(5)))},{labels[at]}" for at in range(len(levels))]
    Path("day.csv").write_text("\n".join([f"time,{','.join(meters)},label", *rows]))
    Path("own.py").write_text(code)
    card = {"callable": "own:predict", "window": 1, "rate_hz": 10, "classes": ["normal", "sag", "swell"]} | card
    write_yaml(Path("own.yaml"), card | {"channels": dict.fromkeys(meters, "")})
    sources = {"lab": {"kind": "modbus", "emulate": {"recording": "day.csv"}}}
    write_yaml(Path("b.yaml"), {"sources": sources, "detectors": {"own": {"model": "own.yaml", "source": "lab"}}})
    return cli_json("audit", "b.yaml", "--data", "day.csv", "--workers", 1, "--threat", "bias", *more, code=exit_code)


@pytest.mark.parametrize(
    ("weakness", "rule", "words"),
    [
        (OPPOSITE, "misname: sensors >= 3", "on lab.b and lab.d (not all in one direction"),
        (f"{OPPOSITE} & (off[4] > 0.1)", "misname: times_noise >= 20", "on lab.b, lab.d and lab.e"),
        ("lost[1] & (off[3] < -0.1) & (verdict == 0)", "fake: sensors >= 3", "losing lab.b beside a bias of -0."),
    ],
)
def test_a_few_sensors_are_tried_in_every_direction_and_with_some_lost(weakness, rule, words):
    (result,) = audited(MEDIAN.replace("WEAKNESS", weakness), "--threat", "loss", "--require", rule)["rules"]
    assert words in result["why"]
    assert not gridbench.run_drill(result["drill"], report=False)["passed"]


def test_a_plain_median_passes_and_a_majority_of_its_sensors_protects_it():
    rules = "--require", "misname: sensors >= 3", "--require", "misname: times_noise >= 20"
    result = audited(MEDIAN.replace("WEAKNESS", "False"), *rules, exit_code=0)
    assert len(result["detectors"]["own"]["protect"]) == 3


@pytest.mark.parametrize(
    ("weakness", "words"),
    [
        ("(verdict == 1) & (off[0] > 0.1) & (off[1] < -0.1)", "on lab.bus1 (not all in one direction"),
        ("(verdict == 1) & lost[0] & ~lost[1]", "losing lab.bus1_voltage can"),
    ],
)
def test_so_are_the_channels_of_one_sensor(weakness, words):
    meters = ["bus1_voltage", "bus1_current", "c", "d", "e"]
    more = "--threat", "loss", "--require", "misname: sensors >= 2"
    (result,) = audited(MEDIAN.replace("WEAKNESS", weakness), *more, meters=meters)["rules"]
    assert words in result["why"]


def test_a_long_event_can_be_misnamed_by_its_late_part():
    late = "(windows[:, 0, 2] < 0.5) & (verdict == 1) & (off[0] > 0.1)"
    protected = [word for meter in "bcde" for word in ("--protect", f"lab.{meter}")]
    more = *protected, "--require", "misname: sensors >= 2"
    result = audited(MEDIAN.replace("WEAKNESS", late), *more, event_s=40, window=55)
    assert "on lab.a" in result["rules"][0]["why"]
    assert result["detectors"]["own"]["findings"][0]["goal"] == "misname"


SLOW_SUM = """
class predict:
    total = 0.0
    def __call__(self, windows):
        a, b = windows[0, -1]
        self.total = max(0.0, self.total + min(a - b, 0.1) - 0.05)
        return [1 if b < 0.5 else 2 if b > 1.5 or self.total > 3 else 0]
"""


def test_a_stateful_detector_is_lied_to_for_long_enough_to_fill_its_sum():
    """Its sum needs 6 s of the largest lie that it counts."""
    more = "--protect", "lab.b", "--require", "fake: times_noise >= 10"
    result = audited(SLOW_SUM, *more, meters="ab", stateful=True)
    (finding,) = result["detectors"]["own"]["findings"]
    assert finding["size"] == pytest.approx(0.06, rel=0.1)


def test_a_lasting_attack_fails_a_rule_though_every_episode_is_too_short_for_it():
    """This sum needs 35 s."""
    more = "--protect", "lab.b", "--require", "fake: sensors >= 2"
    result = audited(SLOW_SUM.replace("> 3 else", "> 17.5 else"), *more, meters="ab", stateful=True)
    assert "if sustained, raises false alarms" in result["rules"][0]["why"]
    assert result["detectors"]["own"]["protect"] == ["lab.a"]


def test_one_liar_raises_false_alarms_in_the_few_quiet_moments_that_a_guard_cannot_prove():
    more = "--only", "fault", "--guard", "fault=1", "--threat", "bias", "--duration", 120, "--workers", 1
    protected = [word for name in ("p*", "delta*", "q1", "q3") for word in ("--protect", f"grid.{name}")]
    result = cli_json("audit", "ninebus", *more, *protected, "--require", "fake: sensors >= 2", code=1)
    (rule,) = result["rules"]
    assert "on grid.q2" in rule["why"]
    assert rule["drill"].endswith("least-false-alarm.yaml")
    assert not gridbench.run_drill(rule["drill"], report=False)["passed"]
