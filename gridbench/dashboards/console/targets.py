"""What the attack form can be aimed at: a stream or a zone, with its channels and the attacks that suit it."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from gridbench.attack_injector.targets import Selection, matches
from gridbench.bench.files.equipment import Equipment
from gridbench.core.errors import BadInput
from gridbench.core.streams import Group
from gridbench.dashboards.console.offers import offers, read_by
from gridbench.dashboards.console.recent import Recent
from gridbench.dashboards.console.sizes import gross_error_of, reach_of

TRACES = 3


class TargetChannel(NamedTuple):
    name: str  # as the form shows it
    target: str  # as a step names it
    unit: str
    reach: float
    gross_error: float
    is_read: bool  # by any detector


class Targets:
    def __init__(self, equipment: Equipment, groups: Mapping[str, Group], recent: Recent) -> None:
        """`groups` are by stream."""
        self._equipment, self._groups = equipment, groups
        self._magnitudes = cache(recent.magnitudes)  # a zone may have hundreds of streams of one group

    def describe(self, name: str) -> dict[str, Any]:
        if name in self._equipment.zones:
            return self._zone(name)
        if name not in self._groups:
            raise BadInput(f"there is no stream or zone {name}")
        return self._stream(name)

    def _stream(self, stream: str) -> dict[str, Any]:
        group = self._groups[stream]
        channels = self._channels(stream)
        plant = self._equipment.plant_of(group)
        useful = [one.name for one in channels if one.is_read] or group.channel_names
        usual = [name for name in (plant.attacked_first if plant else ()) if name in useful]
        return {
            "name": stream,
            "is_zone": False,
            "channels": [one._asdict() for one in channels],
            "suggested": _watched_by_relays(self._equipment, group, stream) or usual or useful[:1],
            "offers": offers(self._equipment, group, stream),
        }

    def _zone(self, zone: str) -> dict[str, Any]:
        """A zone is offered the attacks that suit all of its streams, and that take any channels."""
        selection = Selection(self._equipment.zones[zone])
        channels: list[TargetChannel] = []
        offers_by_group: dict[Group, list[dict[str, Any]]] = {}
        for stream, group in self._groups.items():
            held = selection.row(group, stream)
            if held.any():
                own = zip(self._channels(stream), held, strict=True)
                channels += [one._replace(name=one.target) for one, is_held in own if is_held]
                offers_by_group[group] = offers_by_group.get(group) or offers(self._equipment, group, stream)
        if not channels:
            raise BadInput(f"the zone {zone} has no sensor that has been heard")
        first, *others = offers_by_group.values()
        common = [offer for offer in first if all(offer in other for other in others)]
        return {
            "name": zone,
            "is_zone": True,
            "channels": [one._asdict() for one in channels],
            "suggested": [one.name for one in channels],
            "offers": [offer | {"channels": None} for offer in common if "target" not in offer["step"]],
        }

    def _channels(self, stream: str) -> list[TargetChannel]:
        group = self._groups[stream]
        read: set[str] = set()
        normalised_units: dict[str, float] = {}
        for installed in self._equipment.detectors.values():
            read.update(read_by(installed, group, stream))
            if installed.source == group.source and installed.scale is not None and not installed.detector.has_memory:
                own = dict(zip(installed.detector.card.channels, installed.scale.tolist(), strict=True))
                normalised_units = own | normalised_units
        return [
            TargetChannel(
                channel.name,
                f"{stream}.{channel.name}",
                channel.unit,
                reach_of(channel, magnitude, normalised_units.get(channel.name)),
                gross_error_of(channel, magnitude),
                channel.name in read,
            )
            for channel, magnitude in zip(group.channels, self._magnitudes(group).tolist(), strict=True)
        ]


def shown_first(equipment: Equipment, group: Group) -> list[str]:
    """The channels whose traces are drawn until the operator chooses others."""
    plant, names = equipment.plant_of(group), group.channel_names
    watched = [name for stream in group.streams[:1] for name in _watched_by_relays(equipment, group, stream)]
    usual = [name for name in (plant.shown_first if plant else ()) if name in names] or names[:TRACES]
    return list(dict.fromkeys([*watched[:1], *usual]))[: max(TRACES, len(usual))]


def _watched_by_relays(equipment: Equipment, group: Group, stream: str) -> list[str]:
    patterns = [one.should_alarm.channel for one in equipment.detectors.values() if one.should_alarm]
    return [name for name in group.channel_names if any(matches(one, group.source, stream, name) for one in patterns)]
