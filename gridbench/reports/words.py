"""Numbers and notes as people read them. What cannot be known is a dash."""

import math
from collections.abc import Iterable, Mapping, Sequence

from gridbench.clock import SECOND_NS
from gridbench.records import JsonRecord
from gridbench.scoring.summary import Finding, Scores
from gridbench.streams import Note

SUSPECTS_SHOWN = 4


class LogEntry(JsonRecord):
    at_s: float
    kind: str
    text: str


class Percent(str):
    """It keeps the share that it was rounded from, for a CSV file."""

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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else "".join(names)


def counts(by_reason: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in by_reason.items()) or "0"


def of_the_guard(scores: Scores) -> str:
    """For a guarded detector, what was proved and whom it suspected."""
    proved = "" if scores.proved_right is None else f", and {percent(scores.proved_right)} are proved right"
    text = f"{percent(scores.certified_liars)} of its verdicts are certified{proved}."
    if not scores.suspects:
        return f"{text} It named no suspect."
    named = ", ".join(f"{name} in {count:,}" for name, count in list(scores.suspects.items())[:SUSPECTS_SHOWN])
    others = " and others" if len(scores.suspects) > SUSPECTS_SHOWN else ""
    return f"{text} It suspected {named}{others}, and was right in {percent(scores.suspect_right)} of those verdicts."


def measured(expectation: Finding) -> str:
    return "it could not be computed" if expectation.value is None else f"got {number(expectation.value)}"


def log_entries(notes: Iterable[Note], origin_ns: int) -> list[LogEntry]:
    """A live run's notes as an event log."""
    entries = []
    for note in notes:
        if text := _note_in_words(note):
            time_ns = note.end_ns if note.end_ns and note.kind not in ("command", "scenario") else note.time_ns
            entries.append(LogEntry(at_s=max(0, time_ns - origin_ns) / SECOND_NS, kind=note.kind, text=text))
    return entries


def _note_in_words(note: Note) -> str | None:
    ended = note.end_ns is not None
    match note.kind:
        case "attack":
            return f"attack ended: {note.subject}" if ended else f"attack: {note.text}"
        case "command" | "scenario":
            return f"event: {note.text}"
        case "alarm" if not ended:
            return f"{note.detector} alarms on {note.subject}: {note.text}"
        case "event" if note.outcome == "missed":
            return f"{note.detector} missed {note.text} on {note.subject}"
        case "action":
            return f"{note.subject}: {note.text}"
        case "link" | "mark" | "learning" | "failure" | "slow" | "clock" | "plant":
            return f"{note.detector or note.subject}: {note.text}"
    return None
