"""The labelled windows from which a filler learns, and the held-out ones on which it is measured."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridbench.core.errors import BadInput
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.recording import Recording
from gridbench.core.streams import Channel, Group
from gridbench.ingest.files.options import ReadOptions
from gridbench.models.card import Card
from gridbench.models.data.examples import Examples
from gridbench.models.data.recorded import as_dataset, of_simulated_runs
from gridbench.sim.plants.description import EmulatedSource, Emulation
from gridbench.sim.plants.grid.description import GridDescription, OperatingSettings
from gridbench.sim.plants.grid.loadings import solves
from gridbench.sim.plants.grid.state import OperatingPoint
from gridbench.store.recordings import read_labelled

RUN_S, RUNS, LEAST_RUNS = 60, 1000, 4
MOST_VALUES = 40_000_000  # in all runs together, which sets the memory and the time
HELD_OUT_SHARE = 0.15
NEARBY = (0.975, 1.025)  # as multiples of the bench's own loading
LOADINGS = 21  # in a span; the middle one is then the bench's own
RECORD = "record some runs with `event: random`, and give them with --data"

Span = tuple[float, float]  # the least and the most loading


class Material(NamedTuple):
    """The model's channels come first in both sets of windows. The rest are those that it does not read."""

    channels: dict[str, str]
    learnt: Examples
    held_out: Examples
    learnt_from: str  # in words
    measured_on: str
    loadings: Span | None  # those that were learnt, on a grid
    unjudged: list[str]  # labels that came up, for which the model has no class


def first_channels(examples: Examples, count: int) -> Examples:
    return replace(examples, series=np.ascontiguousarray(examples.series[:, :count]))


def simulated(card: Card, source: EmulatedSource, effort: float, rng: np.random.Generator) -> Material:
    """A model can only be guarded where it is right, so the runs stay at the loadings that it is known to hold for."""
    emulation, plant = source.emulation, source.emulation.description
    affordable = MOST_VALUES / (RUN_S * plant.rate_hz * len(plant.channels))
    count = max(LEAST_RUNS, round(effort * min(RUNS, affordable)))
    learnt_span, measured_span = _spans(card, emulation)
    held_out, measured_on, _ = _runs(source, measured_span, max(2, round(HELD_OUT_SHARE * count)), rng)
    _check_fits(card, held_out.group)
    wide = _widened(card, held_out.group.channels)
    learnt, learnt_from, loadings = _runs(source, learnt_span, count, rng)
    return Material(
        channels=wide.channels,
        learnt=of_simulated_runs(learnt, wide).examples,
        held_out=of_simulated_runs(held_out, wide).examples,
        learnt_from=learnt_from,
        measured_on=measured_on,
        loadings=loadings,
        unjudged=_unjudged(card, [learnt, held_out]),
    )


def _check_fits(card: Card, simulated: Group) -> None:
    if absent := [name for name in card.channels if name not in simulated.channel_names]:
        raise BadInput(f"{card.name} reads {absent[0]}, and --bench simulates all streams as one; {RECORD}")
    try:
        card.columns_in(simulated)
    except BadInput as refusal:
        raise BadInput(f"{card.name} cannot judge the runs that --bench simulates: {refusal}; {RECORD}") from None


def _spans(card: Card, emulation: Emulation) -> tuple[Span | None, Span | None]:
    """The loadings to learn at and to measure at: the card's range, or else around the bench's own, and at those."""
    if not isinstance(emulation, OperatingSettings):
        return None, None
    least, most = (emulation.loading * end(emulation.daily.hourly) for end in (min, max))
    match card.training.get("loadings"):
        case [int() | float() as low, int() | float() as high] if low <= least <= most <= high and low < high:
            return (low, high), (low, high)
    return (NEARBY[0] * least, NEARBY[1] * most), (least, most)


def _runs(
    source: EmulatedSource, span: Span | None, count: int, rng: np.random.Generator
) -> tuple[Recording, str, Span | None]:
    """Return the runs, what they are in words, and the loadings that they span."""
    emulation, plant = source.emulation, source.emulation.description
    words = f"{count:,} simulated runs of {plant.name}"
    if span is None or not (isinstance(plant, GridDescription) and isinstance(emulation, OperatingSettings)):
        return source.labelled_runs(rng, count, RUN_S), words, None
    loadings = [one for one in np.unique(np.linspace(*span, LOADINGS)).tolist() if solves(plant.grid, one)]
    low, high = round(min(loadings), 4), round(max(loadings), 4)
    spread = rng.permutation(np.array(loadings)[np.linspace(0, len(loadings) - 1, count).round().astype(int)])
    points = [OperatingPoint(loading, emulation.inertia) for loading in spread.tolist()]
    runs = source.as_read(emulation.runs_at(points, rng, RUN_S))
    at = f"a loading of {low:g}" if low == high else f"loadings from {low:g} to {high:g}"
    return runs, f"{words} at {at}", (low, high)


def recorded(card: Card, paths: Sequence[Path], source: str | None, reading: ReadOptions) -> Material:
    parts = read_labelled(paths, source, reading, list(card.channels))
    able = [one for part in parts for one in part if _feeds(one, card)]
    for part in parts:
        if len(sources := sorted({one.group.source for one in part if _feeds(one, card)})) > 1:
            raise BadInput(f"{card.name} can read several sources; choose with --source: {', '.join(sources)}")
    shared = [one for one in able[0].group.channels if all(_has(other, one) for other in able)] if able else []
    wide = _widened(card, shared)
    learnt, held_out, how = as_dataset(parts, wide).split(needs_every_class=False)
    if not len(learnt.examples):
        raise BadInput(f"split {how}, no window is left to learn from; record for longer")
    return Material(
        channels=wide.channels,
        learnt=learnt.examples,
        held_out=held_out.examples,
        learnt_from=f"{len(learnt.examples):,} recorded windows",
        measured_on=f"the rest of the recorded data, split {how}",
        loadings=None,
        unjudged=_unjudged(card, able),
    )


def check_teaches(material: Material, card: Card) -> None:
    for examples, what in ((material.learnt, material.learnt_from), (material.held_out, material.measured_on)):
        is_normal = examples.labels == card.classes.index(NORMAL)
        if is_normal.all() or not is_normal.any():
            raise BadInput(
                f"hardening needs windows that are `normal` and others with a class of {card.name}, "
                f"and there are not both in {what}"
            )


def _feeds(recording: Recording, card: Card) -> bool:
    return card.channels.keys() <= set(recording.group.channel_names)


def _has(recording: Recording, channel: Channel) -> bool:
    return any((one.name, one.unit) == (channel.name, channel.unit) for one in recording.group.channels)


def _widened(card: Card, channels: Sequence[Channel]) -> Card:
    unread = {channel.name: channel.unit for channel in channels if channel.name not in card.channels}
    return card.model_copy(update={"channels": card.channels | unread})


def _unjudged(card: Card, recordings: Sequence[Recording]) -> list[str]:
    labels = np.array(list({label for recording in recordings for label in set(recording.truth.flat)}), object)
    return sorted(set(card.own_labels(labels)) - {ABSENT, *card.classes})
