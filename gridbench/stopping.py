"""A request to stop a run. Each thing that the run waits for has a share of the ten seconds in which it must end."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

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


@contextmanager
def stop_on_signals(pass_on: bool = False) -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM asks for a clean end, and a second one does not wait.

    With `pass_on`, the program gets the signal once that end has come.
    """
    stopping = threading.Event()
    caught: list[int] = []

    def handle(number: int, _frame: object) -> None:
        if stopping.is_set():
            raise KeyboardInterrupt
        caught.append(number)
        stopping.set()

    earlier = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stopping
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    if pass_on and caught:
        signal.raise_signal(caught[0])
