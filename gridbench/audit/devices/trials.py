"""A trial is one short drill on a device. These records say what is played, and what came of it."""

from typing import Any, Literal, NamedTuple, Protocol

from pydantic import Field

from gridbench.core.records import JsonRecord
from gridbench.scoring.summary import Scores

Written = dict[str, Any]  # a drill or a part of one, as its file holds it
# What a device did in one try. A trip is `due` or `unwanted`; without one, it has `missed` an event or was `quiet`.
Response = Literal["due", "unwanted", "missed", "quiet"]


class Try(NamedTuple):
    """A stretch of a trial that is scored by itself."""

    at_s: float
    for_s: float

    @property
    def end_s(self) -> float:
        return round(self.at_s + self.for_s, 3)


class Trial(NamedTuple):
    seed: int
    timeline: list[Written]
    tries: list[Try]
    ends_at_a_trip: bool = True
    forecast_of: tuple[str, ...] = ()  # channels; it is then played in virtual time, with no device

    @property
    def duration_s(self) -> float:
        return self.tries[-1].end_s


class TrueReading(JsonRecord):
    """One channel's true values in a trial, up to the first trip."""

    unit: str
    median: float
    last: float
    noise: float  # a standard deviation


class TrialOutcome(JsonRecord):
    responses: list[Response] = Field(default_factory=list)  # for each try that began
    trip_s: float | None = None  # from the start of the first try to the first trip
    readings: dict[str, TrueReading] = Field(default_factory=dict)  # by the channels' names as targets
    labels: list[str] = Field(default_factory=list)  # the plant's own, of its events up to the first trip
    ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)  # of a forecast: the lowest and the highest
    scores: Scores | None = None
    alarmed_early: bool = False  # before the first try, and so with no attack
    failure: str = ""  # why the trial shows nothing
    seconds: float = 0.0  # that it took, with its start and its end


class OutOfTime(Exception):
    """The audit's time is up, or it has been asked to stop."""


class Rig(Protocol):
    """Whatever plays trials, and keeps the time."""

    is_launched: bool  # the device starts afresh in each trial
    fingerprint: str  # changes when the bench or the device's program does

    def now_s(self) -> float: ...

    def rest(self, for_s: float) -> None: ...

    def play(self, trial: Trial, until_s: float) -> TrialOutcome:
        """Raises OutOfTime if the trial is cut short."""
