"""Moves ANDES's machines from the dispatch at which they started to another."""

from typing import Any

import numpy as np

from gridbench.core.arrays import Floats, Ints
from gridbench.sim.plants.grid.state import Grid, Rest


class AndesDispatch:
    """The changes of torque and of field voltage are added behind each governor and exciter, whatever its model.

    Those go on acting on the speed and the voltage alone, as they do at the start.
    """

    def __init__(self, system: Any, grid: Grid, start: Rest) -> None:
        self._system, self._grid, self._start = system, grid, start
        self._models = [model for model in system.SynGen.models.values() if model.n]
        self._first_torques_pu = [np.array(model.tm0.v) for model in self._models]
        self._first_fields_pu = [np.array(model.vf0.v) for model in self._models]
        governors = system.TGOV1
        self._governed = self._machines_at([system.SynGen.get("gen", machine) for machine in governors.syn.v])
        self._valve_limits_pu = np.array(governors.VMIN.v), np.array(governors.VMAX.v)

    def move_to(self, rest: Rest) -> None:
        added_pu = rest.power_pu[0] - self._start.power_pu[0]
        for model, torque_pu, field_pu in zip(self._models, self._first_torques_pu, self._first_fields_pu, strict=True):
            model.tm0.v[:] = torque_pu + added_pu[self._machines_at(model.gen.v)]
            model.vf0.v[:] = field_pu + self._field_pu(model, rest) - self._field_pu(model, self._start)
        # As in the fast engine, the limits hold for the whole output, and make room for the dispatch.
        governors, (least_pu, most_pu) = self._system.TGOV1, self._valve_limits_pu
        output_pu = rest.power_pu[0, self._governed]
        governors.VMIN.v[:] = np.minimum(least_pu, output_pu) - added_pu[self._governed]
        governors.VMAX.v[:] = np.maximum(most_pu, output_pu) - added_pu[self._governed]

    def _machines_at(self, places: list[int]) -> Ints:
        """From generators' places in the case to their places among its machines."""
        return np.searchsorted(self._grid.machine_places, places)

    def _field_pu(self, model: Any, rest: Rest) -> Floats:
        """The field voltage that holds each machine of a model at rest, by its phasor diagram without saturation."""
        machines = self._machines_at(model.gen.v)
        voltage_pu = rest.voltage_pu[0, self._grid.machine_rows[machines]]
        current_pu = np.conj(rest.terminal_power_pu(self._grid)[0, machines] / voltage_pu)
        behind_pu = voltage_pu + (model.ra.v + 1j * model.xq.v) * current_pu  # it lies on the q axis
        if model is self._system.GENCLS:
            return np.abs(behind_pu)
        direct_pu = (behind_pu * current_pu.conj()).imag / np.abs(behind_pu)
        return np.abs(behind_pu) + (model.xd.v - model.xq.v) * direct_pu
