"""A grid in time, for many trajectories at once: its events at their exact times, its loads and its protection."""

from collections import deque
from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from itertools import repeat
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Complex, Floats, Ints
from gridbench.core.clock import NEVER_NS, SECOND_NS
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.steps import Event
from gridbench.sim.plants.grid.cases.case import buses_in_words
from gridbench.sim.plants.grid.conditions import Conditions
from gridbench.sim.plants.grid.daily import FLAT, Daily, Dispatcher
from gridbench.sim.plants.grid.engines.engine import Engine, Rotors
from gridbench.sim.plants.grid.engines.fast import FastEngine
from gridbench.sim.plants.grid.engines.reduction import ReducedNetwork
from gridbench.sim.plants.grid.events import ISLANDED, BusFault, Island, LoadStep
from gridbench.sim.plants.grid.loads import Loads
from gridbench.sim.plants.grid.protection import Protection, Trip, synchronised
from gridbench.sim.plants.grid.sensors import LEAST_VOLTAGE_PU, Sensors
from gridbench.sim.plants.grid.state import Grid, OperatingPoint, Rest, Switching, Topology
from gridbench.sim.plants.simulation import Notice, Sample, Simulation

RATE_HZ = 10.0
SCATTERED_SHARE = 0.8
AHEAD_BYTES = 20_000_000
EVERY_TRAJECTORY = slice(None)


class Ambient(NamedTuple):
    """What is random about a grid."""

    wander: float = 1.0  # of the loads, as a multiple of the usual
    noise: float = 1.0  # of the sensors, likewise
    instrument_error: float = 0.0  # the standard deviation of each instrument's ratio, and of its angle in rad
    line_error: float = 0.0  # that of each branch's data, as a share


class GridSimulation(Simulation):
    def __init__(
        self,
        grid: Grid,
        points: Sequence[OperatingPoint],
        ambient: Ambient,
        rng: np.random.Generator,
        rate_hz: float = RATE_HZ,
        engine: Callable[[Grid, Rest, float], Engine] = FastEngine,
        daily: Daily = FLAT,
    ) -> None:
        """There is one trajectory for each operating point. Only a lone one can follow a day's curve."""
        grid = grid.with_line_errors(ambient.line_error, rng)
        self._dispatcher = None if daily.hourly == FLAT.hourly else Dispatcher(grid, points[0], daily, 1 / rate_hz)
        self.grid, self.rest = grid, self._dispatcher.dispatch(0) if self._dispatcher else Rest.at(grid, points)
        self.rate_hz, self.nominal_hz = rate_hz, grid.case.nominal_hz
        self.engine = engine(grid, self.rest, 1 / rate_hz)
        self._period_ns, self.wander = SECOND_NS / rate_hz, ambient.wander
        self._loads = Loads(grid, self.rest, ambient.wander, rng, 1 / rate_hz)
        self._sensors = Sensors(grid, len(points), ambient.noise, ambient.instrument_error, rng)
        self._rng, self._noisy_channels = rng, self._sensors.count
        self._protection = Protection(grid, self.rest, 1 / rate_hz)
        self._conditions = [Conditions() for _ in points]
        self._topologies = [grid.topology(Switching())] * len(points)
        self._is_running = np.ones(self.rest.emf_pu.shape, bool)
        self._next_change_ns = np.full(len(points), NEVER_NS)
        self._label = np.full(len(points), NORMAL, dtype=object)
        self._label_since_ns = np.zeros(len(points), dtype=np.int64)
        self._count, self._time_ns = 0, -1
        self._notices: list[Notice] = []
        self._was_lost = False
        self._ahead: deque[Sample] = deque()
        self._undisturbed_until = 0  # the number of a sample
        self._set_draws(EVERY_TRAJECTORY)

    def scatter_loads(self) -> None:
        """For short runs that are to teach a detector what long ones look like."""
        self._loads.scatter(SCATTERED_SHARE)

    def start(self, is_cancelled: Callable[[], bool]) -> None:
        self.remarks = self.engine.start(is_cancelled)

    def close(self) -> None:
        self.engine.close()

    def schedule(self, event: Event, at_ns: int, trajectory: int = 0) -> None:
        start_ns = max(at_ns, self._time_ns + 1)
        self._conditions[trajectory].add(event, start_ns)
        self._next_change_ns[trajectory] = min(self._next_change_ns[trajectory], start_ns)

    @property
    def why_not_copied(self) -> str:
        return "" if isinstance(self.engine, FastEngine) else "only the fast engine can be copied; use `engine: fast`"

    @property
    def is_cheap_to_try(self) -> bool:
        return self._can_run_ahead

    @property
    def _can_run_ahead(self) -> bool:
        return isinstance(self.engine, FastEngine) and self.engine.is_compiled and not self._loads.follows_voltage

    @property
    def has_run_ahead(self) -> bool:
        return bool(self._ahead)

    def copy(self) -> "GridSimulation":
        unchanging = self.grid, self.grid.case, self.rest, *self._topologies
        other = deepcopy(self, {id(part): part for part in unchanging})
        other._undisturbed_until = 0
        return other

    def readings_at_rest(self, count: int) -> Floats:
        """Read one trajectory's present state so many times, each with other noise. The plant stays as it is."""
        other = self.copy()
        rotors, power_pu = other.engine.rotors(), other.engine.terminal_power_pu()
        return np.concatenate([other._measure(rotors, power_pu, other._errors()) for _ in range(count)])

    def cancel_events(self, from_ns: int) -> None:
        for conditions in self._conditions:
            conditions.cancel(from_ns)

    def hurry(self) -> None:
        if isinstance(self.engine, FastEngine):
            self.engine.compile()

    def leave_undisturbed(self, samples: int) -> None:
        if self._can_run_ahead:
            self._undisturbed_until = self._count - len(self._ahead) + samples

    def step(self) -> Sample:
        if not self._ahead and 0 < self._count < self._undisturbed_until - 1:
            self._run_ahead()
        return self._ahead.popleft() if self._ahead else self._step()

    def _run_ahead(self) -> None:
        """Make the samples up to the next event at once, as if each were a trajectory. They are those of `_step`."""
        engine = self.engine
        assert isinstance(engine, FastEngine)
        last = min(self._undisturbed_until, self._count + 1 + AHEAD_BYTES // ReducedNetwork.bytes_for_each(self.grid))
        if self._dispatcher:
            last = min(last, self._dispatcher.due_sample)
        ends_ns = np.rint(np.arange(self._count, last) * self._period_ns).astype(np.int64)
        ends_ns = ends_ns[ends_ns < self._next_change_ns[0]]
        if len(ends_ns) < 2:
            return
        before = self._rng.bit_generator.state, copy(self._loads), engine.copy()
        first_pu, errors = engine.reduced.admittance_pu, []
        self._loads.wander_through(len(ends_ns), lambda: errors.append(self._errors()))
        self._set_draws(EVERY_TRAJECTORY)
        admittances_pu = np.concatenate([first_pu, engine.reduced.admittance_pu[:-1]])
        engine.advance_through(admittances_pu, np.diff(ends_ns, prepend=self._time_ns) / SECOND_NS)
        rotors, power_pu = engine.rotors(), engine.terminal_power_pu()
        if not self._protection.stays_at_rest(rotors, power_pu):  # then it goes one by one
            self._rng.bit_generator.state, self._loads, self.engine = before
            self._undisturbed_until = 0
            return
        values = self._measure(rotors, power_pu, np.concatenate(errors))
        ages_s = (ends_ns[:, None] - self._label_since_ns) / SECOND_NS
        self._ahead.extend(map(Sample, values[:, None], repeat(self._label.copy()), ages_s))
        self._count, self._time_ns = self._count + len(ends_ns), int(ends_ns[-1])
        self._loads.keep_last_row()
        engine.keep_last_row()

    def _errors(self) -> Floats:
        return self._rng.standard_normal((len(self._label), self._noisy_channels))

    def _step(self) -> Sample:
        end_ns = round(self._count * self._period_ns)
        if self._dispatcher and self._count >= self._dispatcher.due_sample:
            self._redispatch(self._dispatcher.dispatch(self._count))
        brief = self._advance_to(end_ns)
        self._count, self._time_ns = self._count + 1, end_ns
        if self._loads.wanders:
            self._loads.wander()
        if self._loads.wanders or self._loads.follows_voltage:
            self._set_draws(EVERY_TRAJECTORY)
        rotors, power_pu = self.engine.rotors(), self.engine.terminal_power_pu()
        values = self._measure(rotors, power_pu, self._errors())
        label, since_ns = self._label.copy(), self._label_since_ns.copy()
        for trajectory, (brief_label, brief_since_ns) in brief.items():
            if label[trajectory] == NORMAL:
                label[trajectory], since_ns[trajectory] = brief_label, brief_since_ns
        if self.engine.is_lost:
            values[:], label[:] = np.nan, ABSENT
        else:
            for trip in self._protection.trips(rotors, power_pu, self._topologies):
                self._trip(trip)
        self._note_if_lost()
        notices, self._notices = tuple(self._notices), []
        return Sample(values, label, (end_ns - since_ns) / SECOND_NS, notices)

    def _redispatch(self, rest: Rest) -> None:
        self.rest = rest
        self.engine.redispatch(rest)
        self._loads.redispatch(rest)
        self._set_draws(EVERY_TRAJECTORY)

    def _advance_to(self, end_ns: int) -> dict[int, tuple[str, int]]:
        """Returns the labels that began on the way. A fault that ends before the sample is labelled on that sample."""
        reached_ns = np.full(len(self.rest), max(self._time_ns, 0))
        brief = {}
        # Each trajectory stops at its own events, so that they happen at exact times.
        while (due := np.flatnonzero(self._next_change_ns <= end_ns)).size:
            until_ns = reached_ns.copy()
            until_ns[due] = self._next_change_ns[due]
            self.engine.advance((until_ns - reached_ns) / SECOND_NS)
            reached_ns = until_ns
            for trajectory in due.tolist():
                self._apply_conditions(trajectory, int(until_ns[trajectory]))
                if self._label[trajectory] != NORMAL and self._label_since_ns[trajectory] > self._time_ns:
                    brief[trajectory] = self._label[trajectory], self._label_since_ns[trajectory]
            self._set_draws(due)
        self.engine.advance((end_ns - reached_ns) / SECOND_NS)
        return brief

    def _set_draws(self, trajectories: Ints | slice) -> None:
        self.engine.set_draws(self._loads.admittance_pu(trajectories), trajectories)

    def _apply_conditions(self, trajectory: int, now_ns: int) -> None:
        conditions = self._conditions[trajectory]
        events, self._next_change_ns[trajectory] = conditions.holding(now_ns)
        topology = self.grid.topology(conditions.switching(events))
        if topology.switching != self._topologies[trajectory].switching:
            self._switch(trajectory, topology)
        self._take_events(trajectory, events)
        label = self._label_of(trajectory, events)
        if label != self._label[trajectory]:
            self._label[trajectory], self._label_since_ns[trajectory] = label, now_ns

    def _switch(self, trajectory: int, topology: Topology) -> None:
        before = self._topologies[trajectory]
        rotors = Rotors(*(part[trajectory] for part in self.engine.rotors()))
        if joined := synchronised(rotors, self.rest.inertia_s[trajectory], before, topology):
            self.engine.place_rotors(trajectory, *joined)
        self.engine.switch(trajectory, topology)
        self._sensors.switch(trajectory, list(topology.switching.open_branches))
        self._topologies[trajectory] = topology
        self._is_running[trajectory] = topology.is_running
        self._loads.is_drawing[trajectory] = topology.is_drawing
        dead = [self.grid.case.buses[row].number for row in np.flatnonzero(before.is_live & ~topology.is_live)]
        if set(dead).intersection(self.grid.case.load_buses):
            text = f"the island of {buses_in_words(dead)} has collapsed, and has no voltage"
            self._notices.append(Notice(f"the island of bus {dead[0]}", text))

    def _take_events(self, trajectory: int, events: Sequence[Event]) -> None:
        """Those that move no switch."""
        commanded = self._loads.commanded[trajectory]
        commanded[:] = 0
        for event in events:
            if isinstance(event, LoadStep):
                commanded[self.grid.case.load_buses.index(event.bus)] += event.size

    def _label_of(self, trajectory: int, events: Sequence[Event]) -> str:
        """A fault outranks an islanding, and that outranks the other events. Among equals, the newest counts."""
        faults = [event for event in events if isinstance(event, BusFault)]
        if faults:
            return faults[-1].own_label
        if any(isinstance(event, Island) for event in events) or self.grid.is_split(self._topologies[trajectory]):
            return ISLANDED
        labels = [event.label for event in events if event.label]
        locked_out = self._conditions[trajectory].locked_out
        if locked_out and not labels:
            return f"tripped_{self.grid.case.generators[locked_out[0]].bus}"
        return labels[-1] if labels else NORMAL

    def _measure(self, rotors: Rotors, power_pu: Complex, errors: Floats) -> Floats:
        grid, buses = self.grid, self.engine.buses()
        slip_rad_s = buses.slip_rad_s[:, grid.generator_rows]  # a grid-following inverter runs at its bus's frequency
        slip_rad_s[:, grid.machine_places] = np.where(self._is_running, rotors.slip_rad_s, np.nan)
        generated_pu = np.zeros(slip_rad_s.shape, complex)
        generated_pu[:, grid.machine_places] = power_pu
        if grid.follower_places:
            followers = slice(len(grid.load_rows), None)
            voltage_pu = np.abs(buses.voltage_pu[:, grid.draw_rows[followers]])
            admittance_pu = self._loads.admittance_pu(EVERY_TRAJECTORY)[:, followers]
            generated_pu[:, grid.follower_places] = -admittance_pu.conj() * voltage_pu**2
            is_locked = self._loads.is_drawing[:, followers] & (voltage_pu > LEAST_VOLTAGE_PU)
            slip_rad_s[:, grid.follower_places] = np.where(is_locked, slip_rad_s[:, grid.follower_places], np.nan)
        if self._loads.follows_voltage:
            self._loads.follow(buses.voltage_pu)
        return self._sensors.read(buses, slip_rad_s, generated_pu, errors)

    def _trip(self, trip: Trip) -> None:
        place = self.grid.machine_places[trip.machine]
        self._conditions[trip.trajectory].lock_out([place], self._time_ns)
        self._next_change_ns[trip.trajectory] = self._time_ns + 1
        bus = self.grid.case.generators[place].bus
        notice = Notice(f"bus {bus}", f"a generator at bus {bus} {trip.cause}, and its protection has tripped it")
        if notice not in self._notices:
            self._notices.append(notice)

    def _note_if_lost(self) -> None:
        if self.engine.is_lost and not self._was_lost:
            text = "the engine has found no solution, so every reading is missing until the grid starts again from rest"
            self._notices.append(Notice("its engine", text))
        self._was_lost = self.engine.is_lost
