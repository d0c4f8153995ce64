"""Attacks aimed at one detector."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from gridbench.attack_injector.attack import Attack, View, WindowBatch
from gridbench.attack_injector.describing import Offer, OfferedStream, Slider, Watcher, Wording
from gridbench.core.arrays import Flags, Floats
from gridbench.core.errors import unknown
from gridbench.core.labels import NORMAL
from gridbench.core.streams import Group
from gridbench.models.detectors.detector import Detector
from gridbench.models.robustness.search import Search, other_classes

CHUNK_INPUTS = 5000  # of recorded windows, attacked at once; a round of queries copies each 80 times
AHEAD = np.array([0, 0.1, 0.2, 0.5])  # the later windows that are aimed at, in window lengths from now
LASTING_IMPORTANCE = 3.0
CLEAR_LEAD = 3.0  # in the logarithm of the odds
GOALS_IN_WORDS = {"hide": " to hide events", "fake": " to fake an event", "misname": " to misname events"}
_BUDGET = Slider("budget", 0, 2, 0.05, 0.6, "of the detector's normalised unit", is_normalised=True)


class Aimed(Attack):
    needs: ClassVar[Literal["nothing", "verdicts", "gradients"]] = "gradients"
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

    def change_now(self, search: Search, view: View) -> Floats:
        """`search` has only the detector's present window."""
        return self.find(search, view.rng)

    def propose(self, view: View) -> Floats:
        assert view.detector is not None
        clean, seen, columns = view.windows()
        is_newest = np.arange(seen.shape[1]) == seen.shape[1] - 1
        free = is_newest[:, None] & view.targeted[:, None, None, columns]
        unit = view.unit[columns]
        wanted = self.wanted(view.detector, clean)
        search = Search(view.detector, seen[:, None], free, unit, self.budget, self.norm, wanted, tied=True)
        values = view.values.copy()
        values[:, columns] += self.change_now(search, view)[:, 0] * unit
        return values

    def change_of(self, batch: WindowBatch) -> Floats:
        windows = batch.windows[:, None]
        wrong = np.arange(len(batch.detector.card.classes)) != batch.labels[:, None]
        whole = Search(batch.detector, windows, ~np.isnan(windows), batch.unit, self.budget, self.norm, wrong)
        chunks = np.array_split(np.arange(len(windows)), min(len(windows), 1 + windows.size // CHUNK_INPUTS))
        return np.concatenate([self.find(whole.of_cases(rows), batch.rng) for rows in chunks])

    def in_words(self, wording: Wording) -> str:
        budget, aim = wording.sized(self.budget, at_most=True), GOALS_IN_WORDS.get(getattr(self, "goal", ""), "")
        return f"a change of up to {budget} on {wording.on}, aimed at {self.against}{aim} ({self.attack})"


class Gradient(Aimed):
    """FGSM, the fast gradient method: one step along the gradient, away from the clean twin's verdict."""

    def find(self, search: Search, rng: np.random.Generator) -> Floats:
        return search.gradient_step()


class AimedWithGoal(Aimed):
    goal: Literal["any", "hide", "fake", "misname"] = "any"
    """Any other verdict than the clean twin's, `normal` whatever happens, an alarm, or a wrong alarm in an event."""
    label: str | None = None
    """With `fake`, the class to fake."""

    def check(self, detector: Detector | None, reach: list[tuple[Group, str]]) -> None:
        assert detector is not None
        super().check(detector, reach)
        alarms = [name for name in detector.card.classes if name != NORMAL]
        if self.goal == "misname" and len(alarms) < 2:
            raise ValueError(f"`goal: misname` needs two kinds of alarm, and this detector has only {alarms[0]}")
        if self.label is not None and self.goal != "fake":
            raise ValueError("`label` goes with `goal: fake`")
        if self.label is not None and self.label not in alarms:
            raise ValueError(unknown("label", self.label, alarms))

    def wanted(self, detector: Detector, clean: Floats) -> Flags:
        if self.goal == "any":
            return super().wanted(detector, clean)
        classes = np.array(detector.card.classes)
        if self.goal == "misname":
            verdicts = classes[detector.probabilities(clean).argmax(axis=1), None]
            return np.where(verdicts == NORMAL, classes == NORMAL, (classes != NORMAL) & (classes != verdicts))
        if self.label:
            wanted = classes == self.label
        else:
            wanted = classes == NORMAL if self.goal == "hide" else classes != NORMAL
        return np.tile(wanted, (len(clean), 1))

    def change_now(self, search: Search, view: View) -> Floats:
        """A change that clearly does its work is kept. Where none is needed yet, it gets ready for the next event."""
        kept = view.remembered("change", search.no_change().shape[1:], 0.0)
        search = replace(_with_later_windows(search, view.windows()[0]), start=kept[view.stream])
        if self.goal == "misname":  # where no wrong name can be had, `normal` is still better than the right one
            is_normal = np.array(search.detector.card.classes) == NORMAL
            search = replace(search, ignored=is_normal & ~search.wanted)
        is_needed = search.leads(search.no_change())[0][:, -1] < 0
        is_winning = is_needed & (search.leads(kept[view.stream])[0] > CLEAR_LEAD).all(axis=1)
        if not is_winning.all():
            kept[view.stream[~is_winning]] = self.find(search.of_cases(np.flatnonzero(~is_winning)), view.rng)
        return kept[view.stream]


def _with_later_windows(search: Search, clean: Floats) -> Search:
    """A sample stays in the detector's window, and aiming at the present one alone can undo the harm to later ones.

    Those are forecast as if the grid stood still. The last is the present one, had the change been there all along.
    """
    seen, targeted = search.windows[:, 0], search.free[:, :, -1:]
    last = seen.shape[1] - 1
    if not last:
        return search
    rows = np.arange(last + 1) + np.unique(np.rint(AHEAD * last)).astype(int)[:, None]
    of_earlier_attacks = np.nan_to_num(seen[:, -1:] - clean[:, -1:])
    all_along = np.where(targeted[:, 0], clean + of_earlier_attacks, seen)
    all_along[:, -1] = seen[:, -1]
    windows = np.concatenate([seen[:, np.minimum(rows, last)], all_along[:, None]], axis=1)
    free = np.vstack([rows >= last, np.ones(last + 1, bool)])[:, :, None] & targeted
    return replace(search, windows=windows, free=free, importance=np.r_[np.ones(len(rows)), LASTING_IMPORTANCE])


def _aimed_at(watcher: Watcher) -> Offer:
    unit = "model" if watcher.has_scale else "channel"
    return Offer(f"Aimed at {watcher.name}", {"against": watcher.name, "unit": unit}, watcher.channels)


class Iterated(AimedWithGoal):
    """PGD: many steps along the gradient, each projected back into the budget."""

    slider: ClassVar[Slider | None] = _BUDGET
    steps: int = Field(10, ge=1, le=1000)

    def find(self, search: Search, rng: np.random.Generator) -> Floats:
        return search.iterated(self.steps, rng)

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        yield from (_aimed_at(watcher) for watcher in stream.watchers if watcher.differentiable)


class Query(AimedWithGoal):
    """Estimates the slope from random tries, and so needs only the detector's answers."""

    needs: ClassVar[Literal["nothing", "verdicts", "gradients"]] = "verdicts"
    slider: ClassVar[Slider | None] = _BUDGET
    queries: int = Field(640, ge=32, le=10_000)
    """For each sample."""

    def find(self, search: Search, rng: np.random.Generator) -> Floats:
        return search.by_queries(self.queries, rng)

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        yield from (_aimed_at(watcher) for watcher in stream.watchers if not watcher.differentiable)
