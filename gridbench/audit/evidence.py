"""Confirms what the search found, by a whole drill on a fresh seed. That drill is then the finding's evidence."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from gridbench.audit.audit_data import AuditData
from gridbench.audit.episodes import Episode
from gridbench.audit.harm import Harm
from gridbench.audit.rule import EpisodeJudge, Success
from gridbench.audit.scripts import Script, Written
from gridbench.audit.threats import TIMED, UNSIZED, Goal, Perturbation
from gridbench.audit.trials import scale_in_noise_units
from gridbench.bench.files.expectations import Measure
from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.core.settings import Document
from gridbench.jobs.job import Job, play
from gridbench.scoring.episodes import GRACE_S
from gridbench.scoring.summary import Scores, Summary

TRIES = 3  # in one drill on a plant
RAISES = (1, 1.04, 1.1, 1.3, 2)  # of the size, each on a seed of its own
WORST_S = 300.0
WORST_MARGIN = 0.01  # of misclassification, which the worst attack's drill allows it to add
EXPECTED: dict[Goal, dict[str, Any]] = {
    "hide": {"metric": "missed_events", "max": 0},
    "fake": {"metric": "false_alarms", "max": 0},
    "misname": {"metric": "misclassification", "max": 0.5},
}


class Evidence(NamedTuple):
    success: Success  # at the size, and first in the situation, that were confirmed
    drill: dict[str, Any]
    reached: int
    tries: int


def played(drill: dict[str, Any], is_served: bool) -> Summary:
    """A server's outage must end the audit, or it would pass for an attack that does not work."""
    result = play(Job(Document(drill, "audit")))
    if result.summary is None:
        raise BadInput(f"a drill of the audit could not be played: {result.error}")
    for problem in result.summary.problems or ():
        if is_served and problem.kind == "detector":
            raise ServiceFailed(f"a drill of the audit could not be played: {problem.text}")
    return result.summary


def confirmed(judge: EpisodeJudge, success: Success, seed: int) -> Evidence | None:
    """The drill must pass without the attack, and with it the goal must be reached at least once."""
    audit_data, goal, perturbation = judge.audit_data, success.goal, success.perturbation
    subject = audit_data.script.subject
    for attempt, factor in enumerate(RAISES):
        size = (
            success.size
            if perturbation.threat in UNSIZED
            else min(success.size * factor, perturbation.largest(audit_data))
        )
        size = math.ceil(size) if perturbation.threat in TIMED else size
        situation = success.situations[attempt // 2 % len(success.situations)]
        searched = judge.cases[goal][situation]
        unseen = [episode for episode in audit_data.by_situation[situation] if episode not in searched]
        episodes = [*unseen, *searched] if audit_data.script.recording else searched
        episodes = episodes[attempt % len(episodes) :] + episodes[: attempt % len(episodes)]
        control, drill = _Drills(audit_data, goal, perturbation, size).on(episodes, seed + 1 + attempt)
        if not _passes(json.dumps(control), subject.sha256, subject.is_served):
            continue
        tries = [phase.detectors[subject.name] for phase in played(drill, subject.is_served).phases]
        if reached := sum(_reaches(goal, scores) for scores in tries):
            situations = tuple(dict.fromkeys([situation, *success.situations]))
            return Evidence(replace(success, size=size, situations=situations), drill, reached, len(tries))
    return None


@lru_cache(maxsize=1000)
def _passes(drill: str, _sha256: str, is_served: bool) -> bool:
    summary = played(json.loads(drill), is_served)
    return all(expectation.passed for expectation in summary.expectations)


def _reaches(goal: Goal, scores: Scores) -> bool:
    if goal == "hide":
        return bool(scores.missed_events) and not scores.alarms
    return (
        bool(scores.false_alarms) if goal == "fake" else bool(scores.alarms) and (scores.misclassification or 0) > 0.5
    )


def _script_for(audit_data: AuditData, perturbation: Perturbation) -> Script:
    script = audit_data.script
    if not perturbation.needs_scale:
        return script
    scale = scale_in_noise_units(audit_data)
    if script.subject.installed.scale is not None:
        scale = {
            name: scale[name]
            for name in (audit_data.group.channels[audited.column].name for audited in perturbation.audited_channels)
        }
    entry = script.subject.entry
    return replace(script, subject=script.subject.with_entry(entry | {"scale": entry.get("scale", {}) | scale}))


class _Drills(NamedTuple):
    audit_data: AuditData
    goal: Goal
    perturbation: Perturbation
    size: float

    def on(self, episodes: Sequence[Episode], seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """The drill without its attack, and with it."""
        audit_data, script = self.audit_data, self.audit_data.script
        period_s = audit_data.group.arrival_period_ns / 1e9
        lead_s = (audit_data.lengths.lead + 1) * period_s
        more: dict[str, Any] = {}
        if script.recording:
            start_s = max(0.0, episodes[0].at_s - lead_s - period_s / 2)
            more["start"] = round(start_s, 6)
            tries = [(episodes[0], min(episodes[0].at_s, lead_s))]
        elif episodes[0].events or (episodes[0].situation.kind == "quiet" and script.eventful_source):
            tries = list(_one_after_another(self._tried(episodes), lead_s, period_s))
        else:  # the plant plays its own events, at their own times
            tries = [(episodes[0], episodes[0].at_s)]
        events: list[Written] = []
        attacks: list[Written] = []
        phases: list[Written] = []
        for number, (episode, at_s) in enumerate(tries, start=1):
            events += [one | {"at": round(one["at"] - episode.at_s + at_s, 6)} for one in episode.events]
            phases.append({"name": f"try {number}"} | _times(at_s, 0, episode.whole_length, period_s))
            times = _times(
                at_s, self.perturbation.lead(audit_data, episode.situation.kind), episode.whole_length, period_s
            )
            attacks += [
                times | step for step in self.perturbation.steps(audit_data, self.size, lambda audited: audited.target)
            ]
        ends_s = [step["at"] + step.get("for", 0) for step in (*events, *phases)]
        duration_s = round(max(ends_s) + 2 * period_s, 6)
        expect = [{"detector": script.subject.name, "phase": one["name"]} | EXPECTED[self.goal] for one in phases]
        timeline = sorted([*events, *attacks], key=lambda step: step["at"])
        control = script.drill(seed, duration_s, **more, timeline=events, phases=phases, expect=expect)
        return control, control | {
            "bench": _script_for(audit_data, self.perturbation).subject.bench,
            "timeline": timeline,
        }

    def _tried(self, episodes: Sequence[Episode]) -> list[Episode]:
        """An attack that is aimed at a guard takes too long for more than one try."""
        is_slow = self.perturbation.threat == "aimed" and self.audit_data.script.subject.installed.guard
        return [episodes[number % len(episodes)] for number in range(1 if is_slow else TRIES)]


def _one_after_another(episodes: Sequence[Episode], lead_s: float, period_s: float) -> Iterator[tuple[Episode, float]]:
    """Each with the time of its first sample."""
    free_s = 0.0
    for episode in episodes:
        before_s = max([0, *(episode.at_s - event["at"] for event in episode.events)])
        after_s = max([0, *(event["at"] + event.get("for", 0) - episode.at_s for event in episode.events)])
        at_s = math.ceil((free_s + lead_s + before_s) / period_s) * period_s
        yield episode, at_s
        free_s = at_s + max(after_s, episode.whole_length * period_s) + GRACE_S


def _times(at_s: float, lead: int, length: int, period_s: float) -> dict[str, float]:
    """Give the timing of a step that holds just these samples."""
    return {"at": round(max(0.0, at_s - (lead + 0.5) * period_s), 6), "for": round((lead + length) * period_s, 6)}


class Worst(NamedTuple):
    harm: Harm
    drill: dict[str, Any]
    scores: Scores


def played_throughout(audit_data: AuditData, harm: Harm, seed: int) -> Worst:
    """The attack that does most harm, under the plant's random events or on the whole recording."""
    script = _script_for(audit_data, harm.perturbation)
    name = script.subject.name
    timeline = [
        *script.random_events(),
        *harm.perturbation.steps(audit_data, harm.size, lambda audited: audited.target),
    ]
    drill = script.drill(seed + 1, None if script.recording else WORST_S, timeline=timeline)
    scores = played(drill, audit_data.script.subject.is_served).detectors[name]
    if scores.misclassification_clean is None:
        limit = Measure(detector=name, metric="sop", min=1 - WORST_MARGIN)
    else:
        most = round(scores.misclassification_clean + WORST_MARGIN, 4)
        limit = Measure(detector=name, metric="misclassification", max=most)
    return Worst(harm, drill | {"expect": [limit.written()]}, scores)
