"""Makes the summary of a run from its parts, once it has ended."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gridbench.attack_injector import targets
from gridbench.attack_injector.targets import Selection
from gridbench.bench.files.installed import InstalledDetector
from gridbench.bench.pipeline.actions import Actions
from gridbench.bench.pipeline.extremes import Extremes
from gridbench.bench.pipeline.judge_queue import GIVEN_UP
from gridbench.bench.pipeline.occurrences import Entry
from gridbench.bench.pipeline.scorer import TaskScorer
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.bench.running.health import CONNECT_WITHIN_NS, SILENT_NAMED
from gridbench.bench.running.plan import Plan
from gridbench.bench.running.review import Review
from gridbench.core.clock import SECOND_NS
from gridbench.core.notes import Note
from gridbench.core.steps import Step
from gridbench.links.labels import Labeller
from gridbench.links.link import Link
from gridbench.scoring.summary import Consequences, Cost, LeftSwitched, RunState, StepScores, Summary, Trips
from gridbench.store.health import SourceHealth

REMARKED = ("failure", "learning", "slow", "clock", "plant", "doubt")  # the kinds of note that a summary repeats


class Ending(NamedTuple):
    """How things stood when a run ended."""

    time_ns: int
    interrupted: bool
    sources: dict[str, SourceHealth]
    recordings_ended_ns: dict[str, int]
    labellers: Sequence[Labeller]
    consequences: Consequences | None
    followed_by: str | None = None


@dataclass
class Summariser:
    plan: Plan
    timeline: Timeline
    scorer: TaskScorer
    is_read: Callable[[Selection], bool]  # whether any detector has read one of an attack's targets
    actions: Actions
    extremes: Extremes
    links: Mapping[str, Link]
    remarked: dict[tuple[str, ...], Note]  # the notes that a reader of the figures must know
    had_an_armed_guest: bool = False

    def summary(self, folder: Path, state: RunState, ending: Ending) -> Summary:
        plan, entries = self.plan, self.timeline.entries
        scored = {entry: self._scored(entry) for entry in entries}
        summary = Summary(
            run=str(folder),
            passed=None,
            name=plan.name,
            **dict(state),
            steps=[scored[entry] for entry in entries if isinstance(entry.step, Step)],
            phases=[scored[entry] for entry in entries if not isinstance(entry.step, Step)],
            interrupted=ending.interrupted,
            extremes=self.extremes.summary(),
            dead_sources=self._dead_sources(ending),
        )
        if plan.equipment.actions:
            summary.actions = self.actions.log.results
        if left_switched := self._left_switched(ending.labellers):
            summary.left_switched = left_switched
        original = plan.inherited.summary
        if trips := self._trips():
            summary.trips = trips
        if cost := self._cost(ending.consequences):
            summary.cost = cost
        if (plan.duration_s is None and plan.stop.is_asked) or (original and original.stopped):
            summary.stopped = True
        if ending.followed_by:
            summary.stopped, summary.followed_by = True, ending.followed_by
        summary.expectations = [expectation.judge(summary) for expectation in plan.drill.settings.expect]
        review = self._review(summary, ending)
        summary.problems = review.problems()
        summary.passed = review.passed()
        summary.remarks = [*self._remarks(), *self._unheard(state), *review.remarks()]
        if ending.followed_by:
            summary.remarks.append(f"The bench was reloaded, and went on in the run {ending.followed_by}.")
        if plan.inherited.transfers:
            summary.transfer = plan.inherited.transfers
        return summary

    @property
    def _is_attacked(self) -> bool:
        return self.had_an_armed_guest or any(entry.is_attack and entry.occurred for entry in self.timeline.entries)

    def _trips(self) -> dict[str, Trips]:
        equipment, before = self.plan.equipment, self.plan.clean_pass or self.plan.inherited.summary
        trips = {}
        for name, installed in equipment.relays.items():
            within_s = installed.should_alarm.within_s if installed.should_alarm else None
            now = self.scorer.scoreboard.trips(name, within_s)
            clean = before.trips[name].clean if before and name in before.trips else None
            if self.plan.mode == "replay" and name not in self.plan.inherited.unchanged:
                clean = None
            trips[name] = Trips(
                attacked=now if self._is_attacked else None,
                clean=clean if self._is_attacked else now,
                within_s=within_s,
                timed_to_s=self._timed_to_s(installed),
            )
        return trips

    def _timed_to_s(self, installed: InstalledDetector) -> float:
        """An onset is known to one sample. An answer that is polled is known to one of its own source's."""
        groups = self.plan.equipment.groups
        period_ns = max((group.arrival_period_ns for group in groups if group.source in installed.sources), default=0)
        point = installed.written().get("external", {}).get("point")
        polled = [group.arrival_period_ns for group, _ in targets.reached([point], groups)] if point else []
        return round((period_ns + max(polled, default=0)) / SECOND_NS, 4)

    def _cost(self, now: Consequences | None) -> Cost | None:
        """A replay moves no plant, so it has the cost of its run, and none with other detectors."""
        original, clean_pass = self.plan.inherited.summary, self.plan.clean_pass
        if original and set(self.plan.inherited.unchanged) == set(original.detectors):
            return original.cost
        if now is None:
            return None
        if not self._is_attacked:
            return Cost(attacked=None, clean=now)
        return Cost(attacked=now, clean=clean_pass.cost.clean if clean_pass and clean_pass.cost else None)

    def _scored(self, entry: Entry) -> StepScores:
        scoreboard = self.scorer.scoreboard
        scored = entry.scored(self.timeline.origin_ns, scoreboard.step_scores(entry))
        shared = {name: scoreboard.overlaps.get((entry, name)) for name in scored.detectors}
        if any(shared.values()):
            entries = self.timeline.entries
            scored.overlaps = {name: [one.name for one in entries if one in own] for name, own in shared.items() if own}
        return scored

    def unread_attacks(self) -> list[Entry]:
        """Find the attacks whose changes reached no detector, no proxy and no controller."""
        onward = {name for name, link in self.links.items() if link.proxies}
        onward |= {name for name, written in self.plan.bench["sources"].items() if written.get("proxy")}
        if self.plan.is_unarmed:
            onward.clear()
        return [
            entry
            for entry in self.timeline.entries
            if entry.selection and entry.selection.sources()
            if not (self.is_read(entry.selection) or entry.selection.sources() & onward)
        ]

    def _left_switched(self, labellers: Sequence[Labeller]) -> list[LeftSwitched]:
        loads = [
            LeftSwitched(coil=one.left_on, state=True, by=one.name, confirmed=False) for one in labellers if one.left_on
        ]
        return [*self.actions.left_switched(), *loads]

    def _dead_sources(self, ending: Ending) -> dict[str, str]:
        if self.plan.mode == "replay":
            original = self.plan.inherited.summary
            return original.dead_sources if original else {}
        is_cut_off = self.plan.stop.is_asked or ending.followed_by
        if is_cut_off and ending.time_ns - self.timeline.origin_ns <= CONNECT_WITHIN_NS:
            return {}
        sources = ending.sources
        if self.plan.follows or ending.followed_by:  # a slow sensor may have no frame due between two reloads
            sources = {name: health for name, health in sources.items() if health.silent}
        return {name: health.error or "no valid frame came" for name, health in sources.items() if not health.streams}

    def _review(self, summary: Summary, ending: Ending) -> Review:
        outages = {name: found.longest for name, found in self.scorer.outages.items() if found.longest}
        failures = {note.detector: note.text for note in reversed(self.remarked.values()) if note.kind == "failure"}
        actions, unread = self.actions.log, self.unread_attacks()
        return Review(
            self.plan,
            summary,
            self.timeline,
            ending.time_ns,
            outages,
            ending.recordings_ended_ns,
            failures,
            {note.detector: note.text for note in self.remarked.values() if note.outcome == GIVEN_UP},
            actions,
            unread,
        )

    def _unheard(self, state: RunState) -> list[str]:
        remarks = []
        for source, expected in self.plan.equipment.expected_streams.items():
            owing = (name for name in expected if name in state.streams and state.streams[name].missed)
            if unheard := [name for name in owing if not state.streams[name].received]:
                more = f" and {len(unheard) - SILENT_NAMED:,} more" if len(unheard) > SILENT_NAMED else ""
                remarks.append(f"Nothing came from {', '.join(unheard[:SILENT_NAMED])}{more}, which {source} expects.")
        return remarks

    def _remarks(self) -> list[str]:
        """What a reader of the figures must know."""
        noted = map(_as_remark, self.remarked.values())
        return [*(self.plan.replayed.remarks if self.plan.replayed else ()), *noted]


def _as_remark(note: Note) -> str:
    if note.kind == "plant":
        return f"{note.subject}: {note.text}"
    return f"{note.detector or 'the bench'} on {note.subject}: {note.text}"
