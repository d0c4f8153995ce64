"""What a shadow and a visiting drill share: a timeline of their own, with scores apart from the bench's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gridbench.bench.pipeline.actions import Actions
from gridbench.bench.pipeline.pipeline import Pipeline
from gridbench.bench.pipeline.scorer import TaskScorer
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.bench.running.guests.twin import Judged, UnarmedTwin
from gridbench.bench.running.health import GuestStatus
from gridbench.bench.running.plan import Plan
from gridbench.core.arrays import Flags
from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS, Clock
from gridbench.core.ledger import Ledger
from gridbench.core.notes import Note
from gridbench.detecting.verdicts import Verdicts
from gridbench.ingest.intake import Intake
from gridbench.links.link import Link


@dataclass
class Host:
    """The parts of the live run that its guests use."""

    id: str
    folder: Path
    plan: Plan
    clock: Clock
    timeline: Timeline
    pipeline: Pipeline
    actions: Actions
    links: Mapping[str, Link]
    ledger: Ledger
    intake: Intake | None
    note: Callable[[Note], None]
    record: Callable[[Block | Verdicts], None]  # in the journal, and for those who watch
    wake: Callable[[], None]


class Guest(ABC):
    """Only the pipeline's thread may call these."""

    def __init__(self, host: Host, title: str, is_armed: bool) -> None:
        self.host, self.title, self.is_armed = host, title, is_armed
        self.twin: UnarmedTwin | None = None
        self.timeline: Timeline | None = None  # with its scorer, once it has begun
        self.scorer: TaskScorer | None = None
        self._recorded_early = 0  # of the blocks that its twin holds, the first so many

    @abstractmethod
    def tick(self, now_ns: int) -> None:
        """Housekeeping between blocks."""

    def take(self, item: Block | Judged) -> None:
        """Take what the pipeline has made, once the proxies and the actions have had it."""
        if self.twin and self.twin.is_working:
            self.twin.hold(item)
        else:
            self._pass_on(item)

    def hear_silence(self, until_ns: int) -> None:
        if self.twin and self.twin.is_working:
            self.twin.hear_silence(until_ns)
        if self.timeline:
            self.timeline.forget(self._unscored_from_ns() - self.host.pipeline.span_ns)

    def release(self, at_once: bool = False) -> None:
        for item in self.twin.release(self.timeline, at_once) if self.twin else ():
            self._pass_on(item)

    def unrecorded_blocks(self) -> list[Block]:
        return self.twin.held_blocks()[self._recorded_early :] if self.twin else []

    def record_held_samples(self) -> None:
        """Put them in the bench's journal now, without their attacked twin. Their verdicts still get theirs."""
        for block in self.unrecorded_blocks():
            self.host.record(block)
            self._recorded_early += 1

    def status(self, now_ns: int) -> GuestStatus:
        attacks = self.timeline.attacks_at(now_ns) if self.timeline else []
        return GuestStatus(title=self.title, is_armed=self.is_armed, attacks=[one.entry.title for one in attacks])

    def _unscored_from_ns(self) -> int:
        return min(self.host.pipeline.scored_until_ns, self.twin.oldest_ns if self.twin else NEVER_NS)

    def _exchange(self) -> None:
        if self.twin:
            self.twin.exchange(self.timeline)
            self.release()

    def _close_twin(self) -> None:
        if self.twin:
            self.release(at_once=True)
            self.twin.close()
            self.twin = None

    def _pass_on(self, item: Block | Judged) -> None:
        if isinstance(item, Block):
            if self._recorded_early:
                self._recorded_early -= 1
            else:
                self.host.record(item)
            self._follow_block(item)
            return
        if item.task.verdicts.ticks.any():
            self.host.record(item.task.verdicts.due())
        self._score(item)

    @abstractmethod
    def _follow_block(self, block: Block) -> None: ...

    def _in_steps(self, verdicts: Verdicts) -> Flags | bool:
        """Pick the verdicts that count for its steps."""
        return True

    def _score(self, judged: Judged) -> None:
        if self.timeline and self.scorer:
            self.scorer.add(judged.task, self.host.pipeline.reach_of(*judged), self._in_steps(judged.task.verdicts))
            self.timeline.observe([judged.task.verdicts.due()])
