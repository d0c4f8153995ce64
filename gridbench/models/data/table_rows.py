"""Labelled tables, such as network flows or relay snapshots. Each row is a window of one sample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gridbench.core.arrays import Floats, Labels
from gridbench.core.errors import BadInput, unknown
from gridbench.core.labels import NORMAL, NORMAL_WORDS
from gridbench.core.settings import Document
from gridbench.core.streams import LARGEST_READING
from gridbench.ingest.files.table import Table
from gridbench.models.card import Card
from gridbench.models.data.dataset import Dataset
from gridbench.models.data.examples import Examples

BLOCKS = 100
GIVEAWAY_VALUES = 50


def _label_texts(table: Table, label: str) -> Labels:
    name = table.find(label)
    cells, places = table.distinct(name)
    texts = np.array([cell.casefold() for cell in cells], dtype=object)[places]
    if (blank := (texts == "") | (texts == "nan")).any():
        raise table.error(int(blank.argmax()), f"the label in {name!r} is missing")
    return texts


def table_card(table: Table, label: str, drop: Sequence[str] = (), normal: str | None = None) -> Card:
    """A card for a detector of this table. Its record says how text becomes numbers."""
    texts = _label_texts(table, label)
    values = sorted(set(texts))
    normal = normal.casefold() if normal else next((word for word in NORMAL_WORDS if word in values), None)
    if normal not in values:
        raise BadInput(f"{table.path}: say which label is normal with --normal: {', '.join(values[:10])}")
    left_out = {table.find(name) for name in (label, *drop)}
    codes = {name: sorted(set(cells)) for name, cells in table.texts.items() if name not in left_out}
    for name, known in codes.items():
        if len(known) <= min(GIVEAWAY_VALUES, len(table) / 10) and len(
            set(zip(table.texts[name], texts, strict=True))
        ) == len(known):
            raise BadInput(f"{table.path}: the column {name!r} gives the label away; leave it out with --drop")
    card = {
        "name": table.path.name.partition(".")[0] or "table",
        "about": f"Trained on the rows of {table.path.name}.",
        "channels": dict.fromkeys([name for name in table.numbers if name not in left_out] + list(codes), ""),
        "window": 1,
        "rate_hz": table.rate_hz or 1,
        "classes": [NORMAL, *(value for value in values if value != normal)],
        "training": {"table": {"label": label, "normal": normal, "codes": codes, "log": False}},
    }
    return Document(card, str(table.path)).parse(Card)


def logged(values: Floats) -> Floats:
    return np.sign(values) * np.log1p(np.abs(values))


def table_dataset(table: Table, card: Card, shuffled: bool = False, seed: int = 0, blocks: int = BLOCKS) -> Dataset:
    """Parts are blocks of neighbouring rows, or with `shuffled` single rows. An infinite value is taken as 0."""
    how: dict[str, Any] = card.training["table"]
    columns = []
    for name in map(table.find, card.channels):
        if name in table.texts:
            codes = {text: code for code, text in enumerate(how["codes"].get(name, ()))}
            columns.append(np.array([codes.get(text, np.nan) for text in table.texts[name]]))
        else:
            columns.append(np.where(np.abs(table.numbers[name]) > LARGEST_READING, 0, table.numbers[name]))
    values = np.stack(columns, axis=1, dtype=np.float64)
    texts = _label_texts(table, how["label"])
    numbers = {name: index for index, name in enumerate((how["normal"], *card.classes[1:]))}
    if strangers := set(texts) - numbers.keys():
        raise BadInput(f"{table.path}: {unknown('label', strangers.pop(), numbers)}")
    examples = Examples.from_windows(
        (logged(values) if how["log"] else values)[:, None], np.array([numbers[t] for t in texts])
    )
    rows = np.arange(len(table))
    count = len(table) if shuffled else min(blocks, len(table))
    parts = np.random.default_rng(seed).permutation(count)[rows * count // len(table)]
    return Dataset(card, examples, parts, rows, rows, "random row" if shuffled else "block of rows", held_out=0.2)


def without_duplicates(dataset: Dataset) -> Dataset:
    rows = np.c_[dataset.examples.windows()[:, 0], dataset.examples.labels]
    return dataset.subset(np.sort(np.unique(rows, axis=0, return_index=True)[1]))


def narrowed(card: Card, examples: Examples, columns: Any, log: bool) -> tuple[Card, Examples]:
    """Only some channels and, for a table, perhaps on a log scale."""
    names = [list(card.channels)[column] for column in columns]
    update: dict[str, Any] = {"channels": {name: card.channels[name] for name in names}}
    if table := card.training.get("table"):
        codes = {name: known for name, known in table["codes"].items() if name in names}
        update["training"] = card.training | {"table": table | {"codes": codes, "log": log}}
    series = examples.series[:, columns]
    return card.model_copy(update=update), replace(examples, series=logged(series) if log else series)
