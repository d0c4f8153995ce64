"""Drives a run by the wall clock."""

import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from gridbench.bench.files.bench_file import Bench
from gridbench.bench.running.device_watch import DeviceWatch
from gridbench.bench.running.emulators import begin, devices_of, ended_sources, note_ends, start_plants
from gridbench.bench.running.mailbox import Mailbox
from gridbench.bench.running.marks import take_marks
from gridbench.bench.running.plan import Plan
from gridbench.bench.running.run import Observer, Run, kept_on_failure
from gridbench.core.clock import NEVER_NS, SECOND_NS, WallClock, to_ns
from gridbench.core.notes import Note
from gridbench.ingest.inbox import Inbox
from gridbench.links.link import Link
from gridbench.scoring.summary import Summary
from gridbench.sim.devices.device import Pacer

GRID_NS = SECOND_NS // 10  # runs begin on the devices' sampling grid
COMMAND_AHEAD_NS = SECOND_NS // 2
CONNECT_WITHIN_S = 3.0
SWITCH_THREADS_S = 0.0005  # Python's 5 ms would let one busy detector starve the sources
LAST_FRAMES_S = 0.25  # the wait for what emulators have sent and the bench has not yet read
MANY_STREAMS, GATHER_FOR_EACH_S, LONGEST_GATHER_S = 50, 20e-6, 0.03


def play_live(bench: Bench, plan: Plan, observers: Sequence[Observer] = ()) -> Summary:
    bench.check_live()
    clock = WallClock()
    inbox = Inbox(clock)
    links = bench.links(inbox, plan.drill.settings.seed)
    with ExitStack() as services:
        services.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_THREADS_S)
        start_plants(plan, links, services)
        for link in links.values():
            if plan.loop or not plan.drill.steps:  # old messages would spoil a timeline that is played once
                link.resume(bench.id, plan.runs_folder, services)
            link.source.start(link.open(services))
            services.callback(link.source.stop)
        deadline_s = time.monotonic() + CONNECT_WITHIN_S
        for link in links.values():
            if link.device:  # its first frame must find the source listening
                link.source.up.wait(max(0.0, deadline_s - time.monotonic()))
        watches = _start_devices(plan, links, clock, services)
        origin_ns = (clock.now_ns() // GRID_NS + 3) * GRID_NS
        keep_raw = [name for name, source in bench.sources.items() if source.keep_raw]
        inputs = replace(begin(plan, links, inbox, origin_ns, keep_raw), watches=watches)
        run = Run(plan, clock, origin_ns, inputs, observers)
        with kept_on_failure(run):
            sources = [link.source for link in links.values()]
            with ExitStack() as during_the_run:
                mailbox = Mailbox(run.journal.folder)
                take_marks(mailbox, plan.equipment, inbox, run.control)
                during_the_run.enter_context(mailbox.opened())
                for name, settings in bench.labellers.items():
                    labeller = settings.labeller(name, inbox)
                    sources.append(labeller)
                    run.labellers.append(labeller)
                    labeller.start(settings.url)
                    services.callback(labeller.stop)
                for observer in observers:
                    during_the_run.enter_context(observer.watching(run))
                during_the_run.callback(run.control.close)
                end_ns, interrupted = _keep_up(run, links, inbox)
                run.stop_acting()
                for watch in () if plan.stop.is_asked else watches:
                    if cause := watch.await_last_sign(end_ns):
                        run.note(Note(end_ns, "failure", "its last samples", cause, watch.name))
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
            run.intake.finish(end_ns, ended_sources(links))
            summary = run.finish(end_ns, interrupted)
        for link in links.values():
            link.hand_over(run.journal.folder)
        return summary


def _start_devices(plan: Plan, links: dict[str, Link], clock: WallClock, services: ExitStack) -> list[DeviceWatch]:
    watches = []
    for name, installed in plan.equipment.devices.items():
        watches.append(DeviceWatch(name, installed, links, clock))
        watches[-1].start(services)
    for watch in watches:
        watch.await_contact(plan.stop)
    return watches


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
    devices = devices_of(links)

    def turn() -> None:
        run.timeline.advance(min(clock.now_ns() + COMMAND_AHEAD_NS, end_ns))
        inbox.wait(0.02)
        _gather(run, inbox)
        run.drain()
        note_ends(run, links)
        run.tick()

    pacers = [Pacer(device, clock, end_ns) for device in devices.values()]
    try:
        while clock.now_ns() < end_ns and not plan.stop.is_asked and len(ended_sources(links)) < len(links):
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
