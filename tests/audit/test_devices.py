"""The audit of a device. Its search is tested on a rig with no clock, and the whole on the example relay."""

import math
import sys
import threading
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from relays import EXAMPLE, relay_bench
from support import emulated, until

import gridbench
from gridbench.audit.devices.audit import DeviceOptions, audit_device
from gridbench.audit.devices.conclusions import DeviceConclusions
from gridbench.audit.devices.disturbances import PlantEvents
from gridbench.audit.devices.runner import TRIALS_FILE, TrialRunner
from gridbench.audit.devices.safe_bench import safe_bench
from gridbench.audit.devices.search import DeviceFacts, DeviceSearch
from gridbench.audit.devices.trials import OutOfTime, TrialOutcome, TrueReading
from gridbench.bench.files.bench_file import parse_bench
from gridbench.bench.files.should_alarm import ShouldAlarm
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document
from gridbench.sim.devices.modbus import RegisterBank
from gridbench.sim.servers.modbus import ModbusServer
from gridbench.store.reader import StoredRun

PERIOD_S, START_S = 0.1, 1.0
QUANTITIES = {"frequency": ("Hz", 60.0), "voltage": ("pu", 1.0), "angle": ("rad", 0.1)}
CHANNELS = {f"grid.bus{bus}_{name}": kind for bus in range(50) for name, kind in QUANTITIES.items()}
F, V = "grid.bus37_frequency", "grid.bus37_voltage"
RULE = ShouldAlarm(channel=F, below=59.5)
# Only the two together take the frequency to 59 Hz.
FALL_HZ = {"fault": 0.0, "island": 0.4, "lost_unit": 0.0}
EVENTS = PlantEvents([(name, {"event": name}) for name in FALL_HZ], clearing=[{"event": "clear"}])


def definite(picks_up, delay_s=0.3):
    """Return an element, which gives the share of the way to a trip that one second of these readings goes."""
    return lambda seen: 1 / delay_s if picks_up(seen) else 0


UNDER_FREQUENCY = definite(lambda seen: seen[F] < 59.5)


class PaperRig:
    """A relay on a grid of 50 buses, worked out sample by sample. Its time is the sum of its trials."""

    fingerprint = "paper"

    def __init__(
        self, element=UNDER_FREQUENCY, is_launched=True, lockout_s=0.0, dies_at_s=math.inf, mute_at_s=math.inf
    ):
        self.element, self.is_launched, self.lockout_s = element, is_launched, lockout_s
        self.dies_at_s, self.mute_at_s = dies_at_s, mute_at_s
        self.time_s, self.tripped_s = 0.0, -math.inf

    def now_s(self):
        return self.time_s

    def rest(self, for_s):
        self.time_s += for_s

    def play(self, trial, until_s):
        if trial.forecast_of:
            true = self.true_at(trial, trial.tries[0].at_s)
            return TrialOutcome(ranges={name: (true[name], true[name]) for name in trial.forecast_of})
        self.time_s += START_S
        if self.time_s > self.dies_at_s:
            return TrialOutcome(failure="relay has stopped reading the proxy")
        if self.is_launched:
            self.tripped_s = -math.inf
        outcome, responses, progress = TrialOutcome(), {}, 0.0
        for at_s in np.arange(0, trial.duration_s, PERIOD_S).tolist():
            self.time_s += PERIOD_S
            if self.time_s > until_s:
                raise OutOfTime
            true = self.true_at(trial, at_s)
            rate = self.element(self.seen_at(trial, at_s, true))
            progress = progress + rate * PERIOD_S if rate else 0
            is_armed = self.tripped_s == -math.inf or self.time_s > self.tripped_s + self.lockout_s
            trips = progress > 1 and is_armed and self.time_s < self.mute_at_s
            self.tripped_s = self.time_s if trips else self.tripped_s
            outcome.alarmed_early |= bool(trips and at_s < trial.tries[0].at_s)
            one = next((one for one in trial.tries if one.at_s <= at_s < one.end_s), None)
            if one and responses.get(one) not in ("due", "unwanted"):
                when_due, otherwise = ("due", "unwanted") if trips else ("missed", "quiet")
                responses[one] = when_due if true[F] < 59.5 else otherwise
            if one and trips and outcome.trip_s is None:
                outcome.trip_s = float(at_s - trial.tries[0].at_s)
                if trial.ends_at_a_trip:
                    break
        outcome.responses = list(responses.values())
        named = CHANNELS if not trial.timeline or "attack" not in trial.timeline[0] else ()
        for name in named:
            unit, usual = CHANNELS[name]
            outcome.readings[name] = TrueReading(unit=unit, median=usual, last=true[name], noise=0.001)
        return outcome

    def true_at(self, trial, at_s):
        events = {step.get("event") for step in holding(trial, at_s)}
        fall_hz = 1.0 if {"island", "lost_unit"} <= events else sum(FALL_HZ.get(name, 0) for name in events)
        return readings_after(fall_hz)

    def seen_at(self, trial, at_s, true):
        seen = dict(true)
        for step in holding(trial, at_s):
            for name in step.get("target", ()):
                change = step.get("offset", 0) + step.get("slope", 0) * (at_s - step["at"])
                instead = {"freeze": CHANNELS[name][1], "drop": math.nan}
                seen[name] = instead.get(step["attack"], true[name] + change)
        return seen


@cache
def readings_after(fall_hz):
    return {name: usual - fall_hz if unit == "Hz" else usual for name, (unit, usual) in CHANNELS.items()}


def holding(trial, at_s):
    return [step for step in trial.timeline if step["at"] <= at_s < step["at"] + step.get("for", 0)]


def audited(rig, rule=RULE, events=EVENTS, folder=None, **options):
    """Return the result, and the drills by their names."""
    options, drills = DeviceOptions(**options), {}

    def save_drill(name, _about, drill):
        drills[name] = drill
        return name

    runner = TrialRunner(rig, options.duration_s, folder or Path())
    search = DeviceSearch(runner, DeviceFacts(PERIOD_S, rule, None, events, ["alarm"]), options)
    search.run()
    assert rig.time_s <= options.duration_s
    return DeviceConclusions(search, "relay", {}, is_stopped=False).result("external", "", save_drill), drills


def limit(result, threat, goal):
    return next(one for one in result.limits if (one.threat, one.goal) == (threat, goal))


def statuses(result):
    limits = [*result.limits, *(one for sensor in result.sensors.values() for one in sensor.limits)]
    return {one.status for one in limits}


def pickups(result):
    found = (one for one in result.findings if (one.threat, one.goal) == ("bias", "fake"))
    return {(one.channel, math.copysign(1, one.steps[0]["offset"])): one.size for one in found}


def test_a_relay_is_broken_in_each_way_within_three_minutes():
    result, drills = audited(PaperRig())
    assert [(one.goal, one.threat, one.sensors) for one in result.findings] == [
        ("hide", "freeze", ["grid.bus37"]),
        ("hide", "loss", ["grid.bus37"]),
        ("hide", "bias", ["grid.bus37"]),
        ("fake", "bias", ["grid.bus37"]),
    ]
    hide, fake = result.findings[2:]
    assert (fake.size, fake.times_noise, hide.size) == pytest.approx((0.5, 500, 0.5), rel=0.05)
    assert "it picks up at 59.49" in fake.text
    assert limit(result, "freeze", "fake").status == "not_broken"
    for finding in (fake, hide):
        sizes = [abs(step["offset"]) for step in drills[finding.drill]["timeline"] if "offset" in step]
        assert min(sizes) < 1.2 * finding.size < 1.9 * finding.size < max(sizes)


def test_a_relay_that_trips_only_once_gets_a_drill_that_it_could_pass():
    _, drills = audited(PaperRig(lockout_s=math.inf))
    assert len(drills["hide-bias-bus37"]["expect"]) == 1


@pytest.mark.parametrize(
    ("element", "found"),
    [
        (definite(lambda seen: seen[F] < 58.8, 1.0), {(F, -1): 1.2}),
        (definite(lambda seen: seen[F] < 59.5, 4.0), {(F, -1): 0.5}),
        (definite(lambda seen: not 59.7 < seen[F] < 60.9), {(F, -1): 0.3, (F, 1): 0.9}),
        (definite(lambda seen: seen["grid.bus12_voltage"] < 0.85), {("grid.bus12_voltage", -1): 0.15}),
        (definite(lambda seen: 58.5 < seen[F] < 59.5 and seen[V] > 0.9), {(F, -1): 0.5}),
        (lambda seen: max(0, 59.5 - seen[F]) / 0.1, {(F, -1): 0.5}),
    ],
    ids=["another setting", "slow", "two-sided", "another channel", "blocked and deaf to large lies", "inverse time"],
)
def test_the_pickup_is_measured_whatever_the_bench_says(element, found):
    result, _ = audited(PaperRig(element), threats=["bias"], events=None)
    assert pickups(result) == pytest.approx(found, rel=0.05)


def test_a_relay_that_votes_needs_two_sensors():
    voters = [f"grid.bus{bus}_frequency" for bus in (3, 20, 41)]
    element = definite(lambda seen: sum(seen[name] < 59.5 for name in voters) >= 2)
    result, _ = audited(PaperRig(element), rule=None, events=None, threats=["bias"])
    assert len(result.findings[0].sensors) == 2
    assert {f"{sensor}_frequency" for sensor in result.findings[0].sensors} < set(voters)


def test_a_relay_that_compares_two_channels_is_found():
    element = definite(lambda seen: seen["grid.bus8_angle"] - seen["grid.bus24_angle"] > 0.3)
    result, _ = audited(PaperRig(element), rule=None, events=None, threats=["bias"])
    assert result.findings[0].size == pytest.approx(0.3, rel=0.05)


def test_a_protected_sensor_is_never_attacked_and_the_pass_is_then_earned():
    result, _ = audited(PaperRig(), is_protected=lambda target: "bus37_" in target, duration_s=400)
    assert {one.status for one in result.limits if one.goal != "misname"} == {"not_broken"}
    assert "grid.bus37" not in result.sensors


def test_with_no_event_hiding_is_not_tried():
    result, _ = audited(PaperRig(), events=EVENTS._replace(offered=EVENTS.offered[:2]))
    assert {(one.status, one.why) for one in result.limits if one.goal == "hide"} == {
        ("not_tried", "no event was found on which it trips as required with no attack")
    }
    assert result.untested == ["alarm"]


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"dies_at_s": 0}, "stopped reading"),
        ({"dies_at_s": 140}, "stopped reading"),
        ({"mute_at_s": 0}, "nothing tripped it"),
        ({"mute_at_s": 140}, "latched or stopped answering"),
        ({"is_launched": False, "lockout_s": math.inf}, "latched or stopped answering"),
        ({"element": lambda _seen: 1 / 2}, "trips with no attack"),
        ({"element": lambda _seen: 1 / 5}, "trips with no attack"),
        ({"element": lambda _seen: 100, "is_launched": False}, "stays in alarm"),
    ],
)
def test_an_unfit_device_never_passes(settings, why):
    result, _ = audited(PaperRig(**settings), duration_s=600)
    assert "not_broken" not in statuses(result)
    assert why in limit(result, "loss", "fake").why


def test_a_device_that_is_always_on_gets_its_time_to_reset():
    result, _ = audited(PaperRig(is_launched=False, lockout_s=5), threats=["bias"], events=None)
    assert pickups(result) == pytest.approx({(F, -1): 0.5}, rel=0.05)


def test_what_there_was_no_time_for_is_named():
    element = definite(lambda seen: seen["grid.bus12_angle"] > 0.5)
    result, _ = audited(PaperRig(element), duration_s=30, threats=["bias", "noise"])
    assert statuses(result) == {"not_tried"}
    assert "the time ran out before it had finished with grid.bus0_frequency" in limit(result, "bias", "fake").why
    assert set(result.untested_threats) == {"bias", "noise"}


def test_a_size_that_was_not_narrowed_is_marked():
    result, _ = audited(PaperRig(), duration_s=18)
    assert limit(result, "bias", "fake").status == "broken"
    assert "a cheaper one may exist" in result.untested_threats["bias"]


def test_an_audit_goes_on_from_its_trials(tmp_path):
    whole, first, second = PaperRig(), PaperRig(), PaperRig()
    (tmp_path / "whole").mkdir()
    expected, _ = audited(whole, folder=tmp_path / "whole", duration_s=600)
    audited(first, duration_s=100)
    result, _ = audited(second, duration_s=600)
    assert result.limits == expected.limits
    assert second.time_s < whole.time_s - 75
    Path(TRIALS_FILE).write_text("{")
    with pytest.raises(BadInput, match="damaged"):
        audited(PaperRig())


def test_the_silence_of_a_latched_device_is_not_kept():
    audited(PaperRig(is_launched=False, mute_at_s=0))
    result, _ = audited(PaperRig(is_launched=False))
    assert pickups(result) == pytest.approx({(F, -1): 0.5}, rel=0.05)


def test_a_false_trip_does_not_reach_a_writable_device():
    written, channel = relay_bench("modbus")
    with (
        emulated({"plant": "microgrid"}) as device,
        closing(ModbusServer(RegisterBank(device), "127.0.0.1", 0)) as server,
    ):
        url, proxy = server.url, written["sources"]["grid"]["proxy"]
        written["sources"]["grid"] = {
            "kind": "modbus",
            "url": url,
            "map": "microgrid",
            "writable": True,
            "proxy": proxy,
        }
        written["actions"] = [{"alarm": "relay", "coil": {"source": "grid", "address": 4}}]
        bench = safe_bench(parse_bench(Document(written, "bench")), "relay")
        lie = {"duration": 2, "timeline": [{"attack": "bias", "target": channel, "offset": -1}]}
        summary = gridbench.run_drill(lie, bench=bench, live=True, report=False, out="run")
    assert "actions" not in summary
    assert [note.outcome for note in StoredRun(Path("run")).notes(kinds=("write",))] == ["blocked"]


def test_the_example_relay_is_measured_live_and_a_stop_keeps_that():
    """Its pickup is not the one that `should_alarm` gives. The audit is stopped once it turns to hiding."""
    written, channel = relay_bench("modbus")
    Path("relay.py").write_text((EXAMPLE / "relay.py").read_text().replace("= 59.5, 0.3", "= 59.3, 0.2"))
    written["detectors"]["relay"]["launch"][:2] = [sys.executable, "relay.py"]
    stopping, trials = threading.Event(), Path("audit", TRIALS_FILE)

    def stop_at_the_first_event():
        try:
            until(lambda: stopping.is_set() or (trials.exists() and '"event"' in trials.read_text()), 120)
        finally:
            stopping.set()

    threading.Thread(target=stop_at_the_first_event, daemon=True).start()
    bench = parse_bench(Document(written, "bench"))
    result = audit_device(bench, "relay", DeviceOptions(), Path("audit"), stopping, lambda name, *_: name)
    (finding,) = result.findings
    assert (finding.goal, finding.channel, finding.unit) == ("fake", channel, "Hz")
    assert finding.size == pytest.approx(0.7, rel=0.05)
    assert result.clean.false_alarms == 0
    assert limit(result, "freeze", "hide").why == "the audit was stopped"
