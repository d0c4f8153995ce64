"""Detectors and attacks work in threads of their own, so that the pipeline can stop waiting for one."""

import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

from gridbench.stopping import ANSWERS_UNTIL_S, PROPOSALS_UNTIL_S, Stop

T = TypeVar("T")

LIVE_TIMEOUT_S, VIRTUAL_TIMEOUT_S = 10.0, 30.0
LOOK_EVERY_S = 0.05
LONGEST_TURN_S = 0.25


class Patience:
    """How long a run waits for its detectors and attacks."""

    def __init__(
        self,
        live: bool = False,
        timeout_s: float | None = None,
        stop: Stop | None = None,
        until_s: float = ANSWERS_UNTIL_S,
    ) -> None:
        """`until_s` is the time after a stop at which it waits no more."""
        self.live = live
        self.timeout_s = timeout_s or (LIVE_TIMEOUT_S if live else VIRTUAL_TIMEOUT_S)
        self._stop, self._until_s = stop or Stop(), until_s
        self._awake_s, self._read_s = 0.0, time.monotonic()

    def with_attacks(self) -> "Patience":
        """It ends sooner, so that an attack which hangs leaves the detectors their time."""
        return Patience(self.live, self.timeout_s, self._stop, PROPOSALS_UNTIL_S)

    def awake_s(self) -> float:
        """A clock that leaves out the time in which the whole bench stood still, which is no detector's fault."""
        now_s = time.monotonic()
        self._awake_s += min(now_s - self._read_s, LONGEST_TURN_S)
        self._read_s = now_s
        return self._awake_s

    @property
    def is_over(self) -> bool:
        return self._stop.is_past(self._until_s)

    def wait_for(self, answer: Future[Any], limit_s: float) -> bool:
        """Whether it came in time."""
        until_s = self.awake_s() + limit_s
        while not answer.done() and self.awake_s() < until_s and not self.is_over:
            wait([answer], LOOK_EVERY_S)
        return answer.done()


class Worker:
    """Makes one call at a time. Unlike the standard executors, it never holds up the end of the program."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._last: Future[Any] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._last and not self._last.done() and self._thread and self._thread.is_alive())

    def submit(self, call: Callable[[], T]) -> Future[T]:
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._work, name=self._name, daemon=True)
            self._thread.start()
        self._last = Future()
        self._calls.put((self._last, call))
        return self._last

    def interrupt(self) -> None:
        """End a call that spins in Python, and so slows every other thread. A blocked one ends when it wakes."""
        if self.is_busy and self._thread and self._thread.ident:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread.ident), ctypes.py_object(SystemExit))

    def close(self) -> None:
        self.interrupt()
        self._calls.put(None)

    def _work(self) -> None:
        for answer, call in iter(self._calls.get, None):
            try:
                answer.set_result(call())
            except BaseException as error:
                answer.set_exception(error)
