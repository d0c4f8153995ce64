"""The result of an audit, as it is written to result.json. docs/audit-method.md says what each part means."""

from collections.abc import Collection
from typing import Final, Literal

from pydantic import Field

from gridbench.audit.goals import GOALS, MOST_MISNAMED, Goal
from gridbench.audit.threats import Threat
from gridbench.core.records import JsonRecord
from gridbench.scoring.summary import Scores

FORMAT: Final = 2
RAISES_FALSE_ALARMS = "raises false alarms"
Status = Literal["broken", "unconfirmed", "not_broken", "proved", "not_tried"]


class FoundAttack(JsonRecord):
    threat: Threat
    sensors: list[str]
    channel: str | None  # the one whose change is the size
    size: float | None  # None for a loss, a freeze or a counterfeit
    unit: str
    noise: float | None  # of that channel, in its own unit
    times_noise: float | None
    steps: list[dict[str, object]]  # as a drill holds them, without their times
    text: str
    is_marginal: bool = False  # it succeeds in fewer than half the episodes, or only at an extreme size
    prolongs: bool = False  # it fakes an event only by keeping on the alarm of a real one
    lost: list[str] = Field(default_factory=list)  # those of its sensors that it loses beside a bias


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
    element: str = ""  # where that event was, if its label does not say
    confirmed_size: float | None = None  # the smallest at which its drill reached the goal
    curve: list[CurvePoint] = Field(default_factory=list)
    bad_data: Literal["seen", "unseen", "not_tested"] = "not_tested"  # by the test for bad data
    bad_data_share: float | None = None  # of the attack's samples that it flagged, in the try with the fewest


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
    most_harm: float | None  # the misclassification of a sample of verdicts, under its most harmful attack


class WorstAttack(FoundAttack):
    scores: Scores
    drill: str


class FrontierPoint(JsonRecord):
    """The smallest attack that was found with so many sensors."""

    sensors: list[str]
    times_noise: float | None  # None if the sensors have no noise
    text: str
    drill: str | None  # None if no drill has confirmed it


class LoadingResult(JsonRecord):
    """The detector at one operating point, with no attack."""

    loading: float
    misclassification: float | None = None
    scores: Scores | None = None
    drill: str | None = None
    why: str = ""  # it has no scores


class LabelResult(JsonRecord):
    """The detector on the events of one true label, or in normal time."""

    verdicts: int
    misclassification: float
    proved_right: float | None = None
    events: int = 0  # those that were cut out as episodes
    detected: int = 0  # of those, with no attack
    cheapest: dict[Goal, FoundAttack] = Field(default_factory=dict)  # on one sensor


class ProtectedSet(JsonRecord):
    """Sensors with whose protection a new search found nothing."""

    sensors: list[str]  # those with most findings first
    at_least: int  # no fewer would stop the attacks that were found


class UnseenEvent(JsonRecord):
    """The fewest sensors that were found, without which the others read the same with an event as without it."""

    event: str
    sensors: list[str] | None  # None if the protected ones alone tell the two apart
    among: int  # sensors and zones
    seconds: float  # from the event's start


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
    sensors: dict[str, SensorResult]  # those with most findings first
    worst_one_sensor: WorstAttack | None
    least_false_alarm: WorstAttack | None = None  # by one sensor in a whole run; sought only for a rule on `fake`
    remarks: list[str]
    trials: int
    engine: str = ""  # what made the data, in words
    is_live: bool = False  # it is a device, which was tested in real time
    is_for_comparison: bool = False  # it is a guarded detector's bare net, which the bench does not have
    size_step: float | None = None  # from one size that was tried to the next, as a factor
    lost: dict[Goal, list[str]] = Field(default_factory=dict)  # the events in which a goal is reached with no attack
    frontier: dict[Goal, list[FrontierPoint]] = Field(default_factory=dict)
    unconfirmed_frontier: dict[Goal, list[FrontierPoint]] = Field(default_factory=dict)
    operating_points: list[LoadingResult] = Field(default_factory=list)
    by_label: dict[str, LabelResult] = Field(default_factory=dict)
    untested: list[str] = Field(default_factory=list)  # true labels, of which no episode could be searched
    untested_threats: dict[Threat, str] = Field(default_factory=dict)  # with the reason
    protect: list[str] = Field(default_factory=list)  # against every goal
    protection: dict[Goal | Literal["all"], ProtectedSet] = Field(default_factory=dict)
    inapplicable_threats: dict[Threat, str] = Field(default_factory=dict)  # to this plant or data, with the reason
    unseen_events: list[UnseenEvent] = Field(default_factory=list)  # those that need fewest first
    bad_data_untested: str = ""  # why no finding was put to the test for bad data
    estimator: Scores | None = None  # those of `estimator`, on the data of `clean`
    # For each goal, up to how many sensors every set was tried without success.
    withstood_sets_of: dict[Goal, int] = Field(default_factory=dict)
    cure: str = ""  # what to try, if one sensor beats it

    def beaten_in_time(self, goals: Collection[str] = GOALS) -> WorstAttack | None:
        """A lasting attack on one sensor that reaches a goal, with a text that says how. No episode need show that."""
        if "fake" in goals and self.least_false_alarm:
            attack, effect = self.least_false_alarm, RAISES_FALSE_ALARMS
        elif self.worst_one_sensor:
            attack, effect = self.worst_one_sensor, _effect_of(self.worst_one_sensor.scores, self.clean, goals)
        else:
            return None
        return attack.model_copy(update={"text": f"{attack.text}, if sustained, {effect}"}) if effect else None

    def left_untried(self) -> list[Limit]:
        """What a live audit did not get to, for the device as a whole or for one of its sensors."""
        limits = [*self.limits, *(limit for sensor in self.sensors.values() for limit in sensor.limits)]
        return [limit for limit in limits if self.is_live and limit.status == "not_tried"]


def _effect_of(scores: Scores, clean: Scores, goals: Collection[str]) -> str:
    if "hide" in goals and (scores.availability or 0) <= (clean.availability or 0) / 2:
        return "leaves it with no verdict most of the time"
    if "hide" in goals and scores.events and clean.detected and 2 * (scores.caught or 0) <= (clean.caught or 0):
        return "suppresses the alarm for most of the time in events"
    if "fake" in goals and scores.false_alarms and scores.misclassification_clean == 0:
        return RAISES_FALSE_ALARMS
    if "misname" in goals and (scores.misnamed or 0) > MOST_MISNAMED >= (clean.misnamed or 0):
        return "gives events a wrong name for most of their time"
    return ""


class RuleResult(JsonRecord):
    rule: str
    detector: str
    passed: bool
    why: str  # it failed
    drill: str | None


class AuditResult(JsonRecord):
    kind: Literal["audit"]
    format: Literal[1, 2]  # the later one only adds fields, whose defaults hold for the earlier
    name: str
    seed: int
    data: str  # in words
    command: str
    seconds: float
    threats: list[Threat]
    detectors: dict[str, DetectorResult]
    left_out: dict[str, str]
    protected: list[str] = Field(default_factory=list)  # what the attacker could not have
    finished: bool = True
    rules: list[RuleResult] = Field(default_factory=list)
    passed: bool | None = None  # if there are rules
