"""Feeds InfluxDB from the journal. A stored cursor says how far it got, so an outage loses nothing."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from itertools import islice, product
from pathlib import Path

from gridbench.core.blocks import Block
from gridbench.core.errors import BadInput, GridbenchError
from gridbench.core.progress import track
from gridbench.core.streams import Group
from gridbench.store import layout, points
from gridbench.store.destination import Destination
from gridbench.store.health import Forwarded
from gridbench.store.health_points import HealthPoints
from gridbench.store.influx import Influx, TableFull
from gridbench.store.reader import Progress, Record, StoredRun, runs_beside
from gridbench.store.sample_points import MEASUREMENTS, SamplePoints, times_to_describe
from gridbench.store.stamps import ClockSteps

BATCH_LINES, TURN_BATCHES = 5000, 4
IDLE_S, RETRY_S = 0.25, 2.0

log = logging.getLogger(__name__)


class Forwarder:
    """Sending a record twice is harmless: each point has its own series and time, and overwrites itself."""

    def __init__(self, folder: Path, destination: Destination, again: bool = False) -> None:
        self._run = StoredRun(folder, past_damage=True)
        self._destination = destination
        self._influx = Influx(destination)
        self.cursor, self.refused = Progress() if again else self._run.progress(destination.key)
        self._saved = self.cursor
        self._health = HealthPoints(self._run.manifest)
        self._samples = SamplePoints(self._run.manifest)
        self._described_ns: dict[Group, int] = {}  # the stamp with which each group's channels were last sent
        self.sent = 0
        self.backlog = 0
        self.error: str | None = None
        self._stopping = threading.Event()
        self._is_given_up = False

    @property
    def damage(self) -> list[str]:
        return self._run.damage

    def sync(self) -> None:
        """Send all that is waiting, showing progress. Raises ServiceFailed if the server cannot take it."""
        for _ in track(self._batches(), "Sending to InfluxDB", self._run.rows_after(self.cursor) // BATCH_LINES + 1):
            pass

    def start(self, with_earlier_runs: bool = False) -> None:
        self._thread = threading.Thread(target=self._follow, args=(with_earlier_runs,), name="forwarder", daemon=True)
        self._thread.start()

    def finish(self, out_of_time: Callable[[], bool]) -> None:
        """Stop following, and make one last try at what is left."""
        self._stopping.set()
        last_try = threading.Thread(target=self._try_once_more, name="forwarder", daemon=True)
        last_try.start()
        while last_try.is_alive() and not out_of_time():
            last_try.join(IDLE_S / 5)
        self._is_given_up = True

    def _try_once_more(self) -> None:
        self._thread.join()
        try:
            self.sync()
            self.error = None
        except (GridbenchError, OSError) as error:
            self.error = str(error)

    def summary(self) -> Forwarded:
        refusal = self._influx.last_refusal[:300] if self.refused else None
        return Forwarded(
            url=self._destination.url,
            database=self._destination.database,
            sent=self.sent,
            refused=self.refused,
            backlog=self._run.rows_after(self.cursor),
            error=self.error or refusal or None,
        )

    def _follow(self, with_earlier_runs: bool) -> None:
        """This run comes first. Whenever it is up to date, an earlier one gets a turn."""
        earlier = self._left_unsent() if with_earlier_runs else []
        while not self._stopping.wait(self._pause_s(has_more=bool(earlier))):
            try:
                left = sum(forwarder.backlog for forwarder in earlier)
                self.backlog = left + self._run.rows_after(self.cursor)
                for _ in self._batches():
                    self.error = None
                    self.backlog = left + self._run.rows_after(self.cursor)
                    if self._stopping.is_set():
                        return
                if earlier and not earlier[0]._catch_up():
                    earlier.pop(0)
            except (GridbenchError, OSError) as error:
                log.debug("Forwarding failed: %s", error)
                self.error = str(error)

    def _pause_s(self, has_more: bool) -> float:
        if self.error:
            return RETRY_S
        return 0 if has_more else IDLE_S

    def _left_unsent(self) -> list["Forwarder"]:
        found = []
        for run in runs_beside(self._run):
            if run.manifest.forwarded_to == self._destination.key:
                with contextlib.suppress(BadInput):
                    if backlog := run.rows_after(run.progress(self._destination.key).cursor):
                        found.append(Forwarder(run.folder, self._destination))
                        found[-1].backlog = backlog
        return found

    def _catch_up(self) -> int:
        """Send a few batches. Returns the rows that are left."""
        try:
            for _ in islice(self._batches(), TURN_BATCHES):
                pass
            self.backlog = self._run.rows_after(self.cursor)
        except BadInput:  # a damaged run must not hold up the others; `sync` names the damage
            return 0
        return self.backlog

    def _batches(self) -> Iterator[None]:
        records: list[Record] = []
        rows = 0
        for record in self._run.records(self.cursor):
            if self._is_given_up:
                return
            records.append(record)
            rows += record.rows
            if rows >= BATCH_LINES:
                self._send(records)
                records, rows = [], 0
                yield
        if records:
            self._send(records)
            yield

    def _send(self, records: list[Record]) -> None:
        manifest, steps = self._run.manifest, self._run.clock_steps()  # which are written before the records after them
        blocks = [record.content for record in records if record.kind == "samples"]
        due = dict.fromkeys((block.group, time_ns) for block in blocks for time_ns in times_to_describe(block, steps))
        others = [line for record in records for line in points.lines(record, manifest, steps)]
        others += [line for record in records for line in self._health.lines(record, steps)]
        for group, time_ns in due:
            if self._described_ns.get(group) != time_ns:
                others += self._samples.channel_lines(group, time_ns)
        try:
            sent, refused = self._write([*self._sample_lines(blocks, steps), *others])
        except TableFull:
            self._make_room(blocks, steps)
            sent, refused = self._write([*self._sample_lines(blocks, steps), *others])
        self._described_ns.update(due.keys())
        self.sent = self.sent + sent
        self.refused = self.refused + refused
        cursor = records[-1].cursor
        self.cursor = cursor
        if any(self._saved[0] <= number <= cursor[0] for number in self._run.damaged_segments):
            return  # so that what is restored later is still sent
        self._saved = cursor
        with contextlib.suppress(OSError):  # without its cursor, a run is only sent again
            entry = {self._destination.key: {"cursor": cursor, "refused": self.refused}}
            layout.write_json(self._run.folder / layout.FORWARDED, self._run.forwarded() | entry)

    def _sample_lines(self, blocks: list[Block], steps: ClockSteps) -> list[str]:
        return [line for name in MEASUREMENTS for block in blocks for line in self._samples.lines(name, block, steps)]

    def _write(self, lines: list[str]) -> tuple[int, int]:
        """Returns how many lines were stored, and how many refused."""
        size = 2 * BATCH_LINES
        refused = sum(self._influx.write(lines[start : start + size]) for start in range(0, len(lines), size))
        return len(lines) - refused, refused

    def _make_room(self, blocks: list[Block], steps: ClockSteps) -> None:
        """Find the groups whose channels do not fit. Only the server knows what other benches have filled it with."""
        for measurement, group in product(MEASUREMENTS, dict.fromkeys(block.group for block in blocks)):
            own = (block for block in blocks if block.group is group)
            try:
                self._write([line for block in own for line in self._samples.lines(measurement, block, steps)])
            except TableFull:
                self._samples.move_to_own_tables(measurement, group)
