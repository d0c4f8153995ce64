"""A thread for calls that may hang, so that the caller can stop waiting for one."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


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
