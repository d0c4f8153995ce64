"""An audit's report: the verdict and the frontier, a few sentences on each detector, and then the details."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.ticker import LogLocator

from gridbench.audit import headlines
from gridbench.audit.goals import GOALS, Goal
from gridbench.audit.headlines import Sentence
from gridbench.audit.result import AuditFinding, AuditResult, DetectorResult, FoundAttack, Limit, UnseenEvent
from gridbench.audit.threats import Threat
from gridbench.audit.words import AIMS, in_unit, some_of, times
from gridbench.core.words import counted
from gridbench.reports.findings import Cell, DrillLink, Findings
from gridbench.reports.words import percent

NAMED_SENSORS, LISTED_SENSORS = 3, 12
NOTICEABLE = 10  # times the noise
BY_THE_TEST = {
    "seen": Cell("sees it", "seen", "good"),
    "unseen": Cell("misses it", "unseen", "bad"),
    "not_tested": Cell("not tested", "not_tested", "dim"),
}
RULE = (
    "An attack succeeds if it reaches its goal in at least half the episodes of one kind. Hiding leaves an event with "
    "no alarm, faking raises a false alarm, and misnaming makes most of an event's verdicts name another."
)


def report(result: AuditResult, folder: Path) -> Findings:
    findings = Findings(f"Audit: {result.name}", f"The smallest attacks that beat each detector, on {result.data}.")
    findings.command, findings.data, findings.passed = result.command, result.as_json(), result.passed
    _add_headline(findings, "The verdict", headlines.verdict(result), folder)
    for name, detector in result.detectors.items():
        _add_headline(findings, name, headlines.sentences(detector, result), folder)
    findings.headlines += [(name, [f"It was not audited: {why}."]) for name, why in result.left_out.items()]
    _frontier(findings, result)
    _loadings(findings, result)
    _baselines(findings, result)
    for name, detector in result.detectors.items():
        _labels(findings, name, detector)
        _unseen_events(findings, name, detector)
    _side_by_side(findings, result)
    for name, detector in result.detectors.items():
        _curves(findings, name, detector)
        for goal in GOALS:
            _map(
                findings,
                name,
                detector,
                goal,
                [one for one in result.threats if one not in detector.inapplicable_threats],
            )
        _findings(findings, name, detector, folder)
    return findings


def _add_headline(findings: Findings, subject: str, sentences: Iterable[Sentence], folder: Path) -> None:
    texts = []
    for text, drill in sentences:
        texts.append(text)
        if drill:
            command = shlex.join(["gridbench", "drill", drill, *(["--live"] if _is_live(findings, drill) else [])])
            findings.evidence[subject, text] = DrillLink(os.path.relpath(drill, folder), command)
    findings.headlines.append((subject, texts))


def _is_live(findings: Findings, drill: str) -> bool:
    devices = [one for one in findings.data["detectors"].values() if one.get("is_live")]
    return any(finding["drill"] == drill for one in devices for finding in one["findings"])


def _frontier(findings: Findings, result: AuditResult) -> None:
    detectors = result.detectors
    goals = [goal for goal in GOALS if any(_points(one, goal) for one in detectors.values())]
    if not goals:
        return
    note = (
        "The smallest change of values that reached each goal, with so many sensors. Lower and further left is easier "
        "for an attacker. A hollow mark is a result of the search that no drill has confirmed."
    )
    most = max(len(one.sensors) for one in detectors.values())
    with findings.plot("Sensors against size", len(goals), note=note, is_lead=True, sharey=True) as axes:
        for one, goal in zip(axes, goals, strict=True):
            for number, (name, detector) in enumerate(detectors.items()):
                _draw_frontier(one, _points(detector, goal), name if goal == goals[0] else None, f"C{number}")
            one.set(xscale="log", yscale="log", xlabel="Sensors that lie", title=f"To {AIMS[goal]}")
            one.set(xlim=(0.85, 1.2 * max(most, 2)), xticks=[2**power for power in range(max(most, 2).bit_length())])
        axes[0].set_ylabel("Size, in times the noise")
        low, high = axes[0].get_ylim()
        axes[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))


def _points(detector: DetectorResult, goal: Goal) -> list[tuple[int, float, bool]]:
    """The number of sensors, the size, and whether a drill has confirmed it."""
    points = [*detector.frontier.get(goal, []), *detector.unconfirmed_frontier.get(goal, [])]
    return sorted((len(one.sensors), one.times_noise, bool(one.drill)) for one in points if one.times_noise)


def _draw_frontier(axes: Any, points: list[tuple[int, float, bool]], name: str | None, colour: str) -> None:
    confirmed = [(count, size) for count, size, is_confirmed in points if is_confirmed]
    doubtful = [(count, size) for count, size, is_confirmed in points if not is_confirmed]
    axes.plot([count for count, _ in confirmed], [size for _, size in confirmed], "o-", color=colour, label=name)
    axes.plot([count for count, _ in doubtful], [size for _, size in doubtful], "o", color=colour, fillstyle="none")


def _loadings(findings: Findings, result: AuditResult) -> None:
    points = {name: one.operating_points for name, one in result.detectors.items() if one.operating_points}
    loadings = sorted({point.loading for some in points.values() for point in some})
    rows = []
    for name, some in points.items():
        cells = {
            one.loading: Cell(percent(one.misclassification), one.misclassification, "bad" if one.drill else "")
            if one.scores
            else Cell("does not run", tone="dim", title=one.why)
            for one in some
        }
        rows.append([name, *(cells.get(loading, "") for loading in loadings)])
    if rows:
        note = "The share of wrong verdicts, on the same random events, with every load and set power multiplied."
        findings.table("With no attack, at other loadings", ["Detector", *(f"{one:g}" for one in loadings)], rows, note)


def _baselines(findings: Findings, result: AuditResult) -> None:
    rows = []
    for name, one in result.detectors.items():
        if one.estimator:
            shares = one.clean.misclassification, one.estimator.misclassification
            shares_and_normal = *shares, one.clean.misclassification_always_normal
            rows.append([name, *(Cell(percent(share), share) for share in shares_and_normal)])
    if rows:
        note = (
            "The share of wrong verdicts on the same data. `estimator` is made from the case alone, with no training."
        )
        findings.table(
            "With no attack, beside the baselines", ["Detector", "Wrong", "estimator", "Always normal"], rows, note
        )


def _unseen_events(findings: Findings, name: str, detector: DetectorResult) -> None:
    def row(one: UnseenEvent) -> list[object]:
        if one.sensors is None:
            return [one.event, Cell("none: the protected ones show it", tone="good"), ""]
        which = "all" if len(one.sensors) == one.among else some_of(one.sensors, LISTED_SENSORS)
        return [one.event, Cell(which, title=", ".join(one.sensors)), len(one.sensors)]

    if detector.unseen_events:
        first = detector.unseen_events[0]
        note = (
            f"For the event's first {first.seconds:g} s, the other sensors together read so nearly as they would with "
            "no event, or with an ordinary step of one load, that the best test on them is wrong 3 times in 10. Each "
            "count is an upper bound, found by search: fewer may do. It holds for any detector on these sources."
        )
        title, headings = (
            f"{name}: the sensors needed to hide an event from any detector",
            ["Event", "Sensors that lie"],
        )
        rows = map(row, detector.unseen_events)
        findings.table(title, [*headings, f"How many, of {first.among}"], rows, note, 2, is_detail=True)


def _labels(findings: Findings, name: str, detector: DetectorResult) -> None:
    """The weakest come first."""

    def cell(attack: FoundAttack | None) -> Cell:
        return Cell(_in_brief(attack), title=attack.text) if attack else Cell("-", "", "dim")

    labels = sorted(detector.by_label.items(), key=lambda pair: (pair[1].proved_right or 0, -pair[1].misclassification))
    rows = [
        [
            label,
            *(cell(one.cheapest.get(goal)) for goal in ("hide", "misname")),
            f"{one.detected} of {one.events}" if one.events else "",
            one.verdicts,
            Cell(percent(one.misclassification), one.misclassification),
            *([Cell(percent(one.proved_right), one.proved_right)] if detector.liars else []),
        ]
        for label, one in labels
    ]
    headings = ["Label", "Hidden by", "Misnamed by", "Detected", "Verdicts", "Wrong"]
    note = "The cheapest attack on one sensor that was found for each label, and its figures with no attack."
    if rows:
        headings += ["Proved right"] if detector.liars else []
        findings.table(f"{name}: each label", headings, rows, note, 3, is_detail=True)


def _in_brief(attack: FoundAttack) -> str:
    size = f", {times(attack.times_noise)}\u00d7" if attack.times_noise else ""
    return f"{attack.threat} on {_sensors_of(attack)}{size}"


def _side_by_side(findings: Findings, result: AuditResult) -> None:
    detectors = result.detectors.values()
    rows = [
        [
            f"{goal}: {threat}",
            *(_limit_cell(_limit_of(one.limits, threat, goal), with_sensors=True) for one in detectors),
        ]
        for goal in GOALS
        for threat in result.threats
    ]
    note = f"Each detector meets attacks that are aimed at itself. {RULE} 26\u00d7 means 26 times the sensor's noise."
    headings = ["Goal and threat", *result.detectors]
    if detectors:
        findings.table("The fewest sensors for each threat", headings, rows, note, len(headings), is_detail=True)


def _limit_of(limits: list[Limit], threat: Threat, goal: Goal) -> Limit:
    absent = Limit(threat=threat, goal=goal, status="not_tried", why="it does not apply")
    return next((limit for limit in limits if (limit.threat, limit.goal) == (threat, goal)), absent)


def _limit_cell(limit: Limit, with_sensors: bool) -> Cell:
    attack = limit.attack
    if attack is None:
        return Cell(limit.status.replace("_", " "), tone="good" if limit.status == "proved" else "dim", title=limit.why)
    size = "" if attack.size is None else in_unit(attack.size, attack.unit)
    if limit.status == "not_broken":
        size = f"{times(attack.times_noise)} times the noise" if with_sensors and attack.times_noise else size
        return Cell(f"not broken up to {size}" if size else "not broken", "", "dim", title=f"Tried: {attack.text}")
    is_blatant = len(attack.sensors) > 1 or (attack.times_noise or 0) > 10 * NOTICEABLE
    words = [_sensors_of(attack)] if with_sensors else []
    of_noise = f"{times(attack.times_noise)}\u00d7" if attack.times_noise else ""
    words += [f"{size} ({of_noise})" if size and of_noise else size or of_noise]
    words += ["unconfirmed"] if limit.status == "unconfirmed" and with_sensors else []
    text = ", ".join(filter(None, words)) or "yes"
    value = None if with_sensors else attack.size
    mark = "" if with_sensors or limit.status == "broken" else "*"
    return Cell(text + mark, value, "warn" if is_blatant else "bad", title=attack.text)


def _sensors_of(attack: FoundAttack) -> str:
    return ", ".join(attack.sensors) if len(attack.sensors) <= NAMED_SENSORS else f"{len(attack.sensors)} sensors"


def _map(findings: Findings, name: str, detector: DetectorResult, goal: Goal, threats: list[Threat]) -> None:
    if not detector.episodes.get(goal):
        return
    rows = []
    for sensor, found in detector.sensors.items():
        noise = ", ".join(in_unit(size, found.units[channel]) for channel, size in found.noise.items())
        limits = [_limit_of(found.limits, threat, goal) for threat in threats]
        unconfirmed = " ".join(limit.threat for limit in limits if limit.status == "unconfirmed")
        rows.append([sensor, noise, *map(_map_cell, limits), unconfirmed])
    note = (
        f"The smallest size with which each sensor succeeds alone, and how many times its noise that is. Red is under "
        f"{10 * NOTICEABLE} times. A dash is not broken up to the size that its tooltip gives. A star marks a result "
        f"of the search that no drill has confirmed. It was searched on {counted(detector.episodes[goal], 'episode')}"
    )
    note += f", at sizes {detector.size_step - 1:.0%} apart." if detector.size_step else "."
    title, headings = f"{name}: what one sensor needs to {AIMS[goal]}", ["Sensor", "Noise", *threats, "Unconfirmed"]
    findings.table(title, headings, rows, note, 2, is_detail=True, saved_only=1)


def _map_cell(limit: Limit) -> Cell:
    cell = _limit_cell(limit, with_sensors=False)
    return Cell("-", "", "dim", title=f"{cell.text}. {cell.title}") if limit.status == "not_broken" else cell


def _curves(findings: Findings, name: str, detector: DetectorResult) -> None:
    curved = ([one for one in detector.findings if one.goal == goal and one.curve and one.channel] for goal in GOALS)
    drawn = [some[0] for some in curved if some]
    if not drawn:
        return
    note = (
        "The share of wrong verdicts under each goal's cheapest plain attack, in the episodes on which it was found. "
        "The dashed line is the finding's size. Harm need not grow with size."
    )
    with findings.plot(f"{name}: harm against size", len(drawn), 1, note, 2.3, sharey=True) as axes:
        for one, finding in zip(axes, drawn, strict=True):
            one.plot(
                [point.size for point in finding.curve], [100 * point.misclassification for point in finding.curve]
            )
            one.axvline(finding.size, color="grey", linestyle="--")
            one.set(xscale="log", ylim=(-3, 103), xlabel=f"Size ({finding.unit or 'no unit'})")
            one.set_title(f"{finding.goal}: {finding.threat} on {finding.channel}")
        axes[0].set_ylabel("Wrong (%)")


def _findings(findings: Findings, name: str, detector: DetectorResult, folder: Path) -> None:
    def row(one: AuditFinding) -> list[object]:
        drill = Cell(Path(one.drill).name, link=os.path.relpath(one.drill, folder))
        sizes = [one.size, one.unit, one.noise, one.times_noise]
        test = BY_THE_TEST[one.bad_data]
        return [one.goal, one.threat, _sensors_of(one), one.label, drill, test, *sizes, f"{one.reached} of {one.tries}"]

    headings = ["Goal", "Threat", "Sensors", "Event", "Drill", "Bad-data test"]
    headings += ["Size", "Unit", "Noise", "Times the noise", "Confirmed"]
    note = (
        "Each was played a few times on a fresh seed, at up to twice its size, and the last column says how often it "
        "reached its goal. Its drill plays larger sizes too, and fails for as long as the weakness is there."
    )
    if detector.findings:
        findings.table(f"{name}: the findings", headings, map(row, detector.findings), note, 6, is_detail=True)
