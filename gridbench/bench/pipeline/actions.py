"""Carries out the bench's actions when their alarms have held. It sees only verdicts, and so no attack's probes."""

import math
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from itertools import filterfalse
from typing import NamedTuple

from gridbench.bench.files.actions import Action
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.pipeline.action_log import DONE, NOT_SENT, WITHHELD, ActionLog
from gridbench.bench.pipeline.cleared_alarms import ClearedAlarms
from gridbench.bench.pipeline.held_alarms import HeldAlarms
from gridbench.bench.pipeline.judge import Task
from gridbench.bench.pipeline.succession import Predecessor, heirs
from gridbench.bench.pipeline.switches import Retries, Switched, Switches
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.core.clock import NEVER_NS, SECOND_NS, Clock, to_ns
from gridbench.core.notes import Note
from gridbench.core.steps import Event
from gridbench.core.worker import Worker
from gridbench.ingest.source import LinkFailed
from gridbench.ingest.writes import LATE_NS, PendingCommand
from gridbench.links.link import Link
from gridbench.links.output import Firing, Origin, Output
from gridbench.scoring.summary import LeftSwitched

CONFIRMED_WITHIN_NS = SECOND_NS  # of the last moment for sending
ENDINGS_KEPT = 400  # a virtual drill tells of those of a whole step ahead
CONSOLE = "console"  # stands for the drill, where an operator plays steps on a bench that has none


class Outside(NamedTuple):
    """How a live run reaches hardware, and what it says of itself there."""

    clock: Clock
    links: Mapping[str, Link]
    run: str
    drill: str | None


class _Sending(NamedTuple):
    alarm: Firing
    steps: list[str]  # the steps and phases in which it fell due
    resets: Switched | None = None


@dataclass
class _State:
    """The state of one action."""

    action: Action
    alarms: HeldAlarms
    lasts_ns: int  # its event is not caused again while it lasts, or a load would be shed twice over
    caused_ns: int | None = None
    endings_ns: deque[int] = field(default_factory=lambda: deque(maxlen=ENDINGS_KEPT))  # of events that end its own
    retries: Retries = field(default_factory=Retries)

    def must_wait(self, time_ns: int) -> bool:
        caused_ns = self.caused_ns
        if caused_ns is None:
            return time_ns < self.retries.next_ns
        is_ended = any(caused_ns < ending_ns <= time_ns for ending_ns in self.endings_ns)
        return bool(self.lasts_ns) and time_ns - caused_ns < self.lasts_ns and not is_ended


class Actions:
    def __init__(
        self,
        equipment: Equipment,
        timeline: Timeline,
        note: Callable[[Note], None],
        outside: Outside | None,
        recorded: Mapping[str, Sequence[Note]],
    ) -> None:
        """With no `outside`, nothing leaves the bench. A replay repeats the firings of the `recorded` actions."""
        self._equipment, self._timeline, self._outside = equipment, timeline, outside
        self._is_live = outside is not None
        self.is_over = False  # the run; then no further alarm acts
        self.visiting_drill: str | None = None  # the name of one that can set an action off
        # Is told of each event that a write has caused: the event, its time, and whether it was a trip or a reset.
        self.on_written_event: Callable[[Event, int, bool], None] = lambda _event, _time_ns, _is_trip: None
        self.log = ActionLog(equipment.actions, timeline.origin_ns, note)
        self.switches = Switches()
        self._states = {name: self._new_state(action) for name, action in equipment.actions.items()}
        self._recorded_actions = set(recorded)
        self._recorded = deque(sorted((one for own in recorded.values() for one in own), key=lambda one: one.time_ns))
        self._sending: list[_Sending] = []
        self._handed_over: list[_Sending] = []
        self._workers: dict[str, Worker] = {}
        timeline.on_event = self._follow_event

    def _new_state(self, action: Action) -> _State:
        kind = self._equipment.event_kinds.get(action.event_kind or "")
        alarms = ClearedAlarms(action) if action.on == "cleared" else HeldAlarms(action)
        if action.event_kind is None or (kind and kind.is_momentary):
            return _State(action, alarms, lasts_ns=0)
        return _State(action, alarms, NEVER_NS if math.isinf(action.lasts_s) else to_ns(action.lasts_s))

    @property
    def is_sending(self) -> bool:
        return bool(self._sending)

    def follow(self, task: Task) -> None:
        for state in self._states.values():
            if task.verdicts.detector == state.action.alarm:
                self._follow(state, task)

    def first_event_ns(self, task: Task) -> int:
        """Say when these verdicts would first have an action cause its event, or NEVER_NS. Nothing changes."""
        given_ns, first_ns = task.verdicts.given_ns.tolist(), NEVER_NS
        for state in self._states.values():
            if state.action.event and task.verdicts.detector == state.action.alarm:
                dues_ns = (given_ns[due.row] for due in deepcopy(state.alarms).follow(task))
                first_ns = min(first_ns, next(filterfalse(state.must_wait, dues_ns), NEVER_NS))
        return first_ns

    def _follow(self, state: _State, task: Task) -> None:
        action, verdicts = state.action, task.verdicts
        given_ns = verdicts.given_ns
        to_send = []
        for row, stream, is_too_old, is_attacked, label, since_ns in state.alarms.follow(task):
            due_ns = int(given_ns[row])
            if is_too_old:
                self.log.too_old(action.name, due_ns, f"{label} on {stream}")
                if not task.stale[row]:
                    self.log.hindered[action.name] = "its detector's verdicts came too long after their samples"
                elif is_attacked:
                    self.log.hindered[action.name] = "the attack met only readings that were too old to act"
                continue
            if action.name in self._recorded_actions or state.must_wait(due_ns):
                continue
            state.alarms.served.add(stream)
            state.caused_ns = due_ns
            within_ns = action.output.sent_within_ns if action.output else LATE_NS
            command, origin = PendingCommand(due_ns + within_ns), self._origin(due_ns, is_attacked)
            alarm = Firing(action.name, action.alarm, stream, label, due_ns, command, origin, action.on, since_ns)
            sending = _Sending(alarm, self._timeline.names_at(due_ns))
            if self.is_over:
                self._record(sending, WITHHELD)
            elif action.event:
                self._cause(action.event, sending)
            elif action.output and (self._is_live or self._is_simulated(action)):
                self._sending.append(sending)
                to_send.append(alarm)
            else:
                self._record(sending, WITHHELD)
        if action.output and to_send:
            self._submit(action.output, to_send)

    def _is_simulated(self, action: Action) -> bool:
        return action.output is not None and action.output.is_simulated(self._timeline.links)

    def _origin(self, time_ns: int, is_attacked: bool) -> Origin:
        if self._outside is None:
            return Origin("", None, is_attacked)
        by_hand = CONSOLE if self._timeline.is_operated_at(time_ns) else None
        return Origin(self._outside.run, self._outside.drill or self.visiting_drill or by_hand, is_attacked)

    def _submit(self, output: Output, alarms: Sequence[Firing]) -> None:
        """The commands for one receiver share a thread, so that they keep their order."""
        if output.is_simulated(self._timeline.links):
            output.simulate(alarms, self._timeline.links)
            return
        assert self._outside is not None
        worker = self._workers.setdefault(output.queue, Worker(output.queue))
        worker.submit(partial(_send, output, alarms, self._outside))

    def _cause(self, event: Event, sending: _Sending) -> None:
        occurrence = self._timeline.act(event, sending.alarm.time_ns)
        if occurrence.sending:
            self._sending.append(sending._replace(alarm=sending.alarm._replace(command=occurrence.sending)))
        else:
            self._record(sending, DONE)

    def _follow_event(self, kind_name: str, event: Event | None, time_ns: int) -> None:
        """Note which actions' events this one ends. Only the kind is known of an event that is merely recorded."""
        for state in self._states.values():
            own = state.action.event
            if event and own:
                is_ended = event.ends(own) and self._equipment.share_a_plant(event.source, own.source)
            else:
                is_ended = bool(state.lasts_ns) and self._equipment.event_kinds.get(kind_name, Event).ends_all
            if is_ended:
                state.endings_ns.append(time_ns)

    def settle(self, now_ns: int, closing: bool = False) -> None:
        """Note what has come of the commands that were on their way, and reset the coils whose alarms are over."""
        while self._recorded and (closing or self._recorded[0].time_ns <= now_ns):
            note = self._recorded.popleft()
            self.log.repeat(note, self._timeline.names_at(note.time_ns))
        sending, self._sending = self._sending, []
        for one in sending:
            if one.alarm.command.is_settled(now_ns, closing, CONFIRMED_WITHIN_NS):
                self._conclude(one, now_ns)
            else:
                self._sending.append(one)
        if not self.is_over:
            self.reset_coils(now_ns)

    def reset_coils(self, now_ns: int) -> None:
        """Once the run is over, that includes those which are reset at its end."""
        busy = {one.alarm.action for one in self._sending}

        def is_clear(action: str) -> bool:
            return not self._states[action].alarms.served and action not in busy

        for switched in self.switches.take_due(now_ns, is_clear, is_ending=self.is_over):
            alarm = switched.alarm._replace(time_ns=now_ns, command=PendingCommand(now_ns + LATE_NS))
            self._sending.append(_Sending(alarm, [], resets=switched))
            self._submit(switched.switch.undoing, [alarm])

    def _conclude(self, sending: _Sending, now_ns: int) -> None:
        alarm, command = sending.alarm, sending.alarm.command
        failure = "" if command.is_confirmed else command.failure
        output = sending.resets.switch.undoing if sending.resets else self._states[alarm.action].action.output
        if output and not failure and (event := output.event_caused(self._timeline.links)):
            self.on_written_event(event, alarm.time_ns, sending.resets is None)
        if sending.resets:
            self.log.reset(alarm.action, alarm.time_ns, sending.resets.switch.undoing.describe(), failure)
            if failure:
                self.switches.put_back(sending.resets, command.is_in_doubt, now_ns)
            return
        if output and output.switch and (command.is_confirmed or command.is_in_doubt):
            self.switches.add(output.switch, alarm)
        self._record(sending, command.failed_as if failure else DONE, failure)
        if failure and output and output.is_tried_again:
            self._states[alarm.action].alarms.try_again(alarm.stream, now_ns)

    def _record(self, sending: _Sending, outcome: str, failure: str = "") -> None:
        alarm = sending.alarm
        self.log.fired(alarm.action, alarm.time_ns, alarm.cause, sending.steps, outcome, failure)
        state = self._states[alarm.action]
        if not failure:
            state.retries = Retries()
        elif state.action.event:
            state.caused_ns = None
            state.retries.failed(alarm.time_ns)
            if outcome == NOT_SENT:  # one that may have acted waits for the next alarm
                state.alarms.served.discard(alarm.stream)

    def left_switched(self) -> list[LeftSwitched]:
        """An emulated plant ends with the bench, so nothing is left switched in one."""
        return [one for one in self.switches.left() if not self._is_simulated(self._states[one.by].action)]

    @property
    def is_resetting(self) -> bool:
        return any(one.resets for one in self._sending)

    def hand_over(self, lasting: Collection[str]) -> None:
        """Leave to the next run the pages that are on their way, so that a slow server holds up no reload."""
        for one in list(self._sending):
            output = self._states[one.alarm.action].action.output
            if one.alarm.action in lasting and output and output.is_tried_again:
                self._sending.remove(one)
                self._handed_over.append(one)

    def take_over(self, earlier: "Actions", predecessors: Mapping[str, Predecessor]) -> None:
        """Go on from the run before a reload, so that an alarm which lasts neither acts twice nor loses its end."""
        for name, predecessor in predecessors.items():
            state, before = self._states[name], earlier._states[predecessor.name]
            if predecessor.is_same_alarm:
                state.alarms.take_over(before.alarms, predecessor.is_same_action)
            if predecessor.is_same_action:
                state.caused_ns, state.endings_ns = before.caused_ns, before.endings_ns
        names, outputs = heirs(predecessors), {name: one.action.output for name, one in self._states.items()}
        switches = {name: output.switch for name, output in outputs.items() if output and output.switch}
        self.switches.take_over(earlier.switches, names, switches)
        self._sending = [
            _Sending(one.alarm._replace(action=names[one.alarm.action]), []) for one in earlier._handed_over
        ]
        self._workers = earlier._workers

    def close(self) -> None:
        for worker in self._workers.values():
            worker.give_up()


def _send(output: Output, alarms: Sequence[Firing], outside: Outside) -> None:
    try:
        output.send(alarms, outside.clock, outside.links)
    except LinkFailed as failure:
        for alarm in alarms:
            alarm.command.withdraw(f"it was not sent, since {failure}")
