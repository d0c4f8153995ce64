"""The controller and the attackers of a plant in virtual time: the writes that their Modbus clients would make."""

import numpy as np

from gridbench.attack_injector.attacks.actuator import JITTER_S, Writer
from gridbench.attack_injector.proxies.proxy import Proxy
from gridbench.clock import to_ns
from gridbench.sim.devices import modbus_plc as plc
from gridbench.sim.devices.modbus import ModbusDevice
from gridbench.sim.plants.pressurizer.dynamics import PiController
from gridbench.streams import Block, Verdicts


class VirtualLoop(Proxy):
    def __init__(self, device: ModbusDevice, source: str, rng: np.random.Generator, controlled: bool) -> None:
        self._device, self._source, self._rng = device, source, rng
        self._controller = PiController() if controlled else None
        self._phase_ns = to_ns(rng.uniform(0, plc.PERIOD_S))
        self._seen: tuple[int, float] = (0, np.nan)  # a sample's time, and its pressure on the attacked twin
        self.writers: list[Writer] = []
        device.before_sample = self._act

    def follow(self, rows: Block | Verdicts) -> None:
        if isinstance(rows, Block) and rows.group.source == self._source:
            self._seen = int(rows.device_ns[-1]), float(rows.seen[-1, 0])

    def _act(self) -> None:
        """All that is written between the last sample and the next."""
        device = self._device
        last_ns = device.stamp_ns - to_ns(1 / device.rate_hz)
        if self._controller and device.count:
            # The pipeline keeps step with the plant only where its readings are attacked.
            pressure_mpa = (
                self._seen[1] if self._seen[0] == last_ns else device.map.points["pressure"].decode(device.image)
            )
            at_ns = self._jittered(last_ns + self._phase_ns)
            for name, value in self._controller.settings(pressure_mpa, plc.PERIOD_S).items():
                device.write(*device.map.actuators[name].as_write(value), at_ns)
        for writer in self.writers:
            for at_ns in map(self._jittered, writer.due(device.stamp_ns)):
                for write in writer.writes:
                    device.write(*write, at_ns)

    def _jittered(self, time_ns: int) -> int:
        return time_ns + to_ns(self._rng.normal(0, JITTER_S))
