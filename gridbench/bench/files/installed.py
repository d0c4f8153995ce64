"""A detector as a bench has it: with what it reads, its guard and its units."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gridbench.bench.files.estimators import EstimatorSettings
from gridbench.bench.files.should_alarm import ShouldAlarm
from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.core.joining import JoinedChannel, Joining, column_of, joined_channels_of, joined_name, several_streams
from gridbench.core.streams import Group, sensor_channels, sensors_of
from gridbench.core.zones import Parties, columns_of
from gridbench.detecting.external import ExternalDetector, ExternalPort
from gridbench.detecting.port import Port, Wake
from gridbench.detecting.session_port import SessionPort
from gridbench.detecting.session_recipe import SessionRecipe
from gridbench.models.detectors.detector import Detector
from gridbench.models.robustness.certified_session import Certify
from gridbench.models.robustness.guard import Guard, GuardedDetector


@dataclass(frozen=True)
class InstalledDetector:
    """A detector on one source, or on channels of several streams."""

    detector: Detector
    reads: str | list[str]  # one source or several
    model: str  # its built-in name or its path
    certify: Certify | None = None
    given_scale: dict[str, float] = field(default_factory=dict)  # for some channels, in place of the model's own
    is_proving: bool = True  # its guard's certificates are wanted, which take far longer than its verdicts
    joining: Joining = field(default_factory=Joining)
    should_alarm: ShouldAlarm | None = None
    zoned_parties: Parties | None = None  # its `parties`, if a zone touches it; `Equipment.zoned` finds them
    estimating: EstimatorSettings | None = None  # of a detector that is made from a case

    @property
    def sources(self) -> list[str]:
        return [self.reads] if isinstance(self.reads, str) else list(self.reads)

    @cached_property
    def joined_channels(self) -> tuple[JoinedChannel, ...]:
        """The detector's channels, if they are named by their streams and so are to be joined."""
        return joined_channels_of(self.detector.card.channels, self.sources)

    @property
    def source(self) -> str:
        """That of its verdicts."""
        return joined_name(self.joined_channels) if self.joined_channels else self.sources[0]

    def reads_channel(self, group: Group, channel: str) -> bool:
        if self.joined_channels:
            return any(
                (joined_channel.source, joined_channel.channel) == (group.source, channel)
                for joined_channel in self.joined_channels
            )
        return channel in self.detector.card.channels

    def check_serves(self, group: Group) -> None:
        """Raises BadInput if it should read this group, and cannot."""
        card = self.detector.card
        if not self.joined_channels and group.source == self.source:
            card.columns_in(group)
        for joined_channel in self.joined_channels:
            streams = [stream for stream in group.streams if joined_channel.is_of(group, stream)]
            if len(streams) > 1:
                raise BadInput(several_streams(joined_channel, group))
            if streams or (joined_channel.source == group.source and not group.streams):
                column_of(joined_channel, group)
                card.model_copy(update={"channels": {joined_channel.channel: joined_channel.unit}}).columns_in(group)

    @property
    def scale(self) -> Floats | None:
        """Each channel's size of 1 in an attack with `unit: model`."""
        channels, own = self.detector.card.channels, self.detector.scale
        sizes = ({} if own is None else dict(zip(channels, own, strict=True))) | self.given_scale
        return np.array([sizes[name] for name in channels]) if sizes.keys() >= channels.keys() else None

    @property
    def sensors(self) -> list[str]:
        """Those that it reads, named as targets are."""
        names = sensors_of(self.detector.card.channels)
        return names if self.joined_channels else [f"{self.source}.{name}" for name in names]

    @property
    def parties(self) -> Parties:
        """The columns of each zone that touches it, and then of each of its sensors that is in no zone."""
        columns = map(columns_of, sensor_channels(self.detector.card.channels))
        return self.zoned_parties or dict(zip(self.sensors, columns, strict=True))

    @property
    def guard(self) -> Guard | None:
        return self.detector.guard if isinstance(self.detector, GuardedDetector) else None

    @property
    def bare(self) -> Detector:
        """The detector without its guard."""
        return self.detector.bare if isinstance(self.detector, GuardedDetector) else self.detector

    def with_guard(self, guard: Guard | None) -> "InstalledDetector":
        """Put this guard in the place of any that it has. Raises BadInput if that cannot serve it."""
        if guard is None:
            return replace(self, detector=self.bare)
        if isinstance(self.detector, ExternalDetector):
            raise BadInput("a device is outside the bench, where no guard can hide its sensors")
        if self.certify:
            raise BadInput("a guard has a certificate of its own; give `certify` to a second detector without one")
        return replace(self, detector=guard.around(self.bare, self.zoned_parties))

    def port(self, name: str, group: Group, wake: Wake) -> Port:
        if isinstance(self.detector, ExternalDetector):
            return ExternalPort(self.detector, group)
        bare = self.bare
        recipe = SessionRecipe(group, self.guard, self.is_proving, self.certify, self.parties)
        if not bare.hosted:
            return SessionPort(name, recipe.of(self.detector), None, wake)
        light = recipe._replace(group=replace(group, streams=[]))  # it is sent with each call
        session = bare.hosted_session(light.around)
        session.unproved = recipe.unproved
        return SessionPort(name, session, bare.hosted, wake)

    def written(self) -> dict[str, Any]:
        what = self.detector.written if isinstance(self.detector, ExternalDetector) else {"model": self.model}
        written: dict[str, Any] = {**what, "source": self.reads}
        if self.should_alarm:
            written["should_alarm"] = self.should_alarm.written()
        if isinstance(self.detector, ExternalDetector):
            return written
        if self.estimating:
            written |= self.estimating.written()
        if self.certify:
            written["certify"] = self.certify.written()
        if self.guard:
            written["guard"] = self.guard.model_dump()
        if self.given_scale:
            written["scale"] = self.given_scale
        return written | self.joining.written()
