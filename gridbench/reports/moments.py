"""The moments of a run that its report shows close up."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gridbench.core.labels import NORMAL
from gridbench.core.notes import Note
from gridbench.reports.digest import Digest
from gridbench.reports.lanes import Stretch
from gridbench.reports.words import alarm_in_words, event_in_words

LONG_WRONG_S = 2.0


@dataclass(frozen=True)
class Moment:
    start_s: float
    end_s: float
    detector: str | None = None
    stream: str | None = None
    channel: str | None = None
    what: str = field(default="", compare=False)


def of_note(digest: Digest, note: Note) -> Moment:
    """Make the moment of an alarm or of a true event."""
    if note.kind == "alarm":
        what = f"raised {alarm_in_words(note.text, is_false=note.outcome == 'false')}"
    else:
        what = f"{'missed' if note.outcome == 'missed' else 'detected'} {event_in_words(note.text)}"
    start_s, end_s = digest.seconds(note.time_ns), digest.seconds(note.end_ns)
    return Moment(start_s, end_s, note.detector, note.subject, what=f"{note.detector} {what}")


def unlabelled_alarms(digest: Digest) -> list[tuple[int, Moment]]:
    """Give each its place among a detector's alarms that overlap, since one event can raise a hundred."""
    ranked = []
    for detector in digest.detectors:
        place, last_end_s = 0, -math.inf
        for note in digest.notes("alarm"):
            if note.detector == detector and note.outcome == "unlabelled":
                moment = of_note(digest, note)
                place = place + 1 if moment.start_s <= last_end_s else 0
                last_end_s = max(last_end_s, moment.end_s)
                ranked.append((place, moment))
    return sorted(ranked, key=lambda one: (one[0], one[1].start_s))


def wrong_alarms(digest: Digest, detector: str) -> Iterator[tuple[Moment, Stretch]]:
    """Long stretches in which an event went by another's name. The scoring still counts it as detected."""
    for stream, lanes in digest.detectors[detector].lanes.items():
        events = np.array([(one.start_s, one.end_s) for one in lanes.truth.stretches() if one.tone == "event"])
        for one in lanes.seen.stretches() if len(events) else ():
            if one.tone == "wrong" and one.label != NORMAL and one.end_s - one.start_s >= LONG_WRONG_S:
                overlap_s = np.minimum(events[:, 1], one.end_s) - np.maximum(events[:, 0], one.start_s)
                if overlap_s.max() >= LONG_WRONG_S:
                    what = f"{detector} misclassified an event as {one.label}"
                    yield Moment(one.start_s, one.end_s, detector, stream, what=what), one
