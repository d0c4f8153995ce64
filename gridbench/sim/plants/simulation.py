"""What an emulated device needs of a plant."""

from typing import NamedTuple, Protocol

from gridbench.steps import Event
from gridbench.streams import Floats, Labels


class Sample(NamedTuple):
    """One instant of each trajectory."""

    values: Floats  # trajectories by channels
    label: Labels
    label_age_s: Floats


class Plant(Protocol):
    def step(self) -> Sample:
        """The next sample. The first is at time 0."""

    def schedule(self, event: Event, at_ns: int) -> None:
        """Make an event happen at a plant time, or at once if that has passed."""


class Actuated(Protocol):
    def actuate(self, name: str, value: float, at_ns: int) -> None:
        """Set an actuator at a plant time."""
