"""The cleaning stage: readings in, blocks out, and every frame accounted for in the ledger."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from gridbench.core.blocks import OUT_OF_ORDER, Block, Rows
from gridbench.core.clock import SECOND_NS, to_ns
from gridbench.core.labels import as_label
from gridbench.core.ledger import Account, Ledger
from gridbench.core.losses import LossTracker
from gridbench.core.notes import Note
from gridbench.core.streams import MAX_STREAMS, Group
from gridbench.ingest.expected import AwaitedStreams
from gridbench.ingest.freshness import Freshness
from gridbench.ingest.inbox import (
    DUPLICATE,
    NOT_TOPICAL,
    UNDER_TEST,
    Inbox,
    LinkChange,
    Mark,
    Overflow,
    Reading,
    Receipt,
    Rejected,
)
from gridbench.ingest.marks import Marks

BATCH_ITEMS = 5000
REMEMBERED_FRAMES = 64  # how far back a redelivered frame is recognised
JUMP_NS = 5 * SECOND_NS  # a device clock that gains this much on the bench's has jumped
TIE_BREAK_NS = 1000  # frames that arrive together still get distinct bench times

# Is given every item of a source in order, with its bench time if it was accepted.
FrameListener = Callable[[Reading | Rejected, int | None], None]


@dataclass(slots=True, kw_only=True)
class StreamState(LossTracker):
    """What the intake remembers of one stream."""

    index: int
    account: Account
    usual_step_ns: int  # up to which no sample is missing
    freshness: Freshness | None  # where an action depends on it
    device_ns: int = 0
    recent: deque[int] = field(default_factory=lambda: deque(maxlen=REMEMBERED_FRAMES))
    owed_ns: deque[int] = field(default_factory=lambda: deque(maxlen=REMEMBERED_FRAMES))  # the missed frames' stamps

    def take_overtaken(self, device_ns: int) -> bool:
        """Whether this is a frame that was counted as missed when a later one came first. It then no longer is."""
        for owed_ns in self.owed_ns:
            if abs(device_ns - owed_ns) < self.group.period_ns / 2:
                self.owed_ns.remove(owed_ns)
                self.account.missed -= 1
                return True
        return False


class Intake:
    def __init__(
        self,
        inbox: Inbox,
        ledger: Ledger,
        note: Callable[[Note], None],
        listeners: Mapping[str, Sequence[FrameListener]] | None = None,
        acting_sources: Collection[str] = (),
    ) -> None:
        """`listeners` are by source. The readings of `acting_sources` can set off actions, and so must be fresh."""
        self._acting_sources = acting_sources
        self._inbox, self._ledger, self._note = inbox, ledger, note
        self.streams: dict[str, StreamState] = {}
        self.link_errors: dict[str, str] = {}  # the sources that are down now, and why
        self._outages: dict[str, LinkChange] = {}
        self._listeners = {source: own for source, own in (listeners or {}).items() if own}
        self._overflow: dict[str, Overflow] = {}  # by stream, until the gap that it makes has been seen
        self.receipts: list[Receipt] = []  # for the next commit
        self.marks = Marks()
        self.awaited = AwaitedStreams(ledger)

    def take_over(self, earlier: "Intake", kept: Collection[str], origin_ns: int) -> None:
        """Go on with the marks from before a reload, and with what was known of the `kept` sources.

        A silent stream is left out, since the earlier run has counted what it missed.
        """
        self.marks, self.receipts = earlier.marks, earlier.receipts
        for name, stream in earlier.streams.items():
            if stream.group.source in kept and not stream.overdue(origin_ns):
                is_acting = stream.group.source in self._acting_sources
                freshness = (stream.freshness or Freshness(stream.group)) if is_acting else None
                self.streams[name] = replace(stream, account=self._ledger.streams[name], freshness=freshness)
                stream.owed_ns.clear()
        for source, outage in earlier._outages.items():
            if source.removesuffix(" proxy") in kept and source in earlier.link_errors:
                self._link_changed(outage, origin_ns)

    def drain(self, most_items: int = BATCH_ITEMS) -> list[Block]:
        """One block for each group that has new readings."""
        rows: defaultdict[Group, list[tuple[Any, ...]]] = defaultdict(list)
        items = self._inbox.take(most_items)
        self._count_overflow()
        for arrival_ns, item in items:
            if isinstance(item, Reading):
                if row := self._accept(item, arrival_ns):
                    rows[item.group].append(row)
                for listener in self._listeners.get(item.group.source, ()) if self._listeners else ():
                    listener(item, row[1] if row else None)
            elif isinstance(item, LinkChange):
                self._link_changed(item, arrival_ns)
            elif isinstance(item, Mark):
                self._mark(item, arrival_ns)
            elif isinstance(item, Receipt):
                self.receipts.append(item)
            else:
                if item.reason:
                    self._reject(item.source, item.reason)
                for listener in self._listeners.get(item.source, ()):
                    listener(item, None)
        return [self._block(group, group_rows) for group, group_rows in rows.items()]

    def finish(self, end_ns: int, ended: set[str]) -> None:
        """Count the frames that silent streams still owe, except from the sources that `ended` by design."""
        self.awaited.count(end_ns, closing=True)
        for name, stream in self.streams.items():
            if stream.group.source not in ended:
                stream.account.missed += max(0, stream.lost_at_the_end(end_ns) - self._dropped_of(name))

    def _count_overflow(self) -> None:
        for name, overflow in self._inbox.take_overflow().items():
            has_room = name in self._ledger.streams or len(self._ledger.streams) < MAX_STREAMS
            self._reject(name if has_room else overflow.source, "overload", overflow.count)
            if has_room:
                overflow.count += self._dropped_of(name)
                self._overflow[name] = overflow

    def _dropped_of(self, stream: str) -> int:
        """Frames that came and that the bench dropped. The gap that they leave is not the sensor's doing."""
        return self._overflow[stream].count if stream in self._overflow else 0

    def _reject(self, name: str, reason: str, count: int = 1) -> None:
        account = self._ledger.streams[name]
        account.received += count
        account.rejected[reason] += count

    def _link_changed(self, change: LinkChange, time_ns: int) -> None:
        if change.reason:
            self._ledger.links[change.source][change.reason] += 1
            self.link_errors[change.source] = change.detail
            self._outages[change.source] = change
        else:
            self.link_errors.pop(change.source, None)
        self._note(Note(time_ns, "link", change.source, change.detail, outcome=change.reason))

    def _mark(self, mark: Mark, time_ns: int) -> None:
        text = "marks taken back"
        if mark.label is not None:
            mark = mark._replace(label=as_label(mark.label))
            text = f"marked {mark.label or 'unknown'}"
        if self.marks.add(mark, time_ns):
            self._note(Note(time_ns, "mark", mark.target or "all", text))

    def _state_of(self, reading: Reading, arrival_ns: int) -> StreamState | None:
        if reading.stream not in self.streams and len(self.streams) >= MAX_STREAMS:
            return None
        self.awaited.hear(reading, arrival_ns)
        streams = reading.group.streams
        if reading.stream not in streams:
            streams.append(reading.stream)
        index = streams.index(reading.stream)
        account, usual_step_ns = self._ledger.streams[reading.stream], 3 * reading.group.period_ns // 2
        freshness = Freshness(reading.group) if reading.group.source in self._acting_sources else None
        stream = StreamState(
            reading.group, index=index, account=account, usual_step_ns=usual_step_ns, freshness=freshness
        )
        if earlier := self.streams.get(reading.stream):  # the device changed its channels
            stream.time_ns, stream.pace_ns, stream.device_ns = earlier.time_ns, earlier.pace_ns, earlier.device_ns
        self.streams[reading.stream] = stream
        return stream

    def _accept(self, reading: Reading, arrival_ns: int) -> tuple[Any, ...] | None:
        stream = self.streams.get(reading.stream)
        if stream is None or stream.group is not reading.group:
            stream = self._state_of(reading, arrival_ns)
        if stream is None:
            self._reject(reading.group.source, "too_many_streams")
            return None
        _, _, values, device_ns, label, label_age_s, flag, _, was_queued, invalid = reading
        time_ns = arrival_ns if arrival_ns > stream.time_ns + TIE_BREAK_NS else stream.time_ns + TIE_BREAK_NS
        if device_ns is None:
            device_ns = time_ns
        fingerprint = _fingerprint(device_ns, values)
        step_ns = device_ns - stream.device_ns
        if flag == DUPLICATE or (step_ns <= 0 and fingerprint in stream.recent):
            self._reject(reading.stream, DUPLICATE)
            return None
        stream.account.received += 1
        stream.recent.append(fingerprint)
        if 0 < step_ns <= stream.usual_step_ns and stream.time_ns and not self._overflow:
            pace_ns = stream.pace_ns = stream.pace_ns + step_ns
            stream.device_ns = device_ns
        elif step_ns < 0 and stream.take_overtaken(device_ns):
            # Windows are cut from samples in order of pace, so it is put just behind the frame that overtook it.
            pace_ns, flag = stream.pace_ns + 1, OUT_OF_ORDER
        else:
            overflow = self._overflow.get(reading.stream)
            pace_ns, jumped = (
                self._paced(stream, time_ns, device_ns, overflow) if stream.time_ns else (device_ns, False)
            )
            if overflow and arrival_ns > overflow.last_ns:
                del self._overflow[reading.stream]
            flag = flag or ("clock_jump" if jumped else "")
            stream.pace_ns, stream.device_ns = pace_ns, device_ns
        if flag:
            stream.account.flagged[flag] += 1
        stream.time_ns = time_ns
        onset_ns = time_ns - to_ns(label_age_s) if label_age_s else time_ns
        if self.marks:  # the newest mark on a stream outranks what the stream itself says
            label, onset_ns = self.marks.truth_at(reading.group, reading.stream, time_ns) or (label, onset_ns)
        is_stale = reading.flag in (UNDER_TEST, NOT_TOPICAL)
        if stream.freshness and flag != OUT_OF_ORDER:
            is_stale |= not stream.freshness.is_fresh(arrival_ns, reading.device_ns, was_queued)
        return stream.index, time_ns, onset_ns, pace_ns, device_ns, label, flag, values, is_stale, invalid

    @staticmethod
    def _paced(stream: StreamState, time_ns: int, device_ns: int, overflow: Overflow | None) -> tuple[int, bool]:
        """Follow the device's clock while it is believable, and the bench's across its jumps."""
        period_ns = stream.group.period_ns
        step_ns, waited_ns = device_ns - stream.device_ns, time_ns - stream.time_ns
        dropped = overflow.count if overflow else 0
        jumped = not 0 < step_ns <= waited_ns + dropped * period_ns + max(JUMP_NS, 3 * period_ns)
        by_arrival_ns = period_ns * max(1, round(waited_ns / stream.group.arrival_period_ns))
        if jumped:
            step_ns = by_arrival_ns
        elif step_ns == SECOND_NS and device_ns % SECOND_NS == 0 and not stream.group.has_gps:
            step_ns = min(step_ns, by_arrival_ns)  # a fast meter may stamp only whole seconds
        missed = stream.lost_before(stream.pace_ns + step_ns)
        if overflow:
            overflow.count = max(0, dropped - missed)
            missed = max(0, missed - dropped)
        stream.account.missed += missed
        if jumped:
            stream.owed_ns.clear()
        elif missed:
            stream.owed_ns.extend(device_ns - back * period_ns for back in range(min(missed, REMEMBERED_FRAMES), 0, -1))
        return stream.pace_ns + step_ns, jumped

    def _block(self, group: Group, rows: list[tuple[Any, ...]]) -> Block:
        *times, labels, flags, values, stale, invalid = zip(*rows, strict=True)
        stream, time_ns, onset_ns, pace_ns, device_ns = np.array(times, dtype=np.int64)
        clean = np.fromiter(chain.from_iterable(values), np.float64).reshape(len(rows), -1)
        truth = np.array(labels, object)
        flag = np.array(flags, object)
        block = Block.of_clean(Rows(group, stream, time_ns, truth, onset_ns), pace_ns, device_ns, clean, flag)
        block.stale[:] = stale
        for place, columns in enumerate(map(list, invalid)) if any(invalid) else ():
            block.held_back[place, columns] = clean[place, columns]
            block.clean[place, columns] = block.seen[place, columns] = math.nan
        impossible = group.impossible(block.clean)
        if np.count_nonzero(impossible):
            block.held_back[impossible] = clean[impossible]
            block.clean[impossible] = block.seen[impossible] = math.nan
            for row in np.flatnonzero(impossible.any(axis=1)):
                flag[row] = flag[row] if flag[row] in (OUT_OF_ORDER, UNDER_TEST) else "implausible"
                self._ledger.streams[group.streams[stream[row]]].flagged["implausible"] += 1
        return block


def _fingerprint(device_ns: int, values: tuple[float, ...]) -> int:
    """NaN is left out because it equals nothing, not even itself."""
    if math.isnan(sum(values)):
        values = tuple([value for value in values if value == value])
    return hash((device_ns, values))
