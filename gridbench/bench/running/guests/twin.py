"""The bench's side of an unarmed attack. Another process makes its twin, and nothing that is real waits for that.

Only the recording of a sample or a verdict waits, and only briefly. Then it is recorded as if there were no attack.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from gridbench.bench.pipeline.judge import Judge, Task
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.bench.pipeline.timeouts import LIVE_TIMEOUT_S, Timeouts
from gridbench.bench.running.guests.merging import Merger
from gridbench.bench.running.guests.twin_child import JOINED, AttackSpan, Turn, TurnResult, TwinInChild, TwinSetup, bare
from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS
from gridbench.core.errors import GridbenchError
from gridbench.core.labels import ABSENT
from gridbench.core.streams import Group
from gridbench.core.worker import Worker
from gridbench.hosting import child
from gridbench.hosting.process import ChildProcess, ProcessEnded

STARTED_WITHIN_S = 120.0
TICKS_APART = 1.5  # where the two processes may judge different samples, the oldest attacked verdict that still counts

log = logging.getLogger(__name__)


class Judged(NamedTuple):
    """A task that its detector has answered."""

    judge: Judge
    task: Task


@dataclass
class _Sent:
    turn: Turn
    sent_s: float  # on the clock of `Timeouts`
    result: TurnResult | None = None


class _Held(NamedTuple):
    item: Block | Judged
    sent: _Sent  # the newest turn, when it came
    until_s: float


class UnarmedTwin:
    def __init__(self, setup: TwinSetup, hold_s: float, wake: Callable[[], None]) -> None:
        """`hold_s` is the longest that anything waits to be recorded. `wake` ends a wait of the pipeline's thread."""
        self._hold_s, self._wake = hold_s, wake
        self._timeouts = Timeouts(live=True, timeout_s=setup.drill.settings.timeout_s or LIVE_TIMEOUT_S)
        self._process: ChildProcess | None = None
        self._worker = Worker("unarmed twin")
        self._call: Future[list[TurnResult]] | None = self._worker.submit(partial(self._start, setup))
        self._asked: list[_Sent] = []
        self._waiting: list[_Sent] = []
        self._open: _Sent | None = None  # the present turn
        self._newest: _Sent | None = None
        self._held: deque[_Held] = deque()
        self._numbers: dict[Group, int] = {}
        self._streams_sent: dict[Group, int] = {}
        self._merger = Merger()
        self.is_working = False
        self.failure = ""  # after which it does nothing more
        self.unanswered = set(setup.equipment.detectors)  # those that have given it no verdict yet
        self.late_samples = 0  # which were due to be attacked, and were not for lack of time

    @property
    def unmatched(self) -> int:
        return self._merger.unmatched

    @property
    def oldest_ns(self) -> int:
        """The earliest row that is still held."""
        rows = (one.item if isinstance(one.item, Block) else one.item.task.verdicts for one in self._held)
        return min((int(some.time_ns.min()) for some in rows), default=NEVER_NS)

    def held_blocks(self) -> list[Block]:
        return [one.item for one in self._held if isinstance(one.item, Block)]

    def hold(self, item: Block | Judged) -> None:
        """Take a true block or answered task, which `release` gives back in order."""
        if isinstance(item, Block):
            turn, group = self._present_turn(), item.group
            number = self._numbers.setdefault(group, len(self._numbers))
            if self._streams_sent.get(group) != len(group.streams):
                turn.groups[number] = replace(group, streams=list(group.streams))
                self._streams_sent[group] = len(turn.groups[number].streams)
            turn.blocks.append((number, bare(item)))
        if self._newest is None:
            self._present_turn()
        assert self._newest is not None
        self._held.append(_Held(item, self._newest, time.monotonic() + self._hold_s))

    def hear_silence(self, until_ns: int) -> None:
        self._present_turn().heard_until_ns = until_ns

    def _present_turn(self) -> Turn:
        if self._open is None:
            turn = Turn(late_from_s=time.monotonic() + self._hold_s / 2)
            self._newest = self._open = _Sent(turn, self._timeouts.awake_s())
        return self._open.turn

    def exchange(self, timeline: Timeline | None) -> None:
        """End the turn, with the attacks of this timeline. Take the process's answer if it is there, and ask anew."""
        if self._open:
            self._open.turn.attacks = list(_spans(timeline)) if timeline else []
            self._waiting.append(self._open)
            self._open = None
        if self._call and self._call.done():
            self._take_answer(self._call, timeline)
        oldest = next(iter(self._asked or self._waiting), None)
        if oldest and self._timeouts.awake_s() - oldest.sent_s > self._timeouts.timeout_s:
            self._fail(f"its attack or its detectors gave no answer in {self._timeouts.timeout_s:g} s")
        if self.is_working and self._call is None and self._waiting:
            self._asked, self._waiting = self._waiting, []
            self._call = self._worker.submit(partial(self._play, [sent.turn for sent in self._asked]))
            self._call.add_done_callback(lambda _: self._wake())

    def release(self, timeline: Timeline | None, at_once: bool = False) -> Iterator[Block | Judged]:
        """Give back what need wait no longer, with its attacked twin if that has come."""
        while self._held:
            item, sent, until_s = self._held[0]
            if sent.result is None and self.is_working and not at_once and time.monotonic() < until_s:
                return
            self._held.popleft()
            if isinstance(item, Judged):
                yield self._with_attacked_verdicts(item)
                continue
            if timeline and (sent.result is None or sent.result.was_late):
                self.late_samples += _count_attacked(item, timeline)
            yield self._merger.block(self._numbers[item.group], item)

    def close(self) -> None:
        """End the process, without waiting for that."""
        self.is_working, self._call = False, None
        self._asked, self._waiting = [], []
        self._worker.submit(self._kill)
        self._worker.give_up()

    def _with_attacked_verdicts(self, judged: Judged) -> Judged:
        judge, task = judged
        number = self._numbers.get(judge.group, JOINED)
        # Each process counts a detector's ticks from the first sample that it had itself.
        may_differ = number == JOINED or judge.rule.skips_samples
        tick_ns = max(judge.rule.tick_ns, judge.rule.period_ns) / judge.group.speed
        within_ns = round(TICKS_APART * tick_ns) if may_differ else 0
        return Judged(judge, replace(task, verdicts=self._merger.verdicts(number, task.verdicts, within_ns)))

    def _take_answer(self, call: Future[list[TurnResult]], timeline: Timeline | None) -> None:
        asked, self._asked, self._call = self._asked, [], None
        try:
            results = call.result()
        except (ProcessEnded, GridbenchError) as error:
            self._fail(str(error))
            return
        except Exception:  # whatever it is, the monitoring must go on
            log.debug("The process of an unarmed attack failed", exc_info=True)
            self._fail("its process could not be started; --verbose says why")
            return
        self.is_working = True
        for sent, result in zip(asked, results, strict=True):
            sent.result = result
            for number, rows in result.rows:
                self._merger.add(number, rows)
                if not isinstance(rows, Block) and (rows.clean != ABSENT).any():
                    self.unanswered.discard(rows.detector)
            if timeline:
                _add_effects(timeline, result)
        if any(result.has_lost_an_attack for result in results):
            self._fail("the process of an attack has ended")

    def _fail(self, cause: str) -> None:
        self.failure = cause
        self.close()

    def _start(self, setup: TwinSetup) -> list[TurnResult]:
        self._process = ChildProcess()
        self._process.call(child.build, (partial(TwinInChild, setup),), None, STARTED_WITHIN_S)
        return []

    def _play(self, turns: list[Turn]) -> list[TurnResult]:
        assert self._process is not None
        return self._process.call(TwinInChild.play, (turns,), None, math.inf)

    def _kill(self) -> None:
        if self._process:
            self._process.kill()


def _spans(timeline: Timeline) -> Iterator[AttackSpan]:
    for one in timeline.occurrences:
        if one.active_attack:
            yield AttackSpan(one.entry.index, one.number, one.start_ns, one.end_ns)


def _add_effects(timeline: Timeline, result: TurnResult) -> None:
    for index, effect in result.effects.items():
        total = timeline.entries[index].effect
        total.samples += effect.samples
        total.failure = total.failure or effect.failure


def _count_attacked(block: Block, timeline: Timeline) -> int:
    count = 0
    for active in timeline.active_attacks():
        is_during = (block.time_ns >= active.start_ns) & (block.time_ns < active.end_ns)
        count += int((is_during & active.selection.mask(block.group)[block.stream].any(axis=1)).sum())
    return min(count, len(block))
