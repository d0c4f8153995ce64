"""All that the search needs to know of one detector's data: its episodes, and its channels' noise."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gridbench.audit.episodes import Cutter, Episode, Lengths, Situation
from gridbench.audit.scripts import Script, Written
from gridbench.bench.files.equipment import InstalledDetector
from gridbench.core.arrays import Floats
from gridbench.core.blocks import OUT_OF_ORDER, Block
from gridbench.core.errors import BadInput
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.streams import Group, sensor_of
from gridbench.detecting.verdicts import Verdicts
from gridbench.models.detectors.detector import StatefulDetector
from gridbench.store.reader import StoredRun
from gridbench.store.recordings import streams_of_run

MOST_STREAMS = 20  # that episodes are cut from
MAD_TO_DEVIATION = 1.4826
NOISELESS_SHARE = 1e-4  # of a channel's reach, which stands in for its noise where it has none
LEAST_LARGEST = 1000  # times the noise


class AuditedChannel(NamedTuple):
    """One channel that an attacker can change."""

    target: str  # as a drill on the real bench names it
    sensor: str  # likewise
    stream: int  # among an episode's
    column: int  # among the detector's channels
    unit: str
    noise: float  # its standard deviation in normal time; 0 if it has none
    noise_unit: float  # the size that the search counts in: the noise, if there is any
    typical: float  # the size of its readings
    sign: float  # of most of them
    largest: float  # change that is tried


@dataclass(frozen=True)
class AuditData:
    script: Script
    group: Group  # with only the detector's channels. It has several streams if the detector judges them together.
    lengths: Lengths
    audited_channels: tuple[AuditedChannel, ...]
    episodes: tuple[Episode, ...]
    proved: frozenset[str]  # the kinds of episode on which, all through the run, the guard's liars reach no goal
    is_labelled: bool

    @cached_property
    def sensors(self) -> dict[str, tuple[AuditedChannel, ...]]:
        names = dict.fromkeys(audited.sensor for audited in self.audited_channels)
        return {name: tuple(audited for audited in self.audited_channels if audited.sensor == name) for name in names}

    @cached_property
    def by_situation(self) -> dict[Situation, list[Episode]]:
        episodes = defaultdict(list)
        for episode in self.episodes:
            episodes[episode.situation].append(episode)
        return dict(episodes)

    @cached_property
    def shifts(self) -> dict[Situation, dict[AuditedChannel, float]]:
        """How far each kind of event moves each channel, in units of its noise."""
        shifts = {}
        lead = self.lengths.lead
        for situation, episodes in self.by_situation.items():
            if situation.kind == "event":
                moved = [
                    _median(one.values[:, lead:], 1) - _median(one.values[:, lead - 3 : lead], 1) for one in episodes
                ]
                usual = np.nan_to_num(_median(np.array(moved), 0))
                shifts[situation] = {
                    audited: usual[audited.stream, audited.column] / audited.noise_unit
                    for audited in self.audited_channels
                }
        return shifts

    def label_as_class(self, situation: Situation) -> str:
        return self.by_situation[situation][0].truth[self.lengths.lead]


def _median(values: Floats, axis: int) -> Floats:
    return np.ma.median(np.ma.masked_invalid(values), axis).filled(np.nan)


def audit_data_of(script: Script, run: StoredRun, events: Sequence[Written]) -> AuditData:
    """From a run without attacks."""
    installed = script.subject.installed
    detector, card = installed.detector, installed.detector.card
    blocks = [one for one in streams_of_run(run.folder, list(card.channels)) if one.group.source == installed.source]
    blocks = [block.take(block.flag != OUT_OF_ORDER) for block in blocks if block.group is blocks[0].group]
    if not blocks:
        raise BadInput(f"{script.subject.name} got no samples from {installed.source}")
    whole = blocks[0].group
    lengths = Lengths.of(detector, whole)
    is_together = isinstance(detector, StatefulDetector) and len(blocks) > 1
    verdicts = _verdicts(run) if installed.guard else None
    episodes: list[Episode] = []
    for block in blocks[: 1 if is_together else MOST_STREAMS]:
        own = verdicts.take(verdicts.stream_names() == _name_of(block)) if verdicts else None
        shown = blocks if is_together else [block]
        episodes += Cutter(detector, lengths, block, shown, own, events, run.manifest.origin_ns).episodes()
    attacked = blocks if is_together else blocks[:1]
    channels = tuple(whole.channels[column] for column in card.columns_in(whole))
    group = replace(whole, channels=channels, streams=[_name_of(block) for block in attacked])
    audited_channels = [
        audited for at, block in enumerate(attacked) for audited in _audited_channels(installed, block, at, is_together)
    ]
    is_labelled = any((block.truth != ABSENT).any() for block in blocks)
    return AuditData(script, group, lengths, tuple(audited_channels), tuple(episodes), _proved(verdicts), is_labelled)


def _name_of(block: Block) -> str:
    return block.group.streams[block.stream[0]]


def _verdicts(run: StoredRun) -> Verdicts | None:
    parts = [record.content for record in run.records(kind="verdicts")]
    return Verdicts.joined(parts) if parts else None


def _proved(verdicts: Verdicts | None) -> frozenset[str]:
    if verdicts is None:
        return frozenset()
    verdicts = verdicts.take(np.argsort(verdicts.stream, kind="stable"))
    is_new = np.r_[True, (verdicts.truth[1:] != verdicts.truth[:-1]) | (np.diff(verdicts.stream) != 0)]
    has_proof = np.logical_or.reduceat(verdicts.proved_right, np.flatnonzero(is_new))
    is_event = ~np.isin(verdicts.truth[is_new], [NORMAL, ABSENT])
    is_normal = verdicts.truth == NORMAL
    kinds = {"event"} if is_event.any() and has_proof[is_event].all() else set()
    return frozenset(kinds | ({"quiet"} if is_normal.any() and verdicts.proved_right[is_normal].all() else set()))


def _audited_channels(
    installed: InstalledDetector, block: Block, stream: int, names_stream: bool
) -> list[AuditedChannel]:
    card = installed.detector.card
    owner = _name_of(block) if names_stream else installed.source
    prefix = "" if installed.joined_channels else f"{owner}."
    is_calm = np.isin(block.truth, [NORMAL, ABSENT])
    audited_channels = []
    for column, (name, place) in enumerate(zip(card.channels, card.columns_in(block.group), strict=True)):
        values, channel = block.clean[:, place], block.group.channels[place]
        present = values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1)
        typical = float(np.median(np.abs(present)))
        reach = max(4 * float(np.ptp(np.quantile(present, [0.001, 0.999]))), 2 * typical)
        noise = max(_noise(np.where(is_calm, values, np.nan)), channel.step / np.sqrt(12))
        noise = noise if noise > 1e-6 * typical else 0.0  # that much comes of single precision
        noise_unit = noise or NOISELESS_SHARE * (reach or 100)
        largest = max(reach, LEAST_LARGEST * noise_unit)
        target, sensor = prefix + name, prefix + sensor_of(name)
        sign = -1.0 if np.median(present) < 0 else 1.0
        audited_channels.append(
            AuditedChannel(
                target, sensor, stream, column, channel.unit, noise, noise_unit, typical or noise_unit, sign, largest
            )
        )
    return audited_channels


def _noise(values: Floats) -> float:
    """From second differences, in which a slow swing leaves next to nothing."""
    bends = np.abs(np.diff(values, 2))
    bends = bends[~np.isnan(bends)]
    return float(MAD_TO_DEVIATION * np.median(bends) / np.sqrt(6)) if len(bends) else 0.0
