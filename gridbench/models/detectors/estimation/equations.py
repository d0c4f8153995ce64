"""A grid as linear equations in its phasors, and each event as a few equations that take the place of others.

The unknowns are each bus's voltage, the current at each end of each branch, and what each generator
injects. Every equation is divided by its standard deviation, so that its error is of size 1.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.models.detectors.estimation.phasors import MeasuredPhasor
from gridbench.models.detectors.estimation.settings import Tolerances
from gridbench.sim.plants.grid import sensors
from gridbench.sim.plants.grid.cases.network import BranchEnds, bridges
from gridbench.sim.plants.grid.cases.power_flow import PowerFlow, power_flow
from gridbench.sim.plants.grid.events import ISLANDED
from gridbench.sim.plants.grid.state import Grid, Switching

# These three are a calibration, on synthetic runs.
LOAD_SPREAD, GENERATION_SPREAD = 0.1, 0.15  # as shares of their currents in the case
RATING_SPREAD = 0.05  # a lightly loaded generator still swings by this share of its rating
OTHER_LOADINGS = ((0.7, 0.85), (1.2, 1.1))  # of each pair, the first that solves shows how all injections move together
EXACT_PU = 0.001  # the spread of what is known for certain
ANY_VOLTAGE_PU = 10.0
FREE_INJECTION = 100.0  # the spread of an injection of which nothing is assumed, in the largest currents of the case
FAULT_VOLTAGE_PU = 0.04  # small enough that no step of a load looks like a fault

# Which injections are taken to be roughly as in the case. In a fault, no generator's is.
Known = Literal["loads and generators", "loads", "nothing"]
Terms = Mapping[int, complex]  # the coefficient of each unknown


class Hypothesis(NamedTuple):
    label: str
    switching: Switching
    added: list[int]  # the numbers of equations
    removed: list[int]


class Equations:
    """The measurements come first, then the rest that hold with no event, and last those that events add."""

    def __init__(self, grid: Grid, measured: Sequence[MeasuredPhasor], tolerances: Tolerances, known: Known) -> None:
        self._grid, self._case, self._tolerances = grid, grid.case, tolerances
        self._knows_loads, self._knows_generators = known != "nothing", known == "loads and generators"
        self._ends = BranchEnds.of(grid.case)
        self._flow = power_flow(grid.case)
        self._terms: list[Terms] = []
        self._spreads: list[float] = []
        first_generation = len(grid.case.buses) + len(self._ends.names)
        self._generation = range(first_generation, first_generation + len(grid.case.generators))
        self._other_flows = dict(enumerate(self._flows_at_other_loadings(), start=self._generation.stop))
        self.unknowns = self._generation.stop + len(self._other_flows)
        flowing_pu = np.abs(self._ends.currents_pu(self._flow.voltage_pu))
        self.usual_current_pu = np.hypot(flowing_pu, np.median(flowing_pu))  # an outage loads a quiet branch too
        self._free_pu = FREE_INJECTION * max(flowing_pu.max(), 1)

        for phasor in measured:
            self._add_measurement(phasor)
        self.measurements = len(measured)
        self._of_branches = [self._add_branch(place) for place in range(len(grid.case.branches))]
        self._of_buses = [self._add_balance(row) for row in range(len(grid.case.buses))]
        self._of_generation = [self._add_generation(place) for place in range(len(grid.case.generators))]
        for row in range(len(grid.case.buses)):
            self._add({row: 1}, ANY_VOLTAGE_PU)
        for unknown in self._other_flows:
            self._add({unknown: 1}, 1)
        self.normal = len(self._terms)  # how many hold with no event
        self.hypotheses = list(self._faults())
        if known != "loads":
            self.hypotheses += self._openings()
        if self._knows_generators:
            self.hypotheses += self._trips()

    @property
    def spreads(self) -> Floats:
        return np.array(self._spreads)

    def matrix(self) -> sparse.csr_array:
        """Equations by unknowns."""
        rows = [row for row, terms in enumerate(self._terms) for _ in terms]
        columns = [unknown for terms in self._terms for unknown in terms]
        values = np.array([value for terms in self._terms for value in terms.values()], complex)
        return sparse.csr_array((values / self.spreads[rows], (rows, columns)), shape=(len(self._terms), self.unknowns))

    def _add(self, terms: Terms, spread: float) -> int:
        self._terms.append(terms)
        self._spreads.append(spread)
        return len(self._terms) - 1

    def _flows_at_other_loadings(self) -> Iterator[PowerFlow]:
        for loadings in OTHER_LOADINGS if self._knows_loads else ():
            for loading in loadings:
                with contextlib.suppress(BadInput):
                    yield power_flow(self._case, loading)
                    break

    def _current(self, end: int) -> int:
        return len(self._case.buses) + end

    def _ends_of(self, branch: int) -> tuple[int, int]:
        """The one behind the branch's transformer comes first."""
        one, other = np.flatnonzero(self._ends.branches == branch).tolist()
        is_first = self._ends.near_rows[one] == self._case.rows[self._case.branches[branch].ends[0]]
        return (one, other) if is_first else (other, one)

    def _add_measurement(self, phasor: MeasuredPhasor) -> None:
        if phasor.kind == "voltage":
            unknown, noise_pu, size_pu = phasor.element, sensors.VOLTAGE_NOISE_PU, 1.0
        elif phasor.kind == "current":
            unknown, noise_pu = self._current(phasor.element), sensors.CURRENT_NOISE_PU
            size_pu = self.usual_current_pu[phasor.element]
        else:  # it has the errors of two instruments
            unknown = self._generation[phasor.element]
            noise_pu = sensors.POWER_NOISE * self._grid.generator_rating_pu[phasor.element] + EXACT_PU
            size_pu = math.sqrt(2) * abs(self._flow.generated_pu[phasor.element])
        self._add({unknown: 1}, math.sqrt(2) * math.hypot(noise_pu, self._tolerances.instruments * size_pu))

    def _add_branch(self, place: int) -> list[int]:
        """What flows through it is as uncertain as its impedance. What its two ends add up to is nearly certain."""
        ends, branch, share = self._ends, self._case.branches[place], self._tolerances.lines
        first, second = self._ends_of(place)

        def weighted(of_first: complex, of_second: complex) -> Terms:
            return {
                self._current(first): of_first,
                self._current(second): of_second,
                ends.near_rows[first]: -of_first * ends.near_pu[first] - of_second * ends.far_pu[second],
                ends.near_rows[second]: -of_first * ends.far_pu[first] - of_second * ends.near_pu[second],
            }

        turned = branch.ratio.conjugate()
        return [
            self._add(weighted(turned / 2, -1 / 2), math.hypot(EXACT_PU, share * self.usual_current_pu[first])),
            self._add(weighted(turned, 1), math.hypot(EXACT_PU, share * abs(sum(branch.end_shunts_pu)))),
        ]

    def _as_admittance(self, row: int, power_pu: complex, other_powers_pu: Iterable[complex]) -> tuple[Terms, float]:
        """The terms of the current that goes with a power at a bus, and that current's size in the case."""
        admittance_pu = power_pu.conjugate() / abs(self._flow.voltage_pu[row]) ** 2
        terms = {row: admittance_pu}
        for (unknown, flow), other_pu in zip(self._other_flows.items(), other_powers_pu, strict=True):
            voltage_pu = flow.voltage_pu[row]
            terms[unknown] = (other_pu / voltage_pu).conjugate() - admittance_pu * voltage_pu
        return terms, abs(power_pu / self._flow.voltage_pu[row])

    def _add_balance(self, row: int) -> int:
        others_pu = (flow.load_pu[row] for flow in self._other_flows.values())
        of_load, load_pu = self._as_admittance(row, self._flow.load_pu[row], others_pu)
        shunt_pu = self._case.buses[row].shunt_pu
        terms = {**of_load, row: of_load[row] + shunt_pu}
        terms |= {self._current(end): 1 for end in np.flatnonzero(self._ends.near_rows == row).tolist()}
        terms |= {self._generation[place]: -1 for place in self._case.units.get(self._case.buses[row].number, ())}
        if load_pu and not self._knows_loads:
            return self._add(terms, self._free_pu)
        return self._add(terms, math.hypot(EXACT_PU, LOAD_SPREAD * load_pu, self._tolerances.lines * abs(shunt_pu)))

    def _add_generation(self, place: int) -> int:
        others_pu = (flow.generated_pu[place] for flow in self._other_flows.values())
        terms, current_pu = self._as_admittance(
            self._grid.generator_rows[place], self._flow.generated_pu[place], others_pu
        )
        rating_pu = self._grid.generator_rating_pu[place]
        spread_pu = math.hypot(EXACT_PU, GENERATION_SPREAD * current_pu, RATING_SPREAD * rating_pu)
        return self._add({**terms, self._generation[place]: -1}, spread_pu if self._knows_generators else self._free_pu)

    def _faults(self) -> Iterator[Hypothesis]:
        """The bus has next to no voltage, and takes any current. It is written as a current, like what it replaces."""
        for row, bus in enumerate(self._case.buses):
            own_pu = max(abs(self._ends.near_pu[self._ends.near_rows == row].sum()), 1)
            added = self._add({row: own_pu}, FAULT_VOLTAGE_PU * own_pu)
            yield Hypothesis(
                f"fault_{bus.number}", Switching(faulted_buses=frozenset({row})), [added], [self._of_buses[row]]
            )

    def _openings(self) -> Iterator[Hypothesis]:
        """One circuit, all those between two buses, or those around the case's island."""
        case, only_ways = self._case, bridges(self._case)
        around_island = case.branches_around(case.island)
        for line, circuits in case.circuits.items():
            for opened in [circuits, *([place] for place in circuits if len(circuits) > 1)]:
                may_split = len(opened) > 1 or opened[0] in only_ways
                splits = may_split and self._grid.is_split(self._grid.topology(Switching(frozenset(opened))))
                if opened != around_island:
                    yield self._opening(ISLANDED if splits else f"open_{line}", opened)
        if around_island:
            yield self._opening(ISLANDED, around_island)

    def _opening(self, label: str, branches: Sequence[int]) -> Hypothesis:
        added = [self._add({self._current(end): 1}, EXACT_PU) for place in branches for end in self._ends_of(place)]
        removed = [equation for place in branches for equation in self._of_branches[place]]
        return Hypothesis(label, Switching(frozenset(branches)), added, removed)

    def _trips(self) -> Iterator[Hypothesis]:
        """All the generators of a bus, or one of several."""
        for number, units in self._case.units.items():
            for tripped in [units, *([unit] for unit in units if len(units) > 1)]:
                switching = Switching(tripped_generators=frozenset(tripped))
                added = [self._add({self._generation[place]: 1}, EXACT_PU) for place in tripped]
                yield Hypothesis(
                    f"tripped_{number}", switching, added, [self._of_generation[place] for place in tripped]
                )
