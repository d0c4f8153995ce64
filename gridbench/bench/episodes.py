"""True events and alarms, as unbroken episodes in each stream."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gridbench.clock import SECOND_NS
from gridbench.streams import ABSENT, NORMAL, Note, Verdicts

HOLD_OFF_NS = SECOND_NS  # an alarm ends once the detector has not alarmed for this long


@dataclass(slots=True)
class _Event:
    label: str
    onset_ns: int
    last_ns: int
    delay_s: float | None = None
    identified: bool = False


@dataclass(slots=True)
class _Alarm:
    label: str
    start_ns: int
    last_ns: int
    true: bool = False  # it overlaps a true event
    labelled: bool = False


class Episodes:
    """Follows one detector's attacked twin. An absent verdict is no alarm."""

    def __init__(self, detector: str, note: Callable[[Note], None] | None = None) -> None:
        self._detector = detector
        self._note = note or (lambda _: None)
        self._events: dict[str, _Event] = {}
        self._alarms: dict[str, _Alarm] = {}
        self.events = self.identified = self.alarms = self.false_alarms = 0
        self.delays_ms: Counter[int] = Counter()  # one count for each detected event

    def add(self, verdicts: Verdicts, since_ns: int = 0) -> None:
        eventful = ((verdicts.truth != NORMAL) & verdicts.labelled) | ((verdicts.seen != NORMAL) & verdicts.available)
        if not (eventful.any() or self._events or self._alarms):
            return
        names = verdicts.group.streams
        busy = {names[stream] for stream in verdicts.stream[eventful].tolist()}
        onsets_ns = np.maximum(verdicts.onset_ns, since_ns)
        columns = verdicts.stream, verdicts.time_ns, verdicts.truth, onsets_ns, verdicts.seen
        for stream, time_ns, truth, onset_ns, seen in zip(*(column.tolist() for column in columns), strict=True):
            if (name := names[stream]) in busy or name in self._events or name in self._alarms:
                self._follow(name, time_ns, truth, onset_ns, seen)

    def close(self) -> None:
        for stream, event in list(self._events.items()):
            self._end_event(stream, event.last_ns)
        for stream in list(self._alarms):
            self._end_alarm(stream)

    def _follow(self, stream: str, time_ns: int, truth: str, onset_ns: int, seen: str) -> None:
        if stream in self._events and self._events[stream].label != truth:
            self._end_event(stream, max(onset_ns, self._events[stream].last_ns))
        if truth not in (NORMAL, ABSENT) and stream not in self._events:
            self.events += 1
            self._events[stream] = _Event(truth, onset_ns, time_ns)
            self._note(Note(onset_ns, "event", stream, truth, self._detector))
        if event := self._events.get(stream):
            event.last_ns = time_ns
        if seen in (NORMAL, ABSENT):
            if stream in self._alarms and time_ns - self._alarms[stream].last_ns >= HOLD_OFF_NS:
                self._end_alarm(stream)
            return
        if stream not in self._alarms:
            self.alarms += 1
            self._alarms[stream] = _Alarm(seen, time_ns, time_ns)
            self._note(Note(time_ns, "alarm", stream, seen, self._detector))
        alarm = self._alarms[stream]
        alarm.last_ns = time_ns
        alarm.true = alarm.true or bool(event)
        alarm.labelled = alarm.labelled or truth != ABSENT
        if event and event.delay_s is None:
            delay_ms = round((time_ns - event.onset_ns) / 1e6)
            self.delays_ms[delay_ms] += 1
            event.delay_s = delay_ms / 1000
        if event and seen == truth and not event.identified:
            event.identified = True
            self.identified += 1

    def _end_event(self, stream: str, end_ns: int) -> None:
        event = self._events.pop(stream)
        outcome = "missed" if event.delay_s is None else "detected"
        self._note(Note(event.onset_ns, "event", stream, event.label, self._detector, end_ns, outcome, event.delay_s))

    def _end_alarm(self, stream: str) -> None:
        alarm = self._alarms.pop(stream)
        outcome = "true" if alarm.true else "false" if alarm.labelled else "unlabelled"
        self.false_alarms += outcome == "false"
        self._note(Note(alarm.start_ns, "alarm", stream, alarm.label, self._detector, alarm.last_ns, outcome))
