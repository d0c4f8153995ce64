"""Puts the models of one evaluation on equal terms: the same windows, and attacks of the same physical size."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.evaluation.data import datasets_for
from gridbench.ingest.files.options import ReadOptions
from gridbench.models import files
from gridbench.models.data.dataset import Dataset
from gridbench.models.data.examples import half_range
from gridbench.models.data.recorded import LEAST_WINDOWS
from gridbench.models.detectors.detector import Detector
from gridbench.sim.plants.registry import PLANTS

OUTLIERS = 0.005  # at each end of a channel's range


class ChannelUnit(NamedTuple):
    """The size of 1 in an attack on one channel."""

    size: float
    unit: str
    origin: str


@dataclass(frozen=True)
class Comparison:
    datasets: dict[str, Dataset]  # by model; their windows end on the same samples
    units: dict[str, ChannelUnit]  # by channel

    def unit_of(self, model: str) -> Floats:
        return np.array([self.units[channel].size for channel in self.datasets[model].card.channels])


def compare(detectors: Mapping[str, Detector], paths: Sequence[Path], options: ReadOptions, seed: int) -> Comparison:
    if len({detector.card.training.get("table", {}).get("log", False) for detector in detectors.values()}) > 1:
        raise BadInput("only some of these models take logarithms, so no one attack fits them all; evaluate each alone")
    own = dict(zip(detectors, datasets_for(list(detectors.values()), paths, options, seed), strict=True))
    shared = reduce(np.intersect1d, (dataset.samples for dataset in own.values()))
    if len(shared) < LEAST_WINDOWS:
        raise BadInput(
            f"{' and '.join(detectors)} can judge only {len(shared)} of the same windows; evaluate each alone"
        )
    datasets = {
        name: dataset.subset(np.intersect1d(dataset.samples, shared, return_indices=True)[1])
        for name, dataset in own.items()
    }
    return Comparison(datasets, _units(detectors, datasets))


def _units(detectors: Mapping[str, Detector], datasets: Mapping[str, Dataset]) -> dict[str, ChannelUnit]:
    """For each channel, the first unit that a model gives; failing that a built-in model's, or the data's range."""
    wanted = {name: unit for detector in detectors.values() for name, unit in detector.card.channels.items()}
    units: dict[str, ChannelUnit] = {}

    def offer(origin: str, channels: Mapping[str, str], sizes: Floats | None) -> None:
        for (channel, unit), size in zip(channels.items(), () if sizes is None else sizes.tolist(), strict=False):
            if channel in wanted and (wanted[channel] == unit or "" in (wanted[channel], unit)):
                units.setdefault(channel, ChannelUnit(size, unit, origin))

    for name, detector in detectors.items():
        offer(name, detector.card.channels, detector.scale)
    for name in filter(None, (plant.reference_model for plant in PLANTS.values())):
        reference = files.load(name)
        offer(name, reference.card.channels, reference.scale)
    for dataset in datasets.values():
        offer("half its range in the data", dataset.card.channels, half_range(dataset.examples.series, OUTLIERS))
    return {channel: units[channel] for channel in wanted}
