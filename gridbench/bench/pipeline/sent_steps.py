"""Sends the steps `write` and `publish`, undoes them, and gives the samples their labels."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS, Clock
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.sent_steps import PublishStep, SentStep, WriteStep
from gridbench.core.steps import Step
from gridbench.core.streams import Group
from gridbench.ingest.timed_writes import CommandSchedule, TimedCommand
from gridbench.links.link import Link


@dataclass(eq=False)
class Sent:
    """One occurrence of a step."""

    step: SentStep
    sources: set[str]  # those that get its label
    command: TimedCommand
    after: TimedCommand | None
    end_ns: int  # as planned

    @property
    def commands(self) -> list[TimedCommand]:
        return [self.command, self.after] if self.after else [self.command]


class SentSteps:
    def __init__(self, steps: Iterable[Step], links: Mapping[str, Link]) -> None:
        """Recorded data has no links. Nothing is sent then, and it keeps its own labels."""
        self._links = links
        self._schedules: dict[str, CommandSchedule] = {}
        self._sent: list[Sent] = []
        labelled = (step for step in steps if isinstance(step, SentStep) and step.label and step.source in links)
        self._labelled_sources = {source for step in labelled for source in self._sources_of(step)}

    def send(self, step: SentStep, start_ns: int, end_ns: int) -> Sent:
        command = TimedCommand(start_ns)
        after = TimedCommand(end_ns, undoes=command) if step.has_after else None
        sent = Sent(step, self._sources_of(step), command, after, end_ns)
        self._sent.append(sent)
        if step.label:
            self._labelled_sources |= sent.sources
        for one in sent.commands:
            self._schedule(step, one)
        return sent

    def _sources_of(self, step: SentStep) -> set[str]:
        source = str(step.source)
        if step.seen_by is not None:
            return {source, *step.seen_by}
        if self._links[source].device:
            return {source}
        return {name for name, link in self._links.items() if not link.device}

    def _schedule(self, step: SentStep, command: TimedCommand) -> None:
        source = str(step.source)
        link = self._links[source]
        if isinstance(step, PublishStep):
            payload = step.after if command.undoes else step.publish.payload
            send = partial(link.publish, step.publish.topic, str(payload))
        else:
            assert isinstance(step, WriteStep)
            value = step.after if command.undoes else step.value
            assert value is not None
            if link.device:  # a simulated plant is told ahead, and keeps the time itself
                link.set_in_plant(step.point, value, command.due_ns)
                command.is_confirmed = command.claim(command.due_ns)
                return
            send = partial(link.write, step.point, value)
        if source not in self._schedules:
            self._schedules[source] = CommandSchedule(link.source.inbox.clock)
        self._schedules[source].add(command, send)

    def finish(self, clock: Clock) -> None:
        """Begin no further step, send each `after` that is still owed, and wait for the answers."""
        self.undo(clock.now_ns())
        while not self.are_settled(clock.now_ns()):
            time.sleep(0.01)

    def undo(self, now_ns: int) -> None:
        for sent in self._sent:
            sent.command.withdraw()
            if sent.after and sent.command.may_have_acted:
                sent.after.bring_forward(now_ns)
            elif sent.after:
                sent.after.withdraw()
        for schedule in self._schedules.values():
            schedule.wake()

    def are_settled(self, now_ns: int) -> bool:
        return all(command.is_settled(now_ns, closing=False) for sent in self._sent for command in sent.commands)

    def label(self, block: Block) -> None:
        """The newest step that holds gives the label. A sample that nothing labels is normal."""
        if block.group.source not in self._labelled_sources:
            return
        block.truth[block.truth == ABSENT] = NORMAL
        for label, start_ns, end_ns in self._stretches(block.group):
            rows = (block.time_ns >= start_ns) & (block.time_ns < end_ns)
            block.truth[rows], block.onset_ns[rows] = label, start_ns

    def truth_at(self, group: Group, time_ns: int) -> tuple[str, int] | None:
        """The label of a silent stream and its onset, once a step has begun."""
        begun = [stretch for stretch in self._stretches(group) if stretch[1] <= time_ns]
        for label, start_ns, end_ns in reversed(begun):
            if time_ns < end_ns:
                return label, start_ns
        return (NORMAL, max(end_ns for _, _, end_ns in begun)) if begun else None

    def _stretches(self, group: Group) -> list[tuple[str, int, int]]:
        """Each label with its start and its end, oldest first. One that is shorter than a period labels a sample."""
        stretches = []
        for sent in sorted(self._sent, key=lambda one: one.command.claimed_ns):
            if sent.step.label and group.source in sent.sources and sent.command.may_have_acted:
                start_ns = sent.command.claimed_ns
                end_ns = max(self._end_ns(sent), start_ns + group.arrival_period_ns)
                stretches.append((sent.step.label, start_ns, end_ns))
        return stretches

    def _end_ns(self, sent: Sent) -> int:
        """A step ends when its target is next set. If its `after` fails, the plant stays as the step left it."""
        commands = (command for other in self._sent if other.step.ends(sent.step) for command in other.commands)
        later_ns = [
            one.claimed_ns for one in commands if one.may_have_acted and one.claimed_ns > sent.command.claimed_ns
        ]
        return min([*later_ns, NEVER_NS if sent.after else sent.end_ns])

    def forget(self, before_ns: int) -> None:
        def is_needed(sent: Sent) -> bool:
            if sent.after and not (sent.after.is_confirmed or sent.after.failure):
                return True
            if sent.command.may_have_acted:
                return self._end_ns(sent) >= before_ns
            return not sent.command.failure

        self._sent = [sent for sent in self._sent if is_needed(sent)]
