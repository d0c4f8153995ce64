"""Commands on what is stored: runs, models and recordings."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from gridbench.cli.app import app, console, show
from gridbench.cli.commands.measuring import report_folder
from gridbench.cli.options.common import CaseBench, Dynamics, Everything, Json, Out
from gridbench.cli.options.groups import options
from gridbench.cli.options.reading import reads_files
from gridbench.cli.options.stretches import PANEL, BenchName, From, RunsFolder, StretchChoice, To
from gridbench.cli.output.case import print_case
from gridbench.cli.output.history import about_stretch, print_remarks
from gridbench.cli.output.inspected import print_file, print_model, print_run
from gridbench.cli.output.repeating import this_command
from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.core.words import counted

if TYPE_CHECKING:
    from gridbench.store.history import PastRun

RunFolder = Annotated[Path, typer.Argument(help="A run's folder.")]


class TableName(StrEnum):
    samples = "samples"
    verdicts = "verdicts"
    events = "events"


def show_with_damage(
    result: dict[str, Any], damage: list[str], as_json: bool, in_words: Callable[[Console, dict[str, Any]], None]
) -> None:
    """The result is of what is intact, which must not pass for the whole run."""
    show(result | ({"damage": damage} if damage else {}), as_json, in_words)
    for text in damage:
        console(as_json=True).print(f"Left out: {text}", style="red", soft_wrap=True)
    if damage:
        raise typer.Exit(ServiceFailed.exit_code)


def _inspect_case(path: str, dynamics: Path | None, currents: bool) -> dict[str, Any] | None:
    """None if it is no case."""
    from gridbench.sim.devices.modbus import register_map_of
    from gridbench.sim.plants.grid.cases.reading import is_case
    from gridbench.sim.plants.grid.inspection import inspect_grid
    from gridbench.sim.plants.registry import GRIDS, load_grid

    if Path(path).suffix.lower() == ".dyr":
        raise BadInput(f"{path}: a dyr file goes with its network; use `gridbench inspect CASE --dynamics {path}`")
    is_built_in = path in GRIDS and not Path(path).exists()
    if not (is_built_in or dynamics or is_case(Path(path))):
        if currents:
            raise BadInput(f"--currents is for a grid, and {path} is no case")
        return None
    is_as_built = is_built_in and not (dynamics or currents)
    plant = GRIDS[path] if is_as_built else load_grid(Path(path).stem, path, dynamics, currents=currents)[0]
    return inspect_grid(plant.grid) | {"registers": register_map_of(plant).written()}


@app.command()
@reads_files
def inspect(
    path: Annotated[str, typer.Argument(help="A recording, table, run, model or case, or a built-in name.")],
    dynamics: Dynamics = None,
    bench: CaseBench = None,
    registers: Annotated[bool, typer.Option("--registers", help="List a case's Modbus registers.")] = False,
    currents: Annotated[bool, typer.Option("--currents", help="List a case's registers with its currents.")] = False,
    everything: Everything = False,
    as_json: Json = False,
    reading: Any = None,
) -> None:
    """Show what a recording, table, run, model or case holds, and how it was read."""
    from gridbench.models import files
    from gridbench.store.reader import StoredRun, is_run
    from gridbench.store.statistics import channel_statistics

    if case := _inspect_case(path, dynamics, currents):
        show(case, as_json, partial(print_case, everything=everything, registers=registers or currents))
    elif registers:
        raise BadInput(f"--registers is for a grid, and {path} is no case")
    elif is_run(Path(path)):
        run = StoredRun(Path(path), past_damage=True)
        result = {"kind": "run"} | run.manifest.as_json() | run.summary_json() | channel_statistics(run)
        show_with_damage(result, run.damage, as_json, partial(print_run, everything=everything))
    elif bench or files.is_model(path):
        from gridbench.bench.files.for_models import model_for

        detector = model_for(path, bench)
        card = files.describe(path if files.is_model(path) else detector.card.name, detector)
        show(card, as_json, partial(print_model, everything=everything))
    elif Path(path).is_dir():
        raise BadInput(f"{path}: this folder is neither a run nor a model")
    else:
        from gridbench.ingest.files.recordings import describe_file
        from gridbench.sim.plants.description import groups_of
        from gridbench.sim.plants.registry import PLANTS

        contents = describe_file(Path(path), reading, groups_of(PLANTS))
        show(contents, as_json, partial(print_file, everything=everything))


def _file_and_end(to: list[str], out: Path | None) -> tuple[Path, str | None]:
    """Sort out `--to FILE` and `--to TIME`. No time ends in .csv or .parquet, so neither can be taken for the other."""
    from gridbench.core.local_times import EXAMPLES, looks_like_a_time

    files, times = [out] if out else [], []
    for text in to:
        if Path(text).suffix.lower() in (".csv", ".parquet"):
            files.append(Path(text))
        elif looks_like_a_time(text):
            times.append(text)
        else:
            raise BadInput(f"--to {text}: a file's name must end in .csv or .parquet, and a time is like {EXAMPLES}")
    if len(files) != 1:
        raise BadInput("name one .csv or .parquet file to write, with --out FILE or --to FILE")
    if len(times) > 1:
        raise BadInput(f"--to gives more than one time: {', '.join(times)}")
    return files[0], next(iter(times), None)


def _about_deleted(run: "PastRun") -> dict[str, Any]:
    from gridbench.store.stretch_remarks import deleted_remarks, first_few

    remarks = first_few(deleted_remarks(map(run.stamped, run.deleted_spans())))
    return {"remarks": remarks} if remarks else {}


def _printing(words: str) -> Callable[[Console, dict[str, Any]], None]:
    def in_words(console: Console, result: dict[str, Any]) -> None:
        print_remarks(console, result)
        console.print(words, soft_wrap=True)

    return in_words


@app.command()
def export(
    run: RunsFolder = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The .csv or .parquet file to write.")] = None,
    table: TableName = TableName.samples,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    start: From = None,
    to: Annotated[
        list[str] | None,
        typer.Option(metavar="TIME_OR_FILE", help="Its end; or, in place of --out, the file.", rich_help_panel=PANEL),
    ] = None,
    bench: BenchName = None,
    as_json: Json = False,
) -> None:
    """Save the samples, verdicts or events of a run or a stretch of time, as CSV or Parquet."""
    from gridbench.store import export
    from gridbench.store.history import PastRun

    file, end = _file_and_end(to or [], out)
    choice = StretchChoice(start, end, bench)
    if choice.takes_the_place_of(run):
        stretch = choice.find(run, past_damage=True)
        about = about_stretch(stretch)
        if_empty = " ".join([f"there are no {table.value} of {stretch}.", *about["remarks"], *stretch.damage])
        rows = export.export(stretch, file, table.value, force, if_empty)
        damage, what = stretch.damage, f"{table.value} of {stretch},"
    else:
        stored = PastRun(run or Path(), past_damage=True)
        deleted = _about_deleted(stored).get("remarks")
        if_empty = " ".join([f"{run}: no {table.value} are left.", *deleted]) if deleted else ""
        rows = export.export(stored, file, table.value, force, if_empty)
        about = _about_deleted(stored)  # again, since retention may have been at work meanwhile
        damage, what = stored.damage, table.value
    result = {"file": str(file), "table": table.value, "rows": rows} | about
    show_with_damage(result, damage, as_json, _printing(f"Wrote {counted(rows, 'row')} of {what} to {file}"))


@app.command()
def sync(
    run: RunFolder,
    url: Annotated[str, typer.Option(help="InfluxDB's address, such as http://127.0.0.1:8086.")],
    database: Annotated[str, typer.Option(metavar="NAME")] = "gridbench",
    again: Annotated[bool, typer.Option("--again", help="Also send what this server has had before.")] = False,
    as_json: Json = False,
) -> None:
    """Send a run to InfluxDB, from where the last attempt stopped."""
    from gridbench.store.destination import Destination
    from gridbench.store.forwarder import Forwarder

    forwarder = Forwarder(run, options(Destination, url=url, database=database), again)
    forwarder.sync()
    result = {"run": str(run)} | forwarder.summary().as_json()
    refused = f"; {result['refused']:,} were refused ({result['error'] or 'earlier'})" if result["refused"] else ""
    words = f"Sent {result['sent']:,} points to {result['url']}{refused}"
    show_with_damage(result, forwarder.damage, as_json, lambda console, _: console.print(words))
    if refused:
        raise typer.Exit(ServiceFailed.exit_code)


@app.command()
def report(
    run: RunsFolder = None,
    start: From = None,
    end: To = None,
    bench: BenchName = None,
    stream: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its alarms get the first close-ups.", rich_help_panel=PANEL)
    ] = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Write the HTML report of a run, even a killed one, or of a stretch of time."""
    from gridbench.reports.run_report import write_report, write_stretch_report
    from gridbench.store.history import PastRun

    choice = StretchChoice(start, end, bench)
    if choice.takes_the_place_of(run):
        stretch = choice.find(run, past_damage=True)
        with report_folder(out, "report") as folder:
            path = write_stretch_report(stretch, folder, this_command(), stream)
        about, damage = about_stretch(stretch), stretch.damage
    elif out or stream:
        raise BadInput("--out and --stream go with --from and --to; a whole run's report is written into its folder")
    else:
        stored = PastRun(run or Path(), past_damage=True)
        path = write_report(stored)
        about, damage = _about_deleted(stored), stored.damage
    show_with_damage({"report": str(path)} | about, damage, as_json, _printing(f"Report: {path}"))
