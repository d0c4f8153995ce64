"""The events of a grid whose case the bench does not have, such as that in a lab's simulator."""

from typing import Self

from pydantic import Field, model_validator

from gridbench.core.settings import Duration
from gridbench.core.steps import Event
from gridbench.sim.plants.description import Plants
from gridbench.sim.plants.grid import events
from gridbench.sim.plants.grid.cases.case import buses_in_words

USUAL_HZ = 60.0


class _Unchecked(events.GridEvent):
    """Replaces each check against a case. Only the grid itself knows which buses and lines it has."""

    @model_validator(mode="after")
    def _is_there(self) -> Self:
        return self

    @model_validator(mode="after")
    def _cuts(self) -> Self:
        return self

    @model_validator(mode="after")
    def _has_load(self) -> Self:
        return self


class _AnyLineTrip(_Unchecked, events.LineTrip):
    pass


class _AnyReclose(_Unchecked, events.Reclose):
    def ends(self, earlier: Event) -> bool:
        return isinstance(earlier, events.LineTrip) and (earlier.line, earlier.circuit) == (self.line, self.circuit)


class _AnyBusFault(_Unchecked, events.BusFault):
    line_trip = _AnyLineTrip
    bus: int = Field(ge=1)


class _AnyGeneratorTrip(_Unchecked, events.GeneratorTrip):
    bus: int = Field(ge=1)


class _AnyLoadStep(_Unchecked, events.LoadStep):
    bus: int = Field(ge=1)


class _AnyIsland(_Unchecked, events.Island):
    def in_words(self) -> str:
        return f"an island of {buses_in_words(self.buses)}" if self.buses else "an island"


def events_of_any(plants: Plants, nominal_hz: float | None = None) -> dict[str, type[Event]]:
    """Every kind of event that one of these plants takes. Those of a grid may name any bus or line."""

    class ClearedFault(_AnyBusFault):
        for_s: Duration = Field(events.FAULT_CYCLES / (nominal_hz or USUAL_HZ), alias="for")

    known = {name: kind for plant in plants.values() for name, kind in plant.events.items()}
    return known | {
        "bus_fault": ClearedFault,
        "line_trip": _AnyLineTrip,
        "reclose": _AnyReclose,
        "generator_trip": _AnyGeneratorTrip,
        "island": _AnyIsland,
        "load_step": _AnyLoadStep,
        "clear": events.Clear,
    }
