"""The right verdicts for a detector, by what it detects."""

from fnmatch import fnmatchcase

import numpy as np

from gridbench.core.blocks import Block, Rows
from gridbench.core.labels import NORMAL
from gridbench.detecting.verdicts import Verdicts
from gridbench.models.card import LOST, OTHER, Card

FAMILIES = {"iterated": "gradient", "query": "gradient", "unconstrained": "noise"}


class EventTruth:
    """A detector of events should say what is true of the plant, on both twins."""

    judges_empty_samples = False

    def __init__(self, card: Card, columns: list[int]) -> None:
        self._card, self._columns = card, columns

    def label(self, verdicts: Verdicts, rows: Rows) -> None:
        """Give the verdicts on these samples, or on these gaps, their truth."""
        verdicts.clean_truth = verdicts.truth = self._card.own_labels(rows.truth)


class AttackTruth(EventTruth):
    """A detector of attacks should alarm while the newest sample is falsified."""

    def __init__(self, card: Card, columns: list[int]) -> None:
        super().__init__(card, columns)
        self.judges_empty_samples = LOST in card.classes

    def label(self, verdicts: Verdicts, rows: Rows) -> None:
        verdicts.onset_ns = rows.time_ns
        verdicts.clean_truth = np.full(len(rows), NORMAL, object)
        verdicts.truth = verdicts.clean_truth.copy()
        if not isinstance(rows, Block):
            return
        clean, seen = rows.clean[:, self._columns], rows.seen[:, self._columns]
        falsified = ((seen != clean) & ~np.isnan(clean)).any(axis=1)
        for kind in set(rows.attack[falsified]):
            verdicts.truth[falsified & (rows.attack == kind)] = class_of(self._card, kind)
        if LOST in self._card.classes:  # whoever lost them
            verdicts.clean_truth[np.isnan(clean).any(axis=1)] = LOST
            verdicts.truth[np.isnan(seen).any(axis=1)] = LOST


TRUTHS: dict[str, type[EventTruth]] = {"events": EventTruth, "attacks": AttackTruth}


def class_of(card: Card, kind: str) -> str:
    alarms = [name for name in card.classes if name != NORMAL]
    named = [name for name in alarms if name.casefold() == kind.casefold()]
    mapped = [name for pattern, name in card.truth.items() if fnmatchcase(kind.casefold(), pattern.casefold())]
    general = [name for name in (FAMILIES.get(kind), OTHER) if name and name in alarms]
    return [*named, *mapped, *general, *alarms][0]
