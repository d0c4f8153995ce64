"""The whole of a run in bounded memory, for the page to keep once the bench has gone."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from gridbench.core.arrays import Floats, Ints
from gridbench.core.blocks import Block
from gridbench.core.clock import SECOND_NS
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.streams import LARGEST_READING, Group
from gridbench.dashboards.console.recent import attacked_values

FEWEST_BINS, MOST_BINS = 32, 1024
MOST_VALUES = 1_200_000  # of one group, unless its fewest bins take more
SCORES_BIN_S = 0.25


class BinnedMaxima:
    """The highest values in each bin of time, for each of some rows. The bins double in width as the run goes on."""

    def __init__(self, bin_s: float, columns: int) -> None:
        self._bin_s = bin_s
        self._maxima = np.zeros((0, 0, columns), np.float32)  # rows by bins by columns; NaN where nothing came

    def add(self, at_s: Floats, rows: Ints, values: Floats) -> None:
        """`values` has the columns for each of the times."""
        row_count = max(len(self._maxima), int(rows.max()) + 1)
        most_bins = np.clip(MOST_VALUES // (row_count * values.shape[1]), FEWEST_BINS, MOST_BINS)
        while at_s.max() / self._bin_s >= most_bins:
            self._merge_pairs()
        bins = (np.maximum(at_s, 0) / self._bin_s).astype(int)
        self._grow_to(row_count, int(bins.max()) + 1)
        cells = rows * self._maxima.shape[1] + bins
        order = np.argsort(cells, kind="stable")
        _, firsts = np.unique(cells[order], return_index=True)
        places = rows[order[firsts]], bins[order[firsts]]
        self._maxima[places] = np.fmax(self._maxima[places], np.fmax.reduceat(values[order], firsts))

    def as_json(self) -> dict[str, Any]:
        packed = base64.b64encode(self._maxima.astype("<f4").tobytes()).decode()
        return {"bin_s": self._bin_s, "shape": self._maxima.shape, "maxima": packed}

    def _grow_to(self, rows: int, bins: int) -> None:
        more_rows, more_bins = np.maximum(np.subtract((rows, bins), self._maxima.shape[:2]), 0)
        if more_rows or more_bins:
            self._maxima = np.pad(self._maxima, [(0, more_rows), (0, more_bins), (0, 0)], constant_values=np.nan)

    def _merge_pairs(self) -> None:
        rows, bins, _ = self._maxima.shape
        self._grow_to(rows, bins + bins % 2)
        self._maxima = np.fmax(self._maxima[:, ::2], self._maxima[:, 1::2])
        self._bin_s *= 2


class WholeRun:
    """A lowest value is kept as the highest of its negative. `whole_run.js` reads the columns in the same order."""

    def __init__(self, origin_ns: int) -> None:
        self._origin_ns = origin_ns
        self._samples: dict[Group, BinnedMaxima] = {}
        self._scores = BinnedMaxima(SCORES_BIN_S, columns=4)

    def add_samples(self, block: Block) -> None:
        clean, seen = block.clean, attacked_values(block)
        seen[~block.touched] = np.nan
        in_event = (block.truth != NORMAL) & (block.truth != ABSENT)
        values = np.column_stack([-clean, clean, -seen, seen, block.touched, in_event])
        if block.group not in self._samples:
            self._samples[block.group] = BinnedMaxima(block.group.arrival_period_ns / SECOND_NS, values.shape[1])
        at_s = (block.time_ns - self._origin_ns) / SECOND_NS
        self._samples[block.group].add(at_s, block.stream, values.clip(-LARGEST_READING, LARGEST_READING))

    def add_scores(self, at_s: float, figures: Mapping[str, tuple[float | None, ...]], is_attacked: bool) -> None:
        """Each bin keeps each detector's worst figures."""
        if figures:
            lead, wrong, wrong_clean = np.array(list(figures.values()), float).T
            values = np.column_stack([-lead, wrong, wrong_clean, np.full(len(lead), is_attacked)])
            self._scores.add(np.full(len(lead), at_s), np.arange(len(lead)), values)

    def as_json(self) -> dict[str, Any]:
        samples = [{"streams": group.streams, **bins.as_json()} for group, bins in self._samples.items()]
        return {"samples": samples, "scores": self._scores.as_json()}
