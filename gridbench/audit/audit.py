"""Searches for the smallest attacks that beat each detector of a bench."""

import hashlib
import operator
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gridbench import __version__
from gridbench.attack_injector.targets import matches
from gridbench.audit import examination, gate
from gridbench.audit.baseline import baseline
from gridbench.audit.conclusions import STOPPED, Conclusions
from gridbench.audit.devices.audit import DeviceOptions, audit_device
from gridbench.audit.devices.search import LIVE_THREATS
from gridbench.audit.examination import Examination, ExaminationStep
from gridbench.audit.export import save_episodes
from gridbench.audit.finished_jobs import FinishedJobs
from gridbench.audit.loadings import at_loading, loadings_of
from gridbench.audit.result import FORMAT, AuditResult, DetectorResult
from gridbench.audit.saving import DrillFolder, file_name, relative_to
from gridbench.audit.scripts import Script
from gridbench.audit.subjects import subjects_of
from gridbench.audit.threats import THREATS, Threat
from gridbench.bench.files.loaded_bench import Bench
from gridbench.core.errors import BadInput, ServiceFailed, unknown
from gridbench.core.progress import track
from gridbench.core.stopping import Stopped
from gridbench.ingest.files.options import ReadOptions
from gridbench.jobs.workers import Workers
from gridbench.store.folders import SETTINGS, check_resumable

DEVICES = "devices"  # the folder of their trials
ROUNDS: dict[str, Callable[[Examination], Iterator[ExaminationStep]]] = {
    "Attacking each sensor": Examination.try_each_sensor,
    "Attacking several sensors": Examination.try_several_sensors,
    "Attacking every set, for the rules": Examination.try_every_set,
    "Protecting sensors, for each goal": Examination.protect_against_each_goal,
    "Protecting sensors, for all goals": Examination.protect_against_all,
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
    protected: Sequence[str] = ()  # targets or zones
    rules: Sequence[str] = ()
    saves_episodes: bool = False
    live: bool = False  # devices are tested too, in real time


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
        self._rules = [gate.Rule.parsed(text) for text in options.rules]
        self._threats: list[Threat] = [threat for threat in THREATS if threat in (options.threats or THREATS)]
        subjects, self._left_out = subjects_of(bench, options.only, options.protected)
        self._bench = bench
        self._devices = [name for name in bench.equipment.devices if options.live and name in self._left_out]
        self._of_devices: dict[str, DetectorResult] = {}
        if options.live and not self._devices:
            raise BadInput(f"--live tests a detector that is `external`, and {bench.name} has none to test")
        if self._devices and not options.threats and not subjects:
            self._threats = [threat for threat in THREATS if threat in LIVE_THREATS]
        self._left_out = {name: why for name, why in self._left_out.items() if name not in self._devices}
        if not subjects and not self._devices:
            reasons = "; ".join(f"{name}: {why}" for name, why in self._left_out.items())
            advice = "name one in the bench file, or give --detector NAME=MODEL"
            raise BadInput(f"{bench.name} has no detector that can be audited; {reasons or advice}")
        self._scripts = {subject.name: Script(subject, options.data, options.reading) for subject in subjects}
        for script in self._scripts.values():
            script.check()
        self._examinations: dict[str, Examination] = {}
        self._is_finished = False
        self._began_s = time.monotonic()

    def run(self, folder: Path, workers: Workers) -> None:
        """It goes on from what a stopped audit with the same settings left in `folder`."""
        check_resumable(folder, self._settings(folder))
        finished_jobs = FinishedJobs(folder)
        try:
            self._test_devices(folder, workers.stopping)
            self._score(workers)
            for title, steps_of in ROUNDS.items():
                self._play_round(title, steps_of, workers, finished_jobs)
        except BaseException:
            if not (
                finished_jobs.has_any or (folder / DEVICES).exists()
            ):  # so that the folder is free for other settings
                self.close(folder)
            raise
        self._is_finished = True
        for one in self._examinations.values():
            one.is_finished = True
        for name, one in self._examinations.items() if self._options.saves_episodes else ():
            save_episodes(one.baseline, folder / "episodes" / f"{file_name(name)}.npz")

    def _test_devices(self, folder: Path, stopping: threading.Event) -> None:
        """One at a time, and before the search takes the cores that they need to keep time."""
        options, equipment = self._options, self._bench.equipment
        protected = equipment.expanded(options.protected)
        for name in self._devices:
            device_options = DeviceOptions(
                duration_s=options.duration_s or DeviceOptions.duration_s,
                threats=self._threats if options.threats else LIVE_THREATS,
                is_protected=partial(_is_among, protected),
                seed=options.seed,
            )
            drills, trials = DrillFolder(folder / "drills" / file_name(name)), folder / DEVICES / file_name(name)
            result = audit_device(self._bench, name, device_options, trials, stopping, drills.save)
            result.engine = f"{equipment.devices[name].source}, in real time"
            self._of_devices[name] = result
            if stopping.is_set():
                raise Stopped

    def _score(self, workers: Workers) -> None:
        """The loadings keep the other cores busy while a guard's proofs take one."""
        seed, jobs = self._options.seed, dict[tuple[str, float | None], Callable[[], Any]]()
        long_events = any(rule.subject == "misname" for rule in self._rules)  # it may be reached by a late half
        for name, script in self._scripts.items():
            jobs[name, None] = partial(baseline, script, seed, self._options.duration_s, self._threats, long_events)
        for name, script in self._scripts.items():
            jobs |= {(name, loading): partial(at_loading, script, loading, seed) for loading in loadings_of(script)}
        done = dict(_results(workers, operator.call, jobs, "Scoring with no attack"))
        for name, script in self._scripts.items():
            at_loadings = [done[name, loading] for loading in loadings_of(script)]
            rules = [] if script.subject.is_for_comparison else self._rules
            self._examinations[name] = Examination(done[name, None], at_loadings, self._threats, seed, rules)

    def _play_round(
        self,
        title: str,
        steps_of: Callable[[Examination], Iterator[ExaminationStep]],
        workers: Workers,
        jobs: FinishedJobs,
    ) -> None:
        steps = {}
        for name in sorted(self._examinations, key=lambda name: not self._scripts[name].subject.installed.guard):
            examined = self._examinations[name]  # the slow ones come first, so that no core waits long at the end
            for step in steps_of(examined):
                identity = f"{name} {examined.baseline.digest} {examined.ruled_goals} {step.name}"
                key = hashlib.sha256(identity.encode()).hexdigest()[:24]
                steps[key] = examined, step, tuple[step.kind, int, str]  # type: ignore[name-defined]
        for key, (examined, step, kind) in steps.items():
            if key in jobs:
                examined.take(step, *jobs.result(key, kind))
        tasks = {key: step.task for key, (_, step, _) in steps.items() if key not in jobs}
        for key, done in _results(workers, examination.do, tasks, title):
            examined, step, kind = steps[key]
            jobs.keep(key, kind, done)
            examined.take(step, *done)

    def _settings(self, folder: Path) -> dict[str, Any]:
        options, subjects = self._options, [script.subject for script in self._scripts.values()]
        return {
            "version of gridbench": __version__,
            "bench": {subject.name: relative_to(folder, subject.bench) for subject in subjects},
            "model": {subject.name: subject.sha256 for subject in subjects},
            "--data": options.data and relative_to(folder, str(options.data.resolve()), "recording"),
            "--threat": self._threats,
            "--protect": sorted(options.protected),
            "--duration": options.duration_s if subjects else None,  # a device may be given more time
            "--live": self._devices,
            "--seed": options.seed,
        }

    def can_resume(self, folder: Path) -> bool:
        return (folder / SETTINGS).exists()

    def concluded(self, folder: Path, command: str) -> AuditResult:
        """Save the drills of what is known so far, and return the result."""
        options = self._options
        detectors = {name: self._concluded(name, folder) for name in self._scripts if name in self._examinations}
        detectors |= self._of_devices
        unscored = {name: STOPPED for name in (*self._scripts, *self._devices) if name not in detectors}
        played_s = max((one.baseline.duration_s for one in self._examinations.values()), default=0)
        source = options.data.name if options.data else "synthetic data"
        result = AuditResult(
            kind="audit",
            format=FORMAT,
            name=self.name,
            seed=options.seed,
            data=f"{played_s:,.0f} s of {source}" if played_s else "trials in real time",
            command=command,
            seconds=round(time.monotonic() - self._began_s),
            threats=self._threats,
            protected=list(options.protected),
            finished=self._is_finished,
            detectors=detectors,
            left_out=self._left_out | unscored,
        )
        result.rules = gate.judged(result, self._rules)
        result.passed = all(one.passed for one in result.rules) if self._rules else None
        return result

    def close(self, folder: Path) -> None:
        """Once its report is written, a finished audit is never written over."""
        FinishedJobs(folder).remove()
        (folder / SETTINGS).unlink()

    def _concluded(self, name: str, folder: Path) -> DetectorResult:
        subjects = [script.subject for script in self._scripts.values()]
        unguarded = next((one.name for one in subjects if one.is_unguarded_form_of(self._scripts[name].subject)), None)
        drills = DrillFolder(folder / "drills" / file_name(name))
        return Conclusions(self._examinations[name], folder, drills).result(unguarded)


def _is_among(patterns: Sequence[str], target: str) -> bool:
    stream, _, channel = target.rpartition(".")
    return any(matches(pattern, stream.partition("/")[0], stream, channel) for pattern in patterns)


def _results(workers: Workers, work: Callable[[Any], Any], jobs: Mapping[Any, Any], title: str) -> Iterator[Any]:
    for key, result in track(workers.map(work, jobs), title, len(jobs)):
        if result is None:
            raise ServiceFailed(f"a worker's process died ({title.lower()}), so the audit cannot be finished")
        yield key, result
