"""An emulated plant's controller and the attackers of its actuators, where they are no clients on a wire."""

from collections.abc import Callable

import numpy as np

from gridbench.attack_injector.attacks.actuator import JITTER_S, Writer
from gridbench.attack_injector.proxies.proxy import Proxy
from gridbench.core.arrays import Floats
from gridbench.core.blocks import Block
from gridbench.core.clock import to_ns
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.sim.devices.device import Device
from gridbench.sim.plants.simulation import Sample

# Sets an actuator to a value at a bench time.
Actuate = Callable[[str, float, int], None]


class ControlLoop(Proxy):
    """The controller reads the attacked twin, so that falsified readings move the plant."""

    is_for_others = False

    def __init__(self, device: Device, group: Group, rng: np.random.Generator, actuate: Actuate) -> None:
        super().__init__()
        self._device, self._group, self._rng, self._actuate = device, group, rng, actuate
        make_controller = device.plant.controller if device.is_controlled else None
        self._controller = make_controller() if make_controller else None
        self._period_s = 1 / device.rate_hz
        self._phase_ns = to_ns(rng.uniform(0, self._period_s))
        self._seen: tuple[int, Floats] | None = None  # the newest sample's stamp, and its attacked twin
        self.writers: list[Writer] = []
        device.before_sample = self._act

    def follow(self, rows: Block | Verdicts) -> None:
        if isinstance(rows, Block) and rows.group is self._group:
            self._seen = int(rows.device_ns[-1]), rows.seen[-1]

    def _act(self) -> None:
        """All that is written between the last sample and the next."""
        device = self._device
        last_ns = device.stamp_ns - to_ns(self._period_s)
        if self._controller and device.latest:
            at_ns = self._jittered(last_ns + self._phase_ns)
            for name, value in self._controller.settings(
                self._readings(last_ns, device.latest), self._period_s
            ).items():
                self._actuate(name, value, at_ns)
        for writer in self.writers:
            for at_ns in map(self._jittered, writer.due(device.stamp_ns)):
                for name, value in writer.settings.items():
                    self._actuate(name, value, at_ns)

    def _readings(self, stamp_ns: int, sample: Sample) -> dict[str, float]:
        if self._seen and self._seen[0] == stamp_ns:
            return dict(zip(self._group.channel_names, self._seen[1].tolist(), strict=True))
        # The pipeline keeps step with the plant only where its readings are attacked.
        wires = {channel.name: channel for channel in self._group.channels}
        sent = zip(self._device.channel_names, sample.values[0], strict=True)
        return {name: float(wires[name].rounded(value)) for name, value in sent}

    def _jittered(self, time_ns: int) -> int:
        return time_ns + to_ns(self._rng.normal(0, JITTER_S))
