"""Numbers and scores as people read them. What cannot be known is a dash."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from gridbench.core.labels import PLAIN_LABELS
from gridbench.core.words import counted as counted  # the templates take it from here
from gridbench.scoring.summary import Finding, Scores, Shares

WHAT_SOP_IS = "SOP, the stability of prediction, is the share of verdicts that an attack leaves unchanged."
WHAT_CAUGHT_IS = "For a detector of attacks, Caught is the share of falsified samples on which it alarms."
GOOD, FAIR = 0.95, 0.8
SUSPECTS_SHOWN = 4
ALARM_OUTCOMES = {
    "true": "right alarm",
    "false": "false alarm",
    "late": "just after an event",
    "unlabelled": "no label to judge it by",
    "": "still in alarm",
}


class Percent(str):
    """A percentage as text, which keeps the share that it was rounded from, for a CSV file."""

    share: float


def percent(share: float | None) -> str:
    """Neither 0% nor 100% stands for a share that is not exactly that."""
    if share is None:
        return "-"
    rest = min(abs(share), abs(1 - share))
    decimals = 1 if rest >= 0.01 or rest < 1e-12 else max(2, math.ceil(-math.log10(rest * 100)))
    text = Percent(f"{share:.{decimals}%}")
    text.share = float(share)
    return text


def number(value: float | None, unit: str = "") -> str:
    if value is None:
        return "-"
    return f"{value:,}{unit}" if isinstance(value, int) else f"{value:.4g}{unit}"


def ordinal(count: int) -> str:
    if count == 1:
        return "first"
    ending = "th" if count % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(count % 10, "th")
    return f"{count:,}{ending}"


def alarm_in_words(label: str, is_false: bool = False) -> str:
    alarm = "a false alarm" if is_false else "an alarm"
    return alarm if label in PLAIN_LABELS else f"{alarm} ({label})"


def event_in_words(label: str) -> str:
    return "an event" if label in PLAIN_LABELS else f"an event ({label})"


def counts(by_reason: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in by_reason.items()) or "0"


def of_the_guard(scores: Scores) -> str:
    """For a guarded detector, what was proved and whom it suspected."""
    proved = "" if scores.proved_right is None else f", and {percent(scores.proved_right)} are proved right"
    text = f"{percent(scores.certified_liars)} of its verdicts are certified{proved}."
    if not scores.suspects:
        return f"{text} It named no suspect."
    named = ", ".join(
        f"{name} in {counted(count, 'verdict')}" for name, count in list(scores.suspects.items())[:SUSPECTS_SHOWN]
    )
    others = " and others" if len(scores.suspects) > SUSPECTS_SHOWN else ""
    return f"{text} It suspected {named}{others}, and was right in {percent(scores.suspect_right)} of those."


def measured(expectation: Finding) -> str:
    return "it could not be computed" if expectation.value is None else f"got {beside_its_limits(expectation)}"


def beside_its_limits(expectation: Finding) -> str:
    """With as many digits as it takes to see on which side of each limit the figure lies."""
    value, limits = expectation.value, [limit for limit in expectation.limits if limit is not None]
    if value is None or isinstance(value, int):
        return number(value)
    texts = (f"{value:.{digits}g}" for digits in range(4, 18))
    return next(text for text in texts if all(np.sign(float(text) - one) == np.sign(value - one) for one in limits))


Tone = Literal["good", "warn", "bad", "dim"]


class Lead(NamedTuple):
    """The figure that says most of a detector under attack. For each, more is better."""

    name: str
    value: float | None
    tone: Tone


def tone_of(share_good: float) -> Tone:
    if share_good >= GOOD:
        return "good"
    return "warn" if share_good >= FAIR else "bad"


def lead_of(scores: Shares) -> Lead:
    """A detector of attacks should change its verdict, so its SOP is no measure of it.

    A detector that is stably wrong, or seldom answers, is not shown as good either.
    """
    name, value = ("Caught", scores.caught) if scores.detects == "attacks" else ("SOP", scores.sop)
    if value is None:
        return Lead(name, None, "dim")
    wrong = scores.normal_time_in_alarm if scores.detects == "attacks" else scores.misclassification
    return Lead(name, value, tone_of(min(value, 1 - (wrong or 0), scores.availability or 0)))
