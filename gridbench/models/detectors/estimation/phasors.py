"""The phasors that a set of channels holds, and the element of the grid that each one measures."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from gridbench.core.arrays import Complex, Flags, Floats
from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.cases.case import Case
from gridbench.sim.plants.grid.cases.network import BranchEnds
from gridbench.sim.plants.grid.instruments import base_amperes, base_volts, unit_ids
from gridbench.sim.plants.grid.sensors import LEAST_VOLTAGE_PU

DEAD_BELOW_PU = 0.005  # a phasor this small is zero, whether or not it has an angle
LARGEST_PU = 1e9


class MeasuredPhasor(NamedTuple):
    kind: Literal["voltage", "current", "generation"]
    element: int  # the row of its bus, or its place among the branch ends or the generators


class _Polar(NamedTuple):
    """A phasor that is sent as a magnitude and an angle."""

    phasor: MeasuredPhasor
    magnitude: int  # the columns
    angle: int
    base: float  # 1 pu, in the magnitude's unit


class _Meter(NamedTuple):
    """A generator's meter. With the voltage at its bus, it gives a current."""

    generator: int
    voltage: int  # its place among the phasors
    active: int  # the columns
    reactive: int


class Phasors:
    """Voltages and currents come first, and then what each metered generator injects."""

    def __init__(self, case: Case, channels: Mapping[str, str]) -> None:
        """`channels` gives the unit of each. They are named as the plant's are, or as in a joined stream."""
        self._base_mva = case.base_mva
        found = _Channels(case, channels)
        polar = list(found.polar())
        meters = list(found.meters(polar))
        self.measured = [one.phasor for one in polar] + [MeasuredPhasor("generation", one.generator) for one in meters]
        self._magnitudes = np.array([one.magnitude for one in polar], int)
        self._angles = np.array([one.angle for one in polar], int)
        self._bases = np.array([one.base for one in polar])
        _, self._at_meters, self._active, self._reactive = np.array(meters, int).reshape(-1, 4).T
        self.own_columns = [[one.magnitude, one.angle] for one in polar]  # of each phasor's own instrument
        self.own_columns += [[one.active, one.reactive] for one in meters]
        uses = [(place, column) for place, columns in enumerate(self.own_columns) for column in columns]
        for place, meter in enumerate(meters, start=len(polar)):
            uses += [(place, column) for column in self.own_columns[meter.voltage]]
        entries = np.ones(len(uses), np.float32), tuple(np.array(uses, int).reshape(-1, 2).T)
        self._uses = sparse.csr_array(entries, shape=(len(self.measured), len(channels)))

    def __len__(self) -> int:
        return len(self.measured)

    def needing(self, channels: Flags) -> Flags:
        """Given rows by channels, the phasors that are worked out from any of those: rows by phasors."""
        return np.asarray(self._uses @ channels.T.astype(np.float32)).T > 0

    def read(self, values: Floats) -> Complex:
        """Rows by phasors, in per unit, and NaN where one is missing."""
        values = np.where(np.isinf(values), np.copysign(LARGEST_PU, values), values)
        size_pu = np.clip(values[:, self._magnitudes] / self._bases, -LARGEST_PU, LARGEST_PU)
        angle_rad = values[:, self._angles]
        polar_pu = np.where(
            np.isnan(angle_rad) & (np.abs(size_pu) < DEAD_BELOW_PU), 0, size_pu * np.exp(1j * angle_rad)
        )
        power_pu = (values[:, self._active] + 1j * values[:, self._reactive]) / self._base_mva
        voltage_pu = polar_pu[:, self._at_meters]
        is_live = np.abs(voltage_pu) >= LEAST_VOLTAGE_PU
        generated_pu = (power_pu / np.where(is_live, voltage_pu, 1)).conj()
        return np.hstack([polar_pu, np.where(is_live, generated_pu, np.nan)])

    def changed(self, values: Floats, change_pu: Complex) -> Floats:
        """The readings after a change to each phasor. The channels of one that does not change stay as they are."""
        before_pu = self.read(values)
        after_pu = before_pu + change_pu
        moves = (change_pu != 0) & ~np.isnan(before_pu)
        sent, polar = values.copy(), slice(len(self._angles))
        turn_rad = np.angle(after_pu[:, polar] * np.exp(-1j * np.nan_to_num(values[:, self._angles])))
        sizes = np.abs(after_pu[:, polar]) * self._bases
        sent[:, self._magnitudes] = np.where(moves[:, polar], sizes, values[:, self._magnitudes])
        sent[:, self._angles] += np.where(moves[:, polar], turn_rad, 0)
        before_mva, after_mva = (
            self._base_mva * one[:, self._at_meters] * one[:, polar.stop :].conj() for one in (before_pu, after_pu)
        )
        change_mva = np.nan_to_num(after_mva - before_mva)
        sent[:, self._active] += change_mva.real
        sent[:, self._reactive] += change_mva.imag
        return sent


class _Channels:
    """Finds the plant's channels among those of a detector or a stream."""

    def __init__(self, case: Case, channels: Mapping[str, str]) -> None:
        self._case, self._names, self._units = case, list(channels), list(channels.values())
        buses = {unit_id: number for number, unit_id in unit_ids(case).items()}
        self._columns: dict[str, dict[str, int]] = {}  # by the stream, and then by the plant's name for the channel
        for column, name in enumerate(channels):
            stream, _, channel = name.rpartition(".")
            unit_id = re.fullmatch(r".+/(\d+)", stream)
            if unit_id and int(unit_id[1]) in buses and not channel.startswith(("bus", "gen")):
                channel = f"bus{buses[int(unit_id[1])]}_{channel}"
            self._columns.setdefault(stream, {})[channel] = column

    def polar(self) -> Iterator[_Polar]:
        case, ends = self._case, BranchEnds.of(self._case)
        for columns in self._columns.values():
            for row, bus in enumerate(case.buses):
                volts = base_volts(case, bus.number)
                names = f"bus{bus.number}_voltage", f"bus{bus.number}_angle"
                yield from self._pair(
                    columns, names, MeasuredPhasor("voltage", row), {"pu": 1, "V": volts, "kV": volts / 1000}
                )
            for place, name in enumerate(ends.names):
                if name in columns:
                    amperes = base_amperes(case, case.buses[ends.near_rows[place]].number)
                    bases = {"pu": 1, "A": amperes, "kA": amperes / 1000}
                    yield from self._pair(columns, (name, f"{name}_angle"), MeasuredPhasor("current", place), bases)

    def meters(self, polar: list[_Polar]) -> Iterator[_Meter]:
        case = self._case
        voltages = {one.magnitude: place for place, one in enumerate(polar)}
        for columns in self._columns.values():
            for place, name in enumerate(case.generator_names):
                voltage = voltages.get(columns.get(f"bus{case.generators[place].bus}_voltage", -1))
                if voltage is not None and columns.keys() >= {f"{name}_p", f"{name}_q"}:
                    active = self._in_unit(columns[f"{name}_p"], ["MW"])
                    yield _Meter(place, voltage, active, self._in_unit(columns[f"{name}_q"], ["Mvar"]))

    def _pair(
        self, columns: Mapping[str, int], names: tuple[str, str], phasor: MeasuredPhasor, bases: Mapping[str, float]
    ) -> Iterator[_Polar]:
        if names[0] in columns and names[1] in columns:
            magnitude = self._in_unit(columns[names[0]], list(bases))
            yield _Polar(phasor, magnitude, self._in_unit(columns[names[1]], ["rad"]), bases[self._units[magnitude]])

    def _in_unit(self, column: int, units: list[str]) -> int:
        if self._units[column] not in units:
            given = self._units[column] or "no unit"
            raise BadInput(f"{self._names[column]} must be in {' or '.join(units)}, and it has {given}")
        return column
