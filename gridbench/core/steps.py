"""Steps of a drill's timeline, and those among them that happen to a plant."""

import math
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import Field, model_validator

from gridbench.core.settings import Duration, Moment, Name, Reference, Settings, wrong

LARGEST_SIZE = 1e30


class Condition(Settings):
    """A channel of the clean twin crosses a value, a true event begins, or a detector alarms."""

    channel: Reference | None = None
    """The channel whose true readings are watched."""
    above: float | None = None
    """The condition holds once the channel is above this."""
    below: float | None = None
    """The condition holds once the channel is below this."""
    event: str | None = None
    """A kind of event, a true label, or a pattern for one."""
    alarm: Reference | None = None
    """A detector, whose verdicts on the attacked twin are watched."""
    after_s: Moment = Field(0.0, alias="after")
    """How long after the condition the step begins."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        has_limit = self.above is not None or self.below is not None
        if sum(map(bool, (self.channel, self.event, self.alarm))) != 1 or bool(self.channel) != has_limit:
            raise ValueError("give either `event`, `alarm`, or `channel` with `above` or `below`")
        return self


class Step(Settings):
    """When something happens."""

    name: Name | None = None
    """Names the step in summaries and expectations."""
    at_s: Moment = Field(0.0, alias="at")
    """Time from the start of the drill. With `when`, the time from which the condition is watched."""
    for_s: Duration | None = Field(None, alias="for")
    """How long it lasts; without it, to the end."""
    when: Condition | None = None
    """A condition that starts the step."""
    repeat: int = Field(1, ge=1, le=10_000)
    """How many times it happens in all."""
    every_s: Duration | None = Field(None, alias="every")
    """From one start to the next. With `when`, the least such time."""
    optional: bool = False
    """The drill may pass even if this step never happens."""

    @model_validator(mode="after")
    def _repeatable(self) -> Self:
        if self.repeat > 1 and not (self.every_s or self.when):
            raise wrong("repeat", "needs `every`, or a condition in `when`")
        if self.every_s and self.repeat == 1:
            raise wrong("every", "needs `repeat`, the number of times")
        if self.every_s and self.for_s and self.for_s > self.every_s:
            raise wrong("every", f"the step lasts {self.for_s:g} s, so it cannot repeat every {self.every_s:g} s")
        return self

    @model_validator(mode="after")
    def _within_reason(self) -> Self:
        """Larger sizes overflow on their way to a reading, and would then change nothing."""
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if isinstance(value, float) and LARGEST_SIZE < abs(value) < math.inf:
                raise wrong(field.alias or name, f"{value:g} is beyond the limit of {LARGEST_SIZE:g}")
        return self

    def describe(self) -> str:
        """As a run stores it, for programs."""
        settings = {key: value for key, value in self.written().items() if key not in _TIMING}
        kind = settings.pop("event", None) or settings.pop("attack")
        return " ".join([kind, *(f"{key}={_short(value)}" for key, value in settings.items())])


_TIMING = {field.alias or name for name, field in Step.model_fields.items()}


def _short(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_short, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def settings_in_words(settings: dict[str, Any]) -> str:
    """To follow the name of something that has no words of its own."""
    words = ", ".join(f"{key.replace('_', ' ')} {_short(value)}" for key, value in settings.items())
    return f" ({words})" if words else ""


class CommandLayout(NamedTuple):
    """How an event travels in a command block: its code, and the names of the settings that each register carries."""

    code: int
    bus: str = ""
    line: str = ""
    size: str = ""


class ShedLoad(NamedTuple):
    element: object  # tells the plant's loads apart
    whole_mw: float  # the load's nominal size
    share: float


class Event(Step):
    """Something that really happens to a plant, as opposed to its sensors. Each plant defines its own kinds."""

    as_command: ClassVar[CommandLayout | None] = None
    label_pattern: ClassVar[str | None] = None  # of the true labels that give this kind away, whoever causes it
    is_momentary: ClassVar[bool] = False  # it undoes something, and nothing of its own lasts
    ends_all: ClassVar[bool] = False
    event: str
    """The kind of event."""
    source: Reference | None = None
    """Needed only if several sources could take this event."""

    @property
    def label(self) -> str | None:
        """The true label that it causes, if any."""
        return None

    @property
    def shed_load(self) -> ShedLoad | None:
        """The load that it switches off, if any."""
        return None

    @property
    def element_label(self) -> str | None:
        """The label under which a diagram shows where it happens."""
        return self.label

    def in_words(self) -> str:
        settings = {key: value for key, value in self.written().items() if key not in {*_TIMING, "event", "source"}}
        return self.event.replace("_", " ") + settings_in_words(settings)

    @property
    def sequel(self) -> "Event | None":
        """The event that begins when this one ends."""
        return None

    def ends(self, earlier: "Event") -> bool:
        return self.ends_all


RANDOM = "random"


class RandomEvents(Event):
    """The plant's own scenario of random events, drawn from the drill's seed."""

    def in_words(self) -> str:
        return "random events"

    @model_validator(mode="after")
    def _ends_before_it_repeats(self) -> Self:
        if self.repeat > 1 and not self.for_s:
            raise wrong("repeat", "a scenario that is repeated needs `for`")
        return self
