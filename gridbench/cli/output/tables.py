"""Tables in the terminal."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from gridbench.scoring.summary import Shares

MORE_WITH_ALL = "--all lists them."
COLOURS = {"good": "green", "warn": "yellow", "bad": "bold red", "dim": ""}


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> Table:
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for position, heading in enumerate(headings):
        result.add_column(heading, justify="left" if position < text_columns else "right", overflow="fold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else Text(str(cell)) for cell in row))
    return result


def lead(scores: "Shares") -> Text:
    """The SOP, or what a detector of attacks caught."""
    from gridbench.reports.words import lead_of, percent

    name, value, tone = lead_of(scores)
    if value is None:
        return Text("-")
    return Text(f"{value:.3f}" if name == "SOP" else f"caught {percent(value)}", COLOURS[tone])
