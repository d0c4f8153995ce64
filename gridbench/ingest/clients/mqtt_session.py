"""A session that the broker keeps while the bench is away, and whose messages are acknowledged only once stored."""

import hashlib
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import filelock

from gridbench.ingest.inbox import Receipt

RECEIPT_EVERY_S = 0.05
LEAST_WINDOW = 10  # a broker that has gone quiet with this many unacknowledged may be waiting for the bench


def claim(client_id: str, services: ExitStack) -> bool:
    """False if another run on this machine has the ID. The two would evict each other, and split the messages."""
    name = hashlib.sha256(client_id.encode()).hexdigest()[:24]
    try:
        services.enter_context(filelock.FileLock(Path(tempfile.gettempdir(), f"gridbench-{name}.lock"), timeout=0))
    except (filelock.Timeout, PermissionError):
        return False
    return True


class Acknowledgements:
    """Those owed on one connection. If it breaks, the broker sends their messages again."""

    def __init__(self, put: Callable[[Receipt], None]) -> None:
        self._put = put
        self._new: list[tuple[int, int]] = []
        self._stored: deque[list[tuple[int, int]]] = deque()
        self._asked_s, self._hurried = 0.0, False
        self.owed = 0

    def owe(self, message_id: int, qos: int) -> None:
        self._new.append((message_id, qos))
        self.owed, self._hurried = self.owed + 1, False

    def settle(self, acknowledge: Callable[[int, int], object], quiet: bool, closing: bool = False) -> None:
        """Ask for a receipt for the new messages, and acknowledge those whose receipt has come."""
        while self._stored:
            for message in (batch := self._stored.popleft()):
                acknowledge(*message)
            self.owed -= len(batch)
        urgent = not self._hurried and (closing or (quiet and self.owed >= LEAST_WINDOW))
        if urgent or (self._new and time.monotonic() - self._asked_s >= RECEIPT_EVERY_S):
            self._put(Receipt(partial(self._stored.append, self._new), urgent))
            self._new = []
            self._asked_s = time.monotonic()
            self._hurried = urgent
