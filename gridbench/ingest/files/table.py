"""A table that has been read, whatever file held it."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.core.arrays import Floats, Ints, Labels, distinct, finite
from gridbench.core.clock import SECOND_NS, iso
from gridbench.core.errors import BadInput, unknown
from gridbench.core.streams import LARGEST_READING
from gridbench.ingest.files import phases

EARLIEST_DATE_NS = 10**8 * SECOND_NS  # smaller times count from the start of the recording
UNIT_IN_NAME = re.compile(r"(.*?)\s*(?:[(\[]([^()\[\]]*)[)\]]|_(m?hz|rad|deg|ms|us|ns|s))", re.IGNORECASE)


@dataclass
class Table:
    path: Path
    lines: Ints  # each row's line in the file
    numbers: dict[str, Floats] = field(default_factory=dict)
    texts: dict[str, Labels] = field(default_factory=dict)
    moments: dict[str, Any] = field(default_factory=dict)  # the columns that a typed file says are times
    units: dict[str, str] = field(default_factory=dict)
    zones: dict[str, str] = field(default_factory=dict)  # the time zones that the row of units gives
    time_ns: Ints | None = None
    rate_hz: float | None = None
    read_as: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # what was assumed, which every user of it must be told
    text_channels: dict[str, str] = field(default_factory=dict)  # of a long table, and the column that has each
    channel_units: dict[str, str] = field(default_factory=dict)  # of a long table whose values carry them
    is_sparse: bool = False  # a row holds only some of its sensors
    holds_waveforms: bool = False
    is_of_pmus: bool = False
    has_times_of_day: bool = False  # and no dates

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, row: int, cause: str) -> BadInput:
        return BadInput(f"{self.path}, line {self.lines[row]}: {cause}")

    def names_for(self, titles: list[str]) -> list[str]:
        """Give each column a name of its own, and remark on the titles that are used more than once."""
        titles = phases.without_brackets(titles)
        names = distinct_names(titles)
        renamed = [name for name, title in zip(names, titles, strict=True) if title.split() not in ([], name.split())]
        if renamed:
            self.doubts.append(f"Columns with the name of an earlier one are numbered, such as {renamed[0]!r}.")
        return names

    def find(self, wanted: str) -> str:
        """A column's name, whatever its letter case."""
        names = [*self.numbers, *self.texts, *self.moments]
        for name in [name for name in names if name == wanted] + names:
            if wanted.casefold() in (name.casefold(), bare(name)):
                return name
        raise BadInput(f"{self.path}: {unknown('column', wanted, names)}")

    def stated_unit(self, name: str) -> str | None:
        """A column's unit, even one that gridbench does not know."""
        match = UNIT_IN_NAME.fullmatch(name)
        return self.units.get(name) or (match and match[2]) or None

    def distinct(self, name: str) -> tuple[list[str], Ints]:
        """A column's different cells, as text also where they are numbers, and for each row its place among them."""
        if name in self.moments:
            raise BadInput(f"{self.path}: the column {name!r} holds times")
        if name in self.texts:
            return distinct(self.texts[name].tolist())
        values, first_rows, places = np.unique(self.numbers[name], return_index=True, return_inverse=True)
        order = first_rows.argsort()
        return [f"{value:.15g}" for value in values[order]], order.argsort()[places]

    def take(self, rows: Any) -> "Table":
        return replace(
            self,
            lines=self.lines[rows],
            numbers={name: values[rows] for name, values in self.numbers.items()},
            texts={name: cells[rows] for name, cells in self.texts.items()},
            moments={name: moments[rows] for name, moments in self.moments.items()},
            time_ns=None if self.time_ns is None else self.time_ns[rows],
        )

    def sort_by_time(self) -> None:
        if self.time_ns is not None and (np.diff(self.time_ns) < 0).any():
            order = np.argsort(self.time_ns, kind="stable")
            self.time_ns, self.lines = self.time_ns[order], self.lines[order]
            self.numbers = {name: values[order] for name, values in self.numbers.items()}
            self.texts = {name: cells[order] for name, cells in self.texts.items()}
            self.moments = {name: moments[order] for name, moments in self.moments.items()}
            self.read_as.append("rows sorted by time")

    def summary(self) -> dict[str, Any]:
        channels = {name: describe(values) | {"unit": self.stated_unit(name)} for name, values in self.numbers.items()}
        texts = {name: dict(Counter(values).most_common(12)) for name, values in self.texts.items()}
        duration_s = None if self.time_ns is None else float(self.time_ns[-1] - self.time_ns[0]) / 1e9
        about = {"rows": len(self), "rate_hz": self.rate_hz, "duration_s": duration_s}
        ends = [None, None] if self.time_ns is None else map(_in_words, self.time_ns[[0, -1]].tolist())
        return about | {
            **dict(zip(("first_time", "last_time"), ends, strict=True)),
            "channels": channels,
            "text_columns": texts,
            "read_as": self.read_as,
            "waveforms": self.holds_waveforms,
        }


def _in_words(time_ns: int) -> str:
    return iso(time_ns) if time_ns > EARLIEST_DATE_NS else f"{time_ns / SECOND_NS:.10g} s"


def describe(values: Floats) -> dict[str, Any]:
    present = values[np.abs(values) <= LARGEST_READING]
    low, mean, high = (present.min(), present.mean(), present.max()) if len(present) else (np.nan,) * 3
    return {"min": finite(low), "mean": finite(mean), "max": finite(high), "missing": len(values) - len(present)}


def bare(name: str) -> str:
    """A column's name without its unit or letter case."""
    match = UNIT_IN_NAME.fullmatch(name)
    return (match[1] if match else name).casefold()


def distinct_names(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, title in enumerate(header, start=1):
        name = base = " ".join(title.split()) or f"column{position}"
        while name in names:
            repeats[base] += 1
            in_name = UNIT_IN_NAME.fullmatch(base)
            end = in_name.end(1) if in_name else len(base)  # the unit must stay at the end
            name = f"{base[:end]}.{repeats[base]}{base[end:]}"
        names[name] = None
    return list(names)
