"""The wire proxy passes the attacked twin on to other consumers. It decides nothing: the injector has done that."""

from collections import deque
from typing import Literal, NamedTuple

from gridbench.core.blocks import Block
from gridbench.core.steps import Event
from gridbench.detecting.verdicts import Verdicts
from gridbench.ingest.inbox import Reading, Rejected

# A write is blocked by the proxy, or refused by the device. One that is unanswered may have been carried out.
WriteOutcome = Literal["passed", "blocked", "refused", "unanswered"]


class ClientWrite(NamedTuple):
    """A write or a command that a client has sent through a proxy."""

    time_ns: int  # when it arrived
    client: str  # its address and port
    text: str  # what it wrote, in words
    event: str  # the kind of event that it commands, if it is one
    outcome: WriteOutcome
    commanded: Event | None = None  # with its settings, if they are valid
    is_decision: bool = True  # and neither a test nor housekeeping, such as a write to the clock


class Proxy:
    """The pipeline calls these in turn for each batch."""

    is_for_others = True  # and not for a controller inside the bench
    shows_reads = True  # UDP and a serial line show nothing of their reader
    shows_contact = False  # whether a client is seen to be there before it has been given any reading

    def __init__(self) -> None:
        self.last_read_ns = 0  # when a client was last given readings, where the wire shows that
        self.writes: deque[ClientWrite] = deque()  # any thread may add to them, and the run takes them

    @property
    def was_contacted(self) -> bool:
        return False

    def follow_readers(self) -> None:
        """A device is under test, so `last_read_ns` is wanted even where that takes more than the usual."""

    def take_frame(self, item: Reading | Rejected, time_ns: int | None) -> None:
        """Everything that came, in order. `time_ns` is None for what was not accepted."""

    def follow(self, rows: Block | Verdicts) -> None:
        """Everything that the pipeline makes."""

    def flush(self) -> None:
        """The batch is through."""
