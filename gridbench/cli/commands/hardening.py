"""The command that fits any model for a guard."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gridbench.cli.app import app, show
from gridbench.cli.commands.training import QUICK_EFFORT
from gridbench.cli.options.common import Json, Out, Quick, Seed
from gridbench.cli.options.reading import reads_files


@app.command()
@reads_files
def harden(
    model: Annotated[str, typer.Argument(help="A built-in name, a model's folder, or the YAML file of your own.")],
    bench: Annotated[
        str | None, typer.Option(help="Simulate this bench's plant under random events, and take its zones.")
    ] = None,
    data: Annotated[
        list[Path] | None, typer.Option(help="A labelled run or file, in place of a plant. May be repeated.")
    ] = None,
    source: Annotated[str | None, typer.Option(help="The source that the model reads, if several could be.")] = None,
    seed: Seed = None,
    quick: Quick = False,
    out: Out = None,
    as_json: Json = False,
    reading: Any = None,
) -> None:
    """Make a detector that can be guarded, out of a model that stays as it is."""
    from gridbench.cli.output.hardening import print_hardening
    from gridbench.hardening.harden import harden as harden_model

    result = harden_model(
        model,
        bench=bench,
        data=data or (),
        out=out,
        source=source,
        reading=reading,
        seed=1 if seed is None else seed,
        effort=QUICK_EFFORT if quick else 1.0,
    )
    show(result, as_json, print_hardening)
    if result["worse"]:
        raise typer.Exit(1)
