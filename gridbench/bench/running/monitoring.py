"""Reads the health and the status of a run from its parts, while it goes on."""

from collections.abc import Mapping
from dataclasses import dataclass

from gridbench.bench.pipeline.actions import Actions
from gridbench.bench.pipeline.pipeline import Pipeline
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.bench.running.event_log import EventLog
from gridbench.bench.running.health import LatencyMeter, SourceMeter, Status
from gridbench.bench.running.plan import Plan
from gridbench.core.clock import SECOND_NS
from gridbench.core.labels import with_label
from gridbench.core.words import counted
from gridbench.ingest.inbox import Inbox
from gridbench.links.link import Link
from gridbench.store.health import BenchHealth, Discarded, Health
from gridbench.store.journal import Journal
from gridbench.store.tasks import StorageTasks

OVERLOADED_MS = 1000
ALARMS_NAMED = 4


@dataclass
class RunMonitor:
    plan: Plan
    timeline: Timeline
    pipeline: Pipeline
    actions: Actions
    links: Mapping[str, Link]
    inbox: Inbox | None
    journal: Journal
    storage: StorageTasks
    log: EventLog
    latency: LatencyMeter
    sources: SourceMeter

    def overruns(self) -> dict[str, int]:
        return {name: link.device.overruns for name, link in self.links.items() if link.device}

    def health(self, now_ns: int) -> Health:
        backlog, discarded = self.storage.backlog(), self.storage.discarded() or Discarded()
        bench = BenchHealth(
            waiting=0 if self.inbox is None else len(self.inbox),
            overruns=sum(self.overruns().values()),
            backlog=backlog.backlog if backlog else 0,
            discarded=discarded.rows,
            discarded_unsent=discarded.unsent_rows,
            over_quota_bytes=self.storage.excess_bytes,
        )
        if recent_ms := self.latency.take_recent():
            bench.latency_p50_ms, bench.latency_p99_ms = recent_ms
        return Health(bench=bench, sources=self.sources.read(now_ns))

    def status(self, now_ns: int, health: Health) -> Status:
        out_of_range = self.pipeline.out_of_range()
        return Status(
            **dict(health),
            elapsed_s=max(0, now_ns - self.timeline.origin_ns) / SECOND_NS,
            duration_s=self.plan.duration_s,
            detectors=self.pipeline.scoreboard.rolling(now_ns),
            attacks={one.entry.name: one.entry.title for one in self.timeline.attacks_at(now_ns)},
            alarms=self._alarms(),
            log=self.log.entries(),
            influxdb=self.storage.backlog(),
            troubles=[*self._troubles(now_ns, health.bench), *out_of_range.values()],
            out_of_range=list(out_of_range),
        )

    def _alarms(self) -> list[str]:
        notes = self.pipeline.scoreboard.open_alarms()
        alarms = [with_label(f"{note.detector} on {note.subject}", note.text) for note in notes[:ALARMS_NAMED]]
        return [*alarms, f"{len(notes) - len(alarms):,} more"] if len(notes) > len(alarms) else alarms

    def _troubles(self, now_ns: int, bench: BenchHealth) -> list[str]:
        troubles = [error for error in (self.journal.error, self.storage.error) if error]
        troubles += [*self.pipeline.troubles(), *self.timeline.troubles(), *self.actions.log.troubles(now_ns)]
        if bench.latency_p50_ms and bench.latency_p50_ms > OVERLOADED_MS:
            troubles.append(f"Overloaded: verdicts come {bench.latency_p50_ms / 1000:.1f} s late")
        if bench.discarded_unsent:
            troubles.append(
                f"Retention has deleted {counted(bench.discarded_unsent, 'row')} that InfluxDB never received"
            )
        return troubles + self.storage.over_quota()
