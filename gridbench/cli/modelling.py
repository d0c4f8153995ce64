"""Commands that make and measure detectors."""

from pathlib import Path
from typing import Annotated

import typer

from gridbench.cli.app import Json, Out, Seed, app, show
from gridbench.cli.stored import print_model
from gridbench.errors import BadInput, unknown

Quick = Annotated[bool, typer.Option("--quick", help="A small fraction of the work, to try things out.")]
QUICK_EFFORT = 0.02


@app.command()
def train(
    recipe: Annotated[str, typer.Argument(help="A built-in detector to remake, such as ninebus-hardened.")],
    seed: Seed = None,
    quick: Quick = False,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Make a detector."""
    from gridbench.models import files
    from gridbench.models.recipes import RECIPES
    from gridbench.store.layout import new_folder

    if recipe not in RECIPES:
        raise BadInput(unknown("detector", recipe, RECIPES))
    folder = new_folder(out or Path("models", recipe))
    files.save(RECIPES[recipe].train(1 if seed is None else seed, QUICK_EFFORT if quick else 1.0), folder)
    show(files.describe(str(folder.resolve())), as_json, print_model)
