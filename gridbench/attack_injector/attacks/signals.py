"""Attacks that falsify values, knowing nothing of any detector."""

import math
from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from gridbench.attack_injector.attack import Attack, Proposal, View, WindowBatch
from gridbench.attack_injector.describing import Offer, OfferedStream, Slider, Wording
from gridbench.core.arrays import Floats
from gridbench.core.settings import Duration


class _SampleBySample(Attack):
    @property
    def is_memoryless(self) -> bool:
        return type(self).__module__ == __name__  # a user's subclass may remember anything


class Noise(_SampleBySample):
    """Adds independent noise to each value."""

    slider: ClassVar[Slider | None] = Slider("scale", 0, 1, 0.01, 0.1)
    scale: float = Field(ge=0)
    """The noise's standard deviation, for either distribution."""
    distribution: Literal["normal", "uniform"] = "normal"
    """The distribution from which the noise is drawn."""

    def propose(self, view: View) -> Floats:
        return view.values + self.scale * view.unit * self._draw(view.rng, view.values.shape)

    def change_of(self, batch: WindowBatch) -> Floats:
        return self.scale * self._draw(batch.rng, batch.windows.shape)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        edge = math.sqrt(3)
        return rng.standard_normal(shape) if self.distribution == "normal" else rng.uniform(-edge, edge, shape)

    def in_words(self, wording: Wording) -> str:
        return f"noise of {wording.sized(self.scale)} on {wording.on}"

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        yield Offer("Noise")


class Bias(_SampleBySample):
    """Adds a constant."""

    slider: ClassVar[Slider | None] = Slider("offset", -1, 1, 0.01, 0.25)
    offset: float
    """The constant that is added."""

    def propose(self, view: View) -> Floats:
        return view.values + self.offset * view.unit

    def in_words(self, wording: Wording) -> str:
        return f"a bias of {wording.sized(self.offset, '+')} on {wording.on}"

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        yield Offer("Bias")


class Scale(_SampleBySample):
    """Multiplies by a constant."""

    factor: float
    """The constant by which each value is multiplied."""

    def propose(self, view: View) -> Floats:
        return view.values * self.factor

    def in_words(self, wording: Wording) -> str:
        return f"a gain of {self.factor:g} on {wording.on}"


class Ramp(_SampleBySample):
    """Adds an offset that grows from 0."""

    slope: float
    """Growth in each second."""

    def propose(self, view: View) -> Floats:
        return view.values + self.slope * view.elapsed_s[:, None] * view.unit

    def in_words(self, wording: Wording) -> str:
        return f"a ramp of {wording.sized(self.slope, '+')} a second on {wording.on}"


class Spike(Attack):
    """Adds to single samples: the first, and then one in each period."""

    size: float
    """What is added to such a sample."""
    period_s: Duration | None = Field(None, alias="period")
    """The time from one spike to the next. Without it, there is one spike."""

    def propose(self, view: View) -> Proposal:
        turn = np.floor((view.elapsed_s + 1e-9) / (self.period_s or math.inf))
        last = view.remembered("turn", (), -1.0)
        due = turn > last[view.stream]
        last[view.stream] = turn
        return Proposal(view.values + self.size * view.unit, acted=due[:, None])

    def in_words(self, wording: Wording) -> str:
        return f"spikes of {wording.sized(self.size, '+')} on {wording.on}"
