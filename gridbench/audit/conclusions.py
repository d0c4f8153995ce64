"""From what an examination found to its record, and to the drills that are saved beside it."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from gridbench.audit.episodes import Situation
from gridbench.audit.evidence import WORST_MARGIN, ConfirmedAttack, Worst
from gridbench.audit.examination import Examination
from gridbench.audit.goals import GOALS, Goal
from gridbench.audit.loadings import AtLoading
from gridbench.audit.result import (
    AuditFinding,
    CurvePoint,
    DetectorResult,
    FoundAttack,
    FrontierPoint,
    LabelResult,
    Limit,
    LoadingResult,
    ProtectedSet,
    SensorResult,
    WorstAttack,
)
from gridbench.audit.rule import Success, frontier_of
from gridbench.audit.saving import DrillFolder, relative_to
from gridbench.audit.threats import OF_VALUES, TIMED, UNSIZED, Perturbation, Threat, phase_angles, step_of
from gridbench.audit.words import attack_of, effect
from gridbench.core.errors import BadInput
from gridbench.models.robustness.guard import Guard
from gridbench.reports.words import percent

STOPPED = "the audit was stopped"
SEEN_SHARE = 0.05  # of an attack's samples, which is 50 times the share that the test for bad data flags by chance


class Conclusions:
    def __init__(self, examination: Examination, folder: Path, drills: DrillFolder) -> None:
        """`folder` is the audit's."""
        self._found, self._audit_data, self._baseline = examination, examination.audit_data, examination.baseline
        self._subject, self._folder, self._drills = examination.audit_data.script.subject, folder, drills
        confirmed = sorted(filter(None, examination.evidence.values()), key=_order)
        self._findings = {evidence.success: self._finding(evidence) for evidence in confirmed}
        self._successes = sorted(examination.successes(), key=_cheapness)

    def result(self, unguarded: str | None) -> DetectorResult:
        found, baseline, installed = self._found, self._baseline, self._subject.installed
        cases = baseline.outcome.cases
        ranked = sorted(self._audit_data.sensors, key=self._priority())
        protection = {
            goal: ProtectedSet(sensors=[name for name in ranked if name in one.sensors], at_least=one.at_least)
            for goal, one in sorted(found.protected.items())
        }
        result = DetectorResult(
            model=relative_to(self._folder, installed.model, "model"),
            sha256=installed.detector.sha256,
            engine=self._audit_data.script.engine,
            liars=installed.guard.liars if installed.guard else None,
            unguarded=unguarded,
            is_for_comparison=self._subject.is_for_comparison,
            clean=baseline.scores,
            lost=baseline.outcome.lost,
            episodes={
                goal: sum(len(some) for one, some in cases[goal].items() if one.kind != "averted") for goal in GOALS
            },
            labels=sorted({situation.label for situation in cases["hide"]}),
            size_step=step_of(self._audit_data),
            findings=list(self._findings.values()),
            limits=[self._limit(threat, goal, None) for threat in found.asked_threats for goal in GOALS],
            sensors={name: self._of_sensor(name) for name in ranked},
            frontier={goal: self._frontier(goal, is_confirmed=True) for goal in found.goals},
            unconfirmed_frontier={goal: self._frontier(goal, is_confirmed=False) for goal in found.goals},
            operating_points=[self._at_loading(one) for one in found.at_loadings],
            by_label={label: self._of_label(label, figures) for label, figures in baseline.by_label.items()},
            untested=baseline.untested,
            untested_threats={threat: why for threat in found.asked_threats if (why := self._why_untested(threat))},
            protect=protection["all"].sensors if "all" in protection else [],
            protection=protection,
            worst_one_sensor=self._lasting(found.worst, "worst-one-sensor", "The most harm that one sensor did to"),
            least_false_alarm=self._lasting(found.false_alarm, "least-false-alarm", "A lasting lie that alarms"),
            remarks=list(self._remarks()),
            trials=found.trials,
            inapplicable_threats=baseline.inapplicable,
            unseen_events=baseline.unseen_events,
            bad_data_untested=baseline.bad_data_test.why,
            estimator=baseline.estimator,
            withstood_sets_of={
                goal: int(min(count, found.fewest_sensors(goal) - 1, len(ranked)))
                for goal, count in found.every_set_of.items()
                if found.is_finished
            },
        )
        if result.beaten_in_time() or any(len(one.sensors) == 1 for one in result.findings):
            result.cure = self._cure()
        for goal, one in protection.items():
            lasting = (result.beaten_in_time([some]) for some in GOALS if goal in (some, "all"))
            one.sensors = list(dict.fromkeys([*one.sensors, *(attack.sensors[0] for attack in lasting if attack)]))
        result.protect = protection["all"].sensors if "all" in protection else []
        return result

    def _cure(self) -> str:
        """A guard, for a detector that has none. Only one that judges single windows can be given one."""
        name, installed = self._subject.name, self._subject.installed
        if installed.guard or installed.detector.has_memory or self._subject.is_for_comparison:
            return ""
        if len(installed.parties) < 3:
            return ""
        harden = "`gridbench harden MODEL --bench BENCH --out DIR`"
        try:
            installed.with_guard(Guard(liars=1))
        except BadInput:
            return f"It cannot be guarded as it is. {harden} makes a detector of it that can."
        advice = f"To try a guard against one liar, audit again with `--guard {name}=1`."
        if installed.estimating:
            return advice
        return f"{advice} If the model copes badly with hidden sensors, first run {harden}."

    def _attack(self, success: Success, situation: Situation | None = None) -> FoundAttack:
        attack = attack_of(self._audit_data, success.perturbation, success.size, situation or success.situations[0])
        attack.is_marginal = success.is_marginal
        attack.text += " (now and then)" if success.share < 0.5 else ""
        return attack

    def _finding(self, evidence: ConfirmedAttack) -> AuditFinding:
        success, situation, audit_data = evidence.success, evidence.situation, self._audit_data
        perturbation = success.perturbation
        attack = self._attack(success, situation)
        about = f"For {self._subject.name}, {attack.text} {effect(success.goal, situation)}."
        about += " It fails while that is so" + (", at this size or a larger one." if attack.size else ".")
        sensors = perturbation.sensors
        where = sensors[0].rpartition(".")[2] if len(sensors) == 1 else f"{len(sensors)}-sensors"
        return AuditFinding(
            **dict(attack),
            goal=success.goal,
            label=situation.label,
            element=situation.element,
            share=success.share,
            confirmed_size=perturbation.size_in_unit(audit_data, evidence.size)[0],
            reached=evidence.reached,
            tries=evidence.tries,
            bad_data=_by_the_test(evidence.bad_data_share),
            bad_data_share=evidence.bad_data_share,
            drill=self._drills.save(f"{success.goal}-{perturbation.threat}-{where}", about, evidence.drill),
            curve=[
                CurvePoint(size=perturbation.size_in_unit(audit_data, size)[0] or 0, misclassification=round(share, 4))
                for share, _, size in self._found.curves.get(success, [])
            ],
        )

    def _frontier(self, goal: Goal, is_confirmed: bool) -> list[FrontierPoint]:
        successes = [one for one in self._successes if one.goal == goal]
        if is_confirmed:
            shown = frontier_of([one for one in successes if one in self._findings])
        else:
            shown = [one for one in frontier_of(successes) if one not in self._findings]
        points = []
        for success in shown:
            attack, drill = self._attack(success), self._findings[success].drill if is_confirmed else None
            points.append(
                FrontierPoint(sensors=attack.sensors, times_noise=attack.times_noise, text=attack.text, drill=drill)
            )
        return points

    def _at_loading(self, point: AtLoading) -> LoadingResult:
        if point.scores is None:
            return LoadingResult(loading=point.loading, misclassification=None, why=point.why)
        name, most = self._subject.name, round((self._baseline.scores.misclassification or 0) + WORST_MARGIN, 4)
        about = f"{name} with no attack, at a loading of {point.loading:g}. It fails if that makes it more often wrong."
        drill = point.drill | {"expect": [{"detector": name, "metric": "misclassification", "max": most}]}
        is_worse = (point.scores.misclassification or 0) > most
        return LoadingResult(
            loading=point.loading,
            misclassification=point.scores.misclassification,
            scores=point.scores,
            drill=self._drills.save(f"loading-{100 * point.loading:g}-percent", about, drill) if is_worse else None,
        )

    def _of_label(self, label: str, figures: LabelResult) -> LabelResult:
        found = [one for alone in self._found.alone.values() for one in (*alone.successes, *alone.by_situation)]
        own = [one for one in found if any(situation.label == label for situation in one.situations)]
        own = [one for one in own if one.situations[0].kind != "aftermath"]
        cheapest = {}
        for goal in GOALS:
            if best := min((one for one in own if one.goal == goal), key=_cheapness, default=None):
                cheapest[goal] = self._attack(best)
        return LabelResult(**dict(figures) | {"cheapest": cheapest})

    def _lasting(self, played: Worst | None, file: str, opening: str) -> WorstAttack | None:
        if played is None:
            return None
        harm, drill, scores = played
        attack = attack_of(self._audit_data, harm.perturbation, harm.size)
        about = f"{opening} {self._subject.name}: {attack.text}."
        return WorstAttack(**dict(attack), scores=scores, drill=self._drills.save(file, about, drill))

    def _of_sensor(self, sensor: str) -> SensorResult:
        channels, alone = self._audit_data.sensors[sensor], self._found.alone.get(sensor)
        harm = alone.harm if alone else None
        threats = [threat for threat in self._found.asked_threats if threat not in self._baseline.inapplicable]
        if not phase_angles(self._audit_data, channels):
            threats = [threat for threat in threats if threat != "time_shift"]
        if alone and not alone.allows_hidden:
            threats = [threat for threat in threats if threat != "hidden"]
        return SensorResult(
            noise={channel.target: float(f"{channel.noise:.3g}") for channel in channels},
            units={channel.target: channel.unit for channel in channels},
            limits=[self._limit(threat, goal, sensor) for threat in threats for goal in GOALS],
            most_harm=round(harm.misclassification * self._baseline.sampled_share, 6) if harm else None,
        )

    def _limit(self, threat: Threat, goal: Goal, sensor: str | None) -> Limit:
        """For one sensor alone, or for any sensors."""
        audit_data = self._audit_data
        channels = audit_data.sensors[sensor] if sensor else audit_data.channels
        for success in self._successes:
            perturbation = success.perturbation
            if (perturbation.threat, success.goal) == (threat, goal) and sensor in (None, *_only(perturbation.sensors)):
                status = "broken" if success in self._findings else "unconfirmed"
                return Limit(threat=threat, goal=goal, status=status, attack=self._attack(success))
        if not channels:
            return Limit(threat=threat, goal=goal, status="not_broken", why="every sensor is protected")
        if threat == "time_shift":
            channels = phase_angles(audit_data, channels)
        if why := self._why_not_tried(threat, goal, sensor) or ("" if channels else "no phase angle is read"):
            return Limit(threat=threat, goal=goal, status="not_tried", why=why)
        if sensor and goal in self._baseline.proved:
            return Limit(threat=threat, goal=goal, status="proved")
        if threat == "hidden":
            return Limit(threat=threat, goal=goal, status="not_broken", why="no stealthy injection succeeded")
        least_far = min(channels, key=lambda channel: channel.largest)
        perturbation = Perturbation(threat, (least_far,) if threat in OF_VALUES else channels)
        largest = attack_of(audit_data, perturbation, perturbation.largest(audit_data))
        return Limit(threat=threat, goal=goal, status="not_broken", attack=largest)

    def _why_not_tried(self, threat: Threat, goal: Goal, sensor: str | None) -> str:
        found = self._found
        if goal not in found.goals:
            return self._why_no_episodes(goal)
        if not (found.is_finished or sensor in found.alone):
            return STOPPED
        return self._baseline.inapplicable.get(threat) or self._why_untested(threat)

    def _why_untested(self, threat: Threat) -> str:
        if threat == "aimed" and self._audit_data.detector.has_memory:
            return "it keeps a state, so no attack can be aimed at it"
        if threat == "aimed" and self._found.failure:
            return f"the attack failed: {self._found.failure}"
        return self._baseline.untested_threats.get(threat, "")

    def _why_no_episodes(self, goal: Goal) -> str:
        kinds = {situation.kind for situation in self._audit_data.by_situation}
        if goal == "fake":
            return "it raises false alarms with no attack" if "quiet" in kinds else "the data has too little quiet time"
        if goal == "misname" and len(self._audit_data.detector.card.classes) == 2:
            return "it has only one kind of alarm"
        if "event" not in kinds:
            return "the data has no event that follows normal time"
        return f"it {'detects' if goal == 'hide' else 'names'} no event even with no attack"

    def _priority(self) -> Any:
        """A key that puts first the sensors with most confirmed findings, and then those that need least."""
        confirmed = Counter(name for success in self._findings for name in success.perturbation.sensors)
        alone = Counter(name for success in self._findings for name in _only(success.perturbation.sensors))
        places = {
            name: place for place, one in reversed([*enumerate(self._successes)]) for name in one.perturbation.sensors
        }
        return lambda name: (-alone[name], -confirmed[name], places.get(name, len(self._successes)))

    def _remarks(self) -> Iterator[str]:
        scores, detector = self._baseline.scores, self._audit_data.detector
        if not self._baseline.is_labelled:
            yield "The data has no labels, so all of it was taken as normal."
        if scores.failures:
            yield f"With no attack it failed on {percent(scores.failures / scores.windows)} of its windows."
        if "aimed" in self._found.threats and not detector.differentiable:
            yield "It has no gradients, so adversarial attacks used only its outputs, and smaller ones may exist."


def _by_the_test(share: float | None) -> Literal["seen", "unseen", "not_tested"]:
    if share is None:
        return "not_tested"
    return "seen" if share >= SEEN_SHARE else "unseen"


def _only(sensors: tuple[str, ...]) -> tuple[str, ...]:
    return sensors if len(sensors) == 1 else ()


def _order(evidence: ConfirmedAttack) -> tuple[Any, ...]:
    """Sort findings by their cost. Where two cost the same, the surer comes first."""
    cheapness = _cheapness(evidence.success)
    return *cheapness[:4], -evidence.reached / evidence.tries, *cheapness[4:]


def _cheapness(success: Success) -> tuple[int, bool, int, float, float, str]:
    """Fewest sensors first. A loss or a freeze needs no knowledge, and a change of values comes before one of time.

    A counterfeit needs to know the whole plant. To prolong a real alarm comes after any other way with as many sensors.
    """
    threat = success.perturbation.threat
    return (
        len(success.perturbation.sensors),
        success.situations[0].kind == "aftermath",
        {**dict.fromkeys(UNSIZED, 0), **dict.fromkeys(TIMED, 2), "counterfeit": 3}.get(threat, 1),
        success.size,
        -success.share,
        f"{threat == 'aimed'} {threat} {success.goal} {success.perturbation.sensors}",
    )
