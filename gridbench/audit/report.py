"""An audit's report: a few sentences, the detectors side by side, a map of sensors against threats, and curves."""

import os
from collections.abc import Iterator
from pathlib import Path

from gridbench.audit.result import AuditFinding, AuditResult, DetectorResult, FoundAttack, Limit
from gridbench.audit.threats import GOALS, Goal, Threat
from gridbench.audit.words import effect, in_unit, times
from gridbench.core.words import listed
from gridbench.reports.findings import Cell, Findings
from gridbench.reports.words import counted, percent

TO_PROTECT = 3
AIMS = {"hide": "hide an event", "fake": "fake an event", "misname": "misname an event"}
NOTICEABLE = 10  # times the noise
RULE = (
    "An attack succeeds if it reaches its goal in at least half the episodes of one kind. Hiding leaves an event with "
    "no alarm, faking raises a false alarm, and misnaming makes most of an event's verdicts name another."
)


def report(result: AuditResult, folder: Path) -> Findings:
    findings = Findings(f"Audit: {result.name}", f"The smallest attacks that beat each detector, on {result.data}.")
    findings.command, findings.data = result.command, result.as_json()
    findings.headlines = [(name, list(_sentences(one, result))) for name, one in result.detectors.items()]
    findings.headlines += [(name, [f"It was not audited: {why}."]) for name, why in result.left_out.items()]
    _side_by_side(findings, result)
    for name, detector in result.detectors.items():
        for goal in GOALS:
            _map(findings, name, detector, goal, result.threats)
    for name, detector in result.detectors.items():
        _curves(findings, name, detector)
    for name, detector in result.detectors.items():
        _findings(findings, name, detector, folder)
    return findings


def _sentences(detector: DetectorResult, result: AuditResult) -> Iterator[str]:
    clean = detector.clean
    if clean.misclassification is not None:
        detects = f"detects {clean.detected} of {clean.events} events and " if clean.events else ""
        yield (
            f"With no attack, it {detects}raises {counted(clean.false_alarms or 0, 'false alarm')}. "
            f"{percent(clean.misclassification)} of its verdicts are wrong, where always saying normal would be "
            f"{percent(clean.misclassification_always_normal)} wrong."
        )
    yield " ".join(_cheapest_for(detector, goal) for goal in GOALS)
    weak = [name for name, sensor in detector.sensors.items() if any(map(_succeeds, sensor.limits))]
    if weak:
        shown = sum(any(limit.status == "broken" for limit in detector.sensors[name].limits) for name in weak)
        doubt = f", and a drill has confirmed that for {shown}" if shown < len(weak) else ""
        yield (
            f"{len(weak)} of its {counted(len(detector.sensors), 'sensor')} can beat it alone{doubt}. "
            f"Protect {listed(weak[:TO_PROTECT])} first."
        )
    else:
        yield "No single sensor beat it, up to the sizes that were tried."
    yield from _of_the_worst(detector, result)
    yield from detector.remarks


def _succeeds(limit: Limit) -> bool:
    return limit.status in ("broken", "unconfirmed")


def _cheapest_for(detector: DetectorResult, goal: Goal) -> str:
    if finding := next((one for one in detector.findings if one.goal == goal), None):
        return f"{finding.text[0].upper()}{finding.text[1:]} {effect(goal, finding.label)}."
    limits = [limit for limit in detector.limits if limit.goal == goal]
    if doubtful := next((limit.attack for limit in limits if _succeeds(limit)), None):
        return f"In the search, {doubtful.text} could {AIMS[goal]}, but not again on a fresh seed."
    if all(limit.status == "not_tried" for limit in limits):
        return f"Nothing was tried to {AIMS[goal]}, because {limits[0].why}."
    return f"No attack that was tried could {AIMS[goal]}."


def _of_the_worst(detector: DetectorResult, result: AuditResult) -> Iterator[str]:
    worst = detector.worst_one_sensor
    if detector.clean.proved_right is not None:
        liars = "one lying sensor" if detector.liars == 1 else f"{detector.liars} lying sensors"
        yield f"{percent(detector.clean.proved_right)} of its verdicts are proved right against {liars}."
    if worst is None or worst.scores.misclassification is None:
        return
    wrong = percent(worst.scores.misclassification)
    text = (
        f"The most harmful attack on one sensor, {worst.text}, makes it {wrong} wrong, on data on which it is "
        f"{percent(worst.scores.misclassification_clean)} wrong with no attack."
    )
    if worst.scores.suspect_right is not None:
        text += (
            f" Under that attack the guard names a suspect in {percent(worst.scores.suspected)} of its verdicts, "
            f"and {percent(worst.scores.suspect_right)} of the time that is the liar."
        )
    bare = result.detectors[detector.unguarded].worst_one_sensor if detector.unguarded else None
    if bare:
        text += f" Without its guard, the worst makes it {percent(bare.scores.misclassification)} wrong."
    yield text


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
    findings.table("The fewest sensors and the smallest size", headings, rows, note, text_columns=len(headings))


def _limit_of(limits: list[Limit], threat: Threat, goal: Goal) -> Limit:
    return next(limit for limit in limits if (limit.threat, limit.goal) == (threat, goal))


def _limit_cell(limit: Limit, with_sensors: bool) -> Cell:
    attack = limit.attack
    if attack is None:
        return (
            Cell("proved", tone="good") if limit.status == "proved" else Cell("not tried", tone="dim", title=limit.why)
        )
    size = "" if attack.size is None else in_unit(attack.size, attack.unit)
    if limit.status == "not_broken":
        size = f"{times(attack.times_noise)} times the noise" if with_sensors and attack.times_noise else size
        return Cell(f"not broken up to {size}" if size else "not broken", "", "dim", title=f"Tried: {attack.text}")
    is_blatant = len(attack.sensors) > 1 or (attack.times_noise or 0) > 10 * NOTICEABLE
    words = [_sensors_of(attack)] if with_sensors else []
    words += [f"{size} ({times(attack.times_noise)}\u00d7)" if attack.times_noise else size]
    words += ["unconfirmed"] if limit.status == "unconfirmed" and with_sensors else []
    text = ", ".join(filter(None, words)) or "yes"
    value = None if with_sensors else attack.size
    mark = "" if with_sensors or limit.status == "broken" else "*"
    return Cell(text + mark, value, "warn" if is_blatant else "bad", title=attack.text)


def _sensors_of(attack: FoundAttack) -> str:
    return ", ".join(attack.sensors) if len(attack.sensors) <= TO_PROTECT else f"{len(attack.sensors)} sensors"


def _map(findings: Findings, name: str, detector: DetectorResult, goal: Goal, threats: list[Threat]) -> None:
    if not detector.episodes[goal]:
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
        f"of the search that no drill has confirmed. It was searched on {detector.episodes[goal]} episodes."
    )
    title, headings = f"{name}: what one sensor needs to {AIMS[goal]}", ["Sensor", "Noise", *threats, "Unconfirmed"]
    findings.table(title, headings, rows, note, 2, is_detail=True, saved_only=1)


def _map_cell(limit: Limit) -> Cell:
    cell = _limit_cell(limit, with_sensors=False)
    return Cell("-", "", "dim", title=f"{cell.text}. {cell.title}") if limit.status == "not_broken" else cell


def _curves(findings: Findings, name: str, detector: DetectorResult) -> None:
    drawn = [finding for goal in GOALS for finding in detector.findings if finding.goal == goal and finding.curve]
    if not drawn:
        return
    across = min(4, len(drawn))
    note = "The share of wrong verdicts in the episodes on which each was found. The dashed line is the finding's size."
    with findings.plot(f"{name}: harm against size", across, -(-len(drawn) // across), note, 2.1, sharey=True) as axes:
        for one, finding in zip(axes, drawn, strict=False):
            one.plot(
                [point.size for point in finding.curve],
                [100 * point.misclassification for point in finding.curve],
                "o-",
            )
            one.axvline(finding.size, color="grey", linestyle="--")
            one.set(xscale="log", ylim=(-3, 103), ylabel="Wrong (%)", xlabel=f"Size ({finding.unit or 'no unit'})")
            one.set_title(f"{finding.goal}: {finding.threat}\n{finding.channel or _sensors_of(finding)}")
        for unused in axes[len(drawn) :]:
            unused.set_visible(False)


def _findings(findings: Findings, name: str, detector: DetectorResult, folder: Path) -> None:
    def row(one: AuditFinding) -> list[object]:
        drill = Cell(Path(one.drill).name, link=os.path.relpath(one.drill, folder))
        sizes = [one.size, one.unit, one.noise, one.times_noise]
        return [one.goal, one.threat, _sensors_of(one), one.label, drill, *sizes, f"{one.reached} of {one.tries}"]

    headings = ["Goal", "Threat", "Sensors", "Event", "Drill", "Size", "Unit", "Noise", "Times the noise", "Confirmed"]
    note = (
        "Each was played a few times on a fresh seed, and the last column says how often it reached its goal. Once is "
        "enough. Its drill fails for as long as the weakness is there."
    )
    if detector.findings:
        findings.table(f"{name}: the findings", headings, map(row, detector.findings), note, 5, is_detail=True)
