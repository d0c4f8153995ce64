"""A timeline's steps, and each time that one of them happens."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.counterfeit import Counterfeit
from gridbench.attack_injector.injector import ActiveAttack, Effect
from gridbench.attack_injector.targets import Selection
from gridbench.bench.files.drill_file import Phase
from gridbench.bench.files.equipment import Equipment
from gridbench.core.clock import SECOND_NS
from gridbench.core.notes import Note
from gridbench.core.steps import Event, Step
from gridbench.ingest.writes import PendingCommand
from gridbench.links.link import Link
from gridbench.scoring.summary import Scores, StepScores
from gridbench.sim.devices.device_copy import DeviceCopy

STREAMS_NAMED = 20


class Recorded(Step):
    """A step of a run that is being replayed. What it did is already in the data."""

    text: str
    words: str
    is_attack: bool
    targets: tuple[str, ...] = ()

    def describe(self) -> str:
        return self.text

    @property
    def kind(self) -> str:
        return self.text.partition(" ")[0].rpartition(":")[2]


@dataclass(eq=False)
class Entry:
    """A step or a phase, with all its occurrences."""

    step: Step | Phase
    name: str
    index: int
    words: str
    selection: Selection | None = None
    occurred: int = 0
    first_ns: int | None = None
    effect: Effect = field(default_factory=Effect)
    unsent: str = ""  # the first of its commands that did not reach their device, in words
    latest: "Occurrence | None" = None
    is_of_an_action: bool = False

    @property
    def is_attack(self) -> bool:
        return isinstance(self.step, Attack) or (isinstance(self.step, Recorded) and self.step.is_attack)

    @property
    def title(self) -> str:
        """As every screen names it."""
        return f"{self.name}: {self.words}"

    def scored(self, origin_ns: int, detectors: dict[str, Scores]) -> StepScores:
        return StepScores(
            name=self.name,
            text=self.step.describe(),
            words=self.words,
            streams=self.selection.streams()[:STREAMS_NAMED] if self.selection else [],
            attack=self.is_attack,
            source=self.step.source if isinstance(self.step, Event) else None,
            at_s=None if self.first_ns is None else round((self.first_ns - origin_ns) / SECOND_NS, 3),
            for_s=self.step.for_s,
            occurred=self.occurred,
            detectors=detectors,
        )


@dataclass(eq=False)
class Occurrence:
    entry: Entry
    start_ns: int
    end_ns: int
    number: int = 0  # among its step's occurrences
    active_attack: ActiveAttack | None = None
    note: Note | None = None  # as last written
    sending: PendingCommand | None = None  # its command, until the device has confirmed it
    event: Event | None = None  # its step's, or one of those that its step's scenario has drawn

    @property
    def is_drawn(self) -> bool:
        return self.event is not None and self.event is not self.entry.step

    def begin_attack(
        self, equipment: Equipment, rng: np.random.Generator, place: int, links: Mapping[str, Link]
    ) -> None:
        """Give the injector all that it needs to play this occurrence of an attack."""
        entry, attack = self.entry, self.entry.step
        assert isinstance(attack, Attack)
        assert entry.selection is not None
        active = ActiveAttack(
            attack, self.start_ns, self.end_ns, entry.selection, rng, place=place, effect=entry.effect
        )
        if attack.drops and attack.budget is not None:
            active.zones = [Selection(members) for members in equipment.zones.values()]
        if isinstance(attack, Counterfeit):
            devices = {name: link.device for name, link in links.items() if link.device}
            active.device_copies = {name: DeviceCopy(one, self.start_ns, attack.shown) for name, one in devices.items()}
        if attack.against:
            installed = equipment.detectors[attack.against]
            active.detector = installed.detector
            active.scale = installed.scale
            active.joined_channels = installed.joined_channels
        self.active_attack = active
