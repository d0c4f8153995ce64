"""Attacks aimed at one detector."""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from gridbench.attack_injector.attack import Attack, View, WindowBatch
from gridbench.errors import unknown
from gridbench.models.detectors.detector import Detector
from gridbench.models.robustness.search import Search, other_classes
from gridbench.streams import NORMAL, Flags, Floats, Group

CHUNK_INPUTS = 5000  # of recorded windows, attacked at once; a round of queries copies each 80 times


class Aimed(Attack):
    needs: ClassVar[Literal["nothing", "verdicts", "gradients"]] = "gradients"
    ahead: ClassVar[tuple[float, ...]] = (0,)  # the windows that it aims at, in window lengths from now
    unit: Literal["channel", "model"] = "model"
    budget: float = Field(ge=0)
    norm: Literal["linf", "l2"] = "l2"

    def check(self, detector: Detector | None, reach: list[tuple[Group, str]]) -> None:
        if detector and self.needs == "gradients":
            detector.prepare_gradients()

    def wanted(self, detector: Detector, clean: Floats) -> Flags:
        return other_classes(detector.probabilities(clean))

    def find(self, search: Search, rng: np.random.Generator) -> Floats:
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
        values[:, columns] += self.find(search, view.rng)[:, 0] * unit
        return values

    def change_of(self, batch: WindowBatch) -> Floats:
        windows = batch.windows[:, None]
        wrong = np.arange(len(batch.detector.card.classes)) != batch.labels[:, None]
        whole = Search(batch.detector, windows, ~np.isnan(windows), batch.unit, self.budget, self.norm, wrong)
        chunks = np.array_split(np.arange(len(windows)), min(len(windows), 1 + windows.size // CHUNK_INPUTS))
        return np.concatenate([self.find(whole.of_cases(rows), batch.rng) for rows in chunks])


class Gradient(Aimed):
    """One step along the gradient, away from the clean twin's verdict."""

    def find(self, search: Search, rng: np.random.Generator) -> Floats:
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
        super().check(detector, reach)
        alarms = [name for name in detector.card.classes if name != NORMAL]
        if self.label is not None and self.goal != "fake":
            raise ValueError("`label` goes with `goal: fake`")
        if self.label is not None and self.label not in alarms:
            raise ValueError(unknown("label", self.label, alarms))

    def wanted(self, detector: Detector, clean: Floats) -> Flags:
        if self.goal == "any":
            return super().wanted(detector, clean)
        classes = np.array(detector.card.classes)
        if self.label:
            wanted = classes == self.label
        else:
            wanted = classes == NORMAL if self.goal == "hide" else classes != NORMAL
        return np.tile(wanted, (len(clean), 1))


class Iterated(Goal):
    """Projected gradient ascent."""

    steps: int = Field(10, ge=1, le=1000)

    def find(self, search: Search, rng: np.random.Generator) -> Floats:
        return search.iterated(self.steps)


class Query(Goal):
    """Estimates the slope from random tries, and so needs only the detector's answers."""

    needs: ClassVar[Literal["nothing", "verdicts", "gradients"]] = "verdicts"
    queries: int = Field(640, ge=32, le=10_000)
    """For each sample."""

    def find(self, search: Search, rng: np.random.Generator) -> Floats:
        return search.by_queries(self.queries, rng)
