"""Commands that help to set a bench up."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from gridbench.cli.app import app, show
from gridbench.cli.options.common import Json, seconds_option
from gridbench.cli.options.groups import options
from gridbench.core.errors import BadInput, ServiceFailed


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path(), as_json: Json = False) -> None:
    """Write a starter bench and drill, with JSON Schemas for editors."""
    from gridbench.bench.files import schemas

    starter = files("gridbench.bench.files") / "starter"
    texts = {name: (starter / name).read_text(encoding="utf-8") for name in ("bench.yaml", "drill.yaml", "probe.yaml")}
    if taken := [name for name in texts if (folder / name).exists()]:
        raise BadInput(f"{folder / taken[0]} exists already; choose another folder")
    texts["bench.schema.json"] = json.dumps(schemas.bench_schema(), indent=1)
    texts["drill.schema.json"] = json.dumps(schemas.drill_schema(), indent=1)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{error.filename}: {error.strerror}") from None
    words = f"Wrote {', '.join(texts)}.\nNext: gridbench drill {folder / 'drill.yaml'}"
    show({"files": [str(folder / name) for name in texts]}, as_json, lambda console, _: console.print(words))


grafana = typer.Typer(help="Install the dashboards and alert rules in your Grafana.", no_args_is_help=True)
app.add_typer(grafana, name="grafana")


@grafana.command()
def push(
    url: Annotated[str, typer.Option(help="Grafana's address.")] = "http://127.0.0.1:3000",
    influxdb: Annotated[
        str, typer.Option(metavar="URL", help="InfluxDB's address as Grafana sees it.")
    ] = "http://127.0.0.1:8086",
    database: Annotated[str, typer.Option(metavar="NAME")] = "gridbench",
    as_json: Json = False,
) -> None:
    """Install the data source, dashboards and alert rules. The token comes from GRIDBENCH_GRAFANA_TOKEN."""
    from gridbench.dashboards.grafana import push
    from gridbench.store.destination import Destination

    def in_words(console: Console, result: dict[str, Any]) -> None:
        for title, address in result["dashboards"].items():
            console.print(f"{title}: {address}", soft_wrap=True)
        console.print(f"{len(result['alerts'])} alert rules. Data source: {result['data_source']['message']}")

    result = push.push(url, options(Destination, url=influxdb, database=database))
    show(result, as_json, in_words)
    if not result["data_source"]["works"]:
        raise typer.Exit(ServiceFailed.exit_code)


@app.command()
def doctor(
    bench: Annotated[str, typer.Argument(help="A bench file.")] = "bench.yaml",
    listen: Annotated[float | None, seconds_option(help="How long to listen to each link; 4 s by default.")] = None,
    points: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Instead, print a map of the points that this device offers.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Try each link of a bench, and say what is wrong. It writes to no device."""
    from gridbench.bench.doctor import examine, starter_map
    from gridbench.bench.files.bench_file import load_bench
    from gridbench.core.settings import as_yaml

    if points is not None:
        show(starter_map(bench, points), as_json, lambda _console, layout: typer.echo(as_yaml(layout), nl=False))
        return

    def in_words(console: Console, result: dict[str, Any]) -> None:
        for name, link in result["links"].items():
            console.print(
                f"{'ok  ' if link['ok'] else 'FAIL'}  {name}: {link['found']}", style="green" if link["ok"] else "red"
            )
            for problem in link["problems"]:
                console.print(f"      {problem}", soft_wrap=True)

    result = examine(load_bench(bench), listen or 4.0)
    show(result, as_json, in_words)
    if not result["passed"]:
        raise typer.Exit(ServiceFailed.exit_code)
