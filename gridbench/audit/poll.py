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
            vote = self._vote(windows[rows])
            could_serve = serving(goal, unswayed[rows], right[rows, None], self._normal)
            is_open = serving(goal, vote, right[rows], self._normal)
            is_open |= self._may_be_upheld(could_serve & ~is_open[:, None], unswayed[rows], windows[rows], places[rows])
            verdicts[rows] = np.where(is_open, UNDECIDED, vote)
        return verdicts

    def _vote(self, windows: Floats) -> Ints:
        """All views are counted, unless some that are drawn at random agree."""
        others = self._rng.permutation(np.delete(np.arange(len(self._masks)), self._liar))
        polled = self._guard.verdicts_without(windows, self._masks[None, others[:POLLED]])
        vote = _agreed(polled)
        if len(rows := np.flatnonzero(vote == UNDECIDED)):
            rest = self._guard.verdicts_without(windows[rows], self._masks[None, [*others[POLLED:], self._liar]])
            vote[rows] = majority(np.hstack([polled[rows], rest]), len(self._guard.card.classes))
        return vote

    def _may_be_upheld(self, is_feared: Flags, unswayed: Ints, windows: Floats, places: Ints) -> Flags:
        """A view is upheld only if it gives one verdict alone, with the liar hidden too, and with any other party."""
        is_feared[:, self._liar] = False  # its second round is known to disagree
        rows, parties = np.nonzero(is_feared)
        if len(rows):
            alone = self._guard.verdicts_without(windows[rows], self._masks[parties, None])[:, 0]
            is_kept = alone == unswayed[rows, parties]
            rows, parties = rows[is_kept], parties[is_kept]
        if len(rows):
            feared = unswayed[rows, parties]
            refuters = (self._second_round(parties, windows[rows], places[rows]) != feared[:, None]).argmax(axis=1)
            pairs = self._masks[parties] | self._masks[refuters]
            rows = rows[self._guard.verdicts_without(windows[rows], pairs[:, None])[:, 0] == feared]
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
