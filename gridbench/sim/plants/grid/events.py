"""What can happen to a grid, and the true labels that follow."""

import re
from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from gridbench.core.labels import NORMAL
from gridbench.core.settings import Duration, wrong
from gridbench.core.steps import CommandLayout, Event, ShedLoad
from gridbench.sim.plants.grid.cases.case import Case, buses_in_words, listed

ISLANDED = "islanded"
FAULT_CYCLES = 5


def _lower_end_first(name: object) -> str:
    ends = re.fullmatch(r"\s*(\d+)\s*[-\u2010-\u2014]\s*(\d+)\s*", str(name))
    if not ends:
        raise ValueError(f"{name!r} is not a line; name it by its two buses, such as 5-7")
    return "-".join(map(str, sorted(map(int, ends.groups()))))


Line = Annotated[str, BeforeValidator(_lower_end_first), WithJsonSchema({"type": "string"})]


def _line_in_words(line: str, circuit: int) -> str:
    return f"line {line}" if circuit == 1 else f"circuit {circuit} of line {line}"


class GridEvent(Event):
    """`events_of` makes the subclasses that know their case."""

    case: ClassVar[Case]
    common_label: ClassVar[str | None] = None  # in place of the labels that name an element

    @property
    def own_label(self) -> str | None:
        return None

    @property
    def label(self) -> str | None:
        return self.own_label and (self.common_label or self.own_label)

    @property
    def element_label(self) -> str | None:
        return self.own_label

    def _check_bus(self, key: str, number: int) -> None:
        if number not in self.case.rows:
            raise wrong(key, f"there is no bus {number}; the grid has {buses_in_words(self.case.rows)}")

    def _check_line(self, key: str, line: str, circuit: int) -> None:
        circuits = self.case.circuits
        if line not in circuits:
            near = [name for name in circuits if set(name.split("-")) & set(line.split("-"))]
            raise wrong(key, f"there is no line {line}; choose from {listed(near or circuits)}")
        if circuit > len(circuits[line]):
            raise wrong("circuit", f"the circuits of {line} are numbered up to {len(circuits[line])}")


class OnLine(GridEvent):
    line: Line
    """The line, named by its two buses, such as 5-7."""
    circuit: int = Field(1, ge=1, le=1000)
    """Which of several parallel circuits, in the order of the case."""

    @model_validator(mode="after")
    def _is_there(self) -> Self:
        self._check_line("line", self.line, self.circuit)
        return self

    @property
    def branch(self) -> int:
        return self.case.circuits[self.line][self.circuit - 1]


class LineTrip(OnLine):
    """A line or a transformer opens."""

    as_command = CommandLayout(3, line="line", size="circuit")

    @property
    def own_label(self) -> str:
        return f"open_{self.line}"

    def in_words(self) -> str:
        return f"{_line_in_words(self.line, self.circuit)} opens"


class Reclose(OnLine):
    """An open line closes."""

    as_command = CommandLayout(4, line="line", size="circuit")
    is_momentary = True

    def ends(self, earlier: Event) -> bool:
        return isinstance(earlier, LineTrip) and earlier.branch == self.branch

    def in_words(self) -> str:
        return f"{_line_in_words(self.line, self.circuit)} closes"


class BusFault(GridEvent):
    """A solid three-phase fault. When it clears, the line named in `trip` opens."""

    as_command = CommandLayout(2, bus="bus", line="trip", size="circuit")
    line_trip: ClassVar[type[LineTrip]]
    bus: int
    """The number of the faulted bus."""
    trip: Line | None = None
    """The line that opens when the fault clears, such as 5-7."""
    circuit: int = Field(1, ge=1, le=1000)
    """Which of that line's parallel circuits opens, in the order of the case."""

    @model_validator(mode="after")
    def _is_there(self) -> Self:
        self._check_bus("bus", self.bus)
        if self.trip:
            self._check_line("trip", self.trip, self.circuit)
        return self

    @property
    def own_label(self) -> str:
        return f"fault_{self.bus}"

    def in_words(self) -> str:
        opens = f", after which {_line_in_words(self.trip, self.circuit)} opens" if self.trip else ""
        return f"a fault at bus {self.bus}{opens}"

    @property
    def sequel(self) -> Event | None:
        return self.line_trip(event="line_trip", line=self.trip, circuit=self.circuit) if self.trip else None


class GeneratorTrip(GridEvent):
    """A machine or an inverter leaves the grid."""

    as_command = CommandLayout(8, bus="bus", size="unit")
    bus: int
    """The number of the generator's bus."""
    unit: int | None = Field(None, ge=1)
    """Which of those at the bus, in the order of the case; all of them by default."""

    @model_validator(mode="after")
    def _is_there(self) -> Self:
        units = self.case.units
        if self.bus not in units:
            raise wrong("bus", f"bus {self.bus} has no generator; they are at {buses_in_words(units)}")
        if (self.unit or 1) > len(units[self.bus]):
            raise wrong("unit", f"the generators at bus {self.bus} are numbered up to {len(units[self.bus])}")
        return self

    @property
    def generators(self) -> list[int]:
        places = self.case.units[self.bus]
        return [places[self.unit - 1]] if self.unit else places

    @property
    def own_label(self) -> str:
        return f"tripped_{self.bus}"

    def in_words(self) -> str:
        return f"{f'unit {self.unit}' if self.unit else 'the generator'} at bus {self.bus} trips"


class Island(GridEvent):
    """Every line opens that joins some buses to the rest of the grid."""

    as_command = CommandLayout(9)
    buses: tuple[int, ...] = ()
    """Those of the island; by default, the ones that the case names."""

    @model_validator(mode="after")
    def _cuts(self) -> Self:
        for number in self.buses:
            self._check_bus("buses", number)
        if not (self.buses or self.case.island):
            raise ValueError("needs `buses`, those that it cuts off, since the case names none")
        if not self.branches:
            raise wrong("buses", "no line joins these buses to any other")
        return self

    @property
    def branches(self) -> list[int]:
        return self.case.branches_around(self.buses or self.case.island)

    @property
    def own_label(self) -> str:
        return ISLANDED

    def in_words(self) -> str:
        return f"an island of {buses_in_words(self.buses or self.case.island)}"


class Clear(GridEvent):
    """Every fault and commanded load step ends, every line closes, and every generator comes back."""

    as_command = CommandLayout(6)
    is_momentary = True
    ends_all = True

    def in_words(self) -> str:
        return "all events are cleared"


class LoadStep(GridEvent):
    """A load changes by a share of its nominal size."""

    as_command = CommandLayout(5, bus="bus", size="size")
    bus: int
    """The number of the load's bus."""
    size: float = Field(ge=-0.9, le=2)
    """The change, as a share: 0.05 is 5% more load."""

    @model_validator(mode="after")
    def _has_load(self) -> Self:
        if self.bus not in self.case.load_buses:
            raise wrong("bus", f"bus {self.bus} has no load; the loads are at {buses_in_words(self.case.load_buses)}")
        return self

    @property
    def shed_load(self) -> ShedLoad | None:
        whole_mw = self.case.buses[self.case.rows[self.bus]].load_pu.real * self.case.base_mva
        return ShedLoad(self.bus, whole_mw, -self.size) if self.size < 0 else None

    def in_words(self) -> str:
        return f"the load at bus {self.bus} changes by {100 * self.size:+.3g}%"


def events_of(case: Case, common_label: str | None = None) -> dict[str, type[Event]]:
    def of_this_case(kind: type[GridEvent], **more: object) -> type[Event]:
        variables = {"case": case, "common_label": common_label, "__doc__": kind.__doc__, "__module__": __name__}
        return type(kind.__name__, (kind,), variables | more)

    line_trip = of_this_case(LineTrip)
    clearing = Field(
        FAULT_CYCLES / case.nominal_hz, alias="for", description=f"The clearing time: {FAULT_CYCLES} cycles by default."
    )
    return {
        "bus_fault": of_this_case(BusFault, line_trip=line_trip, for_s=clearing, __annotations__={"for_s": Duration}),
        "line_trip": line_trip,
        "reclose": of_this_case(Reclose),
        "generator_trip": of_this_case(GeneratorTrip),
        "island": of_this_case(Island),
        "load_step": of_this_case(LoadStep),
        "clear": of_this_case(Clear),
    }


def labels_of(case: Case) -> tuple[str, ...]:
    return (
        NORMAL,
        *(f"fault_{bus.number}" for bus in case.buses),
        *(f"open_{line}" for line in case.circuits),
        *(f"tripped_{bus}" for bus in case.units),
        ISLANDED,
    )
