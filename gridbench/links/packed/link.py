"""Structs from a real-time simulator, and the writes that move its plant."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from gridbench.attack_injector.proxies.packed import UNKNOWN_BYTES, PackedProxy
from gridbench.core.settings import Document, File, Offset, split_url, wrong
from gridbench.core.streams import Group
from gridbench.ingest.clients.packed_sockets import SCHEMES, SEND_SCHEMES
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.sources.packed import PackedSource
from gridbench.ingest.writes import PendingCommand
from gridbench.links.link import LOOPBACK, Link, LinkSettings, Writable, device_for_a_map, writable_actuators
from gridbench.links.packed.checkups import check_struct_map
from gridbench.links.ports import LocalPort, local_ports
from gridbench.sim.devices.device import Device
from gridbench.sim.devices.packed import EmulatedSimulator
from gridbench.sim.servers.packed import open_port
from gridbench.wire.packed import StructMap

YEAR_S = 365 * 86400


class PackedLinkSettings(LinkSettings):
    if_silent: ClassVar[str] = "check that the simulation runs, and the address and port to which it sends"
    map: File | None = None
    """A YAML file that says where each field of the struct lies."""
    writable: bool = False
    """Allows the bench to send the struct under the map's `send`."""
    send_url: str | None = None
    """With listen+udp, the udp://HOST:PORT at which the simulator takes that struct."""
    proxy: str | None = None
    """Where the attacked structs go on to, in any of the forms of `url`."""
    time_offset_s: Offset = Field(0.0, alias="time_offset")
    """Added to the simulator's stamps."""

    @field_validator("url", "proxy")
    @classmethod
    def _can_open(cls, url: str | None) -> str | None:
        return None if url is None else split_url(url, SCHEMES).geturl()

    @field_validator("send_url")
    @classmethod
    def _can_send(cls, url: str | None) -> str | None:
        return None if url is None else split_url(url, SEND_SCHEMES).geturl()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.emulate and not self.map:
            raise ValueError("needs `map`, a YAML file that says where each field of the struct lies")
        listens_on_udp = str(self.url).startswith("listen+udp://")
        if self.send_url and not listens_on_udp:
            raise wrong("send_url", "goes with listen+udp; any other link sends back the way that it reads")
        if self.writable and listens_on_udp and not self.send_url:
            raise wrong("writable", "needs `send_url`, the udp://HOST:PORT at which the simulator takes its inputs")
        if self.proxy and self.url and self.proxy.removeprefix("listen+") == self.url.removeprefix("listen+"):
            raise wrong("proxy", "the proxy needs another address than the source's own")
        return self

    @cached_property
    def struct_map(self) -> StructMap | None:
        return Document.read(self.map).parse(StructMap) if self.map else None

    @property
    def local_ports(self) -> list[LocalPort]:
        return local_ports(self.url, self.proxy)

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> "PackedLink":
        return PackedLink(name, inbox, rng, self)

    def for_doctor(self) -> Self:
        return self.model_copy(update={"proxy": None})

    def check_up(self, working: bool) -> Iterable[str]:
        assert self.struct_map is not None
        return check_struct_map(str(self.url), self.struct_map)

    def explain_lag(self, lag_s: float) -> str | None:
        if lag_s > YEAR_S:
            return "if it counts from the start of the simulation, add `time_since: start` to the map"
        return None


class PackedLink(Link):
    source: PackedSource

    def __init__(self, name: str, inbox: Inbox, rng: np.random.Generator, settings: PackedLinkSettings) -> None:
        self._settings = settings
        layout, device = settings.struct_map, None
        if settings.emulate:
            if layout is None:
                device = Device(settings.emulate, rng)
            else:
                device = device_for_a_map(
                    settings.emulate, list(layout.readings), layout.rate_hz, layout.nominal_hz, rng
                )
            self._emulator = EmulatedSimulator(device, layout)
            layout = self._emulator.map
        assert layout is not None
        group = Group(name, layout.channels(), layout.rate_hz, layout.nominal_hz, [name])
        source = PackedSource(inbox, group, layout, settings.time_offset_s, settings.send_url)
        if device:
            group.speed, group.measures_the_grid = device.speed, device.plant.measures_the_grid
            source.emitted = self._emulator.emitted
        super().__init__(source, device, rng)

    @property
    def writable(self) -> Writable:
        if self.device:
            return writable_actuators(self.device, self._settings.writable)
        points = self.source.map.send.points if self.source.map.send else {}
        checks = {name: field.check_fits for name, field in points.items()}
        return Writable(self._settings.writable, checks, "its map has no `send`")

    def write(self, point: str, value: float, command: PendingCommand) -> None:
        self.source.send({point: value}, command)

    def wire_directly(self) -> None:
        self._emulator.write = self.source.receive
        self.close_control_loop()

    def open(self, services: ExitStack) -> str:
        settings = self._settings
        if settings.proxy:
            proxy = PackedProxy(self.source, settings.proxy, settings.writable or self.device is not None)
            services.callback(proxy.port.close)
            self.proxies.append(proxy)
        return self.serve(services, f"listen+tcp://{LOOPBACK}:0") if self.device else str(settings.url)

    def serve(self, services: ExitStack, url: str) -> str:
        """Have the emulated simulator send by this URL, and return the one by which a source reads it."""
        back = self.source.map.send
        port = open_port(url, back.size if back else UNKNOWN_BYTES, self._emulator.obey)
        services.callback(port.close)
        self._emulator.write = port.write
        self.close_control_loop()
        return port.url
