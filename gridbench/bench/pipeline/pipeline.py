"""The one path from a block of samples to scores and the journal, under any clock."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gridbench.attack_injector.attack import Attack, Proposal, View
from gridbench.attack_injector.injector import ActiveAttack, inject
from gridbench.attack_injector.joined import ask_across
from gridbench.attack_injector.targets import Selection
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.pipeline.attack_calls import AttackCalls
from gridbench.bench.pipeline.due_alarms import DueAlarms
from gridbench.bench.pipeline.gaps import GapFinder, Gaps, TruthLookup
from gridbench.bench.pipeline.joined_streams import JoinedStreams
from gridbench.bench.pipeline.judge import Judge, Task
from gridbench.bench.pipeline.judge_queue import JudgeQueue
from gridbench.bench.pipeline.scorer import Reach, TaskScorer
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.bench.pipeline.timeouts import Timeouts
from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS, SECOND_NS
from gridbench.core.errors import BadInput
from gridbench.core.history import MAX_RUN, History
from gridbench.core.notes import Note
from gridbench.core.streams import Group
from gridbench.core.windows import LEAST_HISTORY_S
from gridbench.detecting.verdicts import Verdicts

Output = Callable[[Block | Verdicts], None]


class Timing:
    """How promptly the detectors answer. In virtual time they take none."""

    def latency_ms(self, verdicts: Verdicts) -> Floats:
        """Return the latencies of verdicts that have just been given."""
        return verdicts.latency_ms

    def skip_as_recorded(self, task: Task) -> None:
        """In a replay, give up the windows that the run had no time for."""

    def wake(self) -> None:
        """Is called from a detector's thread when it has answered."""


class _Judged(NamedTuple):
    """One group's recent past, and the detectors that read it."""

    history: History
    queues: list[JudgeQueue]


class Pipeline:
    def __init__(
        self,
        equipment: Equipment,
        timeline: Timeline,
        note: Callable[[Note], None],
        outputs: Sequence[Output],
        truths: Sequence[TruthLookup] = (),
        timing: Timing | None = None,
        timeouts: Timeouts | None = None,
        longest_run: int = MAX_RUN,
        act: Callable[[Task], None] = lambda _task: None,
        is_unarmed: bool = False,
    ) -> None:
        """`longest_run` is how many samples of one stream it takes on at once. `act` gets each answered task.

        `is_unarmed` is for the replay of a drill whose attacks were.
        """
        self._is_unarmed = is_unarmed
        self.on_task: Callable[[Judge, Task], None] = lambda _judge, _task: None  # when all else has had it
        self._observing, self._attacking = [timeline], [timeline]  # with that of a guest
        self.scored_until_ns = 0
        self._longest_run, self._act = longest_run, act
        self._equipment, self._timeline, self._note = equipment, timeline, note
        self._outputs, self._timing, self._timeouts = outputs, timing or Timing(), timeouts or Timeouts()
        self._attack_calls = AttackCalls(self._timeouts.with_attacks())
        cards = {name: installed.detector.card for name, installed in equipment.detectors.items()}
        self.scorer = TaskScorer(equipment, timeline, note, is_unarmed)
        self.scoreboard = self.scorer.scoreboard
        self.gaps = GapFinder(note, truths, self._commanded_truth)
        rules = {name: installed.should_alarm for name, installed in equipment.detectors.items()}
        self._due_alarms = {name: DueAlarms(rule, cards[name]) for name, rule in rules.items() if rule}
        self._answered: deque[tuple[Judge, Task]] = deque()
        self._groups: dict[Group, _Judged] = {}
        self._joined = JoinedStreams(equipment, timeline.origin_ns, note)

    @property
    def aims_across_streams(self) -> bool:
        """Then an attack on one sample must know all that came before it, on every stream."""
        entries = (entry for timeline in self._attacking for entry in timeline.entries)
        aimed_at = (entry.step.against for entry in entries if isinstance(entry.step, Attack))
        return bool(self._joined.joiners) and any(name in self._joined.joiners for name in aimed_at)

    @property
    def span_ns(self) -> int:
        """The longest of the detectors' windows."""
        return max((queue.judge.rule.span_ns for queue in self._queues()), default=0)

    @property
    def unanswered_from_ns(self) -> int:
        """The earliest row that waits for its detector."""
        return min((queue.oldest_ns for queue in self._queues()), default=NEVER_NS)

    def history_of(self, group: Group, time_ns: int) -> History:
        """Return a group's recent past. `time_ns` is that of its next sample."""
        return self._judged(group, time_ns).history

    def admit(self, guest: Timeline | None, is_armed: bool) -> None:
        """Show the samples to a second timeline, in place of any earlier one. Its attacks act here only if armed."""
        self._observing = [self._timeline, guest] if guest else [self._timeline]
        self._attacking = self._observing if is_armed else [self._timeline]

    def process(self, blocks: Sequence[Block]) -> None:
        """Blocks of one or more groups, over the same stretch of time."""
        for timeline in self._observing:
            timeline.observe(blocks)
        if self.aims_across_streams:
            for block in self._joined.in_order(blocks):
                self._process_in_runs(block)
                self._judge_joined()
        else:
            for block in blocks:
                self._process_in_runs(block)
            self._judge_joined()  # once for all, since each PMU of a frame may have a block of its own
        self._score_answered()

    def end(self, source: str, time_ns: int) -> None:
        """Mark the source as having played its whole recording."""
        self.gaps.end(source)
        self._joined.end(source, time_ns)

    def _process_in_runs(self, block: Block) -> None:
        ranks, longest = block.ranks(), self._longest_run
        runs = int(ranks.max()) // longest + 1
        if runs == 1:
            self._process(block, ranks)
            return
        for run in range(runs):
            rows = ranks // longest == run
            self._process(block.take(rows), ranks[rows] % longest)

    def score_silence(self, now_ns: int, closing: bool = False) -> None:
        """Score the verdicts that silent streams owe. All that arrived before `now_ns` must have been processed."""
        for gaps in self.gaps.overdue(now_ns, closing):
            for queue in self._judged(gaps.group, now_ns).queues:
                queue.add(queue.judge.task_for_gaps(gaps))
        self._judge_joined(now_ns)
        self.score_answers(closing)
        self.scored_until_ns = min(now_ns, self.gaps.settled_until_ns(now_ns), self.unanswered_from_ns)
        self._timeline.forget(self.scored_until_ns - self.span_ns)

    def score_answers(self, closing: bool = False) -> None:
        """Score what the detectors have answered since the last block."""
        for queue in self._queues():
            self._take_answers(queue, closing)
        self._score_answered()

    def troubles(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (queue.trouble for queue in self._queues()))))

    def out_of_range(self) -> dict[str, str]:
        """A warning for each detector whose true readings are outside the range that it was trained on."""
        judges = (queue.judge for queue in self._queues())
        return {judge.name: warning for judge in judges if (warning := judge.range_watch.warning)}

    def close(self) -> None:
        self._attack_calls.close()
        for queue in self._queues():
            queue.close()

    def _process(self, block: Block, ranks: Ints) -> None:
        history, queues = self._judged(block.group, int(block.time_ns[0]))
        gaps = self.gaps.before(block)
        history.keep_attack_inputs([place for timeline in self._attacking for place in timeline.lookbacks()])
        position = history.append(block, ranks)
        self._attack_calls.begin_block()
        attacks = [active for timeline in self._attacking for active in timeline.active_attacks()]
        inject(block, position, ranks, history, attacks, partial(self._ask, block))
        self._emit(block)
        for due_alarms in self._due_alarms.values():
            due_alarms.follow(block)
        self._judge(block, position, gaps, queues)
        self._joined.add(block)

    def _ask(self, block: Block, active: ActiveAttack, view: View) -> Proposal | None:
        if active.joined_channels and active.attack.needs != "nothing":
            joiner = self._joined.joiners[str(active.attack.against)]
            return ask_across(active, view, block, joiner, self._attack_calls.ask)
        return self._attack_calls.ask(active, view)

    def _judge_joined(self, heard_until_ns: int = 0) -> None:
        for name, joiner in self._joined.joiners.items():
            while ticks := joiner.take_due(heard_until_ns):
                self._joined.note_late_streams(name, int(ticks.time_ns[-1]))
                history, queues = self._judged(ticks.group, int(ticks.time_ns[0]), only=name)
                for first in range(0, len(ticks), MAX_RUN):
                    block = ticks.take(slice(first, first + MAX_RUN))
                    self._judge(block, history.append(block, block.ranks()), None, queues)

    def _judge(self, block: Block, position: Ints, gaps: Gaps | None, queues: Sequence[JudgeQueue]) -> None:
        for queue in queues:
            task = queue.judge.task_for(block, position, gaps)
            self._timing.skip_as_recorded(task)
            queue.add(task)
            self._take_answers(queue)
            if not self._timeouts.live:  # live, no detector waits while another's verdicts are scored
                self._score_answered()

    def _take_answers(self, queue: JudgeQueue, closing: bool = False) -> None:
        for task in queue.take_finished(closing):
            if not queue.judge.port.times_itself:
                task.verdicts.latency_ms = self._timing.latency_ms(task.verdicts)
            self._answered.append((queue.judge, task))

    def _score_answered(self) -> None:
        while self._answered:
            judge, task = self._answered.popleft()
            verdicts = task.verdicts
            if self._is_unarmed:
                verdicts.unarmed = verdicts.touched & ~verdicts.one_twin
            self.scorer.add(task, self.reach_of(judge, task))
            if verdicts.ticks.any():
                self._act(replace(task, verdicts=verdicts.as_acted_on()) if self._is_unarmed else task)
                due = verdicts.due()
                self._emit(due)
                self._timeline.observe([due])
            self.on_task(judge, task)

    def reach_of(self, judge: Judge, task: Task) -> Reach:
        return partial(self._reached, judge, task.verdicts.stream)

    def _commanded_truth(self, group: Group, _stream: str, time_ns: int) -> tuple[str, int] | None:
        truths = (timeline.commands.truth_at(group, time_ns) for timeline in reversed(self._observing))
        return next(filter(None, truths), None)

    def _reached(self, judge: Judge, stream: Ints | slice, selection: Selection) -> Flags:
        """Find the streams on which a judge reads one of an attack's targets."""
        if joiner := self._joined.joiners.get(judge.name):
            return np.array([joiner.picked(selection.row).any()])[stream]
        return selection.mask(judge.group)[stream][:, judge.columns].any(axis=1)

    def is_read(self, selection: Selection) -> bool:
        """Whether any detector has read one of an attack's targets."""
        return any(self._reached(queue.judge, slice(None), selection).any() for queue in self._queues())

    def _queues(self) -> Iterator[JudgeQueue]:
        return (queue for judged in self._groups.values() for queue in judged.queues)

    def _emit(self, rows: Block | Verdicts) -> None:
        for output in self._outputs:
            output(rows)

    def _judged(self, group: Group, time_ns: int, only: str | None = None) -> _Judged:
        """A joined group is for `only` one detector."""
        if group not in self._groups:
            self._groups[group] = self._open_group(group, time_ns, only)
        return self._groups[group]

    def _open_group(self, group: Group, time_ns: int, only: str | None) -> _Judged:
        detectors = self._equipment.detectors
        own = {name: one for name, one in detectors.items() if one.source == group.source and only in (None, name)}
        needs_s = [installed.detector.card.window_rule(group).span_ns / SECOND_NS for installed in own.values()]
        needs_s += self._timeline.lookbacks_s(group)
        history = History(group, max([LEAST_HISTORY_S, *needs_s]), self._longest_run)
        queues = []
        for name, installed in own.items():
            try:
                judge = Judge(name, installed, history, self._note, self._timing.wake, self._due_alarms.get(name))
            except BadInput as error:  # a device that describes itself only once it is connected
                self._note(Note(time_ns, "failure", group.source, f"refuses this stream: {error}", name))
            else:
                queues.append(JudgeQueue(judge, self._timeouts, self._note))
        return _Judged(history, queues)
