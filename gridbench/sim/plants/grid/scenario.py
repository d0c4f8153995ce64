"""Random events on any grid, one at a time, with quiet time between them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from gridbench.core.steps import Event
from gridbench.sim.plants.grid.cases.network import bridges, islands
from gridbench.sim.plants.grid.cases.power_flow import power_flow
from gridbench.sim.plants.grid.state import Grid

T = TypeVar("T")

QUIET_S, LASTS_S, FAULT_CYCLES = (4, 12), (3, 8), (3, 6)
LARGEST_LOAD_STEP = 0.15
WEIGHTS = {"line_trip": 6, "fault_and_trip": 4, "bus_fault": 2, "generator_trip": 4, "load_step": 3, "island": 1}


class GridScenario:
    """A grid's random events, without those that none could ride through: losing a part's only line, or much power."""

    def __init__(self, grid: Grid, kinds: Mapping[str, type[Event]]) -> None:
        self._grid, self._case, self._kinds = grid, grid.case, kinds

    @cached_property
    def lines(self) -> list[tuple[str, int]]:
        """Each with the number of its circuit."""
        needed = bridges(self._case)
        return [
            (line, circuit)
            for line, places in self._case.circuits.items()
            for circuit, place in enumerate(places, start=1)
            if place not in needed
        ]

    @cached_property
    def generator_buses(self) -> list[int]:
        """Those whose power the other machines of their island have the room to make up. No infinite bus is one."""
        grid, island = self._grid, islands(self._case)[self._grid.generator_rows]
        power_pu = power_flow(self._case).generated_pu.real
        room_pu = np.zeros_like(power_pu)
        room_pu[grid.machine_places] = np.maximum(grid.rating_pu - power_pu[grid.machine_places], 0)
        buses = []
        for bus, places in self._case.units.items():
            others = np.setdiff1d(np.flatnonzero(island == island[places[0]]), places)
            machines = filter(None, (self._case.generators[place].machine for place in places))
            is_infinite = any(machine.is_infinite for machine in machines)
            if abs(power_pu[places].sum()) < room_pu[others].sum() and not is_infinite:
                buses.append(bus)
        return buses

    def __call__(self, rng: np.random.Generator, duration_s: float) -> Iterator[Event]:
        elements = dict.fromkeys(("line_trip", "fault_and_trip"), len(self.lines))
        elements |= {"generator_trip": len(self.generator_buses), "load_step": len(self._case.load_buses)}
        elements |= {"bus_fault": len(self._case.buses), "island": len(self._case.island)}
        kinds = [kind for kind, weight in WEIGHTS.items() if elements[kind] for _ in range(weight)]
        at_s = rng.uniform(1.5, QUIET_S[0])
        while at_s < duration_s:
            for_s = rng.uniform(*LASTS_S)
            yield from self._episode(_one_of(kinds, rng), rng, at_s, for_s)
            at_s += for_s + rng.uniform(*QUIET_S)

    def _episode(self, kind: str, rng: np.random.Generator, at_s: float, for_s: float) -> Iterator[Event]:
        case = self._case
        fault_s = rng.uniform(*FAULT_CYCLES) / case.nominal_hz
        match kind:
            case "line_trip":
                line, circuit = _one_of(self.lines, rng)
                yield self._event(kind, at_s, for_s, line=line, circuit=circuit)
            case "fault_and_trip":
                line, circuit = _one_of(self.lines, rng)
                bus = int(_one_of(line.split("-"), rng))
                yield self._event("bus_fault", at_s, fault_s, bus=bus, trip=line, circuit=circuit)
                yield self._event("reclose", at_s + for_s, None, line=line, circuit=circuit)
            case "bus_fault":
                yield self._event(kind, at_s, fault_s, bus=_one_of(case.buses, rng).number)
            case "generator_trip":
                bus = _one_of(self.generator_buses, rng)
                units = len(case.units[bus])
                unit = _one_of([None, *range(1, units + 1)], rng) if units > 1 else None
                yield self._event(kind, at_s, for_s, bus=bus, **({"unit": unit} if unit else {}))
            case "load_step":
                size = round(rng.uniform(-LARGEST_LOAD_STEP, LARGEST_LOAD_STEP), 3)
                yield self._event(kind, at_s, for_s, bus=_one_of(case.load_buses, rng), size=size)
            case "island":
                yield self._event(kind, at_s, for_s)

    def _event(self, kind: str, at_s: float, for_s: float | None, **settings: Any) -> Event:
        if settings.get("circuit") == 1:
            del settings["circuit"]
        return self._kinds[kind].model_validate({"event": kind, "at": at_s, "for": for_s, **settings})


def _one_of(options: Sequence[T], rng: np.random.Generator) -> T:
    return options[int(rng.integers(len(options)))]
