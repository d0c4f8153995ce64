"""Sends a timeline's events to their plants, and follows each command until its device has confirmed it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from gridbench.bench.pipeline.commanded import CommandedTruth
from gridbench.bench.pipeline.occurrences import Entry, Occurrence
from gridbench.bench.pipeline.sent_steps import Sent, SentSteps
from gridbench.core.blocks import Block
from gridbench.core.clock import SECOND_NS, to_ns
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.notes import Note
from gridbench.core.sent_steps import SentStep
from gridbench.core.steps import Event, Step
from gridbench.core.streams import Group
from gridbench.ingest.writes import PendingCommand
from gridbench.links.link import Link

EVENT_SCORED_FOR_NS = 2 * SECOND_NS  # at least, because some events last less than one sample


class Commands:
    def __init__(
        self,
        steps: Sequence[Step],
        links: Mapping[str, Link],
        note: Callable[[Note], None],
        on_event: Callable[[Event, int], None],
    ) -> None:
        """`on_event` is told of each event and its start, once it is sure to happen."""
        self._links, self._note, self._on_event = links, note, on_event
        self.sent_steps = SentSteps(steps, links)
        self._commanded: defaultdict[str | None, CommandedTruth] = defaultdict(CommandedTruth)
        self._undone_for: dict[Sent, Entry] = {}  # the steps that owe an `after`
        events = (step for step in steps if isinstance(step, Event) and not isinstance(step, SentStep))
        sources = {event.source for event in events if event.source in links}
        self._labelled_sources = {source for source in sources if source and not links[source].tells_its_truth}

    def label(self, block: Block, occurrences: Iterable[Occurrence]) -> None:
        """Give the samples the labels that the steps imply, where their device sends none."""
        if block.group.source in self._labelled_sources:
            for occurrence in occurrences:  # a sample may already show what has only just been confirmed
                self._take_confirmation(occurrence)
            self._label_by_events(block)
        self.sent_steps.label(block)

    def _label_by_events(self, block: Block) -> None:
        commanded = self._commanded[block.group.source]
        for row, time_ns in enumerate(block.time_ns.tolist()):
            if block.truth[row] == ABSENT:
                truth = commanded.at(time_ns, block.group.arrival_period_ns)
                block.truth[row], block.onset_ns[row] = truth or (NORMAL, time_ns)

    def _take_confirmation(self, occurrence: Occurrence) -> None:
        if occurrence.event and occurrence.sending and occurrence.sending.is_confirmed:
            occurrence.sending = None
            self._happens(occurrence.event, occurrence.start_ns)

    def truth_at(self, group: Group, time_ns: int) -> tuple[str, int] | None:
        commanded = self._commanded.get(group.source)
        of_events = commanded.at(time_ns, group.arrival_period_ns) if commanded else None
        return self.sent_steps.truth_at(group, time_ns) or of_events

    def elements_at(self, source: str, time_ns: int) -> list[str]:
        """The labels under which a diagram shows the events that have been commanded of a source, and hold then."""
        return self._commanded[source].elements_at(time_ns) if source in self._commanded else []

    def cause(self, occurrence: Occurrence) -> None:
        event = occurrence.event
        assert event is not None
        if isinstance(event, SentStep) and event.source in self._links:
            self._send(occurrence, event)
        elif event.source is not None and event.source in self._links:
            occurrence.sending = self._links[event.source].command(event, occurrence.start_ns)
            if not (self._links[event.source].tells_its_truth or occurrence.entry.is_of_an_action):
                self._labelled_sources.add(event.source)
        if occurrence.sending is None:
            self._happens(event, occurrence.start_ns)
        occurrence.end_ns = occurrence.start_ns + max(to_ns(event.for_s or 0), EVENT_SCORED_FOR_NS)

    def settle(self, occurrences: Iterable[Occurrence], now_ns: int, closing: bool) -> list[Occurrence]:
        """An event on hardware has happened only once the device has confirmed it. Return those that now never will."""
        failed = []
        for occurrence in list(occurrences):
            sending, event = occurrence.sending, occurrence.event
            if sending is None or event is None or not sending.is_settled(now_ns, closing):
                continue
            if sending.is_confirmed:
                self._take_confirmation(occurrence)
                continue
            failed.append(occurrence)
            if occurrence.start_ns <= now_ns or not closing:
                self._not_sent(occurrence.entry, str(event.source), occurrence.start_ns, sending)
        self._follow_afters(now_ns, closing)
        return failed

    def forget(self, before_ns: int) -> None:
        for commanded in self._commanded.values():
            commanded.forget(before_ns)
        self.sent_steps.forget(before_ns)

    def _send(self, occurrence: Occurrence, step: SentStep) -> None:
        sent = self.sent_steps.send(step, occurrence.start_ns, occurrence.end_ns)
        if not sent.command.is_confirmed:
            occurrence.sending = sent.command
        if sent.after:
            self._undone_for[sent] = occurrence.entry

    def _happens(self, event: Event, start_ns: int) -> None:
        self._commanded[event.source].add(event, start_ns)
        self._on_event(event, start_ns)

    def _follow_afters(self, now_ns: int, closing: bool) -> None:
        for sent, entry in list(self._undone_for.items()):
            after = sent.after
            assert after is not None
            if not after.is_settled(now_ns, closing):
                continue
            del self._undone_for[sent]
            if sent.command.may_have_acted and not after.is_confirmed:
                text = f"The `after` of {entry.name} failed, and {sent.step.target} may be left set: {after.failure}."
                entry.unsent = entry.unsent or text
                self._note(
                    Note(min(after.due_ns, now_ns), "link", str(sent.step.source), text, outcome=after.failed_as)
                )

    def _not_sent(self, entry: Entry, source: str, time_ns: int, command: PendingCommand) -> None:
        text = f"The command of {entry.name} to {source} failed: {command.failure}."
        entry.unsent = entry.unsent or text
        self._note(Note(time_ns, "link", source, text, outcome=command.failed_as))
