"""Searches for the change that misleads a detector. Live attacks and offline evaluation both use them."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.worker import check_still_wanted
from gridbench.models.detectors.detector import Detector

Norm = Literal["linf", "l2"]
QUERY_ROUNDS = 8
NARROWING = 0.85  # of the scatter, from one round of queries to the next
MOST_RIVALS = 4  # wanted classes, towards each of which it climbs separately
MOST_CONSTANTS = 64
CONSTANT_HALVINGS = 12  # from the budget down to the smallest constant offset that is tried
LONGER, SHORTER = 1.2, 0.4  # the next step, after one that gained and after one that did not


def clipped(change: Floats, budget: float, norm: Norm) -> Floats:
    """Each row of `change`, shrunk to the budget if it is beyond it."""
    if norm == "linf":
        return np.clip(change, -budget, budget)
    return change * np.minimum(1, budget / _length(change))


def _length(change: Floats) -> Floats:
    return np.maximum(np.sqrt((change**2).sum(axis=tuple(range(1, change.ndim)), keepdims=True)), 1e-300)


def _unit_length(change: Floats) -> Floats:
    return change / _length(change)


def _constant_sizes(budget: float) -> Floats:
    """The budget, and then a ladder whose rungs are the same for every budget."""
    highest = np.ceil(2 * np.log2(max(budget, 1e-300))) - 1
    return np.r_[budget, np.minimum(2 ** ((highest - np.arange(2 * CONSTANT_HALVINGS)) / 2), budget)]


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
    # Windows by samples: which row of the change each input takes. Without it, each sample has a row of its own.
    rows: Ints | None = None
    importance: Floats | float = 1.0  # of each of a case's windows
    start: Floats | None = None  # a change that has served before
    ignored: Flags | None = None  # classes that need be neither reached nor beaten
    is_for_each_sample: bool = False  # the budget holds for each row of the change, and not for all together

    def changed(self, change: Floats) -> Floats:
        in_units = change * self.unit
        spread = in_units[:, None] if self.rows is None else in_units[:, self.rows]
        return (self.windows + spread * self.free).reshape(-1, *self.windows.shape[2:])

    def no_change(self) -> Floats:
        cases, _, samples, channels = self.windows.shape
        return np.zeros((cases, samples if self.rows is None else self.rows.max() + 1, channels))

    def by_rows(self, of_inputs: Any) -> Floats:
        """Add up, for each row of the change, some figure of the free inputs that take it."""
        of_inputs = of_inputs * self.free
        if self.rows is None:
            return of_inputs.sum(axis=1)
        order = np.argsort(self.rows, axis=None, kind="stable")
        firsts = np.searchsorted(self.rows.ravel()[order], np.arange(self.rows.max() + 1))
        return np.add.reduceat(of_inputs.reshape(len(of_inputs), -1, of_inputs.shape[-1])[:, order], firsts, axis=1)

    def leads(self, change: Floats) -> tuple[Floats, Floats]:
        """In each window, of the best wanted class over the best other one; and the class weights that give it."""
        return self.leads_in(self.changed(change))

    def leads_in(self, changed: Floats) -> tuple[Floats, Floats]:
        scores = self._scores(changed)
        wanted = self.wanted.repeat(self.windows.shape[1], axis=0)
        unwanted = ~wanted if self.ignored is None else ~wanted & ~self.ignored.repeat(self.windows.shape[1], axis=0)
        rows = np.arange(len(scores))
        weights = np.zeros(scores.shape)
        weights[rows, np.where(wanted, scores, -np.inf).argmax(1)] = 1
        weights[rows, np.where(unwanted, scores, -np.inf).argmax(1)] = -1
        return (scores * weights).sum(1).reshape(self.windows.shape[:2]), weights

    def _scores(self, changed: Floats) -> Floats:
        """A window that gets no answer gives no class a lead."""
        check_still_wanted()
        scores = self.detector.rough_scores(changed)
        return np.where(np.isnan(scores), 0.0, scores).astype(np.float64)

    def advantage(self, change: Floats) -> tuple[Floats, Floats]:
        """How well each case goes for the attacker, and the class weights of that figure's gradient.

        It follows the leads, and levels off once a window is won.
        """
        lead, weights = self.leads(change)
        log_slope = -np.logaddexp(0, lead)
        slope = np.exp(log_slope - log_slope.max(axis=1, keepdims=True)) * self.importance
        return -(np.logaddexp(0, -lead) * self.importance).sum(axis=1), weights * slope.reshape(-1, 1)

    def uphill(self, change: Floats, class_weights: Floats) -> Floats:
        """The step of size 1 that gains most."""
        gradient = self.detector.gradient(self.changed(change), class_weights).reshape(self.windows.shape)
        return self._full_size(self.by_rows(gradient) * self.unit)

    def _full_size(self, direction: Floats) -> Floats:
        if self.norm == "linf":
            return np.sign(direction)
        return _unit_length(self._budgeted(direction)).reshape(direction.shape)

    def _budgeted(self, change: Floats) -> Floats:
        """With a row for each part that has a budget of its own."""
        return change.reshape(-1, change.shape[-1]) if self.is_for_each_sample else change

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
        arrays = {name: getattr(self, name) for name in ("windows", "free", "wanted", "start", "ignored")}
        return replace(self, **{name: array[cases] for name, array in arrays.items() if array is not None})

    def _best_of(self, cases: Ints, changes: Floats) -> Floats:
        """`cases` says whose each change is. Among equals, the earlier one is taken."""
        order = np.lexsort((-self.of_cases(cases).advantage(changes)[0], cases))
        return changes[order[np.searchsorted(cases[order], np.arange(len(self.windows)))]]

    def best_plain_change(self, most: int, rng: np.random.Generator) -> Floats:
        """The start, or a constant offset on one channel. A slope can be flat, or lead away from both.

        Sizes below the budget are tried too, so that what a smaller budget wins is still won.
        """
        cases, free = np.arange(len(self.windows)), np.any(self.free, axis=1)
        channels = np.flatnonzero(free.any(axis=(0, 1)))
        offsets = np.concatenate([np.eye(free.shape[2])[channels], -np.eye(free.shape[2])[channels]])
        offsets = np.concatenate(
            [*(size * offsets for size in _constant_sizes(self.budget)), np.zeros((1, free.shape[2]))]
        )
        if len(offsets) > most:  # those of the full size first
            is_smaller = np.arange(len(offsets)) >= 2 * len(channels)
            offsets = offsets[np.argsort(is_smaller + rng.random(len(offsets)))[:most]]
        shape = self.no_change().shape[1:]
        reach = 1 / np.sqrt(shape[0]) if self.norm == "l2" and not self.is_for_each_sample else 1
        offsets = np.broadcast_to(reach * offsets[:, None], (len(offsets), *shape))
        rows = None if self.rows is None else self.rows[-1:]
        lasting = replace(self, windows=self.windows[:, -1:], free=self.free[:, -1:], rows=rows, importance=1.0)
        constant = lasting._best_of(cases.repeat(len(offsets)), np.tile(offsets, (len(cases), 1, 1)))
        start = self.no_change() if self.start is None else self.start
        return self._best_of(np.tile(cases, 2), np.concatenate([start, constant]))

    def iterated(self, steps: int, rng: np.random.Generator) -> Floats:
        """Projected gradient ascent, from the best plain change and towards each of the nearest wanted classes."""
        every_case, all_classes = np.arange(len(self.windows)), np.arange(self.wanted.shape[1])
        scores = self._scores(self.changed(self.no_change())).reshape(*self.windows.shape[:2], -1)[:, -1]
        rank = np.where(self.wanted, -scores, np.inf).argsort(axis=1).argsort(axis=1)
        cases, classes = np.nonzero(self.wanted & (rank < MOST_RIVALS))
        rivals = self.wanted[cases] & (all_classes != classes[:, None])
        starts = self.best_plain_change(MOST_CONSTANTS, rng), self.of_cases(cases)._ignoring(rivals).single_step()
        cases = np.r_[every_case, cases]
        climbs = self.of_cases(cases)._ignoring(np.concatenate([np.zeros_like(self.wanted), rivals]))
        return self._best_of(cases, climbs.ascended(np.concatenate(starts), steps - 1))

    def _ignoring(self, classes: Flags) -> "Search":
        ignored = classes if self.ignored is None else classes | self.ignored
        return replace(self, wanted=self.wanted & ~classes, ignored=ignored)

    def ascended(self, best: Floats, steps: int) -> Floats:
        """A step that gains nothing is taken back, and the next is shorter."""
        best_lead, weights = self.advantage(best)
        size = np.abs(best).max(axis=(1, 2), keepdims=True) if self.norm == "linf" else _length(best)
        length = np.where(size > 1e-9 * self.budget, size, self.budget)
        for _ in range(steps):
            change = best + length * self.uphill(best, weights)
            change = clipped(self._budgeted(change), self.budget, self.norm).reshape(best.shape)
            lead, new_weights = self.advantage(change)
            gains = lead > best_lead
            best, best_lead = np.where(gains[:, None, None], change, best), np.maximum(lead, best_lead)
            weights = np.where(gains.repeat(self.windows.shape[1])[:, None], new_weights, weights)
            length = length * np.where(gains, LONGER, SHORTER)[:, None, None]
        return best

    def by_queries(self, queries: int, rng: np.random.Generator) -> Floats:
        """Rounds of random changes of the full size. Their answers show the slope, and so where to look next."""
        cases = np.arange(len(self.windows))
        constants = min(MOST_CONSTANTS, queries // 4)
        rounds_queries = queries - constants - 3 * self.windows.shape[1]
        tries = max(
            2, rounds_queries // QUERY_ROUNDS // self.windows.shape[1] - 1
        )  # the round's last query is its step
        many = self.of_cases(cases.repeat(tries))
        movable = many.by_rows(np.ones(many.windows.shape)) > 0
        best = self.best_plain_change(constants, rng)
        best_lead = self.advantage(best)[0]
        heading = self.no_change()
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
