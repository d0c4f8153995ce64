"""The outlets' description, and their settings."""

from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from gridbench.clock import to_ns
from gridbench.errors import BadInput
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.recordings import read_recording
from gridbench.recording import Recording
from gridbench.settings import Duration, File, Settings, wrong
from gridbench.sim.plants.description import Chart, Control, Emulation, PlantDescription, groups_of
from gridbench.sim.plants.outlet.dynamics import (
    LOAD_CHANGE,
    Ambient,
    LoadSwitch,
    Outlets,
    RecordedTrace,
    SyntheticTrace,
)
from gridbench.sim.plants.outlet.scenarios import RATE_HZ, outlet_runs, switchings
from gridbench.streams import MAX_STREAMS, NORMAL
from gridbench.wire import fdr


class Switching(Settings):
    """An appliance that runs and rests in turn, like a compressor."""

    watts: float = Field(1500, gt=0, le=10_000)
    run_s: Duration = Field(5.0, alias="run", ge=0.01)
    rest_s: Duration = Field(10.0, alias="rest", ge=0.01)


class OutletEmulation(Emulation, ReadOptions):
    recording: File | None = None
    """Played in place of the synthetic ambient trace. Each frequency column is one unit."""
    loop: bool = False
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
        recording = read_recording(self.recording, self, groups_of(self._plants))
        if recording.group.channel_names != fdr.CHANNEL_NAMES:
            raise BadInput(f"{self.recording}: holds no frequency; play it with `gridbench replay`")
        if recording.group.channels[1].unit != "V":
            raise BadInput(f"{self.recording}: its voltage is in pu, and a device sends volts; use `gridbench replay`")
        return recording

    def simulate(self, rng: np.random.Generator, rate_hz: float | None, nominal_hz: float | None) -> Outlets:
        nominal_hz = self.nominal_hz or nominal_hz
        trace: RecordedTrace | SyntheticTrace
        if self.played:
            rate_hz = _as_stamped(self.played.group.rate_hz)
            nominal_hz = nominal_hz or _nominal_hz_of(self.played)
            trace = RecordedTrace(self.played, self.loop)
        else:
            rate_hz = _as_stamped(self.rate_hz or rate_hz or RATE_HZ)
            nominal_hz = nominal_hz or 60.0
            trace = SyntheticTrace(rng, self.units, rate_hz, nominal_hz, Ambient())
        outlets = Outlets(trace, rate_hz, nominal_hz, self.speed)
        if self.switching:
            run_s, rest_s = self.switching.run_s, self.switching.rest_s
            appliance = LoadSwitch(event="load_switch", watts=self.switching.watts, for_s=run_s)
            outlets.schedule(appliance, to_ns(rest_s), every_s=run_s + rest_s)
        return outlets


def _as_stamped(rate_hz: float) -> float:
    """A frame's stamp can say a whole number of samples a second, or of seconds a sample."""
    return float(round(rate_hz)) if rate_hz >= 1 else 1 / round(1 / rate_hz)


def _nominal_hz_of(recording: Recording) -> float:
    frequency_hz = recording.values[:, :, 0]
    present = frequency_hz[np.isfinite(frequency_hz)]
    return 50.0 if len(present) and np.median(present) < 55 else 60.0


OUTLET = DESCRIPTION = PlantDescription(
    name="outlet",
    about="A wall outlet",
    emulation=OutletEmulation,
    channels=fdr.CHANNELS,
    rate_hz=RATE_HZ,
    labels=(NORMAL, LOAD_CHANGE),
    events={"load_switch": LoadSwitch},
    scenario=switchings,
    has_relay=True,
    source_name="outlet",
    labelled_runs=outlet_runs,
    reference_model="load-change",
    charts=(Chart("Frequency", ("frequency",)), Chart("Voltage", ("voltage",))),
    controls=(Control("Switch a load", {"1.5 kW, 5 s": {"event": "load_switch", "for": 5}}),),
)
