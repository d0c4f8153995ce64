"""Keeps one judge's tasks in order while its detector works. A detector that is slow or hangs costs only itself."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import numpy as np

from gridbench.bench.pipeline.judge import Judge, Task
from gridbench.bench.pipeline.patience import Patience
from gridbench.clock import NEVER_NS, SECOND_NS
from gridbench.models.detectors.sessions import Answers, Windows
from gridbench.streams import Note
from gridbench.worker import Worker

BEHIND_S = 1.0  # or one of its ticks, if that is longer: the longest that a window waits for a busy detector
LAST_ANSWER_S = 2.0  # the least wait for a call when the run ends
QUICK_S, QUICK_WINDOWS = 0.003, 8
NOTE_EVERY_S = 60.0
MOST_STUCK_CALLS = 8  # each keeps a thread


class _Waiting(NamedTuple):
    task: Task
    since_s: float


class _Call(NamedTuple):
    task: Task
    since_s: float
    answers: Future[Answers]


class JudgeQueue:
    def __init__(
        self, judge: Judge, patience: Patience, note: Callable[[Note], None], wake: Callable[[], None]
    ) -> None:
        """`wake` is called from the detector's thread when it has answered."""
        self.judge = judge
        self._patience, self._note, self._wake = patience, note, wake
        self._worker = Worker(f"detector {judge.name}")
        self._given_up: list[Worker] = []
        self._waiting: deque[_Waiting] = deque()
        self._call: _Call | None = None
        self._behind_s = max(BEHIND_S, judge.rule.tick_ns / SECOND_NS)
        self._is_behind = self._is_given_up = False
        self._longest_call_s = 0.0
        self._quick_windows = 0.0  # how many it would answer in QUICK_S, by its last call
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
        is_recent = self._patience.awake_s() - self._skipped_s < 3 * self._behind_s
        return f"{self.judge.name} {self._trouble}" if is_recent else ""

    def add(self, task: Task) -> None:
        if len(task.verdicts):
            self._waiting.append(_Waiting(task, self._patience.awake_s()))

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
            elif self._is_given_up or self._patience.is_over:
                self._skip(self._waiting[0].task)
            elif sum(worker.is_busy for worker in self._given_up) >= MOST_STUCK_CALLS:
                self._skip(
                    self._waiting[0].task, f"is stuck in {MOST_STUCK_CALLS} calls, and is not asked until one ends"
                )
            else:
                self._ask()

    def close(self) -> None:
        self._worker.close()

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
        if self._is_quick(task):
            self._ask_at_once(task)
            return
        answers = self._worker.submit(partial(self._timed, task.windows))
        answers.add_done_callback(lambda _: self._wake())
        self._call = _Call(task, self._patience.awake_s(), answers)

    def _is_quick(self, task: Task) -> bool:
        """One of gridbench's own detectors cannot hang, and a few windows take it less time than a change of thread."""
        is_small = len(task.asked) <= min(self._quick_windows, QUICK_WINDOWS)
        return is_small and not self.judge.detector.is_users_own

    def _ask_at_once(self, task: Task) -> None:
        assert task.windows is not None
        self.judge.fill_in(task, self._timed(task.windows))
        task.windows = None
        self._waiting.append(_Waiting(task, 0.0))

    def _timed(self, windows: Windows) -> Answers:
        began_s = time.thread_time()
        answers = self.judge.session.judge(windows)
        self._quick_windows = len(windows.stream) * QUICK_S / max(time.thread_time() - began_s, 1e-6)
        return answers

    def _has_ended(self, call: _Call, closing: bool) -> bool:
        patience = self._patience
        limit_s = patience.timeout_s if self.judge.detector.is_users_own else math.inf
        if not patience.live:
            patience.wait_for(call.answers, limit_s)
        elif closing:
            patience.wait_for(call.answers, min(limit_s, max(LAST_ANSWER_S, 2 * self._longest_call_s)))
        took_s = patience.awake_s() - call.since_s
        if call.answers.done():
            self._longest_call_s = max(self._longest_call_s, took_s)
            self.judge.fill_in(call.task, call.answers.result())
            return True
        if patience.live and not closing and took_s < limit_s and not patience.is_over:
            return False
        self._replace_worker()
        self._is_given_up = closing or not patience.live
        timeout = "; a drill's `timeout` can allow more" if took_s >= limit_s else ""
        self._skip(call.task, f"gave no answer in {took_s:.1f} s{timeout}", is_news=True)
        return True

    def _replace_worker(self) -> None:
        """A call that is blocked ends only when it wakes, so the next one is made in another thread."""
        self._worker.close()
        self.judge.detector.give_up_call()
        self._given_up = [worker for worker in (*self._given_up, self._worker) if worker.is_busy]
        self._worker = Worker(f"detector {self.judge.name}")

    def _skip_stale(self) -> None:
        stale_s = self._patience.awake_s() - self._behind_s
        for task, since_s in self._waiting:
            if task.windows and since_s < stale_s:
                self._is_behind = True
                self._skip(task, "has fallen behind, and skips to the present")

    def _skip(self, task: Task, trouble: str = "", is_news: bool = False) -> None:
        trouble = trouble or self._trouble or "had no time left when the run was stopped"
        now_s = self._patience.awake_s()
        if now_s - self._skipped_s > NOTE_EVERY_S or is_news:
            self._note(Note(int(task.verdicts.time_ns[0]), "slow", self.judge.group.source, trouble, self.judge.name))
        self._trouble, self._skipped_s = trouble, now_s
        task.skip()
