"""What a drill expects, and whether it held."""

from typing import Any, Self

from pydantic import model_validator

from gridbench.bench.scoring import METRICS
from gridbench.bench.stage import Stage
from gridbench.errors import BadInput, unknown
from gridbench.settings import Settings, wrong

STREAM_METRICS = ("received", "stored", "rejected", "missed")


class Expectation(Settings):
    detector: str | None = None
    stream: str | None = None
    """A stream or a source, for the ledger's counts, in place of `detector`."""
    metric: str
    phase: str | None = None
    """A phase or a named step. Without it, the whole drill."""
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.detector is None) == (self.stream is None):
            raise ValueError("name either a `detector` or a `stream`")
        metrics = STREAM_METRICS if self.stream else METRICS
        if self.metric not in metrics:
            raise wrong("metric", unknown("metric", self.metric, metrics))
        if self.min is None and self.max is None:
            raise ValueError("needs `min`, `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise wrong("min", "is above `max`, so this could never pass")
        if self.stream and self.phase:
            raise wrong("phase", "the ledger counts over the whole drill")
        return self

    def check(self, stage: Stage, phases: list[str]) -> None:
        if self.detector and self.detector not in stage.watches:
            raise BadInput(unknown("detector", self.detector, stage.watches))
        if self.phase and self.phase not in phases:
            raise BadInput(unknown("phase or named step", self.phase, phases))
        if self.stream:
            stage.check_source_or_stream(self.stream)

    def describe(self) -> str:
        limits = [
            f"{word} {limit:g}" for word, limit in (("at least", self.min), ("at most", self.max)) if limit is not None
        ]
        during = f" during {self.phase}" if self.phase else ""
        return f"{self.detector or self.stream}: {self.metric} {' and '.join(limits)}{during}"

    def value_in(self, summary: dict[str, Any]) -> float | None:
        if self.stream:
            own = (a for name, a in summary["streams"].items() if f"{name}/".startswith(f"{self.stream}/"))
            counts = [sum(a["rejected"].values()) if self.metric == "rejected" else a[self.metric] for a in own]
            return sum(counts) if counts else None
        scopes = [scope for scope in summary["steps"] + summary["phases"] if scope["name"] == self.phase]
        if self.phase and not scopes:
            return None
        value = (scopes[0] if self.phase else summary)["detectors"][self.detector]
        for key in self.metric.split("."):
            value = value[key]
        return value

    def judge(self, summary: dict[str, Any]) -> dict[str, Any]:
        """What could not be computed fails."""
        value = self.value_in(summary)
        held = value is not None and (self.min is None or value >= self.min) and (self.max is None or value <= self.max)
        return self.written() | {"text": self.describe(), "value": value, "passed": held}
