"""`kind: pmu`"""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from gridbench.attack_injector.proxies.pmu import PmuProxy
from gridbench.core.errors import BadInput
from gridbench.core.settings import address_of, split_url, wrong
from gridbench.core.streams import Group
from gridbench.ingest.clients.pmu_sockets import DATA_SCHEMES, SCHEMES
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.sources.pmu import PmuSettings, PmuSource
from gridbench.links.link import LOOPBACK, Link, LinkSettings, UnitIds
from gridbench.links.ports import LocalPort, local_ports
from gridbench.sim.devices.device import Device
from gridbench.sim.devices.pmu import EmulatedPmu
from gridbench.sim.servers.pmu import TcpPmuServer, UdpPmuServer

RATE_HZ, RATE_ON_50_HZ, MAX_RATE_HZ = 30, 25, 60
PROXY_SCHEMES = {"tcp": None, "listen": None}


class PmuLinkSettings(LinkSettings, PmuSettings):
    native_channels = ("frequency", "voltage", "angle")
    instrument = "bus"
    rate_hz: int | None = Field(None, ge=1, le=MAX_RATE_HZ)
    """Frames a second of an emulated PMU: 30 by default, and 25 on a 50 Hz grid."""
    proxy: str | None = None
    """tcp://HOST:PORT, at which concentrators get the stream with its attacked values."""
    streams: UnitIds = ()
    """The ID codes of the PMUs that are expected. One that sends nothing is silent, and others are still taken."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.rate_hz and not self.emulate:
            raise wrong("rate_hz", "a real PMU gives its own rate; this setting is for `emulate`")
        if self.data_url and not str(self.url).startswith(("tcp://", "udp://")):
            raise wrong("data_url", "goes with a `url` at which the PMU takes its commands")
        return self

    @field_validator("url")
    @classmethod
    def _can_open(cls, url: str | None) -> str | None:
        return url and split_url(url, SCHEMES).geturl()

    @field_validator("data_url")
    @classmethod
    def _can_listen(cls, url: str | None) -> str | None:
        return url and split_url(url, DATA_SCHEMES).geturl()

    @field_validator("proxy")
    @classmethod
    def _can_serve(cls, url: str | None) -> str | None:
        return url and split_url(url, PROXY_SCHEMES).geturl()

    def for_doctor(self) -> Self:
        return self.model_copy(update={"proxy": None}).without_data_off()

    @property
    def expected_units(self) -> UnitIds:
        return self.streams

    @property
    def local_ports(self) -> list[LocalPort]:
        return local_ports(self.url, self.data_url, served=self.proxy)

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> "PmuLink":
        return PmuLink(name, inbox, rng, self)


class PmuLink(Link):
    source: PmuSource

    def __init__(self, name: str, inbox: Inbox, rng: np.random.Generator, settings: PmuLinkSettings) -> None:
        self._settings = settings
        if settings.emulate is None:
            super().__init__(PmuSource(name, inbox, settings, (), None), None, rng)
            return
        plant = settings.emulate.description
        device = Device(
            settings.emulate, rng, settings.rate_hz or (RATE_ON_50_HZ if plant.nominal_hz == 50 else RATE_HZ)
        )
        if settings.rate_hz not in (None, device.rate_hz):
            raise BadInput(f"`rate_hz` cannot be set here: {plant.name} is sampled at {device.rate_hz:g} Hz")
        self._pmu = EmulatedPmu(device, settings.idcode)
        super().__init__(PmuSource(name, inbox, settings, self._groups(name, device), device.truth_of), device, rng)

    def _groups(self, source: str, device: Device) -> list[Group]:
        """As with real PMUs, those that have the same channels share a group."""
        whole = device.group(source, (), self._pmu.nominal_hz, has_gps=True)
        streams = defaultdict(list)
        for stream, channels in zip(whole.streams, self._pmu.channels_of_units, strict=True):
            streams[channels].append(stream)
        return [replace(whole, channels=channels, streams=own) for channels, own in streams.items()]

    def wire_directly(self) -> None:
        self.source.receive(self._pmu.configuration())
        self._pmu.listeners[None] = self.source.receive
        self.close_control_loop()

    def open(self, services: ExitStack) -> str:
        if self._settings.proxy:
            proxy = PmuProxy(self.source, address_of(self._settings.proxy, PROXY_SCHEMES))
            services.callback(proxy.close)
            self.proxies.append(proxy)
        return self.serve(services) if self.device else str(self._settings.url)

    def serve(self, services: ExitStack, host: str = LOOPBACK, port: int = 0, udp: bool = False) -> str:
        """Put the emulated device on a port, and return its URL."""
        server = UdpPmuServer(self._pmu, host, port) if udp else TcpPmuServer(self._pmu, host, port)
        services.callback(server.close)
        self.close_control_loop()
        return server.url
