"""The moments of a run that its report shows close up: where an expectation failed, and where a detector did."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.labels import NORMAL
from gridbench.core.notes import Note
from gridbench.reports.digest import Digest
from gridbench.reports.lanes import Stretch
from gridbench.scoring.summary import ExpectationResult

LONG_WRONG_S = 2.0
BAD_SHARES = {
    "sop": ("changed", "compared"),
    "availability": ("absent", "due"),
    "failures": ("absent", "due"),
    "skipped": ("absent", "due"),
    "misclassification_clean": ("wrong_clean", "labelled_clean"),
}

Span = tuple[float, float]


@dataclass(frozen=True)
class Moment:
    start_s: float
    end_s: float
    detector: str | None = None
    stream: str | None = None
    channel: str | None = None
    what: str = field(default="", compare=False)


def of_note(digest: Digest, note: Note) -> Moment:
    what = f"{note.detector} missed {note.text}" if note.outcome == "missed" else f"{note.detector} on {note.text}"
    what = f"{note.detector} raised an alarm of {note.text}" if note.kind == "alarm" else what
    return Moment(digest.seconds(note.time_ns), digest.seconds(note.end_ns), note.detector, note.subject, what=what)


def wrong_alarms(digest: Digest, detector: str) -> Iterator[tuple[Moment, Stretch]]:
    """Long stretches in which an event went by another's name. The scoring still counts it as detected."""
    for stream, lanes in digest.detectors[detector].lanes.items():
        events = np.array([(one.start_s, one.end_s) for one in lanes.truth.stretches() if one.tone == "event"])
        for one in lanes.seen.stretches() if len(events) else ():
            if one.tone == "wrong" and one.label != NORMAL and one.end_s - one.start_s >= LONG_WRONG_S:
                overlap_s = np.minimum(events[:, 1], one.end_s) - np.maximum(events[:, 0], one.start_s)
                if overlap_s.max() >= LONG_WRONG_S:
                    what = f"{detector} took an event for {one.label}"
                    yield Moment(one.start_s, one.end_s, detector, stream, what=what), one


def of_expectation(digest: Digest, expectation: ExpectationResult) -> Moment:
    """Where it went most wrong; failing that, the start of the stretch that it is about."""
    spans = _spans_of(digest, expectation.phase)
    if expectation.detector in digest.detectors:
        found = _episode(digest, expectation, spans) or _worst_stretch(digest, expectation, spans)
    else:
        found = _extreme(digest, expectation, spans) or _first_gap(digest, getattr(expectation, "stream", None))
    return found or Moment(spans[0][0], spans[0][0], expectation.detector, what=expectation.text)


def _spans_of(digest: Digest, phase: str | None) -> list[Span]:
    notes = [note for note in digest.notes("attack", "command") if note.subject == phase]
    parts = [part for part in digest.summary.phases if part.name == phase and part.at_s is not None]
    spans = [(digest.seconds(note.time_ns), digest.seconds(note.end_ns)) for note in notes]
    spans += [(part.at_s or 0, (part.at_s or 0) + (part.for_s or digest.duration_s)) for part in parts]
    return spans or [(0.0, digest.duration_s)]


def _inside(at_s: Floats, spans: list[Span]) -> Floats:
    return np.any([(at_s >= start_s) & (at_s < end_s) for start_s, end_s in spans], axis=0)


def _episode(digest: Digest, expectation: ExpectationResult, spans: list[Span]) -> Moment | None:
    def is_within(note: Note) -> bool:
        return any(digest.seconds(note.time_ns) < end and digest.seconds(note.end_ns) >= start for start, end in spans)

    metric = expectation.metric
    notes = [
        note for note in digest.notes("event", "alarm") if note.detector == expectation.detector and is_within(note)
    ]
    events = [note for note in notes if note.kind == "event"]
    if metric in ("missed_events", "detected", "identified", "caught"):
        culprits = [
            note for note in events if note.outcome == "missed" or (metric == "identified" and not note.identified)
        ]
    elif metric.startswith("delay_s"):
        culprits = sorted(events, key=lambda note: -(note.delay_s or 0))
    elif "alarm" in metric:
        culprits = [note for note in notes if note.outcome == "false" or (metric == "alarms" and note.kind == "alarm")]
    else:
        culprits = []
    return of_note(digest, culprits[0]) if culprits else None


def _worst_stretch(digest: Digest, expectation: ExpectationResult, spans: list[Span]) -> Moment | None:
    name = str(expectation.detector)
    detector = digest.detectors[name]
    bad = np.nan_to_num(detector.share(*BAD_SHARES.get(expectation.metric, ("wrong", "labelled"))))
    bad *= _inside((np.arange(len(bad)) + 0.5) * detector.bin_s, spans)
    if not bad.any():
        return None
    edges = np.flatnonzero(np.diff(np.r_[0, bad >= bad.max() / 2, 0])).reshape(-1, 2)
    first, end = edges[np.diff(edges).argmax()].tolist()
    stream = next((stream for stream, _ in detector.wrong_on.most_common(1)), None)
    return Moment(first * detector.bin_s, end * detector.bin_s, name, stream, what=f"{name} at its worst")


def _extreme(digest: Digest, expectation: ExpectationResult, spans: list[Span]) -> Moment | None:
    for stream, trace in digest.traces.items() if expectation.channel else ():
        for column, name in enumerate(trace.group.channel_names):
            targets = (f"{stream}.{name}", f"{trace.group.source}.{name}", stream, trace.group.source)
            if not any(fnmatchcase(target, str(expectation.channel)) for target in targets):
                continue
            low, high = trace.extremes["clean"][:, :, column]
            nominal = getattr(expectation, "from", None) or 0
            beyond = {"lowest": -low, "highest": high}.get(expectation.metric, np.fmax(high - nominal, nominal - low))
            at_s = np.arange(len(low), dtype=np.float64) * trace.bin_s
            worst_s = float(at_s[np.where(_inside(at_s, spans) & ~np.isnan(beyond), beyond, -np.inf).argmax()])
            return Moment(worst_s, worst_s + trace.bin_s, None, stream, name, f"{name} at its furthest")
    return None


def _first_gap(digest: Digest, owner: str | None) -> Moment | None:
    for stream, trace in digest.traces.items():
        gaps = np.flatnonzero(~trace.filled[:-1])
        if owner in (stream, trace.group.source) and len(gaps):
            return Moment(gaps[0] * trace.bin_s, (gaps[0] + 1) * trace.bin_s, None, stream, what=f"a gap in {stream}")
    return None
