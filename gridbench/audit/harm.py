"""How wrong an attack makes a detector, whether or not it reaches a goal."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gridbench.audit.audit_data import Material
from gridbench.audit.episodes import Episode
from gridbench.audit.rule import Judge, Success
from gridbench.audit.threats import TIMED, UNSIZED, Lie, Threat, lies_with

SAMPLED_EVENTS, SAMPLED_QUIET = 4, 4
CURVE_SIZES = 2.0 ** np.arange(-2, 4.1, 0.5)  # as multiples of a finding's
LASTING: tuple[Threat, ...] = ("bias", "noise", "freeze", "loss", "delay")  # those that can go on for a whole run


class Harm(NamedTuple):
    misclassification: float
    lie: Lie
    size: float


def sample_of(material: Material) -> list[Episode]:
    """A few short episodes. For a guarded detector they are those with least proof, where alone a liar can do harm."""
    sample = []
    for kind, most in (("event", SAMPLED_EVENTS), ("quiet", SAMPLED_QUIET)):
        situations = [some for situation, some in material.by_situation.items() if situation.kind == kind]
        in_turns = [some[turn] for turn in range(most) for some in situations if turn < len(some)]
        others = [episode for some in situations for episode in some[most:]]
        sample += sorted([*in_turns, *others], key=lambda episode: -(episode.unproved or 0))[:most]
    return [_shortened(material, episode) for episode in sample]


def _shortened(material: Material, episode: Episode) -> Episode:
    end = material.lengths.lead + material.lengths.quiet
    return replace(episode, values=episode.values[:, :end], truth=episode.truth[:end])


def most_harm(judge: Judge, sample: Sequence[Episode], sensor: str, threats: Collection[Threat]) -> Harm | None:
    harms = [
        Harm(judge.trials.misclassification(lie, size, sample), lie, size)
        for lie, size in _large_lies(judge.material, sensor, threats)
    ]
    return max(harms, key=lambda harm: harm.misclassification, default=None)


def _large_lies(material: Material, sensor: str, threats: Collection[Threat]) -> Iterator[tuple[Lie, float]]:
    for threat in (threat for threat in LASTING if threat in threats):
        for lie in lies_with(threat, material.sensors[sensor]):
            yield lie, lie.largest(material)
            if threat == "bias":
                yield lie, lie.largest(material) / 10


def aimed_harm(judge: Judge, sample: Sequence[Episode], sensor: str) -> Harm:
    lie = Lie("aimed", judge.material.sensors[sensor])
    size = lie.largest(judge.material)
    return Harm(judge.trials.misclassification(lie, size, sample), lie, size)


def curve(judge: Judge, success: Success) -> list[Harm]:
    """Around the size that was found, in the situation in which it was found."""
    lie, material = success.lie, judge.material
    if lie.threat in UNSIZED:
        return []
    sizes = success.size * CURVE_SIZES[:: 3 if lie.threat == "aimed" else 1]
    sizes = np.minimum(np.maximum(sizes.round(), 1) if lie.threat in TIMED else sizes, lie.largest(material))
    episodes = judge.cases[success.goal][success.situations[0]]
    if success.situations[0].kind == "event":
        episodes = [_shortened(material, episode) for episode in episodes]
    return [Harm(judge.trials.misclassification(lie, size, episodes), lie, size) for size in np.unique(sizes).tolist()]
