"""The lie that needs no model of the detector: the sensors report a second copy of the plant."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import field_validator

from gridbench.attack_injector.attack import Attack, View
from gridbench.attack_injector.describing import Offer, OfferedStream, Wording
from gridbench.core.arrays import Floats
from gridbench.core.labels import NORMAL
from gridbench.core.steps import Event


class Counterfeit(Attack):
    """Sends the readings of a copy of the plant, in which no event begins during the attack but the one it shows."""

    replaces_readings: ClassVar[bool] = True
    shows: Literal["normal"] | dict[str, Any] = "normal"
    """`normal`, or an event of the plant, which begins in the copy when the attack does."""

    _shown: Event | None = None

    @field_validator("shows", mode="before")
    @classmethod
    def _is_normal_or_an_event(cls, shows: Any) -> Any:
        if shows != NORMAL and not (isinstance(shows, dict) and "event" in shows):
            raise ValueError("write `normal`, or an event with its settings, such as {event: line_trip, line: 5-7}")
        return shows

    @property
    def shown(self) -> Event | None:
        """The event of `shows`, once it has been read in the terms of its plant."""
        return self._shown

    def showing(self, event: Event) -> "Counterfeit":
        prepared = self.model_copy()
        prepared._shown = event
        return prepared

    @property
    def is_memoryless(self) -> bool:
        return True

    def propose(self, view: View) -> Floats:
        assert view.device_copy is not None
        _, stamps_ns = view.past(0)  # as the device gave them, whatever an earlier attack has made of them
        return view.device_copy.readings(view.group, view.stream, stamps_ns, view.values)

    def in_words(self, wording: Wording) -> str:
        shown = f"an event ({self.shown.in_words()})" if self.shown else "no new event"
        return f"a counterfeit on {wording.on}, which shows {shown}"

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        if stream.can_be_copied:
            yield Offer("Counterfeit: show no new event", {"shows": NORMAL})
