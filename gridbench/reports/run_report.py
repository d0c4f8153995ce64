"""A run's report: one HTML file that opens offline."""

import math
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gridbench.ingest.files.options import flag_of
from gridbench.reports.digest import NOTES_KEPT, Digest, Scores, Trace
from gridbench.reports.page import ATTACKED, CLEAN, EVENT, STABLE, as_svg, styled, write_page
from gridbench.reports.roc import Roc
from gridbench.scoring.summary import Summary
from gridbench.settings import as_yaml
from gridbench.store import layout
from gridbench.store.manifest import ModelUsed
from gridbench.store.reader import StoredRun
from gridbench.streams import ABSENT, NORMAL, Flags, Note

CHANNELS_SHOWN, STREAMS_LISTED = 12, 100
WIDTH_IN = 11.0

T = TypeVar("T")


def write_report(run: StoredRun, out_of_time: Callable[[], bool] = lambda: False) -> Path | None:
    """None if the time ran out first."""

    def in_time(items: Iterable[T]) -> Iterator[T]:
        return takewhile(lambda _: not out_of_time(), items)

    manifest = run.manifest
    summary = Summary.of_run(run)
    digest = Digest(run, summary.duration_s, in_time(run.records()))
    with styled():
        traces = {name: as_svg(_traces(name, trace, digest)) for name, trace in in_time(sorted(digest.traces.items()))}
        curves = {name: as_svg(_scores(name, scores, digest)) for name, scores in in_time(digest.scores.items())}
        figures = {name: _roc(twins, manifest.models[name]) for name, twins in digest.rocs.items()}
        rocs = {name: as_svg(figure) for name, figure in figures.items() if figure}
    if out_of_time():
        return None
    summary.remarks += run.damage
    confusions = {name: _confusions(scores, manifest.models[name].classes) for name, scores in digest.scores.items()}
    return write_page(
        run.folder / layout.REPORT,
        "run.html",
        manifest=manifest,
        summary=summary,
        digest=digest,
        traces=traces,
        curves=curves,
        rocs=rocs,
        confusions=confusions,
        streams=summary.streams_troubled_first()[:STREAMS_LISTED],
        notes_kept=NOTES_KEPT,
        command=shlex.join(_command(run)),
        settings=as_yaml({"bench": manifest.bench, "drill": manifest.drill}),
    )


def _shade(
    axes: Axes, spans_s: list[tuple[float, float]], colour: str, band: tuple[float, float], alpha: float
) -> None:
    axes.broken_barh(spans_s, band, transform=axes.get_xaxis_transform(), color=colour, alpha=alpha, linewidth=0)


def _spans(notes: list[Note], digest: Digest) -> list[tuple[float, float]]:
    # Several detectors note the same true event.
    spans = {(digest.seconds(note.time_ns), digest.seconds(note.end_ns)) for note in notes}
    return [(start_s, max(end_s - start_s, digest.duration_s / 600)) for start_s, end_s in sorted(spans)]


def _runs_of(flags: Flags, bin_s: float, centred: bool = True) -> list[tuple[float, float]]:
    edges = np.flatnonzero(np.diff(np.r_[0, flags, 0])).reshape(-1, 2)
    return [((start - centred / 2) * bin_s, (end - start) * bin_s) for start, end in edges]


def _traces(stream: str, trace: Trace, digest: Digest) -> Figure:
    present = np.flatnonzero(~np.isnan(trace.extremes["clean"][0]).all(axis=0)).tolist()
    shown = sorted(sorted(present, key=lambda column: not trace.touched[:, column].any())[:CHANNELS_SHOWN]) or [0]
    across = min(3, len(shown))
    down = math.ceil(len(shown) / across)
    figure = Figure((WIDTH_IN, 1.55 * down + 0.45))
    height_in = figure.get_figheight()
    margins = {"left": 0.06, "right": 0.99, "top": 1 - 0.25 / height_in, "bottom": 0.45 / height_in}
    cells = figure.add_gridspec(down, across, hspace=0.5, wspace=0.22, **margins)
    events = _spans([note for note in digest.notes("event") if note.subject == stream], digest)
    for position, column in enumerate(shown):
        axes = figure.add_subplot(cells[position])
        channel = trace.group.channels[column]
        _shade(axes, events, EVENT, (0, 1), 0.25)
        _shade(axes, _runs_of(trace.touched[:, column], trace.bin_s), ATTACKED, (0, 1), 0.08)
        _shade(axes, _runs_of(trace.lost[:, column], trace.bin_s), ATTACKED, (0, 0.06), 0.9)
        axes.plot(*trace.line("seen", column), color=ATTACKED, linewidth=0.9)
        axes.plot(*trace.line("clean", column), color=CLEAN, linewidth=0.9)
        axes.set(
            title=f"{channel.name} ({channel.unit})" if channel.unit else channel.name, xlim=(0, digest.duration_s)
        )
        axes.locator_params(nbins=4)
        if position >= len(shown) - across:
            axes.set_xlabel("seconds")
    return figure


def _scores(detector: str, scores: Scores, digest: Digest) -> Figure:
    figure = Figure((WIDTH_IN, 2.7))
    figure.subplots_adjust(left=0.06, right=0.99, top=0.91, bottom=0.16, hspace=0.45)
    upper, lower = figure.subplots(2, sharex=True)
    at_s, sop, wrong, wrong_clean = scores.lines()
    upper.step(at_s, sop, where="post", color=STABLE)
    lower.step(at_s, wrong, where="post", color=ATTACKED)
    lower.step(at_s, wrong_clean, where="post", color=CLEAN)
    events = _spans([note for note in digest.notes("event") if note.detector == detector], digest)
    for axes, title in ((upper, "SOP"), (lower, "Misclassification" if scores.confusion["clean"] else "No labels")):
        _shade(axes, events, EVENT, (0, 1), 0.25)
        _shade(axes, _runs_of(scores.touched, scores.bin_s, centred=False), ATTACKED, (0, 1), 0.08)
        axes.set(title=title, xlim=(0, digest.duration_s), ylim=(-0.06, 1.06), yticks=[0, 0.5, 1])
    lower.set_xlabel("seconds")
    return figure


def _roc(twins: tuple[Roc, Roc], model: ModelUsed) -> Figure | None:
    figure = Figure((WIDTH_IN, 3.4))
    figure.subplots_adjust(left=0.06, right=0.34, top=0.91, bottom=0.14)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey", label="chance, area 0.5")
    for roc, twin, colour in zip(twins[::-1], ("attacked", "clean"), (ATTACKED, CLEAN), strict=True):
        if curve := roc.curve(model.threshold or 0.0, model.classes[0] == NORMAL):
            axes.plot(curve.false_share, curve.found_share, color=colour, label=f"{twin}, area {curve.area:.3f}")
            axes.plot(*curve.at_threshold, "o", color=colour)
    axes.set(title="ROC curve", xlabel="share of normal windows in alarm", ylabel="share of event windows in alarm")
    axes.legend(loc="center left", bbox_to_anchor=(1.05, 0.5), frameon=False)
    return figure if len(axes.lines) > 1 else None


def _confusions(scores: Scores, classes: list[str]) -> list[dict[str, Any]]:
    titles = {"clean": "Clean twin, by truth", "seen": "Attacked twin, by truth"}
    if not scores.confusion["clean"]:
        titles = {"twins": "Attacked twin, by clean verdict"}
    return [_matrix(title, scores.confusion[key], classes) for key, title in titles.items()]


def _matrix(title: str, counts: Counter[tuple[str, str]], classes: list[str]) -> dict[str, Any]:
    actual = {row for row, _ in counts}
    rows = [name for name in classes if name in actual] + sorted(actual - set(classes))
    columns = [*classes, ABSENT] if any(said == ABSENT for _, said in counts) else classes
    return {"title": title, "columns": columns, "rows": {row: [counts[row, said] for said in columns] for row in rows}}


def _command(run: StoredRun) -> list[str]:
    manifest = run.manifest
    drill = str(run.folder / layout.DRILL)
    if manifest.mode == "virtual":
        return ["gridbench", "drill", drill]
    if manifest.mode == "live":
        timed = ["--duration", f"{manifest.duration_s:g}"] if manifest.duration_s else []
        looped = ["--loop"] if manifest.loop else []
        return ["gridbench", "run", str(run.folder / layout.BENCH), "--drill", drill, *timed, *looped]
    given = manifest.replayed
    assert given is not None
    options = given.reading | {
        "detector": given.detectors,
        "source": given.source,
        "drill": given.drill and drill,
    }
    command = ["gridbench", "replay", given.path]
    for name, values in options.items():
        for value in filter(None, values if isinstance(values, list) else [values]):
            command += [flag_of(name), str(value)]
    return command
