"""The relays that take a machine off the grid before its readings stop making sense, and the ideal synchroniser."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Complex, Flags, Floats
from gridbench.sim.plants.grid.engines.engine import Rotors
from gridbench.sim.plants.grid.state import Grid, Rest, Topology

OUT_OF_STEP_RAD = math.pi
SPEED_BAND = 0.05  # of the nominal speed
INVERTER_OVERLOAD = 1.5  # times its rating
DELAY_S = 0.5  # of the relays for speed and overload


class Trip(NamedTuple):
    trajectory: int
    machine: int
    cause: str


class Protection:
    def __init__(self, grid: Grid, rest: Rest, period_s: float) -> None:
        self._grid, self._inertia_s, self._period_s = grid, rest.inertia_s, period_s
        is_inverter = [grid.case.generators[place].kind == "grid_forming" for place in grid.machine_places]
        self._most_pu = np.where(is_inverter, INVERTER_OVERLOAD * grid.rating_pu, np.inf)
        self._beyond_s = np.zeros_like(rest.inertia_s)

    def stays_at_rest(self, rotors: Rotors, power_pu: Complex) -> bool:
        """Whether no relay has picked up, and none does in any of these rows."""
        return not any(flags.any() for flags in (self._beyond_s, *self._pickups(rotors, power_pu)))

    def _pickups(self, rotors: Rotors, power_pu: Complex) -> tuple[Flags, Flags, Flags]:
        is_off_speed = np.abs(rotors.slip_rad_s) > SPEED_BAND * self._grid.nominal_rad_s
        is_spread = rotors.turned_rad.max(axis=1) - rotors.turned_rad.min(axis=1) > OUT_OF_STEP_RAD
        return is_off_speed, np.abs(power_pu) > self._most_pu, is_spread

    def trips(self, rotors: Rotors, power_pu: Complex, topologies: Sequence[Topology]) -> Iterator[Trip]:
        """Is called once for each sample."""
        is_off_speed, is_overloaded, is_spread = self._pickups(rotors, power_pu)
        self._beyond_s = np.where(is_off_speed | is_overloaded, self._beyond_s + self._period_s, 0)
        is_due = self._beyond_s > DELAY_S
        for trajectory in np.flatnonzero(is_spread | is_due.any(axis=1)).tolist():
            topology = topologies[trajectory]
            slipping = self._out_of_step(rotors.turned_rad[trajectory], self._inertia_s[trajectory], topology)
            for machine in slipping:
                yield Trip(trajectory, machine, "lost step")
            for machine in sorted(set(np.flatnonzero(is_due[trajectory] & topology.is_running).tolist()) - {*slipping}):
                speed_hz = self._grid.case.nominal_hz + rotors.slip_rad_s[trajectory, machine] / math.tau
                cause = f"ran at {speed_hz:.1f} Hz" if is_off_speed[trajectory, machine] else "was overloaded"
                yield Trip(trajectory, machine, cause)

    @staticmethod
    def _out_of_step(turned_rad: Floats, inertia_s: Floats, topology: Topology) -> list[int]:
        """In each island, those furthest from its centre of inertia, until the rest lie within half a turn."""
        slipping = []
        for island in set(topology.machine_island[topology.is_running].tolist()):
            members = np.flatnonzero(topology.is_running & (topology.machine_island == island))
            while np.ptp(turned_rad[members]) > OUT_OF_STEP_RAD:
                centre_rad = np.average(turned_rad[members], weights=inertia_s[members])
                furthest = np.abs(turned_rad[members] - centre_rad).argmax()
                slipping.append(int(members[furthest]))
                members = np.delete(members, furthest)
        return slipping


def synchronised(rotors: Rotors, inertia_s: Floats, before: Topology, after: Topology) -> tuple[Rotors, Flags] | None:
    """Where islands join or machines come back, the lighter parts take the heaviest one's mean angle and speed.

    It is of one trajectory. Returns the new rotors and the machines that came back, or None if nothing has joined.
    """
    is_restarted = after.is_running & ~before.is_running
    has_joined = bool(is_restarted.any())
    placed = np.array(rotors)
    for island in set(after.machine_island[after.is_running].tolist()):
        is_inside = after.is_running & (after.machine_island == island)
        has_run = is_inside & before.is_running
        parts = [has_run & (before.machine_island == part) for part in set(before.machine_island[has_run].tolist())]
        parts.sort(key=lambda part: -inertia_s[part].sum())
        means = [np.average(placed[:, part], axis=1, weights=inertia_s[part], keepdims=True) for part in parts]
        for part, mean in zip(parts[1:], means[1:], strict=True):
            placed[:, part] += means[0] - mean
            has_joined = True
        placed[:, is_inside & is_restarted] = means[0] if means else 0
    return (Rotors(*placed), is_restarted) if has_joined else None
