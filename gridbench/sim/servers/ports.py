"""Where an emulator writes its bytes: a pty, or a TCP port."""

import contextlib
import os
import select
import socket
import threading
from collections.abc import Callable
from typing import Protocol

from gridbench.core.errors import ServiceFailed
from gridbench.ingest.clients.listener import bound
from gridbench.ingest.source import LinkFailed

SEND_WITHIN_S = 0.2
MAX_CLIENTS = 64


class DevicePort(Protocol):
    url: str  # what pyserial opens to read it

    def write(self, data: bytes) -> None: ...
    def close(self) -> None: ...


class Pty:
    """A serial port with no cable. As on a real one, bytes that nobody reads are lost."""

    def __init__(self) -> None:
        import tty  # absent on Windows

        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self.url = os.ttyname(self._slave)

    def write(self, data: bytes) -> None:
        while data and select.select([], [self._master], [], SEND_WITHIN_S / 10)[1]:
            with contextlib.suppress(BlockingIOError):
                data = data[os.write(self._master, data) :]

    def close(self) -> None:
        os.close(self._master)
        os.close(self._slave)


class TcpServer:
    """Runs `serve` in a thread for each client."""

    def __init__(self, host: str, port: int, serve: Callable[[socket.socket], None], clients_ask: bool = True) -> None:
        """Where clients speak first, one that has not yet done so makes room for a new one."""
        self._clients_ask = clients_ask
        self._mute: dict[socket.socket, None] = {}  # oldest first
        try:
            self._server = bound(host, port)
        except LinkFailed as failure:
            raise ServiceFailed(str(failure)) from None
        self._server.settimeout(0.1)
        self.address = f"{host}:{self._server.getsockname()[1]}"
        self.clients: set[socket.socket] = set()
        self._serve = serve
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._accept, name=f"server {self.address}", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._server.close()
        for client in list(self.clients):
            hang_up(client)

    def _accept(self) -> None:
        while not self._closing.is_set():
            with contextlib.suppress(OSError):
                client, _ = self._server.accept()
                if len(self.clients) >= MAX_CLIENTS and not self._make_room():
                    client.close()
                    continue
                client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                client.settimeout(SEND_WITHIN_S)
                self.clients.add(client)
                if self._clients_ask:
                    self._mute[client] = None
                threading.Thread(target=self._attend, args=(client,), daemon=True).start()

    def _make_room(self) -> bool:
        for client in list(self._mute)[:1]:
            self._forget(client)
            hang_up(client)
            return True
        return False

    def _forget(self, client: socket.socket) -> None:
        self._mute.pop(client, None)
        self.clients.discard(client)

    def _attend(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError):
            try:
                if not self._clients_ask or receive(client, socket.MSG_PEEK):
                    self._mute.pop(client, None)
                    self._serve(client)
            finally:
                self._forget(client)


def peer_of(client: socket.socket) -> str:
    host, port, *_ = client.getpeername()
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def hang_up(client: socket.socket) -> None:
    with contextlib.suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)


def receive(client: socket.socket, flags: int = 0) -> bytes:
    """The next bytes, however long they take; empty once the client has gone."""
    while True:
        with contextlib.suppress(TimeoutError):
            return client.recv(65536, flags)


def send_or_hang_up(client: socket.socket, data: bytes) -> None:
    """A client that does not keep up must not hold back the others."""
    try:
        client.sendall(data)
    except OSError:
        hang_up(client)


class TcpPort:
    """Sends the same bytes to every client, like a serial-to-Ethernet converter."""

    def __init__(self, host: str = "127.0.0.1", port: int = 0) -> None:
        self._server = TcpServer(host, port, self._ignore_input, clients_ask=False)
        self.url = f"socket://{self._server.address}"

    @staticmethod
    def _ignore_input(client: socket.socket) -> None:
        while receive(client):
            pass

    @property
    def has_reader(self) -> bool:
        return bool(self._server.clients)

    def write(self, data: bytes) -> None:
        for client in list(self._server.clients):
            send_or_hang_up(client, data)

    def close(self) -> None:
        self._server.close()


def local_port() -> DevicePort:
    return Pty() if hasattr(os, "openpty") else TcpPort()
