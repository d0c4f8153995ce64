"""Holds the runs of one drill against other runs of it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gridbench.comparing.changes import Change, certain, chance_of_means, chance_of_rates, chance_of_shares
from gridbench.comparing.evidence import SMALL_DELAY_S, SMALL_SHARE, Means, Proportions, Rates, Sampling
from gridbench.core.arrays import Flags, Floats
from gridbench.core.clock import to_ns
from gridbench.core.labels import NORMAL
from gridbench.detecting.verdicts import Verdicts
from gridbench.reports.words import number, percent
from gridbench.scoring.summary import Scores, Summary
from gridbench.store.fingerprints import fingerprint
from gridbench.store.reader import StoredRun
from gridbench.store.stretch import BenchStretch

STRETCHES = 20  # of one run. Neighbouring verdicts go together, so each stretch counts as one observation.
LEAST_SEEDS = 3  # with fewer, the runs are taken in stretches
LEAST_SHARE, LEAST_DELAY_S = 0.005, 0.05  # of a change that matters

Seeds = tuple[int, int] | None  # of A and B, or None where the runs are taken in stretches


class Share(NamedTuple):
    """A share of the verdicts, where more is worse."""

    figure: str
    among: Callable[[Verdicts], Flags]
    counted: Callable[[Verdicts], Flags]


SHARES = (
    Share("wrong verdicts", lambda v: v.labelled, lambda v: v.wrong),
    Share("wrong verdicts on the clean twin", lambda v: v.labelled_clean, lambda v: v.wrong_clean),
    Share(
        "alarms outside events, grace included", lambda v: v.truth == NORMAL, lambda v: v.available & (v.seen != NORMAL)
    ),
    # A detector of attacks should change its verdict, and its truth differs between the twins.
    Share("verdicts that an attack changed", lambda v: v.touched & (v.truth == v.clean_truth), lambda v: v.changed),
    Share("absent verdicts", lambda v: v.ticks > 0, lambda v: ~v.available),
    Share("verdicts not proved right", lambda v: v.labelled & v.guarded, lambda v: ~v.proved_right),
)


class ComparedRun:
    def __init__(self, folder: Path) -> None:
        run = StoredRun(folder)
        self.stored: StoredRun | BenchStretch = run
        self.summary = Summary.of_run(run)

    @cached_property
    def script(self) -> str:
        """Alike for two runs whose drills and sources are."""
        manifest = self.stored.manifest
        drill = {key: manifest.drill.get(key) for key in ("timeline", "holds", "plants", "recording", "start")}
        played = manifest.replayed.path if manifest.replayed else None
        return fingerprint(
            [drill, manifest.bench["sources"], manifest.bench.get("plants"), played, manifest.duration_s]
        )

    def has_the_data_of(self, other: "ComparedRun") -> bool:
        is_repeatable = "live" not in (self.summary.mode, other.summary.mode)
        return is_repeatable and (self.script, self.summary.seed) == (other.script, other.summary.seed)

    @cached_property
    def counts(self) -> dict[str, Floats]:
        """For each detector: shares by stretches, for the counted verdicts and then for those that they are among."""
        counts: defaultdict[str, Floats] = defaultdict(lambda: np.zeros((2, len(SHARES), STRETCHES)))
        origin_ns, duration_ns = self.stored.manifest.origin_ns, max(to_ns(self.summary.duration_s), 1)
        for record in self.stored.records(kind="verdicts"):
            verdicts = record.content
            stretch = np.clip((verdicts.time_ns - origin_ns) / duration_ns * STRETCHES, 0, STRETCHES - 1).astype(int)
            for place, share in enumerate(SHARES):
                among = share.among(verdicts) * verdicts.ticks
                counts[verdicts.detector][0, place] += np.bincount(stretch, among * share.counted(verdicts), STRETCHES)
                counts[verdicts.detector][1, place] += np.bincount(stretch, among, STRETCHES)
        return counts

    def delays_s(self, detector: str) -> list[float]:
        notes = self.stored.notes(kinds=("event",))
        return [note.delay_s for note in notes if note.detector == detector and note.delay_s is not None]


def changes(prefix: str, before: Sequence[ComparedRun], after: Sequence[ComparedRun]) -> Iterator[Change]:
    paired = len(before) == len(after) and all(map(ComparedRun.has_the_data_of, before, after))
    yield from _of_verdicts(prefix.rstrip(": ") or "the drill", before, after, paired)
    names = [list(runs[0].summary.detectors) for runs in (before, after)]
    pairs = [(name, name) for name in names[0] if name in names[1]]
    if not pairs and len(names[0]) == len(names[1]) == 1:
        pairs = [(names[0][0], names[1][0])]
    for name in sorted(set(names[0]) - {old for old, _ in pairs}):
        yield certain(prefix + name, "its verdicts", "there", "missing", is_worse=True)
    seeds = (len(before), len(after)) if max(len(before), len(after)) >= LEAST_SEEDS else None
    for old, new in pairs:
        yield from _of_shares(prefix + new, _counts(before, old), _counts(after, new), paired, seeds)
        scores = [run.summary.detectors[old] for run in before], [run.summary.detectors[new] for run in after]
        yield from _of_episodes(prefix + new, *scores, seeds)
        delays_s = [
            np.concatenate([run.delays_s(name) for run in runs]) for runs, name in ((before, old), (after, new))
        ]
        yield from _of_delays(prefix + new, delays_s[0], delays_s[1], seeds)


def _of_verdicts(
    subject: str, before: Sequence[ComparedRun], after: Sequence[ComparedRun], paired: bool
) -> Iterator[Change]:
    """On the same data, an expectation that no longer holds is no matter of chance."""
    held = [_held(runs) for runs in (before, after)]
    for text in (text for text in held[0] if text in held[1]):
        counts = (held[0][text], len(before)), (held[1][text], len(after))
        shares = [count / total for count, total in counts]
        is_settled = paired and {0.0, 1.0} == set(shares)
        chance = 0.0 if is_settled else chance_of_shares(*counts)
        words = [f"held {count} of {total}" for count, total in counts]
        evidence = Sampling(Proportions(*counts), (len(before), len(after)))
        has_moved = shares[0] != shares[1]
        yield Change(
            subject, text, words[0], words[1], shares[1] < shares[0], chance if has_moved else None, evidence=evidence
        )
    kinds = [{problem.kind for run in runs for problem in run.summary.problems or ()} for runs in (before, after)]
    for kind in sorted(kinds[1] - kinds[0]):
        text = next(one.text for run in after for one in run.summary.problems or () if one.kind == kind)
        yield certain(subject, "problems", "none of this kind", text, is_worse=True)


def _held(runs: Sequence[ComparedRun]) -> dict[str, int]:
    held: defaultdict[str, int] = defaultdict(int)
    for run in runs:
        for text, passed in {one.text: one.passed for one in run.summary.expectations}.items():
            held[text] += passed
    return held


def _counts(runs: Sequence[ComparedRun], detector: str) -> Floats:
    """With enough seeds, each whole run is one observation."""
    counts = np.stack([run.counts[detector] for run in runs], axis=-1)
    return counts.sum(axis=2) if len(runs) >= LEAST_SEEDS else counts.sum(axis=3)


def _of_shares(subject: str, before: Floats, after: Floats, paired: bool, seeds: Seeds) -> Iterator[Change]:
    for place, share in enumerate(SHARES):
        (old_counts, old_totals), (new_counts, new_totals) = before[:, place], after[:, place]
        if not (old_totals.any() and new_totals.any()):
            continue
        old, new = old_counts.sum() / old_totals.sum(), new_counts.sum() / new_totals.sum()
        samples = [counts[totals > 0] / totals[totals > 0] for counts, totals in (before[:, place], after[:, place])]
        is_paired = paired and np.array_equal(old_totals > 0, new_totals > 0)
        chance = chance_of_means(samples[0], samples[1], is_paired) if abs(new - old) >= LEAST_SHARE else None
        evidence = Sampling(Means(samples[0], samples[1], is_paired, SMALL_SHARE, are_stretches=not seeds), seeds)
        yield Change(subject, share.figure, percent(old), percent(new), new > old, chance, evidence=evidence)


def _of_episodes(subject: str, before: Sequence[Scores], after: Sequence[Scores], seeds: Seeds) -> Iterator[Change]:
    def total(runs: Sequence[Scores], metric: str) -> int:
        return sum(int(scores.metric(metric) or 0) for scores in runs)

    events = total(before, "events"), total(after, "events")
    for figure, metric in (
        (("events detected", "detected"), ("events classified correctly", "identified")) if all(events) else ()
    ):
        old, new = (total(before, metric), events[0]), (total(after, metric), events[1])
        gain = new[0] / new[1] - old[0] / old[1]
        chance = chance_of_shares(old, new) if gain else None
        words = f"{old[0]} of {old[1]}", f"{new[0]} of {new[1]}"
        yield Change(subject, figure, *words, gain < 0, chance, evidence=Sampling(Proportions(old, new), seeds))
    if all(scores.false_alarms is not None for scores in (*before, *after)):
        old, new = ((total(runs, "false_alarms"), total(runs, "windows")) for runs in (before, after))
        gain = new[0] / new[1] - old[0] / old[1]
        yield Change(
            subject,
            "false alarms",
            number(old[0]),
            number(new[0]),
            gain > 0,
            chance_of_rates(old, new) if gain else None,
            evidence=Sampling(Rates(old, new), seeds),
        )


def _of_delays(subject: str, before_s: Floats, after_s: Floats, seeds: Seeds) -> Iterator[Change]:
    if len(before_s) and len(after_s):
        old_s, new_s = float(before_s.mean()), float(after_s.mean())
        chance = chance_of_means(before_s, after_s, False) if abs(new_s - old_s) >= LEAST_DELAY_S else None
        words = number(old_s, " s"), number(new_s, " s")
        evidence = Sampling(Means(before_s, after_s, False, SMALL_DELAY_S), seeds)
        yield Change(subject, "mean delay", *words, new_s > old_s, chance, evidence=evidence)
