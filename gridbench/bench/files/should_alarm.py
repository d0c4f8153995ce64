"""The rule by which a detector ought to alarm, which gives it its truth from the true readings."""

from typing import Self

from pydantic import Field, model_validator

from gridbench.core.settings import Duration, Moment, Name, Reference, Settings, wrong


class ShouldAlarm(Settings):
    channel: Reference
    """A channel or a pattern. An alarm is due while any of them is beyond a limit."""
    below: float | None = None
    """The lower limit, in the channel's unit."""
    above: float | None = None
    """The upper limit, in the channel's unit."""
    for_s: Moment = Field(0.0, alias="for")
    """How long it must stay there before an alarm is due. Keep it below the detector's own delay."""
    within_s: Duration | None = Field(None, alias="within")
    """An alarm that comes later than this after the limit was crossed is not in time, and fails the drill."""
    label: Name | None = None
    """The class that is then right; by default the detector's first class of alarm."""

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.below is None and self.above is None:
            raise ValueError("give `below`, `above` or both")
        if self.below is not None and self.above is not None and self.below >= self.above:
            raise wrong("below", "is not under `above`, so an alarm would always be due")
        return self
