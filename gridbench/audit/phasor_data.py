"""The phasors of a detector's sources, and what a hidden change does to the channels that the detector reads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gridbench.audit.channels import AuditedChannel
from gridbench.core.arrays import Complex, Flags, Floats
from gridbench.core.streams import sensor_of
from gridbench.sim.plants.grid.cases.case import Case

if TYPE_CHECKING:
    from gridbench.models.detectors.estimation.hidden_changes import HiddenChanges

Direction = tuple[tuple[int, float, float], ...]  # for some buses: the number, and the shift in magnitude and in angle

OPEN_BELOW_PU = 0.01  # of current. The attack leaves such a branch alone.


@dataclass(frozen=True, eq=False)
class PhasorData:
    case: Case
    units: Mapping[str, str]  # of every channel of the sources, named with its stream
    is_protected: Flags
    columns: Mapping[str, int]  # of those that the detector reads, by their targets

    @cached_property
    def _sensors(self) -> list[str]:
        return [sensor_of(name) for name in self.units]

    def held_with(self, channels: Iterable[AuditedChannel]) -> Flags:
        """These channels, and those of their sensors that the detector does not read."""
        own = [self.columns[channel.target] for channel in channels]
        held = np.isin(self._sensors, [self._sensors[column] for column in own]) & ~self.is_protected
        held[list(self.columns.values())] = False
        held[own] = True
        return held

    def targets(self, channels: Iterable[AuditedChannel]) -> list[str]:
        """As a drill names all that is held with these."""
        held = self.held_with(channels)
        in_part = {sensor for sensor, is_held in zip(self._sensors, held, strict=True) if not is_held}
        names = (name if sensor in in_part else sensor for name, sensor in zip(self.units, self._sensors, strict=True))
        return list(dict.fromkeys(name for name, is_held in zip(names, held, strict=True) if is_held))

    def changes(self, held: Flags) -> "HiddenChanges":
        from gridbench.models.detectors.estimation.hidden_changes import HiddenChanges  # it loads much of SciPy

        if held.tobytes() not in self._changes:
            self._changes[held.tobytes()] = HiddenChanges(self.case, self.units, held)
        return self._changes[held.tobytes()]

    @cached_property
    def _changes(self) -> dict[bytes, "HiddenChanges"]:
        return {}

    @property
    def of_all(self) -> "HiddenChanges":
        return self.changes(np.ones(len(self.units), bool))

    def voltages_pu(self, phasors_pu: Complex) -> Complex:
        """Rows by buses, and 0 where none is measured."""
        voltages_pu = np.zeros((len(phasors_pu), len(self.case.buses)), complex)
        for place, (kind, element) in enumerate(self.of_all.phasors.measured):
            if kind == "voltage":
                voltages_pu[:, element] = np.nan_to_num(phasors_pu[:, place])
        return voltages_pu

    def change_pu(self, channels: Sequence[AuditedChannel], direction: Direction) -> Complex:
        """Of each phasor, where these channels move the voltages by 1 pu, as near to this direction as they can."""
        changes, wanted = self.changes(self.held_with(channels)), np.zeros(len(self.case.buses), complex)
        for bus, magnitude, angle in direction:
            wanted[self.case.rows[bus]] = complex(magnitude, angle)
        return changes.of_phasors(changes.nearest(wanted * np.exp(1j * np.angle(changes.voltage_pu))))

    def offsets(self, channels: Sequence[AuditedChannel], values: Floats, change_pu: Complex) -> Floats:
        """What a change adds to these channels. Each row of readings has its own, which turns with the grid."""
        phasors = self.of_all.phasors
        read_pu = phasors.read(values)
        turn_rad = np.angle(self.voltages_pu(read_pu) @ self.of_all.voltage_pu.conj())
        is_open = (np.abs(read_pu) < OPEN_BELOW_PU) & [one.kind == "current" for one in phasors.measured]
        sent = phasors.changed(values, np.where(is_open, 0, change_pu * np.exp(1j * turn_rad)[:, None]))
        return (sent - values)[:, [self.columns[channel.target] for channel in channels]]
