"""One run: its pipeline, its journal and its summary. The clocks that drive it are in `playing`."""

import platform
import re
import secrets
import time
from collections import deque
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.attack_injector.proxies.proxy import Proxy
from gridbench.bench.pipeline.extremes import Extremes
from gridbench.bench.pipeline.pipeline import Pipeline
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.bench.running.health import Latency, SourceHealth
from gridbench.bench.running.plan import Plan
from gridbench.bench.running.review import Review
from gridbench.clock import NEVER_NS, SECOND_NS, Clock, iso, to_ns
from gridbench.errors import ServiceFailed
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.intake import Intake
from gridbench.ledger import Ledger
from gridbench.store.journal import Journal
from gridbench.store.tasks import Upkeep
from gridbench.streams import Floats, Group, Note, Verdicts

COMMIT_EVERY_S, RETRY_COMMIT_S = 0.15, 1.0
LULL_S, WAIT_FOR_LULL_S = 0.03, 0.1  # sensors send in bursts, and a commit between them delays no verdict
STATUS_EVERY_NS = SECOND_NS // 5
SILENCE_EVERY_NS = SECOND_NS // 10
RECENT_NOTES = 60
OVERLOADED_MS = 1000
RECORDED_VERSIONS = ("gridbench", "numpy", "torch", "pymodbus", "pyserial", "paho-mqtt")

ENDED = "ended"  # the outcome of the note that a recording is over

Summary = dict[str, Any]


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in RECORDED_VERSIONS}


class Run:
    def __init__(self, plan: Plan, clock: Clock, origin_ns: int, inbox: Inbox | None = None) -> None:
        self.plan, self.clock, self.origin_ns, self._inbox = plan, clock, origin_ns, inbox
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
        self.id = f"{stamp}-{re.sub(r'[^A-Za-z0-9_-]+', '-', plan.name)[:40]}-{secrets.token_hex(2)}"
        self.ledger = Ledger()
        self.journal = Journal(plan.out or Path("runs", self.id), self._manifest(), self.ledger, plan.retention)
        self.journal.keep_settings(plan.bench if plan.mode != "replay" else None, plan.drill.written())
        self.notes: deque[Note] = deque(maxlen=RECENT_NOTES)
        self._remarked: dict[tuple[str, str, str], Note] = {}  # the first of each kind, detector and subject
        self._ended_ns: dict[str, int] = {}
        self.end_ns = origin_ns + to_ns(plan.duration_s) if plan.duration_s else NEVER_NS
        self.intake = Intake(inbox, self.ledger, self.note) if inbox is not None else None
        self.timeline = Timeline(plan.drill, plan.stage, origin_ns, self.note, plan.loop)
        self.pipeline = Pipeline(plan.stage, self.timeline, self.note)
        self.pipeline.outputs.append(self.journal.add)
        if self.intake:
            self.pipeline.gaps.truths.append(self.intake.marked)
        self._silence_due_ns = 0
        self._extremes = Extremes(
            [(measure.channel, measure.phase) for measure in plan.asked if measure.channel], self.timeline
        )
        self.pipeline.outputs.append(self._extremes.follow)
        self.overruns: Callable[[], dict[str, int]] = dict
        self.calls: deque[Callable[[], None]] = deque()  # work that other threads want done in the pipeline's
        self._proxies: list[Proxy] = []
        self._latency = Latency()
        if plan.mode == "live":
            self.pipeline.latency_ms = self._time_verdicts
        sources = list(plan.bench["sources"])
        self._source_health = SourceHealth(sources, self.ledger, self.intake, origin_ns)
        self.health: dict[str, Any] = {"bench": {}, "sources": self._source_health.read(origin_ns)}
        self._health_due_ns, self._commit_due_s, self._busy_s = origin_ns + SECOND_NS, 0.0, 0.0
        self._upkeep = Upkeep(self.journal.folder, plan.influxdb, plan.retention, plan.mode == "live", clock.now_ns)
        # The present moment, for people who watch. It is replaced whole, so any thread may read it.
        self.status = self._status(origin_ns)
        self._status_due_ns = 0

    def note(self, note: Note) -> None:
        self.journal.note(note)
        self.notes.append(note)
        if note.kind in ("failure", "learning"):
            self._remarked.setdefault((note.kind, note.detector, note.subject), note)

    def expect_streams(self, groups: list[Group]) -> None:
        named = set(self.plan.named_streams)
        for group in groups:
            for stream in group.streams:
                if stream in named:
                    self.pipeline.gaps.expect(group, stream, self.origin_ns)

    def recording_ended(self, source: str, time_ns: int) -> None:
        if source not in self._ended_ns:
            self._ended_ns[source] = time_ns
            self.pipeline.gaps.end(source)
            self.note(Note(time_ns, "link", source, "its recording has ended", outcome=ENDED))

    def attach(self, source: str, proxy: Proxy) -> None:
        assert self.intake is not None
        self.intake.taps.setdefault(source, []).append(proxy.tap)
        self.pipeline.outputs.insert(0, proxy.follow)
        self._proxies.append(proxy)

    def drain(self) -> None:
        """Take one batch from the inbox through the pipeline."""
        assert self.intake is not None
        for block in self.intake.drain():
            self.pipeline.process(block)
            self._busy_s = time.monotonic()
        for proxy in self._proxies:
            proxy.flush()

    def tick(self) -> None:
        """Housekeeping between blocks."""
        while self.calls:
            self.calls.popleft()()
        now_ns = self.clock.now_ns()
        self.timeline.settle(now_ns)
        if now_ns >= self._silence_due_ns:
            processed_ns = now_ns if self._inbox is None else self._inbox.taken_until_ns()
            self.pipeline.score_silence(min(processed_ns, self.end_ns))
            self._silence_due_ns = now_ns + SILENCE_EVERY_NS
        if now_ns >= self._health_due_ns:
            self._record_health(now_ns)
        if self.plan.mode == "live" and now_ns >= self._status_due_ns:
            self.status = self._status(now_ns)
            self._status_due_ns = now_ns + STATUS_EVERY_NS
        self.commit_if_due()

    def commit_if_due(self) -> None:
        """A live run goes on judging while the disk is full, and the journal holds its rows back."""
        receipts = self.intake.receipts if self.intake else []
        failing = self.journal.error
        due_s = min(max(self._commit_due_s, self._busy_s + LULL_S), self._commit_due_s + WAIT_FOR_LULL_S)
        if time.monotonic() < due_s and (failing or not any(receipt.urgent for receipt in receipts)):
            return
        try:
            self.journal.commit(self._state)
        except ServiceFailed as error:
            if self.plan.mode != "live":
                raise
            if not failing:
                self.note(Note(self.clock.now_ns(), "failure", "the journal", str(error).rpartition(";")[0]))
        else:
            while receipts:
                receipts.pop(0).stored()
        self._commit_due_s = time.monotonic() + (RETRY_COMMIT_S if self.journal.error else COMMIT_EVERY_S)

    def _status(self, now_ns: int) -> dict[str, Any]:
        return self.health | {
            "elapsed_s": max(0, now_ns - self.origin_ns) / SECOND_NS,
            "duration_s": self.plan.duration_s,
            "detectors": self.pipeline.scoreboard.rolling(now_ns),
            "attacks": {span.part.name: span.part.step.describe() for span in self.timeline.attacks_at(now_ns)},
            "notes": [vars(note) | {"at_s": (note.time_ns - self.origin_ns) / SECOND_NS} for note in self.notes],
            "influxdb": self._upkeep.influxdb(),
            "troubles": self._troubles(),
        }

    def _troubles(self) -> list[str]:
        """What a watcher must not overlook."""
        bench = self.health["bench"]
        troubles = [self.journal.error] if self.journal.error else []
        if bench.get("latency_p50_ms", 0) > OVERLOADED_MS:
            troubles.append(f"Overloaded: verdicts come {bench['latency_p50_ms'] / 1000:.1f} s late")
        if unsent := bench.get("discarded_unsent"):
            troubles.append(f"Retention has deleted {unsent:,} rows that InfluxDB never received")
        return troubles

    def finish(self, end_ns: int, interrupted: bool) -> Summary:
        self.timeline.settle(end_ns, closing=True)
        self.pipeline.score_silence(end_ns, closing=True)
        self.pipeline.scoreboard.close()
        self._record_health(end_ns)
        self.journal.commit(self._state)
        summary: Summary = {"run": str(self.journal.folder), "passed": True, "name": self.plan.name}
        summary |= self._state(end_ns) | self.pipeline.scoreboard.part_scores() | {"interrupted": interrupted}
        summary["extremes"] = self._extremes.summary()
        summary["expectations"] = [expectation.judge(summary) for expectation in self.plan.drill.settings.expect]
        summary["dead_sources"] = self._dead_sources(end_ns, interrupted)
        review = self._review(summary, end_ns)
        summary["problems"] = [problem._asdict() for problem in review.problems()]
        summary["passed"] = review.passed()
        summary["remarks"] = [*self._remarks(), *review.remarks()]
        if self.plan.inherited.transfers:
            summary["transfer"] = self.plan.inherited.transfers
        if self.plan.mode == "live":
            summary |= {"latency_ms": self._latency.summary(), "overruns": self.overruns()}
        brief = {key: summary[key] for key in ("name", "mode", "passed", "duration_s", "detectors")}
        self.journal.add_document("summary", self.origin_ns, brief)
        self.journal.commit(lambda: self._state(end_ns))
        self.journal.close(summary)
        return summary | self._upkeep.finish()

    def _dead_sources(self, end_ns: int, interrupted: bool) -> dict[str, str]:
        if self.plan.mode == "replay":
            return self.plan.inherited.summary.get("dead_sources", {})
        if interrupted and end_ns - self.origin_ns <= 2 * SECOND_NS:  # they had no time to connect
            return {}
        return {
            source: health["error"] or "no valid frame came"
            for source, health in self.health["sources"].items()
            if not health["streams"]
        }

    def _review(self, summary: Summary, end_ns: int) -> Review:
        outages = {name: found.longest for name, found in self.pipeline.outages.items() if found.longest}
        failures = {note.detector: note.text for note in reversed(self._remarked.values()) if note.kind == "failure"}
        return Review(self.plan, summary, self.timeline, end_ns, outages, self._ended_ns, failures)

    def _remarks(self) -> list[str]:
        """What a reader of the figures must know."""
        noted = [f"{note.detector or 'the bench'} on {note.subject}: {note.text}" for note in self._remarked.values()]
        return [*(self.plan.replayed["remarks"] if self.plan.replayed else ()), *noted]

    def abandon(self) -> None:
        """After a failure: keep what can be kept. The run stays readable, marked unfinished."""
        try:
            self.journal.commit(self._state)
        finally:
            self.journal.close(None)
            self._upkeep.finish()

    def _state(self, now_ns: int | None = None) -> Summary:
        duration_s = round(max(0, (now_ns or self.clock.now_ns()) - self.origin_ns) / SECOND_NS, 3)
        about = {"mode": self.plan.mode, "seed": self.plan.drill.settings.seed, "duration_s": duration_s}
        return about | self.ledger.summary() | {"detectors": self.pipeline.scoreboard.run_scores()}

    def _record_health(self, now_ns: int) -> None:
        bench: dict[str, float] = {
            "waiting": len(self._inbox) if self._inbox is not None else 0,
            "overruns": sum(self.overruns().values()),
        }
        bench |= self._upkeep.health() | self._latency.take_recent()
        self.health = {"bench": bench, "sources": self._source_health.read(now_ns)}
        self.journal.add_document("health", now_ns, self.health)
        self._health_due_ns = now_ns + SECOND_NS

    def _time_verdicts(self, verdicts: Verdicts) -> Floats:
        waited_ns = np.maximum(self.clock.now_ns() - verdicts.time_ns, 0)
        if verdicts.ticks.any():
            self._latency.add(waited_ns[verdicts.ticks > 0])
        waited_ms = waited_ns / 1e6
        return np.where(waited_ms < 100, waited_ms.round(1), waited_ms.round())

    def _manifest(self) -> dict[str, Any]:
        plan = self.plan
        return {
            "id": self.id,
            "name": plan.name,
            "mode": plan.mode,
            "started": iso(self.origin_ns),
            "origin_ns": self.origin_ns,
            "seed": plan.drill.settings.seed,
            "versions": _versions(),
            "bench": plan.bench,
            "bench_id": plan.bench_id,
            "forwarded_to": plan.influxdb.key if plan.influxdb else None,
            "duration_s": plan.duration_s,
            "loop": plan.loop,
            "named_streams": plan.named_streams,
            "monitors": [name for name, watch in plan.stage.watches.items() if watch.detector.is_monitor],
            "replayed": plan.replayed,
            "drill": plan.drill.written(),
            "models": {
                name: {"model": w.model, "sha256": w.detector.sha256, "classes": w.detector.card.classes}
                for name, w in plan.stage.watches.items()
            },
        }
