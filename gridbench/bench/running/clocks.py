"""Drives a run by the wall clock or by a virtual one."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.actuator import Actuator
from gridbench.bench.files.bench_file import Bench
from gridbench.bench.running.plan import Plan
from gridbench.bench.running.run import Run, Summary
from gridbench.bench.running.side_files import keep_raw, taking_marks
from gridbench.clock import NEVER_NS, SECOND_NS, SetClock, WallClock, to_ns
from gridbench.errors import BadInput
from gridbench.ingest.inbox import Inbox
from gridbench.links.link import Link
from gridbench.progress import track
from gridbench.sim.devices.device import Pacer
from gridbench.steps import Event

GRID_NS = SECOND_NS // 10  # runs begin on the devices' sampling grid
COMMAND_AHEAD_NS = SECOND_NS // 2
CONNECT_WITHIN_S, STOP_WITHIN_S = 3.0, 8.0
LAST_FRAMES_S = 0.25  # the wait for what emulators have sent and the bench has not yet read
VIRTUAL_STEP = 50  # samples of the fastest device

# Entered when a live run begins and left when it ends: the terminal view, the console.
Companion = Callable[[Run], AbstractContextManager[object]]


@contextmanager
def kept_on_failure(run: Run) -> Iterator[None]:
    try:
        yield
    except BaseException:
        run.abandon()
        raise


def _connect_timeline(run: Run, links: dict[str, Link]) -> None:
    for step in run.plan.drill.steps:
        if isinstance(step, Event):
            links[str(step.source)].expect_events()
    for link in links.values():
        if link.device:
            link.device.begin(run.origin_ns)
        run.expect_streams(link.source.groups)
    run.pipeline.gaps.truths.append(lambda group, _stream, time_ns: links[group.source].truth_at(time_ns))
    run.timeline.command = lambda event, start_ns: links[str(event.source)].command(event, start_ns)
    run.timeline.actuate = lambda attack, *rest: links[run.plan.stage.actuators[attack.target[0]]].actuate(
        attack, *rest
    )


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
    devices = [link.device for link in links.values() if link.device]
    run = Run(plan, clock, origin_ns, inbox)
    with kept_on_failure(run):
        _connect_timeline(run, links)
        for name, link in links.items():
            link.wire_directly()
            if link.proxy:
                run.attach(name, link.proxy)
        # Where what is observed can move a plant, no plant may run ahead of the pipeline.
        falsifies = any(isinstance(step, Attack) and not isinstance(step, Actuator) for step in plan.drill.steps)
        in_step = run.timeline.has_conditions or (falsifies and any(link.closed_loop for link in links.values()))
        step_ns = min(round(SECOND_NS / device.rate_hz) for device in devices) * (1 if in_step else VIRTUAL_STEP)
        for start_ns in track(range(origin_ns, end_ns, step_ns), "Drill"):
            if plan.stopping.is_set():
                break
            until_ns = min(start_ns + step_ns, end_ns)
            run.timeline.advance(until_ns)
            for device in devices:
                while not device.ended and device.due_ns < until_ns:
                    clock.time_ns = device.due_ns
                    device.tick()
                    if len(inbox) > 50_000:
                        run.drain()
            while len(inbox):
                run.drain()
            clock.time_ns = until_ns
            _note_ends(run, links)
            run.tick()
        return run.finish(clock.time_ns, interrupted=clock.time_ns < end_ns)


def play_live(bench: Bench, plan: Plan, companions: Sequence[Companion] = ()) -> Summary:
    clock = WallClock()
    inbox = Inbox(clock)
    links = bench.links(inbox, plan.drill.settings.seed)
    with ExitStack() as services:
        # A full collection would walk all of torch's objects, and hold every verdict up for a tenth of a second.
        gc.freeze()
        services.callback(gc.unfreeze)
        for link in links.values():
            if plan.loop or not plan.drill.steps:  # old messages would spoil a timeline that is played once
                link.resume(bench.id, services)
            link.source.start(link.open(services))
            services.callback(link.source.stop)
        deadline_s = time.monotonic() + CONNECT_WITHIN_S
        for link in links.values():
            if link.device:  # its first frame must find the source listening
                link.source.up.wait(max(0.0, deadline_s - time.monotonic()))
        run = Run(plan, clock, (clock.now_ns() // GRID_NS + 3) * GRID_NS, inbox)
        with kept_on_failure(run):
            for name, link in links.items():
                if link.proxy:
                    run.attach(name, link.proxy)
                if bench.sources[name].keep_raw:
                    keep_raw(run, name, services)
            with ExitStack() as company:
                company.enter_context(taking_marks(run, inbox))
                for name, settings in bench.labellers.items():
                    (labeller := settings.labeller(name, inbox)).start(settings.url)
                    company.callback(labeller.stop)
                for companion in companions:
                    company.enter_context(companion(run))
                end_ns, interrupted = _keep_up(run, links, inbox)
            for link in links.values():
                link.source.stopping.set()
            deadline_s = time.monotonic() + STOP_WITHIN_S
            while any(link.source.running for link in links.values()) and time.monotonic() < deadline_s:
                inbox.wait(0.01)
                run.drain()
                run.commit_if_due()  # a source may be waiting for its receipts
            while len(inbox):
                run.drain()
            assert run.intake is not None
            run.intake.finish(end_ns, _ended(links))
            return run.finish(end_ns, interrupted)


def _keep_up(run: Run, links: dict[str, Link], inbox: Inbox) -> tuple[int, bool]:
    """Run until the time is up, a stop is asked for, or nothing more can come. Returns the end, and if it was early."""
    plan, clock = run.plan, run.clock
    end_ns = run.end_ns
    devices = {name: link.device for name, link in links.items() if link.device}
    run.overruns = lambda: {name: device.overruns for name, device in devices.items()}
    _connect_timeline(run, links)

    def turn() -> None:
        run.timeline.advance(min(clock.now_ns() + COMMAND_AHEAD_NS, end_ns))
        inbox.wait(0.02)
        run.drain()
        _note_ends(run, links)
        run.tick()

    pacers = [Pacer(device, clock, end_ns) for device in devices.values()]
    try:
        while clock.now_ns() < end_ns and not plan.stopping.is_set() and len(_ended(links)) < len(links):
            turn()
    finally:
        run.end_ns = stopped_ns = min(clock.now_ns(), end_ns)
        for pacer in pacers:
            pacer.stop()
    last_ns = clock.now_ns() + to_ns(LAST_FRAMES_S if devices else 0)
    while clock.now_ns() < last_ns:
        turn()
    return stopped_ns, plan.stopping.is_set() and stopped_ns < end_ns < NEVER_NS
