"""The functions behind the commands, for use from Python. Each returns the run's summary."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gridbench.bench.files.bench_file import Bench, load_bench, parse_bench
from gridbench.bench.files.drill_file import Drill, bench_of, parse_drill, read_drill
from gridbench.bench.files.expectations import Measure
from gridbench.bench.running.clocks import Companion, check_virtual, play_live, play_virtual
from gridbench.bench.running.plan import Plan
from gridbench.bench.running.replay import FileTape
from gridbench.bench.running.run import Summary
from gridbench.bench.running.run_replay import RunTape
from gridbench.errors import BadInput
from gridbench.ingest.files.options import ReadOptions
from gridbench.settings import Document
from gridbench.steps import Event
from gridbench.store.destination import Destination
from gridbench.store.reader import StoredRun

Given = str | Path | Mapping[str, Any] | Document  # a built-in name, a path, or what the file would hold


def _bench(given: Given) -> Bench:
    given = Document(dict(given), "bench") if isinstance(given, Mapping) else given
    return parse_bench(given) if isinstance(given, Document) else load_bench(given)


def _drill_document(given: Given) -> Document:
    given = Document(dict(given), "drill") if isinstance(given, Mapping) else given
    return given if isinstance(given, Document) else read_drill(given)


def _seeded(drill: Drill, seed: int | None) -> Drill:
    return drill if seed is None else replace(drill, settings=drill.settings.model_copy(update={"seed": seed}))


def _destination(url: str | None, bench: Destination | None) -> Destination | None:
    if url is None:
        return bench
    return Document((bench.written() if bench else {}) | {"url": url}, "--influxdb").parse(Destination)


def check_drill(document: Document, live: bool) -> tuple[Bench, list[str]]:
    """Refuse a drill that could not be played to an end. Returns its bench, and the names of its steps and phases."""
    bench = bench_of(document)
    drill = parse_drill(document, bench.stage)
    with document.blame():
        if drill.settings.duration_s is None:
            raise BadInput("the drill needs a `duration`")
        if not live:
            check_virtual(bench, drill.settings.duration_s)
    return bench, [
        name for name in (*(step.name for step in drill.steps), *(p.name for p in drill.settings.phases)) if name
    ]


def run_drill(
    drill: Given | None,
    *,
    bench: Given | None = None,
    detectors: Sequence[str] = (),
    live: bool = False,
    seed: int | None = None,
    duration_s: float | None = None,
    loop: bool = False,
    out: str | Path | None = None,
    influxdb: str | None = None,
    report: bool = True,
    measures: Sequence[Measure] = (),
    companions: Sequence[Companion] = (),
    stopping: threading.Event | None = None,
) -> Summary:
    """Play a drill, on `bench` if that is given and otherwise on the bench that the drill names.

    Each of `detectors`, written NAME=MODEL, puts another model in the place of one of the bench's.
    """
    document = Document({}, "drill") if drill is None else _drill_document(drill)
    rig = bench_of(document) if bench is None else _bench(bench)
    for given in detectors:
        rig.swap_model(given)
    script = _seeded(parse_drill(document, rig.stage), seed)
    plan = Plan(
        mode="live" if live else "virtual",
        stage=rig.stage,
        drill=script,
        bench=rig.written(),
        name=rig.name if drill is None else script.name,
        duration_s=duration_s or (None if loop else script.settings.duration_s),
        influxdb=_destination(influxdb, rig.influxdb),
        out=None if out is None else Path(out),
        retention=rig.retention if live else None,
        bench_id=rig.id if live else None,
        loop=loop,
        is_recording=drill is None,
        measures=measures,
        stopping=stopping or threading.Event(),
    )
    return _reported(play_live(rig, plan, companions) if live else play_virtual(rig, plan), report)


def replay(
    recorded: str | Path,
    *,
    detectors: Sequence[str] = (),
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
    path = Path(recorded)
    options = Document(reading or {}, "reading").parse(ReadOptions)
    tape = RunTape(path, as_attacked=drill is None) if path.is_dir() else FileTape(path, options, source)
    stage = tape.stage(detectors)
    script = _seeded(tape.drill(stage) if drill is None else parse_drill(_drill_document(drill), stage), seed)
    if any(isinstance(step, Event) for step in script.steps):
        tape.remarks.append("Recorded data takes no events: those of the drill only mark stretches to score.")
    given = {"path": str(path.resolve()), "source": source, "reading": options.written(), "drill": drill is not None}
    plan = Plan(
        mode="replay",
        stage=stage,
        drill=script,
        bench={"sources": {source: {} for source in tape.sources}, "detectors": stage.written()},
        name=f"replay-{tape.name}",
        duration_s=stage.recorded_s,
        influxdb=_destination(influxdb, None),
        out=None if out is None else Path(out),
        replayed=given | {"detectors": list(detectors), "remarks": tape.remarks} | tape.lineage(),
        loop=tape.loop,
        inherited=tape.inherited(stage),
        stopping=stopping or threading.Event(),
    )
    return _reported(tape.play(plan), report)


def _reported(summary: Summary, wanted: bool) -> Summary:
    if not wanted:
        return summary
    from gridbench.reports.run_report import write_report  # a slow import, kept out of the start of a live run

    return summary | {"report": str(write_report(StoredRun(Path(summary["run"]))))}
