"""`gridbench reload`: readies a changed bench beside the running one, which goes on judging until all is ready."""

import gc
import os
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from gridbench.bench.files.bench_file import parse_bench
from gridbench.bench.files.changes import BenchState
from gridbench.bench.files.guest_drills import shadow_of
from gridbench.bench.files.loaded_bench import Bench
from gridbench.bench.pipeline.succession import Predecessor, heirs, predecessors
from gridbench.bench.running.mailbox import Mailbox, Sender
from gridbench.bench.running.plan import Plan, new_run_id
from gridbench.bench.running.run import Run
from gridbench.bench.running.wiring import WiredLink, Wiring
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput, GridbenchError, ServiceFailed
from gridbench.core.settings import Document, Settings
from gridbench.ingest.inbox import Inbox
from gridbench.links.ports import PortTrial
from gridbench.store.destination import Destination

LEAST_LEFT_S = 2.0  # of a run with a duration, for a reload to be worth a new run
IN_FLIGHT_S = 0.1  # for the last frames of an emulator that is replaced
SERVED_WITHIN_S = 600.0  # once links are closed, a busy pipeline is no reason to give up


class ReloadSettings(Settings):
    """A request names no file. Whoever may reload cannot make the bench run other code than its owner has put there."""


@dataclass
class Reload:
    """A changed bench that is ready to take over."""

    bench: Bench
    state: BenchState
    plan: Plan
    kept: set[str]  # the sources that stay connected
    actions: dict[str, Predecessor]
    new_links: dict[str, WiredLink] = field(default_factory=dict)
    held: ExitStack = field(default_factory=ExitStack)  # the processes of its detectors


class Reloader:
    """Serves one run. Once `ready` is set, that run is to end and the next to begin."""

    def __init__(self, bench: Bench, state: BenchState, run: Run, wiring: Wiring, first_out: Path | None) -> None:
        self._bench, self._state, self._run, self._wiring, self._first_out = bench, state, run, wiring, first_out
        self._busy = threading.Lock()
        self.ready: Reload | None = None

    def take_requests(self, mailbox: Mailbox) -> None:
        mailbox.handle("reload", ReloadSettings, self._answer)

    def _answer(self, _settings: ReloadSettings, _sender: Sender) -> dict[str, object]:
        if self.ready or not self._busy.acquire(blocking=False):
            raise BadInput("another reload is under way; try again when it is done")
        try:
            reload = self._reload()
        finally:
            self._busy.release()
        if reload is None:
            return {"changes": [], "next": None}
        return {"changes": reload.plan.changes, "next": reload.plan.folder_of(str(reload.plan.id)).name}

    def _reload(self) -> Reload | None:
        self._check_may_reload()
        document = Document.read(Path(str(self._bench.file)))
        bench = parse_bench(document)
        state = BenchState.of(bench)
        changes = self._state.changes_to(state)
        if not changes:
            return None
        gc.collect()  # the parts of an earlier run refer to each other, and a steady bench hardly ever collects those
        kept = self._state.kept_sources(state)
        reload = Reload(bench, state, self._next_plan(bench, changes), kept, predecessors(self._bench, bench))
        with document.blame():
            bench.check_live()
        self._check_devices(reload, document)
        self._check_models(reload, document)
        self._check_ports(reload, document)
        with ExitStack() as undoing:
            undoing.push(reload.held)
            reload.held.enter_context(bench.equipment.held(reload.plan.drill.settings.memory_bytes))
            reload.new_links = self._wiring.new_links(bench, reload.plan, kept)
            for one in reload.new_links.values():
                undoing.push(one.services)
                one.start_plant(reload.plan)
            with self._wiring.rewiring:
                self._run.control.ask(self._check_may_reload)
                self._rewire(reload)
                undoing.pop_all()
                self.ready = reload
        return reload

    def _check_may_reload(self) -> None:
        run, plan = self._run, self._run.plan
        if not plan.is_recording:
            raise BadInput(f"this run plays the drill {plan.name}, whose result a reload would spoil; start it again")
        if self._bench.file is None:
            raise BadInput("this run was not started from a bench file, so there is nothing to read again")
        if plan.stop.is_asked or run.end_ns - run.clock.now_ns() < LEAST_LEFT_S * SECOND_NS:
            raise BadInput("the run is about to end")
        if run.journal.error:
            raise ServiceFailed(run.journal.error)
        if not os.access(plan.runs_folder, os.W_OK):
            raise ServiceFailed(f"{plan.runs_folder}: the bench cannot make the next run's folder here")

    def _next_plan(self, bench: Bench, changes: list[str]) -> Plan:
        plan, out = self._run.plan, None
        if self._first_out:
            first = Path(os.path.abspath(self._first_out)) if self._first_out.name in ("", "..") else self._first_out  # noqa: PTH100
            beside = (first.with_name(f"{first.name}-{number}") for number in count(2))
            out = next(folder for folder in beside if not os.path.lexists(folder))
        return replace(
            plan,
            equipment=bench.equipment,
            bench=bench.written(),
            name=bench.name,
            bench_name=bench.name,
            influxdb=self._next_destination(bench),
            retention=bench.retention,
            shadow=shadow_of(bench),
            id=new_run_id(bench.name),
            out=out,
            follows=self._run.id,
            changes=changes,
        )

    def _next_destination(self, bench: Bench) -> Destination | None:
        """A URL that was given by --influxdb still stands in the place of the file's."""
        used = self._run.plan.influxdb
        if used is None or used == self._bench.influxdb:
            return bench.influxdb
        return (bench.influxdb or used).model_copy(update={"url": used.url})

    def _check_devices(self, reload: Reload, document: Document) -> None:
        devices = self._bench.equipment.devices | reload.bench.equipment.devices
        for name, installed in devices.items():
            is_same = self._state.detectors.get(name) == reload.state.detectors.get(name)
            if not (is_same and installed.sources[0] in reload.kept):
                cause = "a device under test, or the source that it reads, can be changed only by a restart"
                raise document.error(("detectors", name), cause)

    def _check_models(self, reload: Reload, document: Document) -> None:
        """A model that only raises must not take the place of one that is watching."""
        running = {installed.bare.sha256 for installed in self._bench.equipment.detectors.values()}
        for name, installed in reload.bench.equipment.detectors.items():
            model = installed.bare
            if model.sha256 not in running and (cause := model.failure_on_all()):
                advice = "if it fails only on made-up readings, restart the bench instead"
                raise document.error(("detectors", name, "model"), f"it fails on every trial ({cause}); {advice}")

    def _check_ports(self, reload: Reload, document: Document) -> None:
        ports = [(name, port) for name, source in self._bench.sources.items() for port in source.local_ports]
        kept = [port for name, port in ports if name in reload.kept]
        freed = [port for _, port in ports if not any(port.is_same(other) for other in kept)]
        with PortTrial(kept, freed) as trial:
            for name, source in reload.bench.sources.items():
                for port in () if name in reload.kept else source.local_ports:
                    with document.blame("sources", name):
                        trial.check(port)

    def _rewire(self, reload: Reload) -> None:
        """Close what goes and open what comes. From here on there is no way back, so a failure counts as an outage."""
        wiring = self._wiring
        self._let_coils_go(reload)
        labels = self._state.labels
        for name in [name for name in wiring.labellers if labels[name] != reload.state.labels.get(name)]:
            wiring.labellers[name].stop()
            wiring.labellers = {other: one for other, one in wiring.labellers.items() if other != name}
        self._close([one for name, one in wiring.wired.items() if name not in reload.kept])
        wired = wiring.wired | reload.new_links
        wiring.wired = {name: wired[name] for name in reload.bench.sources}
        for one in reload.new_links.values():
            try:
                one.open(reload.bench, reload.plan)
            except (GridbenchError, OSError) as error:
                one.failure = f"it could not be opened, so restart the bench: {error}"

    def _let_coils_go(self, reload: Reload) -> None:
        """Reset those that no action will have, while the source through which they are reached is still there."""
        run = self._run
        run.actions.switches.lasting = set(heirs(reload.actions))
        run.control.ask(lambda: run.actions.settle(run.clock.now_ns()), SERVED_WITHIN_S)
        while run.control.ask(lambda: run.actions.is_resetting, SERVED_WITHIN_S):
            time.sleep(0.01)

    def _close(self, leaving: list[WiredLink]) -> None:
        for one in leaving:
            one.stop_pacer()
        time.sleep(IN_FLIGHT_S if any(one.pacer for one in leaving) else 0)
        for one in leaving:
            one.link.ask_to_stop()
        for one in leaving:
            one.link.source.stop()
            one.link.source.inbox = Inbox(self._wiring.clock)  # a user's source may hang, and deliver long after this
        self._run.control.ask(self._run.drain_to_the_present, SERVED_WITHIN_S)  # while their proxies are open
        for one in reversed(leaving):
            one.services.close()
            one.link.hand_over(self._run.journal.folder)
