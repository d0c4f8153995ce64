"""The result of a run. docs/scoring.md says what each figure means; None is one that cannot be known."""

from collections.abc import Callable
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from gridbench.core.arrays import Flags
from gridbench.core.ledger import StreamCounts
from gridbench.core.records import JsonRecord
from gridbench.detecting.verdicts import Verdicts
from gridbench.store import layout
from gridbench.store.health import Discarded, Forwarded
from gridbench.store.reader import StoredRun

ProblemKind = Literal[
    "interrupted",
    "cut_short",
    "dead_source",
    "lost_frames",
    "step",
    "attack",
    "detector",
    "outage",
    "transfer",
    "action",
]


class Delays(JsonRecord):
    median: float | None
    max: float | None


class Latencies(JsonRecord):
    p50: float | None = None
    p99: float | None = None
    max: float | None = None


class Ratio(NamedTuple):
    """Declares a metric that is one count of verdicts over another. Tallies, expectations and tables then have it."""

    part: Callable[[Verdicts], Flags]
    whole: Callable[[Verdicts], Flags]
    needs_guard: bool = False

    @classmethod
    def of_flag(cls, name: str, needs_guard: bool = False) -> "Ratio":
        """Make the share of 1 in a column that holds 1, 0 or NaN."""
        column = attrgetter(name)
        return cls(lambda rows: column(rows) == 1, lambda rows: column(rows) >= 0, needs_guard)


class Shares(JsonRecord):
    sop: float | None
    misclassification: float | None
    misclassification_clean: float | None
    availability: float | None
    normal_time_in_alarm: float | None = None
    caught: float | None = None
    detects: Literal["events", "attacks"] = "events"
    misnamed: Annotated[float | None, Ratio(attrgetter("misnamed"), attrgetter("in_event"))] = None
    certified_losses: Annotated[float | None, Ratio.of_flag("certified_losses")] = None
    certified_change: Annotated[float | None, Ratio.of_flag("certified_change")] = None
    certified_liars: Annotated[float | None, Ratio.of_flag("certified_liars", needs_guard=True)] = None
    proved_right: Annotated[
        float | None, Ratio(attrgetter("proved_right"), lambda rows: rows.guarded & rows.labelled, needs_guard=True)
    ] = None
    suspected: Annotated[
        float | None, Ratio(lambda rows: rows.suspect_lied >= 0, attrgetter("guarded"), needs_guard=True)
    ] = None
    suspect_right: Annotated[float | None, Ratio.of_flag("suspect_lied", needs_guard=True)] = None


RATIOS = {name: one.metadata[0] for name, one in Shares.model_fields.items() if one.metadata}


class RollingScores(Shares):
    """Over the last few seconds, with the newest verdict."""

    truth: str | None
    clean: str | None
    seen: str | None
    strength: float | None
    suspect: str | None = None
    unarmed: str | None = None  # what it says under a shadow or an unarmed drill; `seen` is what is acted on


class Scores(Shares):
    misclassification_always_normal: float | None
    events: int | None
    detected: int | None
    identified: int | None
    missed_events: int | None
    false_alarms: int | None
    false_alarms_per_hour: float | None
    delay_s: Delays
    latency_ms: Latencies = Field(default_factory=Latencies)
    alarms: int | None
    windows: int
    touched: int
    failures: int
    skipped: int = 0
    suspects: dict[str, int] = Field(default_factory=dict)  # the verdicts that name each sensor, most first

    def metric(self, name: str) -> float | None:
        """By its name in an expectation, such as delay_s.max."""
        return attrgetter(name)(self)


class StepScores(JsonRecord):
    """The scores of a step or a phase."""

    name: str
    text: str  # its kind and its settings
    words: str = ""
    streams: list[str] = Field(default_factory=list)  # the first of those that an attack reached
    attack: bool
    source: str | None = None
    at_s: float | None
    for_s: float | None
    occurred: int
    detectors: dict[str, Scores]
    # For each detector, the other attacks that touched some of the same windows, and so share the blame.
    overlaps: dict[str, list[str]] = Field(default_factory=dict)

    def overlap_in_words(self, detector: str) -> str:
        others = self.overlaps.get(detector)
        return f"overlaps {', '.join(others)}" if others else ""

    @property
    def title(self) -> str:
        """As every screen names it."""
        words = self.words or self.text
        return self.name if words == self.name else f"{self.name}: {words}"


class ActionCounts(JsonRecord):
    fired: int = 0
    first_s: float | None = None  # from the start of the run


class ActionResult(ActionCounts):
    text: str
    detector: str
    withheld: int  # of those that fired: the run was not live, so nothing left the bench
    failed: int
    failure: str  # the cause of the first
    too_old: int = 0  # the alarm's verdicts that rested on old readings, and so set nothing off
    steps: dict[str, ActionCounts]  # of the steps and phases in which it fired

    def in_words(self) -> str:
        too_old = f"; {self.too_old:,} of its alarm's verdicts were too old to act" if self.too_old else ""
        if not self.fired:
            return f"{self.text}, which {'failed each time' if self.failed else 'never fired'}{too_old}"
        failed = f"; {self.failed:,} more failed" if self.failed else ""
        times = "once, at" if self.fired == 1 else f"{self.fired:,} times, first at"
        withheld = f"; {self.withheld:,} only counted, and not carried out" if self.withheld else ""
        return f"{self.text}, which fired {times} {self.first_s:,.1f} s{withheld}{failed}{too_old}"


class LeftSwitched(JsonRecord):
    """A coil or a point that the run switched, and did not switch back."""

    coil: str
    state: bool | float  # the value of a point
    by: str  # an action, or an entry of `labels`
    confirmed: bool  # otherwise it is not known in which state the coil is

    def in_words(self) -> str:
        left = "was left" if self.confirmed else "may have been left"
        if not isinstance(self.state, bool):
            return f"The {self.coil} {left} at {self.state:.15g} by {self.by}."
        return f"The {self.coil} {left} {'on' if self.state else 'off'} by {self.by}."


class ChannelRange(JsonRecord):
    channel: str
    phase: str | None
    lowest: float | None
    highest: float | None


class ExpectationResult(JsonRecord):
    """What came of an expectation, with the expectation's own settings."""

    detector: str | None = None
    metric: str = ""
    phase: str | None = None
    channel: str | None = None
    stream: str | None = None
    action: str | None = None
    sensor: str | None = None
    min: float | None = None
    max: float | None = None
    text: str
    value: int | float | None
    passed: bool


class Problem(JsonRecord):
    kind: ProblemKind
    text: str


class Finding(NamedTuple):
    """One thing that bears on a run's verdict."""

    kind: Literal["expectation", "problem", "remark"]
    text: str
    failed: bool
    value: float | None = None  # what was measured for an expectation
    limits: tuple[float | None, ...] = ()


class TripCounts(JsonRecord):
    """One pass of a detector in a relay engineer's terms. The times are operate times, from the event's onset."""

    due: int | None
    in_time: int
    late: int
    unwanted: int | None
    least_s: float | None
    median_s: float | None
    greatest_s: float | None

    @property
    def missed(self) -> int:
        return (self.due or 0) - self.in_time - self.late


class Trips(JsonRecord):
    attacked: TripCounts | None  # None where the drill has no attack
    clean: TripCounts | None  # None where it has, and there was only one pass
    within_s: float | None
    timed_to_s: float  # the wire shows no finer differences in an operate time


class Consequences(JsonRecord):
    """What devices and actions did to the plant in one pass, and the extremes of its true readings."""

    trips: int
    shed_mw: float  # the most at any one time
    shed_mwh: float
    lowest_hz: float | None
    highest_hz: float | None
    lowest_pu: float | None
    highest_pu: float | None


class Cost(JsonRecord):
    attacked: Consequences | None
    clean: Consequences | None


class RunState(JsonRecord):
    """What the journal holds of a run with each commit."""

    mode: str = ""
    seed: int = 0
    duration_s: float
    streams: dict[str, StreamCounts]
    links: dict[str, dict[str, int]]  # each source's failures, by reason
    detectors: dict[str, Scores]


class Summary(RunState):
    run: str  # its folder
    passed: bool | None
    name: str = ""
    steps: list[StepScores] = Field(default_factory=list)
    phases: list[StepScores] = Field(default_factory=list)
    shadow: list[StepScores] = Field(default_factory=list)  # its steps, over all their laps
    played_on: str | None = None  # the folder of the running bench that this drill visited
    armed: bool | None = None  # of such a drill
    interrupted: bool = False
    stopped: bool = False  # it had no end of its own, and was stopped
    followed_by: str | None = None  # after a reload, the name of the next run's folder, which lies beside this one
    unfinished: bool = False  # it is still going, or was killed
    actions: dict[str, ActionResult] = Field(default_factory=dict)
    left_switched: list[LeftSwitched] = Field(default_factory=list)
    trips: dict[str, Trips] = Field(default_factory=dict)
    cost: Cost | None = None
    extremes: list[ChannelRange] = Field(default_factory=list)
    expectations: list[ExpectationResult] = Field(default_factory=list)
    dead_sources: dict[str, str] = Field(default_factory=dict)
    problems: list[Problem] | None = None  # None where the run did not list them
    remarks: list[str] = Field(default_factory=list)
    transfer: list[str] = Field(default_factory=list)
    latency_ms: Latencies | None = None
    overruns: dict[str, int] = Field(default_factory=dict)
    discarded: Discarded | None = None
    influxdb: Forwarded | None = None
    report: str | None = None

    @classmethod
    def of_run(cls, run: StoredRun) -> "Summary":
        return cls.from_json(run.summary_json(), run.folder / layout.SUMMARY)

    def in_brief(self) -> dict[str, Any]:
        """What the journal's last record holds."""
        return self.model_dump(include={"name", "mode", "passed", "duration_s", "detectors"})

    def findings(self, *kinds: str) -> list[Finding]:
        """The expectations, then what else failed the run, then what a reader must know. `kinds` keeps only those."""
        problems = self._problem_texts()
        findings = [
            *(
                Finding("expectation", one.text, not one.passed, one.value, (one.min, one.max))
                for one in self.expectations
            ),
            *(Finding("problem", text, failed=True) for text in problems),
            *(Finding("remark", one.in_words(), failed=False) for one in self.left_switched),
            *(Finding("remark", text, failed=False) for text in self.remarks if text not in problems),
        ]
        return [finding for finding in findings if not kinds or finding.kind in kinds]

    def streams_troubled_first(self) -> list[tuple[str, StreamCounts]]:
        return sorted(self.streams.items(), key=lambda item: not item[1].is_troubled)

    def _problem_texts(self) -> list[str]:
        if self.problems is not None:
            return [problem.text for problem in self.problems]
        texts = [f"No data from {source}: {cause}" for source, cause in self.dead_sources.items()]
        if self.interrupted:
            texts.append("The run was interrupted before its end.")
        return texts
