"""What `gridbench inspect` shows of a grid."""

from typing import Any

import numpy as np

from gridbench.sim.plants.grid.cases.case import Case, Generator, buses_in_words
from gridbench.sim.plants.grid.cases.comparison import StoredDifferences, from_stored, furthest, limits_passed
from gridbench.sim.plants.grid.cases.network import islands
from gridbench.sim.plants.grid.cases.power_flow import PowerFlow, power_flow
from gridbench.sim.plants.grid.engines.modes import eigenvalues, is_unstable, swing_modes
from gridbench.sim.plants.grid.instruments import unit_ids
from gridbench.sim.plants.grid.state import Grid, OperatingPoint


def inspect_grid(grid: Grid) -> dict[str, Any]:
    case, flow = grid.case, power_flow(grid.case)
    roots = eigenvalues(grid, OperatingPoint())
    modes = swing_modes(grid, roots, len(set(islands(case).tolist())))
    generators = zip(case.generator_names, case.generators, flow.generated_pu.tolist(), strict=True)
    return {
        "kind": "case",
        "about": case.about,
        "frequency_hz": case.nominal_hz,
        "base_mva": case.base_mva,
        "buses": len(case.buses),
        "branches": len(case.branches),
        "machines": sum(generator.kind == "machine" for generator in case.generators),
        "inverters": sum(generator.kind in ("grid_forming", "grid_following") for generator in case.generators),
        "power_flow": _power_flow(case, flow),
        "generators": {name: _generator(case, generator, power_pu) for name, generator, power_pu in generators},
        "lines": {line: len(places) for line, places in case.circuits.items()},
        "island": list(case.island),
        "pmu_ids": {str(number): unit_id for number, unit_id in unit_ids(case).items()},
        "modes_hz": [round(mode.frequency_hz, 4) for mode in modes],
        "modes_damping": [round(mode.damping, 4) for mode in modes],
        "stable": not is_unstable(roots),
        "assumed": case.remarks.assumed,
        "simplified": [*case.remarks.simplified, *_always_simplified(case)],
        "ignored": [*case.remarks.ignored, *limits_passed(case, flow)],
    }


def _power_flow(case: Case, flow: PowerFlow) -> dict[str, Any]:
    size_pu = np.abs(flow.voltage_pu)
    shunts_pu = flow.generated_pu.real.sum() - flow.load_pu.real.sum() - flow.losses_pu
    voltages = zip(case.rows, size_pu.tolist(), np.angle(flow.voltage_pu, deg=True).tolist(), strict=True)
    return {
        "load_mw": round(float(flow.load_pu.real.sum()) * case.base_mva, 6),
        "losses_mw": round(flow.losses_pu * case.base_mva, 6),
        "shunts_mw": round(float(shunts_pu) * case.base_mva, 4),
        "reactive_limits": case.enforces_reactive_limits,
        "at_reactive_limit": sorted(flow.limited_buses),
        "stored": _against_stored(from_stored(case, flow)),
        "voltage_pu": {"min": round(float(size_pu.min()), 6), "max": round(float(size_pu.max()), 6)},
        "buses": {str(bus): {"voltage_pu": round(size, 6), "angle_deg": round(deg, 5)} for bus, size, deg in voltages},
    }


def _against_stored(differences: StoredDifferences) -> dict[str, Any] | None:
    if not differences.size_pu:
        return None
    bus = furthest(differences.size_pu)
    return {
        "largest_difference_pu": round(abs(differences.size_pu[bus]), 6),
        "bus": bus,
        "remarks": differences.in_words(),
    }


def _generator(case: Case, generator: Generator, power_pu: complex) -> dict[str, Any]:
    machine, droop = generator.machine, None
    if machine and generator.kind == "grid_forming":
        droop = round(1 / machine.damping_pu, 6)
    elif machine and machine.governor:
        droop = round(machine.governor.droop, 6)
    return {
        "kind": generator.kind,
        "id": generator.unit_id,
        "mva": round((generator.rating_pu or 0) * case.base_mva, 4),
        "mw": round(power_pu.real * case.base_mva, 6),
        "mvar": round(power_pu.imag * case.base_mva, 6),
        "inertia_s": machine.inertia_s if machine and generator.kind == "machine" else None,
        "droop": droop,
    }


def _always_simplified(case: Case) -> list[str]:
    sentences = ["Taps and switched shunts stay where the case has them."]
    if not case.loads_hold_power:
        sentences.append("Once the power flow is solved, every load is a fixed admittance.")
    if forming := [generator.bus for generator in case.generators if generator.kind == "grid_forming"]:
        sentences.append(f"A grid-forming inverter has no limit on its current: {buses_in_words(forming)}.")
    return sentences
