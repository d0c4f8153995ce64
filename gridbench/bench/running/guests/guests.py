"""A live run's guests, of which one is present at a time. All that the run records passes through here."""

from collections import Counter

from gridbench.bench.pipeline.judge import Judge, Task
from gridbench.bench.pipeline.occurrences import Occurrence
from gridbench.bench.running.guests.guest import Guest, Host
from gridbench.bench.running.guests.shadow import Shadow
from gridbench.bench.running.guests.twin import Judged
from gridbench.bench.running.guests.visit import Visit
from gridbench.bench.running.health import Status
from gridbench.core.blocks import Block
from gridbench.core.notes import Note
from gridbench.detecting.verdicts import Verdicts
from gridbench.scoring.summary import Scores, Summary

BENCH_STOPPED = "the bench was stopped or reloaded"


class Guests:
    """Only the pipeline's thread may call these."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._shadow = Shadow(host, host.plan.shadow) if host.plan.shadow else None
        self._visit: Visit | None = None
        self._device_notes: dict[str, Note] = {}  # the last answer of each device under test
        self._is_ending = self.was_any_armed = False
        if self._shadow:
            host.pipeline.admit(self._shadow.timeline, is_armed=False)

    @property
    def _present(self) -> Guest | None:
        return self._visit or self._shadow

    def attacks_at(self, now_ns: int) -> list[Occurrence]:
        """List the present guest's attacks that are under way."""
        guest = self._present
        return guest.timeline.attacks_at(now_ns) if guest and guest.timeline else []

    def admit(self, visit: Visit) -> None:
        assert self._visit is None
        if self._shadow:
            self._shadow.pause(self.host.clock.now_ns())
        self._visit = visit
        self.was_any_armed |= visit.is_armed
        visit.arrive(list(self._device_notes.values()))

    def follow(self, rows: Block | Verdicts) -> None:
        """Take a block, or verdicts, from the pipeline. A guest gets the latter whole, with their task."""
        guest = self._present
        if guest is None:
            self.host.record(rows)
        elif isinstance(rows, Block):
            guest.take(rows)

    def follow_task(self, judge: Judge, task: Task) -> None:
        if guest := self._present:
            guest.take(Judged(judge, task))

    def hear(self, note: Note) -> None:
        if note.kind == "answer":
            self._device_notes[note.detector] = note
        if self._visit:
            self._visit.hear(note)

    def hear_silence(self, until_ns: int) -> None:
        if guest := self._present:
            guest.hear_silence(until_ns)

    def tick(self, now_ns: int) -> None:
        if (guest := self._present) and not self._is_ending:
            guest.tick(now_ns)
        if self._visit and self._visit.is_over:
            self._visit = None
            self.host.pipeline.admit(self._shadow.timeline if self._shadow else None, is_armed=False)

    def record_held_samples(self) -> None:
        if guest := self._present:
            guest.record_held_samples()

    def held_frames(self) -> Counter[str]:
        """Count, for each stream, the frames that have been received and still wait for an unarmed attack."""
        blocks = self._present.unrecorded_blocks() if self._present else []
        return Counter(name for block in blocks for name in block.stream_names())

    def stop_acting(self) -> None:
        """End every guest's attacks, and undo what a drill has written."""
        self._is_ending = True
        now_ns = self.host.clock.now_ns()
        if self._shadow:
            self._shadow.pause(now_ns)
        if visit := self._visit:
            visit.cut_short(now_ns, BENCH_STOPPED)
            if visit.timeline:
                visit.timeline.commands.sent_steps.finish(self.host.clock)
            visit.finish(now_ns)
            self._visit = None

    def in_status(self, status: Status, now_ns: int) -> Status:
        """Add the present guest. Every verdict in a status stays the one that is acted on."""
        guest = self._present
        if guest is None:
            return status
        status.guest = guest.status(now_ns)
        if isinstance(guest, Shadow):
            status.troubles += guest.troubles()
        if self._visit:
            self._visit.take_snapshot()
        if guest.is_armed:
            status.attacks |= {title: title for title in status.guest.attacks}
            return status
        attacked = guest.scorer.scoreboard.rolling(now_ns) if guest.scorer else {}
        is_working = guest.twin is not None and guest.twin.is_working
        for name, scores in status.detectors.items():
            if name in self.host.plan.equipment.devices:
                continue
            if name in attacked and is_working:
                scores.sop, scores.unarmed = attacked[name].sop, attacked[name].seen
                scores.caught = attacked[name].caught if scores.detects == "attacks" else scores.caught
            elif not status.attacks:
                scores.sop = None
        return status

    def with_shadows_sop(self, detectors: dict[str, Scores]) -> dict[str, Scores]:
        """Give the run's scores the SOP of its shadow. All its other figures are of the verdicts that it acted on."""
        for name, attacked in self._shadow.scorer.scoreboard.run_scores().items() if self._shadow else ():
            scores = detectors[name]
            if attacked.touched:
                scores.sop, scores.touched = attacked.sop, attacked.touched
                scores.caught = attacked.caught if scores.detects == "attacks" else scores.caught
        return detectors

    def add_to_summary(self, summary: Summary) -> None:
        if self._shadow:
            summary.shadow = self._shadow.step_scores()
            summary.remarks = [*summary.remarks, *self._shadow.remarks()]
