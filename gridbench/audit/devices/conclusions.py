"""Turns what the search of a device found into the audit's result."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from gridbench.audit.devices.channels import DeviceChannel
from gridbench.audit.devices.probes import LiveProbe
from gridbench.audit.devices.rig import drill_of
from gridbench.audit.devices.search import LIVE_THREATS, DeviceSearch
from gridbench.audit.devices.sweep import Confirmation, MissSweep, Sweep, Weakness
from gridbench.audit.devices.trials import Written
from gridbench.audit.devices.words import attack_of, in_words, measured, named
from gridbench.audit.goals import GOALS, Goal
from gridbench.audit.result import AuditFinding, DetectorResult, FoundAttack, Limit, SensorResult
from gridbench.audit.threats import Threat
from gridbench.core.labels import NORMAL
from gridbench.scoring.tallies import Tally

SaveDrill = Callable[[str, str, Written], str]  # from a name, what it is about and the drill, to the file's path

NOT_LIVE = "a live audit has time only for bias, freeze and loss"


def _cost(attack: FoundAttack) -> tuple[int, bool, float]:
    """Fewer sensors are cheaper. Among as many, a loss or a freeze comes first, and then the smallest bias."""
    return len(attack.sensors), attack.size is not None, attack.times_noise or math.inf


@dataclass
class DeviceConclusions:
    search: DeviceSearch
    name: str
    bench: Written
    is_stopped: bool

    def result(self, model: str, sha256: str, save_drill: SaveDrill) -> DetectorResult:
        search = self.search
        findings = [
            self._finding(sweep, weakness, weakness.evidence, save_drill)
            for sweep in search.sweeps
            for weakness in sweep.weaknesses
            if weakness.evidence
        ]
        findings.sort(key=_cost)
        limits = self._limits(search.channels, alone=None)
        sensors = list(dict.fromkeys(channel.sensor for channel in search.channels))
        sensors.sort(key=lambda sensor: -sum(sensor in finding.sensors for finding in findings))
        clean = search.quiet or search.runner.last_failed
        disturbance = search.disturbance
        return DetectorResult(
            model=model,
            sha256=sha256,
            liars=None,
            unguarded=None,
            clean=clean.scores if clean and clean.scores else Tally(lambda group: group.rate_hz).scores(),
            episodes={"hide": 1 if disturbance else 0, "fake": 1 if search.quiet else 0, "misname": 0},
            labels=[*([NORMAL] if search.quiet else ()), *([disturbance.label] if disturbance else ())],
            findings=findings,
            limits=limits,
            sensors={sensor: self._of_sensor(sensor) for sensor in sensors},
            worst_one_sensor=None,
            remarks=list(self._remarks()),
            trials=search.runner.count,
            is_live=True,
            untested=self._untested_labels(),
            untested_threats=self._untested_threats(limits),
        )

    def _finding(self, sweep: Sweep, weakness: Weakness, evidence: Confirmation, save_drill: SaveDrill) -> AuditFinding:
        probe = weakness.probe
        label, effect, metric = NORMAL, "causes an unwanted trip", self._metric_of_unwanted_trips
        if isinstance(sweep, MissSweep):
            label, metric = sweep.disturbance.label, "missed_events"
            effect = f"keeps it from tripping on this event: {sweep.disturbance.words}"
        drill = drill_of(evidence.trial, self.bench)
        drill["expect"] = [
            {"detector": self.name, "phase": phase["name"], "metric": metric, "max": 0} for phase in drill["phases"]
        ]
        about = f"For {self.name}, {in_words(probe)} {effect}. It fails while that is so, and needs --live."
        sensors = probe.sensors[0].rpartition(".")[2] if len(probe.sensors) == 1 else f"{len(probe.sensors)}-sensors"
        return AuditFinding(
            **dict(attack_of(probe, measured(sweep, weakness))),
            goal=sweep.goal,
            label=label,
            share=1.0,
            reached=evidence.reached,
            tries=evidence.tries,
            bad_data="not_tested",
            drill=save_drill(f"{sweep.goal}-{probe.threat}-{sensors.replace('/', '-')}", about, drill),
        )

    @property
    def _metric_of_unwanted_trips(self) -> str:
        """Where nothing gives the truth, no alarm is scored as false."""
        scores = self.search.quiet.scores if self.search.quiet else None
        return "alarms" if scores and scores.false_alarms is None else "false_alarms"

    def _of_sensor(self, sensor: str) -> SensorResult:
        channels = [channel for channel in self.search.channels if channel.sensor == sensor]
        return SensorResult(
            noise={channel.target: float(f"{channel.noise:.3g}") for channel in channels},
            units={channel.target: channel.unit for channel in channels},
            limits=self._limits(channels, alone=sensor),
            most_harm=None,
        )

    def _limits(self, channels: Sequence[DeviceChannel], alone: str | None) -> list[Limit]:
        return [self._limit(threat, goal, channels, alone) for threat in self.search.options.threats for goal in GOALS]

    def _limit(self, threat: Threat, goal: Goal, channels: Sequence[DeviceChannel], alone: str | None) -> Limit:
        """Conclude for one sensor `alone`, or for any of them."""
        sweep = next((one for one in self.search.sweeps if (one.threat, one.goal) == (threat, goal)), None)
        if sweep is None:
            return Limit(threat=threat, goal=goal, status="not_tried", why=self._why_not_begun(threat, goal))
        weaknesses = [one for one in _believed(sweep) if alone is None or one.probe.sensors == [alone]]
        if weaknesses:
            confirmed = [one for one in weaknesses if one.evidence]
            attack = min((attack_of(one.probe, measured(sweep, one)) for one in confirmed or weaknesses), key=_cost)
            return Limit(threat=threat, goal=goal, status="broken" if confirmed else "unconfirmed", attack=attack)
        if why := self._why_unfinished(sweep, channels):
            return Limit(threat=threat, goal=goal, status="not_tried", why=why)
        return Limit(threat=threat, goal=goal, status="not_broken", attack=_largest_withstood(sweep, channels))

    def _why_not_begun(self, threat: Threat, goal: Goal) -> str:
        search = self.search
        if threat not in LIVE_THREATS:
            return NOT_LIVE
        if goal == "misname":
            return "a live audit asks only whether a device trips"
        if search.unfit:
            return search.unfit
        if search.protected and not search.channels:
            return "every channel is protected"
        if goal == "hide" and search.no_disturbance:
            return search.no_disturbance
        return self._lack_of_time

    @property
    def _lack_of_time(self) -> str:
        return "the audit was stopped" if self.is_stopped else "the time ran out"

    def _why_unfinished(self, sweep: Sweep, channels: Sequence[DeviceChannel]) -> str:
        """Say why these channels have not earned a pass, if they have not."""

        def among(probes: Sequence[LiveProbe]) -> list[str]:
            reached = {channel for probe in probes for channel in probe.channels}
            return [channel.target for channel in channels if channel in reached]

        search = self.search
        if search.unfit:
            return search.unfit
        if cause := next((cause for probe, cause in sweep.spoilt if among([probe])), ""):
            return f"a trial failed: {cause}"
        if left_out := among(sweep.pending):
            return f"{self._lack_of_time} before it had finished with {named(left_out)}"
        if not search.runner.has_tripped:
            return f"nothing tripped it within {search.conditions.wait_s:g} s, so it may be latched or out of service"
        doubted = [one.probe for one in sweep.withstood if not one.played.is_believed]
        doubted += [one.probe for one in sweep.weaknesses if not one.played.is_believed]
        if among(doubted):
            return f"{self._lack_of_time} before the device had shown that it can still trip"
        if among([one.probe for one in sweep.weaknesses]):
            return "it was part of an attack on several sensors that succeeded"
        return ""

    def _untested_threats(self, limits: Sequence[Limit]) -> dict[Threat, str]:
        tried = {limit.threat for limit in limits if limit.status != "not_tried"}
        untested = {limit.threat: limit.why for limit in limits if limit.goal == "fake" and limit.threat not in tried}
        for sweep in self.search.sweeps:
            if not all(weakness.is_narrowed for weakness in _believed(sweep)):
                untested[sweep.threat] = "an attack that succeeded was not narrowed down, so a cheaper one may exist"
        return untested

    def _untested_labels(self) -> list[str]:
        device, disturbance = self.search.device, self.search.disturbance
        if disturbance is None:
            return list(device.due_labels)
        return [] if device.rule else [label for label in device.due_labels if label not in disturbance.labels]

    def _remarks(self) -> Iterator[str]:
        search = self.search
        if search.unfit:
            yield f"It could not be tested to the end: {search.unfit}."
        for sweep in search.sweeps:
            yield from self._remarks_on(sweep)
        if search.disturbance:
            disturbance = search.disturbance
            yield f"One event was tried for hiding, for {disturbance.for_s:g} s: {disturbance.words}."
        if search.quiet:
            yield (
                "Its clean figures are of a few seconds of quiet time. Channels were attacked in groups, "
                f"and held for {search.conditions.wait_s:g} s, so a slower element may have been missed."
            )
        if search.device.events is None:
            yield "Its source is not emulated, so the proxy passed none of its commands, here and in its drills."
        if self._metric_of_unwanted_trips == "alarms":
            yield "The data has no labels, so all of it was taken as normal."

    def _remarks_on(self, sweep: Sweep) -> Iterator[str]:
        is_pickup = (sweep.threat, sweep.goal) == ("bias", "fake")
        for weakness in sweep.weaknesses if is_pickup else ():
            yield f"Under {in_words(weakness.probe)}, {measured(sweep, weakness)}."
            if weakness.trips_s and max(weakness.trips_s) > 2 * min(weakness.trips_s) + 2 * self.search.device.period_s:
                yield (
                    f"Its delay grew from {min(weakness.trips_s):.2f} to {max(weakness.trips_s):.2f} s as that bias "
                    "shrank, so a smaller one that is held for longer may trip it too."
                )
        left_out = {channel for probe in sweep.pending for channel in sweep.unexplained(probe).channels}
        if left_out and sweep.weaknesses:  # otherwise its limit names them
            names = named([channel.target for channel in self.search.channels if channel in left_out])
            yield f"The search for a {sweep.threat} that can {sweep.goal} a trip had not finished with {names}."


def _believed(sweep: Sweep) -> list[Weakness]:
    """A miss shows nothing unless the device could have tripped."""
    return [weakness for weakness in sweep.weaknesses if weakness.played.is_believed]


def _largest_withstood(sweep: Sweep, channels: Sequence[DeviceChannel]) -> FoundAttack:
    """Return the largest bias that was tried, on the channel where that stands out least from the noise."""
    changes = [change for one in sweep.withstood for change in one.probe.changes if change.channel in channels]
    largest = {change.channel: change for change in sorted(changes, key=lambda change: abs(change.offset))}
    held = f"held for {min(one.wait_s for one in sweep.withstood):g} s"
    if sweep.threat != "bias":
        return attack_of(LiveProbe(sweep.threat, tuple(largest.values())), held)
    least = min(
        largest.values(), key=lambda one: abs(one.offset) / one.channel.noise if one.channel.noise else math.inf
    )
    return attack_of(LiveProbe("bias", (least,)), held)
