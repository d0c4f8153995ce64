"""How a command reaches a live run: it leaves a request in the run's folder, which the run takes and answers."""

import json
import logging
import os
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from gridbench.core.errors import BadInput, GridbenchError, ServiceFailed, unknown
from gridbench.core.settings import MAX_TEXT_CHARS, Document, Settings

MAILBOX = "marks"  # exists only while the run is live
STARTED_IN = "started-in"  # in the mailbox: the way from the run's folder to the one in which it was started
TAKEN_WITHIN_S = 3.0  # an older request is stale: its sender has given up, or was killed
ANSWER_WITHIN_S = 15.0
COLLECTED_WITHIN_S = 1.0  # the wait, at the end of a run, for senders to read their answers
FRESH_S = 5.0
LOOK_EVERY_S = 0.05

S = TypeVar("S", bound=Settings)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sender:
    """Who left a request, as the file system vouches."""

    uid: int | None  # None if others could have changed the request

    @property
    def is_owner(self) -> bool:
        """Whether the sender is root or the run's own user, who can already do all that the run can."""
        return self.uid in (0, os.geteuid())


def is_live(folder: Path) -> bool:
    """A killed run leaves its mailbox behind, but stops touching it."""
    try:
        return time.time() - (folder / MAILBOX).stat().st_mtime < FRESH_S
    except OSError:
        return False


def live_runs(here: Path) -> list[Path]:
    boxes = (box for depth in ("", "*/", "*/*/") for box in here.glob(f"{depth}{MAILBOX}"))
    return sorted(box.parent for box in boxes if is_live(box.parent))


def find_live_run(here: Path) -> Path:
    """Find the one live run that was started in this folder. Runs below it may be other people's."""
    live = live_runs(here)
    own = [folder for folder in live if _was_started_in(here, folder)]
    if len(own) == 1:
        return own[0]
    if own:
        raise BadInput(f"these runs are all live: {', '.join(map(str, own))}; name one with --run")
    if live:
        raise BadInput(
            f"no run is live that was started in this folder; to reach one of the others, name it with --run: "
            f"{', '.join(map(str, live))}"
        )
    raise BadInput("no run is live in this folder; name one with --run")


def _was_started_in(here: Path, folder: Path) -> bool:
    try:
        return here.samefile(folder / os.fsdecode((folder / MAILBOX / STARTED_IN).read_bytes()))
    except OSError:
        return False


def ask(folder: Path, kind: str, settings: dict[str, Any], within_s: float = ANSWER_WITHIN_S) -> Any:
    """Send a request to a live run, and return what its handler returned, or raise what the handler raised."""
    if not is_live(folder):
        raise BadInput(f"{folder}: this is not a live run")
    request = folder / MAILBOX / f"{time.time_ns()}-{os.getpid()}.request"
    answer = request.with_suffix(".answer")
    try:
        _post(request, {"kind": kind, "settings": settings})
    except OSError as error:
        raise BadInput(f"{folder}: cannot leave a request in {request.parent}: {error.strerror}") from None
    sent_s = time.monotonic()
    try:
        while not answer.exists():
            waited_s = time.monotonic() - sent_s
            if waited_s > TAKEN_WITHIN_S and _remove(request):
                raise ServiceFailed(f"{folder}: the run did not take the request, so nothing was done")
            if waited_s > within_s or not is_live(folder):
                raise ServiceFailed(f"{folder}: the run did not answer the request")
            time.sleep(0.01)
        reply = json.loads(answer.read_bytes())
    finally:
        _remove(request)
        _remove(answer)
    if "refused" in reply:
        raise BadInput(reply["refused"])
    if "failed" in reply:
        raise ServiceFailed(reply["failed"])
    return reply["answer"]


def _post(path: Path, data: Any) -> None:
    """Write a whole file that all may read and only its owner may change. Others may have left links beside it."""
    text = json.dumps(data, allow_nan=False)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=".")
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        os.fchmod(descriptor, 0o644)
        file.write(text)
    Path(partial).replace(path)


def _remove(path: Path) -> bool:
    """Of a run that takes a request and a sender that takes it back, only one succeeds."""
    try:
        path.unlink()
    except OSError:
        return False
    return True


class Mailbox:
    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / MAILBOX
        self._handlers: dict[str, Callable[[Any, Sender], Any]] = {}
        self._at_work: list[threading.Thread] = []

    def handle(self, kind: str, settings: type[S], handler: Callable[[S, Sender], Any]) -> None:
        """Answer each request of this kind with what the handler returns, which must be JSON.

        A handler has a thread of its own, so it may be slow. It reaches the pipeline through the run's `ControlQueue`.
        """
        self._handlers[kind] = lambda data, sender: handler(Document(data, kind).parse(settings), sender)

    @contextmanager
    def opened(self) -> Iterator[None]:
        def look() -> None:
            while not done.wait(LOOK_EVERY_S):
                with suppress(OSError):  # a full disk is the journal's to report
                    self._look()

        done = threading.Event()
        thread = threading.Thread(target=look, name="mailbox", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self._await_answers()
            shutil.rmtree(self._folder, ignore_errors=True)

    def _await_answers(self) -> None:
        deadline_s = time.monotonic() + COLLECTED_WITHIN_S
        while time.monotonic() < deadline_s:
            if not any(thread.is_alive() for thread in self._at_work) and not any(self._folder.glob("*.answer")):
                return
            time.sleep(0.01)

    def _look(self) -> None:
        self._folder.mkdir(exist_ok=True)
        if not (self._folder / STARTED_IN).exists():
            way = os.path.relpath(Path.cwd(), self._folder.parent.resolve())
            with (self._folder / STARTED_IN).open("xb") as file:
                file.write(os.fsencode(way))
        self._folder.touch()
        self._at_work = [thread for thread in self._at_work if thread.is_alive()]
        for request in sorted(self._folder.glob("*.request")):
            try:
                self._take(request)
            except OSError:
                _remove(request)
        for answer in self._folder.glob("*.answer"):
            if time.time() - answer.lstat().st_mtime > ANSWER_WITHIN_S:  # its sender was killed
                _remove(answer)

    def _take(self, request: Path) -> None:
        with os.fdopen(os.open(request, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            text = file.read(MAX_TEXT_CHARS) if stat.S_ISREG(status.st_mode) else b""
        if not _remove(request) or abs(time.time() - status.st_mtime) > TAKEN_WITHIN_S:
            return
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        sender = Sender(None if is_shared else status.st_uid)
        answer = request.with_suffix(".answer")
        thread = threading.Thread(target=self._answer, args=(text, sender, answer), name="request", daemon=True)
        thread.start()
        self._at_work.append(thread)

    def _answer(self, text: bytes, sender: Sender, answer: Path) -> None:
        try:
            reply = {"answer": self._dispatch(text, sender)}
        except BadInput as error:
            reply = {"refused": str(error)}
        except GridbenchError as error:
            reply = {"failed": str(error)}
        except Exception:  # the request's failure, and not the run's
            log.exception("a request to the run failed")
            reply = {"failed": "the run failed to carry out the request; its log says why"}
        with suppress(OSError):
            _post(answer, reply)

    def _dispatch(self, text: bytes, sender: Sender) -> Any:
        try:
            request = json.loads(text)
            kind, settings = str(request["kind"]), request["settings"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise BadInput("the run cannot read this request") from None
        if kind not in self._handlers:
            raise BadInput(unknown("kind of request", kind, self._handlers))
        return self._handlers[kind](settings, sender)
