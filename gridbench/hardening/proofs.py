"""Which verdicts a guard proves right on some windows, and what stands in the way of the rest."""

from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.progress import track
from gridbench.models.robustness.guard import GuardedDetector, exposed_by

VIEWS_AT_ONCE = 20_000


class Proofs(NamedTuple):
    holds: Flags  # windows by views: the view is clearly right
    hidden: Flags  # views by parties

    @classmethod
    def of(cls, guarded: GuardedDetector, windows: Floats, labels: Ints, title: str) -> "Proofs":
        step = max(1, VIEWS_AT_ONCE // guarded.guard.view_count(len(guarded.parties)))
        holds = []
        for first in track(range(0, len(windows), step), title):
            weakness = guarded.weakness(windows[first : first + step], labels[first : first + step])
            holds.append(weakness.holds)
        return cls(np.concatenate(holds), weakness.hidden)

    @property
    def is_proved(self) -> Flags:
        return self.holds.all(axis=1)

    @property
    def exposed(self) -> Flags:
        return exposed_by(self.holds, self.hidden)

    def weakest_pairs(self, count: int) -> Ints:
        """The views that hide two parties and fail most often, if they ever do."""
        failures = np.where(self.hidden.sum(axis=1) == 2, (~self.holds).sum(axis=0), 0)
        weakest = np.argsort(-failures, kind="stable")[:count]
        return weakest[failures[weakest] > 0]
