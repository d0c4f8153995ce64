"""An emulated real-time simulator: any plant as structs."""

from collections import deque
from collections.abc import Callable

from gridbench.core.errors import BadInput
from gridbench.ingest.sources.packed import Emitted
from gridbench.sim.devices.device import TRUTH_SAMPLES, Device
from gridbench.sim.plants.simulation import Sample
from gridbench.wire.frames import Garbage
from gridbench.wire.packed import FieldType, SentField, SentLayout, StructField, StructMap

COUNTER, TIME = "sample_count", "time"


def struct_map_of(device: Device) -> StructMap:
    """A counter, the time and the channels. The struct that comes back sets each actuator that is not negative."""
    kind: FieldType = "float64" if device.plant.needs_double_precision else "float32"
    fields = {COUNTER: StructField(type="uint32"), TIME: StructField(type="uint64", scale=1e-6)}
    fields |= {channel.name: StructField(type=kind, unit=channel.unit) for channel in device.channels}
    actuators = {name: SentField(type="float32", unit="%", initial=-1) for name in device.plant.actuators}
    send = SentLayout(fields=actuators) if actuators else None
    return StructMap(byte_order="big", rate_hz=device.rate_hz, fields=fields, counter=COUNTER, time=TIME, send=send)


class EmulatedSimulator:
    def __init__(self, device: Device, layout: StructMap | None) -> None:
        if len(device.units) > 1:
            raise BadInput(f"a struct holds the readings of one unit, and this emulator has {len(device.units)}")
        self.map = layout or struct_map_of(device)
        if self.map.rate_hz != device.rate_hz:
            raise BadInput(f"{device.plant.name} is sampled at {device.rate_hz:g} Hz, so give the map that `rate_hz`")
        for channel in device.channels:
            unit = self.map.readings[channel.name].unit
            if unit != channel.unit:
                raise BadInput(f"{device.plant.name} has {channel.name} in {channel.unit!r}, and the map in {unit!r}")
        self.write: Callable[[bytes], object] = lambda _raw: None
        self._device = device
        self._emitted: deque[tuple[bytes, int]] = deque(maxlen=TRUTH_SAMPLES)  # each struct with its stamp
        device.send = self._send

    def emitted(self, raw: bytes) -> Emitted | None:
        """The truth of a struct that has arrived. They arrive in the order in which they were sent."""
        while self._emitted:
            sent, stamp_ns = self._emitted.popleft()
            if sent == raw:
                return Emitted(stamp_ns, *self._device.truth_of(stamp_ns))
        return None

    def obey(self, _client: str, raw: bytes) -> None:
        values = self.map.send.decode(raw, self.map.byte_order) if self.map.send else {}
        for name, value in () if isinstance(values, Garbage) else values.items():
            if name in self._device.plant.actuators and value >= 0:
                self._device.actuate(name, value)

    def _send(self, stamp_ns: int, sample: Sample) -> None:
        device = self._device
        values = dict(zip(device.channel_names, sample.values[0].tolist(), strict=True))
        time_ns = stamp_ns - device.origin_ns if self.map.time_since == "start" else stamp_ns
        if raw := self.map.encode(values, device.count, time_ns):
            self._emitted.append((raw, stamp_ns))
            self.write(raw)
