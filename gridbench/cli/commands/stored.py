"""Commands on what is stored: runs, models and recordings."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from gridbench.cli.app import app, console, show
from gridbench.cli.options.common import Dynamics, Json
from gridbench.cli.options.groups import options
from gridbench.cli.options.reading import reads_files
from gridbench.cli.output.case import print_case
from gridbench.cli.output.tables import table
from gridbench.core.errors import BadInput, ServiceFailed

EMPTY = "no text"
NAMES_SHOWN = 36
RunFolder = Annotated[Path, typer.Argument(help="A run's folder.")]


class TableName(StrEnum):
    samples = "samples"
    verdicts = "verdicts"
    events = "events"


def _print_channels(console: Console, result: dict[str, Any]) -> None:
    def shown(value: float | None) -> str:
        return "-" if value is None else f"{value:.7g}"

    rate = f" at {result['rate_hz']:g} a second" if result["rate_hz"] else ""
    console.print(f"{result['rows']:,} rows{rate}\n")
    rows = [
        (name, c["unit"] or "", shown(c["min"]), shown(c["mean"]), shown(c["max"]), c["missing"])
        for name, c in result["channels"].items()
    ]
    console.print(table(["Channel", "Unit", "Min", "Mean", "Max", "Missing"], rows, 2))


def _print_file(console: Console, result: dict[str, Any]) -> None:
    _print_channels(console, result)
    for name, values in result["text_columns"].items():
        console.print(
            f"Text column {name}: {', '.join(f'{text or EMPTY} ({n})' for text, n in list(values.items())[:5])}"
        )
    if result["first_time"] is not None:
        console.print(f"Its times run from {result['first_time']} to {result['last_time']}.")
    console.print(f"\nRead as: {'; '.join(result['read_as'])}.")
    console.print(f"As a recording: {result['recording']}", soft_wrap=True)
    for remark in result["remarks"]:
        console.print(remark, soft_wrap=True)


def _print_run(console: Console, result: dict[str, Any]) -> None:
    from gridbench.cli.output.summary import print_summary
    from gridbench.scoring.summary import Summary

    console.print(f"Run {result['id']}: {result['mode']}, from {result['started']}, seed {result['seed']}")
    _print_channels(console, result)
    print_summary(console, Summary.from_json(result, result["run"]))


def _show_with_damage(
    result: dict[str, Any], damage: list[str], as_json: bool, in_words: Callable[[Console, dict[str, Any]], None]
) -> None:
    """The result is of what is intact, which must not pass for the whole run."""
    show(result | ({"damage": damage} if damage else {}), as_json, in_words)
    for text in damage:
        console(as_json=True).print(f"Left out: {text}", style="red", soft_wrap=True)
    if damage:
        raise typer.Exit(ServiceFailed.exit_code)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more, which --json lists" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more


def print_model(console: Console, card: dict[str, Any]) -> None:
    from gridbench.reports.words import counted

    console.print(": ".join(filter(None, [card["name"], card["about"]])), style="bold")
    channels = _some([f"{name} ({unit})" if unit else name for name, unit in card["channels"].items()])
    window = f"{counted(card['window'], 'sample')} at {card['rate_hz']:g} Hz"
    console.print(f"Reads {'each sample' if card.get('any_rate') else window} of {channels}.")
    console.print(f"Says {_some(card['classes'])}.")
    for name, value in (card["settings"] | card["training"]).items():
        shown = ", ".join(f"{key} {part}" for key, part in value.items()) if isinstance(value, dict) else value
        console.print(f"  {name}: {shown}"[:300])
    for limit in card["limits"]:
        console.print(f"Limit: {limit}")
    console.print(f"Stored in {card['model']}", soft_wrap=True)


def _inspect_case(path: str, dynamics: Path | None) -> dict[str, Any] | None:
    """None if it is no case."""
    from gridbench.sim.devices.modbus import register_map_of
    from gridbench.sim.plants.grid.cases.reading import is_case
    from gridbench.sim.plants.grid.inspection import inspect_grid
    from gridbench.sim.plants.registry import GRIDS, load_grid

    if Path(path).suffix.lower() == ".dyr":
        raise BadInput(f"{path}: a dyr file goes with its network; use `gridbench inspect CASE --dynamics {path}`")
    is_built_in = path in GRIDS and not Path(path).exists()
    if not (is_built_in or dynamics or is_case(Path(path))):
        return None
    plant = GRIDS[path] if is_built_in and not dynamics else load_grid(Path(path).stem, path, dynamics)[0]
    return inspect_grid(plant.grid) | {"registers": register_map_of(plant).written()}


@app.command()
@reads_files
def inspect(
    path: Annotated[str, typer.Argument(help="A recording, table, run, model or case, or a built-in name.")],
    dynamics: Dynamics = None,
    as_json: Json = False,
    reading: Any = None,
) -> None:
    """What a recording, table, run, model or case holds, and how it was read."""
    from gridbench.models import files
    from gridbench.store.reader import StoredRun, is_run
    from gridbench.store.statistics import channel_statistics

    if case := _inspect_case(path, dynamics):
        show(case, as_json, print_case)
    elif is_run(Path(path)):
        run = StoredRun(Path(path), past_damage=True)
        result = {"kind": "run"} | run.manifest.as_json() | run.summary_json() | channel_statistics(run)
        _show_with_damage(result, run.damage, as_json, _print_run)
    elif files.is_model(path):
        from gridbench.evaluation.loading import load_detector

        show(files.describe(path, load_detector(path)), as_json, print_model)
    elif Path(path).is_dir():
        raise BadInput(f"{path}: this folder is neither a run nor a model")
    else:
        from gridbench.ingest.files.recordings import describe_file
        from gridbench.sim.plants.description import groups_of
        from gridbench.sim.plants.registry import PLANTS

        show(describe_file(Path(path), reading, groups_of(PLANTS)), as_json, _print_file)


@app.command()
def export(
    run: RunFolder,
    to: Annotated[Path, typer.Option(metavar="FILE", help="A .csv or .parquet file.")],
    table: TableName = TableName.samples,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """A run's samples, verdicts or events, as CSV or Parquet."""
    from gridbench.store import export
    from gridbench.store.reader import StoredRun

    stored = StoredRun(run, past_damage=True)
    rows = export.export(stored, to, table.value, force)
    words = f"Wrote {rows:,} rows of {table.value} to {to}"
    result = {"file": str(to), "table": table.value, "rows": rows}
    _show_with_damage(result, stored.damage, as_json, lambda console, _: console.print(words))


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
    _show_with_damage(result, forwarder.damage, as_json, lambda console, _: console.print(words))
    if refused:
        raise typer.Exit(ServiceFailed.exit_code)


@app.command()
def report(run: RunFolder, as_json: Json = False) -> None:
    """Write a run's HTML report again, or that of a run which was killed."""
    from gridbench.reports.run_report import write_report
    from gridbench.store.reader import StoredRun

    stored = StoredRun(run, past_damage=True)
    path = write_report(stored)
    words = f"Report: {path}"
    _show_with_damage({"report": str(path)}, stored.damage, as_json, lambda out, _: out.print(words, soft_wrap=True))
