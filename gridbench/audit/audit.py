"""Searches for the smallest attacks that beat each detector of a bench."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gridbench.audit import examination
from gridbench.audit.conclusions import Conclusions, file_name
from gridbench.audit.examination import Examination, Step
from gridbench.audit.result import FORMAT, AuditResult
from gridbench.audit.scripts import Script
from gridbench.audit.subjects import subjects_of
from gridbench.audit.threats import THREATS, Threat
from gridbench.bench.files.bench_file import Bench
from gridbench.core.errors import BadInput, ServiceFailed, unknown
from gridbench.core.progress import track
from gridbench.ingest.files.options import ReadOptions
from gridbench.jobs.workers import Workers

ROUNDS: dict[str, Callable[[Examination], Iterator[Step]]] = {
    "Attacking each sensor": Examination.try_each_sensor,
    "Attacking several sensors": Examination.try_several_sensors,
    "Confirming on fresh seeds": Examination.confirm,
    "Drawing the curves": Examination.draw_curves,
}


@dataclass(frozen=True)
class AuditOptions:
    data: Path | None = None
    reading: ReadOptions | None = None
    threats: Sequence[str] = ()  # all of them by default
    only: Sequence[str] = ()  # detectors; likewise
    duration_s: float | None = None
    seed: int = 1


class Audit:
    def __init__(self, bench: Bench, options: AuditOptions) -> None:
        """Raises BadInput for what cannot be audited."""
        self.name, self._options = bench.name, options
        for name in options.threats:
            if name not in THREATS:
                raise BadInput(f"--threat: {unknown('threat', name, THREATS)}")
        for name in options.only:
            if name not in bench.equipment.detectors:
                raise BadInput(f"--only: {unknown('detector', name, bench.equipment.detectors)}")
        self._threats: list[Threat] = [threat for threat in THREATS if threat in (options.threats or THREATS)]
        subjects, self._left_out = subjects_of(bench, options.only)
        if not subjects:
            reasons = "; ".join(f"{name}: {why}" for name, why in self._left_out.items())
            advice = "name one in the bench file, or give --detector NAME=MODEL"
            raise BadInput(f"{bench.name} has no detector that can be audited; {reasons or advice}")
        self._scripts = {subject.name: Script(subject, options.data, options.reading) for subject in subjects}
        for script in self._scripts.values():
            script.check()
        self._examinations: dict[str, Examination] = {}

    def run(self, folder: Path, workers: Workers, command: str) -> AuditResult:
        began_s, options = time.monotonic(), self._options
        score = partial(examination.baseline, seed=options.seed, duration_s=options.duration_s)
        baselines = dict(_results(workers, score, self._scripts, "Scoring with no attack"))
        examinations = {name: Examination(baselines[name], self._threats, options.seed) for name in self._scripts}
        self._examinations = examinations
        for title, steps_of in ROUNDS.items():
            steps = [(one, *step) for one in examinations.values() for step in steps_of(one)]
            tasks = {number: task for number, (_, task, _) in enumerate(steps)}
            for number, done in _results(workers, examination.do, tasks, title):
                examined, _, take = steps[number]
                take(done.result)
                examined.trials += done.trials
                examined.failures |= done.failures
        detectors = {
            name: Conclusions(one, folder / "drills" / file_name(name)).result(self._unguarded(name))
            for name, one in examinations.items()
        }
        played_s = max(baseline.duration_s for baseline in baselines.values())
        return AuditResult(
            kind="audit",
            format=FORMAT,
            name=self.name,
            seed=options.seed,
            data=f"{played_s:,.0f} s of {options.data.name if options.data else 'synthetic data'}",
            command=command,
            seconds=round(time.monotonic() - began_s),
            threats=self._threats,
            detectors=detectors,
            left_out=self._left_out,
        )

    def save_unfinished(self, folder: Path) -> str:
        """Save the drills of what has been confirmed so far, and say so. Nothing can be said to be unbroken yet."""
        saved = sum(
            Conclusions(one, folder / "drills" / file_name(name)).save_drills()
            for name, one in self._examinations.items()
        )
        if not saved:
            return "No attack had been confirmed yet."
        return f"The drills of the {saved} attacks that it had confirmed are in {folder / 'drills'}."

    def _unguarded(self, name: str) -> str | None:
        subjects = [script.subject for script in self._scripts.values()]
        return next((one.name for one in subjects if one.is_unguarded_form_of(self._scripts[name].subject)), None)


def _results(workers: Workers, work: Callable[[Any], Any], jobs: Mapping[Any, Any], title: str) -> Iterator[Any]:
    for key, result in track(workers.map(work, jobs), title, len(jobs)):
        if result is None:
            raise ServiceFailed(f"a worker's process died ({title.lower()}), so the audit cannot be finished")
        yield key, result
