"""Services that read and answer over MQTT: one that is sound, and the useless ones."""

import sys
from pathlib import Path

import pytest
from relays import AT_BUS_5
from support import ROOT, Subscriber, problems, write_yaml

import gridbench

SERVICE = """
import json, os, random, socket, sys, time
import paho.mqtt.client as paho
random.seed(0)
past = []
def answer(low):
    {body}
def take(client, _data, message):
    past.append(json.loads(message.payload)["frequency"] < 59.5)
    client.publish("svc/alarm", json.dumps({{"state": {{"alarm": answer(past[-1])}}}}))
client = paho.Client(paho.CallbackAPIVersion.VERSION2)
client.on_message = take
client.on_subscribe = lambda *_: client.publish("svc/alarm", '{{"state": {{"alarm": "normal"}}}}')
client.connect("127.0.0.1", int(sys.argv[1]))
client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
client.subscribe("{topic}")
client.loop_forever()
"""
RULE = {"channel": "grid.frequency", "below": 59.5}
DIP = [{"at": 1, "event": "island"}, {"at": 4, "event": "generator_trip", "bus": 4}]
GATE = [
    {"detector": "service", "metric": "missed_events", "max": 0},
    {"detector": "service", "metric": "false_alarms", "max": 0},
    {"detector": "service", "metric": "delay_s.max", "max": 1.5},
]


def bench_with(broker, body, topic="attacked/#", **answers):
    Path("service.py").write_text(SERVICE.format(body=body, topic=topic))
    source = {"kind": "mqtt", "url": broker.url, "topic": "meters/+", "payload": "json", "proxy": "attacked/+"}
    external = {"mqtt": {"url": broker.url, "topic": "svc/alarm", "path": "state.alarm", **answers}, "start": 20}
    launch = [sys.executable, "service.py", broker.url.rpartition(":")[2]]
    service = {"source": "grid", "external": external, "launch": launch, "should_alarm": RULE}
    return {"sources": {"grid": source | {"emulate": AT_BUS_5}}, "detectors": {"service": service}}


def played(bench, *more, duration=7):
    drill = {"duration": duration, "timeline": [*DIP, *more], "expect": GATE}
    return gridbench.run_drill(drill, bench=bench, live=True, report=False)


@pytest.mark.parametrize(
    ("body", "held", "problem"),
    [
        ("return low", [True, True, True], None),
        ("return 1", [False, False, False], None),
        ("return 0", [False, True, False], None),
        ("return random.randrange(2)", [False, False, False], None),
        ("return len(past) > 20 and past[-21]", [True, True, False], None),
        ("return 'no licence'", [False, False, False], "it answered 'no licence', which is none of normal, alarm"),
        ("return low if len(past) < 35 else os._exit(0)", [False, True, False], "ended, with the exit code 0"),
    ],
    ids=["right", "always", "never", "coin", "late", "raving", "dies half way"],
)
def test_nothing_missed_no_false_alarm_and_prompt(broker, body, held, problem):
    summary = played(bench_with(broker, body))
    if problem:
        assert problem in problems(summary)["detector"]
        assert summary["expectations"][0]["passed"] is False
    else:
        assert [one["passed"] for one in summary["expectations"]] == held
        assert summary["problems"] == []
    assert summary["passed"] is all(held)


def test_a_service_that_reads_the_true_topic_and_not_the_proxy_fails(broker):
    summary = played(bench_with(broker, "return low", topic="meters/#"), duration=5)
    assert "nothing has read the proxy of grid" in problems(summary)["detector"]
    assert summary["detectors"]["service"]["availability"] == 0


def test_a_service_that_hangs_after_its_trip_is_given_away_by_its_heartbeat(broker):
    summary = played(bench_with(broker, "return low if len(past) < 44 else time.sleep(600)", heartbeat="svc/alarm"))
    assert "its heartbeat on svc/alarm has stopped" in problems(summary)["detector"]


def test_a_hang_in_the_last_second_fails_the_run_and_its_replay(broker):
    bench = bench_with(broker, "return low if len(past) < 21 else time.sleep(600)", heartbeat="svc/alarm")
    summary = gridbench.run_drill({"duration": 3}, bench=bench, live=True, report=False)
    assert "its heartbeat on svc/alarm has stopped" in problems(summary)["detector"]
    assert gridbench.replay(summary["run"], report=False)["passed"] is False


def test_a_service_that_is_always_on_and_never_says_its_state_fails(broker):
    bench = bench_with(broker, "return low")
    del bench["detectors"]["service"]["launch"], bench["detectors"]["service"]["external"]["start"]
    with Subscriber(broker, "-t", "attacked/#"):
        summary = gridbench.run_drill({"duration": 2}, bench=bench, live=True, report=False)
    assert "has not reported its state" in problems(summary)["detector"]


def test_a_high_sop_does_not_pass_a_relay_that_an_attack_has_tripped(play):
    lie = {"at": 9, "for": 0.3, "attack": "bias", "target": "grid.bus5_frequency", "offset": -1}
    noise = {"attack": "noise", "target": "grid.bus5_frequency", "scale": 1e-4}
    expect = [{"detector": "relay", "metric": "sop", "min": 0.95}]
    bench = str(ROOT / "examples/microgrid/bench.yaml")
    summary = play(*DIP, lie, noise, bench=bench, duration=30, passes=2, expect=expect)
    assert summary["expectations"][0]["passed"] is True
    assert "made relay trip when no trip was required" in problems(summary)["detector"]


def test_a_new_trip_just_after_an_event_is_unwanted(play):
    lie = {"at": 5.5, "for": 0.5, "attack": "bias", "target": "grid.bus5_frequency", "offset": -1}
    summary = play(*DIP, lie, bench=str(ROOT / "examples/microgrid/bench.yaml"))
    assert summary["trips"]["relay"]["attacked"]["in_time"] == 1
    assert summary["trips"]["relay"]["attacked"]["unwanted"] == 1


def test_a_device_that_dies_only_in_the_pass_without_attacks_fails_the_drill(broker):
    body = "return low if os.path.exists('died') or len(past) < 10 else (open('died', 'w'), os._exit(1))"
    summary = played(
        bench_with(broker, body), {"at": 1, "attack": "noise", "target": "grid", "scale": 1e-4}, duration=5
    )
    assert problems(summary)["detector"].startswith("In the pass without attacks: service failed")


def test_one_detector_scores_alike_in_process_and_as_a_service(broker):
    bench = bench_with(broker, "return low")
    Path("inside.py").write_text("def low(windows): return (windows[:, -1, 0] < 59.5).astype(int)\n")
    card = {"callable": "inside:low", "channels": {"frequency": "Hz"}, "classes": ["normal", "alarm"]}
    inside = {"model": str(write_yaml(Path("inside.yaml"), card)), "source": "grid", "should_alarm": RULE}
    bench["detectors"]["inside"] = inside
    ramp = {"at": 0.5, "for": 2, "attack": "ramp", "target": "grid.frequency", "slope": -0.5}
    quiet = {"at": 2.5, "attack": "noise", "target": "grid.frequency", "scale": 0.001}
    scores = played(bench, ramp, quiet, duration=9)["detectors"]
    for metric, right in (("events", 1), ("detected", 1), ("false_alarms", 1)):
        assert scores["service"][metric] == scores["inside"][metric] == right
    assert 0.5 < scores["inside"]["sop"] < 0.95
    assert scores["service"]["sop"] == pytest.approx(scores["inside"]["sop"], abs=0.03)
