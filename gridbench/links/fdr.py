"""`kind: fdr`"""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from pydantic import field_validator

from gridbench.attack_injector.proxies.frames import FdrProxy
from gridbench.attack_injector.proxies.onward import open_onward
from gridbench.core.errors import BadInput
from gridbench.core.settings import split_url
from gridbench.core.streams import Channel, Group
from gridbench.ingest.clients import listener, serial_port
from gridbench.ingest.clients.serial_port import USUAL_BAUDS, SerialPort
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.source import LinkFailed
from gridbench.ingest.sources.fdr import FdrConnection, FdrSettings, FdrSource
from gridbench.links.link import LOOPBACK, Link, LinkSettings, UnitIds
from gridbench.links.ports import LocalPort, local_ports
from gridbench.sim.devices.device import Device
from gridbench.sim.plants.simulation import Sample
from gridbench.sim.servers.ports import TcpPort, local_port
from gridbench.wire import fdr

FNET_LAG_S = 11
TRY_S = 0.5


class FdrLinkSettings(LinkSettings, FdrSettings):
    if_silent: ClassVar[str] = "check its power and cable, and where it is set to dial"
    native_channels = fdr.CHANNEL_NAMES
    instrument = "mains"
    library = "pyserial"
    proxy: str | None = None
    """Where the attacked frames go on to: listen://HOST:PORT, a serial port, or socket://HOST:PORT."""
    streams: UnitIds = ()
    """The IDs of the units that are expected. One that sends nothing is silent, and others are still taken."""

    @field_validator("url", "proxy")
    @classmethod
    def _can_open(cls, url: str | None) -> str | None:
        if url and url.startswith("listen://"):
            split_url(url, listener.SCHEMES)
        elif url:
            serial_port.check_url(url)
        return url

    @property
    def expected_units(self) -> UnitIds:
        return self.streams

    @property
    def local_ports(self) -> list[LocalPort]:
        return local_ports(self.url, self.proxy)

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> "FdrLink":
        return FdrLink(name, inbox, rng, self)

    def for_doctor(self) -> Self:
        return self.model_copy(update={"proxy": None})

    def check_up(self, working: bool) -> Iterable[str]:
        return () if working or "://" in str(self.url) else _find_baud(str(self.url), self.baud)

    def explain_lag(self, lag_s: float) -> str | None:
        return explain_fnet_lag(lag_s)


class FdrLink(Link):
    source: FdrSource
    can_send_twice = True

    def __init__(self, name: str, inbox: Inbox, rng: np.random.Generator, settings: FdrLinkSettings) -> None:
        self._settings = settings
        device = Device(settings.emulate, rng, settings.rate_hz, settings.nominal_hz) if settings.emulate else None
        if device:
            group = device.group(name, in_frames(device.channels), settings.nominal_hz, has_gps=True)
        else:
            group = Group(
                name, fdr.CHANNELS, settings.rate_hz, settings.nominal_hz, measures_the_grid=True, has_gps=True
            )
        super().__init__(FdrSource(inbox, settings, group, device.truth_of if device else None), device, rng)

    def wire_directly(self) -> None:
        self._send_by(FdrConnection(self.source).feed)
        self.close_control_loop()

    def open(self, services: ExitStack) -> str:
        if self._settings.proxy:
            onward = open_onward(self._settings.proxy, self._settings.baud, self.source)
            services.callback(onward.close)
            self.proxies.append(FdrProxy(self.source, onward))
        return self.serve(services) if self.device else str(self._settings.url)

    def serve(self, services: ExitStack, host: str = LOOPBACK, port: int | None = None) -> str:
        """Put the emulated device on a TCP port, or without one on a pty. Returns its URL."""
        line = local_port() if port is None else TcpPort(host, port)
        services.callback(line.close)
        self._send_by(line.write)
        self.close_control_loop()
        return line.url

    def _send_by(self, write: Callable[[bytes], object]) -> None:
        device = self.device
        assert device is not None

        def send(stamp_ns: int, sample: Sample) -> None:
            own_ns = stamp_ns - self.source.offset_ns
            readings = zip(device.units, sample.values.tolist(), strict=True)
            write(b"".join(fdr.encode(unit, own_ns, values, device.rate_hz) for unit, values in readings))

        device.send = send


def in_frames(channels: tuple[Channel, ...]) -> tuple[Channel, ...]:
    """A plant's channels, as F-NET frames carry them."""
    if len(channels) > len(fdr.CHANNELS):
        example = ", ".join(channel.name for channel in channels[:3])
        raise BadInput(
            f"an F-NET frame has room for three channels, and this plant has {len(channels)}; "
            f"choose among them, as in `emulate: {{channels: [{example}]}}`"
        )
    return tuple(replace(fdr.CHANNELS[0], name=channel.name, unit=channel.unit) for channel in channels)


def explain_fnet_lag(lag_s: float) -> str | None:
    return f"F-NET units do that, so add `time_offset: {FNET_LAG_S}s`" if abs(lag_s - FNET_LAG_S) < 1 else None


def _find_baud(url: str, baud: int) -> Iterator[str]:
    for other in USUAL_BAUDS:
        if other != baud and _hears_frames(url, other):
            yield f"it sends valid frames at {other} baud; set `baud: {other}`"
            return
    yield "no other usual baud rate gives F-NET frames; `keep_raw: true` saves what it sends"


def _hears_frames(url: str, baud: int) -> bool:
    decoder = fdr.FdrDecoder()
    deadline_s = time.monotonic() + TRY_S
    with contextlib.suppress(LinkFailed), SerialPort(url, baud) as port:
        while time.monotonic() < deadline_s:
            if any(isinstance(piece, fdr.FdrFrame) for piece in decoder.feed(port.read())):
                return True
    return False
