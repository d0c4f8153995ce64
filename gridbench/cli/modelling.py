"""Commands that make and measure detectors."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gridbench.cli.app import Json, Out, Seed, app, seconds_option, show
from gridbench.cli.reading import reads_files
from gridbench.cli.stored import print_model
from gridbench.errors import BadInput, unknown

Quick = Annotated[bool, typer.Option("--quick", help="A small fraction of the work, to try things out.")]
QUICK_EFFORT = 0.02


@app.command()
@reads_files
def train(
    data: Annotated[
        list[str], typer.Argument(help="Labelled runs or recordings, or the name of a built-in detector to remake.")
    ],
    source: Annotated[str | None, typer.Option(help="The source to learn, if several have labels.")] = None,
    channel: Annotated[list[str] | None, typer.Option(help="A channel to read; all but angles by default.")] = None,
    window: Annotated[float | None, seconds_option(help="How much of the past it sees; 2 s by default.")] = None,
    relative: Annotated[bool, typer.Option("--relative", help="Ignore each channel's level in the window.")] = False,
    noise: Annotated[float, typer.Option(min=0, help="Train under noise up to this size, in normalised units.")] = 0.05,
    seed: Seed = None,
    quick: Quick = False,
    out: Out = None,
    as_json: Json = False,
    reading: Any = None,
) -> None:
    """Make a detector."""
    from gridbench.bench import datasets
    from gridbench.models import files, training
    from gridbench.models.labelled import train_on
    from gridbench.models.network import Architecture
    from gridbench.models.recipes import RECIPES
    from gridbench.store.layout import check_new_folder

    seed, effort = 1 if seed is None else seed, QUICK_EFFORT if quick else 1.0
    folder = check_new_folder(out or Path("models", Path(data[0]).name.partition(".")[0]))
    if data[0] in RECIPES and len(data) == 1:
        detector = RECIPES[data[0]](seed, effort)
    else:
        for name in data:
            if not Path(name).exists():
                raise BadInput(f"there is no file {name}, and {unknown('built-in detector', name, RECIPES)}")
        series = datasets.read_series([Path(name) for name in data], source, reading)
        card = datasets.new_card(series, folder.resolve().name, channel or (), window or 2.0)
        card = card.model_copy(update={"about": "Trained on a lab's own labels.", "training": {"data": data}})
        architecture = Architecture(masked=True, relative=relative)
        perturbations = [training.noise(noise), training.lost_frames(0.2, share=0.2)]
        detector = train_on(datasets.as_dataset(series, card), architecture, seed, round(3000 * effort), perturbations)
    files.save(detector, folder)
    show(files.describe(str(folder.resolve())), as_json, print_model)
