"""The wire proxy passes the attacked twin on to other consumers. It decides nothing: the injector has done that."""

from gridbench.core.blocks import Block
from gridbench.detecting.verdicts import Verdicts
from gridbench.ingest.inbox import Reading, Rejected


class Proxy:
    """The pipeline calls these in turn for each batch."""

    def take_frame(self, item: Reading | Rejected, time_ns: int | None) -> None:
        """Everything that came, in order. `time_ns` is None for what was not accepted."""

    def follow(self, rows: Block | Verdicts) -> None:
        """Everything that the pipeline makes."""

    def flush(self) -> None:
        """The batch is through."""
