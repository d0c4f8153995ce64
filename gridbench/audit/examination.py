"""One detector's audit, in rounds of jobs. Each round needs the results of the one before."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gridbench.audit import evidence, harm, searches
from gridbench.audit.audit_data import AuditData, audit_data_of
from gridbench.audit.evidence import Evidence, Worst
from gridbench.audit.harm import Harm
from gridbench.audit.rule import Cases, EpisodeJudge, Success, cases_of, without_proved
from gridbench.audit.scripts import Script
from gridbench.audit.threats import GOALS, Goal, Threat
from gridbench.bench.api import play_drill
from gridbench.core.errors import BadInput
from gridbench.core.progress import quietly
from gridbench.core.scratch import scratch_folder
from gridbench.scoring.summary import Scores
from gridbench.store.reader import StoredRun

CONFIRMED_SENSORS = 5  # for each threat and goal, the cheapest
AIMED_GAIN = 0.01  # in misclassification, by which an aimed attack must beat a plain one to count as the worst


class Baseline(NamedTuple):
    audit_data: AuditData
    cases: Cases
    scores: Scores
    duration_s: float


def baseline(script: Script, seed: int, duration_s: float | None) -> Baseline:
    """The detector with no attack."""
    name = script.subject.name
    duration_s = duration_s or script.usual_duration_s
    events = script.drawn_events(seed, duration_s)
    drill = script.drill(seed, duration_s, timeline=events)
    with scratch_folder() as scratch, quietly():
        summary = play_drill(drill, out=Path(scratch, "run"), report=False)
        scores = summary.detectors[name]
        if scores.skipped or not scores.availability:
            problems = " ".join(problem.text for problem in summary.findings("problem")) or "It gave no verdict."
            raise BadInput(f"{name} cannot be audited, since it does not work with no attack. {problems}")
        audit_data = audit_data_of(script, StoredRun(Path(summary.run)), events)
    return Baseline(audit_data, cases_of(audit_data), scores, summary.duration_s)


class ExaminationTask(NamedTuple):
    """What a worker is sent."""

    audit_data: AuditData
    cases: Cases
    work: Callable[[EpisodeJudge], Any]


class Done(NamedTuple):
    result: Any
    trials: int
    failures: dict[str, str]


def do(task: ExaminationTask) -> Done:
    judge = EpisodeJudge(task.audit_data, task.cases)
    return Done(task.work(judge), judge.trials.count, judge.trials.failures)


Step = tuple[ExaminationTask, Callable[[Any], None]]  # with what takes its result


@dataclass
class Examination:
    baseline: Baseline
    asked_threats: Sequence[Threat]
    seed: int
    alone: dict[str, dict[Threat, dict[Goal, Success]]] = field(default_factory=dict)  # by sensor
    together: dict[tuple[Threat, Goal], Success | None] = field(default_factory=dict)
    harms: dict[str, Harm | None] = field(default_factory=dict)  # by sensor
    evidence: dict[Success, Evidence | None] = field(default_factory=dict)
    curves: dict[Success, list[Harm]] = field(default_factory=dict)
    worst: Worst | None = None
    trials: int = 0
    failures: dict[str, str] = field(default_factory=dict)  # by threat

    @property
    def audit_data(self) -> AuditData:
        return self.baseline.audit_data

    @property
    def threats(self) -> list[Threat]:
        """No attack can be aimed at a detector that keeps a state."""
        has_memory = self.audit_data.script.subject.installed.detector.has_memory
        return [threat for threat in self.asked_threats if threat != "aimed" or not has_memory]

    def successes(self, threat: Threat, goal: Goal) -> list[Success]:
        """The cheapest first."""
        found = [self.alone[sensor].get(threat, {}).get(goal) for sensor in self.audit_data.sensors]
        return sorted(filter(None, [*found, self.together.get((threat, goal))]), key=lambda success: success.cost)

    def try_each_sensor(self) -> Iterator[Step]:
        for sensor in self.audit_data.sensors:
            search = partial(searches.with_one_sensor, sensor=sensor, threats=self.threats)
            yield self._task(search, without_proved(self.baseline.cases)), partial(self.alone.__setitem__, sensor)
            measure = partial(_most_harm, sensor=sensor, threats=self.threats)
            yield self._task(measure), partial(self.harms.__setitem__, sensor)

    def try_several_sensors(self) -> Iterator[Step]:
        harms = [self.harms[sensor] for sensor in self.audit_data.sensors]
        if plain := max(filter(None, harms), key=lambda one: one.misclassification, default=None):
            work = partial(_worst, plain=plain, may_aim="aimed" in self.threats, seed=self.seed)
            yield self._task(work), partial(setattr, self, "worst")
        for threat in reversed(self.threats):  # the slowest first
            for goal in GOALS:
                if self.baseline.cases[goal] and not self.successes(threat, goal):
                    search = partial(searches.with_several_sensors, threat=threat, goal=goal)
                    yield self._task(search), partial(self.together.__setitem__, (threat, goal))

    def confirm(self) -> Iterator[Step]:
        for threat in reversed(self.threats):
            for goal in GOALS:
                successes = self.successes(threat, goal)
                for success in successes[:CONFIRMED_SENSORS]:
                    work = partial(evidence.confirmed, success=success, seed=self.seed)
                    yield self._task(work), partial(self.evidence.__setitem__, success)

    def draw_curves(self) -> Iterator[Step]:
        for threat in reversed(self.threats):
            for goal in GOALS:
                shown = (self.evidence.get(success) for success in self.successes(threat, goal))
                if first := min(filter(None, shown), key=lambda one: one.success.cost, default=None):
                    work = partial(harm.curve, success=first.success)
                    yield self._task(work), partial(self.curves.__setitem__, first.success)

    def _task(self, work: Callable[[EpisodeJudge], Any], cases: Cases | None = None) -> ExaminationTask:
        return ExaminationTask(self.audit_data, self.baseline.cases if cases is None else cases, work)


def _most_harm(judge: EpisodeJudge, sensor: str, threats: Sequence[Threat]) -> Harm | None:
    return harm.most_harm(judge, harm.sample_of(judge.audit_data), sensor, threats)


def _worst(judge: EpisodeJudge, plain: Harm, may_aim: bool, seed: int) -> Worst:
    worst = plain
    if may_aim and plain.misclassification < 1 - AIMED_GAIN:
        aimed = harm.aimed_harm(judge, harm.sample_of(judge.audit_data), plain.perturbation.sensors[0])
        worst = aimed if aimed.misclassification > plain.misclassification + AIMED_GAIN else plain
    return evidence.played_throughout(judge.audit_data, worst, seed)
