"""`kind: packed`, against a simulator whose structs are laid out by ctypes."""

import ctypes
import json
import socket
import struct
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from fakes import Threaded
from support import GRIDBENCH, LiveBench, balanced, free_port, problems, same, samples, until, write_yaml

import gridbench
from gridbench.bench.doctor import examine
from gridbench.bench.files.bench_file import parse_bench
from gridbench.core.settings import Document
from gridbench.wire.packed import StructCutter, StructMap

MAP = {
    "byte_order": "big",
    "rate_hz": 50,
    "counter": "n",
    "fields": {
        "n": {"type": "uint16"},
        "volts": {"type": "float32", "unit": "V"},
        "closed": {"type": "int32"},
    },
    "send": {
        "fields": {
            "breaker": {"type": "int32", "initial": 1, "echo": "closed"},
            "load": {"type": "float32", "initial": 0.5},
        }
    },
}


class Simulator(Threaded):
    """Sends MAP's structs by UDP. Its voltage sags while its breaker is open."""

    def __init__(self, obeys=True):
        self.port, self.closed, self.taken, self.obeys = free_port(), 1, [], obeys
        self.link = socket.socket(type=socket.SOCK_DGRAM)
        self.link.bind(("127.0.0.1", 0))
        self.link.setblocking(False)

    def source(self, layout=MAP, **more):
        back = f"udp://127.0.0.1:{self.link.getsockname()[1]}"
        path = str(write_yaml(Path("rts.yaml"), layout).resolve())
        return {"kind": "packed", "url": f"listen+udp://127.0.0.1:{self.port}", "send_url": back, "map": path} | more

    def run(self):
        count, began_s = 0, time.monotonic()
        with self.link:
            while not self.closing.wait(max(0, began_s + count / 50 - time.monotonic())):
                with suppress(BlockingIOError):
                    self.taken.append(struct.unpack(">if", self.link.recv(100)))
                    self.closed = self.taken[-1][0] if self.obeys else 1
                count += 1
                sample = struct.pack(">Hfi", count, 230.0 if self.closed else 200.0, self.closed)
                self.link.sendto(sample, ("127.0.0.1", self.port))


OPENING = {"at": 0.5, "for": 0.6, "write": "rts.breaker", "value": 0, "after": 1, "label": "open_4-5"}


@pytest.mark.parametrize("align", [1, 2, 4, 8])
@pytest.mark.parametrize(
    ("order", "base"), [("big", ctypes.BigEndianStructure), ("little", ctypes.LittleEndianStructure)]
)
def test_a_struct_is_laid_out_as_in_c(align, order, base):
    kinds = {"int8": ctypes.c_int8, "float64": ctypes.c_double, "uint16": ctypes.c_uint16, "float32": ctypes.c_float}
    kinds |= {"int64": ctypes.c_int64, "uint8": ctypes.c_uint8}
    in_c = type("InC", (base,), {"_pack_": align, "_fields_": list(kinds.items())})
    values = (-3, 59.97, 65535, 1.5, -(2**40), 200)
    layout = StructMap(byte_order=order, rate_hz=1, align=align, fields={name: {"type": name} for name in kinds})
    assert layout.decode(bytes(in_c(*values))).values == values
    assert layout.encode(dict(zip(kinds, values, strict=True)), 0, 0) == bytes(in_c(*values))


def test_a_stream_is_cut_alike_wherever_it_is_split():
    for split in range(10):
        cutter = StructCutter(4)
        assert cutter.feed(b"aaaabbbbc"[:split]) + cutter.feed(b"aaaabbbbc"[split:]) == [b"aaaa", b"bbbb"]
        assert cutter.rest == b"c"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"length": 8}, "closed needs 10 bytes"),
        ({"counter": "m"}, "unknown field 'm'"),
        ({"fields": MAP["fields"] | {"x": {"type": "int8", "offset": 3}}}, "volts and x share byte 3"),
        ({"send": {"fields": {"a": {"type": "int8"}}}}, "a needs `initial`"),
        ({"byte_order": None}, "byte_order"),
    ],
)
def test_a_wrong_map_is_refused(change, cause):
    source = {"kind": "packed", "url": "tcp://127.0.0.1:1", "map": str(write_yaml(Path("m.yaml"), MAP | change))}
    with pytest.raises(gridbench.BadInput, match=rf"m\.yaml.*{cause}"):
        parse_bench(Document({"sources": {"rts": source}}, "bench"))


@pytest.mark.parametrize("scheme", ["listen+udp", "listen+tcp"])
def test_the_ledger_counts_losses_across_the_counters_wrap(scheme, tmp_path):
    port, is_udp = free_port(), scheme.endswith("udp")
    source = {"kind": "packed", "url": f"{scheme}://127.0.0.1:{port}", "map": str(write_yaml(Path("m.yaml"), MAP))}
    with LiveBench({"sources": {"rts": source}}, tmp_path / "run") as bench:
        until(lambda: bench.came_up("rts"))
        with socket.socket(type=socket.SOCK_DGRAM if is_udp else socket.SOCK_STREAM) as link:
            link.connect(("127.0.0.1", port))
            for count in (65533, 65534, 65534, 2, 3):
                link.send(struct.pack(">Hfi", count, 230, 1))
            link.send(b"abc")
        until(lambda: bench.received("rts") == 6)
    account = bench.summary["streams"]["rts"]
    assert (account["stored"], account["missed"]) == (4, 3)
    assert account["rejected"] == {"duplicate": 1, "wrong_size" if is_udp else "torn": 1}


@pytest.mark.parametrize("live", [False, True])
def test_an_emulator_carries_what_modbus_does(live):
    def play(kind, live):
        bench = {"sources": {"grid": {"kind": kind, "emulate": {"plant": "ninebus"}}}}
        drill = {"duration": 1.5, "timeline": [{"at": 0.5, "for": 0.5, "event": "corridor_fault", "corridor": "1-2"}]}
        return samples(gridbench.run_drill(drill, bench=bench, live=live, report=False)["run"])

    packed, modbus = play("packed", live), play("modbus", False)
    assert same(packed.clean, modbus.clean)
    assert same(packed.truth, modbus.truth)
    assert len(set(packed.truth)) == 2


@pytest.mark.parametrize("scheme", ["udp", "tcp", "listen+udp", "listen+tcp"])
def test_the_command_emulates_on_each_kind_of_socket(scheme, tmp_path):
    command = [*GRIDBENCH, "emulate", "packed", "--url", f"{scheme}://127.0.0.1:{free_port()}", "--save-map", "m.yaml"]
    with subprocess.Popen([*command, "--json", "--duration", "60"], stdout=subprocess.PIPE, text=True) as emulator:
        try:
            text = ""
            while "}" not in text:
                text += emulator.stdout.readline() or "}"
            source = {"kind": "packed", "url": json.loads(text)["url"], "map": "m.yaml"}
            with LiveBench({"sources": {"rts": source}}, tmp_path / "run") as bench:
                until(lambda: bench.received("rts") >= 3)
        finally:
            emulator.terminate()
    assert not bench.summary["streams"]["rts"]["rejected"]


@pytest.mark.parametrize(
    ("change", "advice"),
    [({}, None), ({"byte_order": "little"}, "set `byte_order: big`"), ({"align": 4}, "sends 10 bytes at a time")],
)
def test_doctor_finds_the_length_and_the_byte_order(change, advice):
    with Simulator() as simulator:
        bench = parse_bench(Document({"sources": {"rts": simulator.source(MAP | change, writable=True)}}, "bench"))
        found = examine(bench, 0.3)["links"]["rts"]["problems"]
    assert advice in " ".join(found) if advice else not found
    assert not simulator.taken


@pytest.mark.parametrize(("writable", "outcome"), [(True, "passed"), (False, "blocked")])
def test_the_proxy_carries_the_lie_and_notes_what_comes_back(writable, outcome, tmp_path):
    port = free_port()
    drill = {"timeline": [{"attack": "bias", "target": "rts.volts", "offset": 5}]}
    with Simulator() as simulator:
        source = simulator.source(writable=writable, proxy=f"listen+tcp://127.0.0.1:{port}")
        with (
            LiveBench({"sources": {"rts": source}}, tmp_path / "run", drill) as bench,
            socket.create_connection(("127.0.0.1", port)) as client,
        ):
            until(lambda: struct.unpack(">Hfi", client.recv(10, socket.MSG_WAITALL))[1:] == (235, 1))
            client.sendall(struct.pack(">if", 0, 0.5))
            (note,) = until(lambda: [note for note in list(bench.run.notes) if note.kind == "write"])
            until(lambda: simulator.taken or not writable)
    assert note.text.endswith("wrote breaker = 0, load = 0.5")
    assert note.outcome == outcome
    assert simulator.taken == ([(0, 0.5)] if writable else [])


def test_a_write_is_an_event_that_is_scored_and_a_replay_sends_nothing():
    Path("sag.py").write_text("def predict(windows):\n    return (windows[:, -1, 0] < 220).astype(int)\n")
    card = {"callable": "sag:predict", "channels": {"volts": "V"}, "classes": ["normal", "open_4-5"]}
    model = str(write_yaml(Path("sag.yaml"), card | {"window": 1, "rate_hz": 50}))
    drill = {"duration": 2, "timeline": [OPENING]}
    with Simulator() as simulator:
        bench = {"sources": {"rts": simulator.source(writable=True)}}
        bench["detectors"] = {"sag": {"model": model, "source": "rts"}}
        summary = gridbench.run_drill(drill, bench=bench, live=True)
        replays = [gridbench.replay(summary["run"], drill=again, report=False) for again in (None, drill)]
    assert simulator.taken == [(0, 0.5), (1, 0.5)]
    assert balanced(summary)
    for one in (summary, *replays):
        scores = one["detectors"]["sag"]
        assert (scores["events"], scores["missed_events"], scores["false_alarms"]) == (1, 0, 0)
        assert one["passed"]
    stored = samples(summary["run"])
    assert set(stored.truth) == {"normal", "open_4-5"}
    assert np.mean((stored.truth == "open_4-5") == (stored.clean[:, 1] == 0)) > 0.8


def test_an_early_stop_writes_after_and_begins_nothing_more(tmp_path):
    drill = {"duration": 100, "timeline": [OPENING | {"for": 50}, {"at": 60, "write": "rts.load", "value": 2}]}
    with Simulator() as simulator:
        with LiveBench({"sources": {"rts": simulator.source(writable=True)}}, tmp_path / "run", drill):
            until(lambda: simulator.taken)
        assert simulator.taken == [(0, 0.5), (1, 0.5)]


def test_a_write_that_is_not_echoed_fails_the_drill_and_is_undone():
    with Simulator(obeys=False) as simulator:
        bench = {"sources": {"rts": simulator.source(writable=True)}}
        summary = gridbench.run_drill({"duration": 1.2, "timeline": [OPENING]}, bench=bench, live=True, report=False)
    assert "did not confirm" in problems(summary)["step"]
    assert simulator.taken == [(0, 0.5), (1, 0.5)]


def test_a_simulator_that_goes_back_on_a_write_fails_the_drill():
    with Simulator() as simulator:
        bench = {"sources": {"rts": simulator.source(writable=True)}}
        with LiveBench(bench, "run", {"duration": 600, "timeline": [OPENING | {"for": 500}]}) as live:
            until(lambda: any(note.kind == "command" for note in list(live.run.notes)))
            simulator.closed = 1  # as after a restart
            until(lambda: live.failures("rts"))
    assert "rts reverted a value that a step wrote" in problems(live.summary)["step"]


def test_nothing_is_written_to_a_silent_simulator():
    simulator = Simulator()
    with simulator.link:
        bench = {"sources": {"rts": simulator.source(writable=True)}}
        summary = gridbench.run_drill({"duration": 1.2, "timeline": [OPENING]}, bench=bench, live=True, report=False)
        with pytest.raises(BlockingIOError):
            simulator.link.recv(100)
    assert "no structs come" in problems(summary)["step"]
