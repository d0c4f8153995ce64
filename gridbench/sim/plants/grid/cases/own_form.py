"""gridbench's own form of a case, in YAML. It stands alone, or adds to a network file. See docs/cases.md."""

import cmath
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from gridbench.core.settings import Document, File, Place, Settings
from gridbench.sim.plants.grid.cases import typical
from gridbench.sim.plants.grid.cases.case import (
    MAX_BUSES,
    Branch,
    Bus,
    Case,
    Generator,
    Governor,
    Machine,
    buses_in_words,
)
from gridbench.sim.plants.grid.cases.dyr import with_dynamics
from gridbench.sim.plants.grid.cases.network_file import read_network
from gridbench.sim.plants.grid.cases.plausible import LEAST_MVA, MOST_MVA

BusNumber = Annotated[int, Field(ge=1, le=9_999_999)]
Voltage = Annotated[float, Field(ge=0.5, le=1.5)]
Droop = Annotated[float, Field(ge=0.001, le=0.5)]
Rating = Annotated[float, Field(ge=LEAST_MVA, le=MOST_MVA)]


class LineForm(Settings):
    """Per unit of the case's base."""

    near: BusNumber = Field(alias="from")
    """The bus at one end."""
    far: BusNumber = Field(alias="to")
    """The bus at the other end."""
    r: float = 0.0
    """The series resistance."""
    x: float
    """The series reactance."""
    b: float = 0.0
    """The line's whole charging."""
    tap: PositiveFloat = 1.0
    """A transformer's ratio, at the `from` end."""
    shift_deg: float = 0.0
    """A transformer's phase shift."""


class PowerForm(Settings):
    bus: BusNumber
    """The number of its bus."""
    mw: float = 0.0
    """Its active power."""
    mvar: float = 0.0
    """Its reactive power."""


class UnitForm(Settings):
    bus: BusNumber
    """The number of its bus."""
    unit: int | None = Field(None, ge=1)
    """Which of the generators at that bus, counted from 1."""
    mw: float | None = None
    """The active power that it is set to give."""
    mvar: float | None = None
    """Given in place of `voltage`."""
    voltage: Voltage | None = None
    """The voltage that it holds, in pu."""
    slack: bool = False
    """It takes up the balance of the power flow."""
    mva: Rating | None = None
    """Its rating."""


class GovernorForm(Settings):
    droop: Droop = Governor.droop
    """The change of speed that changes the power by the machine's whole rating, in pu."""
    valve_s: NonNegativeFloat = Governor.valve_s
    """The time constant of the valve."""
    lead_s: NonNegativeFloat = Governor.lead_s
    """The turbine's lead time constant."""
    lag_s: NonNegativeFloat = Governor.lag_s
    """The turbine's lag time constant."""
    least_pu: float = Governor.least_pu
    """The valve's lower limit."""
    most_pu: PositiveFloat = Governor.most_pu
    """The valve's upper limit."""


class MachineForm(UnitForm):
    """Per unit of its own `mva`."""

    inertia_s: PositiveFloat | None = None
    """The inertia constant H."""
    reactance: PositiveFloat | None = None
    """The transient reactance."""
    damping: NonNegativeFloat | None = None
    """The damping D. It acts against the nominal speed, and so adds to the droop."""
    governor: GovernorForm | Literal[False] | None = None
    """Its TGOV1 governor, or `false` for none."""


class InverterForm(UnitForm):
    kind: Literal["grid_forming", "grid_following"]
    """Whether it sets its own voltage and frequency, or follows the grid's."""
    mva: Rating
    """Its rating."""
    droop: Droop = 0.04
    """The frequency droop of a grid-forming inverter, in pu."""
    filter_s: float = Field(0.05, ge=0.005)
    """The lag of its measurement of power."""
    reactance: PositiveFloat = 0.15
    """The reactance behind which a grid-forming inverter holds its voltage, in pu of its rating."""


class MainGridForm(Settings):
    bus: BusNumber
    """The bus at which it is connected."""
    short_circuit_mva: Annotated[float, Field(ge=LEAST_MVA, le=1e12)]
    """Its short-circuit power."""
    voltage: Voltage = 1.0
    """Its voltage, in pu."""


class CaseForm(Settings):
    about: str = ""
    """What the grid is, in a sentence."""
    network: File | None = None
    """A PSS/E raw or MATPOWER file, to which the rest of this file adds."""
    dynamics: File | None = None
    """A PSS/E dyr file."""
    reactive_limits: bool | None = None
    """Whether the power flow enforces those of the network file. By default it does for PSS/E, and not for MATPOWER."""
    frequency_hz: Literal[50, 60] | None = None
    """The nominal frequency."""
    base_mva: Rating | None = None
    """The base of the lines' per-unit values."""
    buses: dict[BusNumber, PositiveFloat] = Field({}, max_length=MAX_BUSES)
    """Each bus's number, and its base in kV."""
    lines: tuple[LineForm, ...] = ()
    """The lines and the transformers."""
    loads: tuple[PowerForm, ...] = ()
    """The loads."""
    loads_hold: Literal["impedance", "power"] = "impedance"
    """Whether a load keeps its impedance or its power when the voltage changes."""
    shunts: tuple[PowerForm, ...] = ()
    """At 1 pu. A capacitor's `mvar` is positive."""
    machines: tuple[MachineForm, ...] = ()
    """The synchronous machines."""
    inverters: tuple[InverterForm, ...] = ()
    """The inverters."""
    main_grid: MainGridForm | None = None
    """The connection to a larger grid, which is an infinite bus."""
    island: tuple[BusNumber, ...] = ()
    """The buses that the event `island` cuts off."""


def is_own_form(document: Document) -> bool:
    return isinstance(document.data, dict) and not {"buses", "network"}.isdisjoint(document.data)


def read_own_form(path: Path, dynamics: Path | None) -> tuple[Case, bool | None]:
    """The case, and its `reactive_limits`. `dynamics` takes the place of the file's own."""
    reader = _OwnFormReader(Document.read(path))
    return reader.case(dynamics), reader.form.reactive_limits


class _OwnFormReader:
    def __init__(self, document: Document) -> None:
        self._document = document
        self.form = form = document.parse(CaseForm)
        if not (form.network or form.buses):
            raise document.error((), "a case needs `buses`, or a `network` file")
        if form.network and form.base_mva:
            raise document.error(("base_mva",), "the network file gives the base")
        empty = Case(document.name, f"The grid of {Path(document.name).name}", form.base_mva or 100, None, (), (), ())
        self._case = read_network(form.network) if form.network else empty
        self._buses = {bus.number: bus for bus in self._case.buses}
        self._generators = list(self._case.generators)
        self._entries: Counter[int] = Counter()  # at each bus so far

    def case(self, dynamics: Path | None) -> Case:
        form = self.form
        self._add_buses()
        branches = [self._branch(line, ("lines", index)) for index, line in enumerate(form.lines)]
        if form.main_grid:
            self._add_main_grid(form.main_grid)
        places = [self._add_unit(one, ("machines", index)) for index, one in enumerate(form.machines)]
        for index, inverter in enumerate(form.inverters):
            self._add_inverter(inverter, ("inverters", index))
        for index, number in enumerate(form.island):
            self._check_bus(number, ("island", index))
        case = replace(
            self._case,
            origin=self._document.name,
            about=form.about or self._case.about,
            frequency_hz=form.frequency_hz or self._case.frequency_hz,
            buses=tuple(self._buses.values()),
            branches=(*self._case.branches, *branches),
            generators=tuple(self._generators),
            loads_hold_power=form.loads_hold == "power",
            island=form.island,
        )
        if dyr := dynamics or form.dynamics:
            case = with_dynamics(case, dyr)
        generators = list(case.generators)
        for index, (entry, place) in enumerate(zip(form.machines, places, strict=True)):
            generators[place] = self._with_machine(generators[place], entry, ("machines", index))
        return replace(case, generators=tuple(generators))

    def _check_bus(self, number: int, place: Place) -> None:
        if number not in self._buses:
            raise self._document.error(place, f"there is no bus {number}; the case has {buses_in_words(self._buses)}")

    def _add_buses(self) -> None:
        form, buses = self.form, self._buses
        for number, base_kv in form.buses.items():
            buses[number] = replace(buses.get(number, Bus(number, base_kv)), base_kv=base_kv)
        for index, load in enumerate(form.loads):
            self._check_bus(load.bus, ("loads", index, "bus"))
            buses[load.bus] = replace(buses[load.bus], load_pu=buses[load.bus].load_pu + self._per_unit(load))
        for index, shunt in enumerate(form.shunts):
            self._check_bus(shunt.bus, ("shunts", index, "bus"))
            buses[shunt.bus] = replace(buses[shunt.bus], shunt_pu=buses[shunt.bus].shunt_pu + self._per_unit(shunt))

    def _per_unit(self, power: PowerForm) -> complex:
        return complex(power.mw, power.mvar) / self._case.base_mva

    def _branch(self, line: LineForm, place: Place) -> Branch:
        self._check_bus(line.near, (*place, "from"))
        self._check_bus(line.far, (*place, "to"))
        if abs(complex(line.r, line.x)) < 1e-9:
            raise self._document.error((*place, "x"), "a line needs an impedance; give a breaker a small one")
        ratio = cmath.rect(line.tap, math.radians(line.shift_deg))
        return Branch((line.near, line.far), complex(line.r, line.x), (0.5j * line.b, 0.5j * line.b), ratio)

    def _add_main_grid(self, grid: MainGridForm) -> None:
        place = self._add_unit(UnitForm(bus=grid.bus, voltage=grid.voltage, slack=True), ("main_grid",))
        self._generators[place] = replace(
            self._generators[place],
            kind="main_grid",
            rating_pu=grid.short_circuit_mva / self._case.base_mva,
            machine=typical.infinite_bus(1j),
        )

    def _add_unit(self, entry: UnitForm, place: Place) -> int:
        """Change the generator that the entry describes, or add it. Returns its place among the generators."""
        self._check_bus(entry.bus, (*place, "bus"))
        if entry.mvar is not None and (entry.voltage or entry.slack):
            raise self._document.error((*place, "mvar"), "a unit holds either its reactive power or its voltage")
        self._entries[entry.bus] += 1
        unit = entry.unit or self._entries[entry.bus]
        there = [index for index, generator in enumerate(self._generators) if generator.bus == entry.bus]
        if unit > len(there):
            if entry.mw is None and not entry.slack:
                cause = f"there is no generator {unit} at bus {entry.bus} to describe; give `mw` to add one"
                raise self._document.error(place, cause)
            there.append(len(self._generators))
            self._generators.append(Generator(entry.bus, 0j, 1.0, None, unit_id=str(len(there))))
        index = there[min(unit, len(there)) - 1]
        old, base_mva = self._generators[index], self._case.base_mva
        active_pu = old.power_pu.real if entry.mw is None else entry.mw / base_mva
        reactive_pu = old.power_pu.imag if entry.mvar is None else entry.mvar / base_mva
        rating_pu = entry.mva / base_mva if entry.mva else old.rating_pu
        self._generators[index] = replace(
            old,
            power_pu=complex(active_pu, reactive_pu),
            voltage_pu=(entry.voltage or old.voltage_pu) if entry.mvar is None else None,
            is_slack=entry.slack or old.is_slack,
            rating_pu=rating_pu,
            step_up_pu=old.step_up_pu * (rating_pu or 1) / (old.rating_pu or 1),
            places=(*old.places, str(self._document.error(place, "")).removesuffix(": ")),
        )
        return index

    def _add_inverter(self, entry: InverterForm, place: Place) -> None:
        in_the_file = len(self._case.units.get(entry.bus, ()))
        if entry.mw is not None and entry.unit is None and self._entries[entry.bus] < in_the_file:
            cause = (
                f"bus {entry.bus} has a generator; give `unit: 1` to replace it, or `unit: {in_the_file + 1}` to add"
            )
            raise self._document.error(place, cause)
        is_new = entry.mw is not None
        if entry.kind == "grid_following" and is_new and not (entry.voltage or entry.slack):
            entry = entry.model_copy(update={"mvar": entry.mvar or 0.0})
        index = self._add_unit(entry, place)
        machine = None
        if entry.kind == "grid_forming":
            impedance_pu = 1j * entry.reactance + self._generators[index].step_up_pu
            # A droop on a lagging measurement of power has the form of the swing equation.
            machine = Machine(entry.filter_s / (2 * entry.droop), impedance_pu, damping_pu=1 / entry.droop)
            self._note_defaults(
                entry, "inverter", droop=entry.droop, filter_s=entry.filter_s, reactance=entry.reactance
            )
        self._generators[index] = replace(self._generators[index], kind=entry.kind, machine=machine)

    def _with_machine(self, generator: Generator, entry: MachineForm, place: Place) -> Generator:
        has_data = not entry.model_fields_set.isdisjoint(("inertia_s", "reactance", "damping", "governor"))
        generator = replace(generator, is_renewable=False)
        if generator.records and has_data:
            raise self._document.error(
                place, f"the dyr file describes this machine too, on line {generator.records[0].line}"
            )
        if generator.records or not (has_data or entry.mva):
            return generator
        if not entry.mva:
            raise self._document.error(place, "needs `mva`, the base of its constants")
        inertia_s = entry.inertia_s or typical.INERTIA_S
        reactance = entry.reactance or typical.IMPEDANCE_PU.imag
        damping = typical.damping_pu(inertia_s) if entry.damping is None else entry.damping
        governor = None if entry.governor is False else Governor(**(entry.governor or GovernorForm()).model_dump())
        self._note_defaults(
            entry, "machine", inertia_s=inertia_s, reactance=reactance, damping=damping, governor="typical"
        )
        impedance_pu = 1j * reactance + generator.step_up_pu
        return replace(generator, machine=Machine(inertia_s, impedance_pu, damping, governor=governor))

    def _note_defaults(self, entry: UnitForm, what: str, **values: object) -> None:
        if defaults := [f"{key}: {value}" for key, value in values.items() if key not in entry.model_fields_set]:
            self._case.remarks.assumed.append(f"The {what} at bus {entry.bus} has {', '.join(defaults)}.")
