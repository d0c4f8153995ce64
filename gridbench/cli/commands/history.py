"""Commands on what has happened, across runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from gridbench.cli.app import app, show
from gridbench.cli.commands.stored import show_with_damage
from gridbench.cli.options.common import Json
from gridbench.cli.options.stretches import BenchName, From, RunsFolder, StretchChoice, To
from gridbench.cli.output.history import print_alarms, print_remarks, print_runs
from gridbench.core.errors import BadInput

if TYPE_CHECKING:
    from gridbench.store.history import RunsInFolder


def _runs_in(folder: Path | None) -> "RunsInFolder":
    """An empty list would pass for a quiet bench, so a folder with no runs at all is refused."""
    from gridbench.store.history import RunsInFolder

    found = RunsInFolder.find(folder or Path())
    if not found.runs and not found.unreadable:
        raise BadInput(f"{found.folder.resolve()}: no run is here; name the folder in which the bench was started")
    return found


@app.command()
def runs(
    folder: RunsFolder = None, start: From = None, end: To = None, bench: BenchName = None, as_json: Json = False
) -> None:
    """List the runs in a folder, also those that are live or were killed."""
    from gridbench.core.local_times import span_in_words
    from gridbench.store.listing import listed_runs

    span, found = StretchChoice(start, end).span(), _runs_in(folder)
    listed = [run.as_json() for run in listed_runs(found.chosen(bench, also_simulated=True), span)]
    remarks = [] if listed else [f"No run was recorded {span_in_words(span)}."]
    show_with_damage({"runs": listed, "remarks": remarks}, found.damage, as_json, print_runs)


@app.command()
def alarms(
    folder: RunsFolder = None,
    start: From = None,
    end: To = None,
    bench: BenchName = None,
    everything: Annotated[bool, typer.Option("--all", help="Also those of virtual drills and replays.")] = False,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the newest N.")] = None,
    as_json: Json = False,
) -> None:
    """List the alarms of live runs, each with the command for its close-up."""
    from gridbench.core.local_times import length_in_words, span_in_words
    from gridbench.reports.words import counted
    from gridbench.store.listing import listed_alarms

    span, found = StretchChoice(start, end).span(), _runs_in(folder)
    chosen = [run for run in found.chosen(bench, everything) if run.spans_stamped_within(span)]
    listed = listed_alarms(found.folder, chosen, span)
    recorded_ns = sum(own.length_ns for run in chosen for own in run.spans_stamped_within(span))
    when = span_in_words(span) if start or end else "in all"
    recorded = f"{length_in_words(recorded_ns)}, in {counted(len(chosen), 'run' if everything else 'live run')}"
    remarks = [f"{counted(len(listed), 'alarm')} {when}. Time recorded: {recorded}."]
    if last is not None and len(listed) > last:
        listed = listed[-last:]
        remarks.append(f"Only the newest {last:,} are listed.")
    result = {"alarms": [alarm.as_json() for alarm in listed], "remarks": remarks}
    show_with_damage(result, found.damage, as_json, print_alarms)


@app.command()
def pin(
    run: RunsFolder = None,
    start: From = None,
    end: To = None,
    bench: BenchName = None,
    off: Annotated[bool, typer.Option("--off", help="Take the pin off, so that retention may delete it.")] = False,
    as_json: Json = False,
) -> None:
    """Protect a run, or a stretch of time, from deletion by retention."""
    from gridbench.core.spans import ALWAYS, TimeSpan, parts_within
    from gridbench.store import pins
    from gridbench.store.history import PastRun
    from gridbench.store.listing import listed_runs
    from gridbench.store.stretch_remarks import deleted_remarks, first_few

    choice = StretchChoice(start, end, bench)
    span = choice.span()
    chosen = choice.find(run, True).runs if choice.takes_the_place_of(run) else [PastRun(run or Path(), True)]
    deleted, is_any_left = [], False
    for one in chosen:
        with_its_future = TimeSpan(one.span.start_ns, one.span.end_ns + 10**18)
        spans = one.steps.stamped_within(span, with_its_future) if choice.has_times else [ALWAYS]
        (pins.unpin if off else pins.pin)(one, spans)
        gone = one.deleted_spans()
        deleted += [one.stamped(part) for own in spans for part in parts_within(gone, own)]
        is_any_left = is_any_left or any(own.within(one.span).without(gone) for own in spans)
    if not off and not is_any_left:
        raise BadInput(" ".join(["there is nothing left to pin.", *first_few(deleted_remarks(deleted))]))
    remarks = [] if off else first_few(deleted_remarks(deleted))
    show({"runs": [one.as_json() for one in listed_runs(chosen, ALWAYS)], "remarks": remarks}, as_json, _print_pins)


def _print_pins(console: Console, result: dict[str, Any]) -> None:
    from gridbench.core.local_times import parse_time, span_in_words
    from gridbench.core.spans import TimeSpan

    for run in result["runs"]:
        spans = (TimeSpan(parse_time(start, 0), parse_time(end, 0)) for start, end in run["pinned"])
        how = "whole" if run["is_pinned_whole"] else ", and ".join(map(span_in_words, spans))
        console.print(f"{run['run']} is {f'pinned {how}' if how else 'not pinned'}.", soft_wrap=True)
    print_remarks(console, result)
