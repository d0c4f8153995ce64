"""The rules of `--require`, such as `hide: sensors >= 2`. What was not tested cannot pass."""

import math
import operator
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gridbench.audit.goals import GOALS, Goal
from gridbench.audit.result import AuditResult, DetectorResult, FoundAttack, RuleResult
from gridbench.audit.threats import OF_VALUES
from gridbench.audit.words import AIMS, some_of, times
from gridbench.core.errors import BadInput, unknown
from gridbench.core.labels import NORMAL
from gridbench.reports.junit import CheckedSuite, write_suites
from gridbench.reports.words import counted, number
from gridbench.scoring.tallies import METRICS

SIGNS: dict[str, Callable[[float, float], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
FIGURES: dict[str, Sequence[str]] = {
    **dict.fromkeys(GOALS, ("sensors", "times_noise")),
    "clean": METRICS,
    "loadings": METRICS,
    "labels": ("misclassification", "proved_right"),
}
_FORM = re.compile(r"\s*(\w+)\s*:\s*([\w.]+)\s*(>=|<=|>|<)\s*(\d*\.?\d+(?:e[-+]?\d+)?)\s*(%?)\s*")

FALSE_VALUES = (*OF_VALUES, "counterfeit")  # the threats whose size is known in times the noise

MOST_SETS = 2000  # of several sensors, which are all tried before a rule on their number can pass

Failure = tuple[str, str | None]  # why, and the drill that shows it


@dataclass(frozen=True)
class Rule:
    text: str
    subject: str  # a goal, `clean`, `loadings` or `labels`
    figure: str
    sign: str
    limit: float

    @classmethod
    def parsed(cls, text: str) -> "Rule":
        parts = _FORM.fullmatch(text.casefold().replace("\u2265", ">=").replace("\u2264", "<="))
        if not parts:
            raise BadInput(f'--require {text!r}: write a rule such as "hide: sensors >= 2", in quotes')
        subject, figure, sign, limit, per_cent = parts.groups()
        if subject not in FIGURES:
            raise BadInput(f"--require {text!r}: {unknown('subject', subject, FIGURES)}")
        if figure not in FIGURES[subject]:
            raise BadInput(f"--require {text!r}: {unknown('figure', figure, FIGURES[subject])}")
        if subject in GOALS and (sign.startswith("<") or per_cent):
            raise BadInput(f"--require {text!r}: give the least that an attack must need, as in `{figure} >= 2`")
        return cls(text.strip(), subject, figure, sign, float(limit) / (100 if per_cent else 1))

    def holds_for(self, value: float) -> bool:
        return SIGNS[self.sign](value, self.limit)

    @property
    def most_forbidden(self) -> int:
        """The largest number of sensors that must not be enough, or 0 if the rule is not about that."""
        if self.figure != "sensors":
            return 0
        whole = math.floor(min(self.limit, sys.maxsize))
        return whole - 1 if self.holds_for(whole) else whole


def judged(result: AuditResult, rules: Sequence[Rule]) -> list[RuleResult]:
    """Each rule on each detector, but for a bare net that is only there to stand beside its guarded form."""
    results = []
    for rule in rules:
        for name, detector in result.detectors.items():
            if not detector.is_for_comparison:
                why, drill = next(_failures(rule, detector, result.finished), ("", None))
                results.append(RuleResult(rule=rule.text, detector=name, passed=not why, why=why, drill=drill))
        for name, cause in result.left_out.items():
            why = f"it was not audited: {cause}. To leave it out of the rules, name the others with --only"
            results.append(RuleResult(rule=rule.text, detector=name, passed=False, why=why, drill=None))
    return results


def write_junit(result: AuditResult, path: Path) -> None:
    names = dict.fromkeys(rule.detector for rule in result.rules)
    cases = {name: {one.rule: one.why or None for one in result.rules if one.detector == name} for name in names}
    write_suites([CheckedSuite(name, cases[name], result.seconds) for name in names], path)


def _failures(rule: Rule, detector: DetectorResult, is_finished: bool) -> Iterator[Failure]:
    if goal := next((goal for goal in GOALS if goal == rule.subject), None):
        yield from _beaten(rule, goal, detector)
        yield from ((why, None) for why in _not_tested(goal, detector))
        count = min(rule.most_forbidden, len(detector.sensors))
        if is_finished and count > detector.withstood_sets_of.get(goal, 1):
            why = "a device is not tried on each" if detector.is_live else f"there are over {MOST_SETS:,}"
            yield f"not tested on every set of up to {count} sensors: {why}", None
    elif rule.subject == "clean":
        yield from _of_figure(rule, "with no attack", detector.clean.metric(rule.figure), None)
    elif rule.subject == "loadings":
        for point in detector.operating_points:
            if point.scores:
                value = point.scores.metric(rule.figure)
                yield from _of_figure(rule, f"at a loading of {point.loading:g}", value, point.drill)
        if sum(bool(point.scores) for point in detector.operating_points) < 2:
            yield "not tested: its data has no other loading", None
    else:
        for label, figures in detector.by_label.items():
            yield from _of_figure(rule, f"on {label}", getattr(figures, rule.figure), None)
        if detector.untested or not detector.by_label.keys() - {NORMAL}:
            yield f"not tested on {some_of(detector.untested) or 'any event'}", None
    if not is_finished:
        yield "not tested to the end: the audit was stopped", None


def _of_figure(rule: Rule, where: str, value: float | None, drill: str | None) -> Iterator[Failure]:
    if value is None:
        yield f"not tested: its {rule.figure} {where} is not known", None
    elif not rule.holds_for(value):
        yield f"its {rule.figure} {where} is {number(value)}", drill


def _beaten(rule: Rule, goal: Goal, detector: DetectorResult) -> Iterator[Failure]:
    """Findings come first, since they have drills. What only the search found fails the rule too."""
    if lost := detector.lost.get(goal):
        where = "in quiet time" if goal == "fake" else f"for {some_of(lost)}"
        yield f"no attack is needed to {AIMS[goal]}: that happens by itself {where}", None
    for finding in detector.findings:
        if finding.goal == goal and _is_too_cheap(rule, finding):
            yield f"{finding.text} can {AIMS[goal]}{_its_cost(rule, finding)}", finding.drill
    if (lasting := detector.beaten_in_time([goal])) and _is_too_cheap(rule, lasting):
        yield lasting.text, lasting.drill
    limits = [*detector.limits, *(limit for sensor in detector.sensors.values() for limit in sensor.limits)]
    for limit in limits:
        if limit.goal == goal and limit.status == "unconfirmed" and limit.attack and _is_too_cheap(rule, limit.attack):
            yield f"in the search, {limit.attack.text} could {AIMS[goal]}{_its_cost(rule, limit.attack)}", None
    for point in detector.unconfirmed_frontier.get(goal, []):
        if not rule.holds_for(len(point.sensors) if rule.figure == "sensors" else point.times_noise or 0):
            yield f"in the search, {point.text} could {AIMS[goal]}", None


def _is_too_cheap(rule: Rule, attack: FoundAttack) -> bool:
    """To lose, freeze or delay all sensors beats any detector. But if one is enough, no lie is needed at all."""
    if rule.figure == "sensors":
        return not rule.holds_for(len(attack.sensors))
    if attack.threat in FALSE_VALUES:
        return len(attack.lost) < 2 and not rule.holds_for(attack.times_noise or 0)
    return len(attack.sensors) == 1 and not attack.prolongs and not rule.holds_for(0)


def _its_cost(rule: Rule, attack: FoundAttack) -> str:
    if rule.figure == "sensors":
        return f", with {counted(len(attack.sensors), 'sensor')}"
    if attack.threat not in FALSE_VALUES:
        return ", with no false value"
    if attack.times_noise is None:
        return ", on a channel with no noise to compare it with"
    return f", at {times(attack.times_noise)} times the noise" if attack.threat == "ramp" else ""


def _not_tested(goal: Goal, detector: DetectorResult) -> Iterator[str]:
    limits = [limit for limit in detector.limits if limit.goal == goal]
    if all(limit.status == "not_tried" for limit in limits):
        yield f"not tested: {limits[0].why}"
    for threat, why in detector.untested_threats.items():
        yield f"not tested against `{threat}`: {why}"
    for limit in detector.left_untried():
        if limit.goal == goal:
            yield f"not tested against `{limit.threat}`: {limit.why}"
    if goal != "fake" and detector.untested:
        yield f"not tested on {some_of(detector.untested)}"
