"""A user's attack in its child process. Its view and its detector there ask the bench for what they lack."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gridbench.attack_injector.attack import Attack, Proposal, View, checked_proposal
from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document, Place
from gridbench.core.streams import Group
from gridbench.hosting.child import ask_the_bench
from gridbench.hosting.objects import Code
from gridbench.models.card import Card
from gridbench.models.detectors.detector import Detector


class Traits(NamedTuple):
    """All that the bench must know of one step."""

    common: dict[str, Any]  # the values of the fields that every attack has
    given: set[str]  # those of them that the step sets
    own_settings: dict[str, Any]  # as they are written
    drops: bool
    needs: str
    lookback_s: float
    is_memoryless: bool


class StepInChild(NamedTuple):
    number: int
    data: dict[str, Any]
    folder: Path
    aim: dict[str, Any]  # the fields that the bench has spelt out


class DetectorFacts(NamedTuple):
    card: Card
    scale: Floats | None
    threshold: float | None
    differentiable: bool
    has_memory: bool

    @classmethod
    def of(cls, detector: Detector) -> "DetectorFacts":
        return cls(detector.card, detector.scale, detector.threshold, detector.differentiable, detector.has_memory)


class ViewFacts(NamedTuple):
    memory_number: int
    streams: int  # of the group, which is sent again only when it has grown
    stream: Ints
    values: Floats
    device_ns: Ints
    targeted: Flags
    elapsed_s: Floats
    unit: Floats
    rng_state: Any

    @classmethod
    def of(cls, view: View, memory_number: int) -> "ViewFacts":
        arrays = view.stream, view.values, view.device_ns, view.targeted, view.elapsed_s, view.unit
        return cls(memory_number, len(view.group.streams), *arrays, view.rng.bit_generator.state)


class _DetectorOfTheBench(Detector):
    def __init__(self, facts: DetectorFacts) -> None:
        super().__init__(facts.card, facts.scale)
        self.threshold, self.differentiable, self.has_memory = facts.threshold, facts.differentiable, facts.has_memory

    def probabilities(self, windows: Floats) -> Floats:
        return ask_the_bench("of_the_detector", "probabilities", windows)

    def gradient(self, windows: Floats, class_weights: Floats) -> Floats:
        return ask_the_bench("of_the_detector", "gradient", windows, class_weights)


class _ViewOfTheBench(View):
    def past(self, age_s: float) -> tuple[Floats, Ints]:
        return ask_the_bench("of_the_view", "past", age_s)

    def received(self, age_s: float) -> tuple[Floats, Ints]:
        return ask_the_bench("of_the_view", "received", age_s)

    def windows(self) -> tuple[Floats, Floats, list[int]]:
        return ask_the_bench("of_the_view", "windows")


@dataclass
class _Occurrence:
    """What is kept of one occurrence of a step, on one group."""

    group: Group
    detector: Detector | None
    memory: dict[Any, Any] = field(default_factory=dict)


class AttackInChild:
    def __init__(self, code: Code) -> None:
        self._class, self._reference = code.load()
        if not (isinstance(self._class, type) and issubclass(self._class, Attack)):
            raise BadInput(f"{code.reference} must be a subclass of gridbench.Attack")
        self._steps: dict[int, Attack] = {}
        self._occurrences: dict[int, _Occurrence] = {}
        self._rng = np.random.default_rng()

    def parse(self, document: Document, place: Place) -> Traits:
        try:
            attack = document.parse(self._class, *place).model_copy(update={"attack": self._reference})
        except SystemExit:
            raise document.error(place, "the attack called sys.exit() while its settings were checked") from None
        common = {name: getattr(attack, name) for name in Attack.model_fields}
        written_as = {field.alias or name for name, field in Attack.model_fields.items()}
        own = {key: value for key, value in attack.written().items() if key not in written_as}
        given = attack.model_fields_set & common.keys()
        return Traits(common, given, own, attack.drops, attack.needs, attack.lookback_s, attack.is_memoryless)

    def check(self, step: StepInChild, detector: DetectorFacts | None, reach: list[tuple[Group, str]]) -> None:
        try:
            self._attack_of(step).check(detector and _DetectorOfTheBench(detector), reach)
        except ValueError as error:
            raise BadInput(str(error)) from None

    def propose(self, step: StepInChild, facts: ViewFacts, forgotten: list[int]) -> tuple[Proposal, Any]:
        """Return the proposal, and the state in which the attack has left its generator."""
        for number in forgotten:
            self._steps.pop(number, None)
            self._occurrences.pop(number, None)
        if step.number not in self._steps:
            self._steps[step.number] = self._attack_of(step)
        occurrence = self._occurrence_of(facts)
        self._rng.bit_generator.state = facts.rng_state
        arrays = facts.stream, facts.values, facts.device_ns, facts.targeted, facts.elapsed_s, facts.unit
        no_history: Any = None
        view = _ViewOfTheBench(
            occurrence.group, *arrays, self._rng, occurrence.memory, occurrence.detector, no_history, no_history, 0
        )
        return checked_proposal(self._steps[step.number], view), self._rng.bit_generator.state

    def _attack_of(self, step: StepInChild) -> Attack:
        return Document(step.data, "step", step.folder).parse(self._class).model_copy(update=step.aim)

    def _occurrence_of(self, facts: ViewFacts) -> _Occurrence:
        known = self._occurrences.get(facts.memory_number)
        if known is None or len(known.group.streams) != facts.streams:
            group, detector = ask_the_bench("about")
            known = _Occurrence(group, detector and _DetectorOfTheBench(detector), known.memory if known else {})
            self._occurrences[facts.memory_number] = known
        return known
