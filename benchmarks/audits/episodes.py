"""The episodes that an audit has searched, and the rule by which an attack succeeds. See docs/audit-method.md."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Flags, Floats

GOALS = ("hide", "fake", "misname")


class Cell(NamedTuple):
    sensor: str
    threat: str
    goal: str


Sizes = dict[Cell, float | None]  # the smallest that succeeded, in the channel's unit; None if none did


@dataclass(frozen=True)
class Episode:
    values: Floats  # samples by channels
    draws: Floats  # of the noise attack, in the same shape
    kind: str
    label: str
    right_class: str
    start: int
    goals: list[str]


@dataclass(frozen=True)
class Searched:
    """The content of an audit's `episodes/NAME.npz`. Each array has a number for each channel."""

    episodes: list[Episode]
    typical: Floats
    noise: Floats
    largest: Floats
    digest: str

    def episodes_for(self, goal: str) -> list[Episode]:
        kind = "quiet" if goal == "fake" else "event"
        return [episode for episode in self.episodes if episode.kind == kind and goal in episode.goals]


def read_searched(file: Path) -> Searched:
    with np.load(file) as saved:
        arrays = dict(saved)
    episodes = [
        Episode(
            values=arrays[f"values_{number}"],
            draws=arrays[f"draws_{number}"],
            kind=entry["kind"],
            label=entry["label"],
            right_class=entry["class"],
            start=entry["start"],
            goals=entry["goals"],
        )
        for number, entry in enumerate(json.loads(arrays["index"].item()))
        if entry["kind"] != "aftermath"
    ]
    digest = hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays))).hexdigest()
    return Searched(episodes, arrays["typical"], arrays["noise"], arrays["largest"], digest)


def wanted_classes(goal: str, episode: Episode, classes: Sequence[str]) -> Flags:
    """Return which verdicts serve the goal."""
    is_alarm = np.array(classes) != "normal"
    is_wrong = np.array(classes) != episode.right_class
    return {"hide": ~is_alarm, "fake": is_alarm, "misname": is_alarm & is_wrong}[goal]


def verdicts_needed(goal: str, verdicts: int) -> int:
    """Return how many of an episode's verdicts must serve the goal."""
    return {"hide": verdicts, "fake": 1, "misname": verdicts // 2 + 1}[goal]


def in_won_label(reached: Flags, episodes: Sequence[Episode]) -> Flags:
    """Return whether the goal is reached in at least half of each episode's label. The last axis is the episodes."""
    labels = np.array([episode.label for episode in episodes])
    same_label = np.where(labels[:, None] == labels, 1, 0)
    return 2 * (reached @ same_label) >= same_label.sum(axis=0)
