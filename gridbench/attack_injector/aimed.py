"""Attacks aimed at one detector."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from gridbench.attack_injector.attack import Attack, View
from gridbench.models.detector import Detector
from gridbench.models.perturbing import Search, other_classes
from gridbench.streams import Flags, Floats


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
