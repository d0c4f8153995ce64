"""What a run's samples hold, gathered in one pass."""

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
    channels = {
        f"{group.source}.{channel.name}": {
            "min": finite(low),
            "mean": share(total, present),
            "max": finite(high),
            "missing": int(count - present),
            "unit": channel.unit or None,
        }
        for group, columns in totals.items()
        for channel, (low, high, total, present, count) in zip(group.channels, columns.T, strict=True)
    }
    rates_hz = {group.rate_hz for group in totals}
    return {"rows": rows, "rate_hz": rates_hz.pop() if len(rates_hz) == 1 else None, "channels": channels}
