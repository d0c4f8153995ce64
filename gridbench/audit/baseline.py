"""Plays a detector with no attack, and makes of that run all that the search starts from."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridbench.audit.audit_data import AuditData
from gridbench.audit.case_models import CaseModel, case_model
from gridbench.audit.cases import CleanOutcome, clean_outcome
from gridbench.audit.channels import channels_of
from gridbench.audit.counterfeits import averted, why_no_counterfeit, with_counterfeits
from gridbench.audit.episodes import Cutter, Episode, Lengths, blocks_read, name_of, spread
from gridbench.audit.exposure import exposures, has_slow_guard
from gridbench.audit.goals import MOST_MISNAMED
from gridbench.audit.hidden import JUDGED_APART, phasor_data, why_no_hidden
from gridbench.audit.incidents import offered_events
from gridbench.audit.result import LabelResult, UnseenEvent
from gridbench.audit.scripts import Script, ScriptedEvent
from gridbench.audit.threats import Threat
from gridbench.audit.unseen_events import unseen_events
from gridbench.bench.api import play_drill
from gridbench.core.arrays import Ints, Labels
from gridbench.core.errors import BadInput
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.progress import quietly
from gridbench.core.scratch import scratch_folder
from gridbench.detecting.verdicts import Verdicts
from gridbench.models.detectors.detector import StatefulDetector
from gridbench.models.detectors.estimation.settings import ESTIMATOR, RESIDUAL
from gridbench.models.robustness.guard import GuardedDetector
from gridbench.scoring.summary import Scores
from gridbench.store.reader import StoredRun
from gridbench.store.recordings import streams_of_run

MOST_STREAMS = 20  # that episodes are cut from
MOST_ALONE = 40  # events that the scenario leaves out, each of which gets a run of its own
SAMPLED_VERDICTS, FEW_VERDICTS = 150, 60  # on which lasting harm is measured, and with a slow guard


@dataclass(frozen=True)
class Baseline:
    audit_data: AuditData
    outcome: CleanOutcome
    scores: Scores
    duration_s: float
    by_label: dict[str, LabelResult]
    untested: list[str]  # true labels of which there is no episode
    proved: frozenset[str]  # the goals that, all through the run, the guard's liars cannot reach
    sampled_share: float  # of the verdicts, those that the moments stand for; a guard proves the rest right
    is_labelled: bool
    bad_data_test: CaseModel
    estimator: Scores | None  # on the same run
    unseen_events: list[UnseenEvent]
    inapplicable: dict[Threat, str]  # the threats that cannot be played on this plant or data, and why
    untested_threats: dict[Threat, str]  # those that could, but for which there is no search

    @cached_property
    def digest(self) -> str:
        """It differs if the search would be made on other data."""
        digest = hashlib.sha256(repr(self.audit_data.channels).encode())
        for episode in self.audit_data.episodes:
            digest.update(episode.values.tobytes())
        return digest.hexdigest()[:16]


class _CleanRun(NamedTuple):
    scores: Scores
    duration_s: float
    cutters: list[Cutter]
    verdicts: list[Verdicts]  # for each cutter's stream
    estimator: Scores | None

    def rows(self, stream: int) -> Ints:
        """The sample on which each verdict fell."""
        time_ns = self.cutters[stream].block.time_ns
        return np.minimum(np.searchsorted(time_ns, self.verdicts[stream].time_ns), len(time_ns) - 1)

    def episodes(self, until_s: float | None = None) -> list[Episode]:
        return [episode for cutter in self.cutters for episode in cutter.episodes(until_s)]


class _Wanted(NamedTuple):
    """What a clean run is to give besides its readings."""

    counterfeits: bool
    of_sources: bool
    long_events: bool
    estimator: CaseModel | None = None
    until_s: float | None = None  # episodes are cut up to here


def baseline(
    script: Script, seed: int, duration_s: float | None, threats: Collection[Threat] = (), long_events: bool = False
) -> Baseline:
    """It holds what `counterfeit` and `hidden` need only if they are among the `threats`."""
    installed, programme = script.subject.installed, script.programme(seed, duration_s)
    refusals: dict[Threat, Callable[[Script], str]] = {"counterfeit": why_no_counterfeit, "hidden": why_no_hidden}
    inapplicable = {one: why for one, why_not in refusals.items() if one in threats and (why := why_not(script))}
    playable = set(threats) - inapplicable.keys()
    wanted = _Wanted("counterfeit" in playable, "hidden" in playable, long_events)
    estimator = None if installed.model == ESTIMATOR else case_model(script, ESTIMATOR)
    of_main_run = wanted._replace(estimator=estimator, until_s=programme.searched_s)
    run = _played(script, seed, programme.duration_s, programme.events, of_main_run)
    first = run.cutters[0]
    episodes = run.episodes(programme.searched_s)
    extras = list(_played_alone(script, seed, first.lengths, _untested(script, run, episodes), wanted))
    episodes += [one for extra in extras for one in extra.episodes() if one.situation.kind == "event"]
    moments, sampled_share = _moments(run)
    whole, is_together = first.block.group, len(first.shown) > 1
    read = tuple(whole.channels[column] for column in installed.detector.card.columns_in(whole))
    group = replace(whole, channels=read, streams=[name_of(block) for block in first.shown])
    channels = [one for at, block in enumerate(first.shown) for one in channels_of(installed, block, at, is_together)]
    without_events = averted(episodes, first.lengths, installed.detector.card.classes.index(NORMAL))
    phasors = phasor_data(script, first.of_sources, channels) if wanted.of_sources else None
    audit_data = AuditData(
        script, group, first.lengths, tuple(channels), (*episodes, *moments, *without_events), phasors=phasors
    )
    audit_data = audit_data.without({one.target for one in channels if one.column in script.subject.protected_columns})
    outcome = clean_outcome(audit_data)
    if isinstance(installed.detector, GuardedDetector):
        searched = (one for cases in outcome.cases.values() for some in cases.values() for one in some)
        audit_data = replace(audit_data, exposures=exposures(installed.detector, {*searched, *moments}, first.lengths))
    causes = {one.situation.name: one.events[0].step for one in episodes if one.counterfeit is not None}
    return Baseline(
        audit_data=audit_data,
        outcome=outcome,
        scores=run.scores,
        duration_s=run.duration_s,
        by_label=_by_label([run, *extras], outcome),
        untested=_untested(script, run, episodes),
        proved=_proved([one for some in (run, *extras) for one in some.verdicts], run.verdicts),
        sampled_share=sampled_share,
        is_labelled=any((cutter.block.truth != ABSENT).any() for cutter in run.cutters),
        bad_data_test=case_model(script, RESIDUAL),
        estimator=run.estimator,
        unseen_events=unseen_events(script, seed, causes) if causes else [],
        inapplicable=inapplicable,
        untested_threats={"hidden": JUDGED_APART} if wanted.of_sources and phasors is None else {},
    )


def _played(
    script: Script, seed: int, duration_s: float | None, events: Sequence[ScriptedEvent], wanted: _Wanted
) -> _CleanRun:
    name, installed = script.subject.name, script.subject.installed
    drill = script.drill(seed, duration_s, timeline=[event.step for event in events])
    drill = wanted.estimator.added_to(drill) if wanted.estimator else drill
    with scratch_folder() as scratch, quietly():
        summary = play_drill(drill, out=Path(scratch, "run"), report=False)
        script.subject.check_server(summary)
        scores = summary.detectors[name]
        if scores.skipped or not scores.availability:
            problems = " ".join(problem.text for problem in summary.findings("problem")) or "It gave no verdict."
            raise BadInput(f"{name} cannot be audited, since it does not work with no attack. {problems}")
        run = StoredRun(Path(summary.run))
        blocks = list(blocks_read(installed, run.folder).values())
        of_sources = streams_of_run(run.folder) if wanted.of_sources else []
        of_sources = [one for one in of_sources if one.group.source in installed.sources]
        of_all = (record.content for record in run.records(kind="verdicts"))
        verdicts = Verdicts.joined([one for one in of_all if one.detector == name])
    if not blocks:
        raise BadInput(f"{name} got no samples from {installed.source}")
    detector, lengths = installed.detector, Lengths.of(installed.detector, blocks[0].group, wanted.long_events)
    is_together = isinstance(detector, StatefulDetector)
    origin_ns = run.manifest.origin_ns
    cutters = [
        Cutter(detector, lengths, block, blocks if is_together else [block], events, origin_ns)
        for block in blocks[: 1 if is_together else MOST_STREAMS]
    ]
    cutters = with_counterfeits(script, seed, cutters, wanted.until_s) if wanted.counterfeits else cutters
    cutters = [replace(cutter, of_sources=of_sources) for cutter in cutters]
    own = [verdicts.take(verdicts.stream_names() == name_of(cutter.block)) for cutter in cutters]
    of_estimator = summary.detectors.get(wanted.estimator.name) if wanted.estimator else None
    return _CleanRun(scores, summary.duration_s, cutters, own, of_estimator)


def _untested(script: Script, run: _CleanRun, episodes: Sequence[Episode]) -> list[str]:
    """The plant's labels that call for an alarm. A recording has its own, and perhaps not all the detector's."""
    card = script.subject.installed.detector.card
    events = [one for one in episodes if one.situation.kind == "event"]
    # To open a part's only line has the label of an island, and never the line's own.
    searched = {one.situation.label for one in events} | {one.events[0].label for one in events if one.events}
    labels = [label for label in script.plant.labels if label != NORMAL] if script.plant else []
    if not labels:
        recorded = sorted({label for cutter in run.cutters for label in cutter.block.truth} - {ABSENT})
        named = set(card.own_labels(np.array(recorded, object)))
        labels = [*recorded, *(name for name in (*card.truth, *card.classes) if _is_absent(name, recorded, named))]
    own = card.own_labels(np.array(labels, object))
    return [label for label, right in zip(labels, own, strict=True) if right != NORMAL and label not in searched]


def _is_absent(name: str, recorded: Sequence[str], named: set[str]) -> bool:
    is_pattern = any(mark in name for mark in "*?[")
    return not (is_pattern or name in named or name.casefold() in recorded)


def _played_alone(
    script: Script, seed: int, lengths: Lengths, labels: Sequence[str], wanted: _Wanted
) -> Iterator[_CleanRun]:
    """A grid may not recover from these, which would spoil the events that follow."""
    if script.plant is None or not labels:
        return
    offered = offered_events(script.plant)
    period_s = script.subject.period_s
    at_s = (lengths.lead + lengths.grace + 0.9) * period_s  # just before a sample, so that even a short one is seen
    for label in [label for label in labels if label in offered][:MOST_ALONE]:
        event = offered[label].model_copy(update={"at_s": at_s})
        duration_s = at_s + (event.for_s or lengths.quiet * period_s) + 2 * period_s
        try:
            yield _played(script, seed, duration_s, [script.scripted(event)], wanted)
        except BadInput:  # the plant cannot take it, and the label stays untested
            continue


def _moments(run: _CleanRun) -> tuple[list[Episode], float]:
    """A sample of the verdicts that one liar could make wrong, and the share of all that those are."""
    cutter, verdicts, rows = run.cutters[0], run.verdicts[0], run.rows(0)
    lengths, block = cutter.lengths, cutter.block
    length = lengths.quiet if cutter.detector.has_memory else 1
    counts = (verdicts.labelled | ~verdicts.labelled.any()) & (rows >= lengths.warm_up) & (rows + length <= len(block))
    open_rows = rows[counts & ~verdicts.proved_right].tolist()
    columns = cutter.detector.card.columns_in(block.group)
    usual = np.array(
        [np.ma.median(np.ma.masked_invalid(one.clean[:, columns]), 0).filled(np.nan) for one in cutter.shown]
    )
    sampled = FEW_VERDICTS if has_slow_guard(cutter.detector) else SAMPLED_VERDICTS
    moments = [cutter.moment(row, usual) for row in spread(open_rows, max(1, sampled // length))]
    return moments, len(open_rows) / max(int(counts.sum()), 1)


def _by_label(runs: Sequence[_CleanRun], outcome: CleanOutcome) -> dict[str, LabelResult]:
    """By the plant's own labels, though a detector's `truth` may make one class of many."""
    streams = [(run, stream) for run in runs for stream in range(len(run.cutters))]
    labels: Labels = np.concatenate([run.cutters[stream].block.truth[run.rows(stream)] for run, stream in streams])
    wrong, proved, guarded = (
        np.concatenate([getattr(run.verdicts[stream], column) for run, stream in streams])
        for column in ("wrong", "proved_right", "guarded")
    )
    results = {}
    for label in sorted(set(labels) - {ABSENT}, key=lambda label: (label != NORMAL, label)):
        rows = labels == label
        results[label] = LabelResult(
            verdicts=int(rows.sum()),
            misclassification=round(float(wrong[rows].mean()), 6),
            proved_right=round(float(proved[rows].mean()), 6) if guarded.any() else None,
            events=outcome.events[label],
            detected=outcome.detected[label],
        )
    return results


def _proved(of_all_runs: Sequence[Verdicts], of_main_run: Sequence[Verdicts]) -> frozenset[str]:
    """One verdict that is proved right shows an event. A false alarm takes just one that is not."""
    of_events, of_quiet = [], []
    for verdicts in filter(len, of_all_runs):
        firsts = np.flatnonzero(np.r_[True, verdicts.truth[1:] != verdicts.truth[:-1]])
        lengths = np.diff(np.r_[firsts, len(verdicts)])
        proofs = np.add.reduceat(verdicts.proved_right.astype(np.int64), firsts)
        of_events += (proofs / lengths)[verdicts.in_event[firsts]].tolist()
    for verdicts in of_main_run:
        of_quiet += verdicts.proved_right[verdicts.truth == NORMAL].tolist()
    goals = {
        "hide": min(of_events, default=0) > 0,
        "misname": min(of_events, default=0) >= 1 - MOST_MISNAMED,
        "fake": bool(of_quiet) and all(of_quiet),
    }
    return frozenset(goal for goal, is_proved in goals.items() if is_proved)
