"""The threats that an audit tries, and the steps of a drill that each becomes at some size."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gridbench.audit.audit_data import Dial, Material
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
class Lie:
    """A way to attack some channels. Its size is counted in grains of each, or for a timed threat in samples."""

    threat: Threat
    dials: tuple[Dial, ...]
    weights: tuple[float, ...] = ()  # each channel's signed share of the size; 1 by default
    goal: Goal | Literal["any"] = "any"  # of an aimed attack

    @property
    def sensors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(dial.sensor for dial in self.dials))

    @property
    def weighted(self) -> list[tuple[Dial, float]]:
        return list(zip(self.dials, self.weights or [1.0] * len(self.dials), strict=True))

    @property
    def leading(self) -> tuple[Dial, float]:
        """The channel that is changed by most grains. Its change is the size that is reported."""
        return max(self.weighted, key=lambda pair: abs(pair[1]))

    def kinds_for(self, goal: Goal) -> tuple[Kind, ...]:
        """True values from another time can fake an event only if they are those of one."""
        if goal != "fake":
            return ("event",)
        return ("quiet", "aftermath") if self.threat in ("freeze", *TIMED) else ("quiet",)

    def lead(self, material: Material, kind: Kind) -> int:
        """By how many samples it starts before an episode does. A freeze must hold a value from before the event."""
        if kind != "event":
            return 0
        return {"freeze": 1, "ramp": material.lengths.ramp_lead}.get(self.threat, 0)

    def largest(self, material: Material) -> float:
        if self.threat in UNSIZED:
            return 1
        if self.threat in TIMED:
            return material.lengths.lookback
        return max(dial.largest / dial.grain for dial in self.dials)

    def rungs(self, material: Material) -> list[float]:
        largest = self.largest(material)
        return [*(RUNG_RATIO**power for power in range(math.ceil(math.log(largest, RUNG_RATIO) - 0.2))), largest]

    def size_in_unit(self, material: Material, size: float) -> tuple[float | None, str]:
        """A scale's is the change that it makes to a typical reading."""
        if self.threat in UNSIZED:
            return None, ""
        if self.threat in TIMED:
            return _rounded(size / material.group.rate_hz), "s"
        dial, weight = self.leading
        change = size * abs(weight) * dial.grain
        if self.threat == "ramp":
            return _rounded(change / _ramp_s(material)), f"{dial.unit or 1}/s"
        return _rounded(change), dial.unit

    def steps(self, material: Material, size: float, target_of: Callable[[Dial], str]) -> list[dict[str, Any]]:
        """Without their times."""
        targets = [target_of(dial) for dial in self.dials]
        seconds = size / material.group.rate_hz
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
                return [self._aimed(material, size, targets)]
        changes = [(dial, size * weight * dial.grain) for dial, weight in self.weighted]
        return [
            {"attack": self.threat, "target": target_of(dial)} | self._setting(material, dial, change)
            for dial, change in changes
        ]

    def _setting(self, material: Material, dial: Dial, change: float) -> dict[str, float]:
        match self.threat:
            case "noise":
                return {"scale": _rounded(abs(change))}
            case "bias":
                return {"offset": _rounded(change)}
            case "scale":
                return {"factor": round(1 + _rounded(change / dial.typical), 12)}
        return {"slope": _rounded(change / _ramp_s(material))}

    def _aimed(self, material: Material, size: float, targets: list[str]) -> dict[str, Any]:
        subject = material.script.subject
        step = {"attack": "iterated" if subject.installed.detector.differentiable else "query", "target": targets}
        if self.needs_scale:
            unit, budget = "model", size
        else:
            unit, budget = "channel", size * self.dials[0].grain
        return step | {
            "against": subject.name,
            "goal": self.goal,
            "unit": unit,
            "norm": "linf",
            "budget": _rounded(budget),
        }

    @property
    def needs_scale(self) -> bool:
        """One budget for several channels is counted in their grains, which the detector then has as its `scale`."""
        return self.threat == "aimed" and len(self.dials) > 1


def lies_with(threat: Threat, dials: Sequence[Dial]) -> Iterator[Lie]:
    """All that one sensor can do. A change of values is tried on each of its channels, and in both directions."""
    if threat in SIGNED:
        yield from (Lie(threat, (dial,), (sign,)) for dial in dials for sign in (1.0, -1.0))
    elif threat == "noise":
        yield from (Lie(threat, (dial,)) for dial in dials)
    else:
        yield Lie(threat, tuple(dials))


def _ramp_s(material: Material) -> float:
    """The time in which a ramp grows to its size."""
    return material.lengths.quiet / material.group.rate_hz


def _rounded(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")
