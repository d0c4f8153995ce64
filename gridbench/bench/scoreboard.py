"""Every detector's scores: for the run, for each step and phase, and rolling."""

from collections.abc import Callable
from typing import Any

from gridbench.bench.scoring import Rolling, Tally, count
from gridbench.bench.stage import Watch
from gridbench.bench.timeline import Part, Timeline
from gridbench.clock import SECOND_NS
from gridbench.events import Event, Step
from gridbench.streams import Note, Verdicts


class Scoreboard:
    def __init__(self, watches: dict[str, Watch], timeline: Timeline, note: Callable[[Note], None]) -> None:
        self._rates = {name: watch.detector.card.rate_for for name, watch in watches.items()}
        self._timeline = timeline
        self._run = {name: Tally(name, rate, note) for name, rate in self._rates.items()}
        self._rolling = {name: Rolling() for name in watches}
        self._parts: dict[tuple[Part, str], Tally] = {}

    def add(self, verdicts: Verdicts) -> None:
        name = verdicts.detector
        counts = count(verdicts)
        self._run[name].add(verdicts, counts)
        self._rolling[name].add(verdicts, counts)
        for span in self._timeline.spans:
            inside = (verdicts.time_ns >= span.start_ns) & (verdicts.time_ns < span.end_ns)
            if inside.all():
                self._tally(span.part, name).add(verdicts, counts, span.start_ns)
            elif inside.any():
                self._tally(span.part, name).add(some := verdicts.take(inside), count(some), span.start_ns)

    def close(self) -> None:
        for tally in (*self._run.values(), *self._parts.values()):
            tally.episodes.close()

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
            self._parts[part, detector] = Tally(detector, self._rates[detector])
        return self._parts[part, detector]
