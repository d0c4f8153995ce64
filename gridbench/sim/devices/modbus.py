"""A plant behind a register map."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import cast

from gridbench.sim.devices.device import Device
from gridbench.sim.plants.simulation import Actuated, Plant
from gridbench.steps import Event
from gridbench.wire import commands
from gridbench.wire.registers import OVERRUNS, RegisterMap, Registers

NO_TRUTH = 0xFFFF


def _blank(layout: RegisterMap) -> Registers:
    """What is served before the first sample. A client would take zeros for readings of a healthy plant."""
    assert layout.truth
    image = layout.truth.encode_raw(NO_TRUTH)
    for point in layout.points.values():
        image |= point.encode_raw(math.nan)
    return image


class ModbusDevice(Device):
    def __init__(self, plant: Plant, register_map: RegisterMap, kind: str) -> None:
        super().__init__(register_map.rate_hz)
        self.plant, self.map, self._kind = plant, register_map, kind
        self.image = _blank(register_map)  # replaced whole, so that a read is never torn
        self.before_sample: Callable[[], None] = lambda: None
        self._actuators = {point.address: (name, point) for name, point in register_map.actuators.items()}
        self._holding = [0] * max([commands.SIZE, *(address + 1 for address in self._actuators)])
        self._events: deque[tuple[Event, int]] = deque()
        self._settings: deque[tuple[str, float, int]] = deque()

    def holding(self) -> list[int]:
        return self._holding

    def write(self, address: int, words: Sequence[int], at_ns: int | None = None) -> None:
        """Writing the code register runs the command. Raises ValueError, and keeps nothing, if it is not valid."""
        holding = self._holding.copy()
        holding[address : address + len(words)] = words
        if len(holding) != len(self._holding):
            raise ValueError("the write runs past the last register")
        if address == 0:
            event, start_ns = commands.decode(holding[: commands.SIZE])
            if event.plant != self._kind:
                raise ValueError(f"this plant has no {event.event}")
            self._events.append((event, start_ns))
            holding[: commands.SIZE] = [0] * commands.SIZE  # so that one command's settings never leak into the next
        for place, word in enumerate(words, start=address):
            if place in self._actuators:
                name, point = self._actuators[place]
                self._settings.append((name, word * point.scale, self.clock.now_ns() if at_ns is None else at_ns))
        self._holding = holding

    def make_sample(self) -> None:
        self.before_sample()
        while self._settings:
            name, value, at_ns = self._settings.popleft()
            cast(Actuated, self.plant).actuate(name, value, at_ns - self.origin_ns if self.origin_ns else 0)
        while self._events:
            event, start_ns = self._events.popleft()
            self.plant.schedule(event, max(start_ns, self.origin_ns) - self.origin_ns)
        sample = self.plant.step()
        layout = self.map
        assert layout.sequence and layout.time and layout.truth and layout.truth.age
        image = layout.sequence.encode_raw((self.count + 1) % 2**32) | layout.time.encode_raw(self.stamp_ns // 1000)
        image |= OVERRUNS.encode_raw(self.overruns)
        image |= layout.truth.encode_raw(layout.truth.classes.index(sample.label[0]))
        image |= layout.truth.age.encode(sample.label_age_s[0]) or {}
        for point, value in zip(layout.points.values(), sample.values[0].tolist(), strict=True):
            image |= point.encode_raw(value)
        self.image = image
        self.send(image)
