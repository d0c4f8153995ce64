"""What an emulated device would read of a second copy of its plant, in which other events happen."""

import math
from functools import cache

import numpy as np

from gridbench.core.arrays import Floats, Ints
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput
from gridbench.core.steps import Event
from gridbench.core.streams import Group
from gridbench.sim.devices.device import Device
from gridbench.sim.devices.plant_past import GivenEvent
from gridbench.sim.plants.simulation import Simulation

KEPT_SAMPLES = 1000  # since the streams of one device come in blocks, one after another
FREQUENCY, ROCOF = "frequency", "rocof"  # a PMU works the second out from the first


class DeviceCopy:
    """The copy has the true plant's loads and noise. It is made on demand, and never gets ahead of the true plant."""

    def __init__(self, device: Device, start_ns: int, shown: Event | None) -> None:
        """From the bench time `start_ns` on, no event begins in the copy but `shown`."""
        self._device, self._running, self._shown = device, device.running, shown
        self._start_ns = device.running.plant_time_ns(start_ns)
        self._stride = round(device.running.rate_hz / device.rate_hz)
        # One sample more, for a rate of change.
        self._first = max(math.floor(self._start_ns * device.rate_hz / SECOND_NS) - 2, 0)
        self._simulation: Simulation | None = None
        self._last_given = GivenEvent()
        self._count = 0  # of the plant's samples
        self._readings: dict[int, Floats] = {}  # units by channels, by the number of the device's sample
        self._place_of = cache(device.place_of)

    def readings(self, group: Group, streams: Ints, stamps_ns: Ints, true: Floats) -> Floats:
        """Rows by the group's channels. What the plant does not give, and all before the start, stays `true`."""
        device, values = self._device, true.copy()
        numbers = np.rint((stamps_ns - device.origin_ns) * device.rate_hz / SECOND_NS).astype(np.int64)
        numbers = np.minimum(numbers, (self._running.count - 1) // self._stride)
        self._advance_to(int(numbers.max()))
        names = group.channel_names
        has_rocof = {FREQUENCY, ROCOF} <= set(names) and ROCOF not in device.channel_names
        for row in np.flatnonzero(numbers > self._first if self._first else numbers >= 0):
            unit, columns = self._place_of(group, group.streams[streams[row]])
            number = int(numbers[row])
            values[row] = np.where(columns >= 0, self._sample(number)[unit, columns], true[row])
            if has_rocof:
                last_hz = self._sample(max(number - 1, 0))[unit, columns[names.index(FREQUENCY)]]
                values[row, names.index(ROCOF)] = (values[row, names.index(FREQUENCY)] - last_hz) * device.rate_hz
        return values

    def _sample(self, number: int) -> Floats:
        if number not in self._readings:
            raise BadInput(f"a frame came over {KEPT_SAMPLES} samples late, and its counterfeit was no longer kept")
        return self._readings[number]

    def _advance_to(self, number: int) -> None:
        simulation = self._simulation = self._simulation or self._forked()
        while given := self._last_given.following:
            self._last_given = given
            if given.event and (given.start_ns < self._start_ns or given.event.is_momentary):
                simulation.schedule(given.event, given.start_ns)
        end = number * self._stride + 1
        simulation.leave_undisturbed(end - self._count)
        while self._count < end:
            sample = simulation.step()
            assert sample is not None
            made, rest = divmod(self._count, self._stride)
            if not rest and made >= self._first:
                self._readings[made] = self._device.read(sample.values)
                self._readings.pop(made - KEPT_SAMPLES, None)
            self._count += 1

    def _forked(self) -> Simulation:
        past = self._running.past
        checkpoint = past.checkpoint_before(self._first * self._stride) if past else None
        if checkpoint is None:
            raise BadInput("its first sample came so late that the plant's state at its start was no longer kept")
        simulation = checkpoint.simulation.copy()
        self._count, self._last_given = checkpoint.number, checkpoint.last_given
        simulation.cancel_events(self._start_ns)
        if self._shown:
            simulation.schedule(self._shown, self._start_ns)
        return simulation
