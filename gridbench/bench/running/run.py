"""One run: it joins the intake, the pipeline and the journal. What drives it is in `live`, `virtual` and `replay`."""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gridbench.bench.pipeline.actions import Actions, Outside
from gridbench.bench.pipeline.consequences import ConsequenceMeter
from gridbench.bench.pipeline.extremes import Extremes
from gridbench.bench.pipeline.gaps import TruthLookup
from gridbench.bench.pipeline.pipeline import Pipeline, Timing
from gridbench.bench.pipeline.succession import Predecessor
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.bench.pipeline.timeouts import Timeouts
from gridbench.bench.pipeline.true_states import TrueStates
from gridbench.bench.running import device_notes
from gridbench.bench.running.control import ControlQueue
from gridbench.bench.running.device_watch import DeviceWatch
from gridbench.bench.running.event_log import EventLog
from gridbench.bench.running.guests.guest import Host
from gridbench.bench.running.guests.guests import Guests
from gridbench.bench.running.health import LatencyMeter, SourceMeter
from gridbench.bench.running.monitoring import RunMonitor
from gridbench.bench.running.plan import Plan, new_run_id
from gridbench.bench.running.raw_capture import RawCapture
from gridbench.bench.running.summarising import REMARKED, Ending, Summariser
from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS, SECOND_NS, Clock, to_ns
from gridbench.core.errors import ServiceFailed
from gridbench.core.history import MAX_RUN
from gridbench.core.ledger import Ledger, StreamCounts
from gridbench.core.notes import ENDED, Note
from gridbench.core.stopping import FORWARDING_UNTIL_S, Stop
from gridbench.core.streams import Group
from gridbench.detecting.external import DeviceState
from gridbench.detecting.verdicts import Verdicts
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.intake import FrameListener, Intake
from gridbench.links.labels import Labeller
from gridbench.links.link import Link
from gridbench.scoring.summary import RunState, Summary
from gridbench.store.health import BenchHealth, Forwarded, Health
from gridbench.store.journal import Journal
from gridbench.store.reader import StoredRun
from gridbench.store.stamps import ClockSteps
from gridbench.store.tasks import StorageTasks

COMMIT_EVERY_S, RETRY_COMMIT_S = 0.25, 1.0
LULL_S, WAIT_FOR_LULL_S = 0.03, 0.1  # sensors send in bursts, and a commit between them delays no verdict
STATUS_EVERY_NS = SECOND_NS // 5
SILENCE_EVERY_NS = SECOND_NS // 10
RECENT_NOTES = 60
FORWARDING_AT_A_RELOAD_S = 0.3  # the next run sends the rest

log = logging.getLogger(__name__)


class EarlierRun(NamedTuple):
    """What a run goes on from, after a reload."""

    intake: Intake
    actions: Actions
    kept: Collection[str]  # the sources and labellers that stayed connected
    predecessors: Mapping[str, Predecessor]


@dataclass
class RunInputs:
    """Where a run's samples come from, and what else is known of them."""

    groups: Sequence[Group]
    inbox: Inbox | None = None  # None where blocks go straight into the pipeline
    links: Mapping[str, Link] = field(default_factory=dict)
    truths: Sequence[TruthLookup] = ()  # for the time in which a stream is silent
    timing: Timing = field(default_factory=Timing)  # as it was recorded; a live run measures its own
    clock_steps: ClockSteps = field(default_factory=ClockSteps)
    keep_raw: Sequence[str] = ()  # sources
    watches: Sequence[DeviceWatch] = ()  # of the devices under test
    longest_run: int = MAX_RUN  # of the samples of one stream in a block
    earlier: EarlierRun | None = None


class Observer:
    """Watches a live run, as the terminal's view and the console do."""

    def follow(self, rows: Block | Verdicts) -> None:
        """Is given all that the pipeline makes, in the pipeline's own thread."""

    def watching(self, run: "Run") -> AbstractContextManager[object]:
        """Entered when the run begins, and left when it ends."""
        return nullcontext()

    def announce(self, text: str) -> None:
        """Is told what the bench is busy with before the run begins."""

    def concluded(self, summary: Summary, stop: Stop) -> None:
        """The run is over, and its report is written if it has one."""


class Run:
    def __init__(
        self, plan: Plan, clock: Clock, origin_ns: int, inputs: RunInputs, observers: Sequence[Observer] = ()
    ) -> None:
        self.plan, self.clock, self.origin_ns = plan, clock, origin_ns
        self.end_ns = origin_ns + to_ns(plan.duration_s) if plan.duration_s else NEVER_NS
        self._inbox, self._links = inputs.inbox, inputs.links
        self.id = plan.id or new_run_id(plan.name)
        self.next_plan: Plan | None = None  # once a reload is to end this run
        self._observers = observers
        self._hear: Callable[[Note], None] = lambda _note: None  # the guests, once they are there
        self.ledger = Ledger()
        folder = plan.folder_of(self.id)
        self.journal = Journal(folder, plan.manifest(self.id, origin_ns), self.ledger, plan.retention)
        self.journal.keep_settings(plan.bench_to_repeat(), plan.drill.written())
        self.notes: deque[Note] = deque(maxlen=RECENT_NOTES)
        self._log = EventLog(origin_ns)
        self._remarked: dict[tuple[str, ...], Note] = {}  # the first of each kind, detector, subject and outcome
        self._ended_ns: dict[str, int] = {}
        self._proxies = [proxy for link in inputs.links.values() for proxy in link.proxies]
        self._raw_files = {name: RawCapture(folder, inputs.links[name], clock, self.note) for name in inputs.keep_raw}
        self._latency = LatencyMeter(clock, inputs.inbox)
        self.control = ControlQueue(self._latency.wake)
        self._clock_steps = inputs.clock_steps
        self.journal.keep_clock_steps(inputs.clock_steps)
        self.labellers: list[Labeller] = []
        self.intake = None
        if inputs.inbox is not None:
            acting = plan.equipment.acting_sources if plan.mode == "live" else ()
            self.intake = Intake(inputs.inbox, self.ledger, self.note, self._listeners(), acting)
            if inputs.earlier:
                self.intake.take_over(inputs.earlier.intake, inputs.earlier.kept, origin_ns)
            self._expect_streams(self.intake, inputs.groups)
        self.timeline = Timeline(plan.drill, plan.equipment, origin_ns, self.note, plan.loop, inputs.links)
        self._extremes = Extremes([(one.channel, one.phase) for one in plan.asked if one.channel], self.timeline)
        drill = None if plan.is_recording else plan.name
        outside = Outside(clock, inputs.links, self.id, drill) if plan.mode == "live" else None
        self._actions = Actions(plan.equipment, self.timeline, self.note, outside, plan.inherited.firings)
        if inputs.earlier:
            self._actions.take_over(inputs.earlier.actions, inputs.earlier.predecessors)
        self._watches = inputs.watches
        self._begin_watching()
        self._consequences = None
        if plan.mode != "replay" and (plan.is_clean_pass or plan.clean_pass or (inputs.watches and plan.duration_s)):
            emulations = {name: entry.get("emulate", {}) for name, entry in plan.bench["sources"].items()}
            self._consequences = ConsequenceMeter(plan.equipment, self.timeline, emulations)
            self._actions.on_written_event = self._consequences.add
        self.pipeline = self._make_pipeline(inputs)
        self.guests: Guests = self._make_guests()
        sources = SourceMeter(list(plan.bench["sources"]), self.ledger, self.intake, origin_ns)
        self._storage = StorageTasks(folder, plan.influxdb, plan.retention, plan.mode == "live")
        parts = plan, self.timeline, self.pipeline, self._actions
        self.summariser = Summariser(
            plan,
            self.timeline,
            self.pipeline.scorer,
            self.pipeline.is_read,
            self._actions,
            self._extremes,
            inputs.links,
            self._remarked,
        )
        self._monitor = RunMonitor(
            *parts, inputs.links, inputs.inbox, self.journal, self._storage, self._log, self._latency, sources
        )
        self.health = Health(bench=BenchHealth(), sources=sources.read(origin_ns))
        self.status = self._monitor.status(origin_ns, self.health)  # replaced whole, so any thread may read it
        self._health_due_ns = origin_ns + SECOND_NS
        self._silence_due_ns = self._status_due_ns = 0
        self._commit_due_s = self._busy_s = 0.0

    @property
    def actions(self) -> Actions:
        return self._actions

    def _expect_streams(self, intake: Intake, groups: Sequence[Group]) -> None:
        heard = {state.group.source: state.group for state in intake.streams.values()}  # before a reload
        for group in groups:
            for stream in self.plan.equipment.expected_streams.get(group.source, ()):
                if stream not in intake.streams:
                    intake.awaited.expect(heard.get(group.source, group), stream, self.origin_ns)
                if stream not in group.streams and not group.provisional:
                    group.streams.append(stream)

    def _begin_watching(self) -> None:
        for watch in self._watches:
            watch.begin(self.origin_ns)
            if not watch.is_seen_to_read:
                text = "this wire cannot show that it reads the proxy, and not the true readings"
                self.note(Note(self.origin_ns, "doubt", "its proxy", text, watch.name))
            watch.record.is_attacked = self.plan.drill.has_attacks and not self.plan.is_clean_pass
            if self.plan.clean_pass:
                clean_pass = StoredRun(Path(self.plan.clean_pass.run))
                watch.record.clean_pass = device_notes.clean_verdicts(clean_pass, watch.name, self.origin_ns)
                for note in device_notes.notes_of_clean_pass(watch.name, watch.record.clean_pass):
                    self.journal.note(note)

    def _listeners(self) -> dict[str, list[FrameListener]]:
        listeners: dict[str, list[FrameListener]] = {
            name: [one.take_frame for one in link.proxies] for name, link in self._links.items()
        }
        for source, file in self._raw_files.items():
            listeners[source].append(file.write)
        return listeners

    def _make_pipeline(self, inputs: RunInputs) -> Pipeline:
        outputs = [
            *(proxy.follow for proxy in self._proxies),
            self._extremes.follow,
            *(one.follow for one in (*self._watches, self._consequences) if one),
            TrueStates(self.plan.equipment, self.note).follow,
            lambda rows: self.guests.follow(rows),
        ]
        truths = list(inputs.truths)
        if self.intake:
            truths = [self.intake.marks.truth_at, *truths, self.intake.marks.unknown_at]
        live = self.plan.mode == "live"
        timing = self._latency if live else inputs.timing
        timeouts = Timeouts(live, self.plan.drill.settings.timeout_s, self.plan.stop)
        pipeline = Pipeline(
            self.plan.equipment,
            self.timeline,
            self.note,
            outputs,
            truths,
            timing,
            timeouts,
            inputs.longest_run,
            self._actions.follow,
            self.plan.is_unarmed,
        )
        named = set(self.plan.named_streams)
        for group in inputs.groups:
            for stream in group.streams:
                if stream in named:
                    pipeline.gaps.expect(group, stream, self.origin_ns)
        return pipeline

    def _make_guests(self) -> Guests:
        host = Host(
            id=self.id,
            folder=self.journal.folder,
            plan=self.plan,
            clock=self.clock,
            timeline=self.timeline,
            pipeline=self.pipeline,
            actions=self._actions,
            links=self._links,
            ledger=self.ledger,
            intake=self.intake,
            note=self.note,
            record=self._record,
            wake=self._latency.wake,
        )
        guests = Guests(host)
        self.pipeline.on_task, self._hear = guests.follow_task, guests.hear
        return guests

    def _record(self, rows: Block | Verdicts) -> None:
        self.journal.add(rows)
        for observer in self._observers:
            observer.follow(rows)

    def note(self, note: Note) -> None:
        log.debug("%s", note)
        self.journal.note(note)
        self.notes.append(note)
        self._hear(note)
        if self.plan.mode == "live":
            self._log.add(note)
        if note.kind in REMARKED:
            self._remarked.setdefault((note.kind, note.detector, note.subject, note.outcome), note)

    def recording_ended(self, source: str, time_ns: int) -> None:
        if source not in self._ended_ns:
            self._ended_ns[source] = time_ns
            self.pipeline.end(source, time_ns)
            self.note(Note(time_ns, "link", source, "its recording has ended", outcome=ENDED))

    def drain(self) -> None:
        """Take one batch from the inbox through the pipeline."""
        assert self.intake is not None
        if blocks := self.intake.drain():
            self.pipeline.process(blocks)
            self._busy_s = time.monotonic()
        self.pipeline.score_answers()
        for proxy in self._proxies:
            proxy.flush()

    def stop_acting(self) -> None:
        """Let the commands on their way arrive, and reset the coils. A later verdict moves no hardware."""
        if self._actions.is_over:
            return
        self._actions.is_over = True
        self.guests.stop_acting()
        self.timeline.commands.sent_steps.finish(self.clock)
        self._await_commands()
        self._actions.reset_coils(self.clock.now_ns())
        self._await_commands()

    def _await_commands(self) -> None:
        while self._actions.is_sending:
            time.sleep(0.01)
            self._actions.settle(self.clock.now_ns())

    def drain_all(self) -> None:
        while self._inbox:
            self.drain()

    def drain_to_the_present(self) -> int:
        """Take in what has come so far, while sources go on sending. Return the time from which frames still wait."""
        assert self._inbox is not None
        now_ns = self.clock.now_ns()
        while self._inbox and self._inbox.taken_until_ns() < now_ns:
            self.drain()
        return max(self._inbox.taken_until_ns(), self.origin_ns)

    def hand_over(self, end_ns: int, lasting: Collection[str]) -> None:
        """End the attacks, act on the last verdicts, and leave to the next run the pages of the `lasting` actions."""
        for occurrence in self.timeline.attacks_at(end_ns):
            self.timeline.stop(occurrence, end_ns)
        self._hear_devices()
        for watch in self._watches:
            watch.finish(self.journal.folder, goes_on=True)
        self.pipeline.score_silence(end_ns, closing=True)
        self.guests.stop_acting()
        self.timeline.commands.sent_steps.finish(self.clock)
        self._actions.settle(self.clock.now_ns())
        self._actions.hand_over(lasting)
        self._await_commands()

    def tick(self) -> None:
        """Housekeeping between blocks."""
        self.control.serve()
        now_ns = self.clock.now_ns()
        if self.plan.mode == "live":
            self._follow_host_clock()
        self.timeline.settle(now_ns)
        self._actions.settle(now_ns)
        self._note_plants()
        self._hear_devices()
        if now_ns >= self._silence_due_ns:
            processed_ns = now_ns if self._inbox is None else self._inbox.taken_until_ns()
            self.pipeline.score_silence(min(processed_ns, self.end_ns))
            self.guests.hear_silence(min(processed_ns, self.end_ns))
            if self.intake:
                self.intake.awaited.count(min(processed_ns, self.end_ns))
            self._silence_due_ns = now_ns + SILENCE_EVERY_NS
        self.guests.tick(now_ns)
        if now_ns >= self._health_due_ns:
            self._record_health(now_ns)
        if self.plan.mode == "live" and now_ns >= self._status_due_ns:
            self.status = self.guests.in_status(self._monitor.status(now_ns, self.health), now_ns)
            self.control.publish()
            self._status_due_ns = now_ns + STATUS_EVERY_NS
        self.commit_if_due()

    def _note_plants(self) -> None:
        for plant in (link.device.running for link in self._links.values() if link.device):
            while plant.notices:
                time_ns, notice = plant.notices.popleft()
                text = f"at {(time_ns - self.origin_ns) / SECOND_NS:,.1f} s, {notice.text}"
                self.note(Note(time_ns, "plant", f"{plant.name} ({notice.subject})", text))

    def _note_writes(self) -> None:
        for source, link in self._links.items():
            for proxy in link.proxies:
                while proxy.writes:
                    write = proxy.writes.popleft()
                    text = f"{write.client} wrote {write.text}"
                    self.note(Note(write.time_ns, "write", source, text, outcome=write.outcome))
                    for one in filter(None, (*self._watches, self._consequences)):
                        one.take_write(source, write)

    def _hear_devices(self) -> None:
        until_ns = self.clock.now_ns() if self._inbox is None else self._inbox.taken_until_ns()
        self._note_writes()
        for watch in self._watches:
            watch.settle(until_ns, partial(self._note_state, watch.name))
        if self._watches:
            self.pipeline.score_answers()

    def _note_state(self, detector: str, state: DeviceState) -> None:
        self.note(device_notes.note_of_state(detector, state))

    def _follow_host_clock(self) -> None:
        step_ns = self._clock_steps.follow_host(self.clock)
        if step_ns:
            self.journal.keep_clock_steps(self._clock_steps)
            text = f"it stepped by {step_ns / SECOND_NS:+,.1f} s; stamps in InfluxDB and in exports follow it"
            self.note(Note(self.clock.now_ns(), "clock", "the host's clock", text))

    def commit_if_due(self) -> None:
        """A live run goes on judging while the disk is full, and the journal holds its rows back."""
        receipts = self.intake.receipts if self.intake else []
        failing = self.journal.error
        due_s = min(max(self._commit_due_s, self._busy_s + LULL_S), self._commit_due_s + WAIT_FOR_LULL_S)
        if time.monotonic() < due_s and (failing or not any(receipt.urgent for receipt in receipts)):
            return
        if receipts:  # a source must not wait for an unarmed attack, nor be told that a held frame is stored
            self.guests.record_held_samples()
        try:
            self._commit()
        except ServiceFailed as error:
            if self.plan.mode != "live":
                raise
            if not failing:
                self.note(Note(self.clock.now_ns(), "failure", "the journal", str(error).rpartition(";")[0]))
        else:
            while receipts:
                receipts.pop(0).stored()
        self._commit_due_s = time.monotonic() + (RETRY_COMMIT_S if self.journal.error else COMMIT_EVERY_S)

    def finish(self, end_ns: int, interrupted: bool) -> Summary:
        self.timeline.settle(end_ns, closing=True)
        self._note_plants()
        if self.next_plan is None:
            self._hear_devices()
            for watch in self._watches:
                watch.finish(self.journal.folder)
        self.pipeline.score_silence(end_ns, closing=True)
        self._actions.settle(end_ns, closing=True)
        self.pipeline.scoreboard.close()
        self._record_health(end_ns)
        self._commit()
        consequences = self._consequences.summary(end_ns) if self._consequences else None
        ending = Ending(end_ns, interrupted, self.health.sources, self._ended_ns, self.labellers, consequences)
        self.summariser.had_an_armed_guest = self.guests.was_any_armed
        if self.next_plan:
            ending = ending._replace(followed_by=self.next_plan.folder_of(str(self.next_plan.id)).name)
        summary = self.summariser.summary(self.journal.folder, self._state(end_ns, self.ledger.stream_counts()), ending)
        self.guests.add_to_summary(summary)
        if self.plan.mode == "live":
            summary.latency_ms, summary.overruns = self._latency.summary(), self._monitor.overruns()
        summary.remarks += self._storage.over_quota()
        brief = summary.in_brief()
        if self.next_plan and self.next_plan.continues(self.plan):
            brief["is_continued"] = True
        elif self.plan.mode == "live":
            brief["closed_ns"] = self.clock.now_ns()  # later than any record of its health
        self.journal.add_document("summary", self.origin_ns, brief)
        self._commit(end_ns)
        try:
            self.journal.close(summary.as_json())
        except OSError as error:
            left = "".join(f"; {one.coil} is left switched" for one in summary.left_switched or ())
            raise ServiceFailed(f"{self.journal.folder}: cannot write the summary: {error.strerror}{left}") from None
        if forwarded := self._close_the_rest():
            summary.influxdb = forwarded
        if discarded := self._storage.discarded():
            summary.discarded = discarded
        return summary

    def abandon(self) -> None:
        """After a failure: keep what can be kept. The run stays readable, marked unfinished."""
        self.next_plan = None
        self._actions.switches.lasting = None
        try:
            self.stop_acting()
            if not self.journal.is_closed:
                self._commit()
        finally:
            self.journal.close(None)
            self._close_the_rest()

    def _close_the_rest(self) -> Forwarded | None:
        self.pipeline.close()
        for file in self._raw_files.values():
            file.close()
        if self.next_plan:
            until_s = time.monotonic() + FORWARDING_AT_A_RELOAD_S
            return self._storage.finish(lambda: time.monotonic() > until_s)
        self._actions.close()
        return self._storage.finish(lambda: self.plan.stop.is_past(FORWARDING_UNTIL_S))

    def _commit(self, now_ns: int | None = None) -> None:
        def state() -> dict[str, Any]:  # typed records for thousands of streams would take longer than their frames
            streams = {name: account.as_json() for name, account in self.ledger.streams.items()}
            for name, count in self.guests.held_frames().items():  # so that the ledger of a killed run balances
                streams[name]["received"] -= count
            return self._state(now_ns or self.clock.now_ns(), {}).as_json() | {"streams": streams}

        self.journal.commit(state)

    def _state(self, now_ns: int, streams: dict[str, StreamCounts]) -> RunState:
        return RunState(
            mode=self.plan.mode,
            seed=self.plan.drill.settings.seed,
            duration_s=round(max(0, now_ns - self.origin_ns) / SECOND_NS, 3),
            streams=streams,
            links=self.ledger.link_failures(),
            detectors=self.guests.with_shadows_sop(self.pipeline.scoreboard.run_scores()),
        )

    def _record_health(self, now_ns: int) -> None:
        self.health = self._monitor.health(now_ns)
        self.journal.add_document("health", now_ns, self.health.as_json())
        self._health_due_ns = now_ns + SECOND_NS


@contextmanager
def kept_on_failure(run: Run) -> Iterator[None]:
    try:
        yield
    except BaseException:
        run.abandon()
        raise
