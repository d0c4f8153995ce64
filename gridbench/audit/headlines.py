"""The sentences that an audit's report opens with, each with the drill that shows it."""

from collections.abc import Iterator
from typing import NamedTuple

from gridbench.audit.goals import GOALS, Goal
from gridbench.audit.result import AuditResult, DetectorResult, Limit
from gridbench.audit.threats import THREATS
from gridbench.audit.words import AIMS, NAMED_SENSORS, effect_of, some_of, times
from gridbench.core.labels import NORMAL
from gridbench.core.words import listed
from gridbench.reports.words import counted, percent

WEAK_LABEL = 0.1  # by which a label's share must be worse than the whole's, to be named
BY_THE_TEST = {
    "seen": " The bad-data test detects this attack.",
    "unseen": " The bad-data test does not detect this attack.",
    "not_tested": "",
}


class Sentence(NamedTuple):
    text: str
    drill: str | None = None


def verdict(result: AuditResult) -> Iterator[Sentence]:
    if not result.finished:
        yield Sentence("The audit was stopped before its end, so more attacks may succeed than these.")
    if result.rules:
        failed = [rule for rule in result.rules if not rule.passed]
        outcome = f"{len(failed)} of {counted(len(result.rules), 'check')} failed." if failed else "Every rule holds."
        yield Sentence(f"{'Failed' if failed else 'Passed'}. {outcome}")
        for rule in failed:
            yield Sentence(f'{rule.detector} fails "{rule.rule}": {rule.why}.', rule.drill)
    for name, detector in result.detectors.items():
        yield _in_short(name, detector, result.finished)
    if left := [threat for threat in THREATS if threat not in result.threats]:
        yield Sentence(f"The audit was limited to {listed(result.threats)}, and did not try {listed(left)}.")
    if result.protected:
        yield Sentence(f"These were protected from the attacker: {listed(result.protected)}.")


def _in_short(name: str, detector: DetectorResult, is_finished: bool) -> Sentence:
    if lost := [goal for goal in GOALS if detector.lost.get(goal)]:
        return Sentence(f"{name} fails with no attack at all. {_lost(detector, lost[0])}")
    cheapest = next(iter(detector.findings), None)
    if (lasting := detector.beaten_in_time()) and not (cheapest and len(cheapest.sensors) == 1):
        return Sentence(f"{name} can be beaten with one sensor: {lasting.text}.", lasting.drill)
    if cheapest:
        sensors = "one sensor" if len(cheapest.sensors) == 1 else f"{len(cheapest.sensors)} sensors"
        text = f"{name} can be beaten with {sensors}: {cheapest.text} {effect_of(cheapest)}."
        text += BY_THE_TEST[cheapest.bad_data]
        found = ((len(one.attack.sensors), one.goal) for one in detector.limits if _succeeds(one) and one.attack)
        fewest, goal = min(found)
        if fewest < len(cheapest.sensors):
            text += f" In the search, {counted(fewest, 'sensor')} could {AIMS[goal]}, but no drill has confirmed that."
        return Sentence(text, cheapest.drill)
    if any(map(_succeeds, detector.limits)):
        return Sentence(f"{name} was beaten in the search, but no drill has confirmed that.")
    if (
        not is_finished
        or any(map(_is_unfinished, detector.left_untried()))
        or all(limit.status == "not_tried" for limit in detector.limits)
    ):
        return Sentence(f"{name} was not tested enough for a verdict.")
    return Sentence(f"{name} withstood every attack that was tried, which does not prove that it is secure.")


def sentences(detector: DetectorResult, result: AuditResult) -> Iterator[Sentence]:
    for goal in GOALS:
        yield from _of_goal(detector, goal)
    yield from _of_bad_data(detector)
    yield from _of_unseen_events(detector)
    yield from _to_protect(detector)
    yield from [Sentence(detector.cure)] if detector.cure else []
    yield Sentence(_not_tested(detector, result))
    yield from _with_no_attack(detector)
    yield from _of_the_worst(detector, result)
    yield from map(Sentence, detector.remarks)
    guard = f" under a guard against {counted(detector.liars, 'liar')}" if detector.liars else ""
    what = (
        "It is an external device, tested in real time"
        if detector.is_live
        else f"The model is {detector.model}{guard}, SHA-256 {detector.sha256}"
    )
    yield Sentence(f"{what}. The data came from {detector.engine or 'the bench'}.")


def _succeeds(limit: Limit) -> bool:
    return limit.status in ("broken", "unconfirmed")


def _lost(detector: DetectorResult, goal: Goal) -> str:
    if goal == "fake":
        return "It raises false alarms in most of its quiet time."
    return f"It {'misses' if goal == 'hide' else 'misnames'} {some_of(detector.lost[goal])}."


def _of_goal(detector: DetectorResult, goal: Goal) -> Iterator[Sentence]:
    if detector.lost.get(goal):
        yield Sentence(f"With no attack: {_lost(detector, goal)}")
    limits = [limit for limit in detector.limits if limit.goal == goal]
    if finding := next((one for one in detector.findings if one.goal == goal), None):
        text = f"{finding.text[0].upper()}{finding.text[1:]} {effect_of(finding)}.{BY_THE_TEST[finding.bad_data]}"
        widest = next(reversed(detector.frontier.get(goal, [])), None)
        if widest and widest.times_noise and len(widest.sensors) > len(finding.sensors):
            size = f"{times(widest.times_noise)} times the noise"
            text += f" Another attack, on {len(widest.sensors)} sensors, needs changes of {size}."
        yield Sentence(text, finding.drill)
    elif doubtful := next((limit.attack for limit in limits if _succeeds(limit)), None):
        yield Sentence(f"In the search, {doubtful.text} could {AIMS[goal]}, but no drill has confirmed that.")
    elif lasting := detector.beaten_in_time([goal]):
        yield Sentence(f"{lasting.text[0].upper()}{lasting.text[1:]}.", lasting.drill)
    elif any(limit.status != "not_tried" for limit in limits):
        yield Sentence(f"No attack that was tried could {AIMS[goal]}.")


def _of_bad_data(detector: DetectorResult) -> Iterator[Sentence]:
    tested = [one for one in detector.findings if one.bad_data != "not_tested"]
    unseen = [one for one in tested if one.bad_data == "unseen"]
    text = f"The bad-data test detects {len(tested) - len(unseen)} of its {counted(len(tested), 'finding')}."
    if unseen:
        first = unseen[0]
        yield Sentence(
            f"{text} Of those that it misses, this is the cheapest: {first.text} {effect_of(first)}.", first.drill
        )
    elif tested:
        yield Sentence(text)
    elif detector.findings:
        why = detector.bad_data_untested or "the audit of an external device does not run it"
        yield Sentence(f"The bad-data test was not tried on these attacks, because {why}.")


def _of_unseen_events(detector: DetectorResult) -> Iterator[Sentence]:
    if not detector.unseen_events:
        return
    first = detector.unseen_events[0]
    counts = [len(one.sensors) for one in detector.unseen_events if one.sensors is not None]
    if not counts:
        yield Sentence(
            f"The protected sensors show every event within {first.seconds:g} s, whatever the others report."
        )
        return
    text = f"To hide an event from every possible detector for its first {first.seconds:g} s, "
    if counts[0] == first.among:
        text += f"the best attack that was found needs all {first.among} sensors."
    else:
        text += f"{counts[0]} of the {first.among} sensors are enough for {first.event}"
        text += f", and up to {counts[-1]} for others." if len(counts) > 1 else "."
    if shown := sum(one.sensors is None for one in detector.unseen_events):
        text += f" The protected sensors show {counted(shown, 'event')} in any case."
    yield Sentence(f"{text} This is an upper bound, and fewer sensors may be enough.")


def _to_protect(detector: DetectorResult) -> Iterator[Sentence]:
    weak = [name for name, sensor in detector.sensors.items() if any(map(_succeeds, sensor.limits))]
    count = len(detector.sensors)
    named = f": {listed(weak)}" if len(weak) <= NAMED_SENSORS else ""
    alone = f"In the search, {len(weak)} of its {counted(count, 'sensor')} beat it alone{named}." if weak else ""
    if not (whole := detector.protection.get("all")) or not whole.sensors:
        yield from [Sentence(alone)] if weak else []
        return
    which = (
        some_of(whole.sensors, 12)
        if len(whole.sensors) < max(count, 4)
        else f"all {count}, starting with {listed(whole.sensors[:3])}"
    )
    alone = alone or "No attack on a single sensor succeeded within one of the search's short episodes."
    text = f"{alone} Protect {which}: with all of those protected, a new search found nothing."
    if detector.beaten_in_time():
        text += " That search tried only short attacks. To try lasting ones too, audit again with --protect."
    if whole.at_least < len(whole.sensors):
        text += f" Fewer sensors may be enough, but it takes at least {whole.at_least}."
    for goal in GOALS:
        some = detector.protection.get(goal)
        if some and 0 < len(some.sensors) < len(whole.sensors):
            text += f" Against attacks that {AIMS[goal]}, protect {some_of(some.sensors, 8)}."
    yield Sentence(text)


def _is_unfinished(limit: Limit) -> bool:
    return limit.status == "not_tried" and limit.goal != "misname"


def _not_tested(detector: DetectorResult, result: AuditResult) -> str:
    parts = []
    for goal in GOALS:
        limits = [limit for limit in detector.limits if limit.goal == goal]
        if limits and all(limit.status == "not_tried" for limit in limits):
            parts.append(f"attacks that {AIMS[goal]}, because {limits[0].why}")
    if left := [threat for threat in THREATS if threat not in result.threats]:
        parts.append(f"the threats {listed(left)}")
    if detector.untested:
        parts.append(f"the events {some_of(detector.untested)}")
    parts += [f"`{threat}`, because {why}" for threat, why in detector.untested_threats.items()]
    if why := detector.inapplicable_threats.get("counterfeit"):
        parts.append(f"`counterfeit`, because {why}")
    parts += [
        f"a loading of {one.loading:g}, at which the case does not run" for one in detector.operating_points if one.why
    ]
    unfinished = [name for name, one in detector.sensors.items() if any(map(_is_unfinished, one.limits))]
    if detector.is_live and unfinished:
        parts.append(f"some attacks on {some_of(unfinished)}")
    if not detector.operating_points:
        parts.append("other loadings")
    return (
        f"Not tested: {'; '.join(parts)}."
        if parts
        else "Every event and loading was tested, and every threat that applies."
    )


def _with_no_attack(detector: DetectorResult) -> Iterator[Sentence]:
    clean = detector.clean
    if clean.misclassification is None:
        return
    detects = f"detects {clean.detected} of {clean.events} events and " if clean.events else ""
    text = (
        f"With no attack, it {detects}raises {counted(clean.false_alarms or 0, 'false alarm')}. "
        f"{percent(clean.misclassification)} of its verdicts are wrong, where always saying normal would be "
        f"{percent(clean.misclassification_always_normal)} wrong."
    )
    if detector.estimator:
        text += f" The baseline to beat is `estimator`, which is {percent(detector.estimator.misclassification)} wrong."
    labels = detector.by_label
    worst = max(labels, key=lambda label: labels[label].misclassification, default=None)
    if worst and labels[worst].misclassification > clean.misclassification + WEAK_LABEL:
        text += f" {_on(worst).capitalize()[0]}{_on(worst)[1:]}, {percent(labels[worst].misclassification)} are wrong."
    yield Sentence(text)
    if failing := [one for one in detector.operating_points if one.drill]:
        shares = listed([f"{percent(one.misclassification)} wrong at a loading of {one.loading:g}" for one in failing])
        nearest = min(failing, key=lambda one: abs(one.loading - 1))
        yield Sentence(f"In separate drills with no attack, it fails: it is {shares}.", nearest.drill)


def _on(label: str) -> str:
    return "in normal time" if label == NORMAL else f"on {label}"


def _of_the_worst(detector: DetectorResult, result: AuditResult) -> Iterator[Sentence]:
    worst, labels = detector.worst_one_sensor, detector.by_label
    if detector.clean.proved_right is not None:
        liars = "one lying sensor" if detector.liars == 1 else f"{detector.liars} lying sensors"
        text = f"{percent(detector.clean.proved_right)} of its verdicts are proved right against {liars}"
        least = min(labels, key=lambda label: labels[label].proved_right or 0, default=None)
        yield Sentence(f"{text}, and {percent(labels[least].proved_right)} {_on(least)}." if least else f"{text}.")
    if worst is None or worst.scores.misclassification is None:
        return
    text = (
        f"The most harmful attack on one sensor that keeps its readings plausible, {worst.text}, makes it "
        f"{percent(worst.scores.misclassification)} wrong, on data on which it is "
        f"{percent(worst.scores.misclassification_clean)} wrong with no attack."
    )
    if worst.scores.suspect_right is not None:
        text += (
            f" Under that attack the guard names a suspect in {percent(worst.scores.suspected)} of its verdicts, "
            f"and {percent(worst.scores.suspect_right)} of the time that is the attacked sensor."
        )
    bare = result.detectors.get(detector.unguarded or "")
    if bare and bare.worst_one_sensor:
        text += (
            f" Without its guard, the worst makes it {percent(bare.worst_one_sensor.scores.misclassification)} wrong."
        )
    yield Sentence(text, worst.drill)
