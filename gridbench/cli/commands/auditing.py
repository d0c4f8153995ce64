"""Commands that judge a detector without a drill of the user's own."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gridbench.cli.app import app, show
from gridbench.cli.commands.measuring import print_findings, report_folder
from gridbench.cli.options.common import Guards, Json, Out, ResumedOut, Scheduler, Seed, WorkerCount, seconds_option
from gridbench.cli.options.reading import reads_files
from gridbench.cli.options.stretches import Against, AgainstTo, BenchName, From, StretchChoice, To
from gridbench.cli.output.repeating import this_command
from gridbench.core.errors import BadInput
from gridbench.core.stopping import keeping


@app.command()
@reads_files
def audit(
    bench: Annotated[str, typer.Argument(help="A bench file, or a built-in name such as demo.")],
    detector: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=MODEL", help="Swap a detector's model, or add a detector. May be repeated."),
    ] = None,
    guard: Guards = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Audit just this detector. May be repeated.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="RUN_OR_FILE", help="Labelled data, in place of the plant's events.")
    ] = None,
    threat: Annotated[
        list[str] | None,
        typer.Option(
            help="loss, freeze, replay, delay, noise, bias, scale, ramp, time_shift, aimed, hidden or counterfeit. "
            "May be repeated."
        ),
    ] = None,
    protect: Annotated[
        list[str] | None,
        typer.Option(metavar="SENSOR", help="Protect this sensor or zone from the attacker. May be repeated."),
    ] = None,
    require: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE", help='Exit with 1 unless this holds, as "hide: sensors >= 2". May be repeated.'),
    ] = None,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write the rules as JUnit XML.")
    ] = None,
    duration: Annotated[
        float | None,
        seconds_option(help="How much data to play: 10 min or more of a plant, or all of a recording."),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Also test external detectors in real time, each for --duration (3 min).")
    ] = False,
    episodes: Annotated[
        bool, typer.Option("--episodes", help="Also save the episodes that were searched, for other tools.")
    ] = False,
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    seed: Seed = None,
    out: ResumedOut = None,
    as_json: Json = False,
    reading: Any = None,
) -> None:
    """Search for the smallest attacks that beat each detector of a bench."""
    from gridbench.audit import gate
    from gridbench.audit.audit import Audit, AuditOptions
    from gridbench.audit.report import report
    from gridbench.bench.files.bench_file import load_bench
    from gridbench.jobs.workers import chosen_workers

    if junit and not require:
        raise BadInput('--junit writes the rules of --require; give one, such as --require "hide: sensors >= 2"')
    loaded = load_bench(bench)
    loaded.change_detectors(detector or (), guard or (), may_add=True)
    options = AuditOptions(
        data=data,
        reading=reading,
        threats=threat or (),
        only=only or (),
        duration_s=duration,
        seed=1 if seed is None else seed,
        protected=protect or (),
        rules=require or (),
        saves_episodes=episodes,
        live=live,
    )
    plan = Audit(loaded, options)

    def written() -> dict[str, Any]:
        result = plan.concluded(folder, this_command(options.seed))
        if junit:
            gate.write_junit(result, junit)
        return report(result, folder).write(folder)

    def kept() -> str:
        if not plan.can_resume(folder):
            return "No attack had been confirmed yet."
        return f"What it has found is in {written()['report']}. To go on, give the same command with --out {folder}"

    with report_folder(out, f"audit-{loaded.name}", may_resume=True) as folder:
        if junit:
            junit.unlink(missing_ok=True)  # an earlier pass must not outlive an audit that ends in an error
        with keeping(kept), chosen_workers(workers, scheduler) as pool:
            plan.run(folder, pool)
        result = written()
        plan.close(folder)
        show(result, as_json, print_findings)
    if result["passed"] is False:
        raise typer.Exit(1)


@app.command()
def compare(
    before: Annotated[
        Path | None, typer.Argument(metavar="[A]", help="The folder of a run, a suite or an audit, or one of runs.")
    ] = None,
    after: Annotated[
        Path | None, typer.Argument(metavar="[B]", help="Another of the same kind, which is compared with it.")
    ] = None,
    start: From = None,
    end: To = None,
    against: Against = None,
    against_end: AgainstTo = None,
    bench: BenchName = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Say what got better or worse beyond chance. Exits with 1 if anything in B is worse."""
    from gridbench.comparing.report import compared
    from gridbench.comparing.stretches import compared_stretches

    choice = StretchChoice(start, end, bench)
    if choice.has_times or bench or against or against_end:
        findings = compared_stretches(*choice.find_both(before, after, against, against_end))
    elif before and after:
        findings = compared(before, after)
    else:
        raise BadInput("name two folders, or two stretches of time, as in --from today --against 7d")
    findings.command = this_command()
    with report_folder(out, "compare") as folder:
        show(findings.write(folder), as_json, print_findings)
    if not findings.passed:
        raise typer.Exit(1)
