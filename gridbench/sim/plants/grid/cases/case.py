"""A grid's data, apart from any equations. Powers and impedances are per unit of the case's base, unless noted."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

MAX_BUSES, MAX_GENERATORS = 1000, 500
LISTED = 12
INFINITE_FROM_S = 5000  # files give an infinite bus an inertia such as 9999 s
FAST_ENGINE = "the fast engine"  # a remark with these words does not hold for the detailed one

Kind = Literal["machine", "grid_forming", "grid_following", "main_grid"]


@dataclass(frozen=True)
class Bus:
    number: int
    base_kv: float
    load_pu: complex = 0j
    shunt_pu: complex = 0j
    start_pu: complex = 1 + 0j  # the voltage from which the power flow is sought
    stored_pu: complex | None = None  # its voltage in a solved file


@dataclass(frozen=True)
class Branch:
    """A line or a transformer, as a pi section behind an ideal transformer at its first end."""

    ends: tuple[int, int]
    impedance_pu: complex
    end_shunts_pu: tuple[complex, complex] = (0j, 0j)
    ratio: complex = 1 + 0j

    @property
    def name(self) -> str:
        """Parallel circuits share it."""
        return f"{min(self.ends)}-{max(self.ends)}"


@dataclass(frozen=True)
class Governor:
    """TGOV1: a droop, a lagging valve with limits, and a turbine with a lead and a lag. On the machine's own base."""

    droop: float = 0.05
    valve_s: float = 0.5
    lead_s: float = 2.1
    lag_s: float = 7.0
    least_pu: float = 0.0
    most_pu: float = 1.0
    damping_pu: float = 0.0


@dataclass(frozen=True)
class Machine:
    """A constant voltage behind an impedance, which swings. On its own base."""

    inertia_s: float
    impedance_pu: complex
    damping_pu: float = 0.0  # against the nominal speed
    damper_pu: float = 0.0  # against the mean speed of its island, so it leaves the settled frequency as it is
    governor: Governor | None = None

    @property
    def is_infinite(self) -> bool:
        return self.inertia_s >= INFINITE_FROM_S


class DyrRecord(NamedTuple):
    bus: int
    model: str
    unit_id: str
    constants: tuple[str, ...]
    line: int


@dataclass(frozen=True)
class Generator:
    bus: int
    power_pu: complex  # its reactive part counts only where it holds no voltage
    voltage_pu: float | None
    rating_pu: float | None
    kind: Kind = "machine"
    is_slack: bool = False
    unit_id: str = "1"
    machine: Machine | None = None  # a grid-following inverter has none
    records: tuple[DyrRecord, ...] = ()  # its full models
    source_impedance_pu: complex = 0j  # on its own base, from a raw file
    most_pu: float = math.inf
    reactive_limits_pu: tuple[float, float] = (-math.inf, math.inf)
    step_up_pu: complex = 0j  # the impedance of a transformer in its own record, on its own base
    is_renewable: bool = False  # by its record in a raw file
    places: tuple[str, ...] = ()  # where its files describe it

    @property
    def is_classical(self) -> bool:
        """Whether its dyr file makes it so."""
        return any(record.model == "GENCLS" for record in self.records)


@dataclass
class Remarks:
    """Where the plant differs from what its files say, in sentences."""

    assumed: list[str] = field(default_factory=list)
    simplified: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Case:
    """A grid's data, with only the equipment that is in service."""

    origin: str  # its file
    about: str
    base_mva: float
    frequency_hz: float | None  # until it is known or assumed
    buses: tuple[Bus, ...]
    branches: tuple[Branch, ...]
    generators: tuple[Generator, ...]
    remarks: Remarks = field(default_factory=Remarks)
    loads_hold_power: bool = False  # otherwise each is a fixed admittance
    island: tuple[int, ...] = ()  # the buses that the event `island` cuts off, unless it names others
    idle_units: frozenset[tuple[int, str]] = frozenset()  # the buses and IDs of generators that are out of service
    compensators: tuple[Generator, ...] = ()  # they hold a voltage in the first power flow, and then become shunts
    enforces_reactive_limits: bool = False

    @property
    def nominal_hz(self) -> float:
        assert self.frequency_hz is not None
        return self.frequency_hz

    @cached_property
    def rows(self) -> dict[int, int]:
        """Each bus's place, by its number."""
        return {bus.number: row for row, bus in enumerate(self.buses)}

    @cached_property
    def circuits(self) -> dict[str, list[int]]:
        """The places of the branches between each two buses."""
        circuits = defaultdict(list)
        for place, branch in enumerate(self.branches):
            circuits[branch.name].append(place)
        return dict(circuits)

    @cached_property
    def units(self) -> dict[int, list[int]]:
        """The places of the generators at each bus that has any."""
        units = defaultdict(list)
        for place, generator in enumerate(self.generators):
            units[generator.bus].append(place)
        return dict(units)

    @cached_property
    def generator_names(self) -> list[str]:
        """gen30, and gen30-2 for the second at that bus."""
        counts: Counter[int] = Counter()
        names = []
        for generator in self.generators:
            counts[generator.bus] += 1
            unit = counts[generator.bus]
            names.append(f"gen{generator.bus}" if unit == 1 else f"gen{generator.bus}-{unit}")
        return names

    @cached_property
    def load_buses(self) -> list[int]:
        return [bus.number for bus in self.buses if bus.load_pu]

    @cached_property
    def digest(self) -> str:
        """Of its network and its dispatch, wherever its files are."""
        units = [(one.bus, one.power_pu, one.voltage_pu, one.rating_pu) for one in self.generators]
        return hashlib.sha256(repr((self.base_mva, self.buses, self.branches, units)).encode()).hexdigest()

    def branches_around(self, buses: Iterable[int]) -> list[int]:
        """The places of those that join these buses to the others."""
        inside = set(buses)
        return [place for place, branch in enumerate(self.branches) if len(inside.intersection(branch.ends)) == 1]


def listed(items: Iterable[object]) -> str:
    names = list(dict.fromkeys(map(str, items)))
    more = f" and {len(names) - LISTED} more" if len(names) > LISTED else ""
    return ", ".join(names[:LISTED]) + more


def buses_in_words(numbers: Iterable[int]) -> str:
    different = sorted(set(numbers))
    return f"{'bus' if len(different) == 1 else 'buses'} {listed(different)}"
