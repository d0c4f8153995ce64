"""The least budget with which a change wins enough windows. Each case has a budget of its own, which moves as it goes.

The idea is that of the fast minimum-norm attack (Pintor and others, 2021), here in the L-infinity norm.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.models.robustness.search import Search

LONGEST_STEP, SHORTEST_STEP = 0.6, 0.05  # of a change, as a share of its budget
FASTEST, SLOWEST = math.log(3), math.log(1.01)  # by which the logarithm of a budget moves in one step
SLOWER, FASTER = 0.5, 1.3  # after a step that turned a loss to a win or back, and after any other
FIRST_STEPS = 2  # in which only the change moves, and not yet its budget
MOMENTUM = 0.3
LEAST_ATTENTION = 0.05
PROBES, PROBE_SIZE = 4, 0.3  # for a detector without gradients: random changes in each step, as a share of the budget
FLAT_STEPS = 3  # at the largest budget, after which a case that shows no slope is given up


class Least(NamedTuple):
    """For each case."""

    budget: Floats  # infinite where nothing won
    slope: Floats  # how much each channel mattered on the way


@dataclass
class LeastBudget:
    search: Search  # its `budget` is not used
    counts: Flags  # cases by windows: those that are not mere padding
    needed: Ints  # of each case's windows
    smallest: float
    largest: Floats  # for each case
    rng: np.random.Generator

    def found(self, steps: int, first_budget: Floats, speed: float = FASTEST) -> Least:
        search, budget = self.search, np.clip(first_budget, self.smallest, self.largest)
        cases = len(budget)
        heading, momentum = search.no_change(), search.no_change()
        if (
            self.counts.shape[1] > 1
        ):  # from no change, overlapping windows lead to a steady one, and miss a swinging one
            heading = self.rng.choice([-1.0, 1.0], heading.shape)
        least = Least(np.full(cases, np.inf), np.zeros((cases, heading.shape[2])))
        speeds, had_won, flat_steps = np.full(cases, speed), np.zeros(cases, bool), np.zeros(cases, np.int64)
        live: Ints = np.arange(cases)
        for step, length in enumerate(np.geomspace(LONGEST_STEP, SHORTEST_STEP, steps)):
            wins, slope = self._tried(search, live, heading[live], budget[live])
            least.budget[live[wins]] = budget[live[wins]]
            least.slope[live] += np.abs(slope).sum(axis=1)
            momentum[live] = MOMENTUM * momentum[live] + slope
            heading[live] = np.clip(heading[live] + length * np.sign(momentum[live]), -1, 1)
            flat_steps[live] += ~slope.any(axis=(1, 2)) & (budget[live] >= self.largest[live]) & ~wins
            if step >= FIRST_STEPS:
                speeds[live] = np.clip(speeds[live] * np.where(wins == had_won[live], FASTER, SLOWER), SLOWEST, speed)
                budget[live] *= np.exp(np.where(wins, -speeds[live], speeds[live]))
                budget = np.clip(budget, self.smallest, np.minimum(self.largest, least.budget))
            had_won[live] = wins
            goes_on = (flat_steps[live] < FLAT_STEPS) & (least.budget[live] > self.smallest)
            if not goes_on.any():
                break
            if not goes_on.all():
                live, search = live[goes_on], search.of_cases(np.flatnonzero(goes_on))
        return least

    def _tried(self, search: Search, cases: Ints, heading: Floats, budget: Floats) -> tuple[Flags, Floats]:
        """Return whether each case wins, and the slope towards winning, scaled to a sum of 1."""
        change = heading * budget[:, None, None]
        windows = search.changed(change)
        leads, weights = search.leads_in(windows)
        counts = self.counts[cases]
        best_first = np.sort(np.where(counts, -leads, np.inf), axis=1)
        deciding = -best_first[np.arange(len(cases)), self.needed[cases] - 1]
        attention = _attention(leads, deciding) * counts
        if search.detector.differentiable:
            matters = attention.ravel() > 0
            gradient = np.zeros(windows.shape)
            gradient[matters] = search.detector.gradient(
                windows[matters], (weights * attention.reshape(-1, 1))[matters]
            )
            slope = search.by_rows(gradient.reshape(search.windows.shape)) * search.unit
        else:
            slope = self._estimated_slope(search, change, budget, leads, attention)
        return deciding > 0, slope / np.maximum(np.abs(slope).sum(axis=(1, 2), keepdims=True), 1e-300)

    def _estimated_slope(
        self, search: Search, change: Floats, budget: Floats, leads: Floats, attention: Floats
    ) -> Floats:
        """Each window's gain under a random change is credited to the rows of it that the window holds."""
        slope = np.zeros(change.shape)
        for _ in range(PROBES):
            signs = self.rng.choice([-1.0, 1.0], change.shape)
            gains = search.leads(change + PROBE_SIZE * budget[:, None, None] * signs)[0] - leads
            slope += signs * search.by_rows(np.broadcast_to((gains * attention)[..., None, None], search.windows.shape))
        return slope


def _attention(leads: Floats, deciding: Floats) -> Floats:
    """How much each window counts: most of all the one that decides, and hardly those far ahead of it or behind."""
    width = 1 + np.abs(deciding[:, None]) + leads.std(axis=1, keepdims=True) / 4
    attention = np.exp(-np.abs(leads - deciding[:, None]) / width)
    return np.where(attention > LEAST_ATTENTION, attention, 0)
