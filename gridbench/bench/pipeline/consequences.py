"""What devices and actions have done to the plant in one pass, and how far its frequency and voltage went."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gridbench.attack_injector.proxies.proxy import ClientWrite
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.core.arrays import finite
from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS, SECOND_NS, to_ns
from gridbench.core.steps import Event
from gridbench.detecting.verdicts import Verdicts
from gridbench.scoring.summary import Consequences
from gridbench.sim.plants.grid.description import OperatingSettings

HOUR_NS = 3600 * SECOND_NS
WATCHED = {"frequency": "Hz", "voltage": "pu"}  # the ends of channels' names, and their units


@dataclass
class _Trip:
    event: Event
    start_ns: int
    end_ns: int


class ConsequenceMeter:
    def __init__(self, equipment: Equipment, timeline: Timeline, emulations: dict[str, dict[str, Any]]) -> None:
        """`emulations` holds each source's settings under `emulate`, as they are written."""
        self._of_actions = [action.event for action in equipment.actions.values() if action.event]
        self._sources, self._origin_ns = set(equipment.plants), timeline.origin_ns
        self._grids = {
            name: OperatingSettings(loading=written.get("loading", 1), daily=written.get("daily", False))
            for name, written in emulations.items()
        }
        self._trips: list[_Trip] = []
        self._ranges = dict.fromkeys(WATCHED, (np.nan, np.nan))
        self._tell_others, timeline.on_event = timeline.on_event, self._follow_event

    def _follow_event(self, kind: str, event: Event | None, time_ns: int) -> None:
        self._tell_others(kind, event, time_ns)
        if event:
            self.add(event, time_ns, is_trip=any(event is own for own in self._of_actions))

    def take_write(self, source: str, write: ClientWrite) -> None:
        if write.commanded and write.outcome == "passed":
            self.add(write.commanded.model_copy(update={"source": source}), write.time_ns, is_trip=True)

    def add(self, event: Event, time_ns: int, is_trip: bool) -> None:
        for trip in self._trips:
            if event.ends(trip.event) and trip.start_ns < time_ns:
                trip.end_ns = min(trip.end_ns, time_ns)
        if is_trip:
            self._trips.append(_Trip(event, time_ns, time_ns + to_ns(event.for_s) if event.for_s else NEVER_NS))

    def follow(self, rows: Block | Verdicts) -> None:
        if not isinstance(rows, Block) or rows.group.source not in self._sources:
            return
        for name, unit in WATCHED.items():
            values = rows.clean[:, [one.name.endswith(name) and one.unit == unit for one in rows.group.channels]]
            low, high = self._ranges[name]
            self._ranges[name] = np.fmin.reduce(values, None, initial=low), np.fmax.reduce(values, None, initial=high)

    def summary(self, end_ns: int) -> Consequences:
        trips = [trip for trip in self._trips if trip.start_ns < end_ns]
        moments_ns = sorted(
            {end_ns, *(min(time_ns, end_ns) for one in trips for time_ns in (one.start_ns, one.end_ns))}
        )
        shed_mw = np.array([self._shed_mw(trips, time_ns) for time_ns in moments_ns[:-1]])
        (lowest_hz, highest_hz), (lowest_pu, highest_pu) = (map(finite, self._ranges[name]) for name in WATCHED)
        return Consequences(
            trips=len(trips),
            shed_mw=round(float(shed_mw.max(initial=0)), 6),
            shed_mwh=round(float(shed_mw @ np.diff(moments_ns)) / HOUR_NS, 9),
            lowest_hz=lowest_hz,
            highest_hz=highest_hz,
            lowest_pu=lowest_pu,
            highest_pu=highest_pu,
        )

    def _shed_mw(self, trips: list[_Trip], time_ns: int) -> float:
        """A load that is shed twice over is gone only once."""
        by_load: dict[tuple[str, object], float] = {}
        for trip in trips:
            shed = trip.event.shed_load
            if shed and trip.start_ns <= time_ns < trip.end_ns:
                load = str(trip.event.source), shed.element
                by_load[load] = min(by_load.get(load, 0) + shed.share * shed.whole_mw, shed.whole_mw)
        return sum(power_mw * self._loading(source, time_ns) for (source, _), power_mw in by_load.items())

    def _loading(self, source: str, time_ns: int) -> float:
        grid = self._grids.get(source, OperatingSettings())
        return float(grid.loading * grid.daily.multiple_at((time_ns - self._origin_ns) / SECOND_NS))
