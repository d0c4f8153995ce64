"""The summary of a stretch. Its shares are counted from the stored verdicts, and its episodes are the noted ones."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median

import numpy as np

from gridbench.core.arrays import share
from gridbench.core.clock import NEVER_NS, SECOND_NS, to_ns
from gridbench.core.ledger import StreamCounts
from gridbench.core.local_times import length_in_words
from gridbench.core.notes import Note
from gridbench.core.settings import parse_seconds
from gridbench.core.spans import TimeSpan
from gridbench.detecting.verdicts import Verdicts
from gridbench.scoring.episodes import GRACE_S, Episodes
from gridbench.scoring.summary import Delays, Scores, Summary
from gridbench.scoring.tallies import Tally, count_rows
from gridbench.store.health import Health
from gridbench.store.stretch import BenchStretch, StretchPart
from gridbench.store.stretch_remarks import remarks_on

HEALTH_WITHIN_NS = 2 * SECOND_NS  # of any time; a run records its health each second


class _StretchTally:
    """One detector's verdicts in a stretch."""

    def __init__(self, name: str, grace_ns: int) -> None:
        self._tally = Tally(rate_for=lambda _: 1.0)  # no run stores its detectors' rates, so the time is measured here
        self._episodes = Episodes(name, lambda _: None, grace_ns)  # only to tell normal time from an event's grace
        self._periods_s: list[float] = []
        self._judged = 0  # the verdicts that came and have a label

    def add(self, verdicts: Verdicts) -> None:
        _, in_normal_time = self._episodes.follow(verdicts, verdicts.time_ns)
        self._tally.add_counts(verdicts, count_rows(verdicts, in_normal_time).sum(axis=1))
        self._judged += int(verdicts.ticks[verdicts.labelled & verdicts.available].sum())
        times_ns = verdicts.time_ns[verdicts.stream == verdicts.stream[0]]
        if len(times_ns) > 1:
            self._periods_s.append(float(np.median(np.diff(times_ns))) / SECOND_NS)

    def scores(self, notes: list[Note]) -> Scores:
        """What the tally cannot know stays unknown."""
        scores = self._tally.scores()
        alarms = [note for note in notes if note.kind == "alarm"]
        events = [note for note in notes if note.kind == "event" and note.outcome in ("detected", "missed")]
        delays_s = [note.delay_s for note in events if note.delay_s is not None]
        if alarms or scores.alarms is not None:
            scores.alarms = len(alarms)
        if scores.false_alarms is not None:
            scores.false_alarms = sum(note.outcome == "false" for note in alarms)
            watched_s = self._judged * median(self._periods_s or [0.0])
            scores.false_alarms_per_hour = share(scores.false_alarms * 3600, watched_s)
        if events or scores.events is not None:
            scores.events, scores.detected = len(events), len(delays_s)
            scores.identified = sum(bool(note.identified) for note in events)
            scores.missed_events = len(events) - len(delays_s)
        if delays_s:
            scores.delay_s = Delays(median=median(delays_s), max=max(delays_s))
        return scores


def summary_of(stretch: BenchStretch) -> Summary:
    """Its ledger has only what is stored. What was missed or rejected is known by source, and is among its remarks."""
    stored: Counter[str] = Counter()
    for blocks in stretch.slices("samples"):
        for block in blocks:
            stored.update(block.stream_names().tolist())
    return Summary(
        run=str(stretch.folder),
        name=stretch.bench_name,
        mode=stretch.manifest.mode,
        passed=None,
        duration_s=stretch.span.length_ns / SECOND_NS,
        streams={name: StreamCounts(received=n, stored=n, rejected={}, missed=0) for name, n in sorted(stored.items())},
        links={},
        detectors=_scores(stretch),
        problems=[],
        remarks=[*remarks_on(stretch), *_losses(stretch)],
    )


def _scores(stretch: BenchStretch) -> dict[str, Scores]:
    manifest = stretch.manifest
    grace_ns = to_ns(parse_seconds(manifest.drill.get("grace", GRACE_S)))
    tallies = {name: _StretchTally(name, grace_ns) for name in manifest.models}
    for some in stretch.slices("verdicts"):
        for verdicts in some:
            tallies[verdicts.detector].add(verdicts)
    notes = defaultdict(list)
    for note in stretch.notes(kinds=("alarm", "event")):
        if note.kind == "alarm" or any(part.stamps.overlaps(_span_of(note)) for part in stretch.parts):
            notes[note.detector].append(note)
    scores = {name: tally.scores(notes[name]) for name, tally in tallies.items()}
    for name, one in scores.items():
        one.detects = manifest.models[name].detects
    return scores


def _span_of(note: Note) -> TimeSpan:
    return TimeSpan(note.time_ns, NEVER_NS if note.end_ns is None else note.end_ns + 1)


def _losses(stretch: BenchStretch) -> Iterator[str]:
    lost: Counter[tuple[str, str]] = Counter()
    for part in stretch.parts:
        start_ns, end_ns = part.span
        at_start = _lost_until(part, start_ns + SECOND_NS) if start_ns > part.run.span.start_ns else Counter()
        lost += _lost_until(part, end_ns) - at_start
    for (source, how), count in lost.items():
        stored = length_in_words(to_ns(stretch.stored_s))
        yield f"In the {stored} that are stored, about {count:,} frames of {source} were {how}."


def _lost_until(part: StretchPart, time_ns: int) -> Counter[tuple[str, str]]:
    """Count the frames that a run had missed and rejected by some time, for each source."""
    lost: Counter[tuple[str, str]] = Counter()
    for document in list(part.run.documents_within("health", TimeSpan(time_ns - HEALTH_WITHIN_NS, time_ns)))[-1:]:
        for source, health in Health.from_json(document, part.run.folder).sources.items():
            lost.update({(source, "missed"): health.missed, (source, "rejected"): sum(health.rejected.values())})
    return lost
