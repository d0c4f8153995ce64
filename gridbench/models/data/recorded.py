"""Datasets from recordings, with the windows that a run would cut from them."""

from collections.abc import Sequence

import numpy as np

from gridbench.core.arrays import Ints
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput, unknown
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.recording import Recording
from gridbench.core.settings import Document
from gridbench.core.windows import LEAST_HISTORY_S, search_depth
from gridbench.models.card import Card
from gridbench.models.data.dataset import Dataset
from gridbench.models.data.examples import Examples

LEAST_WINDOWS = 20

# The recordings of one run or one file. They are never split between training and test.
Recordings = Sequence[Recording]


def new_card(parts: Sequence[Recordings], name: str, channels: Sequence[str], window_s: float) -> Card:
    """A card for a detector of these recordings."""
    recordings = [recording for part in parts for recording in part]
    sources = sorted({recording.group.source for recording in recordings})
    if len(sources) > 1:
        raise BadInput(f"several sources have labels; choose with --source: {', '.join(sources)}")
    group = recordings[0].group
    units = {channel.name: channel.unit for channel in group.channels}
    for channel in channels:
        if channel not in units:
            raise BadInput(unknown("channel", channel, units))
    alike = [recording for recording in recordings if recording.group.channels == group.channels]
    present = np.any([~np.isnan(recording.values).all(axis=(0, 1)) for recording in alike], axis=0)
    # A phase angle turns round and round whatever happens, so it only distracts.
    useful = [name for name, there in zip(units, present, strict=True) if there and not name.endswith("angle")]
    labels = {str(label) for recording in recordings for label in set(recording.truth.flat)} - {ABSENT}
    if NORMAL not in labels or len(labels) < 2:
        raise BadInput(f"training needs the label `normal` and at least one other; found {', '.join(sorted(labels))}")
    card = {
        "name": name,
        "channels": {channel: units[channel] for channel in channels or useful},
        "rate_hz": group.rate_hz,
        "window": max(1, round(window_s * group.rate_hz)),
        "classes": [NORMAL, *sorted(labels - {NORMAL})],
    }
    return Document(card, "the new detector").parse(Card)


def of_simulated_runs(runs: Recording, card: Card) -> Dataset:
    """Each stream is a run of its own."""
    return as_dataset([[run] for run in runs.each_stream()], card)


def as_dataset(parts: Sequence[Recordings], card: Card) -> Dataset:
    """Cut a window wherever a verdict would be due, and the truth is one of the card's classes."""
    streams = [(number, one) for number, part in enumerate(parts) for whole in part for one in whole.each_stream()]
    first_samples = np.cumsum([0, *(len(stream) for _, stream in streams)])
    refusal = None
    examples, part_numbers, times, samples = [], [], [], []
    for (number, stream), first_sample in zip(streams, first_samples, strict=False):
        try:
            own = examples_of(stream, card)
        except BadInput as error:
            refusal = error
            continue
        examples.append(own)
        part_numbers.append(np.full(len(own), number))
        times.append(_places(stream, card)[own.ends])
        samples.append(first_sample + own.ends)
    if not examples:
        raise BadInput(f"{card.name} cannot judge this data: {refusal}")
    count = sum(map(len, examples))
    if count < LEAST_WINDOWS:
        raise BadInput(f"only {count} whole windows have a label among {', '.join(card.classes)}; record for longer")
    renumbered = np.unique(np.concatenate(part_numbers), return_inverse=True)[1]
    return Dataset(card, Examples.joined(examples), renumbered, np.concatenate(times), np.concatenate(samples))


def examples_of(stream: Recording, card: Card, also_unlabelled: bool = False) -> Examples:
    """An unlabelled window counts as normal, if it is wanted at all."""
    group = stream.group
    values = stream.values[0][:, card.columns_in(group)]
    rule = card.window_rule(group)
    truth = card.own_labels(stream.truth[0])
    if also_unlabelled:
        truth[truth == ABSENT] = NORMAL
    labels = np.select([truth == name for name in card.classes], range(len(card.classes)), -1)
    elapsed_ns = stream.time_ns - stream.time_ns[0]
    due = rule.is_due(elapsed_ns, np.roll(elapsed_ns, 1), np.arange(len(stream)) == 0)
    ends = np.flatnonzero(due & (labels >= 0) & ~np.isnan(values).all(axis=1))
    depth = search_depth(max(LEAST_HISTORY_S, rule.span_ns / SECOND_NS), group.rate_hz)
    return Examples(
        series=values,
        pace_ns=elapsed_ns,
        window=card.window,
        labels=labels[ends],
        ends=ends,
        oldest=np.maximum(ends - depth, 0),
        spacing_ns=np.full(len(ends), rule.spacing_ns),
        period_ns=np.full(len(ends), rule.period_ns),
    )


def _places(stream: Recording, card: Card) -> Ints:
    """Each sample's time, in the spacing of a window. A long gap counts as one window, so that no fold falls in it."""
    spacing_ns = card.window_rule(stream.group).spacing_ns
    steps = np.diff(stream.time_ns, prepend=stream.time_ns[0]) / spacing_ns
    return np.rint(np.cumsum(np.minimum(steps, card.window + 2))).astype(np.int64)
