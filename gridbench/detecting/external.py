"""A detector outside the bench, such as a relay: what it has said, and the port that turns that into verdicts."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gridbench.core.arrays import Floats, Ints
from gridbench.core.clock import SECOND_NS
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.streams import Group
from gridbench.detecting.port import Port, Reply
from gridbench.models.card import Card
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.sessions import Answers, Remark, Windows

LONGEST_WAIT_NS = SECOND_NS // 4  # after a sample, for what the device makes of it; but well before the next one
MOST_CHANGES = 10_000  # that a live run remembers

_time_of = attrgetter("time_ns")


class DeviceState(NamedTuple):
    """What a device says from some moment on."""

    time_ns: int
    label: str  # ABSENT while nothing shows it to be alive, or its answer cannot be read
    cause: str = ""  # of that


class CleanVerdict(NamedTuple):
    """What a device said in the pass without attacks from some moment on, and what was true there."""

    time_ns: int  # on the clock of the present run
    label: str
    truth: str


@dataclass
class DeviceRecord:
    """All that one run knows of a device."""

    states: list[DeviceState] = field(default_factory=list)
    known_until_ns: int = 0
    clean_pass: Sequence[CleanVerdict] = ()
    is_attacked: bool = False  # by the drill's script
    starved_ns: int = 0  # when an attack last kept a whole sample from it, so that it had nothing to read

    def add(self, state: DeviceState) -> bool:
        """Return whether it is a change."""
        if self.states and self.states[-1][1:] == state[1:]:
            return False
        self.states.append(state)
        return True

    def forget(self) -> None:
        del self.states[:-MOST_CHANGES]

    def said(self, after_ns: int, until_ns: int) -> DeviceState:
        """Return the state at the end of a stretch, or an alarm that has come and gone within it."""
        first, last = (bisect_right(self.states, time_ns, key=_time_of) for time_ns in (after_ns, until_ns))
        if not self.states:
            return DeviceState(0, ABSENT, "it has not answered")
        alarms = [state for state in self.states[first:last] if state.label not in (NORMAL, ABSENT)]
        return alarms[-1] if alarms else self.states[max(last - 1, 0)]


class ExternalDetector(Detector):
    """Stands for a device on the bench. It judges nothing itself, and no attack can query it."""

    has_memory = True

    def __init__(self, card: Card, written: dict[str, object]) -> None:
        """`written` holds the settings that describe it in a bench file."""
        super().__init__(card, None)
        self.written = written
        self.sha256 = hashlib.sha256(repr(sorted(written.items())).encode()).hexdigest()
        self.record = DeviceRecord()  # each run gives it a new one


class ExternalPort(Port):
    may_hang = False
    times_itself = True

    def __init__(self, detector: ExternalDetector, group: Group) -> None:
        self._record, self._classes = detector.record, detector.card.classes
        self._period_ns = group.arrival_period_ns
        self._wait_ns = min(self._period_ns * 3 // 4, LONGEST_WAIT_NS)
        self.has_clean_twin = bool(self._record.clean_pass) or not self._record.is_attacked
        self._question: tuple[Windows, Ints] | None = None
        self._heard_until_ns: dict[int, int] = {}  # for each stream
        self._has_been_touched = False
        self._cause, self._last_said = "", NORMAL

    def ask(self, windows: Windows, time_ns: Ints) -> None:
        self._question = windows, time_ns
        if not windows.arrived.all():
            self._record.starved_ns = int(time_ns[~windows.arrived].max())

    def reply(self, wait_s: float = 0.0) -> Reply | None:
        if self._question is None or self._record.known_until_ns < self._question[1].max() + self._wait_ns:
            return None
        (windows, time_ns), self._question = self._question, None
        states, given_ns = zip(*map(self._state_for, windows.stream.tolist(), time_ns.tolist()), strict=True)
        seen = self._as_probabilities([state.label for state in states])
        answers = Answers(seen.copy(), seen, failed=np.isnan(seen[:, 0]), remark=self._remark(states))
        # Until an attack first touches its readings, this pass is the clean one too.
        has_parted = np.logical_or.accumulate(windows.touched) | self._has_been_touched
        self._has_been_touched = bool(has_parted[-1])
        clean_truth = np.full(len(seen), None, object)
        if self._record.clean_pass:
            rows = np.flatnonzero(has_parted)
            said = [self._last_said, *(state.label for state in states)]
            self._last_said = said[-1]
            clean = [self._in_the_clean_pass(int(time_ns[row]), said[row], said[row + 1]) for row in rows]
            answers.clean[has_parted] = self._as_probabilities([one.label for one in clean])
            clean_truth[has_parted] = [one.truth for one in clean]
        else:
            one_twin = has_parted | (not self.has_clean_twin)
            answers.clean[one_twin], clean_truth[one_twin] = np.nan, ABSENT
            answers.columns = {"one_twin": one_twin}
        return Reply(answers, np.array(given_ns), clean_truth)

    def give_up(self) -> None:
        self._question = None

    def close(self) -> None:
        self._question = None

    def _state_for(self, stream: int, time_ns: int) -> tuple[DeviceState, int]:
        """Return the verdict on one sample, and when it was given. That is 0 where the device only stayed as it was."""
        until_ns = time_ns + self._wait_ns
        after_ns = self._heard_until_ns.get(stream, time_ns)
        self._heard_until_ns[stream] = until_ns
        state = self._record.said(after_ns, until_ns)
        is_new = after_ns < state.time_ns <= until_ns and state.label != ABSENT
        return state, max(state.time_ns, time_ns) if is_new else 0

    def _in_the_clean_pass(self, time_ns: int, said_before: str, said: str) -> CleanVerdict:
        """Two passes can be timed only to a sample, so an alarm that both have may be one sample apart."""
        verdicts, period_ns = self._record.clean_pass, self._period_ns
        times_ns = (time_ns + period_ns // 2 + shift * period_ns for shift in (0, -1, 1))
        near = [verdicts[max(bisect_left(verdicts, one_ns, key=_time_of) - 1, 0)] for one_ns in times_ns]
        if said == NORMAL and said_before != near[0].label:  # this pass may never have that alarm
            return near[0]
        return next((one for one in near if one.label == said), near[0])

    def _as_probabilities(self, labels: Sequence[str]) -> Floats:
        probabilities = np.full((len(labels), len(self._classes)), np.nan)
        for row, label in enumerate(labels):
            if label != ABSENT:
                probabilities[row] = [name == label for name in self._classes]
        return probabilities

    def _remark(self, states: Sequence[DeviceState]) -> Remark | None:
        earlier, self._cause = self._cause, next((state.cause for state in states if state.label == ABSENT), "")
        return Remark("failure", self._cause) if self._cause and self._cause != earlier else None
