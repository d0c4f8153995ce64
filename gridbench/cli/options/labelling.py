"""The options that say what labelled data to use, and how a table is labelled."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gridbench.cli.options.common import seconds_parser
from gridbench.cli.options.groups import option_group
from gridbench.core.errors import BadInput

if TYPE_CHECKING:
    from gridbench.models.data.dataset import Dataset
    from gridbench.store.stretch import BenchStretch


@dataclass
class Labelling:
    source: str | None = None
    channel: list[str] | None = None
    window: float | None = None
    label: str | None = None
    normal: str | None = None
    drop: list[str] | None = None
    shuffle: bool | None = None

    def dataset(
        self, data: list[str], reading: Any, name: str, seed: int, stretches: "Sequence[BenchStretch]" = ()
    ) -> "Dataset":
        """For a new detector: runs, recordings, a table with --label, or `paper`.

        With `stretches`, `data` only names them. Each of their runs stays apart, as if it had been given by itself.
        """
        import numpy as np

        from gridbench.ingest.files.table_reader import read_table
        from gridbench.models.data.recorded import as_dataset, new_card
        from gridbench.models.data.table_rows import table_card, table_dataset
        from gridbench.recipes import paper
        from gridbench.store.recordings import read_labelled

        if data == ["paper"]:
            return paper.paper_data(np.random.default_rng(seed), 2 * paper.EXAMPLES).dataset()
        if self.label:
            if len(data) > 1:
                raise BadInput("--label takes one table")
            table = read_table(Path(data[0]), reading)
            card = table_card(table, self.label, self.drop or (), self.normal)
            return table_dataset(table, card, bool(self.shuffle), seed)
        runs = [run for stretch in stretches for run in stretch.each_run()]
        parts = read_labelled(runs or [Path(path) for path in data], self.source, reading, self.channel or ())
        card = new_card(parts, name, self.channel or (), self.window or 2.0)
        origin = {"about": "Trained on a lab's own labels.", "training": {"data": data}}
        return as_dataset(parts, card.model_copy(update=origin))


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
