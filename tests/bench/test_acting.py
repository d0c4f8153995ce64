"""Hardware moves only on what is happening now, and `done` means that the other end took it."""

import json
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest
import yaml
from fakes import Switchgear
from support import ROOT, LiveBench, Subscriber, mosquitto, problems, until, write_yaml

import gridbench
from gridbench.dashboards.console.operator import Operator
from gridbench.ingest.clients.mqtt_client import Login, Publisher
from gridbench.sim.servers import mqtt_broker

MICROGRID = yaml.safe_load((ROOT / "examples/microgrid/bench.yaml").read_text())
MICROGRID["detectors"]["relay"]["model"] = str(ROOT / "examples/microgrid/relay.yaml")
DIP = {"attack": "bias", "target": "grid.bus5_frequency", "offset": -0.7}
HOUR = 3600


def detector(source, window=1):
    """It alarms if any reading in its window is below 200 V."""
    Path("low.py").write_text(
        "import numpy as np\ndef score(windows):\n    return 200 - np.nanmin(windows, axis=(1, 2))\n"
    )
    card = {"callable": "low:score", "channels": {"volts": "V"}, "output": "score", "threshold": 0}
    card |= {"window": window, "rate_hz": 10} if window > 1 else {}
    return {"low": {"model": str(write_yaml(Path("low.yaml"), card)), "source": source}}


def meters_on(broker, rate_hz=10, window=1, **action):
    mapping = {"channels": {"volts": {"path": "v", "unit": "V"}}}
    source = {"kind": "mqtt", "url": broker.url, "topic": "m/+", "payload": "json", "mapping": mapping}
    trip = {"name": "trip", "alarm": "low", "mqtt": {"url": broker.url, "topic": "lab/trip"}} | action
    return {"sources": {"m": source | {"rate_hz": rate_hz}}, "detectors": detector("m", window), "actions": [trip]}


@contextmanager
def meter(broker):
    with closing(Publisher(broker.url, Login())) as publisher:
        assert publisher.up.wait(10)

        def send(volts, at_s, unit="a"):
            publisher.publish(f"m/{unit}", json.dumps({"v": volts, "time": at_s}).encode())

        send.publisher = publisher
        yield send


def send_live(send, volts, until_true, behind_s=0):
    """At 10 Hz, with the right time, a wrong one or none."""

    def send_next():
        send(volts, None if behind_s is None else time.time() - behind_s)
        time.sleep(0.08)
        return until_true()

    until(send_next)


def outcomes(run):
    return gridbench.read_run(run, "events").query("kind == 'action'").outcome.tolist()


def noted(bench, outcome):
    return sum(note.outcome == outcome for note in list(bench.run.notes))


@pytest.mark.parametrize(("behind_s", "held"), [(0, 0), (0, 0.3), (-HOUR, 0), (None, 0)])
def test_a_brokers_backlog_trips_nothing_and_the_present_does(broker, behind_s, held):
    # With no stamps, the whole backlog may come in less time than a longer window spans, and then gets no verdict.
    bench = meters_on(broker, window=1 if behind_s is None else 5, held=held)
    with LiveBench(bench, "runs/1") as first:
        until(lambda: first.came_up("m"))
    with meter(broker) as send, Subscriber(broker) as subscriber:
        began_s = time.time() - HOUR
        for number in range(6000):
            send(100, None if behind_s is None else began_s - behind_s + number / 10)
        send.publisher.publish("lab/x", b"0")
        until(subscriber.heard)  # so the broker has all of the backlog
        with LiveBench(bench, "runs/2") as second:
            until(lambda: second.received("m/a") == 6000)
            send_live(send, 230, lambda: second.received("m/a") > 6030, behind_s)
            assert len(subscriber.heard()) == 1
            send_live(send, 100, lambda: len(subscriber.heard()) > 1, behind_s)
        _, (_, message) = subscriber.heard()
    result = second.summary["actions"]["trip"]
    assert (result["fired"], result["failed"]) == (1, 0)
    assert result["too_old"] >= (1 if behind_s is None else 5996)
    assert outcomes("runs/2") == ["too_old", "done"]
    assert (message["run"], message["drill"], message["attacked"]) == (second.run.id, None, False)
    assert gridbench.replay("runs/2", report=False)["actions"]["trip"]["too_old"] == result["too_old"]


def test_one_reading_of_a_slow_meter_has_not_held_and_an_old_one_never_acts(broker):
    bench = meters_on(broker, rate_hz=0.2, held=1)
    bench["actions"].append(bench["actions"][0] | {"name": "at once", "held": 0})
    with meter(broker) as send, Subscriber(broker) as subscriber, LiveBench(bench, "run") as live:
        until(lambda: live.came_up("m"))
        send(100, time.time() - HOUR, "old")
        send(100, time.time(), "new")
        until(lambda: noted(live, "done"))
        heard = [(message["action"], message["stream"]) for _, message in until(subscriber.heard)]
    assert heard == [("at once", "m/new")]
    assert [(one["fired"], one["too_old"]) for one in live.summary["actions"].values()] == [(0, 1), (1, 1)]


@pytest.mark.parametrize(("held", "first_s"), [(0, 10), (1, 15), (5, 15), (6, 20)])
def test_held_is_counted_in_a_slow_streams_own_time(play, held, first_s):
    Path("m.csv").write_text("\n".join(["time (s),volts (V)", *(f"{5 * n},{100 if n > 1 else 230}" for n in range(8))]))
    trip = {"name": "trip", "alarm": "low", "held": held, "mqtt": {"url": "mqtt://127.0.0.1:1", "topic": "trip"}}
    sources = {"m": {"kind": "modbus", "emulate": {"recording": "m.csv"}}}
    summary = play(bench={"sources": sources, "detectors": detector("m"), "actions": [trip]}, duration=35)
    assert summary["actions"]["trip"]["first_s"] == first_s


def test_a_device_whose_clock_is_an_hour_behind_acts(broker):
    with meter(broker) as send, Subscriber(broker) as subscriber, LiveBench(meters_on(broker, held=0.3), "run") as live:
        until(lambda: live.came_up("m"))
        send_live(send, 100, subscriber.heard, behind_s=HOUR)
    assert live.summary["actions"]["trip"]["fired"] == 1
    assert live.summary["problems"] == []


def test_a_verdict_that_comes_late_acts_on_nothing_and_fails_the_run(broker):
    bench = meters_on(broker)
    Path("low.py").write_text(
        "import pathlib, time\ndef score(windows):\n"
        "    time.sleep(2.5 if pathlib.Path('slow').exists() else 0)\n    return 200 - windows[:, -1, 0]\n"
    )
    with meter(broker) as send, Subscriber(broker) as subscriber, LiveBench(bench, "run") as live:
        until(lambda: live.came_up("m"))
        Path("slow").touch()
        send(100, time.time())
        until(lambda: noted(live, "too_old"))
        assert subscriber.heard() == []
    assert "verdicts came too long after their samples" in problems(live.summary)["action"]


def tripped_by_a_drill(url, topic="lab/trip", **more):
    bench = MICROGRID | {"actions": [{"name": "trip", "alarm": "relay", "mqtt": {"url": url, "topic": topic, **more}}]}
    drill = write_yaml(Path("dip.yaml"), {"duration": 1, "timeline": [DIP]})
    return gridbench.run_drill(drill, bench=bench, live=True, report=False)


def test_a_publish_that_is_denied_or_has_no_subscriber_fails_and_so_does_its_replay(tmp_path):
    Path("acl").write_text("topic read lab/#\ntopic write lab/x\ntopic write other/trip\n")
    with mosquitto(tmp_path, f"allow_anonymous true\nacl_file {tmp_path}/acl") as broker, Subscriber(broker) as heard:
        denied, unheard = tripped_by_a_drill(broker.url), tripped_by_a_drill(broker.url, "other/trip")
        assert heard.heard() == []
    assert "the broker refused it (Not authorized)" in problems(denied)["action"]
    assert "nobody is subscribed to other/trip" in problems(unheard)["action"]
    again = gridbench.replay(denied["run"], report=False)
    assert again["actions"] == denied["actions"]
    assert (again["passed"], again["actions"]["trip"]["fired"], outcomes(again["run"])) == (False, 0, ["not_sent"])


def test_a_drills_message_says_so_also_beside_a_payload_of_the_users(broker):
    with Subscriber(broker) as subscriber:
        summary = tripped_by_a_drill(broker.url)
        ((_, message),) = until(subscriber.heard)
    run_id = json.loads(Path(summary["run"], "run.json").read_text())["id"]
    assert (message["run"], message["drill"], message["attacked"]) == (run_id, "dip", True)
    with Subscriber(broker, "-V", "5", "-F", '%U %p"%P"') as subscriber:
        tripped_by_a_drill(broker.url, payload="")
        assert until(subscriber.heard)[0][1].endswith("drill:dip attacked:true")


def test_a_broker_of_mqtt_3_confirms_by_sending_the_message_back(monkeypatch):
    monkeypatch.setattr(mqtt_broker, "find_mosquitto", lambda: None)
    with mqtt_broker.local_broker() as amqtt:
        assert outcomes(tripped_by_a_drill(amqtt)["run"]) == ["done"]


def test_what_mqtt_3_cannot_confirm_is_not_called_done(tmp_path, monkeypatch):
    Path("acl").write_text("topic read lab/#\n")
    with mosquitto(tmp_path, f"allow_anonymous true\nacl_file {tmp_path}/acl") as broker:
        monkeypatch.setattr("gridbench.ingest.clients.mqtt_confirmed._old_brokers", {broker.url})
        summary = tripped_by_a_drill(broker.url)
    assert outcomes(summary["run"]) == ["unconfirmed"]
    assert "cannot carry a refusal" in problems(summary)["action"]


def test_many_firings_leave_no_descriptor_open(broker):
    with meter(broker) as send, Subscriber(broker) as subscriber, LiveBench(meters_on(broker), "run") as live:
        until(lambda: live.came_up("m"))
        before = psutil.Process().num_fds()
        for unit in range(40):
            send(100, time.time(), unit)
            until(lambda unit=unit: len(subscriber.heard()) > unit)
        assert psutil.Process().num_fds() <= before + 4
    assert live.summary["actions"]["trip"]["fired"] == 40


@contextmanager
def switchgear(*actions, **more):
    layout = {"rate_hz": 10, "points": {"volts": {"address": 0, "unit": "V"}}, "commands": 100}
    with Switchgear({0: 230}) as device:
        source = {"kind": "modbus", "url": device.url, "map": str(write_yaml(Path("map.yaml"), layout))}
        bench = {"sources": {"m": source | {"writable": True}}, "detectors": detector("m"), **more}
        bench["actions"] = [{"alarm": "low"} | action for action in actions]
        with LiveBench(bench, "run") as live:
            until(lambda: live.received("m"))
            yield device, live


def test_a_coil_is_reset_as_it_asks_and_the_rest_are_listed():
    resets = {1: "when_clear", 2: "at_end", 3: "never"}
    actions = [{"coil": {"source": "m", "address": address, "reset": reset}} for address, reset in resets.items()]
    with switchgear(*actions) as (device, live):
        device.registers[0] = 100
        until(lambda: device.coils == {1: True, 2: True, 3: True})
        device.registers[0] = 230
        until(lambda: noted(live, "reset"))
        assert device.coils == {1: False, 2: True, 3: True}
        device.registers[0] = 100
        until(lambda: noted(live, "done") == 6)
    assert device.coils == {1: True, 2: False, 3: True}
    left = sorted((one["coil"], one["state"], one["by"]) for one in live.summary["left_switched"])
    assert left == [("coil 1 of m", True, "action 1"), ("coil 3 of m", True, "action 3")]
    assert live.summary["problems"] == []


def test_a_reset_that_is_refused_fails_the_run_and_is_tried_again():
    with switchgear({"coil": {"source": "m", "reset": "when_clear"}}) as (device, live):
        device.registers[0] = 100
        until(lambda: device.coils)
        device.is_refusing, device.registers[0] = True, 230
        until(lambda: noted(live, "not_reset"))
        device.is_refusing = False
        until(lambda: noted(live, "reset"))
    assert device.switched == [(0, True), (0, False)]
    assert "could not reset its coil" in problems(live.summary)["action"]
    assert "left_switched" not in live.summary


def test_an_event_that_was_refused_is_tried_again_and_then_happens_once():
    with switchgear({"name": "shed", "event": "load_step", "bus": 5, "size": -0.2}) as (device, live):
        device.is_refusing, device.registers[0] = True, 100
        until(lambda: noted(live, "not_sent"))
        device.is_refusing = False
        until(lambda: noted(live, "done"))
        for volts in (230, 100):
            device.registers[0], seen = volts, live.received("m")
            until(lambda seen=seen: live.received("m") > seen + 3)
    assert len(device.commands) == 1
    again = gridbench.replay("run", report=False)["actions"]["shed"]
    assert (again["fired"], again["failed"]) == (1, live.summary["actions"]["shed"]["failed"])


def test_an_event_that_was_cleared_is_caused_again(play):
    twice = {"repeat": 2, "every": 20}
    losses = {"at": 2, "event": "island"} | twice, {"at": 5, "event": "generator_trip", "bus": 4} | twice
    summary = play(*losses, {"at": 12, "event": "clear"}, bench=MICROGRID, duration=30)
    assert summary["actions"]["shed"]["fired"] == 2
    Path("relay.py").write_text((ROOT / "examples/microgrid/relay.py").read_text() + "# another version\n")
    Path("relay.yaml").write_text((ROOT / "examples/microgrid/relay.yaml").read_text())
    for detectors in ([], ["relay=relay.yaml"]):
        assert gridbench.replay(summary["run"], detectors=detectors, report=False)["actions"]["shed"]["fired"] == 2


def test_an_action_that_closes_a_line_does_so_for_each_alarm(play):
    bench = MICROGRID | {"actions": [{"name": "close", "alarm": "relay", "event": "clear"}]}
    assert play(DIP | {"at": 1, "for": 1, "repeat": 3, "every": 3}, bench=bench)["actions"]["close"]["fired"] == 3


def test_a_drill_saved_from_the_console_leaves_an_actions_event_to_the_action():
    with LiveBench(MICROGRID, "run") as live:
        operator = Operator(live.run)
        operator.start(DIP)
        until(lambda: noted(live, "done"))
        saved = yaml.safe_load(operator.save())
    assert [step.get("attack") for step in saved["timeline"]] == ["bias"]
    again = gridbench.run_drill(saved, report=False)
    assert [step["occurred"] for step in again["steps"] if step["text"].startswith("load_step")] == [1]
