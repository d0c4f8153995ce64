"""Commands that make a run."""

from functools import partial
from typing import Annotated, Any

import typer

from gridbench.cli.app import Duration, Json, Out, Seed, app, console, show, stop_on_signals
from gridbench.cli.words import print_summary
from gridbench.errors import ServiceFailed

DEMO_S = 60.0

Influx = Annotated[str | None, typer.Option(metavar="URL", help="Also send the run to this InfluxDB.")]


def finish(summary: dict[str, Any], as_json: bool) -> None:
    show(summary, as_json, print_summary)
    if not summary["passed"]:
        raise typer.Exit(ServiceFailed.exit_code if summary["dead_sources"] else 1)


def _play(drill: str | None, as_json: bool, **settings: Any) -> None:
    with stop_on_signals() as stopping:
        from gridbench.bench.api import run_drill
        from gridbench.cli.live_view import live_view

        summary = run_drill(drill, companions=[partial(live_view, console(as_json))], stopping=stopping, **settings)
    finish(summary, as_json)


@app.command()
def demo(duration: Duration = None, out: Out = None, influxdb: Influx = None, as_json: Json = False) -> None:
    """The live demo bench under a drill, 60 s by default."""
    _play("demo", as_json, live=True, duration_s=duration or DEMO_S, loop=True, out=out, influxdb=influxdb)


@app.command()
def run(
    bench: Annotated[str, typer.Argument(help="A bench file, or a built-in name such as demo.")],
    drill: Annotated[str | None, typer.Option(help="A drill to play on it.")] = None,
    duration: Duration = None,
    loop: Annotated[bool, typer.Option("--loop", help="Repeat the drill for as long as the run lasts.")] = False,
    seed: Seed = None,
    out: Out = None,
    influxdb: Influx = None,
    as_json: Json = False,
) -> None:
    """A live bench, until Ctrl-C or the end of its drill."""
    _play(drill, as_json, bench=bench, live=True, duration_s=duration, loop=loop, seed=seed, out=out, influxdb=influxdb)


@app.command()
def drill(
    drill: Annotated[str, typer.Argument(help="A drill file.")],
    live: Annotated[bool, typer.Option("--live", help="In real time over real wires, not in virtual time.")] = False,
    seed: Seed = None,
    out: Out = None,
    influxdb: Influx = None,
    as_json: Json = False,
) -> None:
    """A scripted drill with a verdict. Exits with 1 if an expectation fails."""
    _play(drill, as_json, live=live, seed=seed, out=out, influxdb=influxdb)
