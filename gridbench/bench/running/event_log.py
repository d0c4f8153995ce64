"""A live run's notes as the log that people watch."""

import re
from collections import deque

from gridbench.core.clock import SECOND_NS
from gridbench.core.labels import with_label
from gridbench.core.notes import UNARMED, WRITE_OUTCOMES, Note
from gridbench.core.records import JsonRecord

KEPT = 100  # each of the steps, the writes and the other entries, so that a flood of one pushes out no other
TOGETHER_S = 2.0  # within which one thing on several streams is one entry
AT_ONCE_S = 0.25
OF_STEPS = ("attack", "command", "mark", "drill")


class LogEntry(JsonRecord):
    at_s: float
    kind: str
    text: str


class EventLog:
    def __init__(self, origin_ns: int) -> None:
        self._origin_ns = origin_ns
        self._steps: deque[LogEntry] = deque(maxlen=KEPT)
        self._others: deque[LogEntry] = deque(maxlen=KEPT)
        self._writes: deque[LogEntry] = deque(maxlen=KEPT)
        self._like_writes: dict[tuple[str, str, str], tuple[LogEntry, str, int]] = {}  # the first, its text, the count
        self._gathering: dict[tuple[str, str, str, bool], tuple[LogEntry, Note, int]] = {}  # with its count of streams

    def entries(self) -> list[LogEntry]:
        kept = (*self._steps, *self._writes, *self._others)
        return sorted((entry.model_copy() for entry in kept), key=lambda entry: entry.at_s)

    def add(self, note: Note) -> None:
        text = _in_words(note, note.subject)
        if text is None:
            return
        time_ns = note.end_ns if note.end_ns and note.kind not in ("command", "scenario") else note.time_ns
        entry = LogEntry(at_s=max(0, time_ns - self._origin_ns) / SECOND_NS, kind=note.kind, text=text)
        if note.kind == "write":
            self._add_write(entry, note)
            return
        if note.kind in ("alarm", "unarmed_alarm", "event") and self._joins_another(entry, note):
            return
        (self._steps if note.kind in OF_STEPS else self._others).append(entry)

    def _add_write(self, entry: LogEntry, note: Note) -> None:
        """A controller writes many times a second, so writes that differ only in their numbers share an entry."""
        key = note.subject, note.outcome, re.sub(r"[-\d.]+", "", note.text)
        first, text, count = self._like_writes.get(key, (entry, entry.text, 0))
        if count and entry.at_s - first.at_s <= TOGETHER_S:
            first.text = f"{text}, and {count} more like it"
            self._like_writes[key] = first, text, count + 1
        else:
            self._like_writes[key] = entry, entry.text, 1
            self._writes.append(entry)

    def _joins_another(self, entry: LogEntry, note: Note) -> bool:
        key = note.kind, note.detector, note.text, note.end_ns is None
        first, first_note, count = self._gathering.get(key, (entry, note, 0))
        if not count or abs(entry.at_s - first.at_s) > TOGETHER_S or note.subject == first_note.subject:
            self._gathering[key] = entry, note, 1
            return False
        apart_s = entry.at_s - first.at_s
        later = f" (up to {apart_s:.1f} s later)" if apart_s > AT_ONCE_S else ""
        first.text = str(_in_words(note, f"{first_note.subject} and {count} more{later}"))
        self._gathering[key] = first, first_note, count + 1
        return True


def _in_words(note: Note, subject: str) -> str | None:
    ended = note.end_ns is not None
    match note.kind:
        case "attack":
            title = f"{note.title} (unarmed)" if note.outcome == UNARMED else note.title
            return f"end of {title}" if ended else title
        case "command" | "scenario":
            return note.title
        case "alarm" if not ended:
            return with_label(f"{note.detector} alarms on {subject}", note.text)
        case "alarm" if note.fell_silent:
            return with_label(f"{note.detector} gives no verdict on {subject}, which was last in alarm", note.text)
        case "alarm":
            return with_label(f"{note.detector} no longer alarms on {subject}", note.text)
        case "event" if note.outcome == "missed":
            return with_label(f"{note.detector} missed an event on {subject}", note.text)
        case "write":
            return f"{subject}: {note.text} ({WRITE_OUTCOMES[note.outcome]})"
        case "unarmed_alarm" if not ended:
            return with_label(f"{note.detector} alarms on the attacked copy of {subject} (unarmed)", note.text)
        case "action" | "drill" | "shadow":
            return f"{subject}: {note.text}"
        case "link" | "mark" | "learning" | "failure" | "slow" | "clock" | "plant" | "state":
            return f"{note.detector or subject}: {note.text}"
    return None
