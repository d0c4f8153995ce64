"""Emulated instruments at wall outlets."""

from collections import deque
from collections.abc import Sequence

from gridbench.events import Event
from gridbench.sim.device import Device
from gridbench.sim.outlet import Outlets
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
        return self._truth.get(round((device_ns - self.origin_ns) * self.rate_hz / 1e9), (ABSENT, 0.0))

    def make_sample(self) -> None:
        while self._events:
            event, start_ns = self._events.popleft()
            self.outlets.schedule(event, max(start_ns, self.stamp_ns) - self.origin_ns)
        if (sample := self.outlets.step()) is None:
            self.ended = True
            return
        self._truth[self.count] = sample.label[0], float(sample.label_age_s[0])
        self._truth.pop(self.count - TRUTH_SAMPLES, None)
        self.send(self.stamp_ns, list(zip(self.units, map(tuple, sample.values.tolist()), strict=True)))
