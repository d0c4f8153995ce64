"""A publisher of GOOSE on a network interface, or at a UDP port for those who subscribe there."""

import contextlib
import logging
import threading
import time
from contextlib import ExitStack
from typing import Any
from urllib.parse import urlsplit

from gridbench.core.errors import ServiceFailed
from gridbench.ingest.clients.goose_sockets import InterfaceSocket, interface_of
from gridbench.ingest.clients.packed_sockets import StructSocket
from gridbench.ingest.source import LinkFailed
from gridbench.sim.devices.point_server import PointServer
from gridbench.sim.servers.ports import MAX_CLIENTS
from gridbench.wire.goose.frames import address_in_words

TICK_S = 0.004  # for the repeats
REOPEN_AFTER_S = 1.0
SUBSCRIBED_FOR_S = 5.0

log = logging.getLogger(__name__)


class _InterfaceWire:
    def __init__(self, url: str) -> None:
        self.url, self.socket = url, InterfaceSocket(url, None)

    def receive(self) -> tuple[bytes, str] | None:
        frame = self.socket.receive(TICK_S)
        return (frame, address_in_words(frame[6:12])) if frame else None

    def send(self, frame: bytes) -> None:
        with contextlib.suppress(LinkFailed):  # as on any network that is down, it is lost
            self.socket.send(frame)


class _UdpWire:
    def __init__(self, url: str) -> None:
        place = urlsplit(url).netloc
        self.socket = StructSocket(f"listen+udp://{place}")
        self.url = f"udp://{place.rpartition(':')[0]}:{self.socket.port}"
        self._subscribers: dict[Any, float] = {}  # until when

    def receive(self) -> tuple[bytes, str] | None:
        data = self.socket.receive(TICK_S)
        if data is None:
            return None
        peer, now_s = self.socket.peer, time.monotonic()
        if not data:
            current = {other: until_s for other, until_s in self._subscribers.items() if until_s > now_s}
            if peer in current or len(current) < MAX_CLIENTS:
                self._subscribers = current | {peer: now_s + SUBSCRIBED_FOR_S}
        return data, f"{peer[0]}:{peer[1]}"

    def send(self, frame: bytes) -> None:
        for peer, until_s in self._subscribers.items():
            if until_s > time.monotonic():
                with contextlib.suppress(LinkFailed):
                    self.socket.send(frame, peer)


class GooseServer:
    def __init__(self, server: PointServer, url: str) -> None:
        self._points, self._sockets = server, ExitStack()
        try:
            self._open(url)
        except LinkFailed as failure:
            raise ServiceFailed(str(failure)) from None
        self.url = self._wire.url
        self._client = server.attach(self.url, self._send, lambda: None)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name=f"server {self.url}", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._points.detach(self._client)
        self._sockets.close()

    def _open(self, url: str) -> None:
        self._wire = _InterfaceWire(url) if interface_of(url) else _UdpWire(url)
        self._sockets.enter_context(self._wire.socket)

    def _send(self, frames: list[bytes]) -> None:
        for frame in frames:
            self._wire.send(frame)

    def _serve(self) -> None:
        while not self._closing.is_set():
            try:
                if came := self._wire.receive():
                    data, self._client.name = came
                    self._points.feed(self._client, data)
            except LinkFailed as failure:
                log.warning("%s", failure)
                self._reopen()
            self._points.tick(self._client)

    def _reopen(self) -> None:
        """An adapter that was unplugged comes back as another interface of the same name."""
        self._sockets.close()
        while not self._closing.wait(REOPEN_AFTER_S):
            with contextlib.suppress(LinkFailed):
                self._open(self.url)
                return
