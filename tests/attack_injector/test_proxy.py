"""Other people's clients, behind the wire proxy."""

import json
import socket
import struct
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from support import LiveBench, emulated, mbpoll, program, samples, until

from gridbench.attack_injector.proxies.frames import topic_conflict
from gridbench.sim.devices.modbus import RegisterBank
from gridbench.sim.servers.modbus import ModbusServer
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.sim.servers.ports import Pty
from gridbench.wire import fdr


def test_mbpoll_sees_false_values_and_then_true_ones():
    stack, port = ExitStack(), free_port()
    server = ModbusServer(RegisterBank(stack.enter_context(emulated({"profile": "textbook"}))))
    source = {"kind": "modbus", "map": "ninebus", "url": server.url, "proxy": f"tcp://127.0.0.1:{port}"}

    def powers():
        return mbpoll(port, "-t", "3:float", "-r", 20, "-c", 3, "127.0.0.1")

    def exchange(to, request):
        with socket.create_connection(("127.0.0.1", to)) as link:
            link.sendall(request)
            return link.recv(300)

    true = pytest.approx([0.7164, 1.63, 0.85], abs=1e-4)
    with stack, LiveBench({"sources": {"grid": source}}, "run") as bench:
        stack.callback(server.close)
        until(lambda: bench.received("grid"))
        assert powers() == true
        stop = bench.start_attack(attack="bias", target="grid.p2", offset=0.5)
        until(lambda: powers() == pytest.approx([0.7164, 2.13, 0.85], abs=1e-4))
        for untargeted in (struct.pack(">3H2B2H", 77, 0, 6, 1, 4, address, 6) for address in (26, 9000)):
            assert exchange(port, untargeted) == exchange(server.port, untargeted) != b""
        stop()
        until(lambda: powers() == true)
        stop = bench.start_attack(attack="drop", target="grid")
        until(lambda: powers() is None)
        stop()
        until(lambda: powers() == true)
        assert mbpoll(port, "-t", "4", "-r", 0, "127.0.0.1", 1, 0, 12) is None  # the device is not marked writable
    block = samples("run")
    assert block.clean[:, 6] == pytest.approx(1.63)
    assert np.nanmax(block.seen[:, 6]) == pytest.approx(2.13)
    assert bench.summary["links"] == {"grid proxy": {"write_blocked": 1}}


@pytest.mark.parametrize("payload", ["fdr", "json"])
def test_mosquitto_sub_sees_false_values_and_then_true_ones(broker, payload):
    source = {"kind": "mqtt", "url": broker.url, "payload": payload, "proxy": "plant/+/data", "emulate": {}}

    def next_hz():
        command = [program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(broker.port), "-t", "plant/732/data"]
        message = subprocess.run([*command, "-C", "1", "-N", "-W", "20"], capture_output=True, check=True).stdout
        return json.loads(message)["frequency"] if payload == "json" else fdr.FdrDecoder().feed(message)[0].values[0]

    with LiveBench({"sources": {"campus": source}}, "run") as bench:
        before_hz = next_hz()
        stop = bench.start_attack(attack="bias", target="campus.frequency", offset=2)
        during_hz = until(lambda: (value := next_hz()) > 61 and value)
        stop()
        after_hz = until(lambda: (value := next_hz()) < 61 and value)
    block = samples("run")
    assert {before_hz, after_hz} <= set(block.clean[:, 0])
    assert during_hz in block.seen[:, 0]
    assert block.clean[:, 0].max() < 61


@pytest.mark.parametrize("dials", ["in", "out"])
def test_fdr_bytes_pass_as_they_are_unless_targeted(dials):
    def frame(unit, index, hz=b"60.0010"):
        return b"\x01 %d  30524 141507  %d 59.9871 %s 121.4 2.718\x00\x00" % (unit, index, hz)

    line, port = Pty(), free_port()
    collector = socket.create_server(("127.0.0.1", port)) if dials == "out" else None
    source = {"kind": "fdr", "url": line.url, "proxy": f"{'socket' if collector else 'listen'}://127.0.0.1:{port}"}
    with LiveBench({"sources": {"outlet": source}}, "run") as bench:
        client = collector.accept()[0] if collector else socket.create_connection(("127.0.0.1", port))
        client.settimeout(20)
        until(lambda: bench.came_up("outlet") and bench.run.status.elapsed_s > 1)

        def passes(sent, expected):
            line.write(sent)
            assert _read(client, len(expected)) == expected

        (proxy,) = bench.run._proxies
        assert proxy.last_read_ns == 0
        passes(b"noise" + frame(7, 1) + b"\x01torn", b"noise" + frame(7, 1))
        until(lambda: proxy.last_read_ns)
        stop = bench.start_attack(attack="bias", target="outlet/7.frequency", offset=-1)
        passes(frame(7, 2) + frame(8, 2), b"\x01torn" + frame(7, 2, b"59.0010") + frame(8, 2))
        stop()
        stop = bench.start_attack(attack="drop", target="outlet/7")
        passes(frame(7, 3)[:-1] + frame(8, 3), frame(8, 3))
        stop()
        passes(frame(7, 4), frame(7, 4))
    for thing in filter(None, (line, client, collector)):
        thing.close()


def _read(client, count):
    data = b""
    while len(data) < count:
        data += client.recv(count - len(data))
    return data


@pytest.mark.parametrize(
    ("topic", "proxy", "refused"),
    [
        ("fdr/+", "bad/+", False),
        ("fdr/+", "fdr/+/x", False),
        ("fdr/+", "fdr/x", True),
        ("#", "bad/#", True),
        ("a", "b/+", True),
    ],
)
def test_a_proxy_never_feeds_its_own_source(topic, proxy, refused):
    assert bool(topic_conflict(topic, proxy)) == refused
