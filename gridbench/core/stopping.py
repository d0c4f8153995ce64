"""A request to stop a run. Each thing that the run waits for has a share of the ten seconds in which it must end."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from gridbench.core.errors import GridbenchError

SIGHUP = getattr(signal, "SIGHUP", None)  # Windows has none
SIGNALS = [number for number in (signal.SIGINT, signal.SIGTERM, SIGHUP) if number]

# Seconds after the request, at which the run stops waiting:
PROPOSALS_UNTIL_S = 1.5  # for attacks
ANSWERS_UNTIL_S = 2.5  # for detectors
FORWARDING_UNTIL_S = 5.5  # for InfluxDB; the rest waits in the journal
REPORT_UNTIL_S = 7.0
CONSOLE_UNTIL_S = 8.0  # for browsers to fetch the result


class Stop:
    def __init__(self, request: threading.Event | None = None) -> None:
        self._request = request or threading.Event()
        self._since_s: float | None = None

    @property
    def is_asked(self) -> bool:
        if self._since_s is None and self._request.is_set():
            self._since_s = time.monotonic()
        return self._since_s is not None

    def is_past(self, seconds: float) -> bool:
        return self.is_asked and time.monotonic() - (self._since_s or 0) > seconds


class Stopped(KeyboardInterrupt):
    """A signal has ended some work. Its text says what was kept."""


_has_interrupted = False


def interrupt() -> NoReturn:
    """End the work from within a signal's handler, wherever it is."""
    global _has_interrupted
    _has_interrupted = True
    handle_signals(heed_only_ctrl_c)
    raise Stopped


@contextmanager
def interruptible() -> Iterator[None]:
    """A library that is interrupted may raise an error of its own instead, with no trace of the cause."""
    try:
        yield
    except Exception as error:
        if _has_interrupted and not _arose_from_stop(error):
            raise Stopped from error
        raise


def _arose_from_stop(error: BaseException) -> bool:
    """Whether this is a failure to clean up, of which the user must hear."""
    return isinstance(error, GridbenchError | OSError) and stop_behind(error) is not None


def stop_behind(error: BaseException | None) -> Stopped | None:
    """The stop that was being handled when this error was raised."""
    if error is None or isinstance(error, Stopped):
        return error
    return stop_behind(error.__context__)


@contextmanager
def keeping(kept: Callable[[], str]) -> Iterator[None]:
    """If the work is stopped, `kept` saves what it has finished, and says what that is."""
    try:
        with interruptible():
            yield
    except Stopped:
        raise Stopped(kept()) from None


class StopRequest(threading.Event):
    """A request for a clean end, which knows whether the work has noticed it."""

    is_noticed = False
    is_overdue = False  # the work has had its time to notice, and is to be interrupted

    def is_set(self) -> bool:
        is_set = super().is_set()
        self.is_noticed = self.is_noticed or is_set
        return is_set


requests: list[StopRequest] = []  # of the work that has promised a clean end, the latest last


def handle_signals(handler: Callable[[int, object], None]) -> dict[int, Any]:
    """Return the handlers that this one replaces. Under nohup, a hang-up stays ignored."""
    is_kept = {number: number == SIGHUP and signal.getsignal(number) == signal.SIG_IGN for number in SIGNALS}
    return {number: signal.signal(number, handler) for number in SIGNALS if not is_kept[number]}


def heed_only_ctrl_c(number: int, _frame: object) -> None:
    """A handler for a program that is ending. A dropped terminal, or `timeout`, sends its signal twice."""
    if number == signal.SIGINT:
        interrupt()


@contextmanager
def stop_on_signals(pass_on: bool = False) -> Iterator[threading.Event]:
    """The first Ctrl-C, SIGTERM or SIGHUP asks for a clean end, and a further Ctrl-C does not wait.

    With `pass_on`, the program gets the signal once that end has come.
    """
    request = StopRequest()
    caught: list[int] = []

    def handle(number: int, frame: object) -> None:
        if request.is_overdue:
            interrupt()
        if caught:
            heed_only_ctrl_c(number, frame)
        caught.append(number)
        # The signal may have interrupted `request.wait`, which then holds the lock that `set` needs.
        threading.Thread(target=request.set, daemon=True).start()

    earlier = handle_signals(handle)
    requests.append(request)
    try:
        yield request
    finally:
        if pass_on or not caught:
            requests.remove(request)
        for number, handler in earlier.items():
            signal.signal(number, heed_only_ctrl_c if caught and not pass_on else handler)
    if pass_on and caught:
        signal.raise_signal(caught[0])
