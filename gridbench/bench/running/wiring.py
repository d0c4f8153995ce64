"""All that a live bench has open: its links with their emulators and proxies, its labellers and its devices.

They outlast a run, so that a reload loses no frame. While one run gives way to the next, frames wait in the inbox.
"""

import threading
import time
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Self

from gridbench.bench.files.loaded_bench import Bench
from gridbench.bench.running.device_watch import DeviceWatch
from gridbench.bench.running.plan import Plan
from gridbench.core.clock import WallClock
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.source import LinkFailed
from gridbench.links.labels import Labeller
from gridbench.links.link import Link
from gridbench.sim.devices.device import Pacer

CONNECT_WITHIN_S = 3.0


@dataclass
class WiredLink:
    link: Link
    services: ExitStack = field(default_factory=ExitStack)
    url: str | None = None  # once it is open
    failure: str = ""  # why a reload could not open it
    pacer: Pacer | None = None

    def start_plant(self, plan: Plan) -> None:
        if self.link.device:
            self.link.device.running.start(self.services, lambda: plan.stop.is_asked)

    def open(self, bench: Bench, plan: Plan) -> None:
        if plan.loop or not plan.drill.steps:  # old messages would spoil a timeline that is played once
            self.link.resume(bench.id, plan.runs_folder, self.services)
        self.url = self.link.open(self.services)

    def start_reading(self) -> None:
        if self.url is None:
            self.link.source.report(LinkFailed("error", self.failure))
        else:
            self.link.source.start(self.url)
            self.services.callback(self.link.source.stop)

    def stop_pacer(self) -> None:
        if self.pacer:
            self.pacer.stop()


class Wiring:
    def __init__(self) -> None:
        self.clock = WallClock()
        self.inbox = Inbox(self.clock)
        self.wired: dict[str, WiredLink] = {}  # replaced whole, as `labellers` is
        self.labellers: dict[str, Labeller] = {}
        self.watches: list[DeviceWatch] = []
        self.rewiring = threading.Lock()  # held by a reload while it closes and opens links
        self._devices = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.rewiring, ExitStack() as closing:
            for one in self.wired.values():
                closing.push(one.services)
                closing.callback(one.stop_pacer)
            closing.push(self._devices)
            for labeller in self.labellers.values():
                closing.callback(labeller.stop)

    @property
    def links(self) -> dict[str, Link]:
        return {name: one.link for name, one in self.wired.items()}

    def new_links(self, bench: Bench, plan: Plan, kept: Collection[str] = ()) -> dict[str, WiredLink]:
        links = bench.links(self.inbox, plan.drill.settings.seed)
        return {name: WiredLink(link) for name, link in links.items() if name not in kept}

    def open(self, bench: Bench, plan: Plan) -> None:
        self.wired = self.new_links(bench, plan)
        for one in self.wired.values():
            one.start_plant(plan)
        for one in self.wired.values():
            one.open(bench, plan)
            one.start_reading()
        deadline_s = time.monotonic() + CONNECT_WITHIN_S
        for link in self.links.values():
            if link.device:  # its first frame must find the source listening
                link.source.up.wait(max(0.0, deadline_s - time.monotonic()))
        for name, installed in plan.equipment.devices.items():
            self.watches.append(DeviceWatch(name, installed, self.links, self.clock))
            self.watches[-1].start(self._devices)
        for watch in self.watches:
            watch.await_contact(plan.stop)

    def start_labellers(self, bench: Bench) -> None:
        """Those that are not yet running."""
        for name, settings in bench.labellers.items():
            if name not in self.labellers:
                self.labellers = {**self.labellers, name: settings.labeller(name, self.inbox)}
                self.labellers[name].start(settings.url)

    def start_pacers(self, end_ns: int) -> list[Pacer]:
        """Return all the pacers, with those that were already running."""
        for one in self.wired.values():
            if one.link.device and one.pacer is None:
                one.pacer = Pacer(one.link.device, self.clock, end_ns)
        return [one.pacer for one in self.wired.values() if one.pacer]
