"""Emulated outlets, which FDR, MQTT and PMU links share."""

from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from gridbench.clock import to_ns
from gridbench.errors import BadInput
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.recordings import Recording, read_recording
from gridbench.links.link import Link
from gridbench.settings import Duration, File, Settings, wrong
from gridbench.sim.outlet_device import OutletDevice
from gridbench.sim.plants.outlet.dynamics import Ambient, Outlets, RecordedTrace, SyntheticTrace
from gridbench.steps import Event, make_event
from gridbench.streams import MAX_STREAMS, Group


class Switching(Settings):
    """An appliance that runs and rests in turn, like a compressor."""

    watts: float = Field(1500, gt=0, le=10_000)
    run_s: Duration = Field(5.0, alias="run")
    rest_s: Duration = Field(10.0, alias="rest")


class OutletEmulation(ReadOptions):
    plant: Literal["outlet"] = "outlet"
    recording: File | None = None
    """Played in place of the synthetic ambient trace. Each frequency column is one unit."""
    loop: bool = False
    unit_id: int = Field(732, ge=0, le=65535)
    """The first unit's ID. Further ones count up from it."""
    units: int = Field(1, ge=1, le=MAX_STREAMS)
    switching: Switching | None = None
    speed: float = Field(1.0, gt=0, le=100)
    """Play this many times faster than real time."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.recording and "units" in self.model_fields_set:
            raise wrong("units", "a recording has one unit for each of its frequency columns; choose with `columns`")
        if self.unit_id + self.units > 65536:
            raise wrong("unit_id", "the last unit's ID would be past 65535")
        return self

    @cached_property
    def played(self) -> Recording | None:
        if self.recording is None:
            return None
        recording = read_recording(self.recording, self)
        if recording.channels[0].name != "frequency":
            raise BadInput(f"{self.recording}: holds no frequency; play it with `gridbench replay`")
        if recording.channels[1].unit != "V":
            raise BadInput(f"{self.recording}: its voltage is in pu, and a device sends volts; use `gridbench replay`")
        return recording

    def wire_rate_hz(self, source_hz: float) -> float:
        """A frame's stamp can say a whole number of samples a second, or of seconds a sample."""
        rate_hz = self.played.rate_hz if self.played else self.rate_hz or source_hz
        return float(round(rate_hz)) if rate_hz >= 1 else 1 / round(1 / rate_hz)

    def device(self, rng: np.random.Generator, source_hz: float, nominal_hz: float | None = None) -> OutletDevice:
        rate_hz = self.wire_rate_hz(source_hz)
        nominal_hz = self.nominal_hz or nominal_hz
        trace: RecordedTrace | SyntheticTrace
        if recording := self.played:
            present = recording.values[:, :, 0][np.isfinite(recording.values[:, :, 0])]
            nominal_hz = nominal_hz or (50.0 if len(present) and np.median(present) < 55 else 60.0)
            trace = RecordedTrace(recording, self.loop)
            count = len(recording.sensors)
        else:
            nominal_hz = nominal_hz or 60.0
            trace = SyntheticTrace(rng, self.units, rate_hz, nominal_hz, Ambient())
            count = self.units
        outlets = Outlets(trace, rate_hz, nominal_hz)
        if cycle := self.switching:
            appliance = make_event("load_switch", watts=cycle.watts, for_s=cycle.run_s)
            outlets.schedule(appliance, to_ns(cycle.rest_s), every_s=cycle.run_s + cycle.rest_s)
        return OutletDevice(outlets, range(self.unit_id, self.unit_id + count), rate_hz, self.speed)


class OutletLink(Link):
    device: OutletDevice | None = None

    def emulate(self, device: OutletDevice, group: Group) -> None:
        self.device, self.plant = device, "outlet"
        group.rate_hz, group.speed = device.rate_hz, device.speed
        group.streams += [f"{group.source}/{unit}" for unit in device.units]

    def truth_at(self, time_ns: int) -> tuple[str, int] | None:
        return self.device.truth_at(time_ns) if self.device else None

    def expect_events(self) -> None:
        assert self.device is not None
        self.device.outlets.has_switching = True

    def command(self, event: Event, start_ns: int) -> None:
        assert self.device is not None
        self.device.schedule(event, start_ns)
