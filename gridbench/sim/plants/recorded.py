"""A file of any channels as a plant, which an emulated device then plays."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from gridbench.core.errors import BadInput
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.recording import Recording
from gridbench.core.settings import File, Patterns
from gridbench.core.streams import LARGEST_READING
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.recordings import read_contents
from gridbench.sim.plants.description import Emulation, PlantDescription, groups_of, plant_with_channels
from gridbench.sim.plants.simulation import Sample, Simulation, as_stamped
from gridbench.wire import fdr

LARGEST_SINGLE = 1e6  # beyond this, a float32 would lose the last digits of a meter's count


class _Played(ReadOptions):
    recording: File
    channels: Patterns = ()


class _RecordedEmulation(Emulation, ReadOptions):
    recording: File
    loop: bool = False
    speed: float = Field(1.0, gt=0, le=100)


def emulation_of_file(data: dict[str, Any], context: Mapping[str, Any], native_channels: Sequence[str]) -> Emulation:
    """A file of frequency is played as an FDR's own plant would be, and any other file as it is."""
    given = _Played.model_validate({key: data[key] for key in data.keys() & _Played.model_fields}, context=context)
    try:
        contents = read_contents(given.recording, given, groups_of(context["plants"]))
    except BadInput as error:
        raise ValueError(str(error)) from None
    recording = contents.having(given.channels)
    names = recording.group.channel_names
    is_all_wanted = set(given.channels or native_channels or names) <= set(fdr.CHANNEL_NAMES)
    is_of_mains = is_all_wanted and recording.group.measures_the_grid
    plant = plant_with_channels(context["plants"], names[: len(fdr.CHANNELS)]) if is_of_mains else None
    plant = plant or _described(given.recording, recording.on_common_ticks(), contents.remarks)
    return Emulation.chosen(data, {**context, "contents": contents}, plant)


def _described(path: Path, recording: Recording, remarks: list[str]) -> PlantDescription:
    class ThisRecording(_RecordedEmulation):
        def simulate(self, rng: np.random.Generator, rate_hz: float | None, nominal_hz: float | None) -> Simulation:
            return _Player(recording, self.loop, self.speed, remarks)

    return PlantDescription(
        name=path.name,
        about=f"The recording {path.name}",
        emulation=ThisRecording,
        channels=recording.group.channels,
        rate_hz=as_stamped(recording.group.rate_hz),
        labels=(NORMAL, *sorted(set(recording.truth[0].tolist()) - {NORMAL, ABSENT})),
        measures_the_grid=recording.group.measures_the_grid,
        needs_double_precision=bool((np.abs(recording.values) > LARGEST_SINGLE).any()),
    )


class _Player(Simulation):
    def __init__(self, recording: Recording, loop: bool, speed: float, remarks: list[str]) -> None:
        self.units, self.speed, self.remarks = len(recording.values), speed, remarks
        self._recording, self._loop = recording, loop
        self._count = self._since = 0

    def step(self) -> Sample | None:
        recording = self._recording
        if self._count >= len(recording) and not self._loop:
            return None
        row = self._count % len(recording)
        if recording.truth[0, row] != recording.truth[0, row - 1]:
            self._since = self._count
        age_s = np.full(self.units, (self._count - self._since) / recording.group.rate_hz)
        self._count += 1
        values = recording.values[:, row]
        fits_a_wire = np.abs(values) <= LARGEST_READING
        return Sample(np.where(fits_a_wire, values, np.nan), recording.truth[:, row], age_s)
