"""What can happen to the 9-bus grid, and the true labels that follow."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from gridbench.settings import Duration, wrong
from gridbench.steps import Command, Event
from gridbench.streams import NORMAL

CorridorName = Literal["1-2", "2-3", "3-1"]
LineName = Literal["4-5", "4-6", "5-7", "6-9", "7-8", "8-9"]
CORRIDORS: tuple[CorridorName, ...] = get_args(CorridorName)
LINES: tuple[LineName, ...] = get_args(LineName)
LOAD_BUSES = (5, 6, 8)
NETWORK_FAULT = "network_fault"
LABELS = (NORMAL, *(f"corridor_{corridor}" for corridor in CORRIDORS), NETWORK_FAULT)


def _either_way(name: object) -> object:
    swapped = "-".join(reversed(str(name).split("-")))
    return swapped if swapped in CORRIDORS + LINES else str(name)


Corridor = Annotated[CorridorName, BeforeValidator(_either_way)]
Line = Annotated[LineName, BeforeValidator(_either_way)]


class CorridorFault(Event):
    """The admittance between two machines falls."""

    as_command = Command(1, line="corridor", size="severity")
    label_pattern = "corridor_*"
    corridor: Corridor
    severity: float = Field(0.05, gt=0, le=1)

    @property
    def label(self) -> str:
        return f"corridor_{self.corridor}"


class BusFault(Event):
    """A solid three-phase fault. When it clears, the line named in `trip` opens."""

    as_command = Command(2, bus="bus", line="trip")
    bus: int = Field(ge=1, le=9)
    trip: Line | None = None
    for_s: Duration = Field(5 / 60, alias="for")

    @property
    def label(self) -> str:
        return NETWORK_FAULT

    @property
    def labelled_for_s(self) -> float | None:
        return None if self.trip else self.for_s


class LineTrip(Event):
    """A line opens."""

    as_command = Command(3, line="line")
    line: Line

    @property
    def label(self) -> str:
        return NETWORK_FAULT


class Reclose(Event):
    """An open line closes."""

    as_command = Command(4, line="line")
    line: Line

    def ends(self, earlier: Event) -> bool:
        if isinstance(earlier, BusFault):
            return earlier.trip == self.line
        return isinstance(earlier, LineTrip) and earlier.line == self.line


class Clear(Event):
    """Every fault and commanded load step ends, and every line closes."""

    as_command = Command(6)

    def ends(self, earlier: Event) -> bool:
        return True


class LoadStep(Event):
    """A load changes by a share of its nominal size."""

    as_command = Command(5, bus="bus", size="size")
    bus: int
    size: float = Field(ge=-0.9, le=2)

    @model_validator(mode="after")
    def _has_load(self) -> Self:
        if self.bus not in LOAD_BUSES:
            raise wrong("bus", f"bus {self.bus} has no load; the loads are at buses 5, 6 and 8")
        return self


EVENTS: dict[str, type[Event]] = {
    "corridor_fault": CorridorFault,
    "bus_fault": BusFault,
    "line_trip": LineTrip,
    "reclose": Reclose,
    "clear": Clear,
    "load_step": LoadStep,
}


def make_event(kind: str, **settings: Any) -> Event:
    return EVENTS[kind].model_validate({"event": kind, **settings})
