"""What goes wrong with links that stay up for weeks."""

import json
import resource
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, closing
from pathlib import Path

import pandas as pd
import psutil
import pytest
from fakes import Listener, Relay, rtu_meter
from senders import FIRST_NS, Sender, dialled_in, frame, numbers, running, stop
from support import (
    GRIDBENCH,
    LiveBench,
    Server,
    cli,
    emulated,
    mbpoll,
    mosquitto,
    problems,
    program,
    samples,
    until,
    write_yaml,
)

import gridbench
from gridbench.ingest.clients import listener
from gridbench.ingest.clients.mqtt_client import Login, Publisher
from gridbench.sim.devices.modbus import RegisterBank
from gridbench.sim.servers.modbus import ModbusServer
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.sim.servers.ports import Pty
from gridbench.store.reader import StoredRun
from gridbench.wire import fdr


@pytest.fixture
def dial():
    """Opens many connections to a port on this machine, and closes them after the test."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(12_000, limits[1]), limits[1]))
    with ExitStack() as stack:
        yield lambda port, count: [
            stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(count)
        ]


def publish_all(url, payloads, topic="fdr/7"):
    publisher = Publisher(url, Login())
    assert publisher.up.wait(10)
    for payload in payloads:
        publisher.publish(topic, payload)
    publisher._last.wait_for_publish(30)
    publisher.close()


def stored(run, stream):
    return StoredRun(Path(run)).summary_json()["streams"].get(stream, {}).get("stored", 0)


@pytest.mark.parametrize("payload", ["fdr", "json without a time"])
def test_what_the_broker_sends_again_after_lost_acknowledgements_is_stored_once(broker, payload):
    untimed = [json.dumps({"voltage": number // 2}).encode() for number in range(500)]  # so honest repeats must stay
    with Relay(broker.port) as relay:
        source = {"kind": "mqtt", "url": f"mqtt://127.0.0.1:{relay.port}", "payload": payload.split()[0]}
        with LiveBench({"sources": {"dev": source}}, "run") as bench:
            until(lambda: bench.came_up("dev"))
            relay.go_deaf(to_server_too=False)
            publish_all(broker.url, map(frame, range(500)) if payload == "fdr" else untimed)
            until(lambda: bench.received("dev/7") == 500)
            relay.cut()
            until(lambda: bench.received("dev/7") == 1000)
    assert numbers("run") == [number if payload == "fdr" else number // 2 for number in range(500)]
    assert bench.summary["streams"]["dev/7"]["rejected"] == {"duplicate": 500}


def test_what_a_run_stored_and_could_not_acknowledge_is_not_stored_by_the_next(broker):
    with Relay(broker.port) as relay:
        bench = {"sources": {"dev": {"kind": "mqtt", "url": f"mqtt://127.0.0.1:{relay.port}"}}}
        with running(bench, "first") as process:
            relay.go_deaf(to_server_too=False)
            publish_all(broker.url, map(frame, range(50)))
            until(lambda: stored("first", "dev/7") == 50)
            stop(process)
        with running(bench, "next") as process:
            publish_all(broker.url, map(frame, range(50, 60)))
            until(lambda: stored("next", "dev/7") >= 10)
            summary = stop(process)
    assert numbers("next") == list(range(50, 60))
    assert summary["streams"]["dev/7"]["rejected"] == {"duplicate": 50}


def test_qos_2_loses_nothing_across_a_kill(broker):
    bench = {"sources": {"dev": {"kind": "mqtt", "url": broker.url, "qos": 2, "payload": "json"}}}
    send = [program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(broker.port), "-t", "fdr/7", "-q", "2", "-l"]
    with running(bench, "killed") as process:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, 1))  # so that it takes them, and stores none
        subprocess.run(send, input="\n".join(json.dumps({"voltage": n}) for n in range(50)), text=True, check=True)
        time.sleep(0.5)
    with running(bench, "next") as process:
        until(lambda: stored("next", "dev/7") == 50)
    assert numbers("next") == list(range(50))


def test_a_backlog_of_ten_minutes_keeps_its_twenty_switchings(broker, play):
    bench = {"sources": {"dev": {"kind": "fdr", "emulate": {"switching": {"run": 30, "rest": 29}}}}}
    bench["detectors"] = {"load": {"model": "load-change", "source": "dev"}}
    as_it_happened = play(bench=bench, duration=600)
    readings = samples(as_it_happened["run"]).clean.tolist()
    bench["sources"]["dev"] = {"kind": "mqtt", "url": broker.url}
    with LiveBench(bench, "before") as live:
        until(lambda: live.came_up("dev"))
    publish_all(broker.url, (fdr.encode(7, FIRST_NS + n * 10**8, values) for n, values in enumerate(readings)))
    with LiveBench(bench, "after") as live:
        until(lambda: live.received("dev/7") == 6000)
    assert live.summary["detectors"]["load"]["alarms"] == as_it_happened["detectors"]["load"]["alarms"] == 20
    for table in ("samples", "verdicts", "events"):
        cli("export", "after", "--to", f"{table}.csv", "--table", table)
    first, alarms = pd.Timestamp(FIRST_NS, tz="UTC"), pd.read_csv("events.csv").query("kind == 'alarm'")
    assert (pd.to_datetime(alarms.device_time) - first).dt.total_seconds()[:3].tolist() == [29, 59, 88]
    for table in ("samples", "verdicts"):
        assert (pd.to_datetime(pd.read_csv(f"{table}.csv").device_time).max() - first).total_seconds() == 599.9


def test_with_1100_units_dialled_in_every_other_link_can_still_connect(tmp_path, dial):
    port, name, line, broker = free_port(), Path("port").resolve(), Pty(), mosquitto(tmp_path)
    plant = Server([*GRIDBENCH, "emulate", "ninebus", "--port", str(plant_port := free_port())], plant_port)
    sources = {
        "net": {"kind": "fdr", "url": f"listen://127.0.0.1:{port}"},
        "serial": {"kind": "fdr", "url": str(name)},
        "mqtt": {"kind": "mqtt", "url": broker.url},
        "grid": {"kind": "modbus", "url": f"tcp://127.0.0.1:{plant_port}", "map": "ninebus"},
    }
    publish = [program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(broker.port), "-t", "fdr/7", "-s"]
    with running({"sources": sources}, "run") as process, closing(line):
        for unit, link in enumerate(dial(port, 1100)):
            link.sendall(frame(0, unit))
        until(lambda: stored("run", "net/1099"))
        name.symlink_to(line.url)
        with broker, plant, Sender(line.write):
            until(lambda: subprocess.run(publish, input=frame(0), check=True) and stored("run", "mqtt/7"))
            until(lambda: stored("run", "serial/7") and stored("run", "grid"))
            summary = stop(process)
    assert not [reasons for reasons in summary["links"].values() if "error" in reasons]


def test_idle_connections_lock_out_no_unit_and_take_few_threads(dial):
    port, console, proxy = free_port(), free_port(), free_port()
    sources = {"dev": {"kind": "fdr", "url": f"listen://127.0.0.1:{port}"}}
    sources["grid"] = {"kind": "modbus", "emulate": {}, "proxy": f"tcp://127.0.0.1:{proxy}"}
    with running({"sources": sources}, "run", "--console", str(console)) as process:
        (early,) = dial(port, 1)
        early.sendall(frame(0, 1))
        until(lambda: stored("run", "dev/1"))
        for idle_port, count in ((port, 5100), (console, 500), (proxy, 500)):
            dial(idle_port, count)
        early.sendall(frame(1, 1))
        dial(port, 1)[0].sendall(frame(0, 2))
        until(lambda: (stored("run", "dev/1"), stored("run", "dev/2")) == (2, 1))
        until(lambda: psutil.Process(process.pid).num_threads() < 160, within_s=5)
        with urllib.request.urlopen(f"http://127.0.0.1:{console}/api/layout") as reply:
            assert reply.status == 200
        assert mbpoll(proxy, "-o", 5, "-t", "3:float", "-r", 10, "127.0.0.1")


def test_a_caller_that_falls_silent_is_hung_up_on(monkeypatch):
    monkeypatch.setattr(listener, "SILENT_S", 0.2)
    with dialled_in() as (_, link):
        link.sendall(frame(0))
        link.settimeout(20)
        assert link.recv(1) == b""


@pytest.mark.parametrize("outage", ["refused", "silent", None])
def test_a_command_for_hardware_is_sent_on_time_or_never(outage):
    drill = {"duration": 7, "timeline": [{"at": 2.5, "event": "corridor_fault", "corridor": "1-2"}]}
    with emulated() as device, closing(ModbusServer(RegisterBank(device))) as server, Relay(server.port) as relay:
        source = {"kind": "modbus", "map": "ninebus", "url": relay.url, "writable": True}
        with LiveBench({"sources": {"grid": source}}, "run", drill) as bench:
            until(lambda: bench.received("grid"))
            relay.refusing = bool(outage)
            {"refused": relay.cut, "silent": relay.go_deaf, None: list}[outage]()
            until(lambda: bench.run.status.elapsed_s > 3.5)
            relay.refusing = False
            until(lambda: bench.summary)
    block, notes = samples("run"), list(StoredRun(Path("run")).notes(["command"]))
    assert block.time_ns[-1] > bench.run.origin_ns + 6.5e9  # the link came back
    if outage:
        assert set(block.truth) == {"normal"}
        assert not notes
        assert bench.summary["steps"][0]["occurred"] == 0
        assert problems(bench.summary)["step"].endswith(
            "to grid failed: the link did not take it in time, so it was not sent."
        )
    else:
        assert block.truth[-1] == "corridor_1-2"
        assert len(notes) == 1
        assert bench.summary["passed"]


def test_a_command_does_not_wait_for_a_slow_meters_next_poll():
    written = []

    def answer(link):
        while request := link.recv(100):
            written.extend(request[7:8] * (request[7] == 16))
            link.sendall(request[:4] + (b"\0\6" + request[6:12] if request[7] == 16 else b"\0\5\1\4\2\0\1"))

    layout = write_yaml(Path("map.yaml"), {"rate_hz": 0.01, "points": {"v": {"address": 0}}, "commands": 0})
    with Listener(answer) as meter:
        bench = {"sources": {"grid": {"kind": "modbus", "map": str(layout), "url": meter.url, "writable": True}}}
        summary = gridbench.run_drill(
            {"duration": 2, "timeline": [{"at": 1, "event": "clear"}]}, bench=bench, live=True
        )
    assert summary["passed"]
    assert written == [16]


def test_an_attack_on_an_actuator_that_cannot_be_reached_fails_the_drill():
    source = {"kind": "modbus", "map": "pressurizer", "url": f"tcp://127.0.0.1:{free_port()}", "writable": True}
    drill = {"duration": 1, "timeline": [{"attack": "actuator", "target": "reactor.spray", "value": 100}]}
    summary = gridbench.run_drill(drill, bench={"sources": {"reactor": source}}, live=True, report=False)
    assert "a write did not reach the actuator" in problems(summary)["attack"]


def test_a_unit_stays_flagged_until_it_reports_satellites_again():
    reports = [(b"59", 10, 60), (b"100", 3, 0), (b"100", 4, 60), (b"159", 10, 60), (b"200", 3, 7), (b"200", 4, 60)]
    with dialled_in() as (bench, link):
        link.sendall(b"".join(b"\x017 30524 %s %d %d 60 120 1\x00" % report for report in reports))
        until(lambda: bench.received("dev/7") == 6)
    assert (samples("run").flag == "gps_unlocked").tolist() == [False, True, True, True, False, False]


def test_one_bad_checksum_over_rtu_costs_no_timeout():
    replies = []

    def spoil_the_third(reply):
        replies.append(reply)
        return reply[:-1] + bytes([reply[-1] ^ 1]) if len(replies) == 3 else reply

    layout = write_yaml(Path("map.yaml"), {"points": {"v": {"address": 0}}})
    with rtu_meter({0: 10}, alter=spoil_the_third) as meter:
        source = {"kind": "modbus", "url": meter.url, "map": str(layout), "timeout": "1h"}
        with LiveBench({"sources": {"dev": source}}, "run") as bench:
            until(lambda: bench.received("dev") > 6)
    assert bench.summary["streams"]["dev"]["rejected"] == {"bad_crc": 1}
    assert not bench.summary["links"]
