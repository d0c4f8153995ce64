"""Drills that visit a running bench."""

import json
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from fakes import Switchgear
from support import GRIDBENCH, LiveBench, cli, free_port, mbpoll, problems, until, write_yaml

from gridbench.bench.api import play_drill_on
from gridbench.bench.running.guests import visit
from gridbench.bench.running.mailbox import Sender, ask, is_live
from gridbench.core.errors import BadInput

LIE = {"attack": "bias", "target": "grid", "offset": 1000}
FAULT = {"event": "corridor_fault", "corridor": "1-2", "for": 1}


def bench_with(**source):
    return {
        "name": "lab",
        "sources": {"grid": {"kind": "modbus", "emulate": {"profile": "bench"}} | source},
        "detectors": {"fault": {"model": "ninebus-hardened", "source": "grid"}},
        "actions": [{"name": "shed", "alarm": "fault", "event": "load_step", "bus": 5, "size": -0.01, "for": 0.1}],
    }


@contextmanager
def command(*arguments):
    with subprocess.Popen([*GRIDBENCH, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_an_armed_drill_reaches_the_proxy_and_the_action_and_ends_with_its_command(monkeypatch):
    monkeypatch.setattr(visit, "LEASE_S", 1.5)
    port = free_port()
    endless = write_yaml(Path("endless.yaml"), {"bench": "demo", "duration": "1h", "timeline": [LIE]})

    def is_lying():
        return max(mbpoll(port, "-t", "3:float", "-r", 10, "127.0.0.1") or [0]) > 900

    with LiveBench(bench_with(proxy=f"tcp://127.0.0.1:{port}"), "runs/one") as live:
        until(lambda: is_live(Path("runs/one")))
        with command("drill", endless, "--on", "lab", "--armed") as killed:
            until(is_lying)
            with pytest.raises(BadInput, match="is already playing a drill"):
                play_drill_on(endless, "runs")
            killed.kill()
            until(lambda: not is_lying() and live.run.status.guest is None)
        with command("drill", endless, "--on", "runs", "--armed", "--json", "--junit", "it.xml") as interrupted:
            until(lambda: is_lying() and live.run.status.alarms)
            interrupted.send_signal(signal.SIGINT)
            summary = json.loads(interrupted.communicate()[0])
            assert not is_lying()
    assert (interrupted.returncode, summary["armed"]) == (1, True)
    assert problems(summary) == {"interrupted": "The drill was ended early, since its command was interrupted."}
    assert "<failure" in Path("it.xml").read_text()
    assert live.summary["actions"]["shed"]["fired"] == 2
    assert summary["actions"]["shed"]["fired"] == 1
    assert live.summary["problems"] == []


def test_a_drill_passes_on_its_own_figures_and_fails_when_its_bench_stops():
    expect = [{"detector": "fault", "metric": "detected", "min": 1}, {"detector": "fault", "metric": "sop", "min": 1}]
    drill = {"duration": 1.5, "timeline": [FAULT, {"attack": "drop", "target": "grid.p1"}], "expect": expect}
    said = []
    with ThreadPoolExecutor() as pool, LiveBench(bench_with(), "run") as live:
        until(lambda: is_live(Path("run")))
        passed = play_drill_on(drill | {"bench": "demo"}, "run", report=False, say=said.append)
        cut = pool.submit(play_drill_on, {"duration": 60, "timeline": [LIE]}, "run", armed=True, report=False)
        until(lambda: live.run.status.attacks)
    assert (passed.passed, passed.streams["grid"].stored) == (True, pytest.approx(15, abs=3))
    assert any("`bench` is ignored" in line for line in said)
    assert cut.result().passed is False
    assert "the bench was stopped or reloaded" in cut.result().problems[0].text


def test_an_armed_drill_that_is_stopped_undoes_what_it_wrote():
    points = {"volts": {"address": 0, "unit": "V"}, "breaker": {"address": 4, "table": "coil"}}
    source = {"kind": "modbus", "map": str(write_yaml(Path("map.yaml"), {"points": points})), "writable": True}
    drill, stopping = (
        {"duration": 60, "timeline": [{"write": "rts.breaker", "value": 1, "after": 0}]},
        threading.Event(),
    )
    with (
        Switchgear({0: 230}) as device,
        ThreadPoolExecutor() as pool,
        LiveBench({"sources": {"rts": source | {"url": device.url}}}, "run"),
    ):
        until(lambda: is_live(Path("run")))
        played = pool.submit(play_drill_on, drill, "run", armed=True, report=False, stopping=stopping)
        until(lambda: device.switched)
        stopping.set()
        assert played.result().interrupted
        assert device.switched == [(4, True), (4, False)]


def test_a_bench_that_dies_fails_the_drill(monkeypatch):
    monkeypatch.setattr("gridbench.bench.running.mailbox.FRESH_S", 1.5)
    monkeypatch.setattr("gridbench.bench.running.guests.caller.LAST_WORD_S", 0)
    with command("run", write_yaml(Path("lab.yaml"), bench_with()), "--out", "run") as bench:
        until(lambda: is_live(Path("run")))

        def kill_it(line):
            if "a bias" in line:
                bench.kill()

        summary = play_drill_on({"duration": 60, "timeline": [LIE]}, "run", armed=True, say=kill_it)
    assert summary.passed is False
    assert summary.problems[0].text.startswith("The bench died or hung during the drill")


def test_what_a_running_bench_refuses(monkeypatch):
    Path("own.py").write_text("from pathlib import Path\nPath('loaded').touch()\n")

    def refusal(*timeline, armed=False, **settings):
        with pytest.raises(BadInput) as raised:
            play_drill_on(
                write_yaml(Path("it.yaml"), {"duration": 9, "timeline": timeline} | settings), "run", armed=armed
            )
        return str(raised.value)

    bench = bench_with()
    bench["sources"]["real"] = {"kind": "modbus", "map": "ninebus", "writable": True}
    bench["sources"]["real"]["url"] = f"tcp://127.0.0.1:{free_port()}"
    bench["actions"][0]["source"] = "grid"
    with LiveBench(bench, "run") as live:
        until(lambda: is_live(Path("run")))
        assert "it.yaml, line 4: timeline[0].target: matches no channel" in refusal(LIE | {"target": "grid.q9"})
        assert "real is hardware, so this needs --armed" in refusal(FAULT | {"source": "real"})
        assert "needs --armed" in refusal({"write": "real.p1", "value": 0})
        assert "add --armed" in refusal(LIE, expect=[{"action": "shed", "metric": "fired", "max": 0}])
        assert "keep their settings" in refusal(LIE, plants={"grid": {"loading": 1.1}})
        assert "cannot be played twice" in refusal(LIE, passes=2)
        with monkeypatch.context() as patch:
            patch.setattr(Sender, "is_owner", False)
            assert "only root and the user who runs the bench may play an armed drill" in refusal(LIE, armed=True)
            assert "would run this code as its own user" in refusal({"attack": "own:Mine", "target": "grid"})
            assert "can set off the bench's actions" in refusal(FAULT | {"source": "grid"})
        offer = {"data": {"duration": 9, "timeline": [LIE]}, "name": "it", "folder": ".", "lines": [], "seed": None}
        ask(Path("run"), "drill", offer | {"armed": True})  # and then its command is heard of no more
        frames = live.received("grid")
        until(lambda: live.received("grid") > frames + 10)
    assert not Path("loaded").exists()
    assert not Path("run/drills").exists()
    assert "this is not a live run" in refusal(LIE)
    assert "--armed goes with --on" in cli("drill", "it.yaml", "--armed", code=2).stderr
