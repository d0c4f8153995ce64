"""The model card: what a detector reads, what it says, and how it was made."""

import math
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from gridbench.core.arrays import Labels
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput, unknown
from gridbench.core.labels import ABSENT, as_label
from gridbench.core.settings import Name, Rate, Settings, wrong
from gridbench.core.streams import MAX_CHANNELS, Group
from gridbench.core.windows import WindowRule

FORMAT = 1
MAX_WINDOW, MAX_CLASSES = 2000, 5000
MAX_SPANNED_SAMPLES = 100_000  # of a stream that is faster than the detector
LOST, OTHER = "lost", "other"  # classes with a meaning of their own, for a detector of attacks
RANGE = "range"  # its key in a card's `training`
SLOWEST = 0.9  # of the detector's rate


class Inputs(Settings):
    """The part of a card that the bench needs in order to feed a detector and read its answers."""

    channels: dict[Name, str] = Field(min_length=1, max_length=MAX_CHANNELS)
    """Each channel's name and unit, in the order of the input. With no unit, give an empty text in quotes."""
    window: int = Field(ge=1, le=MAX_WINDOW)
    """Samples in one input."""
    rate_hz: Rate
    """Samples a second in a window."""
    classes: tuple[Name, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    """In the order of the output. One must be `normal`; every other is an alarm."""
    truth: dict[str, Name] = {}  # noqa: RUF012 (pydantic copies it)
    """For true labels that are not among the classes, or patterns for them: the class that is right."""
    detects: Literal["events", "attacks"] = "events"
    """For `attacks`, the right verdict is an alarm while the newest sample is falsified, and otherwise normal."""
    any_rate: bool = False
    """The detector judges every sample of a stream, however fast; `rate_hz` is then the least rate."""

    @model_validator(mode="after")
    def _has_normal(self) -> Self:
        if "normal" not in self.classes or len(set(self.classes)) < len(self.classes):
            raise wrong("classes", "the classes must differ, and one must be named `normal`")
        if strangers := set(self.truth.values()) - set(self.classes):
            raise wrong("truth", unknown("class", strangers.pop(), self.classes))
        return self

    def rate_for(self, group: Group) -> float:
        """Verdicts a second, on each of a group's streams."""
        return group.rate_hz if self.any_rate else min(self.rate_hz, group.rate_hz)

    def window_rule(self, group: Group) -> WindowRule:
        spacing_ns = SECOND_NS / (group.rate_hz if self.any_rate else self.rate_hz)
        return WindowRule(self.window, spacing_ns, SECOND_NS / self.rate_for(group), group.period_ns)

    def own_labels(self, truth: Labels) -> Labels:
        """True labels in the terms of this detector's classes."""
        own = truth.copy()
        for label in set(truth) - {ABSENT, *self.classes}:
            same = (name for name in self.classes if as_label(name) == as_label(label))
            mapped = (name for pattern, name in self.truth.items() if fnmatchcase(label, pattern.casefold()))
            own[truth == label] = next(chain(same, mapped), label)
        return own

    def columns_in(self, group: Group) -> list[int]:
        """Where this detector's channels are in a stream. Raises BadInput if it cannot serve the stream."""
        units = {channel.name: channel.unit for channel in group.channels}
        if absent := [name for name in self.channels if name not in units]:
            raise BadInput(f"it needs {', '.join(absent)}, but {group.source} has {', '.join(units)}")
        for name, unit in self.channels.items():
            if unit and units[name] != unit:
                raise BadInput(f"it needs {name} in {unit}, but {group.source} gives {units[name] or 'no unit'}")
        if group.rate_hz < SLOWEST * self.rate_hz:
            raise BadInput(f"it needs {self.rate_hz:g} samples a second, but {group.source} has {group.rate_hz:g}")
        span_s = self.window_rule(group).span_ns / SECOND_NS
        if span_s * group.rate_hz > MAX_SPANNED_SAMPLES and not group.provisional:
            raise BadInput(
                f"its window spans {span_s:,.0f} s, which is more than the limit of {MAX_SPANNED_SAMPLES:,} samples "
                f"of {group.source}; check its `rate_hz`"
            )
        return list(map(group.channel_names.index, self.channels))


class Card(Inputs):
    format: Literal[1] = 1
    name: Name
    kind: str = "network"
    about: str = ""
    limits: tuple[str, ...] = ()
    settings: dict[str, Any] = {}  # noqa: RUF012
    """What its kind needs in order to rebuild it."""
    training: dict[str, Any] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _has_a_sound_range(self) -> Self:
        ranges = self.training.get(RANGE, {})
        if not isinstance(ranges, dict):
            raise wrong("training", f"`{RANGE}` must give channels by name, each with its lowest and highest value")
        for name, ends in ranges.items():
            if name not in self.channels:
                raise wrong("training", f"in `{RANGE}`, {unknown('channel', name, self.channels)}")
            match ends:
                case [int() | float() as low, int() | float() as high] if -math.inf < low <= high < math.inf:
                    continue
            raise wrong("training", f"the `{RANGE}` of {name} must be two numbers, the lower first")
        return self

    @property
    def trained_range(self) -> dict[str, list[float]]:
        """The lowest and the highest level of some channels in normal training data. A card need not have any."""
        return dict(self.training.get(RANGE, {}))
