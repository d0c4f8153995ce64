"""A command on its way to a device. It is sent on time, or not at all."""

import threading

from gridbench.core.clock import NEVER_NS, SECOND_NS

LATE_NS = SECOND_NS // 2  # after the moment that it is meant for
NOT_SENT = "the link did not take it in time, so it was not sent"
UNCONFIRMED = "the device did not confirm it, so it is not known whether it acted"


class PendingCommand:
    def __init__(self, by_ns: int) -> None:
        self.by_ns = by_ns
        self.is_claimed = False  # for sending
        self.is_confirmed = False
        self.failure = ""
        self.is_in_doubt = False  # it has failed, but may have acted all the same
        self._claim = threading.Lock()  # taken once, by the thread that sends it or by the one that withdraws it

    def claim(self, now_ns: int) -> bool:
        """Whether it may be sent now."""
        if now_ns > self.by_ns:
            self.withdraw()
        self.is_claimed = self._claim.acquire(blocking=False)
        return self.is_claimed

    def withdraw(self, cause: str = NOT_SENT) -> None:
        if self._claim.acquire(blocking=False):
            self.failure = cause

    def doubt(self, cause: str = UNCONFIRMED) -> None:
        """Record that the command was sent, and that nothing shows whether it acted."""
        self.is_in_doubt = True
        self.failure = cause

    def is_settled(self, now_ns: int, closing: bool, confirmed_within_ns: int = NEVER_NS) -> bool:
        """Whether it is confirmed or has failed, once its deadlines are applied. A link has a timeout of its own."""
        if closing or now_ns - self.by_ns > confirmed_within_ns:
            self.give_up()
        elif now_ns > self.by_ns:
            self.withdraw()
        return self.is_confirmed or bool(self.failure)

    def give_up(self) -> None:
        """Stop waiting for an answer."""
        self.withdraw()
        if not (self.is_confirmed or self.failure):
            self.doubt()

    @property
    def failed_as(self) -> str:
        """The outcome of a command that has failed, as a run stores it."""
        return "unconfirmed" if self.is_in_doubt else "not_sent"
