"""Steps of a drill's timeline, and those among them that happen to a plant."""

from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from gridbench.settings import Duration, Moment, Name, Settings, wrong

CorridorName = Literal["1-2", "2-3", "3-1"]
LineName = Literal["4-5", "4-6", "5-7", "6-9", "7-8", "8-9"]
CORRIDORS: tuple[CorridorName, ...] = get_args(CorridorName)
LINES: tuple[LineName, ...] = get_args(LineName)
LOAD_BUSES = (5, 6, 8)
NETWORK_FAULT = "network_fault"


def _either_way(name: object) -> object:
    swapped = "-".join(reversed(str(name).split("-")))
    return swapped if swapped in CORRIDORS + LINES else str(name)


Corridor = Annotated[CorridorName, BeforeValidator(_either_way)]
Line = Annotated[LineName, BeforeValidator(_either_way)]


class Condition(Settings):
    """Judged on the clean twin: a channel crosses a value, or a true event begins."""

    channel: str | None = None
    above: float | None = None
    below: float | None = None
    event: str | None = None
    """A kind of event, a true label, or a pattern for one."""
    after_s: Moment = Field(0.0, alias="after")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        has_limit = self.above is not None or self.below is not None
        if bool(self.channel) == bool(self.event) or bool(self.channel) != has_limit:
            raise ValueError("give either `event`, or `channel` with `above` or `below`")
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

    def describe(self) -> str:
        settings = {key: value for key, value in self.written().items() if key not in _TIMING}
        kind = settings.pop("event", None) or settings.pop("attack")
        return " ".join([kind, *(f"{key}={_short(value)}" for key, value in settings.items())])


_TIMING = {field.alias or name for name, field in Step.model_fields.items()}


def _short(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_short, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


class Event(Step):
    """Something that really happens to a plant, as opposed to its sensors."""

    plant: ClassVar[str] = "ninebus"
    event: str
    source: str | None = None
    """Needed only if several sources could take this event."""

    @property
    def label(self) -> str | None:
        """The true label that it causes, if any."""
        return None

    @property
    def labelled_for_s(self) -> float | None:
        """How long that label holds; with None, until another event ends it."""
        return self.for_s

    def ends(self, earlier: "Event") -> bool:
        return False


class CorridorFault(Event):
    """The admittance between two machines falls."""

    corridor: Corridor
    severity: float = Field(0.05, gt=0, le=1)

    @property
    def label(self) -> str:
        return f"corridor_{self.corridor}"


class BusFault(Event):
    """A solid three-phase fault. When it clears, the line named in `trip` opens."""

    bus: int = Field(ge=1, le=9)
    trip: Line | None = None
    for_s: Duration = Field(5 / 60, alias="for")

    @property
    def label(self) -> str:
        return NETWORK_FAULT

    @property
    def labelled_for_s(self) -> float | None:
        return None if self.trip else self.for_s


class LineTrip(Event):
    """A line opens."""

    line: Line

    @property
    def label(self) -> str:
        return NETWORK_FAULT


class Reclose(Event):
    """An open line closes."""

    line: Line

    def ends(self, earlier: Event) -> bool:
        if isinstance(earlier, BusFault):
            return earlier.trip == self.line
        return isinstance(earlier, LineTrip) and earlier.line == self.line


class Clear(Event):
    """Every fault and commanded load step ends, and every line closes."""

    def ends(self, earlier: Event) -> bool:
        return True


class LoadStep(Event):
    """A load changes by a share of its nominal size."""

    bus: int
    size: float = Field(ge=-0.9, le=2)

    @model_validator(mode="after")
    def _has_load(self) -> Self:
        if self.bus not in LOAD_BUSES:
            raise wrong("bus", f"bus {self.bus} has no load; the loads are at buses 5, 6 and 8")
        return self


class LoadSwitch(Event):
    """An appliance at an emulated FDR's outlet switches on, and off again after `for`."""

    plant: ClassVar[str] = "outlet"
    watts: float = Field(1500, gt=0, le=10_000)


EVENTS: dict[str, type[Event]] = {
    "corridor_fault": CorridorFault,
    "bus_fault": BusFault,
    "line_trip": LineTrip,
    "reclose": Reclose,
    "clear": Clear,
    "load_step": LoadStep,
    "load_switch": LoadSwitch,
}


def make_event(kind: str, **settings: Any) -> Event:
    return EVENTS[kind].model_validate({"event": kind, **settings})
