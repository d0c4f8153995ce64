"""Tells a reading of what is happening now from an old one that has only just arrived. See docs/actions.md."""

from dataclasses import dataclass

from gridbench.clock import SECOND_NS
from gridbench.streams import Group

LEAST_AGE_LIMIT_NS, MOST_AGE_LIMIT_NS = 2 * SECOND_NS, 10 * SECOND_NS
PROOF_NS = SECOND_NS  # for so long a stream must keep its own pace, to show that it is no backlog
PACE_TOLERANCE = 0.2
DRIFT = 0.01  # how much a device's clock may gain or lose while its readings are fresh
UNSEEN_DRIFT = 0.001  # and while none is


def age_limit_ns(group: Group) -> int:
    """How late a reading may arrive, and how long after that its verdict may come."""
    return min(LEAST_AGE_LIMIT_NS + group.arrival_period_ns, MOST_AGE_LIMIT_NS)


class Freshness:
    """Follows one stream, and says of each reading in turn whether it is fresh."""

    def __init__(self, group: Group) -> None:
        limit_ns = age_limit_ns(group)
        self._stamped = _ByStamps(group.arrival_period_ns, limit_ns, group.speed)
        self._unstamped = _ByArrivals(group.arrival_period_ns, limit_ns)

    def is_fresh(self, arrival_ns: int, device_ns: int | None, was_queued: bool) -> bool:
        if device_ns is None:
            return self._unstamped.is_fresh(arrival_ns, was_queued)
        return self._stamped.is_fresh(arrival_ns, device_ns, was_queued)


@dataclass
class _ByStamps:
    """A reading's lag is its arrival less its stamp. A wrong clock keeps its lag, while that of a backlog shrinks."""

    period_ns: int
    limit_ns: int
    speed: float
    _last: tuple[int, int] | None = None  # the last reading's arrival and stamp
    _lag_ns: float = 0.0
    _is_fresh: bool = False
    _usual_lag_ns: float | None = None  # that of a fresh reading, once there has been one
    _fresh_at_ns: int = 0
    _was_set_back: bool = False  # the clock, since the last fresh reading
    _steady_since_ns: int | None = None
    _steady_lag_ns: float = 0.0

    def is_fresh(self, arrival_ns: int, device_ns: int, was_queued: bool) -> bool:
        last, self._last = self._last, (arrival_ns, device_ns)
        if last is None:
            self._lag_ns = arrival_ns - device_ns
            self._is_fresh = abs(self._lag_ns) <= self.limit_ns and not was_queued
            self._usual_lag_ns = self._lag_ns if self._is_fresh else None
            self._begin_proof(arrival_ns)
        else:
            self._follow(arrival_ns, arrival_ns - last[0], (device_ns - last[1]) / self.speed)
        if self._is_fresh:
            self._fresh_at_ns = arrival_ns
            self._was_set_back = False
            self._steady_since_ns = None
        return self._is_fresh

    def _follow(self, arrival_ns: int, waited_ns: int, step_ns: float) -> None:
        self._lag_ns += waited_ns - step_ns
        usual_ns = self._usual_lag_ns
        if self._is_fresh and usual_ns is not None and abs(self._lag_ns - usual_ns) <= self.limit_ns:
            drift_ns = DRIFT * min(waited_ns, self.period_ns)
            self._usual_lag_ns = min(max(self._lag_ns, usual_ns - drift_ns), usual_ns + drift_ns)
            return
        if step_ns < max(0, self.period_ns - self.limit_ns):
            self._was_set_back = True
        self._is_fresh = self._has_kept_pace(arrival_ns, waited_ns, step_ns) and self._can_be_its_clock(arrival_ns)
        if self._is_fresh:
            self._usual_lag_ns = self._lag_ns

    def _has_kept_pace(self, arrival_ns: int, waited_ns: int, step_ns: float) -> bool:
        """Judge by the readings that were waited for. The others come in a burst, or share a coarse stamp."""
        change_ns = abs(self._lag_ns - self._steady_lag_ns)
        if step_ns < 0:
            self._begin_proof(arrival_ns)
            return False
        if step_ns == 0 or waited_ns < min(step_ns, self.period_ns) / 2:
            if change_ns > self.limit_ns:
                self._steady_since_ns = None
            return False
        if self._steady_since_ns is None or change_ns > PACE_TOLERANCE * max(PROOF_NS, self.period_ns):
            self._begin_proof(arrival_ns)
            return False
        return arrival_ns - self._steady_since_ns >= PROOF_NS

    def _begin_proof(self, arrival_ns: int) -> None:
        self._steady_since_ns, self._steady_lag_ns = arrival_ns, self._lag_ns

    def _can_be_its_clock(self, arrival_ns: int) -> bool:
        """A lag that has grown while the stamps ran on is a delay on the way, however steady it is."""
        if self._usual_lag_ns is None or self._was_set_back:
            return True
        drift_ns = UNSEEN_DRIFT * (arrival_ns - self._fresh_at_ns)
        return self._lag_ns <= self._usual_lag_ns + self.limit_ns + drift_ns


@dataclass
class _ByArrivals:
    """With no stamps, a backlog shows only in that it follows an absence, and comes faster than the device sends."""

    period_ns: int
    limit_ns: int
    _last_ns: int | None = None
    _was_after_silence: bool = False
    _doubted_since_ns: int | None = None
    _count: int = 0  # of the readings since then

    def is_fresh(self, arrival_ns: int, was_queued: bool) -> bool:
        is_after_silence = self._last_ns is not None and arrival_ns - self._last_ns > self.period_ns + self.limit_ns
        # A device that reports only now and then comes after a silence every time.
        ends_an_outage = is_after_silence and not self._was_after_silence
        self._was_after_silence = is_after_silence or self._last_ns is None
        self._last_ns = arrival_ns
        if was_queued or ends_an_outage:
            self._doubted_since_ns, self._count = arrival_ns, 0
        elif self._doubted_since_ns is not None:
            self._count += 1
            elapsed_ns = arrival_ns - self._doubted_since_ns
            if self._count * self.period_ns - elapsed_ns > PACE_TOLERANCE * max(PROOF_NS, self.period_ns):
                self._doubted_since_ns, self._count = arrival_ns, 0
            elif elapsed_ns >= PROOF_NS:
                self._doubted_since_ns = None
        return self._doubted_since_ns is None
