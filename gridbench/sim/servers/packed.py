"""The end of a link that sends structs and takes others back: that of an emulated simulator, or of a proxy."""

import contextlib
import socket
import threading
from collections.abc import Callable
from typing import Any, Protocol

from gridbench.core.errors import ServiceFailed
from gridbench.core.settings import address_of
from gridbench.ingest.clients.packed_sockets import SCHEMES, StructSocket, is_listening, is_udp
from gridbench.ingest.source import LinkFailed
from gridbench.sim.servers.ports import MAX_CLIENTS, TcpServer, hang_up, receive
from gridbench.wire.packed import StructCutter

POLL_S, REDIAL_S = 0.05, 0.2

TakeStruct = Callable[[str, bytes], None]  # is given a client's address and port, and what it has sent


class StructPort(Protocol):
    url: str  # at which the other end finds it

    def write(self, data: bytes) -> bool:
        """Return whether the wire shows that a client has been given it, which UDP never does."""

    def close(self) -> None: ...


def open_port(url: str, length_back: int, take: TakeStruct) -> StructPort:
    """`length_back` is that of the structs that clients send."""
    if is_udp(url):
        return _DatagramPort(url, take)
    return _ServedPort(url, length_back, take) if is_listening(url) else _DiallingPort(url, length_back, take)


def _name_of(address: Any) -> str:
    return f"{address[0]}:{address[1]}"


class _ServedPort:
    def __init__(self, url: str, length_back: int, take: TakeStruct) -> None:
        self._length_back, self._take = length_back, take
        self._server = TcpServer(*address_of(url, SCHEMES), self._serve, clients_ask=False)
        self.url = f"tcp://{self._server.address}"

    def _serve(self, client: socket.socket) -> None:
        cutter, name = StructCutter(self._length_back), _name_of(client.getpeername())
        while data := receive(client):
            for raw in cutter.feed(data):
                self._take(name, raw)

    def write(self, data: bytes) -> bool:
        is_taken = False
        for client in list(self._server.clients):
            try:
                client.sendall(data)
                is_taken = True
            except OSError:
                hang_up(client)
        return is_taken

    def close(self) -> None:
        self._server.close()


class _ThreadedPort:
    def __init__(self, attend: Callable[[], None]) -> None:
        self._closing = threading.Event()
        self._thread = threading.Thread(target=attend, name="structs", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()


class _DiallingPort(_ThreadedPort):
    def __init__(self, url: str, length_back: int, take: TakeStruct) -> None:
        self.url = f"listen+{url}"
        self._dialled, self._length_back, self._take = url, length_back, take
        self._link: StructSocket | None = None
        super().__init__(self._keep_up)

    def _keep_up(self) -> None:
        while not self._closing.is_set():
            with contextlib.suppress(LinkFailed), StructSocket(self._dialled) as link:
                self._link, cutter = link, StructCutter(self._length_back)
                while not self._closing.is_set():
                    for raw in cutter.feed(link.receive(POLL_S) or b""):
                        self._take(_name_of(link.peer), raw)
            self._closing.wait(REDIAL_S)

    def write(self, data: bytes) -> bool:
        with contextlib.suppress(LinkFailed):
            if self._link:
                self._link.send(data)
                return True
        return False


class _DatagramPort(_ThreadedPort):
    """Sends to the address that it dials. If it listens, it sends to each client that has sent it any datagram."""

    def __init__(self, url: str, take: TakeStruct) -> None:
        try:
            self._link = StructSocket(url)
        except LinkFailed as failure:
            raise ServiceFailed(str(failure)) from None
        self._take, self._listens = take, is_listening(url)
        self._clients: list[Any] = [] if self._listens else [None]  # the one that was heard last comes last
        self.url = f"udp://{address_of(url, SCHEMES)[0]}:{self._link.port}" if self._listens else f"listen+{url}"
        super().__init__(self._attend)

    def _attend(self) -> None:
        with self._link as link:
            while not self._closing.is_set():
                with contextlib.suppress(LinkFailed):  # nobody listens there yet
                    data = link.receive(POLL_S)
                    if data is not None and self._listens:
                        others = [client for client in self._clients if client != link.peer]
                        self._clients = [*others, link.peer][-MAX_CLIENTS:]
                    if data:
                        self._take(_name_of(link.peer), data)

    def write(self, data: bytes) -> bool:
        for client in self._clients:
            with contextlib.suppress(LinkFailed):
                self._link.send(data, client)
        return False
