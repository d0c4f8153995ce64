"""Every detector's scores: for the run, for each step and phase, and rolling."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gridbench.bench.files.equipment import Watch
from gridbench.bench.pipeline.timeline import Part, Timeline
from gridbench.clock import NEVER_NS, SECOND_NS
from gridbench.scoring.episodes import HOLD_OFF_NS, Episodes
from gridbench.scoring.tallies import Rolling, Tally, count_rows
from gridbench.steps import Event, Step
from gridbench.streams import Ints, Note, Verdicts


class Scoreboard:
    """Episodes are found once, over the whole run. A step or a phase counts those that reach into it."""

    def __init__(self, watches: dict[str, Watch], timeline: Timeline, note: Callable[[Note], None]) -> None:
        self._rates = {name: watch.detector.card.rate_for for name, watch in watches.items()}
        self._timeline = timeline
        self._episodes = {}
        for name, watch in watches.items():
            # An attack that strikes on and off, or passes through zero, is still one attack.
            pause_ns = HOLD_OFF_NS if watch.detector.card.detects == "attacks" else 0
            self._episodes[name] = Episodes(name, note, timeline.grace_ns, pause_ns)
        self._run = {name: Tally(rate) for name, rate in self._rates.items()}
        self._rolling = {name: Rolling() for name in watches}
        self._parts: dict[tuple[Part, str], Tally] = {}

    def add(self, verdicts: Verdicts) -> None:
        name, group = verdicts.detector, verdicts.group
        meanings, in_normal_time = self._episodes[name].follow(verdicts)
        counts = count_rows(verdicts, in_normal_time)
        total = counts.sum(axis=1)
        if verdicts.ticks.any():
            self._rolling[name].add(verdicts, total)
        self._run[name].add_counts(group, total, verdicts.latency_ms)
        for meaning in meanings:
            self._run[name].add_meaning(meaning, in_normal_time[meaning.row])
        for part, since_ns in self._starts(verdicts.time_ns).items():
            tally = self._tally(part, name)
            inside = since_ns < NEVER_NS
            tally.add_counts(group, counts[:, inside].sum(axis=1), verdicts.latency_ms[inside])
            for meaning in meanings:
                if inside[meaning.row]:
                    tally.add_meaning(meaning, in_normal_time[meaning.row], int(since_ns[meaning.row]))

    def _starts(self, time_ns: Ints) -> dict[Part, Ints]:
        """For each part and row, the start of the earliest occurrence that holds the row, or NEVER_NS."""
        starts: dict[Part, Ints] = {}
        for span in self._timeline.spans:
            inside = (time_ns >= span.start_ns) & (time_ns < span.end_ns)
            if inside.any():
                own = np.where(inside, span.start_ns, NEVER_NS)
                starts[span.part] = np.minimum(own, starts.get(span.part, own))
        return starts

    def close(self) -> None:
        for episodes in self._episodes.values():
            episodes.close()

    def rolling(self, now_ns: int) -> dict[str, Any]:
        return {name: rolling.scores(now_ns) for name, rolling in self._rolling.items()}

    def run_scores(self) -> dict[str, Any]:
        return {name: tally.scores() for name, tally in self._run.items()}

    def part_scores(self) -> dict[str, Any]:
        scores: dict[str, Any] = {"steps": [], "phases": []}
        for part in self._timeline.parts:
            step, origin_ns = part.step, self._timeline.origin_ns
            entry = {
                "name": part.name,
                "text": step.describe(),
                "attack": part.is_attack,
                "source": step.source if isinstance(step, Event) else None,
                "at_s": None if part.first_ns is None else round((part.first_ns - origin_ns) / SECOND_NS, 3),
                "for_s": step.for_s,
                "occurred": part.occurred,
                "detectors": {name: self._tally(part, name).scores() for name in self._run},
            }
            scores["steps" if isinstance(step, Step) else "phases"].append(entry)
        return scores

    def _tally(self, part: Part, detector: str) -> Tally:
        if (part, detector) not in self._parts:
            self._parts[part, detector] = Tally(self._rates[detector])
        return self._parts[part, detector]
