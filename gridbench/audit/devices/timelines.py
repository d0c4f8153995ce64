"""Lays probes and events out in time, as trials."""

from collections.abc import Sequence
from typing import NamedTuple

from gridbench.audit.devices.probes import LiveProbe
from gridbench.audit.devices.trials import Trial, Try, Written

LEAD_S, LEAD_SAMPLES = 0.5, 5  # in which the device must be quiet, before anything is tried
EARLY_SAMPLES = 2  # an attack that is to hide an event begins so long before it
RISE_TIMES = 1.5  # a ramp rises for this many times the wait for a trip
REST_S = 3.0  # between two events


class Disturbance(NamedTuple):
    """Events that begin together, and make a trip due."""

    events: list[Written]
    words: str
    for_s: float
    clearing: list[Written]  # undoes all that has happened to the plant, if it has such an event
    labels: tuple[str, ...] = ()  # the plant's own, once it has been played

    @property
    def label(self) -> str:
        return self.labels[-1] if self.labels else self.words


class Timelines(NamedTuple):
    seed: int
    period_s: float  # of the device's source

    @property
    def lead_s(self) -> float:
        """It ends between two samples, so that no step depends on which side of it a sample falls."""
        return round(max(LEAD_S, LEAD_SAMPLES * self.period_s) + self.period_s / 2, 3)

    @property
    def reseeded(self) -> "Timelines":
        return self._replace(seed=self.seed + 1)

    def quiet(self, for_s: float) -> Trial:
        return Trial(self.seed, [], [Try(self.lead_s, round(for_s, 3))])

    def ramp(self, probe: LiveProbe, wait_s: float) -> Trial:
        rise = Try(self.lead_s, round(RISE_TIMES * wait_s, 3))
        hold = Try(rise.end_s, wait_s)
        timeline = [*_timed(probe.ramps(rise.for_s), rise), *_timed(probe.steps(), hold)]
        return Trial(self.seed, timeline, [Try(rise.at_s, round(rise.for_s + wait_s, 3))])

    def steps(self, probes: Sequence[LiveProbe], wait_s: float) -> Trial:
        """Hold one probe after another, in quiet time."""
        tries = [Try(round(self.lead_s + number * wait_s, 3), wait_s) for number in range(len(probes))]
        timeline = [step for probe, one in zip(probes, tries, strict=True) for step in _timed(probe.steps(), one)]
        return Trial(self.seed, timeline, tries)

    def during(self, disturbance: Disturbance, probes: Sequence[LiveProbe | None]) -> Trial:
        """Cause the events once for each probe. None stands for no attack."""
        early_s = EARLY_SAMPLES * self.period_s
        tries: list[Try] = []
        timeline: list[Written] = []
        for probe in probes:
            if tries:
                timeline += [{"at": round(tries[-1].end_s + REST_S / 3, 3)} | one for one in disturbance.clearing]
            at_s = tries[-1].end_s + REST_S if tries else self.lead_s
            tries.append(Try(round(at_s, 3), round(early_s + disturbance.for_s, 3)))
            timeline += _timed(probe.steps() if probe else [], tries[-1])
            timeline += _timed(disturbance.events, Try(round(at_s + early_s, 3), disturbance.for_s))
        return Trial(self.seed, timeline, tries, ends_at_a_trip=len(tries) == 1)


def _timed(steps: Sequence[Written], when: Try) -> list[Written]:
    return [{"at": when.at_s, "for": when.for_s} | step for step in steps]
