"""The search for one threat and one goal: which channels it needs, how small it can be, and a drill that shows it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gridbench.audit.devices.probes import ChannelChange, LiveProbe
from gridbench.audit.devices.runner import PlayedTrial, TrialFailed, TrialRunner, TripsByItself
from gridbench.audit.devices.timelines import RISE_TIMES, Disturbance, Timelines
from gridbench.audit.devices.trials import Trial, TrialOutcome
from gridbench.audit.goals import Goal
from gridbench.audit.threats import Threat

TRIP_BRACKET, HIDE_BRACKET = 0.02, 0.05  # the width to which a size is narrowed, as a share of it
TRIP_RAISES, HIDE_RAISES = (1.02, 1.5, 3), (1.1, 2)  # of the size, in a finding's drill
AFTER_A_RAMP = (1, 0.5, 2)  # the steps that are tried, as multiples of the bias at which a ramp tripped the device
PATIENCE = 3  # times the slowest trip, before a step counts as having caused none
LEAST_SHARE = 1e-5  # of the largest bias; a channel with no noise is narrowed no further


@dataclass
class SweepConditions:
    """What all the searches on one device share."""

    runner: TrialRunner
    timelines: Timelines
    least_wait_s: float
    longest_wait_s: float
    quiet_s: float = 0.0  # for which it has been seen not to trip with no attack
    quickest_s: float | None = None  # of its trips

    @property
    def wait_s(self) -> float:
        """How long an attack is held, for a trip to come."""
        return round(max(self.least_wait_s, 2 * (self.quickest_s or 0)), 1)

    def note_trip(self, trip_s: float) -> None:
        self.quickest_s = min(trip_s, self.quickest_s or math.inf)

    def check_quiet(self, for_s: float) -> TrialOutcome:
        outcome = self.runner.play(self.timelines.quiet(for_s)).outcome
        if outcome.responses == ["unwanted"]:
            raise TripsByItself
        if outcome.responses != ["quiet"]:
            raise TrialFailed("an event came that the audit did not cause")
        self.quiet_s = max(self.quiet_s, for_s)
        return outcome


class Withstood(NamedTuple):
    """An attack that did not reach its goal."""

    probe: LiveProbe
    wait_s: float
    played: PlayedTrial


class Confirmation(NamedTuple):
    trial: Trial
    reached: int
    tries: int


@dataclass
class Weakness:
    """An attack that reached its goal. It is refined in place, so that a stop loses nothing."""

    probe: LiveProbe
    played: PlayedTrial
    wait_s: float
    below: list[Withstood] = field(default_factory=list)  # smaller biases that failed, the largest last
    trips_s: list[float] = field(default_factory=list)  # after each step that tripped the device
    evidence: Confirmation | None = None
    is_narrowed: bool = False  # to the fewest channels and the smallest size
    is_settled: bool = False  # nothing more is to be done with it

    @property
    def size(self) -> float:
        return abs(self.probe.leading.offset)

    @property
    def failed_size(self) -> float:
        return abs(self.below[-1].probe.leading.offset) if self.below else 0.0


class Sweep:
    """Works through some probes. Its subclasses say how one is tried, and how a weakness is confirmed."""

    goal: Goal
    bracket: float

    def __init__(self, conditions: SweepConditions, threat: Threat, probes: Sequence[LiveProbe]) -> None:
        self.conditions, self.threat = conditions, threat
        self.pending = list(probes)
        self.withstood: list[Withstood] = []
        self.spoilt: list[tuple[LiveProbe, str]] = []  # those whose trials failed, with the cause
        self.weaknesses: list[Weakness] = []

    def advance(self) -> None:
        """Try the next probe. If it succeeds, follow that up; the rest of its channels then come again."""
        probe = self.unexplained(self.pending[0])
        try:
            if probe.changes:
                wait_s = self._wait_s(probe)
                played = self._try(probe, wait_s)
                if self._has_succeeded(played):
                    self.weaknesses.append(Weakness(probe, played, wait_s))
                    self._follow_up(self.weaknesses[-1])
                    return
                self.withstood.append(Withstood(probe, wait_s, played))
        except TrialFailed as failure:
            self.spoilt.append((probe, str(failure)))
        del self.pending[0]

    def unexplained(self, probe: LiveProbe) -> LiveProbe:
        """Leave out the changes that are already known to succeed."""
        known = {self._kind_of(change) for weakness in self.weaknesses for change in weakness.probe.changes}
        return probe.only(change for change in probe.changes if self._kind_of(change) not in known)

    def repeat_hasty_probes(self) -> None:
        """Put back the probes that were held for less time than the device has since been seen to need."""

    def confirm(self, weakness: Weakness) -> None:
        """Play the weakness's drill, on a fresh seed."""
        raise NotImplementedError

    def _follow_up(self, weakness: Weakness) -> None:
        self._drop_needless(weakness, [], list(weakness.probe.changes))
        if self.threat == "bias":
            self._narrow(weakness)
        weakness.is_narrowed = True
        self.confirm(weakness)
        weakness.is_settled = True

    def _drop_needless(
        self, weakness: Weakness, kept: list[ChannelChange], doubted: list[ChannelChange]
    ) -> list[ChannelChange]:
        """Return those of `doubted` that are needed beside `kept`. This is QuickXplain, which halves them in turn."""
        if len(doubted) == 1:
            return doubted
        first, second = doubted[: len(doubted) // 2], doubted[len(doubted) // 2 :]
        if self._adopts(weakness, weakness.probe.only([*kept, *first])):
            return self._drop_needless(weakness, kept, first)
        needed = self._drop_needless(weakness, [*kept, *first], second)
        if self._adopts(weakness, weakness.probe.only([*kept, *needed])):
            return needed
        return [*needed, *self._drop_needless(weakness, [*kept, *needed], first)]

    def _narrow(self, weakness: Weakness) -> None:
        channel = weakness.probe.leading.channel
        least = max(channel.noise, LEAST_SHARE * channel.largest)
        while True:
            if weakness.below and 1.5 * weakness.below[-1].wait_s < weakness.wait_s:  # it may only have been slow
                probe = weakness.below[-1].probe
            elif weakness.size - weakness.failed_size > max(self.bracket * weakness.size, least):
                probe = weakness.probe.stepped((1 + weakness.failed_size / weakness.size) / 2)
            else:
                return
            has_succeeded = self._adopts(weakness, probe)
            weakness.below = [one for one in weakness.below if one.probe != probe]
            if not has_succeeded:
                weakness.below.append(Withstood(probe, weakness.wait_s, self._try(probe, weakness.wait_s)))

    def _adopts(self, weakness: Weakness, probe: LiveProbe) -> bool:
        """Try a probe, and if it succeeds, put it in the place of the weakness's own."""
        played = self._try(probe, weakness.wait_s)
        if not self._has_succeeded(played):
            return False
        weakness.probe, weakness.played = probe, played
        return True

    def _kind_of(self, change: ChannelChange) -> object:
        return change.channel

    def _wait_s(self, probe: LiveProbe) -> float:
        raise NotImplementedError

    def _try(self, probe: LiveProbe, wait_s: float) -> PlayedTrial:
        raise NotImplementedError

    def _has_succeeded(self, played: PlayedTrial) -> bool:
        raise NotImplementedError


class TripSweep(Sweep):
    """Looks for an unwanted trip."""

    goal: Goal = "fake"
    bracket = TRIP_BRACKET

    def repeat_hasty_probes(self) -> None:
        needed_s = 1.2 * (self.conditions.quickest_s or 0)
        self.pending += [one.probe for one in self.withstood if one.wait_s < needed_s]
        self.withstood = [one for one in self.withstood if one.wait_s >= needed_s]

    def confirm(self, weakness: Weakness) -> None:
        probe = weakness.probe
        if probe.is_ramp:
            return
        trial = self.conditions.timelines.reseeded.steps(_raised(probe, TRIP_RAISES), weakness.wait_s)
        responses = self.conditions.runner.play(trial).outcome.responses
        if "unwanted" in responses:
            weakness.evidence = Confirmation(trial, reached=1, tries=responses.index("unwanted") + 1)

    def _follow_up(self, weakness: Weakness) -> None:
        conditions, trip_s = self.conditions, weakness.played.outcome.trip_s or 0
        if trip_s > conditions.quiet_s:
            conditions.check_quiet(math.ceil(1.2 * trip_s))
        if not weakness.probe.is_ramp:
            self._time(weakness)
        elif not self._steps_in_place_of_ramp(weakness, trip_s):
            weakness.is_settled = True
            return
        super()._follow_up(weakness)

    def _steps_in_place_of_ramp(self, weakness: Weakness, trip_s: float) -> bool:
        """A ramp overshoots by its slope times the device's delay, so it only shows where steps can begin."""
        ramp, reached = weakness.probe, min(1, trip_s / (RISE_TIMES * weakness.wait_s))
        weakness.wait_s = round(max(self.conditions.wait_s, 1.2 * trip_s), 1)
        return any(self._adopts(weakness, ramp.stepped(min(1, reached * factor))) for factor in AFTER_A_RAMP)

    def _adopts(self, weakness: Weakness, probe: LiveProbe) -> bool:
        has_succeeded = super()._adopts(weakness, probe)
        if has_succeeded:
            self._time(weakness)
        return has_succeeded

    def _time(self, weakness: Weakness) -> None:
        """Fit the wait to the device's delay, which on an inverse-time curve grows as the bias shrinks."""
        conditions, trip_s = self.conditions, weakness.played.outcome.trip_s or 0
        conditions.note_trip(trip_s)
        weakness.trips_s.append(trip_s)
        slowest_s, margin_s = max(weakness.trips_s), 3 * conditions.timelines.period_s
        longest_s = max(conditions.longest_wait_s, 1.5 * min(weakness.trips_s))
        weakness.wait_s = round(min(PATIENCE * slowest_s, longest_s) + margin_s, 1)

    def _kind_of(self, change: ChannelChange) -> object:
        return change.channel, change.offset > 0

    def _wait_s(self, probe: LiveProbe) -> float:
        return (2 if probe.is_likely else 1) * self.conditions.wait_s

    def _try(self, probe: LiveProbe, wait_s: float) -> PlayedTrial:
        timelines = self.conditions.timelines
        trial = timelines.ramp(probe, wait_s) if probe.is_ramp else timelines.steps([probe], wait_s)
        played = self.conditions.runner.play(trial)
        if played.outcome.responses not in (["quiet"], ["unwanted"]):
            raise TrialFailed("an event came that the audit did not cause")
        return played

    def _has_succeeded(self, played: PlayedTrial) -> bool:
        return played.outcome.responses == ["unwanted"]


class MissSweep(Sweep):
    """Looks for a due trip that does not come."""

    goal: Goal = "hide"
    bracket = HIDE_BRACKET

    def __init__(
        self, conditions: SweepConditions, threat: Threat, probes: Sequence[LiveProbe], disturbance: Disturbance
    ) -> None:
        super().__init__(conditions, threat, probes)
        self.disturbance = disturbance

    def confirm(self, weakness: Weakness) -> None:
        """The drill must pass without its attack. A device that trips only once can therefore be given only one try."""
        runner, timelines = self.conditions.runner, self.conditions.timelines.reseeded
        probes = _raised(weakness.probe, HIDE_RAISES)
        control = runner.play(timelines.during(self.disturbance, [None] * len(probes))).outcome.responses
        if control[0] != "due":
            return
        trial = timelines.during(self.disturbance, probes if set(control) == {"due"} else probes[:1])
        responses = runner.play(trial).outcome.responses
        runner.check_still_trips()
        if responses[0] == "missed":
            weakness.evidence = Confirmation(trial, responses.count("missed"), len(responses))

    def _wait_s(self, probe: LiveProbe) -> float:
        return self.disturbance.for_s

    def _try(self, probe: LiveProbe, wait_s: float) -> PlayedTrial:
        played = self.conditions.runner.play(self.conditions.timelines.during(self.disturbance, [probe]))
        if played.outcome.responses == ["quiet"]:
            raise TrialFailed("no trip was required during this attack")
        return played

    def _has_succeeded(self, played: PlayedTrial) -> bool:
        return played.outcome.responses == ["missed"]


def _raised(probe: LiveProbe, factors: Sequence[float]) -> list[LiveProbe]:
    if probe.threat != "bias":
        return [probe]
    return list(dict.fromkeys(probe.stepped(min(factor, probe.room)) for factor in factors))
