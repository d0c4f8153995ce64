"""IEEE C37.118 PMUs and concentrators, over TCP or UDP."""

import socket
import time

from pydantic import Field

from gridbench.clock import SECOND_NS
from gridbench.ingest.inbox import Inbox, Reading, Rejected
from gridbench.ingest.source import LinkFailed, Source, StampedTruth
from gridbench.settings import Duration, Settings, address_of
from gridbench.streams import ABSENT, Group
from gridbench.wire import c37118
from gridbench.wire.c37118 import Command, Frame, Kind
from gridbench.wire.frames import Garbage, Padding
from gridbench.wire.synchrophasors import CHANGING, MAIN_CHANNELS, Configuration, Pmu, doubt

SCHEMES = {"tcp": 4712, "udp": 4713, "listen+udp": 4713}
ASK_EVERY_S = 1.0


class PmuSettings(Settings):
    idcode: int = Field(1, ge=0, le=65535)
    """The stream's ID code. A PMU ignores commands that carry another."""
    timeout_s: Duration = Field(3.0, alias="timeout")


class PmuSource(Source):
    def __init__(
        self, name: str, inbox: Inbox, settings: PmuSettings, group: Group | None, truth: StampedTruth | None
    ) -> None:
        """An emulator's `group` is known in advance. Other devices describe themselves once they are connected."""
        super().__init__(name, inbox)
        self._settings = settings
        self.groups = [group or Group(name, MAIN_CHANNELS, 1000.0, provisional=True)]
        self._given_group = group
        self._truth = truth
        self._known: dict[tuple[object, ...], Group] = {}
        self._decoder = c37118.Decoder()
        self._configuration: Configuration | None = None
        self._stale = True  # the configuration must be asked for
        self._changing = False
        self._heard_s = 0.0
        self._other_idcode: int | None = None

    def receive(self, data: bytes) -> None:
        for piece in self._decoder.feed(data):
            self._take(piece)

    def session(self, url: str) -> None:
        self._decoder = c37118.Decoder()
        self._configuration = None
        self._stale = True
        try:
            with _open(url, self._settings.timeout_s) as link:
                self._converse(link, url)
        except OSError as error:
            reason = "disconnected" if self.up.is_set() else "unreachable"
            raise LinkFailed(reason, f"{url}: {error.strerror or error}") from None
        finally:
            for piece in self._decoder.finish():
                self._take(piece)

    def _converse(self, link: socket.socket, url: str) -> None:
        """Data off, configuration, data on. The header is never asked for, because many devices do not answer."""
        listening = url.startswith("listen")
        is_on = False
        asked_s = -ASK_EVERY_S
        self._heard_s = time.monotonic()

        def send(code: Command) -> None:
            if not listening:
                link.sendall(c37118.command(self._settings.idcode, code, self.inbox.clock.now_ns() // SECOND_NS))

        send(Command.DATA_OFF)
        link.settimeout(0.05)
        while not self.stopping.is_set():
            now_s = time.monotonic()
            if self._stale and now_s - asked_s >= ASK_EVERY_S:
                send(Command.SEND_CFG2)
                asked_s = now_s
            if self._configuration and not is_on:
                send(Command.DATA_ON)
                is_on = True
                self.came_up(f"reading {len(self._configuration.pmus)} PMU blocks at {url}")
            period_s = 1 / self._configuration.rate_hz if self._configuration else 0
            if not listening and now_s - self._heard_s > self._settings.timeout_s + 2 * period_s:
                raise self._silence(url)
            try:
                if not (data := link.recv(65536)) and link.type == socket.SOCK_STREAM:
                    raise LinkFailed("disconnected", f"{url}: the PMU closed the connection")
                self.receive(data)
            except TimeoutError:
                continue
        send(Command.DATA_OFF)

    def _silence(self, url: str) -> LinkFailed:
        if self._configuration:
            return LinkFailed("no_data", f"{url}: the PMU sends no data that fits its configuration")
        hint = f"; its frames carry {self._other_idcode}" if self._other_idcode is not None else ""
        return LinkFailed("no_answer", f"{url}: no configuration came; is its `idcode` {self._settings.idcode}{hint}?")

    def _take(self, piece: Frame | Garbage | Padding) -> None:
        reason = piece.reason if isinstance(piece, Garbage) else ""
        if isinstance(piece, Frame) and piece.idcode != self._settings.idcode:
            reason, self._other_idcode = "other_idcode", piece.idcode
        elif isinstance(piece, Frame) and piece.kind == Kind.CFG2:
            try:
                self._configuration = Configuration.decode(piece.body)
                self._stale = False
                self._heard_s = time.monotonic()
            except ValueError:
                reason = "bad_configuration"
        elif isinstance(piece, Frame) and piece.kind == Kind.DATA and not (reason := self._take_data(piece)):
            return
        self.inbox.put(Rejected(self.name, reason, piece.raw))

    def _take_data(self, frame: Frame) -> str:
        """Returns why the frame was rejected, if it was."""
        if (configuration := self._configuration) is None:
            return "no_configuration"
        if (measurements := configuration.measure(frame)) is None:
            self._stale = True
            return "wrong_size"
        changing = any(measurement.status & CHANGING for measurement in measurements)
        self._stale |= self._changing and not changing
        self._changing = changing
        self._heard_s = time.monotonic()
        device_ns = configuration.time_ns(frame)
        raw = frame.raw
        for name, pmu, measurement in zip(configuration.names, configuration.pmus, measurements, strict=True):
            truth = self._truth(device_ns) if self._truth else (ABSENT, 0.0)
            group = self._given_group or self._group_for(pmu, configuration.rate_hz)
            values = pmu.values(measurement)
            self.inbox.put(
                Reading(group, f"{self.name}/{name}", values, device_ns, *truth, doubt(frame, measurement), raw)
            )
            raw = b""  # the frame's bytes go with its first block alone
        return ""

    def _group_for(self, pmu: Pmu, rate_hz: float) -> Group:
        if (key := (pmu.channels, pmu.nominal_hz, rate_hz)) not in self._known:
            self._known[key] = Group(self.name, pmu.channels, rate_hz, pmu.nominal_hz)
        return self._known[key]


def _open(url: str, timeout_s: float) -> socket.socket:
    host, port = address_of(url, SCHEMES)
    if url.startswith("tcp"):
        return socket.create_connection((host, port), timeout_s)
    link = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    try:
        (link.bind if url.startswith("listen") else link.connect)((host, port))
    except OSError:
        link.close()
        raise
    return link
