"""One child process, and the calls to it. Whatever it does, a call ends in an answer or in ProcessEnded."""

import contextlib
import logging
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing import Pipe
from typing import Any

import psutil

from gridbench.core.errors import GridbenchError
from gridbench.core.worker import GivenUp, check_still_wanted, is_past_its_grace
from gridbench.hosting.messages import Call, Outcome, Question
from gridbench.hosting.users_files import digest_of

LOOK_EVERY_S = 0.02
_PROGRAM = "import sys; from gridbench.hosting.child import main; main(*map(int, sys.argv[1:]))"

log = logging.getLogger(__name__)


class ProcessEnded(Exception):
    """The child died, or was killed. The text says how."""


class ChildProcess:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        watched, self._lifeline = Pipe(duplex=False)
        descriptors = theirs.fileno(), watched.fileno()
        with theirs, watched:
            # With -B, a module that is edited twice in one second cannot come back from its bytecode.
            self._process = subprocess.Popen(
                [sys.executable, "-B", "-P", "-u", "-c", _PROGRAM, *map(str, descriptors)],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,  # so that Ctrl-C reaches only the bench, which ends its run first
            )
        self._status = psutil.Process(self._process.pid)
        self._turn = threading.Lock()  # a user's code need not expect calls from several threads
        self._is_killed = False
        self._loaded_bytes = 0
        self.allowed_growth_bytes = math.inf
        self.digests: dict[str, str] = {}  # of the user's files that it has imported or read

    @property
    def is_alive(self) -> bool:
        return not self._is_killed and self._process.poll() is None

    @property
    def has_died_unnoticed(self) -> bool:
        return not self._is_killed and self._process.poll() is not None

    @property
    def is_outdated(self) -> bool:
        return any(digest_of(file) != digest for file, digest in list(self.digests.items()))

    def note_its_size(self) -> None:
        """Count its growth from now."""
        self._loaded_bytes = self._size_bytes()

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], served: object, within_s: float) -> Any:
        """Return `function(its_object, *arguments)`. Meanwhile the child may call the methods of `served`."""
        message = pickle.dumps(Call(function, arguments, log.isEnabledFor(logging.DEBUG)), pickle.HIGHEST_PROTOCOL)
        with self._own_turn():
            try:
                self._connection.send_bytes(message)
                outcome = self._await_outcome(served, within_s)
            except (EOFError, OSError, pickle.UnpicklingError):
                raise ProcessEnded(self.how_it_ended()) from None
            except BaseException:  # an answer may still come, and would be taken for the next call's
                self.kill()
                raise
        self.digests |= {file: digest_of(file) for file in outcome.files}
        for line in outcome.log:
            log.debug("%s", line)
        if outcome.error:
            raise outcome.error
        return outcome.value

    def kill(self) -> None:
        """Kill the child, and any children of its own."""
        if not self._is_killed:
            self._is_killed = True
            self._lifeline.close()
            if self._process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    @contextlib.contextmanager
    def _own_turn(self) -> Iterator[None]:
        check_still_wanted()
        while not self._turn.acquire(timeout=LOOK_EVERY_S):
            check_still_wanted()
        try:
            if self._is_killed:
                raise ProcessEnded("its process was ended while this call waited for another")
            yield
        finally:
            self._turn.release()

    def _await_outcome(self, served: object, within_s: float) -> Outcome:
        deadline_s = time.monotonic() + within_s
        while True:
            has_spoken = self._connection.poll(LOOK_EVERY_S)
            if self._size_bytes() - self._loaded_bytes > self.allowed_growth_bytes:
                limit = f"{self.allowed_growth_bytes / 1e6:,.0f} MB"
                raise ProcessEnded(f"its process grew by more than the drill's `memory` of {limit}, and was ended")
            if has_spoken:
                message = self._connection.recv()
                if not isinstance(message, Question):
                    return message
                self._connection.send(_answer(message, served))
            elif self._process.poll() is not None:  # a child of its own may keep the socket open
                raise EOFError
            if is_past_its_grace():
                raise GivenUp
            if time.monotonic() > deadline_s:
                raise ProcessEnded(f"its process gave no answer in {within_s:g} s, and was ended")

    def _size_bytes(self) -> int:
        try:
            return self._status.memory_info().rss
        except psutil.Error:
            return 0

    def how_it_ended(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.kill()
        return ending_in_words(self._process.returncode)


def ending_in_words(code: int) -> str:
    if code < 0:
        return f"its process was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"its process ended, with the exit code {code}"


def _answer(question: Question, served: object) -> Outcome:
    try:
        return Outcome(getattr(served, question.method)(*question.arguments))
    except (
        GridbenchError,
        ArithmeticError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        AssertionError,
    ) as error:
        return Outcome(error=error)
