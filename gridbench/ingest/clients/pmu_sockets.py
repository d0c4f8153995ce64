"""The sockets of one PMU: that of its commands, and perhaps another on which its data comes."""

import ipaddress
import selectors
import socket
from contextlib import ExitStack
from typing import Self

from gridbench.core.settings import address_of

SCHEMES = {"tcp": 4712, "udp": 4713, "listen+udp": 4713}
DATA_SCHEMES = {"listen+udp": 4713}


class PmuSockets:
    def __init__(self, url: str, data_url: str | None, interface: str | None, timeout_s: float) -> None:
        with ExitStack() as opened:
            self._selector = opened.enter_context(selectors.DefaultSelector())
            for address in filter(None, (data_url, url)):
                self.commands = opened.enter_context(_open(address, interface, timeout_s))
                self._selector.register(self.commands, selectors.EVENT_READ)
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def receive(self, wait_s: float) -> list[tuple[bytes, bool]]:
        """What has come, each with whether it came on the socket of the commands. TCP gives b"" once it is closed."""
        links = [key.fileobj for key, _ in self._selector.select(wait_s)]
        return [(link.recv(65536), link is self.commands) for link in links if isinstance(link, socket.socket)]


def _open(url: str, interface: str | None, timeout_s: float) -> socket.socket:
    host, port = address_of(url, SCHEMES)
    if url.startswith("tcp"):
        stream = socket.create_connection((host, port), timeout_s)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or two commands could leave as one segment
        return stream
    link = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    try:
        if is_multicast(host):
            link.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # other programs may listen to the group too
            membership = socket.inet_aton(host) + socket.inet_aton(interface or "0.0.0.0")
            link.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
        (link.bind if url.startswith("listen") else link.connect)((host, port))
    except OSError:
        link.close()
        raise
    return link


def is_multicast(host: str) -> bool:
    try:
        return ipaddress.IPv4Address(host).is_multicast
    except ValueError:
        return False
