"""A plant as it runs. One or more devices sample it, each at its own rate and in its own thread."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from gridbench.core.clock import SECOND_NS
from gridbench.core.steps import Event
from gridbench.sim.devices.plant_past import PlantPast
from gridbench.sim.plants.simulation import Notice, Sample, Simulation

CHECKPOINT_S, CHECKPOINT_SAMPLES = 2, 40  # at least, between two. The samples are those of the fastest device.


class RunningPlant:
    def __init__(self, name: str, simulation: Simulation, rates_hz: Sequence[float]) -> None:
        """The simulation's rate must be a multiple of each device's."""
        self.name, self.simulation = name, simulation
        self.origin_ns = 0
        self.notices: deque[tuple[int, Notice]] = deque(maxlen=1000)  # with their bench times, until they are taken
        self.rate_hz = simulation.rate_hz or rates_hz[0]
        self._strides = [round(self.rate_hz / rate_hz) for rate_hz in rates_hz]
        self._wanted = [0] * len(rates_hz)  # the number of each device's next sample
        self._made: dict[int, Sample | None] = {}  # those that a device has yet to take
        self.count = 0  # samples made so far
        self.past: PlantPast | None = None
        self._is_started = False
        self._lock = threading.Lock()
        self._events: deque[tuple[Event, int]] = deque()
        self._settings: deque[tuple[str, float, int]] = deque()

    def start(self, services: ExitStack, is_cancelled: Callable[[], bool] = lambda: False) -> None:
        if not self._is_started:
            self._is_started = True
            services.callback(self.simulation.close)
            self.simulation.start(is_cancelled)

    def begin(self, origin_ns: int) -> None:
        """At the first point, at or after `origin_ns`, that lies on every device's own grid within the second."""
        per_second = max(self.rate_hz / math.lcm(*self._strides), 1)
        second, part_ns = divmod(origin_ns, SECOND_NS)
        tick = math.ceil(part_ns * per_second / SECOND_NS - 1e-6)
        self.origin_ns = second * SECOND_NS + round(tick * SECOND_NS / per_second)

    def keep_past(self) -> None:
        """Make ready for a counterfeit, if the plant can be copied. Call this before its first sample."""
        if self.past is None and not self.simulation.why_not_copied:
            self.past = PlantPast(max(round(CHECKPOINT_S * self.rate_hz), CHECKPOINT_SAMPLES * min(self._strides)))

    def schedule(self, event: Event, start_ns: int) -> None:
        """Cause an event at a bench time. Any thread may call this, and `actuate`; neither waits for a step."""
        self._events.append((event, start_ns))

    def actuate(self, name: str, value: float, at_ns: int) -> None:
        self._settings.append((name, value, at_ns))

    def leave_undisturbed(self, until_ns: int) -> None:
        """Tell the plant that it has been given every command that acts before this bench time."""
        self._pass_on_commands()
        samples = self.plant_time_ns(until_ns) * self.rate_hz // SECOND_NS
        self.simulation.leave_undisturbed(int(samples) - self.count)

    @contextmanager
    def on_a_copy(self) -> Iterator[None]:
        """Have the samples come from a copy of the plant meanwhile, and then go on as if none had been made."""
        self._pass_on_commands()
        before = dict(vars(self))
        self.simulation = self.simulation.copy()
        self._wanted, self._made = list(self._wanted), dict(self._made)
        self.notices, self.past = deque(), None
        try:
            yield
        finally:
            vars(self).update(before)

    def next_sample(self, device: int) -> Sample | None:
        """For the device that has this place among the rates."""
        with self._lock:
            if self._strides == [1]:
                return self._step()
            number = self._wanted[device]
            while self.count <= number:
                number_made = self.count
                self._made[number_made] = self._step()
            sample = self._made[number]
            self._wanted[device] += self._strides[device]
            for taken in [made for made in self._made if made < min(self._wanted)]:
                del self._made[taken]
        return sample

    def _step(self) -> Sample | None:
        if self.count == 0:
            self.notices.extend(
                (self.origin_ns, Notice(f"remark {n}", text)) for n, text in enumerate(self.simulation.remarks, 1)
            )
        self._pass_on_commands()
        if self.past:
            self.past.follow(self.simulation, self.count)
        sample = self.simulation.step()
        if sample and sample.notices:
            time_ns = self.origin_ns + round(self.count * SECOND_NS / self.rate_hz / self.simulation.speed)
            self.notices.extend((time_ns, notice) for notice in sample.notices)
        self.count += 1
        return sample

    def _pass_on_commands(self) -> None:
        while self._settings:
            name, value, at_ns = self._settings.popleft()
            self.simulation.actuate(name, value, self.plant_time_ns(at_ns))
        while self._events:
            event, start_ns = self._events.popleft()
            for_s = event.for_s and event.for_s * self.simulation.speed
            event, at_ns = event.model_copy(update={"for_s": for_s}), self.plant_time_ns(start_ns)
            self.simulation.schedule(event, at_ns)
            if self.past:  # one that is late begins just after the last sample
                self.past.add_event(event, max(at_ns, round((self.count - 1) * (SECOND_NS / self.rate_hz)) + 1))

    def plant_time_ns(self, bench_ns: int) -> int:
        """The plant's time begins with its first sample, and runs `speed` times as fast as the bench's."""
        return round(max(bench_ns - self.origin_ns, 0) * self.simulation.speed)
