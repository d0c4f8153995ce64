"""Hardens a model from end to end. docs/hardening.md says what that does, and what it measures."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from gridbench import __version__
from gridbench.bench.files.for_models import bench_to_learn, source_to_learn
from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document, Reference, Settings
from gridbench.core.zones import sensors_as_parties
from gridbench.hardening.answers import Answering
from gridbench.hardening.material import Material, check_teaches, first_channels, recorded, simulated
from gridbench.hardening.measuring import HeldOutTest
from gridbench.hardening.result import Hardening
from gridbench.hardening.subject import Original, Place, Tolerance
from gridbench.hardening.training import train_filler, width_for
from gridbench.ingest.files.options import ReadOptions
from gridbench.models import files
from gridbench.models.card import Card
from gridbench.models.data.examples import Examples
from gridbench.models.detectors.detector import Detector, Weights
from gridbench.models.detectors.hardened import KIND, HardenedDetector, HardenedSettings
from gridbench.models.robustness.guard import Guard
from gridbench.store.folders import new_folder

TRIED_WINDOWS, PROBE_WINDOWS = 8, 64
APART = 0x4A8D  # joined to the seed, so that no seed gives the runs that a training or a drill has with it
OF_THE_TRAINING_DATA = ("plant", "range")  # what the model's card says of these holds for the hardened one too


class _HardenArguments(Settings):
    model: str
    bench: str | None
    data: list[Path]
    out: Path | None
    source: Reference | None
    reading: ReadOptions
    seed: int = Field(ge=0)
    effort: float = Field(gt=0, le=100)


def harden(
    model: str | Path,
    *,
    bench: str | Path | None = None,
    data: str | Path | Sequence[str | Path] = (),
    out: str | Path | None = None,
    source: str | None = None,
    reading: Mapping[str, Any] | ReadOptions | None = None,
    seed: int = 1,
    effort: float = 1.0,
) -> dict[str, Any]:
    """Write a detector that can be guarded, and return what `--json` prints. `effort` multiplies the work."""
    if not isinstance(model, str | Path) or not isinstance(bench, str | Path | None):
        raise BadInput("give the model and the bench as built-in names or paths, since the result refers to files")
    arguments: dict[str, Any] = {"model": str(model), "bench": bench and str(bench), "out": out, "source": source}
    arguments |= {"data": [data] if isinstance(data, str | Path) else data, "reading": reading or {}}
    given = Document(arguments | {"seed": seed, "effort": effort}, "the arguments").parse(_HardenArguments)
    if not (given.bench or given.data):
        raise BadInput("give --bench, whose plant is then simulated, or labelled runs with --data")
    original = Original.load(given.model)
    with new_folder(given.out or Path("models", f"{Path(original.model.card.name).name}-hardened")) as folder:
        return _harden_into(folder, original, given).model_dump(mode="json")


def _harden_into(folder: Path, original: Original, given: _HardenArguments) -> Hardening:
    model, card = original.model, original.model.card
    data_rng, training_rng, test_rng = np.random.default_rng([given.seed, APART]).spawn(3)
    place = Place.on(bench_to_learn(given.bench), model, given.source) if given.bench else None
    Guard().check_fits(model, place.zoned_parties if place else None)
    parties = (place and place.zoned_parties) or sensors_as_parties(card.channels)
    material = _material(card, given, place, data_rng)
    learnt = first_channels(material.learnt, len(card.channels))
    tolerance = Tolerance.of(model, learnt.windows(data_rng.integers(len(learnt), size=TRIED_WINDOWS)))
    settings = HardenedSettings(
        model=_reference_from(folder, given.model),
        digest=original.digest,
        threshold=model.threshold,
        width=width_for(card),
        fills_gaps=not tolerance.takes_gaps,
    )
    new_card = _card(card, folder.resolve().name, settings, material)

    zones = [[list(card.channels)[column] for column in columns] for columns in parties.values()]
    trained = train_filler(model, learnt, zones, settings.fills_gaps, given.effort, training_rng)
    weights = trained.weights if original.digest else trained.weights | _probe(model, learnt, data_rng)
    test = HeldOutTest(HardenedDetector(new_card, weights, model), parties, material, given.effort, test_rng)
    figures = test.figures(tolerance.takes_lost_sensors, is_steered=not trained.is_imitated)
    result = Hardening(
        model=str(folder),
        original=given.model,
        seed=given.seed,
        source=place.reads if place else given.source,
        learnt_from=material.learnt_from,
        trained_through="imitation" if trained.is_imitated else "gradients",
        measured_on=material.measured_on,
        worse=figures["after"].worse_than(figures["before"]),
        labels_without_a_class=material.unjudged,
        **figures,
    )
    files.save(HardenedDetector(_with_record(new_card, result), weights, model), folder)
    return result


def _material(card: Card, given: _HardenArguments, place: Place | None, rng: np.random.Generator) -> Material:
    source = place.reads if place else None
    if given.data:
        material = recorded(card, given.data, given.source, given.reading)
    elif isinstance(source, list):
        raise BadInput(f"{card.name} reads several sources, and --bench simulates one; give recorded runs with --data")
    else:
        material = simulated(card, source_to_learn(str(given.bench), source), given.effort, rng)
    check_teaches(material, card)
    return material


def _reference_from(folder: Path, model: str) -> str:
    """A relative path, so that a project can be moved or committed with both in it."""
    if model in files.built_in_names():
        return model
    return Path(os.path.relpath(files.locate(model), folder.resolve())).as_posix()


def _card(card: Card, name: str, settings: HardenedSettings, material: Material) -> Card:
    training = {key: card.training[key] for key in OF_THE_TRAINING_DATA if key in card.training}
    if material.loadings:
        training["loadings"] = list(material.loadings)
    own = {
        "name": name,
        "kind": KIND,
        "about": f"{card.name}, unchanged, behind a filler for missing sensors, so that it can be guarded.",
        "limits": [
            f"Its filler learnt from {material.learnt_from}.",
            f"With nothing missing and no guard, it is {card.name}, with all that model's limits.",
        ],
        "settings": settings.model_dump(),
        "training": training,
    }
    return Document(card.model_dump() | own, "the hardened detector").parse(Card)


def _with_record(card: Card, result: Hardening) -> Card:
    record = result.model_dump(include={"seed", "trained_through", "measured_on", "before", "after", "worse"})
    return card.model_copy(update={"training": card.training | {"gridbench": __version__} | record})


def _probe(model: Detector, examples: Examples, rng: np.random.Generator) -> Weights:
    """Blends of two windows, with the model's answers. Two models may agree on all real windows, but not on these."""
    first, second = (examples.windows(rng.integers(len(examples), size=PROBE_WINDOWS)) for _ in range(2))
    blends: Floats = first + rng.random((PROBE_WINDOWS, 1, 1)) * (second - first)
    answers = Answering(model).probabilities(blends)
    is_answered = np.isfinite(answers).all(axis=1)
    return {"probe.windows": blends[is_answered], "probe.answers": answers[is_answered]}
