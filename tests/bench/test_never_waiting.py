"""Recording waits for no detector and no attack, and one signal ends any run."""

import json
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from fakes import Listener
from senders import Sender, dialled_in, frame, numbers, running, stop
from support import GRIDBENCH, balanced, problems, same, samples, until, verdicts, wrapped_hardened, write_yaml

import gridbench
from gridbench.bench.running.health import LatencyMeter
from gridbench.core.blocks import Rows
from gridbench.core.clock import SetClock
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.sim.servers.mqtt_broker import free_port

HANGS = {"asleep": "time.sleep(3600)", "spinning": "while True: pass"}
GENEROUSLY_S = 30  # benchmarks/stopping.py holds a stop to its 10 s


def detector(name, body="pass", after=0):
    """It runs `body` on each call whose newest sample has a number of at least `after`, once its trial is over."""
    Path(f"{name}.py").write_text(
        "import threading, time, numpy as np\nfrom pathlib import Path\ndef predict(windows):\n"
        "    if threading.current_thread().name.startswith('trial'): return np.zeros(len(windows), int)\n"
        f"    with open('{name}.calls', 'a') as calls: print(len(windows), file=calls)\n"
        f"    if windows[-1, -1, 0] >= {after}:\n        {body}\n"
        "    return np.zeros(len(windows), int)\n"
    )
    card = {"callable": f"{name}:predict", "channels": {"voltage": "V"}, "window": 1, "rate_hz": 10}
    return {"model": str(write_yaml(Path(f"{name}.yaml"), card | {"classes": ["normal", "odd"]})), "source": "dev"}


def attack(body):
    Path("stuck.py").write_text(
        "import time\nfrom gridbench import Attack\nclass Stuck(Attack):\n    def propose(self, view):\n"
        f"        if view.values[0, 1] >= 20:\n            {body}\n        return view.values + 0.5\n"
    )
    return {"attack": "stuck:Stuck", "target": "dev"}


@pytest.mark.parametrize("hang", HANGS)
def test_a_detector_that_hangs_costs_only_itself(hang):
    detectors = {"hung": detector("hung", HANGS[hang], after=20), "well": detector("well")}
    with dialled_in(drill={"timeout": 2}, detectors=detectors) as (bench, link):
        with Sender(link.sendall) as sender:
            until(lambda: "hung gave no answer in 2" in str(bench.run.status.troubles))
            until(lambda: bench.run.status.detectors["hung"].availability == 0)
        until(lambda: len(numbers("run")) == len(sender.sent_s))  # in the journal, while it still hangs
    sent = len(sender.sent_s)
    hung, well = (verdicts("run", name) for name in detectors)
    assert well.available.sum() == sent
    assert hung.available.sum() + hung.skipped.sum() == sent
    assert 0 < hung.available.sum() <= 20
    assert bench.summary["detectors"]["hung"]["skipped"] == hung.skipped.sum()
    assert problems(bench.summary)["detector"].startswith(f"hung had no time for {hung.skipped.sum()} of")


def test_a_detector_that_blocks_once_is_asked_again():
    once = "Path('blocked').exists() or (Path('blocked').touch(), time.sleep(3600))"
    detectors = {"own": detector("own", once, 5)}
    with dialled_in(drill={"timeout": 0.5}, detectors=detectors) as (bench, link), Sender(link.sendall) as sender:
        until(lambda: "own gave no answer in" in str(bench.run.status.troubles))
        sender.wait_for(50)
    said = verdicts("run", "own")
    assert said.skipped.any()
    assert said.available[-20:].all()


def test_in_python_a_signal_ends_the_run_with_its_summary_and_then_reaches_the_program():
    code = "import gridbench; gridbench.run_drill(None, bench='ninebus', live=True, out='run', report=False)"
    with subprocess.Popen([sys.executable, "-c", code]) as program:
        until(lambda: Path("run/marks").exists())
        program.terminate()
    assert program.returncode == -signal.SIGTERM
    assert "streams" in json.loads(Path("run/summary.json").read_text())


def test_a_slow_detector_skips_to_the_present_and_so_does_its_replay():
    detectors = {"slow": detector("slow", "time.sleep(0.1 * len(windows))")}
    with dialled_in(detectors=detectors) as (bench, link), Sender(link.sendall, 0.02) as sender:
        until(lambda: "slow has fallen behind" in str(bench.run.status.troubles))
        sender.wait_for(100)
    said = verdicts("run", "slow")
    assert said.skipped.sum() > len(said) / 2
    assert said.available[said.skipped.argmax() :].any()
    assert max(map(int, Path("slow.calls").read_text().split())) < 80  # no call is of more than about a second
    again = gridbench.replay("run", report=False)
    assert again["detectors"] == bench.summary["detectors"]
    assert again["passed"] is False


def test_a_detector_that_is_slow_to_raise_is_not_asked_again_for_each_window(play):
    bench = {"sources": {"dev": {"kind": "fdr", "emulate": {}}}}
    bench["detectors"] = {"slow": detector("slow", "time.sleep(0.6); 1 / 0")}
    assert play(bench=bench)["detectors"]["slow"]["failures"] == 100
    assert Path("slow.calls").read_text().split() == ["50", "50"]


@pytest.mark.parametrize("hang", HANGS)
def test_an_attack_that_hangs_lets_the_true_values_pass_and_fails_the_drill(hang):
    drill = {"timeline": [attack(HANGS[hang])]}
    with dialled_in(drill=drill, detectors={"well": detector("well")}) as (bench, link):
        until(lambda: bench.run.status.attacks)
        with Sender(link.sendall) as sender:
            until(lambda: "The attack of step 1 failed" in str(bench.run.status.troubles))
            sender.wait_for(30)
        until(lambda: len(numbers("run")) == len(sender.sent_s))
    block = samples("run")
    assert block.touched[:20].all()
    assert same(block.seen[20:], block.clean[20:])
    assert not block.touched[20:].any()
    assert "held the samples up" in problems(bench.summary)["attack"]
    assert bench.summary["passed"] is False
    assert verdicts("run", "well").available.sum() == len(sender.sent_s)


@pytest.mark.parametrize("culprit", ["detector", "attack"])
@pytest.mark.parametrize("hang", HANGS)
def test_in_virtual_time_a_hang_fails_the_drill_once_its_timeout_is_over(play, culprit, hang):
    bench = {"sources": {"dev": {"kind": "fdr", "emulate": {}}}}
    bench["detectors"] = {"mine": detector("mine", HANGS[hang] if culprit == "detector" else "pass")}
    steps = [attack(HANGS[hang]) | {"for": 1, "repeat": 100, "every": 2}] if culprit == "attack" else []
    summary = play(*steps, bench=bench, duration=200, timeout=1)
    assert list(problems(summary)) == [culprit]
    assert summary["streams"]["dev/732"]["stored"] == 2000
    assert "`timeout`" in str(summary["remarks"] + summary["problems"])


@pytest.mark.parametrize("live", [[], ["--live"]])
def test_one_signal_ends_a_drill_whose_detector_and_attack_both_hang(live):
    model = wrapped_hardened("hung", "Path('runs').exists() and Path('called').touch(); time.sleep(3600)")
    step = {"at": 2, "attack": "query", "against": "fault", "budget": 1}
    drill = write_yaml(Path("d.yaml"), {"bench": "ninebus", "duration": 600, "timeout": "1h", "timeline": [step]})
    command = [*GRIDBENCH, "drill", drill, "--detector", f"fault={model}", "--json", *live]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        until(Path("called").exists, 60)
        summary = stop(process, GENEROUSLY_S)
    assert process.returncode == 1
    assert balanced(summary)
    assert {"interrupted", "detector"} <= problems(summary).keys()
    assert json.loads(Path(summary["run"], "summary.json").read_text())["problems"] == summary["problems"]


def test_one_signal_ends_a_run_whose_influxdb_and_device_never_answer():
    with Listener(lambda link: time.sleep(3600)) as mute:
        sources = {"dev": {"kind": "fdr", "emulate": {}}}
        sources["plc"] = {"kind": "modbus", "url": mute.url, "map": "ninebus", "timeout": "1h"}
        bench = write_yaml(Path("b.yaml"), {"sources": sources, "influxdb": {"url": mute.url.replace("tcp", "http")}})
        with subprocess.Popen([*GRIDBENCH, "run", bench, "--json"], stdout=subprocess.PIPE) as process:
            until(lambda: mute.clients == 2, 60)
            summary = stop(process, GENEROUSLY_S)
    assert summary["influxdb"]["backlog"] > 0 == summary["influxdb"]["sent"]


def test_a_stop_reads_what_is_waiting_in_the_sockets():
    port = free_port()
    with running({"sources": {"dev": {"kind": "fdr", "url": f"listen://127.0.0.1:{port}"}}}, "run") as process:
        process.send_signal(signal.SIGSTOP)
        links = [socket.create_connection(("127.0.0.1", port)) for _ in range(20)]
        for unit, link in enumerate(links):
            link.sendall(b"".join(frame(number, unit) for number in range(1000)))
        process.terminate()
        process.send_signal(signal.SIGCONT)
        summary = json.loads(process.communicate(timeout=60)[0])
    for link in links:
        link.close()
    assert [account["stored"] for account in summary["streams"].values()] == [1000] * 20


def test_a_latency_of_minutes_is_not_clipped():
    clock = SetClock(300 * 10**9)
    meter, group = LatencyMeter(clock, None), Group("s", (), 10)
    said = Verdicts.absent(Rows(group, *np.zeros((4, 1), int)), "d", np.array([""], object), np.ones(1, int))
    said.seen[:] = "normal"
    assert meter.latency_ms(said).tolist() == [300_000]
    assert meter.summary().max == 300_000
