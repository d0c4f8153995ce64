"""True labels that come from outside a stream: from an operator, a topic or a switched coil."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gridbench.core.clock import NEVER_NS, to_ns
from gridbench.core.labels import ABSENT
from gridbench.core.streams import Group
from gridbench.ingest.inbox import Mark

REMEMBERED_MARKS = 256  # for each target; a silent stream's ticks are labelled only once they are overdue

Truth = tuple[str, int]  # a label and its onset


@dataclass(frozen=True)
class _Made:
    mark: Mark
    start_ns: int
    end_ns: int


class _Answer(NamedTuple):
    """What the marks say of some streams over a stretch of time."""

    from_ns: int
    until_ns: int
    truth: Truth | None


class Marks:
    """The newest mark that still holds gives a stream its label. When it ends, the one that it covered holds again."""

    def __init__(self) -> None:
        self._made: defaultdict[str | None, list[_Made]] = defaultdict(list)  # by target, oldest first
        self._newest: Mark | None = None
        self._answers: dict[tuple[str, str | None], _Answer] = {}

    def __bool__(self) -> bool:
        return self._newest is not None

    def add(self, mark: Mark, time_ns: int) -> bool:
        """Return whether the mark is news. A state that is merely repeated keeps its onset."""
        if mark == self._newest and not mark.for_s:
            return False
        self._newest = mark
        made = self._made[mark.target]
        made.append(_Made(mark, time_ns, time_ns + to_ns(mark.for_s) if mark.for_s else NEVER_NS))
        if len(made) > REMEMBERED_MARKS:
            del made[_least_needed(made, time_ns)]
        self._answers.clear()
        return True

    def truth_at(self, group: Group, stream: str, time_ns: int) -> Truth | None:
        """Return the label that the marks give a stream at a recent time, if any does."""
        return self._answer(group.source, stream, time_ns).truth

    def unknown_at(self, group: Group, stream: str, time_ns: int) -> Truth | None:
        """Return the unknown label from the end of a stream's last mark, which must not outlast it in a silence."""
        answer = self._answer(group.source, stream, time_ns)
        return (ABSENT, answer.from_ns) if answer.truth is None and answer.from_ns else None

    def _answer(self, source: str, stream: str, time_ns: int) -> _Answer:
        key = source, stream if stream in self._made else None
        answer = self._answers.get(key)
        if answer is None or not answer.from_ns <= time_ns < answer.until_ns:
            made = [one for target in {None, *key} for one in self._made.get(target, ())]
            answer = self._answers[key] = _answer_of(sorted(made, key=lambda one: one.start_ns), time_ns)
        return answer


def _answer_of(made: list[_Made], time_ns: int) -> _Answer:
    from_ns = 0
    until_ns = min((one.start_ns for one in made if one.start_ns > time_ns), default=NEVER_NS)
    is_cleared = False
    for one in _newest_first(made, time_ns):
        if is_cleared and one.mark.is_by_hand:
            continue
        if one.mark.label is None:
            is_cleared = True
            from_ns = max(from_ns, one.start_ns)
        elif one.end_ns <= time_ns:
            from_ns = max(from_ns, one.end_ns)
        else:
            from_ns = max(from_ns, one.start_ns)
            return _Answer(from_ns, min(until_ns, one.end_ns), (one.mark.label, from_ns))
    return _Answer(from_ns, until_ns, None)


def _newest_first(made: list[_Made], time_ns: int) -> Iterator[_Made]:
    return (one for one in reversed(made) if one.start_ns <= time_ns)


def _least_needed(made: list[_Made], now_ns: int) -> int:
    """Find the oldest mark that cannot hold again, because it has ended or a later one of its kind outlasts it."""
    for place, one in enumerate(made):
        later = (other for other in made[place + 1 :] if other.mark.is_by_hand == one.mark.is_by_hand)
        if one.end_ns <= now_ns or any(other.end_ns >= one.end_ns for other in later):
            return place
    return 0
