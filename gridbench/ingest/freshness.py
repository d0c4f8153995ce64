"""Tells a reading of what is happening now from an old one that has only just arrived. See docs/actions.md."""

from collections import deque
from dataclasses import dataclass, field

from gridbench.core.clock import SECOND_NS
from gridbench.core.streams import Group

PROOF_NS = SECOND_NS  # for so long a stream must keep its own pace, to show that it is no backlog
JITTER = 0.2  # of a second or a period: a lag that changes by more begins the proof anew
PACE_TOLERANCE = 0.03
PACE_MEASURED_OVER_NS = 10 * SECOND_NS
DRIFT = 0.01  # how much a device's clock may gain or lose while its readings are fresh
UNSEEN_DRIFT = 0.001  # and while none is
REMEMBERED_OUTAGES = 16


class Freshness:
    """Follows one stream, and says of each reading in turn whether it is fresh."""

    def __init__(self, group: Group) -> None:
        limit_ns = group.age_limit_ns
        self._stamped = _ByStamps(group.arrival_period_ns, limit_ns, group.speed)
        self._unstamped = _ByArrivals(group.arrival_period_ns, limit_ns)

    def is_fresh(self, arrival_ns: int, device_ns: int | None, was_queued: bool) -> bool:
        if device_ns is None:
            return self._unstamped.is_fresh(arrival_ns, was_queued)
        return self._stamped.is_fresh(arrival_ns, device_ns, was_queued)


@dataclass
class _PaceProof:
    """Shows that a stream's lag is steady. With much jitter, that takes longer than PROOF_NS."""

    period_ns: int
    since_ns: int | None = None
    lag_ns: float = 0.0
    _needed_ns: int = PROOF_NS

    def begin(self, arrival_ns: int, lag_ns: float) -> None:
        self.since_ns, self.lag_ns, self._needed_ns = arrival_ns, lag_ns, PROOF_NS

    def holds(self, arrival_ns: int, lag_ns: float, tolerance: float = PACE_TOLERANCE) -> bool:
        if self.since_ns is None or arrival_ns - self.since_ns < self.period_ns / 4:  # it begins at the end of a burst
            self.begin(arrival_ns, lag_ns)
            return False
        elapsed_ns, change_ns = arrival_ns - self.since_ns, abs(lag_ns - self.lag_ns)
        if elapsed_ns >= self._needed_ns and change_ns <= tolerance * elapsed_ns:
            return True
        if change_ns > JITTER * max(PROOF_NS, self.period_ns):
            self.begin(arrival_ns, lag_ns)
            if change_ns < JITTER * elapsed_ns:  # a slow drain, which jitter could hide from a short proof
                self._needed_ns = max(PROOF_NS, elapsed_ns)
        return False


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
    _outages: deque[range] = field(default_factory=lambda: deque(maxlen=REMEMBERED_OUTAGES))  # the stamps skipped

    def __post_init__(self) -> None:
        self._proof = _PaceProof(self.period_ns)

    def is_fresh(self, arrival_ns: int, device_ns: int, was_queued: bool) -> bool:
        last, self._last = self._last, (arrival_ns, device_ns)
        if last is None:
            self._lag_ns = arrival_ns - device_ns
            self._is_fresh = abs(self._lag_ns) <= self.limit_ns and not was_queued
            self._usual_lag_ns = self._lag_ns if self._is_fresh else None
            self._proof.begin(arrival_ns, self._lag_ns)
        else:
            self._note_jumps(arrival_ns - last[0], last[1], device_ns)
            self._follow(arrival_ns, arrival_ns - last[0], (device_ns - last[1]) / self.speed)
        if self._is_fresh:
            self._fresh_at_ns = arrival_ns
            self._was_set_back = False
            self._proof.since_ns = None
        return self._is_fresh

    def _note_jumps(self, waited_ns: int, last_stamp_ns: int, stamp_ns: int) -> None:
        """Stamps that go back to those that an outage skipped are from a buffer, and no setting of the clock."""
        step_ns = (stamp_ns - last_stamp_ns) / self.speed
        if min(waited_ns, step_ns) > self.period_ns + self.limit_ns:
            self._outages.append(range(last_stamp_ns - self.limit_ns, stamp_ns))
        elif step_ns < max(0, self.period_ns - self.limit_ns):
            self._was_set_back = not any(stamp_ns in skipped for skipped in self._outages)

    def _follow(self, arrival_ns: int, waited_ns: int, step_ns: float) -> None:
        self._lag_ns += waited_ns - step_ns
        usual_ns = self._usual_lag_ns
        if self._is_fresh and usual_ns is not None and abs(self._lag_ns - usual_ns) <= self.limit_ns:
            drift_ns = DRIFT * min(waited_ns, self.period_ns)
            self._usual_lag_ns = min(max(self._lag_ns, usual_ns - drift_ns), usual_ns + drift_ns)
            return
        self._is_fresh = self._has_kept_pace(arrival_ns, waited_ns, step_ns) and self._can_be_its_clock(arrival_ns)
        if self._is_fresh:
            self._usual_lag_ns = self._lag_ns

    def _has_kept_pace(self, arrival_ns: int, waited_ns: int, step_ns: float) -> bool:
        """Judge by the readings that were waited for. The others come in a burst, or share a coarse stamp."""
        if step_ns < 0:
            self._proof.begin(arrival_ns, self._lag_ns)
            return False
        if step_ns == 0 or waited_ns < min(step_ns, self.period_ns) / 2:
            if abs(self._lag_ns - self._proof.lag_ns) > self.limit_ns:
                self._proof.since_ns = None
            return False
        has_caught_up = self._usual_lag_ns is not None and abs(self._lag_ns - self._usual_lag_ns) <= self.limit_ns
        return self._proof.holds(arrival_ns, self._lag_ns, JITTER if has_caught_up else PACE_TOLERANCE)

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
    _count: int = 0  # of the readings since the doubt began, or since the pace was last measured
    _counted_from_ns: int = 0

    def __post_init__(self) -> None:
        self._proof = _PaceProof(self.period_ns)  # under way while the readings are in doubt

    def is_fresh(self, arrival_ns: int, was_queued: bool) -> bool:
        is_first = self._last_ns is None
        is_after_silence = self._last_ns is not None and arrival_ns - self._last_ns > self.period_ns + self.limit_ns
        # A device that reports only now and then comes after a silence every time.
        ends_an_outage = is_after_silence and not self._was_after_silence
        self._was_after_silence = is_after_silence or is_first
        self._last_ns = arrival_ns
        self._count += 1
        if was_queued or ends_an_outage:
            self._count_from(arrival_ns)
            self._proof.begin(arrival_ns, 0.0)
        elif self._proof.since_ns is not None:
            self._follow_the_doubt(arrival_ns)
        elif is_first:
            self._count_from(arrival_ns)
        elif arrival_ns - self._counted_from_ns >= PACE_MEASURED_OVER_NS:  # a device may be faster than its `rate_hz`
            self._proof.period_ns = min(self.period_ns, (arrival_ns - self._counted_from_ns) // self._count)
            self._count_from(arrival_ns)
        return self._proof.since_ns is None

    def _follow_the_doubt(self, arrival_ns: int) -> None:
        lag_ns = arrival_ns - self._counted_from_ns - self._count * self._proof.period_ns
        if self._proof.holds(arrival_ns, min(lag_ns, self._proof.lag_ns)):  # a slower pace is no backlog
            self._proof.since_ns = None
            self._count_from(arrival_ns)

    def _count_from(self, arrival_ns: int) -> None:
        self._counted_from_ns, self._count = arrival_ns, 0
