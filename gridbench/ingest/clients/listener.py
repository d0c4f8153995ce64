"""A TCP port that many devices dial in to."""

import contextlib
import selectors
import socket
from collections.abc import Callable
from typing import Protocol

from gridbench.ingest.source import LinkFailed, Source
from gridbench.settings import address_of
from gridbench.streams import MAX_STREAMS

SCHEMES = {"listen": None}


class Connection(Protocol):
    def feed(self, data: bytes) -> None: ...
    def finish(self) -> None: ...


def bound(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise LinkFailed("cannot_listen", f"cannot listen on {host}:{port}: {error.strerror}") from None


def listen(source: Source, url: str, connected: Callable[[], Connection]) -> None:
    """Serve `url` until the source stops. Each caller gets its own decoder, so their bytes never mix."""
    _allow_many_files()
    with bound(*address_of(url, SCHEMES)) as server, selectors.DefaultSelector() as selector:
        server.setblocking(False)
        selector.register(server, selectors.EVENT_READ)
        callers: dict[socket.socket, Connection] = {}
        source.came_up(f"listening on {url}")
        try:
            while not source.stopping.is_set():
                for key, _ in selector.select(0.05):
                    if key.fileobj is server:
                        if caller := _accept(server, source, room=len(callers) < MAX_STREAMS):
                            callers[caller] = connected()
                            selector.register(caller, selectors.EVENT_READ, caller)
                    elif data := _receive(key.data):
                        callers[key.data].feed(data)
                    else:
                        selector.unregister(key.data)
                        callers.pop(key.data).finish()
                        key.data.close()
        finally:
            for caller, connection in callers.items():
                connection.finish()
                caller.close()


def _allow_many_files() -> None:
    """Each caller takes a file descriptor, and Linux starts a program with 1,024."""
    with contextlib.suppress(ImportError, ValueError):
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 2 * MAX_STREAMS if most == resource.RLIM_INFINITY else min(2 * MAX_STREAMS, most)
        if 0 <= allowed < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))


def _accept(server: socket.socket, source: Source, room: bool) -> socket.socket | None:
    try:
        caller, _ = server.accept()
    except (BlockingIOError, ConnectionError):
        return None
    except OSError as error:  # out of file descriptors: keep serving those that are in
        source.report(LinkFailed("too_many_connections", f"cannot accept another device: {error.strerror}"))
        source.stopping.wait(0.01)
        return None
    if not room:
        source.report(LinkFailed("too_many_connections", f"more than {MAX_STREAMS} devices dialled in"))
        caller.close()
        return None
    caller.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return caller


def _receive(caller: socket.socket) -> bytes:
    try:
        return caller.recv(65536)
    except OSError:
        return b""
