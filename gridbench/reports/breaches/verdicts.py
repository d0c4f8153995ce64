"""The verdict that broke a limit on a detector's shares, counts, alarms or latency. It is counted as it was scored."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gridbench.attack_injector.targets import Selection
from gridbench.core.arrays import Flags, Ints
from gridbench.core.clock import to_ns
from gridbench.core.labels import BETWEEN_SUSPECTS
from gridbench.core.settings import parse_seconds
from gridbench.core.zones import expanded
from gridbench.detecting.verdicts import Verdicts
from gridbench.reports import moments
from gridbench.reports.breaches.failure import NOT_STORED, Breach, Counted, Failure, nth_counted, too_few
from gridbench.reports.words import number
from gridbench.scoring.episodes import GRACE_S, Episodes, RowOutcome, pause_ns_for
from gridbench.scoring.tallies import count_of, count_rows, part_and_whole, within_reach


class ShareWords(NamedTuple):
    """What makes a share too high and too low, each said of a verdict, and what a share that is too low lacks."""

    too_high: str
    too_low: str = ""  # empty for a share of mistakes, since a right verdict breaks nothing
    lacking: str = ""


SHARE_WORDS = {
    "sop": ShareWords("verdict that an attack left unchanged", "verdict that an attack changed"),
    "misclassification": ShareWords("wrong verdict", lacking="wrong verdicts"),
    "misclassification_clean": ShareWords("wrong verdict on the clean twin", lacking="wrong verdicts"),
    "misclassification_always_normal": ShareWords("verdict during an event", lacking="verdicts during events"),
    "availability": ShareWords("verdict that was given", "missing verdict"),
    "normal_time_in_alarm": ShareWords("alarm verdict in normal time", lacking="alarms in normal time"),
    "caught": ShareWords("sample that it caught", "sample that it should have caught"),
    "misnamed": ShareWords("alarm verdict of the wrong class", lacking="alarms of the wrong class"),
    "certified_losses": ShareWords("certified verdict", "verdict without a certificate"),
    "certified_change": ShareWords("certified verdict", "verdict without a certificate"),
    "certified_liars": ShareWords("certified verdict", "verdict without a certificate"),
    "proved_right": ShareWords("verdict that is proved right", "verdict that is not proved right"),
    "suspected": ShareWords("verdict with that suspicion", lacking="verdicts with that suspicion"),
    "suspect_right": ShareWords("verdict with the right suspect", "verdict with the wrong suspect"),
}
COUNT_WORDS = {
    "windows": ("verdict that was due", "verdicts due"),
    "touched": ("window that an attack touched", "windows that an attack touched"),
    "failures": ("window on which the detector failed", "failures"),
    "skipped": ("skipped window", "skipped windows"),
}


class _Scored(NamedTuple):
    verdicts: Verdicts
    counts: Ints  # fields by rows, and 0 outside the expectation's time
    outcomes: list[RowOutcome]
    in_normal_time: Flags

    def counted(self, counts: Ints) -> Counted:
        return Counted(self.verdicts.time_ns, self.verdicts.stream_names(), counts)


def own_verdicts(failure: Failure) -> Iterator[list[Verdicts]]:
    for parts in failure.slices("verdicts"):
        yield [verdicts for verdicts in parts if verdicts.detector == failure.expectation.detector]


def _scored(failure: Failure) -> Iterator[list[_Scored]]:
    """Score the detector's stored verdicts again, in slices of time."""
    name, summary, manifest = str(failure.expectation.detector), failure.digest.summary, failure.run.manifest
    grace_ns = to_ns(parse_seconds(manifest.drill.get("grace", GRACE_S)))
    pause_ns = pause_ns_for(summary.detectors[name].detects)
    episodes = Episodes(name, lambda _note: None, grace_ns, pause_ns, is_relay=name in summary.trips)
    targets = _targets(failure)

    def score(verdicts: Verdicts) -> _Scored:
        elapsed_ns = ((verdicts.time_ns - manifest.origin_ns) * verdicts.group.speed).astype(np.int64)
        outcomes, in_normal_time = episodes.follow(verdicts, elapsed_ns)
        counts = count_rows(verdicts, in_normal_time) * failure.covers(verdicts.time_ns)
        if targets and len(verdicts.group.streams) > 1:
            counts = within_reach(counts, targets.mask(verdicts.group)[verdicts.stream].any(axis=1))
        return _Scored(verdicts, counts, outcomes, in_normal_time)

    return ([score(verdicts) for verdicts in parts] for parts in own_verdicts(failure))


def _targets(failure: Failure) -> Selection | None:
    """An attack's step is blamed only for the streams that it reaches."""
    manifest = failure.run.manifest
    steps = (note for note in failure.digest.notes("attack") if note.subject == failure.expectation.phase)
    targets = next((note.targets for note in steps), ())
    holds = manifest.drill.get("holds", ())
    held = expanded([holds] if isinstance(holds, str) else holds, manifest.zones)
    return Selection(targets, held) if targets else None


def of_share(failure: Failure) -> Breach:
    metric = failure.metric
    words = SHARE_WORDS.get(metric, ShareWords(f"verdict counted in {metric}", f"verdict not counted in {metric}"))
    thing = words.too_high if failure.is_too_high else words.too_low
    if not thing:
        return too_few(words.lacking)
    among = sum(int(_part_and_whole(failure, one)[1].sum()) for parts in _scored(failure) for one in parts)
    if not among:
        return NOT_STORED

    def is_too_many(count: int) -> bool:
        return failure.is_beyond((count if failure.is_too_high else among - count) / among)

    def against_the_limit(scored: _Scored) -> Counted:
        part, whole = _part_and_whole(failure, scored)
        return scored.counted(part if failure.is_too_high else whole - part)

    nth = bisect_left(range(among + 1), True, lo=1, key=is_too_many)
    found = nth_counted((list(map(against_the_limit, parts)) for parts in _scored(failure)), nth)
    return _blamed(failure, found, thing, nth, among)


def _part_and_whole(failure: Failure, scored: _Scored) -> tuple[Ints, Ints]:
    sensor = failure.expectation.sensor
    if sensor is None:
        return part_and_whole(scored.counts, failure.metric)
    due = count_of(scored.counts, "windows")
    names_it = np.array([sensor in names.split(BETWEEN_SUSPECTS) for names in scored.verdicts.suspect], bool)
    return due * names_it, due


def of_count(failure: Failure) -> Breach:
    thing, things = COUNT_WORDS[failure.metric]
    if not failure.is_too_high:
        return too_few(things)
    counted = ([one.counted(count_of(one.counts, failure.metric)) for one in parts] for parts in _scored(failure))
    return _blamed(failure, nth_counted(counted, failure.first_too_many), thing, failure.first_too_many)


def _blamed(failure: Failure, found: tuple[int, str] | None, thing: str, nth: int, among: int | None = None) -> Breach:
    if found is None:
        return NOT_STORED
    moment = failure.instant(*found, what=f"{failure.expectation.detector} goes beyond the limit")
    return failure.one_too_many(moment, thing, nth, among)


def of_latency(failure: Failure) -> Breach:
    """A percentile is the latency of one of the verdicts."""

    def has_that_latency(verdicts: Verdicts) -> Counted:
        rows = failure.covers(verdicts.time_ns) & np.isclose(verdicts.latency_ms, failure.value)
        return Counted(verdicts.time_ns, verdicts.stream_names(), rows.astype(np.int64))

    found = nth_counted((list(map(has_that_latency, parts)) for parts in own_verdicts(failure)), 1)
    if found is None:
        return NOT_STORED
    latency = number(failure.value, " ms")
    moment = failure.instant(*found, what=f"{failure.expectation.detector} answered after {latency}")
    return Breach(moment, f"The verdict on this sample took {latency}, which is the figure that was measured.")


def of_alarms(failure: Failure) -> Breach:
    """An alarm counts from its first verdict in the expectation's time. A false one must also be in normal time."""
    are_false = failure.metric != "alarms"
    thing = "false alarm" if are_false else "alarm"
    if not failure.is_too_high:
        return too_few(f"{thing}s")
    alarms = sorted(_alarms(failure, are_false), key=lambda moment: moment.start_s)
    nth = failure.first_too_many
    if failure.metric == "false_alarms_per_hour" and failure.value:
        watched_h = len(alarms) / failure.value
        nth = max(1, math.floor(failure.limit * watched_h) + 1)
    return failure.one_too_many(alarms[nth - 1], thing, nth) if nth <= len(alarms) else NOT_STORED


def _alarms(failure: Failure, are_false: bool) -> Iterator[moments.Moment]:
    noted = {note.key: note for note in failure.notes("alarm")}
    counted = set()
    for scored in (one for parts in _scored(failure) for one in parts):
        counts = count_of(scored.counts, "normal_alarmed" if are_false else "available")
        for outcome in scored.outcomes:
            if outcome.alarm is None or outcome.alarm in counted or not counts[outcome.row]:
                continue
            counted.add(outcome.alarm)
            note = noted.get(outcome.alarm.note.key, outcome.alarm.note)
            # An event between two verdicts is not stored with them, so only the note knows that it excuses an alarm.
            if not are_false or note.outcome in ("false", ""):
                from_s = failure.digest.seconds(int(scored.verdicts.time_ns[outcome.row]))
                whole = moments.of_note(failure.digest, note)
                what = whole.what if from_s == whole.start_s else f"{note.detector} was still in alarm"
                yield replace(whole, start_s=from_s, what=what)
