"""Attacks that silence sensors."""

from typing import ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from gridbench.attack_injector.attack import Attack, Proposal, View
from gridbench.settings import Duration, wrong


class Drop(Attack):
    """Makes values go missing: always, at random, or in bursts."""

    drops: ClassVar[bool] = True
    probability: float = Field(1.0, ge=0, le=1)
    """The share of values that are lost."""
    burst_s: Duration | None = Field(None, alias="burst")
    """The mean length of a loss. Without it, each sample is drawn anew."""
    frames: bool = False
    """The targeted channels of a sample are lost together."""

    @model_validator(mode="after")
    def _bursts_end(self) -> Self:
        if self.burst_s and self.probability == 1:
            raise wrong("burst", "needs a `probability` below 1, the share of time that is lost")
        return self

    def propose(self, view: View) -> Proposal:
        draw = view.rng.random((len(view.values), 1 if self.frames else view.values.shape[1]))
        chance = np.full(draw.shape, self.probability)
        if self.burst_s:
            # A two-state chain that is down for that share of the time, in spells of that mean length.
            state = view.remembered("lost", draw.shape[1:], np.nan)
            recover = min(1 / (self.burst_s * view.group.rate_hz), 1, 1 / max(self.probability, 1e-9) - 1)
            fail = recover * self.probability / (1 - self.probability)
            was = state[view.stream]
            chance = np.where(np.isnan(was), chance, np.where(was == 1, 1 - recover, fail))
            state[view.stream] = draw < chance
        return Proposal(np.full(view.values.shape, np.nan), acted=draw < chance)
