"""Drives a bench by the wall clock. Each reload ends one run of it, and begins the next."""

import sys
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace

from gridbench.bench.files.changes import BenchState
from gridbench.bench.files.loaded_bench import Bench
from gridbench.bench.pipeline.succession import heirs
from gridbench.bench.pipeline.timeline import COMMAND_AHEAD_NS
from gridbench.bench.running.emulators import begin, devices_of, ended_sources, note_ends
from gridbench.bench.running.guests.reception import Reception
from gridbench.bench.running.mailbox import Mailbox
from gridbench.bench.running.marks import take_marks
from gridbench.bench.running.plan import Plan
from gridbench.bench.running.reloading import Reload, Reloader
from gridbench.bench.running.run import EarlierRun, Observer, Run, RunInputs, kept_on_failure
from gridbench.bench.running.wiring import Wiring
from gridbench.core.clock import NEVER_NS, SECOND_NS, to_ns
from gridbench.core.notes import Note
from gridbench.hosting.hosted import end_idle_processes
from gridbench.ingest.inbox import Inbox
from gridbench.links.link import Link
from gridbench.scoring.summary import Summary

GRID_NS = SECOND_NS // 10  # runs begin on the devices' sampling grid
SWITCH_THREADS_S = 0.0005  # Python's 5 ms would let one busy detector starve the sources
LAST_FRAMES_S = 0.25  # the wait for what emulators have sent and the bench has not yet read
MANY_STREAMS, GATHER_FOR_EACH_S, LONGEST_GATHER_S = 50, 20e-6, 0.03


def play_live(bench: Bench, plan: Plan, observers: Sequence[Observer] = ()) -> Summary:
    """Return the summary of the last run."""
    bench.check_live()
    state, first_out = BenchState.of(bench), plan.out
    with ExitStack() as services, ExitStack() as held, Wiring() as wiring:
        services.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_THREADS_S)
        wiring.open(bench, plan)
        origin_ns = _soon_ns(wiring)
        run = Run(plan, wiring.clock, origin_ns, _inputs(bench, plan, wiring, origin_ns), observers)
        while True:
            reloader = Reloader(bench, state, run, wiring, first_out)
            with kept_on_failure(run):
                summary = _play_run(bench, run, wiring, reloader, observers)
                if summary:
                    break
                reload = reloader.ready
                assert reload is not None
                run = _next_run(run, reload, wiring, observers)
            held.close()
            held.push(reload.held)
            end_idle_processes()
            bench, state = reload.bench, reload.state
        for link in wiring.links.values():
            link.hand_over(run.journal.folder)
        return summary


def _soon_ns(wiring: Wiring) -> int:
    return (wiring.clock.now_ns() // GRID_NS + 3) * GRID_NS


def _inputs(bench: Bench, plan: Plan, wiring: Wiring, devices_from_ns: int, running: Collection[str] = ()) -> RunInputs:
    keep_raw = [name for name, source in bench.sources.items() if source.keep_raw]
    return replace(begin(plan, wiring.links, wiring.inbox, devices_from_ns, keep_raw, running), watches=wiring.watches)


def _play_run(
    bench: Bench, run: Run, wiring: Wiring, reloader: Reloader, observers: Sequence[Observer]
) -> Summary | None:
    """Return None, and leave the run open, if a reload is ready to follow it."""
    plan, inbox, links = run.plan, wiring.inbox, wiring.links
    with ExitStack() as during_the_run:
        mailbox = Mailbox(run.journal.folder)
        take_marks(mailbox, plan.equipment, inbox, run.control)
        Reception(run.guests, run.control).open(mailbox)
        reloader.take_requests(mailbox)
        during_the_run.enter_context(mailbox.opened())
        wiring.start_labellers(bench)
        run.labellers += wiring.labellers.values()
        for observer in observers:
            during_the_run.enter_context(observer.watching(run))
        during_the_run.callback(run.control.close)
        end_ns, interrupted = _keep_up(run, links, wiring, reloader)
        if reloader.ready:
            run.next_plan = reloader.ready.plan
            return None
        run.stop_acting()
        for watch in () if plan.stop.is_asked else wiring.watches:
            if cause := watch.await_last_sign(end_ns):
                run.note(Note(end_ns, "failure", "its last samples", cause, watch.name))
        for link in links.values():
            link.ask_to_stop()
        sources = [*(link.source for link in links.values()), *run.labellers]
        for source in sources:
            source.ask_to_stop()
    while any(source.is_finishing for source in sources):
        inbox.wait(0.01)
        run.drain()
        run.commit_if_due()  # a source may be waiting for its receipts
    run.drain_all()
    assert run.intake is not None
    run.intake.finish(end_ns, ended_sources(links))
    return run.finish(end_ns, interrupted)


def _next_run(run: Run, reload: Reload, wiring: Wiring, observers: Sequence[Observer]) -> Run:
    """End one run and begin the next at the same instant. A frame belongs to the run in which it arrived."""
    assert run.intake is not None
    plan, last_ns = reload.plan, run.end_ns
    run.end_ns = end_ns = run.drain_to_the_present()
    run.labellers = [one for one in run.labellers if one not in wiring.labellers.values()]
    run.hand_over(end_ns, heirs(reload.actions))
    run.intake.finish(end_ns, (run.plan.bench["sources"].keys() - reload.kept) | ended_sources(wiring.links))
    run.finish(end_ns, interrupted=False)
    if last_ns != NEVER_NS:
        plan.duration_s = max(last_ns - end_ns, GRID_NS) / SECOND_NS
    for watch in wiring.watches:
        watch.go_on(plan.equipment.devices[watch.name])
    inputs = _inputs(reload.bench, plan, wiring, _soon_ns(wiring), reload.kept)
    inputs.earlier = EarlierRun(run.intake, run.actions, {*reload.kept, *wiring.labellers}, reload.actions)
    following = Run(plan, wiring.clock, end_ns, inputs, observers)
    for one in reload.new_links.values():
        one.start_reading()
    return following


def _gather(run: Run, inbox: Inbox) -> None:
    """A block costs a millisecond whatever its size, so with many streams the first frame waits for others."""
    streams = len(run.ledger.streams)
    if streams >= MANY_STREAMS and 0 < len(inbox) < streams:
        run.pipeline.score_answers()
        time.sleep(min(streams * GATHER_FOR_EACH_S, LONGEST_GATHER_S))


def _keep_up(run: Run, links: dict[str, Link], wiring: Wiring, reloader: Reloader) -> tuple[int, bool]:
    """Run until the time is up, a stop is asked for, or nothing more can come. Returns the end, and if it was early."""
    plan, clock, inbox = run.plan, run.clock, wiring.inbox
    end_ns = run.end_ns
    devices = devices_of(links)

    def turn() -> None:
        run.timeline.advance(min(clock.now_ns() + COMMAND_AHEAD_NS, end_ns))
        inbox.wait(0.02)
        _gather(run, inbox)
        run.drain()
        note_ends(run, links)
        run.tick()

    def goes_on() -> bool:
        return clock.now_ns() < end_ns and not plan.stop.is_asked and len(ended_sources(links)) < len(links)

    pacers = wiring.start_pacers(end_ns)
    try:
        while (goes_on() or wiring.rewiring.locked()) and not reloader.ready:
            turn()
            for pacer in pacers:
                pacer.check()
    finally:
        stopped_ns = min(clock.now_ns(), end_ns)
        if not reloader.ready:
            run.end_ns = stopped_ns
            for pacer in pacers:
                pacer.stop()
    last_ns = clock.now_ns() + to_ns(LAST_FRAMES_S if devices and not reloader.ready else 0)
    while clock.now_ns() < last_ns:
        turn()
    owed_until_ns = end_ns
    if end_ns == NEVER_NS:  # a run with no end may be stopped at any time, but a looped drill owes its first round
        owed_until_ns = run.origin_ns + to_ns(plan.drill.settings.duration_s or 0) if plan.loop else 0
    return stopped_ns, plan.stop.is_asked and stopped_ns < owed_until_ns
