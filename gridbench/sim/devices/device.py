"""Emulated devices produce samples on a schedule. In virtual time they are stepped; live, a pacer steps them."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

from gridbench.clock import SECOND_NS, Clock, WallClock


class Device(ABC):
    def __init__(self, rate_hz: float, speed: float = 1.0) -> None:
        self.rate_hz, self.speed = rate_hz, speed
        self.clock: Clock = WallClock()
        self.origin_ns = 0
        self.count = 0  # samples made so far
        self.overruns = 0  # samples made more than one period late
        self.ended = False
        self.send: Callable[..., None] = lambda *_: None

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

    def tick(self) -> None:
        self.make_sample()
        self.count += 1

    @abstractmethod
    def make_sample(self) -> None:
        """Advance the plant, and `send` what the wire would carry."""


class Pacer:
    """Steps a device in real time. A late sample is still made, and counted as an overrun."""

    def __init__(self, device: Device, clock: Clock, end_ns: int) -> None:
        self._device, self._clock, self._end_ns = device, clock, end_ns
        device.clock = clock
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="pacer", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(timeout=5)

    def _run(self) -> None:
        device = self._device
        while not device.ended and device.due_ns < self._end_ns:
            if self._stopping.wait(max(0.0, (device.due_ns - self._clock.now_ns()) / SECOND_NS)):
                return
            device.tick()
            device.overruns += self._clock.now_ns() > device.due_ns
