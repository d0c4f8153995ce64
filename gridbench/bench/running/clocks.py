"""Drives a run by the wall clock or by a virtual one."""

import gc
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.actuator import Actuator
from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.bench.files.bench_file import Bench
from gridbench.bench.running.marks import taking_marks
from gridbench.bench.running.plan import Plan
from gridbench.bench.running.run import Observer, Run, RunInputs
from gridbench.clock import NEVER_NS, SECOND_NS, SetClock, WallClock, to_ns
from gridbench.errors import BadInput
from gridbench.history import MAX_RUN
from gridbench.ingest.inbox import Inbox
from gridbench.links.link import Link
from gridbench.progress import track
from gridbench.scoring.summary import Summary
from gridbench.sim.devices.device import Device, Pacer
from gridbench.steps import Event
from gridbench.streams import Group

GRID_NS = SECOND_NS // 10  # runs begin on the devices' sampling grid
COMMAND_AHEAD_NS = SECOND_NS // 2
CONNECT_WITHIN_S = 3.0
SWITCH_THREADS_S = 0.0005  # Python's 5 ms would let one busy detector starve the sources
LAST_FRAMES_S = 0.25  # the wait for what emulators have sent and the bench has not yet read
MANY_STREAMS, GATHER_FOR_EACH_S, LONGEST_GATHER_S = 50, 20e-6, 0.03
VIRTUAL_STEP, LONG_STEP = 50, 400  # samples of the fastest device; the first where a call may be slow
VIRTUAL_FRAMES = 20_000  # in one step at most, so that a stop is soon noticed
VIRTUAL_VALUES = 500_000  # likewise, since the journal takes several copies of a step
HURRIED_SAMPLES = 3000  # from here on, compiling a plant pays
COLLECT_EVERY_OBJECTS = 50_000  # at Python's 700, every burst of frames would start several collections
KEPT_BYTES = 16_000_000
VIRTUAL_BACKLOG = 50_000  # readings; well below what the inbox holds


@contextmanager
def kept_on_failure(run: Run) -> Iterator[None]:
    try:
        yield
    except BaseException:
        run.abandon()
        raise


def _begin(plan: Plan, links: dict[str, Link], inbox: Inbox, origin_ns: int, keep_raw: Sequence[str] = ()) -> RunInputs:
    """Ready the emulators for a run that begins at `origin_ns`."""
    bytes(KEPT_BYTES)  # once it has freed so large a piece, glibc keeps the memory of each block for the next
    devices = _devices(links)
    for device in devices.values():
        device.begin(origin_ns)
    for step in plan.drill.steps:
        if isinstance(step, Event) and step.source in devices:
            devices[step.source].simulation.expect_events()

    def emulated_truth(group: Group, _stream: str, time_ns: int) -> tuple[str, int] | None:
        return devices[group.source].truth_at(time_ns) if group.source in devices else None

    groups = [group for link in links.values() for group in link.source.groups]
    return RunInputs(groups, inbox, links, [emulated_truth], keep_raw=keep_raw)


def _start_plants(plan: Plan, links: dict[str, Link], services: ExitStack) -> None:
    for device in _devices(links).values():
        device.running.start(services, lambda: plan.stop.is_asked)


def _devices(links: dict[str, Link]) -> dict[str, Device]:
    return {name: link.device for name, link in links.items() if link.device}


def _ended(links: dict[str, Link]) -> set[str]:
    return {name for name, link in links.items() if link.device and link.device.ended}


def _note_ends(run: Run, links: dict[str, Link]) -> None:
    for name, link in links.items():
        if link.device and link.device.ended:
            run.recording_ended(name, link.device.due_ns)


def check_virtual(bench: Bench, duration_s: float | None) -> float:
    if real := [name for name, source in bench.sources.items() if source.emulate is None]:
        raise BadInput(f"{', '.join(real)} is not emulated, so it cannot run in virtual time; add --live")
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
        _start_plants(plan, links, services)
        samples = _samples_in_a_step(plan, list(_devices(links).values()))
        inputs = replace(_begin(plan, links, inbox, origin_ns), longest_run=max(samples, MAX_RUN))
        run = Run(plan, clock, origin_ns, inputs)
        plants = services.pop_all()
    with plants, kept_on_failure(run):
        _step_through(run, links, inbox, clock, samples)
        return run.finish(clock.time_ns, interrupted=clock.time_ns < end_ns)


def _step_through(run: Run, links: dict[str, Link], inbox: Inbox, clock: SetClock, samples: int) -> None:
    """In steps of at most so many samples."""
    plan, timeline, devices = run.plan, run.timeline, list(_devices(links).values())
    period_ns = min(round(SECOND_NS / device.rate_hz) for device in devices)
    if run.end_ns - run.origin_ns >= HURRIED_SAMPLES * period_ns:
        for device in devices:
            device.simulation.hurry()

    def step_end_ns(foreseen_ns: int, last_ns: int) -> int:
        periods = max(1, min(samples, (foreseen_ns - clock.time_ns) // period_ns))
        return min(clock.time_ns + periods * period_ns, last_ns)

    stretch_ns = max(samples, VIRTUAL_STEP) * period_ns
    for start_ns in track(range(run.origin_ns, run.end_ns, stretch_ns), "Drill"):
        last_ns = min(start_ns + stretch_ns, run.end_ns)
        while clock.time_ns < last_ns and not plan.stop.is_asked:
            plants_until_ns = step_end_ns(timeline.foreseen_until_ns(clock.time_ns, of_plants=True), last_ns)
            until_ns = step_end_ns(timeline.foreseen_until_ns(clock.time_ns, of_plants=False), plants_until_ns)
            timeline.advance(plants_until_ns)
            for device in devices:
                device.running.leave_undisturbed(plants_until_ns)
                _sample_until(until_ns, device, run, inbox, clock)
            run.drain_all()
            clock.time_ns = until_ns
            _note_ends(run, links)
            run.tick()
        if plan.stop.is_asked:
            return


def _samples_in_a_step(plan: Plan, devices: Sequence[Device]) -> int:
    """Where what is observed can move a plant at any time, no plant may run ahead of the pipeline."""
    falsifies = any(isinstance(step, Attack) and not isinstance(step, Actuator) for step in plan.drill.steps)
    if falsifies and any(device.is_controlled for device in devices):
        return 1
    if any(action.event for action in plan.equipment.actions.values()):
        return 1
    attacks = [step for step in plan.drill.steps if isinstance(step, Attack)]
    may_be_slow = any(attack.attack not in ATTACKS or attack.needs != "nothing" for attack in attacks)
    may_be_slow |= any(installed.detector.is_users_own for installed in plan.equipment.detectors.values())
    units = sum(len(device.units) for device in devices)
    values = sum(len(device.units) * len(device.channels) for device in devices)
    return max(1, min(VIRTUAL_STEP if may_be_slow else LONG_STEP, VIRTUAL_FRAMES // units, VIRTUAL_VALUES // values))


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


def play_live(bench: Bench, plan: Plan, observers: Sequence[Observer] = ()) -> Summary:
    clock = WallClock()
    inbox = Inbox(clock)
    links = bench.links(inbox, plan.drill.settings.seed)
    with ExitStack() as services:
        # A full collection would walk all of torch's objects, and hold every verdict up for a tenth of a second.
        gc.freeze()
        services.callback(gc.unfreeze)
        services.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(COLLECT_EVERY_OBJECTS)
        services.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_THREADS_S)
        _start_plants(plan, links, services)
        for link in links.values():
            if plan.loop or not plan.drill.steps:  # old messages would spoil a timeline that is played once
                link.resume(bench.id, plan.runs_folder, services)
            link.source.start(link.open(services))
            services.callback(link.source.stop)
        deadline_s = time.monotonic() + CONNECT_WITHIN_S
        for link in links.values():
            if link.device:  # its first frame must find the source listening
                link.source.up.wait(max(0.0, deadline_s - time.monotonic()))
        origin_ns = (clock.now_ns() // GRID_NS + 3) * GRID_NS
        keep_raw = [name for name, source in bench.sources.items() if source.keep_raw]
        run = Run(plan, clock, origin_ns, _begin(plan, links, inbox, origin_ns, keep_raw), observers)
        with kept_on_failure(run):
            sources = [link.source for link in links.values()]
            with ExitStack() as during_the_run:
                during_the_run.enter_context(taking_marks(run.journal.folder, plan.equipment, inbox))
                for name, settings in bench.labellers.items():
                    labeller = settings.labeller(name, inbox)
                    sources.append(labeller)
                    run.labellers.append(labeller)
                    labeller.start(settings.url)
                    services.callback(labeller.stop)
                for observer in observers:
                    during_the_run.enter_context(observer.watching(run))
                end_ns, interrupted = _keep_up(run, links, inbox)
                run.stop_acting()
                for link in links.values():
                    link.ask_to_stop()
                for source in sources:
                    source.ask_to_stop()
            while any(source.is_finishing for source in sources):
                inbox.wait(0.01)
                run.drain()
                run.commit_if_due()  # a source may be waiting for its receipts
            run.drain_all()
            assert run.intake is not None
            run.intake.finish(end_ns, _ended(links))
            summary = run.finish(end_ns, interrupted)
        for link in links.values():
            link.hand_over(run.journal.folder)
        return summary


def _gather(run: Run, inbox: Inbox) -> None:
    """A block costs a millisecond whatever its size, so with many streams the first frame waits for others."""
    streams = len(run.ledger.streams)
    if streams >= MANY_STREAMS and 0 < len(inbox) < streams:
        run.pipeline.score_answers()
        time.sleep(min(streams * GATHER_FOR_EACH_S, LONGEST_GATHER_S))


def _keep_up(run: Run, links: dict[str, Link], inbox: Inbox) -> tuple[int, bool]:
    """Run until the time is up, a stop is asked for, or nothing more can come. Returns the end, and if it was early."""
    plan, clock = run.plan, run.clock
    end_ns = run.end_ns
    devices = _devices(links)

    def turn() -> None:
        run.timeline.advance(min(clock.now_ns() + COMMAND_AHEAD_NS, end_ns))
        inbox.wait(0.02)
        _gather(run, inbox)
        run.drain()
        _note_ends(run, links)
        run.tick()

    pacers = [Pacer(device, clock, end_ns) for device in devices.values()]
    try:
        while clock.now_ns() < end_ns and not plan.stop.is_asked and len(_ended(links)) < len(links):
            turn()
            for pacer in pacers:
                pacer.check()
    finally:
        run.end_ns = stopped_ns = min(clock.now_ns(), end_ns)
        for pacer in pacers:
            pacer.stop()
    last_ns = clock.now_ns() + to_ns(LAST_FRAMES_S if devices else 0)
    while clock.now_ns() < last_ns:
        turn()
    owed_until_ns = end_ns
    if end_ns == NEVER_NS:  # a run with no end may be stopped at any time, but a looped drill owes its first round
        owed_until_ns = run.origin_ns + to_ns(plan.drill.settings.duration_s or 0) if plan.loop else 0
    return stopped_ns, plan.stop.is_asked and stopped_ns < owed_until_ns
