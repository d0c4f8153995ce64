"""A bench's shadow: a drill that loops for ever, unarmed. It writes no note of its laps, and fails no run."""

import time

from gridbench.bench.files.guest_drills import GuestDrill
from gridbench.bench.pipeline.scorer import TaskScorer
from gridbench.bench.pipeline.timeline import COMMAND_AHEAD_NS, Timeline
from gridbench.bench.running.guests.guest import Guest, Host
from gridbench.bench.running.guests.twin import UnarmedTwin
from gridbench.bench.running.guests.twin_child import TwinSetup
from gridbench.core.arrays import Flags
from gridbench.core.blocks import Block
from gridbench.core.notes import Note
from gridbench.core.steps import Step
from gridbench.core.words import counted
from gridbench.detecting.verdicts import Verdicts
from gridbench.scoring.summary import StepScores

HOLD_S = 1.0
FIRST_PAUSE_S, LONGEST_PAUSE_S = 2.0, 300.0  # before its process is started again; it doubles with each failure
LATENESS_SHOWN_S = 10.0
SUBJECT = "the shadow"


class Shadow(Guest):
    timeline: Timeline
    scorer: TaskScorer

    def __init__(self, host: Host, given: GuestDrill) -> None:
        super().__init__(host, "Shadow", is_armed=False)
        self._given = given
        origin_ns = host.timeline.origin_ns
        self.timeline = Timeline(given.drill, given.equipment, origin_ns, note=lambda _note: None, loop=True)
        self.timeline.halt(origin_ns)
        self.scorer = TaskScorer(given.equipment, self.timeline, note=lambda _note: None)
        self._is_looping = False
        self._start_from_s, self._started_s, self._pause_s = 0.0, 0.0, FIRST_PAUSE_S
        self._failure, self._failures, self._first_failure = "", 0, ""
        self._late_samples, self._late_s = 0, -LATENESS_SHOWN_S

    def tick(self, now_ns: int) -> None:
        if self.twin is None and time.monotonic() >= self._start_from_s:
            setup = TwinSetup.of(self._given.equipment, self._given.drill, self.timeline.origin_ns)
            self.twin, self._started_s = UnarmedTwin(setup, HOLD_S, self.host.wake), time.monotonic()
        self.timeline.advance(now_ns + COMMAND_AHEAD_NS)
        self._exchange()
        if self.twin is None:
            return
        self._count_late_samples(self.twin)
        if self.twin.failure:
            self._lose(self.twin.failure, now_ns)
        elif self.twin.is_working:
            self._failure = ""
            if not self._is_looping:
                self._is_looping = True
                self.timeline.begin_lap(now_ns)

    def pause(self, now_ns: int) -> None:
        """The next tick begins a new lap, in a new process, whose detectors remember no earlier attack."""
        self._close_twin()
        self.timeline.halt(now_ns)
        self._is_looping = False

    def _lose(self, cause: str, now_ns: int) -> None:
        """The lap goes on meanwhile, so that a step which always hangs does not keep the others from their turns."""
        self._close_twin()
        for occurrence in self.timeline.attacks_at(now_ns):
            self.timeline.stop(occurrence, now_ns)
        if time.monotonic() - self._started_s > LONGEST_PAUSE_S:
            self._pause_s = FIRST_PAUSE_S
        self._start_from_s = time.monotonic() + self._pause_s
        self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)
        if not self._failures:
            self._first_failure = cause
            self.host.note(Note(now_ns, "shadow", SUBJECT, f"it failed, and is started again: {cause}"))
        self._failure = cause
        self._failures += 1

    def _count_late_samples(self, twin: UnarmedTwin) -> None:
        if twin.late_samples:
            self._late_samples += twin.late_samples
            twin.late_samples, self._late_s = 0, time.monotonic()

    def _follow_block(self, block: Block) -> None:
        """A shadow keeps no samples of its own."""

    def _in_steps(self, verdicts: Verdicts) -> Flags | bool:
        """What an operator's attack has touched is not the doing of the shadow's steps."""
        return verdicts.unarmed | ~verdicts.touched

    def troubles(self) -> list[str]:
        troubles = [f"In the shadow: {text}" for text in self.timeline.troubles()]
        if self._failure:
            troubles.append(f"The shadow is down, so there is no SOP: {self._failure}")
        if time.monotonic() - self._late_s < LATENESS_SHOWN_S:
            troubles.append("The shadow cannot keep up, and leaves samples unattacked")
        return troubles

    def remarks(self) -> list[str]:
        remarks = [f"In the shadow: {text}" for text in self.timeline.troubles()]
        if self._failures:
            times = "once" if self._failures == 1 else f"{self._failures:,} times"
            remarks.append(f"The shadow failed {times}, and gave no SOP meanwhile: {self._first_failure}.")
        if self._late_samples:
            remarks.append(
                f"The shadow had no time to attack {counted(self._late_samples, 'sample')}, so its SOP may be high."
            )
        for step, entry in zip(self.step_scores(), self.timeline.entries, strict=False):
            if entry.effect.samples and not any(scores.touched for scores in step.detectors.values()):
                remarks.append(f"In the shadow, {step.name} reached no detector's window, and so gave no SOP.")
        return remarks

    def step_scores(self) -> list[StepScores]:
        scoreboard, origin_ns = self.scorer.scoreboard, self.timeline.origin_ns
        steps = (entry for entry in self.timeline.entries if isinstance(entry.step, Step))
        return [entry.scored(origin_ns, scoreboard.step_scores(entry)) for entry in steps]
