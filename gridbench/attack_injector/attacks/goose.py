"""Attacks on the numbered states of GOOSE. The attacked twin is what a subscriber that falls for them believes."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from pydantic import Field

from gridbench.attack_injector.attack import MAX_LOOKBACK_S, Attack, Proposal, View
from gridbench.attack_injector.attacks.timing import Freeze
from gridbench.attack_injector.describing import Offer, OfferedStream, Slider, Wording
from gridbench.core.settings import Duration
from gridbench.core.streams import Group
from gridbench.core.windows import LEAST_HISTORY_S
from gridbench.models.detectors.detector import Detector

OLD_STATE, STATE_AHEAD = "goose_replay", "goose_ahead"


class _OnStates(Attack):
    forges_frames: ClassVar[bool] = True

    def check(self, detector: Detector | None, reach: list[tuple[Group, str]]) -> None:
        for group in dict.fromkeys(group for group, _ in reach):
            if not group.control_blocks:
                raise ValueError(f"{self.kind} needs a source of the kind goose, and {group.source} is none")
            reached = {channel for owner, channel in reach if owner is group}
            for block, channels in group.control_blocks.items():
                left_out = [channel for channel in channels if channel not in reached]
                if 0 < len(left_out) < len(channels):
                    raise ValueError(f"a state holds all of {block}, so the target needs {group.source}.{left_out[0]}")


class OldState(_OnStates):
    """Sends an old state again, with its old number and time, in place of the true ones."""

    slider: ClassVar[Slider | None] = Slider("back", 0.1, LEAST_HISTORY_S, 0.1, 1, "s")
    back_s: Duration = Field(alias="back", le=MAX_LOOKBACK_S)
    """How long before the attack's start that state held."""

    @property
    def lookback_s(self) -> float:
        return self.back_s

    def propose(self, view: View) -> Proposal:
        values = view.remembered("values", view.values.shape[1:], np.nan)
        stamps_ns = view.remembered("stamps_ns", (), 0)
        is_new = np.isnan(values[view.stream]).all(axis=1)
        if is_new.any():
            old, old_ns = view.received(self.back_s)
            values[view.stream[is_new]], stamps_ns[view.stream[is_new]] = old[is_new], old_ns[is_new]
        is_found = ~np.isnan(values[view.stream]).all(axis=1)
        device_ns = np.where(is_found, stamps_ns[view.stream], view.device_ns)
        return Proposal(values[view.stream], is_found[:, None], device_ns)

    def in_words(self, wording: Wording) -> str:
        return f"a replay of the GOOSE state of {self.back_s:g} s before on {wording.on}"

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        if stream.group.control_blocks:
            yield Offer("GOOSE replay", {"target": stream.name})


class StateAhead(_OnStates, Freeze):
    """Sends the present state under a far higher stNum, so that the true states that follow seem old."""

    def in_words(self, wording: Wording) -> str:
        return f"a GOOSE state number that runs ahead on {wording.on}"

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        if stream.group.control_blocks:
            yield Offer("GOOSE high stNum", {"target": stream.name})
