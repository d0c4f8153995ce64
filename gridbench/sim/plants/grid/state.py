"""A case as the arrays that the engines work on, its operating points, and the state of its switches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Complex, Flags, Floats, Ints
from gridbench.sim.plants.grid.cases.case import Case, Machine
from gridbench.sim.plants.grid.cases.network import islands
from gridbench.sim.plants.grid.cases.power_flow import power_flow


class OperatingPoint(NamedTuple):
    """As multiples of the case's own."""

    loading: float = 1.0
    inertia: float = 1.0


class Switching(NamedTuple):
    """Each element is given by its place in the case."""

    open_branches: frozenset[int] = frozenset()
    faulted_buses: frozenset[int] = frozenset()
    tripped_generators: frozenset[int] = frozenset()


class Topology(NamedTuple):
    """What follows from a switching."""

    switching: Switching
    island: Ints  # of each bus
    is_live: Flags  # each bus: its island has a machine
    machine_island: Ints
    is_running: Flags  # each machine
    is_drawing: Flags  # each draw

    def inertia_shares(self, inertia_s: Floats) -> Floats:
        """Each machine's share of the inertia that is running in its island."""
        running_s = np.where(self.is_running, inertia_s, 0)
        of_island_s = np.bincount(self.machine_island, running_s)[self.machine_island]
        return running_s / np.where(self.is_running, of_island_s, 1)


class Grid:
    """A case as arrays. Machines are all that form a voltage. Draws are the loads, then grid-following inverters."""

    def __init__(self, case: Case, has_currents: bool = False) -> None:
        self.case = case
        self.has_currents = has_currents  # its PMUs also measure their branches
        self.nominal_rad_s = math.tau * case.nominal_hz
        self.machine_places = [place for place, one in enumerate(case.generators) if one.machine]
        self.follower_places = [place for place, one in enumerate(case.generators) if not one.machine]
        self.machines: list[Machine] = [one.machine for one in case.generators if one.machine]
        self.generator_rows = np.array([case.rows[generator.bus] for generator in case.generators])
        self.machine_rows = self.generator_rows[self.machine_places]
        self.load_rows = np.array([case.rows[number] for number in case.load_buses], int)
        self.draw_rows = np.r_[self.load_rows, self.generator_rows[self.follower_places]]
        self.generator_rating_pu = np.array([generator.rating_pu for generator in case.generators], float)
        self.rating_pu = self.generator_rating_pu[self.machine_places]
        self.admittance_pu = self.rating_pu / np.array([machine.impedance_pu for machine in self.machines])
        self.inertia_s = self.rating_pu * np.array([machine.inertia_s for machine in self.machines])
        self.is_rotating = np.array([case.generators[place].kind == "machine" for place in self.machine_places])
        self.topology = lru_cache(maxsize=1024)(self._topology)

    def __reduce__(self) -> tuple[type["Grid"], tuple[Case, bool]]:
        """Its cache cannot be pickled, and a shadow's process needs a copy of each estimator."""
        return Grid, (self.case, self.has_currents)

    def with_line_errors(self, share: float, rng: np.random.Generator) -> "Grid":
        """The grid as built: each branch's resistance, reactance and charging are off by this standard deviation."""
        if not share:
            return self
        branches = []
        for branch in self.case.branches:
            resistance, reactance, charging = np.exp(rng.normal(0, share, 3)).tolist()
            impedance_pu = complex(resistance * branch.impedance_pu.real, reactance * branch.impedance_pu.imag)
            first_pu, second_pu = (charging * shunt_pu for shunt_pu in branch.end_shunts_pu)
            branches.append(replace(branch, impedance_pu=impedance_pu, end_shunts_pu=(first_pu, second_pu)))
        return Grid(replace(self.case, branches=tuple(branches)), self.has_currents)

    def is_split(self, topology: Topology) -> bool:
        """Whether it has fallen into more parts that can run alone. A power station that is cut off is no such part."""
        return self._count_parts(topology) > self._count_parts(self.topology(Switching()))

    def _count_parts(self, topology: Topology) -> int:
        is_main_grid = [generator.kind == "main_grid" for generator in self.case.generators]
        loaded = topology.island[np.r_[self.load_rows, self.generator_rows[is_main_grid]]]
        return len(np.intersect1d(loaded, topology.machine_island))

    def _topology(self, switching: Switching) -> Topology:
        island = islands(self.case, switching.open_branches)
        tripped = list(switching.tripped_generators)
        is_running = ~np.isin(self.machine_places, tripped)
        is_drawing = np.r_[np.ones(len(self.load_rows), bool), ~np.isin(self.follower_places, tripped)]
        is_live = np.isin(island, island[self.machine_rows[is_running]])
        return Topology(switching, island, is_live, island[self.machine_rows], is_running, is_drawing)


@dataclass(frozen=True)
class Rest:
    """The equilibrium from which each trajectory starts. Every array has a row for each trajectory."""

    voltage_pu: Complex  # of each bus
    drawn_pu: Complex  # by each draw
    emf_pu: Floats  # of each machine
    angle_rad: Floats
    power_pu: Floats  # of each turbine
    inertia_s: Floats  # on the case's base

    @classmethod
    def at(cls, grid: Grid, points: Sequence[OperatingPoint]) -> "Rest":
        flows = [power_flow(grid.case, point.loading) for point in points]
        voltage_pu = np.array([flow.voltage_pu for flow in flows])
        generated_pu = np.array([flow.generated_pu for flow in flows])
        load_pu = np.array([flow.load_pu[grid.load_rows] for flow in flows])
        current_pu = np.conj(generated_pu[:, grid.machine_places] / voltage_pu[:, grid.machine_rows])
        emf_pu = voltage_pu[:, grid.machine_rows] + current_pu / grid.admittance_pu
        inertia = np.where(grid.is_rotating, np.array([[point.inertia] for point in points]), 1)
        return cls(
            voltage_pu=voltage_pu,
            drawn_pu=np.hstack([load_pu, -generated_pu[:, grid.follower_places]]),
            emf_pu=np.abs(emf_pu),
            angle_rad=np.angle(emf_pu),
            power_pu=(emf_pu * np.conj(current_pu)).real,
            inertia_s=inertia * grid.inertia_s,
        )

    def terminal_power_pu(self, grid: Grid) -> Complex:
        """What each machine gives to its bus."""
        voltage_pu = self.voltage_pu[:, grid.machine_rows]
        current_pu = (self.emf_pu * np.exp(1j * self.angle_rad) - voltage_pu) * grid.admittance_pu
        return voltage_pu * current_pu.conj()

    def __len__(self) -> int:
        return len(self.emf_pu)
