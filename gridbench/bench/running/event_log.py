"""A live run's notes as the log that people watch."""

from collections import deque

from gridbench.core.clock import SECOND_NS
from gridbench.core.notes import Note
from gridbench.core.records import JsonRecord

KEPT = 100  # of the steps, and as many of the other entries, which a flood of alarms could otherwise push out
TOGETHER_S = 2.0  # within which one thing on several streams is one entry
OF_STEPS = ("attack", "command", "mark")


class LogEntry(JsonRecord):
    at_s: float
    kind: str
    text: str


class EventLog:
    def __init__(self, origin_ns: int) -> None:
        self._origin_ns = origin_ns
        self._steps: deque[LogEntry] = deque(maxlen=KEPT)
        self._others: deque[LogEntry] = deque(maxlen=KEPT)
        self._gathering: dict[tuple[str, str, str], tuple[LogEntry, Note, int]] = {}  # with its count of streams

    def entries(self) -> list[LogEntry]:
        return sorted((entry.model_copy() for entry in (*self._steps, *self._others)), key=lambda entry: entry.at_s)

    def add(self, note: Note) -> None:
        text = _in_words(note, note.subject)
        if text is None:
            return
        time_ns = note.end_ns if note.end_ns and note.kind not in ("command", "scenario") else note.time_ns
        entry = LogEntry(at_s=max(0, time_ns - self._origin_ns) / SECOND_NS, kind=note.kind, text=text)
        if note.kind in ("alarm", "event") and self._joins_another(entry, note):
            return
        (self._steps if note.kind in OF_STEPS else self._others).append(entry)

    def _joins_another(self, entry: LogEntry, note: Note) -> bool:
        key = note.kind, note.detector, note.text
        first, first_note, count = self._gathering.get(key, (entry, note, 0))
        if not count or abs(entry.at_s - first.at_s) > TOGETHER_S or note.subject == first_note.subject:
            self._gathering[key] = entry, note, 1
            return False
        first.text = str(_in_words(note, f"{first_note.subject} and {count} more"))
        self._gathering[key] = first, first_note, count + 1
        return True


def _in_words(note: Note, subject: str) -> str | None:
    ended = note.end_ns is not None
    match note.kind:
        case "attack":
            return f"ended, {note.title}" if ended else note.title
        case "command" | "scenario":
            return note.title
        case "alarm" if not ended:
            return f"{note.detector} alarms on {subject}: {note.text}"
        case "event" if note.outcome == "missed":
            return f"{note.detector} missed {note.text} on {subject}"
        case "action":
            return f"{subject}: {note.text}"
        case "link" | "mark" | "learning" | "failure" | "slow" | "clock" | "plant" | "state":
            return f"{note.detector or subject}: {note.text}"
    return None
