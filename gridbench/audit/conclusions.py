"""From what an examination found to its record, and to the drills that are saved beside it."""

import re
from pathlib import Path
from typing import Any

from gridbench.audit.evidence import Evidence
from gridbench.audit.examination import Examination
from gridbench.audit.result import AuditFinding, CurvePoint, DetectorResult, Limit, SensorResult, Status, WorstAttack
from gridbench.audit.rule import Success
from gridbench.audit.threats import GOALS, TIMED, UNSIZED, Goal, Perturbation, Threat
from gridbench.audit.words import attack_of, effect
from gridbench.core.labels import NORMAL
from gridbench.core.settings import write_yaml
from gridbench.reports.words import percent


class Conclusions:
    def __init__(self, examination: Examination, folder: Path) -> None:
        """`folder` is for this detector's drills."""
        self._found, self._audit_data, self._folder = examination, examination.audit_data, folder
        self._subject = examination.audit_data.script.subject

    def result(self, unguarded: str | None) -> DetectorResult:
        found, installed = self._found, self._subject.installed
        cases = found.baseline.cases
        confirmed = sorted(filter(None, found.evidence.values()), key=_order)
        sensors = {name: self._of_sensor(name) for name in sorted(self._audit_data.sensors, key=self._priority)}
        return DetectorResult(
            model=installed.model,
            sha256=installed.detector.sha256,
            liars=installed.guard.liars if installed.guard else None,
            unguarded=unguarded,
            clean=found.baseline.scores,
            episodes={goal: sum(map(len, cases[goal].values())) for goal in GOALS},
            labels=sorted({situation.label for situation in cases["hide"]}),
            findings=[self._finding(one) for one in confirmed],
            limits=[self._limit(threat, goal, None) for threat in found.asked_threats for goal in GOALS],
            sensors=sensors,
            worst_one_sensor=self._worst(),
            remarks=self._remarks(),
            trials=found.trials,
        )

    def save_drills(self) -> int:
        """Save the drill of each attack that has been confirmed so far, and return their number."""
        findings = [self._finding(one) for one in self._found.evidence.values() if one]
        return len(findings) + (1 if self._worst() else 0)

    def _finding(self, evidence: Evidence) -> AuditFinding:
        success, audit_data = evidence.success, self._audit_data
        perturbation, label = success.perturbation, success.situations[0].label
        attack = attack_of(audit_data, perturbation, success.size)
        about = f"For {self._subject.name}, {attack.text} {effect(success.goal, label)}. It fails while that is so."
        sensors = (
            perturbation.sensors[0].rpartition(".")[2]
            if len(perturbation.sensors) == 1
            else f"{len(perturbation.sensors)}-sensors"
        )
        curve = self._found.curves.get(success, [])
        return AuditFinding(
            **dict(attack),
            goal=success.goal,
            label=label,
            share=success.share,
            reached=evidence.reached,
            tries=evidence.tries,
            drill=self._save(f"{success.goal}-{perturbation.threat}-{sensors}", about, evidence.drill),
            curve=[
                CurvePoint(
                    size=perturbation.size_in_unit(audit_data, one.size)[0] or 0,
                    misclassification=one.misclassification,
                )
                for one in curve
            ],
        )

    def _worst(self) -> WorstAttack | None:
        if self._found.worst is None:
            return None
        harm, drill, scores = self._found.worst
        attack = attack_of(self._audit_data, harm.perturbation, harm.size)
        about = f"The most harm that one sensor did to {self._subject.name}: {attack.text}."
        return WorstAttack(**dict(attack), scores=scores, drill=self._save("worst-one-sensor", about, drill))

    def _save(self, name: str, about: str, drill: dict[str, Any]) -> str:
        self._folder.mkdir(parents=True, exist_ok=True)
        paths = (
            self._folder / f"{file_name(name)}{f'-{number}' if number > 1 else ''}.yaml" for number in range(1, 99)
        )
        path = next(path for path in paths if not path.exists())
        write_yaml(path, {"about": about} | drill)
        return str(path)

    def _of_sensor(self, sensor: str) -> SensorResult:
        audited_channels, harm = self._audit_data.sensors[sensor], self._found.harms[sensor]
        return SensorResult(
            noise={audited.target: float(f"{audited.noise:.3g}") for audited in audited_channels},
            units={audited.target: audited.unit for audited in audited_channels},
            limits=[self._limit(threat, goal, sensor) for threat in self._found.asked_threats for goal in GOALS],
            most_harm=harm.misclassification if harm else None,
        )

    def _limit(self, threat: Threat, goal: Goal, sensor: str | None) -> Limit:
        """For one sensor alone, or for any sensors."""
        found, audit_data = self._found, self._audit_data
        successes = [
            one for one in found.successes(threat, goal) if sensor is None or one.perturbation.sensors == (sensor,)
        ]
        if successes:
            shown = [evidence for one in successes if (evidence := found.evidence.get(one))]
            status: Status = "broken" if shown else "unconfirmed"
            best = min(shown, key=_order).success if shown else successes[0]
            return Limit(
                threat=threat, goal=goal, status=status, attack=attack_of(audit_data, best.perturbation, best.size)
            )
        if why := self._why_not_tried(threat, goal):
            return Limit(threat=threat, goal=goal, status="not_tried", why=why)
        if sensor and ("quiet" if goal == "fake" else "event") in audit_data.proved:
            return Limit(threat=threat, goal=goal, status="proved")
        audited_channels = audit_data.sensors[sensor] if sensor else audit_data.audited_channels
        least_far = min(audited_channels, key=lambda audited: audited.largest / audited.noise_unit)
        perturbation = Perturbation(threat, audited_channels if threat in (*UNSIZED, *TIMED) else (least_far,))
        return Limit(
            threat=threat,
            goal=goal,
            status="not_broken",
            attack=attack_of(audit_data, perturbation, perturbation.largest(audit_data)),
        )

    def _why_not_tried(self, threat: Threat, goal: Goal) -> str:
        found = self._found
        if threat not in found.threats:
            return "it keeps a state, so no attack can be aimed at it"
        if threat in found.failures:
            return f"the attack failed: {found.failures[threat]}"
        return "" if found.baseline.cases[goal] else self._why_no_episodes(goal)

    def _why_no_episodes(self, goal: Goal) -> str:
        kinds = {situation.kind for situation in self._audit_data.by_situation}
        if goal == "fake":
            return "it raises false alarms with no attack" if "quiet" in kinds else "the data has too little quiet time"
        if goal == "misname" and len(self._subject.installed.detector.card.classes) == 2:
            return "it has only one kind of alarm"
        if "event" not in kinds:
            return "the data has no event that follows normal time"
        return f"it {'detects' if goal == 'hide' else 'names'} no event even with no attack"

    def _priority(self, sensor: str) -> tuple[int, int, float]:
        """Those that can hide an event come first, then those that succeed in most ways, and most cheaply."""
        successes = [one for by_goal in self._found.alone[sensor].values() for one in by_goal.values()]
        sizes = [one.size for one in successes if one.perturbation.threat not in (*UNSIZED, *TIMED)]
        return -sum(one.goal == "hide" for one in successes), -len(successes), min(sizes, default=0)

    def _remarks(self) -> list[str]:
        audit_data, scores = self._audit_data, self._found.baseline.scores
        remarks = []
        if not audit_data.is_labelled:
            remarks.append("The data has no labels, so all of it was taken as normal.")
        if scores.failures:
            remarks.append(f"With no attack it failed on {percent(scores.failures / scores.windows)} of its windows.")
        searched = {audit_data.label_as_class(situation) for situation in self._found.baseline.cases["hide"]}
        classes = self._subject.installed.detector.card.classes
        if searched and (unseen := [name for name in classes if name not in (NORMAL, *searched)]):
            more = f" and {len(unseen) - 5} more" if len(unseen) > 5 else ""
            remarks.append(f"No episode was searched of {', '.join(unseen[:5])}{more}.")
        return remarks


def _order(evidence: Evidence) -> tuple[Any, ...]:
    """Sort findings by their cost. Where two cost the same, the surer comes first."""
    success = evidence.success
    cheapness = _cheapness(success)
    return *cheapness[:3], -evidence.reached / evidence.tries, *cheapness[3:], success.perturbation.sensors


def _cheapness(success: Success) -> tuple[int, int, float, float, str]:
    """Fewest sensors first. A loss or a freeze needs no knowledge, and a change of values comes before one of time."""
    threat = success.perturbation.threat
    rank = {**dict.fromkeys(UNSIZED, 0), **dict.fromkeys(TIMED, 2)}.get(threat, 1)
    return (
        len(success.perturbation.sensors),
        rank,
        success.size,
        -success.share,
        f"{threat} {success.goal} {success.perturbation.sensors}",
    )


def file_name(name: str) -> str:
    return re.sub(r"[^\w+-]+", "-", name)[:80]
