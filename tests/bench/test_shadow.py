"""A shadow and an unarmed drill show an SOP, and change nothing that is real."""

import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from support import GRID, ROOT, LiveBench, Subscriber, mbpoll, samples, until, verdicts, write_yaml

import gridbench
from gridbench.bench.api import play_drill_on
from gridbench.bench.files.bench_file import load_bench, parse_bench
from gridbench.bench.files.guest_drills import shadow_of
from gridbench.bench.running.guests.merging import Merger
from gridbench.bench.running.guests.twin_child import TwinSetup
from gridbench.core.blocks import Rows
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document
from gridbench.core.streams import Group
from gridbench.dashboards.console.server import ConsoleServer
from gridbench.detecting.verdicts import Verdicts
from gridbench.ingest.clients.mqtt_client import Login, Publisher
from gridbench.models import files
from gridbench.models.detectors.estimation.settings import CASE_MODELS
from gridbench.sim.servers.mqtt_broker import free_port

STARTER = ROOT / "gridbench/bench/files/starter"
FAKE = {"attack": "bias", "target": "m", "offset": -100}
HIDE = {"attack": "bias", "target": "m", "offset": 100}
LOW = "def score(windows):\n    return 200 - windows[:, -1, 0]\n"
LATCHING = """
def score():
    lowest = [999]
    def latch(windows):
        lowest[0] = min(lowest[0], windows[0, -1, 0])
        return [200 - lowest[0]]
    return latch
"""
OWN = """
import time
from pathlib import Path
from gridbench import Attack
class Hangs(Attack):
    def propose(self, view):
        Path("hanging").touch()
        time.sleep(1000)
class Raises(Attack):
    def propose(self, view):
        raise ValueError("no luck")
"""


def lab(broker, shadow, code=LOW, **card):
    """A meter behind a broker, with a proxy, and an action that trips below 200 V."""
    Path("low.py").write_text(code)
    card |= {"callable": "low:score", "channels": {"volts": "V"}, "output": "score", "threshold": 0}
    source = {"kind": "mqtt", "url": broker.url, "topic": "m/+", "payload": "json", "rate_hz": 10}
    source |= {"mapping": {"channels": {"volts": {"path": "v", "unit": "V"}}}, "proxy": "lab/onward/+"}
    return {
        "sources": {"m": source},
        "detectors": {"low": {"model": str(write_yaml(Path("low.yaml"), card)), "source": "m"}},
        "actions": [{"name": "trip", "alarm": "low", "mqtt": {"url": broker.url, "topic": "lab/trip"}}],
        "shadow": shadow,
    }


@contextmanager
def meter(broker):
    with closing(Publisher(broker.url, Login())) as publisher:
        assert publisher.up.wait(10)

        def send(volts, until_true):
            def send_next():
                send.sent.append({"v": volts, "time": time.time()})
                publisher.publish("m/a", json.dumps(send.sent[-1]).encode())
                time.sleep(0.08)
                return until_true()

            until(send_next, 60)

        send.sent = []
        yield send


def trips(subscriber):
    return [message for _, message in subscriber.heard() if "v" not in message]


def with_verdicts(run):
    stored, said = samples(run), verdicts(run, "low")
    return stored, said.take(np.isin(said.time_ns, stored.time_ns))


def alarms(run, kind="alarm"):
    return gridbench.read_run(run, "events").query("kind == @kind")


def test_no_unarmed_attack_fires_an_action_or_reaches_a_proxy_and_a_real_event_still_does(broker):
    bench = lab(broker, {"duration": 1, "timeline": [FAKE]})
    drill = {"duration": 2.5, "timeline": [FAKE | {"for": 0.5}, HIDE | {"at": 0.5, "name": "hide"}]}
    drill["expect"] = [{"detector": "low", "metric": "sop", "min": 0.99}]
    with Subscriber(broker) as lab_ears, LiveBench(bench, "run") as live, meter(broker) as send:

        def now():
            return live.run.status.detectors["low"]

        send(230, lambda: now().unarmed == "alarm")
        assert (now().seen, live.run.status.alarms, trips(lab_ears)) == ("normal", [], [])
        send(150, lambda: trips(lab_ears) and live.run.status.alarms)
        assert live.run.status.alarms == ["low on m/a"]
        send(230, lambda: not live.run.status.alarms)
        with ThreadPoolExecutor() as pool:
            visit = pool.submit(play_drill_on, drill, "run", out="visit")
            send(230, lambda: any(one.startswith("hide") for one in live.run.status.guest.attacks) or visit.done())
            assert len(trips(lab_ears)) == 1
            send(150, lambda: len(trips(lab_ears)) == 2)
            send(230, visit.done)
        send(230, lambda: live.run.status.guest.title == "Shadow" and now().unarmed == "alarm")
        until(lambda: len(lab_ears.heard()) == len(send.sent) + 2)
    assert [message for _, message in lab_ears.heard() if "v" in message] == send.sent
    summary, scores = live.summary, live.summary["detectors"]["low"]
    assert summary["passed"] is not False
    assert (scores["alarms"], summary["actions"]["trip"]["fired"], summary["actions"]["trip"]["too_old"]) == (2, 2, 0)
    assert 0 < scores["sop"] < 1
    assert scores["sop"] == summary["shadow"][0]["detectors"]["low"]["sop"]

    stored, said = with_verdicts("run")
    assert (said.acted_on == np.where(stored.clean[:, 0] < 200, "alarm", "normal")).all()
    assert (said.seen != said.acted_on).any()
    assert gridbench.read_run("run", "verdicts").acted_on.dropna().tolist() == said.acted_on.tolist()
    assert len(alarms("run")) == 2
    assert set(alarms("run", "attack").outcome) == {"unarmed"}  # the drill's; a shadow's laps leave no notes
    assert len(alarms("run", "attack")) == 2
    again = gridbench.replay("run", report=False)["run"]
    assert alarms(again).time.tolist() == alarms("run").time.tolist()
    assert (with_verdicts(again)[1].acted_on == said.acted_on).all()

    result = visit.result()
    assert (result.passed, result.problems, result.armed, result.run) == (False, [], False, "visit")
    assert Path(result.report).exists()
    assert (len(alarms("visit")), len(alarms("visit", "unarmed_alarm"))) == (1, 1)
    again = gridbench.replay("visit", report=False)
    assert again["detectors"]["low"]["sop"] == result.detectors["low"].sop
    assert alarms(again["run"]).time.tolist() == alarms("visit").time.tolist()


def test_a_shadow_that_raises_or_hangs_holds_up_nothing_and_fails_no_run(broker):
    Path("own.py").write_text(OWN)
    steps = [{"attack": "own:Raises", "target": "m"}, {"attack": "own:Hangs", "target": "m", "at": 1}]
    bench = lab(broker, {"duration": 60, "timeout": 3, "timeline": steps})
    with Subscriber(broker) as lab_ears, LiveBench(bench, "run") as live, meter(broker) as send:
        send(230, Path("hanging").exists)
        send(150, lambda: trips(lab_ears))
        send(230, lambda: any("The shadow is down" in trouble for trouble in live.run.status.troubles))
        assert live.run.status.detectors["low"].sop is None
    summary = live.summary
    assert (summary["problems"], summary["detectors"]["low"]["skipped"]) == ([], 0)
    assert summary["actions"]["trip"]["too_old"] == 0
    remarks = " ".join(summary["remarks"])
    assert "no luck" in remarks
    assert "gave no answer in 3 s" in remarks
    assert "no time to attack" in remarks


def test_a_memory_that_outlasts_the_shadows_attack_raises_no_alarm_in_the_console_or_the_journal(broker, page):
    once = FAKE | {"for": 0.5, "when": {"channel": "m.volts", "above": 0}}
    bench = lab(broker, {"duration": 600, "timeline": [once]}, LATCHING, stateful=True)
    printed = []
    with (
        ConsoleServer("127.0.0.1:0", printed.append) as console,
        LiveBench(bench, "run", observers=[console]) as live,
        meter(broker) as send,
    ):
        page.goto(until(lambda: printed)[0].split()[1])
        send(230, lambda: live.run.status.detectors["low"].unarmed == "alarm" and not live.run.status.guest.attacks)
        send(230, lambda: "Verdict if attacked" in page.inner_text("#detectors"))
        assert page.is_hidden("#alarms")
        assert page.get_attribute("#attacks", "class") == ""
        send(150, lambda: page.is_visible("#alarms"))
        assert page.inner_text("#alarms") == "Alarm: low on m/a"
    stored, said = with_verdicts("run")
    is_true = stored.clean[:, 0] < 200
    assert ((said.acted_on == "alarm") == is_true).all()
    assert (said.unarmed & (said.seen == "alarm") & ~stored.touched[:, 0] & ~is_true).any()
    assert alarms("run").time.astype("int64").tolist() == [stored.time_ns[is_true][0]]


def verdicts_of(streams, times_ns, clean, seen=None):
    rows = Rows(Group("g", (), 1, ["a", "b"]), np.array(streams), np.array(times_ns), None, np.array(times_ns))
    one = Verdicts.absent(rows, "d", np.full(len(rows), "", object), np.ones(len(rows), int))
    labels = {"clean": np.array(list(clean), object), "seen": np.array(list(seen or clean), object)}
    return replace(one, **labels, touched=labels["clean"] != labels["seen"])


@pytest.mark.parametrize(("within_ns", "expected"), [(0, "XnnCm"), (5, "XYnCm")])
def test_an_attacked_verdict_stands_only_beside_its_own_true_one(within_ns, expected):
    """The true rows: at the same time, a little later, far later, under an armed attack, and with another verdict."""
    merger = Merger()
    merger.add(0, verdicts_of([0, 1, 0, 0], [10, 10, 40, 50], "nnnn", "XYZW"))
    true = verdicts_of([0, 1, 1, 0, 0], [10, 13, 30, 40, 50], "nnnnm", "nnnCm")
    merged = merger.verdicts(0, true, within_ns)
    assert "".join(merged.seen) == expected
    assert "".join(merged.acted_on) == "".join(true.seen) == "nnnCm"
    assert merger.unmatched == 1


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"event": "load_step", "bus": 5, "size": 0.1}, r"timeline\[0\].event: a shadow may only falsify readings"),
        ({"write": "grid.p1", "value": 0}, "`write` would move the plant"),
        ({"publish": {"source": "grid", "topic": "a", "payload": "b"}}, "`publish` would move the plant"),
        ({"attack": "actuator", "target": "plant.heater", "value": 1}, "this would move the plant"),
        ({"attack": "noise", "target": "grid.nothing", "scale": 1}, "unknown"),
    ],
)
def test_a_shadow_that_would_move_the_plant_is_refused(step, cause):
    sources = {"grid": {"kind": "modbus", "emulate": {}}}
    sources["plant"] = {"kind": "modbus", "emulate": {"plant": "pressurizer"}}
    with pytest.raises(BadInput, match=cause):
        gridbench.run_drill(None, bench={"sources": sources, "shadow": {"duration": 5, "timeline": [step]}}, live=True)
    assert not Path("runs").exists()


def test_every_built_in_detector_can_be_copied_to_the_shadows_process():
    grid = {"kind": "modbus", "emulate": {}}
    sources = {"grid": grid, "meters": grid | {"emulate": {"plant": "ieee14"}}, "wall": {"kind": "fdr", "emulate": {}}}
    homes = {"ninebus": "grid", "ieee14": "meters", "paper": "grid", "load": "wall", "disturbance": "wall"}
    detectors = {name: {"model": name, "source": homes[name.partition("-")[0]]} for name in files.built_in_names()}
    sources["pmus"] = {"kind": "pmu", "emulate": {"plant": "kundur"}}
    detectors |= {name: {"model": name, "source": "pmus"} for name in CASE_MODELS}
    for name in ("ninebus-hardened", "estimator"):
        detectors[name]["guard"] = {"liars": 1}
    shadow = {"duration": 1, "timeline": [{"attack": "drop", "target": "wall"}]}
    drill, equipment = shadow_of(
        parse_bench(Document({"sources": sources, "detectors": detectors, "shadow": shadow}, ""))
    )
    copy = pickle.loads(pickle.dumps(TwinSetup.of(equipment, drill, 0))).equipment
    assert copy.written() == equipment.written()


@pytest.mark.parametrize("attack", [{"attack": "noise", "scale": 0.0005}, {"attack": "hidden", "size": 0.01}])
def test_the_estimator_has_an_sop_under_a_shadow(attack):
    bench = {
        "sources": {"grid": {"kind": "modbus", "emulate": {"plant": "kundur"}}},
        "detectors": {"physics": {"model": "estimator", "source": "grid"}},
        "shadow": {"duration": 10, "timeline": [attack | {"target": "grid"}]},
    }
    with LiveBench(bench, "run") as live:
        until(lambda: live.run.status.troubles or live.run.status.detectors["physics"].sop is not None, 60)
        assert live.run.status.troubles == []


def test_a_shadows_step_is_not_blamed_for_what_an_operators_attack_did(broker):
    bench = lab(broker, {"duration": 60, "timeline": [HIDE]})
    with LiveBench(bench, "run") as live, meter(broker) as send:
        send(230, lambda: live.run.status.detectors["low"].sop is not None)
        live.start_attack(**FAKE)
        send(230, lambda: live.run.status.alarms)
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["steps"][0]["detectors"]["low"]["sop"] == 0
    assert summary["shadow"][0]["detectors"]["low"]["sop"] == 1


def test_the_starters_shadow_loses_sop_when_the_grid_drifts_before_any_verdict_is_wrong():
    assert shadow_of(load_bench(STARTER / "bench.yaml")).drill.name == "probe"
    bench = yaml.safe_load((STARTER / "bench.yaml").read_text())
    del bench["shadow"]
    scores = {}
    for loading in (1, 0.4):
        bench["sources"]["grid"]["emulate"]["loading"] = loading
        scores[loading] = gridbench.run_drill(STARTER / "probe.yaml", bench=bench, report=False)["detectors"]["fault"]
    assert scores[1]["sop"] == 1
    assert scores[0.4]["sop"] < 0.8
    assert scores[0.4]["misclassification_clean"] == 0


def test_a_modbus_client_reads_the_true_values_under_a_shadow():
    port = free_port()
    shadow = {"duration": 600, "timeline": [{"attack": "bias", "target": "grid", "offset": 1000}]}
    with LiveBench(
        {"sources": {"grid": GRID | {"proxy": f"tcp://127.0.0.1:{port}"}}, "shadow": shadow}, "run"
    ) as bench:
        until(lambda: bench.run.status.guest and bench.run.status.guest.attacks, 60)
        began = bench.received("grid")
        polls = []
        while bench.received("grid") < began + 10:
            polls.append(mbpoll(port, "-t", "3:float", "-r", 20, "-c", 3, "127.0.0.1"))
    block = samples("run")
    assert block.seen.max() > 900
    powers = block.clean[:, [block.group.channel_names.index(name) for name in ("p1", "p2", "p3")]]
    assert all(np.isclose(powers, poll, rtol=1e-4).all(axis=1).any() for poll in polls)
