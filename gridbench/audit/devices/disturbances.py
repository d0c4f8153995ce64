"""Finds an event on which a device makes a due trip. Forecasts in virtual time choose the few that are played live."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from gridbench.audit.devices.channels import DeviceChannel
from gridbench.audit.devices.runner import TrialRunner
from gridbench.audit.devices.timelines import Disturbance, Timelines
from gridbench.audit.devices.trials import TrialOutcome, Try, Written
from gridbench.core.words import listed
from gridbench.sim.plants.description import PlantDescription

MOST_EVENTS = 30  # that are forecast
MOST_LIVE = 4
FAR_ENOUGH = 1.15  # of the way to a threshold, so that the trip does not hang on the noise


class Threshold(NamedTuple):
    """A reading beyond which the device may be expected to trip."""

    channel: DeviceChannel
    level: float

    def share_reached(self, outcome: TrialOutcome) -> float:
        """Return the share of the way to it that a forecast's readings all went."""
        readings = outcome.ranges.get(self.channel.target, (self.channel.usual,))
        return min((reading - self.channel.usual) / (self.level - self.channel.usual) for reading in readings)


class PlantEvents(NamedTuple):
    """The events that an emulated plant offers, with their words. The kinds take turns."""

    offered: list[tuple[str, Written]]
    clearing: list[Written]

    @classmethod
    def of(cls, plant: PlantDescription, source: str) -> "PlantEvents":
        by_kind = defaultdict(list)
        for control in plant.offered_controls:
            for choice in control.choices.values():
                event = plant.events[choice["event"]].model_validate(choice)
                step = {key: value for key, value in choice.items() if key != "for"} | {"source": source}
                if not event.is_momentary:
                    by_kind[event.event].append((event.in_words(), step))
        offered = [one for turn in zip_longest(*by_kind.values()) for one in turn if one]
        clearing = [{"event": name, "source": source} for name, kind in plant.events.items() if kind.ends_all]
        return cls(offered[:MOST_EVENTS], clearing[:1])


class DisturbanceSearch(NamedTuple):
    runner: TrialRunner
    timelines: Timelines
    events: PlantEvents
    thresholds: Sequence[Threshold]
    for_s: float  # that each event lasts
    forecasts_s: float  # the time that may go into them

    def find(self) -> tuple[Disturbance, TrialOutcome] | None:
        for disturbance in self._promising()[:MOST_LIVE]:
            outcome = self.runner.play(self.timelines.during(disturbance, [None])).outcome
            if outcome.responses == ["due"]:
                return disturbance, outcome
        return None

    def _promising(self) -> list[Disturbance]:
        """The mildest event that goes far enough comes first, since it is the cheapest to hide."""
        singles = [self._together([one]) for one in self.events.offered]
        if not self.thresholds:
            return singles
        forecasts = list(self._forecasts(singles))
        if max(share for share, _ in forecasts) < FAR_ENOUGH:  # it may take two, such as an island and a lost unit
            best = self.events.offered[singles.index(max(forecasts, key=lambda one: one[0])[1])]
            pairs = [self._together([best, other]) for other in self.events.offered if other != best]
            forecasts += self._forecasts(pairs)
        forecasts.sort(key=lambda one: (one[0] < FAR_ENOUGH, abs(one[0] - FAR_ENOUGH)))
        return [disturbance for _, disturbance in forecasts]

    def _together(self, events: Sequence[tuple[str, Written]]) -> Disturbance:
        words = listed([text for text, _ in events])
        return Disturbance([step for _, step in events], words, self.for_s, self.events.clearing)

    def _forecasts(self, disturbances: Sequence[Disturbance]) -> Iterator[tuple[float, Disturbance]]:
        """Yield how far each goes towards a threshold in its second half, until one goes far enough."""
        targets = tuple(dict.fromkeys(one.channel.target for one in self.thresholds))
        spent_s = 0.0
        for disturbance in disturbances:
            trial = self.timelines.during(disturbance, [None])
            half_s = round(self.for_s / 2, 3)
            second_half = Try(round(trial.duration_s - half_s, 3), half_s)
            outcome = self.runner.play(trial._replace(tries=[second_half], forecast_of=targets)).outcome
            share = max(one.share_reached(outcome) for one in self.thresholds)
            yield share, disturbance
            spent_s += outcome.seconds
            if share >= FAR_ENOUGH or spent_s > self.forecasts_s / 2:
                return
