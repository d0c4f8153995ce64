"""A TCP port that many devices dial in to."""

import contextlib
import selectors
import socket
import time
from collections.abc import Callable
from typing import Protocol

from gridbench.core.settings import address_of
from gridbench.core.streams import MAX_STREAMS
from gridbench.ingest.clients import descriptors
from gridbench.ingest.source import LinkFailed, Source

SCHEMES = {"listen": None}
POLL_S = 0.05
SILENT_S = 60.0  # a caller that has sent no frame for this long, and three periods, is hung up on
IDLE_S = 2.0  # one that has sent none for this long, and three periods, may have to make room for a new one
FEW, REST_S = 100, 0.002
READ_BYTES = 65_536


class Connection(Protocol):
    def feed(self, data: bytes) -> bool:
        """Whether it completed a valid frame."""

    def finish(self) -> None: ...


def bound(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise LinkFailed("cannot_listen", f"cannot listen on {host}:{port}: {error.strerror}") from None


def listen(source: Source, url: str, connected: Callable[[], Connection], period_s: float) -> None:
    """Serve `url` until the source stops. Each caller gets its own decoder, so their bytes never mix."""
    descriptors.allow(2 * MAX_STREAMS)
    with bound(*address_of(url, SCHEMES)) as server, selectors.DefaultSelector() as selector:
        callers = _Callers(server, selector, source, connected, 3 * period_s)
        source.came_up(f"listening on {url}")
        try:
            while not source.stopping.is_set():
                callers.attend(POLL_S)
                callers.hang_up_on_the_silent()
            callers.accept_all()
            source.read_the_rest(callers.read_backlogs)
        finally:
            callers.close()


class _Callers:
    def __init__(
        self,
        server: socket.socket,
        selector: selectors.BaseSelector,
        source: Source,
        connected: Callable[[], Connection],
        periods_s: float,
    ) -> None:
        self._server, self._selector, self._source, self._connected = server, selector, source, connected
        self._periods_s = periods_s
        self._connections: dict[socket.socket, Connection] = {}
        # Both are in order of time: when a caller that has sent no frame came, and when each other sent its last.
        self._strangers_s: dict[socket.socket, float] = {}
        self._devices_s: dict[socket.socket, float] = {}
        server.setblocking(False)
        selector.register(server, selectors.EVENT_READ)

    def attend(self, timeout_s: float) -> None:
        ready = [key.data for key, _ in self._selector.select(timeout_s)]
        for caller in filter(None, ready):
            self._read(caller)
        if None in ready:
            self.accept_all()
        elif len(self._connections) > max(FEW, 2 * len(ready)):  # or it would be woken for each single frame of a burst
            time.sleep(REST_S)

    def accept_all(self) -> None:
        for _ in range(descriptors.KEPT_FREE):
            try:
                caller, _ = self._server.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:  # out of file descriptors: keep serving those that are in
                self._source.report(LinkFailed("too_many_connections", f"cannot accept a device: {error.strerror}"))
                self._source.stopping.wait(0.01)
                return
            self._admit(caller)

    def read_backlogs(self) -> int:
        """The most that any caller had waiting. One that had nothing is done with."""
        most = 0
        for caller in list(self._connections):
            count = self._read(caller)
            most = max(most, count)
            if not count:
                self._hang_up(caller)
        return most

    def hang_up_on_the_silent(self) -> None:
        for heard_s in (self._strangers_s, self._devices_s):
            while caller := self._idle_among(heard_s, SILENT_S + self._periods_s):
                self._hang_up(caller)

    def close(self) -> None:
        for caller in list(self._connections):
            self._hang_up(caller)

    def _admit(self, caller: socket.socket) -> None:
        with caller:
            kept = self._with_room(caller) or (self._make_room() and self._with_room(caller))
        if not kept:
            self._source.report(LinkFailed("too_many_connections", f"no room beside {len(self._connections)} devices"))
            return
        kept.setblocking(False)
        self._connections[kept] = self._connected()
        self._strangers_s[kept] = time.monotonic()
        self._selector.register(kept, selectors.EVENT_READ, kept)

    def _with_room(self, caller: socket.socket) -> socket.socket | None:
        return descriptors.high_copy(caller) if len(self._connections) < MAX_STREAMS else None

    def _make_room(self) -> bool:
        idle = self._idle_among(self._strangers_s, 0) or self._idle_among(self._devices_s, IDLE_S + self._periods_s)
        if idle:
            self._hang_up(idle)
        return idle is not None

    def _idle_among(self, heard_s: dict[socket.socket, float], for_s: float) -> socket.socket | None:
        """The one that has been quiet for longest, if that is long enough, and no frame of its is waiting."""
        while heard_s:
            caller, since_s = next(iter(heard_s.items()))
            if time.monotonic() - since_s < for_s:
                break
            self._read(caller)
            if heard_s.get(caller) == since_s or caller not in self._connections:
                return caller
        return None

    def _read(self, caller: socket.socket) -> int:
        try:
            data = caller.recv(READ_BYTES)
        except BlockingIOError:
            return 0
        except OSError:
            data = b""
        if not data:
            self._hang_up(caller)
        elif self._connections[caller].feed(data):
            if self._devices_s.pop(caller, None) is None:
                del self._strangers_s[caller]
            self._devices_s[caller] = time.monotonic()
        return len(data)

    def _hang_up(self, caller: socket.socket) -> None:
        if caller in self._connections:
            self._forget(caller)
            self._selector.unregister(caller)
            self._connections.pop(caller).finish()
            with contextlib.suppress(OSError):
                caller.close()

    def _forget(self, caller: socket.socket) -> None:
        self._strangers_s.pop(caller, None)
        self._devices_s.pop(caller, None)
