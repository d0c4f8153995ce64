"""The true event that broke a limit on what a detector found, or on its delay."""

import math
from collections.abc import Iterator
from dataclasses import replace

from gridbench.core.clock import NEVER_NS, SECOND_NS, to_ns
from gridbench.core.labels import NORMAL
from gridbench.core.notes import Note
from gridbench.core.spans import TimeSpan
from gridbench.detecting.verdicts import Verdicts
from gridbench.reports import moments
from gridbench.reports.breaches.failure import NOT_STORED, Breach, Failure, no_sample, too_few
from gridbench.reports.breaches.verdicts import own_verdicts
from gridbench.reports.words import counted, number

DELAY_ROUNDED_TO_NS = SECOND_NS // 1000


def of_event_count(failure: Failure) -> Breach:
    events = _events(failure)
    missed = [one for one in events if one.delay_s is None]
    things = {
        "events": ("event", events),
        "missed_events": ("missed event", missed),
        "detected": ("detected event", [one for one in events if one.delay_s is not None]),
        "identified": ("correctly classified event", [one for one in events if one.identified]),
    }
    thing, culprits = things[failure.metric]
    nth = failure.first_too_many
    if not failure.is_too_high:
        if failure.metric in ("events", "missed_events"):
            return too_few(f"{thing}s")
        nth = len(events) - math.ceil(failure.limit) + 1
        if nth < 1:
            return no_sample(f"with {counted(len(events), 'event')} in that time, no detector could meet the limit")
        thing, culprits = "missed event", missed
        if failure.metric == "identified":
            thing, culprits = "missed or misclassified event", [one for one in events if not one.identified]
    if nth > len(culprits):
        return NOT_STORED
    return failure.one_too_many(moments.of_note(failure.digest, culprits[nth - 1]), thing, nth)


def of_delay(failure: Failure) -> Breach:
    """Of the two events around a median, the one that lies beyond the limit is blamed."""
    detected = sorted((one for one in _events(failure) if one.delay_s is not None), key=lambda one: one.delay_s or 0)
    if not detected:
        return NOT_STORED
    if failure.metric == "delay_s.max":
        event, rank = max(detected, key=lambda one: one.delay_s or 0), "the longest"
    else:
        middle = len(detected) // 2 if failure.is_too_high else (len(detected) - 1) // 2
        event, rank = detected[middle], "in the middle"
    if not failure.is_beyond(event.delay_s or 0):
        return NOT_STORED
    why = f"This event was detected after {number(event.delay_s, ' s')}"
    why += f", which is {rank} of the {len(detected):,} delays." if len(detected) > 1 else "."
    return Breach(moments.of_note(failure.digest, event), why)


def _events(failure: Failure) -> list[Note]:
    """List the detector's events in the expectation's time, each as it was scored within that time."""
    own = (note for note in failure.notes("event") if note.detector == failure.expectation.detector)
    within, reaching_in = [], []
    for event in (note for note in own if note.end_ns is not None):
        lasted = TimeSpan(event.time_ns, (event.end_ns or 0) + 1)
        if any(span.start_ns <= lasted.start_ns and lasted.end_ns <= span.end_ns for span in failure.spans):
            within.append(event)
        elif any(span.overlaps(lasted) for span in failure.spans):
            reaching_in.append(event)
    return sorted([*within, *_cut_to_the_phase(failure, reaching_in)], key=lambda note: note.key)


def _cut_to_the_phase(failure: Failure, events: list[Note]) -> Iterator[Note]:
    """Such an event needs an alarm within the phase, and its delay runs from the phase's start."""
    during: dict[int, list[Verdicts]] = {}
    for verdicts in (one for parts in own_verdicts(failure) for one in parts) if events else ():
        covered = verdicts.take(failure.covers(verdicts.time_ns))
        streams = covered.stream_names()
        for place, event in enumerate(events):
            rows = (covered.time_ns >= event.time_ns) & (covered.time_ns <= (event.end_ns or NEVER_NS))
            rows &= (streams == event.subject) & (covered.truth == event.text)
            if rows.any():
                during.setdefault(place, []).append(covered.take(rows))
    for place, parts in during.items():
        yield _as_scored_on(failure, events[place], Verdicts.joined(parts))


def _as_scored_on(failure: Failure, event: Note, verdicts: Verdicts) -> Note:
    def start_ns_for(time_ns: int) -> int:
        return max(event.time_ns, next(span.start_ns for span in failure.spans if time_ns < span.end_ns))

    cut = replace(event, time_ns=start_ns_for(verdicts.time_ns[0]), end_ns=int(verdicts.time_ns[-1]))
    detected_ns = event.time_ns + to_ns(event.delay_s or 0) - DELAY_ROUNDED_TO_NS
    alarms = verdicts.take(verdicts.available & (verdicts.seen != NORMAL) & (verdicts.given_ns >= detected_ns))
    if event.delay_s is None or not len(alarms):
        return replace(cut, outcome="missed", delay_s=None, identified=False)
    delay_s = round(int(alarms.given_ns[0] - start_ns_for(alarms.time_ns[0])) / SECOND_NS, 3)
    return replace(cut, delay_s=delay_s, identified=event.identified and bool((alarms.seen == event.text).any()))
