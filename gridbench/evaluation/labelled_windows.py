"""Labelled windows as NumPy arrays, for those who train elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gridbench.core.arrays import Floats, Ints
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document, Duration, Patterns, Reference, Settings
from gridbench.ingest.files.options import ReadOptions
from gridbench.models import files
from gridbench.models.data.recorded import as_dataset, new_card
from gridbench.store.recordings import Twin, read_labelled


class LabelledWindows(NamedTuple):
    windows: Floats  # windows by samples by channels
    labels: Ints  # places in `classes`
    parts: Ints  # which of the runs or files each is from
    classes: tuple[str, ...]
    channels: dict[str, str]  # with their units
    rate_hz: float


class _WindowArguments(Settings):
    data: list[Path]
    like: str | None
    channels: Patterns
    window_s: Duration
    source: Reference | None
    reading: ReadOptions
    twin: Twin


def read_windows(
    data: str | Path | Sequence[str | Path],
    *,
    channels: Sequence[str] = (),
    window_s: float | str = 1.0,
    like: str | Path | None = None,
    source: str | None = None,
    reading: Mapping[str, Any] | None = None,
    twin: Twin = "clean",
) -> LabelledWindows:
    """The labelled windows of some runs or files, cut as a run would cut them. `like` names a model to cut them for."""
    arguments: dict[str, Any] = {"data": [data] if isinstance(data, str | Path) else data, "like": like and str(like)}
    arguments |= {"channels": channels, "window_s": window_s, "source": source, "reading": reading or {}}
    given = Document(arguments | {"twin": twin}, "the arguments").parse(_WindowArguments)
    if not given.data:
        raise BadInput("give at least one run or file")
    card = files.load(given.like).card if given.like else None
    wanted = list(card.channels if card else given.channels)
    parts = read_labelled(given.data, given.source, given.reading, wanted)
    card = card or new_card(parts, "the windows", given.channels, given.window_s)
    dataset = as_dataset(parts, card)
    examples = dataset.examples
    if given.twin == "attacked":  # cut where the clean twin is, so that the rows of both are pairs
        attacked = read_labelled(given.data, given.source, given.reading, wanted, given.twin)
        examples = replace(examples, series=as_dataset(attacked, card).examples.series)
    windows, labels = examples.windows(), examples.labels
    rate_hz = SECOND_NS / dataset.examples.spacing_ns[0] if card.any_rate else card.rate_hz
    return LabelledWindows(windows, labels, dataset.parts, card.classes, card.channels, float(rate_hz))
