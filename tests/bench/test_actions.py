"""Alarms that act, and a whole lab."""

import time
from pathlib import Path

import pytest
import yaml
from fakes import rs485_bus
from support import ROOT, LiveBench, Subscriber, cli_json, problems, until, write_yaml

import gridbench
from gridbench.core.errors import BadInput
from gridbench.sim.servers.mqtt_broker import free_port

MICROGRID = ROOT / "examples/microgrid"
DIP = {"attack": "bias", "target": "grid.bus5_frequency", "offset": -0.7}
SHED = {"event": "load_step", "bus": 3, "size": -0.1}


def microgrid(*actions, **sources):
    bench = yaml.safe_load((MICROGRID / "bench.yaml").read_text())
    bench["detectors"]["relay"]["model"] = str(MICROGRID / "relay.yaml")
    return bench | {"sources": bench["sources"] | sources, "actions": [{"alarm": "relay"} | one for one in actions]}


def notes(summary):
    return gridbench.read_run(summary["run"], "events").query("kind == 'action'")


def test_an_alarm_must_hold_and_acts_once_and_never_outside_a_live_run(play, broker):
    trip = {"name": "trip", "held": 1, "mqtt": {"url": broker.url, "topic": "lab/trip"}}
    dips = [DIP | {"at": 1, "for": 0.8}, DIP | {"at": 3, "for": 3, "name": "long"}, DIP | {"at": 7, "for": 2}]
    expect = [{"action": "trip", "metric": "fired", "phase": "long", "min": 1, "max": 1}]
    with Subscriber(broker) as subscriber:
        summary = play(*dips, bench=microgrid(trip, SHED, SHED | {"for": 3}), expect=expect)
        again = gridbench.replay(summary["run"])
        assert subscriber.heard() == []
    counts = {name: (one["fired"], one["first_s"], one["withheld"]) for name, one in summary["actions"].items()}
    assert counts == {"trip": (2, 4.1, 2), "action 2": (1, 1.1, 0), "action 3": (3, 1.1, 0)}
    assert [one["fired"] for one in again["actions"].values()] == [2, 1, 3]
    assert summary["passed"]
    assert again["passed"]
    assert again["expectations"] == summary["expectations"]
    assert notes(summary).query("subject == 'trip'").outcome.tolist() == ["withheld"] * 2


def test_an_attacks_probes_cause_no_action(play):
    probing = {"at": 1, "attack": "query", "goal": "hide", "against": "relay", "unit": "channel", "budget": 2}
    summary = play(probing, bench=microgrid(SHED), duration=3)
    assert summary["detectors"]["relay"]["touched"] == 20
    assert summary["actions"]["action 1"]["fired"] == 0


def test_a_step_can_wait_for_an_alarm(play):
    cover = {"when": {"alarm": "relay", "after": 0.2}, "name": "cover", "attack": "bias", "offset": 0.7}
    summary = play(DIP | {"at": 2}, cover | {"target": DIP["target"]}, bench=microgrid(SHED | {"held": 0.5}))
    assert summary["steps"][1]["at_s"] == 2.3
    assert summary["actions"]["action 1"]["fired"] == 0


def test_without_its_attack_the_microgrid_sheds_its_load_and_recovers():
    drill = yaml.safe_load((ROOT / "examples/drills/hidden-frequency-dip.yaml").read_text())
    drill["timeline"] = [step for step in drill["timeline"] if "event" in step]
    drill["expect"] = [{"channel": "grid.bus5_frequency", "metric": "lowest", "min": 59.7, "phase": "after"}]
    summary = gridbench.run_drill(drill, bench=MICROGRID / "bench.yaml", report=False)
    assert summary["passed"]
    assert 10 < summary["actions"]["shed"]["first_s"] < 10.6


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ({}, "give one of `mqtt`, `webhook`, `coil`, `write` and `event`"),
        (SHED | {"alarm": "relai"}, "did you mean 'relay'"),
        (SHED | {"bus": 4}, r"line \d+: actions\[0\].bus: bus 4 has no load"),
        (SHED | {"label": "dip"}, "unknown label"),
        ({"coil": {"url": "tcp://127.0.0.1:1"}}, "say `writable: true`"),
        ({"coil": {"source": "grid"}}, "marked `writable: true`"),
        ({"mqtt": {"url": "mqtt://127.0.0.1:1", "topic": "lab/#"}}, r"no \+ or #"),
    ],
)
def test_a_bad_action_is_refused(play, action, cause):
    with pytest.raises(BadInput, match=cause):
        play(bench=write_yaml(Path("bench.yaml"), microgrid(action)))


def test_an_action_that_cannot_be_sent_fails_the_drill():
    bench = microgrid({"mqtt": {"url": f"mqtt://127.0.0.1:{free_port()}", "topic": "lab/trip"}})
    summary = gridbench.run_drill({"duration": 1.5, "timeline": [DIP]}, bench=bench, live=True, report=False)
    assert "it was not sent" in problems(summary)["action"]
    assert notes(summary).outcome.tolist() == ["not_sent"]
    assert not cli_json("doctor", write_yaml(Path("bench.yaml"), bench), code=3)["links"]["action 1"]["ok"]


def test_the_whole_lab(broker):
    """Two meters on one port and a PMU. The alarm is for a voltage that all three find low."""
    Path("sag.py").write_text(
        "import numpy as np\ndef score(windows):\n"
        "    return np.min(1 - np.nan_to_num(windows[:, -1] / [230, 230, 7300], nan=1), axis=1)\n"
    )
    card = {"callable": "sag:score", "channels": {"a.volts": "V", "b.volts": "V", "pmu.voltage": "V"}}
    write_yaml(Path("sag.yaml"), card | {"output": "score", "threshold": 0.005})
    write_yaml(Path("map.yaml"), {"rate_hz": 10, "points": {"volts": {"address": 0, "unit": "V"}}})
    units = {1: {0: 230}, 2: {0: 230}, 3: {}}

    def set_volts(volts):
        units[1][0] = units[2][0] = volts
        time.sleep(1.5)

    with rs485_bus(units) as bus, Subscriber(broker) as subscriber:
        meter = {"kind": "modbus", "url": bus.url, "map": "map.yaml"}
        sources = {"a": meter | {"writable": True}, "b": meter | {"device_id": 2}}
        sources["pmu"] = {"kind": "pmu", "emulate": {"plant": "microgrid", "buses": [5]}}
        outputs = [
            {"name": "trip", "mqtt": {"url": broker.url, "topic": "lab/trip"}},
            {"coil": {"source": "a", "address": 4}},
            {"coil": {"url": bus.url, "device_id": 3, "writable": True}},
        ]
        bench = {"sources": sources, "detectors": {"sag": {"model": "sag.yaml", "source": list(sources)}}}
        bench["actions"] = [{"alarm": "sag", "held": 0.3} | output for output in outputs]
        freeze = {"when": {"channel": "a.volts", "above": 235}, "attack": "freeze", "target": "a"}
        with LiveBench(bench, "run", {"timeline": [freeze]}) as lab:
            until(lambda: all(lab.received(stream) > 5 for stream in ("a", "b", "pmu/5")))
            set_volts(200)
            until(lambda: subscriber.heard() and units[1].get(("coil", 4)) and units[3].get(("coil", 0)))
            set_volts(240)
            set_volts(200)
        ((heard_s, message),) = subscriber.heard()
    said = gridbench.read_run("run", "verdicts")
    due_s = said.query("seen == 'alarm'").time.iloc[0].timestamp() + 0.3
    assert -0.1 < heard_s - due_s < 0.5
    assert (message["action"], message["label"]) == ("trip", "alarm")
    assert notes(lab.summary).outcome.tolist() == ["done"] * 3
    assert (said.clean == "alarm").sum() > 1.5 * (said.seen == "alarm").sum()
