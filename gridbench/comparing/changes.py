"""Whether a figure has changed by more than chance would change it. docs/suites.md has the method."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from scipy import stats

from gridbench.comparing.evidence import Sampling
from gridbench.core.arrays import Floats

LEVEL = 0.05  # the chance that anything at all is flagged where nothing has changed

Verdict = Literal["worse", "better", "too little evidence", "within chance", "same"]


@dataclass(frozen=True)
class Change:
    subject: str  # a detector, or a drill and one of its detectors
    figure: str
    before: str
    after: str
    is_worse: bool  # if it has changed
    chance: float | None  # that luck alone would move it so far in that direction; None if it has not moved
    verdict: Verdict = "same"
    seeds_needed: int | None = None  # with too little evidence: the seeds, for each of A and B, that would show it
    times_as_long_needed: int | None = None  # or how much longer a drill would
    evidence: Sampling | None = field(default=None, compare=False)  # without it, a `chance` of 1 means a small change


def certain(subject: str, figure: str, before: str, after: str, is_worse: bool) -> Change:
    return Change(subject, figure, before, after, is_worse, 0.0)


def chance_of_means(before: Floats, after: Floats, paired: bool) -> float:
    """One-sided, by Student's t for pairs and otherwise by Welch's."""
    if min(len(before), len(after)) < 2:
        return 1.0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of samples that do not vary
        if paired and len(before) == len(after):
            two_sided = stats.ttest_rel(before, after).pvalue
        else:
            two_sided = stats.ttest_ind(before, after, equal_var=False).pvalue
    return float(np.nan_to_num(two_sided, nan=1.0)) / 2


def chance_of_shares(before: tuple[int, int], after: tuple[int, int]) -> float:
    """One-sided, by Fisher's exact test. Each is a count and the number that it is out of."""
    table = [[count, total - count] for count, total in (before, after)]
    return float(min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater")))


def chance_of_rates(before: tuple[int, float], after: tuple[int, float]) -> float:
    """One-sided. Each is a count and the time in which it arose."""
    share = after[1] / (before[1] + after[1])
    return float(
        min(stats.binomtest(after[0], before[0] + after[0], share, side).pvalue for side in ("less", "greater"))
    )


def judged(changes: Sequence[Change]) -> list[Change]:
    """By Holm's method over all the figures that have moved, so that looking at many raises no false flags."""
    moved = sorted((one for one in changes if one.chance is not None), key=lambda one: one.chance or 0)
    beyond_chance = []
    for rank, change in enumerate(moved):
        if (change.chance or 0) > LEVEL / (len(moved) - rank):
            break
        beyond_chance.append(change)

    def with_verdict(change: Change) -> Change:
        if change in beyond_chance:
            return replace(change, verdict="worse" if change.is_worse else "better")
        if change.chance is None:
            return replace(change, verdict="same")
        return _not_shown(change, LEVEL / (len(moved) - len(beyond_chance)))

    return list(map(with_verdict, changes))


def _not_shown(change: Change, level: float) -> Change:
    """A change that chance could explain is either known to be small, or not known at all."""
    evidence = change.evidence
    if evidence is None:
        return replace(change, verdict="within chance" if change.chance == 1 else "too little evidence")
    if evidence.observations.bound_the_change():
        return replace(change, verdict="within chance")
    if evidence.seeds:
        return replace(change, verdict="too little evidence", seeds_needed=evidence.needed(level))
    return replace(change, verdict="too little evidence", times_as_long_needed=evidence.needed(level))
