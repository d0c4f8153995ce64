"""The folder of a visiting drill: the stretch of the bench's run in which it was played, and its own summary."""

import time
from contextlib import suppress
from pathlib import Path

from gridbench.bench.files.guest_drills import GuestDrill
from gridbench.bench.pipeline.action_log import FIRINGS
from gridbench.bench.pipeline.actions import Actions
from gridbench.bench.pipeline.extremes import Extremes
from gridbench.bench.pipeline.scorer import TaskScorer
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.bench.running.event_log import EventLog
from gridbench.bench.running.guests.guest import Host
from gridbench.bench.running.health import SourceMeter
from gridbench.bench.running.plan import Plan
from gridbench.bench.running.summarising import REMARKED, Ending, Summariser
from gridbench.core.blocks import Block
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import ServiceFailed
from gridbench.core.ledger import Ledger
from gridbench.core.notes import Note
from gridbench.detecting.verdicts import Verdicts
from gridbench.scoring.summary import Problem, RunState
from gridbench.store.journal import Journal

COMMIT_EVERY_S = 1.0
MADE_ANEW = ("attack", "command", "scenario", "event", "alarm", "drill", "shadow")  # the bench's notes that it leaves


class VisitRecord:
    def __init__(
        self, host: Host, given: GuestDrill, timeline: Timeline, run_id: str, folder: Path, is_armed: bool
    ) -> None:
        """It has no bench's name and is sent to no InfluxDB, since the bench's own run holds the same time."""
        self._host, self._timeline = host, timeline
        drill, equipment = given
        self._plan = plan = Plan("live", equipment, drill, host.plan.bench, drill.name, drill.settings.duration_s)
        plan.visited_run, plan.is_unarmed = host.id, not is_armed
        self._ledger, self._host_ledger_before = Ledger(), host.ledger.stream_counts()
        self._link_failures_before = host.ledger.link_failures()
        self._journal = Journal(folder, plan.manifest(run_id, timeline.origin_ns), self._ledger)
        self._journal.keep_settings(plan.bench, drill.written())
        self._extremes = Extremes([(one.channel, one.phase) for one in plan.asked if one.channel], timeline)
        self._actions = Actions(equipment, timeline, self.note, outside=None, recorded={})
        self._remarked: dict[tuple[str, ...], Note] = {}
        self._commit_due_s = 0.0
        self.log = EventLog(timeline.origin_ns)

    def note(self, note: Note) -> None:
        self._journal.note(note)
        self.log.add(note)
        if note.kind in REMARKED:
            self._remarked.setdefault((note.kind, note.detector, note.subject, note.outcome), note)

    def hear(self, note: Note) -> None:
        """Take a note of the bench's. Its actions are the bench's too, and are only counted here."""
        if note.kind == "action" and note.outcome in FIRINGS:
            self._actions.log.count(note, self._timeline.names_at(note.time_ns))
        if note.kind not in MADE_ANEW:
            self.note(note)

    def add(self, rows: Block | Verdicts) -> None:
        if isinstance(rows, Block):
            for stream in rows.stream_names():
                self._ledger.streams[stream].received += 1
        self._journal.add(rows)
        self._extremes.follow(rows)

    def commit_if_due(self, now_ns: int, scorer: TaskScorer) -> None:
        if time.monotonic() >= self._commit_due_s:
            self._commit_due_s = time.monotonic() + COMMIT_EVERY_S
            with suppress(ServiceFailed):  # the journal holds its rows back for the next commit
                self._journal.commit(lambda: self._state(now_ns, scorer).as_json())

    def finish(self, end_ns: int, scorer: TaskScorer, problems: list[Problem], remarks: list[str]) -> None:
        """`problems` and `remarks` are those that only a visit can have."""
        host, plan = self._host, self._plan
        scorer.scoreboard.close()
        self._copy_losses()
        try:
            self._journal.commit(lambda: self._state(end_ns, scorer).as_json())
            sources = SourceMeter(list(plan.bench["sources"]), self._ledger, host.intake, self._timeline.origin_ns)
            is_interrupted = any(problem.kind == "interrupted" for problem in problems)
            ending = Ending(end_ns, is_interrupted, sources.read(end_ns), {}, (), None)
            parts = scorer, host.pipeline.is_read, self._actions, self._extremes
            summariser = Summariser(plan, self._timeline, *parts, host.links, self._remarked)
            summary = summariser.summary(self._journal.folder, self._state(end_ns, scorer), ending)
            summary.played_on, summary.armed = str(host.folder), not plan.is_unarmed
            summary.problems = [*problems, *(one for one in summary.problems or () if one.kind != "interrupted")]
            summary.passed = False if summary.problems else summary.passed
            summary.remarks = [*summary.remarks, *remarks]
            self._journal.add_document("summary", self._timeline.origin_ns, summary.in_brief())
            self._journal.commit(lambda: self._state(end_ns, scorer).as_json())
            self._journal.close(summary.as_json())
        finally:
            self._journal.close(None)

    def _copy_losses(self) -> None:
        """Count what the bench has missed and rejected since the drill began."""
        for name, account in self._host.ledger.streams.items():
            before = self._host_ledger_before.get(name)
            rejected = account.rejected.copy()
            rejected.subtract(before.rejected if before else {})
            own = self._ledger.streams[name]
            own.missed = max(0, account.missed - (before.missed if before else 0))
            own.rejected += rejected
            own.received += rejected.total()
        for source, failures in self._host.ledger.links.items():
            since = failures.copy()
            since.subtract(self._link_failures_before.get(source, {}))
            if since.total():
                self._ledger.links[source] = +since

    def _state(self, now_ns: int, scorer: TaskScorer) -> RunState:
        return RunState(
            mode="live",
            seed=self._plan.drill.settings.seed,
            duration_s=round(max(0, now_ns - self._timeline.origin_ns) / SECOND_NS, 3),
            streams=self._ledger.stream_counts(),
            links=self._ledger.link_failures(),
            detectors=scorer.scoreboard.run_scores(),
        )
