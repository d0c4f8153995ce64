"""The sockets over which whole Ethernet frames of GOOSE travel: a network interface, or UDP."""

import errno
import re
import selectors
import socket
import struct
import sys
import time
from collections.abc import Collection
from typing import Self

from gridbench.core.settings import split_url
from gridbench.ingest.clients.listener import READ_BYTES
from gridbench.ingest.clients.packed_sockets import SEND_WITHIN_S, UDP_BUFFER_BYTES, StructSocket, is_listening
from gridbench.ingest.source import LinkFailed
from gridbench.wire.goose.frames import ETHER_TYPE

ETHERNET = "ethernet://"
UDP_SCHEMES = dict.fromkeys(("udp", "listen+udp"))
SUBSCRIBE_EVERY_S = 0.5
SOL_PACKET, ADD_MEMBERSHIP, ONE_ADDRESS, ALL_MULTICAST = 263, 1, 0, 2  # from linux/if_packet.h
NO_PRIVILEGE = (
    "raw frames need the capability CAP_NET_RAW. Grant it with AmbientCapabilities=CAP_NET_RAW in a systemd unit, "
    "`--cap-add NET_RAW` in Docker, or `sudo setcap cap_net_raw+ep` on a Python of gridbench's own. udp:// needs none"
)
NO_FAMILY = "this process may not open raw sockets; add AF_PACKET to RestrictAddressFamilies in its systemd unit"


def interface_of(url: str | None) -> str | None:
    return url.removeprefix(ETHERNET) if url and url.startswith(ETHERNET) else None


def checked_url(url: str) -> str:
    """Raises ValueError."""
    if url.startswith(("udp://", "listen+udp://")):
        return split_url(url, UDP_SCHEMES).geturl()
    if not re.fullmatch(r"[\w.-]{1,15}", interface_of(url) or ""):
        raise ValueError(f"{url!r} should look like ethernet://INTERFACE, udp://HOST:PORT or listen+udp://HOST:PORT")
    return url


class InterfaceSocket:
    """Frames on one network interface. It never gets those that this machine sends there, except on loopback."""

    def __init__(self, url: str, addresses: Collection[bytes] | None) -> None:
        """Join these multicast addresses, or with None all. A card drops any other, unless a capture is running."""
        self.url, name = url, str(interface_of(url))
        if sys.platform != "linux":
            raise LinkFailed("cannot_listen", f"{url}: raw frames need Linux; udp:// works everywhere")
        try:
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)  # 0 takes nothing until it is bound
        except OSError as error:
            cause = {errno.EPERM: NO_PRIVILEGE, errno.EAFNOSUPPORT: NO_FAMILY}.get(error.errno or 0, error.strerror)
            raise LinkFailed("cannot_listen", f"{url}: {cause}") from None
        try:
            self._socket.bind((name, ETHER_TYPE))
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, UDP_BUFFER_BYTES)
            self._socket.settimeout(SEND_WITHIN_S)
            for address in [b""] if addresses is None else addresses:
                kind = ONE_ADDRESS if address else ALL_MULTICAST
                request = struct.pack("iHH8s", socket.if_nametoindex(name), kind, len(address), address)
                self._socket.setsockopt(SOL_PACKET, ADD_MEMBERSHIP, request)
        except OSError as error:
            self._socket.close()
            names = ", ".join(name for _, name in socket.if_nameindex())
            cause = f"there is no such interface, only {names}" if error.errno == errno.ENODEV else error.strerror
            raise LinkFailed("cannot_listen", f"{url}: {cause}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def receive(self, wait_s: float) -> bytes | None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            if not selector.select(wait_s):
                return None
        try:
            return self._socket.recv(READ_BYTES)
        except OSError as error:
            raise self._failure(error) from None

    def send(self, data: bytes) -> None:
        try:
            self._socket.send(data)
        except OSError as error:
            raise self._failure(error) from None

    def _failure(self, error: OSError) -> LinkFailed:
        return LinkFailed("disconnected", f"{self.url}: {error.strerror or 'the interface takes no frames'}")


class SubscriberSocket:
    """A subscriber's end of either wire. At udp://, an empty datagram now and then asks for the frames."""

    def __init__(self, url: str, addresses: Collection[bytes] | None) -> None:
        self._link = InterfaceSocket(url, addresses) if interface_of(url) else StructSocket(url)
        self._subscribes = not (interface_of(url) or is_listening(url))
        self._subscribe_at_s = 0.0
        self._failure: LinkFailed | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._link.__exit__(None)

    def receive(self, wait_s: float) -> bytes | None:
        if self._failure:  # in another thread, whose command must not count as sent
            raise self._failure
        if self._subscribes and time.monotonic() >= self._subscribe_at_s:
            self._subscribe_at_s = time.monotonic() + SUBSCRIBE_EVERY_S
            self.send(b"")
        return self._link.receive(wait_s)

    def send(self, data: bytes) -> None:
        try:
            self._link.send(data)
        except LinkFailed as failure:
            self._failure = failure
            raise
