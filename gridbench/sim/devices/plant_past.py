"""A plant's recent past, from which a second copy of it can take another course.

An attack may begin at a time that the plant has already passed, since plants run ahead of the pipeline.
"""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from gridbench.core.steps import Event
from gridbench.sim.plants.simulation import Simulation

KEPT_CHECKPOINTS = 16


@dataclass
class GivenEvent:
    """One link in the chain of a plant's events. Those that no checkpoint or copy leads to are freed."""

    event: Event | None = None  # None for the chain's head
    start_ns: int = 0  # in plant time
    following: "GivenEvent | None" = None


class Checkpoint(NamedTuple):
    number: int  # of the sample that comes next
    simulation: Simulation  # it is only ever copied
    last_given: GivenEvent


class PlantPast:
    """The plant's thread adds to it, and any other may read it."""

    def __init__(self, every: int) -> None:
        """There are at least `every` samples from one checkpoint to the next."""
        self._every, self._due = every, 0
        self._last_given = GivenEvent()
        self._checkpoints: deque[Checkpoint] = deque(maxlen=KEPT_CHECKPOINTS)

    def add_event(self, event: Event, start_ns: int) -> None:
        given = GivenEvent(event, start_ns)
        self._last_given.following, self._last_given = given, given

    def follow(self, simulation: Simulation, number: int) -> None:
        """Call this before the sample with this number is made."""
        if number >= self._due and not simulation.has_run_ahead:
            self._checkpoints.append(Checkpoint(number, simulation.copy(), self._last_given))
            self._due = number + self._every

    def checkpoint_before(self, number: int) -> Checkpoint | None:
        """The latest from which this sample can be made again, if any is still kept."""
        return next((one for one in reversed(self._checkpoints.copy()) if one.number <= number), None)
