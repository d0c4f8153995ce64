"""From a case's files to a case that an engine can run, or to the reason why none can."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gridbench.errors import BadInput
from gridbench.settings import Document
from gridbench.sim.plants.grid.cases import typical
from gridbench.sim.plants.grid.cases.case import MAX_BUSES, MAX_GENERATORS, Case, buses_in_words
from gridbench.sim.plants.grid.cases.dyr import with_dynamics
from gridbench.sim.plants.grid.cases.network import islands
from gridbench.sim.plants.grid.cases.network_file import FORMATS, read_network
from gridbench.sim.plants.grid.cases.own_form import is_own_form, read_own_form
from gridbench.sim.plants.grid.cases.power_flow import power_flow

OWN_SUFFIXES = (".yaml", ".yml")


def is_case(path: Path) -> bool:
    if path.suffix.lower() in OWN_SUFFIXES:
        return path.is_file() and is_own_form(Document.read(path))
    return path.suffix.lower() in FORMATS


def read_case(path: Path, dynamics: Path | None = None) -> Case:
    if path.suffix.lower() in OWN_SUFFIXES:
        case = read_own_form(path, dynamics)
    elif path.suffix.lower() in FORMATS:
        case = read_network(path)
        case = with_dynamics(case, dynamics) if dynamics else case
    else:
        raise BadInput(f"{path}: a case is a PSS/E .raw or .rawx file, a MATPOWER .m file, or a .yaml file")
    _check_numbers(case)
    case = _with_slacks(_without_empty_islands(case))
    return typical.completed(case, power_flow(case))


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
