"""A plant behind a register map."""

from collections import deque
from collections.abc import Sequence

from gridbench.events import Event
from gridbench.sim.device import Device
from gridbench.sim.plant import Plant
from gridbench.wire import commands
from gridbench.wire.registers import OVERRUNS, RegisterMap, Registers


class ModbusDevice(Device):
    def __init__(self, plant: Plant, register_map: RegisterMap, kind: str) -> None:
        super().__init__(register_map.rate_hz)
        self.plant, self.map, self._kind = plant, register_map, kind
        self.image: Registers = {}  # replaced whole, so that a read is never torn
        self._holding = [0] * commands.SIZE
        self._events: deque[tuple[Event, int]] = deque()

    def holding(self) -> list[int]:
        return self._holding

    def write(self, address: int, words: Sequence[int]) -> None:
        """Writing the code register runs the command. Raises ValueError, and keeps nothing, if it is not valid."""
        holding = self._holding.copy()
        holding[address : address + len(words)] = words
        if len(holding) != commands.SIZE:
            raise ValueError("the write runs past the command block")
        if address == 0:
            event, start_ns = commands.decode(holding)
            if event.plant != self._kind:
                raise ValueError(f"this plant has no {event.event}")
            self._events.append((event, start_ns))
            holding = [0] * commands.SIZE  # so that one command's settings never leak into the next
        self._holding = holding

    def make_sample(self) -> None:
        while self._events:
            event, start_ns = self._events.popleft()
            self.plant.schedule(event, max(start_ns, self.origin_ns) - self.origin_ns)
        sample, layout = self.plant.step(), self.map
        assert layout.sequence and layout.time and layout.truth and layout.truth.age
        image = layout.sequence.encode_raw((self.count + 1) % 2**32) | layout.time.encode_raw(self.stamp_ns // 1000)
        image |= OVERRUNS.encode_raw(self.overruns)
        image |= layout.truth.encode_raw(layout.truth.classes.index(sample.label[0]))
        image |= layout.truth.age.encode(sample.label_age_s[0]) or {}
        for point, value in zip(layout.points.values(), sample.values[0].tolist(), strict=True):
            image |= point.encode_raw(value)
        self.image = image
        self.send(image)
