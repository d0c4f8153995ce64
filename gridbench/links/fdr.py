"""`kind: fdr`"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import ClassVar

import numpy as np
from pydantic import field_validator

from gridbench.attack_injector.proxies.frames import FdrProxy
from gridbench.attack_injector.proxies.onward import open_onward
from gridbench.ingest.clients import listener, serial_port
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.sources.fdr import FdrConnection, FdrSettings, FdrSource
from gridbench.links.link import Link, LinkSettings
from gridbench.links.modbus import checkups
from gridbench.settings import split_url
from gridbench.sim.outlet_device import OutletDevice
from gridbench.sim.plants.outlet.description import OutletEmulation, OutletLink
from gridbench.sim.servers.ports import local_port
from gridbench.wire import fdr


class FdrLinkSettings(LinkSettings, FdrSettings):
    if_silent: ClassVar[str] = "check its power and cable, and where it is set to dial"
    emulate: OutletEmulation | None = None
    proxy: str | None = None
    """Where the attacked frames go on to: listen://HOST:PORT, a serial port, or socket://HOST:PORT."""

    @field_validator("url", "proxy")
    @classmethod
    def _can_open(cls, url: str | None) -> str | None:
        if url and url.startswith("listen://"):
            split_url(url, listener.SCHEMES)
        elif url:
            serial_port.check_url(url)
        return url

    def check_up(self, working: bool) -> Iterable[str]:
        return () if working or "://" in str(self.url) else checkups.find_fdr_baud(str(self.url), self.baud)

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> Link:
        return FdrLink(name, inbox, rng, self)


def send_frames(device: OutletDevice, write: Callable[[bytes], None], offset_ns: int = 0) -> None:
    """Have a device speak F-NET, with its stamps `offset_ns` behind true time."""
    device.send = lambda stamp_ns, readings: write(
        b"".join(fdr.encode(unit, stamp_ns - offset_ns, values, device.rate_hz) for unit, values in readings)
    )


class FdrLink(OutletLink):
    source: FdrSource

    def __init__(self, name: str, inbox: Inbox, rng: np.random.Generator, settings: FdrLinkSettings) -> None:
        self._settings = settings
        self.source = FdrSource(name, inbox, settings)
        if settings.emulate:
            device = settings.emulate.device(rng, settings.rate_hz, settings.nominal_hz)
            self.emulate(device, self.source.group)
            self.source.truth = device.truth

    def wire_directly(self) -> None:
        assert self.device is not None
        send_frames(self.device, FdrConnection(self.source).feed, self.source.offset_ns)

    def open(self, services: ExitStack) -> str:
        if self._settings.proxy:
            onward = open_onward(self._settings.proxy, self._settings.baud, self.source)
            services.callback(onward.close)
            self.proxy = FdrProxy(self.source, onward.write)
        if self.device is None:
            return str(self._settings.url)
        port = local_port()
        services.callback(port.close)
        send_frames(self.device, port.write, self.source.offset_ns)
        return port.url
