"""Joins a source of single points to a device or to an emulator, and to a proxy."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from gridbench.attack_injector.proxies.points import PointProxy
from gridbench.core.errors import BadInput, unknown
from gridbench.core.steps import Event, Step
from gridbench.core.streams import Group
from gridbench.ingest.inbox import Inbox, Reading, Rejected
from gridbench.ingest.points.source import PointSource
from gridbench.ingest.timed_writes import CommandSchedule, TimedCommand
from gridbench.ingest.writes import PendingCommand
from gridbench.links.link import Link, Writable, device_for_a_map
from gridbench.links.points.settings import PointLinkSettings
from gridbench.sim.devices.device import Device
from gridbench.sim.devices.point_server import PointServer
from gridbench.sim.devices.points import EmulatedPoints, events_of_commands, point_map_of
from gridbench.sim.plants.description import Emulation, PlantDescription
from gridbench.sim.plants.grid.unknown_grid import events_of_any
from gridbench.sim.plants.registry import PLANTS
from gridbench.sim.plants.simulation import Sample
from gridbench.wire.points.maps import PointMap
from gridbench.wire.points.records import PointCommand
from gridbench.wire.points.sessions import Master

EMULATORS_WAIT_S = 1.0  # one with no deadband sends every point, so only a late row waits at all


class PointLink(Link):
    source: PointSource

    def __init__(self, name: str, inbox: Inbox, rng: np.random.Generator, settings: PointLinkSettings) -> None:
        layout, device = settings.given_map, None
        if settings.emulate and layout:
            device = device_for_a_map(settings.emulate, list(layout.points), layout.rate_hz, layout.nominal_hz, rng)
        elif settings.emulate:
            device = Device(settings.emulate, rng)
            layout = point_map_of(settings.map_kind, device.plant, device.channels, device.rate_hz)
        assert layout is not None
        if device and settings.deadband is None and settings.wait_s is None:
            settings = settings.model_copy(update={"wait_s": EMULATORS_WAIT_S})
        self._settings, self.map = settings, layout
        self._described = device.plant if device else _plant_of(layout, settings)
        self._events = events_of_commands(layout, self._described.events, settings.map or "the map")
        self._passed = _passed_commands(layout, settings)
        group = Group(name, layout.channels(), layout.rate_hz, layout.nominal_hz, [name])
        group.has_quality = True
        if device:
            group.speed, group.measures_the_grid = device.speed, device.plant.measures_the_grid
            self._server = self._new_server(inbox.clock.now_ns)
            self._emulator = EmulatedPoints(device, layout, self._server, self._events, settings.deadband)
            device.send = self._emulator.send
        source = PointSource(inbox, group, layout, settings, self.new_master, settings.connect)
        source.emulator, source.keeps_raw = device, settings.keep_raw
        self.tells_its_truth = device is not None
        self._schedule = CommandSchedule(inbox.clock)
        super().__init__(source, device, rng)

    def new_master(self, now_ns: int) -> Master:
        return self._settings.master(self.map, now_ns)

    def new_proxy(self) -> tuple[PointProxy, PointServer]:
        server = self._new_server(self.source.inbox.clock.now_ns)
        return PointProxy(self.source, server, self._events, self._passed), server

    def _new_server(self, now_ns: Callable[[], int]) -> PointServer:
        return PointServer(partial(self._settings.outstation, self.map), now_ns)

    @property
    def plant(self) -> PlantDescription | None:
        if self.device:
            return self.device.plant
        if not (self._settings.writable and self._events):
            return None
        kinds = {event.event: self._described.events[event.event] for event in self._events.values()}
        return replace(self._described, events=kinds, scenario=None, controls=(), check_event=self._check_event)

    @property
    def writable(self) -> Writable:
        checks = {name: partial(self._check_write, name) for name in self.map.commands}
        return Writable(self._settings.writable, checks, "its map has no `commands`", events=self._events)

    def _check_write(self, name: str, value: float) -> None:
        try:
            self.map.commands[name].check_fits(value)
        except ValueError as error:
            raise BadInput(str(error)) from None
        if self.device:
            self._emulator.check(name, value)

    def _check_event(self, event: Event) -> None:
        self._command_for(event)

    def _command_for(self, event: Event) -> tuple[str, float]:
        if "for_s" in event.model_fields_set:
            raise BadInput("a command has no duration; end it by a second event, or use `write` with `after`")
        for command, mapped in self._events.items():
            if _settings_of(mapped) == _settings_of(event):
                return command
        raise BadInput(f"no command of the map causes this: {event.in_words()}")

    def command(self, event: Event, start_ns: int) -> PendingCommand | None:
        if self.device:
            return super().command(event, start_ns)
        pending = TimedCommand(start_ns)
        self._schedule.add(pending, partial(self.write, *self._command_for(event)))
        return pending

    def write(self, point: str, value: float, command: PendingCommand) -> None:
        mapped = self.map.commands[point]
        self.source.send(PointCommand(mapped.key, mapped.type, value), command)

    def set_in_plant(self, point: str, value: float, at_ns: int) -> None:
        self._emulator.operate(point, value, at_ns)

    def raw_bytes(self, item: Reading | Rejected) -> bytes:
        return b"" if isinstance(item, Reading) else super().raw_bytes(item)

    def wire_directly(self) -> None:
        """No time passes between the two ends, so none of their timers runs."""
        device, source, server = self.device, self.source, self._server
        assert device is not None
        up: deque[bytes] = deque()
        down: deque[bytes] = deque()
        server.now_ns = lambda: 0
        client = server.attach("the bench", down.extend, lambda: None)

        def exchange() -> None:
            while up or down:
                if up:
                    server.feed(client, up.popleft())
                if down:
                    source.receive(down.popleft(), 0)

        def send(stamp_ns: int, sample: Sample) -> None:
            self._emulator.send(stamp_ns, sample)
            exchange()
            source.close_rows_through(stamp_ns)

        source.begin("the emulator", up.append, 0)
        exchange()
        device.send = send
        self.close_control_loop()

    def open(self, services: ExitStack) -> str:
        settings = self._settings
        if settings.proxy:
            proxy, server = self.new_proxy()
            self.proxies.append(proxy)
            settings.listen(server, settings.proxy, services)
        return self.serve(services) if self.device else str(settings.url)

    def serve(self, services: ExitStack, url: str | None = None) -> str:
        """Put the emulated device on the wire, and return the URL that reads it."""
        self.close_control_loop()
        return self._settings.listen(self._server, url, services)


def _plant_of(layout: PointMap, settings: PointLinkSettings) -> PlantDescription:
    if layout.plant is None:
        events = events_of_any(PLANTS, layout.nominal_hz)
        return PlantDescription(
            "device", "A device's own plant", Emulation, layout.channels(), layout.rate_hz, events=events
        )
    if layout.plant not in settings.plants:
        raise BadInput(f"{settings.map}: plant: {unknown('plant', layout.plant, settings.plants)}")
    return settings.plants[layout.plant]


def _passed_commands(layout: PointMap, settings: PointLinkSettings) -> set[str]:
    for name in settings.proxy_writes or ():
        if name not in layout.commands:
            raise BadInput(f"proxy_writes: {unknown('command', name, layout.commands)}")
    if not (settings.writable or settings.emulate):
        return set()
    return set(layout.commands if settings.proxy_writes is None else settings.proxy_writes)


def _settings_of(event: Event) -> Mapping[str, object]:
    return event.model_dump(exclude={*Step.model_fields, "source"})
