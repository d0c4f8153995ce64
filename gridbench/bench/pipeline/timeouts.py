"""Detectors and attacks work in threads of their own, so that the pipeline can stop waiting for one."""

import time
from concurrent.futures import Future, wait
from typing import Any

from gridbench.core.stopping import ANSWERS_UNTIL_S, PROPOSALS_UNTIL_S, Stop

LIVE_TIMEOUT_S, VIRTUAL_TIMEOUT_S = 10.0, 30.0
LOOK_EVERY_S = 0.05
LONGEST_TURN_S = 0.25


class Timeouts:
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

    def with_attacks(self) -> "Timeouts":
        """Make the attacks' timeouts, which end sooner, so that one which hangs leaves the detectors their time."""
        return Timeouts(self.live, self.timeout_s, self._stop, PROPOSALS_UNTIL_S)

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
