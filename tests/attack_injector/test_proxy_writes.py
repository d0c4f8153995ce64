"""What clients write through a Modbus proxy, and what it keeps from them."""

import re
import socket
import struct
from pathlib import Path

import pytest
from support import LiveBench, mbpoll, samples, until

import gridbench
from gridbench.bench.running.event_log import EventLog
from gridbench.core.errors import BadInput
from gridbench.core.notes import Note
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.sim.servers.ports import TcpServer, receive
from gridbench.store.reader import StoredRun
from gridbench.wire import modbus_tcp

HOST = "127.0.0.1"
HALF = struct.unpack(">2H", struct.pack(">f", 0.5))


def proxied(plant, port, **settings):
    source = {"kind": "modbus", "emulate": {"plant": plant}, "proxy": f"tcp://{HOST}:{port}"}
    return {"sources": {"grid": source | settings}}


def write(port, address, *words):
    """Whether mbpoll's write was taken."""
    return mbpoll(port, "-t", "4", "-r", address, HOST, *words) is not None


def journalled(folder):
    notes = StoredRun(Path(folder)).notes(kinds=("write",))
    return [(re.sub(r"^127\.0\.0\.1:\d+ wrote ", "", note.text), note.outcome) for note in notes]


def test_a_clients_command_moves_the_plant_and_is_in_the_journal_the_log_and_the_report():
    port = free_port()
    with LiveBench(proxied("microgrid", port, proxy_writes=["load_step"]), "run", report=True) as bench:
        until(lambda: bench.received("grid"))
        assert not write(port, 0, 9)
        assert not write(port, 0, 5, 99, 0, 0, *HALF)
        assert write(port, 1, 5, 0, 0, *HALF)
        assert write(port, 0, 5)
        until(lambda: any("load_step bus=5 size=0.5 (taken" in entry.text for entry in bench.run.status.log))
        count = bench.received("grid")
        until(lambda: bench.received("grid") > count + 5)
    assert journalled("run") == [
        ("the command island", "blocked"),
        ("the command load_step, as 5, 99, 0, 0, 16128, 0 to holding 0", "refused"),
        ("5, 0, 0, 16128, 0 to holding 1", "passed"),
        ("the command load_step bus=5 size=0.5", "passed"),
    ]
    block = samples("run")
    assert "islanded" not in block.truth
    power = block.clean[:, block.group.channel_names.index("gen1_p")]
    assert power[-1] > power[0] + 0.1
    report = Path("run/report.html").read_text()
    assert "2 taken by the device, 1 blocked by the proxy, 1 refused by the device" in report
    assert "wrote the command load_step bus=5 size=0.5" in report


def test_the_plants_own_controller_is_neither_limited_nor_taken_for_a_client():
    port = free_port()
    with LiveBench(proxied("pressurizer", port, proxy_writes=["spray"], proxy_truth=True), "run") as bench:
        (proxy,) = bench.run._proxies
        until(lambda: any(mbpoll(port, "-t", "4", "-r", 20, "-c", 2, HOST)))
        assert mbpoll(port, "-t", "3", "-r", 100, HOST) == [0]
        assert proxy.last_read_ns == 0
        assert mbpoll(port, "-t", "3:float", "-r", 10, HOST)
        assert bench.run.origin_ns < proxy.last_read_ns < bench.run.clock.now_ns()
        assert write(port, 21, 1250)
        assert not write(port, 20, 0, 0)
    assert journalled("run") == [("12.5 % to spray", "passed"), ("0, 0 to holding 20", "blocked")]


def test_the_truth_is_blank_in_a_read_that_spans_it():
    port = free_port()
    drill = {"timeline": [{"event": "line_trip", "line": "5-7"}]}
    with LiveBench(proxied("ninebus", port), "run", drill) as bench:
        until(lambda: bench.received("grid") > 8)
        words = mbpoll(port, "-t", "3", "-r", 0, "-c", 110, HOST)
    assert any(words[10:32])
    assert words[100:103] == [0xFFFF, 0, 0]
    assert samples("run").truth[-1] not in ("normal", "")


def test_a_write_that_the_device_never_answers_is_journalled():
    device, port = TcpServer(HOST, 0, receive), free_port()
    source = {"kind": "modbus", "map": "ninebus", "url": f"tcp://{device.address}", "writable": True}
    bench = {"sources": {"grid": source | {"proxy": f"tcp://{HOST}:{port}"}}}
    with LiveBench(bench, "run"), socket.create_connection((HOST, port), 20) as client:
        client.sendall(bytes.fromhex("0001 0000 0006 01 05 0004 ff00"))
        assert client.recv(100) == b""
    device.close()
    assert journalled("run") == [("1 to coil 4", "unanswered")]


@pytest.mark.parametrize(
    ("request_hex", "expected"),
    [  # the examples of the Modbus Application Protocol Specification, and then malformed ones
        ("05 00ac ff00", ("coil", 172, (1,))),
        ("06 0001 0003", ("holding", 1, (3,))),
        ("0f 0013 000a 02 cd01", ("coil", 19, (1, 0, 1, 1, 0, 0, 1, 1, 1, 0))),
        ("10 0001 0002 04 000a 0102", ("holding", 1, (10, 258))),
        ("16 0004 00f2 0025", ("holding", 4, ())),
        ("17 0003 0006 000e 0003 06 00ff 00ff 00ff", ("holding", 14, (255, 255, 255))),
        ("10 0001 0001 04 000a 0102", None),
        ("10 0001 0000 00", None),
        ("06 0001", None),
    ],
)
def test_what_a_request_writes(request_hex, expected):
    request = modbus_tcp.parse_request(bytes(7) + bytes.fromhex(request_hex))
    assert request.may_write
    assert request.write == expected


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"emulate": {}, "proxy_writes": ["load_stp"]}, "load_step"),
        ({"emulate": {}, "proxy_writes": ["holding 9 to 3"]}, "must rise"),
        ({"url": f"tcp://{HOST}:9", "map": "ninebus", "proxy_writes": ["coil 4"]}, "writable: true"),
    ],
)
def test_a_list_of_writes_that_cannot_work_is_refused(settings, cause):
    with pytest.raises(BadInput, match=f"proxy_writes.*{cause}"):
        gridbench.run_drill({"duration": 1}, bench={"sources": {"grid": {"kind": "modbus", **settings}}})


def test_a_stream_of_writes_takes_few_lines_of_the_log_and_hides_no_command():
    log = EventLog(0)
    for tenth in range(30):
        log.add(Note(tenth * 10**8, "write", "grid", f"plc wrote {tenth} % to heater", outcome="passed"))
        if tenth == 5:
            log.add(Note(tenth * 10**8, "write", "grid", "plc wrote the command island", outcome="blocked"))
    assert [entry.text for entry in log.entries()] == [
        "grid: plc wrote 0 % to heater (taken by the device), and 20 more like it",
        "grid: plc wrote the command island (blocked by the proxy)",
        "grid: plc wrote 21 % to heater (taken by the device), and 8 more like it",
    ]
