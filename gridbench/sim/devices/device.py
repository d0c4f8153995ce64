"""An emulated device samples a plant on a schedule. In virtual time it is stepped; live, a pacer steps it."""

import math
import threading
from collections import deque
from collections.abc import Callable

import numpy as np

from gridbench.clock import SECOND_NS, Clock, WallClock, to_ns
from gridbench.sim.plants.description import Emulation
from gridbench.sim.plants.simulation import Sample
from gridbench.steps import Event
from gridbench.streams import ABSENT, Channel, Group

TRUTH_SAMPLES = 5000  # how long the truth of a sample waits for its frame


class Device:
    """It knows no protocol: it hands each sample to `send`. The truth goes apart, since few frames have room for it."""

    def __init__(
        self,
        emulation: Emulation,
        rng: np.random.Generator,
        rate_hz: float | None = None,
        nominal_hz: float | None = None,
    ) -> None:
        self.plant = emulation.description
        self.simulation = emulation.simulate(rng, rate_hz, nominal_hz)
        self.is_controlled = emulation.is_controlled
        self.channels = emulation.sent_channels
        self.rate_hz = self.simulation.rate_hz or self.plant.rate_hz
        self.speed = self.simulation.speed
        self.units = list(range(emulation.unit_id, emulation.unit_id + self.simulation.units))
        self.clock: Clock = WallClock()
        self.origin_ns = 0
        self.count = 0  # samples made so far
        self.overruns = 0  # samples made more than one period late
        self.ended = False
        self.latest: Sample | None = None
        self.before_sample: Callable[[], None] = lambda: None
        self.send: Callable[[int, Sample], None] = lambda _stamp_ns, _sample: None
        self._columns = [self.plant.channels.index(channel) for channel in self.channels]
        self._events: deque[tuple[Event, int]] = deque()
        self._settings: deque[tuple[str, float, int]] = deque()
        self._truth: dict[int, tuple[str, float]] = {}

    @property
    def channel_names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    def group(self, source: str, channels: tuple[Channel, ...], nominal_hz: float | None) -> Group:
        """Its units as the streams of a source, with the channels that its protocol gives them."""
        streams = [f"{source}/{unit}" for unit in self.units]
        return Group(source, channels, self.rate_hz, nominal_hz, streams, speed=self.speed)

    def begin(self, origin_ns: int) -> None:
        """Samples lie on the device's own grid within each second, from the first point at or after `origin_ns`."""
        per_second = max(self.rate_hz, 1)
        second, part_ns = divmod(origin_ns, SECOND_NS)
        tick = math.ceil(part_ns * per_second / SECOND_NS - 1e-6)
        self.origin_ns = second * SECOND_NS + round(tick * SECOND_NS / per_second)

    @property
    def stamp_ns(self) -> int:
        """The device's time for its next sample."""
        return self.origin_ns + round(self.count * SECOND_NS / self.rate_hz)

    @property
    def due_ns(self) -> int:
        return self.origin_ns + round(self.count * SECOND_NS / self.rate_hz / self.speed)

    def schedule(self, event: Event, start_ns: int) -> None:
        """Cause an event at a bench time. Any thread may call this, and `actuate`."""
        self._events.append((event, start_ns))

    def actuate(self, name: str, value: float, at_ns: int | None = None) -> None:
        self._settings.append((name, value, self.clock.now_ns() if at_ns is None else at_ns))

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

    def tick(self) -> None:
        self.before_sample()
        self._pass_on_commands()
        sample = self.simulation.step()
        if sample is None:
            self.ended = True
        else:
            self.latest = Sample(sample.values[:, self._columns], sample.label, sample.label_age_s / self.speed)
            self._truth[self.count] = self.latest.label[0], float(self.latest.label_age_s[0])
            self._truth.pop(self.count - TRUTH_SAMPLES, None)
            self.send(self.stamp_ns, self.latest)
        self.count += 1

    def _pass_on_commands(self) -> None:
        while self._settings:
            name, value, at_ns = self._settings.popleft()
            self.simulation.actuate(name, value, self._plant_time_ns(at_ns))
        while self._events:
            event, start_ns = self._events.popleft()
            for_s = event.for_s and event.for_s * self.speed
            self.simulation.schedule(event.model_copy(update={"for_s": for_s}), self._plant_time_ns(start_ns))

    def _plant_time_ns(self, bench_ns: int) -> int:
        """The plant's time begins with the device's first sample, and runs `speed` times as fast as the bench's."""
        return round(max(bench_ns - self.origin_ns, 0) * self.speed)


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
