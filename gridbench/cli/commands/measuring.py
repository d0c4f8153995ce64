"""Commands that end in a report of findings."""

import secrets
import time
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from gridbench.cli.app import app, show
from gridbench.cli.options.common import CaseBench, Json, Out, Quick, ResumedOut, Scheduler, Seed, WorkerCount
from gridbench.cli.options.reading import reads_files
from gridbench.cli.output.repeating import this_command
from gridbench.cli.output.tables import table
from gridbench.core.errors import BadInput, unknown
from gridbench.core.stopping import keeping
from gridbench.studies.study import STUDIES, StudySetup


def print_findings(console: Console, result: dict[str, Any]) -> None:
    from gridbench.reports.words import number

    for part in result["tables"]:
        rows = [[cell if isinstance(cell, str) else number(cell) for cell in row] for row in part["rows"]]
        console.print(f"\n{part['title']}", style="bold")
        console.print(table(part["headings"], rows, part["text_columns"]))
    if result["claims"]:
        rows = [[c["claim"], c["paper"], c["ours"], "holds" if c["holds"] else "does not"] for c in result["claims"]]
        console.print("\n", table(["Claim", "The paper", "Measured here", "Verdict"], rows, 4))
    commands = {(subject, sentence): command for subject, sentence, command in result.get("commands", ())}
    for subject, sentences in result["headlines"].items():
        console.print(f"\n{subject}", style="bold")
        for sentence in sentences:
            console.print(sentence)
            if command := commands.get((subject, sentence)):
                console.print(f"  {command}", style="dim", soft_wrap=True)
    for warning in result["warnings"]:
        console.print(f"\n{warning}", style="bold red")
    console.print(f"\nReport: {result['report']}", soft_wrap=True)


def report_folder(out: Path | None, name: str, may_resume: bool = False) -> AbstractContextManager[Path]:
    from gridbench.store.folders import new_folder, own_folder

    stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return (own_folder if may_resume else new_folder)(out or Path("reports", f"{stamp}-{name}-{secrets.token_hex(2)}"))


@app.command()
@reads_files
def evaluate(
    models: Annotated[list[str], typer.Argument(help="One or several models.")],
    data: Annotated[
        list[Path] | None, typer.Option(help="A labelled run or file; unseen synthetic runs by default.")
    ] = None,
    size: Annotated[list[float] | None, typer.Option(min=0, max=100, help="An attack size. May be repeated.")] = None,
    examples: Annotated[int, typer.Option(min=20, help="At most this many windows.")] = 2000,
    alpha: Annotated[
        float, typer.Option(min=-100, max=100, help="The shift of a prediction that counts against SOP.")
    ] = 0.5,
    signed: Annotated[
        bool, typer.Option("--signed", help="Count only shifts in the direction of alpha's sign.")
    ] = False,
    bench: CaseBench = None,
    seed: Seed = None,
    out: Out = None,
    as_json: Json = False,
    reading: Any = None,
) -> None:
    """Measure detectors' robustness, side by side."""
    from gridbench.bench.files.for_models import model_for
    from gridbench.evaluation import measures as evaluation
    from gridbench.evaluation import report as evaluation_report
    from gridbench.evaluation.comparison import compare

    detectors = {model: model_for(model, bench) for model in models}
    terms = compare(detectors, data or [], reading, seed or 0)
    with report_folder(out, "evaluate") as folder:
        settings = (size or evaluation.SIZES, examples, seed or 0, alpha, signed)
        evaluations = [
            evaluation.Evaluation(model, detector, terms.datasets[model], terms.unit_of(model), *settings)
            for model, detector in detectors.items()
        ]
        findings = evaluation_report.report(evaluations, terms.units, folder)
        findings.command = this_command(seed or 0)
        show(findings.write(folder), as_json, print_findings)


@app.command()
def study(
    name: Annotated[str, typer.Argument(help=f"One of {', '.join(STUDIES)}.")],
    quick: Quick = False,
    data: Annotated[Path | None, typer.Option(metavar="FILE", help="The public data set, where one is read.")] = None,
    seed: Seed = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Repeat a paper's experiments, with its figures beside ours."""
    if name not in STUDIES:
        raise BadInput(unknown("study", name, STUDIES))
    if data and not STUDIES[name]:
        raise BadInput(f"the study {name} makes its own data, and takes no --data")
    with report_folder(out, name) as folder:
        began_s = time.monotonic()
        findings = import_module(f"gridbench.studies.{name}").run(StudySetup(quick, 1 if seed is None else seed, data))
        findings.data |= {"quick": quick, "seconds": round(time.monotonic() - began_s)}
        findings.command = this_command(1 if seed is None else seed)
        if quick:
            findings.about += " This was a quick run, on a fraction of the work: its figures and verdicts mean little."
        show(findings.write(folder), as_json, print_findings)


@app.command()
def campaign(
    file: Annotated[Path, typer.Argument(help="A campaign file.")],
    workers: WorkerCount = None,
    scheduler: Scheduler = None,
    live: Annotated[bool, typer.Option("--live", help="Play them one by one, in real time.")] = False,
    out: ResumedOut = None,
    as_json: Json = False,
) -> None:
    """Estimate how likely an attack is to succeed, from many drills over uncertain inputs."""
    from gridbench.campaigns import analysis
    from gridbench.campaigns.campaign import Campaign
    from gridbench.core.settings import Document
    from gridbench.jobs.workers import chosen_workers
    from gridbench.reports.findings import Findings
    from gridbench.store.folders import own_folder

    plan = Campaign(Document.read(file), live)
    folder = out or Path("reports", f"campaign-{plan.name}")
    with (
        own_folder(folder),
        keeping(lambda: f"{len(plan.results):,} drills are in {folder}; the same command resumes."),
    ):
        with chosen_workers(workers, scheduler, live) as pool:
            plan.run(folder, pool)
        findings = Findings(f"Campaign: {plan.name}", plan.settings.about)
        findings.command = f"{this_command()}  # with the seed {plan.settings.seed}"
        findings.data = analysis.analyse(plan, findings)
        show(findings.write(folder), as_json, print_findings)
    if findings.data["crashed"] or not findings.data["done"]:
        raise typer.Exit(1)
