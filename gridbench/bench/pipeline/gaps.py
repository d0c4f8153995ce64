"""Finds the samples that never came, because verdicts fall due on a stream's ticks whether or not a sample did."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Ints
from gridbench.core.blocks import OUT_OF_ORDER, Block, Rows
from gridbench.core.labels import ABSENT
from gridbench.core.losses import LossTracker
from gridbench.core.notes import Note
from gridbench.core.streams import Group

MOST_ROWS = 600  # for one stream at a time; past that, a row stands for several samples

# A stream's true label at a bench time, and its onset, where that is known without a sample.
TruthLookup = Callable[[Group, str, int], tuple[str, int] | None]


@dataclass
class Gaps(Rows):
    """Missing samples. Their times are those at which they should have arrived."""

    samples: Ints  # how many the row stands for
    elapsed_ns: Ints  # from the stream's first sample to the last of these, at the stream's own pace
    heard_ns: Ints  # the same, to the last sample that came


class _Missing(NamedTuple):
    stream: int
    time_ns: int
    truth: str
    onset_ns: int
    samples: int
    elapsed_ns: int
    heard_ns: int


@dataclass(slots=True, kw_only=True)
class _Last(LossTracker):
    """A stream's last sample."""

    stream: int
    first_pace_ns: int | None = None  # None until a sample has come
    truth: str = ABSENT
    onset_ns: int = 0
    found: int = 0  # of the samples after it, how many have been given out as missing
    surplus: int = 0  # those given out before it that were only late, and may yet turn out lost


class GapFinder:
    """Finds gaps by bench times and pace alone, so that a replay finds those that its run found."""

    def __init__(self, note: Callable[[Note], None], truths: Sequence[TruthLookup], commanded: TruthLookup) -> None:
        """The first of the `truths` that knows a label is believed."""
        self._note, self._truths, self._commanded = note, truths, commanded
        self._last: dict[str, _Last] = {}
        self._ended: set[str] = set()

    def expect(self, group: Group, stream: str, origin_ns: int) -> None:
        """A stream that the bench names is due from the start. Any other is due from its first sample."""
        self._last[stream] = _Last(group, origin_ns - group.arrival_period_ns, stream=group.streams.index(stream))

    def end(self, source: str) -> None:
        """Mark the source as having played its whole recording, so that its silence is no gap."""
        self._ended.add(source)

    def before(self, block: Block) -> Gaps | None:
        """What is missing before each of these samples."""
        group = block.group
        usual_pace_ns = 1.5 * group.period_ns
        silent_ns = group.silent_after_ns
        missing: list[_Missing] = []
        columns = block.stream, block.time_ns, block.pace_ns, block.truth, block.onset_ns, block.flag
        for stream, time_ns, pace_ns, truth, onset_ns, flag in zip(*(c.tolist() for c in columns), strict=True):
            if flag == OUT_OF_ORDER:
                continue
            last = self._last.get(group.streams[stream])
            if last is None or last.group is not group:
                last = self._last[group.streams[stream]] = _Last(group, time_ns, stream=stream)
            elif pace_ns - last.pace_ns > usual_pace_ns or time_ns - last.time_ns > silent_ns or last.surplus:
                missing += self._close_gap(last, time_ns, pace_ns)
            if last.first_pace_ns is None:
                last.first_pace_ns = pace_ns
            last.time_ns, last.pace_ns, last.found = time_ns, pace_ns, 0
            last.truth, last.onset_ns = truth, onset_ns
        return _as_gaps(group, missing) if missing else None

    def overdue(self, now_ns: int, closing: bool = False) -> list[Gaps]:
        """What silent streams owe by now. When the run closes, that is all up to its end."""
        missing: dict[Group, list[_Missing]] = {}
        for last in self._awaited():
            count = last.lost_at_the_end(now_ns) if closing else last.overdue(now_ns)
            if count > last.found:
                missing.setdefault(last.group, []).extend(self._on_ticks(last, count))
        return [_as_gaps(group, rows) for group, rows in missing.items()]

    def settled_until_ns(self, now_ns: int) -> int:
        """No gap that is still to be found begins before this."""
        settled = (last.time_ns + last.found * last.group.arrival_period_ns for last in self._awaited())
        return min(settled, default=now_ns)

    def _awaited(self) -> Iterable[_Last]:
        return (last for last in self._last.values() if last.group.source not in self._ended)

    def _close_gap(self, last: _Last, time_ns: int, pace_ns: int) -> list[_Missing]:
        period_ns = last.group.arrival_period_ns
        waited_ns = time_ns - last.time_ns
        overdue = last.overdue(time_ns)
        if last.first_pace_ns is not None:
            lost = last.lost_before(pace_ns)
        else:
            lost = round(waited_ns / period_ns) - 1 if overdue else 0
        catching_up = waited_ns < period_ns / 2
        surplus = last.surplus if catching_up else 0
        count = max(overdue, last.found, lost - surplus)
        last.surplus = surplus + count - lost
        missing = self._on_ticks(last, overdue)
        # The rest are spread up to this sample's arrival, which in a burst is sooner than their ticks.
        since_ns = last.time_ns + last.found * period_ns
        return missing + self._spread(last, count, since_ns, (time_ns - since_ns) / (count - last.found + 1))

    def _on_ticks(self, last: _Last, count: int) -> list[_Missing]:
        period_ns = last.group.arrival_period_ns
        return self._spread(last, count, last.time_ns + last.found * period_ns, period_ns)

    def _spread(self, last: _Last, count: int, since_ns: int, step_ns: float) -> list[_Missing]:
        """Give out the missing samples up to the `count`th, one for each step after `since_ns`."""
        new = count - last.found
        if new <= 0:
            return []
        period_ns = last.group.period_ns
        heard_ns = -period_ns if last.first_pace_ns is None else last.pace_ns - last.first_pace_ns
        stride = math.ceil(new / MOST_ROWS)
        missing = []
        for done in range(0, new, stride):
            samples = min(stride, new - done)
            time_ns = since_ns + round((done + 1) * step_ns)
            elapsed_ns = heard_ns + (last.found + done + samples) * period_ns
            self._update_truth(last, time_ns)
            missing.append(_Missing(last.stream, time_ns, last.truth, last.onset_ns, samples, elapsed_ns, heard_ns))
        last.found = count
        return missing

    def _update_truth(self, last: _Last, time_ns: int) -> None:
        """The last label holds, unless another is known to have begun since. A replay learns that from the note."""
        name = last.group.streams[last.stream]
        never_heard = last.first_pace_ns is None
        lookups = self._truths
        if never_heard or last.truth != ABSENT:  # an unlabelled stream must not have events in its gaps alone
            lookups = [*lookups, self._commanded]
        answers = (lookup(last.group, name, time_ns) for lookup in lookups)
        label, onset_ns = next(filter(None, answers), (last.truth, 0))
        if label != last.truth and (onset_ns > last.time_ns or never_heard):
            last.truth, last.onset_ns = label, max(onset_ns, last.time_ns)
            self._note(Note(time_ns, "truth", name, label, delay_s=(time_ns - last.onset_ns) / 1e9))


def _as_gaps(group: Group, missing: list[_Missing]) -> Gaps:
    stream, time_ns, truth, *numbers = zip(*missing, strict=True)
    return Gaps(group, np.array(stream), np.array(time_ns), np.array(truth, object), *np.array(numbers, np.int64))
