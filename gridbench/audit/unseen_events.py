"""For each event, the fewest sensors without which no detector could tell it from an ordinary change of load.

A copy of the plant is played with the event, and others with a load step, all under the same noise. Their difference
in units of the noise, over all remaining channels and samples together, has a length d. The best test there is, which
knows both courses, is then wrong with the probability Phi(-d/2).
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gridbench.attack_injector.targets import Selection
from gridbench.audit.result import UnseenEvent
from gridbench.audit.scripts import Script, Written
from gridbench.core.arrays import Flags, Floats
from gridbench.core.clock import SetClock
from gridbench.core.steps import Event
from gridbench.core.streams import sensor_of
from gridbench.ingest.inbox import Inbox
from gridbench.sim.plants.grid.loads import STEP
from gridbench.sim.plants.grid.simulation import GridSimulation

SECONDS = 1  # from the event's start
LONGEST_DISTANCE = 1.0  # at which the best test is still wrong 31% of the time
NOISE_DRAWS = 400
LEAST_NOISE = 1e-9  # so that any difference shows on a channel that has none
FAR = 1e9  # times the noise: a value that is missing in one course alone


class _Channel(NamedTuple):
    """One that a device sends."""

    source: str
    unit: int
    column: int
    sensor: str
    zones: list[str]
    is_protected: bool
    is_angle: bool


def unseen_events(script: Script, seed: int, steps: Mapping[str, Written]) -> list[UnseenEvent]:
    """`steps` has each event by its name. The plant must be one that can be copied."""
    assert script.plant is not None
    layout, kinds = _Layout(script, seed), script.plant.events
    ordinary = [kinds["load_step"].model_validate(step) for step in layout.ordinary_steps()]
    of_loads = np.array([layout.effect(event) for event in ordinary] or [layout.effect(None)])
    found = []
    for name, step in steps.items():
        held = _fewest(layout, layout.effect(kinds[step["event"]].model_validate(step)), of_loads)
        found.append(UnseenEvent(event=name, sensors=held, among=len(layout.parties), seconds=SECONDS))
    return sorted(found, key=lambda one: (math.inf if one.sensors is None else len(one.sensors), one.event))


class _Layout:
    """All the sensors of a detector's sources that read its plant, whether or not the detector reads them."""

    def __init__(self, script: Script, seed: int) -> None:
        self._script, bench = script, script.subject.loaded()
        devices = {name: link.device for name, link in bench.links(Inbox(SetClock()), seed).items() if link.device}
        self._running = devices[str(script.eventful_source)].running
        self._devices = {name: one for name, one in devices.items() if one.running is self._running}
        assert isinstance(self._running.simulation, GridSimulation)
        self._simulation = self._running.simulation
        self._channels = channels = list(self._sent_channels())
        self._is_angle = np.array([one.is_angle for one in channels])
        self.is_protected = np.array([one.is_protected for one in channels])
        zones: dict[str, set[str]] = {}  # of each sensor, since a zone holds whole ones
        for one in channels:
            zones.setdefault(one.sensor, set()).update(one.zones)
        owners = [sorted(zones[one.sensor]) or [one.sensor] for one in channels]
        self.parties = list(dict.fromkeys(name for some in owners for name in some))
        self.holds: Flags = np.array([[name in some for some in owners] for name in self.parties]) & ~self.is_protected
        at_rest = self._read(self._simulation.readings_at_rest(NOISE_DRAWS))
        self._noise = np.maximum(self._difference(at_rest, at_rest[0]).std(axis=0), LEAST_NOISE)
        rates_hz = np.array([self._devices[one.source].rate_hz for one in channels])
        samples = np.arange(round(SECONDS * self._running.rate_hz))
        self._is_sampled = samples[:, None] % np.rint(self._running.rate_hz / rates_hz) == 0
        self._calm = self._course(None)

    def _sent_channels(self) -> Iterator[_Channel]:
        subject = self._script.subject
        equipment = subject.loaded().equipment
        zones = {name: Selection(members) for name, members in equipment.zones.items()}
        for group in (one for one in equipment.groups if one.source in self._devices):
            for stream in group.streams:
                unit, columns = self._devices[group.source].place_of(group, stream)
                in_zones = {name: zone.row(group, stream) for name, zone in zones.items()}
                is_protected = subject.protects(group, stream)
                for place in np.flatnonzero(columns >= 0):
                    channel = group.channels[place]
                    yield _Channel(
                        group.source,
                        unit,
                        int(columns[place]),
                        sensor_of(f"{stream}.{channel.name}"),
                        [name for name, flags in in_zones.items() if flags[place]],
                        bool(is_protected[place]),
                        channel.is_phase_angle,
                    )

    def ordinary_steps(self) -> list[dict[str, object]]:
        """The largest step that each load takes by itself."""
        size = STEP * self._simulation.wander
        buses = self._simulation.grid.case.load_buses if size else []
        return [{"event": "load_step", "bus": bus, "size": size} for bus in buses]

    def effect(self, event: Event | None) -> Floats:
        """Samples by channels, in units of the noise."""
        course = self._course(event)
        effect = self._difference(course, self._calm) / self._noise
        return np.where(np.isnan(course) != np.isnan(self._calm), FAR, effect) * self._is_sampled

    def _course(self, event: Event | None) -> Floats:
        simulation = self._simulation.copy()
        if event:
            simulation.schedule(event, 0)
        return self._read(np.concatenate([simulation.step().values for _ in self._is_sampled]))

    def _read(self, values: Floats) -> Floats:
        parts = []
        for source, device in self._devices.items():
            units, columns = np.array([(one.unit, one.column) for one in self._channels if one.source == source]).T
            parts.append(np.array([device.read(row[None])[units, columns] for row in values]))
        return np.hstack(parts)

    def _difference(self, first: Floats, second: Floats) -> Floats:
        difference = np.nan_to_num(first - second)
        return np.where(self._is_angle, (difference + math.pi) % math.tau - math.pi, difference)


def _fewest(layout: _Layout, effect: Floats, of_loads: Floats) -> list[str] | None:
    """Return the sensors to hold, or None if the protected ones alone give the event away.

    With a share c of a load's step, a party's squared distance is own - 2 c shared + c^2 of_load. The first party is
    all that is protected. A channel of two zones counts in both, which can only overstate the distance.
    """
    parties = np.vstack([layout.is_protected, layout.holds]).T
    own = (effect**2).sum(axis=0) @ parties
    most, left = LONGEST_DISTANCE**2, None
    for of_step in of_loads:
        shared, of_load = (effect * of_step).sum(axis=0) @ parties, (of_step**2).sum(axis=0) @ parties
        best_shares = np.clip(shared / np.maximum(of_load, LEAST_NOISE), -1, 1)  # for each party by itself
        is_near = own - 2 * best_shares * shared + best_shares**2 * of_load <= most
        for share in np.r_[0, best_shares[is_near]]:
            protected, *squares = own - 2 * share * shared + share**2 * of_load
            nearest = np.argsort(squares, kind="stable")
            honest = nearest[protected + np.cumsum(np.array(squares)[nearest]) <= most]
            if protected <= most and (left is None or len(honest) > len(left)):
                left = set(honest.tolist())
    return None if left is None else [name for place, name in enumerate(layout.parties) if place not in left]
