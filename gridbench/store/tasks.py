"""What goes on beside a run's journal: forwarding to InfluxDB, and deleting what the bench may not keep."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ByteSize

from gridbench.core.errors import BadInput
from gridbench.store.destination import Destination
from gridbench.store.health import Backlog, Discarded, Forwarded
from gridbench.store.retention import Retention
from gridbench.store.trimmer import Trimmer

if TYPE_CHECKING:
    from gridbench.store.forwarder import Forwarder

TRIM_EVERY_S = 0.5

log = logging.getLogger(__name__)


class StorageTasks:
    def __init__(
        self,
        folder: Path,
        influxdb: Destination | None,
        retention: Retention | None,
        live: bool,
    ) -> None:
        self._forwarder: Forwarder | None = None
        if influxdb:
            from gridbench.store import forwarder  # a slow import that a bench without InfluxDB never needs

            self._forwarder = forwarder.Forwarder(folder, influxdb)
            self._forwarder.start(with_earlier_runs=live)
        self._trimmer = Trimmer(folder, retention) if retention and live else None
        self.error: str | None = None  # of retention
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._trim, name="retention", daemon=True)
        self._thread.start()

    def discarded(self) -> Discarded | None:
        return self._trimmer.discarded if self._trimmer else None

    @property
    def excess_bytes(self) -> int:
        return self._trimmer.excess_bytes if self._trimmer else 0

    def over_quota(self) -> list[str]:
        """Say that what retention must keep is more than the quota, if it is."""
        if not (excess_bytes := self.excess_bytes):
            return []
        return [
            f"The journals are {ByteSize(excess_bytes).human_readable(decimal=True)} over their quota, since retention "
            "keeps alarms, pins and runs named with --out. Raise the quota, or see `gridbench runs` and `pin --off`."
        ]

    def backlog(self) -> Backlog | None:
        return Backlog(backlog=self._forwarder.backlog, error=self._forwarder.error) if self._forwarder else None

    def finish(self, out_of_time: Callable[[], bool]) -> Forwarded | None:
        self._stopping.set()
        self._thread.join(timeout=1)
        if self._forwarder is None:
            return None
        self._forwarder.finish(out_of_time)
        return self._forwarder.summary()

    def _trim(self) -> None:
        while self._trimmer and not self._stopping.wait(TRIM_EVERY_S):
            was_within_quota = not self.excess_bytes
            try:
                self._trimmer.trim(self._stopping.is_set)
                self.error = None
            except (BadInput, OSError) as error:  # such as no free file descriptor, which may pass
                self.error = f"Retention cannot delete old data now: {error}"
            for text in self.over_quota() if was_within_quota else ():
                log.warning("%s", text)
