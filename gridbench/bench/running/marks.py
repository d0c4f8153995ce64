"""The request by which `gridbench mark` labels a live run."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gridbench.bench.running.control import ControlQueue
from gridbench.bench.running.mailbox import Mailbox, Sender, ask
from gridbench.core.settings import Duration, Name, Settings
from gridbench.ingest.inbox import Inbox, Mark

if TYPE_CHECKING:  # the command would load every plant and protocol with it
    from gridbench.bench.files.equipment import Equipment

MARKED_WITHIN_S = 2.5  # a later mark would label the wrong samples


class MarkSettings(Settings):
    label: Name | None
    source: str | None = None
    for_s: Duration | None = None


def send_mark(folder: Path, mark: dict[str, Any]) -> None:
    ask(folder, "mark", mark)


def take_marks(mailbox: Mailbox, equipment: "Equipment", inbox: Inbox, control: ControlQueue) -> None:
    def apply(mark: MarkSettings) -> None:
        if mark.source is not None:
            equipment.check_source_or_stream(mark.source)
        inbox.put(Mark(mark.source, mark.label, mark.for_s, is_by_hand=True))

    def take(mark: MarkSettings, _sender: Sender) -> None:
        control.ask(partial(apply, mark), MARKED_WITHIN_S)

    mailbox.handle("mark", MarkSettings, take)
