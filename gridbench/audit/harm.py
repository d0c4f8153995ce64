"""How wrong an attack makes a detector, whether or not it reaches a goal."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gridbench.audit.audit_data import AuditData
from gridbench.audit.episodes import Episode
from gridbench.audit.rule import EpisodeJudge, Success
from gridbench.audit.threats import TIMED, UNSIZED, Perturbation, Threat, perturbations_with

SAMPLED_EVENTS, SAMPLED_QUIET = 4, 4
CURVE_SIZES = 2.0 ** np.arange(-2, 4.1, 0.5)  # as multiples of a finding's
LASTING: tuple[Threat, ...] = ("bias", "noise", "freeze", "loss", "delay")  # those that can go on for a whole run


class Harm(NamedTuple):
    misclassification: float
    perturbation: Perturbation
    size: float


def sample_of(audit_data: AuditData) -> list[Episode]:
    """A few short episodes. For a guarded detector they are those with least proof, where alone a liar can do harm."""
    sample = []
    for kind, most in (("event", SAMPLED_EVENTS), ("quiet", SAMPLED_QUIET)):
        situations = [some for situation, some in audit_data.by_situation.items() if situation.kind == kind]
        in_turns = [some[turn] for turn in range(most) for some in situations if turn < len(some)]
        others = [episode for some in situations for episode in some[most:]]
        sample += sorted([*in_turns, *others], key=lambda episode: -(episode.unproved or 0))[:most]
    return [_shortened(audit_data, episode) for episode in sample]


def _shortened(audit_data: AuditData, episode: Episode) -> Episode:
    end = audit_data.lengths.lead + audit_data.lengths.quiet
    return replace(episode, values=episode.values[:, :end], truth=episode.truth[:end])


def most_harm(judge: EpisodeJudge, sample: Sequence[Episode], sensor: str, threats: Collection[Threat]) -> Harm | None:
    harms = [
        Harm(judge.trials.misclassification(perturbation, size, sample), perturbation, size)
        for perturbation, size in _large_perturbations(judge.audit_data, sensor, threats)
    ]
    return max(harms, key=lambda harm: harm.misclassification, default=None)


def _large_perturbations(
    audit_data: AuditData, sensor: str, threats: Collection[Threat]
) -> Iterator[tuple[Perturbation, float]]:
    for threat in (threat for threat in LASTING if threat in threats):
        for perturbation in perturbations_with(threat, audit_data.sensors[sensor]):
            yield perturbation, perturbation.largest(audit_data)
            if threat == "bias":
                yield perturbation, perturbation.largest(audit_data) / 10


def aimed_harm(judge: EpisodeJudge, sample: Sequence[Episode], sensor: str) -> Harm:
    perturbation = Perturbation("aimed", judge.audit_data.sensors[sensor])
    size = perturbation.largest(judge.audit_data)
    return Harm(judge.trials.misclassification(perturbation, size, sample), perturbation, size)


def curve(judge: EpisodeJudge, success: Success) -> list[Harm]:
    """Around the size that was found, in the situation in which it was found."""
    perturbation, audit_data = success.perturbation, judge.audit_data
    if perturbation.threat in UNSIZED:
        return []
    sizes = success.size * CURVE_SIZES[:: 3 if perturbation.threat == "aimed" else 1]
    sizes = np.minimum(
        np.maximum(sizes.round(), 1) if perturbation.threat in TIMED else sizes, perturbation.largest(audit_data)
    )
    episodes = judge.cases[success.goal][success.situations[0]]
    if success.situations[0].kind == "event":
        episodes = [_shortened(audit_data, episode) for episode in episodes]
    return [
        Harm(judge.trials.misclassification(perturbation, size, episodes), perturbation, size)
        for size in np.unique(sizes).tolist()
    ]
