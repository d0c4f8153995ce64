"""The options that say what labelled data to use, and how a table is labelled."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gridbench.cli.app import option_group, seconds_parser
from gridbench.errors import BadInput

if TYPE_CHECKING:
    from gridbench.models.data.dataset import Dataset


@dataclass
class Labelling:
    source: str | None = None
    channel: list[str] | None = None
    window: float | None = None
    label: str | None = None
    normal: str | None = None
    drop: list[str] | None = None
    shuffle: bool | None = None

    def dataset(self, data: list[str], reading: Any, name: str, seed: int) -> "Dataset":
        """For a new detector: runs, recordings, a table with --label, or `paper`."""
        import numpy as np

        from gridbench.evaluation import data as datasets
        from gridbench.ingest.files.table_reader import read_table
        from gridbench.models.data import table_rows as tabular
        from gridbench.recipes import paper

        if data == ["paper"]:
            return paper.paper_data(np.random.default_rng(seed), 2 * paper.EXAMPLES).dataset()
        if self.label:
            if len(data) > 1:
                raise BadInput("--label takes one table")
            table = read_table(Path(data[0]), reading)
            card = tabular.table_card(table, self.label, self.drop or (), self.normal)
            return tabular.table_dataset(table, card, bool(self.shuffle), seed)
        series = datasets.read_series([Path(path) for path in data], self.source, reading)
        card = datasets.new_card(series, name, self.channel or (), self.window or 2.0)
        return datasets.as_dataset(
            series, card.model_copy(update={"about": "Trained on a lab's own labels.", "training": {"data": data}})
        )


takes_labels = option_group(
    "labelling",
    "Labelled data",
    Labelling,
    source=(str, "--source", "The source to learn, if several have labels."),
    channel=(list[str], "--channel", "A channel to read; all but angles by default. May be repeated."),
    window=(
        float,
        "--window",
        "How much of the past it sees; 2 s by default.",
        {"parser": seconds_parser, "metavar": "S"},
    ),
    label=(str, "--label", "Take the file as a table of separate rows, labelled by this column."),
    normal=(str, "--normal", "The table's label that means normal."),
    drop=(list[str], "--drop", "A column of the table to leave out. May be repeated."),
    shuffle=(bool, "--shuffle", "Split the table's rows at random, not in blocks. Neighbours then leak."),
)
