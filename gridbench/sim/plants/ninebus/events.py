"""The 9-bus grid has the events of any grid under one label, and faults of its corridors besides."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field

from gridbench.core.labels import NORMAL
from gridbench.core.steps import CommandLayout, Event
from gridbench.sim.plants.grid.events import events_of
from gridbench.sim.plants.ninebus.network import CASE

CorridorName = Literal["1-2", "2-3", "3-1"]
CORRIDORS: tuple[CorridorName, ...] = get_args(CorridorName)
NETWORK_FAULT = "network_fault"
LABELS = (NORMAL, *(f"corridor_{corridor}" for corridor in CORRIDORS), NETWORK_FAULT)


def _either_way(name: object) -> object:
    swapped = "-".join(reversed(str(name).split("-")))
    return swapped if swapped in CORRIDORS else str(name)


class CorridorFault(Event):
    """The admittance between two machines falls."""

    as_command = CommandLayout(1, line="corridor", size="severity")
    label_pattern = "corridor_*"
    corridor: Annotated[CorridorName, BeforeValidator(_either_way)]
    """The two machines."""
    severity: float = Field(0.05, gt=0, le=1)
    """The share by which the admittance falls."""

    @property
    def label(self) -> str:
        return f"corridor_{self.corridor}"

    def in_words(self) -> str:
        return f"a fault of {100 * self.severity:.3g}% in corridor {self.corridor}"


EVENTS: dict[str, type[Event]] = {"corridor_fault": CorridorFault, **events_of(CASE, NETWORK_FAULT)}


def make_event(kind: str, **settings: Any) -> Event:
    return EVENTS[kind].model_validate({"event": kind, **settings})
