"""`kind: goose`"""

import logging
import os
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from gridbench.attack_injector.attack import MAX_LOOKBACK_S
from gridbench.attack_injector.proxies.goose import GooseProxy
from gridbench.attack_injector.proxies.points import PointProxy
from gridbench.core.clock import to_ns
from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.core.settings import Duration, wrong
from gridbench.ingest.clients.goose_sockets import SubscriberSocket, checked_url, interface_of
from gridbench.ingest.clients.packed_sockets import is_listening
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.points.survey import survey
from gridbench.ingest.source import LinkFailed
from gridbench.links.points.link import PointLink
from gridbench.links.points.settings import SURVEY_WITHIN_S, PointLinkSettings
from gridbench.links.ports import LocalPort, local_ports
from gridbench.sim.devices.point_server import Current, PointServer
from gridbench.sim.servers.goose import GooseServer
from gridbench.wire.goose.discovery import GooseListener, map_of
from gridbench.wire.goose.forging import ForgingPublisher
from gridbench.wire.goose.maps import GooseMap
from gridbench.wire.goose.master import CommandBlocks, GooseMaster
from gridbench.wire.goose.outstation import GooseOutstation
from gridbench.wire.goose.publisher import BlockPublisher
from gridbench.wire.points.maps import PointMap
from gridbench.wire.points.sessions import Master

log = logging.getLogger(__name__)


def _new_address() -> bytes:
    """Draw a locally administered source address, by which a link knows its own frames."""
    return b"\x02" + os.urandom(5)


class GooseLinkSettings(PointLinkSettings):
    if_silent: ClassVar[str] = "none has a `gocb_ref` of the map; `gridbench doctor --points` lists those that come"
    map_kind: ClassVar[type[PointMap]] = GooseMap

    can_be_probed: ClassVar[bool] = False
    expire_s: Duration = Field(180.0, alias="expire")
    """How long the network may be silent. Values expire before that, by their own timeAllowedToLive."""

    @model_validator(mode="after")
    def _publishes_safely(self) -> Self:
        if interface_of(self.proxy) and self.proxy == self.url:
            raise wrong("proxy", "it would publish beside the true publisher; give it an interface of its own")
        if self.writable and self.url and is_listening(self.url):
            raise wrong("writable", "listen+udp:// names nowhere to send commands; use udp:// or ethernet://")
        return self

    @property
    def local_ports(self) -> list[LocalPort]:
        return local_ports(self.url, served=None if interface_of(self.proxy) else self.proxy)

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> PointLink:
        points = self.given_map.points.values() if self.url and self.given_map else ()
        if self.wait_s is None and any(point.is_status for point in points):  # a trip must not be held back
            return GooseLink(name, inbox, rng, self.model_copy(update={"wait_s": 0.0}))
        return GooseLink(name, inbox, rng, self)

    def master(self, layout: PointMap | None, now_ns: int) -> Master:
        """Return one that only listens. A link makes its own, which may also publish commands."""
        if layout is None:
            return GooseListener(now_ns)
        assert isinstance(layout, GooseMap)
        return GooseMaster(layout, now_ns)

    def outstation(self, layout: PointMap, current: Current, now_ns: int) -> GooseOutstation:
        assert isinstance(layout, GooseMap)
        address = _new_address()
        publishers = {
            layout.blocks[name].gocb_ref: BlockPublisher(layout.blocks[name], points, address)
            for name, points in layout.device_blocks.items()
        }
        outstation = GooseOutstation(layout, publishers, [address], log.warning)
        outstation.publish(current(), now_ns)
        return outstation

    def starter_map(self) -> dict[str, Any]:
        listeners: list[GooseListener] = []

        def listen(now_ns: int) -> GooseListener:
            listeners.append(GooseListener(now_ns))
            return listeners[0]

        try:
            survey(SubscriberSocket(str(self.url), None), listen, SURVEY_WITHIN_S)
        except LinkFailed as failure:
            raise ServiceFailed(str(failure)) from None
        layout = map_of(listeners[0].heard.values())
        if not layout["points"]:
            raise ServiceFailed(f"{self.url}: no GOOSE message has come with a value that gridbench can read")
        return layout

    @classmethod
    def checked_url(cls, url: str) -> str:
        return checked_url(url)

    @classmethod
    def checked_proxy(cls, url: str) -> str:
        return checked_url(url)

    def connect(self, url: str) -> SubscriberSocket:
        return SubscriberSocket(url, self._addresses() if interface_of(url) else None)

    def _addresses(self) -> Collection[bytes] | None:
        layout = self.given_map
        if not isinstance(layout, GooseMap):
            return None
        blocks = [layout.blocks[name] for name in layout.device_blocks]
        return {block.destination for block in blocks} if all(block.address for block in blocks) else None

    def listen(self, server: PointServer, url: str | None, services: ExitStack) -> str:
        listening = GooseServer(server, url or "udp://127.0.0.1:0")
        services.callback(listening.close)
        return listening.url


class GooseLink(PointLink):
    map: GooseMap

    def __init__(self, name: str, inbox: Inbox, rng: np.random.Generator, settings: GooseLinkSettings) -> None:
        super().__init__(name, inbox, rng, settings)
        layout, self._address = self.map, _new_address()
        self.source.group.control_blocks = {
            block: [name for name, point in layout.points.items() if point.block == block]
            for block in layout.device_blocks
        }
        for block, points in (layout.command_blocks | (layout.device_blocks if self.device else {})).items():
            if excess := BlockPublisher(layout.blocks[block], points, self._address).excess_bytes:
                cause = f"{block} is {excess:,} bytes too long for a frame; share its entries among several blocks"
                raise BadInput(f"{settings.map}: blocks: {cause}")
        may_command = settings.writable or (self.device and settings.proxy)
        self._commands = CommandBlocks(layout, self._address) if may_command else None
        self._forgers: dict[str, ForgingPublisher] = {}

    def new_master(self, now_ns: int) -> GooseMaster:
        # An emulator publishes nothing before its first sample, and the run waits for its link before it begins.
        master = GooseMaster(self.map, now_ns, "none" if self.device else "any", self._commands, [self._address])
        for reference, forger in self._forgers.items():
            forger.original = master.subscriptions[reference]
        return master

    def new_proxy(self) -> tuple[PointProxy, PointServer]:
        layout = self.map
        self._forgers = {
            layout.blocks[name].gocb_ref: ForgingPublisher(
                layout.blocks[name], points, self._address, to_ns(MAX_LOOKBACK_S)
            )
            for name, points in layout.device_blocks.items()
        }
        outstation = GooseOutstation(layout, self._forgers, [self._address], log.warning)
        server = PointServer(lambda _current, _now_ns: outstation, self.source.inbox.clock.now_ns)
        proxy = GooseProxy(self.source, server, self._events, self._passed, self._forgers.values())
        proxy.shows_reads = proxy.shows_contact = not interface_of(self._settings.proxy)
        return proxy, server
