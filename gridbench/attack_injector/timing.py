"""Attacks that send true values at the wrong time."""

import math

import numpy as np
from pydantic import Field

from gridbench.attack_injector.attack import MAX_LOOKBACK_S, Attack, Proposal, View
from gridbench.clock import SECOND_NS
from gridbench.settings import Duration, Offset
from gridbench.streams import Floats


class Freeze(Attack):
    """Repeats the first value that it sees."""

    def propose(self, view: View) -> Floats:
        held = view.remembered("held", view.values.shape[1:], np.nan)
        held[view.stream] = np.where(np.isnan(held[view.stream]), view.values, held[view.stream])
        return held[view.stream]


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
            tape[view.stream[first_lap], turn[first_lap]] = view.past(self.back_s)[0][first_lap]
        played[view.stream] += 1
        return tape[view.stream, turn % length]


class Delay(Attack):
    """Sends each value late. A frame that is late as a whole keeps its old stamp."""

    by_s: Duration = Field(alias="by", le=MAX_LOOKBACK_S)

    @property
    def lookback_s(self) -> float:
        return self.by_s

    def propose(self, view: View) -> Proposal:
        values, device_ns = view.past(self.by_s)
        whole = view.targeted.all(axis=1) & ~np.isnan(values).all(axis=1)
        return Proposal(values, device_ns=np.where(whole, device_ns, view.device_ns))


class TimeShift(Attack):
    """GPS spoofing: the device's clock is wrong, so its stamps shift and its phase angles turn."""

    by_s: Offset = Field(0.0, alias="by")
    """How far the clock is ahead; negative for behind."""
    drift: float = Field(0.0, ge=-1, le=1)
    """Further seconds of error for each second."""

    def propose(self, view: View) -> Proposal:
        shift_s = self.by_s + self.drift * view.elapsed_s
        group = view.group
        values = view.values.copy()
        angles = [i for i, c in enumerate(group.channels) if c.unit == "rad" and c.name.endswith("angle")]
        nominal_hz: float | Floats = group.nominal_hz or 60.0
        if group.nominal_hz is None and "frequency" in group.channel_names:
            nominal_hz = np.where(view.past(0)[0][:, group.channel_names.index("frequency")] < 55, 50.0, 60.0)
        # A clock that is ahead samples the wave early, so the angle lags.
        values[:, angles] = (values[:, angles] - (math.tau * nominal_hz * shift_s)[:, None]) % math.tau
        return Proposal(values, device_ns=view.device_ns + np.rint(shift_s * SECOND_NS).astype(np.int64))
