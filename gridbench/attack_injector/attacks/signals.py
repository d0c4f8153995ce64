"""Attacks that falsify values, knowing nothing of any detector."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from gridbench.attack_injector.attack import Attack, Proposal, View, WindowBatch
from gridbench.settings import Duration
from gridbench.streams import Floats


class _SampleBySample(Attack):
    @property
    def is_memoryless(self) -> bool:
        return type(self).__module__ == __name__  # a user's subclass may remember anything


class Noise(_SampleBySample):
    """Adds independent noise to each value."""

    scale: float = Field(ge=0)
    """Its standard deviation, for either distribution."""
    distribution: Literal["normal", "uniform"] = "normal"

    def propose(self, view: View) -> Floats:
        return view.values + self.scale * view.unit * self._draw(view.rng, view.values.shape)

    def change_of(self, batch: WindowBatch) -> Floats:
        return self.scale * self._draw(batch.rng, batch.windows.shape)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        edge = math.sqrt(3)
        return rng.standard_normal(shape) if self.distribution == "normal" else rng.uniform(-edge, edge, shape)


class Bias(_SampleBySample):
    """Adds a constant."""

    offset: float

    def propose(self, view: View) -> Floats:
        return view.values + self.offset * view.unit


class Scale(_SampleBySample):
    """Multiplies by a constant."""

    factor: float

    def propose(self, view: View) -> Floats:
        return view.values * self.factor


class Ramp(_SampleBySample):
    """Adds an offset that grows from 0."""

    slope: float
    """Growth in each second."""

    def propose(self, view: View) -> Floats:
        return view.values + self.slope * view.elapsed_s[:, None] * view.unit


class Spike(Attack):
    """Adds to single samples: the first, and then one in each period."""

    size: float
    period_s: Duration | None = Field(None, alias="period")

    def propose(self, view: View) -> Proposal:
        turn = np.floor((view.elapsed_s + 1e-9) / (self.period_s or math.inf))
        last = view.remembered("turn", (), -1.0)
        due = turn > last[view.stream]
        last[view.stream] = turn
        return Proposal(view.values + self.size * view.unit, acted=due[:, None])
