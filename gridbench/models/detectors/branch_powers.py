"""What a net reads of a PMU that measures currents: the power into each branch at its bus, and whether any flows.

A power needs no reference angle, so all that the net takes from one sensor depends on that sensor alone.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import NonNegativeInt

from gridbench.core.arrays import Complex, Floats, Ints
from gridbench.core.streams import LARGEST_READING, Channel, sensor_of

LINEAR_UP_TO = 4  # times half the calm range. The balance of a bus's powers shows only where they stay in proportion.


class BranchEnd(NamedTuple):
    """The columns of a bus's voltage, and of the current from that bus into one branch."""

    voltage: NonNegativeInt
    angle: NonNegativeInt
    current: NonNegativeInt
    current_angle: NonNegativeInt


def branch_ends_of(units: Mapping[str, str]) -> list[BranchEnd]:
    """Find them by the channels' names. There are none unless every phase angle is part of one."""
    columns = {name: column for column, name in enumerate(units)}
    ends = []
    for name in units:
        prefix = name[: len(sensor_of(name)) + 1]  # bus16_ or pmus/16.
        names = f"{prefix}voltage", f"{prefix}angle", name, f"{name}_angle"
        if name.startswith(f"{prefix}current_to") and all(one in columns for one in names):
            ends.append(BranchEnd(*(columns[one] for one in names)))
    angles = {columns[name] for name, unit in units.items() if Channel(name, unit).is_phase_angle}
    return ends if angles == {column for end in ends for column in (end.angle, end.current_angle)} else []


def powers_of(values: Floats, ends: Sequence[BranchEnd] | Ints) -> Floats:
    """P and Q, along a new last axis after that of the ends. The last axis of `values` is the channels."""
    voltage, angle_rad, current, current_angle_rad = (values[..., column] for column in np.array(ends).T)
    with np.errstate(invalid="ignore", over="ignore"):
        apparent, lead_rad = voltage * current, angle_rad - current_angle_rad
        return np.stack([apparent * np.cos(lead_rad), apparent * np.sin(lead_rad)], axis=-1)


class PowerScaling:
    """Turns a window's channels into a net's features.

    P takes the place of each current, and Q that of its angle. A voltage's angle becomes 0. All are scaled, and go
    through asinh, which tames a fault's. After the channels comes each end's liveness: -1 with no current, and about 1
    with any usual one. It is missing whenever that end's powers are.
    """

    def __init__(self, ends: Sequence[BranchEnd], arrays: Mapping[str, Floats]) -> None:
        self._ends = np.array(ends)
        self._centre, self._scale = arrays["centre"].copy(), arrays["scale"].copy()
        self._places = self._ends[:, 2:]  # of each end's P and Q
        self._centre[self._places], self._scale[self._places] = arrays["power_centre"], arrays["power_scale"]
        self._scale[self._ends[:, 1]] = np.inf
        self._least_current = arrays["least_current"]

    def scaled(self, windows: Floats) -> Floats:
        tamed = LINEAR_UP_TO * np.arcsinh(self._linear(windows) / LINEAR_UP_TO)
        liveness = 1 - 2 / (1 + self._relative_currents(windows) ** 2)
        liveness[np.isnan(tamed[..., self._ends[:, 2]])] = np.nan
        return np.concatenate([tamed, liveness], axis=-1)

    def _linear(self, windows: Floats) -> Floats:
        values = windows.astype(np.float64)
        values[..., self._places] = powers_of(values, self._ends)
        with np.errstate(invalid="ignore", over="ignore"):
            return (values - self._centre) / self._scale

    def _relative_currents(self, windows: Floats) -> Floats:
        return np.clip(windows[..., self._ends[:, 2]], -LARGEST_READING, LARGEST_READING) / self._least_current

    def slopes(self, windows: Floats, of_features: Floats) -> Floats:
        """Turn the slopes of something by the features into its slopes by the readings."""
        of_tamed, of_liveness = np.split(of_features, [windows.shape[-1]], axis=-1)
        slopes = np.nan_to_num(of_tamed / np.hypot(1, self._linear(windows) / LINEAR_UP_TO) / self._scale)
        windows = np.nan_to_num(windows)
        voltage, angle_rad, current, current_angle_rad = (windows[..., columns] for columns in self._ends.T)
        # The real part is the slope by the apparent power. The imaginary part is that across the power's phasor.
        of_power = slopes[..., self._places[:, 0]] + 1j * slopes[..., self._places[:, 1]]
        turned: Complex = of_power * np.exp(-1j * (angle_rad - current_angle_rad))
        of_lead = turned.imag * voltage * current
        relative = self._relative_currents(windows)
        through_liveness = of_liveness * 4 * relative / (1 + relative**2) ** 2 / self._least_current
        slopes[..., self._ends[:, 2]] = turned.real * voltage + through_liveness
        slopes[..., self._ends[:, 3]] = -of_lead
        np.add.at(slopes.T, self._ends[:, 0], (turned.real * current).T)  # a bus has several ends
        np.add.at(slopes.T, self._ends[:, 1], of_lead.T)
        return slopes
