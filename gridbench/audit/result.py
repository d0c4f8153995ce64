"""The result of an audit, as it is written to result.json. docs/audit.md says what each part means."""

from typing import Final, Literal

from pydantic import Field

from gridbench.audit.threats import Goal, Threat
from gridbench.core.records import JsonRecord
from gridbench.scoring.summary import Scores

FORMAT: Final = 1
Status = Literal["broken", "unconfirmed", "not_broken", "proved", "not_tried"]


class FoundAttack(JsonRecord):
    threat: Threat
    sensors: list[str]
    channel: str | None  # the one whose change is the size
    size: float | None  # None for a loss or a freeze
    unit: str
    noise: float | None  # of that channel, in its own unit
    times_noise: float | None
    steps: list[dict[str, object]]  # as a drill holds them, without their times
    text: str


class CurvePoint(JsonRecord):
    size: float
    misclassification: float


class AuditFinding(FoundAttack):
    goal: Goal
    label: str  # of the event on which it was confirmed; `normal` for quiet time
    share: float  # of the search's episodes of that label, in which it reached its goal
    reached: int  # of the tries in its drill
    tries: int
    drill: str
    curve: list[CurvePoint] = Field(default_factory=list)


class Limit(JsonRecord):
    """What the search found of one threat and one goal, for one sensor or for the best choice of them."""

    threat: Threat
    goal: Goal
    status: Status
    attack: FoundAttack | None = None  # the cheapest that succeeded, or else the largest that was tried
    why: str = ""  # it was not tried


class SensorResult(JsonRecord):
    noise: dict[str, float]  # of each channel
    units: dict[str, str]
    limits: list[Limit]
    most_harm: float | None  # the misclassification of a few episodes, under its most harmful attack


class WorstAttack(FoundAttack):
    scores: Scores
    drill: str


class DetectorResult(JsonRecord):
    model: str
    sha256: str
    liars: int | None  # of its guard
    unguarded: str | None  # the detector that is its bare net
    clean: Scores
    episodes: dict[str, int]  # that were searched, for each goal
    labels: list[str]  # of those episodes
    findings: list[AuditFinding]  # the cheapest first
    limits: list[Limit]
    sensors: dict[str, SensorResult]  # in the order in which to protect them
    worst_one_sensor: WorstAttack | None
    remarks: list[str]
    trials: int


class AuditResult(JsonRecord):
    kind: Literal["audit"]
    format: Literal[1]
    name: str
    seed: int
    data: str  # in words
    command: str
    seconds: float
    threats: list[Threat]
    detectors: dict[str, DetectorResult]
    left_out: dict[str, str]
