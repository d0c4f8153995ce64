"""The sockets over which structs travel: UDP or TCP, listening or dialling."""

import contextlib
import selectors
import socket
from typing import Any, Self

from gridbench.core.settings import address_of
from gridbench.ingest.clients.descriptors import reset_on_close
from gridbench.ingest.clients.listener import READ_BYTES, bound
from gridbench.ingest.source import LinkFailed

SCHEMES = dict.fromkeys(("listen+udp", "udp", "listen+tcp", "tcp"))
SEND_SCHEMES = dict.fromkeys(("udp",))
CONNECT_WITHIN_S, SEND_WITHIN_S = 2.0, 0.2
UDP_BUFFER_BYTES = 4_000_000


def is_udp(url: str) -> bool:
    return url.startswith(("udp://", "listen+udp://"))


def is_listening(url: str) -> bool:
    return url.startswith("listen+")


class StructSocket:
    """One end of a link to one peer. Each method raises LinkFailed when the link fails."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.peer: Any = None  # the address from which the last bytes came
        self._server: socket.socket | None = None
        self._link: socket.socket | None = None
        host, port = address_of(url, SCHEMES)
        try:
            if is_udp(url):
                self._link = _datagram_socket(host, port, is_listening(url))
            elif is_listening(url):
                self._server = bound(host, port)
            else:
                self._take(socket.create_connection((host, port), CONNECT_WITHIN_S))
        except OSError as error:
            reason = "cannot_listen" if is_listening(url) else "unreachable"
            raise LinkFailed(reason, f"{url}: {error.strerror or 'it does not answer'}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.hang_up(at_once=bool(failure))
        if self._server:
            self._server.close()

    @property
    def port(self) -> int:
        own = self._server or self._link
        assert own is not None
        return int(own.getsockname()[1])

    @property
    def is_connected(self) -> bool:
        return self._link is not None

    def hang_up(self, at_once: bool = True) -> None:
        """With `at_once`, what the peer has not yet taken is thrown away, so that no command arrives late."""
        link, self._link = self._link, None
        if link:
            with link, contextlib.suppress(OSError):
                if at_once:
                    reset_on_close(link)

    def receive(self, wait_s: float) -> bytes | None:
        """Return a datagram, or the next bytes of the stream, or None if nothing came."""
        waited_on = self._link or self._server
        assert waited_on is not None
        with selectors.DefaultSelector() as selector:
            selector.register(waited_on, selectors.EVENT_READ)
            if not selector.select(wait_s):
                return None
        try:
            if self._link is None:
                self._take(waited_on.accept()[0])
                return None
            if is_udp(self.url):
                data, self.peer = self._link.recvfrom(READ_BYTES)
                return data
            data = self._link.recv(READ_BYTES)
        except OSError as error:
            raise self._failure(error) from None
        if not data:
            raise LinkFailed("disconnected", f"{self.url}: the other end has closed the connection")
        return data

    def send(self, data: bytes, to: Any = None) -> None:
        link = self._link
        if link is None:
            raise LinkFailed("disconnected", f"{self.url}: nothing is connected")
        try:
            if to:
                link.sendto(data, to)
            else:
                link.sendall(data)
        except OSError as error:
            if not is_udp(self.url):  # half a struct may have gone, and all later ones would be out of step
                with contextlib.suppress(OSError):
                    link.shutdown(socket.SHUT_RDWR)
            raise self._failure(error) from None

    def _take(self, link: socket.socket) -> None:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.settimeout(SEND_WITHIN_S)
        self._link, self.peer = link, link.getpeername()

    def _failure(self, error: OSError) -> LinkFailed:
        reason = "unreachable" if is_udp(self.url) else "disconnected"
        return LinkFailed(reason, f"{self.url}: {error.strerror or 'the other end takes nothing'}")


def _datagram_socket(host: str, port: int, listens: bool) -> socket.socket:
    link = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    try:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, UDP_BUFFER_BYTES)
        link.settimeout(SEND_WITHIN_S)
        (link.bind if listens else link.connect)((host, port))
    except OSError:
        link.close()
        raise
    return link
