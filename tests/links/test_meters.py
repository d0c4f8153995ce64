"""Meters as labs wire them, over real ptys and sockets."""

import json
import math
import re
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest
from fakes import Listener, Meter, rs485_bus, rtu_reply
from serial import rfc2217, serial_for_url
from support import LiveBench, cli, mbpoll, program, samples, until, write_yaml
from vectors import cfg3, cfg3_body

from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.wire import c37118, synchrophasors
from gridbench.wire.c37118 import Command, Kind

GROUP = "239.255.7.12"  # joined on loopback alone


def meter(url, device_id=1, **points):
    layout = {"rate_hz": 10, "points": points or {"volts": {"address": 0, "scale": 0.1, "unit": "V"}}}
    return {"kind": "modbus", "url": url, "device_id": device_id, "map": str(write_yaml(Path("map.yaml"), layout))}


def recorded(sources, *streams, count=8):
    with LiveBench({"sources": sources}, "run") as bench:
        until(lambda: all(bench.received(stream) >= count for stream in streams))
    return bench.summary


def readings(source):
    return set(samples("run", source).clean[:, 0].tolist())


@pytest.mark.parametrize("echo", [False, True])
def test_several_units_share_one_port_and_a_silent_one_stops_no_other(echo):
    with rs485_bus({1: {0: 2301}, 2: {0: 1202}}, echo) as bus:
        if not echo:
            command = [
                program("mbpoll"),
                "-1",
                "-0",
                "-m",
                "rtu",
                "-P",
                "none",
                "-a",
                "1,2",
                "-t",
                "3",
                "-r",
                "0",
                bus.url,
            ]
            assert re.findall(r"\[0\]:\s+(\d+)", subprocess.check_output(command, text=True)) == ["2301", "1202"]
        Path("alias").symlink_to(bus.url)
        sources = {"a": meter(bus.url), "b": meter(str(Path("alias").absolute()), 2)}
        summary = recorded(sources | {"gone": meter(bus.url, 3) | {"timeout": 0.1}}, "a", "b", count=15)
    assert (readings("a"), readings("b")) == ({230.1}, {120.2})
    assert summary["links"] == {"gone": {"no_answer": 1}}


def test_a_coil_behind_an_echo_is_not_confirmed_by_its_own_echo():
    units = {1: {0: 1}}
    with rs485_bus(units, echo=True) as bus:
        coil = {"kind": "coil", "url": bus.url, "writable": True, "run": 0.3, "rest": 0.3, "timeout": 0.2}
        with LiveBench({"sources": {"o": {"kind": "fdr", "emulate": {}}}, "labels": [coil]}, "run") as bench:
            until(lambda: units[1].get(("coil", 0)))
            del units[1]
            until(lambda: bench.failures("labels 1"))


def rtu_gateway(units):
    def serve(link):
        while request := link.recv(256):
            link.sendall(rtu_reply(units, request))

    return Listener(serve)


def test_rtu_through_a_gateway_and_the_doctors_advice():
    with rtu_gateway({1: {0: 2301}, 2: {0: 1202}}) as gateway:
        url = f"socket://127.0.0.1:{gateway.port}"
        summary = recorded({"a": meter(url), "b": meter(url, 2)}, "a", "b")
        mistaken = {"sources": {"a": meter(url.replace("socket", "tcp")) | {"timeout": 0.2}}}
        advice = cli("doctor", write_yaml(Path("lab.yaml"), mistaken), "--json", code=3).stdout
    assert (readings("a"), readings("b"), summary["links"]) == ({230.1}, {120.2}, {})
    assert f"set `url: {url}`" in advice


def test_the_doctor_tries_parities():
    """A pty has no parity, so the port is one that is set over RFC 2217."""

    def serve(link):
        port = serial_for_url("loop://")
        manager = rfc2217.PortManager(port, type("Back", (), {"write": link.sendall}))
        while data := link.recv(256):
            request = b"".join(manager.filter(data))
            if (port.baudrate, port.parity) == (19200, "E"):
                link.sendall(b"".join(manager.escape(rtu_reply({1: {0: 2301}}, request))))

    with Listener(serve) as server:
        bench = {"sources": {"a": meter(f"rfc2217://127.0.0.1:{server.port}") | {"timeout": 0.2}}}
        assert "set `parity: E`" in cli("doctor", write_yaml(Path("lab.yaml"), bench), "--json", code=3).stdout


def test_a_scale_factor_is_read_with_its_value_and_kept_by_the_proxy():
    def next_scale(_address, reply):
        device.registers = {83: 1500, 84: 0, 85: 0} if device.registers[85] else {83: 15000, 84: 0, 85: 0xFFFF}
        return reply

    with Meter({83: 1500, 84: 0, 85: 0}, alter=next_scale) as device:
        source = meter(f"tcp://127.0.0.1:{device.port}", watts={"address": 83, "type": "int16", "scale_factor": 85})
        recorded({"inverter": source}, "inverter")
    assert readings("inverter") == {1500}
    with Meter({83: 15000, 84: 0, 85: 0xFFFF}) as device:
        source |= {"url": f"tcp://127.0.0.1:{device.port}", "proxy": f"tcp://127.0.0.1:{(port := free_port())}"}
        drill = {"timeline": [{"attack": "bias", "target": "inverter", "offset": 100}]}
        with LiveBench({"sources": {"inverter": source}}, "attacked", drill) as bench:
            until(lambda: bench.received("inverter") > 5)
            assert mbpoll(port, "-t", "3", "-r", 83, "127.0.0.1") == [16000]


@pytest.mark.parametrize(
    ("topic", "payloads", "channels", "streams"),
    [
        (
            "tele/+/SENSOR",
            {"tele/a/SENSOR": {"E": {"P": 5}}, "tele/b/SENSOR": {"E": {"P": 7}}},
            {"p": {"path": "E.P"}},
            "a b",
        ),
        ("+/+/power", {"x/1/power": 5, "x/2/power": 7.0}, {"p": {"unit": "W"}}, "x/1 x/2"),
        ("+/frequency", {"a/frequency": 50.05, "b/frequency": 50.07}, None, "a b"),
        ("lab/+/+", {"lab/x/a": 5, "lab/x/b": 7}, {"p": {}}, "a b"),
    ],
)
def test_a_topics_wildcards_name_its_streams(broker, topic, payloads, channels, streams):
    source = {"kind": "mqtt", "url": broker.url, "topic": topic, "payload": "json"}
    with LiveBench(
        {"sources": {"s": source | ({"mapping": {"channels": channels}} if channels else {})}}, "run"
    ) as bench:
        until(lambda: bench.came_up("s"))
        for name, payload in payloads.items():
            send = [program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(broker.port), "-q", "1", "-t", name]
            subprocess.run([*send, "-m", json.dumps(payload)], check=True)
        until(lambda: all(bench.received(f"s/{name}") for name in streams.split()))
    assert samples("run").clean[:, 0].tolist() == ([5, 7] if channels else [50.05, 50.07])


def pmu(configurations, data, send_to=None):
    """It takes commands over TCP, and sends its data there or as datagrams."""
    heard = []

    def serve(link):
        decoder = c37118.PmuDecoder()
        link.settimeout(0.04)
        with socket.socket(type=socket.SOCK_DGRAM) as out:
            out.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("127.0.0.1"))
            out.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 0)
            while not device.closing.is_set():
                try:
                    for frame in decoder.feed(link.recv(256)):
                        heard.append(int.from_bytes(frame.body))
                        link.sendall(configurations.get(heard[-1], b""))
                except TimeoutError:
                    if Command.DATA_ON in heard:
                        frame = c37118.encode(Kind.DATA, 1, data, *divmod(time.time_ns() // 1000, 10**6))
                        out.sendto(frame, send_to) if send_to else link.sendall(frame)

    device = Listener(serve)
    device.heard = heard
    return device


@pytest.mark.parametrize("host", ["127.0.0.1", GROUP])
def test_commands_over_tcp_and_data_over_udp(host):
    configuration = {Command.SEND_CFG2: synchrophasors.encode_configuration(1, [synchrophasors.SentPmu(7)], 50, 25)}
    with pmu(configuration, struct.pack(">H4f", 0, 230, 0.5, 50.25, 0), (host, port := free_port())) as device:
        source = {"kind": "pmu", "url": f"tcp://127.0.0.1:{device.port}", "data_url": f"listen+udp://{host}:{port}"}
        recorded({"p": source | {"interface": "127.0.0.1"}}, "p/7")
    assert readings("p") == {50.25}
    assert (Command.DATA_OFF in device.heard) == (host != GROUP)


@pytest.mark.parametrize("in_pieces", [False, True])
def test_a_pmu_that_has_only_a_cfg_3(in_pieces):
    body = cfg3_body()
    configuration = cfg3(1, body[:30]) + cfg3(2, body[30:60]) + cfg3(0xFFFF, body[60:]) if in_pieces else cfg3(0, body)
    data = struct.pack(">HHhHh3h", 0, 1000, 7500, 100, 0, 20, 0, 140)
    with pmu({Command.SEND_CFG3: configuration}, data) as device:
        recorded({"p": {"kind": "pmu", "url": f"tcp://127.0.0.1:{device.port}"}}, "p/7")
    block = samples("run")
    found = dict(zip(block.group.channel_names, block.clean[0].tolist(), strict=True))
    wanted = {"frequency": 50.02, "rocof": 0, "voltage": 2500, "angle": 0.5, "ia": 50, "ia_angle": 0, "oil": 50}
    assert found == pytest.approx(wanted)
    assert block.group.channels[4].unit == "A"


def test_tshark_reads_that_cfg_3_alike():
    frames = (
        cfg3(0, cfg3_body()),
        c37118.encode(Kind.DATA, 1, struct.pack(">HHhHh3h", 0, 1000, 7500, 100, 0, 20, 0, 140)),
    )
    Path("frames.txt").write_text("".join(f"000000 {frame.hex(' ')}\n" for frame in frames))
    subprocess.run([program("text2pcap"), "-q", "-T", "4712,50000", "frames.txt", "frames.pcapng"], check=True)
    text = subprocess.check_output(
        [program("tshark"), "-n", "-r", "frames.pcapng", "-O", "synphasor"], encoding="utf-8"
    )
    size, angle_deg = re.search(r'"Bus voltage, positive sequence",\s*([\d.]+)V ∠\s*([\d.]+)°', text).groups()
    assert (float(size), math.radians(float(angle_deg))) == pytest.approx((2500, 0.5), abs=1e-3)
    assert "Malformed" not in text
    assert '"rate_hz": 25' in cli("inspect", "frames.pcapng", "--json").stdout
