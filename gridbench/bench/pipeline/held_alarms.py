"""Says when an action falls due: once its alarm has held, on fresh readings. See docs/actions.md."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gridbench.bench.files.actions import Action
from gridbench.bench.pipeline.judge import Task
from gridbench.core.clock import MICROSECOND_NS, to_ns
from gridbench.core.labels import ABSENT, NORMAL


class AlarmVerdict(NamedTuple):
    """A verdict that would set an action off, if nothing else stands in the way."""

    row: int
    stream: str
    is_too_old: bool
    is_attacked: bool  # an attack touched it, or an earlier verdict of the same count


@dataclass
class _Count:
    since_ns: int  # at the stream's own pace
    is_attacked: bool = False


class HeldAlarms:
    """Follows one action's alarm on each stream.

    A verdict that is absent or too old says nothing of the present. It starts the count again, but ends no alarm.
    """

    def __init__(self, action: Action) -> None:
        self._label, self._held_ns = action.label, to_ns(action.held_s)
        self._counts: dict[str, _Count] = {}
        self.served: set[str] = set()  # the streams whose present alarm has had its action

    def follow(self, task: Task) -> Iterator[AlarmVerdict]:
        verdicts = task.verdicts
        stale = task.stale | (verdicts.latency_ms * 1e6 > verdicts.group.age_limit_ns)
        columns = verdicts.stream_names(), verdicts.seen, verdicts.ticks, verdicts.touched, stale, task.elapsed_ns
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for row, (stream, said, ticks, touched, is_stale, elapsed_ns) in enumerate(rows):
            if not ticks:
                continue
            is_alarm = said not in (NORMAL, ABSENT) and self._label in (None, said)
            if is_alarm and not is_stale:
                count = self._counts.setdefault(stream, _Count(elapsed_ns))
                count.is_attacked |= touched
                if stream not in self.served and self._has_held(elapsed_ns - count.since_ns, verdicts.group.period_ns):
                    yield AlarmVerdict(row, stream, is_too_old=False, is_attacked=count.is_attacked)
                continue
            self._counts.pop(stream, None)
            if is_alarm:
                yield AlarmVerdict(row, stream, is_too_old=True, is_attacked=touched)
            elif said != ABSENT and not is_stale:
                self.served.discard(stream)

    def _has_held(self, lasted_ns: int, period_ns: int) -> bool:
        """Jitter is forgiven, up to the whole number of periods that is nearest. One verdict alone lasts no time."""
        whole_ns = round(lasted_ns / period_ns) * (period_ns + MICROSECOND_NS)
        return max(lasted_ns, min(whole_ns, lasted_ns + period_ns // 4)) >= self._held_ns
