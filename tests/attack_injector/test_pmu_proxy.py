"""Concentrators behind a PMU proxy. tshark is the judge of what they get."""

import math
import queue
import socket
import struct
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import pytest
from fakes import Listener
from support import LiveBench, samples, until
from tshark import as_capture, by_tshark
from vectors import ANNEX_CFG, ANNEX_DATA, MIXED_CFG, MIXED_DATA, cfg3, cfg3_body

from gridbench.attack_injector.proxies.pmu import PmuProxy
from gridbench.attack_injector.proxies.pmu_server import PmuProxyServer
from gridbench.core.clock import WallClock
from gridbench.ingest.inbox import Inbox, LinkChange
from gridbench.ingest.sources.pmu import PmuSettings, PmuSource
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.store.reader import StoredRun
from gridbench.wire import c37118, phasor_rewriting
from gridbench.wire.c37118 import Command, Kind
from gridbench.wire.synchrophasors import Phasor, Pmu, SentPmu, encode_configuration

HOST = "127.0.0.1"


class Concentrator:
    def __init__(self, port, idcode):
        self.link, self.idcode = socket.create_connection((HOST, port), 20), idcode
        self._file = self.link.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.link.close()

    def tell(self, code):
        self.link.sendall(c37118.encode(Kind.COMMAND, self.idcode, code.to_bytes(2)))

    def frame(self):
        head = self._file.read(4)
        return head + self._file.read(int.from_bytes(head[2:]) - 4)

    def ask(self, code):
        self.tell(code)
        return self.frame()

    def turn_on(self):
        """Returns the CFG-2, which also shows that the command before it was obeyed."""
        self.tell(Command.DATA_ON)
        return self.ask(Command.SEND_CFG2)


@contextmanager
def real_pmu_behind_a_proxy(configuration, data, **more):
    """The bench, the proxy's port, and what makes the PMU send its next frame and returns that."""
    links, seconds, port, first = queue.Queue(), count(1), free_port(), c37118.parse(data)

    def serve(link):
        link.settimeout(None)
        decoder = c37118.PmuDecoder()
        while received := link.recv(256):
            for command in decoder.feed(received):
                if int.from_bytes(command.body) == Command.SEND_CFG2:
                    link.sendall(configuration)
                elif int.from_bytes(command.body) == Command.DATA_ON:
                    links.put(link)

    def send(before=b""):
        frame = first._replace(second=first.second + next(seconds)).encoded()
        link.sendall(before + frame)
        return frame

    with Listener(serve) as device:
        source = {"kind": "pmu", "url": f"tcp://{HOST}:{device.port}", "idcode": first.idcode, "timeout": 60}
        with LiveBench({"sources": {"p": source | {"proxy": f"tcp://{HOST}:{port}"}}} | more, "run") as bench:
            link = links.get(timeout=20)
            until(lambda: bench.run.clock.now_ns() > bench.run.origin_ns)
            yield bench, port, send


def test_the_standards_own_pmu_is_passed_whole_then_spoofed_falsified_and_dropped():
    with real_pmu_behind_a_proxy(ANNEX_CFG, ANNEX_DATA) as (bench, port, send), Concentrator(port, 7734) as client:
        frames = [client.ask(Command.SEND_HEADER), client.ask(Command.SEND_CFG1), client.turn_on()]
        assert [frame[1] >> 4 for frame in frames] == [Kind.HEADER, Kind.CFG1, Kind.CFG2]
        assert frames[2] == ANNEX_CFG
        sent = send(before=ANNEX_DATA[:-1] + b"\0")
        frames.append(client.frame())
        assert frames[-1] == sent
        for attack in (
            {"attack": "time_shift", "target": "p", "by": 0.001},
            {"attack": "scale", "target": ["p.voltage", "p.i1", "p.analog2"], "factor": 0.5},
            {"attack": "bias", "target": ["p.frequency", "p.digital1"], "offset": -1},
        ):
            stop = bench.start_attack(**attack)
            send()
            frames.append(client.frame())
            stop()
        stop = bench.start_attack(attack="drop", target="p")
        send()
        until(lambda: bench.received("p/7734") == 5)
        stop()
        assert send() == client.frame()
        client.tell(Command.DATA_OFF)
        client.tell(8)
        assert client.ask(Command.SEND_CFG2) == ANNEX_CFG
        send()
        until(lambda: bench.received("p/7734") == 7)
        bench.run.control.ask(lambda: None)
        assert client.ask(Command.SEND_CFG2) == ANNEX_CFG
    true, spoofed, scaled, biased = by_tshark(as_capture(*frames))
    assert spoofed["fraction"] == [true["fraction"][0] + 1000]
    assert spoofed["angle"] == pytest.approx([angle - 21.6 for angle in true["angle"]], abs=0.02)
    assert spoofed["magnitude"] == pytest.approx(true["magnitude"], rel=1e-3)
    assert scaled["magnitude"] == pytest.approx([133987 / 2, 134003, 133995, 499.9 / 2], rel=1e-3)
    assert scaled["analog"] == [100, 500, 10000]
    assert biased == true | {"frequency": [61.5], "digital": [0x3C11]}
    (note,) = StoredRun(Path("run")).notes(kinds=("write",))
    assert note.outcome == "blocked"


def test_a_shadow_changes_no_byte():
    lies = [
        {"attack": "time_shift", "target": "p", "by": 0.001},
        {"attack": "bias", "target": "p.frequency", "offset": -1},
    ]
    proxied = real_pmu_behind_a_proxy(ANNEX_CFG, ANNEX_DATA, shadow={"duration": 600, "timeline": lies})
    with proxied as (bench, port, send), Concentrator(port, 7734) as client:
        client.turn_on()
        until(lambda: bench.run.status.guest and bench.run.status.guest.attacks, 60)
        for _ in range(10):
            assert send() == client.frame()
            time.sleep(0.05)
    block = samples("run")
    assert (block.seen != block.clean).any()


def test_one_pmu_of_a_concentrated_stream_is_served_alone_with_its_own_stamp():
    with real_pmu_behind_a_proxy(MIXED_CFG, MIXED_DATA) as (bench, port, send), ExitStack() as clients:
        whole, alone, lost = (clients.enter_context(Concentrator(port, idcode)) for idcode in (7, 2, 99))
        lost.tell(Command.DATA_ON)
        until(lambda: bench.failures("p proxy") == {"other_idcode": 1})
        of_whole, of_alone = [whole.turn_on()], [alone.turn_on()]
        for attack in ({"attack": "time_shift", "target": "p/2", "by": 0.001}, {"attack": "drop", "target": "p/1"}):
            stop = bench.start_attack(**attack)
            send()
            of_whole.append(whole.frame())
            of_alone.append(alone.frame())
            stop()
    (true,) = by_tshark(as_capture(MIXED_CFG, MIXED_DATA))
    turned_deg = true["angle"][1] - 18
    spoofed, dropped = by_tshark(as_capture(*of_whole))
    assert spoofed["fraction"] == true["fraction"]
    assert spoofed["angle"] == pytest.approx([true["angle"][0], turned_deg], abs=0.01)
    assert dropped["frequency"] == true["frequency"][1:]
    assert of_whole[2][14:16] == b"\x80\0"
    spoofed, untouched = by_tshark(as_capture(*of_alone))
    assert spoofed["fraction"] == [true["fraction"][0] + 1000]
    assert spoofed["angle"] == pytest.approx([turned_deg], abs=0.01)
    assert untouched["angle"] == true["angle"][1:]


def test_an_emulated_grids_frames_carry_the_journals_attacked_twin():
    port = free_port()
    source = {"kind": "pmu", "emulate": {"plant": "microgrid"}, "proxy": f"tcp://{HOST}:{port}"}
    drill = {"timeline": [{"attack": "bias", "target": "p/5.frequency", "offset": -1}]}
    with LiveBench({"sources": {"p": source}}, "run", drill) as bench:
        (proxy,) = bench.run._proxies
        until(lambda: bench.received("p/5") > 3)
        assert proxy.last_read_ns == 0
        with Concentrator(port, 1) as client:
            frames = [client.ask(Command.SEND_CFG2), client.ask(Command.DATA_ON), client.frame()]
        assert proxy.last_read_ns > bench.run.origin_ns
    block = samples("run")
    for raw, judged in zip(frames[1:], by_tshark(as_capture(*frames)), strict=True):
        frame = c37118.parse(raw)
        rows = block.device_ns == frame.second * 10**9 + frame.fraction * 1000
        assert judged["frequency"] == pytest.approx(block.seen[rows, 0], abs=1e-3)
        assert [round(hertz) for hertz in judged["frequency"]] == [60, 60, 60, 60, 59, 60, 60, 60]


def test_a_frame_waits_for_its_last_block_and_is_never_made_of_two():
    inbox, port = Inbox(WallClock()), free_port()
    source = PmuSource("p", inbox, PmuSettings(idcode=7), (), None)
    frames = [c37118.parse(MIXED_DATA)._replace(second=second).encoded() for second in (1, 2, 3)]
    source.receive(MIXED_CFG + b"".join(frames))
    configuration, *blocks = (item for _, item in inbox.take(10))
    del blocks[1:3]  # as in an overload
    proxy = PmuProxy(source, (HOST, port))
    proxy.take_frame(configuration, None)
    proxy.flush()
    with Concentrator(port, 7) as client:
        client.turn_on()
        for time_ns, block in enumerate(blocks):
            proxy.take_frame(block, time_ns)
            proxy.flush()
        assert client.frame() == frames[2]
    proxy.close()


def test_a_client_that_never_reads_is_hung_up_on_and_costs_another_no_frame():
    port, large = free_port(), c37118.encode(Kind.DATA, 1, bytes(60_000))
    server = PmuProxyServer(HOST, port, print)
    server.offer({idcode: {Command.SEND_CFG2: [ANNEX_CFG]} for idcode in (1, 2)})
    with Concentrator(port, 1) as reading, Concentrator(port, 2) as stuck:
        reading.turn_on()
        stuck.turn_on()
        for _ in range(400):
            server.send(2, large)
            server.send(1, large)
            assert reading.frame() == large
        until(lambda: server.wanted_idcodes() == {1})
    server.close()


@pytest.mark.parametrize("form", range(16))
def test_every_format_carries_false_missing_and_enormous_values(form):
    phasors = (Phasor("ia", True, 0.01), Phasor("va", False, 0.1, 2.0, 0.25))
    pmu = Pmu("", 1, form, phasors, ("oil",), 1, 50.0, ((0.5, 10.0),))

    def sent(values):
        block = phasor_rewriting.rewrite(pmu, bytes(pmu.layout.size), dict(enumerate(values)))
        return pmu.values(pmu.measure(block, 0))

    false = [49.5, -0.25, 230.0, 4.0, 80.0, 1.0, 55.0, 6]
    assert sent(false) == pytest.approx(false, abs=0.05)
    assert all(map(math.isnan, sent([math.nan] * 7)[:7]))
    assert all(map(math.isfinite, sent([1e300] * 8)))
    assert struct.unpack_from(">H", phasor_rewriting.rewrite(pmu, bytes(pmu.layout.size), {7: math.nan})) == (0x8000,)


def test_a_new_configuration_reaches_those_who_are_reading_and_a_cfg_3_is_passed_in_its_pieces():
    inbox, port = Inbox(WallClock()), free_port()
    source = PmuSource("p", inbox, PmuSettings(), (), None)
    proxy = PmuProxy(source, (HOST, port))

    def device_sends(*frames):
        source.receive(b"".join(frames))
        for time_ns, item in inbox.take(10):
            if not isinstance(item, LinkChange):
                proxy.take_frame(item, time_ns)
        proxy.flush()

    body = cfg3_body()
    pieces = [cfg3(1, body[:30]), cfg3(0xFFFF, body[30:])]
    data = c37118.encode(Kind.DATA, 1, struct.pack(">HHhHh3h", 0, 1000, 7500, 100, 0, 20, 0, 140))
    device_sends(encode_configuration(1, [SentPmu(7)], 50, 25))
    with Concentrator(port, 1) as client:
        client.turn_on()
        device_sends(*pieces, data)
        assert [client.frame(), client.frame(), client.frame()] == [*pieces, data]
        device_sends(*pieces, data)
        assert client.frame() == data
        assert [client.ask(Command.SEND_CFG3), client.frame()] == pieces
    proxy.close()
