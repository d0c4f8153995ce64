"""GOOSE against libiec61850 and tshark, and through the proxy."""

import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import dpkt
import numpy as np
import pytest
from substations import Reader, emulator, link_of, malformed, peer, tshark_fields
from support import ROOT, free_port, missing, program, samples, until, write_yaml

from gridbench import run_drill
from gridbench.bench.doctor import starter_map
from gridbench.core.errors import BadInput
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.table_reader import read_table
from gridbench.ingest.inbox import Reading
from gridbench.store.reader import StoredRun
from gridbench.wire.goose import frames
from gridbench.wire.goose.master import CommandBlocks
from gridbench.wire.goose.members import decode_value, members_of
from gridbench.wire.goose.publisher import BlockPublisher
from gridbench.wire.points.records import GOOD, Update

GRID = {"kind": "goose", "emulate": {"plant": "ninebus"}}


def in_a_network_of_its_own(*command):
    unshare = [program("unshare"), "-Urn"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        missing("this machine allows no network namespace")
    paths = {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"}
    return subprocess.run([*unshare, *command], capture_output=True, text=True, env=os.environ | paths, timeout=200)


def test_libiec61850_and_we_read_and_trip_each_other_on_an_interface():
    peer("pyiec61850")
    done = in_a_network_of_its_own(sys.executable, Path(__file__).with_name("goose_network.py"))
    assert done.returncode == 0, done.stderr
    both = Path("both.pcap")
    both.write_bytes(Path("relay.pcap").read_bytes() + Path("emulator.pcap").read_bytes()[24:])  # less its header
    assert not malformed(both)
    assert set(tshark_fields(both, "goose.gocbRef", "vlan.id == 5")) == {"BenchLD0/LLN0$GO$trips"}
    with both.open("rb") as file:
        messages = [frames.decode(frame) for _, frame in dpkt.pcap.Reader(file) if frames.is_goose(frame)]
    assert [str(message.st_num) for message in messages] == tshark_fields(both, "goose.stNum")
    assert len({message.gocb_ref for message in messages}) == 3
    layout = {
        "blocks": {"status": {"gocb_ref": "RelayLD0/LLN0$GO$status", "entries": 5, "conf_rev": 7}},
        "points": {"power": {"block": "status", "entry": 0, "quality": 1}},
    }
    power = read_table(Path("relay.pcap"), ReadOptions(map=write_yaml(Path("relay.yaml"), layout))).numbers["power"]
    assert {12.5, float(np.float32(59.9)), 2, 3, 4, 8} <= set(power)
    assert not {1, 5, 6} & set(power)  # which were invalid, a test, and simulated


def test_the_error_says_how_to_get_the_capability_and_which_interfaces_there_are():
    code = """
from gridbench.ingest.clients.goose_sockets import InterfaceSocket
InterfaceSocket("ethernet://absent", None)
"""
    assert "there is no such interface, only lo" in in_a_network_of_its_own(sys.executable, "-c", code).stderr
    without = program("setpriv"), "--bounding-set=-net_raw"
    assert (
        "need the capability CAP_NET_RAW. Grant" in in_a_network_of_its_own(*without, sys.executable, "-c", code).stderr
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"url": "ethernet://eth7", "proxy": "ethernet://eth7"}, "beside the true publisher"),
        ({"url": "listen+udp://127.0.0.1:7", "writable": True}, "nowhere to send commands"),
        ({"url": "ethernet://"}, "should look like ethernet://INTERFACE"),
    ],
)
def test_unsafe_settings_are_refused(settings, cause):
    with pytest.raises(BadInput, match=cause):
        link_of("goose", map="ninebus", **settings)


def test_a_large_plant_gets_several_blocks_and_a_map_that_overfills_one_is_refused(play):
    source = {"kind": "goose", "emulate": {"plant": "ieee39"}}
    summary = play(bench={"sources": {"grid": source}}, duration=1)
    assert np.isfinite(samples(summary["run"]).clean).all()
    layout = link_of(**source).map
    assert len(layout.device_blocks) > 1
    points = {
        name: {"unit": point.unit, "block": "all", "entry": [place, 0], "quality": [place, 1], "time": [place, 2]}
        for place, (name, point) in enumerate(layout.points.items())
    }
    one = {"rate_hz": layout.rate_hz, "blocks": {"all": {"gocb_ref": "all", "entries": len(points)}}, "points": points}
    with pytest.raises(BadInput, match="too long for a frame; share its entries among several blocks"):
        link_of(layout=one, **source)


@pytest.mark.parametrize("is_writable", [False, True])
def test_a_reader_publishes_only_if_it_is_writable(is_writable):
    with socket.socket(type=socket.SOCK_DGRAM) as device:
        device.bind(("127.0.0.1", 0))
        device.settimeout(30)
        with Reader("goose", f"udp://127.0.0.1:{device.getsockname()[1]}", None, map="ninebus", writable=is_writable):
            assert any([device.recv(2000), device.recv(2000)]) == is_writable


def test_a_trip_is_in_the_first_row_after_it_and_that_row_waits_for_nothing():
    layout = {
        "blocks": {"relay": {"gocb_ref": "relay", "entries": 2}},
        "points": {name: {"block": "relay", "entry": entry, "type": "boolean"} for entry, name in enumerate("ab")},
    }
    link = link_of("goose", layout, url="listen+udp://127.0.0.1:7")
    publisher = BlockPublisher(link.map.blocks["relay"], link.map.device_blocks["relay"], b"\x02" * 6)
    now_ns = link.source.inbox.clock.now_ns() + 10**9
    link.source.inbox.clock = SimpleNamespace(now_ns=lambda: now_ns)
    link.source.begin("the relay", print, now_ns)
    for value in (0, 1, 1):  # the last, a state with no change, only lets time pass
        updates = [Update(key, value, GOOD, 1 + now_ns % 10**9) for key in publisher.held]  # its clock is wrong
        link.source.receive(*publisher.publish(updates, now_ns), now_ns)
        now_ns += 6 * 10**6
    rows = [item for _, item in link.source.inbox.take(99) if isinstance(item, Reading)]
    assert rows[-1].values == (1, 1)


def test_doctor_finds_a_map_that_reads_the_emulator_until_it_stops_and_again_when_it_is_back():
    url = f"udp://127.0.0.1:{free_port()}"
    bench = write_yaml(Path("bench.yaml"), {"sources": {"rtu": {"kind": "goose", "url": url}}})
    with emulator("goose", url, emulate={"plant": "kundur"}) as (link, _):
        found = starter_map(str(bench), "rtu")
        assert {(*point["entry"], *point["time"]) for point in found["points"].values()} == {
            (*point.entry, *point.time) for point in link.map.points.values()
        }
        reader = Reader("goose", url, found).__enter__()
        reader.row_where(lambda row: not row.invalid)
    try:
        until(lambda: not reader.link.source.up.is_set())
        with emulator("goose", url, emulate={"plant": "kundur"}):
            reader.row_where(lambda row: not row.invalid)
    finally:
        reader.__exit__()


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [("iec104", "grid", "needs a source of the kind goose"), ("goose", "grid.p1", "a state holds all of readings1")],
)
def test_the_attacks_on_states_need_whole_states(play, source, target, cause):
    with pytest.raises(BadInput, match=cause):
        play({"attack": "goose_ahead", "target": target}, bench={"sources": {"grid": GRID | {"kind": source}}})


@contextmanager
def subscriber(port):
    """Yields its socket, and the frames that have come."""
    came, stopping = [], threading.Event()

    def listen():
        while not stopping.is_set():
            with suppress(TimeoutError):
                link.sendto(b"", ("127.0.0.1", port))
                came.append(link.recv(2000))

    with socket.socket(type=socket.SOCK_DGRAM) as link, ThreadPoolExecutor() as pool:
        link.settimeout(0.02)
        listening = pool.submit(listen)
        try:
            yield link, came
        finally:
            stopping.set()
        listening.result()


def through_the_proxy(step):
    """Return a live run's samples, and the first message of each state that its proxy sent."""
    port = free_port()
    bench = {"sources": {"grid": GRID | {"proxy": f"udp://127.0.0.1:{port}"}}}
    timeline = [{"event": "line_trip", "line": "5-7"}, {"at": 1, "for": 0.6, "target": "grid", **step}]
    with subscriber(port) as (_, came):
        summary = run_drill({"duration": 2.5, "timeline": timeline}, bench=bench, live=True, report=False)
    return samples(summary["run"]), [message for message in map(frames.decode, came) if message.sq_num == 0]


def values_of(message):
    return [decode_value("float", one.content) for place, one in members_of(message.data).items() if place[1:] == (0,)]


def changes(rows):
    return [row for before, row in zip([None, *rows], rows, strict=False) if row != before]


def test_the_proxy_replays_an_old_state_with_its_number_and_time():
    block, states = through_the_proxy({"attack": "goose_replay", "back": 0.3})
    carried = changes([values_of(state) for state in states])
    assert carried == changes(block.seen.tolist())[-len(carried) :]
    (place,) = np.flatnonzero(np.diff([state.st_num for state in states]) < 0) + 1
    assert states[place] == states[place - 3]
    assert states[place + 1].st_num == states[place - 1].st_num + 1
    assert set(block.seen_device_ns[block.attack == "goose_replay"] // 10**6) == {states[place].time_ns // 10**6}


def test_a_subscriber_that_trusts_the_number_believes_the_attacked_twin_while_the_true_states_pass():
    block, states = through_the_proxy({"attack": "goose_ahead"})
    highest = np.maximum.accumulate([state.st_num for state in states])
    believed = [values_of(state) for state, st_num in zip(states, highest, strict=True) if state.st_num == st_num]
    ignored = [values_of(state) for state, st_num in zip(states, highest, strict=True) if state.st_num < st_num]
    assert changes(believed) == changes(block.seen.tolist())[-len(changes(believed)) :]
    assert ignored == block.clean[block.attack == "goose_ahead"].tolist()
    assert ignored


def test_a_clients_trip_through_the_proxy_is_journalled_once_and_moves_the_plant():
    port, source = free_port(), GRID | {"emulate": {"plant": "kundur"}}
    layout = link_of(**source).map
    name, breaker = next((name, one) for name, one in layout.commands.items() if one.when_off)
    commands = CommandBlocks(layout, b"\x02" * 6)
    commands.begin(1)
    publisher = commands.publishers[breaker.block]
    trip = publisher.publish([Update(breaker.key, 0, GOOD, 2)], 2) + publisher.repeat(10**9)
    bench = {"sources": {"grid": source | {"proxy": f"udp://127.0.0.1:{port}"}}}

    def client():
        until(lambda: came)
        for frame in trip:
            link.sendto(frame, ("127.0.0.1", port))

    with subscriber(port) as (link, came), ThreadPoolExecutor() as pool:
        pool.submit(client)
        summary = run_drill({"duration": 2}, bench=bench, live=True, report=False)
    notes = [record.content for record in StoredRun(Path(summary["run"])).records(kind="note")]
    assert [note.outcome for note in notes if f"{name} = 0" in note.text] == ["passed"]
    assert samples(summary["run"]).truth[-1] == name.replace("breaker", "open")
