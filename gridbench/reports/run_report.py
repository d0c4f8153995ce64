"""A run's report: one HTML file that opens offline."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from markupsafe import Markup

from gridbench.core.errors import BadInput, unknown
from gridbench.core.settings import as_yaml
from gridbench.core.spans import TimeSpan
from gridbench.ingest.files.options import flag_of
from gridbench.reports import moments, one_line, run_plots, run_tables, words
from gridbench.reports.breaches.search import breaches
from gridbench.reports.close_ups import close_ups
from gridbench.reports.digest import NOTES_KEPT, Digest
from gridbench.reports.page import write_page
from gridbench.reports.tables import as_csv
from gridbench.reports.trips import pass_tables
from gridbench.scoring.stretch_summary import summary_of
from gridbench.scoring.summary import Summary
from gridbench.scoring.tallies import METRICS
from gridbench.store import layout
from gridbench.store.history import PastRun
from gridbench.store.listing import alarm_anchor
from gridbench.store.manifest import Manifest
from gridbench.store.reader import StoredRun
from gridbench.store.stretch import BenchStretch
from gridbench.store.stretch_remarks import deleted_remarks, first_few

MOST_STEPS, MOST_EPISODES = 200, 100
MOST_CLOSE_UPS = 40  # but each failed expectation has its own
CLOSE_UPS_OF_ONE_INCIDENT = 3  # of unlabelled alarms that overlap

T = TypeVar("T")


def write_report(
    run: StoredRun, out_of_time: Callable[[], bool] = lambda: False, kept_in: Path | None = None
) -> Path | None:
    """None if the time ran out first. `kept_in` is where the run's folder will be moved to, if it is not to stay."""
    summary, past = Summary.of_run(run), PastRun(run.folder, past_damage=True)
    gaps = past.deleted_spans()
    summary.remarks += first_few(deleted_remarks(map(past.stamped, gaps)))
    command = _command(run.manifest, kept_in or run.folder.resolve())
    return _write(run, summary, gaps, run.folder, shlex.join(command), out_of_time)


def write_stretch_report(stretch: BenchStretch, folder: Path, command: str, first_stream: str | None) -> Path | None:
    """Write a report in which every alarm has a close-up, as far as there is room. Those of one stream come first."""
    stretch.check_not_deleted()
    summary = summary_of(stretch)
    streams = [name for group in stretch.groups() for name in group.streams]
    if first_stream not in (None, *streams):
        raise BadInput(f"--stream: {unknown('stream', first_stream, streams)}")
    return _write(stretch, summary, stretch.gaps, folder, command, first_stream=first_stream)


def _write(
    run: StoredRun | BenchStretch,
    summary: Summary,
    gaps: Sequence[TimeSpan],
    folder: Path,
    command: str,
    out_of_time: Callable[[], bool] = lambda: False,
    first_stream: str | None = None,
) -> Path | None:
    def in_time(items: Iterable[T]) -> Iterator[T]:
        return takewhile(lambda _: not out_of_time(), items)

    manifest = run.manifest
    stretch = run if isinstance(run, BenchStretch) else None
    digest = Digest(run, summary, in_time, gaps)
    episodes = {name: run_tables.episodes(digest, name) for name in digest.detectors}
    failures = breaches(run, digest, in_time) if isinstance(run, StoredRun) else {}
    failed = list(dict.fromkeys(breach.moment for breach in failures.values() if breach.moment))
    mistakes = [one for found in episodes.values() for one in found if one.tone in ("bad", "warn")]
    mistakes.sort(key=lambda one: one.outcome != "missed")
    anchors = {
        moments.of_note(digest, note): alarm_anchor(note.detector, note.subject, note.time_ns)
        for note in (digest.notes("alarm") if stretch else ())
    }
    alarms = sorted(anchors, key=lambda one: (one.stream != first_stream, one.start_s < 0))
    unlabelled = moments.unlabelled_alarms(digest)
    first_unlabelled = [moment for place, moment in unlabelled if place < CLOSE_UPS_OF_ONE_INCIDENT]
    wanted = list(dict.fromkeys([*failed, *alarms, *(one.moment for one in mistakes), *first_unlabelled]))
    views = close_ups(run, digest, wanted[: max(MOST_CLOSE_UPS, len(failed))], in_time)
    if out_of_time():
        return None
    summary.remarks += run.damage
    of_attacks = {name for name, scores in summary.detectors.items() if scores.detects == "attacks"}
    return write_page(
        folder / layout.REPORT,
        "run.html",
        manifest=manifest,
        stretch=stretch,
        summary=summary,
        digest=digest,
        tables=run_tables,
        words=words,
        failures=failures,
        pass_tables=list(pass_tables(summary)),
        views=views,
        alarm_anchors=anchors,
        view_plots={moment: run_plots.of_close_up(digest, view) for moment, view in views.items()},
        views_left_out=len({*wanted, *(moment for _, moment in unlabelled)}) - len(views),
        detector_plots={name: run_plots.of_detector(digest, name, name in of_attacks) for name in digest.detectors},
        sensor_plots=list(run_plots.of_sensors(digest)),
        diagrams=_diagrams(digest),
        episodes=episodes,
        rocs=_rocs(digest),
        limits={"steps": MOST_STEPS, "episodes": MOST_EPISODES, "notes": NOTES_KEPT},
        scores_csv=f"data:text/csv;charset=utf-8,{quote(_scores_as_csv(summary))}",
        command=command,
        settings=as_yaml({"bench": manifest.bench, "drill": manifest.drill}),
    )


def _diagrams(digest: Digest) -> Iterator[tuple[str, Markup, dict[str, list[str]]]]:
    """Each grid, with every sensor that was attacked or suspected at some time."""
    traces = digest.traces.items()
    attacked = [f"{stream}.{name}" for stream, trace in traces for name in trace.attacked]
    drawn = {stream for stream, _ in traces}
    attacked += [stream for step in digest.summary.steps for stream in step.streams if stream not in drawn]
    suspects = list(dict.fromkeys(name for scores in digest.summary.detectors.values() for name in scores.suspects))
    zones = digest.manifest.zones
    for source, diagram in digest.manifest.diagrams.items():
        names = {"attacked": attacked, "suspect": suspects}
        names = {
            mark: [name for name in some if diagram.parts_of_sensors(source, [name], zones)]
            for mark, some in names.items()
        }
        if any(names.values()):
            marks = {mark: diagram.parts_of_sensors(source, some, zones) for mark, some in names.items()}
            yield source, one_line.as_svg(diagram, marks), names


def _rocs(digest: Digest) -> dict[str, Markup]:
    if not digest.rocs:
        return {}
    from gridbench.reports.roc_figure import as_figure  # Matplotlib is slow to import

    figures = {name: as_figure(twins, digest.manifest.models[name]) for name, twins in digest.rocs.items()}
    return {name: figure for name, figure in figures.items() if figure}


def _scores_as_csv(summary: Summary) -> str:
    parts = [("the whole run", summary.detectors)]
    parts += [(part.title, part.detectors) for part in (*summary.steps, *summary.phases)[:MOST_STEPS]]
    rows = [[title, name, *map(scores.metric, METRICS)] for title, some in parts for name, scores in some.items()]
    return as_csv(["part", "detector", *METRICS], rows)


def _command(manifest: Manifest, folder: Path) -> list[str]:
    """Spell out the command that repeats the run, so that it holds from any folder."""
    drill, seed = str(folder / layout.DRILL), ["--seed", str(manifest.seed)]
    if manifest.mode == "virtual" or "recording" in manifest.drill:
        return ["gridbench", "drill", drill, *seed]
    if manifest.mode == "live":
        timed = ["--duration", f"{manifest.duration_s:g}"] if manifest.duration_s else []
        looped = ["--loop"] if manifest.loop else []
        played = [] if manifest.shadow_drill else ["--drill", drill]  # a bench plays its shadow only without a drill
        return ["gridbench", "run", str(folder / layout.BENCH), *played, *timed, *looped, *seed]
    given = manifest.replayed
    assert given is not None
    options = given.reading | {
        "detector": [_with_full_path(one, manifest) for one in given.detectors],
        "guard": given.guards,
        "source": given.source,
        "drill": given.drill and drill,
    }
    command = ["gridbench", "replay", given.path, *given.stretch]
    for name, values in options.items():
        for value in filter(None, values if isinstance(values, list) else [values]):
            command += [flag_of(name), str(value)]
    return [*command, *seed]


def _with_full_path(given: str, manifest: Manifest) -> str:
    """A detector as `--detector` gave it, with the reference to its model that the run has kept."""
    name, _, model = given.rpartition("=")
    references = (used.model for key, used in manifest.models.items() if not name or key.partition("/")[0] == name)
    reference = next((one for one in references if name or Path(one).name in Path(model).parts), model)
    return f"{name}={reference}" if name else reference
