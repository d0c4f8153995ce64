"""Plays each trial as a live drill of its own, so that the plant and a launched device start afresh."""

import hashlib
import json
import os
import shutil
import threading
import time
from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np

from gridbench.audit.devices.safe_bench import plant_alone
from gridbench.audit.devices.trials import OutOfTime, Response, Trial, TrialOutcome, TrueReading, Written
from gridbench.bench.api import play_drill
from gridbench.bench.files.expectations import Measure
from gridbench.bench.running.run import Observer, Run
from gridbench.core.arrays import Floats
from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS, SECOND_NS, to_ns
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.progress import quietly
from gridbench.core.scratch import scratch_folder
from gridbench.core.settings import Document
from gridbench.core.streams import Channel
from gridbench.detecting.verdicts import Verdicts
from gridbench.scoring.summary import Scores, Summary

FAILED_RUN = "failed-trial"  # the folder that keeps the run of the last trial that failed
MAD_TO_DEVIATION = 1.4826


def drill_of(trial: Trial, bench: Written) -> Written:
    """Write a trial as a drill, with a phase for each try."""
    phases = [{"name": f"try {number}", "at": one.at_s, "for": one.for_s} for number, one in enumerate(trial.tries, 1)]
    drill = {"bench": bench, "seed": trial.seed, "duration": trial.duration_s}
    return drill | {"timeline": trial.timeline, "phases": phases}


class _Ending(threading.Event):
    """Ends one trial: when it has shown enough, when the audit is stopped, or at the deadline."""

    def __init__(self, stopping: threading.Event, until_s: float) -> None:
        super().__init__()
        self._stopping, self._until_s = stopping, until_s

    @property
    def is_cut_short(self) -> bool:
        return self._stopping.is_set() or time.monotonic() > self._until_s

    def is_set(self) -> bool:
        return super().is_set() or self.is_cut_short


class _TripWatch(Observer):
    """Times the first trip, and keeps the true readings before it. The run's own scores say what that trip was."""

    def __init__(self, trial: Trial, source: str, ending: _Ending) -> None:
        self._trial, self._source, self._ending = trial, source, ending
        self._first_try_ns = NEVER_NS
        self._blocks: list[Block] = []
        self.trip_s: float | None = None
        self.alarmed_early = self.has_ended_it = False

    def watching(self, run: Run) -> AbstractContextManager[object]:
        self._first_try_ns = run.origin_ns + to_ns(self._trial.tries[0].at_s)
        return nullcontext()

    def follow(self, rows: Block | Verdicts) -> None:
        if self.trip_s is not None:
            return
        if isinstance(rows, Block):
            if rows.group.source == self._source:
                self._blocks.append(rows)
            return
        alarms, is_tried = rows.available & (rows.seen != NORMAL), rows.time_ns >= self._first_try_ns
        self.alarmed_early |= bool((alarms & ~is_tried).any())
        if (alarms & is_tried).any():
            self.trip_s = round(int(rows.given_ns[alarms & is_tried][0] - self._first_try_ns) / SECOND_NS, 3)
        has_tripped = self.trip_s is not None and self._trial.ends_at_a_trip
        if has_tripped or (self.alarmed_early and is_tried.any()):
            self.has_ended_it = True
            self._ending.set()

    def labels(self) -> list[str]:
        labels = dict.fromkeys(label for block in self._blocks for label in block.truth.tolist())
        return [label for label in labels if label not in (NORMAL, ABSENT)]

    def readings(self) -> dict[str, TrueReading]:
        has_one_stream = len({name for block in self._blocks for name in block.stream_names()}) == 1
        samples: defaultdict[tuple[str, tuple[Channel, ...]], list[Floats]] = defaultdict(list)
        for block in self._blocks:
            for stream, values in zip(block.stream_names(), block.clean, strict=True):
                samples[self._source if has_one_stream else stream, block.group.channels].append(values)
        return {
            f"{owner}.{channel.name}": _reading(channel, values[~np.isnan(values)])
            for (owner, channels), rows in samples.items()
            for channel, values in zip(channels, np.array(rows).T, strict=True)
            if not np.isnan(values).all()
        }


def _reading(channel: Channel, values: Floats) -> TrueReading:
    bends = np.abs(np.diff(values, 2))  # a slow swing leaves next to nothing in second differences
    noise = MAD_TO_DEVIATION * np.median(bends) / np.sqrt(6) if len(bends) else 0.0
    noise = max(noise, channel.step / np.sqrt(12))
    return TrueReading(unit=channel.unit, median=float(np.median(values)), last=float(values[-1]), noise=float(noise))


def _response(scores: Scores) -> Response:
    """Data with no labels is taken as normal."""
    if scores.detected:
        return "due"
    if scores.alarms:
        return "unwanted"
    return "missed" if scores.missed_events else "quiet"


class LiveRig:
    def __init__(self, bench: Written, name: str, folder: Path, stopping: threading.Event) -> None:
        self._bench, self._name, self._folder, self._stopping = bench, name, folder, stopping
        entry = bench["detectors"][name]
        self._source = entry["source"]
        self.is_launched = "launch" in entry
        digest = hashlib.sha256(json.dumps(bench, sort_keys=True).encode())
        for argument in entry.get("launch", ()):
            path = Path(entry["launch_in"], str(argument))
            if os.path.isfile(path) and os.access(path, os.R_OK):  # noqa: PTH113 (an argument may be too long for a path)
                digest.update(path.read_bytes())
        self.fingerprint = digest.hexdigest()

    def now_s(self) -> float:
        return time.monotonic()

    def rest(self, for_s: float) -> None:
        self._stopping.wait(for_s)

    def play(self, trial: Trial, until_s: float) -> TrialOutcome:
        ending = _Ending(self._stopping, until_s)
        if ending.is_cut_short:
            raise OutOfTime
        with scratch_folder() as scratch, quietly():
            play = self._forecast if trial.forecast_of else self._live
            return play(trial, scratch / "run", ending)

    def _forecast(self, trial: Trial, out: Path, ending: _Ending) -> TrialOutcome:
        drill = Document(drill_of(trial, plant_alone(self._bench, self._source)), "forecast")
        measures = [Measure(channel=channel, metric="lowest", phase="try 1") for channel in trial.forecast_of]
        summary = play_drill(drill, out=out, report=False, measures=measures, stopping=ending)
        if summary.interrupted:
            raise OutOfTime
        ranges = {
            one.channel: (one.lowest, one.highest)
            for one in summary.extremes
            if one.lowest is not None and one.highest is not None
        }
        return TrialOutcome(ranges=ranges)

    def _live(self, trial: Trial, out: Path, ending: _Ending) -> TrialOutcome:
        watch = _TripWatch(trial, self._source, ending)
        drill = Document(drill_of(trial, self._bench), "trial")
        summary = play_drill(drill, live=True, one_pass=True, out=out, report=False, observers=[watch], stopping=ending)
        if summary.interrupted and not watch.has_ended_it:
            raise OutOfTime
        tried = [phase.detectors[self._name] for phase in summary.phases]
        attacked = {target for step in trial.timeline for target in step.get("target", ())}
        readings = watch.readings()
        if attacked:  # only the reading at which it picks up is wanted then
            readings = {target: readings[target] for target in attacked & readings.keys() if watch.trip_s is not None}
        return TrialOutcome(
            responses=[_response(scores) for scores in tried if scores.windows],
            trip_s=watch.trip_s,
            readings=readings,
            labels=watch.labels(),
            scores=summary.detectors[self._name],
            alarmed_early=watch.alarmed_early,
            failure=self._failure(summary, out),
        )

    def _failure(self, summary: Summary, out: Path) -> str:
        """Say why a trial shows nothing, if that is so, and keep its run."""
        problems = [problem.text for problem in summary.problems or () if problem.kind != "interrupted"]
        if summary.phases[0].detectors[self._name].availability != 1:
            problems.append(f"{self._name} gave no verdict on some samples")
        if not problems:
            return ""
        kept = self._folder / FAILED_RUN
        shutil.rmtree(kept, ignore_errors=True)
        shutil.move(out, kept)
        return f"{problems[0].rstrip('.')} (that run is kept in {kept})"
