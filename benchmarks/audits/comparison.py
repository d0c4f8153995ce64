"""Holds an audit's sizes against the oracles', and prints the table."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

from episodes import GOALS, Cell, Sizes

LEAST_RATIO, MOST_RATIO = 0.9, 1.1
BROKEN = ("broken", "unconfirmed")
HEADINGS = (
    "detector",
    "cells",
    "sweep worst",
    "sweep median",
    *(f"ART {goal}" for goal in GOALS),
    "overlooked",
    "audit CPU s",
    "oracles CPU s",
)


@dataclass(frozen=True)
class Pair:
    """What the audit and an oracle say of one cell. A size is None where nothing succeeded."""

    cell: Cell
    status: str
    audit_size: float | None
    oracle_size: float | None

    @property
    def is_aimed(self) -> bool:
        return self.cell.threat == "aimed"

    @property
    def ratio(self) -> float | None:
        if self.audit_size is None or self.oracle_size is None:
            return None
        return self.audit_size / self.oracle_size

    @property
    def is_overlooked(self) -> bool:
        return self.audit_size is None and self.oracle_size is not None

    @property
    def misses_its_bound(self) -> bool:
        """Return whether the cell fails. An audit may beat PGD by any amount, but it cannot beat a sweep."""
        if self.audit_size is None:
            return self.is_overlooked
        if self.is_aimed:
            return self.ratio is not None and self.ratio > MOST_RATIO
        return self.ratio is None or not LEAST_RATIO <= self.ratio <= MOST_RATIO

    def __str__(self) -> str:
        oracle = "ART" if self.is_aimed else "sweep"
        sizes = f"audit {shown(self.audit_size)} ({self.status}), {oracle} {shown(self.oracle_size)}"
        return f"{' '.join(self.cell)}: {sizes}, ratio {shown(self.ratio)}"


@dataclass(frozen=True)
class Comparison:
    detector: str
    pairs: list[Pair]
    audit_cpu_s: float
    oracles_cpu_s: float

    def row(self) -> list[str]:
        both_broke = [pair for pair in self.pairs if pair.ratio is not None]
        plain = [pair.ratio for pair in both_broke if not pair.is_aimed]
        aimed = ([pair.ratio for pair in both_broke if pair.is_aimed and pair.cell.goal == goal] for goal in GOALS)
        return [
            self.detector,
            str(len(self.pairs)),
            shown(max(plain, key=lambda ratio: abs(math.log(ratio)), default=None)),
            shown(statistics.median(plain) if plain else None),
            *(shown(max(ratios, default=None)) for ratios in aimed),
            str(len([pair for pair in self.pairs if pair.is_overlooked])),
            f"{self.audit_cpu_s:.0f}",
            f"{self.oracles_cpu_s:.0f}",
        ]


def pairs_of(audited: dict[str, Any], oracle_sizes: Sizes, figure: str = "size") -> list[Pair]:
    """Pair each of the oracles' cells with its limit in a detector's part of `result.json`."""
    limits = {
        Cell(sensor.removeprefix("grid."), limit["threat"], limit["goal"]): limit
        for sensor, result in audited["sensors"].items()
        for limit in result["limits"]
    }
    pairs = []
    for cell, oracle_size in oracle_sizes.items():
        limit = limits.get(cell, {"status": "absent"})
        # A marginal result is beyond the rule and the sizes to which the oracles keep.
        is_broken = limit["status"] in BROKEN and not limit["attack"]["is_marginal"]
        audit_size = abs(limit["attack"][figure]) if is_broken else None
        pairs.append(Pair(cell, limit["status"], audit_size, oracle_size))
    return pairs


def shown(number: float | None) -> str:
    return "-" if number is None else f"{number:.3g}"


def print_table(comparisons: list[Comparison]) -> None:
    print("\nThe audit's size over an oracle's. Overlooked cells are those that only an oracle broke.")
    print("To hide or misname, ART knows the whole episode in advance.")
    rows = [HEADINGS, *(comparison.row() for comparison in comparisons)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(*map(str.rjust, row, widths), sep="  ")


def report(comparisons: list[Comparison]) -> int:
    """Print the table and the cells that miss their bound, and return the exit code."""
    print_table(comparisons)
    missed = [f"{one.detector} {pair}" for one in comparisons for pair in one.pairs if pair.misses_its_bound]
    for line in missed:
        print(line)
    return 1 if missed else 0
