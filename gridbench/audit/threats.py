"""The threats that an audit tries, and the steps of a drill that each becomes at some size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from gridbench.audit.audit_data import AuditData
from gridbench.audit.channels import AuditedChannel, Channels
from gridbench.audit.episodes import Episode, Kind
from gridbench.audit.goals import Goal
from gridbench.audit.phasor_data import Direction
from gridbench.core.arrays import Floats
from gridbench.core.labels import NORMAL
from gridbench.core.streams import sensor_of

Threat = Literal[
    "loss",
    "freeze",
    "replay",
    "delay",
    "noise",
    "bias",
    "scale",
    "ramp",
    "time_shift",
    "aimed",
    "hidden",
    "counterfeit",
]

THREATS: tuple[Threat, ...] = get_args(Threat)
UNSIZED: tuple[Threat, ...] = ("loss", "freeze", "counterfeit")
TIMED: tuple[Threat, ...] = ("replay", "delay")
SIGNED: tuple[Threat, ...] = ("bias", "scale", "ramp")
OF_VALUES: tuple[Threat, ...] = (
    "noise",
    *SIGNED,
    "time_shift",
    "aimed",
    "hidden",
)  # their size is counted in the noise
LARGEST_HIDDEN_PU = 1.0
SMALLEST = 0.1  # times the noise
FINE_STEP, COARSE_STEP = 1.1, 1.15  # from one size that is tried to the next
FEW_TRIALS = 400  # channels times kinds of event
DIGITS = 3


def is_small(audit_data: AuditData) -> bool:
    """Whether there is time for the closest search."""
    return not audit_data.detector.has_memory and len(audit_data.channels) * audit_data.kinds_of_event <= FEW_TRIALS


def step_of(audit_data: AuditData) -> float:
    return FINE_STEP if is_small(audit_data) else COARSE_STEP


@dataclass(frozen=True)
class Perturbation:
    """A way to attack some channels. Its size is counted in units of their noise, or for a timed threat in samples."""

    threat: Threat
    channels: Channels
    weights: tuple[float, ...] = ()  # each channel's signed share of the size; 1 by default
    goal: Goal | Literal["any"] = "any"  # of an aimed attack
    direction: Direction = ()  # of a hidden change
    unit_pu: float = 0.0  # by how much a hidden change of size 1 moves the voltages
    lost: Channels = ()  # other channels, which are lost meanwhile

    @property
    def sensors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(channel.sensor for channel in (*self.channels, *self.lost)))

    @property
    def lost_sensors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(channel.sensor for channel in self.lost))

    @property
    def weighted(self) -> list[tuple[AuditedChannel, float]]:
        return list(zip(self.channels, self.weights or [1.0] * len(self.channels), strict=True))

    @property
    def leading(self) -> tuple[AuditedChannel, float]:
        """The channel that is changed by most units of its noise. Its change is the size that is reported."""
        return max(self.weighted, key=lambda pair: abs(pair[1]))

    def kinds_for(self, goal: Goal) -> tuple[Kind, ...]:
        """True values from another time can fake an event only if they are those of one."""
        if goal != "fake":
            return ("event",)
        if self.threat == "counterfeit":
            return ("averted",)
        return ("quiet", "aftermath") if self.threat in ("freeze", *TIMED) else ("quiet",)

    def lead(self, audit_data: AuditData, episode: Episode) -> int:
        """By how many samples it starts before an episode does. A freeze or a counterfeit must precede the event."""
        if episode.situation.kind == "moment":
            return episode.start
        if episode.situation.kind != "event":
            return 0
        return {"freeze": 1, "counterfeit": 1, "ramp": audit_data.lengths.ramp_lead}.get(self.threat, 0)

    def largest(self, audit_data: AuditData) -> float:
        if self.threat in UNSIZED:
            return 1
        if self.threat in TIMED:
            return audit_data.lengths.lookback
        if self.threat == "time_shift":
            return math.pi / self.leading[0].noise_unit
        if self.threat == "hidden":
            return min(self.leading[0].largest, LARGEST_HIDDEN_PU / self.unit_pu)
        return max(channel.largest for channel in self.channels)

    def sizes(self, audit_data: AuditData) -> Floats:
        """Those that are tried, in rising order. Harm need not grow with size, so they lie close together."""
        largest, step = self.largest(audit_data), step_of(audit_data)
        sizes = np.r_[step ** np.arange(math.ceil(math.log(largest, step))), largest]
        if self.threat == "scale":  # a reading of exactly 0, which many detectors take for a dead sensor
            sizes = np.unique(np.r_[sizes, self.leading[0].typical / self.leading[0].noise_unit])
        return np.unique(sizes.round()) if self.threat in TIMED else sizes

    def size_in_unit(self, audit_data: AuditData, size: float) -> tuple[float | None, str]:
        """A scale's is the change that it makes to a typical reading."""
        if self.threat in UNSIZED:
            return None, ""
        if self.threat in TIMED:
            return _rounded(size / audit_data.group.rate_hz), "s"
        channel, weight = self.leading
        change = size * abs(weight) * channel.noise_unit
        if self.threat == "ramp":
            return _rounded(change * audit_data.group.rate_hz / audit_data.lengths.quiet), f"{channel.unit or 1}/s"
        if self.threat == "time_shift":
            return _rounded(change / (math.tau * _nominal_hz(audit_data))), "s"
        return _rounded(change), channel.unit

    def steps(self, audit_data: AuditData, size: float, episode: Episode | None = None) -> list[dict[str, Any]]:
        """Without their times. A counterfeit shows the event of `episode`, if that is an averted one."""
        targets = [channel.target for channel in self.channels]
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
            case "time_shift":
                by_s = math.copysign(self.size_in_unit(audit_data, size)[0] or 0, self.leading[1])
                return [{"attack": "time_shift", "target": list(dict.fromkeys(map(sensor_of, targets))), "by": by_s}]
            case "aimed":
                return [self._aimed(audit_data, size, targets)]
            case "hidden":
                return [self._hidden(audit_data, size)]
            case "counterfeit":
                shown = episode.shown.step if episode and episode.shown else {}
                shows = {key: value for key, value in shown.items() if key not in ("at", "source")} or NORMAL
                return [{"attack": "counterfeit", "target": targets, "shows": shows}]
        changes = [
            {"attack": self.threat, "target": channel.target} | self._setting(audit_data, channel, size * weight)
            for channel, weight in self.weighted
        ]
        return changes + (Perturbation("loss", self.lost).steps(audit_data, size) if self.lost else [])

    def _setting(self, audit_data: AuditData, channel: AuditedChannel, size: float) -> dict[str, float]:
        change = size * channel.noise_unit
        match self.threat:
            case "noise":
                return {"scale": _rounded(abs(change))}
            case "bias":
                return {"offset": _rounded(change)}
            case "scale":
                return {"factor": round(1 + _rounded(change / channel.typical), 12)}
        return {"slope": _rounded(change * audit_data.group.rate_hz / audit_data.lengths.quiet)}

    def _hidden(self, audit_data: AuditData, size: float) -> dict[str, Any]:
        assert audit_data.phasors is not None
        return {
            "attack": "hidden",
            "target": audit_data.phasors.targets(self.channels),
            "form": "single",
            "size": _rounded(size * self.unit_pu),
            "direction": {str(bus): [magnitude, angle] for bus, magnitude, angle in self.direction},
        }

    def _aimed(self, audit_data: AuditData, size: float, targets: list[str]) -> dict[str, Any]:
        unit, budget = ("model", size) if self.needs_scale else ("channel", size * self.channels[0].noise_unit)
        return {
            "attack": "iterated" if audit_data.detector.differentiable else "query",
            "target": targets,
            "against": audit_data.script.subject.name,
            "goal": self.goal,
            "unit": unit,
            "norm": "linf",
            "budget": _rounded(budget),
        }

    @property
    def needs_scale(self) -> bool:
        """One budget for several channels is counted in noise units, which the detector then has as its `scale`."""
        return self.threat == "aimed" and len(self.channels) > 1


def perturbations_with(audit_data: AuditData, threat: Threat, channels: Channels) -> Iterator[Perturbation]:
    """What one sensor can do plainly. A change of values is tried on each of its channels, and in both directions."""
    if threat in SIGNED:
        yield from (Perturbation(threat, (channel,), (sign,)) for channel in channels for sign in (1.0, -1.0))
    elif threat == "noise":
        yield from (Perturbation(threat, (channel,)) for channel in channels)
    elif threat != "time_shift":
        yield Perturbation(threat, channels)
    elif angles := phase_angles(audit_data, channels):
        yield from (Perturbation(threat, angles, (sign,) * len(angles)) for sign in (1.0, -1.0))


def phase_angles(audit_data: AuditData, channels: Channels) -> Channels:
    return tuple(one for one in channels if audit_data.group.channels[one.column].is_phase_angle)


def _nominal_hz(audit_data: AuditData) -> float:
    return audit_data.group.nominal_hz or 60.0


def _rounded(value: float) -> float:
    return float(f"{value:.{DIGITS}g}")
