"""The bounds of a machine's constants. Far beyond them, an engine's steps would be endless or would overflow."""

import math

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.cases.case import Case, Generator, Governor, Machine
from gridbench.sim.plants.grid.cases.power_flow import PowerFlow

LEAST_MVA, MOST_MVA = 1e-5, 1e7
LEAST_INERTIA_S, MOST_INERTIA_S = 1e-3, 1e9
LEAST_DROOP = 1e-4
LONGEST_LEAD_S = 1000.0
MOST_IMPEDANCE_PU = 1000.0
MOST_EMF_PU = 50.0
FASTEST_PER_S = 2000.0  # a real machine swings at 5 to 20 rad/s


def check_machines(case: Case, flow: PowerFlow, inertia: float = 1.0) -> None:
    """`inertia` multiplies that of every rotating machine."""
    for generator, power_pu in zip(case.generators, flow.generated_pu.tolist(), strict=True):
        if not (machine := generator.machine):
            continue
        voltage_pu = complex(flow.voltage_pu[case.rows[generator.bus]])
        inertia_s = machine.inertia_s * (inertia if generator.kind == "machine" else 1)
        cause = _beyond_its_bounds(machine) or _too_fast(case, generator, machine, inertia_s, power_pu, voltage_pu)
        if cause:
            where = " and ".join(generator.places) or case.origin
            raise BadInput(f"{where}: the generator at bus {generator.bus} cannot be simulated: {cause}")


def _beyond_its_bounds(machine: Machine) -> str | None:
    governor = machine.governor or Governor()
    bounds = [
        ("inertia in s", machine.inertia_s, LEAST_INERTIA_S, MOST_INERTIA_S),
        ("impedance in pu", abs(machine.impedance_pu), 0, MOST_IMPEDANCE_PU),
        ("droop", governor.droop, LEAST_DROOP, math.inf),
        ("turbine's lead in s", governor.lead_s, -LONGEST_LEAD_S, LONGEST_LEAD_S),
    ]
    for name, value, least, most in bounds:
        if value < least:
            return f"its {name} is {value:g}, and must be at least {least:g}"
        if value > most:
            return f"its {name} is {value:g}, and must be at most {most:g}"
    return None


def _too_fast(
    case: Case, generator: Generator, machine: Machine, inertia_s: float, power_pu: complex, voltage_pu: complex
) -> str | None:
    rating_pu = generator.rating_pu or 1.0
    emf_pu = abs(voltage_pu + machine.impedance_pu * (power_pu / rating_pu / voltage_pu).conjugate())
    if emf_pu > MOST_EMF_PU:
        output_mva, rating_mva = abs(power_pu) * case.base_mva, rating_pu * case.base_mva
        return f"its rating of {rating_mva:g} MVA is far too small for its output of {output_mva:.4g} MVA"
    damping_pu = abs(machine.damping_pu) + abs((machine.governor or Governor()).damping_pu)
    if damping_pu / (2 * inertia_s) > FASTEST_PER_S:
        return f"its damping of {damping_pu:g} pu is far too large for its inertia of {inertia_s:g} s"
    swing_rad_s = emf_pu * math.sqrt(math.tau * case.nominal_hz / (2 * inertia_s * abs(machine.impedance_pu)))
    if swing_rad_s > FASTEST_PER_S:
        return (
            f"with an inertia of {inertia_s:g} s and an impedance of {abs(machine.impedance_pu):g} pu on "
            f"{rating_pu * case.base_mva:g} MVA, it could swing at {swing_rad_s / math.tau:,.0f} Hz"
        )
    return None
