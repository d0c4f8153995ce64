"""`kind: modbus`"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from pydantic import ValidationInfo, field_validator, model_validator

from gridbench.attack_injector.attacks.actuator import Actuator, LiveWriter, Writer
from gridbench.attack_injector.proxies.control_loop import VirtualLoop
from gridbench.attack_injector.proxies.modbus import ModbusProxy
from gridbench.errors import unknown
from gridbench.ingest.clients import serial_port
from gridbench.ingest.clients.modbus_client import SCHEMES, ModbusSettings
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.sources.modbus import ModbusSource
from gridbench.links.link import Link, LinkSettings
from gridbench.links.modbus import checkups
from gridbench.settings import Document, address_of, split_url, wrong
from gridbench.sim.devices.modbus import ModbusDevice
from gridbench.sim.devices.modbus_plc import Plc
from gridbench.sim.plants.registry import PlantEmulation
from gridbench.sim.servers.modbus import ModbusServer
from gridbench.steps import Event
from gridbench.wire import commands
from gridbench.wire.maps import MAPS
from gridbench.wire.registers import RegisterMap


class ModbusLinkSettings(LinkSettings, ModbusSettings):
    if_silent: ClassVar[str] = "its `sequence` counter does not move"
    emulate: PlantEmulation | None = None
    map: str | None = None
    """A built-in register map, or a YAML file that holds one."""
    writable: bool = False
    """Allows the bench to write to a device that it does not emulate."""
    proxy: str | None = None
    """tcp://HOST:PORT, at which other clients get the device with its attacked values."""

    @field_validator("proxy")
    @classmethod
    def _can_listen(cls, url: str | None) -> str | None:
        return url and split_url(url, {"tcp": None, "listen": None}).geturl()

    @field_validator("url")
    @classmethod
    def _can_open(cls, url: str | None) -> str | None:
        if url and url.startswith("tcp://"):
            split_url(url, SCHEMES)
        elif url:
            serial_port.check_url(url)
        return url

    @field_validator("map")
    @classmethod
    def _found(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name is None or name in MAPS:
            return name
        path = Path((info.context or {}).get("folder", "."), Path(name).expanduser())
        if not path.is_file():
            raise ValueError(f"there is no file {path}, and {unknown('built-in map', name, MAPS)}")
        return str(path.resolve())

    @model_validator(mode="after")
    def _has_map(self) -> Self:
        if self.emulate and self.map not in (None, self.emulate.plant):
            raise wrong("map", f"the emulated plant serves the map `{self.emulate.plant}`")
        if self.proxy and self.url and not self.url.startswith("tcp://"):
            raise wrong("proxy", "the proxy is for Modbus TCP, not RTU")
        if not self.emulate and not self.map:
            raise ValueError(f"needs `map`: a YAML register map, or one of {', '.join(MAPS)}")
        return self

    @cached_property
    def register_map(self) -> RegisterMap:
        name = self.emulate.plant if self.emulate else str(self.map)
        return MAPS[name] if name in MAPS else Document.read(Path(name)).parse(RegisterMap)

    def check_up(self, working: bool) -> Iterator[str]:
        url = str(self.url)
        if not working and "://" not in url:
            yield from checkups.find_modbus_baud(url, self, self.register_map)
        yield from checkups.check_register_map(url, self, self.register_map)

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> Link:
        return ModbusLink(name, inbox, rng, self)


class ModbusLink(Link):
    source: ModbusSource
    device: ModbusDevice | None = None

    def __init__(self, name: str, inbox: Inbox, rng: np.random.Generator, settings: ModbusLinkSettings) -> None:
        self._settings, self._rng, self._direct = settings, rng, False
        self.closed_loop = bool(settings.emulate and settings.emulate.controlled)
        self.actuators = settings.register_map.actuators if settings.emulate or settings.writable else ()
        self.source = ModbusSource(name, inbox, settings, settings.register_map)
        if settings.emulate:
            self.device = settings.emulate.device(rng)
            self.plant = settings.emulate.plant
        elif settings.writable and settings.register_map.commands is not None:
            self.plant = settings.map if settings.map in MAPS else "ninebus"

    def wire_directly(self) -> None:
        assert self.device is not None
        self.device.send, self._direct = self.source.receive, True
        if self.actuators:
            self.proxy = self._loop = VirtualLoop(self.device, self.source.name, self._rng, self.closed_loop)

    def open(self, services: ExitStack) -> str:
        settings = self._settings
        url = str(self._settings.url)
        if self.device:
            server = ModbusServer(self.device)
            services.callback(server.close)
            url = server.url
        if settings.proxy or self.closed_loop:
            listen = address_of(settings.proxy, {"tcp": None, "listen": None}) if settings.proxy else ("127.0.0.1", 0)
            writable = settings.writable or self.device is not None
            self.proxy = ModbusProxy(self.source, settings, listen, address_of(url, SCHEMES), writable)
            services.callback(self.proxy.close)
            if self.closed_loop:  # behind the proxy, so that falsified readings reach it
                (plc := Plc(f"{self.source.name} controller", self.source.inbox)).start(self.proxy.url)
                services.callback(plc.stop)
        self._url, self._services = url, services
        return url

    def actuate(self, attack: Actuator, start_ns: int, end_ns: Callable[[], int], rng: np.random.Generator) -> None:
        points = [self.source.map.actuators[target.rpartition(".")[2]] for target in attack.target]
        writer = Writer(attack, [point.as_write(attack.value) for point in points], start_ns, end_ns, rng)
        if self._direct:
            self._loop.writers.append(writer)
        else:
            (client := LiveWriter(f"{self.source.name} attacker", self.source.inbox, self._settings, writer)).start(
                self._url
            )
            self._services.callback(client.stop)

    def command(self, event: Event, start_ns: int) -> None:
        address = self.source.map.commands or 0
        words = commands.encode(event, start_ns if self.device else start_ns - self.source.lag_ns)
        if self._direct and self.device:
            self.device.write(address, words)
        else:
            self.source.write(lambda client: client.write(address, words))
