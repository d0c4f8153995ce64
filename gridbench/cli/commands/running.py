"""Commands that make a run."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from gridbench.cli.app import app, console, show
from gridbench.cli.commands.measuring import print_findings, report_folder
from gridbench.cli.options.common import (
    Duration,
    Everything,
    Guards,
    Json,
    Out,
    Scheduler,
    Seed,
    Swaps,
    WorkerCount,
    seconds_option,
)
from gridbench.cli.options.reading import reads_files
from gridbench.cli.options.stretches import BenchName, From, StretchChoice, To
from gridbench.cli.output.json_output import print_json
from gridbench.cli.output.repeating import this_command
from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.core.stopping import stop_on_signals

if TYPE_CHECKING:
    from gridbench.bench.running.run import Observer
    from gridbench.scoring.summary import Summary

DEMO_S = 60.0

Influx = Annotated[str | None, typer.Option(metavar="URL", help="Also send the run to this InfluxDB.")]
Junit = Annotated[
    Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write the expectations as JUnit XML.")
]

Address = Annotated[
    str, typer.Option("--console", metavar="HOST:PORT", help="Where the console listens (port 0 is any), or off.")
]
CONSOLE = "127.0.0.1:0"


class Printing(NamedTuple):
    """How a run's result is to be given."""

    as_json: bool
    everything: bool
    junit: Path | None = None


def finish(summary: "Summary", printing: Printing) -> None:
    from gridbench.cli.output.summary import print_summary
    from gridbench.reports.junit import write_junit

    if printing.junit:
        write_junit([(summary.name, summary)], printing.junit)
    print_summary(console(printing.as_json), summary, printing.everything)
    if printing.as_json:
        print_json(summary.as_json())
    if summary.passed is False:
        raise typer.Exit(ServiceFailed.exit_code if summary.dead_sources else 1)


def _play(drill: str | None, printing: Printing, address: str = "off", **settings: Any) -> None:
    terminal = console(printing.as_json)
    with stop_on_signals() as stopping, ExitStack() as stack:
        from gridbench.bench.api import play_drill
        from gridbench.cli.output.live_view import LiveView
        from gridbench.cli.output.service_manager import ServiceManager
        from gridbench.dashboards.console.server import ConsoleServer

        observers: list[Observer] = [LiveView(terminal)]
        if manager := ServiceManager.from_environment():
            observers.append(stack.enter_context(manager))
        if address != "off":
            say = partial(terminal.print, soft_wrap=True)
            observers.insert(0, stack.enter_context(ConsoleServer(address, say, terminal.is_terminal)))
        summary = play_drill(drill, observers=observers, stopping=stopping, **settings)
    finish(summary, printing)


def _play_on(drill: str, on: str, printing: Printing, **settings: Any) -> None:
    with stop_on_signals() as stopping:
        from gridbench.bench.api import play_drill_on

        say = partial(console(printing.as_json).print, soft_wrap=True)
        summary = play_drill_on(drill, on, say=say, stopping=stopping, **settings)
    finish(summary, printing)


@app.command()
def demo(
    duration: Duration = None,
    out: Out = None,
    influxdb: Influx = None,
    address: Address = CONSOLE,
    everything: Everything = False,
    as_json: Json = False,
) -> None:
    """Watch attacks on a simulated grid, live, for 60 s."""
    printing = Printing(as_json, everything)
    _play("demo", printing, address, live=True, duration_s=duration or DEMO_S, loop=True, out=out, influxdb=influxdb)


@app.command()
def run(
    bench: Annotated[str, typer.Argument(help="A bench file, or a built-in name such as demo.")],
    drill: Annotated[str | None, typer.Option(help="A drill to play on it.")] = None,
    duration: Duration = None,
    loop: Annotated[bool, typer.Option("--loop", help="Repeat the drill for as long as the run lasts.")] = False,
    seed: Seed = None,
    out: Out = None,
    influxdb: Influx = None,
    address: Address = CONSOLE,
    everything: Everything = False,
    as_json: Json = False,
) -> None:
    """Run a bench live, until Ctrl-C or the end of its drill."""
    _play(
        drill,
        Printing(as_json, everything),
        address,
        bench=bench,
        live=True,
        duration_s=duration,
        loop=loop,
        seed=seed,
        out=out,
        influxdb=influxdb,
    )


@app.command()
def drill(
    drills: Annotated[list[str], typer.Argument(metavar="FILE_OR_FOLDER...", help="A drill, or a suite of several.")],
    live: Annotated[bool, typer.Option("--live", help="In real time over real wires, not in virtual time.")] = False,
    on: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Play it on a running bench: its run's folder, one above that, or its name."),
    ] = None,
    armed: Annotated[
        bool, typer.Option("--armed", help="With --on: let its attacks reach the actions and the proxies.")
    ] = False,
    one_pass: Annotated[
        bool, typer.Option("--one-pass", help="Leave out the pass without attacks. A device then has no SOP.")
    ] = False,
    detector: Swaps = None,
    guard: Guards = None,
    seed: Seed = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, max=10_000, help="Play each on this many seeds, and give intervals.")
    ] = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    out: Out = None,
    influxdb: Influx = None,
    junit: Junit = None,
    everything: Everything = False,
    as_json: Json = False,
) -> None:
    """Play a script of events and attacks, or a suite of them. Exits with 1 if any fails."""
    if armed and on is None:
        raise BadInput("--armed goes with --on; a drill that starts its own bench is always armed")
    if on is not None:
        others: dict[str, Any] = {"--detector": detector, "--guard": guard, "--seeds": seeds, "--influxdb": influxdb}
        others |= {"--workers": workers, "--scheduler": scheduler}
        if stray := [name for name, value in others.items() if value]:
            raise BadInput(f"{stray[0]} does not go with --on, which plays once on the bench as it is running")
        if len(drills) > 1 or Path(drills[0]).is_dir():
            raise BadInput("--on takes one drill")
        _play_on(drills[0], on, Printing(as_json, everything, junit), armed=armed, seed=seed, out=out)
        return
    if len(drills) == 1 and not (seeds or workers or scheduler or Path(drills[0]).is_dir()):
        _play(
            drills[0],
            Printing(as_json, everything, junit),
            live=live,
            one_pass=one_pass,
            detectors=detector or (),
            guards=guard or (),
            seed=seed,
            out=out,
            influxdb=influxdb,
        )
        return
    from gridbench.jobs.workers import chosen_workers
    from gridbench.reports.junit import write_junit
    from gridbench.suites.report import report
    from gridbench.suites.suite import Suite, drill_files

    if one_pass:
        raise BadInput("--one-pass takes one drill; in a suite, give each drill `passes: 1`")
    if influxdb:
        raise BadInput("--influxdb takes one drill; name the server in the bench file, or use `gridbench sync`")
    suite = Suite(drill_files(drills), seed, seeds or 1, detector or (), live, guard or ())
    with report_folder(out, "suite") as folder:
        with chosen_workers(workers, scheduler, live) as pool:
            result, runs = suite.run(folder, pool)
        if junit:
            write_junit(runs, junit)
        findings = report(result)
        findings.command = this_command()
        show(findings.write(folder), as_json, print_findings)
    if result.passed is False:
        raise typer.Exit(1)


@app.command()
@reads_files
def replay(
    recorded: Annotated[
        Path | None, typer.Argument(metavar="[RUN_OR_FILE]", help="A run, a folder of runs, or a recording.")
    ] = None,
    start: From = None,
    end: To = None,
    bench: BenchName = None,
    detector: Annotated[
        list[str] | None, typer.Option(metavar="MODEL", help="A model to use instead, or NAME=MODEL. May be repeated.")
    ] = None,
    guard: Guards = None,
    drill: Annotated[str | None, typer.Option(help="Attack the true readings with this drill instead.")] = None,
    source: Annotated[
        str | None, typer.Option(help="The name of a file's source, as a drill's targets give it.")
    ] = None,
    seed: Seed = None,
    out: Out = None,
    influxdb: Influx = None,
    junit: Junit = None,
    everything: Everything = False,
    as_json: Json = False,
    reading: Any = None,
) -> None:
    """Play recorded data to detectors again, with or without attacks."""
    with stop_on_signals() as stopping:
        from gridbench.bench import api

        choices: dict[str, Any] = {"detectors": detector or (), "guards": guard or ()}
        choices |= {"drill": drill, "source": source, "reading": reading}
        choice = StretchChoice(start, end, bench)
        data = choice.find(recorded) if choice.takes_the_place_of(recorded) else Path(recorded or "")
        summary = api.play_recorded(data, **choices, seed=seed, out=out, influxdb=influxdb, stopping=stopping)
    finish(summary, Printing(as_json, everything, junit))


@app.command()
def mark(
    label: Annotated[
        str | None, typer.Argument(help="What is true from now on, such as compressor, or normal.")
    ] = None,
    run: Annotated[Path | None, typer.Option(help="The run's folder, if it was not started in this one.")] = None,
    source: Annotated[str | None, typer.Option(help="One source or stream; all by default.")] = None,
    for_s: Annotated[
        float | None, seconds_option("--for", help="After this long, what held before holds again.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="In place of a label: end the marks that were made.")] = False,
    as_json: Json = False,
) -> None:
    """Tell a live run what is really happening, as its true label."""
    from gridbench.bench.running.mailbox import find_live_run
    from gridbench.bench.running.marks import send_mark
    from gridbench.bench.running.successors import latest_run

    if clear == (label is not None) or (clear and for_s):
        raise BadInput("give either a label, perhaps with --for, or --clear")
    folder = latest_run(run) if run else find_live_run(Path())
    settings = {"label": label, "source": source, "for_s": for_s}
    send_mark(folder, settings)
    words = f"Ended the marks on {folder}." if clear else f"Marked {folder} as {label}."
    show({"run": str(folder)} | settings, as_json, lambda console, _: console.print(words))
