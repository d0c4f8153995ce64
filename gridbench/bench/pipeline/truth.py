"""The right verdicts for a detector of attacks."""

from fnmatch import fnmatchcase

import numpy as np

from gridbench.models.card import LOST, OTHER, Card
from gridbench.streams import NORMAL, Block, Labels

FAMILIES = {"iterated": "gradient", "query": "gradient", "unconstrained": "noise"}


def attack_truths(card: Card, block: Block, columns: list[int]) -> tuple[Labels, Labels]:
    """For the clean twin and for the attacked one."""
    clean, seen = block.clean[:, columns], block.seen[:, columns]
    clean_truth = np.full(len(block), NORMAL, object)
    truth = clean_truth.copy()
    falsified = ((seen != clean) & ~np.isnan(clean)).any(axis=1)
    for kind in set(block.attack[falsified]):
        truth[falsified & (block.attack == kind)] = class_of(card, kind)
    if LOST in card.classes:  # whoever lost them
        clean_truth[np.isnan(clean).any(axis=1)] = LOST
        truth[np.isnan(seen).any(axis=1)] = LOST
    return clean_truth, truth


def class_of(card: Card, kind: str) -> str:
    alarms = [name for name in card.classes if name != NORMAL]
    named = [name for name in alarms if name.casefold() == kind.casefold()]
    mapped = [name for pattern, name in card.truth.items() if fnmatchcase(kind.casefold(), pattern.casefold())]
    general = [name for name in (FAMILIES.get(kind), OTHER) if name and name in alarms]
    return [*named, *mapped, *general, *alarms][0]
