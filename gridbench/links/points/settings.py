"""The settings that IEC 104, DNP3 and GOOSE share, and what each of those must add to be a whole link."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from gridbench.core.errors import BadInput, ServiceFailed, unknown
from gridbench.core.settings import Document, Patterns, address_of, split_url, wrong
from gridbench.core.words import listed
from gridbench.ingest.clients.packed_sockets import StructSocket
from gridbench.ingest.points.rows import TOO_FAST, TOO_LATE
from gridbench.ingest.points.source import PointConnection, PointSettings
from gridbench.ingest.points.survey import Offered, survey
from gridbench.ingest.source import LinkFailed
from gridbench.links.link import LinkSettings
from gridbench.links.ports import LocalPort, local_ports
from gridbench.sim.devices.point_server import Current, PointServer
from gridbench.sim.devices.points import point_map_of
from gridbench.sim.plants.description import Plants
from gridbench.sim.plants.registry import PLANTS
from gridbench.sim.servers.points import TcpPointServer
from gridbench.wire.points.maps import PointMap
from gridbench.wire.points.records import INVALID
from gridbench.wire.points.sessions import Master, Outstation

PROXY_SCHEMES = {"tcp": None, "listen": None}
SURVEY_WITHIN_S = 15.0
NAMED = 8  # points in one message
# For each flag that the bench itself sets: the share of rows up to which it is only chance, and what it means beyond.
LOSSES = {
    TOO_FAST: (0.05, "the device sends faster than rows are made; raise the map's `rate_hz`"),
    TOO_LATE: (0.25, "it came after its row was closed; raise `wait`"),
}


class PointLinkSettings(LinkSettings, PointSettings):
    if_silent: ClassVar[str] = "it sends none of the map's points; `gridbench doctor --points` lists those that it has"
    map_kind: ClassVar[type[PointMap]]
    usual_port: ClassVar[int]
    clients_ask: ClassVar[bool] = True  # or a device speaks first

    map: str | None = None
    """A YAML file that names the device's points and commands, or the name of a plant, for its emulator's map."""
    writable: bool = False
    """Allows the bench to send the map's commands."""
    proxy: str | None = None
    """Where other clients get the map's points with their attacked values."""
    proxy_writes: Patterns | None = None
    """The only commands that the proxy passes."""
    deadband: float | None = Field(None, ge=0)
    """An emulator sends a point only once it has moved by more than this. By default it sends every sample."""

    _plants: Plants

    @field_validator("url")
    @classmethod
    def _can_open(cls, url: str | None) -> str | None:
        return url and cls.checked_url(url)

    @field_validator("proxy")
    @classmethod
    def _can_serve(cls, url: str | None) -> str | None:
        return url and cls.checked_proxy(url)

    @field_validator("map")
    @classmethod
    def _found(cls, name: str | None, info: ValidationInfo) -> str | None:
        plants = (info.context or {}).get("plants", PLANTS)
        if name is None or name in plants or (info.context or {}).get("is_surveyed"):
            return name
        path = Path((info.context or {}).get("folder", "."), Path(name).expanduser())
        if not path.is_file():
            raise ValueError(f"there is no file {path}, and {unknown('plant', name, plants)}")
        return str(path.resolve())

    @model_validator(mode="after")
    def _has_map(self, info: ValidationInfo) -> Self:
        self._plants = (info.context or {}).get("plants", PLANTS)
        if self.emulate and self.map in self._plants and self.map != self.emulate.description.name:
            raise wrong("map", f"the emulated plant serves the map `{self.emulate.description.name}`")
        if self.deadband is not None and not self.emulate:
            raise wrong("deadband", "a real device has its own; this setting is for `emulate`")
        if self.proxy_writes and not (self.emulate or self.writable):
            raise wrong("proxy_writes", "commands reach a real device only if it is marked `writable: true`")
        if not (self.emulate or self.map or (info.context or {}).get("is_surveyed")):
            raise ValueError("needs `map`; `gridbench doctor BENCH --points SOURCE` writes one to start from")
        return self

    @property
    def plants(self) -> Plants:
        return self._plants

    @cached_property
    def given_map(self) -> PointMap | None:
        """None where an emulator is to lay its points out itself."""
        if self.map is None or (self.emulate and self.map in self._plants):
            return None
        if plant := self._plants.get(self.map):
            return point_map_of(self.map_kind, plant, plant.channels, plant.rate_hz)
        return Document.read(Path(self.map)).parse(self.map_kind)

    @property
    def local_ports(self) -> list[LocalPort]:
        return local_ports(self.url, served=self.proxy)

    def for_doctor(self) -> Self:
        return self.model_copy(update={"proxy": None, "writable": False})

    def written_read_only(self) -> dict[str, Any]:
        """A device's events are known only while it is writable, so the proxy gets an empty list instead."""
        return self.written() | ({"proxy_writes": []} if self.writable else {})

    def check_up(self, working: bool) -> Iterator[str]:
        layout = self.given_map
        assert layout is not None
        try:
            offered = self.offered_points(layout)
        except ServiceFailed:  # the link's own failure has been told
            return
        absent = [name for name, point in layout.points.items() if point.key not in offered]
        if absent:
            yield f"it does not send {_some(absent)}; `gridbench doctor --points` lists the points that it has"
        found = {name: offered[point.key] for name, point in layout.points.items() if point.key in offered}
        if invalid := [name for name, one in found.items() if one.latest.quality & INVALID]:
            yield f"it marks {_some(invalid)} as invalid"
        for name, one in found.items():
            if not layout.points[name].takes(one.kind):
                yield f"it sends {name} as {one.kind}; give the map that `type`, and check its `scale`"

    def explain_flag(self, flag: str, flagged: int, readings: int) -> str | None:
        if flag not in LOSSES:
            return super().explain_flag(flag, flagged, readings)
        usual_share, cause = LOSSES[flag]
        if flagged <= 1 + usual_share * readings:
            return None
        return f"{flagged:,} of {readings:,} rows have lost a measurement, since {cause}"

    def offered_points(self, layout: PointMap | None) -> dict[int, Offered]:
        try:
            return survey(self.connect(str(self.url)), partial(self.master, layout), SURVEY_WITHIN_S)
        except LinkFailed as failure:
            raise ServiceFailed(f"{self.url}: {str(failure).removeprefix(f'{self.url}: ')}") from None

    def starter_map(self) -> dict[str, Any]:
        """What a map of the real device's points would hold."""
        offered = self.offered_points(None)
        if not offered:
            raise BadInput(f"{self.url}: it answers, but offers no point that gridbench can read")
        return {
            "rate_hz": 10,
            "points": dict(self.map_kind.point_found(key, offered[key].kind) for key in sorted(offered)),
        }

    # What follows is each protocol's own. The wire is TCP, unless it says otherwise.

    def master(self, layout: PointMap | None, now_ns: int) -> Master:
        """With no map, it is to find all the points that it can."""
        raise NotImplementedError

    def outstation(self, layout: PointMap, current: Current, now_ns: int) -> Outstation:
        raise NotImplementedError

    @classmethod
    def checked_url(cls, url: str) -> str:
        return split_url(url, {"tcp": cls.usual_port}).geturl()

    @classmethod
    def checked_proxy(cls, url: str) -> str:
        return split_url(url, PROXY_SCHEMES).geturl()

    def connect(self, url: str) -> AbstractContextManager[PointConnection]:
        return StructSocket(url)

    def listen(self, server: PointServer, url: str | None, services: ExitStack) -> str:
        """Put a server on the wire, by default at a free port of this machine. Return the URL that reads it."""
        listening = TcpPointServer(server, *address_of(url or "tcp://127.0.0.1:0", PROXY_SCHEMES), self.clients_ask)
        services.callback(listening.close)
        return listening.url


def _some(names: list[str]) -> str:
    return listed([*names[:NAMED], *([f"{len(names) - NAMED} more"] if len(names) > NAMED else [])])
