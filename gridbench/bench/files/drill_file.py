"""Drill files: what happens when, and what is expected of the detectors."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal, Self

from pydantic import ByteSize, Field, model_validator

from gridbench.attack_injector import targets
from gridbench.attack_injector.attack import MAX_LOOKBACK_S, Attack
from gridbench.attack_injector.attacks.actuator import Actuator
from gridbench.attack_injector.attacks.counterfeit import Counterfeit
from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.attack_injector.hosted import OwnAttackClass
from gridbench.bench.files.bench_file import find_file, load_bench, parse_bench, short_name
from gridbench.bench.files.counterfeits import checked_counterfeit
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.files.events import parse_event
from gridbench.bench.files.expectations import Expectation
from gridbench.bench.files.loaded_bench import Bench
from gridbench.bench.files.plants import with_drills_settings
from gridbench.bench.files.sent_steps import parse_sent_step
from gridbench.bench.files.zones import names_an_actuator
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput, unknown
from gridbench.core.labels import as_label
from gridbench.core.sent_steps import SENT_STEPS
from gridbench.core.settings import Document, Duration, File, Moment, Name, Patterns, Reference, Seed, Settings, wrong
from gridbench.core.steps import Condition, Step
from gridbench.ingest.files.options import ReadOptions
from gridbench.scoring.episodes import GRACE_S

STEP_KINDS = ("attack", "event", *SENT_STEPS)
MAX_STEPS = 2000
MAX_GRACE_S = 60
FEW_REPEATS = 100  # up to this many may come faster than the samples
MAX_OCCURRENCES = 100_000


class Phase(Settings):
    """A named stretch of the drill with its own scores."""

    name: Name
    """Names the phase in summaries and expectations."""
    at_s: Moment = Field(0.0, alias="at")
    """Time from the start of the drill."""
    for_s: Duration | None = Field(None, alias="for")
    """How long it lasts; without it, to the end."""

    def describe(self) -> str:
        return self.name


class DrillSettings(Settings):
    bench: str | dict[str, Any] | None = None
    """A built-in name, a path from this file, or what a bench file would hold."""
    recording: File | None = None
    """A run or a file, which the bench's detectors are then given in place of its sources."""
    reading: ReadOptions | None = None
    """How to read that file."""
    start_s: Moment = Field(0.0, alias="start")
    """The time in the recording at which the drill begins."""
    about: str = ""
    """What the drill shows. Its report begins with this."""
    seed: Seed = 0
    """The seed of all that is random."""
    duration_s: Duration | None = Field(None, alias="duration")
    """How long the drill lasts."""
    holds: Patterns = ()
    """The sensors and zones that the attacker controls. No attack reaches beyond them."""
    grace_s: Moment = Field(GRACE_S, alias="grace", le=MAX_GRACE_S)
    """How long an alarm may outlast an event before it is false."""
    timeout_s: Duration | None = Field(None, alias="timeout")
    """The longest that one call of your own detector or attack may take: 30 s by default, and 10 s in a live run."""
    memory_bytes: ByteSize = Field(ByteSize(2 * 10**9), alias="memory", ge=10**7)
    """How much the process of your own detector or attack may grow once it is loaded."""
    passes: Literal[1, 2] | None = None
    """With 2, it is first played without its attacks. That is the default where a device is under test."""
    plants: dict[Reference, dict[str, Any]] | None = None
    """Other settings for the bench's plants, such as their `loading`."""
    timeline: list[dict[str, Any]] | None = Field(None, max_length=MAX_STEPS)
    """The events and the attacks."""
    phases: tuple[Phase, ...] = Field((), max_length=MAX_STEPS)
    """Named parts of the drill, each with its own scores."""
    expect: tuple[Expectation, ...] = Field((), max_length=MAX_STEPS)
    """The limits that must hold for the drill to pass."""

    @model_validator(mode="after")
    def _has_its_recording(self) -> Self:
        if not self.recording and (self.reading or self.start_s):
            raise wrong("reading" if self.reading else "start", "goes with `recording`")
        if self.recording and self.plants:
            raise wrong("plants", "a `recording` has no plants to set")
        return self


@dataclass
class Drill:
    name: str = "run"
    settings: DrillSettings = field(default_factory=DrillSettings)
    steps: list[Step] = field(default_factory=list)

    @property
    def has_attacks(self) -> bool:
        return any(isinstance(step, Attack) for step in self.steps)

    @property
    def names(self) -> list[str]:
        """The names of the drill's named steps and of its phases."""
        return [step.name for step in self.steps if step.name] + [phase.name for phase in self.settings.phases]

    def written(self) -> dict[str, Any]:
        """Without a bench that it holds, which a run keeps in a file of its own."""
        written = self.settings.written() | {"timeline": [step.written() for step in self.steps]}
        return {key: value for key, value in written.items() if key != "bench" or isinstance(value, str)}


def bench_of(document: Document) -> Bench:
    """The bench that a drill names."""
    name = document.parse(DrillSettings).bench
    if isinstance(name, dict):
        return parse_bench(document.part("bench", name))
    with document.blame("bench"):
        if name is None:
            raise BadInput("say which bench the drill runs on: a built-in name such as demo, or a path")
        path = find_file(name, "bench", document.folder)
    return load_bench(path)


def drill_on(bench: Bench, document: Document) -> Drill:
    """The bench's plants get the settings that the drill gives them."""
    bench.sources = with_drills_settings(document, document.parse(DrillSettings).plants or {}, bench.sources)
    return parse_drill(document, bench.equipment)


def parse_step(document: Document, equipment: Equipment, holds: tuple[str, ...], *place: str | int) -> Step:
    """One step, checked against the equipment."""
    entry = document.at(place)
    kinds = [kind for kind in STEP_KINDS if kind in entry]
    if len(kinds) != 1:
        stray = [key for key in entry if key not in ("at", "for", "name", "target")] or ["?"]
        hint = "not several" if kinds else unknown("setting", stray[0], STEP_KINDS)
        raise document.error(place, f"a step needs either `attack` or `event`, or else `write` or `publish`; {hint}")
    step: Step
    if "event" in entry:
        step = parse_event(document, equipment, *place)
    elif kinds[0] in SENT_STEPS:
        step = parse_sent_step(document, equipment, kinds[0], *place)
    else:
        step = _aimed_attack(document, equipment, holds, *place)
    period_s = min((group.arrival_period_ns for group in equipment.groups), default=0) / SECOND_NS
    if step.every_s and step.every_s < period_s and step.repeat > FEW_REPEATS and not step.when:
        raise document.error((*place, "every"), f"it cannot repeat faster than the samples come, every {period_s:g} s")
    if step.when:
        with document.blame(*place, "when"):
            _check_condition(step.when, equipment, _own_labels(document))
    return step


def _aimed_attack(document: Document, equipment: Equipment, holds: tuple[str, ...], *place: str | int) -> Attack:
    attack = _parse_attack(document, equipment, *place)
    for pattern in () if isinstance(attack, Actuator) else attack.target:
        with document.blame(*place, "target"):
            targets.check(pattern, equipment.groups, equipment.zones)
    with document.blame(*place):
        if attack.lookback_s > MAX_LOOKBACK_S:
            raise BadInput(f"an attack can look back at most {MAX_LOOKBACK_S} s")
        attack = equipment.aim(attack, holds)
    if isinstance(attack, Counterfeit):
        return checked_counterfeit(attack, document, equipment, holds, *place)
    return attack


def _parse_attack(document: Document, equipment: Equipment, *place: str | int) -> Attack:
    name = str(document.at(place)["attack"])
    if ":" not in name:
        return document.choose("attack", ATTACKS, *place)
    if name not in equipment.own_attacks:
        with document.blame(*place, "attack"):
            equipment.own_attacks[name] = OwnAttackClass(name, document.folder)
    return equipment.own_attacks[name].step(document, *place)


def parse_drill(document: Document, equipment: Equipment) -> Drill:
    settings = document.parse(DrillSettings)
    for pattern in settings.holds:
        with document.blame("holds"):
            if pattern not in equipment.zones and not names_an_actuator(pattern, equipment.actuators):
                targets.check(pattern, equipment.groups, equipment.zones)
    steps = [
        parse_step(document, equipment, settings.holds, "timeline", i) for i in range(len(settings.timeline or ()))
    ]
    if sum(step.repeat for step in steps) > MAX_OCCURRENCES:
        raise document.error(("timeline",), f"its steps happen more than the limit of {MAX_OCCURRENCES:,} times in all")
    names: list[str] = []
    parts: list[tuple[str, int, Step | Phase]] = [("timeline", index, step) for index, step in enumerate(steps)]
    for key, index, part in parts + [("phases", index, phase) for index, phase in enumerate(settings.phases)]:
        with document.blame(key, index):
            _check_fits(part, settings.duration_s)
            if equipment.recorded_s is not None and part.at_s >= equipment.recorded_s:
                raise BadInput(f"it starts at {part.at_s:g} s, past the recording's end at {equipment.recorded_s:g} s")
            if part.name in names:
                raise BadInput(f"the name {part.name!r} is already taken")
            names += [part.name] if part.name else []
    for index, expectation in enumerate(settings.expect):
        with document.blame("expect", index):
            expectation.check(equipment, names)
    return Drill(short_name(document), settings, steps)


def _check_fits(part: Step | Phase, duration_s: float | None) -> None:
    start_s = part.at_s
    if isinstance(part, Step) and not part.when:
        start_s += (part.repeat - 1) * (part.every_s or 0)
    if duration_s is not None and start_s >= duration_s:
        raise BadInput(f"it starts at {start_s:g} s, past the drill's end at {duration_s:g} s")
    if duration_s is not None and (end_s := round(start_s + (part.for_s or 0), 9)) > duration_s:
        raise BadInput(f"it ends at {end_s:g} s, past the drill's end at {duration_s:g} s")


def _own_labels(document: Document) -> set[str]:
    """The true labels that a drill's own steps give."""
    return {as_label(str(entry["label"])) for entry in document.data.get("timeline") or () if "label" in entry}


def _check_condition(condition: Condition, equipment: Equipment, own_labels: set[str]) -> None:
    if condition.alarm:
        if condition.alarm not in equipment.detectors:
            raise BadInput(unknown("detector", condition.alarm, equipment.detectors))
        return
    if condition.channel:
        targets.check(condition.channel, equipment.groups)
        return
    wanted = str(condition.event).casefold()
    cards = [installed.detector.card for installed in equipment.detectors.values()]
    if wanted in equipment.event_kinds or not cards:
        return
    labels = own_labels | {label for plant in equipment.known_plants.values() for label in plant.labels}
    labels |= {label for card in cards for label in (*card.classes, *card.truth)}
    if not any(fnmatchcase(label.casefold(), wanted) for label in labels):
        raise BadInput(unknown("event", condition.event, [*equipment.event_kinds, *sorted(labels)]))
