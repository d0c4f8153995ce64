"""Numbers and notes as people read them. What cannot be known is a dash."""

from collections.abc import Iterable, Mapping
from typing import Any


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"


def number(value: float | None, unit: str = "") -> str:
    return "-" if value is None else f"{value:,}{unit}" if isinstance(value, int) else f"{value:.4g}{unit}"


def counts(by_reason: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in by_reason.items()) or "0"


def events_found(scores: Mapping[str, Any], which: str) -> str:
    """How many of the events were `detected`, or `identified`."""
    return "-" if scores["events"] is None else f"{scores[which]} of {scores['events']}"


def problems_in(summary: Mapping[str, Any]) -> list[str]:
    """Why a run failed, its expectations aside."""
    if "problems" in summary:
        return [problem["text"] for problem in summary["problems"]]
    # A summary of format 1 is kept as it was written.
    texts = [f"No data from {source}: {cause}" for source, cause in summary.get("dead_sources", {}).items()]
    return texts + (["The run was interrupted before its end."] if summary.get("interrupted") else [])


def remarks_in(summary: Mapping[str, Any]) -> list[str]:
    problems = problems_in(summary)
    return [remark for remark in summary.get("remarks", ()) if remark not in problems]


def log_entries(notes: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A live run's notes as an event log."""
    entries = []
    for note in notes:
        if text := _note_in_words(note):
            lasted_ns = note["end_ns"] - note["time_ns"] if note["end_ns"] and note["kind"] != "command" else 0
            entries.append({"at_s": max(0, note["at_s"] + lasted_ns / 1e9), "kind": note["kind"], "text": text})
    return entries


def _note_in_words(note: Mapping[str, Any]) -> str | None:
    ended = note["end_ns"] is not None
    match note["kind"]:
        case "attack":
            return f"attack ended: {note['subject']}" if ended else f"attack: {note['text']}"
        case "command":
            return f"event: {note['text']}"
        case "alarm" if not ended:
            return f"{note['detector']} alarms on {note['subject']}: {note['text']}"
        case "event" if note["outcome"] == "missed":
            return f"{note['detector']} missed {note['text']} on {note['subject']}"
        case "link" | "mark" | "learning" | "failure":
            return f"{note['detector'] or note['subject']}: {note['text']}"
    return None
