"""`kind: iec104`"""

from typing import ClassVar

import numpy as np

from gridbench.ingest.inbox import Inbox
from gridbench.links.points.link import PointLink
from gridbench.links.points.settings import PointLinkSettings
from gridbench.sim.devices.point_server import Current
from gridbench.wire.iec104.maps import Iec104Map, Iec104Settings
from gridbench.wire.iec104.master import Iec104Master
from gridbench.wire.iec104.outstation import Iec104Outstation
from gridbench.wire.points.maps import PointMap


class Iec104LinkSettings(PointLinkSettings, Iec104Settings):
    map_kind: ClassVar[type[PointMap]] = Iec104Map
    usual_port: ClassVar[int] = 2404

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> PointLink:
        return PointLink(name, inbox, rng, self)

    def master(self, layout: PointMap | None, now_ns: int) -> Iec104Master:
        assert layout is None or isinstance(layout, Iec104Map)
        return Iec104Master(self, layout, now_ns)

    def outstation(self, layout: PointMap, current: Current, now_ns: int) -> Iec104Outstation:
        assert isinstance(layout, Iec104Map)
        return Iec104Outstation(self, layout, current, now_ns)
