"""Drives a run in virtual time, as fast as it can go."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.actuator import Actuator
from gridbench.bench.files.loaded_bench import Bench
from gridbench.bench.running.emulators import begin, devices_of, note_ends, start_plants
from gridbench.bench.running.lookahead import Lookahead
from gridbench.bench.running.plan import Plan
from gridbench.bench.running.run import Run, kept_on_failure
from gridbench.bench.running.step_lengths import StepLengths
from gridbench.core.clock import SECOND_NS, SetClock, to_ns
from gridbench.core.errors import BadInput
from gridbench.core.history import MAX_RUN
from gridbench.core.progress import track
from gridbench.ingest.inbox import Inbox
from gridbench.links.link import Link
from gridbench.scoring.summary import Summary
from gridbench.sim.devices.device import Device

VIRTUAL_STEP, LONG_STEP = 50, 400  # samples of the fastest device; the first where a call may be slow
VIRTUAL_FRAMES = 20_000  # in one step at most, so that a stop is soon noticed
VIRTUAL_VALUES = 500_000  # likewise, since the journal takes several copies of a step
HURRIED_SAMPLES = 3000  # from here on, compiling a plant pays
VIRTUAL_BACKLOG = 50_000  # readings; well below what the inbox holds


def check_virtual(bench: Bench, duration_s: float | None) -> float:
    if real := [name for name, source in bench.sources.items() if source.emulate is None]:
        raise BadInput(f"{', '.join(real)} is not emulated, so it cannot run in virtual time; add --live")
    if devices := list(bench.equipment.devices):
        raise BadInput(f"{devices[0]} is outside the bench, so it cannot run in virtual time; add --live")
    if duration_s is None:
        raise BadInput("a drill in virtual time needs a `duration`")
    return duration_s


def play_virtual(bench: Bench, plan: Plan) -> Summary:
    duration_ns = to_ns(check_virtual(bench, plan.duration_s))
    origin_ns = (time.time_ns() - duration_ns) // SECOND_NS * SECOND_NS  # so that it ends now
    end_ns = origin_ns + duration_ns
    clock = SetClock(origin_ns)
    inbox = Inbox(clock)
    links = bench.links(inbox, plan.drill.settings.seed)
    for link in links.values():
        link.wire_directly()
    with ExitStack() as services:
        start_plants(plan, links, services)
        samples = _samples_in_a_step(plan, list(devices_of(links).values()))
        inputs = replace(begin(plan, links, inbox, origin_ns), longest_run=max(samples, MAX_RUN))
        run = Run(plan, clock, origin_ns, inputs)
        plants = services.pop_all()
    with plants, kept_on_failure(run), closing(Lookahead(run, links, inbox, clock)) as lookahead:
        _step_through(run, links, inbox, clock, samples, lookahead)
        return run.finish(clock.time_ns, interrupted=clock.time_ns < end_ns)


def _step_through(
    run: Run, links: dict[str, Link], inbox: Inbox, clock: SetClock, samples: int, lookahead: Lookahead
) -> None:
    """In steps of at most so many samples."""
    plan, timeline, devices = run.plan, run.timeline, list(devices_of(links).values())
    period_ns = min(round(SECOND_NS / device.rate_hz) for device in devices)
    if plan.is_hurried or run.end_ns - run.origin_ns >= HURRIED_SAMPLES * period_ns:
        for device in devices:
            device.simulation.hurry()
    lengths = StepLengths(run, lookahead, period_ns, samples)
    stretch_ns = max(samples, VIRTUAL_STEP) * period_ns
    for start_ns in track(range(run.origin_ns, run.end_ns, stretch_ns), "Drill"):
        last_ns = min(start_ns + stretch_ns, run.end_ns)
        while clock.time_ns < last_ns and not plan.stop.is_asked:
            until_ns, plants_until_ns = lengths.next_step(last_ns)
            timeline.advance(plants_until_ns)
            for device in devices:
                device.running.leave_undisturbed(plants_until_ns)
                _sample_until(until_ns, device, run, inbox, clock)
            run.drain_all()
            clock.time_ns = until_ns
            note_ends(run, links)
            run.tick()
        if plan.stop.is_asked:
            return


def _samples_in_a_step(plan: Plan, devices: Sequence[Device]) -> int:
    """Where what is observed can move a plant at any time, no plant may run ahead of the pipeline."""
    falsifies = any(isinstance(step, Attack) and not isinstance(step, Actuator) for step in plan.drill.steps)
    if falsifies and any(device.is_controlled for device in devices):
        return 1
    if any(action.writes_a_point for action in plan.equipment.actions.values()):
        return 1
    units = sum(len(device.units) for device in devices)
    values = sum(len(channels) for device in devices for channels in device.channels_of_units)
    most = VIRTUAL_STEP if plan.may_be_slow else LONG_STEP
    return max(1, min(most, VIRTUAL_FRAMES // units, VIRTUAL_VALUES // values))


def _sample_until(until_ns: int, device: Device, run: Run, inbox: Inbox, clock: SetClock) -> None:
    while not device.ended and (due_ns := device.due_ns) < until_ns:
        clock.time_ns = due_ns
        try:
            device.tick()
        except BadInput:  # a user's plant has failed, and the run keeps the samples before that
            run.drain_all()
            raise
        if len(inbox) > VIRTUAL_BACKLOG:
            run.drain()
