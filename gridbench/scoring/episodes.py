"""True events and alarms, as episodes in each stream. docs/scoring.md gives the rules."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Flags, Ints
from gridbench.core.clock import SECOND_NS
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.notes import Note
from gridbench.detecting.verdicts import Verdicts

HOLD_OFF_NS = SECOND_NS  # an alarm ends once the detector has not alarmed for this long
GRACE_S = 2.0  # after an event, which stays in a detector's window for a while
# A detector flickers if it turned to an alarm this often in its last verdicts outside events.
FLICKER_TURNS, FLICKER_VERDICTS = 3, 30


def pause_ns_for(detects: str) -> int:
    """An attack that strikes on and off, or passes through zero, is still one attack."""
    return HOLD_OFF_NS if detects == "attacks" else 0


@dataclass(eq=False)
class TrueEvent:
    label: str
    onset_ns: int
    end_ns: int  # as far as is known
    detectable: bool  # not by a detector that flickered as it began, whose turns come by chance
    device_ns: int | None
    judged: bool = False  # a verdict has fallen due on it
    delay_s: float | None = None
    identified: bool = False


@dataclass(eq=False)
class Alarm:
    note: Note  # of its start
    last_ns: int
    false: bool = False  # some of it is in normal time
    true: bool = False  # some of it is in an event
    labelled: bool = False

    @property
    def outcome(self) -> str:
        if self.false:
            return "false"
        if self.true:
            return "true"
        return "late" if self.labelled else "unlabelled"


class Row(NamedTuple):
    time_ns: int
    elapsed_ns: int  # at the stream's own pace
    device_ns: int
    given_ns: int  # when the verdict existed
    truth: str
    onset_ns: int
    seen: str
    due: bool


class RowOutcome(NamedTuple):
    """What one row means for the events and the alarms."""

    row: int
    given_ns: int
    event: TrueEvent | None
    detects: bool  # it is an alarm, and the event has been detected
    identifies: bool
    alarm: Alarm | None


class Episodes:
    """Follows one detector's attacked twin. An absent verdict is no alarm, and no turn from one."""

    def __init__(
        self,
        detector: str,
        note: Callable[[Note], None],
        grace_ns: int,
        pause_ns: int = 0,
        is_relay: bool = False,
    ) -> None:
        """An event whose label comes back within `pause_ns` has not ended. A relay has grace only to reset."""
        self._rules = _Rules(detector, note, grace_ns, pause_ns, is_relay)
        self._busy: dict[str, _StreamEpisodes] = {}  # the other streams have been quiet for a while

    def follow(self, verdicts: Verdicts, elapsed_ns: Ints) -> tuple[list[RowOutcome], Flags]:
        """The rows that are in an event or an alarm, and which of all rows are in normal time."""
        in_normal_time = verdicts.truth == NORMAL
        eventful = (verdicts.labelled & ~in_normal_time) | (verdicts.available & (verdicts.seen != NORMAL))
        if not self._busy and not eventful.any():
            return [], in_normal_time
        names = verdicts.group.streams
        is_followed = np.fromiter(map(self._busy.__contains__, names), bool)
        is_followed[verdicts.stream[eventful]] = True
        followed = np.flatnonzero(is_followed[verdicts.stream])
        times_ns = verdicts.time_ns, elapsed_ns, verdicts.device_ns, verdicts.given_ns
        columns = *times_ns, verdicts.truth, verdicts.onset_ns, verdicts.seen, verdicts.ticks > 0
        rows = map(Row._make, zip(*(column[followed].tolist() for column in columns), strict=True))
        places = followed.tolist(), verdicts.stream[followed].tolist(), eventful[followed].tolist()
        outcomes = []
        for row, index, number, is_eventful in zip(rows, *places, strict=True):
            name = names[number]
            if name not in self._busy:
                if not is_eventful:
                    continue
                self._busy[name] = _StreamEpisodes(name, self._rules, row)
            stream = self._busy[name]
            outcome = stream.follow(index, row)
            in_normal_time[index] = stream.in_normal_time
            if outcome.event or outcome.alarm:
                outcomes.append(outcome)
            elif stream.is_quiet():
                del self._busy[name]
        return outcomes, in_normal_time

    def open_alarms(self) -> list[Note]:
        return [stream.alarm.note for stream in self._busy.values() if stream.alarm]

    def close(self) -> None:
        for stream in self._busy.values():
            stream.close()
        self._busy.clear()


class _Rules(NamedTuple):
    detector: str
    note: Callable[[Note], None]
    grace_ns: int
    pause_ns: int
    is_relay: bool


@dataclass
class _StreamEpisodes:
    """One stream's episodes. They go by its own time, because a backlog of many minutes can arrive in a second."""

    name: str
    rules: _Rules
    last_row: Row
    own_ns: int = 0
    events: list[TrueEvent] = field(default_factory=list)  # those that overlap now; the last one has the label
    unjudged: TrueEvent | None = None  # it came and went between two verdicts, so the next one may detect it
    alarm: Alarm | None = None
    said: str = NORMAL
    truth: str = NORMAL
    ended_ns: int | None = None  # in its own time, when the last event ended
    alarmed_ns: int = 0  # likewise, the last verdict that was an alarm
    in_normal_time: bool = False
    turns: deque[bool] = field(default_factory=lambda: deque(maxlen=FLICKER_VERDICTS))  # outside events
    _detecting: tuple[TrueEvent, Alarm] | None = None

    def follow(self, index: int, row: Row) -> RowOutcome:
        step_ns = max(row.elapsed_ns - self.last_row.elapsed_ns, 0)
        self.own_ns += step_ns
        before, self.last_row = self.last_row, row
        if self._detecting and row.due and (row.truth, row.seen) == (before.truth, before.seen):
            return self._go_on(index, row, *self._detecting)
        event = self._follow_truth(row, step_ns)
        if row.due:
            event = event or self.unjudged
        trips_anew = self.said == NORMAL and row.seen not in (NORMAL, ABSENT)
        if self.rules.is_relay and trips_anew and event is None and not self.events:
            self.ended_ns = None
        self.in_normal_time = row.truth == NORMAL and event is None and self._is_past_the_end(self.rules.grace_ns)
        alarms = row.seen not in (NORMAL, ABSENT)
        if row.seen != ABSENT:
            self._follow_verdict(row, event)
        self._follow_alarm(row, alarms, event)
        if row.due:
            self._end_unjudged()
            if event:
                event.judged = True
        detects = alarms and event is not None and event.delay_s is not None
        identifies = event is not None and event.identified and row.seen == event.label
        self._detecting = None
        if event and self.alarm and detects and row.due and row.truth == event.label:
            self._detecting = event, self.alarm
        return RowOutcome(index, row.given_ns, event, detects, identifies, self.alarm if alarms else None)

    def _go_on(self, index: int, row: Row, event: TrueEvent, alarm: Alarm) -> RowOutcome:
        """The same alarm on the same event, as most rows of an event are."""
        event.end_ns = alarm.last_ns = row.time_ns
        self.alarmed_ns = self.own_ns
        return RowOutcome(index, row.given_ns, event, True, event.identified and row.seen == event.label, alarm)

    def is_quiet(self) -> bool:
        """Nothing that it remembers can matter any more."""
        under_way = self.events or self.unjudged or self.alarm or self.said != NORMAL
        return not under_way and not any(self.turns) and self._is_past_the_end(self.rules.grace_ns)

    def _is_past_the_end(self, by_ns: int) -> bool:
        return self.ended_ns is None or self.own_ns >= self.ended_ns + by_ns

    def close(self) -> None:
        self._end_events(kept=0)
        self._end_unjudged()
        self._end_alarm()

    def _follow_truth(self, row: Row, step_ns: int) -> TrueEvent | None:
        """The event that this row is in."""
        was_event = self.truth not in (NORMAL, ABSENT)
        if was_event and row.truth != self.truth:
            ended = self.events[-1]
            ended.end_ns = min(max(row.onset_ns, ended.end_ns), row.time_ns)
            self.ended_ns = self.own_ns - min(row.time_ns - ended.end_ns, step_ns)
        self.truth = row.truth
        if row.truth in (NORMAL, ABSENT):
            if self.events and self._is_past_the_end(self.rules.pause_ns):
                self._end_events(kept=0)
            return None
        labels = [event.label for event in self.events]
        if row.truth in labels:  # the events that had covered it are over
            self._end_events(kept=labels.index(row.truth) + 1)
        else:
            flickers = sum(self.turns) >= FLICKER_TURNS
            self.events.append(TrueEvent(row.truth, row.onset_ns, row.time_ns, not flickers, row.device_ns or None))
            self._note_event(self.events[-1], ended=False)
        self.events[-1].end_ns = row.time_ns
        return self.events[-1]

    def _follow_verdict(self, row: Row, event: TrueEvent | None) -> None:
        before, self.said = self.said, row.seen
        turns = row.seen not in (before, NORMAL)
        if event is None:
            if row.truth == NORMAL:
                self.turns.append(turns)
        elif turns and event.detectable:
            is_right = row.seen == event.label
            event.identified = event.identified or is_right
            if event.delay_s is None and (before == NORMAL or is_right):
                event.delay_s = round((row.given_ns - event.onset_ns) / SECOND_NS, 3)

    def _follow_alarm(self, row: Row, alarms: bool, event: TrueEvent | None) -> None:
        if not alarms:
            if self.alarm and row.due and self.own_ns - self.alarmed_ns >= HOLD_OFF_NS:
                self.alarm.note = replace(self.alarm.note, fell_silent=self.said != NORMAL)
                self._end_alarm()
            return
        if self.alarm is None:
            note = Note(row.time_ns, "alarm", self.name, row.seen, self.rules.detector, device_ns=row.device_ns or None)
            self.alarm = Alarm(note, row.time_ns)
            self.rules.note(note)
        alarm = self.alarm
        alarm.last_ns, self.alarmed_ns = row.time_ns, self.own_ns
        alarm.false = alarm.false or self.in_normal_time
        alarm.true = alarm.true or event is not None
        alarm.labelled = alarm.labelled or row.truth != ABSENT

    def _end_events(self, kept: int) -> None:
        while len(self.events) > kept:
            event = self.events.pop()
            if event.judged:
                self._note_event(event, ended=True)
            else:
                self._end_unjudged()
                self.unjudged = event

    def _end_unjudged(self) -> None:
        if self.unjudged:
            self._note_event(self.unjudged, ended=True)
            self.unjudged = None

    def _note_event(self, event: TrueEvent, ended: bool) -> None:
        note = Note(event.onset_ns, "event", self.name, event.label, self.rules.detector, device_ns=event.device_ns)
        if ended:
            outcome = "missed" if event.delay_s is None else "detected"
            note = replace(
                note, end_ns=event.end_ns, outcome=outcome, delay_s=event.delay_s, identified=event.identified
            )
        self.rules.note(note)

    def _end_alarm(self) -> None:
        if self.alarm:
            self.rules.note(replace(self.alarm.note, end_ns=self.alarm.last_ns, outcome=self.alarm.outcome))
            self.alarm = None
