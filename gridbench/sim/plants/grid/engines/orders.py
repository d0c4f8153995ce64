"""What passes between the bench and the process that runs ANDES."""

from dataclasses import dataclass
from typing import NamedTuple

from gridbench.core.arrays import Complex, Flags
from gridbench.sim.plants.grid.cases.case import Case
from gridbench.sim.plants.grid.engines.engine import Rotors
from gridbench.sim.plants.grid.state import Rest, Switching


class Setup(NamedTuple):
    case: Case
    rest: Rest


class Placement(NamedTuple):
    rotors: Rotors
    is_restarted: Flags


@dataclass
class Orders:
    """What has changed, and how far to go on from there."""

    dispatch: Rest | None = None
    placement: Placement | None = None
    switching: Switching | None = None
    draws_pu: Complex | None = None
    seconds: float = 0.0


class Answer(NamedTuple):
    rotors: Rotors
    power_pu: Complex  # at each machine's terminals
    voltage_pu: Complex
    is_lost: bool


class Started(NamedTuple):
    remarks: list[str]
    at_rest: Answer
