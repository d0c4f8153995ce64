"""The admittances of a case's network, and the islands that it falls into."""

from collections import deque
from collections.abc import Collection

import numpy as np

from gridbench.core.arrays import Complex, Ints
from gridbench.sim.plants.grid.cases.case import Case


def bus_admittance(case: Case, open_branches: Collection[int] = ()) -> Complex:
    """With the shunts, and without the loads."""
    admittance = np.diag([bus.shunt_pu for bus in case.buses]).astype(complex)
    for place, branch in enumerate(case.branches):
        if place in open_branches:
            continue
        near, far = (case.rows[number] for number in branch.ends)
        series = 1 / branch.impedance_pu
        admittance[near, near] += (series + branch.end_shunts_pu[0]) / abs(branch.ratio) ** 2
        admittance[far, far] += series + branch.end_shunts_pu[1]
        admittance[near, far] -= series / branch.ratio.conjugate()
        admittance[far, near] -= series / branch.ratio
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
