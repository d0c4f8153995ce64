"""An earlier run, played through the pipeline again. It keeps all that went wrong in it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.bench.files.actions import Action
from gridbench.bench.files.drill_file import Drill, DrillSettings
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.files.estimators import EstimatorSettings, Site
from gridbench.bench.files.external import BY_ARRIVAL, EXTERNAL, DeviceSettings
from gridbench.bench.files.installed import InstalledDetector
from gridbench.bench.files.should_alarm import ShouldAlarm
from gridbench.bench.pipeline.action_log import FIRINGS
from gridbench.bench.pipeline.judge import Task
from gridbench.bench.pipeline.pipeline import Timing
from gridbench.bench.running import device_notes
from gridbench.bench.running.plan import Inherited, Plan
from gridbench.bench.running.replay import Playback
from gridbench.bench.running.run import Run, RunInputs
from gridbench.bench.running.stored_plants import plants_of_run
from gridbench.core.arrays import Floats
from gridbench.core.blocks import Block
from gridbench.core.clock import SECOND_NS, to_ns
from gridbench.core.errors import BadInput
from gridbench.core.history import MAX_RUN
from gridbench.core.joining import Joining
from gridbench.core.ledger import Ledger
from gridbench.core.notes import UNARMED, Note, NoteKind
from gridbench.core.progress import track
from gridbench.detecting.verdicts import Verdicts
from gridbench.models.robustness.certified_session import Certify
from gridbench.models.robustness.guard import Guard
from gridbench.scoring.summary import Summary
from gridbench.sim.plants.description import Plants
from gridbench.sim.plants.registry import PLANTS
from gridbench.store.manifest import AttackedModel
from gridbench.store.reader import START, StoredRun
from gridbench.store.stretch import BenchStretch

LOOK_AHEAD_NS = 60 * SECOND_NS  # how far out of time order a journal's verdicts are sought
MOST_SILENT_STEPS = 2000  # days can lie between two runs of a stretch, or between what retention has kept


class RunPlayback(Playback):
    def __init__(self, run: StoredRun | BenchStretch, summary: Summary, as_attacked: bool) -> None:
        super().__init__()
        self._run = run
        self._as_attacked = as_attacked
        self._manifest = manifest = self._run.manifest
        self._summary = summary
        self.name, self.origin_ns = manifest.name, manifest.origin_ns
        self.times = manifest.times
        self.models = {name: used.model for name, used in manifest.models.items()}
        self.written_plants = manifest.bench.get("plants", {})
        self.sources = list(manifest.bench["sources"])
        self.groups = [group for group in self._run.groups() if group.source in self.sources]  # but the joined ones
        self.duration_s = self._summary.duration_s
        self.loop = as_attacked and manifest.loop
        self.is_unarmed = as_attacked and manifest.unarmed
        if as_attacked and manifest.shadow_drill:
            self.remarks.append("The attacks of the run's shadow are left out, since nothing was done about them.")
        if not self._run.rows_after(START, "samples"):
            cause = ", since retention has deleted them" if run.discarded() else ""
            raise BadInput(f"{run.folder}: holds no samples{cause}")

    @staticmethod
    def of_folder(folder: Path, as_attacked: bool) -> "RunPlayback":
        run = StoredRun(folder)
        run.check_segments()
        return RunPlayback(run, Summary.of_run(run), as_attacked)

    def _own_detectors(self) -> dict[str, InstalledDetector]:
        detectors: dict[str, InstalledDetector] = {}
        for name, entry in self._manifest.bench["detectors"].items():
            if "external" in entry:
                detectors |= self._recorded_device(name, entry)
                continue
            certify = Certify(**entry["certify"]) if "certify" in entry else None
            try:
                detector, estimating = self._load(entry["model"], entry["source"], EstimatorSettings.given_in(entry))
            except BadInput as error:
                raise BadInput(f"{error}. If the model has moved, give it with --detector {name}=MODEL") from None
            installed = InstalledDetector(
                detector,
                entry["source"],
                entry["model"],
                certify,
                entry.get("scale", {}),
                joining=Joining.among(entry),
                estimating=estimating,
            )
            guard = Guard(**entry["guard"]) if "guard" in entry else None
            detectors[name] = self._zoned(installed).with_guard(guard)
            if not self._is_unchanged(name, detectors[name]):
                doubt = "may have changed on its server" if detector.card.kind == "server" else "has changed"
                self.remarks.append(f"The model of {name} {doubt} since the run, so its verdicts may differ.")
        return detectors

    def _recorded_device(self, name: str, entry: dict[str, Any]) -> dict[str, InstalledDetector]:
        """A device says what it said in the run. What it would say under another drill cannot be known."""
        if not self._as_attacked:
            self.remarks.append(f"{name} is a device outside the bench, and so is left out under another drill.")
            return {}
        if isinstance(self._run, BenchStretch):  # a run notes only the changes of what it says, from the run's start
            self.remarks.append(f"{name} is a device outside the bench, and is replayed only with a whole run.")
            return {}
        used, source = self._manifest.models[name], entry["source"]
        detector = DeviceSettings.in_entry(entry).detector(name, source, self.groups, Path())
        detector.card = detector.card.model_copy(update={"channels": dict.fromkeys(used.channels, "")})
        detector.sha256, detector.record = used.sha256, device_notes.recorded(self._run, name)
        return {name: InstalledDetector(detector, source, EXTERNAL, joining=BY_ARRIVAL)}

    def _should_alarm(self, name: str) -> ShouldAlarm | None:
        rule = self._manifest.bench["detectors"].get(name, {}).get("should_alarm")
        return ShouldAlarm(**rule) if rule else None

    def _own_zones(self) -> dict[str, tuple[str, ...]]:
        return {name: tuple(members) for name, members in self._manifest.zones.items()}

    def _joining(self, sources: Sequence[str]) -> Joining:
        return self._manifest.joining_of(sources)

    def _own_actions(self) -> list[Action]:
        actions = [Action(entry["name"], entry) for entry in self._manifest.bench.get("actions", ())]
        results = self._summary.actions
        return [replace(one, text=results[one.name].text) if one.name in results else one for one in actions]

    def _firings(self, equipment: Equipment) -> dict[str, list[Note]]:
        """What an action did is a fact of its run. Only that of another detector is worked out anew."""
        firings: dict[str, list[Note]] = {}
        for name, action in equipment.actions.items():
            installed, written = equipment.detectors[action.alarm], self._manifest.bench["detectors"][action.alarm]
            if self._is_unchanged(action.alarm, installed) and installed.written().get("guard") == written.get("guard"):
                firings[name] = []
        for record in self._run.records(kind="note") if firings else ():
            note = record.content
            if note.kind == "action" and note.subject in firings and note.outcome in FIRINGS:
                firings[note.subject].append(note)
        return firings

    def drill(self, equipment: Equipment) -> Drill:
        """The run's own phases, and its expectations of the detectors that are still there."""
        settings = DrillSettings.model_validate(self._manifest.drill)
        expect = tuple(entry for entry in settings.expect if entry.detector in (None, *equipment.detectors))
        expect = tuple(entry for entry in expect if entry.action in (None, *equipment.actions))
        return Drill(self.name, settings.model_copy(update={"expect": expect}))

    def inherited(self, equipment: Equipment) -> Inherited:
        is_whole = not self._run.discarded()
        named_streams = self._manifest.named_streams if is_whole else []
        if not self._as_attacked:
            return Inherited(named_streams=named_streams)
        unjudged = len(self._manifest.drill.get("expect", ())) - len(self.drill(equipment).settings.expect)
        attacked = self.attacked_models() or {}
        transfers = [name for name, installed in equipment.detectors.items() if _is_transfer(name, installed, attacked)]
        unchanged = [name for name, installed in equipment.detectors.items() if self._is_unchanged(name, installed)]
        return Inherited(self._summary, named_streams, transfers, unjudged, self._firings(equipment), unchanged)

    def attacked_models(self) -> dict[str, AttackedModel] | None:
        if not self._as_attacked:
            return None
        manifest = self._manifest
        if manifest.replayed and manifest.replayed.attacked is not None:
            return manifest.replayed.attacked
        texts = {note.text for note in self._steps("attack")}
        return {
            name: AttackedModel(
                **dict(manifest.models[name]),
                source=entry["source"],
                aimed_at=any(_is_aimed_at(name, text) for text in texts),
            )
            for name, entry in manifest.bench["detectors"].items()
        }

    def known_plants(self) -> Plants:
        if self._as_attacked:  # no drill is read, so the code of the run's own plants is not needed
            return PLANTS
        return self._plants_of(self.written_plants)

    def _site(self) -> Site:
        grids = {name: entry for name, entry in self.written_plants.items() if "case" in entry}
        return Site(self._plants_of(grids), self._manifest.bench["sources"], self.groups)

    def _plants_of(self, entries: dict[str, Any]) -> Plants:
        plants, remarks = plants_of_run(self._run.folder, entries, self._manifest.cases)
        self.remarks += [remark for remark in remarks if remark not in self.remarks]
        return plants

    def _is_unchanged(self, name: str, installed: InstalledDetector) -> bool:
        earlier = self._manifest.models.get(name)
        return earlier is not None and earlier.sha256 == installed.detector.sha256

    def _inputs(self, plan: Plan) -> RunInputs:
        truths = {
            (note.subject, note.time_ns): (note.text, note.time_ns - to_ns(note.delay_s or 0))
            for note in self._run.notes(kinds=("truth",))
        }
        timed = {name for name, one in self._summary.detectors.items() if one.latency_ms.max is not None or one.skipped}
        detectors = plan.equipment.detectors
        unchanged = {name for name, installed in detectors.items() if self._is_unchanged(name, installed)}
        untimed = ", ".join(sorted(detectors.keys() - unchanged))
        if timed and untimed and plan.replayed:
            plan.replayed.remarks.append(f"The delays of {untimed} leave out the time taken to answer.")
        return RunInputs(
            self.groups,
            truths=[lambda _group, stream, time_ns: truths.get((stream, time_ns))],
            timing=_RecordedTiming(self._run, unchanged & timed),
            clock_steps=self._run.clock_steps(),
        )

    def _feed(self, run: Run) -> Iterator[int]:
        self._prepare(run)
        in_step = run.timeline.has_conditions or run.pipeline.aims_across_streams
        step_ns = min(group.period_ns for group in self.groups) * (1 if in_step else MAX_RUN // 2)
        reached_ns = None if self._run.discarded() else self.origin_ns
        for blocks in track(self._run.slices("samples"), "Replaying"):
            pieces = [piece for block in blocks for piece in self._in_steps(block, step_ns)]
            pieces.sort(key=lambda piece: (piece[0], piece[1].time_ns[0] if run.pipeline.aims_across_streams else 0))
            for index, (until_ns, block) in enumerate(pieces):
                yield from _through_silence(run, reached_ns or until_ns, until_ns - step_ns, step_ns)
                reached_ns = until_ns
                run.timeline.advance(until_ns)
                for stream in block.stream_names():
                    run.ledger.streams[stream].received += 1
                run.pipeline.process([self._as_played(block)])
                if index + 1 == len(pieces) or pieces[index + 1][0] > until_ns:
                    yield int(block.time_ns.max())
        end_ns = self.origin_ns + to_ns(self.duration_s)
        yield from _through_silence(run, reached_ns or end_ns, end_ns, step_ns)
        run.timeline.advance(end_ns)

    def _as_played(self, block: Block) -> Block:
        """A bench's run is replayed as the bench acted on it. Only an unarmed drill's own folder keeps its attacks."""
        if not self._as_attacked:
            return block.untouched()
        return block if self.is_unarmed else block.as_acted_on()

    def _steps(self, *kinds: NoteKind) -> Iterator[Note]:
        return (note for note in self._run.notes(kinds=kinds) if note.outcome != UNARMED)

    def _prepare(self, run: Run) -> None:
        _copy_losses(self._summary, run.ledger)
        for note in self._run.notes(kinds=("answer", "write")) if run.plan.equipment.devices else ():
            run.journal.note(note)
        if self._as_attacked:
            run.timeline.add_recorded(self._steps("attack", "command"))
        else:
            run.timeline.expect_recorded(self._run.notes(kinds=("command", "scenario")))
        for source, time_ns in self._run.ended_recordings().items():
            run.recording_ended(source, time_ns)

    def _in_steps(self, block: Block, step_ns: int) -> Iterator[tuple[int, Block]]:
        step = (block.time_ns - self.origin_ns) // step_ns
        order = np.argsort(step, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(step[order])) + 1):
            yield self.origin_ns + (int(step[rows[0]]) + 1) * step_ns, block.take(rows)


def _through_silence(run: Run, from_ns: int, end_ns: int, step_ns: int) -> Iterator[int]:
    step_ns *= max(1, (end_ns - from_ns) // step_ns // MOST_SILENT_STEPS)
    for until_ns in range(from_ns + step_ns, end_ns + 1, step_ns):
        run.timeline.advance(until_ns)
        yield until_ns


def _copy_losses(summary: Summary, ledger: Ledger) -> None:
    """The journal holds only what was stored. What was missed, rejected or doubted is in the summary."""
    for name, stored in summary.streams.items():
        account = ledger.streams[name]
        account.missed = stored.missed
        account.rejected.update(stored.rejected)
        account.flagged.update(stored.flagged)
        account.received = account.rejected.total()
    for source, failures in summary.links.items():
        ledger.links[source].update(failures)


def _is_aimed_at(detector: str, text: str) -> bool:
    """From an attack's note. A user's own attack is taken to be aimed if it names a detector."""
    kind = ATTACKS.get(text.partition(" ")[0])
    return f" against={detector} " in f"{text} " and (kind is None or kind.needs != "nothing")


def _is_transfer(name: str, installed: InstalledDetector, attacked: dict[str, AttackedModel]) -> bool:
    """Whether this detector meets attacks that were made for another model, and did not meet them in the run."""
    earlier = attacked.get(name)
    if earlier and not earlier.aimed_at and earlier.model == installed.model:
        return False
    targets = [one.sha256 for one in attacked.values() if one.aimed_at and _shares_a_source(one, installed)]
    if earlier and earlier.aimed_at:
        targets = [earlier.sha256]
    return any(sha256 != installed.detector.sha256 for sha256 in targets)


def _shares_a_source(attacked: AttackedModel, installed: InstalledDetector) -> bool:
    sources = [attacked.source] if isinstance(attacked.source, str) else attacked.source
    return not set(sources).isdisjoint(installed.sources)


class _RecordedTiming(Timing):
    """How long each verdict took when it was first given, so that a late detector is late in a replay too."""

    def __init__(self, run: StoredRun | BenchStretch, detectors: set[str]) -> None:
        self._records = (record for record in run.records(kind="verdicts") if record.content.detector in detectors)
        # By stream and time. A skipped window's latency is infinite.
        self._latencies_ms: dict[str, dict[tuple[str, int], float]] = {name: {} for name in detectors}
        self._read_until_ns = 0

    def skip_as_recorded(self, task: Task) -> None:
        known = self._latencies_ms.get(task.verdicts.detector)
        if known is None or not task.windows:
            return
        keys = _keys(task.verdicts.take(task.asked))
        for key in keys:
            while key not in known and self._read_until_ns < key[1] + LOOK_AHEAD_NS and self._read_record():
                pass
        task.skip(np.isinf([known.get(key, 0) for key in keys]))

    def latency_ms(self, verdicts: Verdicts) -> Floats:
        known = self._latencies_ms.get(verdicts.detector)
        if known is None:
            return verdicts.latency_ms
        return np.where(verdicts.available, [known.pop(key, np.nan) for key in _keys(verdicts)], np.nan)

    def _read_record(self) -> bool:
        record = next(self._records, None)
        if record is None:
            return False
        verdicts = record.content
        stored = verdicts.take(verdicts.available | verdicts.unarmed | verdicts.skipped)
        latencies_ms = np.where(stored.skipped, np.inf, stored.latency_ms).tolist()
        self._latencies_ms[stored.detector].update(zip(_keys(stored), latencies_ms, strict=True))
        self._read_until_ns = record.first_ns
        return True


def _keys(verdicts: Verdicts) -> list[tuple[str, int]]:
    return list(zip(verdicts.stream_names().tolist(), verdicts.time_ns.tolist(), strict=True))
