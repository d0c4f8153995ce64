"""Tells from a few of a guard's views whether one liar has won. docs/audit-method.md has the argument."""

import numpy as np

from gridbench.audit import exposure
from gridbench.audit.goals import Goal, serving
from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.labels import NORMAL
from gridbench.models.robustness.guard import NO_VERDICT, GuardedDetector, majority

POLLED = 10  # views. The chance that they all name one class, and another wins the vote, is below 2 ** -POLLED.
UNDECIDED = -3
SEED = 0


def is_worth_polling(guard: GuardedDetector) -> bool:
    return guard.guard.liars == 1 and len(guard.parties) > max(exposure.MANY_PARTIES, POLLED)


class Poll:
    """A guard's verdict is that of a view which the second round upholds, or else that of the vote.

    The windows of one place may differ only in the liar's readings.
    """

    def __init__(self, guard: GuardedDetector, liar: int) -> None:
        self._guard, self._liar = guard, liar
        self._normal = guard.card.classes.index(NORMAL)
        self._masks = np.eye(len(guard.parties), dtype=bool)
        self._rng = np.random.default_rng([SEED, liar])
        self._second_rounds: dict[tuple[int, int], Ints] = {}  # by party and place

    def verdicts(self, goal: Goal, windows: Floats, places: Ints, right: Ints) -> Ints:
        """Each serves the goal if the guard's own does, or is UNDECIDED where the guard itself must be asked."""
        unswayed = self._second_round(np.full(len(places), self._liar), windows, places)  # which no lie can change
        verdicts = _agreed(unswayed)
        if len(rows := np.flatnonzero(verdicts == UNDECIDED)):
            verdicts[rows] = self._by_vote(goal, windows[rows], places[rows], right[rows], unswayed[rows])
        return verdicts

    def _by_vote(self, goal: Goal, windows: Floats, places: Ints, right: Ints, unswayed: Ints) -> Ints:
        """All views are counted, unless some that are drawn at random agree on a class that does not serve."""
        others = self._rng.permutation(np.delete(np.arange(len(self._masks)), self._liar))
        polled, rest = others[:POLLED], others[POLLED:]
        views = np.full(unswayed.shape, UNDECIDED)
        views[:, self._liar] = unswayed[:, self._liar]
        views[:, polled] = self._guard.verdicts_without(windows, self._masks[None, polled])
        vote = _agreed(views[:, polled])
        if len(rows := np.flatnonzero((vote == UNDECIDED) | serving(goal, vote, right, self._normal))):
            views[rows[:, None], rest] = self._guard.verdicts_without(windows[rows], self._masks[None, rest])
            vote[rows] = majority(views[rows], len(self._guard.card.classes))
        serves = serving(goal, vote, right, self._normal)
        would_overturn = serving(goal, unswayed, right[:, None], self._normal) != serves[:, None]
        would_overturn[:, self._liar] = False  # its second round is known to disagree
        return np.where(self._may_be_upheld(would_overturn, views, unswayed, windows, places), UNDECIDED, vote)

    def _may_be_upheld(self, is_tried: Flags, views: Ints, unswayed: Ints, windows: Floats, places: Ints) -> Flags:
        """A view is upheld only if it gives one verdict alone, with the liar hidden too, and with any other party."""
        rows, parties = np.nonzero(is_tried & (views == UNDECIDED))
        if len(rows):
            views[rows, parties] = self._guard.verdicts_without(windows[rows], self._masks[parties, None])[:, 0]
        rows, parties = np.nonzero(is_tried & (views == unswayed))
        if len(rows):
            own = views[rows, parties]
            refuters = (self._second_round(parties, windows[rows], places[rows]) != own[:, None]).argmax(axis=1)
            pairs = self._masks[parties] | self._masks[refuters]
            rows = rows[self._guard.verdicts_without(windows[rows], pairs[:, None])[:, 0] == own]
        return np.isin(np.arange(len(windows)), rows)

    def _second_round(self, parties: Ints, windows: Floats, places: Ints) -> Ints:
        """Windows by views: with its party hidden beside each party in turn, on the first window of that place."""
        keys = list(zip(parties.tolist(), places.tolist(), strict=True))
        new = {key: row for row, key in reversed(list(enumerate(keys))) if key not in self._second_rounds}
        if rows := list(new.values()):
            verdicts = self._guard.verdicts_without(windows[rows], self._masks[parties[rows], None] | self._masks)
            self._second_rounds.update(zip(new, verdicts, strict=True))
        return np.array([self._second_rounds[key] for key in keys])


def _agreed(verdicts: Ints) -> Ints:
    is_agreed = (verdicts == verdicts[:, :1]).all(axis=1) & (verdicts[:, 0] != NO_VERDICT)
    return np.where(is_agreed, verdicts[:, 0], UNDECIDED)
