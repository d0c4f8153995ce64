"""A user's attack as the bench holds it. The attack itself is in a child process, which gets each view in turn."""

import hashlib
import itertools
from functools import partial
from pathlib import Path
from typing import Any
from weakref import finalize

from pydantic import PrivateAttr

from gridbench.attack_injector.attack import Attack, AttackLost, Proposal, View
from gridbench.attack_injector.in_child import AttackInChild, DetectorFacts, StepInChild, Traits, ViewFacts
from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document
from gridbench.core.streams import Group
from gridbench.hosting.hosted import Hosted
from gridbench.hosting.objects import Code
from gridbench.hosting.process import ProcessEnded
from gridbench.models.detectors.detector import Detector

_numbers = itertools.count()


class OwnAttackClass:
    """A user's subclass of Attack. All the steps of a drill that name it share its process."""

    def __init__(self, reference: str, folder: Path) -> None:
        code = Code.named(reference, folder)
        self.hosted = Hosted(code, partial(AttackInChild, code))
        try:
            self.hosted.load()
        except ProcessEnded as ending:
            raise BadInput(f"while it was being loaded, {ending}") from None
        modules = sorted(Path(file).read_bytes() for file in self.hosted.files())
        self.sha256 = hashlib.sha256(b"".join([code.pickled or b"", *modules])).hexdigest()
        self.forgotten: list[int] = []  # the numbers of the steps and memories that the child may drop

    def step(self, document: Document, *place: str | int) -> "HostedAttack":
        try:
            traits: Traits = self.hosted.call(AttackInChild.parse, document, place)
        except ProcessEnded as ending:
            raise document.error(place, f"while the attack's settings were checked, {ending}") from None
        attack = HostedAttack.model_construct(traits.given, **traits.common)
        attack._class, attack._traits = self, traits
        attack._step = _Numbered(self.forgotten)
        attack._data, attack._folder = document.at(place), document.folder.resolve()
        return attack


class _Numbered:
    """Stands for something that the child keeps for as long as this lives."""

    def __init__(self, forgotten: list[int]) -> None:
        self.number = next(_numbers)
        finalize(self, forgotten.append, self.number)


class HostedAttack(Attack):
    _class: OwnAttackClass = PrivateAttr()
    _traits: Traits = PrivateAttr()
    _step: _Numbered = PrivateAttr()
    _data: dict[str, Any] = PrivateAttr()
    _folder: Path = PrivateAttr()

    @property
    def own_class(self) -> OwnAttackClass:
        return self._class

    @property
    def drops(self) -> bool:  # type: ignore[override]
        return self._traits.drops

    @property
    def needs(self) -> str:  # type: ignore[override]
        return self._traits.needs

    @property
    def lookback_s(self) -> float:
        return self._traits.lookback_s

    @property
    def is_memoryless(self) -> bool:
        return self._traits.is_memoryless

    def written(self) -> dict[str, Any]:
        return super().written() | self._traits.own_settings

    def check(self, detector: Detector | None, reach: list[tuple[Group, str]]) -> None:
        facts = detector and DetectorFacts.of(detector)
        try:
            self._class.hosted.call(AttackInChild.check, self._in_child(), facts, reach, served=_Served(detector))
        except ProcessEnded as ending:
            raise BadInput(f"while the attack's settings were checked, {ending}") from None

    def propose(self, view: View) -> Proposal:
        own_class = self._class
        if "child" not in view.memory:
            view.memory["child"] = _Numbered(own_class.forgotten)
        forgotten = [own_class.forgotten.pop() for _ in range(len(own_class.forgotten))]
        arguments = self._in_child(), ViewFacts.of(view, view.memory["child"].number), forgotten
        try:
            proposal, state = own_class.hosted.call(
                AttackInChild.propose, *arguments, served=_Served(view.detector, view)
            )
        except ProcessEnded as ending:
            raise AttackLost(str(ending)) from None
        view.rng.bit_generator.state = state  # the injector draws its own lots from the same generator
        return proposal

    def _in_child(self) -> StepInChild:
        aim = {"attack": self.attack, "target": self.target, "against": self.against}
        return StepInChild(self._step.number, self._data, self._folder, aim)


class _Served:
    """What the child may ask for during a call: the past, and the detector's answers. It holds no truth."""

    def __init__(self, detector: Detector | None, view: View | None = None) -> None:
        self._detector, self._view = detector, view

    def of_the_detector(self, method: str, *arguments: Floats) -> Any:
        return getattr(self._detector, method)(*arguments)

    def of_the_view(self, method: str, *arguments: float) -> Any:
        return getattr(self._view, method)(*arguments)

    def about(self) -> tuple[Group, DetectorFacts | None]:
        assert self._view is not None
        return self._view.group, DetectorFacts.of(self._detector) if self._detector else None
