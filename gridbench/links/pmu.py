"""`kind: pmu`"""

from contextlib import ExitStack

import numpy as np
from pydantic import field_validator

from gridbench.ingest.inbox import Inbox
from gridbench.ingest.sources.pmu import SCHEMES, PmuSettings, PmuSource
from gridbench.links.link import Link, LinkSettings
from gridbench.settings import split_url
from gridbench.sim.devices.pmu import EmulatedPmu, TcpPmuServer
from gridbench.sim.plants.outlet.description import OutletEmulation, OutletLink
from gridbench.wire.synchrophasors import Configuration

RATE_HZ = 30.0


class PmuLinkSettings(LinkSettings, PmuSettings):
    emulate: OutletEmulation | None = None

    @field_validator("url")
    @classmethod
    def _can_open(cls, url: str | None) -> str | None:
        return url and split_url(url, SCHEMES).geturl()

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> Link:
        return PmuLink(name, inbox, rng, self)


class PmuLink(OutletLink):
    source: PmuSource

    def __init__(self, name: str, inbox: Inbox, rng: np.random.Generator, settings: PmuLinkSettings) -> None:
        self._url = settings.url
        self.source = PmuSource(name, inbox, settings)
        if settings.emulate:
            device = settings.emulate.device(rng, RATE_HZ)
            self._pmu = EmulatedPmu(device, settings.idcode)
            first = Configuration.decode(self._pmu.configuration()[14:-2]).pmus[0]
            self.source.groups = [self.source.group_for(first, device.rate_hz)]
            self.emulate(device, self.source.groups[0])
            self.source.truth = device.truth

    def wire_directly(self) -> None:
        self.source.receive(self._pmu.configuration())
        self._pmu.listeners[None] = self.source.receive

    def open(self, services: ExitStack) -> str:
        if self.device is None:
            return str(self._url)
        server = TcpPmuServer(self._pmu)
        services.callback(server.close)
        return server.url
