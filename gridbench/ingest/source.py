"""What all sources share: a thread that keeps one link up, and reports each time it fails."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable

from gridbench.ingest.inbox import Inbox, LinkChange
from gridbench.streams import Group

FIRST_RETRY_S, LAST_RETRY_S = 0.1, 2.0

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

    @abstractmethod
    def session(self, url: str) -> None:
        """Connect, call `came_up`, and read until `stopping` is set. Raise LinkFailed when the link fails."""

    def start(self, url: str) -> None:
        self._thread = threading.Thread(target=self._keep_up, args=(url,), name=f"source {self.name}", daemon=True)
        self._thread.start()

    @property
    def running(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def stop(self) -> None:
        self.stopping.set()
        if self._thread:
            self._thread.join(timeout=5)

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
