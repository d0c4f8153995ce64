"""Commands that judge a detector without a drill of the user's own."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gridbench.cli.app import app, show
from gridbench.cli.commands.measuring import print_findings, report_folder
from gridbench.cli.options.common import Json, Out, Scheduler, Seed, WorkerCount, seconds_option
from gridbench.cli.options.reading import reads_files
from gridbench.cli.output.repeating import this_command
from gridbench.core.stopping import keeping


@app.command()
@reads_files
def audit(
    bench: Annotated[str, typer.Argument(help="A bench file, or a built-in name such as demo.")],
    detector: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=MODEL", help="Swap a detector's model, or add a detector. May be repeated."),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Audit just this detector. May be repeated.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="RUN_OR_FILE", help="Labelled data, in place of the plant's random events.")
    ] = None,
    threat: Annotated[
        list[str] | None,
        typer.Option(help="loss, freeze, replay, delay, noise, bias, scale, ramp or aimed. May be repeated."),
    ] = None,
    duration: Annotated[
        float | None, seconds_option(help="How much data to search: 10 to 30 min of a plant, or all of a recording.")
    ] = None,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    seed: Seed = None,
    out: Out = None,
    as_json: Json = False,
    reading: Any = None,
) -> None:
    """Search for the smallest attacks that beat each detector of a bench."""
    from gridbench.audit.audit import Audit, AuditOptions
    from gridbench.audit.report import report
    from gridbench.bench.files.bench_file import load_bench
    from gridbench.jobs.workers import chosen_workers

    loaded = load_bench(bench)
    for given in detector or ():
        loaded.swap_or_add_model(given)
    seed = 1 if seed is None else seed
    plan = Audit(loaded, AuditOptions(data, reading, threat or (), only or (), duration, seed))
    with report_folder(out, f"audit-{loaded.name}") as folder:
        with keeping(lambda: plan.save_unfinished(folder)), chosen_workers(workers, scheduler) as pool:
            result = plan.run(folder, pool, this_command(seed))
        show(report(result, folder).write(folder), as_json, print_findings)


@app.command()
def compare(
    before: Annotated[Path, typer.Argument(metavar="A", help="The folder of a run, a suite or an audit.")],
    after: Annotated[Path, typer.Argument(metavar="B", help="Another of the same kind, which is held against it.")],
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Say what got better or worse beyond chance. Exits with 1 if anything in B is worse."""
    from gridbench.comparing.report import compared

    findings = compared(before, after)
    findings.command = this_command()
    with report_folder(out, "compare") as folder:
        show(findings.write(folder), as_json, print_findings)
    if not findings.passed:
        raise typer.Exit(1)
