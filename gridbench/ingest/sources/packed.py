"""The structs of a real-time simulator, and those that are sent back to it."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gridbench.core.clock import SECOND_NS
from gridbench.core.labels import ABSENT
from gridbench.core.settings import address_of
from gridbench.core.streams import Group
from gridbench.ingest.clients.packed_sockets import SEND_SCHEMES, StructSocket, is_listening, is_udp
from gridbench.ingest.inbox import Inbox, Reading, Rejected
from gridbench.ingest.intake import JUMP_NS
from gridbench.ingest.source import UNDONE, LinkFailed
from gridbench.ingest.sources.fdr import REDIAL_AFTER_S, UnitSettings, UnitSource
from gridbench.ingest.writes import PendingCommand
from gridbench.wire.frames import Garbage
from gridbench.wire.packed import PackedFrame, StructCutter, StructMap

POLL_S = 0.05
GREET_EVERY_S = 1.0


class Emitted(NamedTuple):
    """An emulator's word on one of its structs, which may have no room for any of it."""

    stamp_ns: int
    label: str
    label_age_s: float


class _Echo(NamedTuple):
    """A command that waits for a channel to show its value."""

    command: PendingCommand
    column: int
    value: float
    must_last: bool  # a drill's label rests on it


class _Stamps:
    """Gives each struct a time since 1970. A counter, or a time since the start, is counted on from an arrival."""

    def __init__(self, layout: StructMap) -> None:
        self._layout = layout
        self._last: PackedFrame | None = None
        self._stamp_ns = 0

    def of(self, frame: PackedFrame, now_ns: int) -> tuple[int | None, str]:
        """Return the stamp, and a flag if the count had to begin anew, as when the simulator is restarted."""
        if frame.time_ns is not None and self._layout.time_since == "epoch":
            return frame.time_ns, ""
        if frame.time_ns is None and frame.counter is None:
            return None, ""
        last, self._last = self._last, frame
        if last is not None:
            self._stamp_ns += self._step_ns(last, frame)
            if abs(self._stamp_ns - now_ns) <= JUMP_NS + 3 * SECOND_NS / self._layout.rate_hz:
                return self._stamp_ns, ""
        self._stamp_ns = now_ns
        return now_ns, "" if last is None else "clock_jump"

    def _step_ns(self, last: PackedFrame, frame: PackedFrame) -> int:
        if frame.time_ns is not None and last.time_ns is not None:
            return frame.time_ns - last.time_ns
        structs = self._layout.counted(last.counter or 0, frame.counter or 0)
        return round(structs * round(SECOND_NS / self._layout.rate_hz))


class PackedSource(UnitSource):
    def __init__(
        self, inbox: Inbox, group: Group, layout: StructMap, offset_s: float = 0.0, send_url: str | None = None
    ) -> None:
        super().__init__(inbox, UnitSettings(time_offset_s=offset_s), group, None)
        self.map = layout
        self.emitted: Callable[[bytes], Emitted | None] = lambda _raw: None
        self._send_to = address_of(send_url, SEND_SCHEMES) if send_url else None
        self._stamps = _Stamps(layout)
        self._socket: StructSocket | None = None
        self._heard_s = -math.inf  # when the last valid struct came
        self._sender: str | None = None  # the host that it came from
        self._was_silent = False
        self._sending = threading.Lock()
        self._sent_values = layout.send.initial_values if layout.send else {}
        self._sent_count = 0
        self._echoes: list[_Echo] = []
        self._held: dict[int, float] = {}  # by column, the echoes that a drill holds away from their initial values

    def receive(self, raw: bytes) -> bool:
        """Take one struct, and return whether it is valid."""
        frame = self.map.decode(raw)
        if isinstance(frame, Garbage):
            self.inbox.put(Rejected(self.name, frame.reason, raw))
            return False
        self._heard_s = time.monotonic()
        if self._echoes or self._held:
            self._confirm_echoes(frame)
        stamp_ns, flag = self._stamps.of(frame, self.inbox.clock.now_ns())
        stamp_ns = None if stamp_ns is None else stamp_ns + self.offset_ns
        label, age_s = ABSENT, 0.0
        if emitted := self.emitted(raw):
            stamp_ns, label, age_s = emitted
            flag = ""
        self.inbox.put(Reading(self.group, self.name, frame.values, stamp_ns, label, age_s, flag, raw))
        return True

    def session(self, url: str) -> None:
        with StructSocket(url) as link:
            self._socket = link
            try:
                if is_udp(url):
                    self._read_datagrams(link)
                else:
                    self._read_connections(link)
            finally:
                self._socket = None

    @property
    def _is_heard(self) -> bool:
        return time.monotonic() - self._heard_s < self.group.silent_after_ns / SECOND_NS

    def _read_datagrams(self, link: StructSocket) -> None:
        def read(wait_s: float = 0.0) -> int:
            data = link.receive(wait_s)
            if data is None:
                return 0
            if self._is_heard and link.peer[0] != self._sender:  # two simulators must not mix into one stream
                self.inbox.put(Rejected(self.name, "other_sender", data))
            elif self.receive(data):
                self._sender = link.peer[0]
            if not self.up.is_set():
                self.came_up(f"reading {link.url}")
            return len(data) or 1

        def read_backlog() -> int:
            deadline_s, count = time.monotonic() + POLL_S, 0
            while time.monotonic() < deadline_s and (size := read()):
                count += size
            return count

        if is_listening(link.url):
            self.came_up(f"listening on {link.url}")
        greeted_s = -math.inf
        while not self.stopping.is_set():
            if not (is_listening(link.url) or self._is_heard) and time.monotonic() - greeted_s > GREET_EVERY_S:
                link.send(b"")  # it tells the simulator where to send, and sets nothing
                greeted_s = time.monotonic()
            read(POLL_S)
        self.read_the_rest(read_backlog)

    def _read_connections(self, link: StructSocket) -> None:
        if not self._was_silent:  # one silence is one outage, however often it is dialled
            self.came_up(f"{'listening on' if is_listening(link.url) else 'reading'} {link.url}")
        while not self.stopping.is_set():
            cutter = StructCutter(self.map.size)
            try:
                self._read_stream(link, cutter)
            except LinkFailed as failure:
                if not is_listening(link.url):
                    raise
                self.report(failure)  # the port stays open, since the simulator may dial again at once
                self.up.clear()
                link.hang_up()
            finally:
                if cutter.rest:
                    self.inbox.put(Rejected(self.name, "torn", cutter.rest))

    def _read_stream(self, link: StructSocket, cutter: StructCutter) -> None:
        def read(wait_s: float = 0.0) -> int:
            data = link.receive(wait_s) or b""
            for raw in cutter.feed(data):
                if self.receive(raw) and not self.up.is_set():
                    self._was_silent = False
                    self.came_up(f"reading {link.url}")
            return len(data)

        since_s = time.monotonic()
        patience_s = REDIAL_AFTER_S + 3 * self.group.arrival_period_ns / SECOND_NS
        while not self.stopping.is_set():
            if not link.is_connected:
                since_s = time.monotonic()
            read(POLL_S)
            if time.monotonic() - max(since_s, self._heard_s) > patience_s:
                self._was_silent = True  # it is dead or out of step, and only a new connection cures either
                raise LinkFailed("no_data", f"{link.url}: it is connected but sends no valid struct")
        self.read_the_rest(read)

    def send(self, values: Mapping[str, float], command: PendingCommand, is_of_a_drill: bool = True) -> None:
        """Send the struct with these values, and its other fields as they were last sent. Any thread may call this."""
        layout, link = self.map.send, self._socket
        assert layout is not None
        with self._sending:
            if link is None or not link.is_connected or not self._is_heard:
                command.withdraw("no structs come from the simulator, so it was not sent")
            elif command.claim(self.inbox.clock.now_ns()):
                self._sent_values = self._sent_values | dict(values)
                self._sent_count += 1
                try:
                    link.send(layout.encode(self._sent_values, self._sent_count, self.map.byte_order), self._send_to)
                except LinkFailed as failure:
                    command.doubt(f"{failure}, so it is not known whether it acted")
                    return
                self._await_echo(values, command, is_of_a_drill)

    def _await_echo(self, values: Mapping[str, float], command: PendingCommand, is_of_a_drill: bool) -> None:
        assert self.map.send is not None
        for name, value in values.items():
            if echo := self.map.send.points[name].echo:
                column = self.group.channel_names.index(echo)
                must_last = is_of_a_drill and value != self.map.send.initial_values[name]
                self._held.pop(column, None)
                self._echoes = [one._replace(must_last=False) if one.column == column else one for one in self._echoes]
                self._echoes.append(_Echo(command, column, value, must_last))
                return
        command.is_confirmed = True  # the wire shows no more than that it has left

    def _confirm_echoes(self, frame: PackedFrame) -> None:
        with self._sending:
            for column, value in list(self._held.items()):
                if not math.isclose(frame.values[column], value, rel_tol=1e-6):
                    del self._held[column]
                    self.report(LinkFailed(UNDONE, f"{self.group.channel_names[column]} no longer shows {value:g}"))
            for command, column, value, must_last in self._echoes:
                if not command.failure and math.isclose(frame.values[column], value, rel_tol=1e-6):
                    command.is_confirmed = True
                    self._held |= {column: value} if must_last else {}
            now_ns = self.inbox.clock.now_ns()
            self._echoes = [one for one in self._echoes if not one.command.is_settled(now_ns, closing=False)]
