"""Wall outlets as an FDR sees them: an ambient trace, synthetic or recorded, with synthetic load switching."""

import heapq
import math
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from gridbench.core.arrays import Floats
from gridbench.core.clock import SECOND_NS, to_ns
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.recording import Recording
from gridbench.core.steps import CommandLayout, Event
from gridbench.sim.plants.simulation import Sample, Simulation

LOAD_CHANGE = "load_change"
LOAD_CHANGE_S = 1.0  # how long a switching is the true label
VOLTS = 120.0
RELAY_WATTS = 1500.0
REACTANCE_OHM, RESISTANCE_OHM = 0.1, 0.2


class LoadSwitch(Event):
    """An appliance at the outlet switches on, and off again after `for`."""

    as_command = CommandLayout(7, size="watts")
    label_pattern = LOAD_CHANGE
    watts: float = Field(1500, gt=0, le=10_000)
    """The appliance's power."""

    def in_words(self) -> str:
        return f"a load of {self.watts:,.0f} W is switched on"


def spike_hz(watts: float, rate_hz: float = 10.0) -> float:
    """A small load cannot move the grid. It steps the local angle, which an FDR reports as a one-sample spike."""
    return -REACTANCE_OHM * watts / VOLTS**2 * rate_hz / math.tau


@dataclass(frozen=True)
class AmbientMovement:
    """Sizes of a grid's background movement. Each may be an array, with one value for each outlet."""

    slow_hz: float | Floats = 0.012  # load following, over half a minute
    fast_hz: float | Floats = 0.003  # swings, over seconds
    noise_hz: float | Floats = 0.0005  # the instrument's own


class SyntheticTrace:
    labels: tuple[str, ...] = ()

    def __init__(
        self,
        rng: np.random.Generator,
        outlets: int,
        rate_hz: float,
        nominal_hz: float,
        ambient: AmbientMovement,
        grids: int = 1,
    ) -> None:
        """The outlets share one grid, or, with `grids` equal to `outlets`, each has its own."""
        self._rng, self.outlets, self._nominal_hz, self._ambient = rng, outlets, nominal_hz, ambient
        self._keep = np.exp(-1 / rate_hz / np.array([[30.0], [3.0]]))
        self._follow = 1 - math.exp(-1 / rate_hz / 0.5)  # inertia smooths what the loads do
        self._drive = rng.standard_normal((2, grids))
        self._swing = self._drive.copy()

    def next(self) -> tuple[Floats, str] | None:
        kick = self._rng.standard_normal(self._drive.shape)
        self._drive = self._keep * self._drive + np.sqrt(1 - self._keep**2) * kick
        self._swing += self._follow * (self._drive - self._swing)
        ambient = self._ambient
        noise = self._rng.standard_normal((2, self.outlets))
        values = np.full((self.outlets, 3), np.nan)
        values[:, 0] = self._nominal_hz + ambient.slow_hz * self._swing[0] + ambient.fast_hz * self._swing[1]
        values[:, 0] += ambient.noise_hz * noise[0]
        values[:, 1] = VOLTS + 0.3 * self._swing[0] + 0.03 * noise[1]
        return values, NORMAL


class RecordedTrace:
    def __init__(self, recording: Recording, loop: bool) -> None:
        self._recording, self._loop, self._row = recording, loop, -1
        self.outlets = len(recording.values)
        self.labels = tuple(sorted(set(recording.truth[0]) - {ABSENT}))

    def next(self) -> tuple[Floats, str] | None:
        self._row += 1
        if self._row >= len(self._recording) and not self._loop:
            return None
        row = self._row % len(self._recording)
        return self._recording.values[:, row].copy(), self._recording.truth[0, row]


class Outlets(Simulation):
    """All of one emulator's outlets. A switching happens at each of them."""

    rate_hz: float
    nominal_hz: float

    def __init__(self, trace: SyntheticTrace | RecordedTrace, rate_hz: float, nominal_hz: float, speed: float) -> None:
        self._trace, self.rate_hz, self.nominal_hz, self.speed = trace, rate_hz, nominal_hz, speed
        self.units, self.further_labels = trace.outlets, trace.labels
        self.has_switching = False  # then a quiet sample of an unlabelled recording counts as normal
        self._index = -1
        self._changes: list[tuple[int, float, int]] = []  # when, by how many watts, and how often it repeats
        self._watts = 0.0
        self._angle_rad: float | Floats = 1.0
        self._label, self._label_since_ns, self._switched_ns = ABSENT, 0, -(2**62)

    def schedule(self, event: Event, at_ns: int, every_s: float = 0.0) -> None:
        assert isinstance(event, LoadSwitch)
        self.has_switching = True
        at_ns = max(at_ns, round((self._index + 1) * SECOND_NS / self.rate_hz))
        heapq.heappush(self._changes, (at_ns, event.watts, to_ns(every_s)))
        if event.for_s:
            heapq.heappush(self._changes, (at_ns + to_ns(event.for_s), -event.watts, to_ns(every_s)))

    def expect_events(self) -> None:
        self.has_switching = True

    def switch_relay(self, on: bool) -> None:
        heapq.heappush(self._changes, (0, RELAY_WATTS if on else -RELAY_WATTS, 0))

    def step(self) -> Sample | None:
        """The next sample, or None once a recording has ended."""
        row = self._trace.next()
        if row is None:
            return None
        values, label = row
        self._index += 1
        now_ns = round(self._index * SECOND_NS / self.rate_hz)
        while self._changes and self._changes[0][0] <= now_ns:
            at_ns, watts, every_ns = heapq.heappop(self._changes)
            if every_ns:
                heapq.heappush(self._changes, (at_ns + every_ns, watts, every_ns))
            self._watts, self._switched_ns = self._watts + watts, now_ns
            values[:, 0] += spike_hz(watts, self.rate_hz)
        if now_ns - self._switched_ns < to_ns(LOAD_CHANGE_S):
            label = LOAD_CHANGE
        elif self.has_switching:
            label = label or NORMAL
        if label != self._label:
            self._label, self._label_since_ns = label, now_ns
        self._complete(values)
        age_s = (now_ns - self._label_since_ns) / SECOND_NS
        return Sample(values, np.full(len(values), label, dtype=object), np.full(len(values), age_s))

    def _complete(self, values: Floats) -> None:
        """A frame needs all three values: a trace without them gets nominal voltage and its frequency's angle."""
        frequency_hz, voltage_v, angle_rad = values.T
        turn_rad = math.tau * np.nan_to_num(frequency_hz - self.nominal_hz) / self.rate_hz
        self._angle_rad = (self._angle_rad + turn_rad) % math.tau
        values[:, 1] = np.where(np.isnan(voltage_v), VOLTS, voltage_v) - RESISTANCE_OHM * self._watts / VOLTS
        step_rad = REACTANCE_OHM * self._watts / VOLTS**2
        values[:, 2] = np.where(np.isnan(angle_rad), self._angle_rad, (angle_rad - step_rad) % math.tau)
