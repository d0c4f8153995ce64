"""A large network, which is solved as it stands, by the sparse LU factors of its admittance matrix."""

from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from gridbench.core.arrays import Complex, Ints
from gridbench.sim.plants.grid.engines.network import AdmittanceNetwork, machine_admittances_pu, unloaded_admittance_pu
from gridbench.sim.plants.grid.state import Grid, Switching, Topology

CACHED_SWITCHINGS = 64
BYTES_FOR_EACH_BUS = 4000  # of one trajectory's factors, with the room that SuperLU keeps for them
# The diagonal is the pivot unless it is far too small, since any other would fill the factors.
PIVOTING = {"diag_pivot_thresh": 0.01, "options": {"SymmetricMode": True}}
NARROW = {"relax": 1, "panel_size": 1}  # a grid's factors have too few dense blocks to repay a search for them


class _Unloaded(NamedTuple):
    """The network under one switching, without its draws."""

    admittance_pu: Any  # a sparse matrix
    draw_entries: Ints  # the place of each draw's bus among the entries of that matrix
    machine_pu: Complex


class SparseNetwork(AdmittanceNetwork):
    """Each trajectory's matrix is factored anew whenever its loads change, with the buses in one good order."""

    def __init__(self, grid: Grid, trajectories: int) -> None:
        self._grid = grid
        intact = csc_array(unloaded_admittance_pu(grid, grid.topology(Switching())))
        self._places = splu(intact, permc_spec="MMD_AT_PLUS_A", **PIVOTING).perm_c.astype(int)  # of each bus
        self._terminals = self._places[grid.machine_rows]
        self._unloaded_under = lru_cache(maxsize=CACHED_SWITCHINGS)(self._unloaded)
        self._switched = [self._unloaded_under(Switching())] * trajectories
        self._factors: list[Any] = [None] * trajectories

    def __deepcopy__(self, _memo: object) -> "SparseNetwork":
        """SuperLU's factors cannot be copied. They are replaced and never changed, so a copy shares them."""
        other = copy(self)
        other._switched, other._factors = list(self._switched), list(self._factors)
        return other

    @staticmethod
    def bytes_for_each(grid: Grid) -> int:
        return BYTES_FOR_EACH_BUS * len(grid.case.buses)

    def switch(self, trajectory: int, topology: Topology) -> None:
        self._switched[trajectory] = self._unloaded_under(topology.switching)

    def set_draws(self, admittance_pu: Complex, trajectories: Ints | slice) -> None:
        chosen = np.arange(len(self._switched))[trajectories].tolist()
        for trajectory, draws_pu in zip(chosen, admittance_pu, strict=True):
            unloaded = self._switched[trajectory]
            loaded_pu = unloaded.admittance_pu.copy()
            np.add.at(loaded_pu.data, unloaded.draw_entries, draws_pu)
            self._factors[trajectory] = splu(loaded_pu, permc_spec="NATURAL", **PIVOTING, **NARROW)

    def currents_pu(self, emf_pu: Complex) -> Complex:
        currents_pu = np.empty_like(emf_pu)
        for trajectory, own_pu in enumerate(emf_pu):
            terminal_pu = self._solved(trajectory, own_pu)[self._terminals]
            currents_pu[trajectory] = self._switched[trajectory].machine_pu * (own_pu - terminal_pu)
        return currents_pu

    def _voltages_pu(self, emf_pu: Complex) -> Complex:
        solved = [[self._solved(trajectory, one) for one in sets.T] for trajectory, sets in enumerate(emf_pu)]
        return np.swapaxes(solved, 1, 2)[:, self._places]

    def _solved(self, trajectory: int, emf_pu: Complex) -> Complex:
        """The voltages of the buses, in the order of the factors. Each machine is taken as its Norton equivalent."""
        injected_pu = np.zeros(len(self._places), complex)
        np.add.at(injected_pu, self._terminals, self._switched[trajectory].machine_pu * emf_pu)
        return self._factors[trajectory].solve(injected_pu)

    def _unloaded(self, switching: Switching) -> _Unloaded:
        grid, topology = self._grid, self._grid.topology(switching)
        dense_pu = unloaded_admittance_pu(grid, topology)
        is_entry = dense_pu.astype(bool)
        np.fill_diagonal(is_entry, True)
        rows, columns = np.nonzero(is_entry)
        matrix_pu = csc_array((dense_pu[rows, columns], (self._places[rows], self._places[columns])))
        diagonal = np.flatnonzero(matrix_pu.indices == matrix_pu.tocoo().col)
        return _Unloaded(matrix_pu, diagonal[self._places[grid.draw_rows]], machine_admittances_pu(grid, topology))
