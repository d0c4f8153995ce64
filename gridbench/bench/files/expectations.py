"""What a drill expects, and whether it held."""

from collections.abc import Mapping
from typing import Self

from pydantic import Field, model_validator

from gridbench.attack_injector import targets
from gridbench.bench.files.equipment import Equipment
from gridbench.core.arrays import share
from gridbench.core.errors import BadInput, unknown
from gridbench.core.settings import Reference, Settings, wrong
from gridbench.scoring.summary import RATIOS, ActionCounts, ExpectationResult, Scores, Summary
from gridbench.scoring.tallies import METRICS

STREAM_METRICS = ("received", "stored", "rejected", "missed")
ACTION_METRICS = ("fired", "first_s")
CHANNEL_METRICS = ("lowest", "highest", "deviation")


class Measure(Settings):
    """One figure of a run, and perhaps limits for it."""

    detector: Reference | None = None
    """The detector whose score is meant."""
    stream: Reference | None = None
    """A stream or a source, for its counts of frames, in place of `detector`."""
    channel: Reference | None = None
    """For the extremes of a channel on the clean twin, in place of `detector`."""
    action: Reference | None = None
    """One of the bench's actions, in place of `detector`."""
    metric: str
    """The figure, such as `sop`, `false_alarms` or `delay_s.max`."""
    sensor: Reference | None = None
    """With the metric `suspected`: count only the verdicts that name this sensor or zone."""
    nominal: float | None = Field(None, alias="from")
    """What a channel's deviation is taken from."""
    phase: Reference | None = None
    """A phase or a named step. Without it, the whole drill."""
    min: float | None = None
    """The lowest value that passes."""
    max: float | None = None
    """The highest value that passes."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if sum(bool(subject) for subject in (self.detector, self.stream, self.channel, self.action)) != 1:
            raise ValueError("name one of `detector`, `stream`, `channel` and `action`")
        metrics: tuple[str, ...] = METRICS
        if self.stream:
            metrics = STREAM_METRICS
        elif self.channel:
            metrics = CHANNEL_METRICS
        elif self.action:
            metrics = ACTION_METRICS
        if self.metric not in metrics:
            raise wrong("metric", unknown("metric", self.metric, metrics))
        if (self.metric == "deviation") != (self.nominal is not None):
            raise wrong("metric", "`deviation` and `from` go together")
        if self.sensor and self.metric != "suspected":
            raise wrong("sensor", "goes with `metric: suspected`")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise wrong("min", "is above `max`, so this could never pass")
        if self.stream and self.phase:
            raise wrong("phase", "frames are counted over the whole drill")
        return self

    @property
    def is_limited(self) -> bool:
        return self.min is not None or self.max is not None

    def check(self, equipment: Equipment, phases: list[str]) -> None:
        if self.detector and self.detector not in equipment.detectors:
            raise BadInput(unknown("detector", self.detector, equipment.detectors))
        if self.detector and self.metric in RATIOS and RATIOS[self.metric].needs_guard:
            installed = equipment.detectors[self.detector]
            if not installed.guard:
                raise BadInput(f"`{self.metric}` needs a `guard` on {self.detector}")
            if self.sensor and self.sensor not in installed.parties:
                is_zoned = self.sensor in installed.sensors
                cause = f"{self.sensor} is in a zone, and the guard names the zone: " if is_zoned else ""
                raise BadInput(cause + unknown("sensor", self.sensor, installed.parties))
        if self.action and self.action not in equipment.actions:
            raise BadInput(unknown("action", self.action, equipment.actions))
        if self.phase and self.phase not in phases:
            raise BadInput(unknown("phase or named step", self.phase, phases))
        if self.channel:
            targets.check(self.channel, equipment.groups)
        if self.stream:
            equipment.check_source_or_stream(self.stream)

    def describe(self, in_place: Mapping[str, str] | None = None) -> str:
        """`in_place` has words for some of its settings."""
        words = {key: f"{value:.12g}" if isinstance(value, float) else value for key, value in self.written().items()}
        words |= in_place or {}
        limits = [f"{text} {words[key]}" for text, key in (("at least", "min"), ("at most", "max")) if key in words]
        during = f" during {words['phase']}" if self.phase else ""
        subject = next(words[key] for key in ("detector", "stream", "channel", "action") if key in words)
        metric = f"{words['metric']} {words['sensor']}" if self.sensor else words["metric"]
        return f"{subject}: {metric} {' and '.join(limits)}".rstrip() + during

    def value_in(self, summary: Summary) -> float | None:
        if self.stream:
            return self._count_in(summary)
        if self.channel:
            return self._extreme_in(summary)
        if self.action:
            return self._of_action_in(summary)
        scores = self._scores_in(summary)
        return None if scores is None or self.lack_in(summary) else self._of_scores(scores)

    def lack_in(self, summary: Summary) -> str | None:
        """Say why a count of mistakes shows nothing, where the detector had no chance to make one."""
        scores = self._scores_in(summary) if self.detector else None
        if scores is None:
            return None
        if self.metric == "missed_events" and scores.events == 0:
            return "No event happened that could be missed"
        if self.metric.startswith("false_alarms") and scores.false_alarms == 0 and scores.normal_time_in_alarm is None:
            return "No verdict fell in normal time, in which an alarm could be false"
        if self.metric in ("failures", "skipped") and not scores.windows:
            return "No verdict was due"
        return None

    def _scores_in(self, summary: Summary) -> Scores | None:
        if self.phase is None:
            return summary.detectors[str(self.detector)]
        parts = (part for part in summary.steps + summary.phases if part.name == self.phase)
        return next((part.detectors[str(self.detector)] for part in parts), None)

    def _of_scores(self, scores: Scores) -> float | None:
        if self.sensor:
            return share(scores.suspects.get(self.sensor, 0), scores.windows)
        return scores.metric(self.metric)

    def _of_action_in(self, summary: Summary) -> float | None:
        """Where its detector gave no verdict, that it did not fire shows nothing."""
        result = summary.actions[str(self.action)]
        alarms = Measure(detector=result.detector, metric="alarms", phase=self.phase).value_in(summary)
        counts = result.steps.get(self.phase, ActionCounts()) if self.phase else result
        return None if alarms is None and not counts.fired else getattr(counts, self.metric)

    def _count_in(self, summary: Summary) -> int | None:
        own = [counts for name, counts in summary.streams.items() if f"{name}/".startswith(f"{self.stream}/")]
        if not own:
            return None
        if self.metric == "rejected":
            return sum(sum(counts.rejected.values()) for counts in own)
        return sum(getattr(counts, self.metric) for counts in own)

    def _extreme_in(self, summary: Summary) -> float | None:
        found = next(one for one in summary.extremes if (one.channel, one.phase) == (self.channel, self.phase))
        if found.lowest is None or found.highest is None:
            return None
        if self.nominal is not None:
            return max(found.highest - self.nominal, self.nominal - found.lowest)
        return found.lowest if self.metric == "lowest" else found.highest

    def holds(self, value: float | None) -> bool:
        """What could not be computed does not."""
        return value is not None and (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


class Expectation(Measure):
    @model_validator(mode="after")
    def _limited(self) -> Self:
        if not self.is_limited:
            raise ValueError("needs `min`, `max` or both")
        return self

    def judge(self, summary: Summary) -> ExpectationResult:
        value = self.value_in(summary)
        return ExpectationResult(**self.written(), text=self.describe(), value=value, passed=self.holds(value))
