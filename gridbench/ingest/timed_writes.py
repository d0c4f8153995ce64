"""Commands that carry no time of their own, and so are held back until they are due."""

import logging
import threading
from collections.abc import Callable

from gridbench.core.clock import NEVER_NS, SECOND_NS, Clock
from gridbench.core.errors import GridbenchError
from gridbench.ingest.source import LinkFailed
from gridbench.ingest.writes import LATE_NS, PendingCommand

CONFIRMED_WITHIN_NS = 3 * SECOND_NS // 2  # after the last moment at which it may be sent
LOOK_EVERY_S = 0.5

log = logging.getLogger(__name__)


class TimedCommand(PendingCommand):
    def __init__(self, due_ns: int, undoes: "TimedCommand | None" = None) -> None:
        super().__init__(due_ns + LATE_NS)
        self.due_ns, self.undoes = due_ns, undoes
        self.claimed_ns = NEVER_NS

    @property
    def may_have_acted(self) -> bool:
        return self.is_claimed and (self.is_in_doubt or not self.failure)

    def claim(self, now_ns: int) -> bool:
        if self.undoes and not self.undoes.may_have_acted:
            self.withdraw("there was nothing to undo")
        if super().claim(now_ns):
            self.claimed_ns = now_ns
        return self.is_claimed

    def bring_forward(self, now_ns: int) -> None:
        if now_ns < self.due_ns:
            self.due_ns, self.by_ns = now_ns, now_ns + LATE_NS

    def is_settled(self, now_ns: int, closing: bool, confirmed_within_ns: int = CONFIRMED_WITHIN_NS) -> bool:
        return super().is_settled(now_ns, closing, confirmed_within_ns)


Send = Callable[[TimedCommand], None]  # it claims the command, and sees to it that it is confirmed or failed


class CommandSchedule:
    """Sends the commands of one link in order, in a thread that lives while any waits. No detector can delay them."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._waiting: dict[TimedCommand, Send] = {}
        self._changed = threading.Condition()
        self._is_running = False

    def add(self, command: TimedCommand, send: Send) -> None:
        with self._changed:
            self._waiting[command] = send
            self._changed.notify()
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._send_all, name="commands", daemon=True).start()

    def wake(self) -> None:
        """Look again, since a command has been brought forward."""
        with self._changed:
            self._changed.notify()

    def _send_all(self) -> None:
        for command, send in iter(self._await_next, None):
            try:
                send(command)
            except (LinkFailed, GridbenchError) as failure:
                _fail(command, str(failure))
            except Exception:  # a thread that died would leave every later `after` unsent
                log.debug("A command failed", exc_info=True)
                _fail(command, "the link failed")

    def _await_next(self) -> tuple[TimedCommand, Send] | None:
        with self._changed:
            while live := [command for command in self._waiting if not command.failure]:
                first = min(live, key=lambda command: command.due_ns)
                wait_ns = first.due_ns - self._clock.now_ns()
                if wait_ns <= 0:
                    return first, self._waiting.pop(first)
                self._changed.wait(min(wait_ns / SECOND_NS, LOOK_EVERY_S))
            self._waiting.clear()
            self._is_running = False
            return None


def _fail(command: TimedCommand, cause: str) -> None:
    command.withdraw(f"{cause}, so it was not sent")
    command.give_up()
