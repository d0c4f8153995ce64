"""How `gridbench mark` reaches a live run: a file in its folder, which the run takes and answers."""

import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from gridbench.bench.files.equipment import Equipment
from gridbench.bench.running.control import ControlQueue
from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.core.settings import Document, Duration, Name, Settings
from gridbench.ingest.inbox import Inbox, Mark
from gridbench.store import layout

MAILBOX = "marks"  # exists only while the run is live
STARTED_IN = "started-in"  # in the mailbox: the way from the run's folder to the one in which it was started
ANSWER_WITHIN_S = 3.0
TAKEN_WITHIN_S = 2.5
FRESH_S = 5.0
LOOK_EVERY_S = 0.05


def is_live(folder: Path) -> bool:
    """A killed run leaves its mailbox behind, but stops touching it."""
    try:
        return time.time() - (folder / MAILBOX).stat().st_mtime < FRESH_S
    except OSError:
        return False


def find_live_run(here: Path) -> Path:
    """Find the one live run that was started in this folder. Runs below it may be other people's."""
    boxes = (box for depth in ("", "*/", "*/*/") for box in here.glob(f"{depth}{MAILBOX}"))
    live = sorted(box.parent for box in boxes if is_live(box.parent))
    own = [folder for folder in live if _was_started_in(here, folder)]
    if len(own) == 1:
        return own[0]
    if own:
        raise BadInput(f"these runs are all live: {', '.join(map(str, own))}; name one with --run")
    if live:
        raise BadInput(
            f"no run is live that was started in this folder; to label one of the others, name it with --run: "
            f"{', '.join(map(str, live))}"
        )
    raise BadInput("no run is live in this folder; name one with --run")


def _was_started_in(here: Path, folder: Path) -> bool:
    try:
        return here.samefile(folder / os.fsdecode((folder / MAILBOX / STARTED_IN).read_bytes()))
    except OSError:
        return False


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
    if not (mailbox / STARTED_IN).exists():
        (mailbox / STARTED_IN).write_bytes(os.fsencode(os.path.relpath(Path.cwd(), folder.resolve())))
    mailbox.touch()
    for request in sorted(mailbox.glob("[!.]*.mark")):
        try:
            apply(json.loads(request.read_bytes()))
            refusal = ""
        except (BadInput, ValueError, OSError, RecursionError) as error:
            refusal = str(error)
        request.unlink(missing_ok=True)
        layout.write_json(request.with_suffix(".answer"), refusal)


class MarkSettings(Settings):
    label: Name | None
    source: str | None = None
    for_s: Duration | None = None


@contextmanager
def taking_marks(folder: Path, equipment: Equipment, inbox: Inbox, control: ControlQueue) -> Iterator[None]:
    def apply(data: Any) -> None:
        mark = Document(data, "mark").parse(MarkSettings)
        if mark.source is not None:
            equipment.check_source_or_stream(mark.source)
        inbox.put(Mark(mark.source, mark.label, mark.for_s, is_by_hand=True))

    def look() -> None:
        while not done.wait(LOOK_EVERY_S):
            with suppress(OSError):  # a full disk is the journal's to report
                take_marks(folder, lambda data: control.ask(partial(apply, data), TAKEN_WITHIN_S))

    done = threading.Event()
    thread = threading.Thread(target=look, name="marks", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        shutil.rmtree(folder / MAILBOX, ignore_errors=True)
