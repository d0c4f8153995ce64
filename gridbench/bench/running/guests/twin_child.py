"""The process that makes and judges an unarmed attack's twin. It has no link, no proxy and no action."""

import os
import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.injector import Effect
from gridbench.bench.files.drill_file import Drill, DrillSettings
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.pipeline.occurrences import Occurrence, Recorded
from gridbench.bench.pipeline.pipeline import Pipeline
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.bench.pipeline.timeouts import Timeouts
from gridbench.core.blocks import Block, Rows
from gridbench.core.settings import MAX_DURATION_S
from gridbench.core.steps import Step
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts

NICENESS = 10  # the true verdicts come first
JOINED = -1  # in place of a group's number: that of a detector of several streams, which each process makes for itself
_NO_GROUP = Group("", (), 1)

R = TypeVar("R", bound=Rows)


def bare(rows: R) -> R:
    """Leave out the group, which may name thousands of streams, from rows that travel between the processes."""
    return replace(rows, group=_NO_GROUP)


class AttackSpan(NamedTuple):
    """One occurrence of an attack, as the bench has scheduled it."""

    step: int  # its index in the timeline
    number: int  # among that step's occurrences
    start_ns: int
    end_ns: int


@dataclass
class Turn:
    """The true samples of one turn of the bench's pipeline."""

    late_from_s: float  # on the monotonic clock; from then on it is not attacked, so that the twin can catch up
    groups: dict[int, Group] = field(default_factory=dict)  # by their numbers: those that are new, or have new streams
    blocks: list[tuple[int, Block]] = field(default_factory=list)
    attacks: list[AttackSpan] = field(default_factory=list)
    heard_until_ns: int = 0


class TurnResult(NamedTuple):
    rows: list[tuple[int, Block | Verdicts]]  # the samples that were touched, and all verdicts
    was_late: bool
    effects: dict[int, Effect]  # of this turn, by step
    has_lost_an_attack: bool


class TwinSetup(NamedTuple):
    equipment: Equipment
    drill: Drill
    origin_ns: int

    @classmethod
    def of(cls, equipment: Equipment, drill: Drill, origin_ns: int) -> "TwinSetup":
        """Keep only what attacks and detectors need. A device under test reads a proxy, and so is left out."""
        devices = equipment.devices
        detectors = {name: one for name, one in equipment.detectors.items() if name not in devices}
        groups = [replace(group, streams=list(group.streams)) for group in equipment.groups]
        needed = Equipment(groups, detectors, known_plants={}, own_attacks=equipment.own_attacks, zones=equipment.zones)
        other_step = Recorded(text="", words="", is_attack=False)  # it keeps each attack's place, and so its seed
        steps: list[Step] = [step if isinstance(step, Attack) else other_step for step in drill.steps]
        settings = drill.settings.model_dump(include={"seed", "holds", "memory_bytes", "timeout_s"})
        return cls(needed, Drill(drill.name, DrillSettings(**settings), steps), origin_ns)


class TwinInChild:
    def __init__(self, setup: TwinSetup) -> None:
        os.nice(NICENESS)
        equipment, drill, origin_ns = setup
        self._held = ExitStack()  # for as long as this process lives
        self._held.enter_context(equipment.held(drill.settings.memory_bytes))
        self._timeline = Timeline(drill, equipment, origin_ns, note=lambda _note: None)
        self._timeline.halt(origin_ns)  # the bench says when each attack happens
        self._made: list[Block | Verdicts] = []
        patient = Timeouts(timeout_s=MAX_DURATION_S)  # the bench ends this whole process when it hangs
        self._pipeline = Pipeline(equipment, self._timeline, lambda _note: None, [self._made.append], timeouts=patient)
        self._groups: dict[int, Group] = {}
        self._begun: dict[tuple[int, int], Occurrence] = {}

    def play(self, turns: list[Turn]) -> list[TurnResult]:
        return [self._play(turn) for turn in turns]

    def _play(self, turn: Turn) -> TurnResult:
        for number, group in turn.groups.items():
            self._groups.setdefault(number, group).streams[:] = group.streams
        is_late = time.monotonic() > turn.late_from_s
        self._follow_attacks(turn.attacks, is_late)
        blocks = [replace(block, group=self._groups[number]).untouched() for number, block in turn.blocks]
        self._pipeline.process(blocks)
        if turn.heard_until_ns:
            self._pipeline.score_silence(turn.heard_until_ns)
        is_lost = any(active.is_given_up for active in self._timeline.active_attacks())
        return TurnResult(self._take_rows(), is_late, self._take_effects(), is_lost)

    def _follow_attacks(self, spans: list[AttackSpan], is_late: bool) -> None:
        timeline = self._timeline
        earlier, self._begun = self._begun, {}
        for span in spans:
            key, entry = (span.step, span.number), timeline.entries[span.step]
            entry.occurred = span.number
            self._begun[key] = occurrence = earlier.get(key) or timeline.occur(entry, span.start_ns)
            assert occurrence.active_attack is not None
            occurrence.end_ns = span.end_ns
            occurrence.active_attack.end_ns = span.start_ns if is_late else span.end_ns
        timeline.occurrences = list(self._begun.values())

    def _take_rows(self) -> list[tuple[int, Block | Verdicts]]:
        numbers = {group: number for number, group in self._groups.items()}
        made = [rows.take(rows.touched.any(axis=1)) if isinstance(rows, Block) else rows for rows in self._made]
        self._made.clear()
        return [(numbers.get(rows.group, JOINED), bare(rows)) for rows in made if len(rows)]

    def _take_effects(self) -> dict[int, Effect]:
        effects = {}
        for entry in self._timeline.entries:
            if entry.effect != Effect():
                effects[entry.index] = replace(entry.effect)
                entry.effect.samples, entry.effect.failure = 0, ""
        return effects
