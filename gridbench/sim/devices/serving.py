"""Runs the devices of one plant in real time, with no bench around them."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from gridbench.core.clock import NEVER_NS, SECOND_NS, WallClock, to_ns
from gridbench.core.errors import BadInput
from gridbench.sim.devices.device import Device, Pacer
from gridbench.sim.plants.scenarios import ScenarioPlayer

LOOK_EVERY_S = 0.05
AHEAD_NS = SECOND_NS // 2


class Serving:
    def __init__(self, devices: Sequence[Device], duration_s: float | None, scenario_seed: int | None) -> None:
        """With a seed, the plant's random events are played."""
        Device.join_shared_plants(devices)
        self._devices, self._duration_s, self._seed = devices, duration_s, scenario_seed
        self._plant, self._running = devices[0].plant, devices[0].running
        if scenario_seed is not None and self._plant.scenario is None:
            raise BadInput(f"{self._plant.name} has no random events")

    @contextmanager
    def started(self, is_cancelled: Callable[[], bool]) -> Iterator[None]:
        with ExitStack() as services:
            self._running.start(services, is_cancelled)
            yield

    def run(self, stopping: threading.Event) -> Iterator[str]:
        """Yields what happens, in words."""
        clock, running = WallClock(), self._running
        running.begin(clock.now_ns())
        end_ns = running.origin_ns + to_ns(self._duration_s) if self._duration_s else NEVER_NS
        player = self._player()
        with ExitStack() as pacing:
            pacers = [Pacer(device, clock, end_ns) for device in self._devices]
            for pacer in pacers:
                pacing.callback(pacer.stop)
            while not stopping.wait(LOOK_EVERY_S) and not self._devices[0].ended and clock.now_ns() < end_ns:
                for pacer in pacers:
                    pacer.check()
                for event, start_ns in player.due_before(clock.now_ns() + AHEAD_NS) if player else ():
                    running.schedule(event, start_ns)
                    yield f"At {event.at_s:,.1f} s: {event.describe()}"
                while running.notices:
                    time_ns, notice = running.notices.popleft()
                    yield f"At {(time_ns - running.origin_ns) / SECOND_NS:,.1f} s: {notice.text}"

    def _player(self) -> ScenarioPlayer | None:
        if self._seed is None or self._plant.scenario is None:
            return None
        self._running.simulation.expect_events()
        rng = np.random.default_rng(self._seed)
        return ScenarioPlayer(self._plant.scenario, rng, self._running.origin_ns, self._duration_s or math.inf)
