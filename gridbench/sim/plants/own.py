"""Plants of the user's own, written in Python."""

import contextlib
import inspect
import re
import reprlib
from collections import deque
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, ValidationError, model_validator

from gridbench.core.clock import NEVER_NS, SECOND_NS, to_ns
from gridbench.core.errors import BadInput, unknown
from gridbench.core.labels import NORMAL, as_label
from gridbench.core.plugins import load_object, users_code
from gridbench.core.settings import Document, Name, Rate, Settings, wrong
from gridbench.core.steps import Event
from gridbench.core.streams import MAX_CHANNELS, RESERVED_CHANNELS
from gridbench.sim.plants.description import Control, Emulation, PlantDescription, channels_of
from gridbench.sim.plants.scenarios import one_at_a_time
from gridbench.sim.plants.simulation import Sample, Simulation

CHANNEL_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")  # what every protocol, and a target, can carry
MENU_EVENT_S = 5
STEP_SETTINGS = {word for name, field in Event.model_fields.items() for word in (name, field.alias or name)}


class Plant:
    """Subclass it, set the four class variables, and write `step`. docs/plants.md has an example."""

    channels: ClassVar[Mapping[str, str]]  # each channel's name and unit
    rate_hz: ClassVar[float] = 10
    labels: ClassVar[Sequence[str]] = (NORMAL,)
    events: ClassVar[Mapping[str, type[Event]]] = {}

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def step(self, events: list[Event]) -> tuple[Sequence[float], str]:
        """Advance by one sample, under the events that hold now. Returns the readings and the true label."""
        raise NotImplementedError


class _Declared(Settings):
    """A Plant's class variables."""

    channels: dict[Name, str] = Field(min_length=1, max_length=MAX_CHANNELS)
    rate_hz: Rate
    labels: tuple[Name, ...] = Field(max_length=100)
    events: dict[Name, type[Event]]

    @model_validator(mode="after")
    def _can_be_served(self) -> Self:
        for name in self.channels:
            if not CHANNEL_NAME.fullmatch(name):
                raise wrong("channels", f"{name!r} must be a letter followed by letters, digits, _ or -")
            if name in (*RESERVED_CHANNELS, "unit"):
                raise wrong("channels", f"{name!r} has another meaning in a stored run; choose another name")
        whole = self.rate_hz if self.rate_hz >= 1 else 1 / self.rate_hz
        if abs(whole - round(whole)) > 1e-6:
            raise wrong("rate_hz", "must be a whole number of samples a second, or of seconds a sample")
        if NORMAL not in map(str.casefold, self.labels):
            raise wrong("labels", "one must be `normal`")
        for label in self.labels:
            if as_label(label) == NORMAL != label.casefold():
                raise wrong("labels", f"{label!r} is another word for `normal`; give that state another name")
        for name, kind in self.events.items():
            for key in STEP_SETTINGS.intersection(inspect.get_annotations(kind) if kind is not Event else ()):
                raise wrong("events", f"{name} has a field {key!r}, which every step has; choose another name")
        if any(name != name.casefold() for name in self.events):
            raise wrong("events", "their names must be in lower case")
        return self


def load_plant(name: str, reference: str, folder: Path) -> tuple[PlantDescription, str]:
    """The description of the class at `module:Class`, and a reference to it that holds from any folder."""
    plant_class, found_at = load_object(reference, folder)
    if not (isinstance(plant_class, type) and issubclass(plant_class, Plant)):
        raise BadInput(f"{reference} must be a subclass of gridbench.Plant")
    variables = {key: getattr(plant_class, key) for key in _Declared.model_fields if hasattr(plant_class, key)}
    declared = Document(variables, reference).parse(_Declared)

    class OwnEmulation(Emulation):
        def simulate(self, rng: np.random.Generator, rate_hz: float | None, nominal_hz: float | None) -> Simulation:
            return _OwnSimulation(self.description, plant_class, rng)

    plain_events = _needing_no_settings(declared.events)
    description = PlantDescription(
        name=name,
        about=f"The plant {name}",
        emulation=OwnEmulation,
        channels=channels_of(declared.channels),
        rate_hz=declared.rate_hz,
        labels=tuple(dict.fromkeys(map(as_label, declared.labels))),
        events=declared.events,
        source_name=name,
        scenario=partial(one_at_a_time, plain_events) if plain_events else None,
        controls=_controls(plain_events),
    )
    return description, found_at


def _needing_no_settings(events: Mapping[str, type[Event]]) -> list[Event]:
    plain = []
    for name, kind in events.items():
        with contextlib.suppress(ValidationError):
            plain.append(kind.model_validate({"event": name}))
    return plain


def _controls(events: Sequence[Event]) -> tuple[Control, ...]:
    choices = {f"{one.event}, {MENU_EVENT_S} s": {"event": one.event, "for": MENU_EVENT_S} for one in events}
    return (Control("Inject", choices),) if choices else ()


def _started(plant_class: type[Plant], rng: np.random.Generator) -> Plant:
    """With its own copy of any list or array in the class, which would carry one drill's state into the next."""
    state = inspect.getmembers(plant_class, lambda value: isinstance(value, list | dict | set | deque | np.ndarray))
    copies = {name: deepcopy(value) for name, value in state if not name.startswith("__")}
    return type(plant_class.__name__, (plant_class,), copies)(rng)


@dataclass
class _Scheduled:
    event: Event
    start_ns: int
    end_ns: int


class _OwnSimulation(Simulation):
    def __init__(self, description: PlantDescription, plant_class: type[Plant], rng: np.random.Generator) -> None:
        self._description = description
        with users_code(lambda cause: BadInput(f"the plant {description.name} cannot start: {cause}")):
            self._plant = _started(plant_class, rng)
        self._scheduled: list[_Scheduled] = []
        self._count = 0
        self._label, self._label_since_ns = NORMAL, 0

    def schedule(self, event: Event, at_ns: int) -> None:
        self._scheduled.append(_Scheduled(event, at_ns, at_ns + to_ns(event.for_s) if event.for_s else NEVER_NS))

    def step(self) -> Sample:
        name = self._description.name
        now_ns = self._time_ns(self._count)
        self._count += 1
        events = [one.event for one in self._scheduled if one.start_ns <= now_ns]
        starts_ns = [one.start_ns for one in self._scheduled]
        # Only now, so that an event which is shorter than a period still holds for one sample.
        self._scheduled = [
            one for one in self._scheduled if one.start_ns > now_ns or one.end_ns > self._time_ns(self._count)
        ]
        with users_code(lambda cause: BadInput(f"the plant {name} failed at {now_ns / SECOND_NS:g} s: {cause}")):
            values, label = self._checked(self._plant.step(events))
        if label != self._label:
            # If an event began since the last sample, the label dates from then, and so does a detector's delay.
            causes_ns = (at_ns for at_ns in starts_ns if self._time_ns(self._count - 2) < at_ns <= now_ns)
            self._label, self._label_since_ns = label, min(causes_ns, default=now_ns)
        age_s = (now_ns - self._label_since_ns) / SECOND_NS
        return Sample(values[None], np.array([label], object), np.array([age_s]))

    def _time_ns(self, sample: int) -> int:
        return round(sample * SECOND_NS / self._description.rate_hz)

    def _checked(self, answer: Any) -> tuple[Any, str]:
        channels, labels = self._description.channels, self._description.labels
        is_pair = isinstance(answer, tuple) and len(answer) == 2
        if not is_pair or np.shape(answer[0]) != (len(channels),):
            wanted = f"a list of {len(channels)} readings, and a label"
            raise ValueError(f"`step` must return {wanted}, not {reprlib.repr(answer)}")
        if np.iscomplexobj(answer[0]):
            raise ValueError("a reading is complex; give its magnitude and its angle a channel each")
        values, label = np.array(answer[0], np.float64), as_label(str(answer[1]))
        if label not in labels:
            raise ValueError(unknown("label", label, labels))
        if (np.abs(values) > np.finfo(np.float32).max).any():
            raise ValueError(f"a reading of {np.nanmax(np.abs(values)):g} is too large to send")
        return values, label
