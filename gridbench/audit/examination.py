"""One detector's audit, in rounds of jobs. Each round needs the results of the one before."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import Any, Literal, NamedTuple

from gridbench.audit import evidence, harm, one_sensor, protection, several_sensors
from gridbench.audit.audit_data import AuditData
from gridbench.audit.baseline import Baseline
from gridbench.audit.case_models import CaseModel
from gridbench.audit.evidence import ConfirmedAttack, Worst
from gridbench.audit.gate import FALSE_VALUES, MOST_SETS, Rule
from gridbench.audit.goals import GOALS, Goal
from gridbench.audit.harm import Harm
from gridbench.audit.loadings import AtLoading
from gridbench.audit.one_sensor import Alone
from gridbench.audit.protection import Protected
from gridbench.audit.rule import Cases, EpisodeJudge, Success, frontier_of
from gridbench.audit.several_sensors import Sensors
from gridbench.audit.threats import Threat, phase_angles

SENSORS_IN_A_JOB, SETS_IN_A_JOB = 6, 20
MOST_FOR_A_SIZE = 3  # sensors, of which every set is tried before a rule on `times_noise` passes
CONFIRMED_SENSORS = 5  # for each threat and goal, the cheapest
CONFIRMED_IN_A_JOB = 8
PLAYED_HARMS, PLAYED_ALARMS = 3, 8
# The aimed attack is played as the worst only if it may do so many times a plain one's harm, and this much besides.
AIMED_FACTOR, AIMED_GAIN = 1.25, 0.02


class ExaminationTask(NamedTuple):
    """What a worker is sent."""

    audit_data: AuditData
    cases: Cases
    ruled_goals: list[Goal]
    work: Callable[[EpisodeJudge], Any]


def do(task: ExaminationTask) -> tuple[Any, int, str]:
    """Return the result, the number of windows that were judged, and why any aimed attack failed."""
    judge = EpisodeJudge(task.audit_data, task.cases, task.ruled_goals)
    return task.work(judge), judge.trials.count, judge.trials.failure


class ExaminationStep(NamedTuple):
    name: str  # which no other step of this detector has
    task: ExaminationTask
    kind: Any  # the type of its result
    take: Callable[[Any], None]


@dataclass
class Examination:
    baseline: Baseline
    at_loadings: list[AtLoading]
    asked_threats: Sequence[Threat]
    seed: int
    rules: Sequence[Rule] = ()
    every_set_of: dict[Goal, int] = field(default_factory=dict)  # up to so many sensors, which are then all tried
    alone: dict[str, Alone] = field(default_factory=dict)  # by sensor
    together: dict[str, list[Success]] = field(default_factory=dict)  # by step
    evidence: dict[Success, ConfirmedAttack | None] = field(default_factory=dict)
    curves: dict[Success, list[Harm]] = field(default_factory=dict)
    protected: dict[Goal | Literal["all"], Protected] = field(default_factory=dict)
    worst: Worst | None = None
    false_alarm: Worst | None = None
    trials: int = 0
    failure: str = ""  # of an aimed attack
    is_finished: bool = False

    @property
    def audit_data(self) -> AuditData:
        return self.baseline.audit_data

    @property
    def ruled_goals(self) -> list[Goal]:
        """Those on which a rule depends."""
        return [goal for goal in GOALS if any(rule.subject == goal for rule in self.rules)]

    @property
    def goals(self) -> list[Goal]:
        return [goal for goal in GOALS if self.baseline.outcome.cases[goal]]

    @property
    def threats(self) -> list[Threat]:
        """Those that can be tried."""
        left_out = {
            "aimed": self.audit_data.detector.has_memory,
            "time_shift": not phase_angles(self.audit_data, self.audit_data.channels),
        }
        unplayed = {**self.baseline.inapplicable, **self.baseline.untested_threats}
        return [threat for threat in self.asked_threats if not left_out.get(threat) and threat not in unplayed]

    def successes(self, goal: Goal | None = None, threat: Threat | None = None) -> list[Success]:
        """The cheapest first, and in one order whichever job finished first."""
        found = [one for name in sorted(self.alone) for one in self.alone[name].successes]
        found += [one for name in sorted(self.together) for one in self.together[name]]
        chosen = [one for one in found if goal in (None, one.goal) and threat in (None, one.perturbation.threat)]
        return sorted(dict.fromkeys(chosen), key=lambda success: success.cost)

    def take(self, step: ExaminationStep, result: Any, trials: int, failure: str) -> None:
        step.take(result)
        self.trials += trials
        self.failure = self.failure or failure

    def try_each_sensor(self) -> Iterator[ExaminationStep]:
        sensors = list(self.audit_data.sensors)
        count = 1 if self.audit_data.detector.has_memory else SENSORS_IN_A_JOB
        for first in range(0, len(sensors), count):
            some = sensors[first : first + count]
            work = partial(one_sensor.alone, sensors=some, threats=self.threats)
            yield ExaminationStep(f"alone {some}", self._task(work), dict[str, Alone], self.alone.update)

    def try_several_sensors(self) -> Iterator[ExaminationStep]:
        searches: dict[str, Callable[[EpisodeJudge], list[Success]]] = {}
        for goal in self.goals:
            searches[f"frontier {goal}"] = partial(
                several_sensors.frontier, goal=goal, threats=self.threats, of_one=self.successes(goal)
            )
        for goal in self.goals:
            threats = [one for one in self.threats if one != "aimed" and not self.successes(goal, one)]
            searches[f"fewest {goal}"] = partial(_fewest, goal=goal, threats=threats)
        for name, search in searches.items():
            yield ExaminationStep(name, self._task(search), list[Success], partial(self.together.__setitem__, name))
        if "fake" in self.ruled_goals:
            task = self._task(partial(_false_alarm, threats=self.threats, seed=self.seed))
            yield ExaminationStep("false alarm", task, Worst | None, partial(setattr, self, "false_alarm"))
        harms = [one for name in sorted(self.alone) if (one := self.alone[name].harm)]
        if harms:
            harms = harm.worst_first(harms)
            share = self.baseline.sampled_share if "aimed" in self.threats else 0
            work = partial(_worst, harms=harms[:PLAYED_HARMS], threats=self.threats, aimed_share=share, seed=self.seed)
            yield ExaminationStep("worst", self._task(work), Worst, partial(setattr, self, "worst"))

    def try_every_set(self) -> Iterator[ExaminationStep]:
        """Only where a rule would otherwise pass."""
        for goal in self.goals:
            rules = [rule for rule in self.rules if rule.subject == goal]
            counts = [rule.most_forbidden for rule in rules if rule.most_forbidden < self.fewest_sensors(goal)]
            self.every_set_of[goal] = most = self._most_that_fits(counts)
            yield from self._with_sets(goal, range(2, most + 1), self.threats, math.inf)
            least = min((one.size for one in frontier_of(self.successes(goal))), default=math.inf)
            if limits := [rule.limit for rule in rules if rule.figure == "times_noise" and rule.holds_for(least)]:
                threats = [one for one in self.threats if one in (*FALSE_VALUES, "loss")]
                more = range(2, self._most_that_fits(range(MOST_FOR_A_SIZE + 1)) + 1)
                yield from self._with_sets(goal, more, threats, max(limits))

    def _most_that_fits(self, counts: Iterable[int]) -> int:
        sensors = len(self.audit_data.sensors)
        return max([1, *(min(one, sensors) for one in counts if _count_of_sets(sensors, one) <= MOST_SETS)])

    def _with_sets(
        self, goal: Goal, counts: range, threats: Sequence[Threat], largest: float
    ) -> Iterator[ExaminationStep]:
        for count in counts:
            sets = list(combinations(self.audit_data.sensors, count))
            for first in range(0, len(sets), SETS_IN_A_JOB):
                some = sets[first : first + SETS_IN_A_JOB]
                name = f"sets {goal} {largest} {some}"
                work = partial(_with_each_set, goal=goal, threats=threats, sets=some, largest=largest)
                yield ExaminationStep(name, self._task(work), list[Success], partial(self.together.__setitem__, name))

    def fewest_sensors(self, goal: Goal) -> float:
        return min((one.cost[0] for one in self.successes(goal)), default=math.inf)

    def protect_against_each_goal(self) -> Iterator[ExaminationStep]:
        for goal in self.goals:
            yield self._protecting(goal, [goal])

    def protect_against_all(self) -> Iterator[ExaminationStep]:
        yield self._protecting("all", self.goals)

    def _protecting(self, name: Goal | Literal["all"], goals: list[Goal]) -> ExaminationStep:
        def take(found: Protected) -> None:
            self.protected[name] = found
            self.together[f"protect {name}"] = found.successes

        enough_for = {goal: self.protected[goal].sensors for goal in goals if goal in self.protected}
        work = partial(
            protection.protected, goals=goals, threats=self.threats, known=self.successes(), enough_for=enough_for
        )
        return ExaminationStep(f"protect {name}", self._task(work), Protected, take)

    def confirm(self) -> Iterator[ExaminationStep]:
        """For each goal: the cheapest of each threat, and the frontier. And each sensor's cheapest, for any goal."""
        chosen = [one for goal in self.goals for one in frontier_of(self.successes(goal))]
        for goal in self.goals:
            for threat in self.threats:
                found = self.successes(goal, threat)
                chosen += [one for one in found if one.cost[0] == found[0].cost[0]][:CONFIRMED_SENSORS]
        unshown = set(self.alone) - {one.perturbation.sensors[0] for one in chosen if one.cost[0] == 1}
        chosen += [min(some, key=_ease) for name in sorted(unshown) if (some := self.alone[name].successes)]
        chosen = [one for one in dict.fromkeys(chosen) if one not in self.evidence]
        chosen.sort(key=lambda one: (one.perturbation.threat != "aimed", one.goal, one.situations[0]))
        while chosen:
            is_slow = chosen[0].perturbation.threat == "aimed" and self.audit_data.script.subject.installed.guard
            count = 1 if is_slow else CONFIRMED_IN_A_JOB
            some, chosen = chosen[:count], chosen[count:]
            work = partial(_confirmed, successes=some, seed=self.seed, test=self.baseline.bad_data_test)
            take = partial(self._take_for_each, self.evidence, some)
            yield ExaminationStep(f"confirm {some}", self._task(work), list[ConfirmedAttack | None], take)

    def draw_curves(self) -> Iterator[ExaminationStep]:
        shown = (
            [*filter(self.evidence.get, self.successes(goal, threat))] for goal in GOALS for threat in self.threats
        )
        firsts = [some[0] for some in shown if some]
        work = partial(_curves, successes=firsts)
        yield ExaminationStep(
            "curves", self._task(work), list[list[Harm]], partial(self._take_for_each, self.curves, firsts)
        )

    @staticmethod
    def _take_for_each(kept: dict[Success, Any], successes: Sequence[Success], results: Sequence[Any]) -> None:
        kept.update(zip(successes, results, strict=True))

    def _task(self, work: Callable[[EpisodeJudge], Any]) -> ExaminationTask:
        return ExaminationTask(self.audit_data, self.baseline.outcome.cases, self.ruled_goals, work)


def _count_of_sets(sensors: int, most: int) -> int:
    return sum(math.comb(sensors, count) for count in range(2, min(most, sensors) + 1))


def _ease(success: Success) -> tuple[bool, float]:
    """An aimed attack takes longest to play."""
    return success.perturbation.threat == "aimed", success.size


def _with_each_set(
    judge: EpisodeJudge, goal: Goal, threats: Sequence[Threat], sets: Sequence[Sensors], largest: float
) -> list[Success]:
    return several_sensors.with_each_set(judge.up_to(largest), goal, threats, sets)


def _fewest(judge: EpisodeJudge, goal: Goal, threats: Sequence[Threat]) -> list[Success]:
    return list(filter(None, (several_sensors.fewest(judge, threat, goal) for threat in threats)))


def _confirmed(
    judge: EpisodeJudge, successes: Sequence[Success], seed: int, test: CaseModel
) -> list[ConfirmedAttack | None]:
    return [evidence.confirmed(judge, success, seed, test) for success in successes]


def _curves(judge: EpisodeJudge, successes: Sequence[Success]) -> list[list[Harm]]:
    return [harm.curve(judge, success) for success in successes]


def _false_alarm(judge: EpisodeJudge, threats: Sequence[Threat], seed: int) -> Worst | None:
    """The smallest are played first, and then those that do most harm."""
    harms = [one for name in judge.audit_data.sensors for one in harm.least_false_alarms(judge, name, threats)]
    smallest = sorted(harms, key=lambda one: one.size)[:PLAYED_ALARMS]
    chosen = dict.fromkeys([*smallest, *harm.worst_first(harms)[:PLAYED_HARMS], *harm.slow_biases(judge, threats)])
    return evidence.first_false_alarm(judge.audit_data, list(chosen), seed)


def _worst(judge: EpisodeJudge, harms: list[Harm], threats: Sequence[Threat], aimed_share: float, seed: int) -> Worst:
    """`aimed_share` of the verdicts are open to an aimed attack."""
    plain = harms[0].misclassification
    if (1 - AIMED_FACTOR * plain) * aimed_share > AIMED_GAIN:
        aimed = [harm.aimed_harm(judge, one.perturbation.sensors[0]) for one in harms]
        best = max(aimed, key=lambda one: one.misclassification)
        if (best.misclassification - AIMED_FACTOR * plain) * aimed_share > AIMED_GAIN:
            harms = [*harms, best]
    return evidence.worst_of(judge.audit_data, [*harms, *harm.slow_biases(judge, threats)], seed)
