"""The line on which proxied bytes leave the bench."""

import contextlib
import queue
from typing import Protocol

from gridbench.core.settings import address_of
from gridbench.ingest.clients import listener
from gridbench.ingest.clients.serial_port import SerialPort
from gridbench.ingest.inbox import LinkChange
from gridbench.ingest.source import LinkFailed, Source
from gridbench.sim.servers.ports import TcpPort

MAX_WAITING = 10_000


class OnwardLine(Protocol):
    url: str

    @property
    def has_reader(self) -> bool:
        """Whether the line shows that someone is at its other end."""

    def write(self, data: bytes) -> None: ...
    def close(self) -> None: ...


class _Outgoing(Source):
    """Writes to a serial port or a collector, and reconnects as a source does."""

    def __init__(self, url: str, baud: int, source: Source) -> None:
        super().__init__(f"{source.name} proxy", source.inbox)
        self.url, self._baud = url, baud
        self._waiting: queue.Queue[bytes] = queue.Queue(MAX_WAITING)
        self.start(url)

    @property
    def has_reader(self) -> bool:
        return self.up.is_set() and self.url.startswith("socket://")  # a serial line shows nothing of its reader

    def write(self, data: bytes) -> None:
        try:
            self._waiting.put_nowait(data)
        except queue.Full:
            self.report(LinkFailed("overload", f"{self.url} does not take the frames; some are lost"))

    def close(self) -> None:
        self.stop()

    def session(self, url: str) -> None:
        with SerialPort(url, self._baud) as port:
            self.came_up(f"passing frames on to {url}")
            while not (self.stopping.is_set() and self._waiting.empty()):
                with contextlib.suppress(queue.Empty):
                    port.write(self._waiting.get(timeout=0.05))


def open_onward(url: str, baud: int, source: Source) -> OnwardLine:
    if not url.startswith("listen://"):
        return _Outgoing(url, baud, source)
    port = TcpPort(*address_of(url, listener.SCHEMES))
    source.inbox.put(LinkChange(f"{source.name} proxy", "", f"serving at {port.url}"))
    return port
