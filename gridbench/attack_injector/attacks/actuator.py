"""An attack on the plant itself: it sets an actuator again and again, racing the controller."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.describing import Offer, OfferedStream, Slider, Wording
from gridbench.attack_injector.injector import Effect
from gridbench.core.clock import to_ns
from gridbench.core.settings import Duration, wrong

JITTER_S = 0.005


class Actuator(Attack):
    """Forces the actuators of one source, such as reactor.spray, and changes no reading."""

    slider: ClassVar[Slider | None] = Slider("value", 0, 100, 1, 80, "%")
    value: float
    """What is written to the actuator, in its own unit."""
    period_s: Duration = Field(0.1, alias="period", ge=0.01)
    """How often it is written."""
    success: float = Field(1.0, ge=0, le=1)
    """The chance that the attacker gets a connection at all."""

    @model_validator(mode="after")
    def _plain(self) -> Self:
        for key in self.model_fields_set & {"budget", "norm", "unit", "against"}:
            raise wrong(key, "an actuator attack writes exactly its `value`, and takes no such setting")
        return self

    def in_words(self, wording: Wording) -> str:
        return f"{wording.on} forced to {self.value:g}"

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        yield from (Offer(f"Force {actuator}", {"target": actuator}) for actuator in stream.actuators)


@dataclass
class Writer:
    """One occurrence: what it writes, and when."""

    attack: Actuator
    start_ns: int
    end_ns: Callable[[], int]  # which an operator may bring forward
    rng: np.random.Generator
    effect: Effect
    next_ns: int = field(init=False)

    def __post_init__(self) -> None:
        self.connected = self.rng.random() < self.attack.success
        self.next_ns = self.start_ns + to_ns(self.rng.uniform(0, self.attack.period_s))

    @property
    def settings(self) -> dict[str, float]:
        """By the actuators' own names."""
        return {target.rpartition(".")[2]: self.attack.value for target in self.attack.target}

    @property
    def done(self) -> bool:
        return not self.connected or self.next_ns >= self.end_ns()

    def due(self, until_ns: int) -> Iterator[int]:
        """The times of its writes before `until_ns`."""
        while not self.done and self.next_ns < until_ns:
            yield self.next_ns
            self.next_ns += to_ns(self.attack.period_s)
