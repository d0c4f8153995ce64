"""The ports of this machine that a source opens. One that cannot be opened is a mistake, and no outage."""

import os
import socket
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from gridbench.core.errors import BadInput
from gridbench.ingest.clients.listener import bound
from gridbench.ingest.clients.pmu_sockets import is_multicast
from gridbench.ingest.clients.serial_port import USUAL_BAUDS, SerialPort
from gridbench.ingest.source import LinkFailed


class LocalPort(NamedTuple):
    wire: Literal["serial", "tcp", "udp"]
    place: str  # a device's path, or a host
    number: int = 0
    is_shared: bool = False  # several sources can take turns on it

    def is_same(self, other: "LocalPort") -> bool:
        if self.wire == other.wire == "serial":
            return os.path.realpath(self.place) == os.path.realpath(other.place)
        return (self.wire, self.number) == (other.wire, other.number)


def local_ports(*urls: str | None, served: str | None = None, is_shared: bool = False) -> list[LocalPort]:
    """Those among some URLs. At `served` the bench listens, whatever its scheme."""
    ports = []
    for url in filter(None, (*urls, served)):
        if "://" not in url:
            ports.append(LocalPort("serial", url, is_shared=is_shared))
        elif url.startswith("listen") or url is served:
            parts = urlsplit(url)
            if not is_multicast(str(parts.hostname)):
                wire: Literal["tcp", "udp"] = "udp" if parts.scheme.endswith("udp") else "tcp"
                ports.append(LocalPort(wire, str(parts.hostname), parts.port or 0))
    return ports


class PortTrial(ExitStack):
    """Holds each port that it has tried until it is closed, so that two sources cannot both ask for one."""

    def __init__(self, kept: Iterable[LocalPort], freed: Collection[LocalPort]) -> None:
        """The running bench has both kinds of port open, and will close the `freed` ones first."""
        super().__init__()
        self._held, self._freed = list(kept), list(freed)

    def check(self, port: LocalPort) -> None:
        if port.is_shared and any(other.is_shared and other.is_same(port) for other in self._held):
            return
        self._held.append(port)
        freed = next((other for other in self._freed if other.is_same(port)), None)
        if freed:
            self._freed = [other for other in self._freed if not other.is_same(port)]
        try:
            if port.wire != "serial":
                self._listen(port.wire, port.place, 0 if freed else port.number)
            elif not freed:
                self.enter_context(SerialPort(port.place, USUAL_BAUDS[0]))
        except LinkFailed as failure:
            raise BadInput(str(failure)) from None

    def _listen(self, wire: str, host: str, number: int) -> None:
        if wire == "tcp":
            self.enter_context(bound(host, number))
            return
        link = self.enter_context(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM))
        try:
            link.bind((host, number))
        except OSError as error:
            raise BadInput(f"cannot listen on {host}:{number}: {error.strerror}") from None
