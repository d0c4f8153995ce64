"""Attacks that silence sensors."""

from collections.abc import Iterator
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from gridbench.attack_injector.attack import Attack, Proposal, View
from gridbench.attack_injector.budget import BudgetedParties
from gridbench.attack_injector.describing import Offer, OfferedStream, Slider, Wording
from gridbench.core.labels import NORMAL
from gridbench.core.settings import Duration, wrong
from gridbench.models.robustness.deletion import worst_from_now
from gridbench.models.robustness.search import other_classes


class Drop(Attack):
    """Makes values go missing: always, at random, or in bursts."""

    drops: ClassVar[bool] = True
    slider: ClassVar[Slider | None] = Slider("probability", 0, 1, 0.05, 1, "probability")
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

    @property
    def is_memoryless(self) -> bool:
        """A budget draws lots too, which would then come in another order."""
        return type(self) is Drop and self.burst_s is None and self.budget is None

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
        acted = view.targeted & (draw < chance)
        if self.burst_s and self.budget:
            # A burst that is under way keeps its share of the budget until it ends.
            dropping = view.remembered("dropping", acted.shape[1:], False)
            parties = BudgetedParties.of(view.group.sensors, view.zones, len(acted))
            is_under_way = parties.touched_by(dropping[view.stream])
            priority = np.where(is_under_way, 1, view.rng.random(is_under_way.shape))
            acted = dropping[view.stream] = parties.highest(acted, priority, int(self.budget))
        return Proposal(np.full(view.values.shape, np.nan), acted)

    def in_words(self, wording: Wording) -> str:
        part = "" if self.probability == 1 else f"{100 * self.probability:.3g}% of "
        return f"the loss of {part}{wording.on}"

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        yield Offer("Drop")


class Silence(Attack):
    """Silences the sensors whose loss best misleads a detector. It chooses once, and they then stay silent."""

    drops: ClassVar[bool] = True
    needs: ClassVar[Literal["nothing", "verdicts", "gradients"]] = "verdicts"
    slider: ClassVar[Slider | None] = Slider("budget", 1, 4, 1, 2, "sensors")
    budget: float = Field(ge=0, multiple_of=1)
    """How many sensors. A zone counts as one."""
    goal: Literal["hide", "any"] = "hide"
    """`hide` waits for the clean twin to alarm, and aims at `normal`. `any` aims at once at any other verdict."""

    def propose(self, view: View) -> Proposal:
        assert view.detector is not None
        silent = view.remembered("silent", view.values.shape[1:], False)
        chosen = view.remembered("chosen", (), False)
        if not chosen[view.stream].all():
            clean, seen, columns = view.windows()
            probabilities = view.detector.probabilities(clean)
            normal = np.array(view.detector.card.classes) == NORMAL
            wanted = other_classes(probabilities) if self.goal == "any" else np.tile(normal, (len(clean), 1))
            ready = ~wanted[np.arange(len(clean)), probabilities.argmax(axis=1)] & ~np.isnan(clean[:, 0]).all(axis=1)
            for row in np.flatnonzero(ready & ~chosen[view.stream]):
                free = view.targeted[row, columns]
                zones = None if view.zones is None else view.zones[row][:, columns]
                silent[view.stream[row], columns] = worst_from_now(
                    view.detector, seen[row], wanted[row], free, int(min(self.budget, free.sum())), zones
                )
                chosen[view.stream[row]] = True
        acted = silent[view.stream] if self.budget else None
        return Proposal(np.full(view.values.shape, np.nan), acted)

    def in_words(self, wording: Wording) -> str:
        return f"the loss of the {self.budget:g} sensors of {wording.on} that {self.against} needs most"

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        for watcher in stream.watchers:
            if watcher.sensors > 1:
                settings = {"against": watcher.name, "goal": "any"}
                yield Offer(f"Worst-case sensor loss for {watcher.name}", settings, watcher.channels)
