"""How the bench itself is doing: rates, gaps, rejects and latency."""

from collections import Counter
from typing import Any

import numpy as np

from gridbench.clock import SECOND_NS
from gridbench.ingest.intake import Intake
from gridbench.ledger import Ledger
from gridbench.streams import Ints

LATENCY_BINS = 100_000  # of 0.1 ms


class Latency:
    """From a frame's arrival to its verdict."""

    def __init__(self) -> None:
        self._all = np.zeros(LATENCY_BINS, np.int64)
        self._recent: list[Ints] = []

    def add(self, waited_ns: Ints) -> None:
        self._recent.append(waited_ns)

    def take_recent(self) -> dict[str, float]:
        if not self._recent:
            return {}
        waited_ms = np.maximum(np.concatenate(self._recent), 0) / 1e6
        self._recent = []
        np.add.at(self._all, np.minimum(waited_ms * 10, LATENCY_BINS - 1).astype(np.int64), 1)
        median, high = np.percentile(waited_ms, [50, 99]).round(2).tolist()
        return {"latency_p50_ms": median, "latency_p99_ms": high}

    def summary(self) -> dict[str, float] | None:
        self.take_recent()
        if not (reached := np.cumsum(self._all))[-1]:
            return None
        shares = {"p50": 0.5, "p99": 0.99, "max": 1.0}
        return {name: (int(np.searchsorted(reached, share * reached[-1])) + 1) / 10 for name, share in shares.items()}


class SourceHealth:
    def __init__(self, sources: list[str], ledger: Ledger, intake: Intake | None, origin_ns: int) -> None:
        self._sources, self._ledger, self._intake = sources, ledger, intake
        self._origin_ns = self._last_ns = origin_ns
        self._last_received: Counter[str] = Counter()

    def read(self, now_ns: int) -> dict[str, dict[str, Any]]:
        """Each source's totals, and its rate since the last reading."""
        health: dict[str, dict[str, Any]] = {
            source: {"streams": 0, "silent": 0, "received": 0, "missed": 0, "rejected": Counter()}
            for source in self._sources
        }
        tracks = self._intake.tracks if self._intake else {}
        for name, account in self._ledger.streams.items():
            track = tracks.get(name)
            source = track.group.source if track else max((s for s in health if name.startswith(s)), key=len)
            entry = health[source]
            entry["streams"] += account.received > account.rejected.total()
            entry["silent"] += bool(track and track.silence_ns(now_ns))
            entry["received"] += account.received
            entry["missed"] += account.missed
            if account.rejected:
                entry["rejected"].update(account.rejected)
        seconds = max(now_ns - self._last_ns, 1) / SECOND_NS
        for source, entry in health.items():
            if not entry["streams"] and now_ns - self._origin_ns > 2 * SECOND_NS:
                entry["silent"] = 1
            entry["rate_hz"] = round((entry["received"] - self._last_received[source]) / seconds, 2)
            entry["link_failures"] = self._ledger.links.get(source, Counter()).total()
            entry["error"] = self._intake.link_errors.get(source) if self._intake else None
            self._last_received[source] = entry["received"]
        self._last_ns = now_ns
        return health
