"""Attacks aimed at one detector."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from gridbench.attack_injector.attack import Attack, View
from gridbench.errors import unknown
from gridbench.models.detector import Detector
from gridbench.models.perturbing import Search, other_classes
from gridbench.streams import NORMAL, Flags, Floats, Group


class Aimed(Attack):
    needs: ClassVar[Literal["nothing", "verdicts", "gradients"]] = "gradients"
    unit: Literal["channel", "model"] = "model"
    budget: float = Field(ge=0)
    norm: Literal["linf", "l2"] = "l2"

    def wanted(self, detector: Detector, clean: Floats) -> Flags:
        return other_classes(detector.probabilities(clean))

    def find(self, search: Search, view: View) -> Floats:
        raise NotImplementedError

    def propose(self, view: View) -> Floats:
        assert view.detector is not None
        clean, seen, columns = view.windows()
        free = np.zeros(seen.shape, bool)
        free[:, -1] = view.targeted[:, columns]
        unit = view.unit[columns]
        search = Search(view.detector, seen, free, unit, self.budget, self.norm, self.wanted(view.detector, clean))
        values = view.values.copy()
        values[:, columns] += self.find(search, view)[:, -1] * unit
        return values


class Gradient(Aimed):
    """One step along the gradient, away from the clean twin's verdict."""

    def find(self, search: Search, view: View) -> Floats:
        return search.single_step()


class Goal(Aimed):
    goal: Literal["any", "hide", "fake"] = "any"
    """Any other verdict than the clean twin's, `normal` whatever happens, or an alarm."""
    label: str | None = None
    """With `fake`, the class to fake."""

    def check(self, detector: Detector | None, reach: list[tuple[Group, str]]) -> None:
        assert detector is not None
        alarms = [name for name in detector.card.classes if name != NORMAL]
        if self.label is not None and self.goal != "fake":
            raise ValueError("`label` goes with `goal: fake`")
        if self.label is not None and self.label not in alarms:
            raise ValueError(unknown("label", self.label, alarms))

    def wanted(self, detector: Detector, clean: Floats) -> Flags:
        if self.goal == "any":
            return super().wanted(detector, clean)
        classes = np.array(detector.card.classes)
        wanted = classes == self.label if self.label else (classes == NORMAL) == (self.goal == "hide")
        return np.tile(wanted, (len(clean), 1))


class Iterated(Goal):
    """Projected gradient ascent."""

    steps: int = Field(10, ge=1, le=1000)

    def find(self, search: Search, view: View) -> Floats:
        return search.iterated(self.steps)


class Query(Goal):
    """Random search, which needs only the detector's answers."""

    needs: ClassVar[Literal["nothing", "verdicts", "gradients"]] = "verdicts"
    queries: int = Field(200, ge=1, le=10_000)
    """For each sample."""

    def find(self, search: Search, view: View) -> Floats:
        return search.by_queries(self.queries, view.rng)
