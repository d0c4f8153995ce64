"""A device that a test sets by hand, and clients of a proxy, for each protocol of single points."""

import asyncio
import queue
import threading
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from dnp3_peers import OpenMaster
from substations import Reader, link_of, peer
from support import free_port, until, write_yaml

from gridbench.core.clock import WallClock
from gridbench.core.settings import Document
from gridbench.links.registry import SOURCES
from gridbench.sim.devices.point_server import PointServer
from gridbench.wire.points.records import GOOD, CommandRequest, Update

KINDS = ["iec104", "dnp3", "goose"]
OPENS = {"when_off": {"event": "line_trip", "line": "5-7"}, "when_on": {"event": "reclose", "line": "5-7"}}
MAPS = {
    "iec104": {
        "points": {"volts": {"address": 1, "unit": "V"}, "trip": {"address": 2, "type": "single"}},
        "commands": {"breaker": {"address": 11, "type": "double", **OPENS}, "lamp": {"address": 12}},
    },
    "dnp3": {
        "points": {"volts": {"index": 0, "unit": "V"}, "trip": {"index": 0, "type": "binary"}},
        "commands": {"breaker": {"index": 0, "type": "double", **OPENS}, "lamp": {"index": 1}},
    },
    "goose": {
        "rate_hz": 10,
        "blocks": {"status": {"gocb_ref": "status", "entries": 5}, "orders": {"gocb_ref": "orders", "entries": 2}},
        "points": {
            "volts": {"block": "status", "entry": 0, "quality": 1, "time": 2, "unit": "V"},
            "trip": {"block": "status", "entry": 3, "quality": 4, "type": "boolean"},
        },
        "commands": {
            "breaker": {"block": "orders", "entry": 0, "type": "double", **OPENS},
            "lamp": {"block": "orders", "entry": 1},
        },
    },
}


def free_url(kind):
    return f"{'udp' if kind == 'goose' else 'tcp'}://127.0.0.1:{free_port()}"


class HandDevice:
    """A device that sends only the changes that a test makes, as one with a deadband does."""

    def __init__(self, kind):
        self.kind, self.url, self.commanded = kind, free_url(kind), []
        path = write_yaml(Path(f"{kind}-map.yaml"), MAPS[kind]).resolve()
        self.source = {"kind": kind, "url": self.url, "map": str(path)}
        self._settings = Document(self.source, "the device").parse(SOURCES[kind])
        self.map = self._settings.given_map
        self._server = PointServer(lambda *given: self._settings.outstation(self.map, *given), WallClock().now_ns)
        self._server.on_write = self._obey
        self._services = ExitStack()
        self.set(volts=230, trip=0)

    def __enter__(self):
        self._settings.listen(self._server, self.url, self._services)
        return self

    def __exit__(self, *_):
        self._services.close()

    def set(self, quality=GOOD, **values):
        points = self.map.points
        self._server.publish(
            [Update(points[name].key, value, quality, time.time_ns()) for name, value in values.items()]
        )

    def _obey(self, _client, write):
        if isinstance(write, CommandRequest):
            (name,) = (name for name, one in self.map.commands.items() if one.key == write.command.key)
            self.commanded.append((name, write.command.value))
            write.answer("")


class Heard(NamedTuple):
    value: float
    is_valid: bool
    is_substituted: bool
    time_s: float


class HatClient:
    """hat-drivers' master of IEC 104."""

    def __init__(self, url, layout):
        self._iec104, self._map = peer("hat.drivers.iec104"), layout
        self._heard, self._answers = {}, queue.SimpleQueue()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._address = peer("hat.drivers.net").TcpAddress("127.0.0.1", int(url.rpartition(":")[2]))

    def __enter__(self):
        self._thread.start()
        self._link = self._run(self._iec104.connect(self._address))
        self._listening = asyncio.run_coroutine_threadsafe(self._listen(), self._loop)
        self._send(self._iec104.InterrogationMsg(False, 0, 1, 20, False, self._iec104.CommandReqCause.ACTIVATION))
        return self

    def __exit__(self, *_):
        self._run(self._link.async_close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    def _send(self, message):
        self._run(self._link.send([message]))

    async def _listen(self):
        while True:
            for message in await self._link.receive():
                if isinstance(message, self._iec104.DataMsg):
                    self._heard[message.io_address] = message
                elif message.cause.name == "ACTIVATION_CONFIRMATION" and not hasattr(message, "request"):
                    self._answers.put(not message.is_negative_confirm)

    def latest(self, name):
        if message := self._heard.get(self._map.points[name].address):
            quality, stamp, time_s = message.data.quality, message.time, 0
            if stamp:
                day = 2000 + stamp.years, stamp.months, stamp.day_of_month
                time_s = datetime(*day, stamp.hours, stamp.minutes, tzinfo=UTC).timestamp() + stamp.milliseconds / 1000
            return Heard(message.data.value.value, not quality.invalid, quality.substituted, time_s)
        return None

    def operate(self, name, value, is_test=False):
        iec104, mapped = self._iec104, self._map.commands[name]
        command = iec104.SingleCommand(iec104.SingleValue(value), False, 0)
        if mapped.type == "double":
            command = iec104.DoubleCommand(iec104.DoubleValue(1 + value), False, 0)
        cause = iec104.CommandReqCause.ACTIVATION
        self._send(iec104.CommandMsg(is_test, 0, 1, mapped.address, command, False, None, cause))
        return self._answers.get(timeout=30)

    def set_clock(self):
        iec104 = self._iec104
        now = iec104.time_from_datetime(datetime.now(UTC))
        self._send(iec104.ClockSyncMsg(False, 0, 1, now, False, iec104.ClockSyncReqCause.ACTIVATION))
        return self._answers.get(timeout=30)


class OpenClient(OpenMaster):
    """opendnp3's master."""

    def __init__(self, url, layout):
        super().__init__(int(url.rpartition(":")[2]))
        self._map = layout

    def latest(self, name):
        index = self._map.points[name].index
        for variation, place, one, _ in reversed(self.heard):
            if place == index and variation.startswith(("Group30", "Group32")):
                return Heard(one.value, bool(one.flags.value & 1), bool(one.flags.value & 0x18), one.time.value / 1000)
        return None

    def operate(self, name, value):
        dnp, mapped = self.dnp, self._map.commands[name]
        command = dnp.ControlRelayOutputBlock(dnp.OperationType.LATCH_ON if value else dnp.OperationType.LATCH_OFF)
        return super().operate(self.master.SelectAndOperate, command, mapped.index) == "SUCCESS"


class GooseClient(Reader):
    """Our own subscriber, since no other speaks GOOSE over UDP. test_goose.py holds it to libiec61850."""

    def __init__(self, url, layout):
        super().__init__("goose", url, layout.written(), writable=True)

    def latest(self, name):
        column = list(self.link.map.points).index(name)
        for row in self.rows[-1:]:
            time_s = (row.raw.stamps_ns[column] or 0) / 1e9
            return Heard(row.values[column], column not in row.invalid, row.flag == "substituted", time_s)
        return None

    def operate(self, name, value):
        """Nothing answers on this wire."""
        assert self.command(name, value).is_confirmed


def client_of(kind, url, layout):
    return {"iec104": HatClient, "dnp3": OpenClient, "goose": GooseClient}[kind](url, layout)


def hears(client, value, is_valid=True, name="volts"):
    until(lambda: (client.latest(name) or ())[:2] == (value, is_valid))
    return client.latest(name)


def emulated_map(kind, plant):
    return link_of(kind, emulate={"plant": plant}).map


def notes_of(live, kind):
    return [note for note in list(live.run.notes) if note.kind == kind]
