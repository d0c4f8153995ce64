"""The streams that a bench file expects of a source. Each is due from the start, whether or not it ever sends."""

from gridbench.core.ledger import Ledger
from gridbench.core.losses import LossTracker
from gridbench.core.streams import Group
from gridbench.ingest.inbox import Reading


class AwaitedStreams:
    """Counts what each expected stream owes, until its first frame."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.unheard: dict[str, LossTracker] = {}

    def expect(self, group: Group, stream: str, origin_ns: int) -> None:
        self.unheard[stream] = LossTracker(group, origin_ns - group.arrival_period_ns)
        self._ledger.streams[stream].missed = 0

    def count(self, now_ns: int, closing: bool = False) -> None:
        """Enter in the ledger what is owed by now. All that arrived before then must have been taken in."""
        for stream, owed in self.unheard.items():
            if not owed.group.provisional:
                self._ledger.streams[stream].missed = owed.lost_at_the_end(now_ns) if closing else owed.overdue(now_ns)

    def hear(self, first: Reading, arrival_ns: int) -> None:
        """Take note of any stream's first frame. That of a concentrator also tells the rate of those that it lacks."""
        for other in self.unheard.values():
            if other.group.provisional and other.group.source == first.group.source:
                other.group = first.group
        if owed := self.unheard.pop(first.stream, None):
            periods = round((arrival_ns - owed.time_ns) / first.group.arrival_period_ns)
            is_lost = owed.overdue(arrival_ns) and not first.was_queued  # the rest of a broker's queue is on its way
            self._ledger.streams[first.stream].missed = periods - 1 if is_lost else 0
