"""Whether an attack was behind an alarm."""

from collections.abc import Iterable

from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.notes import Note
from gridbench.detecting.verdicts import Verdicts


def is_raised_by_an_attack(alarm: Note, all_verdicts: Iterable[Verdicts]) -> bool | None:
    """Tell whether an attack touched the alarm's first window, and the clean twin gave no alarm there.

    The answer is None if that verdict is not among those given.
    """
    for verdicts in all_verdicts:
        if verdicts.detector == alarm.detector and alarm.subject in verdicts.group.streams:
            is_its_stream = verdicts.stream == verdicts.group.streams.index(alarm.subject)
            for row in (is_its_stream & (verdicts.time_ns == alarm.time_ns)).nonzero()[0]:
                return bool(verdicts.touched[row]) and verdicts.clean[row] in (NORMAL, ABSENT)
    return None
