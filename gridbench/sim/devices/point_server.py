"""Serves single points to any number of clients, for an emulated device and for a proxy alike."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from gridbench.core.clock import SECOND_NS
from gridbench.wire.frames import Garbage
from gridbench.wire.points.records import Broken, CommandRequest, OutstationNews, Unserved, Update, UpdateColumns
from gridbench.wire.points.sessions import Outstation

PROBE_AFTER_NS = SECOND_NS // 2

Current = Callable[[], list[Update]]  # the last value of each point that has had one
NewOutstation = Callable[[Current, int], Outstation]  # it is also given the time


class PointClient:
    def __init__(
        self, name: str, session: Outstation, send: Callable[[list[bytes]], None], close: Callable[[], None]
    ) -> None:
        self.name, self.session, self.send, self.close = name, session, send, close
        self.heard_ns = 0
        self.malformed = 0  # frames


class PointServer:
    """It has no socket of its own. Any thread may call it."""

    def __init__(self, new_outstation: NewOutstation, now_ns: Callable[[], int]) -> None:
        self.now_ns = now_ns
        self.on_write: Callable[[str, CommandRequest | Unserved], None] = lambda _client, _write: None
        self.probes_clients = False  # so that one which has hung is noticed while no value changes
        self.on_read: Callable[[int], None] = lambda _time_ns: None  # when a client that reads is heard
        self._new_outstation = new_outstation
        self._current: dict[int, tuple[Any, ...]] = {}  # the fields of each point's last update
        self._clients: list[PointClient] = []
        self._lock = threading.RLock()

    @property
    def has_reader(self) -> bool:
        return any(client.session.is_read for client in self._clients)

    def publish(self, updates: Sequence[Update]) -> None:
        with self._lock:
            columns = UpdateColumns.of(updates)
            self._current.update(zip(columns.keys, columns.fields(), strict=True))
            for client in self._clients:
                client.session.publish(columns, self.now_ns())
                self._flush(client)

    def attach(self, name: str, send: Callable[[list[bytes]], None], close: Callable[[], None]) -> PointClient:
        with self._lock:
            session = self._new_outstation(lambda: list(map(Update._make, self._current.values())), self.now_ns())
            client = PointClient(name, session, send, close)
            self._clients = [*self._clients, client]
            self._flush(client)
        return client

    def detach(self, client: PointClient) -> None:
        with self._lock:
            self._clients = [other for other in self._clients if other is not client]

    def feed(self, client: PointClient, data: bytes) -> None:
        with self._lock:
            client.heard_ns = self.now_ns()
            news = client.session.feed(data, client.heard_ns)
            if client.session.is_read:
                self.on_read(client.heard_ns)
            self._flush(client)
        self._take(client, news)

    def tick(self, client: PointClient) -> None:
        with self._lock:
            now_ns = self.now_ns()
            if self.probes_clients and now_ns - client.heard_ns > PROBE_AFTER_NS:
                client.session.probe(now_ns)
            news = client.session.tick(now_ns)
            self._flush(client)
        self._take(client, news)

    def _take(self, client: PointClient, news: Iterable[OutstationNews]) -> None:
        """Outside the lock, since a proxy passes a command on to a source that has a lock of its own."""
        for one in news:
            if isinstance(one, CommandRequest):
                self.on_write(client.name, one._replace(answer=partial(self._answer, client, one)))
            elif isinstance(one, Unserved):
                self.on_write(client.name, one)
            elif isinstance(one, Garbage):
                client.malformed += 1
                if client.malformed.bit_count() == 1:  # at each doubling, so that a flood does not fill the journal
                    text = f"malformed frame number {client.malformed:,} ({one.reason})"
                    self.on_write(client.name, Unserved(text, is_command=False))
            elif isinstance(one, Broken):
                self.detach(client)
                client.close()

    def _answer(self, client: PointClient, request: CommandRequest, refusal: str) -> None:
        with self._lock:
            request.answer(refusal)
            self._flush(client)

    @staticmethod
    def _flush(client: PointClient) -> None:
        if frames := client.session.take_outgoing():
            client.send(frames)
