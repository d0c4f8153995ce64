"""`kind: dnp3`"""

from typing import ClassVar, Self

import numpy as np
from pydantic import model_validator

from gridbench.core.settings import wrong
from gridbench.ingest.inbox import Inbox
from gridbench.links.points.link import PointLink
from gridbench.links.points.settings import PointLinkSettings
from gridbench.sim.devices.point_server import Current
from gridbench.wire.dnp3.maps import Dnp3Map, Dnp3Settings
from gridbench.wire.dnp3.master import Dnp3Master
from gridbench.wire.dnp3.outstation import Dnp3Outstation
from gridbench.wire.points.maps import PointMap


class Dnp3LinkSettings(PointLinkSettings, Dnp3Settings):
    map_kind: ClassVar[type[PointMap]] = Dnp3Map
    usual_port: ClassVar[int] = 20000
    clients_ask: ClassVar[bool] = False  # a master that reconnects may wait to be told of a restart

    @model_validator(mode="after")
    def _polls_a_real_device(self) -> Self:
        if self.poll_s and self.emulate:
            raise wrong("poll", "an emulator sends its events unasked; this setting is for a `url`")
        return self

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> PointLink:
        return PointLink(name, inbox, rng, self)

    def master(self, layout: PointMap | None, now_ns: int) -> Dnp3Master:
        assert layout is None or isinstance(layout, Dnp3Map)
        may_write = self.writable and layout is not None  # with no map it is a survey
        return Dnp3Master(self, layout, now_ns, expire_s=self.expire_s, may_write=may_write)

    def outstation(self, layout: PointMap, current: Current, now_ns: int) -> Dnp3Outstation:
        assert isinstance(layout, Dnp3Map)
        return Dnp3Outstation(self, layout, current, now_ns)
