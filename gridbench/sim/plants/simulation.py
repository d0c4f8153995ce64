"""What an emulated device needs of a plant as it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from gridbench.core.arrays import Floats, Labels
from gridbench.core.steps import Event


class Notice(NamedTuple):
    """Something that a plant has done by itself, and that a reader of the run must know."""

    subject: str
    text: str


class Sample(NamedTuple):
    """One instant of each trajectory."""

    values: Floats  # trajectories by channels
    label: Labels
    label_age_s: Floats
    notices: tuple[Notice, ...] = ()


class Simulation(ABC):
    units = 1  # how many instruments read it, each with a row of its own in a sample
    speed = 1.0  # how many times as fast as real time it is played
    nominal_hz: float | None = None
    remarks: Sequence[str] = ()  # what a reader of its run must know from the start
    # Where the settings change what the plant's description says:
    rate_hz: float | None = None
    further_labels: tuple[str, ...] = ()

    @property
    def why_not_copied(self) -> str:
        """Empty if it has `copy` and `cancel_events`."""
        return "only a simulated grid can be copied"

    @property
    def is_cheap_to_try(self) -> bool:
        """Whether it has `copy`, and makes its samples so fast that making them twice costs less than one by one."""
        return False

    @property
    def has_run_ahead(self) -> bool:
        """Whether it has made samples that `step` has yet to give."""
        return False

    def copy(self) -> "Simulation":
        """Make a second plant in the same state, which will draw the same random numbers."""
        raise NotImplementedError

    def cancel_events(self, from_ns: int) -> None:
        """Forget the events that are to begin at or after this plant time, but for those that only end another."""
        raise NotImplementedError

    def start(self, is_cancelled: Callable[[], bool]) -> None:  # noqa: B027 (optional)
        """Do what takes long before the first sample."""

    def close(self) -> None:  # noqa: B027 (optional)
        """Release what `start` took."""

    @abstractmethod
    def step(self) -> Sample | None:
        """The next sample, or None once a recording has ended. The first is at time 0."""

    def hurry(self) -> None:  # noqa: B027 (optional)
        """The run is long and in virtual time, so a slow start is worth a faster step."""

    def leave_undisturbed(self, samples: int) -> None:  # noqa: B027 (optional)
        """No further command will reach into its next samples, so it may make them all at once."""

    def schedule(self, event: Event, at_ns: int) -> None:
        """Make one of the plant's events happen at a plant time, or at once if that has passed."""
        raise NotImplementedError

    def actuate(self, name: str, value: float, at_ns: int) -> None:
        """Set one of the plant's actuators at a plant time."""
        raise NotImplementedError

    def switch_relay(self, on: bool) -> None:
        """Switch the load behind an emulated relay, at the next sample. Only a plant that `has_relay` has one."""
        raise NotImplementedError

    def expect_events(self) -> None:  # noqa: B027 (optional)
        """A drill is going to cause events."""


class Controller(Protocol):
    def settings(self, readings: Mapping[str, float], elapsed_s: float) -> dict[str, float]:
        """What to write to the actuators, by name."""


def as_stamped(rate_hz: float) -> float:
    """A frame's stamp can say a whole number of samples a second, or of seconds a sample."""
    return float(round(rate_hz)) if rate_hz >= 1 else 1 / round(1 / rate_hz)
