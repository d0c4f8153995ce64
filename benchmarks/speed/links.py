"""Live links, beside a bare socket that carries about as many bytes as often.

One session times both ends of a wire, each in its own process, once they are running steadily.
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from subprocess import Popen
from typing import Any, NamedTuple

from gridbench.bench.running.mailbox import MAILBOX
from gridbench.sim.devices.modbus import FIRST_CHANNEL
from gridbench.sim.servers.mqtt_broker import free_port
from tests.support import listening, mosquitto, until

from . import peers
from .inputs import new_name, recording, yaml_file
from .processes import GRIDBENCH, ROOT, cpu_so_far_s, running, words_of_call
from .rows import Row, Times

SETTLING_S, TIMED_S = 1.0, 2.0
FDR_BYTES = 60
NINEBUS_VALUES, IEEE39_VALUES = 11, 147
LEAST_SHARE = 0.9  # of the frames that are due in that time


class Ends(NamedTuple):
    source: dict[str, Any]  # as in a bench file
    start_sender: Callable[[], Popen[str]]  # it is called once the bench runs


class Wire(NamedTuple):
    words: str
    emulator: str | None  # the command, if that is what sends
    open: Callable[[ExitStack], Ends]
    frame_bytes: int
    streams: int = 1
    rate_hz: int = 10
    connections: int = 1
    detector: str | None = None


class Costs(NamedTuple):
    reading: Times
    sending: Times


def emulated(source: dict[str, Any], *words: object) -> Callable[[ExitStack], Ends]:
    """The source's `url` is by default the one that the emulator prints. PORT stands for a free port."""

    def open_it(stack: ExitStack) -> Ends:
        port, map_file = str(free_port()), new_name(".yaml")
        arguments = [str(word).replace("PORT", port).replace("MAP", map_file) for word in words]
        sender = stack.enter_context(running([*GRIDBENCH, "emulate", *arguments, "--json"]))
        served = {"url": json.loads(sender.stdout.readline())["url"]}
        own = json.loads(json.dumps(source).replace("PORT", port).replace("MAP", map_file))
        return Ends(served | own, lambda: sender)

    return open_it


def many_fdrs(count: int, wire: str, stack: ExitStack) -> Ends:
    port = free_port()
    source = {"kind": "fdr", "url": f"listen://127.0.0.1:{port}"}
    if wire == "mqtt":
        broker = stack.enter_context(mosquitto(Path.cwd()))
        port, source = broker.port, {"kind": "mqtt", "url": broker.url, "qos": 0}

    def start_sender() -> Popen[str]:
        until(lambda: listening(port))
        return stack.enter_context(running([sys.executable, ROOT / "benchmarks/load.py", wire, port, count, 60, 0]))

    return Ends(source, start_sender)


def recorded_registers(channels: int, stack: ExitStack) -> Ends:
    points = {f"f{n}": {"address": FIRST_CHANNEL + 2 * n, "type": "float32"} for n in range(channels)}
    source = {"kind": "modbus", "map": yaml_file({"rate_hz": 10, "points": points})}
    return emulated(source, "modbus", "--recording", recording(3000, channels=channels), "--port", 0)(stack)


def own_source(rate_hz: int, stack: ExitStack) -> Ends:
    Path(f"own{rate_hz}.py").write_text(OWN_SOURCE.format(rate_hz=rate_hz))
    port = free_port()

    def start_sender() -> Popen[str]:
        until(lambda: Path(f"listening{port}").exists())
        return stack.enter_context(running(words_of_call(peers.send_bytes, port, 1, 8, rate_hz)))

    return Ends({"kind": "python", "python": f"own{rate_hz}:Source", "settings": {"port": port}}, start_sender)


OWN_SOURCE = """
import pathlib, socket, struct, gridbench
class Source(gridbench.OwnSource):
    channels, rate_hz = {{"level": "m"}}, {rate_hz}
    def __init__(self, port):
        self.port = port
    def readings(self):
        with socket.create_server(("127.0.0.1", self.port)) as server:
            pathlib.Path(f"listening{{self.port}}").touch()
            link = server.accept()[0]
            while data := link.recv(8):
                yield {{"level": struct.unpack("d", data)[0]}}
"""


@cache
def costs(wire: Wire) -> Costs:
    frames = wire.streams * wire.rate_hz * TIMED_S
    size = wire.frame_bytes * wire.streams // wire.connections
    with ExitStack() as stack:
        ends, folder, port = wire.open(stack), new_name(), free_port()
        detectors = {"net": {"model": wire.detector, "source": "wire"}} if wire.detector else {}
        bench = yaml_file({"sources": {"wire": ends.source}, "detectors": detectors})
        reader = stack.enter_context(running([*GRIDBENCH, "run", bench, "--console", "off", "--out", folder, "--json"]))
        bare_reader = stack.enter_context(running(words_of_call(peers.read_sockets, port)))
        until(lambda: Path(folder, MAILBOX).exists() and listening(port))
        sender = ends.start_sender()
        bare_sending = words_of_call(peers.send_bytes, port, wire.connections, size, wire.rate_hz)
        processes = reader, bare_reader, sender, stack.enter_context(running(bare_sending))
        time.sleep(SETTLING_S)
        before_s = [cpu_so_far_s(process) for process in processes]
        time.sleep(TIMED_S)
        each_s = [(cpu_so_far_s(one) - began_s) / frames for one, began_s in zip(processes, before_s, strict=True)]
        summary, bare_bytes = map(last_words, (reader, bare_reader))
    assert sum(account["stored"] for account in summary["streams"].values()) >= LEAST_SHARE * frames
    assert all(scores["windows"] for scores in summary["detectors"].values())
    assert bare_bytes >= LEAST_SHARE * frames * wire.frame_bytes
    return Costs(Times(*each_s[:2]), Times(*each_s[2:]))


def last_words(process: Popen[str]) -> Any:
    process.terminate()
    return json.loads(process.stdout.read())


def wires() -> list[Wire]:
    found = []
    for count in (10, 1000):
        fdrs = partial(Wire, emulator=None, frame_bytes=FDR_BYTES, streams=count, detector="load-change")
        found += [
            fdrs(f"{count:,} FDRs over TCP, judged", open=partial(many_fdrs, count, "tcp"), connections=count),
            fdrs(f"{count:,} FDRs over MQTT, judged", open=partial(many_fdrs, count, "mqtt")),
        ]
    for units in (2, 200):
        served = emulated({"kind": "fdr"}, "fdr", "--units", units, "--port", 0)
        found.append(Wire(f"{units} FDRs on one socket", "emulate fdr", served, FDR_BYTES, units))
    for plant, buses in (("kundur", 11), ("ieee39", 39)):
        served = emulated({"kind": "pmu"}, "pmu", "--plant", plant, "--port", 0)
        found.append(Wire(f"{buses} PMUs over C37.118", "emulate pmu", served, 20, buses, rate_hz=30))
    for channels in (2, 40):
        served = partial(recorded_registers, channels)
        found.append(Wire(f"{channels} values over Modbus", "emulate modbus", served, 4 * channels))
    for plant, values in (("ninebus", NINEBUS_VALUES), ("ieee39", IEEE39_VALUES)):
        served = emulated({"kind": "modbus", "map": plant}, plant, "--port", 0)
        found.append(Wire(f"`{plant}` over Modbus", "emulate PLANT", served, 4 * values))
        for kind, (device_url, reader_url) in URLS.items():
            words = kind, "--plant", plant, "--url", device_url, "--save-map", "MAP"
            served = emulated({"kind": kind, "map": "MAP", "url": reader_url}, *words)
            found.append(Wire(f"`{plant}` over `{kind}`", f"emulate {kind}", served, 8 * values))
    return found


URLS = {
    "packed": ("listen+tcp://127.0.0.1:PORT", "tcp://127.0.0.1:PORT"),
    "iec104": ("tcp://127.0.0.1:PORT", "tcp://127.0.0.1:PORT"),
    "dnp3": ("tcp://127.0.0.1:PORT", "tcp://127.0.0.1:PORT"),
    "goose": ("udp://127.0.0.1:PORT", "udp://127.0.0.1:PORT"),
}


def reading(name: str, wire: Wire) -> Row:
    return Row(name, f"{wire.words}, each frame", "A bare socket read", lambda: costs(wire).reading)


def sending(wire: Wire) -> Row:
    return Row(str(wire.emulator), f"{wire.words}, each frame", "A bare socket write", lambda: costs(wire).sending)


WIRES = wires()
ROWS = [
    *(reading("run", wire) for wire in WIRES),
    *(reading("OwnSource", Wire(f"{hz} Hz", None, partial(own_source, hz), 8, rate_hz=hz)) for hz in (10, 500)),
    *sorted((sending(wire) for wire in WIRES if wire.emulator), key=lambda row: row.name),
]
