"""The program of a child process. The child holds one object of a user's, and does what the bench asks of it."""

import fcntl
import logging
import os
import signal
import site
import sys
import sysconfig
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from gridbench.core.errors import BadInput, GridbenchError
from gridbench.core.plugins import users_code
from gridbench.core.threads import limit_threads
from gridbench.hosting.messages import Call, Outcome, Question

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


class _UsersModules:
    """Finds the files of the modules that are neither Python's, nor an installed library's, nor gridbench's."""

    def __init__(self) -> None:
        libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
        self._others = tuple(f"{folder}{os.sep}" for folder in (*libraries, Path(__file__).parents[1]))
        self._known = set(sys.modules)

    def new_files(self) -> tuple[str, ...]:
        if len(sys.modules) == len(self._known):
            return ()
        modules = dict(sys.modules)
        new, self._known = modules.keys() - self._known, set(modules)
        files = (getattr(modules[name], "__dict__", {}).get("__file__") for name in new)
        return tuple(file for file in files if isinstance(file, str) and not file.startswith(self._others))


def _end_with_the_bench(lifeline: int) -> None:
    """Have the system kill this process and its own children when the pipe closes, whatever they are doing then."""
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def main(socket: int, lifeline: int) -> None:
    global _bench
    _end_with_the_bench(lifeline)
    limit_threads()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.set_inheritable(socket, False)
    _bench = Connection(socket)
    modules, kept = _UsersModules(), _KeptLog()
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
        _bench.send(outcome._replace(files=modules.new_files(), log=tuple(kept.lines)))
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
