"""What a live run prints where there is no terminal, as in a service's log: a line for each change.

A run that has an end also shows its progress.
"""

import math
import re

from gridbench.bench.running.health import Status
from gridbench.reports.words import number, percent
from gridbench.scoring.summary import RollingScores

PROGRESS_EVERY_S = 2.0


class News:
    def __init__(self, shows_progress: bool = False) -> None:
        self._progress_due_s = 0.0 if shows_progress else math.inf
        self._logged: set[tuple[float, str]] = set()
        self._troubles: dict[str, str] = {}  # by their words, since the counts in them keep changing
        self._silences: dict[str, str] = {}  # by source

    def lines(self, status: Status) -> list[str]:
        logged = [(entry.at_s, entry.text) for entry in status.log]
        news = [entry for entry in logged if entry not in self._logged]
        self._logged = set(logged)
        texts = *self._of_silences(status), *self._of_troubles(status), *self._of_progress(status)
        news += [(status.elapsed_s, text) for text in texts]
        return [f"{at_s:6.1f} s  {text}" for at_s, text in news]

    def _of_progress(self, status: Status) -> list[str]:
        parts = [_in_a_line(name, one) for name, one in status.detectors.items() if one.availability is not None]
        if not status.detectors and status.elapsed_s >= 1:
            parts = [f"{name}: {number(source.received)} frames" for name, source in status.sources.items()]
        if not parts or status.elapsed_s < self._progress_due_s:
            return []
        self._progress_due_s = status.elapsed_s + PROGRESS_EVERY_S
        return [" | ".join(parts)]

    def _of_silences(self, status: Status) -> list[str]:
        silent = {name: source for name, source in status.sources.items() if source.silent}
        silences = {
            name: f"{one.silent} silent: {', '.join(one.silent_streams) or name}" for name, one in silent.items()
        }
        news = [f"{name}: {text}" for name, text in silences.items() if self._silences.get(name) != text]
        news += [f"{name}: no stream is silent any more" for name in self._silences if name not in silences]
        self._silences = silences
        return news

    def _of_troubles(self, status: Status) -> list[str]:
        texts = list(status.troubles)
        if status.influxdb and status.influxdb.error:
            texts.append(status.influxdb.error)
        troubles = {re.sub(r"[\d,.]+", "", text): text for text in texts}
        news = [text for words, text in troubles.items() if words not in self._troubles]
        news += [f"Over: {text}" for words, text in self._troubles.items() if words not in troubles]
        self._troubles = troubles
        return news


def _in_a_line(name: str, scores: RollingScores) -> str:
    sop = "-" if scores.sop is None else f"{scores.sop:.2f}"
    first = f"SOP {sop}" if scores.detects == "events" else f"caught {percent(scores.caught)}"
    available = "" if scores.availability == 1 else f", available {percent(scores.availability)}"
    return f"{name}: {scores.seen or 'no verdict'}, {first}, wrong {percent(scores.misclassification)}{available}"
