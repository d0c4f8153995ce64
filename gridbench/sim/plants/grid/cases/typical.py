"""The values that stand in for missing data."""

import math
from dataclasses import replace

from gridbench.sim.plants.grid.cases.case import FAST_ENGINE, Case, Generator, Governor, Machine, buses_in_words
from gridbench.sim.plants.grid.cases.power_flow import PowerFlow

FREQUENCY_HZ = 60.0
BASE_KV = 100.0
INERTIA_S = 4.0
IMPEDANCE_PU = 0.3j
USED_SHARE = 0.8  # of a machine's rating
INFINITE_INERTIA_S = 1e6
_GOVERNOR = f"TGOV1 with a droop of {Governor.droop:.0%}"


def damping_pu(inertia_s: float) -> float:
    """Swings then fall to a third in about four seconds."""
    return inertia_s


def infinite_bus(impedance_pu: complex) -> Machine:
    return Machine(INFINITE_INERTIA_S, impedance_pu, damping_pu(INFINITE_INERTIA_S))


def with_renewables_as_inverters(case: Case) -> Case:
    """A slack must form its voltage, so it stays a machine."""
    generators = list(case.generators)
    places = [
        place
        for place, one in enumerate(generators)
        if one.is_renewable and one.kind == "machine" and not (one.machine or one.is_slack)
    ]
    for place in places:
        generators[place] = replace(generators[place], kind="grid_following")
    if places:
        buses = buses_in_words(generators[place].bus for place in places)
        case.remarks.assumed.append(f"A renewable unit (WMOD) with no model is a grid-following inverter: {buses}.")
    return replace(case, generators=tuple(generators))


def completed(case: Case, flow: PowerFlow) -> Case:
    """With all that an engine needs. What had to be assumed is added to its remarks."""
    assumed = case.remarks.assumed
    if case.frequency_hz is None:
        assumed.append(f"The grid runs at {FREQUENCY_HZ:g} Hz.")
    if unrated := [bus.number for bus in case.buses if not bus.base_kv > 0]:
        assumed.append(f"A base of {BASE_KV:g} kV, which sets only the volts of a PMU: {buses_in_words(unrated)}.")
    buses = [bus if bus.base_kv > 0 else replace(bus, base_kv=BASE_KV) for bus in case.buses]
    if bare := [one.bus for one in case.generators if one.kind == "machine" and one.machine is None]:
        assumed.append(
            f"A typical machine, rated for its output, with H = {INERTIA_S:g} s, D = H, a transient reactance of "
            f"{IMPEDANCE_PU.imag:g} pu and a {_GOVERNOR}: {buses_in_words(bare)}."
        )
    outputs_pu = flow.generated_pu.tolist()
    generators = [_completed(*pair) for pair in zip(case.generators, outputs_pu, strict=True)]
    return replace(
        case,
        frequency_hz=case.frequency_hz or FREQUENCY_HZ,
        buses=tuple(buses),
        generators=tuple(_governed(case, generators)),
    )


def _completed(generator: Generator, output_pu: complex) -> Generator:
    if generator.machine and generator.rating_pu:
        return generator
    # A file with no machine data often gives every generator the system's base, which says nothing of its size.
    stated_pu = generator.most_pu if math.isfinite(generator.most_pu) else generator.rating_pu or 0
    rating_pu = max(stated_pu, abs(output_pu) / USED_SHARE) or 1.0
    if generator.kind == "grid_following":
        return replace(generator, rating_pu=generator.rating_pu or rating_pu)
    # The step-up transformer's impedance is on the rating in the file.
    impedance_pu = IMPEDANCE_PU + generator.step_up_pu * rating_pu / (generator.rating_pu or 1.0)
    machine = generator.machine or Machine(INERTIA_S, impedance_pu, damping_pu(INERTIA_S), governor=Governor())
    return replace(generator, rating_pu=rating_pu, machine=machine)


def _governed(case: Case, generators: list[Generator]) -> list[Generator]:
    """With nothing to hold it, the frequency would drift away with the first change of load."""
    machines = [(one, one.machine) for one in generators if one.machine]
    if any(machine.governor or machine.damping_pu for _, machine in machines):
        rotating = [(one, machine) for one, machine in machines if one.kind == "machine" and not machine.is_infinite]
        if free := [one.bus for one, machine in rotating if not machine.governor]:
            case.remarks.assumed.append(
                f"A constant turbine power, for want of a governor with any gain: {buses_in_words(free)}."
            )
        return generators
    # The detailed engine runs a GENCLS as its file has it, since a governor would damp it.
    classical = [one.bus for one, _ in machines if one.is_classical]
    others = [one.bus for one, _ in machines if not one.is_classical]
    for engines, buses in ((FAST_ENGINE, classical), ("both engines", others)):
        if buses:
            case.remarks.assumed.append(
                f"In {engines}, a {_GOVERNOR}, since nothing else would hold the frequency: {buses_in_words(buses)}."
            )
    return [replace(one, machine=one.machine and replace(one.machine, governor=Governor())) for one in generators]
