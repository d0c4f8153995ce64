"""Turns a drill's steps into occurrences: by time, by condition, or by an operator's hand."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import count

import numpy as np

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.actuator import Actuator
from gridbench.attack_injector.injector import Effect, Strike
from gridbench.attack_injector.targets import Selection
from gridbench.bench.files.drill_file import LABELS_OF_EVENTS, Drill, Phase
from gridbench.bench.files.equipment import Stage
from gridbench.bench.pipeline.commanded import CommandedTruth
from gridbench.clock import NEVER_NS, SECOND_NS, to_ns
from gridbench.steps import EVENTS, Event, Step
from gridbench.streams import Block, Flags, Group, Note

EVENT_SCORED_FOR_NS = 2 * SECOND_NS  # at least, because some events last less than one sample
KEPT_FOR_NS = 2 * SECOND_NS  # after its end, for samples that are still on their way


class Recorded(Step):
    """A step of a run that is being replayed. What it did is already in the data."""

    text: str
    is_attack: bool

    def describe(self) -> str:
        return self.text

    @property
    def kind(self) -> str:
        return self.text.partition(" ")[0].rpartition(":")[2]


@dataclass(eq=False)
class Part:
    """A step or a phase, with all its occurrences."""

    step: Step | Phase
    name: str
    index: int
    selection: Selection | None = None
    occurred: int = 0
    first_ns: int | None = None
    effect: Effect = field(default_factory=Effect)

    @property
    def is_attack(self) -> bool:
        return isinstance(self.step, Attack) or (isinstance(self.step, Recorded) and self.step.is_attack)


@dataclass(eq=False)
class Span:
    part: Part
    start_ns: int
    end_ns: int
    strike: Strike | None = None
    note: Note | None = None  # as last written


@dataclass(eq=False)
class _Trigger:
    part: Part
    step: Step
    armed_ns: int
    left: int
    selection: Selection
    held: set[tuple[Group, int]] = field(default_factory=set)  # the streams in which the condition holds now

    @property
    def awaited_kind(self) -> str | None:
        """The kind of event that it waits for, if that has no true label of its own to be seen by."""
        assert self.step.when is not None
        kind = (self.step.when.event or "").casefold()
        return kind if kind in EVENTS and kind not in LABELS_OF_EVENTS else None

    def fire(self, time_ns: int) -> int | None:
        """The start of the step's next occurrence, unless it is too early for one or none is left."""
        step = self.step
        assert step.when is not None
        if not self.left or time_ns < self.armed_ns:
            return None
        start_ns = time_ns + to_ns(step.when.after_s)
        self.left -= 1
        self.armed_ns = start_ns + max(1, to_ns(max(step.for_s or 0, step.every_s or 0)))
        return start_ns

    def holds(self, block: Block) -> Flags:
        when = self.step.when
        assert when is not None
        if when.event:
            pattern = LABELS_OF_EVENTS.get(when.event.casefold(), when.event.casefold())
            return np.array([fnmatchcase(label, pattern) for label in block.truth.tolist()])
        above = block.clean > (np.inf if when.above is None else when.above)
        below = block.clean < (-np.inf if when.below is None else when.below)
        return ((above | below) & self.selection.mask(block.group)[block.stream]).any(axis=1)


class Timeline:
    def __init__(
        self, drill: Drill, stage: Stage, origin_ns: int, note: Callable[[Note], None], loop: bool = False
    ) -> None:
        self._settings, self._stage, self._note, self.origin_ns = drill.settings, stage, note, origin_ns
        self.command: Callable[[Event, int], None] = lambda *_: None
        self.actuate: Callable[[Actuator, int, Callable[[], int], np.random.Generator], None] = lambda *_: None
        self.grace_ns = to_ns(drill.settings.grace_s)
        self.parts: list[Part] = []
        self.spans: list[Span] = []
        self._order = count()
        self._coming: list[tuple[int, int, Part, int | None]] = []
        self._triggers: list[_Trigger] = []
        self._recorded_events: list[tuple[int, str]] = []  # latest first
        self._commanded: defaultdict[str | None, CommandedTruth] = defaultdict(CommandedTruth)
        self.scripted = [*map(self._part, drill.steps), *map(self._part, drill.settings.phases)]
        attacks = [part for part in self.scripted if isinstance(part.step, Attack)]
        self._scripted_lookbacks = {part.index for part in attacks[1:] if _looks_back(part)}
        self._lap_ns = to_ns(drill.settings.duration_s) if loop and drill.settings.duration_s else 0
        self._lap_end_ns = NEVER_NS
        self._begin_lap(origin_ns)

    @property
    def has_conditions(self) -> bool:
        return bool(self._triggers)

    def strikes(self) -> list[Strike]:
        return [span.strike for span in self.spans if span.strike]

    def lookbacks(self) -> set[int]:
        """The places of the attacks that look back and come after another, whose changes they must carry on."""
        added = {span.part.index for span in self.spans if span.part.index >= len(self.scripted)}
        return self._scripted_lookbacks | {index for index in added if _looks_back(self.parts[index])}

    def commanded_truth(self, group: Group, _stream: str, time_ns: int) -> tuple[str, int] | None:
        commanded = self._commanded.get(group.source)
        return commanded.at(time_ns, group.arrival_period_ns) if commanded else None

    def attacks_at(self, now_ns: int) -> list[Span]:
        return [span for span in self.spans if span.part.is_attack and span.start_ns <= now_ns < span.end_ns]

    def advance(self, until_ns: int) -> None:
        """Begin all that starts before `until_ns`. Plants are told ahead, so that events keep their exact times."""
        while self._recorded_events and self._recorded_events[-1][0] < until_ns:
            self._announce(*self._recorded_events.pop())
        while self._coming or self._lap_end_ns < until_ns:
            if self._coming and self._coming[0][0] < until_ns:
                start_ns, _, part, end_ns = heapq.heappop(self._coming)
                span = self._occur(part, start_ns)
                span.end_ns = end_ns or span.end_ns
            elif self._lap_end_ns < until_ns:
                self._begin_lap(self._lap_end_ns)
            else:
                break

    def observe(self, block: Block) -> None:
        """Fire the conditions that begin to hold in this block."""
        for trigger in self._triggers:
            if trigger.awaited_kind:
                continue
            rows = zip(block.stream.tolist(), block.time_ns.tolist(), trigger.holds(block), strict=True)
            for stream, time_ns, holds in rows:
                key = block.group, stream
                if not holds:
                    trigger.held.discard(key)
                elif key not in trigger.held:
                    trigger.held.add(key)
                    start_ns = trigger.fire(time_ns)
                    if start_ns is not None:
                        self._occur(trigger.part, start_ns)

    def _announce(self, time_ns: int, kind: str) -> None:
        """Fire the conditions that wait for this kind of event."""
        for trigger in self._triggers:
            start_ns = trigger.fire(time_ns) if trigger.awaited_kind == kind else None
            if start_ns is not None:
                heapq.heappush(self._coming, (start_ns, next(self._order), trigger.part, None))

    def add(self, step: Step, now_ns: int) -> Span:
        """A step that the drill does not have, starting now."""
        return self._occur(self._part(step), now_ns)

    def add_recorded(self, notes: Iterable[Note]) -> None:
        """The steps of an earlier run, so that a replay scores the same stretches."""
        parts: dict[str, Part] = {}
        for note in notes:
            if note.subject not in parts:
                parts[note.subject] = self._part(
                    Recorded(name=note.subject, text=note.text, is_attack=note.kind == "attack")
                )
            heapq.heappush(self._coming, (note.time_ns, next(self._order), parts[note.subject], note.end_ns))

    def expect_recorded(self, commands: Iterable[Note]) -> None:
        """The events of an earlier run, for the conditions of another drill that is played on it."""
        self._recorded_events = sorted(((note.time_ns, note.text.partition(" ")[0]) for note in commands), reverse=True)

    def stop(self, span: Span, now_ns: int) -> None:
        span.end_ns = max(min(span.end_ns, now_ns), span.start_ns)
        if span.strike:
            span.strike.end_ns = span.end_ns

    def settle(self, now_ns: int, closing: bool = False) -> None:
        """Note what has begun and ended."""
        for span in self.spans:
            part = span.part
            if isinstance(part.step, Step) and span.start_ns <= now_ns and span.note is None:
                note = Note(span.start_ns, "attack", part.name, part.step.describe())
                span.note = note if part.is_attack else replace(note, kind="command", end_ns=span.end_ns)
                self._note(span.note)
            if span.note and span.note.end_ns is None and (closing or span.end_ns <= now_ns):
                span.note = replace(span.note, end_ns=min(span.end_ns, now_ns))
                self._note(span.note)

    def forget(self, scored_until_ns: int) -> None:
        """Drop what no sample or tick can still fall into."""
        before_ns = scored_until_ns - KEPT_FOR_NS
        self.spans = [span for span in self.spans if span.end_ns > before_ns]
        for commanded in self._commanded.values():
            commanded.forget(before_ns)

    def _part(self, step: Step | Phase) -> Part:
        selection = Selection(step.target, self._settings.holds) if isinstance(step, Attack) else None
        number = sum(isinstance(part.step, Step) for part in self.parts) + 1
        self.parts.append(Part(step, step.name or f"step {number}", len(self.parts), selection))
        return self.parts[-1]

    def _begin_lap(self, lap_ns: int) -> None:
        self._lap_end_ns = lap_ns + self._lap_ns if self._lap_ns else NEVER_NS
        self._triggers = []
        for part in self.scripted:
            step = part.step
            start_ns = lap_ns + to_ns(part.step.at_s)
            if isinstance(step, Step) and step.when:
                self._triggers.append(_Trigger(part, step, start_ns, step.repeat, Selection([step.when.channel or ""])))
                continue
            repeat, every_s = (step.repeat, step.every_s or 0) if isinstance(step, Step) else (1, 0)
            for turn in range(repeat):
                heapq.heappush(self._coming, (start_ns + to_ns(turn * every_s), next(self._order), part, None))

    def _occur(self, part: Part, start_ns: int) -> Span:
        step = part.step
        open_end_ns = self._lap_end_ns if part in self.scripted else NEVER_NS
        span = Span(part, start_ns, start_ns + to_ns(step.for_s) if step.for_s else open_end_ns)
        rng = np.random.default_rng([self._settings.seed, part.index, part.occurred])
        if isinstance(step, Attack):  # two occurrences at once would add up to more than its budget
            for earlier in self.spans:
                if earlier.part is part:
                    self.stop(earlier, start_ns)
        if isinstance(step, Event):
            self.command(step, start_ns)
            self._commanded[step.source].add(step, start_ns)
            self._announce(start_ns, step.event)
            span.end_ns = start_ns + max(to_ns(step.for_s or 0), EVENT_SCORED_FOR_NS)
        elif isinstance(step, Actuator):
            self.actuate(step, start_ns, lambda: span.end_ns, rng)
        elif isinstance(step, Attack) and part.selection:
            span.strike = Strike(step, start_ns, span.end_ns, part.selection, rng, place=part.index, effect=part.effect)
            if step.against:
                watch = self._stage.watches[step.against]
                span.strike.detector, span.strike.scale = watch.detector, watch.scale
        part.occurred += 1
        part.first_ns = start_ns if part.first_ns is None else part.first_ns
        self.spans = sorted([*self.spans, span], key=lambda span: span.part.index)
        return span


def _looks_back(part: Part) -> bool:
    return isinstance(part.step, Attack) and part.step.lookback_s > 0
