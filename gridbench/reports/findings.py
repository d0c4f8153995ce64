"""What a study, an evaluation or a campaign found: tables, plots and verdicts, written as HTML, PNG and JSON."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from gridbench.reports.page import as_svg, styled, write_page
from gridbench.store.layout import REPORT, write_json
from gridbench.streams import finite

RESULT = "result.json"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(part) for part in value]
    value = value.item() if isinstance(value, np.generic) else value
    return finite(value) if isinstance(value, float) else value


class Findings:
    def __init__(self, title: str, about: str) -> None:
        self.title, self.about = title, about
        self.data: dict[str, Any] = {}  # the measured numbers, for programs
        self.claims: list[dict[str, Any]] = []
        self._parts: list[dict[str, Any]] = []

    def claim(self, claim: str, paper: str, ours: str, holds: Any) -> None:
        self.claims.append({"claim": claim, "paper": paper, "ours": ours, "holds": bool(holds)})

    def table(self, title: str, headings: Sequence[str], rows: Iterable[Sequence[Any]], note: str = "") -> None:
        self._parts.append({"title": title, "note": note, "headings": list(headings), "rows": _plain(list(rows))})

    @contextmanager
    def plot(
        self, title: str, across: int = 1, down: int = 1, note: str = "", height: float = 3.0, **sharing: Any
    ) -> Iterator[Any]:
        """Yields a flat list of axes. Those with labelled lines get a legend."""
        with styled():
            figure = Figure((10.5, height * down), layout="constrained")
            axes = figure.subplots(down, across, squeeze=False, **sharing).ravel()
            yield axes
            for one in axes:
                if one.get_legend_handles_labels()[0]:
                    one.legend(fontsize=8)
                for axis in (one.xaxis, one.yaxis):
                    if axis.get_scale() != "linear":  # its own labels are markup, which our style leaves as text
                        axis.set_major_formatter("{x:g}")
                        axis.set_minor_formatter(NullFormatter())
        self._parts.append({"title": title, "note": note, "figure": figure})

    def write(self, folder: Path) -> dict[str, Any]:
        """Returns the JSON result."""
        folder.mkdir(parents=True, exist_ok=True)
        with styled():
            for part in self._parts:
                if "figure" in part:
                    part["figure"].savefig(
                        folder / f"{re.sub(r'[^a-z0-9]+', '-', part['title'].lower()).strip('-')[:80]}.png", dpi=110
                    )
                    part["svg"] = as_svg(part["figure"])
        report = write_page(folder / REPORT, "findings.html", findings=self, parts=self._parts)
        tables = [part for part in self._parts if "rows" in part]
        result = _plain(
            {"title": self.title, "report": str(report), "claims": self.claims, "tables": tables} | self.data
        )
        write_json(folder / RESULT, result)
        return result
