"""How `gridbench mark` reaches a live run: a file in its folder, which the run takes and answers."""

import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gridbench.bench.files.equipment import Equipment
from gridbench.errors import BadInput, ServiceFailed
from gridbench.ingest.inbox import Inbox, Mark
from gridbench.settings import Document, Duration, Name, Settings
from gridbench.store import layout

MAILBOX = "marks"  # exists only while the run is live
ANSWER_WITHIN_S = 3.0
FRESH_S = 5.0
LOOK_EVERY_S = 0.05


def is_live(folder: Path) -> bool:
    """A killed run leaves its mailbox behind, but stops touching it."""
    try:
        return time.time() - (folder / MAILBOX).stat().st_mtime < FRESH_S
    except OSError:
        return False


def find_live_run(near: Path) -> Path:
    live = [box.parent for depth in ("*", "*/*") for box in near.glob(f"{depth}/{MAILBOX}") if is_live(box.parent)]
    if len(live) != 1:
        found = f"these runs are all live: {', '.join(map(str, live))}" if live else "no run is live in this folder"
        raise BadInput(f"{found}; name one with --run")
    return live[0]


def send_mark(folder: Path, mark: dict[str, Any]) -> None:
    if not is_live(folder):
        raise BadInput(f"{folder}: this is not a live run")
    request = folder / MAILBOX / f"{time.time_ns()}-{os.getpid()}.mark"
    answer = request.with_suffix(".answer")
    deadline_s = time.monotonic() + ANSWER_WITHIN_S
    layout.write_json(request, mark)
    while not answer.exists():
        if time.monotonic() > deadline_s:
            request.unlink(missing_ok=True)
            raise ServiceFailed(f"{folder}: the run did not take the mark")
        time.sleep(0.01)
    refusal = json.loads(answer.read_bytes())
    answer.unlink()
    if refusal:
        raise BadInput(refusal)


def take_marks(folder: Path, apply: Callable[[Any], None]) -> None:
    mailbox = folder / MAILBOX
    mailbox.mkdir(exist_ok=True)
    mailbox.touch()
    for request in sorted(mailbox.glob("[!.]*.mark")):
        try:
            apply(json.loads(request.read_bytes()))
            refusal = ""
        except (BadInput, ValueError, OSError) as error:
            refusal = str(error)
        request.unlink(missing_ok=True)
        layout.write_json(request.with_suffix(".answer"), refusal)


class MarkSettings(Settings):
    label: Name
    source: str | None = None
    for_s: Duration | None = None


@contextmanager
def taking_marks(folder: Path, equipment: Equipment, inbox: Inbox) -> Iterator[None]:
    def apply(data: Any) -> None:
        mark = Document(data, "mark").parse(MarkSettings)
        if mark.source is not None:
            equipment.check_source_or_stream(mark.source)
        inbox.put(Mark(mark.source, mark.label, mark.for_s))

    def look() -> None:
        while not done.wait(LOOK_EVERY_S):
            with suppress(OSError):  # a full disk is the journal's to report
                take_marks(folder, apply)

    done = threading.Event()
    thread = threading.Thread(target=look, name="marks", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        shutil.rmtree(folder / MAILBOX, ignore_errors=True)
