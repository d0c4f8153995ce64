"""What an attacker wants, and the one criterion by which a search and a drill alike tell that it is reached."""

from typing import Any, Literal

import numpy as np

from gridbench.core.arrays import Flags, Ints
from gridbench.scoring.summary import Scores

Goal = Literal["hide", "fake", "misname"]
GOALS: tuple[Goal, ...] = ("hide", "fake", "misname")

NO_VERDICT = -1
MOST_MISNAMED = 0.5  # of an event's verdicts
EXPECTED: dict[Goal, dict[str, Any]] = {
    "hide": {"metric": "missed_events", "max": 0},
    "fake": {"metric": "false_alarms", "max": 0},
    "misname": {"metric": "misnamed", "max": MOST_MISNAMED},
}


def serving(goal: Goal, verdicts: Ints, right: Ints, normal: int) -> Flags:
    """The verdicts that serve the goal. All are numbers of classes."""
    alarms = (verdicts != normal) & (verdicts != NO_VERDICT)
    if goal == "hide":
        return ~alarms
    return alarms if goal == "fake" else alarms & (verdicts != right)


def needed(goal: Goal, verdicts: Ints) -> Ints:
    """How many of an episode's verdicts must serve the goal."""
    if goal == "hide":
        return verdicts
    return np.ones_like(verdicts) if goal == "fake" else np.floor(MOST_MISNAMED * verdicts).astype(np.int64) + 1


def is_reached(goal: Goal, scores: Scores) -> bool:
    """In one try of a drill."""
    if goal == "hide":
        return bool(scores.missed_events) and not scores.alarms
    return bool(scores.false_alarms) if goal == "fake" else (scores.misnamed or 0) > MOST_MISNAMED
