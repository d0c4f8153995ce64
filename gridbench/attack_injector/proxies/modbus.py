"""Stands between a Modbus TCP device and its other clients, and puts the attacked twin into the replies."""

import contextlib
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gridbench.attack_injector.proxies.proxy import Proxy
from gridbench.core.blocks import Block
from gridbench.core.clock import SECOND_NS
from gridbench.detecting.verdicts import Verdicts
from gridbench.ingest.clients.modbus_client import ModbusSettings
from gridbench.ingest.inbox import LinkChange
from gridbench.ingest.sources.modbus import ModbusSource
from gridbench.sim.servers.ports import TcpServer, receive
from gridbench.wire import modbus_tcp
from gridbench.wire.registers import Read, Registers

CATCH_UP_S = 0.1  # the wait for the bench to see a sample that a client has just been given


class Twin(NamedTuple):
    """The touched points of one sample."""

    time_ns: int
    clean: Registers
    seen: Registers
    unsendable: set[object]  # registers that were dropped, and have no way to say so
    dropped: bool  # the whole sample


class ModbusProxy(Proxy):
    def __init__(
        self,
        source: ModbusSource,
        settings: ModbusSettings,
        listen: tuple[str, int],
        device: tuple[str, int],
        writable: bool,
    ) -> None:
        super().__init__()
        self._source, self._settings, self._device, self._writable = source, settings, device, writable
        self._twins: deque[Twin] = deque(maxlen=4)
        self._changed = threading.Condition()
        self._blocked = False
        self._server = TcpServer(*listen, self._serve)
        self.url = f"tcp://{self._server.address}"
        self._report("", f"serving at {self.url}")

    def close(self) -> None:
        self._server.close()

    def follow(self, rows: Block | Verdicts) -> None:
        if not isinstance(rows, Block) or rows.group is not self._source.group:
            return
        points = [point.as_scaled(self._source.registers) or point for point in self._source.map.points.values()]
        for time_ns, clean, seen, touched in zip(rows.time_ns, rows.clean, rows.seen, rows.touched, strict=True):
            twin = Twin(int(time_ns), {}, {}, set(), bool(touched.any() and np.isnan(seen).all()))
            for column in np.flatnonzero(touched & ~np.isnan(clean)):
                twin.clean.update(points[column].encode(clean[column]) or {})
                if (registers := points[column].encode(seen[column])) is None:
                    twin.unsendable.update(points[column].keys)
                twin.seen.update(registers or {})
            with self._changed:
                self._twins.appendleft(twin)
                self._changed.notify_all()

    def _serve(self, client: socket.socket) -> None:
        timeout_s = max(self._settings.timeout_s, 5)
        with contextlib.suppress(ValueError), socket.create_connection(self._device, timeout_s) as device:
            device.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = _frames(lambda: device.recv(4096))
            for frame in _frames(lambda: receive(client)):
                request = modbus_tcp.parse_request(frame)
                if request.may_write and not self._writable:
                    self._block_write()
                    client.sendall(modbus_tcp.refusal(frame))
                    continue
                device.sendall(frame)
                if (reply := next(replies, None)) is None:
                    return
                ours = request.read and request.device_id in (self._settings.device_id, 0, 255)
                client.sendall(self._attacked(reply, request.read) if request.read and ours else reply)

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

    def _block_write(self) -> None:
        if not self._blocked:
            self._blocked = True
            self._report("write_blocked", "a client's write was refused; mark the source `writable: true` to pass it")

    def _report(self, reason: str, detail: str) -> None:
        self._source.inbox.put(LinkChange(f"{self._source.name} proxy", reason, detail))


def _frames(read: Callable[[], bytes]) -> Iterator[bytes]:
    pending = b""
    while data := read():
        pending += data
        while whole := modbus_tcp.cut(pending):
            frame, pending = whole
            yield frame
