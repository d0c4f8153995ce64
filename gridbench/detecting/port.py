"""The one port between the pipeline and a detector: windows go in, and answers come back later with their times."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from gridbench.core.arrays import Ints, Labels
from gridbench.models.detectors.sessions import Answers, Session, Windows

Wake = Callable[[], None]  # any thread may call it, to say that a reply is ready


class Reply(NamedTuple):
    """A detector's answers for all the windows of one question."""

    answers: Answers
    given_ns: Ints | None = None  # from a port that times itself: the bench time of each, or 0 if it has none
    clean_truth: Labels | None = None  # where the clean answers are from another pass, what was true there; else None


class Port(ABC):
    """One detector at work on one group of streams. It is asked again only once it has replied or been given up."""

    has_clean_twin = True  # a device can be fed only the attacked one, and then its `clean` answers mean nothing
    times_itself = False  # otherwise an answer is given when its reply is taken
    may_hang = True  # so that the drill's `timeout` applies
    unproved = Session.unproved

    @property
    def is_starting(self) -> bool:
        """Whether the detector is being started again, which does not count towards its `timeout`."""
        return False

    @abstractmethod
    def ask(self, windows: Windows, time_ns: Ints) -> None:
        """Hand the windows over without waiting. `time_ns` is the bench time of each one's newest sample."""

    @abstractmethod
    def reply(self, wait_s: float = 0.0) -> Reply | None:
        """Return the reply to the open question, if it comes within `wait_s`."""

    @abstractmethod
    def give_up(self) -> None:
        """Drop the open question. The next one must not have to wait for it."""

    @abstractmethod
    def close(self) -> None:
        """Leave nothing at work."""
