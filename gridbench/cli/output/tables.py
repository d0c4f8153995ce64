"""Tables in the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> Table:
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for position, heading in enumerate(headings):
        result.add_column(heading, justify="left" if position < text_columns else "right", overflow="fold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else Text(str(cell)) for cell in row))
    return result


def sop(value: float | None) -> Text:
    if value is None:
        return Text("-")
    colour = next(colour for least, colour in ((0.95, "green"), (0.8, "yellow"), (0, "bold red")) if value >= least)
    return Text(f"{value:.3f}", colour)
