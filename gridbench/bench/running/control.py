"""The one queue by which the console and the commands reach a live run. No other thread touches its timeline."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from gridbench.core.errors import BadInput

T = TypeVar("T")

ANSWER_WITHIN_S = 10.0
HAS_ENDED = "the run has ended"
TOO_BUSY = "the bench is too busy to answer, so nothing was done"


class ControlQueue:
    def __init__(self, wake: Callable[[], None]) -> None:
        """`wake` ends a wait of the pipeline's thread."""
        self._wake = wake
        self._requests: deque[tuple[Callable[[], Any], Future[Any], float]] = deque()  # each with its deadline
        self._followers: list[Callable[[], None]] = []
        self.is_closed = False

    def ask(self, work: Callable[[], T], within_s: float = ANSWER_WITHIN_S) -> T:
        """Have the pipeline's thread do the work between two blocks, in time or not at all. Call this from another."""
        result: Future[T] = Future()
        self._requests.append((work, result, time.monotonic() + within_s))
        self._wake()
        if self.is_closed and result.cancel():
            raise BadInput(HAS_ENDED)
        try:
            return result.result(within_s)
        except TimeoutError:
            if not result.cancel():  # it has only just begun
                return result.result()
            raise BadInput(TOO_BUSY) from None

    def follow(self, take_snapshot: Callable[[], None]) -> None:
        """Have this called in the pipeline's thread with each status, and before each request is answered."""
        self._followers.append(take_snapshot)

    def publish(self) -> None:
        for take_snapshot in self._followers:
            take_snapshot()

    def serve(self) -> None:
        while self._requests:
            work, result, deadline_s = self._requests.popleft()
            if result.set_running_or_notify_cancel():
                self._answer(work, result, deadline_s)

    def close(self) -> None:
        self.is_closed = True
        self.serve()

    def _answer(self, work: Callable[[], Any], result: Future[Any], deadline_s: float) -> None:
        try:
            if self.is_closed:
                raise BadInput(HAS_ENDED)
            if time.monotonic() > deadline_s:  # after a pause, this thread may wake before the one that asked
                raise BadInput(TOO_BUSY)
            value = work()
            self.publish()
        except Exception as error:  # the request's failure, and not the run's
            result.set_exception(error)
        else:
            result.set_result(value)
