"""Attacks that falsify values, knowing nothing of any detector."""

import math
from typing import Literal

from pydantic import Field

from gridbench.attack_injector.attack import Attack, View
from gridbench.streams import Floats


class Noise(Attack):
    """Adds independent noise to each value."""

    scale: float = Field(ge=0)
    """Its standard deviation, for either distribution."""
    distribution: Literal["normal", "uniform"] = "normal"

    def propose(self, view: View) -> Floats:
        shape, edge = view.values.shape, math.sqrt(3)
        draw = (
            view.rng.standard_normal(shape) if self.distribution == "normal" else view.rng.uniform(-edge, edge, shape)
        )
        return view.values + self.scale * view.unit * draw


class Bias(Attack):
    """Adds a constant."""

    offset: float

    def propose(self, view: View) -> Floats:
        return view.values + self.offset * view.unit
