"""The description of any grid, made from its case."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from gridbench.core.diagrams import Diagram, of_buses
from gridbench.core.errors import BadInput
from gridbench.core.recording import Recording
from gridbench.core.settings import Settings, wrong
from gridbench.core.streams import MAX_CHANNELS, Channel, sensor_of
from gridbench.sim.plants.description import Control, Emulation, Instruments, PlantDescription
from gridbench.sim.plants.grid import sensors
from gridbench.sim.plants.grid.cases.case import FAST_ENGINE, Case, buses_in_words
from gridbench.sim.plants.grid.cases.plausible import check_machines
from gridbench.sim.plants.grid.cases.power_flow import power_flow
from gridbench.sim.plants.grid.daily import FLAT, DailySetting
from gridbench.sim.plants.grid.engines.detailed import DetailedEngine, check_installed
from gridbench.sim.plants.grid.engines.engine import Engine
from gridbench.sim.plants.grid.engines.fast import FastEngine
from gridbench.sim.plants.grid.events import ISLANDED, events_of, labels_of
from gridbench.sim.plants.grid.instruments import AT_A_BUS, at_buses, unit_ids
from gridbench.sim.plants.grid.loadings import OVER_A_DAY, workable_loadings
from gridbench.sim.plants.grid.runs import nearby_runs, runs_at, varied_points
from gridbench.sim.plants.grid.scenario import GridScenario
from gridbench.sim.plants.grid.simulation import RATE_HZ, Ambient, GridSimulation
from gridbench.sim.plants.grid.state import Grid, OperatingPoint, Rest

ENGINES: Mapping[str, Callable[[Grid, Rest, float], Engine]] = {"fast": FastEngine, "andes": DetailedEngine}
MENU_EVENT_S = 6


@dataclass(frozen=True, kw_only=True)
class GridDescription(PlantDescription):
    grid: Grid
    remarks: tuple[str, ...] = ()  # on its case's files, for the reader of a run

    @property
    def has_phasors(self) -> bool:
        return any(channel.is_phase_angle for channel in self.channels)

    def pmu_channels(self) -> dict[int, dict[str, str]]:
        """By the ID of each bus's PMU, the channels that it sends, with their units."""
        pmus = at_buses(self.grid, list(self.grid.case.rows), is_at_a_wall_socket=False)
        each = zip(pmus.ids, pmus.channels_of_each(AT_A_BUS), strict=True)
        return {unit_id: {channel.name: channel.unit for channel in channels} for unit_id, channels in each}


class RemarkedSimulation(GridSimulation):
    """A grid's simulation that gives the remarks on its case ahead of its engine's."""

    case_remarks: Sequence[str] = ()

    def start(self, is_cancelled: Callable[[], bool]) -> None:
        super().start(is_cancelled)
        self.remarks = [*self.case_remarks, *self.remarks]


class OperatingSettings(Settings):
    loading: float = Field(1.0, ge=0.05, le=3)
    """Every load and every set power, as a multiple of the case's."""
    inertia: float = Field(1.0, ge=0.05, le=20)
    """Every rotating machine's, as a multiple of the case's."""
    daily: DailySetting = FLAT
    """`true` lets the loading follow a typical day, whose peak is `loading`. A list gives 24 hourly multiples of it."""

    @property
    def operating_point(self) -> OperatingPoint:
        return OperatingPoint(self.loading, self.inertia)

    @property
    def training_span(self) -> tuple[float, float]:
        """The least and the most multiple of `loading` that a detector should know."""
        multiples = *OVER_A_DAY, *self.daily.hourly
        return min(multiples), max(multiples)

    def runs_at(self, points: Sequence[OperatingPoint], rng: np.random.Generator, duration_s: float) -> Recording:
        """One labelled run at each point, with all else as the plant's settings have it."""
        raise NotImplementedError

    def check_runs(self, case: Case) -> None:
        try:
            flow = power_flow(case, self.loading)
            check_machines(case, flow)
        except BadInput as error:
            limited = " Limits on reactive power are enforced, unless the plant has `reactive_limits: false`."
            raise wrong("loading", f"{error}{limited if case.enforces_reactive_limits else ''}") from None
        try:
            check_machines(case, flow, self.inertia)
        except BadInput as error:
            raise wrong("inertia", str(error)) from None
        for multiple in {min(self.daily.hourly), max(self.daily.hourly)} - {1}:
            try:
                check_machines(case, power_flow(case, multiple * self.loading), self.inertia)
            except BadInput as error:
                raise wrong("daily", f"at {self.daily.hourly.index(multiple)}:00, {error}") from None


class GridSettings(OperatingSettings):
    """They belong to the plant, whichever devices read it."""

    engine: Literal["fast", "andes"] = "fast"
    """`fast` has classical machines. `andes` has the case's full models, and needs ANDES."""
    wander: float = Field(1.0, ge=0, le=5)
    """The loads' random changes, as a multiple of the usual. With 0 they stand still."""
    noise: float = Field(1.0, ge=0, le=100)
    """The sensors' noise, as a multiple of the usual."""
    instrument_error: float = Field(0.0, ge=0, le=0.05)
    """The standard deviation of each instrument's fixed error of ratio, and of angle in rad."""
    line_error: float = Field(0.0, ge=0, le=0.2)
    """The standard deviation, as a share, by which each branch's data differ from the case's."""

    @property
    def ambient(self) -> Ambient:
        return Ambient(self.wander, self.noise, self.instrument_error, self.line_error)

    def check_runs(self, case: Case) -> None:
        super().check_runs(case)
        if self.engine == "andes":
            check_installed()


class GridEmulation(Emulation, GridSettings):
    plant_settings: ClassVar[tuple[str, ...]] = tuple(GridSettings.model_fields)
    buses: tuple[int, ...] = ()
    """The buses whose sensors this device reads; all of them by default."""

    @model_validator(mode="before")
    @classmethod
    def _leaves_currents_to_the_plant(cls, data: Any) -> Any:
        if isinstance(data, dict) and "currents" in data:
            example = f"`plants: {{{data.get('plant', 'NAME')}: {{currents: true}}}}`"
            raise wrong("currents", f"this adds channels to the plant, so it goes under `plants`, as in {example}")
        return data

    @model_validator(mode="after")
    def _fits_its_grid(self) -> Self:
        case = self._grid.case
        for number in self.buses:
            if number not in case.rows:
                raise wrong("buses", f"there is no bus {number}; the grid has {buses_in_words(case.rows)}")
        if self.buses and self.channels:
            raise wrong("buses", "give either `buses` or `channels`")
        self.check_runs(case)
        return self

    @property
    def _plant(self) -> GridDescription:
        assert isinstance(self.description, GridDescription)
        return self.description

    @property
    def _grid(self) -> Grid:
        return self._plant.grid

    @property
    def _is_one_for_each_bus(self) -> bool:
        return self._instrument != "meter" and not self.channels

    @property
    def sent_channels(self) -> tuple[Channel, ...]:
        if self._is_one_for_each_bus:
            return AT_A_BUS
        if not self.buses:
            return super().sent_channels
        case = self._grid.case
        wanted = {f"bus{number}" for number in self.buses}
        wanted |= {case.generator_names[place] for number in self.buses for place in case.units.get(number, ())}
        return tuple(channel for channel in self.description.channels if sensor_of(channel.name) in wanted)

    def instruments(self) -> Instruments | None:
        if not self._is_one_for_each_bus:
            return None
        numbers = list(dict.fromkeys(self.buses or self._grid.case.rows))
        return at_buses(self._grid, numbers, is_at_a_wall_socket=self._instrument == "mains")

    def simulate(self, rng: np.random.Generator, rate_hz: float | None, nominal_hz: float | None) -> GridSimulation:
        rate_hz = rate_hz or RATE_HZ
        if rate_hz < 1 or rate_hz != round(rate_hz):
            raise BadInput(f"a grid is sampled a whole number of times a second, and not at {rate_hz:g} Hz")
        engine = ENGINES[self.engine]
        simulation = RemarkedSimulation(
            self._grid, [self.operating_point], self.ambient, rng, rate_hz, engine, self.daily
        )
        simulation.case_remarks = [
            one for one in self._plant.remarks if self.engine == "fast" or FAST_ENGINE not in one
        ]
        return simulation

    @property
    def loadings(self) -> tuple[float, ...]:
        return workable_loadings(self._grid, self.operating_point, self.training_span, self.line_error)

    def labelled_runs(self, rng: np.random.Generator, count: int, duration_s: float) -> Recording:
        return self.runs_at(varied_points(self.loadings, self.inertia, rng, count), rng, duration_s)

    def runs_at(self, points: Sequence[OperatingPoint], rng: np.random.Generator, duration_s: float) -> Recording:
        plant = self.description
        assert plant.scenario is not None
        return runs_at(self._grid, plant.scenario, points, self.ambient, rng, duration_s)


def describe_grid(name: str, case: Case, remarks: Sequence[str] = (), currents: bool = False) -> GridDescription:
    grid, events = Grid(case, currents), events_of(case)
    channels = sensors.channels_of(grid)
    if len(channels) > MAX_CHANNELS:
        raise BadInput(f"with its currents it has {len(channels):,} channels, and the limit is {MAX_CHANNELS:,}")
    scenario = GridScenario(grid, events)
    first_bus, first_generator = f"bus{(case.load_buses or list(case.rows))[0]}", case.generator_names[0]
    return GridDescription(
        name=name,
        about=case.about,
        emulation=GridEmulation,
        channels=channels,
        rate_hz=RATE_HZ,
        nominal_hz=case.nominal_hz,
        labels=labels_of(case),
        events=events,
        scenario=scenario,
        grid=grid,
        remarks=tuple(remarks),
        is_shared=True,
        measures_the_grid=True,
        labelled_runs=partial(nearby_runs, grid, scenario),
        controls=_controls(case),
        diagram=diagram_of(case),
        shown_first=(f"{first_bus}_frequency", f"{first_bus}_voltage", f"{first_generator}_p"),
        attacked_first=tuple(f"{first_bus}_{name}" for name in sensors.BUS_UNITS),
    )


def diagram_of(case: Case) -> Diagram:
    diagram = of_buses((branch.ends for branch in case.branches), case.units, case.load_buses)
    diagram.labels = {
        **{f"fault_{bus}": [f"bus{bus}"] for bus in case.rows},
        **{f"open_{line}": [line] for line in case.circuits},
        **{f"tripped_{bus}": [f"gen{bus}"] for bus in case.units},
        ISLANDED: [case.branches[place].name for place in case.branches_around(case.island)],
    }
    diagram.sensors = {
        **{f"bus{bus}": f"bus{bus}" for bus in case.rows},
        **{str(unit_id): f"bus{bus}" for bus, unit_id in unit_ids(case).items()},
        **{name: f"gen{one.bus}" for name, one in zip(case.generator_names, case.generators, strict=True)},
    }
    return diagram


def _controls(case: Case) -> tuple[Control, ...]:
    def menu(words: str, event: str, key: str, elements: Sequence[object]) -> dict[str, dict[str, object]]:
        lasting = {} if event == "bus_fault" else {"for": MENU_EVENT_S}
        return {words.format(one): {"event": event, key: one, **lasting} for one in elements}

    choices = {
        **menu("Open line {}, 6 s", "line_trip", "line", list(case.circuits)),
        **menu("Trip the generator at bus {}, 6 s", "generator_trip", "bus", list(case.units)),
        **menu("Fault at bus {}", "bus_fault", "bus", list(case.rows)),
    }
    steps = menu("Raise the load at bus {} by 10%, 6 s", "load_step", "bus", case.load_buses)
    choices |= {words: step | {"size": 0.1} for words, step in steps.items()}
    if case.island:
        choices = {"Island, 6 s": {"event": "island", "for": MENU_EVENT_S}, **choices}
    return Control("Inject", choices), Control("Clear", {"Clear": {"event": "clear"}})
