"""Notes of what has happened in a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

ENDED = "ended"  # the outcome of the note that a recording is over
UNARMED = "unarmed"  # the outcome of the note of an attack that reached no action and no proxy
WRITE_OUTCOMES = {
    "passed": "taken by the device",
    "blocked": "blocked by the proxy",
    "refused": "refused by the device",
    "unanswered": "not answered by the device",
}
NoteKind = Literal[
    "attack",
    "command",
    "scenario",  # one of the events of `event: random`
    "event",
    "alarm",  # of the verdicts that were acted on
    "unarmed_alarm",  # in the folder of an unarmed drill: an alarm of its attacked twin
    "drill",  # one begins or ends on a running bench
    "shadow",  # it has failed
    "answer",  # of a device under test
    "action",
    "link",
    "write",  # of a client, through a proxy
    "mark",
    "truth",
    "learning",
    "failure",
    "doubt",  # something that the run cannot show
    "slow",
    "clock",
    "plant",
    "state",  # the true label of a stream that no detector watches
]


@dataclass(frozen=True)
class Note:
    """Something that happened. What lasts is noted when it starts, and again, under the same key, when it ends."""

    time_ns: int
    kind: NoteKind
    subject: str  # a stream, a source, or a step of the timeline
    text: str
    detector: str = ""
    end_ns: int | None = None
    outcome: str = ""
    delay_s: float | None = None
    identified: bool | None = None  # of a true event that has ended
    device_ns: int | None = None  # of the sample with which an alarm or a true event began
    words: str = ""  # of a step, as people read it
    element: str = ""  # of a step that is an event: the labels under which a diagram shows where
    attacked: bool | None = None  # of an alarm, as the journal stores its start: an attack raised it
    fell_silent: bool = False  # of an alarm that has ended: its verdicts stopped, and none had said normal
    targets: Sequence[str] = ()  # of a step that is an attack

    @property
    def title(self) -> str:
        """The title of a step, as every screen names it."""
        return f"{self.subject}: {self.words or self.text}"

    @property
    def key(self) -> tuple[int, str, str, str]:
        return self.time_ns, self.kind, self.subject, self.detector


def ignore_note(_note: Note) -> None:
    """Stand in for a run's log, in work that is not recorded."""
