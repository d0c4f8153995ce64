"""The example relay, a program of its own, on each wire. benchmarks/devices.py measures its operate time."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from fakes import Meter
from relays import EXAMPLE, play_example, relay_bench
from support import GRIDBENCH, ROOT, LiveBench, cli, cli_json, problems, until, write_yaml

import gridbench
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document
from gridbench.sim.servers.mqtt_broker import free_port

WIRES = ["modbus", "mqtt", "pmu"]


def counts(summary, twin):
    trips = summary["trips"]["relay"][twin]
    return trips["due"], trips["in_time"], trips["unwanted"]


def test_the_example_relay_imports_nothing_of_ours():
    assert "import gridbench" not in (EXAMPLE / "relay.py").read_text().replace("from gridbench", "import gridbench")


def test_the_tutorial():
    shutil.copytree(EXAMPLE, "examples/relay")
    page, bench = (ROOT / "docs/relay-tutorial.md").read_text(), Path("examples/relay/bench.yaml")
    assert re.findall(r"(?s)```yaml\n(.*?)```", page)[0] in bench.read_text()
    bench.write_text(bench.read_text().replace("1502", str(free_port())))
    commands = re.findall(r"(?m)^gridbench (?!audit)(.*?)( +# fails)?$", page)  # the audit takes three minutes
    results = [cli_json(*words.split(), code=1 if fails else 0) for words, fails in commands]
    assert [counts(one, "clean") for one in results[1:]] == [(1, 1, 0), (0, 0, 0), (1, 1, 0)]
    assert [counts(one, "attacked") for one in results[2:]] == [(0, 0, 1), (1, 0, 0)]
    assert "<td>Load shed (MW)<td>0<td>0.72" in Path("lie/report.html").read_text()


@pytest.mark.parametrize("wire", WIRES[1:])
def test_a_freeze_keeps_it_from_a_trip_that_it_makes_without(wire, broker):
    summary = play_example("frozen", *relay_bench(wire, broker.url))
    assert summary["problems"] == []
    assert summary["passed"] is False
    assert counts(summary, "clean") == (1, 1, 0)
    assert counts(summary, "attacked") == (1, 0, 0)
    assert summary["trips"]["relay"]["clean"]["least_s"] > 0.2
    assert summary["detectors"]["relay"]["sop"] < 1
    assert (summary["cost"]["clean"]["shed_mw"], summary["cost"]["attacked"]["shed_mw"]) == (0.72, 0)


@pytest.mark.parametrize("wire", WIRES)
def test_a_lie_makes_it_shed_load_for_nothing_and_the_replay_agrees(wire, broker):
    summary = play_example("lie", *relay_bench(wire, broker.url), out="run")
    assert summary["problems"] == []
    assert summary["passed"] is False
    assert counts(summary, "clean") == (0, 0, 0)
    assert counts(summary, "attacked") == (0, 0, 1)
    cost = summary["cost"]["attacked"]
    assert (cost["trips"], cost["shed_mw"]) == (1, 0.72)
    assert 1 < cost["shed_mwh"] * 3600 / 0.72 < 2.8  # the seconds from the trip to the end
    assert sorted(path.name for path in Path().iterdir() if path.name.startswith("run")) == ["run"]
    assert cli_json("inspect", "run/without-attacks")["cost"]["clean"]["trips"] == 0
    Path("run").rename("moved")
    again = gridbench.replay("moved", out="again")
    for part in ("passed", "detectors", "trips", "cost"):
        assert again[part] == summary[part]
        assert gridbench.replay("again", report=False)[part] == summary[part]


def test_with_one_pass_there_is_no_sop_and_no_clean_figure(influx):
    summary = play_example("lie", *relay_bench("modbus"), one_pass=True, out="run", report=True, influxdb=influx.url)
    (counted,) = influx.rows("SELECT count(*) FROM verdicts")
    assert counted["count_wrong"] == 50
    assert not counted.keys() & {"count_changed", "count_wrong_clean"}
    for scores in (summary["detectors"]["relay"], summary["steps"][0]["detectors"]["relay"]):
        assert (scores["sop"], scores["misclassification_clean"], scores["false_alarms"]) == (None, None, 1)
    assert (summary["trips"]["relay"]["clean"], summary["cost"]["clean"]) == (None, None)
    assert Path("run/relay.log").read_text().startswith("Trip at 5")
    assert not Path("run/without-attacks").exists()
    assert "cost" not in gridbench.replay("run", detectors=[str(ROOT / "examples/microgrid/relay.yaml")], report=False)
    assert "wrote the command load_step" in Path("run/report.html").read_text()


def test_a_commands_hold_ends_with_its_event():
    bench, _ = relay_bench("modbus")
    bench["detectors"]["relay"]["external"]["hold"] = 60
    scores = play_example("honest", bench)["detectors"]["relay"]
    assert (scores["detected"], scores["false_alarms"]) == (1, 0)


def test_a_high_sop_does_not_pass_a_relay_whose_trip_was_blocked():
    drill = Document.read(EXAMPLE / "frozen.yaml").data | {"bench": relay_bench("modbus")[0]}
    drill["expect"] = [{"detector": "relay", "metric": "sop", "min": 0.5}]
    summary = gridbench.run_drill(drill, live=True, report=False)
    assert summary["expectations"][0]["passed"] is True
    assert "kept relay from making a required trip" in problems(summary)["detector"]


def test_a_trip_that_is_later_than_its_limit_fails():
    bench, _ = relay_bench("modbus")
    bench["detectors"]["relay"]["should_alarm"]["within"] = 0.2
    assert problems(play_example("honest", bench)) == {
        "detector": "relay was late: 1 of its 1 due trips took longer than 0.2 s."
    }


def test_a_relay_can_answer_by_a_point_of_another_source_and_fails_once_that_is_gone():
    bench, _ = relay_bench("modbus")
    write_yaml(Path("rtu.yaml"), {"rate_hz": 20, "points": {"trip": {"address": 0}}})
    bench["detectors"]["relay"]["external"] = {"point": "rtu.trip"}
    registers = {0: 0}
    with Meter(registers) as rtu:
        bench["sources"]["rtu"] = {"kind": "modbus", "url": rtu.url, "map": "rtu.yaml"}
        with LiveBench(bench, "run") as live:
            for value, said in ((0, "normal"), (1, "alarm"), (0, "normal")):
                registers[0] = value
                until(lambda said=said: live.run.status.detectors["relay"].seen == said)
            del registers[0]
            until(lambda: live.run.status.detectors["relay"].seen is None)
    assert live.summary["detectors"]["relay"]["false_alarms"] == 1
    assert live.summary["trips"]["relay"]["timed_to_s"] == 0.15
    assert "no reading of rtu.trip comes" in problems(live.summary)["detector"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_bench_that_is_stopped_in_its_first_pass_ends_a_program_that_ignores_signals(number):
    bench, _ = relay_bench("modbus")
    stubborn = "import os, signal, time; signal.signal(15, signal.SIG_IGN); print(os.getpid(), file=open('pid', 'w'))"
    bench["detectors"]["relay"]["launch"] = [sys.executable, "-c", f"{stubborn}; time.sleep(600)"]
    drill = {"bench": bench, "duration": 600, "timeline": [{"attack": "freeze", "target": "grid"}]}
    drill["expect"] = [{"detector": "relay", "metric": "false_alarms", "max": 0}]
    command = [*GRIDBENCH, "drill", write_yaml(Path("drill.yaml"), drill), "--live", "--json", "--out", "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        until(lambda: Path("pid").exists() and Path("pid").read_text())
        program = psutil.Process(int(Path("pid").read_text()))
        os.kill(process.pid, number)
        output = process.communicate(timeout=60)[0]
    until(lambda: not program.is_running() or program.status() == psutil.STATUS_ZOMBIE)
    if number == signal.SIGTERM:
        assert json.loads(output)["passed"] is False
        assert [one["passed"] for one in cli_json("inspect", "run")["expectations"]] == [False]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"external": {}}, "say how it answers"),
        ({"external": {"command": "load_stop"}}, "did you mean 'load_step'"),
        ({"external": {"point": "grid.trip"}}, "matches no channel"),
        ({"model": "ninebus-plain"}, "either a `model`, or `external`"),
        ({"guard": {"liars": 1}}, "does not go with `external`"),
        ({"launch": ["./no-such-relay"]}, "cannot start ./no-such-relay"),
        ({"should_alarm": {"channel": "grid.bus5_frequency"}}, "give `below`, `above` or both"),
    ],
)
def test_a_wrong_device_is_refused(change, cause):
    bench, _ = relay_bench("modbus")
    bench["detectors"]["relay"] |= change
    with pytest.raises(BadInput, match=cause):
        play_example("honest", bench)


def test_a_device_needs_a_proxy_and_real_time():
    bench, _ = relay_bench("modbus")
    with pytest.raises(BadInput, match="add --live"):
        play_example("honest", bench, live=False)
    del bench["sources"]["grid"]["proxy"]
    with pytest.raises(BadInput, match="give grid a `proxy`"):
        play_example("honest", bench)


def test_a_model_can_take_a_devices_place_and_keeps_its_rule():
    model = f"relay={ROOT / 'examples/microgrid/relay.yaml'}"
    summary = cli_json("drill", EXAMPLE / "honest.yaml", "--detector", model, code=1)
    assert counts(summary, "clean") == (1, 0, 1)  # it trips before the rule's `for` is over


def test_an_in_process_relay_gives_its_cost_in_virtual_time_and_is_right_when_it_should_be():
    summary = cli_json("drill", ROOT / "examples/drills/shed-for-nothing.yaml", "--out", "run")
    assert (summary["cost"]["clean"]["shed_mw"], summary["cost"]["attacked"]["shed_mw"]) == (0, 0.72)
    assert "Energy not served" in cli("inspect", "run").stdout
    timeline = [{"at": 2, "event": "island"}, {"at": 4, "for": 0.1, "attack": "drop", "target": "grid.bus5_frequency"}]
    drill = {"bench": str(ROOT / "examples/microgrid/bench.yaml"), "duration": 8, "timeline": timeline}
    islanded = gridbench.run_drill(drill, report=False)
    assert islanded["detectors"]["relay"]["misclassification_clean"] == 0
    assert islanded["passed"] is True


def test_both_passes_draw_the_same_random_events(play):
    summary = play({"attack": "noise", "target": "grid", "scale": 0.01}, {"event": "random"}, duration=60, passes=2)
    runs = summary["run"], Path(summary["run"], "without-attacks")
    attacked, clean = (gridbench.read_run(run) for run in runs)
    assert attacked.truth.nunique() > 1
    assert attacked.clean.tolist() == clean.clean.tolist()
    assert clean.clean.tolist() == clean.seen.tolist()


def test_behind_a_udp_proxy_a_device_needs_a_sign_of_life_and_the_doubt_is_named():
    source = {"kind": "packed", "emulate": {"plant": "microgrid"}, "proxy": f"udp://127.0.0.1:{free_port()}"}
    bench = {"sources": {"grid": source}, "detectors": {"relay": {"source": "grid", "external": {"command": "any"}}}}
    with pytest.raises(BadInput, match="cannot show it to be alive"):
        gridbench.run_drill({"duration": 1}, bench=bench, live=True)
    bench["detectors"]["relay"]["external"] = {"point": "rtu.trip"}
    write_yaml(Path("rtu.yaml"), {"rate_hz": 20, "points": {"trip": {"address": 0}}})
    with Meter({0: 0}) as rtu:
        bench["sources"]["rtu"] = {"kind": "modbus", "url": rtu.url, "map": "rtu.yaml"}
        summary = gridbench.run_drill({"duration": 2}, bench=bench, live=True, report=False)
    assert summary["detectors"]["relay"]["availability"] == 1
    assert "cannot show that it reads the proxy" in summary["remarks"][0]
