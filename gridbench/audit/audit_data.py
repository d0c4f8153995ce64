"""All that the search needs to know of one detector's data: its episodes, and the channels that can be attacked."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gridbench.audit.channels import AuditedChannel, Channels, united
from gridbench.audit.episodes import Episode, Lengths, Situation
from gridbench.audit.phasor_data import PhasorData
from gridbench.audit.scripts import Script
from gridbench.core.arrays import Flags, Floats
from gridbench.core.streams import Group
from gridbench.models.detectors.detector import Detector


@dataclass(frozen=True)
class AuditData:
    script: Script
    group: Group  # with only the detector's channels. It has several streams if the detector judges them together.
    lengths: Lengths
    channels: Channels  # those that the attacker can have
    episodes: tuple[Episode, ...]
    # With a guard, for those that are searched: samples by the sensors whose lies may make the verdict wrong.
    exposures: dict[Episode, Flags] = field(default_factory=dict)
    phasors: PhasorData | None = None  # where a hidden change can be tried

    @property
    def detector(self) -> Detector:
        return self.script.subject.installed.detector

    @cached_property
    def sensors(self) -> dict[str, Channels]:
        """A zone counts as one."""
        sensors: defaultdict[str, Channels] = defaultdict(tuple)
        for channel in self.channels:
            sensors[channel.sensor] += (channel,)
        return dict(sensors)

    def channels_of(self, sensors: Collection[str]) -> Channels:
        return united(self.sensors[name] for name in sensors)

    def without(self, targets: Collection[str]) -> "AuditData":
        """For an attacker who cannot have these channels."""
        return replace(self, channels=tuple(one for one in self.channels if one.target not in targets))

    @cached_property
    def by_situation(self) -> dict[Situation, list[Episode]]:
        episodes = defaultdict(list)
        for episode in self.episodes:
            episodes[episode.situation].append(episode)
        return dict(episodes)

    @property
    def kinds_of_event(self) -> int:
        return sum(situation.kind == "event" for situation in self.by_situation)

    @cached_property
    def _shifts(self) -> dict[Situation, Floats]:
        def moved(episode: Episode) -> Floats:
            return _median(episode.values[episode.start :]) - _median(episode.values[episode.start - 3 : episode.start])

        events = {situation: some for situation, some in self.by_situation.items() if situation.kind == "event"}
        return {situation: np.nan_to_num(_median(np.array([*map(moved, some)]))) for situation, some in events.items()}

    def shift(self, situation: Situation, channel: AuditedChannel) -> float:
        """How far a kind of event moves a channel, in units of its noise."""
        return float(self._shifts[situation][channel.stream, channel.column]) / channel.noise_unit

    def counterfeit_size(self, situation: Situation, channels: Channels) -> float | None:
        """Its largest change in times the noise, in the episode in which that is least."""
        noisy = [one for one in channels if one.noise]
        episodes = self.by_situation[situation]
        changes = [one.counterfeit - one.values[one.start :] for one in episodes if one.counterfeit is not None]
        if not (noisy and changes):
            return None
        streams, columns = np.array([(one.stream, one.column) for one in noisy]).T
        is_angle = [self.group.channels[column].is_phase_angle for column in columns]
        sizes = []
        for of_all in changes:
            change = np.nan_to_num(of_all[:, streams, columns])
            change = np.where(is_angle, (change + math.pi) % math.tau - math.pi, change)
            sizes.append(float((np.abs(change) / [one.noise for one in noisy]).max()))
        return min(sizes)

    def showing(self, situation: Situation) -> dict[str, float]:
        """How much each sensor shows of a kind of event, the most first."""
        if situation not in self._showing:
            shown = {name: sum(self.shift(situation, one) ** 2 for one in some) for name, some in self.sensors.items()}
            self._showing[situation] = dict(sorted(shown.items(), key=lambda pair: -pair[1]))
        return self._showing[situation]

    @cached_property
    def _showing(self) -> dict[Situation, dict[str, float]]:
        return {}


def _median(values: Floats) -> Floats:
    if not np.isnan(values).any():
        return np.median(values, axis=0)
    return np.ma.median(np.ma.masked_invalid(values), 0).filled(np.nan)
