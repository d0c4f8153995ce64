"""Recorded time: an earlier run or a recording, played through the pipeline."""

import heapq
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gridbench.bench.files.actions import Action
from gridbench.bench.files.drill_file import Drill
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.files.estimators import EstimatorSettings, Site
from gridbench.bench.files.installed import InstalledDetector
from gridbench.bench.files.should_alarm import ShouldAlarm
from gridbench.bench.running.plan import Inherited, Plan
from gridbench.bench.running.run import Run, RunInputs, kept_on_failure
from gridbench.core.clock import SECOND_NS, SetClock, to_ns
from gridbench.core.errors import BadInput
from gridbench.core.history import MAX_RUN
from gridbench.core.joining import Joining, joined_channels_of, sources_of
from gridbench.core.progress import track
from gridbench.core.recording import Recording
from gridbench.core.settings import check_name
from gridbench.core.streams import Group
from gridbench.evaluation.loading import load_detector
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.recordings import read_contents
from gridbench.ingest.files.times import DAY_NS
from gridbench.ingest.inbox import Inbox, Reading
from gridbench.models import files
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.estimation.settings import CASE_MODELS
from gridbench.scoring.summary import Summary
from gridbench.sim.plants.description import Plants, groups_of
from gridbench.sim.plants.registry import PLANTS
from gridbench.store.manifest import AttackedModel, Times

DATED_FROM_NS = 10**17  # earlier times only count from the recording's start
BATCH_READINGS = 20_000
LONG_RUN = 400  # samples of one stream in a block, where no call can be slow


class Playback(ABC):
    name: str
    sources: list[str]
    groups: list[Group]
    origin_ns: int
    duration_s: float

    def __init__(self) -> None:
        self.remarks: list[str] = []
        self.models: dict[str, str] = {}  # of the detectors that it was recorded with, by their names
        self.written_plants: dict[str, Any] = {}  # those of the bench whose detectors it has
        self.loop = self.is_unarmed = False
        self.times: Times = "run"
        self.clock = SetClock()
        self.inbox: Inbox | None = None

    @abstractmethod
    def _own_detectors(self) -> dict[str, InstalledDetector]: ...

    @abstractmethod
    def _feed(self, run: Run) -> Iterator[int]:
        """Send the next stretch through the pipeline, and yield the time reached."""

    def _own_actions(self) -> list[Action]:
        return []

    def _own_zones(self) -> dict[str, tuple[str, ...]]:
        return {}

    def _zoned(self, installed: InstalledDetector) -> InstalledDetector:
        return Equipment(self.groups, {}, zones=self._own_zones()).zoned(installed)

    def _joining(self, sources: Sequence[str]) -> Joining:
        """How these sources are to be joined for a detector that the data has no settings for."""
        return Joining()

    def _should_alarm(self, name: str) -> ShouldAlarm | None:
        """The rule of the recorded detector of this name, which also holds for a model that takes its place."""
        return None

    def drill(self, equipment: Equipment) -> Drill:
        return Drill()

    def inherited(self, equipment: Equipment) -> Inherited:
        return Inherited()

    def attacked_models(self) -> dict[str, AttackedModel] | None:
        """The detectors that were there when its attacks were made, which a replay of this replay will need."""
        return None

    def known_plants(self) -> Plants:
        return PLANTS

    def _site(self) -> Site:
        raise BadInput(f"{self.name} does not say which grid it is of; put the detector in a bench, and give --bench")

    def _load(
        self, model: str, reads: str | list[str], settings: EstimatorSettings | None = None
    ) -> tuple[Detector, EstimatorSettings | None]:
        if model not in CASE_MODELS:  # then the files of the run's plants need not be there
            return load_detector(model), None
        return self._site().load(model, [reads] if isinstance(reads, str) else reads, settings)

    def _inputs(self, plan: Plan) -> RunInputs:
        return RunInputs(self.groups, self.inbox)

    def equipment(self, detectors: Sequence[str]) -> Equipment:
        installed: dict[str, InstalledDetector] = {} if detectors else self._own_detectors()
        for given in detectors:
            name, model = files.name_and_model(given)
            installed |= self._installed(model, name, taken=list(installed))
        installed = {name: replace(one, should_alarm=self._should_alarm(name)) for name, one in installed.items()}
        actions = {action.name: action for action in self._own_actions() if action.alarm in installed}
        plants = self.known_plants()
        return Equipment(
            self.groups,
            installed,
            known_plants=plants,
            actions=actions,
            recorded_s=self.duration_s,
            zones=self._own_zones(),
        )

    def equipment_with(self, bench: Equipment) -> Equipment:
        """A bench's detectors and actions on this data. Raises BadInput if they cannot read it."""
        actions = {name: Action(name, action.written, text=action.describe()) for name, action in bench.actions.items()}
        equipment = Equipment(
            self.groups,
            {},
            known_plants=bench.known_plants,
            actions=actions,
            recorded_s=self.duration_s,
            zones=bench.zones,
        )
        for name, installed in bench.detectors.items():
            try:
                for source in installed.sources:
                    if source not in self.sources:
                        raise BadInput(f"it reads {source}, and that has only {', '.join(self.sources)}")
                equipment.check_serves(installed)
                equipment.detectors[name] = equipment.zoned(installed)
            except BadInput as refusal:
                raise BadInput(
                    f"{name} cannot judge {self.name}: {refusal}. {' '.join(self.remarks)}".strip()
                ) from None
        return equipment

    def _installed(self, model: str, name: str = "", taken: Sequence[str] = ()) -> dict[str, InstalledDetector]:
        """The model on every source that it can serve."""
        if model in CASE_MODELS:
            return {name or model: self._estimator(model)}
        detector = load_detector(model)
        if (name := name or detector.card.name) in taken:
            raise BadInput(f"two detectors are named {name}; name each, as in --detector NAME={model}")
        if joined_channels := joined_channels_of(detector.card.channels, self.sources):
            installed = InstalledDetector(
                detector,
                sources_of(joined_channels),
                files.reference(model),
                joining=self._joining(sources_of(joined_channels)),
            )
            try:
                Equipment(self.groups, {}).check_serves(installed)
            except BadInput as refusal:
                raise BadInput(f"{model} cannot judge {self.name}: {refusal}") from None
            return {name: self._zoned(installed)}
        sources = {}
        refusals = []
        for group in self.groups:
            try:
                sources[group.source] = detector.card.columns_in(group)
            except BadInput as refusal:
                refusals.append(str(refusal))
        if not sources:
            raise BadInput(f"{model} cannot judge {self.name}: {'; '.join(refusals)}. {' '.join(self.remarks)}".strip())
        return {
            name if len(sources) == 1 else f"{name}/{source}": self._zoned(
                InstalledDetector(detector, source, files.reference(model))
            )
            for source in sources
        }

    def _estimator(self, model: str) -> InstalledDetector:
        """On the first source that can serve it."""
        site, refusals = self._site(), []
        for source in self.sources:
            try:
                detector, settings = site.load(model, [source])
            except BadInput as refusal:
                refusals.append(str(refusal))
                continue
            joining = self._joining([source])
            return self._zoned(InstalledDetector(detector, source, model, joining=joining, estimating=settings))
        raise BadInput(f"{model} cannot judge {self.name}: {'; '.join(dict.fromkeys(refusals))}")

    def play(self, plan: Plan) -> Summary:
        self.clock.time_ns = self.origin_ns
        run = Run(plan, self.clock, self.origin_ns, self._inputs(plan))
        with kept_on_failure(run), plan.equipment.held(plan.drill.settings.memory_bytes):
            for reached_ns in self._feed(run):
                self.clock.time_ns = reached_ns
                run.tick()
                if plan.stop.is_asked:
                    return run.finish(reached_ns, interrupted=True)
            return run.finish(self.origin_ns + to_ns(self.duration_s), interrupted=False)


class Track(NamedTuple):
    """A recording, as some streams of a group."""

    recording: Recording
    group: Group
    streams: list[str]


def tracks_of_file(path: Path, options: ReadOptions, source: str | None) -> tuple[list[Track], list[str]]:
    """With the reader's remarks. `source` renames the first of its sources."""
    recordings, remarks = read_contents(path, options, groups_of(PLANTS))
    sources = [source or recordings[0].group.source, *(other.group.source for other in recordings[1:])]
    try:
        groups = [_as_source(*pair) for pair in zip(recordings, sources, strict=True)]
    except ValueError as error:
        raise BadInput(f"{path}: {error}") from None
    return [Track(one, group, group.streams) for one, group in zip(recordings, groups, strict=True)], remarks


class TrackPlayback(Playback):
    def __init__(self, path: Path, tracks: Sequence[Track], remarks: Sequence[str]) -> None:
        super().__init__()
        self.name, self.remarks = path.name.partition(".")[0], list(remarks)
        self.inbox = Inbox(self.clock)
        self.groups = list(dict.fromkeys(one.group for one in tracks))
        self.sources = list(dict.fromkeys(group.source for group in self.groups))
        self._tracks = tracks
        first_ns = min(int(one.recording.time_ns[0]) for one in tracks)
        last_ns = max(int(one.recording.time_ns[-1]) for one in tracks) + self.groups[0].period_ns
        self.times, self._shift_ns = "recorded", 0
        if first_ns <= DATED_FROM_NS:
            self.times = "of_day" if tracks[0].recording.has_times_of_day else "undated"
            step_ns = DAY_NS if self.times == "of_day" else SECOND_NS  # whole days keep the times of day
            self._shift_ns = (time.time_ns() - last_ns) // step_ns * step_ns
        self.origin_ns = first_ns + self._shift_ns
        self.duration_s = (last_ns - first_ns) / SECOND_NS

    def _own_detectors(self) -> dict[str, InstalledDetector]:
        """Every built-in detector that can read it."""
        installed: dict[str, InstalledDetector] = {}
        for name in files.built_in_names():
            try:
                files.read_card(files.locate(name)).columns_in(self.groups[0])
            except BadInput:
                continue
            installed |= self._installed(name)
        return installed

    @property
    def _stream_count(self) -> int:
        return sum(len(group.streams) for group in self.groups)

    def _samples_in_a_block(self, plan: Plan) -> int:
        """Several groups keep to short blocks, since they take turns at an attack's random numbers."""
        most = MAX_RUN if plan.may_be_slow or len(self.groups) > 1 else LONG_RUN
        return max(1, min(most, BATCH_READINGS // self._stream_count))

    def _inputs(self, plan: Plan) -> RunInputs:
        return replace(super()._inputs(plan), longest_run=max(MAX_RUN, self._samples_in_a_block(plan)))

    def _feed(self, run: Run) -> Iterator[int]:
        assert self.inbox is not None
        readings = heapq.merge(*map(self._readings, self._tracks), key=lambda one: one.device_ns or 0)
        size = self._stream_count * (1 if run.timeline.awaits_alarms else self._samples_in_a_block(run.plan))
        recordings = [one.recording for one in self._tracks]
        total = sum(one.truth.size if one.present is None else one.present.sum() for one in recordings)
        for batch in track(iter(lambda: list(islice(readings, size)), []), "Replaying", math.ceil(total / size)):
            for reading in batch:
                self.clock.time_ns = reading.device_ns or 0
                self.inbox.put(reading)
            run.timeline.advance(self.clock.time_ns + self.groups[0].period_ns)
            run.drain_all()
            yield self.clock.time_ns

    def _readings(self, played: Track) -> Iterator[Reading]:
        """In the order of time."""
        recording, group, names = played
        onsets = [(label, self.origin_ns) for label in recording.truth[:, 0]]
        for row, time_ns in enumerate((recording.time_ns + self._shift_ns).tolist()):
            streams = range(len(onsets)) if recording.present is None else np.flatnonzero(recording.present[:, row])
            for stream in streams:
                label = recording.truth[stream, row]
                if label != onsets[stream][0]:
                    onsets[stream] = label, time_ns
                values, age_s = recording.values[stream, row].tolist(), (time_ns - onsets[stream][1]) / SECOND_NS
                yield Reading(group, names[stream], tuple(values), time_ns, label, age_s)


def _as_source(recording: Recording, source: str) -> Group:
    sensors = recording.group.streams
    names = [source] if len(sensors) == 1 else [f"{source}/{name}" for name in sensors]
    return replace(recording.group, source=source, streams=[check_name(name) for name in names])
