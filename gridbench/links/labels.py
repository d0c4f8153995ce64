"""Truth from outside a stream."""

from gridbench.core.settings import Name, Reference, Settings
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.source import Source


class Labeller(Source):
    """A source of labels."""

    left_on: str | None = None  # the name of a load that it has switched on, and not surely off again


class LabelSettings(Settings):
    kind: str
    """Where the label comes from."""
    url: str
    """The address of the broker, or of the Modbus device."""
    source: Reference | None = None
    """The source or stream that it labels. Without it, all of them."""
    label: Name = "load"
    """What is true while the thing is on."""

    def labeller(self, name: str, inbox: Inbox) -> Labeller:
        raise NotImplementedError

    def check_up(self) -> tuple[str, list[str]]:
        """For `doctor`: what was found, and what is wrong. It writes to no device."""
        raise NotImplementedError
