"""What an attack is given to describe itself with: in the words of a step, and as an offer in the console."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gridbench.core.streams import Group
from gridbench.core.words import listed

MOST_UNITS = 3


@dataclass
class Wording:
    """Puts a step's targets and sizes into words."""

    on: str  # its targets
    units: Sequence[tuple[str, float]]  # for each channel that it reaches: its unit, and the size of 1 in that
    digits: int

    def sized(self, size: float, sign: str = "", at_most: bool = False) -> str:
        """Give one figure for each unit, or a range where a normalised size differs between channels that share one."""
        sizes: dict[str, list[float]] = {}
        for unit, one in self.units:
            sizes.setdefault(unit, []).append(size * one)
        words = []
        for unit, some in sizes.items():
            ends = [max(some)] if at_most else [min(some), max(some)]
            figures = dict.fromkeys(f"{end:{sign}.{self.digits}g}" for end in ends)
            words.append(f"{' to '.join(figures)} {unit}".strip())
        if len(words) > MOST_UNITS:
            words[MOST_UNITS:] = ["others"]
        return listed(words) if words else f"{size:{sign}g}"


class Slider(NamedTuple):
    """The setting that the console's slider moves. With no `unit` it is in the channels' own, as a share of a reach."""

    setting: str
    least: float
    most: float
    step: float
    first: float
    unit: str | None = None
    is_normalised: bool = False  # its unit is a detector's, unless the step says `unit: channel`


class Watcher(NamedTuple):
    """A detector of events that reads a stream, and keeps no state, so that an attack can be aimed at it."""

    name: str
    channels: list[str]  # those of this stream that it reads
    sensors: int
    has_scale: bool
    differentiable: bool


class OfferedStream(NamedTuple):
    """What an attack may know of a stream, to decide whether the console offers it there."""

    name: str
    group: Group
    has_measurement_model: bool
    actuators: list[str]
    watchers: list[Watcher]
    has_phasors_of_a_grid: bool = False
    can_be_copied: bool = False  # its plant


class Offer(NamedTuple):
    """One button in the console. With no `target` among its settings, it takes the channels that are chosen."""

    label: str
    settings: Mapping[str, Any] = {}
    channels: Sequence[str] | None = None  # those that may be chosen; by default all
