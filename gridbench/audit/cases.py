"""Chooses the episodes to attack: those in which, with no attack, the detector does as it should."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from gridbench.audit.audit_data import AuditData
from gridbench.audit.episodes import NO_CLASS, Episode
from gridbench.audit.goals import GOALS, Goal, needed, serving
from gridbench.audit.incidents import EVENTS_IN_ALL, ROUNDS
from gridbench.audit.rule import Cases, enough
from gridbench.audit.trials import Trials

MOST_QUIET, MOST_AFTERMATHS, MOST_OF_AN_AFTERMATH = 6, 4, 2


class CleanOutcome(NamedTuple):
    cases: Cases
    lost: dict[Goal, list[str]]  # the situations in which the goal is reached with no attack at all
    events: Counter[str]  # episodes, by their label
    detected: Counter[str]


def clean_outcome(audit_data: AuditData) -> CleanOutcome:
    trials, by_situation = Trials(audit_data), audit_data.by_situation
    most = {"quiet": MOST_QUIET, "aftermath": MOST_OF_AN_AFTERMATH, "averted": MOST_QUIET}
    most["event"] = min(max(EVENTS_IN_ALL // max(audit_data.kinds_of_event, 1), 1), ROUNDS)
    outcome = CleanOutcome({goal: {} for goal in GOALS}, {goal: [] for goal in GOALS}, Counter(), Counter())
    for situation, episodes in by_situation.items():
        episodes = sorted(episodes, key=lambda episode: -episode.calm)
        for goal in _goals_of(audit_data, episodes[0]):
            sound = [one for one in episodes if not _is_reached(trials, goal, one)]
            if situation.kind in ("event", "quiet") and len(episodes) - len(sound) >= enough(len(episodes)):
                outcome.lost[goal].append(situation.name)
            if goal == "hide":
                outcome.events[situation.label] += len(episodes)
                outcome.detected[situation.label] += len(sound)
            has_room = situation.kind != "aftermath" or len(outcome.cases[goal]) <= MOST_AFTERMATHS
            if sound and has_room:
                outcome.cases[goal][situation] = sound[: most[situation.kind]]
    for goal, cases in outcome.cases.items():  # what fails by itself half the time would make any lie look enough
        outcome.cases[goal] = {
            one: some for one, some in cases.items() if one.name not in outcome.lost[goal] or one.kind != "event"
        } or cases
    return outcome


def _goals_of(audit_data: AuditData, episode: Episode) -> tuple[Goal, ...]:
    if episode.situation.kind != "event":
        return () if episode.situation.kind == "moment" else ("fake",)
    has_a_name = episode.right[episode.start] != NO_CLASS and len(audit_data.detector.card.classes) > 2
    return ("hide", "misname") if has_a_name else ("hide",)


def _is_reached(trials: Trials, goal: Goal, episode: Episode) -> bool:
    """An alarm that is already on when an event begins does not detect it."""
    places = trials.places(episode, trials.audit_data.lengths.tick)
    start = trials.first[episode] + episode.start
    before, *verdicts = trials.verdicts(None, np.zeros(len(places)), np.full(len(places), start), places).tolist()
    if goal == "hide" and serving("fake", np.array(before), np.array(trials.normal), trials.normal):
        return True
    serves = serving(goal, np.array(verdicts), trials.right[places[1:]], trials.normal)
    return bool(serves.sum() >= needed(goal, np.array(len(verdicts))))
