"""Says when an action falls due: once its alarm has held, on fresh readings. See docs/actions.md."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gridbench.bench.files.actions import Action
from gridbench.bench.pipeline.judge import Task
from gridbench.bench.pipeline.switches import Retries
from gridbench.core.clock import MICROSECOND_NS, to_ns
from gridbench.core.labels import ABSENT, NORMAL


class AlarmVerdict(NamedTuple):
    """A verdict that would set an action off, if nothing else stands in the way."""

    row: int
    stream: str
    is_too_old: bool
    is_attacked: bool  # an attack touched it, or an earlier verdict of the same count
    label: str  # of the alarm
    since_ns: int  # the bench time of the alarm's first sample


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
        self._began_ns: dict[str, int] = {}  # of each stream's present alarm
        self._retries: dict[str, Retries] = {}

    def take_over(self, earlier: "HeldAlarms", is_same_action: bool) -> None:
        """Go on from where an action stood before a reload. Only the counts begin again."""
        if is_same_action:
            self.served, self._began_ns = set(earlier.served), dict(earlier._began_ns)

    def try_again(self, stream: str, now_ns: int) -> None:
        """Take note that a stream's action has failed. It falls due again after a pause, if nothing has changed."""
        if stream in self.served:
            self.served.remove(stream)
            self._retries.setdefault(stream, Retries()).failed(now_ns)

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
                began_ns = self._began_ns.setdefault(stream, int(verdicts.time_ns[row]))
                if self._has_held(elapsed_ns - count.since_ns, verdicts.group.period_ns):
                    yield from self._in_alarm(task, AlarmVerdict(row, stream, False, count.is_attacked, said, began_ns))
                continue
            self._counts.pop(stream, None)
            if is_alarm:
                yield from self._too_old(AlarmVerdict(row, stream, True, touched, said, int(verdicts.time_ns[row])))
            elif said != ABSENT and not is_stale:
                self._began_ns.pop(stream, None)
                yield from self._out_of_alarm(task, row, stream, touched)

    def _in_alarm(self, task: Task, verdict: AlarmVerdict) -> Iterator[AlarmVerdict]:
        if verdict.stream not in self.served and self._may_try(verdict.stream, int(task.verdicts.time_ns[verdict.row])):
            yield verdict

    def _too_old(self, verdict: AlarmVerdict) -> Iterator[AlarmVerdict]:
        yield verdict

    def _out_of_alarm(self, task: Task, row: int, stream: str, is_attacked: bool) -> Iterator[AlarmVerdict]:
        self._forget(stream)
        yield from ()

    def _forget(self, stream: str) -> None:
        self.served.discard(stream)
        self._retries.pop(stream, None)

    def _may_try(self, stream: str, time_ns: int) -> bool:
        return stream not in self._retries or time_ns >= self._retries[stream].next_ns

    def _has_held(self, lasted_ns: int, period_ns: int) -> bool:
        """Jitter is forgiven, up to the whole number of periods that is nearest. One verdict alone lasts no time."""
        whole_ns = round(lasted_ns / period_ns) * (period_ns + MICROSECOND_NS)
        return max(lasted_ns, min(whole_ns, lasted_ns + period_ns // 4)) >= self._held_ns
