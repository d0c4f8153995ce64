"""Plays a detector with no attack, and makes of that run all that the search starts from."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridbench.audit.audit_data import AuditData
from gridbench.audit.cases import CleanOutcome, clean_outcome
from gridbench.audit.channels import channels_of
from gridbench.audit.episodes import Cutter, Episode, Lengths, spread
from gridbench.audit.exposure import exposures, has_slow_guard
from gridbench.audit.goals import MOST_MISNAMED
from gridbench.audit.incidents import offered_events
from gridbench.audit.result import LabelResult
from gridbench.audit.scripts import Script, ScriptedEvent
from gridbench.bench.api import play_drill
from gridbench.core.arrays import Ints, Labels
from gridbench.core.blocks import OUT_OF_ORDER, Block
from gridbench.core.errors import BadInput
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.progress import quietly
from gridbench.core.scratch import scratch_folder
from gridbench.detecting.verdicts import Verdicts
from gridbench.models.detectors.detector import StatefulDetector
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

    def rows(self, stream: int) -> Ints:
        """The sample on which each verdict fell."""
        time_ns = self.cutters[stream].block.time_ns
        return np.minimum(np.searchsorted(time_ns, self.verdicts[stream].time_ns), len(time_ns) - 1)

    def episodes(self, until_s: float | None = None) -> list[Episode]:
        return [episode for cutter in self.cutters for episode in cutter.episodes(until_s)]


def baseline(script: Script, seed: int, duration_s: float | None) -> Baseline:
    installed, programme = script.subject.installed, script.programme(seed, duration_s)
    run = _played(script, seed, programme.duration_s, programme.events)
    first = run.cutters[0]
    episodes = run.episodes(programme.searched_s)
    extras = list(_played_alone(script, seed, first.lengths, _untested(script, run, episodes)))
    episodes += [one for extra in extras for one in extra.episodes() if one.situation.kind == "event"]
    moments, sampled_share = _moments(run)
    whole, is_together = first.block.group, len(first.shown) > 1
    read = tuple(whole.channels[column] for column in installed.detector.card.columns_in(whole))
    group = replace(whole, channels=read, streams=[_name_of(block) for block in first.shown])
    channels = [one for at, block in enumerate(first.shown) for one in channels_of(installed, block, at, is_together)]
    audit_data = AuditData(script, group, first.lengths, tuple(channels), (*episodes, *moments))
    audit_data = audit_data.without({one.target for one in channels if one.column in script.subject.protected_columns})
    outcome = clean_outcome(audit_data)
    if isinstance(installed.detector, GuardedDetector):
        searched = (one for cases in outcome.cases.values() for some in cases.values() for one in some)
        audit_data = replace(audit_data, exposures=exposures(installed.detector, {*searched, *moments}, first.lengths))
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
    )


def _played(script: Script, seed: int, duration_s: float | None, events: Sequence[ScriptedEvent]) -> _CleanRun:
    name, installed = script.subject.name, script.subject.installed
    drill = script.drill(seed, duration_s, timeline=[event.step for event in events])
    with scratch_folder() as scratch, quietly():
        summary = play_drill(drill, out=Path(scratch, "run"), report=False)
        script.subject.check_server(summary)
        scores = summary.detectors[name]
        if scores.skipped or not scores.availability:
            problems = " ".join(problem.text for problem in summary.findings("problem")) or "It gave no verdict."
            raise BadInput(f"{name} cannot be audited, since it does not work with no attack. {problems}")
        run = StoredRun(Path(summary.run))
        streams = streams_of_run(run.folder, list(installed.detector.card.channels))
        verdicts = Verdicts.joined([record.content for record in run.records(kind="verdicts")])
    blocks = [one for one in streams if one.group.source == installed.source]
    blocks = [block.take(block.flag != OUT_OF_ORDER) for block in blocks if block.group is blocks[0].group]
    if not blocks:
        raise BadInput(f"{name} got no samples from {installed.source}")
    detector, lengths = installed.detector, Lengths.of(installed.detector, blocks[0].group)
    is_together = isinstance(detector, StatefulDetector)
    cutters = [
        Cutter(detector, lengths, block, blocks if is_together else [block], events, run.manifest.origin_ns)
        for block in blocks[: 1 if is_together else MOST_STREAMS]
    ]
    own = [verdicts.take(verdicts.stream_names() == _name_of(cutter.block)) for cutter in cutters]
    return _CleanRun(scores, summary.duration_s, cutters, own)


def _name_of(block: Block) -> str:
    return block.group.streams[block.stream[0]]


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


def _played_alone(script: Script, seed: int, lengths: Lengths, labels: Sequence[str]) -> Iterator[_CleanRun]:
    """A grid may not recover from these, which would spoil the events that follow."""
    if script.plant is None or not labels:
        return
    offered = offered_events(script.plant)
    period_s = script.subject.period_s
    at_s = (lengths.lead + lengths.grace + 0.9) * period_s  # just before a sample, so that even a short one is seen
    for label in [label for label in labels if label in offered][:MOST_ALONE]:
        event = offered[label].model_copy(update={"at_s": at_s})
        try:
            yield _played(
                script, seed, at_s + (event.for_s or lengths.quiet * period_s) + 2 * period_s, [script.scripted(event)]
            )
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
