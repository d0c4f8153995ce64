"""The admittances of a case's network, and the islands that it falls into."""

from collections import deque
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Complex, Ints
from gridbench.sim.plants.grid.cases.case import Branch, Case


def two_port_pu(branch: Branch) -> tuple[tuple[complex, complex], tuple[complex, complex]]:
    """The currents into a branch at its two ends are this matrix times the voltages there."""
    series = 1 / branch.impedance_pu
    first, second = (series + shunt for shunt in branch.end_shunts_pu)
    ratio = branch.ratio
    return (first / abs(ratio) ** 2, -series / ratio.conjugate()), (-series / ratio, second)


class BranchEnds(NamedTuple):
    """Both ends of every branch, bus by bus. A current is positive out of its bus."""

    names: list[str]  # bus7_current_to8, and bus7_current_to8-2 for the second circuit
    branches: Ints  # each one's place in the case
    near_rows: Ints
    far_rows: Ints
    near_pu: Complex  # the admittance by which the near voltage counts
    far_pu: Complex

    @classmethod
    def of(cls, case: Case) -> "BranchEnds":
        ends = []
        for place, branch in enumerate(case.branches):
            circuit = case.circuits[branch.name].index(place) + 1
            matrix_pu = two_port_pu(branch)
            for own, other in ((0, 1), (1, 0)):
                near, far = branch.ends[own], branch.ends[other]
                name = f"bus{near}_current_to{far}" + (f"-{circuit}" if circuit > 1 else "")
                ends.append((name, place, case.rows[near], case.rows[far], matrix_pu[own][own], matrix_pu[own][other]))
        ends.sort(key=lambda end: (end[2], end[3], end[1]))
        places = np.array([end[1:4] for end in ends], int).reshape(-1, 3)
        admittances_pu = np.array([end[4:] for end in ends], complex).reshape(-1, 2)
        return cls([end[0] for end in ends], *places.T, *admittances_pu.T)

    def currents_pu(self, voltage_pu: Complex) -> Complex:
        """With every branch closed. The last axis holds the buses."""
        return self.near_pu * voltage_pu[..., self.near_rows] + self.far_pu * voltage_pu[..., self.far_rows]


def bus_admittance(case: Case, open_branches: Collection[int] = ()) -> Complex:
    """With the shunts, and without the loads."""
    admittance = np.diag([bus.shunt_pu for bus in case.buses]).astype(complex)
    for place, branch in enumerate(case.branches):
        if place in open_branches:
            continue
        rows = [case.rows[number] for number in branch.ends]
        for row, of_row_pu in zip(rows, two_port_pu(branch), strict=True):
            admittance[row, rows[0]] += of_row_pu[0]
            admittance[row, rows[1]] += of_row_pu[1]
    return admittance


def islands(case: Case, open_branches: Collection[int] = ()) -> Ints:
    """For each bus, the row of the first bus of its island."""
    neighbours: list[list[int]] = [[] for _ in case.buses]
    for place, branch in enumerate(case.branches):
        if place not in open_branches:
            near, far = (case.rows[number] for number in branch.ends)
            neighbours[near].append(far)
            neighbours[far].append(near)
    island_of: dict[int, int] = {}
    for first in range(len(case.buses)):
        pending = [first]
        while pending:
            row = pending.pop()
            if row not in island_of:
                island_of[row] = first
                pending += neighbours[row]
    return np.array([island_of[row] for row in range(len(case.buses))])


def bridges(case: Case) -> set[int]:
    """The places of the branches that are the only way to some part of the grid."""
    neighbours: dict[int, list[tuple[int, int]]] = {number: [] for number in case.rows}
    for place, branch in enumerate(case.branches):
        near, far = branch.ends
        neighbours[near].append((far, place))
        neighbours[far].append((near, place))
    # Each branch outside a spanning tree closes a loop with the paths to its ends, and no bridge is in a loop.
    paths: dict[int, frozenset[int]] = {}
    for first in case.rows:
        pending = deque([(first, frozenset[int]())])
        while pending:
            number, path = pending.popleft()
            if number not in paths:
                paths[number] = path
                pending.extend((other, path | {place}) for other, place in neighbours[number] if other not in paths)
    tree = set[int]().union(*paths.values())
    closing = [branch.ends for place, branch in enumerate(case.branches) if place not in tree]
    return tree.difference(*(paths[near] ^ paths[far] for near, far in closing))
