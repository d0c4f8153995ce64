"""A failed expectation, with what every search for its sample needs."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gridbench.core.arrays import Flags, Ints, Labels
from gridbench.core.clock import NEVER_NS, to_ns
from gridbench.core.notes import Note
from gridbench.core.settings import parse_seconds
from gridbench.core.spans import TimeSpan
from gridbench.reports.digest import Digest, InTime, notes_as_scored
from gridbench.reports.moments import Moment
from gridbench.reports.words import ordinal
from gridbench.scoring.summary import ExpectationResult
from gridbench.store.reader import StoredRun


class Breach(NamedTuple):
    moment: Moment | None  # None where no sample broke the expectation
    why: str  # a sentence on that moment, or on why there is none


def no_sample(reason: str) -> Breach:
    return Breach(None, f"There is no sample to show: {reason}.")


NOT_STORED = no_sample("the stored data does not say when it happened")


def too_few(things: str) -> Breach:
    return no_sample(f"it failed because there were too few {things}")


class Counted(NamedTuple):
    """What each of some rows adds to a count."""

    time_ns: Ints
    streams: Labels
    counts: Ints


def nth_counted(slices: Iterable[Sequence[Counted]], nth: int) -> tuple[int, str] | None:
    """Find the time and the stream of the row with which a count reaches `nth`. The slices are in time order."""
    total = 0
    for parts in filter(None, slices):
        time_ns, streams, counts = (np.concatenate(column) for column in zip(*parts, strict=True))
        order = np.argsort(time_ns, kind="stable")
        reaching = order[total + np.cumsum(counts[order]) >= nth]
        if len(reaching):
            return int(time_ns[reaching[0]]), str(streams[reaching[0]])
        total += int(counts.sum())
    return None


class Failure:
    """An expectation whose figure was computed, and lies beyond a limit."""

    def __init__(self, run: StoredRun, digest: Digest, expectation: ExpectationResult, in_time: InTime) -> None:
        assert expectation.value is not None
        self.run, self.digest, self.expectation, self._in_time = run, digest, expectation, in_time
        self.metric, self.value = expectation.metric, expectation.value
        self.is_too_high = expectation.max is not None and self.value > expectation.max
        limit = expectation.max if self.is_too_high else expectation.min
        assert limit is not None
        self.limit = limit

    def is_beyond(self, value: float) -> bool:
        return value > self.limit if self.is_too_high else value < self.limit

    @property
    def first_too_many(self) -> int:
        """The lowest count that is above the limit."""
        return max(1, math.floor(self.limit) + 1)

    def slices(self, kind: str) -> Iterator[list[Any]]:
        return self._in_time(self.run.slices(kind))

    def notes(self, *kinds: str) -> list[Note]:
        """Read all the notes of these kinds, of which the digest keeps only the first."""
        return [note for note in self._in_time(notes_as_scored(self.run)) if note.kind in kinds]

    @cached_property
    def spans(self) -> list[TimeSpan]:
        """The times that the expectation covers, in order."""
        name, manifest = self.expectation.phase, self.run.manifest
        if name is None:
            return [TimeSpan(-NEVER_NS, NEVER_NS)]
        phase = next((one for one in self.digest.summary.phases if one.name == name), None)
        if phase is None or phase.at_s is None:
            steps = (note for note in self.notes("attack", "command") if note.subject == name)
            return [TimeSpan(note.time_ns, note.end_ns or NEVER_NS) for note in steps]
        lap_ns = to_ns(parse_seconds(manifest.drill.get("duration", 0))) if manifest.loop else 0
        spans = []
        for lap in range(phase.occurred):
            lap_start_ns = manifest.origin_ns + lap * lap_ns
            start_ns = lap_start_ns + to_ns(phase.at_s)
            open_end_ns = lap_start_ns + lap_ns if lap_ns else NEVER_NS
            spans.append(TimeSpan(start_ns, start_ns + to_ns(phase.for_s) if phase.for_s else open_end_ns))
        return spans

    def covers(self, time_ns: Ints) -> Flags:
        covered = np.zeros(len(time_ns), bool)
        for start_ns, end_ns in self.spans:
            covered |= (time_ns >= start_ns) & (time_ns < end_ns)
        return covered

    def one_too_many(self, moment: Moment, thing: str, nth: int, among: int | None = None) -> Breach:
        """Blame the `nth` of some things, which is the first that the limit does not allow."""
        allowed = f"{nth - 1:,}" if nth > 1 else "none"
        if among is not None and nth > 1:
            allowed += f" in {among:,}"
        return Breach(moment, f"This is the {ordinal(nth)} {thing}, and the limit allows {allowed}.")

    def instant(self, time_ns: int, stream: str | None, what: str, channel: str | None = None) -> Moment:
        at_s = self.digest.seconds(time_ns)
        return Moment(at_s, at_s, self.expectation.detector, stream, channel, what)
