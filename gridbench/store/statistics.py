"""What a run's samples hold, gathered in one pass."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from gridbench.core.arrays import Floats, finite, share
from gridbench.core.progress import track
from gridbench.core.streams import Group
from gridbench.store.reader import StoredRun


def channel_statistics(run: StoredRun) -> dict[str, Any]:
    """The rows, and each channel's extremes over all the streams of its source."""
    totals: dict[Group, Floats] = {}
    rows = 0
    for record in track(run.records(kind="samples"), "Reading"):
        clean, rows = record.content.clean, rows + record.rows
        low, high, total, present, count = totals.setdefault(
            record.content.group, np.array([[np.nan], [np.nan], [0], [0], [0]]).repeat(clean.shape[1], axis=1)
        )
        np.fmin(low, np.fmin.reduce(clean), out=low)
        np.fmax(high, np.fmax.reduce(clean), out=high)
        total += np.nansum(clean, axis=0)
        present += (~np.isnan(clean)).sum(axis=0)
        count += len(clean)
    parts = defaultdict(list)  # a source of PMUs has several groups, with channels of the same names
    for group, columns in totals.items():
        for channel, column in zip(group.channels, columns.T, strict=True):
            parts[f"{group.source}.{channel.name}"].append((channel.unit, column))
    rates_hz = {group.rate_hz for group in totals}
    channels = dict(chain.from_iterable(_by_unit(name, own) for name, own in parts.items()))
    return {"rows": rows, "rate_hz": rates_hz.pop() if len(rates_hz) == 1 else None, "channels": channels}


def _by_unit(name: str, parts: list[tuple[str, Floats]]) -> Iterator[tuple[str, dict[str, Any]]]:
    units = dict.fromkeys(unit for unit, _ in parts)
    for unit in units:
        low, high, total, present, count = np.array([column for own, column in parts if own == unit]).T
        figures = {
            "min": finite(np.fmin.reduce(low)),
            "mean": share(total.sum(), present.sum()),
            "max": finite(np.fmax.reduce(high)),
            "missing": int(count.sum() - present.sum()),
            "unit": unit or None,
        }
        yield (name if len(units) == 1 else f"{name} ({unit})"), figures
