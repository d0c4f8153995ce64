"""Stands between a Modbus TCP device and its other clients, and puts the attacked twin into the replies."""

import contextlib
import math
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gridbench.attack_injector.proxies.modbus_writes import AllowedWrites, WriteMeanings, as_numbers
from gridbench.attack_injector.proxies.proxy import ClientWrite, Proxy, WriteOutcome
from gridbench.core.blocks import Block
from gridbench.core.clock import SECOND_NS
from gridbench.detecting.verdicts import Verdicts
from gridbench.ingest.clients.modbus_client import ModbusSettings
from gridbench.ingest.inbox import LinkChange
from gridbench.ingest.sources.modbus import ModbusSource
from gridbench.sim.servers.ports import TcpServer, peer_of, receive
from gridbench.wire import modbus_tcp
from gridbench.wire.modbus_tcp import Request
from gridbench.wire.registers import BIT_TABLES, Read, Registers, Truth

CATCH_UP_S = 0.1  # the wait for the bench to see a sample that a client has just been given


class Twin(NamedTuple):
    """The touched points of one sample."""

    time_ns: int
    clean: Registers
    seen: Registers
    unsendable: set[object]  # registers that were dropped, and have no way to say so
    dropped: bool  # the whole sample


class ClientRights(NamedTuple):
    """What the clients at one of a proxy's ports may do."""

    may_write: bool
    only_writes: AllowedWrites | None = None
    may_read_truth: bool = False
    is_of_the_plant: bool = False  # its emulated controller, which must not pass for a device under test


class ModbusProxy(Proxy):
    shows_contact = True

    def __init__(
        self, source: ModbusSource, settings: ModbusSettings, device: tuple[str, int], meanings: WriteMeanings
    ) -> None:
        super().__init__()
        self._source, self._settings, self._device, self._meanings = source, settings, device, meanings
        self._reading_keys = {key for point in source.map.points.values() for key in point.keys}
        self._no_truth = _no_truth(source.map.truth) if source.map.truth else {}
        self._twins: deque[Twin] = deque(maxlen=4)
        self._changed = threading.Condition()
        self._has_explained_blocking = False
        self._servers: list[TcpServer] = []

    def listen(self, host: str, port: int, rights: ClientRights) -> str:
        """Serve clients at a port, and return its URL."""
        server = TcpServer(host, port, partial(self._serve, rights))
        self._servers.append(server)
        url = f"tcp://{server.address}"
        if not rights.is_of_the_plant:
            self._report("", f"serving at {url}")
        return url

    @property
    def was_contacted(self) -> bool:
        return self.last_read_ns > 0

    def close(self) -> None:
        for server in self._servers:
            server.close()

    def follow(self, rows: Block | Verdicts) -> None:
        if not isinstance(rows, Block) or rows.group is not self._source.group:
            return
        points = [point.as_scaled(self._source.registers) or point for point in self._source.map.points.values()]
        for time_ns, clean, seen, touched in zip(rows.time_ns, rows.clean, rows.seen, rows.touched, strict=True):
            twin = Twin(int(time_ns), {}, {}, set(), bool(touched.any() and np.isnan(seen).all()))
            for column in np.flatnonzero(touched & ~(np.isnan(clean) & np.isnan(seen))):
                if not np.isnan(clean[column]):  # a device has many ways to say that it has no value
                    twin.clean.update(points[column].encode(clean[column]) or {})
                if (registers := points[column].encode(seen[column])) is None:
                    twin.unsendable.update(points[column].keys)
                twin.seen.update(registers or {})
            with self._changed:
                self._twins.appendleft(twin)
                self._changed.notify_all()

    def _serve(self, rights: ClientRights, client: socket.socket) -> None:
        peer = peer_of(client)
        timeout_s = max(self._settings.timeout_s, 5)
        with contextlib.suppress(ValueError), socket.create_connection(self._device, timeout_s) as device:
            device.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = _frames(lambda: device.recv(4096))

            def ask_device(frame: bytes) -> bytes:
                device.sendall(frame)
                if (reply := next(replies, None)) is None:
                    raise ConnectionResetError
                return reply

            for frame in _frames(lambda: receive(client)):
                request = modbus_tcp.parse_request(frame)
                if request.may_write and not rights.is_of_the_plant:
                    reply = self._write(frame, request, peer, rights, ask_device)
                else:
                    reply = ask_device(frame)
                if request.read and self._is_ours(request):
                    reply = self._as_served(reply, request.read, rights)
                client.sendall(reply)

    def _is_ours(self, request: Request) -> bool:
        """Whether a request is for the source's device, and not for another behind the same gateway."""
        return request.device_id in (self._settings.device_id, 0, 255)

    def _write(
        self, frame: bytes, request: Request, peer: str, rights: ClientRights, ask_device: Callable[[bytes], bytes]
    ) -> bytes:
        """Pass a write on or block it, note what came of it, and return the reply."""
        time_ns = self._source.inbox.clock.now_ns()
        write = request.write if self._is_ours(request) else None
        text = self._meanings.in_words(write) if write else _without_a_map(request)
        event = self._meanings.event_of(write) if write else ""
        commanded = self._meanings.commanded(write) if write else None
        is_listed = rights.only_writes is None or (write is not None and rights.only_writes.include(write))
        outcome: WriteOutcome = "unanswered"
        try:
            if not rights.may_write:
                self._explain_blocking()
            if not (rights.may_write and is_listed):
                outcome = "blocked"
                return modbus_tcp.refusal(frame)
            reply = ask_device(frame)
            outcome = "refused" if modbus_tcp.is_exception(reply) else "passed"
            if write and outcome == "passed":
                self._meanings.follow(write)
            return reply
        finally:
            self.writes.append(ClientWrite(time_ns, peer, text, event, outcome, commanded))

    def _as_served(self, reply: bytes, read: Read, rights: ClientRights) -> bytes:
        keys = modbus_tcp.values_of(reply, read).keys()
        if not keys:
            return reply
        if not rights.may_read_truth:
            reply = modbus_tcp.with_values(reply, read, {key: self._no_truth[key] for key in keys & self._no_truth})
        reply = self._attacked(reply, read)
        if keys & self._reading_keys and not rights.is_of_the_plant:  # even if an attack withholds the reply
            self.last_read_ns = self._source.inbox.clock.now_ns()
        return reply

    def _attacked(self, reply: bytes, read: Read) -> bytes:
        """The reply as the attack leaves it; empty if it is withheld."""
        values = modbus_tcp.values_of(reply, read)

        def same_sample() -> Twin | None:
            fitting = (t for t in self._twins if all(values.get(key, word) == word for key, word in t.clean.items()))
            return next((twin for twin in fitting if twin.clean or twin is self._twins[0]), None)

        with self._changed:
            stale_ns = self._source.inbox.clock.now_ns() - SECOND_NS - 3 * self._source.group.period_ns
            if not self._twins or self._twins[0].time_ns < stale_ns:
                return reply
            wait_s = CATCH_UP_S if self._source.map.sequence else 0
            twin = self._changed.wait_for(same_sample, wait_s) or self._twins[0]
        if (twin.dropped and values.keys() & twin.clean.keys()) or twin.unsendable & values.keys():
            return b""
        return modbus_tcp.with_values(reply, read, {key: word for key, word in twin.seen.items() if key in values})

    def _explain_blocking(self) -> None:
        if not self._has_explained_blocking:
            self._has_explained_blocking = True
            self._report("write_blocked", "a client's write was refused; mark the source `writable: true` to pass it")

    def _report(self, reason: str, detail: str) -> None:
        self._source.inbox.put(LinkChange(f"{self._source.name} proxy", reason, detail))


def _no_truth(truth: Truth) -> Registers:
    """The truth's registers when they name no class. To refuse them would fail each longer read that spans them."""
    blank = 0 if truth.table in BIT_TABLES else 0xFFFF
    registers = truth.encode(math.nan) or dict.fromkeys(truth.keys, blank)
    return registers | dict.fromkeys(truth.age.keys if truth.age else (), 0)


def _without_a_map(request: Request) -> str:
    what = as_numbers(request.write) if request.write else f"a request of function {request.function}"
    return f"{what}, for unit {request.device_id}"


def _frames(read: Callable[[], bytes]) -> Iterator[bytes]:
    pending = b""
    while data := read():
        pending += data
        while whole := modbus_tcp.cut(pending):
            frame, pending = whole
            yield frame
