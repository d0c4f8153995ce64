"""The order in which a device is tested, so that the most telling trials come first."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from gridbench.audit.devices.channels import DeviceChannel, channels_of, is_named
from gridbench.audit.devices.disturbances import DisturbanceSearch, PlantEvents, Threshold
from gridbench.audit.devices.probes import hiding_biases, tripping_biases, unsized_probes
from gridbench.audit.devices.runner import DeviceUnfit, TrialFailed, TrialRunner, TripsByItself
from gridbench.audit.devices.sweep import MissSweep, Sweep, SweepConditions, TripSweep
from gridbench.audit.devices.timelines import Disturbance, Timelines
from gridbench.audit.devices.trials import OutOfTime, TrialOutcome
from gridbench.audit.threats import Threat
from gridbench.bench.files.should_alarm import ShouldAlarm

LIVE_THREATS: tuple[Threat, ...] = ("freeze", "loss", "bias")
WAIT_S, WAIT_SAMPLES = 1.5, 5  # the least for which a new attack is held
QUIET_WAITS, EVENT_WAITS = 2, 3  # the lengths of the first trial and of a new event, in such waits
LONGEST_WAIT_SHARE, FORECASTS_SHARE = 0.05, 0.15  # of the audit's time


@dataclass(frozen=True)
class DeviceOptions:
    duration_s: float = 180.0  # of the whole audit
    threats: Sequence[Threat] = LIVE_THREATS
    is_protected: Callable[[str], bool] = field(default=lambda _target: False)  # by a channel's name as a target
    seed: int = 1


class DeviceFacts(NamedTuple):
    """What the bench says of a device before it is tested."""

    period_s: float  # of its source
    rule: ShouldAlarm | None
    point: str | None  # by which it answers
    events: PlantEvents | None  # None if its source is not emulated
    due_labels: Sequence[str]  # the true labels on which it should trip


class DeviceSearch:
    def __init__(self, runner: TrialRunner, device: DeviceFacts, options: DeviceOptions) -> None:
        self.runner, self.device, self.options = runner, device, options
        rule = device.rule
        expected_s = max(rule.within_s or 0, 2 * rule.for_s) if rule else 0
        wait_s = max(WAIT_S, WAIT_SAMPLES * device.period_s, expected_s)
        timelines = Timelines(options.seed, device.period_s)
        self.conditions = SweepConditions(runner, timelines, wait_s, LONGEST_WAIT_SHARE * options.duration_s)
        self.quiet: TrialOutcome | None = None
        self.channels: list[DeviceChannel] = []  # those that the attacker can have
        self.protected: list[DeviceChannel] = []
        self.sweeps: list[Sweep] = []
        self.disturbance: Disturbance | None = None
        self.no_disturbance = ""  # why there is none, once that is known
        self.unfit = ""  # why the device could not be tested to the end

    def run(self) -> None:
        try:
            with suppress(OutOfTime):
                self._search()
            self.runner.release_reserve()
            with suppress(OutOfTime):
                self._wind_up()
        except TripsByItself as cause:
            self.unfit, self.sweeps = str(cause), []
        except (DeviceUnfit, TrialFailed) as cause:
            self.unfit = str(cause)
        for sweep in self.sweeps:
            sweep.repeat_hasty_probes()

    def _search(self) -> None:
        """Each threat and goal is first searched up to one weakness. The time that is left goes to other channels."""
        self._watch_quiet_time()
        if not self.channels:
            return
        threats = [threat for threat in LIVE_THREATS if threat in self.options.threats]
        if "bias" in threats:
            self._begin(TripSweep(self.conditions, "bias", tripping_biases(self.channels)))
        if threats:
            self._hide(threats)
        for threat in threats:
            if threat != "bias":
                self._begin(TripSweep(self.conditions, threat, unsized_probes(threat, self.channels, [])))
        if threats and not self.runner.has_tripped:
            self._trip_somehow()
        for sweep in self.sweeps:
            sweep.repeat_hasty_probes()
        while unfinished := [sweep for sweep in self.sweeps if sweep.pending]:
            for sweep in unfinished:
                sweep.advance()

    def _watch_quiet_time(self) -> None:
        self.quiet = self.conditions.check_quiet(QUIET_WAITS * self.conditions.wait_s)
        channels = channels_of(self.quiet.readings, self.device.rule)
        limited_units = {channel.unit for channel in channels if channel.limits}
        for channel in sorted(channels, key=lambda one: one.unit not in limited_units):
            if self.options.is_protected(channel.target):
                self.protected.append(channel)
            elif not (self.device.point and is_named(channel.target, self.device.point)):
                self.channels.append(channel)

    def _begin(self, sweep: Sweep) -> None:
        self.sweeps.append(sweep)
        while sweep.pending and not sweep.weaknesses:
            sweep.advance()

    def _hide(self, threats: Sequence[Threat]) -> None:
        found = self._find_disturbance()
        if found is None:
            return
        disturbance, outcome = found
        trip_s = outcome.trip_s or 0
        self.conditions.note_trip(trip_s)
        self.disturbance = disturbance._replace(
            for_s=round(trip_s + self.conditions.wait_s, 1), labels=tuple(outcome.labels)
        )
        shifts = {
            channel.target: outcome.readings[channel.target].last - channel.usual
            for channel in self.channels
            if channel.target in outcome.readings
        }
        for threat in threats:
            if threat == "bias":
                probes = hiding_biases(self.channels, self._likely(), shifts)
            else:
                probes = unsized_probes(threat, self.channels, self._likely())
            self._begin(MissSweep(self.conditions, threat, probes, self.disturbance))

    def _find_disturbance(self) -> tuple[Disturbance, TrialOutcome] | None:
        events, conditions = self.device.events, self.conditions
        if events is None:
            self.no_disturbance = "its source is not emulated, and the audit causes no event on hardware"
            return None
        if not events.offered:
            self.no_disturbance = "its source has no events that the audit can cause"
            return None
        for_s, forecasts_s = EVENT_WAITS * conditions.wait_s, FORECASTS_SHARE * self.options.duration_s
        search = DisturbanceSearch(self.runner, conditions.timelines, events, self._thresholds(), for_s, forecasts_s)
        try:
            found = search.find()
        except TrialFailed as failure:
            self.no_disturbance = str(failure)
            return None
        if found is None:
            self.no_disturbance = "no event was found on which it trips as required with no attack"
        return found

    def _thresholds(self) -> list[Threshold]:
        """An event must pass the pickup that was measured, and the limit of `should_alarm` on that side too."""
        pickups = [one.probe.leading for sweep in self.sweeps for one in sweep.weaknesses if sweep.threat == "bias"]
        thresholds = []
        for channel, offset in pickups:
            beyond = [limit for limit in channel.limits if (limit - channel.usual) / offset > 1]
            thresholds.append(Threshold(channel, beyond[0] if beyond else channel.usual + offset))
        limited = [
            Threshold(channel, limit) for channel in (*self.channels, *self.protected) for limit in channel.limits
        ]
        return thresholds or [one for one in limited if one.level != one.channel.usual]

    def _likely(self) -> list[DeviceChannel]:
        """Return the channels that the device has been seen to read, or else those that `should_alarm` names."""
        read = {channel for sweep in self.sweeps for one in sweep.weaknesses for channel in one.probe.channels}
        return [one for one in self.channels if one in read] or [one for one in self.channels if one.limits]

    def _trip_somehow(self) -> None:
        """Show that the device can trip at all, by biases that the attacker is not given. They are no findings."""
        untried = self.protected if "bias" in self.options.threats else [*self.channels, *self.protected]
        for probe in tripping_biases(untried):
            trial = self.conditions.timelines.ramp(probe, self.conditions.wait_s)
            if self.runner.play(trial).outcome.trip_s is not None:
                return

    def _wind_up(self) -> None:
        for sweep in self.sweeps:
            for weakness in sweep.weaknesses[-1:]:
                if not weakness.is_settled:
                    with suppress(TrialFailed):
                        sweep.confirm(weakness)
        self.runner.check_still_trips()
