"""Ends any command within ten seconds of Ctrl-C, SIGTERM or SIGHUP."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable

from gridbench.core import scratch, stopping
from gridbench.core.stopping import SIGNALS, Stopped, handle_signals, interrupt

NOTICED_WITHIN_S, ENDED_WITHIN_S = 7.0, 9.0
AGAIN_AFTER_S = 0.05


class SignalWatch:
    """A signal interrupts the command, unless its work has promised a clean end and notices the request in time.

    Python handles signals only between its own steps, so a thread also learns of them, and ends a long call.
    """

    def __init__(self, outputs: Iterable[int]) -> None:
        """`outputs` are the descriptors that the command prints to."""
        self.exit_code: int | None = None  # once the command has returned
        self._number: int = signal.SIGINT
        self._terminals = [fd for fd in outputs if os.isatty(fd)]
        self._heard, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)
        sys.unraisablehook = self._interrupt_again
        handle_signals(self._interrupt)
        threading.Thread(target=self._watch, name="signals", daemon=True).start()

    @property
    def stopped_code(self) -> int:
        """The exit code of a command that the signal cut short, as shells give it."""
        return 128 + self._number

    def _leave_dead_terminals(self) -> None:
        """Writing to a terminal that has hung up would fail, and take the place of the command's own exit code."""
        for fd in self._terminals:
            if not os.isatty(fd):
                os.dup2(os.open(os.devnull, os.O_WRONLY), fd)

    def _interrupt(self, number: int, _frame: object) -> None:
        self._number = number
        interrupt()

    def _interrupt_again(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """Python only prints an exception that is raised in a finalizer or a callback from C, and goes on."""
        if not isinstance(unraisable.exc_value, Stopped):
            sys.__unraisablehook__(unraisable)
        elif self.exit_code is None:
            handle_signals(self._interrupt)
            again = threading.Timer(AGAIN_AFTER_S, self._signal_main_thread, [self._number])
            again.daemon = True
            again.start()

    def _signal_main_thread(self, number: int) -> None:
        if self.exit_code is None:
            signal.pthread_kill(threading.main_thread().ident or 0, number)

    def _watch(self) -> None:
        while (number := self._heard.recv(1)[0]) not in SIGNALS:
            pass
        self._number = number
        self._leave_dead_terminals()
        time.sleep(NOTICED_WITHIN_S)
        if not self._is_ending_cleanly() and stopping.requests:
            stopping.requests[-1].is_overdue = True
            self._signal_main_thread(signal.SIGTERM)
        time.sleep(ENDED_WITHIN_S - NOTICED_WITHIN_S)
        while self._is_ending_cleanly() and self.exit_code is None:  # an overloaded bench is still storing its frames
            time.sleep(0.1)
        scratch.remove_all()
        if self.exit_code is not None:
            sys.stdout.flush()
        os._exit(self.stopped_code if self.exit_code is None else self.exit_code)

    @staticmethod
    def _is_ending_cleanly() -> bool:
        return any(request.is_noticed and not request.is_overdue for request in stopping.requests)
