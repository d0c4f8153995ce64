"""An emulated device samples a plant on a schedule. In virtual time it is stepped; live, a pacer steps it."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from gridbench.core.arrays import Floats, Ints
from gridbench.core.clock import SECOND_NS, Clock, WallClock, to_ns
from gridbench.core.errors import BadInput
from gridbench.core.labels import ABSENT
from gridbench.core.steps import Event
from gridbench.core.streams import Channel, Group
from gridbench.sim.devices.running_plant import RunningPlant
from gridbench.sim.plants.description import Emulation, Instruments
from gridbench.sim.plants.simulation import Sample, Simulation

MAX_SHARED_RATE_HZ = 300
TRUTH_SAMPLES = 5000  # how long the truth of a sample waits for its frame


class Device:
    """An emulated instrument, which hands each sample to `send`. The truth goes apart, since few frames have room."""

    def __init__(
        self,
        emulation: Emulation,
        rng: np.random.Generator,
        rate_hz: float | None = None,
        nominal_hz: float | None = None,
    ) -> None:
        self.plant = emulation.description
        simulation = emulation.simulate(rng, rate_hz, nominal_hz)
        self.is_controlled = emulation.is_controlled
        self.channels = emulation.sent_channels
        self.rate_hz = simulation.rate_hz or self.plant.rate_hz
        self.speed = simulation.speed
        self.running = RunningPlant(self.plant.name, simulation, [self.rate_hz])
        instruments = emulation.instruments() or _all_units(emulation, simulation)
        self.units, self._read = instruments.ids, instruments.read
        self.channels_of_units = instruments.channels_of_each(self.channels)
        self.clock: Clock = WallClock()
        self.count = 0  # samples made so far
        self.overruns = 0  # samples made more than one period late
        self.ended = False
        self.latest: Sample | None = None
        self.before_sample: Callable[[], None] = lambda: None
        self.send: Callable[[int, Sample], None] = lambda _stamp_ns, _sample: None
        self._emulation, self._rng = emulation, rng
        self._place = 0  # among the devices of its plant
        self._truth: dict[int, tuple[str, float]] = {}

    @staticmethod
    def join_shared_plants(devices: Iterable["Device"]) -> None:
        """Those that name one shared plant get one simulation, at a rate that has the instants of them all."""
        by_plant = defaultdict(list)
        for device in devices:
            if device.plant.is_shared:
                by_plant[device.plant.name].append(device)
        for name, (first, *others) in by_plant.items():
            if not others:
                continue
            rates_hz = [round(device.rate_hz) for device in (first, *others)]
            if math.lcm(*rates_hz) > max(MAX_SHARED_RATE_HZ, *rates_hz):
                raise BadInput(
                    f"the sources of {name} have rates of {', '.join(map(str, rates_hz))} Hz, for which it would have "
                    f"to be sampled more than {MAX_SHARED_RATE_HZ} times a second"
                )
            running = RunningPlant(name, first._emulation.simulate(first._rng, math.lcm(*rates_hz), None), rates_hz)
            for place, device in enumerate((first, *others)):
                device.running, device._place = running, place

    @property
    def simulation(self) -> Simulation:
        return self.running.simulation

    @property
    def origin_ns(self) -> int:
        return self.running.origin_ns

    @property
    def channel_names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    def group(self, source: str, channels: tuple[Channel, ...], nominal_hz: float | None, has_gps: bool) -> Group:
        """Describe the device's units as the streams of a source, with the channels that its protocol gives them."""
        streams = [f"{source}/{unit}" for unit in self.units]
        group = Group(source, channels, self.rate_hz, nominal_hz, streams, speed=self.speed, has_gps=has_gps)
        group.measures_the_grid = self.plant.measures_the_grid
        return group

    def begin(self, origin_ns: int) -> None:
        self.running.begin(origin_ns)

    @property
    def stamp_ns(self) -> int:
        """The device's time for its next sample."""
        return self.origin_ns + round(self.count * SECOND_NS / self.rate_hz)

    @property
    def due_ns(self) -> int:
        return self.origin_ns + round(self.count * SECOND_NS / self.rate_hz / self.speed)

    def schedule(self, event: Event, start_ns: int) -> None:
        """Cause an event at a bench time. Any thread may call this, and `actuate`."""
        self.running.schedule(event, start_ns)

    def actuate(self, name: str, value: float, at_ns: int | None = None) -> None:
        self.running.actuate(name, value, self.clock.now_ns() if at_ns is None else at_ns)

    def truth_of(self, stamp_ns: int) -> tuple[str, float]:
        """The label of the sample with this stamp, and its age in bench time."""
        return self._truth.get(round((stamp_ns - self.origin_ns) * self.rate_hz / SECOND_NS), (ABSENT, 0.0))

    def truth_at(self, time_ns: int) -> tuple[str, int] | None:
        """The label at a recent bench time and its onset, whether or not the frame got through."""
        number = round((time_ns - self.origin_ns) * self.rate_hz * self.speed / SECOND_NS)
        if number not in self._truth:
            return None
        label, age_s = self._truth[number]
        return label, time_ns - to_ns(age_s)

    def read(self, values: Floats) -> Floats:
        """From the values of a plant's sample, a row for each unit."""
        return self._read(values)

    def place_of(self, group: Group, stream: str) -> tuple[int, Ints]:
        """Return a stream's row among the units, and the column there of each of its channels, or -1 for none."""
        unit = self.units.index(int(stream.rpartition("/")[2])) if len(self.units) > 1 else 0
        own = {channel.name: column for column, channel in enumerate(self.channels_of_units[unit])}
        return unit, np.array([own.get(name, -1) for name in group.channel_names])

    @contextmanager
    def rewound_afterwards(self) -> Iterator[None]:
        """Forget the samples that are made meanwhile."""
        before = self.count, self.latest, self._truth
        self._truth = {}
        try:
            yield
        finally:
            self.count, self.latest, self._truth = before

    def tick(self) -> None:
        self.before_sample()
        sample = self.running.next_sample(self._place)
        if sample is None:
            self.ended = True
        else:
            ages_s = sample.label_age_s if self.speed == 1 else sample.label_age_s / self.speed
            self.latest = Sample(self._read(sample.values), sample.label, ages_s)
            self._truth[self.count] = self.latest.label[0], float(self.latest.label_age_s[0])
            self._truth.pop(self.count - TRUTH_SAMPLES, None)
            self.send(self.stamp_ns, self.latest)
        self.count += 1


def _all_units(emulation: Emulation, simulation: Simulation) -> Instruments:
    places = {channel: place for place, channel in enumerate(emulation.description.channels)}
    columns = [places[channel] for channel in emulation.sent_channels]
    ids = list(range(emulation.unit_id, emulation.unit_id + simulation.units))
    is_whole = columns == list(places.values())
    return Instruments(ids, lambda values: values if is_whole else values[:, columns])


class Pacer:
    """Steps a device in real time. A late sample is still made, and counted as an overrun."""

    def __init__(self, device: Device, clock: Clock, end_ns: int) -> None:
        self._device, self._clock, self._end_ns = device, clock, end_ns
        device.clock = clock
        self._stopping = threading.Event()
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="pacer", daemon=True)
        self._thread.start()

    def check(self) -> None:
        """Raise what stopped the device, if anything did. It would otherwise pass for a silent sensor."""
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(timeout=1)

    def _run(self) -> None:
        device = self._device
        while not device.ended and device.due_ns < self._end_ns:
            if self._stopping.wait(max(0.0, (device.due_ns - self._clock.now_ns()) / SECOND_NS)):
                return
            try:
                device.tick()
            except Exception as failure:
                self._failure = failure
                return
            if self._clock.now_ns() > device.due_ns:
                device.overruns += 1
