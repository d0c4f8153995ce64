"""What did not happen, was lost, or could not be computed must fail, and say why."""

import json
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import GRID, cli, cli_json, problems, same, samples, verdicts, wrapped_hardened, write_yaml

import gridbench
from gridbench.core.errors import BadInput
from gridbench.ingest import inbox
from gridbench.models import files

FAULT = {"event": "corridor_fault", "corridor": "1-2"}
BIAS = {"attack": "bias", "target": "grid.p1", "offset": 0.001}
GATE = {
    "bench": "ninebus",
    "duration": 60,
    "timeline": [{"at": 8, "for": 6, "repeat": 3, "every": 18, **FAULT}],
    "expect": [
        {"detector": "fault", "metric": "missed_events", "max": 0},
        {"detector": "fault", "metric": "false_alarms", "max": 0},
        {"detector": "fault", "metric": "delay_s.max", "max": 0.5},
    ],
}
HIDING = GATE | {
    "duration": 12,
    "timeline": [
        {"at": 4, "for": 3, **FAULT},
        {"at": 3, "for": 5, "attack": "query", "against": "fault", "goal": "hide", "budget": 1},
    ],
    "expect": GATE["expect"][:1],
}


def values(summary):
    return [(expectation["value"], expectation["passed"]) for expectation in summary["expectations"]]


@pytest.mark.parametrize(
    ("body", "window", "expected", "problem"),
    [
        ("return net.probabilities(windows)", 10, [(0, True), (0, True), (0, True)], None),
        ("return np.ones(len(windows), int)", 10, [(3, False), (1, False), (None, False)], None),
        ("return np.zeros(len(windows), int)", 10, [(3, False), (0, True), (None, False)], None),
        ("return rng.integers(2, size=len(windows))", 10, [(3, False), (1, False), (None, False)], None),
        ("return net.probabilities(windows[:, :10])", 40, [(0, True), (3, False), (3, False)], None),
        ("raise OSError('no licence')", 10, [(3, False), (None, False), (None, False)], "OSError: no licence"),
        ("sys.exit()", 10, [(3, False), (None, False), (None, False)], "it called sys.exit()"),
    ],
    ids=["right", "always", "never", "coin", "late", "raising", "exiting"],
)
def test_nothing_missed_no_false_alarm_and_prompt(body, window, expected, problem):
    model = wrapped_hardened("mine", body, window=window)
    summary = gridbench.run_drill(GATE, detectors=[f"fault={model}"], report=False)
    assert values(summary) == expected
    assert problems(summary) == ({"detector": f"fault failed on 591 of 591 windows: {problem}"} if problem else {})
    assert summary["passed"] is all(passed for _, passed in expected)


def test_the_hardened_net_passes_that_gate():
    assert gridbench.run_drill(GATE, report=False)["passed"] is True


@pytest.mark.parametrize("culprit", ["detector", "attack"])
def test_sys_exit_fails_the_drill_in_the_terminal_the_junit_file_and_the_report(culprit):
    Path("quit.py").write_text(
        "import sys\nfrom gridbench import Attack\n"
        "class Quit(Attack):\n    def propose(self, view):\n        sys.exit(0)\n"
    )
    drill = {"bench": "ninebus", "duration": 3}
    swap = ["--detector", f"fault={wrapped_hardened('mine', 'sys.exit(0)')}"]
    if culprit == "attack":
        drill["timeline"], swap = [{"attack": "quit:Quit", "target": "grid"}], []
    done = cli("drill", write_yaml(Path("d.yaml"), drill), *swap, "--out", "run", "--junit", "junit.xml", code=1)
    failure = ElementTree.parse("junit.xml").find("testsuite/testcase/failure").get("message")
    assert all("it called sys.exit(0)" in text for text in (done.stdout, failure, Path("run/report.html").read_text()))
    assert json.loads(Path("run/summary.json").read_text())["passed"] is False


@pytest.mark.parametrize(
    "code",
    [
        "raise SystemExit\n",
        "from gridbench import Attack\nclass Quit(Attack):\n    def check(self, *_):\n        raise SystemExit\n",
    ],
)
def test_sys_exit_before_the_drill_starts_is_bad_input(play, code):
    Path("quit.py").write_text(code)
    with pytest.raises(BadInput, match=r"called sys\.exit\(\)"):
        play({"attack": "quit:Quit", "target": "grid"})


def test_a_few_failures_fail_unless_the_drill_allows_them():
    model = wrapped_hardened("mine", "return net.probabilities(windows) + 0 * windows.sum(axis=(1, 2))[:, None]")
    drill = {
        "bench": "ninebus",
        "duration": 5,
        "timeline": [{"at": 2, "for": 0.1, "attack": "drop", "target": "grid.p1"}],
    }
    strict = gridbench.run_drill(drill, detectors=[f"fault={model}"], report=False)
    assert problems(strict) == {"detector": "fault failed on 10 of 41 windows: it returned NaN"}
    drill["expect"] = [{"detector": "fault", "metric": "failures", "max": 10}]
    assert gridbench.run_drill(drill, detectors=[f"fault={model}"], report=False)["passed"]


def test_an_attack_whose_detector_raises_at_its_queries_has_not_been_withstood():
    model = wrapped_hardened("mine", "assert len(windows) < 70 or 1 / 0; return net.probabilities(windows)")
    step = {"at": 2, "attack": "query", "queries": 4000, "against": "fault", "budget": 1}
    drill = {"bench": "ninebus", "duration": 3, "timeline": [step]}
    summary = gridbench.run_drill(drill, detectors=[f"fault={model}"], report=False)
    assert list(problems(summary)) == ["attack"]
    assert summary["detectors"]["fault"]["sop"] is None


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"when": {"channel": "grid.omega1", "above": 100}}, "The condition of ambush never began to hold"),
        ({"when": {"event": "corridor_fault", "after": 5}}, "The run ended before ambush began"),
        ({"at": 1.01, "for": 0.05}, "No sample of its target came during ambush"),
    ],
)
@pytest.mark.parametrize("optional", [False, True])
def test_a_step_that_never_happened_fails_unless_it_is_optional(play, step, cause, optional):
    summary = play({"at": 1, **FAULT}, {"name": "ambush", "optional": optional, **BIAS, **step}, duration=2)
    assert summary["passed"] is optional
    assert summary["remarks"][0].startswith(cause)
    assert list(problems(summary).values()) == ([] if optional else summary["remarks"])
    assert gridbench.replay(summary["run"], report=False)["passed"] is optional


def test_an_interrupted_drill_fails_and_a_stopped_recording_has_no_verdict():
    stopping = threading.Event()
    stopping.set()
    drill = gridbench.run_drill({"bench": "ninebus", "duration": 60}, stopping=stopping)
    assert drill["passed"] is False
    assert list(problems(drill)) == ["interrupted"]
    recording = gridbench.run_drill(None, bench="ninebus", duration_s=60, stopping=stopping)
    assert recording["passed"] is None
    assert recording["interrupted"]


def test_a_drill_that_is_played_only_in_part_does_not_pass():
    summary = gridbench.run_drill(GATE, duration_s=20, report=False)
    assert all(passed for _, passed in values(summary))
    assert problems(summary) == {"cut_short": "Only 20 s of the drill's 60 s were played."}


def test_frames_dropped_under_overload_fail_the_run_and_its_replay(play, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_WAITING", 45)
    summary = play(bench={"sources": {"grid": GRID}})
    assert problems(summary) == {"lost_frames": "The bench dropped 55 frames, because it was overloaded."}
    again = gridbench.replay(summary["run"], report=False)
    assert (again["passed"], again["problems"], again["streams"]) == (False, summary["problems"], summary["streams"])


def test_attacks_aimed_at_another_model_are_a_transfer_test_and_no_pass():
    drill = HIDING | {"expect": [{"detector": "fault", "metric": "availability", "min": 1}]}
    first = gridbench.run_drill(drill, report=False)
    assert gridbench.replay(first["run"], detectors=["fault=ninebus-hardened"], report=False)["passed"] is True
    swapped = cli_json("replay", first["run"], "--detector", "fault=ninebus-plain", code=1)
    assert values(swapped) == [(1, True)]
    assert swapped["transfer"] == ["fault"]
    assert "says nothing of its robustness" in problems(swapped)["transfer"]
    assert list(problems(gridbench.replay(swapped["run"], report=False))) == ["transfer"]
    renamed = cli_json("replay", first["run"], "--detector", "mine=ninebus-plain")
    assert renamed["passed"] is None
    assert renamed["transfer"] == ["mine"]


def test_a_swapped_model_is_aimed_at_anew_with_the_same_physical_budget():
    tiny = dict.fromkeys(files.load("ninebus-plain").card.channels, 1e-9)
    model = wrapped_hardened("mine", scale=tiny)
    drill = write_yaml(Path("drill.yaml"), HIDING)
    original = cli_json("drill", drill, "--detector", f"fault={wrapped_hardened('same')}", code=1)
    swapped = cli_json("drill", drill, "--detector", f"fault={model}", code=1)
    other = cli_json("drill", drill, "--detector", "fault=ninebus-plain", code=1)
    assert values(swapped) == values(other) == [(1, False)]
    assert same(samples(swapped["run"]).seen, samples(original["run"]).seen)
    assert not same(samples(other["run"]).seen, samples(original["run"]).seen)
    repeated = gridbench.run_drill(Path(swapped["run"], "drill.yaml"), report=False)
    assert same(verdicts(repeated["run"], "fault").seen_confidence, verdicts(swapped["run"], "fault").seen_confidence)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("ninebus-plain", "say which detector it replaces, as NAME=ninebus-plain: fault or plain"),
        ("falt=ninebus-plain", "did you mean 'fault'"),
        ("fault=load-change", "it needs frequency"),
    ],
)
def test_a_wrong_swap_is_refused(given, cause):
    with pytest.raises(BadInput, match=f"--detector {given}: .*{cause}"):
        gridbench.run_drill(GATE, detectors=[given])


def test_missing_nothing_where_nothing_happened_is_said_to_show_nothing(play):
    assert "No event happened that could be missed" in play(duration=2, expect=GATE["expect"][:1])["remarks"][0]
