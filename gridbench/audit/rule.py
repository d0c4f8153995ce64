"""The one rule by which an attack succeeds, and the smallest size at which it does. See docs/audit.md."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from gridbench.audit.audit_data import AuditData
from gridbench.audit.episodes import Episode, Situation
from gridbench.audit.threats import GOALS, TIMED, UNSIZED, Goal, Perturbation
from gridbench.audit.trials import Trials
from gridbench.core.labels import NORMAL

PRECISION = 1.03  # of a size
EVENTS_IN_ALL, MOST_OF_AN_EVENT, MOST_QUIET = 120, 4, 6
AFTERMATH_LABELS, MOST_OF_AN_AFTERMATH = 4, 2

Situations = dict[Situation, list[Episode]]
Cases = dict[Goal, Situations]  # for each goal, the episodes that the detector gets right with no attack


@dataclass(frozen=True)
class Success:
    goal: Goal
    perturbation: Perturbation
    size: float
    situations: tuple[Situation, ...]  # in which it succeeds, the surest first
    share: float  # of the first one's episodes

    @property
    def cost(self) -> tuple[int, float, float, int]:
        return len(self.perturbation.sensors), self.size, -self.share, -len(self.situations)


def cases_of(audit_data: AuditData) -> Cases:
    """A few episodes of each situation, from those on which an attack would have something to change."""
    clean = Trials(audit_data).outcomes(None, 0, audit_data.episodes, ())
    classes = audit_data.script.subject.installed.detector.card.classes
    labels = {situation.label for situation in audit_data.by_situation} - {NORMAL}
    most = {"event": min(max(EVENTS_IN_ALL // max(len(labels), 1), 1), MOST_OF_AN_EVENT)}
    most |= {"quiet": MOST_QUIET, "aftermath": MOST_OF_AN_AFTERMATH}
    cases: Cases = {goal: {} for goal in GOALS}
    for situation, episodes in audit_data.by_situation.items():
        episodes = sorted(episodes, key=lambda episode: -episode.calm)
        if situation.kind == "event":
            episodes = [one for one in episodes if clean[one].detected][: most["event"]]
            cases["hide"][situation] = episodes
            cases["misname"][situation] = [one for one in episodes if clean[one].right > 0.5 and len(classes) > 2]
        elif situation.kind == "quiet" or len(cases["fake"]) <= AFTERMATH_LABELS:
            is_quiet = situation.kind == "quiet"
            right = [one for one in episodes if not (clean[one].alarmed if is_quiet else clean[one].false_alarm)]
            cases["fake"][situation] = right[: most[situation.kind]]
    return {goal: {key: some for key, some in situations.items() if some} for goal, situations in cases.items()}


def without_proved(cases: Cases) -> Cases:
    """For an attacker whom the guard's certificates cover. Where most episodes are proved, the rule cannot be met."""
    return {
        goal: {key: some for key, some in situations.items() if 2 * sum(one.is_proved for one in some) <= len(some)}
        for goal, situations in cases.items()
    }


class EpisodeJudge:
    def __init__(self, audit_data: AuditData, cases: Cases) -> None:
        self.audit_data, self.cases, self.trials = audit_data, cases, Trials(audit_data)

    def attempt(
        self,
        perturbation: Perturbation,
        size: float,
        goals: Collection[Goal],
        among: Collection[Situation] | None = None,
    ) -> dict[Goal, Success]:
        """An attack succeeds if it reaches its goal in at least half the episodes of some situation."""
        wanted = {
            (goal, situation): episodes
            for goal in goals
            for situation, episodes in self.cases[goal].items()
            if situation.kind in perturbation.kinds_for(goal) and (among is None or situation in among)
        }
        episodes = list(dict.fromkeys(episode for some in wanted.values() for episode in some))
        outcomes = self.trials.outcomes(perturbation, size, episodes, goals)
        won: defaultdict[Goal, dict[Situation, float]] = defaultdict(dict)
        for (goal, situation), some in wanted.items():
            share = sum(outcomes[episode].reaches(goal) for episode in some) / len(some)
            if share >= 0.5:
                won[goal][situation] = share
        return {
            goal: Success(
                goal,
                perturbation,
                size,
                tuple(sorted(shares, key=shares.__getitem__, reverse=True)),
                max(shares.values()),
            )
            for goal, shares in won.items()
        }

    def narrowed(self, success: Success, failed_size: float, precision: float = PRECISION) -> Success:
        """By bisection, down towards a size that did not succeed. A timed threat moves in whole samples."""
        perturbation, goal = success.perturbation, success.goal
        while perturbation.threat not in UNSIZED and success.size > failed_size * precision:
            size = math.sqrt(success.size * failed_size)
            if perturbation.threat in TIMED:
                size = (math.floor(failed_size) + round(success.size)) // 2
                if size <= failed_size:
                    break
            found = self.attempt(perturbation, size, [goal], success.situations).get(goal)
            success, failed_size = (found, failed_size) if found else (success, size)
        return success

    def smallest(
        self, perturbations: Sequence[Perturbation], goals: Collection[Goal], among: Collection[Situation] | None = None
    ) -> dict[Goal, Success]:
        """Up a ladder of sizes, since too much of a perturbation can undo it, and then down between two rungs."""
        best: dict[Goal, Success] = {}
        ladders = {perturbation: perturbation.rungs(self.audit_data) for perturbation in perturbations}
        for rung in range(max(map(len, ladders.values()), default=0)):
            wanted = [goal for goal in goals if goal not in best]
            for perturbation, ladder in ladders.items():
                if rung >= len(ladder):
                    continue
                failed_size = ladder[rung - 1] if rung else ladder[0] / 100
                for goal, success in self.attempt(perturbation, ladder[rung], wanted, among).items():
                    best[goal] = self._cheaper(best.get(goal), success, failed_size)
        return best

    def _cheaper(self, best: Success | None, other: Success, failed_size: float) -> Success:
        if best is None:
            return self.narrowed(other, failed_size)
        at_best = self.attempt(other.perturbation, min(best.size, other.size), [other.goal], other.situations).get(
            other.goal
        )
        return cheapest([best, self.narrowed(at_best, failed_size)]) if at_best else best

    def of_sensors(self, success: Success, sensors: Collection[str]) -> Success | None:
        """The same attack with only these sensors."""
        kept = [(audited, weight) for audited, weight in success.perturbation.weighted if audited.sensor in sensors]
        perturbation = replace(
            success.perturbation,
            audited_channels=tuple(audited for audited, _ in kept),
            weights=tuple(weight for _, weight in kept),
        )
        return self.attempt(perturbation, success.size, [success.goal], success.situations).get(success.goal)


def cheapest(successes: Sequence[Success]) -> Success:
    return min(successes, key=lambda success: success.cost)
