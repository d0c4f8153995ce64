"""`kind: pmu`"""

from contextlib import ExitStack
from typing import Self

import numpy as np
from pydantic import field_validator

from gridbench.ingest.inbox import Inbox
from gridbench.ingest.sources.pmu import SCHEMES, PmuSettings, PmuSource
from gridbench.links.link import LOOPBACK, Link, LinkSettings
from gridbench.settings import split_url
from gridbench.sim.devices.device import Device
from gridbench.sim.devices.pmu import EmulatedPmu
from gridbench.sim.servers.pmu import TcpPmuServer, UdpPmuServer

RATE_HZ = 30.0


class PmuLinkSettings(LinkSettings, PmuSettings):
    native_channels = ("frequency", "voltage", "angle")

    @field_validator("url")
    @classmethod
    def _can_open(cls, url: str | None) -> str | None:
        return url and split_url(url, SCHEMES).geturl()

    def for_doctor(self) -> Self:
        return self.without_data_off()

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> "PmuLink":
        return PmuLink(name, inbox, rng, self)


class PmuLink(Link):
    source: PmuSource

    def __init__(self, name: str, inbox: Inbox, rng: np.random.Generator, settings: PmuLinkSettings) -> None:
        self._url = settings.url
        if settings.emulate is None:
            super().__init__(PmuSource(name, inbox, settings, None, None), None, rng)
            return
        device = Device(settings.emulate, rng, RATE_HZ)
        self._pmu = EmulatedPmu(device, settings.idcode)
        group = device.group(name, self._pmu.channels, self._pmu.nominal_hz)
        super().__init__(PmuSource(name, inbox, settings, group, device.truth_of), device, rng)

    def wire_directly(self) -> None:
        self.source.receive(self._pmu.configuration())
        self._pmu.listeners[None] = self.source.receive
        self.close_control_loop()

    def open(self, services: ExitStack) -> str:
        return self.serve(services) if self.device else str(self._url)

    def serve(self, services: ExitStack, host: str = LOOPBACK, port: int = 0, udp: bool = False) -> str:
        """Put the emulated device on a port, and return its URL."""
        server = UdpPmuServer(self._pmu, host, port) if udp else TcpPmuServer(self._pmu, host, port)
        services.callback(server.close)
        self.close_control_loop()
        return server.url
