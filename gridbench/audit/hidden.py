"""The search for false data that the test for bad data cannot see: which sensors allow any, and in what direction."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gridbench.audit.audit_data import AuditData
from gridbench.audit.case_models import NO_PHASORS, TRIAL_S, has_phasors, refusal_of
from gridbench.audit.channels import AuditedChannel, Channels
from gridbench.audit.episodes import Situation, name_of
from gridbench.audit.goals import Goal
from gridbench.audit.phasor_data import Direction, PhasorData
from gridbench.audit.rule import EpisodeJudge, Success
from gridbench.audit.scripts import Script
from gridbench.audit.threats import Perturbation
from gridbench.core.blocks import Block
from gridbench.core.streams import sensor_of

JUDGED_APART = "it judges each stream by itself, and the search for a hidden change needs them all together"
OF_A_PHASOR = r"voltage|angle|current|_[pq]$"  # in a channel's name
MOST_SETS = 64  # of those that move one bus, the smallest
MOST_BUSES = 3  # that one set moves in turn
EVENTS = 4  # whose shifts one set undoes or copies
WAYS = ((1.0, 0.0), (-1.0, 0.0), (0.0, 1.0), (0.0, -1.0))  # in magnitude and in angle
SMALL_PU = 1e-6
LEAST_SHARE = 0.01  # of the largest shift, below which a bus is left out of a direction


def why_no_hidden(script: Script) -> str:
    """Say why no hidden change can reach the detector, if none can."""
    if not has_phasors(script):
        return NO_PHASORS
    if not any(re.search(OF_A_PHASOR, name) for name in script.subject.installed.detector.card.channels):
        return "it reads no phasor and no power"
    step = {"attack": "hidden", "target": script.subject.installed.sources, "size": SMALL_PU}
    return refusal_of(script, script.drill(0, TRIAL_S, timeline=[step]))


def phasor_data(script: Script, streams: Sequence[Block], channels: Sequence[AuditedChannel]) -> PhasorData | None:
    """None if one of the detector's channels stands for those of several streams."""
    subject, equipment = script.subject, script.subject.loaded().equipment
    named = [(block.group.source, name_of(block), one) for block in streams for one in block.group.channels]
    columns: defaultdict[str, list[int]] = defaultdict(list)
    for column, (source, stream, channel) in enumerate(named):
        for owner in {source, stream}:
            columns[f"{owner}.{channel.name}"].append(column)
    if any(len(columns[channel.target]) != 1 for channel in channels):
        return None
    return PhasorData(
        next(filter(None, map(equipment.grid_of, equipment.groups))).grid.case,
        {f"{stream}.{channel.name}": channel.unit for _, stream, channel in named},
        np.concatenate([subject.protects(block.group, name_of(block)) for block in streams]),
        {channel.target: columns[channel.target][0] for channel in channels},
    )


class BusSet(NamedTuple):
    """The sensors that can move one bus's voltage unseen."""

    bus: int
    sensors: tuple[str, ...]


def bus_sets(audit_data: AuditData) -> list[BusSet]:
    """Those that the attacker can have, the smallest first."""
    data = audit_data.phasors
    assert data is not None
    owners = {name: data.held_with(channels) for name, channels in audit_data.sensors.items()}
    found = []
    for bus, columns in data.of_all.columns_moved().items():
        sensors, lacking = [], set(columns)
        while lacking and owners:
            name = max(owners, key=lambda name: owners[name][list(lacking)].sum())
            if not (taken := lacking.intersection(np.flatnonzero(owners[name]).tolist())):
                break
            sensors.append(name)
            lacking -= taken
        if sensors and not lacking:
            found.append(BusSet(bus, tuple(sorted(sensors))))
    return sorted(found, key=lambda one: len(one.sensors))


class HiddenSearch:
    def __init__(self, judge: EpisodeJudge) -> None:
        assert judge.audit_data.phasors is not None
        self._judge, self._audit_data, self._data = judge, judge.audit_data, judge.audit_data.phasors
        self._sets = bus_sets(judge.audit_data)

    def allows(self, sensors: Sequence[str]) -> bool:
        channels = self._audit_data.channels_of(sensors)
        if len({sensor_of(channel.target) for channel in channels}) == 1 and not self._buses_of(sensors):
            return False
        return bool(channels) and self._data.changes(self._data.held_with(channels)).is_possible

    def smallest(self, sensors: Sequence[str], goal: Goal) -> Success | None:
        """The change that undoes an event hides it, and the one that copies it fakes it. Single buses are moved too."""
        return self._judge.narrowest(self._roughly_smallest(sensors, goal))

    def _roughly_smallest(self, sensors: Sequence[str], goal: Goal) -> list[Success]:
        if not self.allows(sensors):
            return []
        channels, found = self._audit_data.channels_of(sensors), []
        for event in self._most_shown(sensors):
            perturbations = self._along(channels, [self._shift(event, -1 if goal == "hide" else 1)])
            among = [event] if goal == "hide" else None
            found += self._judge.roughly_smallest(perturbations, goal, among, is_steady=True)
        ways = [((bus, *way),) for bus in self._buses_of(sensors)[:MOST_BUSES] for way in WAYS]
        return found + self._judge.roughly_smallest(self._along(channels, ways), goal, is_steady=True)

    def fewest(self, goal: Goal) -> Success | None:
        """The sets that move one bus, by their size, and then all the sensors."""
        sets = list(dict.fromkeys(one.sensors for one in self._sets if len(one.sensors) > 1))[:MOST_SETS]
        for _, alike in groupby(sets, key=len):
            if found := [one for sensors in alike for one in self._roughly_smallest(sensors, goal)]:
                return self._judge.narrowest(found)
        return self.with_all(goal)

    def with_all(self, goal: Goal) -> Success | None:
        return self.smallest(list(self._audit_data.sensors), goal)

    def _buses_of(self, sensors: Sequence[str]) -> list[int]:
        return [one.bus for one in self._sets if set(one.sensors) <= set(sensors)]

    def _most_shown(self, sensors: Sequence[str]) -> list[Situation]:
        def share(situation: Situation) -> float:
            showing = self._audit_data.showing(situation)
            return sum(showing[name] for name in sensors) / (1 + sum(showing.values()))

        return sorted(self._judge.cases["hide"], key=share, reverse=True)[:EVENTS]

    def _shift(self, event: Situation, sign: int) -> Direction:
        """How an event moves the voltages, apart from their common turn."""
        values = self._judge.cases["hide"][event][0].of_sources
        assert values is not None
        read_pu = self._data.of_all.phasors.read(values[[0, (len(values) + 1) // 2]].astype(float))
        before_pu, after_pu = self._data.voltages_pu(read_pu)
        after_pu = after_pu * np.exp(1j * np.angle(before_pu @ after_pu.conj()))
        shifts = sign * (after_pu - before_pu) * np.exp(-1j * np.angle(before_pu))
        shifts = np.round(shifts / (np.abs(shifts).max() or 1), 3)
        buses = zip(self._data.case.rows, shifts.tolist(), strict=True)
        return tuple((bus, shift.real, shift.imag) for bus, shift in buses if abs(shift) >= LEAST_SHARE)

    def _along(self, channels: Channels, directions: Sequence[Direction]) -> list[Perturbation]:
        """Each one's size is counted in the noise of the channel that it moves most, of those that are read."""
        usual = next(one.of_sources[:1] for one in self._audit_data.episodes if one.of_sources is not None)
        perturbations = []
        for direction in filter(None, directions):
            change_pu = SMALL_PU * self._data.change_pu(channels, direction)
            offsets = np.nan_to_num(self._data.offsets(channels, usual.astype(float), change_pu[None])[0])
            moves = offsets / SMALL_PU / [channel.noise_unit for channel in channels]  # for each pu
            if (most := float(np.abs(moves).max())) > 1:
                weights = tuple((moves / most).tolist())
                perturbations.append(Perturbation("hidden", channels, weights, direction=direction, unit_pu=1 / most))
        return perturbations
