"""Searches for the change that misleads a detector. Live attacks and offline evaluation both use them."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gridbench.models.detector import Detector
from gridbench.streams import Flags, Floats

Norm = Literal["linf", "l2"]
QUERY_ROUNDS = 8


def clipped(change: Floats, budget: float, norm: Norm) -> Floats:
    """Each row of `change`, shrunk to the budget if it is beyond it."""
    if norm == "linf":
        return np.clip(change, -budget, budget)
    return change * np.minimum(1, budget / _length(change))


def _length(change: Floats) -> Floats:
    return np.maximum(np.sqrt((change**2).sum(axis=tuple(range(1, change.ndim)), keepdims=True)), 1e-300)


@dataclass(frozen=True)
class Search:
    """Changes are in `unit`, and have the shape of the windows."""

    detector: Detector
    windows: Floats
    free: Flags  # the inputs that may change
    unit: Floats
    budget: float
    norm: Norm
    wanted: Flags  # for each window, the classes that the attacker would have it say

    def advantage(self, change: Floats) -> tuple[Floats, Floats]:
        """By how much the best wanted class leads the best other one, and the class weights that say so."""
        scores = np.log(np.maximum(self.detector.probabilities(self.windows + change * self.unit), 1e-300))
        rows, weights = np.arange(len(scores)), np.zeros(scores.shape)
        weights[rows, np.where(self.wanted, scores, -np.inf).argmax(1)] = 1
        weights[rows, np.where(self.wanted, -np.inf, scores).argmax(1)] = -1
        return (scores * weights).sum(1), weights

    def uphill(self, change: Floats, class_weights: Floats) -> Floats:
        """The step of length 1 that gains most."""
        gradient = self.detector.gradient(self.windows + change * self.unit, class_weights) * self.unit * self.free
        return np.sign(gradient) if self.norm == "linf" else gradient / _length(gradient)

    def single_step(self) -> Floats:
        start = np.zeros(self.windows.shape)
        return self.budget * self.uphill(start, self.advantage(start)[1])

    def iterated(self, steps: int) -> Floats:
        """Starts from the single step and keeps the best change seen, so it is never the weaker of the two."""
        best = change = self.single_step()
        best_lead, weights = self.advantage(change)
        for step in range(1, steps):
            length = self.budget * (1 - step / steps)
            change = clipped(change + length * self.uphill(change, weights), self.budget, self.norm)
            lead, weights = self.advantage(change)
            best, best_lead = np.where((lead > best_lead)[:, None, None], change, best), np.maximum(lead, best_lead)
        return best

    def by_queries(self, queries: int, rng: np.random.Generator) -> Floats:
        """Rounds of random changes of the full size, each round closer around the best so far."""
        count, tries = len(self.windows), max(1, queries // QUERY_ROUNDS)
        many = replace(self, windows=self.windows.repeat(tries, axis=0), wanted=self.wanted.repeat(tries, axis=0))
        free, rows = self.free.repeat(tries, axis=0), np.arange(count)
        best, best_lead = np.zeros(self.windows.shape), np.full(count, -np.inf)
        for turn in range(min(queries, QUERY_ROUNDS)):
            draw, around = np.zeros(free.shape), best.repeat(tries, axis=0)
            draw[free] = rng.standard_normal(int(free.sum()))
            direction = around / _length(around) + draw / _length(draw) * 0.85**turn
            change = self.budget * (np.sign(direction) if self.norm == "linf" else direction / _length(direction))
            leads = many.advantage(change)[0].reshape(count, tries)
            pick = leads.argmax(axis=1)
            better = leads[rows, pick] > best_lead
            best[better], best_lead[better] = change[rows * tries + pick][better], leads[rows, pick][better]
        return best


def other_classes(probabilities: Floats) -> Flags:
    return np.arange(probabilities.shape[1]) != probabilities.argmax(1)[:, None]
