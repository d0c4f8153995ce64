"""Attacks aimed at one detector."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from gridbench.attack_injector.attack import Attack, View
from gridbench.errors import unknown
from gridbench.models.detectors.detector import Detector
from gridbench.models.robustness.search import Search, other_classes
from gridbench.streams import NORMAL, Flags, Floats, Group


class Aimed(Attack):
    needs: ClassVar[Literal["nothing", "verdicts", "gradients"]] = "gradients"
    ahead: ClassVar[tuple[float, ...]] = (0,)  # the windows that it aims at, in window lengths from now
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
        last = seen.shape[1] - 1
        # Each window ahead, as it would be if the grid stood still and the attacker kept this change up.
        rows = np.arange(last + 1) + np.unique(np.rint(np.array(self.ahead) * last)).astype(int)[:, None]
        free = (rows >= last)[None, :, :, None] & view.targeted[:, None, None, columns]
        unit = view.unit[columns]
        wanted = self.wanted(view.detector, clean)
        search = Search(
            view.detector, seen[:, np.minimum(rows, last)], free, unit, self.budget, self.norm, wanted, True
        )
        values = view.values.copy()
        values[:, columns] += self.find(search, view)[:, 0] * unit
        return values


class Gradient(Aimed):
    """One step along the gradient, away from the clean twin's verdict."""

    def find(self, search: Search, view: View) -> Floats:
        return search.gradient_step()


class Goal(Aimed):
    # A sample stays in the detector's window. Aiming at the present one alone can undo the harm to later ones.
    ahead: ClassVar[tuple[float, ...]] = (0, 0.1, 0.2, 0.5, 1)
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
    """Estimates the slope from random tries, and so needs only the detector's answers."""

    needs: ClassVar[Literal["nothing", "verdicts", "gradients"]] = "verdicts"
    queries: int = Field(640, ge=32, le=10_000)
    """For each sample."""

    def find(self, search: Search, view: View) -> Floats:
        return search.by_queries(self.queries, view.rng)
