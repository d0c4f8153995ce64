"""A case as it is put together from the records of a PSS/E or MATPOWER file."""

import cmath
import math
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.cases.case import (
    MAX_BUSES,
    Branch,
    Bus,
    Case,
    Generator,
    Remarks,
    buses_in_words,
    listed,
)
from gridbench.sim.plants.grid.cases.plausible import LEAST_MVA, MOST_MVA
from gridbench.sim.plants.grid.cases.record import CaseRecord

LOAD_BUS, GENERATOR_BUS, SLACK_BUS, ISOLATED_BUS = BUS_TYPES = (1, 2, 3, 4)  # in both formats
JUMPER_PU = 1e-4j  # in place of no impedance at all
NO_LIMIT_MW = 9000  # files write "none" as 9999


class Assembly:
    def __init__(self, path: Path, base_mva: float, bus_count: int) -> None:
        if bus_count > MAX_BUSES:
            raise BadInput(f"{path}: it has {bus_count:,} buses, and the limit is {MAX_BUSES:,}")
        self._path, self.base_mva = path, base_mva
        self.remarks = Remarks()
        self.buses: dict[int, Bus] = {}  # those in service
        self.bus_types: dict[int, int] = {}
        self.bases_kv: dict[int, float] = {}
        self.branches: list[Branch] = []
        self.generators: list[Generator] = []
        self.compensators: list[Generator] = []
        self.idle_units: set[tuple[int, str]] = set()
        self._bus_places: dict[int, str] = {}
        self._counts: Counter[str] = Counter()
        self._idle_counts: Counter[str] = Counter()
        self._gathered: defaultdict[tuple[str, str], list[str]] = defaultdict(list)

    def note(self, heading: str, sentence: str, element: str) -> None:
        """Gather the elements of which one thing is said. `heading` names one of the lists of `Remarks`."""
        self._gathered[heading, sentence].append(element)

    def add_bus(self, record: CaseRecord, name: str, bus_type: int, base_kv: float) -> None:
        """`name` is that of the field with its number."""
        number = record.whole(name)
        if number < 0:
            raise record.error(name, f"is {number}, and no bus's number is negative")
        if number in self.bus_types:
            raise record.error(name, f"is {number}, and {self._bus_places[number]} has that bus already")
        self.bus_types[number], self._bus_places[number] = bus_type, record.place
        self.bases_kv[number] = base_kv
        if bus_type != ISOLATED_BUS:
            size_pu, angle_rad = record.number("vm", 1), math.radians(record.number("va", 0))
            start_pu = cmath.rect(size_pu or 1, angle_rad)
            self.buses[number] = Bus(number, base_kv, start_pu=start_pu, stored_pu=start_pu if size_pu else None)

    def add_star_point(self, shunt_pu: complex, start_pu: complex) -> int:
        number = max(self.bus_types) + 1
        self.bus_types[number] = LOAD_BUS
        self.buses[number] = Bus(number, 1.0, 0j, shunt_pu, start_pu)
        return number

    def bus_of(self, record: CaseRecord, name: str) -> int:
        number = abs(record.whole(name))  # a minus sign marks the end that is metered
        if number not in self._bus_places:
            raise record.error(name, f"is {number}, and there is no such bus")
        return number

    def is_in_service(self, what: str, is_switched_on: bool, *buses: int) -> bool:
        """Also counts the element among `what`, for the remark on all that is out of service."""
        self._counts[what] += 1
        if is_switched_on and all(number in self.buses for number in buses):
            return True
        self._idle_counts[what] += 1
        return False

    def stored_size_pu(self, number: int) -> float:
        return abs(self.buses[number].start_pu)

    def held_voltage_pu(self, record: CaseRecord, number: int, set_point: str, remote_bus: str) -> float:
        """The last two name fields. For a solved case, holding the stored voltage is as good as remote regulation."""
        voltage_pu, remote = record.positive(set_point, 1), record.whole(remote_bus, 0)
        if remote in (0, number):
            return voltage_pu
        sentence = "In place of remote regulation, a bus holds the voltage in its own record"
        self.note("simplified", sentence, f"bus {number} (for {voltage_pu:g} pu at bus {remote})")
        return self.stored_size_pu(number)

    def add_load(self, number: int, power_mva: complex) -> None:
        bus = self.buses[number]
        self.buses[number] = replace(bus, load_pu=bus.load_pu + power_mva / self.base_mva)

    def add_shunt(self, number: int, power_mva: complex) -> None:
        bus = self.buses[number]
        self.buses[number] = replace(bus, shunt_pu=bus.shunt_pu + power_mva / self.base_mva)

    def add_dc_line(self, name: str, drawn_mva: list[tuple[int, complex]]) -> None:
        for number, power_mva in drawn_mva:
            self.add_load(number, power_mva)
        ends = (f"{power.real:z.1f} MW and {power.imag:z.1f} Mvar at bus {number}" for number, power in drawn_mva)
        self.remarks.simplified.append(f"The DC line {name} is a load at each end: {'; '.join(ends)}.")

    def add_compensator(self, number: int, voltage_pu: float, least_mvar: float, most_mvar: float) -> None:
        limits_pu = least_mvar / self.base_mva, most_mvar / self.base_mva
        self.compensators.append(Generator(number, 0j, voltage_pu, None, reactive_limits_pu=limits_pu))

    def generator(self, record: CaseRecord, number: int, unit_id: str, most_mw: float) -> Generator:
        """With the fields that both formats name alike. It holds no voltage yet."""
        rating_mva = record.number("mbase", self.base_mva)
        if rating_mva and not LEAST_MVA <= rating_mva <= MOST_MVA:
            raise record.error("mbase", f"is {rating_mva:g}, and a rating is from {LEAST_MVA:g} to {MOST_MVA:g} MVA")
        return Generator(
            bus=number,
            power_pu=record.pair("pg", "qg") / self.base_mva,
            voltage_pu=None,
            rating_pu=rating_mva / self.base_mva or None,
            is_slack=self.bus_types[number] == SLACK_BUS,
            unit_id=unit_id,
            most_pu=most_mw / self.base_mva if LEAST_MVA <= most_mw < NO_LIMIT_MW else math.inf,
            places=(record.where(),),
        )

    def case(self, frequency_hz: float | None, *, enforces_limits: bool) -> Case:
        if not self.buses:
            raise BadInput(f"{self._path}: it has no buses in service")
        branches, generators = self._with_impedances(), self._with_one_voltage_at_each_bus()
        self._add_remarks()
        return Case(
            origin=str(self._path),
            about=f"The grid of {self._path.name}",
            base_mva=self.base_mva,
            frequency_hz=frequency_hz,
            buses=self._with_stored_voltages_if_solved(),
            branches=branches,
            generators=generators,
            remarks=self.remarks,
            idle_units=frozenset(self.idle_units),
            compensators=tuple(self.compensators),
            enforces_reactive_limits=enforces_limits,
        )

    def _with_stored_voltages_if_solved(self) -> tuple[Bus, ...]:
        """A file that was never solved has an angle of 0 at all its buses but the slack."""
        stored_pu = [bus.stored_pu for bus in self.buses.values() if self.bus_types[bus.number] != SLACK_BUS]
        if any(voltage_pu and voltage_pu.imag for voltage_pu in stored_pu):
            return tuple(self.buses.values())
        return tuple(replace(bus, stored_pu=None) for bus in self.buses.values())

    def _with_impedances(self) -> tuple[Branch, ...]:
        branches = []
        for branch in self.branches:
            if abs(branch.impedance_pu) < 1e-9:
                self.note("assumed", f"A reactance of {JUMPER_PU.imag:g} pu, in place of none", branch.name)
                branch = replace(branch, impedance_pu=JUMPER_PU)
            branches.append(branch)
        return tuple(branches)

    def _with_one_voltage_at_each_bus(self) -> tuple[Generator, ...]:
        last_pu = {one.bus: one.voltage_pu for one in self.generators if one.voltage_pu}
        generators = []
        for one in self.generators:
            if one.voltage_pu and one.voltage_pu != last_pu[one.bus]:
                self.note(
                    "assumed", "Of generators that ask for different voltages, the last decides", f"bus {one.bus}"
                )
                one = replace(one, voltage_pu=last_pu[one.bus])
            generators.append(one)
        return tuple(generators)

    def _add_remarks(self) -> None:
        ignored = self.remarks.ignored
        if isolated := self.bus_types.keys() - self.buses.keys():
            ignored.append(f"Isolated, with all that is there: {buses_in_words(isolated)}.")
        ignored += [
            f"Out of service: {idle} of the {self._counts[what]} {what}." for what, idle in self._idle_counts.items()
        ]
        for (heading, sentence), elements in self._gathered.items():
            getattr(self.remarks, heading).append(f"{sentence}: {listed(elements)}.")
