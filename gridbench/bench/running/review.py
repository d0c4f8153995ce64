"""What fails a run whatever its figures say: all that did not happen, was lost, or could not be computed."""

from collections.abc import Iterator
from dataclasses import dataclass

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks.actuator import Actuator
from gridbench.bench.files.expectations import Measure
from gridbench.bench.pipeline.action_log import ActionLog
from gridbench.bench.pipeline.occurrences import Entry
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.bench.running.plan import Plan
from gridbench.core.clock import SECOND_NS
from gridbench.core.steps import Event, Step
from gridbench.core.words import counted
from gridbench.ingest.source import UNDONE, UNREAD
from gridbench.scoring.outages import Outage
from gridbench.scoring.summary import Problem, ProblemKind, Summary, TripCounts

LOST_BY_THE_BENCH = {"overload": "it was overloaded", "disk_full": "its disk was full"}
OF_THE_TIMELINE = ("cut_short", "step", "attack", "action")  # a replay cannot find these again in the data

IN_THE_CLEAN_PASS = "In the pass without attacks: "


@dataclass
class Review:
    """Goes over a run that has ended."""

    plan: Plan
    summary: Summary
    timeline: Timeline
    end_ns: int
    outages: dict[str, Outage]  # each detector's longest
    ended_ns: dict[str, int]  # the sources whose recordings ended
    failures: dict[str, str]  # the cause of each detector's first
    given_up: dict[str, str]  # the same, for the first call that was given up
    actions: ActionLog
    unread: list[Entry]  # the attacks whose lies reached nothing

    def problems(self) -> list[Problem]:
        found = [*self._of_the_run(), *self._of_the_original_run(), *self._of_steps(), *self._of_detectors()]
        found += [*self._of_actions(), *self._of_trips(), *self._of_the_clean_pass()]
        return list({(problem.kind, problem.text): problem for problem in found}.values())

    def passed(self) -> bool | None:
        """None if nothing failed, but nothing was shown either."""
        summary, inherited = self.summary, self.plan.inherited
        if summary.problems or not all(result.passed for result in summary.expectations):
            return False
        has_played_a_round = self.plan.loop and self.plan.drill.settings.duration_s and summary.expectations
        if summary.interrupted or (summary.stopped and not has_played_a_round):
            return None
        if inherited.summary and (inherited.summary.unfinished or inherited.summary.interrupted):
            return None
        if (inherited.transfers or inherited.unjudged) and not self._judges_a_detector:
            return None
        if self._needed_unread and summary.detectors and not summary.expectations:
            return None
        return True

    def remarks(self) -> list[str]:
        """What a reader must know, even where it fails nothing."""
        inherited = self.plan.inherited
        remarks = [_transfer(name) for name in inherited.transfers]
        if inherited.unjudged:
            remarks.append(f"{inherited.unjudged} of the run's expectations are of other detectors, and not judged.")
        remarks += [self._outage(name) for name in self.outages]
        detectors = self.plan.equipment.detectors
        remarks += [f"{name}: {one.bare.caveat}" for name, one in detectors.items() if one.bare.caveat]
        remarks += self._vacuous()
        remarks += map(_unread, self.unread if self.summary.detectors else ())
        return remarks + [text for entry in self.timeline.scripted if (text := self._did_not_happen(entry))]

    def _vacuous(self) -> Iterator[str]:
        for expectation in self.plan.drill.settings.expect:
            if lack := expectation.lack_in(self.summary):
                yield f"{lack}, so this cannot be judged: {expectation.describe()}."

    @property
    def _judges_a_detector(self) -> bool:
        return any(map(self._judged_detector, self.plan.drill.settings.expect))

    @property
    def _needed_unread(self) -> list[Entry]:
        """The unread attacks that the drill's script cannot do without."""
        steps = ((entry, entry.step) for entry in self.unread if entry in self.timeline.scripted)
        return [entry for entry, step in steps if isinstance(step, Step) and not step.optional]

    def _of_the_run(self) -> Iterator[Problem]:
        plan, summary = self.plan, self.summary
        is_open_ended = plan.is_recording or (plan.loop and not plan.asked)
        if summary.interrupted and not is_open_ended:
            yield _problem("interrupted", "The run was interrupted before its end.")
        if plan.asked and self._is_shortened:
            drill_s = plan.drill.settings.duration_s
            yield _problem("cut_short", f"Only {plan.duration_s:g} s of the drill's {drill_s:g} s were played.")
        for source, cause in summary.dead_sources.items():
            yield _problem("dead_source", f"No data from {source}: {cause}")
        for reason, cause in LOST_BY_THE_BENCH.items():
            if lost := sum(account.rejected.get(reason, 0) for account in summary.streams.values()):
                yield _problem("lost_frames", f"The bench dropped {counted(lost, 'frame')}, because {cause}.")
        for source, failures in summary.links.items():
            if failures.get(UNDONE):
                yield _problem("step", f"{source} reverted a value that a step wrote, so its label is wrong.")
            if failures.get(UNREAD):
                yield _problem("lost_frames", f"{source} had sent more than the bench could read before it stopped.")

    def _of_the_original_run(self) -> Iterator[Problem]:
        original = self.plan.inherited.summary
        if original is None:
            return
        yield from (problem for problem in original.problems or () if problem.kind in (*OF_THE_TIMELINE, "interrupted"))
        for name in self.plan.inherited.unchanged:  # a process that died then need not die now
            if not self.summary.detectors[name].failures:
                yield from (one for one in original.problems or () if one.text.startswith(f"{name} failed on "))
        if not self.plan.drill.settings.expect:
            return
        if original.problems is None:  # it did not list them, as when it was killed
            if original.interrupted or original.unfinished:
                yield _problem("interrupted", "The run that is replayed was interrupted before its end.")
            for step in original.steps:
                if not step.occurred:
                    yield _problem("step", f"In the run that is replayed, {step.name} did not happen.")
        if original.discarded and original.discarded.rows:
            yield _problem("cut_short", "Retention has deleted part of the run that is replayed.")

    def _of_steps(self) -> Iterator[Problem]:
        # Whoever only watches a drill may stop it at any point.
        may_stop_early = not self.plan.asked and (self.plan.loop or self._is_shortened)
        for entry in self.timeline.entries:
            if entry.effect.failure:
                yield _problem("attack", f"The attack of {entry.name} failed: {entry.effect.failure}")
            if entry.unsent and isinstance(entry.step, Step) and not entry.step.optional:
                yield _problem("step", entry.unsent)
        for entry in self._needed_unread if self._judges_a_detector else ():
            yield _problem("step", _unread(entry))
        if self.summary.interrupted or may_stop_early:
            return
        for entry in self.timeline.scripted:
            if isinstance(entry.step, Step) and not entry.step.optional and (text := self._did_not_happen(entry, True)):
                yield _problem("step", text)

    def _of_trips(self) -> Iterator[Problem]:
        for name, trips in self.summary.trips.items():
            now = trips.attacked or trips.clean
            if now and now.late and not self.plan.is_clean_pass:
                late = f"{now.late:,} of its {now.due:,} due trips took longer than {trips.within_s:g} s"
                yield _problem("detector", f"{name} was late: {late}.")
            if trips.attacked and trips.clean:
                yield from self._hidden_by_sop(name, trips.clean, trips.attacked)

    def _hidden_by_sop(self, name: str, clean: TripCounts, attacked: TripCounts) -> Iterator[Problem]:
        """A trip lasts only a few samples, so an SOP near 1 must not pass a relay whose trips an attack has changed."""
        if not any((one.detector, one.metric) == (name, "sop") and one.min for one in self.plan.asked):
            return
        if attacked.missed > clean.missed and not self._is_asked(name, "missed_events"):
            yield _problem(
                "detector", f"The attack kept {name} from making a required trip, which its SOP hardly shows."
            )
        if (attacked.unwanted or 0) > (clean.unwanted or 0) and not self._is_asked(name, "false_alarms"):
            yield _problem(
                "detector", f"The attack made {name} trip when no trip was required, which its SOP hardly shows."
            )

    def _of_the_clean_pass(self) -> Iterator[Problem]:
        """Without a sound first pass, SOP and the clean figures show nothing."""
        if self.plan.clean_pass:
            problems = self.plan.clean_pass.problems or ()
            yield from (_problem(one.kind, f"{IN_THE_CLEAN_PASS}{one.text}") for one in problems)
        elif self.plan.inherited.summary:
            problems = self.plan.inherited.summary.problems or ()
            yield from (one for one in problems if one.text.startswith(IN_THE_CLEAN_PASS))

    def _of_actions(self) -> Iterator[Problem]:
        for name, result in self.summary.actions.items():
            if result.failed:
                times = f"{result.failed:,} of {result.failed + result.fired:,} times"
                yield _problem("action", f"{name} failed {times}: {result.failure}.")
            elif name in self.actions.hindered and not result.fired:
                yield _problem("action", f"{name} never fired, since {self.actions.hindered[name]}.")
        for name, cause in self.actions.reset_failures.items():
            yield _problem("action", f"{name} could not reset its coil or point: {cause}.")

    def _judged_detector(self, measure: Measure) -> str | None:
        """What is expected of an action is expected of its detector."""
        return self.plan.equipment.actions[measure.action].alarm if measure.action else measure.detector

    def _did_not_happen(self, entry: Entry, even_if_unreached: bool = False) -> str | None:
        step = entry.step
        if not isinstance(step, Step) or entry.effect.failure:
            return None
        if entry.unsent:
            return entry.unsent
        if step.when and not entry.occurred:
            return f"The condition of {entry.name} never began to hold, so that step did not happen."
        if entry.first_ns is None or entry.first_ns >= self.end_ns:
            return f"The run ended before {entry.name} began." if even_if_unreached or step.when else None
        if isinstance(step, Event) and entry.first_ns >= self.ended_ns.get(str(step.source), self.end_ns):
            return f"The recording of {step.source} ended before {entry.name} began."
        if isinstance(step, Attack) and not isinstance(step, Actuator) and not entry.effect.samples:
            return f"No sample of its target came during {entry.name}, so that attack did not happen."
        return None

    def _of_detectors(self) -> Iterator[Problem]:
        for name, scores in self.summary.detectors.items():
            if scores.failures and not self._is_asked(name, "failures"):
                share = f"{scores.failures:,} of {scores.windows:,} windows"
                yield _problem("detector", f"{name} failed on {share}: {self.failures.get(name, 'it gave no answer')}")
            elif name in self.failures and not scores.windows:
                yield _problem("detector", f"{name} gave no verdict: it {self.failures[name]}")
            elif name in self.failures and name in self.plan.equipment.devices and not scores.failures:
                yield _problem("detector", f"{name} failed on its last samples: {self.failures[name]}")
            if scores.skipped and not (self._is_asked(name, "skipped") or self._is_asked(name, "availability")):
                text = f"{name} had no time for {scores.skipped:,} of {scores.windows:,} windows"
                yield _problem(
                    "detector", f"{text}: it {self.given_up[name]}." if name in self.given_up else f"{text}."
                )
            if not any(self._judged_detector(measure) == name for measure in self.plan.asked):
                continue
            if name in self.plan.inherited.transfers:
                yield _problem("transfer", _transfer(name))
            if name in self.outages and not self._allows_outage(name):
                yield _problem("outage", self._outage(name))

    @property
    def _is_shortened(self) -> bool:
        played_s, drill_s = self.plan.duration_s, self.plan.drill.settings.duration_s
        return self.plan.mode != "replay" and played_s is not None and drill_s is not None and played_s < drill_s

    def _is_asked(self, subject: str, metric: str) -> bool:
        """A drill that sets its own limit for something has said how much of it is acceptable."""
        return any(
            subject in (measure.detector, measure.stream) and measure.metric == metric and measure.phase is None
            for measure in self.plan.asked
        )

    def _allows_outage(self, detector: str) -> bool:
        """A detector of several streams may answer on the others alone, so its availability shows no outage."""
        installed = self.plan.equipment.detectors[detector]
        owners = [
            *installed.sources,
            *(joined_channel.owner for joined_channel in installed.joined_channels),
            self.outages[detector].stream,
        ]
        is_shown = self._is_asked(detector, "availability") and not installed.joined_channels
        return is_shown or any(self._is_asked(owner, "missed") for owner in owners)

    def _outage(self, detector: str) -> str:
        outage = self.outages[detector]
        start_s = max(0, outage.start_ns - self.timeline.origin_ns) / SECOND_NS
        return (
            f"{detector} had no data from {outage.stream} for {outage.lasted_s:,.1f} s, from {start_s:,.1f} s on, "
            "so events and alarms in that time may be unknown."
        )


def _problem(kind: ProblemKind, text: str) -> Problem:
    return Problem(kind=kind, text=text)


def _unread(entry: Entry) -> str:
    return f"No detector reads the channels that {entry.name} attacks, so that attack tests nothing."


def _transfer(detector: str) -> str:
    return (
        f"The attacks were aimed at another model than {detector}, so this is a transfer test and says nothing of its "
        "robustness. To aim them anew, use `gridbench drill DRILL --detector NAME=MODEL`."
    )
