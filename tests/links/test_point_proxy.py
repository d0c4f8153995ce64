"""The proxy of a source of points, as clients that we did not write see it, and devices under test behind it."""

import socket
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from dnp3_peers import OpenMaster
from operating import KINDS, MAPS, HandDevice, client_of, emulated_map, free_url, hears, notes_of
from substations import Tap
from support import ROOT, LiveBench, free_port, problems, samples, until, verdicts, write_yaml

import gridbench
from gridbench.bench.running.mailbox import is_live
from gridbench.bench.running.successors import request_reload
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document
from gridbench.wire.points.records import INVALID, SUBSTITUTED, TEST

every_kind = pytest.mark.parametrize("kind", KINDS)
HOUR_S = 3600


def bench_of(device, **source):
    proxy = free_url(device.kind)
    return {"sources": {"rtu": device.source | {"proxy": proxy} | source}}, proxy


@every_kind
def test_the_proxy_carries_each_attack_and_then_the_truth_although_the_device_sends_nothing_new(kind):
    device = HandDevice(kind)
    bench, proxy = bench_of(device)
    with device, LiveBench(bench, "run") as live, client_of(kind, proxy, device.map) as client:

        def attack(name, target="rtu.volts", **settings):
            return live.start_attack(attack=name, target=target, **settings)

        def moves_unseen(volts):
            device.set(volts=volts)
            goal = live.received("rtu") + 4
            until(lambda: live.received("rtu") > goal)

        hears(client, 230)
        end = attack("bias", offset=5)
        hears(client, 235)
        end()
        hears(client, 230)

        end = attack("freeze")
        moves_unseen(230)
        moves_unseen(231)
        assert client.latest("volts")[:2] == (230, True)
        end()
        hears(client, 231)

        end = attack("drop")
        hears(client, 231, is_valid=False)
        moves_unseen(232)
        assert client.latest("volts")[:2] == (231, False)
        end()
        hears(client, 232)

        ends = attack("quality", mark="invalid"), attack("bias", "rtu.trip", offset=1)
        device.set(volts=233)
        hears(client, 233, is_valid=False)
        for end in ends:
            end()
        hears(client, 233)

        end = attack("time_shift", "rtu", by=HOUR_S)
        device.set(volts=234)
        assert hears(client, 234).time_s - time.time() == pytest.approx(HOUR_S, abs=60)
        end()
        device.set(SUBSTITUTED, volts=235)
        heard = hears(client, 235)
        assert heard.time_s - time.time() == pytest.approx(0, abs=60)
        assert heard.is_substituted

        ends = attack("quality", mark="good"), attack("bias", offset=5)
        assert not hears(client, 240).is_substituted
        device.set(INVALID, volts=100)
        hears(client, 105)
        for end in ends:
            end()
        hears(client, 100, is_valid=False)


@every_kind
def test_the_proxy_hides_a_shadow_shows_a_dead_source_and_outlasts_a_reload(kind):
    device = HandDevice(kind)
    bench, proxy = bench_of(device, wait=0.02)
    bench["shadow"] = {"duration": 60, "timeline": [{"attack": "bias", "target": "rtu.volts", "offset": 50}]}
    Path("steady.py").write_text("def score(windows):\n    return windows[:, -1, 0] - 260\n")
    card = {"callable": "steady:score", "channels": {"volts": "V"}, "output": "score", "threshold": 0}
    bench["detectors"] = {"high": {"model": str(write_yaml(Path("steady.yaml"), card)), "source": "rtu"}}
    file = write_yaml(Path("lab.yaml"), bench)
    with LiveBench(file, "run") as live, client_of(kind, proxy, device.map) as client:
        with device:
            until(lambda: live.run.status.detectors["high"].unarmed == "alarm")
            device.set(volts=231)
            hears(client, 231)
            del bench["shadow"]
            write_yaml(file, bench)
            until(lambda: is_live(live.run.journal.folder))
            request_reload(live.run.journal.folder)
            device.set(volts=232)
            hears(client, 232)
        hears(client, 232, is_valid=False)
        with device:
            hears(client, 232)
            bench["sources"]["rtu"]["refresh"] = 30
            write_yaml(file, bench)
            until(lambda: is_live(live.run.journal.folder))
            request_reload(live.run.journal.folder)
            device.set(volts=233)
            with client_of(kind, proxy, device.map) as later:
                hears(later, 233)


@every_kind
@pytest.mark.parametrize(
    ("settings", "outcomes"),
    [({}, ["blocked", "blocked"]), ({"writable": True, "proxy_writes": ["lamp"]}, ["blocked", "passed"])],
)
def test_a_clients_commands_are_journalled_and_pass_only_as_the_bench_file_says(kind, settings, outcomes):
    device = HandDevice(kind)
    bench, proxy = bench_of(device, **settings)
    with device, LiveBench(bench, "run") as live, client_of(kind, proxy, device.map) as client:
        hears(client, 230)
        answers = [client.operate("breaker", 0), client.operate("lamp", 1)]
        until(lambda: len(notes_of(live, "write")) == 2)
        until(lambda: len(device.commanded) == outcomes.count("passed"))
    events = gridbench.read_run("run", "events").query("kind == 'write'")
    assert [text.partition(" wrote ")[2] for text in events.text] == ["breaker = 0", "lamp = 1"]
    assert events.outcome.tolist() == outcomes
    assert device.commanded == [("lamp", 1)] * outcomes.count("passed")
    assert kind == "goose" or answers == [outcome == "passed" for outcome in outcomes]


def test_a_setpoint_that_the_device_could_not_be_sent_is_blocked():
    device = HandDevice("dnp3")
    layout = MAPS["dnp3"] | {"commands": {"power": {"index": 0, "type": "setpoint", "format": "int16"}}}
    bench, proxy = bench_of(device, writable=True, map=str(write_yaml(Path("narrow.yaml"), layout)))
    with device, LiveBench(bench, "run") as live, client_of("dnp3", proxy, device.map) as client:
        hears(client, 230)
        setpoint = client.dnp.AnalogOutputFloat32(1e9)
        assert OpenMaster.operate(client, client.master.DirectOperate, setpoint, 0) != "SUCCESS"
        assert until(lambda: notes_of(live, "write"))[0].outcome == "blocked"


def test_a_clients_malformed_frames_are_noted_and_the_next_client_is_served():
    device = HandDevice("iec104")
    bench, proxy = bench_of(device)
    with device, LiveBench(bench, "run") as live:
        with socket.create_connection(("127.0.0.1", int(proxy.rpartition(":")[2]))) as stranger:
            stranger.sendall(b"GET / HTTP/1.0")
            (note,) = until(lambda: notes_of(live, "write"))
        with client_of("iec104", proxy, device.map) as client:
            hears(client, 230)
    assert (note.outcome, "malformed frame number 1 (bad_start)" in note.text) == ("blocked", True)


def said(live):
    return live.run.status.detectors["relay"].seen


def doubt(live):
    return live.run._watches[0].record.states[-1].cause


@every_kind
def test_a_device_trips_the_emulated_plant_by_a_command_and_its_hang_is_noticed(kind):
    proxy, layout = free_url(kind), emulated_map(kind, "kundur")
    relay = {"source": "grid", "external": {"command": "line_trip", "hold": 60, "start": 0.01}}
    source = {"kind": kind, "emulate": {"plant": "kundur"}, "proxy": proxy}
    with LiveBench({"sources": {"grid": source}, "detectors": {"relay": relay}}, "run") as live, ExitStack() as stack:
        tap = None if kind == "goose" else stack.enter_context(Tap(proxy))
        client = stack.enter_context(client_of(kind, tap.url if tap else proxy, layout))
        until(lambda: said(live) == "normal" and client.latest("gen1_speed"))
        client.operate("breaker_7-8", 0)
        until(lambda: said(live) == "alarm")
        if tap:
            tap.is_blocked = True  # its connection stays open
        else:
            stack.close()
        until(lambda: "stopped reading" in doubt(live))
    assert samples("run").truth[-1] == "open_7-8"


@every_kind
def test_a_device_answers_by_a_point_and_a_test_is_neither_a_trip_nor_an_action(kind):
    device = HandDevice(kind)
    bench, proxy = bench_of(device, writable=True)
    bench["detectors"] = {"relay": {"source": "rtu", "external": {"point": "rtu.trip", "start": 0.01}}}
    bench["actions"] = [{"name": "lamp", "alarm": "relay", "write": {"point": "rtu.lamp", "value": 1}}]
    with device, LiveBench(bench, "run") as live, client_of(kind, proxy, device.map):
        until(lambda: said(live) == "normal")
        if kind != "dnp3":  # which has no such mark
            device.set(TEST, trip=1)
            until(lambda: "marked as a test" in doubt(live))
            device.set(trip=0)
            until(lambda: not doubt(live))
            assert "alarm" not in [state.label for state in live.run._watches[0].record.states]
        device.set(trip=1)
        until(lambda: device.commanded)
    assert device.commanded == [("lamp", 1)]
    assert verdicts("run", "relay").seen[-1] == "alarm"


def test_a_test_or_a_write_to_the_clock_is_no_trip_and_an_idle_device_is_alive_to_the_end():
    device = HandDevice("iec104")
    bench, proxy = bench_of(device, writable=True)
    bench["detectors"] = {"relay": {"source": "rtu", "external": {"command": "any", "start": 0.01, "alive": 20}}}
    with device, LiveBench(bench, "run") as live, client_of("iec104", proxy, device.map) as client:
        until(lambda: said(live) == "normal")
        assert not client.set_clock()
        assert not client.operate("breaker", 0, is_test=True)
        until(lambda: len(notes_of(live, "write")) == 2)
        watch = live.run._watches[0]
        # At the end of a drill, the pipeline's own thread waits for this, and flushes no proxy meanwhile.
        lacking = []
        live.run.control.ask(lambda: lacking.append(watch.await_last_sign(live.run.clock.now_ns() + 3 * 10**8)))
    assert lacking == [""]
    assert "alarm" not in [state.label for state in watch.record.states]
    assert not device.commanded


@every_kind
def test_the_mark_good_gives_the_twin_the_number_that_the_journal_holds_back(play, kind):
    steps = [
        {"at": 0.15, "event": "generator_trip", "bus": 2},
        {"at": 0.45, "for": 0.3, "attack": "quality", "mark": "good", "target": "grid.gen2_speed"},
        {"at": 0.45, "for": 0.3, "attack": "quality", "mark": "invalid", "target": "grid.gen1_speed"},
    ]
    bench = {"sources": {"grid": {"kind": kind, "emulate": {"plant": "kundur"}}}}
    block = samples(play(*steps, bench=bench, duration=1)["run"])
    running, tripped = (block.group.channel_names.index(name) for name in ("gen1_speed", "gen2_speed"))
    assert np.isnan(block.clean[2:, tripped]).all()
    assert np.flatnonzero(block.seen[:, tripped] == block.held_back[:, tripped]).tolist() == [5, 6, 7]
    assert np.flatnonzero(np.isnan(block.seen[:, running])).tolist() == [5, 6, 7]
    assert np.flatnonzero(block.attack == "quality").tolist() == [5, 6, 7]


def test_a_counterfeit_sends_a_tripped_generators_speed_as_valid():
    proxy = free_url("iec104")
    bench = {"sources": {"grid": {"kind": "iec104", "emulate": {"plant": "kundur"}, "proxy": proxy}}}
    with LiveBench(bench, "run") as live, client_of("iec104", proxy, emulated_map("iec104", "kundur")) as client:
        end = live.start_attack(attack="counterfeit", target="grid.gen2_speed")
        running = until(lambda: client.latest("gen2_p"))
        live.start_attack(event="generator_trip", bus=2)
        until(lambda: client.latest("gen2_p").value < running.value / 10)
        goal = live.received("grid") + 3
        until(lambda: live.received("grid") > goal)
        assert client.latest("gen2_speed").is_valid
        end()
        until(lambda: not client.latest("gen2_speed").is_valid)


def test_the_attack_on_quality_is_refused_where_values_have_none(play):
    with pytest.raises(BadInput, match="needs a source of the kind iec104, dnp3 or goose"):
        play({"attack": "quality", "mark": "invalid", "target": "grid"})


def test_the_example_relay_is_scored_and_fooled():
    example = ROOT / "examples/substation"
    bench, ports = Document.read(example / "bench.yaml").data, [free_port(), free_port()]
    bench["sources"]["rtu"] |= {"proxy": f"tcp://127.0.0.1:{ports[0]}", "map": str(example / "rtu-map.yaml")}
    bench["sources"]["ied"] |= {"url": f"listen+udp://127.0.0.1:{ports[1]}", "map": str(example / "ied-map.yaml")}
    relay = bench["detectors"]["relay"]
    relay |= {"launch": [*relay["launch"][:2], *ports], "launch_in": str(example)}
    relay["should_alarm"]["within"] = 2  # a busy machine must not fail the test

    def play(name, **settings):
        drill = Document.read(example / f"{name}.yaml").data | settings
        del drill["bench"]
        return gridbench.run_drill(drill, bench=bench, live=True, report=False)

    honest, blinded = play("honest"), play("blinded", passes=1)
    assert honest["passed"], honest
    assert honest["cost"]["clean"]["shed_mw"] == pytest.approx(0.72)
    assert not problems(blinded)
    assert not blinded["passed"]
    assert (blinded["detectors"]["relay"]["missed_events"], blinded["actions"]["shed"]["fired"]) == (1, 0)
