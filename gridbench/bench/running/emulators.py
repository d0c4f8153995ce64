"""Starts a run's emulated devices and follows their ends, for live and virtual runs alike."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack

from gridbench.attack_injector.attacks.counterfeit import Counterfeit
from gridbench.bench.running.plan import Plan
from gridbench.bench.running.run import Run, RunInputs
from gridbench.core.steps import Event
from gridbench.core.streams import Group
from gridbench.ingest.inbox import Inbox
from gridbench.links.link import Link
from gridbench.sim.devices.device import Device

KEPT_BYTES = 16_000_000


def begin(
    plan: Plan,
    links: dict[str, Link],
    inbox: Inbox,
    origin_ns: int,
    keep_raw: Sequence[str] = (),
    running: Collection[str] = (),
) -> RunInputs:
    """Ready the emulators to begin at `origin_ns`, but for those of the sources that are `running` since a reload."""
    bytes(KEPT_BYTES)  # once it has freed so large a piece, glibc keeps the memory of each block for the next
    devices = devices_of(links)
    for name in devices.keys() - running:
        devices[name].begin(origin_ns)
        # Live, a counterfeit may come from the console or from a visiting drill.
        if plan.mode == "live" or any(isinstance(step, Counterfeit) for step in plan.drill.steps):
            devices[name].running.keep_past()
    for step in plan.drill.steps:
        if isinstance(step, Event) and step.source in devices:
            devices[step.source].simulation.expect_events()

    def emulated_truth(group: Group, _stream: str, time_ns: int) -> tuple[str, int] | None:
        return devices[group.source].truth_at(time_ns) if group.source in devices else None

    groups = [group for link in links.values() for group in link.source.groups]
    return RunInputs(groups, inbox, links, [emulated_truth], keep_raw=keep_raw)


def start_plants(plan: Plan, links: dict[str, Link], services: ExitStack) -> None:
    for device in devices_of(links).values():
        device.running.start(services, lambda: plan.stop.is_asked)


def devices_of(links: dict[str, Link]) -> dict[str, Device]:
    return {name: link.device for name, link in links.items() if link.device}


def ended_sources(links: dict[str, Link]) -> set[str]:
    return {name for name, link in links.items() if link.device and link.device.ended}


def note_ends(run: Run, links: dict[str, Link]) -> None:
    for name, link in links.items():
        if link.device and link.device.ended:
            run.recording_ended(name, link.device.due_ns)
