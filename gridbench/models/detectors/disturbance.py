"""Finds grid-wide frequency events, by how abruptly the trend breaks, compared with what this grid usually does."""

import math
from collections import defaultdict, deque

import numpy as np
from pydantic import Field

from gridbench.core.arrays import Floats, Ints
from gridbench.core.clock import SECOND_NS
from gridbench.core.settings import Settings
from gridbench.core.streams import Group
from gridbench.models.card import Card
from gridbench.models.detectors.detector import StatefulDetector, Weights
from gridbench.models.detectors.sessions import Memory

FINEST_HZ, COARSEST_HZ = 0.0001, 0.1  # a meter's resolution is sought between these
NO_VERDICT, CALM, ALARM = (math.nan, math.nan), (1.0, 0.0), (0.0, 1.0)


class DisturbanceSettings(Settings):
    span_s: float = Field(2.0, gt=0)  # a change is taken over this long, or over one sample if that is longer
    sigmas: float = Field(5.5, gt=0)
    least_hz: float = Field(0.005, ge=0)
    memory_s: float = Field(600.0, gt=0)
    hold_s: float = Field(5.0, ge=0)


class DisturbanceDetector(StatefulDetector):
    def __init__(self, card: Card, _weights: Weights) -> None:
        super().__init__(card, scale=np.array([0.01]))
        self._settings = DisturbanceSettings.model_validate(card.settings)

    def new_memory(self, group: Group) -> Memory:
        frequency = group.channels[self.card.columns_in(group)[0]]
        return _Grid(self._settings, 1 / group.rate_hz, frequency.step)

    def weights(self) -> Weights:
        return {}


class _Sensor:
    def __init__(self, wire_step_hz: float) -> None:
        self._wire_step_hz = wire_step_hz
        self._digit = round(COARSEST_HZ / FINEST_HZ)  # the largest step that divides all its readings so far
        self._latest: deque[float] = deque(maxlen=3)
        self._frequencies: deque[tuple[float, float]] = deque()
        self._changes: deque[tuple[float, float]] = deque()

    def surprise_hz(self, at_s: float, frequency_hz: float, span_s: float, period_s: float) -> float | None:
        """How much the last span's change differs from the one before. None until two unbroken spans have passed."""
        if self._frequencies and at_s - self._frequencies[-1][0] > span_s + 1.5 * period_s:
            for past in (self._latest, self._frequencies, self._changes):
                past.clear()
        self._latest.append(frequency_hz)
        self._digit = math.gcd(self._digit, round(frequency_hz / FINEST_HZ))
        if len(self._latest) < 3:
            return None
        steady_hz, back_s = sorted(self._latest)[1], span_s - period_s / 2  # one wild sample changes no median
        change_hz = _change(self._frequencies, at_s, steady_hz, back_s)
        if change_hz is None:
            return None
        surprise_hz = _change(self._changes, at_s, change_hz, back_s)
        if surprise_hz is None:
            return None
        # One step of a meter's last digit, up or down or both, may be no more than its rounding.
        last_digit_hz = max(self._digit * FINEST_HZ, self._wire_step_hz)
        earlier_change_hz = change_hz - surprise_hz
        return surprise_hz if max(abs(change_hz), abs(earlier_change_hz)) > 1.5 * last_digit_hz else 0.0


def _change(past: deque[tuple[float, float]], at_s: float, value: float, back_s: float) -> float | None:
    past.append((at_s, value))
    while len(past) > 1 and at_s - past[1][0] >= back_s:
        past.popleft()
    return value - past[0][1] if at_s - past[0][0] >= back_s else None


class _Grid:
    """All the streams of a source, taken as sensors on one grid."""

    def __init__(self, settings: DisturbanceSettings, period_s: float, wire_step_hz: float) -> None:
        self._settings, self._period_s = settings, period_s
        self._span_s = max(settings.span_s, period_s)
        self._tick_s = max(0.1, period_s)
        self._sensors: defaultdict[int, _Sensor] = defaultdict(lambda: _Sensor(wire_step_hz))
        self._surprises: dict[int, tuple[float, float]] = {}
        self._unlearnt: deque[tuple[float, float]] = deque()
        self._variance, self._learnt_s = 0.0, 0.0
        self._now_s = self._judged_s = self._alarm_until_s = -math.inf
        self._is_ready = False  # it knows the ambient, and has a fresh surprise to hold against it
        self._offsets_s: dict[int, float] = {}

    def step(self, windows: Floats, stream: Ints, pace_ns: Ints) -> Floats:
        verdicts = []
        for sensor, pace_s, frequency_hz in zip(
            stream.tolist(), (pace_ns / SECOND_NS).tolist(), windows[:, -1, 0].tolist(), strict=True
        ):
            # The sensors' clocks may disagree, so each is set to the grid's own when it is first heard.
            at_s = pace_s + self._offsets_s.setdefault(sensor, max(self._now_s, 0) - pace_s)
            self._now_s = max(self._now_s, at_s)
            if not math.isnan(frequency_hz):
                surprise_hz = self._sensors[sensor].surprise_hz(at_s, frequency_hz, self._span_s, self._period_s)
                if surprise_hz is not None:
                    self._surprises[sensor] = self._now_s, surprise_hz
            if self._now_s - self._judged_s >= 0.75 * self._tick_s:
                self._judge()
            if self._now_s <= self._alarm_until_s:
                verdicts.append(ALARM)
            else:
                verdicts.append(CALM if self._is_ready else NO_VERDICT)
        return np.array(verdicts)

    def _judge(self) -> None:
        settings, now_s = self._settings, self._now_s
        self._judged_s = now_s
        surprises = sorted(
            surprise for at_s, surprise in self._surprises.values() if now_s - at_s <= 1 + 1.5 * self._period_s
        )
        self._is_ready = bool(surprises) and self._learnt_s >= 3 * self._span_s
        if not surprises:
            return
        # The largest surprise that more than half of the sensors agree on.
        surprise_hz = max(surprises[(len(surprises) - 1) // 2], 0) + min(surprises[len(surprises) // 2], 0)
        if self._is_ready:
            doubt = 1 + 2 * self._span_s / self._learnt_s  # a short acquaintance says little about a grid
            if abs(surprise_hz) > max(settings.sigmas * doubt * math.sqrt(self._variance), settings.least_hz):
                self._alarm_until_s = now_s + settings.hold_s
                self._unlearnt.clear()
        # The ambient is learnt one span late, so that an event's own beginning does not raise the bar.
        if now_s > self._alarm_until_s:
            self._unlearnt.append((now_s, surprise_hz))
        else:  # a grid that stays restless must in time become the ambient
            self._variance *= 1 + 4 * self._tick_s / max(settings.memory_s, 100 * self._tick_s)
        while self._unlearnt and now_s - self._unlearnt[0][0] >= self._span_s:
            self._learnt_s += self._tick_s
            weight = self._tick_s / min(self._learnt_s, max(settings.memory_s, 100 * self._tick_s))
            self._variance += weight * (self._unlearnt.popleft()[1] ** 2 - self._variance)
