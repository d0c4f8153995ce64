"""Confirms what the search found, by a whole drill on a fresh seed. That drill is then the finding's evidence."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gridbench.audit.audit_data import AuditData
from gridbench.audit.case_models import CaseModel
from gridbench.audit.drills import Drills, script_for
from gridbench.audit.episodes import Situation
from gridbench.audit.goals import is_reached
from gridbench.audit.harm import Harm
from gridbench.audit.rule import EpisodeJudge, Success
from gridbench.audit.subjects import Subject
from gridbench.bench.files.expectations import Measure
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document
from gridbench.jobs.job import Job, play
from gridbench.scoring.summary import Scores, Summary

SEEDS = 4
NEAR, FAR = 1.11, 2.01  # times the size. The tries up to the first are played, and then those up to the second.
WORST_S = 300.0
WORST_MARGIN = 0.01  # of misclassification, which the worst attack's drill allows it to add


class ConfirmedAttack(NamedTuple):
    success: Success
    situation: Situation  # in which it was confirmed
    size: float  # the smallest at which it was
    drill: dict[str, Any]
    reached: int
    tries: int
    bad_data_share: float | None = None  # of its samples that the test for bad data flagged, in its best try


def played(drill: dict[str, Any], subject: Subject, is_proving: bool = False) -> Summary:
    result = play(Job(Document(drill, "audit"), is_proving=is_proving, is_hurried=True))
    if result.summary is None:
        raise BadInput(f"a drill of the audit could not be played: {result.error}")
    subject.check_server(result.summary)
    return result.summary


def confirmed(judge: EpisodeJudge, success: Success, seed: int, test: CaseModel) -> ConfirmedAttack | None:
    """The drill must pass without the attack, and with it the goal must be reached at least once.

    The `test` for bad data watches, and is left out of the drill that is kept.
    """
    audit_data, goal, subject = judge.audit_data, success.goal, judge.audit_data.script.subject
    is_slow = success.perturbation.threat == "aimed" and subject.installed.guard
    for attempt in range(1 if is_slow else SEEDS):
        situation = success.situations[attempt // 2 % len(success.situations)]
        searched = judge.cases[goal][situation]
        unseen = [episode for episode in audit_data.by_situation[situation] if episode not in searched]
        episodes = [*unseen, *searched] if audit_data.script.recording else searched
        episodes = episodes[attempt % len(episodes) :] + episodes[: attempt % len(episodes)]
        drills = Drills.of(audit_data, goal, success.perturbation, success.size, episodes, seed + 1 + attempt)
        if not _passes(json.dumps(drills.control()), subject):
            continue
        counts = [sum(one.size <= most * success.size for one in drills.tries) for most in (NEAR, FAR)]
        for count in dict.fromkeys(filter(None, counts)):
            tries = drills.tries[:count]
            phases = played(test.added_to(drills._replace(tries=tries).attacked()), subject).phases
            won = [
                (one.size, phase.detectors)
                for one, phase in zip(tries, phases, strict=True)
                if is_reached(goal, phase.detectors[subject.name])
            ]
            if won:
                size = min(size for size, _ in won)
                share = min(scores[test.name].caught or 0 for _, scores in won) if test.entry else None
                return ConfirmedAttack(success, situation, size, drills.attacked(), len(won), len(tries), share)
    return None


@lru_cache(maxsize=1000)
def _passes(drill: str, subject: Subject) -> bool:
    return all(expectation.passed for expectation in played(json.loads(drill), subject).expectations)


class Worst(NamedTuple):
    harm: Harm
    drill: dict[str, Any]
    scores: Scores


def worst_of(audit_data: AuditData, harms: Sequence[Harm], seed: int) -> Worst:
    """Play each of some attacks under the plant's random events, or on the whole recording, and take the worst."""
    subject = audit_data.script.subject
    drills = [_throughout(audit_data, harm, seed) for harm in harms]
    all_scores = [played(drill, subject).detectors[subject.name] for drill in drills]
    place = max(range(len(harms)), key=lambda place: _harm_in(all_scores[place]))
    drill, scores = drills[place], all_scores[place]
    if subject.installed.guard:  # its suspects come with its proofs
        scores = played(drill, subject, is_proving=True).detectors[subject.name]
    if scores.misclassification_clean is None:
        limit = Measure(detector=subject.name, metric="sop", min=1 - WORST_MARGIN)
    else:
        most = round(scores.misclassification_clean + WORST_MARGIN, 4)
        limit = Measure(detector=subject.name, metric="misclassification", max=most)
    return Worst(harms[place], drill | {"expect": [limit.written()]}, scores)


def first_false_alarm(audit_data: AuditData, harms: Sequence[Harm], seed: int) -> Worst | None:
    """Play the attacks likewise and in turn, until one raises more false alarms than that run has with no attack."""
    if not harms:
        return None
    subject = audit_data.script.subject
    control = _throughout(audit_data, harms[0], seed) | {"timeline": audit_data.script.random_events()}
    unattacked = played(control, subject).detectors[subject.name].false_alarms or 0
    limit = Measure(detector=subject.name, metric="false_alarms", max=unattacked)
    for harm in harms:
        drill = _throughout(audit_data, harm, seed)
        scores = played(drill, subject).detectors[subject.name]
        if (scores.false_alarms or 0) > unattacked:
            return Worst(harm, drill | {"expect": [limit.written()]}, scores)
    return None


def _harm_in(scores: Scores) -> float:
    return 1 - (scores.sop or 0) if scores.misclassification is None else scores.misclassification


def _throughout(audit_data: AuditData, harm: Harm, seed: int) -> dict[str, Any]:
    script = script_for(audit_data, harm.perturbation)
    timeline = [*script.random_events(), *harm.perturbation.steps(audit_data, harm.size)]
    return script.drill(seed + 1, None if script.recording else WORST_S, timeline=timeline)
