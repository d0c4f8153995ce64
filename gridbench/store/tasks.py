"""What goes on beside a run's journal: forwarding to InfluxDB, and deleting what the bench may not keep."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gridbench.store.destination import Destination
from gridbench.store.retention import Keeper, Retention

if TYPE_CHECKING:
    from gridbench.store.forwarder import Forwarder

TRIM_EVERY_S = 0.5


class Upkeep:
    def __init__(
        self,
        folder: Path,
        influxdb: Destination | None,
        retention: Retention | None,
        live: bool,
        now_ns: Callable[[], int],
    ) -> None:
        self._forwarder: Forwarder | None = None
        if influxdb:
            from gridbench.store import forwarder  # a slow import that a bench without InfluxDB never needs

            self._forwarder = forwarder.Forwarder(folder, influxdb)
            self._forwarder.start(with_earlier_runs=live)
        self._keeper = Keeper(folder, retention, now_ns) if retention and live else None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._trim, name="retention", daemon=True)
        self._thread.start()

    def health(self) -> dict[str, int]:
        discarded = self._keeper.discarded if self._keeper else {"rows": 0, "unsent_rows": 0}
        backlog = self._forwarder.backlog if self._forwarder else 0
        return {"backlog": backlog, "discarded": discarded["rows"], "discarded_unsent": discarded["unsent_rows"]}

    def influxdb(self) -> dict[str, Any] | None:
        return {"backlog": self._forwarder.backlog, "error": self._forwarder.error} if self._forwarder else None

    def finish(self) -> dict[str, Any]:
        """Returns its part of the run's summary."""
        self._stopping.set()
        self._thread.join()
        summary: dict[str, Any] = {"discarded": dict(self._keeper.discarded)} if self._keeper else {}
        if self._forwarder:
            self._forwarder.finish()
            summary["influxdb"] = self._forwarder.summary()
        return summary

    def _trim(self) -> None:
        while self._keeper and not self._stopping.wait(TRIM_EVERY_S):
            self._keeper.trim()
