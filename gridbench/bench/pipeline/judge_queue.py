"""Keeps one judge's tasks in order while its detector works. A detector that is slow or hangs costs only itself."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gridbench.bench.pipeline.judge import Judge, Task
from gridbench.bench.pipeline.timeouts import LOOK_EVERY_S, Timeouts
from gridbench.core.clock import NEVER_NS, SECOND_NS
from gridbench.core.notes import Note

BEHIND_S = 1.0  # or one of its ticks, if that is longer: the longest that a window waits for a busy detector
LAST_ANSWER_S = 2.0  # the least wait for a call when the run ends
GIVEN_UP = "given_up"  # the outcome of the note of a call that did not answer in time
NOTE_EVERY_S = 60.0


class _Waiting(NamedTuple):
    task: Task
    since_s: float


class JudgeQueue:
    def __init__(self, judge: Judge, timeouts: Timeouts, note: Callable[[Note], None]) -> None:
        self.judge = judge
        self._port, self._timeouts, self._note = judge.port, timeouts, note
        self._waiting: deque[_Waiting] = deque()
        self._call: _Waiting | None = None  # the task that the detector is working on
        self._behind_s = max(BEHIND_S, judge.rule.tick_ns / SECOND_NS)
        self._is_behind = self._is_given_up = False
        self._longest_call_s = 0.0
        self._skipped_s = -math.inf
        self._trouble = ""

    @property
    def oldest_ns(self) -> int:
        """The earliest row that is still to be scored."""
        first = self._call or next(iter(self._waiting), None)
        return int(first.task.verdicts.time_ns.min()) if first else NEVER_NS

    @property
    def trouble(self) -> str:
        """What a watcher must know now, if anything."""
        is_recent = self._timeouts.awake_s() - self._skipped_s < 3 * self._behind_s
        return f"{self.judge.name} {self._trouble}" if is_recent else ""

    def add(self, task: Task) -> None:
        if len(task.verdicts):
            self._waiting.append(_Waiting(task, self._timeouts.awake_s()))

    def take_finished(self, closing: bool = False) -> Iterator[Task]:
        """In order. A live run waits for an answer only when it is closing."""
        while self._call or self._waiting:
            if self._call and self._has_ended(self._call, closing):
                task, self._call = self._call.task, None
                yield task
            elif self._call:
                self._skip_stale()
                return
            elif not self._waiting[0].task.windows:
                yield self._waiting.popleft().task
            elif self._is_given_up or self._timeouts.is_over:
                self._skip(self._waiting[0].task)
            else:
                self._ask()

    def close(self) -> None:
        self._port.close()

    def _ask(self) -> None:
        """About all that waits, in one call. A detector that has fallen behind gets only each stream's newest."""
        task = Task.joined([waiting.task for waiting in self._waiting])
        self._waiting.clear()
        assert task.windows is not None
        if self._is_behind:
            streams = task.windows.stream
            newest = len(streams) - 1 - np.unique(streams[::-1], return_index=True)[1]
            task.skip(~np.isin(np.arange(len(streams)), newest))
            self._is_behind = False
        self._port.ask(task.windows, task.verdicts.time_ns[task.asked])
        self._call = _Waiting(task, self._timeouts.awake_s())

    def _has_ended(self, call: _Waiting, closing: bool) -> bool:
        """Take the reply, or give the call up if its time is over. Only a live run goes on meanwhile."""
        timeouts, since_s = self._timeouts, call.since_s
        timeout_s = timeouts.timeout_s if self._port.may_hang else math.inf
        last_s = math.inf
        if timeouts.live and closing:
            last_s = timeouts.awake_s() + max(LAST_ANSWER_S, 2 * self._longest_call_s)
        wait_s = 0.0
        while (reply := self._port.reply(wait_s)) is None:
            now_s = timeouts.awake_s()
            if self._port.is_starting:
                since_s = now_s
                self._call = call._replace(since_s=now_s)
            if now_s - since_s >= timeout_s or now_s >= last_s or timeouts.is_over:
                self._give_up(call.task, now_s - since_s, timeout_s, closing)
                return True
            if timeouts.live and not closing:
                return False
            wait_s = LOOK_EVERY_S
        self._longest_call_s = max(self._longest_call_s, timeouts.awake_s() - since_s)
        self.judge.fill_in(call.task, reply)
        return True

    def _give_up(self, task: Task, took_s: float, timeout_s: float, closing: bool) -> None:
        self._port.give_up()
        self._is_given_up = closing or not self._timeouts.live
        advice = "; a drill's `timeout` can allow more" if took_s >= timeout_s else ""
        self._skip(task, f"gave no answer in {took_s:.1f} s{advice}", is_news=True)

    def _skip_stale(self) -> None:
        stale_s = self._timeouts.awake_s() - self._behind_s
        for task, since_s in self._waiting:
            if task.windows and since_s < stale_s:
                self._is_behind = True
                self._skip(task, "has fallen behind, and skips to the present")

    def _skip(self, task: Task, trouble: str = "", is_news: bool = False) -> None:
        trouble = trouble or self._trouble or "had no time left when the run was stopped"
        now_s = self._timeouts.awake_s()
        if now_s - self._skipped_s > NOTE_EVERY_S or is_news:
            time_ns, outcome = int(task.verdicts.time_ns[0]), GIVEN_UP if is_news else ""
            self._note(Note(time_ns, "slow", self.judge.group.source, trouble, self.judge.name, outcome=outcome))
        self._trouble, self._skipped_s = trouble, now_s
        task.skip()
