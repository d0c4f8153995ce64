"""An attack on the quality that IEC 104, DNP3 and GOOSE send with each value."""

from collections.abc import Iterator
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from gridbench.attack_injector.attack import Attack, Proposal, View
from gridbench.attack_injector.describing import Offer, OfferedStream, Wording
from gridbench.core.settings import wrong
from gridbench.core.streams import Group
from gridbench.models.detectors.detector import Detector


class Quality(Attack):
    """Marks true values as invalid, or invalid ones as good. It changes no number on the wire."""

    sets_quality: ClassVar[bool] = True
    forges_frames: ClassVar[bool] = True
    replaces_readings: ClassVar[bool] = True
    mark: Literal["invalid", "good"]
    """The quality with which the targets are sent."""

    @model_validator(mode="after")
    def _has_something_to_budget(self) -> Self:
        if self.mark == "good" and self.budget:
            raise wrong("budget", "`mark: good` changes no number and drops nothing, so its only budget is 0")
        return self

    @property
    def drops(self) -> bool:  # type: ignore[override]
        return self.mark == "invalid"

    @property
    def is_memoryless(self) -> bool:
        """A budget draws lots, which would then come in another order."""
        return self.budget is None

    def check(self, detector: Detector | None, reach: list[tuple[Group, str]]) -> None:
        if plain := next((group.source for group, _ in reach if not group.has_quality), None):
            raise ValueError(f"quality needs a source of the kind iec104, dnp3 or goose, and {plain} is none")

    def propose(self, view: View) -> Proposal:
        if self.mark == "invalid":
            return Proposal(np.full(view.values.shape, np.nan))
        assert view.held_back is not None
        numbers = np.where(np.isnan(view.values), view.held_back, view.values)
        return Proposal(numbers, acted=~np.isnan(numbers))

    def in_words(self, wording: Wording) -> str:
        return f"the mark `{self.mark}` on {wording.on}"

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        if stream.group.has_quality:
            yield Offer("Mark as invalid", {"mark": "invalid"})
