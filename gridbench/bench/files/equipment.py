"""What a drill is played on: streams, the detectors that watch them, and the plants that take events."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gridbench.attack_injector import targets
from gridbench.attack_injector.attack import Attack, HeldChannels
from gridbench.attack_injector.attacks.actuator import Actuator
from gridbench.attack_injector.hosted import OwnAttackClass
from gridbench.bench.files.actions import Action
from gridbench.bench.files.installed import InstalledDetector
from gridbench.bench.files.zones import Input, named_inputs, names_an_actuator
from gridbench.core.diagrams import Diagram
from gridbench.core.errors import BadInput, unknown
from gridbench.core.joining import JoinedChannel, joined_channels_of
from gridbench.core.steps import Event
from gridbench.core.streams import Channel, Group, sensor_channels
from gridbench.core.zones import columns_of, expanded, whole_sensors
from gridbench.detecting.external import ExternalDetector
from gridbench.links.link import Writable
from gridbench.models.robustness.guard import Guard
from gridbench.sim.plants.description import PlantDescription, Plants, plant_with_channels
from gridbench.sim.plants.grid.description import GridDescription
from gridbench.sim.plants.registry import PLANTS


@dataclass
class Equipment:
    groups: list[Group]
    detectors: dict[str, InstalledDetector]
    plants: dict[str, PlantDescription] = field(default_factory=dict)  # of each source that takes events
    shared_plants: dict[str, str] = field(default_factory=dict)  # the name of each such source's plant
    known_plants: Plants = field(default_factory=lambda: PLANTS)  # the built-in ones, and the bench's own
    actuators: dict[str, str] = field(default_factory=dict)  # those that may be written to, with their sources
    actuator_channels: dict[str, Channel] = field(default_factory=dict)  # their units and limits
    writables: dict[str, Writable] = field(default_factory=dict)  # of each source
    actions: dict[str, Action] = field(default_factory=dict)
    recorded_s: float | None = None  # the length of recorded data, to which no event can be added
    own_attacks: dict[str, OwnAttackClass] = field(default_factory=dict)  # those that its drill names
    zones: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the members of each
    expected_streams: dict[str, list[str]] = field(default_factory=dict)  # those that each source lists
    copy_refusals: dict[str, str] = field(default_factory=dict)  # of each emulated source; empty if there is none

    @property
    def devices(self) -> dict[str, InstalledDetector]:
        """The detectors that are outside the bench."""
        return {name: one for name, one in self.detectors.items() if isinstance(one.detector, ExternalDetector)}

    @property
    def relays(self) -> dict[str, InstalledDetector]:
        """The detectors whose alarms count as trips: devices, and those that are told when they should alarm."""
        return {name: one for name, one in self.detectors.items() if one.should_alarm or name in self.devices}

    @contextmanager
    def held(self, allowed_growth_bytes: int) -> Iterator[None]:
        """Give each of the user's detectors and attacks a process that is ready, and its own, during a run."""
        hosted = [installed.detector.hosted for installed in self.detectors.values()]
        with ExitStack() as holding:
            for one in filter(None, [*hosted, *(attack.hosted for attack in self.own_attacks.values())]):
                holding.enter_context(one.held(allowed_growth_bytes))
            yield

    def written(self) -> dict[str, dict[str, Any]]:
        return {name: installed.written() for name, installed in self.detectors.items()}

    def written_zones(self, sources: Collection[str] | None = None) -> dict[str, list[str]]:
        """Return the zones as a bench file holds them. With `sources`, only the members that are of those."""
        if sources is None:
            return {name: list(members) for name, members in self.zones.items()}
        groups = [group for group in self.groups if group.source in sources]
        actuators = [name for name, source in self.actuators.items() if source in sources]
        kept = {
            name: [one for one in members if targets.reached([one], groups) or names_an_actuator(one, actuators)]
            for name, members in self.zones.items()
        }
        return {name: members for name, members in kept.items() if members}

    def expanded(self, patterns: Sequence[str]) -> tuple[str, ...]:
        """Return the patterns, with each zone's members in the place of its name."""
        return expanded(patterns, self.zones)

    def zoned(self, installed: InstalledDetector) -> InstalledDetector:
        """Tell a detector, and its guard, which of its columns the zones hold.

        One that judges several streams apart has one set of parties for all. A zone holds what it holds of any stream.
        """
        if not self.zones:
            return installed
        sensors = sensor_channels(installed.detector.card.channels)
        inputs = self._inputs(installed, self.expanded(list(self.zones)))
        held = {name: whole_sensors(named_inputs(members, inputs), sensors) for name, members in self.zones.items()}
        zones = {name: columns_of(flags.any(axis=0)) for name, flags in held.items() if flags.any()}
        is_always_zoned = np.any(list(held.values()), axis=0).all(axis=0)
        alone = {
            name: columns_of(columns)
            for name, columns in zip(installed.sensors, sensors, strict=True)
            if not is_always_zoned[columns].any()
        }
        return replace(installed, zoned_parties=zones | alone if zones else None).with_guard(installed.guard)

    def set_guard(self, given: str) -> None:
        """From NAME=LIARS, or from LIARS alone if there is one detector. With 0 liars, its guard is taken off."""
        name, _, liars = (part.strip() for part in given.rpartition("="))
        if not name and len(self.detectors) == 1:
            (name,) = self.detectors
        try:
            if liars not in ("0", "1", "2"):
                raise BadInput("write NAME=LIARS, where LIARS is 1 or 2, or 0 for no guard")
            if not name:
                raise BadInput(
                    f"say which detector it guards, as NAME={liars}: {' or '.join(self.detectors) or 'none'}"
                )
            if name not in self.detectors:
                raise BadInput(unknown("detector", name, self.detectors))
            self.detectors[name] = self.detectors[name].with_guard(Guard(liars=int(liars)) if int(liars) else None)
        except BadInput as error:
            raise BadInput(f"--guard {given}: {error}") from None

    def columns_named(self, installed: InstalledDetector, patterns: Sequence[str]) -> set[int]:
        """Return the columns of a detector's card that some patterns or zones name, on every stream that it judges.

        Raises BadInput for one that names nothing on the bench.
        """
        for pattern in patterns:
            targets.check(pattern, self.groups, self.zones)
        inputs = self._inputs(installed, self.expanded(patterns))
        of_zones = named_inputs(self.expanded([one for one in patterns if one in self.zones]), inputs)
        of_zones = whole_sensors(of_zones, sensor_channels(installed.detector.card.channels))
        return set(columns_of((of_zones | named_inputs(self.expanded(patterns), inputs)).all(axis=0)))

    def _inputs(self, installed: InstalledDetector, patterns: Sequence[str]) -> list[list[Input]]:
        """The inputs of a detector, for each stream that it judges or that the patterns foresee."""
        if installed.joined_channels:
            return [[Input(one.source, self._stream_of(one), one.channel) for one in installed.joined_channels]]
        source, channels = installed.source, installed.detector.card.channels
        groups = [group for group in self.groups if group.source == source]
        streams = [stream for group in groups for stream in targets.expected_streams(group, patterns)]
        return [[Input(source, stream, channel) for channel in channels] for stream in streams or [source]]

    def _stream_of(self, joined_channel: JoinedChannel) -> str:
        streams = (stream for group in self.groups for stream in group.streams if joined_channel.is_of(group, stream))
        return next(streams, joined_channel.owner)

    def check_serves(self, installed: InstalledDetector) -> None:
        sources = installed.sources
        if len(sources) > 1 and not installed.joined_channels:
            channels = installed.detector.card.channels
            stray = next(name for name in channels if not joined_channels_of({name: ""}, sources))
            raise BadInput(f"with several sources, name each channel as a target is, such as {sources[0]}.{stray}")
        for joined_channel in installed.joined_channels:
            self.check_source_or_stream(joined_channel.owner)
        for group in self.groups:
            if not group.provisional:
                installed.check_serves(group)

    def check_source_or_stream(self, name: str) -> None:
        known = {name: None for group in self.groups for name in (group.source, *group.streams)}
        unnamed = tuple(f"{group.source}/" for group in self.groups if not group.streams)
        if name not in known and not name.startswith(unnamed):
            raise BadInput(unknown("source or stream", name, known))

    @property
    def event_kinds(self) -> dict[str, type[Event]]:
        """The events of every known plant. Where two share a name, that of a plant on the bench."""
        plants = [*self.known_plants.values(), *self.plants.values()]
        return {name: kind for plant in plants for name, kind in plant.event_kinds.items()}

    def plant_of(self, group: Group) -> PlantDescription | None:
        """That of an emulator, or else a known one that has these channels."""
        return self.plants.get(group.source) or plant_with_channels(self.known_plants, group.channel_names)

    def grid_of(self, group: Group) -> GridDescription | None:
        """The grid whose phasors a group holds, if it holds any. An estimator that reads it may be all that says so."""
        estimators = (one.estimating for one in self.detectors.values() if group.source in one.sources)
        named = next((self.known_plants.get(str(one.plant)) for one in estimators if one), None)
        own_first = dict(reversed(list(self.known_plants.items())))  # a user's case may have a built-in one's channels
        plant = named or self.plants.get(group.source) or plant_with_channels(own_first, group.channel_names)
        has_angles = any(channel.is_phase_angle for channel in group.channels)
        return plant if isinstance(plant, GridDescription) and plant.has_phasors and has_angles else None

    @property
    def diagrams(self) -> dict[str, Diagram]:
        """By source."""
        plants = {group.source: self.plant_of(group) for group in self.groups}
        return {source: plant.diagram for source, plant in plants.items() if plant and plant.diagram}

    def why_not_copied(self, source: str) -> str:
        """Say why no counterfeit can have a second copy of a source's plant, if that is so."""
        if self.recorded_s is not None:
            return "recorded data has no plant to copy"
        return self.copy_refusals.get(source, "that source is not emulated")

    def share_a_plant(self, source: str | None, other: str | None) -> bool:
        plant = self.shared_plants.get(source or "")
        return source == other or (plant is not None and plant == self.shared_plants.get(other or ""))

    @property
    def acting_sources(self) -> set[str]:
        """The sources whose readings can set off an action."""
        return {source for action in self.actions.values() for source in self.detectors[action.alarm].sources}

    def source_for(self, kind: str, named: str | None) -> str | None:
        """The source whose plant takes an event of this kind."""
        if self.recorded_s is not None:
            return named
        able = [source for source, plant in self.plants.items() if kind in plant.event_kinds]
        is_one_plant = (
            len({(source in self.shared_plants, self.shared_plants.get(source, source)) for source in able}) == 1
        )
        if named in able or (named is None and is_one_plant):
            return named or able[0]
        if named is None and able:
            raise BadInput(f"say which `source` it happens to: {' or '.join(able)}")
        sources = {group.source for group in self.groups}
        if named and named not in sources:
            raise BadInput(unknown("source", named, sorted(sources)))
        refusal = f"{named} cannot" if named else "no source can"
        plants = " or ".join(name for name, plant in self.known_plants.items() if kind in plant.event_kinds)
        raise BadInput(
            f"{refusal} take a {kind}: that needs an emulated {plants}, "
            "or a device with a command block that is marked `writable: true`; "
            "any other plant takes `write` or `publish`"
        )

    def aim(self, attack: Attack, holds: tuple[str, ...] = ()) -> Attack:
        """The attack with its target and its detector spelt out. Raises BadInput if it cannot work here."""
        holds = self.expanded(holds)
        if isinstance(attack, Actuator):
            return attack.model_copy(update={"target": self._actuators_of(attack, holds)})
        if attack.against is not None and attack.against not in self.detectors:
            raise BadInput(unknown("detector", attack.against, self.detectors))
        target = attack.target or (tuple(self.detectors[attack.against].sources) if attack.against else ())
        if not target:
            raise BadInput("needs a `target`, such as grid.p1")
        for pattern in target:
            targets.check(pattern, self.groups, self.zones)
        if not (reach := targets.reached(self.expanded(target), self.groups, holds)):
            raise BadInput("the attacker `holds` none of the channels that it targets")
        against = attack.against
        if attack.needs != "nothing" or attack.unit == "model":
            against = against or self._only_detector_on({group.source for group, _ in reach})
            self._check_detector(attack, against, reach)
        try:
            if attack.knows_grids:
                attack = self._on_its_grid(attack, targets.Selection(self.expanded(target), holds), reach)
            attack.check(self.detectors[against].detector if against else None, reach)
        except ValueError as error:
            raise BadInput(str(error)) from None
        return attack.model_copy(update={"target": target, "against": against})

    def _on_its_grid(self, attack: Attack, selection: targets.Selection, reach: list[tuple[Group, str]]) -> Attack:
        sources = {group.source for group, _ in reach}
        groups = [group for group in self.groups if group.source in sources]
        grids = {grid.name if grid else None: grid for grid in map(self.grid_of, groups)}
        if len(grids) > 1 or not (grid := grids.popitem()[1]):
            return attack
        units: dict[str, str] = {}
        held = []
        for group in groups:
            if group.provisional or not group.streams:
                raise BadInput(f"this attack must know all the PMUs of {group.source}, and real ones say that too late")
            units |= {f"{stream}.{one.name}": one.unit for stream in group.streams for one in group.channels}
            held.append(selection.mask(group).ravel())
        return attack.on_grid(grid.grid.case, HeldChannels(units, np.concatenate(held)))

    def _actuators_of(self, attack: Actuator, holds: tuple[str, ...]) -> tuple[str, ...]:
        def named(patterns: tuple[str, ...]) -> list[str]:
            parts = {name: (source, source, name.rpartition(".")[2]) for name, source in self.actuators.items()}
            return [name for name in parts if any(targets.matches(pattern, *parts[name]) for pattern in patterns)]

        for pattern in attack.target or ("",):
            if not named(self.expanded([pattern])):
                hint = (
                    "; that needs a plant with actuators, or a device with `actuators` in its map and `writable: true`"
                )
                raise BadInput(unknown("actuator", pattern, self.actuators) + ("" if self.actuators else hint))
        held = [name for name in named(self.expanded(attack.target)) if not holds or name in named(holds)]
        if len({self.actuators[name] for name in held}) != 1:
            raise BadInput("a step writes to the actuators of one source, which the attacker must hold")
        for name in held:
            channel = self.actuator_channels[name]
            low, high = channel.limits
            if not low <= attack.value <= high:
                limits = f"{low:g} to {high:g} {channel.unit}".strip()
                raise BadInput(f"{name} takes a value from {limits}, and not {attack.value:g}")
        return tuple(held)

    def _only_detector_on(self, sources: set[str]) -> str:
        watching = [name for name, installed in self.detectors.items() if sources.intersection(installed.sources)]
        names = [name for name in watching if self.detectors[name].detector.card.detects == "events"] or watching
        if len(names) != 1:
            raise BadInput(f"say which detector it is `against`: {' or '.join(names) or 'none watches this target'}")
        return names[0]

    def _check_detector(self, attack: Attack, name: str, reach: list[tuple[Group, str]]) -> None:
        installed = self.detectors[name]
        detector = installed.detector
        if strangers := {group.source for group, _ in reach} - set(installed.sources):
            raise BadInput(f"{name} watches {installed.source}, but the target is in {', '.join(sorted(strangers))}")
        if not any(installed.reads_channel(group, channel) for group, channel in reach):
            raise BadInput(f"{name} reads none of the targeted channels")
        if attack.needs != "nothing" and isinstance(detector, ExternalDetector):
            raise BadInput(f"{name} is outside the bench, so no attack can query it")
        if attack.needs != "nothing" and detector.has_memory:
            raise BadInput(f"{name} keeps a state, so no attack can be aimed at it")
        if attack.needs == "gradients" and not detector.differentiable:
            raise BadInput(f"{name} has no gradients; use `attack: query`, which needs none")
        if attack.unit == "model" and installed.scale is None:
            raise BadInput(f"{name} has no normalised unit; give `unit: channel`")
