"""Searches for the change that misleads a detector. Live attacks and offline evaluation both use them."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gridbench.models.detectors.detector import Detector
from gridbench.streams import Flags, Floats, Ints

Norm = Literal["linf", "l2"]
QUERY_ROUNDS = 8
NARROWING = 0.85  # of the scatter, from one round of queries to the next


def clipped(change: Floats, budget: float, norm: Norm) -> Floats:
    """Each row of `change`, shrunk to the budget if it is beyond it."""
    if norm == "linf":
        return np.clip(change, -budget, budget)
    return change * np.minimum(1, budget / _length(change))


def _length(change: Floats) -> Floats:
    return np.maximum(np.sqrt((change**2).sum(axis=tuple(range(1, change.ndim)), keepdims=True)), 1e-300)


def _unit_length(change: Floats) -> Floats:
    return change / _length(change)


@dataclass(frozen=True)
class Search:
    """For each case, one change that is to mislead the detector on one window or on several."""

    detector: Detector
    windows: Floats  # cases by windows by samples by channels
    free: Flags  # the inputs that the change is added to
    unit: Floats  # of the change
    budget: float
    norm: Norm
    wanted: Flags  # cases by classes: what the attacker would have it say
    tied: bool = False  # the change is the same for all the free samples of a channel
    ignored: Flags | None = None  # classes that need be neither reached nor beaten

    def changed(self, change: Floats) -> Floats:
        return (self.windows + change[:, None] * self.free * self.unit).reshape(-1, *self.windows.shape[2:])

    def no_change(self) -> Floats:
        cases, _, samples, channels = self.windows.shape
        return np.zeros((cases, 1 if self.tied else samples, channels))

    def advantage(self, change: Floats) -> tuple[Floats, Floats]:
        """How well each case goes for the attacker, and the class weights of that figure's gradient.

        It follows the lead of the best wanted class over the best other one, and levels off once a window is won.
        """
        scores = np.log(np.maximum(self.detector.probabilities(self.changed(change)), 1e-300))
        wanted = self.wanted.repeat(self.windows.shape[1], axis=0)
        unwanted = ~wanted if self.ignored is None else ~wanted & ~self.ignored.repeat(self.windows.shape[1], axis=0)
        rows = np.arange(len(scores))
        weights = np.zeros(scores.shape)
        weights[rows, np.where(wanted, scores, -np.inf).argmax(1)] = 1
        weights[rows, np.where(unwanted, scores, -np.inf).argmax(1)] = -1
        lead = (scores * weights).sum(1).reshape(self.windows.shape[:2])
        log_slope = -np.logaddexp(0, lead)
        slope = np.exp(log_slope - log_slope.max(axis=1, keepdims=True))
        return -np.logaddexp(0, -lead).sum(axis=1), weights * slope.reshape(-1, 1)

    def uphill(self, change: Floats, class_weights: Floats) -> Floats:
        """The step of size 1 that gains most."""
        gradient = self.detector.gradient(self.changed(change), class_weights).reshape(self.windows.shape)
        gradient = (gradient * self.unit * self.free).sum(axis=1)
        return self._full_size(gradient.sum(axis=1, keepdims=True) if self.tied else gradient)

    def _full_size(self, direction: Floats) -> Floats:
        return np.sign(direction) if self.norm == "linf" else _unit_length(direction)

    def single_step(self) -> Floats:
        return self.budget * self.uphill(self.no_change(), self.advantage(self.no_change())[1])

    def gradient_step(self) -> Floats:
        """The step of Martinsen and others. On a regression it raises the output, whatever the label."""
        if not self.detector.regresses:
            return self.single_step()
        weights = np.zeros((self.windows.shape[0] * self.windows.shape[1], self.wanted.shape[1]))
        weights[:, :2] = -1, 1
        return self.budget * self.uphill(self.no_change(), weights)

    def of_cases(self, cases: Ints) -> "Search":
        return replace(self, windows=self.windows[cases], free=self.free[cases], wanted=self.wanted[cases])

    def iterated(self, steps: int) -> Floats:
        """Projected gradient ascent towards each wanted class in turn: the nearest at first is not always the best."""
        cases, classes = np.nonzero(self.wanted)
        each = self.of_cases(cases)
        rivals = each.wanted & (np.arange(self.wanted.shape[1]) != classes[:, None])
        changes = replace(each, wanted=each.wanted & ~rivals, ignored=rivals)._ascend(steps)
        order = np.lexsort((-each.advantage(changes)[0], cases))
        return changes[order[np.searchsorted(cases[order], np.arange(len(self.windows)))]]

    def _ascend(self, steps: int) -> Floats:
        best = change = self.single_step()
        best_lead, weights = self.advantage(change)
        for step in range(1, steps):
            length = self.budget * (1 - step / steps)
            change = clipped(change + length * self.uphill(change, weights), self.budget, self.norm)
            lead, weights = self.advantage(change)
            best = np.where((lead > best_lead)[:, None, None], change, best)
            best_lead = np.maximum(lead, best_lead)
        return best

    def by_queries(self, queries: int, rng: np.random.Generator) -> Floats:
        """Rounds of random changes of the full size. Their answers show the slope, and so where to look next."""
        cases = np.arange(len(self.windows))
        tries = max(2, queries // QUERY_ROUNDS // self.windows.shape[1] - 1)  # the round's last query is its step
        many = self.of_cases(cases.repeat(tries))
        free: Any = many.free
        movable = free.any(axis=(1, 2))[:, None] if self.tied else free.any(axis=1)
        best = self.no_change()
        heading = self.no_change()
        best_lead = np.full(len(cases), -np.inf)
        for turn in range(QUERY_ROUNDS):
            scatter = _unit_length(rng.standard_normal(movable.shape) * movable) * NARROWING**turn
            changes = self.budget * self._full_size(_unit_length(heading).repeat(tries, axis=0) + scatter)
            leads = many.advantage(changes)[0].reshape(len(cases), tries)
            changes = changes.reshape(len(cases), tries, *best.shape[1:])
            gains = np.nan_to_num(leads - leads[:, :1])  # exactly 0 where the answers are all the same
            heading += _unit_length(np.einsum("ct,ct...->c...", gains - gains.mean(axis=1, keepdims=True), changes))
            step = self.budget * self._full_size(heading)
            pick = leads.argmax(axis=1)
            for change, lead in ((changes[cases, pick], leads[cases, pick]), (step, self.advantage(step)[0])):
                better = lead > best_lead
                best[better], best_lead[better] = change[better], lead[better]
        return best


def other_classes(probabilities: Floats) -> Flags:
    return np.arange(probabilities.shape[1]) != probabilities.argmax(1)[:, None]
