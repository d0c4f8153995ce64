"""The dyr records that ANDES is given for a case's machines."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.cases.case import DyrRecord, Generator, Governor, Machine, buses_in_words
from gridbench.sim.plants.grid.cases.dyr import CLASSICAL, GOVERNORS, MACHINES, TGOV1
from gridbench.sim.plants.grid.cases.record import as_number
from gridbench.sim.plants.grid.engines.machines import SHORTEST_LAG_S
from gridbench.sim.plants.grid.state import Grid, Rest

UNLIMITED_PU = 1e3  # of a valve, since ANDES takes no infinite limit
CROSS_COMPOUND = "IEEEG1"  # its first two constants name a second machine


def andes_id(place: int) -> int:
    """The ID of the generator at this place in the case. ANDES takes no letters, and 0 means none."""
    return place + 1


class Records:
    """Each machine's full models where ANDES has them, and otherwise the same classical ones as the fast engine."""

    def __init__(self, grid: Grid, rest: Rest, readable: Mapping[str, Any]) -> None:
        """`readable` is ANDES's own table of the dyr models that it reads."""
        self._grid, self._case, self._readable = grid, grid.case, readable
        self._changed: defaultdict[str, list[int]] = defaultdict(list)  # each sentence, with its buses
        self.lines: list[str] = []
        self.second_machines: dict[int, int] = {}  # by the first on the same turbine, as places in the case
        generators = [self._case.generators[place] for place in grid.machine_places]
        self.machines = [self._as_written(*pair) for pair in zip(generators, grid.machines, strict=True)]
        outputs_pu = (rest.power_pu[0] / grid.rating_pu).tolist()
        for place, machine, output_pu in zip(grid.machine_places, self.machines, outputs_pu, strict=True):
            generator = self._case.generators[place]
            for model, constants in self._models_of(generator, machine, output_pu):
                self.lines.append(f"{generator.bus} '{model}' {andes_id(place)} {' '.join(map(str, constants))} /\n")
            for record in generator.records:
                if record.model == CROSS_COMPOUND:
                    self._note_second_machine(record, place)

    @property
    def remarks(self) -> list[str]:
        return [f"{text} at {buses_in_words(buses)}" for text, buses in self._changed.items()]

    def _models_of(self, generator: Generator, machine: Machine, output_pu: float) -> Iterator[tuple[str, list[float]]]:
        taken = self._taken(generator)
        for record in generator.records:
            if record not in taken:
                self._changed[f"ANDES runs without {record.model}"].append(record.bus)
            elif (destination := self._destination(record)) != record.model:
                self._changed[f"ANDES runs {destination} in place of {record.model}"].append(record.bus)
        own = [record for record in taken if self._destination(record) not in (CLASSICAL, TGOV1)]
        for record in own:
            yield record.model, self._constants(record)
        if not any(record.model in MACHINES for record in own):
            yield CLASSICAL, [machine.inertia_s, machine.damping_pu + machine.damper_pu]
        if machine.governor and not any(record.model in GOVERNORS for record in own):
            yield TGOV1, _tgov1_constants(machine.governor, output_pu)

    def _destination(self, record: DyrRecord) -> str:
        return str(self._readable[record.model]["destination"])

    def _taken(self, generator: Generator) -> list[DyrRecord]:
        """The records that ANDES has a model for, and whose model has what it must be attached to."""
        known = [record for record in generator.records if record.model in self._readable]
        taken = [record for record in known if record.model in (*MACHINES, *GOVERNORS)]
        if not any(record.model in MACHINES and record.model != CLASSICAL for record in taken):
            return taken
        exciters = [record for record in known if record not in taken and self._needs(record) == {"syn"}]
        on_exciters = [record for record in known if exciters and self._needs(record) == {"syn", "avr"}]
        return [*taken, *exciters, *on_exciters]

    def _needs(self, record: DyrRecord) -> set[str]:
        """What ANDES attaches a model to: `syn` is a machine, and `avr` its exciter."""
        return set(self._readable[record.model].get("find", ()))

    def _as_written(self, generator: Generator, machine: Machine) -> Machine:
        """A GENCLS keeps the damping of its record, where the fast engine has assumed one."""
        for record in generator.records:
            if record.model == CLASSICAL:
                inertia_s, damping_pu = self._constants(record)
                is_governed = any(one.model in GOVERNORS for one in generator.records)
                governor = machine.governor if is_governed else None  # an assumed one would damp it
                written = replace(machine, damping_pu=damping_pu, damper_pu=0.0, governor=governor)
                if inertia_s > 0 and written != machine:
                    self._changed[f"ANDES keeps the D = {damping_pu:g} of {CLASSICAL}"].append(record.bus)
                    return written
        return machine

    def _constants(self, record: DyrRecord) -> list[float]:
        """ANDES would fill a short record with its own defaults."""
        words = record.constants
        count = len(self._readable[record.model]["inputs"]) - 2  # after the bus and the ID
        if len(words) != count:
            raise self._error(record, f"ANDES takes {count} constants, and it has {len(words)}")
        if record.model == CROSS_COMPOUND:
            return [0, 0, *(self._number(record, word) for word in words[2:])]
        return [self._number(record, word) for word in words]

    def _note_second_machine(self, record: DyrRecord, first: int) -> None:
        bus, unit_id = int(self._number(record, record.constants[0])), record.constants[1].upper()
        for place in self._case.units.get(bus, ()):
            if self._case.generators[place].unit_id == unit_id and place in self._grid.machine_places:
                self.second_machines[first] = place
        if bus and first not in self.second_machines:
            self._changed[f"ANDES runs {record.model} without its second machine"].append(record.bus)

    def _number(self, record: DyrRecord, word: str) -> float:
        number = as_number(word)
        if not math.isfinite(number):
            raise self._error(record, f"{word!r} is not a number")
        return int(number) if word.isdecimal() else number  # it may be the number of a bus

    def _error(self, record: DyrRecord, cause: str) -> BadInput:
        place = f"{self._case.origin}, line {record.line} of its dyr file"
        return BadInput(f"{place}: {record.model} at bus {record.bus}: {cause}")


def _tgov1_constants(governor: Governor, output_pu: float) -> list[float]:
    """As in the fast engine, the limits make room for the machine's first output, and the lags have a least."""
    most_pu = max(min(governor.most_pu, UNLIMITED_PU), output_pu)
    least_pu = min(max(governor.least_pu, -UNLIMITED_PU), output_pu)
    valve_s, lag_s = max(governor.valve_s, SHORTEST_LAG_S), max(governor.lag_s, SHORTEST_LAG_S)
    return [governor.droop, valve_s, most_pu, least_pu, governor.lead_s, lag_s, governor.damping_pu]
