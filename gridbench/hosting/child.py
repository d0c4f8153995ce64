"""The program of a child process. The child holds one object of a user's, and does what the bench asks of it."""

import logging
import os
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from gridbench.core.errors import BadInput, GridbenchError
from gridbench.core.plugins import users_code
from gridbench.core.threads import limit_threads
from gridbench.hosting.lifeline import kill_group_when_closed
from gridbench.hosting.messages import Call, Outcome, Question
from gridbench.hosting.users_files import UsersFiles

_bench: Connection
_object: Any = None


def build(_earlier: Any, make: Callable[[], Any]) -> None:
    global _object
    _object = make()


def ask_the_bench(method: str, *arguments: Any) -> Any:
    """Call a method of the object that the bench serves during the present call."""
    _bench.send(Question(method, arguments))
    outcome: Outcome = _bench.recv()
    if outcome.error:
        raise outcome.error
    return outcome.value


class _KeptLog(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(self.format(record))


def main(socket: int, lifeline: int) -> None:
    global _bench
    kill_group_when_closed(lifeline, os.getpgrp())
    limit_threads()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.set_inheritable(socket, False)
    _bench = Connection(socket)
    users_files, kept = UsersFiles(), _KeptLog()
    log = logging.getLogger("gridbench")
    log.addHandler(kept)
    log.propagate = False
    while True:
        try:
            call: Call = _bench.recv()
        except EOFError:
            return
        log.setLevel(logging.DEBUG if call.is_verbose else logging.WARNING)
        outcome = _outcome_of(call)
        _bench.send(outcome._replace(files=users_files.take_new(), log=tuple(kept.lines)))
        kept.lines.clear()


def _outcome_of(call: Call) -> Outcome:
    try:
        with users_code(BadInput):
            try:
                return Outcome(call.function(_object, *call.arguments))
            except GridbenchError as error:
                return Outcome(error=error)
    except BadInput as error:
        return Outcome(error=error)
