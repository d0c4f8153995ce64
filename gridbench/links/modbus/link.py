"""Readings from a Modbus device, and the writes that move its plant."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import ValidationInfo, field_validator, model_validator

from gridbench.attack_injector.attacks.actuator import Writer
from gridbench.attack_injector.proxies.modbus import ClientRights, ModbusProxy
from gridbench.attack_injector.proxies.modbus_writes import AllowedWrites, WriteMeanings
from gridbench.core.clock import NEVER_NS
from gridbench.core.errors import BadInput, unknown
from gridbench.core.settings import Document, Patterns, address_of, split_url, wrong
from gridbench.core.steps import Event
from gridbench.core.streams import Channel
from gridbench.ingest.clients import serial_port
from gridbench.ingest.clients.modbus_client import SCHEMES, ModbusSettings
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.source import Source
from gridbench.ingest.writes import LATE_NS, PendingCommand
from gridbench.links.link import LOOPBACK, PERCENT_LIMITS, Link, LinkSettings, Writable, writable_actuators
from gridbench.links.modbus import checkups
from gridbench.links.modbus.attacker import LiveWriter
from gridbench.links.modbus.points import WrittenModbusSource, check_fits, writable_points
from gridbench.links.ports import LocalPort, local_ports
from gridbench.sim.devices.device import Device
from gridbench.sim.devices.modbus import RegisterBank, register_map_of
from gridbench.sim.devices.modbus_plc import Plc
from gridbench.sim.plants.description import Emulation, PlantDescription, Plants
from gridbench.sim.plants.grid.unknown_grid import events_of_any
from gridbench.sim.plants.registry import PLANTS
from gridbench.wire import commands
from gridbench.wire.registers import RegisterMap

PROXY_SCHEMES = {"tcp": None, "listen": None}


class ModbusLinkSettings(LinkSettings, ModbusSettings):
    if_silent: ClassVar[str] = "its `sequence` counter does not move"
    library = "pymodbus"
    map: str | None = None
    """The name of a plant, for its register map, or a YAML file that holds one."""
    writable: bool = False
    """Allows the bench to write to a device that it does not emulate."""
    proxy: str | None = None
    """tcp://HOST:PORT, at which other clients get the device with its attacked values."""
    proxy_truth: bool = False
    """Lets the proxy's clients read the truth registers."""
    proxy_writes: Patterns | None = None
    """The only writes that the proxy passes: kinds of event, actuators, `coil 4` or `holding 20 to 23`."""

    _plants: Plants

    @field_validator("proxy")
    @classmethod
    def _can_listen(cls, url: str | None) -> str | None:
        return url and split_url(url, PROXY_SCHEMES).geturl()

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
        plants = (info.context or {}).get("plants", PLANTS)
        if name is None or name in plants:
            return name
        path = Path((info.context or {}).get("folder", "."), Path(name).expanduser())
        if not path.is_file():
            raise ValueError(f"there is no file {path}, and {unknown('built-in map', name, plants)}")
        return str(path.resolve())

    @model_validator(mode="after")
    def _has_map(self, info: ValidationInfo) -> Self:
        self._plants = (info.context or {}).get("plants", PLANTS)
        if self.emulate and self.map not in (None, self.emulate.description.name):
            raise wrong("map", f"the emulated plant serves the map `{self.emulate.description.name}`")
        if self.proxy and self.url and not self.url.startswith("tcp://"):
            raise wrong("proxy", "the proxy is for Modbus TCP, not RTU")
        if self.proxy_writes and not (self.emulate or self.writable):
            raise wrong("proxy_writes", "writes reach a real device only if it is marked `writable: true`")
        if self.keep_raw:
            raise wrong("keep_raw", "a Modbus device is polled, and sends no stream of bytes")
        if not self.emulate and not self.map:
            raise ValueError(f"needs `map`: a YAML register map, or one of {', '.join(self._plants)}")
        return self

    @cached_property
    def hardware_map(self) -> RegisterMap:
        name = str(self.map)
        if name in self._plants:
            return register_map_of(self._plants[name])
        return Document.read(Path(name)).parse(RegisterMap)

    @property
    def hardware_plant(self) -> PlantDescription | None:
        """The plant whose events the device takes."""
        if not self.writable or self.hardware_map.commands is None:
            return None
        plant = self._plants.get(str(self.map)) or self._plant_of_its_map()
        events = {name: kind for name, kind in plant.events.items() if kind.as_command}
        return replace(plant, events=events, check_event=_check_carried)

    @property
    def known_events(self) -> Mapping[str, type[Event]]:
        """The kinds of event that a client may command, whether or not its writes pass."""
        if self.emulate:
            return self.emulate.description.events
        plant = self.model_copy(update={"writable": True}).hardware_plant
        return plant.events if plant else {}

    def _plant_of_its_map(self) -> PlantDescription:
        """A known grid, if the map has just that grid's channels. Of any other plant, only the map is known."""
        layout = self.hardware_map
        for plant in self._plants.values():
            if plant.units.keys() == layout.points.keys() and "line_trip" in plant.events:
                return plant
        events = events_of_any(PLANTS, layout.nominal_hz)
        name = Path(str(self.map)).stem
        return PlantDescription(
            name, "A device's own plant", Emulation, layout.channels(), layout.rate_hz, events=events
        )

    @property
    def local_ports(self) -> list[LocalPort]:
        return local_ports(self.url, served=self.proxy, is_shared=True)

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> "ModbusLink":
        return ModbusLink(name, inbox, rng, self)

    def for_doctor(self) -> Self:
        return self.model_copy(update={"proxy": None})

    def written_read_only(self) -> dict[str, Any]:
        """A device's commands are known by name only while it is writable, so the proxy gets an empty list instead."""
        return self.written() | ({"proxy_writes": []} if self.writable else {})

    def check_up(self, working: bool) -> Iterator[str]:
        url = str(self.url)
        if not working:
            find = checkups.try_other_gateway if url.startswith(("tcp://", "socket://")) else checkups.find_framing
            yield from find(url, self, self.hardware_map)
        yield from checkups.check_register_map(url, self, self.hardware_map)


def _check_carried(event: Event) -> None:
    if event.as_command and not commands.can_carry(event):
        raise BadInput("a command block has no room for this event: it takes no list, and no number above 65,535")


class ModbusLink(Link):
    source: WrittenModbusSource
    can_send_twice = True  # of a plant with no actuators, as all are that can be copied

    def __init__(self, name: str, inbox: Inbox, rng: np.random.Generator, settings: ModbusLinkSettings) -> None:
        self._settings = settings
        device = Device(settings.emulate, rng) if settings.emulate else None
        self._bank = RegisterBank(device) if device else None
        self._live: str | None = None  # the device's URL, in a live run
        self._clients: list[Source] = []  # its controller and its attackers
        layout = self._bank.map if self._bank else settings.hardware_map
        self._meanings = WriteMeanings(layout, settings.known_events)
        self._rights = ClientRights(
            may_write=settings.writable or device is not None,
            only_writes=None if settings.proxy_writes is None else AllowedWrites(settings.proxy_writes, self._meanings),
            may_read_truth=settings.proxy_truth,
        )
        source = WrittenModbusSource(name, inbox, settings, layout, device.speed if device else 1.0)
        super().__init__(source, device, rng)

    @property
    def plant(self) -> PlantDescription | None:
        return super().plant or self._settings.hardware_plant

    @property
    def actuators(self) -> dict[str, Channel]:
        points = self.source.map.actuators if self.device or self._settings.writable else {}
        channels = {name: point.channel(name) for name, point in points.items()}
        return {name: replace(one, limits=PERCENT_LIMITS) if one.unit == "%" else one for name, one in channels.items()}

    @property
    def writable(self) -> Writable:
        if self.device:
            return writable_actuators(self.device, self._settings.writable)
        checks = {name: partial(check_fits, point) for name, point in writable_points(self.source.map).items()}
        return Writable(self._settings.writable, checks, "its map has no coil and no holding register")

    def write(self, point: str, value: float, command: PendingCommand) -> None:
        self.source.set(writable_points(self.source.map)[point], value, command)

    def wire_directly(self) -> None:
        bank = self._bank
        assert bank is not None
        bank.on_sample = self.source.receive
        if not bank.map.actuators:  # then nobody else reads its registers
            bank.device.send = lambda stamp_ns, sample: self.source.put(bank.snapshot(stamp_ns, sample))
        self.close_control_loop(lambda name, value, at_ns: bank.write(*bank.map.actuators[name].as_write(value), at_ns))

    def open(self, services: ExitStack) -> str:
        settings = self._settings
        url = self._start_server(services, LOOPBACK, 0) if self.device else str(settings.url)
        is_controlled = self.device is not None and self.device.is_controlled
        if settings.proxy or is_controlled:
            proxy = ModbusProxy(self.source, settings, address_of(url, SCHEMES), self._meanings)
            services.callback(proxy.close)
            self.proxies.append(proxy)
            if settings.proxy:
                proxy.listen(*address_of(settings.proxy, PROXY_SCHEMES), self._rights)
            if is_controlled:  # behind the proxy, so that falsified readings reach it
                self._start_controller(proxy.listen(LOOPBACK, 0, ClientRights(may_write=True, is_of_the_plant=True)))
        self._live = url
        services.callback(self._stop_clients)
        return url

    def serve(self, services: ExitStack, host: str, port: int) -> str:
        """Put the emulated device on a port, for other tools, and return its URL."""
        url = self._start_server(services, host, port)
        self._start_controller(url)
        services.callback(self._stop_clients)
        return url

    def ask_to_stop(self) -> None:
        for client in (self.source, *self._clients):
            client.ask_to_stop()

    def command(self, event: Event, start_ns: int) -> PendingCommand | None:
        if not commands.can_carry(event):  # only an emulated plant takes it
            return super().command(event, start_ns)
        address = self.source.map.commands or 0
        if self._bank is None:
            return self.source.write(address, commands.encode(event, start_ns - self.source.lag_ns), start_ns + LATE_NS)
        if self._live:
            self.source.write(address, commands.encode(event, start_ns), NEVER_NS)
        else:
            self._bank.write(address, commands.encode(event, start_ns))
        return None

    def actuate(self, writer: Writer) -> None:
        if self._live is None:
            super().actuate(writer)
            return
        client = LiveWriter(f"{self.source.name} attacker", self.source.inbox, self._settings, self.source.map, writer)
        self._start_client(client, self._live)

    def _start_client(self, client: Source, url: str) -> None:
        self._clients = [*(other for other in self._clients if other.running), client]
        client.start(url)

    def _stop_clients(self) -> None:
        for client in self._clients:
            client.stop()

    def _start_server(self, services: ExitStack, host: str, port: int) -> str:
        assert self._bank is not None
        from gridbench.sim.servers.modbus import ModbusServer  # it loads aiohttp, a fifth of a short drill's time

        server = ModbusServer(self._bank, host, port)
        services.callback(server.close)
        return server.url

    def _start_controller(self, url: str) -> None:
        device = self.device
        if device and device.is_controlled and device.plant.controller:
            plc = Plc(f"{self.source.name} controller", self.source.inbox, device.plant.controller(), self.source.map)
            self._start_client(plc, url)
