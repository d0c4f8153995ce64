"""FDRs on a serial port, behind any pyserial URL, or dialling in over TCP."""

from collections.abc import Callable
from typing import Any

from pydantic import Field

from gridbench.clock import to_ns
from gridbench.ingest.clients import listener
from gridbench.ingest.clients.serial_port import SerialPort
from gridbench.ingest.inbox import Inbox, Reading, Rejected
from gridbench.ingest.source import Source
from gridbench.settings import Offset, Rate, Settings
from gridbench.streams import ABSENT, Channel, Group
from gridbench.wire import fdr
from gridbench.wire.frames import Garbage, Padding

TruthLookup = Callable[[str, int], tuple[str, float]]  # (unit, device time) to (label, its age in seconds)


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

    def __init__(self, name: str, inbox: Inbox, settings: UnitSettings, channels: tuple[Channel, ...]) -> None:
        super().__init__(name, inbox)
        self.group = Group(name, channels, settings.rate_hz, settings.nominal_hz)
        self.groups = [self.group]
        self.offset_ns = to_ns(settings.time_offset_s)
        self.truth: TruthLookup | None = None

    def put(self, unit: str, time_ns: int | None, values: tuple[float, ...], raw: Any, flag: str = "") -> None:
        device_ns = None if time_ns is None else time_ns + self.offset_ns
        label, age_s = self.truth(unit, device_ns) if self.truth and device_ns else (ABSENT, 0.0)
        self.inbox.put(Reading(self.group, f"{self.name}/{unit}", values, device_ns, label, age_s, flag, raw))


class FdrConnection:
    """One stream of F-NET bytes."""

    def __init__(self, source: UnitSource) -> None:
        self._source = source
        self._decoder = fdr.Decoder(source.group.rate_hz)

    def feed(self, data: bytes) -> None:
        for piece in self._decoder.feed(data):
            self._deliver(piece)

    def finish(self) -> None:
        for piece in self._decoder.finish():
            self._deliver(piece)

    def _deliver(self, piece: fdr.Frame | Garbage | Padding) -> None:
        source = self._source
        if isinstance(piece, fdr.Frame):
            flag = "gps_unlocked" if piece.satellites == 0 else ""
            source.put(str(piece.unit), piece.time_ns, piece.values, piece.raw, flag)
        else:
            source.inbox.put(Rejected(source.name, piece.reason if isinstance(piece, Garbage) else "", piece.raw))


class FdrSource(UnitSource):
    def __init__(self, name: str, inbox: Inbox, settings: FdrSettings) -> None:
        super().__init__(name, inbox, settings, fdr.CHANNELS)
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
