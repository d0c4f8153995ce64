"""Turns a drill's steps into occurrences: by time, by condition, or by an operator's hand."""

import bisect
import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.actuator import Actuator, Writer
from gridbench.attack_injector.injector import ActiveAttack
from gridbench.attack_injector.targets import Selection, may_reach
from gridbench.bench.files.drill_file import Drill, Phase
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.files.step_words import in_words
from gridbench.bench.pipeline.commands import Commands
from gridbench.bench.pipeline.occurrences import Entry, Occurrence, Recorded
from gridbench.bench.pipeline.trigger import Trigger
from gridbench.core.arrays import Flags
from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS, SECOND_NS, to_ns
from gridbench.core.notes import Note, NoteKind
from gridbench.core.steps import Event, RandomEvents, Step
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.links.link import Link
from gridbench.scoring.scoreboard import Interval
from gridbench.sim.plants.scenarios import ScenarioPlayer

COMMAND_AHEAD_NS = SECOND_NS // 2  # of a live run's clock
TROUBLES_SHOWN = 3
KEPT_FOR_NS = 2 * SECOND_NS  # after its end, for samples that are still on their way


class Timeline:
    def __init__(
        self,
        drill: Drill,
        equipment: Equipment,
        origin_ns: int,
        note: Callable[[Note], None],
        loop: bool = False,
        links: Mapping[str, Link] | None = None,
        first_place: int = 0,
    ) -> None:
        """Events and actuator attacks reach their plants through `links`. Recorded data has none.

        Where the attacks of two timelines meet in one injector, `first_place` puts those of this one after the others.
        """
        self._first_place = first_place
        self.open_end_ns = NEVER_NS  # of the scripted steps that have no `for`, unless a lap ends first
        self._settings, self._equipment, self._note, self.origin_ns = drill.settings, equipment, note, origin_ns
        self._links = links or {}
        self.grace_ns = to_ns(drill.settings.grace_s)
        self.entries: list[Entry] = []
        self.occurrences: list[Occurrence] = []
        self.on_occurrence: Callable[[Occurrence], None] = lambda _occurrence: None
        # Is told of each event: its kind, the event itself unless it is only recorded, and when it happens.
        self.on_event: Callable[[str, Event | None, int], None] = lambda _kind, _event, _time_ns: None
        self._order = count()
        self._coming: list[tuple[int, int, Entry, int | None]] = []
        self._triggers: dict[Trigger, Entry] = {}
        self._players: dict[Occurrence, ScenarioPlayer] = {}
        self._recorded_events: list[tuple[int, str]] = []  # latest first
        self.commands = Commands(drill.steps, self._links, note, self._event_happens)
        self.scripted = [*map(self._entry, drill.steps), *map(self._entry, drill.settings.phases)]
        attacks = [entry for entry in self.scripted if isinstance(entry.step, Attack)]
        self._scripted_lookbacks = {entry.index for entry in attacks[1:] if _looks_back(entry)}
        self._lap_ns = to_ns(drill.settings.duration_s) if loop and drill.settings.duration_s else 0
        self._lap_end_ns = NEVER_NS
        self._end_ns = (
            origin_ns + to_ns(drill.settings.duration_s) if drill.settings.duration_s and not loop else NEVER_NS
        )
        self.begin_lap(origin_ns)

    @property
    def links(self) -> Mapping[str, Link]:
        return self._links

    @property
    def has_conditions(self) -> bool:
        return bool(self._triggers)

    def foreseen_until_ns(self, now_ns: int, of_plants: bool) -> int:
        """Until then, no condition can start a step that comes too late for the plants, or for the injector.

        An attack that waits for an event or a reading never does, since a block is observed before it is attacked.
        """
        until_ns = self._lap_end_ns
        for trigger in self._triggers:
            when = trigger.step.when
            assert when is not None
            moves_a_plant = isinstance(trigger.step, Event | Actuator)
            if trigger.left and (moves_a_plant if of_plants else when.alarm):
                until_ns = min(until_ns, max(trigger.armed_ns, now_ns) + to_ns(when.after_s))
        return until_ns

    @property
    def awaits_alarms(self) -> bool:
        return any(trigger.step.when and trigger.step.when.alarm for trigger in self._triggers)

    @property
    def awaits_commands(self) -> bool:
        """Whether a step waits for a kind of event that no sample shows, and so for its command."""
        return any(trigger.awaited_kind for trigger in self._triggers)

    def first_firing_ns(self, rows: Block | Verdicts) -> int:
        """Say when these rows would first fire a condition, or NEVER_NS. Nothing changes."""
        return min((trigger.first_firing_ns(rows) for trigger in self._triggers), default=NEVER_NS)

    def active_attacks(self) -> list[ActiveAttack]:
        return [occurrence.active_attack for occurrence in self.occurrences if occurrence.active_attack]

    def intervals(self, reached: Callable[[Selection], Flags]) -> list[Interval]:
        """`reached` says which of some verdicts have inputs among an attack's targets."""
        intervals = []
        for one in self.occurrences:
            if not one.is_drawn:
                selection = one.entry.selection
                intervals.append(Interval(one.entry, one.start_ns, one.end_ns, selection and reached(selection)))
        return intervals

    def lookbacks(self) -> set[int]:
        """The places of the attacks that look back and come after another, whose changes they must carry on."""
        added = {
            occurrence.entry.index for occurrence in self.occurrences if occurrence.entry.index >= len(self.scripted)
        }
        indices = self._scripted_lookbacks | {index for index in added if _looks_back(self.entries[index])}
        return {self._first_place + index for index in indices}

    def lookbacks_s(self, group: Group) -> list[float]:
        """How far back each attack that can reach this group looks."""
        attacks = [entry.step for entry in self.entries if isinstance(entry.step, Attack)]
        return [attack.lookback_s for attack in attacks if may_reach(self._targets_of(attack), group)]

    def names_at(self, time_ns: int) -> list[str]:
        """Name the steps and phases that hold then."""
        return [one.entry.name for one in self.occurrences if one.start_ns <= time_ns < one.end_ns]

    def is_operated_at(self, time_ns: int) -> bool:
        """Whether a step holds then that was begun from the console."""
        added = (one for one in self.occurrences if one.entry.index >= len(self.scripted))
        return any(one.start_ns <= time_ns < one.end_ns and not one.entry.is_of_an_action for one in added)

    def attacks_at(self, now_ns: int) -> list[Occurrence]:
        return [
            occurrence
            for occurrence in self.occurrences
            if occurrence.entry.is_attack and occurrence.start_ns <= now_ns < occurrence.end_ns
        ]

    def advance(self, until_ns: int) -> None:
        """Begin all that starts before `until_ns`. Plants are told ahead, so that events keep their exact times."""
        while self._recorded_events and self._recorded_events[-1][0] < until_ns:
            time_ns, kind = self._recorded_events.pop()
            self._announce(time_ns, kind)
            self.on_event(kind, None, time_ns)
        while True:
            self._play_scenarios(until_ns)
            if self._coming and self._coming[0][0] < until_ns:
                start_ns, _, entry, end_ns = heapq.heappop(self._coming)
                occurrence = self.occur(entry, start_ns)
                occurrence.end_ns = end_ns or occurrence.end_ns
            elif self._lap_end_ns < until_ns:
                self.begin_lap(self._lap_end_ns)
            else:
                break

    def _play_scenarios(self, until_ns: int) -> None:
        for whole, player in list(self._players.items()):
            entry = whole.entry
            assert isinstance(entry.step, RandomEvents)
            for drawn, start_ns in player.due_before(until_ns):
                event = drawn.model_copy(update={"source": entry.step.source})
                occurrence = Occurrence(entry, start_ns, NEVER_NS, event=event)
                self.commands.cause(occurrence)
                bisect.insort(self.occurrences, occurrence, key=lambda one: one.entry.index)
            if player.has_ended:
                del self._players[whole]

    def observe(self, blocks: Sequence[Block] | Sequence[Verdicts]) -> None:
        """Label these rows as the steps say, and fire the conditions that begin to hold. They are of one stretch."""
        for block in blocks:
            if isinstance(block, Block):
                self.commands.label(block, self.occurrences)
        for trigger, entry in self._triggers.items():
            watched = filter(trigger.watches, blocks) if trigger.left else ()
            for time_ns in sorted(time_ns for rows in watched for time_ns in trigger.onsets_ns(rows)):
                start_ns = trigger.fire(time_ns)
                if start_ns is not None:
                    self.occur(entry, start_ns)

    def _announce(self, time_ns: int, kind: str) -> None:
        """Fire the conditions that wait for this kind of event."""
        for trigger, entry in self._triggers.items():
            start_ns = trigger.fire(time_ns) if trigger.awaited_kind == kind else None
            if start_ns is not None:
                heapq.heappush(self._coming, (start_ns, next(self._order), entry, None))

    def add(self, step: Step, now_ns: int) -> Occurrence:
        """Begin an operator's step now."""
        return self.occur(self._entry(step), now_ns)

    def act(self, event: Event, now_ns: int) -> Occurrence:
        """Begin an action's event now."""
        entry = next((one for one in self.entries if one.step is event), None) or self._entry(event)
        entry.is_of_an_action = True
        return self.occur(entry, now_ns)

    def add_recorded(self, notes: Iterable[Note]) -> None:
        """The steps of an earlier run, so that a replay scores the same stretches."""
        entries: dict[str, Entry] = {}
        for note in notes:
            if note.subject not in entries:
                is_attack, targets = note.kind == "attack", tuple(note.targets)
                step = Recorded(
                    name=note.subject, text=note.text, words=note.words, is_attack=is_attack, targets=targets
                )
                entries[note.subject] = self._entry(step)
            heapq.heappush(self._coming, (note.time_ns, next(self._order), entries[note.subject], note.end_ns))

    def expect_recorded(self, commands: Iterable[Note]) -> None:
        """The events of an earlier run, for the conditions of another drill that is played on it."""
        self._recorded_events = sorted(((note.time_ns, note.text.partition(" ")[0]) for note in commands), reverse=True)

    def stop(self, occurrence: Occurrence, now_ns: int) -> None:
        occurrence.end_ns = max(min(occurrence.end_ns, now_ns), occurrence.start_ns)
        if occurrence.active_attack:
            occurrence.active_attack.end_ns = occurrence.end_ns

    def halt(self, now_ns: int) -> None:
        """End all that is under way, and begin nothing more until `begin_lap`."""
        self._coming, self._triggers, self._players = [], {}, {}
        self._lap_end_ns = NEVER_NS
        for occurrence in self.occurrences:
            if occurrence.sending:
                occurrence.sending.withdraw()
            if occurrence.event is None:
                self.stop(occurrence, now_ns)

    def settle(self, now_ns: int, closing: bool = False) -> None:
        """Note what has begun and ended."""
        for failed in self.commands.settle(self.occurrences, now_ns, closing):
            self.occurrences.remove(failed)
            if not failed.is_drawn:
                failed.entry.occurred -= 1
        for occurrence in self.occurrences:
            entry = occurrence.entry
            has_begun = occurrence.start_ns <= now_ns and not occurrence.sending
            if isinstance(entry.step, Step) and has_begun and occurrence.note is None:
                occurrence.note = self._note_of(occurrence)
                self._note(occurrence.note)
            if occurrence.note and occurrence.note.end_ns is None and (closing or occurrence.end_ns <= now_ns):
                occurrence.note = replace(occurrence.note, end_ns=min(occurrence.end_ns, now_ns))
                self._note(occurrence.note)

    def troubles(self) -> list[str]:
        failed = [
            f"The attack of {one.name} failed: {one.effect.failure}" for one in self.entries if one.effect.failure
        ]
        return [*failed, *(entry.unsent for entry in self.entries if entry.unsent)][-TROUBLES_SHOWN:]

    def forget(self, scored_until_ns: int) -> None:
        """Drop what no sample or tick can still fall into."""
        before_ns = scored_until_ns - KEPT_FOR_NS
        self.occurrences = [
            occurrence for occurrence in self.occurrences if occurrence.end_ns > before_ns or occurrence.sending
        ]
        self.commands.forget(before_ns)

    def _entry(self, step: Step | Phase) -> Entry:
        targets = self._targets_of(step)
        selection = Selection(targets, self._equipment.expanded(self._settings.holds)) if targets else None
        number = sum(isinstance(entry.step, Step) for entry in self.entries) + 1
        self.entries.append(Entry(step, step.name or f"step {number}", len(self.entries), self._words(step), selection))
        return self.entries[-1]

    def _words(self, step: Step | Phase) -> str:
        if isinstance(step, Recorded):
            return step.words or step.text
        return in_words(step, self._equipment) if isinstance(step, Step) else step.name

    def begin_lap(self, lap_ns: int) -> None:
        self._lap_end_ns = lap_ns + self._lap_ns if self._lap_ns else NEVER_NS
        self._triggers = {}
        for entry in self.scripted:
            step = entry.step
            start_ns = lap_ns + to_ns(entry.step.at_s)
            if isinstance(step, Step) and step.when:
                selection = Selection([step.when.channel or ""])
                kind = self._equipment.event_kinds.get((step.when.event or "").casefold())
                self._triggers[Trigger(step, start_ns, step.repeat, selection, kind)] = entry
                continue
            repeat, every_s = (step.repeat, step.every_s or 0) if isinstance(step, Step) else (1, 0)
            for turn in range(repeat):
                heapq.heappush(self._coming, (start_ns + to_ns(turn * every_s), next(self._order), entry, None))

    def occur(self, entry: Entry, start_ns: int) -> Occurrence:
        step = entry.step
        open_end_ns = min(self._lap_end_ns, self.open_end_ns) if entry.index < len(self.scripted) else NEVER_NS
        end_ns = start_ns + to_ns(step.for_s) if step.for_s else open_end_ns
        occurrence = Occurrence(entry, start_ns, end_ns, number=entry.occurred)
        rng = np.random.default_rng([self._settings.seed, entry.index, entry.occurred])
        if isinstance(step, Attack) and entry.latest:  # two at once would add up to more than its budget
            self.stop(entry.latest, start_ns)
        if isinstance(step, RandomEvents):
            self._begin_scenario(occurrence, str(step.source), rng)
        elif isinstance(step, Event):
            occurrence.event = step
            self.commands.cause(occurrence)
        elif isinstance(step, Recorded) and not step.is_attack:
            self.on_event(step.kind, None, start_ns)
        elif isinstance(step, Actuator):
            link = self._links[self._equipment.actuators[step.target[0]]]
            link.actuate(Writer(step, start_ns, lambda: occurrence.end_ns, rng, entry.effect))
        elif isinstance(step, Attack) and entry.selection:
            occurrence.begin_attack(self._equipment, rng, self._first_place + entry.index, self._links)
        entry.occurred += 1
        entry.first_ns = start_ns if entry.first_ns is None else entry.first_ns
        entry.latest = occurrence
        self.on_occurrence(occurrence)
        bisect.insort(self.occurrences, occurrence, key=lambda one: one.entry.index)
        return occurrence

    def _begin_scenario(self, occurrence: Occurrence, source: str, rng: np.random.Generator) -> None:
        if source not in self._links:  # in recorded data, it only marks a stretch
            return
        scenario = self._equipment.plants[source].scenario
        assert scenario is not None
        end_ns = min(occurrence.end_ns, self._end_ns)
        duration_s = (end_ns - occurrence.start_ns) / SECOND_NS
        self._players[occurrence] = ScenarioPlayer(scenario, rng, occurrence.start_ns, duration_s)

    def _event_happens(self, event: Event, start_ns: int) -> None:
        self._announce(start_ns, event.event)
        self.on_event(event.event, event, start_ns)

    def _note_of(self, occurrence: Occurrence) -> Note:
        entry, event = occurrence.entry, occurrence.event
        text = (event or entry.step).describe()
        if entry.is_attack:
            return Note(
                occurrence.start_ns, "attack", entry.name, text, words=entry.words, targets=self._targets_of(entry.step)
            )
        kind: NoteKind = "scenario" if occurrence.is_drawn else "command"
        words = self._words(event) if event and occurrence.is_drawn else entry.words
        end_ns = None if occurrence.end_ns == NEVER_NS else occurrence.end_ns
        element = " ".join(filter(None, (one.element_label for one in (event, event and event.sequel) if one)))
        return Note(occurrence.start_ns, kind, entry.name, text, end_ns=end_ns, words=words, element=element)

    def _targets_of(self, step: Step | Phase) -> tuple[str, ...]:
        if isinstance(step, Attack):
            return self._equipment.expanded(step.target)
        return step.targets if isinstance(step, Recorded) and step.is_attack else ()


def _looks_back(entry: Entry) -> bool:
    return isinstance(entry.step, Attack) and entry.step.lookback_s > 0
