"""Plays a hidden change on the phasors of a grid, whether they come as one stream or as one from each PMU."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from gridbench.attack_injector.attack import HeldChannels, View
from gridbench.core.arrays import Complex, Floats
from gridbench.core.history import MAX_RUN
from gridbench.core.words import listed
from gridbench.models.detectors.estimation.hidden_changes import HiddenChanges
from gridbench.models.detectors.estimation.phasors import Phasors
from gridbench.sim.plants.grid.cases.case import Case
from gridbench.sim.plants.grid.cases.network import BranchEnds, bridges

NO_CURRENT_PU = 0.01
SURE_CURRENT_PU = 0.05  # a branch that carries this much in the case, and nothing now, is open
KEPT_STAMPS = 10 * MAX_RUN

# For one row of a view: the change that is wanted of each bus's voltage, and its size.
Wish = Callable[[int], tuple[Complex, float]]


class HiddenPhasors:
    def __init__(self, case: Case, reached: HeldChannels) -> None:
        """Raises ValueError if the channels that are held allow no hidden change."""
        self.case, self._reached = case, reached
        self._changes_with = lru_cache(maxsize=16)(self._changes_with_open)
        self.changes = self._changes_with(frozenset())
        if not len(self.changes.phasors):
            raise ValueError("this attack needs the phasors of a grid, such as bus1_voltage with bus1_angle")
        if not self.changes.is_possible:
            raise ValueError(
                "these sensors allow no hidden attack: every change of the state shows on another. "
                f"One would be possible with {listed(self.changes.sensors_lacking())} as well"
            )
        self._ends = BranchEnds.of(case)
        self._is_loaded = np.abs(self._ends.currents_pu(self.changes.voltage_pu)) > SURE_CURRENT_PU
        # The only line to a generator carries nothing after its trip too, and is then still closed.
        self._is_loaded &= ~np.isin(self._ends.branches, list(bridges(case)))
        self._places = {one: place for place, one in enumerate(self.changes.phasors.measured)}
        self._is_one_stream = len({name.rpartition(".")[0] for name in reached.units}) == 1

    def __reduce__(self) -> tuple[type, tuple[Case, HeldChannels]]:
        """Its cache cannot be pickled, and a shadow's process needs a copy."""
        return HiddenPhasors, (self.case, self._reached)

    def _changes_with_open(self, branches: frozenset[int]) -> HiddenChanges:
        return HiddenChanges(self.case, self._reached.units, self._reached.held, branches)

    def sent(self, view: View, wish: Wish) -> Floats:
        sent = view.values.copy()
        by_stamp = view.shared.setdefault("changes", {})
        for row, stream in enumerate(view.stream.tolist()):
            if stream not in view.memory:
                name = view.group.streams[stream]
                view.memory[stream] = Phasors(
                    self.case, {f"{name}.{one.name}": one.unit for one in view.group.channels}
                )
            phasors, values = view.memory[stream], view.values[row : row + 1]
            # The streams of one instant must tell of one state, so the first to come decides it for all.
            stamp_ns = int(view.device_ns[row])
            if self._is_one_stream or stamp_ns not in by_stamp:
                by_stamp[stamp_ns] = self._change(phasors, phasors.read(values)[0], *wish(row))
            of_all_pu = by_stamp[stamp_ns]
            change_pu = [of_all_pu[self._places[one]] if one in self._places else 0 for one in phasors.measured]
            sent[row] = phasors.changed(values, np.array([change_pu], complex))[0]
            if len(by_stamp) > KEPT_STAMPS:
                del by_stamp[next(iter(by_stamp))]
        return sent

    def _change(self, phasors: Phasors, read_pu: Complex, wanted: Complex, size_pu: float) -> Complex:
        """It turns with the grid's angles. Where one stream shows the whole grid, it also heeds an open line."""
        turned, open_branches = 0j, set()
        for (kind, element), phasor_pu in zip(phasors.measured, read_pu.tolist(), strict=True):
            if kind == "voltage" and not np.isnan(phasor_pu):
                turned += phasor_pu * self.changes.voltage_pu[element].conjugate()
            elif kind == "current" and self._is_loaded[element] and abs(phasor_pu) < NO_CURRENT_PU:
                open_branches.add(int(self._ends.branches[element]))
        changes = self._changes_with(frozenset(open_branches)) if self._is_one_stream else self.changes
        return changes.of_phasors(size_pu * changes.nearest(wanted) * np.exp(1j * np.angle(turned)))
