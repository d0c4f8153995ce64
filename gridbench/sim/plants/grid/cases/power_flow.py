"""The AC power flow, by Newton's method. Taps are fixed, and a slack has no limits."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gridbench.core.arrays import Complex, Floats, Ints
from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.cases.case import Case, Generator
from gridbench.sim.plants.grid.cases.network import bus_admittance

TOLERANCE_PU = 1e-9
ITERATIONS = 15
RELEASES = 3  # of one bus from its limit, after which it stays there, so that the search ends
LIMIT_TOLERANCE_PU = 1e-7
LEAST_VOLTAGE_PU = 0.5  # a solution below this is on the lower branch of the nose curve, where no grid runs


@dataclass(frozen=True)
class PowerFlow:
    voltage_pu: Complex  # at each bus
    load_pu: Complex  # at each bus
    generated_pu: Complex  # by each generator
    losses_pu: float  # in the series impedances, as MATPOWER reports them, and so without the shunts
    limited_buses: tuple[int, ...]  # those at a limit of their reactive power, which hold no voltage


def power_flow(case: Case, loading: float = 1.0) -> PowerFlow:
    """Solve a case with its loads and set powers scaled by `loading`. Raises BadInput if it has no solution."""
    return _cached_flow(case, float(loading))


@lru_cache(maxsize=64)
def _cached_flow(case: Case, loading: float) -> PowerFlow:
    rows = np.array([case.rows[generator.bus] for generator in case.generators])
    load_pu = loading * np.array([bus.load_pu for bus in case.buses], complex)
    set_pu = loading * np.array([generator.power_pu for generator in case.generators], complex)
    injected_pu = -load_pu
    np.add.at(injected_pu, rows, set_pu)
    admittance = bus_admittance(case)
    held_pu = {case.rows[one.bus]: one.voltage_pu for one in reversed(case.generators) if one.voltage_pu}
    limits = _ReactiveLimits(case, set_pu)

    def solved(start_pu: Complex) -> Complex:
        still_held_pu = {row: size_pu for row, size_pu in held_pu.items() if row not in limits.reached}
        return _solved(case, admittance, injected_pu + limits.added_pu(), still_held_pu, start_pu, loading)

    def lacking_at(voltage_pu: Complex) -> Complex:
        return voltage_pu * np.conj(admittance @ voltage_pu) - injected_pu

    try:
        voltage_pu = solved(np.array([bus.start_pu for bus in case.buses]))
    except BadInput:  # a file's voltages may be those of another dispatch, or take no account of phase shifts
        voltage_pu = solved(_unloaded_pu(case))
    while limits.update(lacking_at(voltage_pu).imag, np.abs(voltage_pu), held_pu):
        voltage_pu = solved(voltage_pu)
    generated_pu = _shared_out(case, set_pu, lacking_at(voltage_pu))
    limited_buses = tuple(case.buses[row].number for row in limits.reached)
    return PowerFlow(voltage_pu, load_pu, generated_pu, _losses_pu(case, voltage_pu), limited_buses)


class _ReactiveLimits:
    """The buses that cannot hold their voltages. Reactive powers are counted from the generators' set ones."""

    def __init__(self, case: Case, set_pu: Complex) -> None:
        self._bus_count = len(case.buses)
        self._bounds_pu: dict[int, tuple[float, float]] = {}
        for bus, places in case.units.items():
            holding = [place for place in places if case.generators[place].voltage_pu]
            if holding and not any(case.generators[place].is_slack for place in places):
                bounds_pu = np.array([_bounds_pu(case, case.generators[place]) for place in holding])
                least_pu, most_pu = bounds_pu.sum(axis=0) - set_pu.imag[holding].sum()
                self._bounds_pu[case.rows[bus]] = least_pu, most_pu
        self.reached = {row: least_pu for row, (least_pu, most_pu) in self._bounds_pu.items() if least_pu == most_pu}
        self._releases: Counter[int] = Counter()

    def added_pu(self) -> Complex:
        added_pu = np.zeros(self._bus_count, complex)
        added_pu.imag[list(self.reached)] = list(self.reached.values())
        return added_pu

    def update(self, reactive_pu: Floats, size_pu: Floats, held_pu: dict[int, float]) -> bool:
        """Returns whether any bus has reached a limit, or has left one because its voltage is past the set point."""
        before = dict(self.reached)
        for row, (least_pu, most_pu) in self._bounds_pu.items():
            if row not in before:
                within_pu = min(max(reactive_pu[row], least_pu), most_pu)
                if abs(within_pu - reactive_pu[row]) > LIMIT_TOLERANCE_PU:
                    self.reached[row] = within_pu
            elif least_pu < most_pu and self._releases[row] < RELEASES:
                above_pu = size_pu[row] - held_pu[row]
                past_pu = above_pu if before[row] == most_pu else -above_pu
                if past_pu > LIMIT_TOLERANCE_PU:
                    del self.reached[row]
                    self._releases[row] += 1
        return self.reached != before


def _bounds_pu(case: Case, generator: Generator) -> tuple[float, float]:
    """The limits on its reactive power that are enforced. A compensator's always are."""
    if case.enforces_reactive_limits or generator in case.compensators:
        return min(generator.reactive_limits_pu), max(generator.reactive_limits_pu)
    return -np.inf, np.inf


def _losses_pu(case: Case, voltage_pu: Complex) -> float:
    losses_pu = 0.0
    for branch in case.branches:
        near_pu, far_pu = (voltage_pu[case.rows[number]] for number in branch.ends)
        losses_pu += abs((near_pu / branch.ratio - far_pu) / branch.impedance_pu) ** 2 * branch.impedance_pu.real
    return float(losses_pu)


def _unloaded_pu(case: Case) -> Complex:
    """Each bus at 1 pu, turned by the transformers between it and the slack."""
    unit = np.eye(len(case.buses))
    across = [unit[case.rows[branch.ends[0]]] - unit[case.rows[branch.ends[1]]] for branch in case.branches]
    slacks = [unit[case.rows[generator.bus]] for generator in case.generators if generator.is_slack]
    shifts_rad = np.angle([*(branch.ratio for branch in case.branches), *[1] * len(slacks)])
    return np.exp(1j * np.linalg.lstsq(np.array(across + slacks), shifts_rad)[0]).astype(complex)


@np.errstate(all="ignore")  # a search that runs away ends in a refusal
def _solved(
    case: Case, admittance: Complex, injected_pu: Complex, held: dict[int, float], start_pu: Complex, loading: float
) -> Complex:
    """`held` has the voltage of each row that holds one."""
    slacks = [case.rows[generator.bus] for generator in case.generators if generator.is_slack]
    free_angles = np.setdiff1d(np.arange(len(case.buses)), slacks)
    free_sizes = np.setdiff1d(np.arange(len(case.buses)), list(held))
    angle_rad, size_pu = np.angle(start_pu), np.abs(start_pu)
    size_pu[list(held)] = list(held.values())
    nearest_pu = np.full(len(case.buses), np.inf)
    for _ in range(ITERATIONS):
        voltage_pu = size_pu * np.exp(1j * angle_rad)
        error_pu = voltage_pu * np.conj(admittance @ voltage_pu) - injected_pu
        error_pu[slacks] = 0
        error_pu.imag[list(held)] = 0
        # A very short branch magnifies rounding.
        is_solved = (np.abs(error_pu) < TOLERANCE_PU * np.maximum(1, np.abs(admittance.diagonal()) / 1000)).all()
        if is_solved and size_pu.min() > LEAST_VOLTAGE_PU:
            return voltage_pu
        if is_solved:
            raise _no_solution(case, loading, int(size_pu.argmin()), f"its voltage falls to {size_pu.min():.2f} pu")
        nearest_pu = min(nearest_pu, np.abs(error_pu), key=np.max)
        jacobian = _jacobian(admittance, voltage_pu, free_angles, free_sizes)
        try:
            step = np.linalg.solve(jacobian, np.r_[error_pu.real[free_angles], error_pu.imag[free_sizes]])
        except np.linalg.LinAlgError:
            break
        angle_rad[free_angles] -= step[: len(free_angles)]
        size_pu[free_sizes] -= step[len(free_angles) :]
        if not (np.abs(size_pu) < 100).all():
            break
    cause = f"at best, {nearest_pu.max() * case.base_mva:,.4g} MVA are unbalanced there"
    raise _no_solution(case, loading, int(nearest_pu.argmax()), cause)


def _jacobian(admittance: Complex, voltage_pu: Complex, free_angles: Ints, free_sizes: Ints) -> Floats:
    flows_pu = voltage_pu[:, None] * np.conj(admittance * voltage_pu)
    own_pu = np.diag(flows_pu.sum(axis=1))
    by_angle = 1j * (own_pu - flows_pu)
    by_size = (own_pu + flows_pu) / np.abs(voltage_pu)
    by_unknown = np.hstack([by_angle[:, free_angles], by_size[:, free_sizes]])
    return np.vstack([by_unknown.real[free_angles], by_unknown.imag[free_sizes]])


def _no_solution(case: Case, loading: float, row: int, cause: str) -> BadInput:
    at_loading = "" if loading == 1 else f" at a loading of {loading:g}"
    return BadInput(
        f"{case.origin}: the power flow does not converge{at_loading}. It is worst at bus {case.buses[row].number}: "
        f"{cause}. The network may be unable to carry its loads."
    )


def _shared_out(case: Case, set_pu: Complex, lacking_pu: Complex) -> Complex:
    """A slack gives the active power that its bus lacks. Those that hold a voltage share the reactive by rating."""
    generated_pu = set_pu.copy()
    for bus, places in case.units.items():
        lacking = lacking_pu[case.rows[bus]]
        holding = [place for place in places if case.generators[place].voltage_pu]
        if not holding:
            continue
        ratings = np.array([case.generators[place].rating_pu or 1.0 for place in holding])
        shares = ratings / ratings.sum()
        bounds_pu = np.array([_bounds_pu(case, case.generators[place]) for place in holding])
        generated_pu.imag[holding] = _within(bounds_pu, shares, set_pu.imag[holding].sum() + lacking.imag)
        generated_pu.real[holding] += shares * lacking.real
    return generated_pu


def _within(bounds_pu: Floats, shares: Floats, total_pu: float) -> Floats:
    """What one unit cannot give falls to the others, and what none can give is shared by all."""
    least_pu, most_pu = bounds_pu.T
    parts_pu = np.clip(shares * total_pu, least_pu, most_pu)
    for _ in shares:
        left_pu = total_pu - parts_pu.sum()
        has_room = parts_pu < most_pu if left_pu > 0 else parts_pu > least_pu
        parts_pu[has_room] += left_pu * shares[has_room] / shares[has_room].sum()
        parts_pu = np.clip(parts_pu, least_pu, most_pu)
    return parts_pu + shares * (total_pu - parts_pu.sum())
