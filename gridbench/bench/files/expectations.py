"""What a drill expects, and whether it held."""

from typing import Any, Self

from pydantic import Field, model_validator

from gridbench.attack_injector import targets
from gridbench.bench.files.equipment import Stage
from gridbench.errors import BadInput, unknown
from gridbench.scoring.tallies import METRICS
from gridbench.settings import Settings, wrong

STREAM_METRICS = ("received", "stored", "rejected", "missed")


CHANNEL_METRICS = ("lowest", "highest", "deviation")


class Measure(Settings):
    """One figure of a run, and perhaps limits for it."""

    detector: str | None = None
    stream: str | None = None
    """A stream or a source, for the ledger's counts, in place of `detector`."""
    channel: str | None = None
    """For the extremes of a channel on the clean twin, in place of `detector`."""
    metric: str
    nominal: float | None = Field(None, alias="from")
    """What a channel's deviation is taken from."""
    phase: str | None = None
    """A phase or a named step. Without it, the whole drill."""
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if sum(bool(subject) for subject in (self.detector, self.stream, self.channel)) != 1:
            raise ValueError("name one of `detector`, `stream` and `channel`")
        metrics = STREAM_METRICS if self.stream else CHANNEL_METRICS if self.channel else METRICS
        if self.metric not in metrics:
            raise wrong("metric", unknown("metric", self.metric, metrics))
        if (self.metric == "deviation") != (self.nominal is not None):
            raise wrong("metric", "`deviation` and `from` go together")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise wrong("min", "is above `max`, so this could never pass")
        if self.stream and self.phase:
            raise wrong("phase", "the ledger counts over the whole drill")
        return self

    @property
    def is_limited(self) -> bool:
        return self.min is not None or self.max is not None

    def check(self, stage: Stage, phases: list[str]) -> None:
        if self.detector and self.detector not in stage.watches:
            raise BadInput(unknown("detector", self.detector, stage.watches))
        if self.phase and self.phase not in phases:
            raise BadInput(unknown("phase or named step", self.phase, phases))
        if self.channel:
            targets.check(self.channel, stage.groups)
        if self.stream:
            stage.check_source_or_stream(self.stream)

    def describe(self) -> str:
        limits = [
            f"{word} {limit:g}" for word, limit in (("at least", self.min), ("at most", self.max)) if limit is not None
        ]
        during = f" during {self.phase}" if self.phase else ""
        return f"{self.detector or self.stream or self.channel}: {self.metric} {' and '.join(limits)}".rstrip() + during

    def value_in(self, summary: dict[str, Any]) -> float | None:
        if self.stream:
            own = (a for name, a in summary["streams"].items() if f"{name}/".startswith(f"{self.stream}/"))
            counts = [sum(a["rejected"].values()) if self.metric == "rejected" else a[self.metric] for a in own]
            return sum(counts) if counts else None
        if self.channel:
            found = next(e for e in summary["extremes"] if (e["channel"], e["phase"]) == (self.channel, self.phase))
            if self.nominal is None or found["lowest"] is None:
                return found.get(self.metric)
            return max(found["highest"] - self.nominal, self.nominal - found["lowest"])
        scopes = [scope for scope in summary["steps"] + summary["phases"] if scope["name"] == self.phase]
        if self.phase and not scopes:
            return None
        value = (scopes[0] if self.phase else summary)["detectors"][self.detector]
        for key in self.metric.split("."):
            value = value[key]
        return value

    def holds(self, value: float | None) -> bool:
        """What could not be computed does not."""
        return value is not None and (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


class Expectation(Measure):
    @model_validator(mode="after")
    def _limited(self) -> Self:
        if not self.is_limited:
            raise ValueError("needs `min`, `max` or both")
        return self

    def judge(self, summary: dict[str, Any]) -> dict[str, Any]:
        value = self.value_in(summary)
        return self.written() | {"text": self.describe(), "value": value, "passed": self.holds(value)}
