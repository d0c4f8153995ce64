"""What all sources share: a thread that keeps one link up, and reports each time it fails."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from gridbench.core.streams import Group
from gridbench.ingest.inbox import Inbox, LinkChange

FIRST_RETRY_S, LAST_RETRY_S = 0.1, 2.0
READ_REST_WITHIN_S, FINISH_WITHIN_S = 2.0, 3.0  # from the stop
IN_FLIGHT_S = 0.005  # for a sender that was held back by a full buffer
BACKLOG_BYTES = 4000  # one read of so much is no mere new frame
UNREAD = "unread"
UNDONE = "write_undone"  # the device has gone back on a value that a drill wrote

# An emulator's word on the sample with a given stamp: its true label, and that label's age in seconds.
StampedTruth = Callable[[int], tuple[str, float]]

log = logging.getLogger(__name__)


class LinkFailed(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class Source(ABC):
    def __init__(self, name: str, inbox: Inbox) -> None:
        self.name, self.inbox = name, inbox
        self.groups: list[Group] = []  # those known so far; most sources know theirs before they connect
        self.up = threading.Event()
        self.stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._failure: str | None = None
        self._asked_s = 0.0  # when it was asked to stop

    @abstractmethod
    def session(self, url: str) -> None:
        """Connect, call `came_up`, and read until `stopping` is set. Raise LinkFailed when the link fails."""

    def start(self, url: str) -> None:
        self._thread = threading.Thread(target=self._keep_up, args=(url,), name=f"source {self.name}", daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    @property
    def is_finishing(self) -> bool:
        """Whether the source was asked to stop, and is still worth waiting for."""
        return self.running and time.monotonic() < self._asked_s + FINISH_WITHIN_S

    def ask_to_stop(self) -> None:
        if not self.stopping.is_set():
            self._asked_s = time.monotonic()
            self.stopping.set()

    def stop(self) -> None:
        self.ask_to_stop()
        if self._thread:
            self._thread.join(timeout=max(0, self._asked_s + FINISH_WITHIN_S - time.monotonic()))

    def read_the_rest(self, read: Callable[[], int], sender_keeps_it: bool = False) -> None:
        """After the stop, take what had been sent before it. `read` does not wait, and returns how many bytes came."""
        while count := read():
            if time.monotonic() > self._asked_s + READ_REST_WITHIN_S:
                if count >= BACKLOG_BYTES and not sender_keeps_it:
                    self.report(LinkFailed(UNREAD, "more had been sent than could be read before the run stopped"))
                return
            time.sleep(IN_FLIGHT_S)

    def came_up(self, detail: str) -> None:
        self._failure = None
        self.up.set()
        self.inbox.put(LinkChange(self.name, "", detail))

    def report(self, failure: LinkFailed) -> None:
        """One outage counts once, however many retries it takes."""
        if failure.reason != self._failure:
            self._failure = failure.reason
            self.inbox.put(LinkChange(self.name, failure.reason, str(failure)))

    def _keep_up(self, url: str) -> None:
        retry_s = FIRST_RETRY_S
        while not self.stopping.is_set():
            began_ns = self.inbox.clock.now_ns()
            try:
                self.session(url)
            except LinkFailed as failure:
                self.report(failure)
            except Exception as error:  # a thread that died would look like a quiet sensor
                log.debug("The source %s failed", self.name, exc_info=True)
                self.report(LinkFailed("error", f"{url}: {type(error).__name__}: {error}"))
            self.up.clear()
            lasted = self.inbox.clock.now_ns() - began_ns > 5e9
            retry_s = FIRST_RETRY_S if lasted else min(2 * retry_s, LAST_RETRY_S)
            self.stopping.wait(retry_s)
