"""What a study, an evaluation or a campaign found: tables, plots and verdicts, written as HTML, PNG and JSON."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from gridbench.core.arrays import finite
from gridbench.reports.figures import as_svg, styled
from gridbench.reports.page import write_page
from gridbench.reports.tables import as_csv
from gridbench.store.layout import REPORT, write_json

RESULT = "result.json"

Tone = Literal["", "good", "bad", "warn", "dim"]


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(part) for part in value]
    value = value.item() if isinstance(value, np.generic) else value
    return finite(value) if isinstance(value, float) else value


@dataclass(frozen=True)
class Cell:
    """A cell of a table that has a colour or a link, or whose words are not its plain value."""

    text: str
    value: float | str | None = None  # for the CSV file, if not the text
    tone: Tone = ""
    link: str = ""
    title: str = ""


class DrillLink(NamedTuple):
    """The drill that shows what a sentence says."""

    link: str
    command: str


class Findings:
    def __init__(self, title: str, about: str) -> None:
        self.title, self.about = title, about
        self.data: dict[str, Any] = {}  # the measured numbers, for programs
        self.claims: list[dict[str, Any]] = []
        self.headlines: list[tuple[str, list[str]]] = []  # a subject, and sentences about it, that the page opens with
        self.evidence: dict[tuple[str, str], DrillLink] = {}  # by subject and sentence
        self.warnings: list[str] = []  # that come before all else
        self.passed: bool | None = None
        self.command = ""  # that repeats the work
        self._parts: list[dict[str, Any]] = []

    def claim(self, claim: str, paper: str, ours: str, holds: Any) -> None:
        self.claims.append({"claim": claim, "paper": paper, "ours": ours, "holds": bool(holds)})

    def table(
        self,
        title: str,
        headings: Sequence[str],
        rows: Iterable[Sequence[Any]],
        note: str = "",
        text_columns: int = 1,
        is_detail: bool = False,
        saved_only: int = 0,
    ) -> None:
        """A table of details is left out of the terminal and of the JSON, and is folded up on the page.

        The last `saved_only` columns are only in the CSV file, for what the page shows by other means.
        """
        cells = [[cell if isinstance(cell, Cell) else _plain(cell) for cell in row] for row in rows]
        part = {"title": title, "note": note, "headings": list(headings), "cells": cells}
        self._parts.append(
            part | {"text_columns": text_columns, "is_detail": is_detail, "shown": len(headings) - saved_only}
        )

    @contextmanager
    def plot(
        self,
        title: str,
        across: int = 1,
        down: int = 1,
        note: str = "",
        height: float = 3.0,
        is_lead: bool = False,
        **sharing: Any,
    ) -> Iterator[Any]:
        """Yields a flat list of axes. A lead follows the first headline.

        Axes with labelled lines get a legend, unless the figure has been given one for them all.
        """
        with styled():
            figure = Figure((10.5, height * down), layout="constrained")
            axes = figure.subplots(down, across, squeeze=False, **sharing).ravel()
            yield axes
            for one in axes:
                if one.get_legend_handles_labels()[0] and not figure.legends:
                    one.legend(fontsize=8)
                for axis in (one.xaxis, one.yaxis):
                    if axis.get_scale() != "linear":  # its own labels are markup, which our style leaves as text
                        axis.set_major_formatter("{x:g}")
                        axis.set_minor_formatter(NullFormatter())
        self._parts.append({"title": title, "note": note, "figure": figure, "is_lead": is_lead})

    def write(self, folder: Path) -> dict[str, Any]:
        """Returns the JSON result."""
        folder.mkdir(parents=True, exist_ok=True)
        names: set[str] = set()
        for part in self._parts:
            part["file"] = _new_name(part["title"], names)
            if "figure" in part:
                with styled():
                    part["figure"].savefig(folder / f"{part['file']}.png", dpi=110)
                    part["svg"] = as_svg(part["figure"])
                (folder / f"{part['file']}.svg").write_text(part["svg"], encoding="utf-8")
            else:
                plain = [[_value_of(cell) for cell in row] for row in part["cells"]]
                (folder / f"{part['file']}.csv").write_text(as_csv(part["headings"], plain), encoding="utf-8")
        report = write_page(folder / REPORT, "findings.html", findings=self, parts=self._parts)
        tables = [_as_json(part) for part in self._parts if "cells" in part and not part["is_detail"]]
        opening: dict[str, Any] = {
            "headlines": dict(self.headlines),
            "warnings": self.warnings,
            "command": self.command,
        }
        if self.evidence:
            opening["commands"] = [[*key, one.command] for key, one in self.evidence.items()]
        result = _plain(
            {"title": self.title, "report": str(report), "claims": self.claims, "tables": tables} | opening | self.data
        )
        write_json(folder / RESULT, result)
        return result


def _new_name(title: str, taken: set[str]) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:80] or "part"
    name = next(
        name for name in (stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 3))) if name not in taken
    )
    taken.add(name)
    return name


def _value_of(cell: Any) -> Any:
    if not isinstance(cell, Cell):
        return cell
    return cell.text if cell.value is None else cell.value


def _as_json(table: dict[str, Any]) -> dict[str, Any]:
    rows = [[cell.text if isinstance(cell, Cell) else cell for cell in row] for row in table["cells"]]
    return {key: table[key] for key in ("title", "note", "headings", "text_columns")} | {"rows": rows}
