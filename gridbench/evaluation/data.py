"""Labelled windows from runs and recordings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridbench.clock import SECOND_NS
from gridbench.errors import BadInput, unknown
from gridbench.history import NEAR
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.recordings import read_recording
from gridbench.ingest.files.table_reader import read_table
from gridbench.models.card import Card
from gridbench.models.data.dataset import Dataset
from gridbench.models.data.table_rows import table_dataset
from gridbench.models.detectors.detector import Detector
from gridbench.models.training.descent import Examples
from gridbench.recipes.paper import paper_data
from gridbench.settings import Document
from gridbench.sim.plants.ninebus.scenarios import RATE_HZ, ninebus_runs, outlet_runs
from gridbench.sim.plants.outlet.dynamics import LOAD_CHANGE
from gridbench.store.reader import StoredRun
from gridbench.streams import ABSENT, NORMAL, Block, Channel, Floats, Group, Ints, Labels
from gridbench.wire.maps import MAPS, NINEBUS_CLASSES, NINEBUS_UNITS

UNSEEN = 0x5EED  # joined to the seed, so that no seed of a test is that of a training
MAX_SAMPLES = 20_000_000


class Series(NamedTuple):
    """One stream's clean twin."""

    part: int
    group: Group
    pace_ns: Ints
    values: Floats
    truth: Labels


def read_series(paths: Sequence[Path], source: str | None, options: ReadOptions) -> list[Series]:
    """The streams that have labels."""
    series = [one for part, path in enumerate(paths) for one in _series(part, path, options)]
    labelled = [one for one in series if (one.truth != ABSENT).any()]
    sources = sorted({one.group.source for one in labelled})
    if not labelled:
        raise BadInput(
            f"{paths[0]}: has no labels; use `gridbench mark`, `labels:` in the bench, or a column named label"
        )
    if source is not None and source not in sources:
        raise BadInput(unknown("labelled source", source, sources))
    return [one for one in labelled if source in (None, one.group.source)]


def _series(part: int, path: Path, options: ReadOptions) -> Iterator[Series]:
    if not path.is_dir():
        recording = read_recording(path, options)
        group = Group(recording.source, recording.channels, recording.rate_hz)
        for sensor in range(len(recording.sensors)):
            yield Series(part, group, recording.time_ns, recording.values[:, sensor], recording.labels)
        return
    run = StoredRun(path)
    blocks = dict[Group, list[Block]]()
    if run.rows_after((0, 0), "samples") > MAX_SAMPLES:
        raise BadInput(f"{path}: has more than the limit of {MAX_SAMPLES:,} samples")
    for record in run.records(kind="samples"):
        blocks.setdefault(record.content.group, []).append(record.content)
    for group, parts in blocks.items():
        block = Block.joined(parts)
        order = np.argsort(block.stream, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(block.stream[order])) + 1):
            yield Series(part, group, block.pace_ns[rows], block.clean[rows], block.truth[rows])


def new_card(series: list[Series], name: str, channels: Sequence[str], window_s: float) -> Card:
    """A card for a detector of these streams."""
    if len(sources := sorted({one.group.source for one in series})) > 1:
        raise BadInput(f"several sources have labels; choose with --source: {', '.join(sources)}")
    group = series[0].group
    units = {channel.name: channel.unit for channel in group.channels}
    for channel in channels:
        if channel not in units:
            raise BadInput(unknown("channel", channel, units))
    present = np.any(
        [~np.isnan(one.values).all(axis=0) for one in series if one.group.channels == group.channels], axis=0
    )
    # A phase angle turns round and round whatever happens, so it only distracts.
    useful = [name for name, there in zip(units, present, strict=True) if there and not name.endswith("angle")]
    labels = set().union(*(set(one.truth) for one in series)) - {ABSENT}
    if NORMAL not in labels or len(labels) < 2:
        raise BadInput(f"training needs the label `normal` and at least one other; found {', '.join(sorted(labels))}")
    card = {
        "name": name,
        "channels": {channel: units[channel] for channel in channels or useful},
        "rate_hz": group.rate_hz,
    }
    card |= {"window": max(1, round(window_s * group.rate_hz)), "classes": [NORMAL, *sorted(labels - {NORMAL})]}
    return Document(card, "the new detector").parse(Card)


def as_dataset(series: list[Series], card: Card) -> Dataset:
    """Windows at the card's rate, aligned by the rule of a live run: the nearest sample, if one is near."""
    tick_ns = round(1e9 / card.rate_hz)
    offset = 0
    refusal = None
    columns: list[tuple[Floats, Ints, Ints, Ints, Ints, Ints]] = []
    first_samples = np.cumsum([0, *(len(one.values) for one in series)])
    for one, first_sample in zip(series, first_samples, strict=False):
        try:
            values = one.values[:, card.columns_in(one.group)]
        except BadInput as error:
            refusal = error
            continue
        # A long gap is shortened to one window, which says the same.
        pace_ns = np.cumsum(np.minimum(np.diff(one.pace_ns, prepend=one.pace_ns[0]), (card.window + 2) * tick_ns))
        ticks_ns = np.arange(0, pace_ns[-1] + tick_ns // 2, tick_ns)
        nearest = np.searchsorted((pace_ns[1:] + pace_ns[:-1]) // 2, ticks_ns)
        near = np.abs(pace_ns[nearest] - ticks_ns) <= NEAR * one.group.period_ns
        values = np.where(near[:, None], values[nearest], np.nan)
        truth = card.own_labels(one.truth[nearest])
        labels = np.select([truth == name for name in card.classes], range(len(card.classes)), -1)
        ends = np.flatnonzero(
            (labels >= 0) & ~np.isnan(values).all(axis=1) & (np.arange(len(values)) >= card.window - 1)
        )
        samples = first_sample + nearest[ends]
        columns.append((values, ends + offset, labels[ends], np.full(len(ends), one.part), ends, samples))
        offset += len(values)
    if not columns:
        raise BadInput(f"{card.name} cannot judge this data: {refusal}")
    values, ends, labels, parts, times, samples = map(np.concatenate, zip(*columns, strict=True))
    if len(ends) < 20:
        raise BadInput(
            f"only {len(ends)} whole windows have a label among {', '.join(card.classes)}; record for longer"
        )
    parts = np.unique(parts, return_inverse=True)[1]
    return Dataset(card, Examples(values, ends, labels, card.window), parts, times, samples)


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
        whole = paper_data(rng, 6000).dataset()
        return [_with_channels_of(card, whole) for card in cards]
    series = read_series(paths, None, options) if paths else _synthetic_series(cards, rng)
    return [as_dataset(series, card) for card in cards]


def _with_channels_of(card: Card, dataset: Dataset) -> Dataset:
    columns = [list(dataset.card.channels).index(channel) for channel in card.channels]
    return replace(dataset, card=card, examples=replace(dataset.examples, series=dataset.examples.series[:, columns]))


def _synthetic_series(cards: Sequence[Card], rng: np.random.Generator) -> list[Series]:
    if all(card.channels.keys() <= NINEBUS_UNITS.keys() for card in cards):
        runs = ninebus_runs(rng, 100, 60)
        classes = NINEBUS_CLASSES
        channels = MAPS["ninebus"].channels()
    elif all(list(card.channels) == ["frequency"] and LOAD_CHANGE in (*card.classes, *card.truth) for card in cards):
        runs = outlet_runs(rng, 100, 60)
        classes = (NORMAL, LOAD_CHANGE)
        channels = (Channel("frequency", "Hz"),)
    else:
        names = " and ".join(card.name for card in cards)
        raise BadInput(f"no plant here makes data for {names}; give labelled runs or files with --data")
    group = Group("the plant", channels, RATE_HZ)
    pace_ns = np.arange(runs.labels.shape[1]) * (SECOND_NS // RATE_HZ)
    truth = np.array(classes, dtype=object)[runs.labels]
    return [Series(run, group, pace_ns, runs.values[run], truth[run]) for run in range(len(truth))]
