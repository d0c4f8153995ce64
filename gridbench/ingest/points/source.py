"""The source of a device that sends single points. It keeps one master at work, and sends it the bench's commands."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import ClassVar, NamedTuple, Protocol

from pydantic import Field

from gridbench.core.clock import NEVER_NS, SECOND_NS, to_ns
from gridbench.core.labels import ABSENT
from gridbench.core.settings import Duration, Moment, Settings
from gridbench.core.streams import Group
from gridbench.ingest.inbox import Inbox, LinkChange, Reading, Rejected
from gridbench.ingest.points.rows import HeldPoints, PointRow
from gridbench.ingest.source import LinkFailed, Source
from gridbench.ingest.writes import PendingCommand
from gridbench.wire.frames import Garbage
from gridbench.wire.points.maps import PointMap
from gridbench.wire.points.records import AllRead, Broken, CommandAnswer, MasterNews, PointCommand, Trouble, Updates
from gridbench.wire.points.sessions import Master

POLL_S, LEAST_POLL_S = 0.05, 0.002
USUAL_WAIT_S = 0.02
BEHIND_NS = SECOND_NS  # while frames keep coming, rows wait this much longer for the rest of a backlog
PROBE_AFTER_NS = SECOND_NS // 2  # of silence, or one row if that is longer
FULL_READ_WITHIN_NS = 15 * SECOND_NS
ANSWER_WITHIN_NS = 3 * SECOND_NS // 2


class PointSettings(Settings):
    can_be_probed: ClassVar[bool] = True  # otherwise its own frames say how long they hold

    expire_s: Duration = Field(3.0, alias="expire")
    """How long the device may be silent before its values are missing. It is asked for a sign of life before that."""
    refresh_s: Duration = Field(60.0, alias="refresh")
    """How often every point is read again."""
    wait_s: Moment | None = Field(None, alias="wait", le=10)
    """How long a row waits for values that are on their way."""


class PointConnection(Protocol):
    """Each method raises LinkFailed."""

    def receive(self, wait_s: float) -> bytes | None: ...
    def send(self, data: bytes) -> None: ...


class Emulator(Protocol):
    """What rows need of an emulated device, whose time may run faster than the bench's."""

    speed: float
    ended: bool

    @property
    def origin_ns(self) -> int: ...
    def truth_of(self, stamp_ns: int) -> tuple[str, float]: ...


class _Order(NamedTuple):
    command: PointCommand
    pending: PendingCommand
    on_settled: Callable[[], None]


class PointSource(Source):
    def __init__(
        self,
        inbox: Inbox,
        group: Group,
        layout: PointMap,
        settings: PointSettings,
        new_master: Callable[[int], Master],
        connect: Callable[[str], AbstractContextManager[PointConnection]],
    ) -> None:
        """`new_master` is given the time."""
        super().__init__(group.source, inbox)
        self.groups, self.group, self.map = [group], group, layout
        self.emulator: Emulator | None = None
        self.keeps_raw = False
        self._settings, self._new_master, self._connect = settings, new_master, connect
        self._wait_ns = to_ns(group.speed * (USUAL_WAIT_S if settings.wait_s is None else settings.wait_s))
        self._held = HeldPoints(layout, self._wait_ns, self._put)
        self._held.origin_ns = inbox.clock.now_ns() // SECOND_NS * SECOND_NS
        self._probe_after_ns = min(to_ns(settings.expire_s) // 3, max(PROBE_AFTER_NS, group.arrival_period_ns))
        self._lock = threading.RLock()  # any thread may send a command
        self._master: Master | None = None
        self._send: Callable[[bytes], None] = lambda _frame: None
        self._url = ""
        self._misfits: set[str] = set()  # the points that have come in another type than the map's
        self._heard_ns = self._read_ns = 0
        self._read_by_ns = NEVER_NS
        self._orders: deque[_Order] = deque()  # the first is under way
        self._answer_by_ns = NEVER_NS

    @property
    def is_dead(self) -> bool:
        """Whether no rows are being made, since the link is down or its recording has ended."""
        return not self.up.is_set() or bool(self.emulator and self.emulator.ended)

    def session(self, url: str) -> None:
        with self._connect(url) as link:
            try:
                self.begin(url, link.send, self.inbox.clock.now_ns())
                while not self.stopping.is_set():
                    self._read(link)
                self.read_the_rest(lambda: self._read(link, last=True))
            finally:
                self._end()

    def begin(self, url: str, send: Callable[[bytes], None], now_ns: int) -> None:
        with self._lock:
            self._url, self._send, self._master = url, send, self._new_master(now_ns)
            self._heard_ns, self._read_ns, self._read_by_ns = now_ns, now_ns, now_ns + FULL_READ_WITHIN_NS
            self._flush()

    def receive(self, data: bytes, now_ns: int) -> None:
        """`now_ns` is for the protocol's timers, which stand still in virtual time."""
        with self._lock:
            assert self._master is not None
            if self.keeps_raw:
                self.inbox.put(Rejected(self.name, "", data))
            news = self._master.feed(data, now_ns)
            if not news or not all(isinstance(one, Garbage) for one in news):
                self._heard_ns = now_ns
            self._take(news)

    def close_rows_through(self, stamp_ns: int) -> None:
        """In virtual time, where nothing is on its way."""
        self._held.close_due(stamp_ns + self._wait_ns)

    def send(
        self, command: PointCommand, pending: PendingCommand, on_settled: Callable[[], None] = lambda: None
    ) -> None:
        """Send a command in its turn, if that is in time. Any thread may call this."""
        with self._lock:
            if self._master is None or not self.up.is_set():
                pending.withdraw("the link is down, so it was not sent")
                on_settled()
                return
            self._orders.append(_Order(command, pending, on_settled))
            if len(self._orders) == 1:
                self._send_next()
                self._flush()

    def _read(self, link: PointConnection, last: bool = False) -> int:
        until_due_s = (self._held.due_ns - self._device_now_ns()) / SECOND_NS / self.group.speed
        wait_s = min(max(until_due_s, LEAST_POLL_S), POLL_S) if until_due_s > -POLL_S else POLL_S / 5
        data = link.receive(0 if last else wait_s)
        now_ns = self.inbox.clock.now_ns()
        if data:
            self.receive(data, now_ns)
        with self._lock:
            self._keep_time(now_ns, is_idle=not data)
            if self._is_alive(now_ns):
                self._held.close_due(self._device_now_ns() - (BEHIND_NS if data else 0))
        return len(data or b"")

    def _is_alive(self, now_ns: int) -> bool:
        """Rows wait for a device that has fallen silent. They are made if it answers after all, and else are missed."""
        if self.emulator and self.emulator.ended:
            return False
        return not self._settings.can_be_probed or now_ns - self._heard_ns <= 2 * self._probe_after_ns

    def _keep_time(self, now_ns: int, is_idle: bool) -> None:
        master, settings = self._master, self._settings
        assert master is not None
        silent_ns, expire_ns = now_ns - self._heard_ns, to_ns(settings.expire_s)
        if silent_ns > expire_ns:
            raise LinkFailed("no_answer", f"{self._url}: it has said nothing for {settings.expire_s:g} s")
        if now_ns > self._read_by_ns:
            raise LinkFailed("no_answer", f"{self._url}: it answers, but has not finished sending all its points")
        if now_ns - (0 if is_idle else BEHIND_NS) > self._answer_by_ns:
            # A late answer could be taken for that of the next command.
            raise LinkFailed("no_answer", f"{self._url}: it has not answered a command")
        if silent_ns > self._probe_after_ns:
            master.probe(now_ns)
        if self._read_by_ns == NEVER_NS and now_ns - self._read_ns > to_ns(settings.refresh_s):
            self._read_ns, self._read_by_ns = now_ns, now_ns + FULL_READ_WITHIN_NS
            self._held.begin_full_read()
            master.read_all(now_ns)
        self._take(master.tick(now_ns))

    def _device_now_ns(self) -> int:
        now_ns = self.inbox.clock.now_ns()
        if self.emulator is None:
            return now_ns
        origin_ns = self._held.origin_ns = self.emulator.origin_ns
        return origin_ns + round((now_ns - origin_ns) * self.emulator.speed) if origin_ns else now_ns

    def _take(self, news: Iterable[MasterNews]) -> None:
        now_ns = self._device_now_ns()
        for one in news:
            match one:
                case Updates():
                    self._take_updates(one, now_ns)
                case AllRead():
                    self._held.end_full_read(now_ns)
                    self._read_by_ns = NEVER_NS
                    if not self.up.is_set():
                        self.came_up(f"reading {self._url}")
                case CommandAnswer() if self._orders:
                    self._settle(one)
                    self._send_next()
                case Garbage():
                    self.inbox.put(Rejected(self.name, one.reason))
                case Trouble():
                    self.inbox.put(LinkChange(self.name, one.reason, f"{self._url}: {one.text}"))
                    if self.up.is_set():
                        self.came_up(f"reading {self._url}")
                case Broken():
                    raise LinkFailed(one.reason, f"{self._url}: {one.text}")
        self._flush()

    def _take_updates(self, news: Updates, now_ns: int) -> None:
        fitting, misfits = self.map.as_typed(news)
        self._held.take(fitting.updates, now_ns)
        if untold := [name for name in misfits if name not in self._misfits]:
            self._misfits.update(untold)
            text = f"it sends {untold[0]} as {news.kind}, so that is missing; give the map that `type`"
            self._take([Trouble("wrong_type", text)])

    def _flush(self) -> None:
        for frame in self._master.take_outgoing() if self._master else ():
            self._send(frame)

    def _send_next(self) -> None:
        assert self._master is not None
        while self._orders:
            command, pending, on_settled = self._orders[0]
            now_ns = self.inbox.clock.now_ns()
            if pending.claim(now_ns):
                self._answer_by_ns = now_ns + ANSWER_WITHIN_NS
                self._master.send(command, now_ns, pending.by_ns)
                return
            self._orders.popleft()
            on_settled()

    def _settle(self, answer: CommandAnswer) -> None:
        _, pending, on_settled = self._orders.popleft()
        self._answer_by_ns = NEVER_NS
        if not pending.failure:
            pending.is_in_doubt = answer.is_in_doubt
            pending.is_confirmed, pending.failure = not answer.refusal, answer.refusal
        on_settled()

    def _end(self) -> None:
        with self._lock:
            if self._orders and self._master and not self._master.has_operated:
                self._settle(CommandAnswer("the device did not answer in time, so it was not operated"))
            self._master, self._answer_by_ns = None, NEVER_NS
            self._held.expire()
            while self._orders:
                order = self._orders.popleft()
                order.pending.give_up()
                order.on_settled()

    def _put(self, row: PointRow) -> None:
        label, age_s = self.emulator.truth_of(row.time_ns) if self.emulator else (ABSENT, 0.0)
        reading = Reading(self.group, self.name, row.values, row.time_ns, label, age_s, row.flag, row)
        self.inbox.put(reading._replace(invalid=row.invalid))
