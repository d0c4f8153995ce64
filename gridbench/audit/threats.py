"""The threats that an audit tries, and the steps of a drill that each becomes at some size."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gridbench.audit.audit_data import AuditData, AuditedChannel
from gridbench.audit.episodes import Kind

Goal = Literal["hide", "fake", "misname"]
Threat = Literal["loss", "freeze", "replay", "delay", "noise", "bias", "scale", "ramp", "aimed"]

GOALS: tuple[Goal, ...] = ("hide", "fake", "misname")
UNSIZED: tuple[Threat, ...] = ("loss", "freeze")
TIMED: tuple[Threat, ...] = ("replay", "delay")
SIGNED: tuple[Threat, ...] = ("bias", "scale", "ramp")
THREATS: tuple[Threat, ...] = (*UNSIZED, *TIMED, "noise", *SIGNED, "aimed")
RUNG_RATIO = 3
DIGITS = 3


@dataclass(frozen=True)
class Perturbation:
    """A way to attack some channels. Its size is counted in units of their noise, or for a timed threat in samples."""

    threat: Threat
    audited_channels: tuple[AuditedChannel, ...]
    weights: tuple[float, ...] = ()  # each channel's signed share of the size; 1 by default
    goal: Goal | Literal["any"] = "any"  # of an aimed attack

    @property
    def sensors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(audited.sensor for audited in self.audited_channels))

    @property
    def weighted(self) -> list[tuple[AuditedChannel, float]]:
        return list(zip(self.audited_channels, self.weights or [1.0] * len(self.audited_channels), strict=True))

    @property
    def leading(self) -> tuple[AuditedChannel, float]:
        """The channel that is changed by most units of its noise. Its change is the size that is reported."""
        return max(self.weighted, key=lambda pair: abs(pair[1]))

    def kinds_for(self, goal: Goal) -> tuple[Kind, ...]:
        """True values from another time can fake an event only if they are those of one."""
        if goal != "fake":
            return ("event",)
        return ("quiet", "aftermath") if self.threat in ("freeze", *TIMED) else ("quiet",)

    def lead(self, audit_data: AuditData, kind: Kind) -> int:
        """By how many samples it starts before an episode does. A freeze must hold a value from before the event."""
        if kind != "event":
            return 0
        return {"freeze": 1, "ramp": audit_data.lengths.ramp_lead}.get(self.threat, 0)

    def largest(self, audit_data: AuditData) -> float:
        if self.threat in UNSIZED:
            return 1
        if self.threat in TIMED:
            return audit_data.lengths.lookback
        return max(audited.largest / audited.noise_unit for audited in self.audited_channels)

    def rungs(self, audit_data: AuditData) -> list[float]:
        largest = self.largest(audit_data)
        return [*(RUNG_RATIO**power for power in range(math.ceil(math.log(largest, RUNG_RATIO) - 0.2))), largest]

    def size_in_unit(self, audit_data: AuditData, size: float) -> tuple[float | None, str]:
        """A scale's is the change that it makes to a typical reading."""
        if self.threat in UNSIZED:
            return None, ""
        if self.threat in TIMED:
            return _rounded(size / audit_data.group.rate_hz), "s"
        audited, weight = self.leading
        change = size * abs(weight) * audited.noise_unit
        if self.threat == "ramp":
            return _rounded(change / _ramp_s(audit_data)), f"{audited.unit or 1}/s"
        return _rounded(change), audited.unit

    def steps(
        self, audit_data: AuditData, size: float, target_of: Callable[[AuditedChannel], str]
    ) -> list[dict[str, Any]]:
        """Without their times."""
        targets = [target_of(audited) for audited in self.audited_channels]
        seconds = size / audit_data.group.rate_hz
        match self.threat:
            case "loss":
                return [{"attack": "drop", "target": targets}]
            case "freeze":
                return [{"attack": "freeze", "target": targets}]
            case "replay":
                return [{"attack": "replay", "target": targets, "back": seconds}]
            case "delay":
                return [{"attack": "delay", "target": targets, "by": seconds}]
            case "aimed":
                return [self._aimed(audit_data, size, targets)]
        changes = [(audited, size * weight * audited.noise_unit) for audited, weight in self.weighted]
        return [
            {"attack": self.threat, "target": target_of(audited)} | self._setting(audit_data, audited, change)
            for audited, change in changes
        ]

    def _setting(self, audit_data: AuditData, audited: AuditedChannel, change: float) -> dict[str, float]:
        match self.threat:
            case "noise":
                return {"scale": _rounded(abs(change))}
            case "bias":
                return {"offset": _rounded(change)}
            case "scale":
                return {"factor": round(1 + _rounded(change / audited.typical), 12)}
        return {"slope": _rounded(change / _ramp_s(audit_data))}

    def _aimed(self, audit_data: AuditData, size: float, targets: list[str]) -> dict[str, Any]:
        subject = audit_data.script.subject
        step = {"attack": "iterated" if subject.installed.detector.differentiable else "query", "target": targets}
        if self.needs_scale:
            unit, budget = "model", size
        else:
            unit, budget = "channel", size * self.audited_channels[0].noise_unit
        return step | {
            "against": subject.name,
            "goal": self.goal,
            "unit": unit,
            "norm": "linf",
            "budget": _rounded(budget),
        }

    @property
    def needs_scale(self) -> bool:
        """One budget for several channels is counted in noise units, which the detector then has as its `scale`."""
        return self.threat == "aimed" and len(self.audited_channels) > 1


def perturbations_with(threat: Threat, audited_channels: Sequence[AuditedChannel]) -> Iterator[Perturbation]:
    """All that one sensor can do. A change of values is tried on each of its channels, and in both directions."""
    if threat in SIGNED:
        yield from (Perturbation(threat, (audited,), (sign,)) for audited in audited_channels for sign in (1.0, -1.0))
    elif threat == "noise":
        yield from (Perturbation(threat, (audited,)) for audited in audited_channels)
    else:
        yield Perturbation(threat, tuple(audited_channels))


def _ramp_s(audit_data: AuditData) -> float:
    """The time in which a ramp grows to its size."""
    return audit_data.lengths.quiet / audit_data.group.rate_hz


def _rounded(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")
