"""What a plant says of itself. Everything outside a plant's own folder reads this, and knows nothing else of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, ValidationInfo, model_validator

from gridbench.core.arrays import Complex, Floats
from gridbench.core.clock import to_ns
from gridbench.core.diagrams import Diagram
from gridbench.core.errors import unknown
from gridbench.core.labels import NORMAL
from gridbench.core.progress import track
from gridbench.core.recording import Recording
from gridbench.core.settings import Patterns, Settings, wrong
from gridbench.core.steps import RANDOM, Event, RandomEvents
from gridbench.core.streams import Channel, Group
from gridbench.sim.plants.measurement_model import MeasurementModel
from gridbench.sim.plants.simulation import Controller, Simulation

OFFERED_S = 6  # how long an event lasts that the console offers

# Events in the order of their starts. Given a length in seconds, all begin within it, but for those that end another.
Scenario = Callable[[np.random.Generator, float], Iterator[Event]]
# What a device is by nature: a meter of any channels, or a reader of one voltage at a bus or at a wall socket.
Instrument = Literal["meter", "bus", "mains"]


class Instruments(NamedTuple):
    """Several alike, at different places of one plant."""

    ids: list[int]
    read: Callable[[Floats], Floats]  # from a sample's values, a row for each instrument
    read_series: Callable[[Floats], Floats] | None = None  # the same for any array whose last axis is the channels
    # For each, the channels that it sends after the `sent_channels` of them all. NaN fills up the shorter rows.
    further_channels: Sequence[tuple[Channel, ...]] = ()

    def channels_of_each(self, shared: tuple[Channel, ...]) -> list[tuple[Channel, ...]]:
        return [shared + own for own in self.further_channels or [()] * len(self.ids)]


class Control(NamedTuple):
    """A button of the console. Each choice is a step of a drill, under the words that a menu shows for it."""

    button: str
    choices: Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class PlantDescription:
    name: str
    about: str
    emulation: "type[Emulation]"  # its settings under `emulate:`, which also start it
    channels: tuple[Channel, ...]
    rate_hz: float
    labels: tuple[str, ...] = (NORMAL,)
    events: Mapping[str, type[Event]] = field(default_factory=dict)
    check_event: Callable[[Event], None] = lambda _event: None  # raises BadInput for one that cannot reach it
    scenario: Scenario | None = None  # what `event: random` plays
    nominal_hz: float | None = None
    measures_the_grid: bool = False  # a channel named `frequency` is the grid's
    is_shared: bool = False  # all the devices of a bench that name it read one and the same plant
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for its settings under `emulate:`
    actuators: tuple[str, ...] = ()  # each is set in percent
    controller: Callable[[], Controller] | None = None
    has_relay: bool = False
    needs_double_precision: bool = False
    source_name: str = "grid"  # of a file that holds its channels

    # For attacks and detectors:
    measurement_model: MeasurementModel | None = None
    implied_loads: Callable[[Floats, float], Complex] | None = None  # at a loading, for each network and each load
    labelled_runs: Callable[[np.random.Generator, int, float], Recording] | None = None  # a count, and a length in s
    reference_model: str | None = None  # the built-in detector whose normalised units suit it

    # For screens:
    controls: tuple[Control, ...] = ()
    diagram: Diagram | None = None
    shown_first: tuple[str, ...] = ()
    attacked_first: tuple[str, ...] = ()

    @property
    def units(self) -> dict[str, str]:
        return {channel.name: channel.unit for channel in self.channels}

    @property
    def event_kinds(self) -> dict[str, type[Event]]:
        """All that a drill can ask of it."""
        return ({RANDOM: RandomEvents} if self.scenario else {}) | dict(self.events)

    @property
    def offered_controls(self) -> list[Control]:
        """The plant's controls, but for events that it does not take. With none, each event that needs no setting."""
        plain = {
            name: kind
            for name, kind in self.events.items()
            if not any(one.is_required() for key, one in kind.model_fields.items() if key != "event")
        }
        injected = {f"{name}, {OFFERED_S} s": {"event": name, "for": OFFERED_S} for name in plain}
        controls = [
            Control(button, {words: step for words, step in choices.items() if step["event"] in self.events})
            for button, choices in self.controls or [Control("Inject", injected)]
        ]
        return [control for control in controls if control.choices]

    def group(self) -> Group:
        return Group(self.source_name, self.channels, self.rate_hz, streams=[self.name])


Plants = Mapping[str, PlantDescription]


def channels_of(units: Mapping[str, str]) -> tuple[Channel, ...]:
    return tuple(Channel(name, unit) for name, unit in units.items())


def plant_with_channels(plants: Plants, channels: Iterable[str]) -> PlantDescription | None:
    names = list(channels)
    return next((plant for plant in plants.values() if list(plant.units) == names), None)


def groups_of(plants: Plants) -> list[Group]:
    """By which a file of a plant's channels is known."""
    return [plant.group() for plant in plants.values()]


class Emulation(Settings):
    """The settings under `emulate:`. Each plant adds its own."""

    plant_settings: ClassVar[tuple[str, ...]] = ()  # those that are the plant's own, and that a drill can change

    plant: str | None = None
    """A built-in plant, or one that the bench file has under `plants`."""
    channels: Patterns = ()
    """The plant's channels that this device sends; all of them by default."""
    unit_id: int = Field(732, ge=0, le=65535)
    """The ID with which the device signs its frames. Further units count up from it."""

    _description: PlantDescription
    _plants: Plants
    _instrument: Instrument = "meter"

    @model_validator(mode="after")
    def _of_its_plant(self, info: ValidationInfo) -> Self:
        context = info.context or {}
        if "plant" in context:
            self._description, self._plants = context["plant"], context["plants"]
            self._instrument = context.get("instrument", "meter")
        for name in self.channels:
            if name not in self._description.units:
                raise wrong("channels", unknown("channel", name, self._description.units))
        return self

    @classmethod
    def chosen(cls, data: Any, context: Mapping[str, Any], default: PlantDescription) -> "Emulation":
        """The settings of the plant that `data` names among the context's `plants`."""
        name = data.get("plant") if isinstance(data, dict) else None
        if name is not None and str(name) not in context["plants"]:
            raise wrong("plant", unknown("plant", name, context["plants"]))
        plant = default if name is None else context["plants"][str(name)]
        data = {**plant.defaults, **data} if isinstance(data, dict) else data
        return plant.emulation.model_validate(data, context={**context, "plant": plant})

    @property
    def description(self) -> PlantDescription:
        return self._description

    @property
    def sent_channels(self) -> tuple[Channel, ...]:
        by_name = {channel.name: channel for channel in self.description.channels}
        return tuple(by_name[name] for name in dict.fromkeys(self.channels or by_name))

    def instruments(self) -> Instruments | None:
        """None if the device simply sends its `sent_channels` of each of the simulation's units."""
        return None

    @property
    def loadings(self) -> tuple[float, ...]:
        """The loadings over which `labelled_runs` are spread, in rising order. Only a grid has any."""
        return ()

    def labelled_runs(self, rng: np.random.Generator, count: int, duration_s: float) -> Recording:
        """Runs of the plant's scenario under these settings, one for each stream."""
        plant = self.description
        assert plant.scenario is not None
        values, truth = [], []
        for _ in track(range(count), "Simulating"):
            simulation = self.simulate(rng, None, None)
            simulation.expect_events()
            for event in plant.scenario(rng, duration_s):
                simulation.schedule(event, to_ns(event.at_s))
            rate_hz = simulation.rate_hz or plant.rate_hz
            samples = list(islice(iter(simulation.step, None), round(duration_s * rate_hz)))
            values.append([sample.values[0] for sample in samples])
            truth.append([sample.label[0] for sample in samples])
        group = Group("the plant", plant.channels, rate_hz)
        return Recording.evenly_spaced(group, np.array(values), np.array(truth, object))

    @property
    def is_controlled(self) -> bool:
        """Whether the bench also runs the plant's controller."""
        return False

    def simulate(self, rng: np.random.Generator, rate_hz: float | None, nominal_hz: float | None) -> Simulation:
        """The rate and the grid's frequency are those that the device expects. Most plants have their own."""
        raise NotImplementedError


class EmulatedSource(NamedTuple):
    """An emulation, with the streams that a bench gets from it."""

    emulation: Emulation
    group: Group  # the first, if its instruments differ in their channels
    zones: tuple[frozenset[str], ...] = ()  # for each zone of the bench, those of `channels` that it names

    @property
    def streams(self) -> dict[str, tuple[Channel, ...]]:
        """The streams that one detector reads, with their channels. That is every instrument's, or else just one."""
        sent, instruments = self.emulation.sent_channels, self.emulation.instruments()
        if instruments is None:
            return {next(iter(self.group.streams), self.group.source): sent}
        names = [f"{self.group.source}/{unit}" for unit in instruments.ids]
        return dict(zip(names, instruments.channels_of_each(sent), strict=True))

    @property
    def channels(self) -> tuple[Channel, ...]:
        """As one detector reads them. Those of several instruments are named as targets are."""
        if self.emulation.instruments() is None:
            return self.emulation.sent_channels
        return tuple(Channel(f"{stream}.{one.name}", one.unit) for stream, own in self.streams.items() for one in own)

    def labelled_runs(self, rng: np.random.Generator, count: int, duration_s: float) -> Recording:
        return self.as_read(self.emulation.labelled_runs(rng, count, duration_s))

    def as_read(self, runs: Recording) -> Recording:
        """Runs of the plant, as this source's instruments report them."""
        instruments = self.emulation.instruments()
        if instruments is None:
            return runs
        assert instruments.read_series is not None
        widths = np.array([len(channels) for channels in self.streams.values()])
        is_sent = np.arange(widths.max()) < widths[:, None]
        values = np.stack([instruments.read_series(run)[:, is_sent] for run in runs.values])
        return replace(runs, group=replace(runs.group, channels=self.channels), values=values)
