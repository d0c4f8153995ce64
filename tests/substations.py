"""What the tests of IEC 104, DNP3 and GOOSE share."""

import contextlib
import importlib
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dpkt
import numpy as np
from fakes import Listener
from support import missing, program, until, write_yaml

from gridbench.core.clock import NEVER_NS, WallClock
from gridbench.core.settings import Document
from gridbench.ingest.inbox import Inbox, LinkChange, Reading, Rejected
from gridbench.ingest.timed_writes import TimedCommand
from gridbench.links.registry import SOURCES
from gridbench.sim.devices.device import Pacer


def peer(module):
    """Somebody else's implementation. The compiled ones exist only for Linux."""
    try:
        return importlib.import_module(module)
    except ImportError:
        return missing(f"the independent implementation {module} is not installed")


def link_of(kind, layout=None, **settings):
    if layout is not None:
        settings["map"] = str(write_yaml(Path(f"map{len(list(Path().glob('map*')))}.yaml"), layout))
    parsed = Document({"kind": kind, **settings}, "the source").parse(SOURCES[kind])
    return parsed.link("rtu", Inbox(WallClock()), np.random.default_rng(0))


@contextmanager
def emulator(kind, url=None, layout=None, **settings):
    """A running emulated device. Yields its link and its URL."""
    link = link_of(kind, layout, **settings)
    with ExitStack() as services:
        served = link.serve(services, url)
        link.device.running.start(services)
        link.device.begin(link.source.inbox.clock.now_ns())
        services.callback(Pacer(link.device, link.source.inbox.clock, NEVER_NS).stop)
        yield link, served


class Reader:
    """Our source at work on a device, and all that it has brought in."""

    def __init__(self, kind, url, layout, **settings):
        self.link, self._url = link_of(kind, layout, url=url, **settings), url
        self._items = []

    def __enter__(self):
        self.link.source.start(self._url)
        return self

    def __exit__(self, *_):
        self.link.source.stop()

    def _of(self, kind):
        inbox = self.link.source.inbox
        self._items += [item for _, item in inbox.take(len(inbox))]
        return [item for item in self._items if isinstance(item, kind)]

    @property
    def rows(self):
        return self._of(Reading)

    @property
    def failures(self):
        return [change for change in self._of(LinkChange) if change.reason]

    @property
    def rejected(self):
        return [item.reason for item in self._of(Rejected) if item.reason]

    def row_where(self, condition):
        """Wait for a new row of which this holds."""
        first = len(self.rows)
        return until(lambda: next(filter(condition, self.rows[first:]), None))

    def command(self, name, value):
        clock = self.link.source.inbox.clock
        pending = TimedCommand(clock.now_ns())
        pending.by_ns += 10**10  # a busy machine must not fail the test
        self.link.write(name, value, pending)
        until(lambda: pending.is_confirmed or pending.failure)
        return pending


class Tap(Listener):
    """A wire to a TCP server that keeps what passes, and that can be cut or blocked."""

    def __init__(self, url):
        super().__init__()
        self._address = "127.0.0.1", int(url.rpartition(":")[2])
        self.passed = []  # the number of the connection, whether the client sent it, and the bytes
        self.is_blocked = False
        self._links = []

    def serve(self, link):
        onward = socket.create_connection(self._address)
        number = len(self._links)
        self._links += [link, onward]
        threading.Thread(target=self._carry, args=(onward, link, number, False), daemon=True).start()
        self._carry(link, onward, number, True)

    def _carry(self, source, sink, number, is_of_client):
        source.settimeout(None)
        with contextlib.suppress(OSError):
            while data := source.recv(1400):
                if not self.is_blocked:
                    self.passed.append((number, is_of_client, data))
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        for link in list(self._links):  # a quick client has by now made a new one, which must stay
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)

    def sent(self, by_client):
        return b"".join(data for _, is_of_client, data in self.passed if is_of_client == by_client)

    def capture(self, port, path=Path("tap.pcap")):
        """As if the server had been at this port."""
        reached = {}
        with path.open("wb") as file:
            writer = dpkt.pcap.Writer(file)
            for count, (number, is_of_client, data) in enumerate(list(self.passed)):
                ends = [(b"\x0a\0\0\x01", 40_000 + number), (b"\x0a\0\0\x02", port)][:: 1 if is_of_client else -1]
                sent, heard = (reached.get((number, one), 1) for one in (is_of_client, not is_of_client))
                reached[number, is_of_client] = sent + len(data)
                segment = dpkt.tcp.TCP(sport=ends[0][1], dport=ends[1][1], seq=sent, ack=heard, flags=0x18, data=data)
                packet = dpkt.ip.IP(src=ends[0][0], dst=ends[1][0], p=6, data=segment)
                writer.writepkt(bytes(dpkt.ethernet.Ethernet(data=packet)), 1.7e9 + count / 10)
        return path


def tshark_fields(path, field, where=None):
    """Every value that tshark finds of a field, in order."""
    command = [program("tshark"), "-r", path, "-Y", where or field, "-T", "fields", "-e", field, "-E", "aggregator=|"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [value for line in lines for value in line.split("|")]


def malformed(path):
    return tshark_fields(path, "frame.number", "_ws.malformed || _ws.expert.severity == error")
