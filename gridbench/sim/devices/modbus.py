"""Any plant behind Modbus registers. docs/plants.md gives the layout."""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from gridbench.core.errors import BadInput
from gridbench.core.labels import ABSENT, as_label
from gridbench.sim.devices.device import Device
from gridbench.sim.plants.description import PlantDescription
from gridbench.sim.plants.simulation import Sample
from gridbench.wire import commands
from gridbench.wire.registers import Point, RegisterMap, Registers, Snapshot, Truth

NO_TRUTH = 0xFFFF
SEQUENCE = Point(address=0, type="uint32")
TIME = Point(address=2, type="uint64", scale=1e-6)
OVERRUNS = Point(address=6, type="uint32")
TRUTH_ADDRESS, TRUTH_AGE = 100, Point(address=101, type="uint32", scale=1e-3)
FIRST_CHANNEL, FIRST_PAST_TRUTH, FIRST_ACTUATOR = 10, 200, 20


def register_map_of(plant: PlantDescription) -> RegisterMap:
    """Lay out a plant's registers. The channels lie before the truth's if they all fit there, and otherwise after."""
    kind: Literal["float32", "float64"] = "float64" if plant.needs_double_precision else "float32"
    size = Point(address=0, type=kind).size
    fits = FIRST_CHANNEL + size * len(plant.channels) <= TRUTH_ADDRESS
    first = FIRST_CHANNEL if fits else FIRST_PAST_TRUTH
    points = {
        channel.name: Point(address=first + size * index, type=kind, unit=channel.unit)
        for index, channel in enumerate(plant.channels)
    }
    actuators = {
        name: Point(address=FIRST_ACTUATOR + index, table="holding", scale=0.01, unit="%")
        for index, name in enumerate(plant.actuators)
    }
    takes_commands = any(kind.as_command for kind in plant.events.values())
    return RegisterMap(
        rate_hz=plant.rate_hz,
        sequence=SEQUENCE,
        time=TIME,
        points=points,
        truth=Truth(address=TRUTH_ADDRESS, classes=plant.labels, age=TRUTH_AGE),
        commands=0 if takes_commands else None,
        actuators=actuators,
    )


class RegisterBank:
    """The registers of one emulated device."""

    def __init__(self, device: Device) -> None:
        if len(device.units) > 1:
            raise BadInput(f"a Modbus device serves one unit, and this emulator has {len(device.units)}")
        self.device = device
        self._labels = tuple(dict.fromkeys(device.plant.labels + device.simulation.further_labels))
        served = replace(device.plant, channels=device.channels, rate_hz=device.rate_hz, labels=self._labels)
        self.map = register_map_of(served)
        self._floats = struct.Struct(f">{len(device.channels)}{'d' if served.needs_double_precision else 'f'}")
        self._value_keys = [key for point in self.map.points.values() for key in point.keys]
        self._value_words = struct.Struct(f">{len(self._value_keys)}H")
        self._decoded_labels = {label: as_label(label) for label in (*self._labels, ABSENT)}
        # Until the first sample. A client would take zeros for readings of a healthy plant.
        self.inputs = self._readings([math.nan] * len(device.channels), ABSENT)
        self.on_sample: Callable[[Registers], None] = lambda _inputs: None
        self._actuators = {point.address: (name, point) for name, point in self.map.actuators.items()}
        self._holding = [0] * max([commands.SIZE, *(address + 1 for address in self._actuators)])
        device.send = self._take_sample

    def holding(self) -> list[int]:
        return self._holding

    def write(self, address: int, words: Sequence[int], at_ns: int | None = None) -> None:
        """Writing the code register runs the command. Raises ValueError, and keeps nothing, if it is not valid."""
        holding = self._holding.copy()
        holding[address : address + len(words)] = words
        if len(holding) != len(self._holding):
            raise ValueError("the write runs past the last register")
        if address == 0:
            self.device.schedule(*commands.decode(holding[: commands.SIZE], self.device.plant.events))
            holding[: commands.SIZE] = [0] * commands.SIZE  # so that one command's settings never leak into the next
        for place, word in enumerate(words, start=address):
            if place in self._actuators:
                name, point = self._actuators[place]
                self.device.actuate(name, word * point.scale, at_ns)
        self._holding = holding

    def snapshot(self, stamp_ns: int, sample: Sample) -> Snapshot:
        """What a client would decode from the registers of this sample, without the work of making them."""
        values = self._floats.unpack(self._floats.pack(*sample.values[0].tolist()))
        if math.inf in values or -math.inf in values:
            values = tuple(math.nan if math.isinf(value) else value for value in values)
        label = self._decoded_labels[sample.label[0]]
        age_ms = min(max(round(sample.label_age_s[0] / TRUTH_AGE.scale), 0), 2**32 - 1) if label else 0
        return Snapshot(values, stamp_ns // 1000 * 1000, label, age_ms / 1000)

    def _take_sample(self, stamp_ns: int, sample: Sample) -> None:
        inputs = self._readings(sample.values[0].tolist(), sample.label[0])
        inputs |= SEQUENCE.encode_raw((self.device.count + 1) % 2**32)
        inputs |= TIME.encode_raw(stamp_ns // 1000)
        inputs |= OVERRUNS.encode_raw(self.device.overruns)
        inputs |= TRUTH_AGE.encode(sample.label_age_s[0]) or {}
        self.inputs = inputs  # replaced whole, so that a read is never torn
        self.on_sample(inputs)

    def _readings(self, values: Sequence[float], label: str) -> Registers:
        assert self.map.truth
        inputs = self.map.truth.encode_raw(NO_TRUTH if label == ABSENT else self._labels.index(label))
        words = self._value_words.unpack(self._floats.pack(*values))  # at once, since a grid may have thousands
        inputs.update(zip(self._value_keys, words, strict=True))
        return inputs
