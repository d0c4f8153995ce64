import json
import re
import threading
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, cli, cli_json, same, samples, verdicts, write_yaml

import gridbench
from gridbench.bench.files import schemas
from gridbench.core.errors import BadInput

FAULT = {"event": "corridor_fault", "corridor": "1-2"}
BIAS = {"attack": "bias", "target": "grid.p1", "offset": 1}
EXAMPLES = sorted((ROOT / "examples" / "drills").glob("*.yaml"))


def touched_s(summary):
    return (np.flatnonzero(samples(summary["run"], "grid").touched.any(axis=1)) / 10).tolist()


def test_the_same_seed_gives_the_same_summary_and_the_runs_own_files_repeat_it():
    first = gridbench.run_drill("demo", report=False)
    again = gridbench.run_drill(Path(first["run"], "drill.yaml"), report=False)
    other = gridbench.run_drill("demo", seed=2, report=False)
    assert first | {"run": "", "name": ""} == again | {"run": "", "name": ""}
    assert same(samples(first["run"], "outlet").seen, samples(again["run"], "outlet").seen)
    assert first["detectors"] != other["detectors"]


def test_replaying_a_live_run_gives_its_verdicts():
    timeline = [
        {"at": 1, "for": 2, **FAULT},
        {"at": 1.5, "for": 1.5, "attack": "iterated", "against": "fault", "budget": 0.6, "name": "aimed"},
        {"at": 2, "attack": "drop", "target": "outlet", "probability": 0.3},
    ]
    drill = {"bench": "demo", "duration": 4, "timeline": timeline}
    drill["expect"] = [{"detector": "fault", "phase": "aimed", "metric": "sop", "max": 0.99}]
    live = gridbench.run_drill(drill, live=True, report=False)
    replayed = gridbench.replay(live["run"], report=False)
    assert (
        gridbench.read_run(live["run"], "verdicts")
        .sort_values(["detector", "time"], ignore_index=True)
        .equals(gridbench.read_run(replayed["run"], "verdicts").sort_values(["detector", "time"], ignore_index=True))
    )
    assert (replayed["detectors"], replayed["expectations"]) == (live["detectors"], live["expectations"])
    assert [step["detectors"] for step in replayed["steps"]] == [step["detectors"] for step in live["steps"]]


def test_replay_with_another_detector_and_another_drill(play):
    first = play({"at": 2, "for": 4, **FAULT}, BIAS)
    drill = write_yaml(Path("other.yaml"), {"timeline": [{"at": 5, "for": 1, "attack": "drop", "target": "grid"}]})
    summary = cli_json("replay", first["run"], "--detector", "mine=ninebus-plain", "--drill", drill)
    assert list(summary["detectors"]) == ["mine"]
    assert summary["detectors"]["mine"]["detected"] == 1
    assert touched_s(summary) == pytest.approx(np.arange(5, 6, 0.1))
    assert same(verdicts(summary["run"], "mine").clean, verdicts(first["run"], "plain").clean)


def test_replay_of_a_labelled_file():
    rows = [f"{n / 10},{60 - 0.02 * (n == 40)},{'load_change' if 40 <= n < 50 else 'normal'}" for n in range(80)]
    Path("trace.csv").write_text("\n".join(["t,frequency,label", *rows]))
    scores = gridbench.replay("trace.csv", detectors=["load-change"], report=False)["detectors"]["load-change"]
    assert (scores["events"], scores["detected"], scores["misclassification"]) == (1, 1, 0)
    with pytest.raises(BadInput, match="ninebus-plain cannot judge trace: it needs omega1"):
        gridbench.replay("trace.csv", detectors=["ninebus-plain"])
    with pytest.raises(BadInput, match="past the recording's end at 8 s"):
        gridbench.replay("trace.csv", drill={"timeline": [{"at": 9, "attack": "drop", "target": "outlet"}]})


def test_repeats_by_time(play):
    assert touched_s(play({"at": 1, "for": 0.2, "repeat": 3, "every": 2.5, **BIAS})) == [1, 1.1, 3.5, 3.6, 6, 6.1]


def test_a_condition_fires_once_for_each_event_up_to_its_repeats(play):
    faults = {"at": 1, "for": 1, "repeat": 3, "every": 3, **FAULT}
    attack = {"when": {"event": "corridor_fault", "after": 0.3}, "for": 0.2, "repeat": 2, **BIAS}
    assert touched_s(play(faults, attack)) == [1.3, 1.4, 4.3, 4.4]


def test_a_crossing_starts_an_attack_and_an_event(play):
    when = {"channel": "grid.omega1", "below": -0.3}
    summary = play(
        {"at": 2, "event": "load_step", "bus": 5, "size": 0.3},
        {"when": when, "for": 0.1, **BIAS},
        {"when": when, **FAULT},
    )
    block = samples(summary["run"])
    crossing = np.argmax(block.clean[:, 0] < -0.3)
    assert crossing > 20
    assert touched_s(summary) == [crossing / 10]
    assert np.argmax(block.truth != "normal") == crossing + 1


def test_a_looped_drill_repeats():
    drill = {"bench": "ninebus", "duration": 2, "timeline": [{"at": 1.8, **BIAS}]}
    assert touched_s(gridbench.run_drill(drill, loop=True, duration_s=5, report=False)) == [1.8, 1.9, 3.8, 3.9]


def test_a_missed_expectation_exits_with_one_and_is_in_the_junit_file():
    drill = {"bench": "ninebus", "duration": 6, "timeline": [{"at": 3, "attack": "drop", "target": "grid"}]}
    drill["phases"] = [{"name": "quiet", "for": 3}]
    drill["expect"] = [
        {"detector": "fault", "metric": "sop", "min": 0.01},
        {"detector": "fault", "metric": "sop", "min": 0, "phase": "quiet"},
        {"detector": "fault", "metric": "delay_s.max", "max": 100},
        {"detector": "fault", "metric": "misclassification", "max": 0, "phase": "quiet"},
        {"stream": "grid", "metric": "rejected", "max": 0},
    ]
    summary = cli_json("drill", write_yaml(Path("drill.yaml"), drill), "--junit", "out/junit.xml", code=1)
    assert [(e["value"], e["passed"]) for e in summary["expectations"]] == [
        (0, False),
        (None, False),
        (None, False),
        (0, True),
        (0, True),
    ]
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), len(suite.findall("testcase/failure"))) == ("5", "3", 3)


def test_an_interrupted_drill_does_not_pass():
    stopping = threading.Event()
    stopping.set()
    drill = {"bench": "ninebus", "duration": 60, "expect": [{"detector": "fault", "metric": "windows", "min": 0}]}
    assert not gridbench.run_drill(drill, stopping=stopping)["passed"]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("{attack: nosie, target: grid, scale: 1}", "did you mean 'noise'"),
        ("{attack: drop, target: grid.p4}", "matches no channel"),
        ("{attack: drop, target: [grid.p1, outlet/999.frequency]}", "matches no channel"),
        ("{at: 61s, attack: drop, target: grid}", "past the drill's end"),
        ("{at: 55s, for: 6s, attack: drop, target: grid}", "past the drill's end"),
        ("{for: 1s, repeat: 9, every: 10s, attack: drop, target: grid}", "past the drill's end"),
        ("{for: -2s, attack: drop, target: grid}", "cannot be negative"),
        ("{attack: noise, target: grid, sacle: 1}", "did you mean 'scale'"),
        ("{attack: noise, target: grid, scale: .nan}", "finite"),
        ("{atack: noise}", "did you mean 'attack'"),
        ("{attack: gradient, target: grid, budget: 1}", "`against`: fault or plain"),
        ("{attack: gradient, target: outlet, against: fault, budget: 1}", "fault watches grid"),
        (
            "{attack: iterated, against: fault, budget: 1, goal: fake, label: corridor_12}",
            "did you mean 'corridor_1-2'",
        ),
        ("{attack: 'nowhere:Thing', target: grid}", "cannot import nowhere"),
        ("{event: corridor_fault, corridor: 1-4}", "did you mean"),
        ("{event: load_switch}", "outlet or campus"),
        ("{event: clear, when: {channel: grid.w, above: 1}}", "matches no channel"),
    ],
)
def test_a_wrong_step_is_refused_before_anything_starts(step, cause):
    Path("drill.yaml").write_text(
        f"bench: demo\nduration: 60s\ntimeline:\n  - {{event: clear, source: grid}}\n  - {step}\n"
    )
    with pytest.raises(BadInput, match=f"drill.yaml, line 5: .*{re.escape(cause)}"):
        gridbench.run_drill("drill.yaml")
    assert not Path("runs").exists()


def test_hardware_takes_no_event_unless_it_is_writable():
    bench = {"sources": {"grid": {"kind": "modbus", "map": "ninebus", "url": "tcp://127.0.0.1:1"}}}
    with pytest.raises(BadInput, match="writable: true"):
        gridbench.run_drill({"duration": 1, "timeline": [FAULT]}, bench=bench, live=True)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_examples_show_what_they_say(path):
    jsonschema.validate(yaml.safe_load(path.read_text()), schemas.drill_schema())
    summary = gridbench.run_drill(path, report=False)
    assert summary["passed"], summary["expectations"]
    assert summary["expectations"], summary["expectations"]


def test_starter_files_run_and_their_schemas_catch_mistakes():
    cli("init", "lab")
    assert "exists already" in cli("init", "lab", code=2).stderr
    assert gridbench.run_drill("lab/drill.yaml", report=False)["passed"]
    for kind, typo in (("bench", ("profile", "profil")), ("drill", ("attack: noise", "attack: nosie"))):
        schema, text = json.loads(Path(f"lab/{kind}.schema.json").read_text()), Path(f"lab/{kind}.yaml").read_text()
        jsonschema.validate(yaml.safe_load(text), schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(text.replace(*typo)), schema)


@pytest.mark.parametrize(
    ("kind", "expected_s"), [("load_step", [1]), ("line_trip", [2]), ("reclose", [3]), ("Bus_Fault", [4])]
)
def test_a_condition_tells_the_kinds_of_event_apart(play, kind, expected_s):
    events = [
        {"at": 1, "event": "load_step", "bus": 5, "size": 0.1},
        {"at": 2, "event": "line_trip", "line": "5-7"},
        {"at": 3, "event": "reclose", "line": "5-7"},
        {"at": 4, "event": "bus_fault", "bus": 7},
    ]
    ambush = {"when": {"event": kind}, "for": 0.1, "repeat": 5, **BIAS}
    summary = play(*events, ambush, duration=5)
    assert touched_s(summary) == expected_s
    assert touched_s(gridbench.replay(summary["run"], drill={"timeline": [ambush]}, report=False)) == expected_s


@pytest.mark.parametrize("kind", ["fdr", "pmu"])
@pytest.mark.parametrize("speed", [0.5, 1, 2])
def test_an_emulators_speed_does_not_move_events(play, kind, speed):
    bench = {"sources": {"outlet": {"kind": kind, "emulate": {"speed": speed}}}}
    bench["detectors"] = {"load": {"model": "load-change", "source": "outlet"}}
    summary = play({"at": 9, "for": 5, "event": "load_switch", "watts": 3000}, bench=bench, duration=20)
    block = samples(summary["run"])
    onsets_s = (np.unique(block.onset_ns[block.truth == "load_change"] // 10**6) - block.time_ns[0] // 10**6) / 1000
    assert set(onsets_s.round(2)) == {9, 14}
    assert summary["detectors"]["load"]["availability"] == 1


EVENTS = st.sampled_from([FAULT, FAULT | {"corridor": "2-3"}, {"event": "line_trip", "line": "4-5"}])
ATTACKS = st.sampled_from(
    [
        {"attack": "bias", "offset": 1},
        {"attack": "noise", "scale": 1},
        {"attack": "delay", "by": 0.4},
        {"attack": "replay", "back": 0.7},
        {"attack": "ramp", "slope": -1},
    ]
)
TIMINGS = st.fixed_dictionaries(
    {"at": st.sampled_from([0, 0.55, 2]), "repeat": st.integers(2, 4)},
    optional={"for": st.sampled_from([0.2, 0.6]), "when": st.just({"event": "corridor_*"})},
).flatmap(lambda timing: st.sampled_from([0.6, 1]).map(lambda every_s: timing | {"every": every_s}))


@settings(max_examples=25)
@given(
    st.lists(st.tuples(EVENTS, TIMINGS), min_size=1, max_size=3),
    st.lists(st.tuples(ATTACKS, TIMINGS, st.sampled_from([0.003, 0.1])), min_size=1, max_size=3),
)
def test_no_timeline_exceeds_a_budget_and_no_step_counts_more_than_its_run(events, attacks):
    channels = ["p1", "q2", "p3"]  # one for each attack, so that each budget can be seen alone
    timeline = [event | timing for event, timing in events]
    for (attack, timing, budget), channel in zip(attacks, channels, strict=False):
        timeline.append(attack | timing | {"budget": budget, "target": f"grid.{channel}"})
    summary = gridbench.run_drill({"bench": "ninebus", "duration": 7, "timeline": timeline}, report=False)
    block = samples(summary["run"])
    change = dict(zip(block.group.channel_names, np.abs(block.seen - block.clean).max(axis=0), strict=True))
    assert all(change[channel] <= budget * (1 + 1e-8) for (*_, budget), channel in zip(attacks, channels, strict=False))
    for step in summary["steps"]:
        for name, scores in step["detectors"].items():
            for count in ("windows", "touched", "events", "detected", "identified", "alarms", "false_alarms"):
                assert (scores[count] or 0) <= summary["detectors"][name][count]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"seed": -1}, "seed: should be greater than or equal to 0"),
        ({"duration_s": 0}, "duration_s: a duration must be longer than 0 s"),
        ({"detectors": "fault=ninebus-plain"}, "detectors: should be a valid list"),
        ({"out": 7}, "out: "),
        ({"bench": 7}, "a bench is a built-in name, a path or a dictionary, not int"),
        ({"influxdb": "localhost"}, "http://HOST:PORT"),
    ],
)
def test_a_bad_argument_is_bad_input(arguments, cause):
    with pytest.raises(BadInput, match=cause):
        gridbench.run_drill("demo", **arguments)
    assert not Path("runs").exists()
