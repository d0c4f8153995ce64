import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from rigs import bench_with, model_of, only, rig
from support import cli_json

QUICK = "--workers", 1


def failures(bench, *rules, threats=("bias",), code=1, more=()):
    required = [word for rule in rules for word in ("--require", rule)]
    result = cli_json("audit", bench, *only(*threats), *QUICK, *required, *more, code=code)
    assert result["passed"] is (code == 0)
    return {one["rule"]: one["why"] for one in result["rules"] if not one["passed"]}


def test_each_rule_is_held_to_what_was_found():
    """The rig's relay is fooled by 12 V at a noise of 0.05 V, and a sag is hidden by 8 V."""
    holding = [
        "fake: times_noise >= 200",
        "FAKE : sensors>=1",
        "clean: misclassification <= 1%",
        "labels: misclassification < 0.01",
    ]
    failing = {
        "fake: times_noise >= 300": "a bias of -12",
        "hide: sensors >= 2": "with 1 sensor",
        "hide: times_noise >= 10": "with no false value",
        "clean: detected > 1000": "its detected with no attack is",
        "clean: proved_right >= 0.9": "not tested",
        "loadings: misclassification <= 0.5": "not tested",
    }
    failed = failures(rig(), *holding, *failing, threats=("bias", "freeze"), more=("--junit", "rules.xml"))
    assert failed.keys() == failing.keys()
    assert not [rule for rule, words in failing.items() if words not in failed[rule]]
    cases = ElementTree.parse("rules.xml").findall("testsuite[@name='relay']/testcase")
    assert {case.get("name"): len(case) for case in cases} == dict.fromkeys(holding, 0) | dict.fromkeys(failing, 1)


@pytest.mark.parametrize(
    ("body", "rule", "words"),
    [
        ("return np.zeros(len(a), int)", "hide: sensors >= 1", "no attack is needed"),
        ("return np.ones(len(a), int)", "hide: times_noise >= 1", "no attack is needed"),
        ("return np.ones(len(a), int)", "fake: sensors >= 1", "no attack is needed"),
        ("return (a < 218) * 1", "hide: sensors >= 1", "for surge"),
    ],
)
def test_a_detector_that_fails_with_no_attack_cannot_pass(body, rule, words):
    assert words in failures(bench_with(model_of("poor", body)), rule)[rule]


def test_what_was_not_tested_cannot_pass():
    bench, rule = rig(), "hide: sensors >= 1"
    Path("rig.py").write_text(Path("rig.py").read_text().replace('"surge"]', '"surge", "outage"]'))
    assert failures(bench, rule, "fake: sensors >= 1") == {rule: "not tested on outage"}

    one_alarm = model_of("one", "return ((a < 218) | (b > 11)) * 1", ("normal", "trip"), truth={"s*": "trip"})
    failed = failures(bench_with(one_alarm), "misname: sensors >= 1", rule)
    assert failed == {"misname: sensors >= 1": "not tested: it has only one kind of alarm"}

    Path("latch.py").write_text(
        "class Latch:\n    def __call__(self, windows):\n        return (windows[:, -1, 0] < 218) * 1\n"
    )
    stateful = model_of(
        "state", "", ("normal", "sag"), callable="latch:Latch", stateful=True, truth={"surge": "normal"}
    )
    assert "keeps a state" in failures(bench_with(stateful), rule, threats=("freeze", "aimed"))[rule]
    assert not failures(bench_with(stateful), rule, threats=("freeze",), code=0)


@pytest.mark.parametrize(
    ("body", "threat", "words"),
    [
        ("return ((np.nan_to_num(b) > 11) | (a < 218)) * (c != 0)", "scale", "a gain error of -50"),
        ("return ((np.nan_to_num(b) > 11) | (a < 218)) * (c < 5000)", "bias", "a bias of +5000"),
        ("return np.where(np.isnan(c) & (a > 218) & (b < 11), np.nan, (b > 11) | (a < 218))", "loss", "no verdict"),
    ],
)
def test_a_weakness_at_zero_at_an_extreme_or_between_events_cannot_pass(body, threat, words):
    model, rule = model_of("odd", body, ("normal", "trip"), truth={"s*": "trip"}), "hide: sensors >= 2"
    more = "--protect", "rig.a", "--protect", "rig.b"
    assert words in failures(bench_with(model), rule, threats=(threat,), more=(*more, "--out", "audit"))[rule]
    result = json.loads(Path("audit/result.json").read_text())
    assert result["detectors"]["relay"]["protect"] == ["rig.c"]
    assert "Not tested: " in " ".join(result["headlines"]["relay"])
