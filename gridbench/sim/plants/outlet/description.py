"""The outlets' description, and their settings."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, ValidationInfo, model_validator

from gridbench.core.clock import to_ns
from gridbench.core.errors import BadInput
from gridbench.core.labels import NORMAL
from gridbench.core.recording import Recording
from gridbench.core.settings import Duration, File, Settings, wrong
from gridbench.core.streams import MAX_STREAMS
from gridbench.ingest.files.options import ReadOptions, ask
from gridbench.ingest.files.recordings import Contents, read_contents
from gridbench.sim.plants.description import Control, Emulation, PlantDescription, groups_of
from gridbench.sim.plants.outlet.dynamics import (
    LOAD_CHANGE,
    AmbientMovement,
    LoadSwitch,
    Outlets,
    RecordedTrace,
    SyntheticTrace,
)
from gridbench.sim.plants.outlet.scenarios import RATE_HZ, outlet_runs, switchings
from gridbench.sim.plants.simulation import as_stamped
from gridbench.wire import fdr


class CyclingLoad(Settings):
    """An appliance that runs and rests in turn, like a compressor."""

    watts: float = Field(1500, gt=0, le=10_000)
    """The appliance's power."""
    run_s: Duration = Field(5.0, alias="run", ge=0.01)
    """How long it runs."""
    rest_s: Duration = Field(10.0, alias="rest", ge=0.01)
    """How long it rests."""


class OutletEmulation(Emulation, ReadOptions):
    recording: File | None = None
    """Played in place of the synthetic ambient trace. Each frequency column is one unit."""
    loop: bool = False
    """Start the recording again when it ends."""
    units: int = Field(1, ge=1, le=MAX_STREAMS)
    """How many units send a synthetic trace."""
    switching: CyclingLoad | None = None
    """A synthetic appliance that switches on and off."""
    speed: float = Field(1.0, gt=0, le=100)
    """Play this many times faster than real time."""

    _already_read: Contents | None = None

    @model_validator(mode="after")
    def _consistent(self, info: ValidationInfo) -> Self:
        self._already_read = (info.context or {}).get("contents")
        if self.recording and "units" in self.model_fields_set:
            raise wrong("units", "a recording has one unit for each of its frequency columns; choose with `columns`")
        if self.unit_id + self.units > 65536:
            raise wrong("unit_id", "the last unit's ID would be past 65535")
        return self

    @cached_property
    def _contents(self) -> Contents:
        assert self.recording is not None
        return self._already_read or read_contents(self.recording, self, groups_of(self._plants))

    @cached_property
    def played(self) -> Recording | None:
        if self.recording is None:
            return None
        recording = self._contents.recordings[0].on_common_ticks()
        channels = recording.group.channels[: len(fdr.CHANNELS)]
        if [channel.name for channel in channels] != fdr.CHANNEL_NAMES:
            raise BadInput(f"{self.recording}: holds no frequency; leave `plant` out to play its own channels")
        if channels[1].unit != "V":
            raise BadInput(
                f"{self.recording}: its voltage is in {channels[1].unit}, and a device sends volts; "
                "use `gridbench replay`"
            )
        if not channels[2].unit:
            raise BadInput(f"{self.recording}: nothing shows the unit of its angle; {ask('angle_unit', 'deg')}, or rad")
        return replace(recording, values=recording.values[:, :, : len(channels)])

    def simulate(self, rng: np.random.Generator, rate_hz: float | None, nominal_hz: float | None) -> Outlets:
        nominal_hz = self.nominal_hz or nominal_hz
        trace: RecordedTrace | SyntheticTrace
        if self.played:
            rate_hz = as_stamped(self.played.group.rate_hz)
            nominal_hz = nominal_hz or _nominal_hz_of(self.played)
            trace = RecordedTrace(self.played, self.loop)
        else:
            rate_hz = as_stamped(self.rate_hz or rate_hz or RATE_HZ)
            nominal_hz = nominal_hz or 60.0
            trace = SyntheticTrace(rng, self.units, rate_hz, nominal_hz, AmbientMovement())
        outlets = Outlets(trace, rate_hz, nominal_hz, self.speed)
        if self.played:
            names = (name for one in self._contents.recordings for name in one.group.channel_names)
            unsent = ", ".join(name for name in names if name not in fdr.CHANNEL_NAMES)
            outlets.remarks = [
                *self._contents.remarks,
                *(
                    [f"The recording's other channels ({unsent}) are sent only if `channels` names them."]
                    if unsent
                    else []
                ),
            ]
        if self.switching:
            run_s, rest_s = self.switching.run_s, self.switching.rest_s
            appliance = LoadSwitch(event="load_switch", watts=self.switching.watts, for_s=run_s)
            outlets.schedule(appliance, to_ns(rest_s), every_s=run_s + rest_s)
        return outlets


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
    measures_the_grid=True,
    source_name="outlet",
    labelled_runs=outlet_runs,
    reference_model="load-change",
    controls=(Control("Switch a load", {"1.5 kW, 5 s": {"event": "load_switch", "for": 5}}),),
)
