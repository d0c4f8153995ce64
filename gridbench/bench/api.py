"""The functions behind the commands, for use from Python. Each returns the run's summary."""

import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec

from gridbench.bench.files.bench_file import find_file, parse_bench
from gridbench.bench.files.drill_file import Drill, DrillSettings, bench_of, drill_on, parse_drill
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.files.expectations import Measure
from gridbench.bench.files.guest_drills import shadow_of
from gridbench.bench.files.loaded_bench import Bench
from gridbench.bench.given import GivenDetectors, GivenGuards, as_guards, as_swaps, with_references
from gridbench.bench.running.excerpts import excerpt_for
from gridbench.bench.running.guests import caller
from gridbench.bench.running.live import play_live
from gridbench.bench.running.passes import play_twice, takes_two_passes
from gridbench.bench.running.plan import Plan
from gridbench.bench.running.replay import Playback, TrackPlayback, tracks_of_file
from gridbench.bench.running.run import Observer
from gridbench.bench.running.run_replay import RunPlayback
from gridbench.bench.running.stretch_replay import StretchPlayback
from gridbench.bench.running.virtual import check_virtual, play_virtual
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document, Duration, Name, Seed, Settings
from gridbench.core.steps import Event
from gridbench.core.stopping import REPORT_UNTIL_S, Stop, stop_on_signals
from gridbench.ingest.files.options import ReadOptions
from gridbench.scoring.summary import Summary
from gridbench.store.destination import Destination
from gridbench.store.folders import new_folder
from gridbench.store.manifest import Replayed
from gridbench.store.reader import StoredRun
from gridbench.store.stretch import BenchStretch

SHORTEST_LAP_S = 0.1

P = ParamSpec("P")
Given = str | Path | Mapping[str, Any] | Document  # a built-in name, a path, or what the file would hold


class _Arguments(Settings):
    """Checked as they would be in a file."""

    detectors: list[str]
    guards: list[str]
    seed: Seed | None
    out: Path | None
    influxdb: str | None
    duration_s: Duration | None = None
    source: Name | None = None
    recorded: Path = Path()


def _checked(**arguments: Any) -> _Arguments:
    return Document(arguments, "the arguments").parse(_Arguments)


def _with_swaps(given: _Arguments, detectors: GivenDetectors, models: Mapping[str, str]) -> _Arguments:
    return _checked(**dict(given) | {"detectors": as_swaps(detectors, models)})


def _document(given: Given, kind: str) -> Document:
    if isinstance(given, Document):
        return given
    if isinstance(given, Mapping):
        return Document(with_references(given), kind)
    if not isinstance(given, str | Path):
        raise BadInput(f"a {kind} is a built-in name, a path or a dictionary, not {type(given).__name__}")
    return Document.read(find_file(given, kind))


def _seeded(drill: Drill, seed: int | None) -> Drill:
    return drill if seed is None else replace(drill, settings=drill.settings.model_copy(update={"seed": seed}))


def _destination(url: str | None, bench: Destination | None) -> Destination | None:
    if url is None:
        return bench
    return Document((bench.written() if bench else {}) | {"url": url}, "--influxdb").parse(Destination)


def _on_recording(document: Document, bench: Bench, live: bool) -> tuple[Playback, Equipment]:
    """For a drill that names a recording. A file takes the place of the source that the detectors read."""
    settings, detectors = document.parse(DrillSettings), bench.equipment.detectors
    with document.blame("recording"):
        if live:
            raise BadInput("a drill on a recording cannot be played live; for a device, let its source emulate that")
        if devices := list(bench.equipment.devices):
            raise BadInput(f"{devices[0]} is outside the bench; let its source `emulate` the recording, and add --live")
        sources = [source for installed in detectors.values() for source in installed.sources]
        playback = excerpt_for(settings, next(iter(sources or bench.sources)))
        return playback, playback.equipment_with(bench.equipment)


def check_drill(
    document: Document, live: bool, detectors: Sequence[str] = (), guards: Sequence[str] = ()
) -> tuple[Bench, Drill]:
    """Refuse a drill that could not be played to an end."""
    bench = bench_of(document)
    with document.blame():
        bench.change_detectors(detectors, guards)
    if document.parse(DrillSettings).recording:
        return bench, parse_drill(document, _on_recording(document, bench, live)[1])
    drill = drill_on(bench, document)
    with document.blame():
        if drill.settings.duration_s is None:
            raise BadInput("the drill needs a `duration`")
        if not live:
            check_virtual(bench, drill.settings.duration_s)
    return bench, drill


def play_drill(
    drill: Given | None,
    *,
    bench: Given | None = None,
    detectors: GivenDetectors = (),
    guards: GivenGuards = (),
    live: bool = False,
    seed: int | None = None,
    duration_s: float | None = None,
    loop: bool = False,
    one_pass: bool = False,
    proofs: bool = True,
    hurried: bool = False,
    out: str | Path | None = None,
    influxdb: str | None = None,
    report: bool = True,
    measures: Sequence[Measure] = (),
    observers: Sequence[Observer] = (),
    stopping: threading.Event | None = None,
    kept_in: Path | None = None,
) -> Summary:
    """Play a drill, on `bench` if that is given and otherwise on the bench that the drill names.

    Each of `detectors`, written NAME=MODEL, puts another model in the place of one of the bench's.
    Each of `guards`, written NAME=LIARS, then puts a guard around one, or with 0 takes it off.
    Without `proofs`, a guard gives only its verdicts, which is far quicker.
    `hurried` compiles the plants even for a short drill, which pays in a process that plays many.
    `kept_in` is the folder that the report names, for a run that will be moved there from `out`.
    """
    given = _checked(
        detectors=[], guards=as_guards(guards), seed=seed, out=out, influxdb=influxdb, duration_s=duration_s
    )
    document = _document({} if drill is None else drill, "drill")
    loaded = bench_of(document) if bench is None else parse_bench(_document(bench, "bench"))
    given = _with_swaps(given, detectors, {name: one.model for name, one in loaded.equipment.detectors.items()})
    loaded.change_detectors(given.detectors, given.guards)
    if not proofs:
        loaded.equipment.detectors = {
            name: replace(one, is_proving=False) for name, one in loaded.equipment.detectors.items()
        }
    settings = document.parse(DrillSettings)
    if settings.recording:
        playback, equipment = _on_recording(document, loaded, live)
        script = parse_drill(document, equipment)
        reading = (settings.reading or ReadOptions()).written()
        path = str(settings.recording.resolve())
        replayed = Replayed(
            path=path, source=None, reading=reading, drill=True, detectors=given.detectors, guards=given.guards
        )
        playback.written_plants = loaded.written().get("plants", {})
        plan = _replay_plan(playback, equipment, script, replayed, given, Stop(stopping))
        plan.name, plan.measures = script.name, measures
        plan.written_bench = loaded.written()
        return _reported(playback.play(plan), report, plan.stop, kept_in)
    script = _seeded(drill_on(loaded, document), given.seed)
    if one_pass:
        script = replace(script, settings=script.settings.model_copy(update={"passes": 1}))
    if loop and (script.settings.duration_s or SHORTEST_LAP_S) < SHORTEST_LAP_S:
        raise document.error(("duration",), f"a drill that is looped must last at least {SHORTEST_LAP_S:g} s")
    plan = Plan(
        mode="live" if live else "virtual",
        equipment=loaded.equipment,
        drill=script,
        bench=loaded.written(),
        name=loaded.name if drill is None else script.name,
        duration_s=given.duration_s or (None if loop else script.settings.duration_s),
        influxdb=_destination(given.influxdb, loaded.influxdb),
        out=given.out,
        retention=loaded.retention if live else None,
        bench_id=loaded.id if live else None,
        bench_name=loaded.name,
        loop=bool(loop),
        is_recording=drill is None,
        shadow=shadow_of(loaded) if live and drill is None else None,
        is_hurried=hurried,
        measures=measures,
        stop=Stop(stopping),
    )
    with plan.equipment.held(script.settings.memory_bytes):
        summary = _play_passes(loaded, plan, observers if live else ())
    summary = _reported(summary, report, plan.stop, kept_in)
    for observer in observers if live else ():
        observer.concluded(summary, plan.stop)
    return summary


def play_drill_on(
    drill: Given,
    on: str | Path,
    *,
    armed: bool = False,
    seed: int | None = None,
    out: str | Path | None = None,
    report: bool = True,
    say: Callable[[str], None] = lambda _line: None,
    stopping: threading.Event | None = None,
) -> Summary:
    """Play a drill on a bench that is running. Unless it is `armed`, its attacks reach no action and no proxy."""
    given, stop = _checked(detectors=[], guards=[], seed=seed, out=out, influxdb=None), Stop(stopping)
    document, run = _document(drill, "drill"), caller.find_bench(on)
    with new_folder(given.out) if given.out else nullcontext():
        summary = caller.play_on(run, document, armed, given.seed, stop, say)
        if given.out:
            caller.copy_to(summary, given.out)
    return _reported(summary, report, stop)


def _play_passes(bench: Bench, plan: Plan, observers: Sequence[Observer]) -> Summary:
    def play(watched_by: Sequence[Observer], news: str, one_pass: Plan) -> Summary:
        for observer in observers if news else ():
            observer.announce(news)
        return play_live(bench, one_pass, watched_by) if plan.mode == "live" else play_virtual(bench, one_pass)

    devices = " and ".join(bench.equipment.devices)
    waiting = f"Waiting for {devices}." if devices else ""
    if not takes_two_passes(bench, plan):
        return play(observers, waiting, plan)
    first = f"First comes a pass of {plan.duration_s:g} s without the attacks. {waiting}".strip()
    return play_twice(
        plan, partial(play, (), first), partial(play, observers, f"Now with the attacks. {waiting}".strip())
    )


def play_recorded(
    recorded: str | Path | BenchStretch,
    *,
    detectors: GivenDetectors = (),
    guards: GivenGuards = (),
    drill: Given | None = None,
    source: str | None = None,
    reading: ReadOptions | Mapping[str, Any] | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    influxdb: str | None = None,
    report: bool = True,
    stopping: threading.Event | None = None,
) -> Summary:
    """Play a run or a recording. A run keeps its own detectors and attacks unless others are given."""
    where = recorded.folder if isinstance(recorded, BenchStretch) else recorded
    given = _checked(
        recorded=where, detectors=[], guards=as_guards(guards), seed=seed, out=out, influxdb=influxdb, source=source
    )
    path = given.recorded
    options = Document(reading or {}, "reading").parse(ReadOptions)
    playback: Playback
    if isinstance(recorded, BenchStretch):
        playback = StretchPlayback(recorded, as_attacked=drill is None)
    elif path.is_dir():
        playback = RunPlayback.of_folder(path, as_attacked=drill is None)
    else:
        playback = TrackPlayback(path, *tracks_of_file(path, options, given.source))
    given = _with_swaps(given, detectors, playback.models)
    equipment = playback.equipment(given.detectors)
    for guard in given.guards:
        equipment.set_guard(guard)
    try:
        script = playback.drill(equipment) if drill is None else parse_drill(_document(drill, "drill"), equipment)
    except BadInput as error:  # such as a remark that a device is left out
        raise BadInput(". ".join([str(error), *playback.remarks])) from None
    replayed = Replayed(
        path=str(path.resolve()),
        source=given.source,
        reading=options.written(),
        drill=drill is not None,
        detectors=given.detectors,
        guards=given.guards,
    )
    if isinstance(recorded, BenchStretch):
        replayed.stretch = recorded.as_options()
    plan = _replay_plan(playback, equipment, script, replayed, given, Stop(stopping))
    return _reported(playback.play(plan), report, plan.stop)


def _replay_plan(
    playback: Playback, equipment: Equipment, script: Drill, replayed: Replayed, given: _Arguments, stop: Stop
) -> Plan:
    if any(isinstance(step, Event) for step in script.steps):
        playback.remarks.append("Recorded data takes no events: those of the drill only mark stretches to score.")
    replayed.remarks = playback.remarks
    attacked = playback.attacked_models()
    if attacked is not None:
        replayed.attacked = attacked
    bench: dict[str, Any] = {"sources": {name: {} for name in playback.sources}, "detectors": equipment.written()}
    if any(installed.estimating for installed in equipment.detectors.values()):
        bench["plants"] = playback.written_plants
    if equipment.zones:
        bench["zones"] = equipment.written_zones()
    if equipment.actions:
        bench["actions"] = [action.written for action in equipment.actions.values()]
    return Plan(
        mode="replay",
        equipment=equipment,
        drill=_seeded(script, given.seed),
        bench=bench,
        name=f"replay-{playback.name}",
        duration_s=equipment.recorded_s,
        influxdb=_destination(given.influxdb, None),
        out=given.out,
        replayed=replayed,
        loop=playback.loop,
        is_unarmed=playback.is_unarmed,
        inherited=playback.inherited(equipment),
        times=playback.times,
        stop=stop,
    )


def _reported(summary: Summary, wanted: bool, stop: Stop, kept_in: Path | None = None) -> Summary:
    if wanted:
        from gridbench.reports.run_report import write_report  # a slow import, kept out of the start of a live run

        path = write_report(StoredRun(Path(summary.run)), lambda: stop.is_past(REPORT_UNTIL_S), kept_in)
        if path:
            summary.report = str(path)
        else:
            command = shlex.join(["gridbench", "report", summary.run])
            summary.remarks.append(f"There was no time for the report after the stop. To write it: {command}")
    return summary


def _giving_json(play: Callable[P, Summary]) -> Callable[P, dict[str, Any]]:
    @wraps(play, assigned=("__doc__",))
    def played(*arguments: P.args, **options: P.kwargs) -> dict[str, Any]:
        if options.get("stopping") or threading.current_thread() is not threading.main_thread():
            return play(*arguments, **options).as_json()
        with stop_on_signals(pass_on=True) as stopping:
            options["stopping"] = stopping
            return play(*arguments, **options).as_json()

    return played


# The public forms, which return what `--json` prints.
run_drill = _giving_json(play_drill)
replay = _giving_json(play_recorded)
