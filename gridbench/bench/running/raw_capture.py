"""All of a source's bytes as they came, so that a first real device can settle what its format is."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from gridbench.core.clock import Clock
from gridbench.core.notes import Note
from gridbench.ingest.inbox import Reading, Rejected
from gridbench.links.link import Link

MAX_RAW_BYTES = 2**30


class RawCapture:
    def __init__(self, run_folder: Path, link: Link, clock: Clock, note: Callable[[Note], None]) -> None:
        self._link, self._clock, self._note = link, clock, note
        path = run_folder / "raw" / f"{quote(link.source.name, safe='')}.bin"
        path.parent.mkdir(exist_ok=True)
        self._file = path.open("wb", buffering=0)
        self._room_bytes = MAX_RAW_BYTES

    def write(self, item: Reading | Rejected, _time_ns: int | None) -> None:
        if self._room_bytes <= 0:
            return
        try:
            self._room_bytes -= self._file.write(self._link.raw_bytes(item))
        except OSError:
            self._room_bytes = 0
        if self._room_bytes <= 0:
            self._note(Note(self._clock.now_ns(), "failure", self._link.source.name, "no room for more raw bytes"))

    def close(self) -> None:
        self._file.close()
