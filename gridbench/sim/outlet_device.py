"""Emulated instruments at wall outlets."""

from collections import deque
from collections.abc import Sequence

from gridbench.clock import to_ns
from gridbench.sim.devices.device import Device
from gridbench.sim.plants.outlet.dynamics import Outlets
from gridbench.steps import Event
from gridbench.streams import ABSENT

TRUTH_SAMPLES = 5000  # how long the truth of a sample waits for its frame


class OutletDevice(Device):
    """Sends (stamp, [(unit, values), ...]). The truth goes by `truth`, since no frame has room for it."""

    def __init__(self, outlets: Outlets, units: Sequence[int], rate_hz: float, speed: float = 1.0) -> None:
        super().__init__(rate_hz, speed)
        self.outlets = outlets
        self.units = list(units)
        self._events: deque[tuple[Event, int]] = deque()
        self._truth: dict[int, tuple[str, float]] = {}

    def schedule(self, event: Event, start_ns: int) -> None:
        self._events.append((event, start_ns))

    def truth(self, _unit: str, device_ns: int) -> tuple[str, float]:
        """The label of the sample with this stamp, and its age in bench time."""
        return self._truth.get(round((device_ns - self.origin_ns) * self.rate_hz / 1e9), (ABSENT, 0.0))

    def truth_at(self, time_ns: int) -> tuple[str, int] | None:
        """The label at a recent bench time and its onset, whether or not the frame got through."""
        number = round((time_ns - self.origin_ns) * self.rate_hz * self.speed / 1e9)
        if number not in self._truth:
            return None
        label, age_s = self._truth[number]
        return label, time_ns - to_ns(age_s)

    def make_sample(self) -> None:
        while self._events:
            self._schedule_in_plant_time(*self._events.popleft())
        if (sample := self.outlets.step()) is None:
            self.ended = True
            return
        self._truth[self.count] = sample.label[0], float(sample.label_age_s[0]) / self.speed
        self._truth.pop(self.count - TRUTH_SAMPLES, None)
        self.send(self.stamp_ns, list(zip(self.units, map(tuple, sample.values.tolist()), strict=True)))

    def _schedule_in_plant_time(self, event: Event, start_ns: int) -> None:
        """A drill's times are the bench's, and the plant runs `speed` times as fast."""
        at_ns = round((max(start_ns, self.due_ns) - self.origin_ns) * self.speed)
        for_s = event.for_s and event.for_s * self.speed
        self.outlets.schedule(event.model_copy(update={"for_s": for_s}), at_ns)
