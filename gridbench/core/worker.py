"""A thread for calls that may take long, so that the caller can stop waiting for one."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

ENDS_WITHIN_S = 0.5  # once it is given up, a call that waits for a child process

_current = threading.local()


class GivenUp(BaseException):
    """Nobody waits for this thread's work any more."""


def check_still_wanted() -> None:
    """Long work calls this between its steps. Raises GivenUp in a worker that has been given up."""
    if _ends_at_s() < math.inf:
        raise GivenUp


def is_past_its_grace() -> bool:
    """Whether this thread must now end even the step that it is in."""
    return time.monotonic() >= _ends_at_s()


def _ends_at_s() -> float:
    worker: Worker | None = getattr(_current, "worker", None)
    return worker.ends_at_s if worker else math.inf


class Worker:
    """Makes one call at a time. Unlike the standard executors, it never holds up the end of the program."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._last: Future[Any] | None = None
        self.ends_at_s = math.inf

    @property
    def is_busy(self) -> bool:
        return bool(self._last and not self._last.done())

    def submit(self, call: Callable[[], T]) -> Future[T]:
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name=self._name, daemon=True)
            self._thread.start()
        self._last = Future()
        self._calls.put((self._last, call))
        return self._last

    def give_up(self, grace_s: float = 0.0) -> None:
        """End the call under way at its next step. A child process that it waits for is killed after `grace_s`."""
        self.ends_at_s = min(self.ends_at_s, time.monotonic() + grace_s)
        self._calls.put(None)

    def close(self) -> None:
        """Give up, and wait for that to take effect."""
        self.give_up()
        if self._last:
            wait([self._last], ENDS_WITHIN_S)

    def _work(self) -> None:
        _current.worker = self
        for answer, call in iter(self._calls.get, None):
            try:
                answer.set_result(call())
            except BaseException as error:
                answer.set_exception(error)
