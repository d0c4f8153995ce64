"""Tells systemd that a live run is ready, alive or stopping, by the protocol of sd_notify(3)."""

import logging
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

from gridbench.bench.running.health import Status
from gridbench.bench.running.run import Observer, Run

TELL_EVERY_S = 1.0

log = logging.getLogger(__name__)


class ServiceManager(Observer):
    def __init__(self, address: str) -> None:
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._next_s = 0.0

    @classmethod
    def from_environment(cls) -> Self | None:
        """Take the variables out of the environment, or a child such as mosquitto would speak for the bench."""
        address, *_ = [os.environ.pop(name, None) for name in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")]
        return cls(address) if address else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    @contextmanager
    def watching(self, run: Run) -> Iterator[None]:
        self._tell("READY=1", f"STATUS=Recording to {run.journal.folder}")
        run.control.follow(partial(self._show_life, run))
        try:
            yield
        finally:
            if run.next_plan is None:
                self._tell("STOPPING=1", "STATUS=Stopping")

    def _show_life(self, run: Run) -> None:
        """Only the pipeline's own loop calls this, so a pipeline that hangs falls silent."""
        if time.monotonic() >= self._next_s:
            self._next_s = time.monotonic() + TELL_EVERY_S
            self._tell("WATCHDOG=1", f"STATUS=Recording to {run.journal.folder}; {_in_a_line(run.status)}")

    def _tell(self, *lines: str) -> None:
        message = "\n".join(" ".join(line.splitlines()) for line in lines)
        try:
            self._socket.sendto(message.encode(errors="replace"), self._address)
        except OSError as error:  # if that lasts, systemd ends the bench
            log.debug("systemd could not be told: %s", error)


def _in_a_line(status: Status) -> str:
    down = [name for name, source in status.sources.items() if source.error or source.silent]
    sources = f"down or silent: {', '.join(down)}" if down else "all sources are up"
    return "; ".join([sources, *status.troubles[:1]])
