"""A drill that visits a running bench. It has a run's folder of its own, with its samples and its verdict."""

import time
from contextlib import ExitStack
from dataclasses import replace

from gridbench.bench.files.guest_drills import GuestDrill
from gridbench.bench.pipeline.scorer import TaskScorer
from gridbench.bench.pipeline.timeline import COMMAND_AHEAD_NS, Timeline
from gridbench.bench.running.guests.guest import Guest, Host
from gridbench.bench.running.guests.twin import Judged, UnarmedTwin
from gridbench.bench.running.guests.twin_child import TwinSetup
from gridbench.bench.running.guests.visit_record import VisitRecord
from gridbench.bench.running.plan import new_run_id
from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS, SECOND_NS, to_ns
from gridbench.core.errors import GridbenchError
from gridbench.core.notes import UNARMED, Note
from gridbench.core.steps import Event
from gridbench.core.words import counted
from gridbench.scoring.summary import Problem, ProblemKind
from gridbench.store import layout

HOLD_S = 3.0
LEASE_S = 3.0  # the drill ends if its command has not been heard of for this long
WARMED_WITHIN_NS = 20 * SECOND_NS  # beyond the detectors' windows
SILENCE_AWAITED_NS = 3 * SECOND_NS  # after its end, for the verdicts that silent streams owe
FIRST_PLACE = 1_000_000  # of an armed drill's attacks, which come after any from the console


class Visit(Guest):
    def __init__(self, host: Host, given: GuestDrill, is_armed: bool, uid: int | None, held: ExitStack) -> None:
        """`held` keeps the processes of the drill's own attacks, and is closed with it."""
        name = given.drill.name
        super().__init__(host, f"{'Armed' if is_armed else 'Unarmed'} drill {name}", is_armed)
        self.id, self.uid = new_run_id(name), uid
        self.folder = host.folder / layout.VISITS / self.id
        self._given, self._held = given, held
        self.heard_s = time.monotonic()  # any thread may set these two
        self.is_stop_asked = False
        self.is_over = False
        self.failure = ""  # why it has no summary
        self.record: VisitRecord | None = None
        self._end_ns = self._warm_by_ns = NEVER_NS
        self._is_halted = False
        self._problems: dict[str, Problem] = {}
        self._device_notes: list[Note] = []
        self.log_lines: list[str] = []  # replaced whole, so any thread may read it

    @property
    def is_abandoned(self) -> bool:
        return time.monotonic() - self.heard_s > LEASE_S

    def arrive(self, device_notes: list[Note]) -> None:
        """`device_notes` say what each device under test last answered."""
        self._device_notes = device_notes
        if not self.is_armed:
            setup = TwinSetup.of(self._given.equipment, self._given.drill, self.host.timeline.origin_ns)
            self.twin = UnarmedTwin(setup, HOLD_S, self.host.wake)

    def tick(self, now_ns: int) -> None:
        self._exchange()
        if self.is_stop_asked:
            self.cut_short(now_ns, "its command was interrupted")
        elif self.is_abandoned:
            self.cut_short(now_ns, "its command was killed, or hung")
        elif self.twin and self.twin.failure:
            self.cut_short(now_ns, self.twin.failure)
        if self.timeline and self.record:
            self._go_on(self.timeline, self.record, now_ns)
        elif not self.is_over and self._is_warm(now_ns):
            self._begin(now_ns + COMMAND_AHEAD_NS)

    def take_snapshot(self) -> None:
        if self.record:
            self.log_lines = [f"{entry.at_s:6.1f} s  {entry.text}" for entry in self.record.log.entries()]

    def hear(self, note: Note) -> None:
        """Take a note of the bench's."""
        if self.record and note.time_ns < self._end_ns:
            self.record.hear(note)

    def cut_short(self, now_ns: int, cause: str) -> None:
        if self.timeline is None:
            self.failure = f"the drill did not begin, since {cause}"
            self._leave()
        elif not self._is_halted:
            self._end_ns = min(self._end_ns, now_ns)
            self._add_problem("interrupted", f"The drill was ended early, since {cause}.")
            self._halt(self.timeline)

    def _is_warm(self, now_ns: int) -> bool:
        """An unarmed drill waits until its own copies of the detectors have whole windows, and have learnt."""
        if self.twin is None or not self.twin.is_working:
            return self.twin is None
        self._warm_by_ns = min(self._warm_by_ns, now_ns + self.host.pipeline.span_ns + WARMED_WITHIN_NS)
        return not self.twin.unanswered or now_ns > self._warm_by_ns

    def _begin(self, origin_ns: int) -> None:
        host, (drill, equipment) = self.host, self._given
        timeline = Timeline(drill, equipment, origin_ns, self._note_step, links=host.links, first_place=FIRST_PLACE)
        try:
            self.record = VisitRecord(host, self._given, timeline, self.id, self.folder, self.is_armed)
        except (GridbenchError, OSError) as error:
            self.cut_short(origin_ns, f"its folder cannot be written: {getattr(error, 'strerror', error)}")
            return
        for note in self._device_notes:
            self.record.hear(note)
        timeline.on_event = host.timeline.on_event
        timeline.open_end_ns = self._end_ns = origin_ns + to_ns(drill.settings.duration_s or 0)
        self.timeline = timeline
        self.scorer = TaskScorer(equipment, timeline, self.record.note, is_unarmed=not self.is_armed)
        host.pipeline.admit(timeline, self.is_armed)
        if self.is_armed or any(isinstance(step, Event) for step in drill.steps):
            host.actions.visiting_drill = drill.name
        host.note(Note(origin_ns, "drill", self.title, "it begins"))

    def _note_step(self, note: Note) -> None:
        """The bench's own journal must also say what was done to it."""
        assert self.record is not None
        self.record.note(note)
        if note.kind == "attack" and not self.is_armed:
            note = replace(note, outcome=UNARMED)
        if note.kind in ("attack", "command", "scenario"):
            self.host.note(replace(note, subject=f"{self._given.drill.name}/{note.subject}"))

    def _go_on(self, timeline: Timeline, record: VisitRecord, now_ns: int) -> None:
        timeline.advance(min(now_ns + COMMAND_AHEAD_NS, self._end_ns))
        timeline.settle(now_ns)
        if self.host.timeline.attacks_at(now_ns) and now_ns < self._end_ns:
            self._add_problem("attack", "An attack from the console was under way, so the figures are not the drill's.")
        assert self.scorer is not None
        record.commit_if_due(min(now_ns, self._end_ns), self.scorer)
        if now_ns < self._end_ns:
            return
        self._halt(timeline)
        is_silence_scored = self._unscored_from_ns() >= self._end_ns or now_ns > self._end_ns + SILENCE_AWAITED_NS
        owed_ns = min(self.host.pipeline.unanswered_from_ns, self.twin.oldest_ns if self.twin else NEVER_NS)
        if is_silence_scored and owed_ns >= self._end_ns and timeline.commands.sent_steps.are_settled(now_ns):
            self.finish(now_ns)

    def _halt(self, timeline: Timeline) -> None:
        if not self._is_halted:
            self._is_halted = True
            timeline.halt(self._end_ns)
            timeline.commands.sent_steps.undo(self.host.clock.now_ns())

    def finish(self, now_ns: int) -> None:
        if self.is_over:
            return
        assert self.timeline is not None
        assert self.record is not None
        assert self.scorer is not None
        self.release(at_once=True)
        self.timeline.settle(max(now_ns, self._end_ns), closing=True)
        remarks = []
        if self.twin and self.twin.late_samples:
            self._add_problem("attack", f"There was no time to attack {counted(self.twin.late_samples, 'sample')}.")
        if self.twin and self.twin.unmatched:
            remarks.append(
                f"{self.twin.unmatched:,} attacked verdicts are left out, since the drill's copy of a detector said "
                "something else of the true readings than the bench's. Its memory began with the drill."
            )
        try:
            self.record.finish(self._end_ns, self.scorer, list(self._problems.values()), remarks)
        except (GridbenchError, OSError) as error:
            self.failure = f"the drill's result cannot be written: {getattr(error, 'strerror', error)}"
        self.record = None
        self.host.note(Note(self._end_ns, "drill", self.title, "it has ended"))
        self.host.actions.visiting_drill = None
        self._leave()

    def _leave(self) -> None:
        self._close_twin()
        self._held.close()
        self.is_over = True

    def _add_problem(self, kind: ProblemKind, text: str) -> None:
        self._problems.setdefault(text, Problem(kind=kind, text=text))

    def _follow_block(self, block: Block) -> None:
        if self.timeline and self.record:
            is_during = (block.time_ns >= self.timeline.origin_ns) & (block.time_ns < self._end_ns)
            if is_during.any():
                self.record.add(block.take(is_during))

    def _score(self, judged: Judged) -> None:
        if self.timeline is None or self.record is None:
            return
        time_ns = judged.task.verdicts.time_ns
        task = judged.task.only((time_ns >= self.timeline.origin_ns) & (time_ns < self._end_ns))
        if len(task.verdicts):
            super()._score(Judged(judged.judge, task))
        if task.verdicts.ticks.any():
            self.record.add(task.verdicts.due())
