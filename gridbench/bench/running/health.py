"""How the bench itself is doing: rates, gaps, rejects and latency."""

from collections import Counter

import numpy as np

from gridbench.bench.pipeline.pipeline import Timing
from gridbench.bench.running.event_log import LogEntry
from gridbench.core.arrays import Floats
from gridbench.core.clock import SECOND_NS, Clock
from gridbench.core.ledger import Ledger
from gridbench.core.losses import LossTracker
from gridbench.core.records import JsonRecord
from gridbench.detecting.verdicts import Verdicts
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.intake import Intake
from gridbench.scoring.summary import Latencies, RollingScores
from gridbench.scoring.tallies import percentiles
from gridbench.store.health import Backlog, Health, SourceHealth

CONNECT_WITHIN_NS = 2 * SECOND_NS  # a source that has given nothing for longer counts as silent
SILENT_NAMED = 10


class GuestStatus(JsonRecord):
    """The shadow, or the drill that is visiting."""

    title: str
    is_armed: bool
    attacks: list[str]  # those under way, each in words


class Status(Health):
    """The present moment of a live run, for people who watch."""

    elapsed_s: float
    duration_s: float | None
    detectors: dict[str, RollingScores]
    attacks: dict[str, str]  # those under way, each in words
    guest: GuestStatus | None = None
    alarms: list[str]  # the real ones that are under way, in words
    log: list[LogEntry]
    influxdb: Backlog | None
    troubles: list[str]  # what a watcher must not overlook
    out_of_range: list[str]  # the detectors whose true readings have left the range of their training


class LatencyMeter(Timing):
    """From a frame's arrival to its verdict."""

    def __init__(self, clock: Clock, inbox: Inbox | None) -> None:
        self._clock, self._inbox = clock, inbox
        self._all_ms: Counter[float] = Counter()
        self._recent_ms: list[Floats] = []

    def latency_ms(self, verdicts: Verdicts) -> Floats:
        waited_ms = np.maximum(self._clock.now_ns() - verdicts.time_ns, 0) / 1e6
        waited_ms = np.where(waited_ms < 100, waited_ms.round(1), waited_ms.round())
        self._recent_ms.append(waited_ms[verdicts.available])
        return np.where(verdicts.available, waited_ms, np.nan)

    def wake(self) -> None:
        if self._inbox is not None:
            self._inbox.wake()

    def take_recent(self) -> tuple[float, float] | None:
        """The median and the 99th percentile since the last call."""
        waited_ms = np.concatenate([[], *self._recent_ms])
        self._recent_ms = []
        if not len(waited_ms):
            return None
        self._all_ms.update(waited_ms.tolist())
        median, high = np.percentile(waited_ms, [50, 99]).round(2).tolist()
        return median, high

    def summary(self) -> Latencies | None:
        self.take_recent()
        return percentiles(self._all_ms) if self._all_ms else None


class SourceMeter:
    def __init__(self, sources: list[str], ledger: Ledger, intake: Intake | None, origin_ns: int) -> None:
        self._sources, self._ledger, self._intake = sources, ledger, intake
        self._origin_ns = self._last_ns = origin_ns
        self._last_received: Counter[str] = Counter()

    def read(self, now_ns: int) -> dict[str, SourceHealth]:
        """Each source's totals, and its rate since the last reading."""
        names: dict[str, list[str]] = {source: [] for source in self._sources}
        for name in self._ledger.streams:
            names[self._source_of(name)].append(name)
        health = {source: self._health_of(source, own, now_ns) for source, own in names.items()}
        self._last_ns = now_ns
        return health

    def _source_of(self, name: str) -> str:
        if tracker := self._tracker_of(name):
            return tracker.group.source
        return max((source for source in self._sources if name.startswith(source)), key=len)

    def _tracker_of(self, name: str) -> LossTracker | None:
        if self._intake is None:
            return None
        return self._intake.streams.get(name) or self._intake.awaited.unheard.get(name)

    def _health_of(self, source: str, names: list[str], now_ns: int) -> SourceHealth:
        accounts = [self._ledger.streams[name] for name in names]
        trackers = {name: tracker for name in names if (tracker := self._tracker_of(name))}
        streams = sum(account.received > account.rejected.total() for account in accounts)
        silent_streams = [name for name, tracker in trackers.items() if tracker.overdue(now_ns)]
        silent = len(silent_streams)
        if not trackers and not streams and now_ns - self._origin_ns > CONNECT_WITHIN_NS:
            silent = 1
        received = sum(account.received for account in accounts)
        rate_hz = (received - self._last_received[source]) * SECOND_NS / max(now_ns - self._last_ns, 1)
        self._last_received[source] = received
        health = SourceHealth(
            streams=streams,
            silent=silent,
            received=received,
            missed=sum(account.missed for account in accounts),
            rejected=sum((account.rejected for account in accounts if account.rejected), Counter[str]()),
            rate_hz=round(rate_hz, 2),
            link_failures=self._ledger.links.get(source, Counter()).total(),
            error=self._intake.link_errors.get(source) if self._intake else None,
        )
        if silent_streams:
            health.silent_streams = silent_streams[:SILENT_NAMED]
        return health
