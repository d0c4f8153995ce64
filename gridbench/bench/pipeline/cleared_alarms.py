"""Says when an action with `on: cleared` falls due: once a verdict has shown that its alarm is over."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gridbench.bench.files.actions import Action
from gridbench.bench.pipeline.held_alarms import AlarmVerdict, HeldAlarms
from gridbench.bench.pipeline.judge import Task


@dataclass
class _Raised:
    """An alarm that has held."""

    verdict: AlarmVerdict
    lacking: int  # of the detector's channels, when it did
    has_ended: bool = False


class ClearedAlarms(HeldAlarms):
    """Here a stream is `served` once the end of its last alarm has had its action.

    A detector may answer `normal` only because the sensor that showed the trouble has died, so that clears nothing.
    """

    def __init__(self, action: Action) -> None:
        super().__init__(action)
        self._raised: dict[str, _Raised] = {}

    def take_over(self, earlier: HeldAlarms, is_same_action: bool) -> None:
        assert isinstance(earlier, ClearedAlarms)
        standing = {stream: one for stream, one in earlier._raised.items() if is_same_action or not one.has_ended}
        self._raised = {stream: _Raised(one.verdict, one.lacking, one.has_ended) for stream, one in standing.items()}
        if is_same_action:
            super().take_over(earlier, is_same_action)

    def _in_alarm(self, task: Task, verdict: AlarmVerdict) -> Iterator[AlarmVerdict]:
        raised = self._raised.get(verdict.stream)
        if raised is None or raised.has_ended:
            self._forget(verdict.stream)
            self._raised[verdict.stream] = _Raised(verdict, _lacking(task, verdict.row))
        yield from ()

    def _too_old(self, verdict: AlarmVerdict) -> Iterator[AlarmVerdict]:
        yield from ()

    def _out_of_alarm(self, task: Task, row: int, stream: str, is_attacked: bool) -> Iterator[AlarmVerdict]:
        raised = self._raised.get(stream)
        if raised is None or stream in self.served or _lacking(task, row) > raised.lacking:
            return
        raised.has_ended = True
        if self._may_try(stream, int(task.verdicts.time_ns[row])):
            yield raised.verdict._replace(row=row, is_attacked=is_attacked or raised.verdict.is_attacked)


def _lacking(task: Task, row: int) -> int:
    """Count the detector's channels that have no true reading in a verdict's newest sample."""
    if task.windows is None:
        return 0
    return int(np.isnan(task.windows.clean[task.asked == row, -1]).sum())
