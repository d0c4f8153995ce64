"""FDRs on a serial port, behind any pyserial URL, or dialling in over TCP."""

import time
from functools import lru_cache
from typing import Any

from pydantic import Field

from gridbench.core.blocks import GPS_UNLOCKED
from gridbench.core.clock import SECOND_NS, to_ns
from gridbench.core.labels import ABSENT
from gridbench.core.settings import Offset, Rate, Settings
from gridbench.core.streams import MAX_STREAMS, Group
from gridbench.ingest.clients import listener
from gridbench.ingest.clients.serial_port import SerialPort
from gridbench.ingest.inbox import Inbox, Reading, Rejected
from gridbench.ingest.source import LinkFailed, Source, StampedTruth
from gridbench.wire import fdr
from gridbench.wire.frames import Garbage, Padding

REDIAL_AFTER_S = 5.0  # and three periods of silence


class UnitSettings(Settings):
    """What an FDR's frames do not say about it."""

    rate_hz: Rate = 10.0
    """How many samples each unit sends in a second."""
    nominal_hz: float | None = Field(None, gt=0)
    """Without it, any frequency that a 50 or 60 Hz grid could have is plausible."""
    time_offset_s: Offset = Field(0.0, alias="time_offset")
    """Added to the device's stamps. F-NET units are reported to run 11 s behind."""


class FdrSettings(UnitSettings):
    baud: int = Field(57600, gt=0)
    """The speed of a serial line."""


class UnitSource(Source):
    """A source whose streams are units that name themselves in each frame."""

    def __init__(self, inbox: Inbox, settings: UnitSettings, group: Group, truth: StampedTruth | None) -> None:
        super().__init__(group.source, inbox)
        self.group = group
        self.groups = [self.group]
        self.offset_ns = to_ns(settings.time_offset_s)
        self.is_catching_up = False  # what comes now may have waited while the bench was away
        self._truth = truth
        self._width = len(group.channels)
        self._stream_of = lru_cache(maxsize=MAX_STREAMS)(lambda unit: f"{self.name}/{unit}")
        self._unlocked: set[int] = set()  # the units whose last report, sent once a minute, was of no satellite

    def decoder(self) -> fdr.FdrDecoder:
        return fdr.FdrDecoder(self.group.rate_hz, wraps_angle=self.group.channel_names == fdr.CHANNEL_NAMES)

    def put_frame(self, frame: fdr.FdrFrame, raw: Any) -> None:
        unit, time_ns, values, satellites, _ = frame
        if satellites == 0:
            self._unlocked.add(unit)
        elif satellites:
            self._unlocked.discard(unit)
        flag = GPS_UNLOCKED if unit in self._unlocked else ""
        self.put(unit, time_ns, values[: self._width], raw, flag)

    def put(self, unit: str | int, time_ns: int | None, values: tuple[float, ...], raw: Any, flag: str = "") -> None:
        device_ns = None if time_ns is None else time_ns + self.offset_ns
        label, age_s = self._truth(device_ns) if self._truth and device_ns else (ABSENT, 0.0)
        stream = self._stream_of(unit)
        self.inbox.put(Reading(self.group, stream, values, device_ns, label, age_s, flag, raw, self.is_catching_up))


class FdrConnection:
    """One stream of F-NET bytes."""

    def __init__(self, source: UnitSource) -> None:
        self._source = source
        self._decoder = source.decoder()

    def feed(self, data: bytes) -> bool:
        """Whether it completed a valid frame."""
        has_frame = False
        for piece in self._decoder.feed(data):
            if isinstance(piece, fdr.FdrFrame):
                self._source.put_frame(piece, piece.raw)
                has_frame = True
            else:
                self._reject(piece)
        return has_frame

    def finish(self) -> None:
        for piece in self._decoder.finish():
            self._reject(piece)

    def _reject(self, piece: Garbage | Padding) -> None:
        source = self._source
        source.inbox.put(Rejected(source.name, piece.reason if isinstance(piece, Garbage) else "", piece.raw))


class FdrSource(UnitSource):
    def __init__(self, inbox: Inbox, settings: FdrSettings, group: Group, truth: StampedTruth | None) -> None:
        super().__init__(inbox, settings, group, truth)
        self._baud = settings.baud
        self._period_s = group.arrival_period_ns / SECOND_NS
        self._was_silent = False

    def session(self, url: str) -> None:
        if url.startswith("listen://"):
            listener.listen(self, url, lambda: FdrConnection(self), self._period_s)
            return
        connection = FdrConnection(self)
        with SerialPort(url, self._baud) as port:
            try:
                self._read(port, connection, url)
            finally:
                connection.finish()

    def _read(self, port: SerialPort, connection: FdrConnection, url: str) -> None:
        def read(wait: bool = False) -> int:
            data = port.read(wait)
            connection.feed(data)
            return len(data)

        heard_s = time.monotonic()
        while not self.stopping.is_set():
            if not self.up.is_set() and not self._was_silent:  # one silence is one outage, however often it is dialled
                self.came_up(f"reading {url}")
            if read(wait=True):
                heard_s, self._was_silent = time.monotonic(), False
            elif port.is_remote and time.monotonic() - heard_s > REDIAL_AFTER_S + 3 * self._period_s:
                self._was_silent = True  # a peer that has lost its power or its cable never closes the connection
                raise LinkFailed("no_data", f"{url}: it is connected but sends nothing, so it is dialled again")
        self.read_the_rest(read)
