"""From a case's files to a case that an engine can run, or to the reason why none can."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gridbench.core.errors import BadInput
from gridbench.core.settings import Document
from gridbench.sim.plants.grid.cases import typical
from gridbench.sim.plants.grid.cases.case import MAX_BUSES, MAX_GENERATORS, Case, buses_in_words
from gridbench.sim.plants.grid.cases.dyr import with_dynamics
from gridbench.sim.plants.grid.cases.network import islands
from gridbench.sim.plants.grid.cases.network_file import FORMATS, read_network
from gridbench.sim.plants.grid.cases.own_form import is_own_form, read_own_form
from gridbench.sim.plants.grid.cases.plausible import check_machines
from gridbench.sim.plants.grid.cases.power_flow import power_flow

OWN_SUFFIXES = (".yaml", ".yml")


def is_case(path: Path) -> bool:
    if path.suffix.lower() in OWN_SUFFIXES:
        return path.is_file() and is_own_form(Document.read(path))
    return path.suffix.lower() in FORMATS


def read_case(path: Path, dynamics: Path | None = None, reactive_limits: bool | None = None) -> Case:
    """Unless `reactive_limits` says whether they are enforced, the file or its format does."""
    if path.suffix.lower() in OWN_SUFFIXES:
        case, limits_in_the_file = read_own_form(path, dynamics)
        reactive_limits = limits_in_the_file if reactive_limits is None else reactive_limits
    elif path.suffix.lower() in FORMATS:
        case = read_network(path)
        case = with_dynamics(case, dynamics) if dynamics else case
    else:
        raise BadInput(f"{path}: a case is a PSS/E .raw or .rawx file, a MATPOWER .m file, or a .yaml file")
    _check_numbers(case)
    case = typical.with_renewables_as_inverters(_with_slacks(_without_empty_islands(case)))
    if reactive_limits is None:
        case = _solvable_by_default(case)
    else:
        case = _with_compensators_as_shunts(replace(case, enforces_reactive_limits=reactive_limits))
    flow = power_flow(case)
    case = typical.completed(case, flow)
    check_machines(case, flow)
    return case


def _solvable_by_default(case: Case) -> Case:
    """Many a raw file comes from a program that never enforced its limits, and has no solution within them."""
    try:
        settled = _with_compensators_as_shunts(case)
        power_flow(settled)
    except BadInput:
        if not case.enforces_reactive_limits:
            raise
        case.remarks.ignored.append("All limits on reactive power, since the power flow finds no solution within them.")
        return _with_compensators_as_shunts(replace(case, enforces_reactive_limits=False))
    return settled


def _with_compensators_as_shunts(case: Case) -> Case:
    """Each becomes the shunt that gives its reactive power in the power flow."""
    live = tuple(one for one in case.compensators if one.bus in case.rows)
    if not live:
        return case
    flow = power_flow(replace(case, generators=(*case.generators, *live)))
    buses = list(case.buses)
    for compensator, power_pu in zip(live, flow.generated_pu[len(case.generators) :].tolist(), strict=True):
        row = case.rows[compensator.bus]
        shunt_pu = 1j * power_pu.imag / abs(complex(flow.voltage_pu[row])) ** 2
        buses[row] = replace(buses[row], shunt_pu=buses[row].shunt_pu + shunt_pu)
        case.remarks.simplified.append(
            f"The converter that holds the voltage of bus {compensator.bus} is a fixed shunt, which gives "
            f"{power_pu.imag * case.base_mva:z.1f} Mvar."
        )
    started = (replace(bus, start_pu=start_pu) for bus, start_pu in zip(buses, flow.voltage_pu.tolist(), strict=True))
    return replace(case, buses=tuple(started), compensators=())


def _check_numbers(case: Case) -> None:
    if len(case.buses) > MAX_BUSES or len(case.generators) > MAX_GENERATORS:
        raise BadInput(
            f"{case.origin}: it has {len(case.buses):,} buses and {len(case.generators):,} generators, and the limits "
            f"are {MAX_BUSES:,} and {MAX_GENERATORS:,}"
        )
    if case.frequency_hz not in (None, 50, 60):
        raise BadInput(f"{case.origin}: its frequency is {case.frequency_hz:g} Hz, and must be 50 or 60")
    for branch in case.branches:
        if branch.ends[0] == branch.ends[1]:
            raise BadInput(f"{case.origin}: a branch has both its ends at bus {branch.ends[0]}")
        if abs(branch.ratio) < 1e-9:
            raise BadInput(f"{case.origin}: branch {branch.name} has a ratio of {abs(branch.ratio):g}")
    numbers = [
        *((f"bus {one.number}", (one.load_pu, one.shunt_pu, one.start_pu)) for one in case.buses),
        *((f"branch {one.name}", (one.impedance_pu, one.ratio, *one.end_shunts_pu)) for one in case.branches),
        *((f"the generator at bus {one.bus}", (one.power_pu, one.voltage_pu or 0)) for one in case.generators),
    ]
    for place, values in numbers:
        if not (np.abs(values) < 1e9).all():
            raise BadInput(f"{case.origin}: {place} has a value that is not a number, or is far too large")


def _without_empty_islands(case: Case) -> Case:
    """Raises BadInput for an island that has something to supply, and nothing that forms a voltage."""
    island_of = dict(zip(case.rows, islands(case).tolist(), strict=True))
    live = {island_of[generator.bus] for generator in case.generators if generator.kind != "grid_following"}
    dead = [number for number, island in island_of.items() if island not in live]
    for number in dead:
        if number in case.load_buses or number in case.units or not live:
            members = [other for other in dead if island_of[other] == island_of[number]]
            raise BadInput(
                f"{case.origin}: the island of {buses_in_words(members)} has no source; it needs a machine, a "
                "grid-forming inverter, or a line in service to the rest of the grid"
            )
    if not dead:
        return case
    case.remarks.ignored.append(f"Cut off, with no load and no source: {buses_in_words(dead)}.")
    return replace(
        case,
        buses=tuple(bus for bus in case.buses if island_of[bus.number] in live),
        branches=tuple(branch for branch in case.branches if island_of[branch.ends[0]] in live),
        island=tuple(number for number in case.island if number not in dead),
    )


def _with_slacks(case: Case) -> Case:
    """Each island needs a bus that makes up its balance."""
    island_of = islands(case)
    generators = list(case.generators)
    for island in np.unique(island_of):
        own = [place for place, one in enumerate(generators) if island_of[case.rows[one.bus]] == island]
        slacks = [place for place in own if generators[place].is_slack]
        if not slacks:
            forming = [place for place in own if generators[place].kind != "grid_following"]
            slacks = [max(forming, key=lambda place: generators[place].power_pu.real)]
            case.remarks.assumed.append(f"The generator at bus {generators[slacks[0]].bus} is its island's slack.")
        for place in slacks:
            generators[place] = replace(generators[place], is_slack=True, voltage_pu=generators[place].voltage_pu or 1)
    return replace(case, generators=tuple(generators))
