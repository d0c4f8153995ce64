"""Commands that make detectors."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from gridbench.cli.app import app, console, show
from gridbench.cli.options.common import Json, Out, Quick, Seed, seconds_option
from gridbench.cli.options.groups import option_group, options
from gridbench.cli.options.labelling import Labelling, takes_labels
from gridbench.cli.options.reading import reads_files
from gridbench.cli.options.stretches import From, StretchChoice, To
from gridbench.cli.output.history import about_stretch, print_remarks
from gridbench.cli.output.inspected import print_model
from gridbench.core.errors import BadInput, unknown
from gridbench.core.stopping import keeping

if TYPE_CHECKING:
    from gridbench.store.stretch import BenchStretch

QUICK_EFFORT = 0.02
Defence = StrEnum("Defence", ["oneshot", "minimax", "mask-aware"])

shapes_a_net = option_group(
    "shape",
    "The net",
    dict,
    net=(str, "--net", "pattern (the default), ffn or cfn."),
    hidden=(str, "--hidden", "The layers' widths; 64,64 by default."),
    activation=(str, "--activation", "relu (the default), tanh or sigmoid."),
    optimizer=(
        str,
        "--optimizer",
        "adam (the default), rmsprop, sgd, adagrad, adadelta, shampoo, or lm for Levenberg-Marquardt.",
    ),
    epochs=(float, "--epochs", "Passes over the data; for lm, iterations."),
    noise=(float, "--noise", "Train under normal noise of this size, in normalised units."),
    relative=(
        bool,
        "--relative/--absolute",
        "Ignore each channel's level in the window; the default for frequency alone.",
    ),
)


@app.command()
@reads_files
@takes_labels
@shapes_a_net
def train(
    data: Annotated[
        list[str] | None,
        typer.Argument(help="Labelled runs or files, `paper`, or the name of a built-in detector to remake."),
    ] = None,
    bench: Annotated[
        str | None,
        typer.Option(
            help="In place of data: simulate this bench's plant under random events. With --from: the bench's name."
        ),
    ] = None,
    start: From = None,
    end: To = None,
    defence: Annotated[Defence | None, typer.Option(help="Train against deleted channels.")] = None,
    losses: Annotated[int, typer.Option(min=1, max=20, help="How many channels the defence is against.")] = 3,
    seed: Seed = None,
    quick: Quick = False,
    out: Out = None,
    as_json: Json = False,
    shape: Any = None,
    labelling: Any = None,
    reading: Any = None,
) -> None:
    """Train a detector, on labelled data or on a simulated grid."""
    from gridbench.bench.files.for_models import source_to_learn
    from gridbench.models import files
    from gridbench.models.detectors.detector import Detector
    from gridbench.recipes.built_in import RECIPES
    from gridbench.recipes.for_a_plant import train_for_plant
    from gridbench.recipes.from_data import choices_for, train_on
    from gridbench.store.folders import new_folder

    seed = 1 if seed is None else seed
    effort = QUICK_EFFORT if quick else 1.0
    data = data or []
    choice = StretchChoice(start, end, bench)
    if not choice.has_times and bool(data) == bool(bench):
        raise BadInput("give either labelled data to train on, a stretch with --from and --to, or --bench")
    stretches = _stretches_to_learn(choice, data, labelling, as_json) if choice.has_times else []
    stem = stretches[0].manifest.name if stretches else _stem(bench or data[0])
    shape = {name: value for name, value in shape.items() if value is not None}
    detector: Detector
    with new_folder(out or Path("models", stem)) as folder:
        if stretches:
            dataset = labelling.dataset(list(map(str, stretches)), reading, folder.resolve().name, seed, stretches)
            detector = train_on(dataset, choices_for(dataset, shape), defence and defence.value, losses, seed, effort)
        elif bench:
            if defence or replace(labelling, source=None, channel=None, window=None) != Labelling():
                raise BadInput(
                    "--bench takes no --defence and no options of a table; its net is trained with lost sensors"
                )
            source = source_to_learn(bench, labelling.source)
            name = folder.resolve().name
            detector = train_for_plant(source, name, labelling.channel or [], labelling.window, shape, seed, effort)
        elif len(data) == 1 and data[0] in RECIPES:
            if defence or shape or labelling != Labelling():
                raise BadInput(
                    f"{data[0]} is remade as it was shipped, and takes only --seed; to vary a net, train on a run"
                )
            detector = RECIPES[data[0]](seed, effort)
        else:
            for name in data:
                if name != "paper" and not Path(name).exists():
                    raise BadInput(f"there is no file {name}, and {unknown('built-in detector', name, RECIPES)}")
            dataset = labelling.dataset(data, reading, folder.resolve().name, seed)
            detector = train_on(dataset, choices_for(dataset, shape), defence and defence.value, losses, seed, effort)
        files.save(detector, folder)
    show(files.describe(model := str(folder.resolve()), files.load(model)), as_json, print_model)


def _stretches_to_learn(
    choice: StretchChoice, folders: list[str], labelling: Labelling, as_json: bool
) -> "list[BenchStretch]":
    if labelling.label:
        raise BadInput("--label takes a table, and --from and --to choose among runs")
    stretches = [choice.find(Path(folder)) for folder in folders or ["."]]
    for stretch in stretches:
        stretch.check_not_deleted()
        console(as_json).print(f"Training on {stretch}.", soft_wrap=True)
        print_remarks(console(as_json), about_stretch(stretch))
    return stretches


def _stem(path: str) -> str:
    return Path(path).name.partition(".")[0]


def _print_search(console: Console, result: dict[str, Any]) -> None:
    console.print(f"{len(result['trials'])} trials of {result['method']} search in {result['seconds']:g} s. The best:")
    console.print("  " + ", ".join(f"{name} {value}" for name, value in result["best"].items()), soft_wrap=True)
    attacked = result["test_accuracy_under_attack"]
    under_attack = "" if attacked is None else f", and {attacked:.2%} under the attack"
    console.print(f"Test accuracy {result['test_accuracy']:.2%}{under_attack}")
    console.print(f"Always the commonest class: {result['majority_accuracy']:.2%}. Split {result['split']}.")
    console.print(f"The model is in {result['model']}", soft_wrap=True)


@app.command()
@reads_files
@takes_labels
def tune(
    data: Annotated[list[str], typer.Argument(help="Labelled runs or files, or `paper`.")],
    method: Annotated[str, typer.Option(help="manual, random, grid, directed or bayesian.")] = "bayesian",
    trials: int = 20,
    limit: Annotated[float | None, seconds_option(help="Start no further trial after this long.")] = None,
    folds: int = 2,
    attack: Annotated[str, typer.Option(help="uniform, normal, gradient or iterated.")] = "normal",
    size: Annotated[float, typer.Option(help="Aim at accuracy under the attack of this size.")] = 0.0,
    space: Annotated[Path | None, typer.Option(help="A YAML file with a list of values for each setting.")] = None,
    seed: Seed = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder to make. The same command resumes stopped work in it."),
    ] = None,
    as_json: Json = False,
    labelling: Any = None,
    reading: Any = None,
) -> None:
    """Search for a net's best hyperparameters."""
    from gridbench.models import files
    from gridbench.recipes import tuning
    from gridbench.store.folders import check_resumable, own_folder
    from gridbench.store.layout import write_json

    goal = options(
        tuning.TuningGoal, method=method, trials=trials, limit_s=limit, folds=folds, attack=attack, size=size, seed=seed
    )
    folder = out or Path("models", f"{_stem(data[0])}-tuned")
    dataset = labelling.dataset(data, reading, folder.resolve().name, goal.seed)
    values = tuning.read_space(space) if space else tuning.default_space(dataset, goal)
    tuner = tuning.Tuner(dataset, goal, values, folder.resolve() / "trials.sqlite")
    search = goal.model_dump(exclude={"trials", "limit_s"}) | {"space": values}
    with own_folder(folder), keeping(lambda: f"The finished trials are in {folder}; the same command resumes."):
        check_resumable(
            folder,
            search
            | {"data": data, "examples": len(dataset.examples), "readings": dataset.examples.digest()}
            | vars(labelling),
        )
        detector, result = tuner.run()
        files.save(detector, folder)
        result["model"] = str(folder)
        write_json(folder / "result.json", result)
    show(result, as_json, _print_search)
