"""FDRs on a serial port, behind any pyserial URL, or dialling in over TCP."""

from typing import Any

from pydantic import Field

from gridbench.clock import to_ns
from gridbench.ingest.clients import listener
from gridbench.ingest.clients.serial_port import SerialPort
from gridbench.ingest.inbox import Inbox, Reading, Rejected
from gridbench.ingest.source import Source, StampedTruth
from gridbench.settings import Offset, Rate, Settings
from gridbench.streams import ABSENT, Group
from gridbench.wire import fdr
from gridbench.wire.frames import Garbage, Padding


class UnitSettings(Settings):
    """What an FDR's frames do not say about it."""

    rate_hz: Rate = 10.0
    nominal_hz: float | None = Field(None, gt=0)
    """Without it, any frequency that a 50 or 60 Hz grid could have is plausible."""
    time_offset_s: Offset = Field(0.0, alias="time_offset")
    """Added to the device's stamps. F-NET units are reported to run 11 s behind."""


class FdrSettings(UnitSettings):
    baud: int = Field(57600, gt=0)


class UnitSource(Source):
    """A source whose streams are units that name themselves in each frame."""

    def __init__(self, inbox: Inbox, settings: UnitSettings, group: Group, truth: StampedTruth | None) -> None:
        super().__init__(group.source, inbox)
        self.group = group
        self.groups = [self.group]
        self.offset_ns = to_ns(settings.time_offset_s)
        self._truth = truth

    def decoder(self) -> fdr.Decoder:
        return fdr.Decoder(self.group.rate_hz, wraps_angle=self.group.channel_names == fdr.CHANNEL_NAMES)

    def put_frame(self, frame: fdr.Frame, raw: Any) -> None:
        flag = "gps_unlocked" if frame.satellites == 0 else ""
        self.put(str(frame.unit), frame.time_ns, frame.values[: len(self.group.channels)], raw, flag)

    def put(self, unit: str, time_ns: int | None, values: tuple[float, ...], raw: Any, flag: str = "") -> None:
        device_ns = None if time_ns is None else time_ns + self.offset_ns
        label, age_s = self._truth(device_ns) if self._truth and device_ns else (ABSENT, 0.0)
        self.inbox.put(Reading(self.group, f"{self.name}/{unit}", values, device_ns, label, age_s, flag, raw))


class FdrConnection:
    """One stream of F-NET bytes."""

    def __init__(self, source: UnitSource) -> None:
        self._source = source
        self._decoder = source.decoder()

    def feed(self, data: bytes) -> None:
        for piece in self._decoder.feed(data):
            self._deliver(piece)

    def finish(self) -> None:
        for piece in self._decoder.finish():
            self._deliver(piece)

    def _deliver(self, piece: fdr.Frame | Garbage | Padding) -> None:
        source = self._source
        if isinstance(piece, fdr.Frame):
            source.put_frame(piece, piece.raw)
        else:
            source.inbox.put(Rejected(source.name, piece.reason if isinstance(piece, Garbage) else "", piece.raw))


class FdrSource(UnitSource):
    def __init__(self, inbox: Inbox, settings: FdrSettings, group: Group, truth: StampedTruth | None) -> None:
        super().__init__(inbox, settings, group, truth)
        self._baud = settings.baud

    def session(self, url: str) -> None:
        if url.startswith("listen://"):
            listener.listen(self, url, lambda: FdrConnection(self))
            return
        connection = FdrConnection(self)
        with SerialPort(url, self._baud) as port:
            self.came_up(f"reading {url}")
            try:
                while not self.stopping.is_set():
                    connection.feed(port.read())
            finally:
                connection.finish()
