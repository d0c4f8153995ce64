"""The options that most commands have."""

from pathlib import Path
from typing import Annotated, Any

import typer


def seconds_parser(text: str) -> float:
    from gridbench.core.settings import parse_seconds

    try:
        if (seconds := parse_seconds(text)) <= 0:
            raise ValueError("a duration must be longer than 0 s")
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return seconds


def seconds_option(*names: str, help: str) -> Any:
    return typer.Option(*names, parser=seconds_parser, metavar="S", help=help)


CaseBench = Annotated[str | None, typer.Option(help="For the model `estimator`: the bench whose grid it is made from.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object; all else goes to standard error.")]
Everything = Annotated[bool, typer.Option("--all", help="Print every table, and long lists whole.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder to make. It must be new or empty.")]
ResumedOut = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The folder to make. The same command resumes stopped work in it.")
]
Seed = Annotated[int | None, typer.Option(min=0, max=2**63 - 1, help="The seed of all that is random.")]
Quick = Annotated[bool, typer.Option("--quick", help="A small fraction of the work, to try things out.")]
Duration = Annotated[float | None, seconds_option(help="How long: seconds, or such as 90s, 5min or 2h.")]
Dynamics = Annotated[Path | None, typer.Option(metavar="DYR", help="A PSS/E dyr file for the case's machines.")]
WorkerCount = Annotated[int | None, typer.Option(min=1, max=512, help="Local processes; one for each core by default.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Play the drills on this Dask cluster.")]
Swaps = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=MODEL", help="Swap a detector's model, and aim attacks anew. May be repeated."),
]
Guards = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=LIARS", help="Guard a detector against 1 or 2 liars; 0 takes it off. May be repeated."),
]
