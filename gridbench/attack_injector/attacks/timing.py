"""Attacks that send true values at the wrong time."""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
from pydantic import Field

from gridbench.attack_injector.attack import MAX_LOOKBACK_S, Attack, Proposal, View
from gridbench.attack_injector.describing import Offer, OfferedStream, Slider, Wording
from gridbench.core.arrays import Floats
from gridbench.core.clock import SECOND_NS
from gridbench.core.settings import Duration, Offset
from gridbench.core.streams import Channel
from gridbench.core.windows import LEAST_HISTORY_S


class Freeze(Attack):
    """Repeats the first value that it sees."""

    def propose(self, view: View) -> Floats:
        held = view.remembered("held", view.values.shape[1:], np.nan)
        held[view.stream] = np.where(np.isnan(held[view.stream]), view.values, held[view.stream])
        return held[view.stream]

    def in_words(self, wording: Wording) -> str:
        return f"a freeze of {wording.on}"

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        yield Offer("Freeze")


class Replay(Attack):
    """Plays the stretch before its start in a loop, under fresh stamps."""

    back_s: Duration = Field(alias="back", le=MAX_LOOKBACK_S)
    """The length of that stretch."""

    @property
    def lookback_s(self) -> float:
        return self.back_s

    def propose(self, view: View) -> Floats:
        length = max(1, round(self.back_s * view.group.rate_hz))
        tape = view.remembered("tape", (length, view.values.shape[1]), np.nan)
        played = view.remembered("played", (), 0)
        turn = played[view.stream]
        if (first_lap := turn < length).any():
            tape[view.stream[first_lap], turn[first_lap]] = view.received(self.back_s)[0][first_lap]
        played[view.stream] += 1
        return tape[view.stream, turn % length]

    def in_words(self, wording: Wording) -> str:
        return f"a replay of the last {self.back_s:g} s of {wording.on}"


class Delay(Attack):
    """Sends each value late. A frame that is late as a whole keeps its old stamp."""

    slider: ClassVar[Slider | None] = Slider("by", 0.1, LEAST_HISTORY_S, 0.1, 1, "s")
    by_s: Duration = Field(alias="by", le=MAX_LOOKBACK_S)
    """How late each value is sent."""

    @property
    def lookback_s(self) -> float:
        return self.by_s

    def propose(self, view: View) -> Proposal:
        values, device_ns = view.received(self.by_s)
        found = ~np.isnan(values).all(axis=1)
        return Proposal(values, device_ns=np.where(found, device_ns, view.device_ns))

    def in_words(self, wording: Wording) -> str:
        return f"a delay of {self.by_s:g} s on {wording.on}"

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        if stream.group.period_ns < LEAST_HISTORY_S * SECOND_NS / 2:
            yield Offer("Delay")


class TimeShift(Attack):
    """GPS spoofing: the device's clock is wrong, so its stamps shift and its phase angles turn."""

    slider: ClassVar[Slider | None] = Slider("by", -0.005, 0.005, 0.0001, 0.001, "s")
    by_s: Offset = Field(0.0, alias="by")
    """How far the clock is ahead; negative for behind."""
    drift: float = Field(0.0, ge=-1, le=1)
    """Further seconds of error for each second."""

    def propose(self, view: View) -> Proposal:
        channels = view.group.channels
        angles = [i for i, channel in enumerate(channels) if channel.is_phase_angle]
        turning_rad_per_s = math.tau * _nominal_hz(view)
        shift_s = self.by_s + self.drift * view.elapsed_s
        if self.budget is not None and angles:
            # The clock is wrong by no more than the angles may show, so that stamps and angles agree.
            norm = math.sqrt(len(angles)) if self.norm == "l2" else 1
            most_s = self.budget * view.unit[angles].min() / norm / turning_rad_per_s
            shift_s = np.clip(shift_s, -most_s, most_s)
        values = view.values.copy()
        values[:, angles] -= (turning_rad_per_s * shift_s)[:, None]  # a clock that is ahead samples the wave early
        if self.budget is None:  # the injector would count a wrap as a change of a whole turn
            values[:, angles] = wrapped(values[:, angles], view.values[:, angles], [channels[i] for i in angles])
        return Proposal(values, device_ns=view.device_ns + np.rint(shift_s * SECOND_NS).astype(np.int64))

    def in_words(self, wording: Wording) -> str:
        drift = f" that grows by {1e6 * self.drift:g} us a second" if self.drift else ""
        return f"a clock error of {1000 * self.by_s:g} ms{drift} on {wording.on}"

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        if any(channel.name == "angle" and channel.unit == "rad" for channel in stream.group.channels):
            yield Offer("Spoof its GPS clock", {"target": stream.name})


def wrapped(turned_rad: Floats, true_rad: Floats, channels: Sequence[Channel]) -> Floats:
    """Keep to the sensor's own range. That of an FDR's or a PMU's `angle` begins at 0, and that of others at -pi."""
    begins_at_0 = np.array([channel.name.rpartition(".")[2] == "angle" for channel in channels], bool)
    lowest_rad = np.where((true_rad > math.pi) | (begins_at_0 & (true_rad >= 0)), 0, -math.pi)
    return (turned_rad - lowest_rad) % math.tau + lowest_rad


def _nominal_hz(view: View) -> float | Floats:
    group = view.group
    if group.nominal_hz is None and "frequency" in group.channel_names:
        frequency_hz = view.past(0)[0][:, group.channel_names.index("frequency")]
        return np.where(frequency_hz < 55, 50.0, 60.0)
    return group.nominal_hz or 60.0
