"""Carries out the bench's actions when their alarms have held. It sees only verdicts, and so no attack's probes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from gridbench.bench.files.actions import Action
from gridbench.bench.pipeline.timeline import Entry, Timeline
from gridbench.clock import SECOND_NS, Clock, to_ns
from gridbench.ingest.source import LinkFailed
from gridbench.ingest.writes import LATE_NS, UNCONFIRMED, PendingCommand
from gridbench.links.link import Link
from gridbench.links.output import Alarm, Output
from gridbench.scoring.summary import ActionCounts, ActionResult
from gridbench.streams import ABSENT, NORMAL, Block, Note, Verdicts
from gridbench.worker import Worker

CONFIRMED_WITHIN_NS = SECOND_NS  # of the last moment for sending
STALE_MS = 10_000  # a verdict that comes so long after its sample moves no hardware
DONE, WITHHELD = "done", "withheld"


class _Sending(NamedTuple):
    alarm: Alarm
    steps: list[str]  # the steps and phases in which it fell due


@dataclass
class _Progress:
    """Of one action."""

    action: Action
    result: ActionResult
    worker: Worker
    since_ns: dict[str, int] = field(default_factory=dict)  # for each stream that is in alarm
    has_fired: set[str] = field(default_factory=set)  # the streams whose present alarm has had its action
    last_ns: int | None = None
    entry: Entry | None = None  # of its event, in the timeline

    def falls_due(self, stream: str, said: str, time_ns: int, jitter_ns: int) -> bool:
        """A verdict that is absent starts the count again, but does not end the alarm."""
        action = self.action
        if said in (NORMAL, ABSENT) or action.label not in (None, said):
            self.since_ns.pop(stream, None)
            if said != ABSENT:
                self.has_fired.discard(stream)
            return False
        held_ns = time_ns - self.since_ns.setdefault(stream, time_ns)
        is_resting = self.last_ns is not None and (time_ns - self.last_ns) / SECOND_NS < action.rests_s
        if stream in self.has_fired or held_ns + jitter_ns < to_ns(action.held_s) or (is_resting and action.rests_s):
            return False
        self.has_fired.add(stream)
        self.last_ns = time_ns
        return True


class Actions:
    def __init__(
        self,
        actions: Mapping[str, Action],
        timeline: Timeline,
        note: Callable[[Note], None],
        live_clock: Clock | None,
        links: Mapping[str, Link],
    ) -> None:
        """With no live clock, nothing leaves the bench."""
        self._timeline, self._note, self._clock, self._links = timeline, note, live_clock, links
        self._progress = {name: _Progress(one, _new_result(one), Worker(name)) for name, one in actions.items()}
        self._sending: list[_Sending] = []
        self._is_over = False

    @property
    def is_sending(self) -> bool:
        return bool(self._sending)

    def withhold(self) -> None:
        """The run is over."""
        self._clock, self._is_over = None, True

    def follow(self, rows: Block | Verdicts) -> None:
        for progress in self._progress.values():
            if isinstance(rows, Verdicts) and rows.detector == progress.action.alarm:
                self._follow(progress, rows)

    def _follow(self, progress: _Progress, verdicts: Verdicts) -> None:
        action, given_ns = progress.action, verdicts.given_ns
        jitter_ns = verdicts.group.arrival_period_ns // 4
        to_send = []
        for row, (stream, said) in enumerate(zip(verdicts.stream_names(), verdicts.seen, strict=True)):
            if not progress.falls_due(stream, said, int(verdicts.time_ns[row]), jitter_ns):
                continue
            due_ns = int(given_ns[row])
            alarm = Alarm(action.name, action.alarm, stream, said, due_ns, PendingCommand(due_ns + LATE_NS))
            steps = self._timeline.names_at(due_ns)
            if self._clock and verdicts.latency_ms[row] > STALE_MS:
                self._record(alarm, steps, "not_sent", "its verdict came too long after its sample")
            elif action.event and not self._is_over:
                self._cause(progress, alarm, steps)
            elif action.output and self._clock:
                self._sending.append(_Sending(alarm, steps))
                to_send.append(alarm)
            else:
                self._record(alarm, steps, WITHHELD)
        if action.output and self._clock and to_send:
            progress.worker.submit(partial(_send, action.output, to_send, self._clock, self._links))

    def _cause(self, progress: _Progress, alarm: Alarm, steps: list[str]) -> None:
        assert progress.action.event is not None
        occurrence = self._timeline.add(progress.action.event, alarm.time_ns, again=progress.entry)
        progress.entry = occurrence.entry
        if occurrence.sending:
            self._sending.append(_Sending(alarm._replace(command=occurrence.sending), steps))
        else:
            self._record(alarm, steps, DONE)

    def settle(self, now_ns: int, closing: bool = False) -> None:
        """Note what has come of the commands that were on their way."""
        waiting = []
        for alarm, steps in self._sending:
            command = alarm.command
            if closing or now_ns > command.by_ns:
                command.withdraw()
            if command.is_confirmed:
                self._record(alarm, steps, DONE)
            elif command.failure or closing or now_ns > command.by_ns + CONFIRMED_WITHIN_NS:
                cause = command.failure or UNCONFIRMED
                self._record(alarm, steps, "unconfirmed" if cause == UNCONFIRMED else "not_sent", cause)
            else:
                waiting.append(_Sending(alarm, steps))
        self._sending = waiting

    def _record(self, alarm: Alarm, steps: Sequence[str], outcome: str, failure: str = "") -> None:
        result = self._progress[alarm.action].result
        text = f"{result.text}, for {alarm.label} on {alarm.stream}" + (f", failed: {failure}" if failure else "")
        self._note(Note(alarm.time_ns, "action", alarm.action, text, alarm.detector, outcome=outcome))
        if failure:
            result.failed, result.failure = result.failed + 1, result.failure or failure
            return
        result.withheld += outcome == WITHHELD
        at_s = round((alarm.time_ns - self._timeline.origin_ns) / SECOND_NS, 3)
        for counts in (result, *(result.steps.setdefault(name, ActionCounts()) for name in dict.fromkeys(steps))):
            counts.fired += 1
            counts.first_s = at_s if counts.first_s is None else counts.first_s

    def results(self) -> dict[str, ActionResult]:
        return {name: progress.result for name, progress in self._progress.items()}

    def troubles(self) -> list[str]:
        return [f"{name} failed: {result.failure}" for name, result in self.results().items() if result.failed]

    def close(self) -> None:
        for progress in self._progress.values():
            progress.worker.close()


def _new_result(action: Action) -> ActionResult:
    return ActionResult(
        text=action.describe(), detector=action.alarm, fired=0, first_s=None, withheld=0, failed=0, failure="", steps={}
    )


def _send(output: Output, alarms: Sequence[Alarm], clock: Clock, links: Mapping[str, Link]) -> None:
    try:
        output.send(alarms, clock, links)
    except LinkFailed as failure:
        for alarm in alarms:
            alarm.command.withdraw(f"it was not sent, since {failure}")
