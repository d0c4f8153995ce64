"""The three ways in which samples of several streams are put on common ticks. See docs/detectors.md.

Each goes by the times that the journal keeps, and not by the order of the calls, so a replay joins what its run joined.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gridbench.core.arrays import Flags, Floats
from gridbench.core.clock import NEVER_NS, SECOND_NS
from gridbench.core.labels import ABSENT
from gridbench.core.streams import Group
from gridbench.core.windows import NEAR

HELD_FOR = 1.75  # of its period, a slow stream's last sample stands for it
LONGEST_HOLD_NS = 10 * SECOND_NS  # a concentrator keeps a frame that is stamped ahead for so long, beyond its wait


class MemberSample(NamedTuple):
    time_ns: int
    stamp_ns: int | None  # None where the clock had no lock
    seen_stamp_ns: int | None
    clean: Floats
    seen: Floats
    touched: Flags
    attack: str
    truth: str
    onset_ns: int
    is_stale: bool


@dataclass(eq=False)
class Member:
    """One of the streams that are joined, with its recent samples."""

    name: str
    places: list[int]  # of its channels in the joined stream
    group: Group | None  # as the bench describes it, until it has been heard
    stream: str = ""
    first: MemberSample | None = None
    samples: deque[MemberSample] = field(default_factory=deque)
    truth: tuple[str, int] = (ABSENT, 0)  # and its onset, at the last tick at which it had a sample

    @property
    def first_ns(self) -> int:
        return self.first.time_ns if self.first else NEVER_NS

    @property
    def period_ns(self) -> int:
        return self.group.arrival_period_ns if self.group else 0

    @property
    def near_ns(self) -> float:
        return NEAR * self.period_ns

    def is_known_until(self, time_ns: float, heard_until_ns: int) -> bool:
        """Whether all its samples up to then have been added."""
        return time_ns < heard_until_ns or (bool(self.samples) and self.samples[-1].time_ns >= time_ns)

    def is_outdated(self, sample: MemberSample, tick_ns: int) -> bool:
        """Whether a sample has waited too long for its tick to move hardware, as one that is stamped ahead does."""
        limit_ns = self.group.age_limit_ns if self.group else 0
        return tick_ns - sample.time_ns > max(limit_ns, HELD_FOR * self.period_ns)

    def forget(self, before_ns: float) -> None:
        while len(self.samples) > 1 and self.samples[0].time_ns < before_ns:
            self.samples.popleft()


class Tick(NamedTuple):
    time_ns: int  # when its last sample arrived, or was given up
    pace_ns: int
    clean: list[MemberSample | None]  # for each member
    seen: list[MemberSample | None]


class Alignment(ABC):
    def __init__(self, members: Sequence[Member], group: Group, origin_ns: int, start_ns: int) -> None:
        """`group` is that of the joined stream, whose first tick is at about `start_ns`."""
        self._members, self._group, self._origin_ns, self._start_ns = members, group, origin_ns, start_ns

    @abstractmethod
    def next_tick(self, heard_until_ns: int, end_ns: float) -> Tick | None:
        """Return the next tick, once no later sample can change it. None is due after `end_ns`."""

    @abstractmethod
    def needed_from_ns(self, heard_until_ns: int) -> int:
        """The bench time of the next tick, or one before it."""

    def add(self, member: Member, samples: Sequence[MemberSample]) -> None:  # noqa: B027 (optional)
        """Take note of samples that have just been added to a member."""

    def out_of_step_s(self) -> dict[str, float]:
        """For each stream that has long missed its ticks, how far its stamps are ahead of them."""
        return {}


class ByArrival(Alignment):
    """At evenly spaced ticks, each stream gives the sample that arrived nearest to the tick."""

    def __init__(self, members: Sequence[Member], group: Group, origin_ns: int, start_ns: int) -> None:
        super().__init__(members, group, origin_ns, start_ns)
        earliest_ns = start_ns - min(member.period_ns for member in members if member.group) / 2
        self._tick = max(0, math.ceil((earliest_ns - origin_ns) / group.arrival_period_ns))

    def needed_from_ns(self, heard_until_ns: int) -> int:
        return self._origin_ns + round(self._tick * SECOND_NS / (self._group.rate_hz * self._group.speed))

    def next_tick(self, heard_until_ns: int, end_ns: float) -> Tick | None:
        tick_ns = self.needed_from_ns(heard_until_ns)
        if tick_ns > end_ns:
            return None
        if not all(one.is_known_until(tick_ns, heard_until_ns - round(one.near_ns)) for one in self._members):
            return None
        samples = [_nearest(member, tick_ns) for member in self._members]
        time_ns = max([tick_ns, *(sample.time_ns for sample in samples if sample)])
        self._tick += 1
        return Tick(time_ns, (self._tick - 1) * self._group.period_ns, samples, samples)


def _nearest(member: Member, time_ns: int) -> MemberSample | None:
    best = None
    for sample in member.samples:
        if sample.time_ns > time_ns + member.near_ns:
            break
        if abs(sample.time_ns - time_ns) <= (abs(best.time_ns - time_ns) - 1 if best else member.near_ns):
            best = sample
    return best


class BySlowestStream(Alignment):
    """Each sample of a slow stream is a tick, and meets the latest sample of every other. So no verdict waits."""

    def __init__(self, members: Sequence[Member], group: Group, origin_ns: int, start_ns: int) -> None:
        super().__init__(members, group, origin_ns, start_ns)
        self._slowest = max(members, key=lambda member: member.period_ns)
        self._last_ns: int | None = None
        self._overdue_ns = start_ns  # the time of the next tick, unless a sample comes sooner

    def needed_from_ns(self, heard_until_ns: int) -> int:
        return min(self._next_ns(), max(heard_until_ns, self._last_ns or 0))

    def _next_ns(self) -> int:
        if self._last_ns is None:
            return self._start_ns
        later_ns = (sample.time_ns for sample in self._slowest.samples if sample.time_ns > self._last_ns)
        return min(next(later_ns, NEVER_NS), self._overdue_ns)

    def next_tick(self, heard_until_ns: int, end_ns: float) -> Tick | None:
        time_ns = self._next_ns()
        if time_ns > end_ns or not all(one.is_known_until(time_ns, heard_until_ns) for one in self._members):
            return None
        samples = [_latest(member, time_ns) for member in self._members]
        own, period_ns = samples[self._members.index(self._slowest)], self._slowest.period_ns
        self._overdue_ns = own.time_ns + round(HELD_FOR * period_ns) if own else time_ns + period_ns
        self._last_ns = time_ns
        return Tick(time_ns, round((time_ns - self._origin_ns) * self._group.speed), samples, samples)


def _latest(member: Member, time_ns: int) -> MemberSample | None:
    latest = None
    for sample in member.samples:
        if sample.time_ns > time_ns:
            break
        latest = sample
    held_ns = max(round(HELD_FOR * member.period_ns), SECOND_NS // 2)
    return latest if latest and time_ns - latest.time_ns < held_ns else None


class _Found(NamedTuple):
    """What one stream has for a tick."""

    sample: MemberSample | None  # None if a later frame has shown that the tick's own is lost
    known_ns: int  # from when


def _in_step(samples: Sequence[MemberSample], within_ns: int) -> list[MemberSample]:
    """Keep the samples of the clocks that most agree with. In a tie, the bench's own clock decides."""
    lags_ns = [one.time_ns - one.stamp_ns for one in samples if one.stamp_ns is not None]

    def support(lag_ns: int) -> tuple[int, int]:
        return sum(abs(other_ns - lag_ns) <= within_ns for other_ns in lags_ns), -abs(lag_ns)

    best_ns = max(lags_ns, key=support, default=0)
    return [one for one in samples if one.stamp_ns is None or abs(one.time_ns - one.stamp_ns - best_ns) <= within_ns]


class ByStamps(Alignment):
    """Gathers the frames with one stamp as a phasor data concentrator does, for each twin by its own stamps.

    A tick waits for its missing frames from the arrival of its first. A frame without lock is placed by its arrival.
    """

    def __init__(self, members: Sequence[Member], group: Group, origin_ns: int, start_ns: int, wait_ns: int) -> None:
        super().__init__(members, group, origin_ns, start_ns)
        self._wait_ns = wait_ns
        oldest_ns = start_ns - wait_ns - group.period_ns
        # The frames that have not been used yet, in the order of their arrival.
        self._clean = {member: deque(one for one in member.samples if one.time_ns > oldest_ns) for member in members}
        self._seen = {member: queue.copy() for member, queue in self._clean.items()}
        self._missed_ticks = dict.fromkeys(members, 0)  # in a row
        slowest_first = sorted(members, key=lambda member: -member.period_ns)
        firsts = [member.first for member in slowest_first if member.first and member.first_ns <= start_ns]
        firsts = _in_step(firsts, wait_ns + group.period_ns)
        self._lag_ns = next((one.time_ns - one.stamp_ns for one in firsts if one.stamp_ns is not None), 0)
        self._anchor_ns = self._stamp_of(firsts[0])
        ahead_ns = max(map(self._stamp_of, firsts)) - self._anchor_ns
        self._tick = math.ceil(ahead_ns * group.rate_hz / SECOND_NS - 0.01)  # the first that all can have
        self._pace_ns = 0
        self._expected_ns = start_ns + (group.period_ns if self._tick else 0)  # of the next tick's first frame
        self._last_ns = start_ns - group.period_ns

    def add(self, member: Member, samples: Sequence[MemberSample]) -> None:
        self._clean[member] += samples
        self._seen[member] += samples

    def needed_from_ns(self, heard_until_ns: int) -> int:
        return self._last_ns

    def out_of_step_s(self) -> dict[str, float]:
        long_ticks = 2 * SECOND_NS / self._group.period_ns + 2
        ahead_s = {}
        for member, missed in self._missed_ticks.items():
            if missed > long_ticks and (sample := _latest(member, self._last_ns)):
                lag_ns = sample.time_ns - self._stamp_of(sample)
                if abs(lag_ns - self._lag_ns) > self._wait_ns:
                    ahead_s[member.name] = (self._lag_ns - lag_ns) / SECOND_NS
        return ahead_s

    def next_tick(self, heard_until_ns: int, end_ns: float) -> Tick | None:
        if self._expected_ns > end_ns:
            return None
        found = self._clean_frames(heard_until_ns)
        if found is None:
            return None
        if not any(one.sample for one in found) and self._follow_a_jump(max(one.known_ns for one in found)):
            return self.next_tick(heard_until_ns, end_ns)
        deadline_ns = self._deadline_ns(found)
        seen = [self._seen_frame(*pair, deadline_ns) for pair in zip(self._members, found, strict=True)]
        for member, one in zip(self._members, seen, strict=True):
            if one.sample is None and not member.is_known_until(one.known_ns, heard_until_ns):
                return None
        time_ns = max(one.known_ns for one in (*found, *seen))
        tick = Tick(time_ns, self._pace_ns, [one.sample for one in found], [one.sample for one in seen])
        self._go_on(tick)
        return tick

    @property
    def _tick_stamp_ns(self) -> int:
        return self._anchor_ns + round(self._tick * SECOND_NS / self._group.rate_hz)

    def _stamp_of(self, sample: MemberSample, is_seen: bool = False) -> int:
        stamp_ns = sample.seen_stamp_ns if is_seen else sample.stamp_ns
        return sample.time_ns - self._lag_ns if stamp_ns is None else stamp_ns

    def _side(self, member: Member, sample: MemberSample, is_seen: bool = False) -> int:
        """Return 0 for a frame of this tick, -1 for an earlier one and 1 for a later one."""
        ahead_ns = self._stamp_of(sample, is_seen) - self._tick_stamp_ns
        near_ns = member.near_ns if sample.stamp_ns is None else member.period_ns / 2
        if ahead_ns < -near_ns:
            return -1
        return 0 if ahead_ns <= near_ns else 1

    def _deadline_ns(self, found: Sequence[_Found | None]) -> int:
        arrivals_ns = [one.known_ns for one in found if one and one.sample and not self._is_early(one.sample)]
        first_ns = min(arrivals_ns, default=NEVER_NS)
        return (first_ns if first_ns <= self._expected_ns + self._wait_ns else self._expected_ns) + self._wait_ns

    def _is_early(self, sample: MemberSample) -> bool:
        """A frame that was stamped ahead has long been here, and says nothing of when the others will come."""
        return sample.time_ns < self._expected_ns - self._wait_ns - 2 * self._group.period_ns

    def _clean_frames(self, heard_until_ns: int) -> list[_Found] | None:
        found = [self._clean_frame(member) for member in self._members]
        deadline_ns = self._deadline_ns(found)
        in_time = []
        for member, one in zip(self._members, found, strict=True):
            if one and one.known_ns <= deadline_ns:
                in_time.append(one)
            elif member.is_known_until(deadline_ns, heard_until_ns):
                in_time.append(_Found(None, deadline_ns))
            else:
                return None
        return in_time

    def _clean_frame(self, member: Member) -> _Found | None:
        for sample in self._clean[member]:
            side = self._side(member, sample)
            if side == 0:
                return _Found(sample, sample.time_ns)
            # One wild stamp must not count as the loss of all the frames up to it.
            if side > 0 and (sample.time_ns > self._last_ns or not self._is_far(sample)):
                return _Found(None, sample.time_ns)
        return None

    def _seen_frame(self, member: Member, clean: _Found, deadline_ns: int) -> _Found:
        until_ns = deadline_ns if clean.sample else clean.known_ns
        for sample in self._seen[member]:
            if sample.time_ns > until_ns:
                break
            if self._side(member, sample, is_seen=True) == 0:
                return _Found(sample, sample.time_ns)
        return _Found(None, until_ns)

    def _is_far(self, sample: MemberSample) -> bool:
        return abs(self._stamp_of(sample) - self._tick_stamp_ns) > self._wait_ns + 2 * self._group.period_ns

    def _follow_a_jump(self, until_ns: int) -> bool:
        """Where no stream has a frame for this tick, but frames with far other stamps do come, go on from those."""
        waiting = (sample for queue in self._clean.values() for sample in queue)
        recent = [sample for sample in waiting if self._last_ns < sample.time_ns <= until_ns]
        if not recent or not all(map(self._is_far, recent)):
            return False
        first = min(recent, key=lambda sample: sample.time_ns)
        period_ns = self._group.period_ns
        self._tick = round((self._stamp_of(first) - self._anchor_ns) * self._group.rate_hz / SECOND_NS)
        self._pace_ns += max(0, round((first.time_ns - self._expected_ns) / period_ns)) * period_ns
        self._expected_ns = self._last_ns = first.time_ns
        return True

    def _go_on(self, tick: Tick) -> None:
        used = [sample for sample in tick.clean if sample]
        locked_ns = [sample.time_ns for sample in used if sample.stamp_ns is not None and not self._is_early(sample)]
        if locked_ns:
            self._expected_ns = min(locked_ns)
            self._lag_ns = self._expected_ns - self._tick_stamp_ns
        self._expected_ns += self._group.period_ns
        self._pace_ns += self._group.period_ns
        self._last_ns = max(self._last_ns, tick.time_ns)
        self._tick += 1
        oldest_ns = self._last_ns - self._wait_ns - LONGEST_HOLD_NS
        for member, sample in zip(self._members, tick.clean, strict=True):
            self._missed_ticks[member] = 0 if sample else self._missed_ticks[member] + 1
            for queue, is_seen in ((self._clean[member], False), (self._seen[member], True)):
                while queue and queue[0].time_ns <= self._last_ns:
                    if queue[0].time_ns >= oldest_ns and self._side(member, queue[0], is_seen) >= 0:
                        break
                    queue.popleft()
