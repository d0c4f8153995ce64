"""The labelled windows on which `evaluate` measures a detector."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gridbench.core.errors import BadInput
from gridbench.core.labels import NORMAL
from gridbench.core.recording import Recording
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.table_reader import read_table
from gridbench.models.card import Card
from gridbench.models.data.dataset import Dataset
from gridbench.models.data.recorded import as_dataset, of_simulated_runs
from gridbench.models.data.table_rows import table_dataset
from gridbench.models.detectors.detector import Detector
from gridbench.recipes.paper import paper_data
from gridbench.sim.plants.description import PlantDescription
from gridbench.sim.plants.registry import PLANTS
from gridbench.store.recordings import read_labelled

UNSEEN = 0x5EED  # joined to the seed, so that no seed of a test is that of a training
RUNS, RUN_S, PAPER_WINDOWS = 100, 60, 6000


def datasets_for(
    detectors: Sequence[Detector], paths: Sequence[Path], options: ReadOptions, seed: int
) -> list[Dataset]:
    """For each detector, the labelled windows that it can judge: of the given data, or of unseen synthetic runs."""
    cards = [detector.card for detector in detectors]
    rng = np.random.default_rng([seed, UNSEEN])
    for detector in detectors:
        if detector.has_memory or detector.card.detects == "attacks":
            raise BadInput(
                f"{detector.card.name} does not judge single windows of a plant; measure it with a drill or a campaign"
            )
    if of_tables := [card.name for card in cards if "table" in card.training]:
        if len(of_tables) < len(cards):
            raise BadInput(f"{of_tables[0]} was trained on a table, and not all the others were; evaluate it alone")
        if len(paths) != 1:
            raise BadInput(f"{of_tables[0]} was trained on a table; give one with --data")
        table = read_table(paths[0], options)
        return [table_dataset(table, card) for card in cards]
    if not paths and all(card.training.get("task") == "paper" for card in cards):
        whole = paper_data(rng, PAPER_WINDOWS).dataset()
        return [_with_channels_of(card, whole) for card in cards]
    if paths:
        parts = read_labelled(paths, None, options, list(cards[0].channels))
        return [as_dataset(parts, card) for card in cards]
    runs = _simulated_runs(cards, rng)
    return [of_simulated_runs(runs, card) for card in cards]


def _with_channels_of(card: Card, dataset: Dataset) -> Dataset:
    columns = [list(dataset.card.channels).index(channel) for channel in card.channels]
    return replace(dataset, card=card, examples=replace(dataset.examples, series=dataset.examples.series[:, columns]))


def _simulated_runs(cards: Sequence[Card], rng: np.random.Generator) -> Recording:
    for plant in PLANTS.values():
        if plant.labelled_runs and all(_is_made_for(card, plant) for card in cards):
            return plant.labelled_runs(rng, RUNS, RUN_S)
    names = " and ".join(card.name for card in cards)
    raise BadInput(
        f"no built-in plant makes data for {names}; give --data, such as the run of a drill with `event: random`"
    )


def _is_made_for(card: Card, plant: PlantDescription) -> bool:
    """Whether the model reads the plant's channels, and has a class for one of its events."""
    if card.training.get("plant", plant.name) != plant.name:  # two grids may well share their bus numbers
        return False
    events = np.array([label for label in plant.labels if label != NORMAL], object)
    return card.channels.keys() <= plant.units.keys() and not set(card.own_labels(events)).isdisjoint(card.classes)
