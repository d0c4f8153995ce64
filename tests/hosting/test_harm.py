"""Whatever a user's detector or attack does, it harms only itself, and the drill names it."""

import gc
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from senders import Sender, dialled_in, numbers
from support import GRID, GRIDBENCH, cli, cli_json, problems, until, verdicts, write_yaml

import gridbench

HEADER = "import ctypes, os, re, threading, time\nimport numpy as np\nfrom pathlib import Path\nkept = []\n"
HARMS = {
    "exit": ("os._exit(0)", "its process ended, with the exit code 0"),
    "segfault": ("ctypes.string_at(0)", "Segmentation fault"),
    "leak": ("kept.append(np.ones(20_000_000))", "grew by more than the drill's `memory` of 100 MB"),
    "held GIL": ("ctypes.PyDLL(None).sleep(3600)", "no answer"),
    "spin": ("while True: pass", "no answer"),
}
LIMITS = {"timeout": 1.5, "memory": "100MB"}


def detector(name, body="pass", source="grid", **settings):
    """From its third call on, it runs `body`. Each process that has loaded it leaves a line in `name.pids`."""
    Path(f"{name}.py").write_text(
        f"{HEADER}with open('{name}.pids', 'a') as pids: print(os.getpid(), file=pids)\n"
        "calls = 0\n"
        "def predict(windows):\n"
        "    global calls\n"
        "    calls += not threading.current_thread().name.startswith('trial')\n"
        f"    if calls >= 3:\n        {body}\n"
        "    return np.zeros(len(windows), int)\n"
        "def make(): return predict\n"
    )
    channels = {"voltage": "V"} if source == "dev" else {"q1": "pu", "q2": "pu", "q3": "pu"}
    card = {"callable": f"{name}:predict", "channels": channels, "classes": ["normal", "odd"]} | settings
    return {"model": str(write_yaml(Path(f"{name}.yaml"), card)), "source": source}


def pids(name):
    return [int(line) for line in Path(f"{name}.pids").read_text().split()]


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("harm", HARMS)
def test_a_live_run_goes_on_and_names_the_detector(harm):
    body, cause = HARMS[harm]
    detectors = {"culprit": detector("culprit", body, "dev"), "well": detector("well", source="dev")}
    with dialled_in(drill=LIMITS, detectors=detectors) as (bench, link):
        with Sender(link.sendall, every_s=0.02) as sender:
            until(lambda: len(pids("culprit")) >= 2)  # it is started again
            sender.wait_for(40)
        until(lambda: len(numbers("run")) == len(sender.sent_s))
    assert verdicts("run", "well").available.sum() == len(sender.sent_s)
    assert len(pids("well")) == 1
    assert has_ended(pids("culprit")[0])
    assert bench.summary["passed"] is False
    (problem,) = bench.summary["problems"]
    assert problem["text"].startswith("culprit ")
    assert cause in problem["text"]


@pytest.mark.parametrize("harm", HARMS)
def test_a_virtual_drill_goes_on_and_names_the_attack(play, harm):
    Path("lie.py").write_text(
        f"{HEADER}from gridbench import Attack\nclass Harm(Attack):\n    def propose(self, view):\n"
        f"        if view.elapsed_s[0] > 0.5:\n            {HARMS[harm][0]}\n        return view.values + 0.01\n"
    )
    summary = play({"name": "culprit", "at": 2, "attack": "lie:Harm", "target": "grid.q2"}, **LIMITS)
    assert summary["streams"]["grid"]["stored"] == 100
    assert summary["detectors"]["fault"]["availability"] == 1
    assert problems(summary)["attack"].startswith("The attack of culprit failed")
    assert HARMS[harm][1].replace("no answer", "did not answer") in problems(summary)["attack"]


def test_a_death_between_two_calls_fails_the_run_and_its_replay():
    with dialled_in(detectors={"own": detector("own", source="dev")}) as (bench, link):
        os.kill(pids("own")[0], signal.SIGKILL)
        until(lambda: has_ended(pids("own")[0]))
        with Sender(link.sendall):
            until(lambda: bench.run.status.detectors["own"].seen == "normal")
    assert "ended by signal 9" in problems(bench.summary)["detector"]
    assert "ended by signal 9" in problems(gridbench.replay("run", report=False))["detector"]


def test_the_command_fails_with_a_summary_when_a_detector_exits_with_0():
    bench = {"sources": {"grid": GRID}, "detectors": {"culprit": detector("culprit", "os._exit(0)")}}
    summary = cli_json("drill", write_yaml(Path("drill.yaml"), {"bench": bench, "duration": 60}), code=1)
    assert summary["streams"]["grid"]["stored"] == 600
    assert problems(summary)["detector"].startswith("culprit failed")


def test_a_detector_may_change_its_folder():
    bench = {"sources": {"grid": GRID}, "detectors": {"mover": detector("mover", "os.chdir('/')")}}
    assert cli_json("drill", write_yaml(Path("drill.yaml"), {"bench": bench, "duration": 30}), "--out", "run")["passed"]
    assert Path("run/summary.json").exists()


def test_a_detector_that_holds_the_gil_costs_no_poll_and_delays_no_other_detectors_action():
    hog = detector("hog", "ctypes.PyDLL(None).sleep(13)")
    sources = {"grid": GRID}
    detectors = {"hog": hog, "fault": {"model": "ninebus-hardened", "source": "grid"}}
    actions = [{"name": "shed", "alarm": "fault", "event": "load_step", "bus": 5, "size": -0.1}]
    drill = {"duration": 5, "timeline": [{"at": 2, "for": 2, "event": "corridor_fault", "corridor": "1-2"}]}
    bench = {"sources": sources, "detectors": detectors, "actions": actions}
    summary = gridbench.run_drill(drill, bench=bench, live=True, report=False)
    assert summary["actions"]["shed"]["fired"] == 1  # within the run, which is shorter than the one call
    assert summary["streams"]["grid"]["stored"] >= 45  # a busy machine may miss a poll
    assert problems(summary)["detector"].startswith("hog had no time")


@pytest.mark.parametrize("kind", ["stateful", "guarded"])
def test_a_detector_that_spins_does_not_outlive_its_drill(play, kind):
    stateful = {"stateful": True, "callable": "spin:make"} if kind == "stateful" else {}
    entry = detector("spin", "while True: pass", **stateful) | ({} if stateful else {"guard": {"liars": 1}})
    summary = play(bench={"sources": {"grid": GRID}, "detectors": {"spin": entry}}, duration=30, timeout=1)
    assert problems(summary)["detector"].startswith("spin had no time")
    assert all(map(has_ended, pids("spin")))


def test_after_a_timeout_a_stateful_model_is_made_anew_and_never_called_twice_at_once():
    once = "Path('blocked').exists() or (Path('blocked').touch(), time.sleep(3600))"
    entry = detector("own", once, "dev", stateful=True, callable="own:make")
    with dialled_in(drill={"timeout": 0.5}, detectors={"own": entry}) as (bench, link), Sender(link.sendall):
        until(lambda: len(pids("own")) == 2)
        assert has_ended(pids("own")[0])
        until(lambda: bench.run.status.detectors["own"].seen == "normal")


def test_a_bench_that_is_killed_takes_its_children_along():
    bench = {
        "sources": {"grid": GRID},
        "detectors": {"spin": detector("spin", "Path('busy').touch(); sum(range(10**12))")},
    }
    with subprocess.Popen([*GRIDBENCH, "run", write_yaml(Path("lab.yaml"), bench), "--json"]) as process:
        until(Path("busy").exists)
        os.kill(process.pid, signal.SIGKILL)
    until(lambda: all(map(has_ended, pids("spin"))))


def test_the_drills_of_a_suite_share_one_process():
    bench = {"sources": {"grid": GRID}, "detectors": {"own": detector("own")}}
    drills = [write_yaml(Path(f"{name}.yaml"), {"bench": bench, "duration": 3}) for name in "abcd"]
    cli("drill", *drills, "--workers", 1)
    assert len(pids("own")) <= 2  # the check before the start has its own


def test_a_live_run_leaves_the_programs_garbage_collector_alone():
    threshold, frozen = gc.get_threshold(), gc.get_freeze_count()
    with dialled_in():
        assert gc.get_threshold() == threshold
        assert gc.get_freeze_count() <= frozen  # what the tests themselves have frozen may still be freed
