"""What a grid's simulation needs of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from gridbench.core.arrays import Complex, Flags, Floats, Ints
from gridbench.sim.plants.grid.state import Rest, Topology


class Rotors(NamedTuple):
    """The last axis holds the machines."""

    turned_rad: Floats  # from the angle at rest
    slip_rad_s: Floats  # from the nominal speed


class Buses(NamedTuple):
    voltage_pu: Complex
    slip_rad_s: Floats  # how fast each voltage turns


class Engine(ABC):
    """An engine moves many trajectories at once, and its arrays have a row for each."""

    is_lost = False  # it has no solution at present

    def start(self, is_cancelled: Callable[[], bool]) -> list[str]:
        """Do what takes long before the first step. Returns what a user must know of its models."""
        return []

    def close(self) -> None:  # noqa: B027 (optional)
        """Release what `start` took."""

    @abstractmethod
    def switch(self, trajectory: int, topology: Topology) -> None:
        """`set_draws` must follow."""

    @abstractmethod
    def set_draws(self, admittance_pu: Complex, trajectories: Ints | slice) -> None: ...

    @abstractmethod
    def redispatch(self, rest: Rest) -> None:
        """Move the set powers and the field voltages to those of a nearby equilibrium. `set_draws` must follow."""

    @abstractmethod
    def place_rotors(self, trajectory: int, rotors: Rotors, is_restarted: Flags) -> None:
        """The machines that are restarted also get back all their other states at rest."""

    @abstractmethod
    def advance(self, seconds: Floats) -> None: ...

    @abstractmethod
    def rotors(self) -> Rotors: ...

    @abstractmethod
    def terminal_power_pu(self) -> Complex: ...

    @abstractmethod
    def buses(self) -> Buses: ...
