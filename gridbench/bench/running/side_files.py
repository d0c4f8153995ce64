"""Companions of a live run that work through its folder: the operator's marks, and raw bytes."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any
from urllib.parse import quote

from gridbench.bench.running import marks
from gridbench.bench.running.run import Run
from gridbench.ingest.inbox import Inbox, Mark, Reading, Rejected
from gridbench.settings import Document, Duration, Name, Settings
from gridbench.streams import Note

LOOK_EVERY_S = 0.05
MAX_RAW_BYTES = 2**30


class MarkSettings(Settings):
    label: Name
    source: str | None = None
    for_s: Duration | None = None


@contextmanager
def taking_marks(run: Run, inbox: Inbox) -> Iterator[None]:
    def apply(data: Any) -> None:
        mark = Document(data, "mark").parse(MarkSettings)
        if mark.source is not None:
            run.plan.stage.check_source_or_stream(mark.source)
        inbox.put(Mark(mark.source, mark.label, mark.for_s))

    def look() -> None:
        while not done.wait(LOOK_EVERY_S):
            with suppress(OSError):  # a full disk is the journal's to report
                marks.take_marks(run.journal.folder, apply)

    done = threading.Event()
    thread = threading.Thread(target=look, name="marks", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        shutil.rmtree(run.journal.folder / marks.MAILBOX, ignore_errors=True)


def keep_raw(run: Run, source: str, services: ExitStack) -> None:
    """Write all of a source's bytes as they came, so that a first real device can settle what its format is."""
    (folder := run.journal.folder / "raw").mkdir(exist_ok=True)
    file: IO[bytes] = services.enter_context((folder / f"{quote(source, safe='')}.bin").open("wb", buffering=0))
    room = MAX_RAW_BYTES

    def write(item: Reading | Rejected, _time_ns: int | None) -> None:
        nonlocal room
        data = item.raw or b""
        if isinstance(data, tuple):  # part of an MQTT message; each message gets a line
            _topic, part, is_last = data
            data = part + b"\n" if is_last else part
        if room > 0:
            try:
                room -= file.write(data)
            except OSError:
                room = 0
            if room <= 0:
                run.note(Note(run.clock.now_ns(), "failure", source, "no room for more raw bytes"))

    assert run.intake is not None
    run.intake.taps.setdefault(source, []).append(write)
