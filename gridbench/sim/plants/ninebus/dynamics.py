"""The 9-bus plant in time: swing equations, governors, loads and faults, for many trajectories at once."""

import math
from dataclasses import dataclass

import numpy as np

from gridbench.clock import NEVER_NS, SECOND_NS, to_ns
from gridbench.sim.plants.ninebus import network as grid
from gridbench.sim.plants.ninebus.events import (
    LOAD_BUSES,
    NETWORK_FAULT,
    BusFault,
    Clear,
    CorridorFault,
    LineTrip,
    LoadStep,
    Reclose,
)
from gridbench.sim.plants.simulation import Sample, Simulation
from gridbench.steps import Event
from gridbench.streams import NORMAL, Channel, Floats

OMEGA_RAD_S = 120 * math.pi
RATE_HZ = 10.0
PERIOD_NS = round(SECOND_NS / RATE_HZ)
SUBSTEPS = 4  # of fourth-order Runge-Kutta in each sample
DROOP, GOVERNOR_LAG_S = 0.05, 2.0
WANDER, WANDER_S = 0.01, 20.0
LOAD_STEP, LOAD_STEP_EVERY_S = 0.10, 20.0
START_SPREAD_RAD = 0.05
CHANNELS = (
    *(Channel(f"omega{machine}", "rad/s") for machine in (1, 2, 3)),
    *(Channel(f"delta{machine}", "rad") for machine in (2, 3)),
    *(Channel(f"{power}{machine}", "pu") for power in "pq" for machine in (1, 2, 3)),
)
METER_NOISE = np.repeat([0.005, 0.0005, 0.001], [3, 2, 6])


@dataclass(frozen=True)
class Profile:
    damping: float  # D, as a multiple of 2H
    live: bool = False  # governors, moving loads and noisy meters
    start_spread_rad: float = 0.0
    inertia: float = 1.0  # multiples of the textbook's
    loading: float = 1.0


PROFILES = {
    "textbook": Profile(damping=0.0),
    "paper": Profile(damping=1.0, start_spread_rad=START_SPREAD_RAD),
    "bench": Profile(damping=1.0, live=True),
}


@dataclass
class _Condition:
    """An event, and the time for which it holds."""

    event: Event
    start_ns: int
    end_ns: int


class NineBus(Simulation):
    def __init__(
        self, profile: Profile, rng: np.random.Generator, trajectories: int = 1, start_rad: Floats | None = None
    ) -> None:
        self._profile, self._rng, self._count = profile, rng, trajectories
        self._rest = rest = grid.equilibrium(profile.loading)
        if start_rad is None:
            start_rad = rng.uniform(-1, 1, (trajectories, 3)) * profile.start_spread_rad
        # Angles, speeds from nominal, and mechanical powers, three of each.
        self.state = np.tile(np.r_[rest.angle_rad, np.zeros(3), rest.power_pu], (trajectories, 1))
        self.state[:, :3] += start_rad
        self._linear, self._constant, self._per_power = self._equations()
        self._time_ns = -PERIOD_NS
        self._wander = rng.normal(0, WANDER, (trajectories, 3)) * profile.live
        self._level = np.zeros((trajectories, 3))
        self._commanded = np.zeros((trajectories, 3))
        self._networks = np.tile(grid.network(), (trajectories, 1, 1))
        self._corridors = np.ones((trajectories, 3, 3))
        self._conditions: list[list[_Condition]] = [[] for _ in range(trajectories)]
        self._next_change_ns = np.full(trajectories, NEVER_NS)
        self._label = np.full(trajectories, NORMAL, dtype=object)
        self._label_since_ns = np.zeros(trajectories, dtype=np.int64)
        self._reduce()

    def schedule(self, event: Event, at_ns: int, trajectory: int = 0) -> None:
        start_ns = max(at_ns, self._time_ns + 1, 0)
        end_ns = start_ns + to_ns(event.for_s) if event.for_s else NEVER_NS
        conditions = self._conditions[trajectory]
        conditions.append(_Condition(event, start_ns, end_ns))
        if isinstance(event, BusFault) and event.trip:
            conditions.append(_Condition(LineTrip(event="line_trip", line=event.trip), end_ns, NEVER_NS))
        conditions.sort(key=lambda condition: condition.start_ns)
        self._next_change_ns[trajectory] = min(self._next_change_ns[trajectory], start_ns)

    def step(self) -> Sample:
        end_ns = self._time_ns + PERIOD_NS
        reached_ns = np.full(self._count, max(self._time_ns, 0))
        brief: dict[int, tuple[str, int]] = {}
        # Each trajectory stops at its own events, so that they happen at exact times.
        while (due := np.flatnonzero(self._next_change_ns <= end_ns)).size:
            until_ns = reached_ns.copy()
            until_ns[due] = self._next_change_ns[due]
            self._integrate((until_ns - reached_ns) / SECOND_NS)
            reached_ns = until_ns
            for trajectory in due.tolist():
                self._apply_conditions(trajectory, int(until_ns[trajectory]))
                if self._label[trajectory] != NORMAL and self._label_since_ns[trajectory] > self._time_ns:
                    brief[trajectory] = self._label[trajectory], self._label_since_ns[trajectory]
            self._reduce()
        self._integrate((end_ns - reached_ns) / SECOND_NS)
        self._time_ns = end_ns
        if self._profile.live:
            self._move_loads()
        label = self._label.copy()
        since_ns = self._label_since_ns.copy()
        for index, state in brief.items():  # a fault that came and went between two samples is true of the second
            if label[index] == NORMAL:
                label[index], since_ns[index] = state
        return Sample(self._measure(), label, (end_ns - since_ns) / SECOND_NS)

    def _equations(self) -> tuple[Floats, Floats, Floats]:
        """d(state)/dt = state @ linear + constant + electrical power @ per_power."""
        gain = np.diag(OMEGA_RAD_S / (2 * grid.INERTIA_S * self._profile.inertia))
        linear = np.zeros((9, 9))
        constant = np.zeros(9)
        per_power = np.zeros((3, 9))
        linear[3:6, 0:3] = np.eye(3)
        linear[3:6, 3:6] = -self._profile.damping * np.eye(3)
        linear[6:9, 3:6], per_power[:, 3:6] = gain, -gain
        if self._profile.live:
            linear[3:6, 6:9] = -np.diag(grid.RATING_PU / DROOP / OMEGA_RAD_S / GOVERNOR_LAG_S)
            linear[6:9, 6:9] = -np.eye(3) / GOVERNOR_LAG_S
            constant[6:9] = self._rest.power_pu / GOVERNOR_LAG_S
        return linear, constant, per_power

    def slope(self, state: Floats) -> Floats:
        emf = self._rest.emf_pu * np.exp(1j * state[:, :3])
        power_pu = (emf.conj() * (self.admittance @ emf[:, :, None])[:, :, 0]).real
        return state @ self._linear + power_pu @ self._per_power + self._constant

    def _integrate(self, seconds: Floats) -> None:
        step_s, state = seconds[:, None] / SUBSTEPS, self.state
        half_s, sixth_s = step_s / 2, step_s / 6
        for _ in range(SUBSTEPS):
            k1 = self.slope(state)
            k2 = self.slope(state + half_s * k1)
            k3 = self.slope(state + half_s * k2)
            state = state + sixth_s * (k1 + 2 * (k2 + k3) + self.slope(state + step_s * k3))
        self.state = state

    def _reduce(self) -> None:
        size = np.maximum(1 + self._wander + self._level + self._commanded, 0.01)
        self.admittance = grid.reduced(self._networks, size * self._rest.load_admittance_pu) * self._corridors

    def _move_loads(self) -> None:
        period_s, shape = PERIOD_NS / SECOND_NS, self._level.shape
        keep = math.exp(-period_s / WANDER_S)
        self._wander = keep * self._wander + self._rng.normal(0, WANDER * math.sqrt(1 - keep**2), shape)
        steps = self._rng.random(shape) < period_s / LOAD_STEP_EVERY_S / 3
        if steps.any():  # a step is at most 10%, and so is the distance from nominal
            moved = self._level + self._rng.uniform(-LOAD_STEP, LOAD_STEP, shape)
            self._level = np.where(steps, np.clip(moved, -LOAD_STEP, LOAD_STEP), self._level)
        self._reduce()

    def _holding(self, trajectory: int, now_ns: int) -> list[Event]:
        """The events that hold now, oldest first. Those that are over are forgotten."""
        holding: list[_Condition] = []
        coming = [condition for condition in self._conditions[trajectory] if condition.start_ns > now_ns]
        for condition in self._conditions[trajectory]:
            event = condition.event
            if condition.start_ns > now_ns:
                break
            if isinstance(event, Clear):
                holding = []
            elif isinstance(event, Reclose):
                holding = [c for c in holding if not (isinstance(c.event, LineTrip) and c.event.line == event.line)]
            elif condition.end_ns > now_ns:
                holding.append(condition)
        self._conditions[trajectory] = holding + coming
        changes = [condition.end_ns for condition in holding] + [condition.start_ns for condition in coming]
        self._next_change_ns[trajectory] = min(changes, default=NEVER_NS)
        return [condition.event for condition in holding]

    def _apply_conditions(self, trajectory: int, now_ns: int) -> None:
        events = self._holding(trajectory, now_ns)
        open_lines = frozenset(event.line for event in events if isinstance(event, LineTrip))
        faulted_buses = frozenset(event.bus for event in events if isinstance(event, BusFault))
        self._networks[trajectory] = grid.network(open_lines, faulted_buses)
        self._corridors[trajectory], self._commanded[trajectory] = 1, 0
        label = NORMAL
        for event in events:
            if isinstance(event, CorridorFault):
                first, second = (int(machine) - 1 for machine in event.corridor.split("-"))
                self._corridors[trajectory, [first, second], [second, first]] *= 1 - event.severity
                label = event.label
            elif isinstance(event, LoadStep):
                self._commanded[trajectory, LOAD_BUSES.index(event.bus)] += event.size
        if open_lines or faulted_buses:
            label = NETWORK_FAULT
        if label != self._label[trajectory]:
            self._label[trajectory], self._label_since_ns[trajectory] = label, now_ns

    def _measure(self) -> Floats:
        angle_rad = self.state[:, :3]
        emf = self._rest.emf_pu * np.exp(1j * angle_rad)
        current = (self.admittance @ emf[:, :, None])[:, :, 0]
        power_pu = (emf - 1j * grid.TRANSIENT_REACTANCE_PU * current) * current.conj()
        parts = [self.state[:, 3:6], angle_rad[:, 1:] - angle_rad[:, :1], power_pu.real, power_pu.imag]
        values = np.concatenate(parts, axis=1)
        return values + self._rng.standard_normal(values.shape) * METER_NOISE if self._profile.live else values
