"""IEEE C37.118 PMUs and concentrators, over TCP or UDP."""

import contextlib
import math
import socket
import time
from collections import deque
from collections.abc import Sequence
from ipaddress import IPv4Address
from itertools import islice
from typing import Self

from pydantic import Field

from gridbench.core.clock import SECOND_NS, Clock
from gridbench.core.labels import ABSENT
from gridbench.core.settings import Duration, Settings, address_of
from gridbench.core.streams import Group
from gridbench.ingest.clients.pmu_sockets import DATA_SCHEMES, PmuSockets, is_multicast
from gridbench.ingest.inbox import Inbox, Reading, Rejected
from gridbench.ingest.source import LinkFailed, Source, StampedTruth
from gridbench.wire import c37118
from gridbench.wire.c37118 import Command, Kind, PmuFrame
from gridbench.wire.frames import Garbage, Padding
from gridbench.wire.synchrophasors import (
    CHANGING,
    CONFIGURATIONS,
    MAIN_CHANNELS,
    Configuration,
    ConfigurationReader,
    Measurement,
    Pmu,
    doubt,
)

ASK_EVERY_S, WAIT_S = 1.0, 0.05
BETWEEN_COMMANDS_S = 0.1  # some devices take all that one read gives them for a single command
DATAGRAMS_AT_ONCE = 16
HOLD_FOR_S = 1.5  # frames that wait for a new configuration


class PmuSettings(Settings):
    idcode: int = Field(1, ge=0, le=65535)
    """The stream's ID code. A PMU ignores commands that carry another."""
    timeout_s: Duration = Field(3.0, alias="timeout")
    """How long to wait for an answer or a frame."""
    data_url: str | None = None
    """listen+udp://HOST:PORT, where a PMU that takes its commands at `url` sends its data, or its multicast group."""
    interface: IPv4Address | None = None
    """This machine's address on the network on which a multicast group is joined."""

    _turns_data_off: bool = True  # on some devices, that silences the stream for every client

    @property
    def may_turn_data_off(self) -> bool:
        """A multicast stream has other listeners."""
        return self._turns_data_off and not (self.data_url and is_multicast(address_of(self.data_url, DATA_SCHEMES)[0]))

    def without_data_off(self) -> Self:
        copy = self.model_copy()
        copy._turns_data_off = False
        return copy


class _Commands:
    """Sends a PMU its commands one at a time, with a pause between them."""

    def __init__(self, link: PmuSockets, settings: PmuSettings, clock: Clock, can_ask: bool) -> None:
        self._link, self._settings, self._clock, self._can_ask = link, settings, clock, can_ask
        self._waiting: deque[Command] = deque()
        self._next_s = 0.0

    def queue(self, code: Command) -> None:
        if self._can_ask and (code != Command.DATA_OFF or self._settings.may_turn_data_off):
            self._waiting.append(code)

    def start_again(self, code: Command) -> None:
        """Put this command in the place of those that wait. The PMU has answered the last one, so it needs no pause."""
        self._waiting.clear()
        self._next_s = 0.0
        self.queue(code)

    def send_next(self) -> None:
        if self._waiting and time.monotonic() >= self._next_s:
            seconds = self._clock.now_ns() // SECOND_NS
            self._link.commands.sendall(c37118.command(self._settings.idcode, self._waiting.popleft(), seconds))
            self._next_s = time.monotonic() + BETWEEN_COMMANDS_S


class PmuSource(Source):
    def __init__(
        self, name: str, inbox: Inbox, settings: PmuSettings, groups: Sequence[Group], truth: StampedTruth | None
    ) -> None:
        """An emulator's `groups` are known in advance. Other devices describe themselves once they are connected."""
        super().__init__(name, inbox)
        self._settings = settings
        self.groups = list(groups) or [Group(name, MAIN_CHANNELS, 1000.0, provisional=True, has_gps=True)]
        self._given_groups = {stream: group for group in groups for stream in group.streams}
        self._truth = truth
        self._known: dict[tuple[object, ...], Group] = {}
        self._decoder = c37118.PmuDecoder()
        self._data_decoder = c37118.PmuDecoder()  # of a socket that carries no commands
        self._reader = ConfigurationReader()
        self._configuration: Configuration | None = None
        self._stale = True  # the configuration must be asked for
        self._is_changing: bool | None = None  # the last frame's word
        self._can_ask = True
        self._asked_s = 0.0
        self._held: deque[tuple[float, PmuFrame]] | None = None  # since the configuration may have changed
        self._heard_s = 0.0
        self._has_data = False  # since the data was turned on
        self._other_idcode: int | None = None

    def receive(self, data: bytes) -> None:
        for piece in self._decoder.feed(data):
            self._take(piece)

    def session(self, url: str) -> None:
        self._decoder = c37118.PmuDecoder()
        self._configuration = None
        self._stale = True
        self._is_changing = self._held = None
        settings = self._settings
        interface = str(settings.interface) if settings.interface else None
        try:
            with PmuSockets(url, settings.data_url, interface, settings.timeout_s) as link:
                self._converse(link, url)
        except OSError as error:
            reason = "disconnected" if self.up.is_set() else "unreachable"
            raise LinkFailed(reason, f"{url}: {error.strerror or error}") from None
        finally:
            for piece in (*self._decoder.finish(), *self._data_decoder.finish()):
                self._take(piece)
            self._reject_held(math.inf)

    def _converse(self, link: PmuSockets, url: str) -> None:
        """Data off, configuration, data on. The header is never asked for, because many devices do not answer."""
        self._can_ask = not url.startswith("listen")
        self._asked_s = -math.inf
        self._heard_s = time.monotonic()
        commands = _Commands(link, self._settings, self.inbox.clock, self._can_ask)

        def read(wait_s: float = 0) -> int:
            received = link.receive(wait_s)
            for data, is_of_commands in received:
                if not data and is_of_commands and url.startswith("tcp") and not self.stopping.is_set():
                    raise LinkFailed("disconnected", f"{url}: the PMU closed the connection")
                for piece in (self._decoder if is_of_commands else self._data_decoder).feed(data):
                    self._take(piece)
            return sum(len(data) for data, _ in received)

        commands.queue(Command.DATA_OFF)
        unanswered = 0
        turned_on_s: float | None = None
        while not self.stopping.is_set():
            now_s = time.monotonic()
            if (self._stale or self._is_changing) and now_s - self._asked_s >= ASK_EVERY_S:
                # CFG-3 is optional, so it is asked for only of a device that gives no CFG-2.
                unanswered = unanswered + 1 if self._stale else 0
                commands.queue(Command.SEND_CFG2)
                if unanswered > 1:
                    commands.queue(Command.SEND_CFG3)
                self._asked_s = now_s
            if self._configuration and turned_on_s is None:
                commands.start_again(Command.DATA_ON)
                turned_on_s = now_s
                self._has_data = False
                commands.send_next()
                self.came_up(f"reading {len(self._configuration.pmus)} PMU blocks at {url}")
            elif turned_on_s is not None and not self._has_data and now_s - turned_on_s >= ASK_EVERY_S:
                commands.queue(Command.DATA_ON)  # it has no answer, so only data shows that it was understood
                turned_on_s = now_s
            commands.send_next()
            self._reject_held(now_s - HOLD_FOR_S)
            period_s = 1 / self._configuration.rate_hz if self._configuration else 0
            read(WAIT_S)
            if self._can_ask and now_s - self._heard_s > self._settings.timeout_s + 2 * period_s:
                raise self._silence(url)
        with contextlib.suppress(OSError):
            self.read_the_rest(lambda: sum(islice(iter(read, 0), DATAGRAMS_AT_ONCE)))
            # Data that comes over TCP ends with the connection, for this client alone.
            if link.commands.type == socket.SOCK_DGRAM or self._settings.data_url:
                commands.start_again(Command.DATA_OFF)
                commands.send_next()

    def _silence(self, url: str) -> LinkFailed:
        if self._configuration:
            return LinkFailed("no_data", f"{url}: the PMU sends no data that fits its configuration")
        hint = f"; its frames carry {self._other_idcode}" if self._other_idcode is not None else ""
        return LinkFailed("no_answer", f"{url}: no configuration came; is its `idcode` {self._settings.idcode}{hint}?")

    def _take(self, piece: PmuFrame | Garbage | Padding) -> None:
        if not isinstance(piece, PmuFrame):
            self._reject(piece.reason if isinstance(piece, Garbage) else "", piece.raw)
        elif piece.idcode != self._settings.idcode:
            self._other_idcode = piece.idcode
            self._reject("other_idcode", piece.raw)
        elif piece.kind in CONFIGURATIONS:
            self._take_configuration(piece)
        elif piece.kind == Kind.DATA:
            self._take_data(piece)
        else:
            self._reject("", piece.raw)

    def _reject(self, reason: str, raw: bytes) -> None:
        self.inbox.put(Rejected(self.name, reason, raw))

    def _reject_held(self, before_s: float) -> None:
        while self._held and self._held[0][0] < before_s:
            self._reject("no_configuration", self._held.popleft()[1].raw)

    def _take_configuration(self, frame: PmuFrame) -> None:
        try:
            configuration = self._reader.take(frame)
        except ValueError:
            self._reject("bad_configuration", frame.raw)
            return
        self._reject("", frame.raw)
        if configuration is None:
            return
        self._configuration, self._stale = configuration, False
        self._heard_s = time.monotonic()
        held, self._held = self._held or (), None
        for _, waiting in held:
            self._take_data(waiting)

    def _has_changed(self, frame: PmuFrame, measurements: list[Measurement]) -> bool:
        """By the 2005 standard, STAT's bit 10 rises with a change. By that of 2011, it falls with one."""
        was_changing = self._is_changing
        self._is_changing = any(measurement.status & CHANGING for measurement in measurements)
        if was_changing in (None, self._is_changing):
            return False
        return self._can_ask or self._is_changing == frame.is_of_2005  # where asking is possible, neither is trusted

    def _take_data(self, frame: PmuFrame) -> None:
        self._has_data = True
        configuration = self._configuration
        if configuration is None:
            self._reject("no_configuration", frame.raw)
            return
        measurements = configuration.measure(frame)
        if self._held is None and measurements is not None and self._has_changed(frame, measurements):
            self._held, self._stale, self._asked_s = deque(), True, -math.inf
        if self._held is not None:
            self._held.append((time.monotonic(), frame))
        elif measurements is None:
            self._stale = True
            self._reject("wrong_size", frame.raw)
        else:
            self._put_readings(configuration, frame, measurements)

    def _put_readings(self, configuration: Configuration, frame: PmuFrame, measurements: list[Measurement]) -> None:
        self._heard_s = time.monotonic()
        device_ns = configuration.time_ns(frame)
        raw = frame.raw
        truth = self._truth(device_ns) if self._truth else (ABSENT, 0.0)
        for name, pmu, measurement in zip(configuration.names, configuration.pmus, measurements, strict=True):
            stream = f"{self.name}/{name}"
            group = self._given_groups.get(stream) or self._group_for(pmu, configuration.rate_hz)
            values = pmu.values(measurement)
            self.inbox.put(Reading(group, stream, values, device_ns, *truth, doubt(frame, measurement), raw))
            raw = b""  # the frame's bytes go with its first block alone

    def _group_for(self, pmu: Pmu, rate_hz: float) -> Group:
        if (key := (pmu.channels, pmu.nominal_hz, rate_hz)) not in self._known:
            self._known[key] = Group(self.name, pmu.channels, rate_hz, pmu.nominal_hz, has_gps=True)
        return self._known[key]
