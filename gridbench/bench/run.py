"""One run: its pipeline, its journal and its summary. The clocks that drive it are in `playing`."""

import platform
import re
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from gridbench.attack_injector.proxy import Proxy
from gridbench.bench.drill_file import Drill
from gridbench.bench.expectations import Measure
from gridbench.bench.extremes import Extremes
from gridbench.bench.health import Latency, SourceHealth
from gridbench.bench.pipeline import Pipeline
from gridbench.bench.stage import Stage
from gridbench.bench.timeline import Timeline
from gridbench.bench.upkeep import Upkeep
from gridbench.clock import SECOND_NS, Clock, iso
from gridbench.errors import ServiceFailed
from gridbench.events import Step
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.intake import Intake
from gridbench.ledger import Ledger
from gridbench.store.destination import Destination
from gridbench.store.journal import Journal
from gridbench.store.retention import Retention
from gridbench.streams import Block, Note, Verdicts

COMMIT_EVERY_S, RETRY_COMMIT_S = 0.15, 1.0
LULL_S, WAIT_FOR_LULL_S = 0.03, 0.1  # sensors send in bursts, and a commit between them delays no verdict
STATUS_EVERY_NS = SECOND_NS // 5
RECENT_NOTES = 60
OVERLOADED_MS = 1000
RECORDED_VERSIONS = ("gridbench", "numpy", "torch", "pymodbus", "pyserial", "paho-mqtt")

Summary = dict[str, Any]


@dataclass
class Plan:
    """All that decides a run."""

    mode: Literal["live", "virtual", "replay"]
    stage: Stage
    drill: Drill
    bench: dict[str, Any]  # as written
    name: str
    duration_s: float | None
    influxdb: Destination | None = None
    retention: Retention | None = None
    bench_id: str | None = None
    out: Path | None = None
    loop: bool = False
    measures: Sequence[Measure] = ()  # wanted of the summary, besides what the drill expects
    replayed: dict[str, Any] | None = None  # what a replay was given
    stopping: threading.Event = field(default_factory=threading.Event)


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
        self._failures: dict[tuple[str, str], str] = {}
        self.intake = Intake(inbox, self.ledger, self.note) if inbox is not None else None
        self.timeline = Timeline(plan.drill, plan.stage, origin_ns, self.note, plan.loop)
        self.pipeline = Pipeline(plan.stage, self.timeline, self.note)
        self.pipeline.outputs.append(self.journal.add)
        wanted = (*plan.measures, *plan.drill.settings.expect)
        self._extremes = Extremes(
            [(measure.channel, measure.phase) for measure in wanted if measure.channel], self.timeline
        )
        self.pipeline.outputs.append(self._extremes.follow)
        self.overruns: Callable[[], dict[str, int]] = dict
        self.calls: deque[Callable[[], None]] = deque()  # work that other threads want done in the pipeline's
        self._proxies: list[Proxy] = []
        self._latency = Latency()
        if plan.mode == "live":
            self.pipeline.outputs.append(self._time_verdicts)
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
        if note.kind == "failure":
            self._failures.setdefault(
                (note.detector, note.subject), f"{note.detector or 'the bench'} on {note.subject}: {note.text}"
            )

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
        self.pipeline.scoreboard.close()
        self._record_health(end_ns)
        self.journal.commit(self._state)
        summary: Summary = {"run": str(self.journal.folder), "passed": True, "name": self.plan.name}
        summary |= self._state(end_ns) | self.pipeline.scoreboard.part_scores() | {"interrupted": interrupted}
        summary["extremes"] = self._extremes.summary()
        summary["expectations"] = [expectation.judge(summary) for expectation in self.plan.drill.settings.expect]
        heard = {source for source, health in self.health["sources"].items() if health["streams"]}
        waited = not interrupted or end_ns - self.origin_ns > 2 * SECOND_NS
        summary["dead_sources"] = {
            source: health["error"] or "no valid frame came"
            for source, health in self.health["sources"].items()
            if source not in heard and waited
        }
        # A drill that was cut short has not shown what it set out to.
        held = all(result["passed"] and not interrupted for result in summary["expectations"])
        summary["passed"] = held and not summary["dead_sources"]
        summary["remarks"] = self._remarks()
        if self.plan.mode == "live":
            summary |= {"latency_ms": self._latency.summary(), "overruns": self.overruns()}
        brief = {key: summary[key] for key in ("name", "mode", "passed", "duration_s", "detectors")}
        self.journal.add_document("summary", self.origin_ns, brief)
        self.journal.commit(lambda: self._state(end_ns))
        self.journal.close(summary)
        return summary | self._upkeep.finish()

    def _remarks(self) -> list[str]:
        """What a reader of the figures must know."""
        unmet = [
            f"The condition of {part.name} never began to hold, so that step did not happen."
            for part in self.timeline.parts
            if isinstance(part.step, Step) and part.step.when and not part.occurred
        ]
        return [*(self.plan.replayed["remarks"] if self.plan.replayed else ()), *self._failures.values(), *unmet]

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

    def _time_verdicts(self, rows: Block | Verdicts) -> None:
        if isinstance(rows, Verdicts):
            self._latency.add(self.clock.now_ns() - rows.time_ns)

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
            "replayed": plan.replayed,
            "drill": plan.drill.written(),
            "models": {
                name: {"model": w.model, "sha256": w.detector.sha256, "classes": w.detector.card.classes}
                for name, w in plan.stage.watches.items()
            },
        }
