"""A request to stop a run. Each thing that the run waits for has a share of the ten seconds in which it must end."""

import threading
import time

# Seconds after the request, at which the run stops waiting:
ANSWERS_UNTIL_S = 2.5  # for detectors and attacks
FORWARDING_UNTIL_S = 5.5  # for InfluxDB; the rest waits in the journal
REPORT_UNTIL_S = 7.0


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
