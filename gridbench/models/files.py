"""A model is a folder with model.json and weights.safetensors. Nothing in it is a pickle."""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import safetensors.numpy
from safetensors import SafetensorError

from gridbench.core.errors import BadInput, unknown
from gridbench.core.settings import MAX_LEVELS, Document
from gridbench.hosting import objects
from gridbench.models.card import FORMAT, Card
from gridbench.models.detectors import hardened
from gridbench.models.detectors.detector import Detector, Weights
from gridbench.models.detectors.estimation.settings import CASE_MODELS
from gridbench.models.detectors.own.hosted import HostedDetector, load_own

CARD_FILE, WEIGHTS_FILE = "model.json", "weights.safetensors"
MAX_CARD_BYTES = 16 * 2**20
BUILT_IN = Path(__file__).parent / "built_in"
# Named, not imported, so that a run loads only the libraries that its own detectors need.
KINDS = {
    "network": "gridbench.models.detectors.network:NetworkDetector",
    "monitor": "gridbench.models.detectors.monitor:Monitor",
    "residual": "gridbench.models.detectors.fdi.statistical:ResidualTest",
    "innovation": "gridbench.models.detectors.fdi.statistical:InnovationTest",
    "mlp": "gridbench.models.detectors.fdi.readouts:Mlp",
    "esn": "gridbench.models.detectors.fdi.readouts:EchoStateNetwork",
    "dfr": "gridbench.models.detectors.fdi.spiking:DelayedFeedbackReservoir",
    "psd": "gridbench.models.detectors.fdi.spiking:PsdNetwork",
    "disturbance": "gridbench.models.detectors.disturbance:DisturbanceDetector",
}
OWN_SUFFIXES = (".yaml", ".yml")
DESCRIBED = "<model "  # begins the reference to a model that was given from Python

_described: dict[str, dict[str, Any]] = {}


def built_in_names() -> list[str]:
    return sorted(card.parent.name for card in BUILT_IN.glob(f"*/{CARD_FILE}"))


def locate(model: str, folder: Path = Path()) -> Path:
    """A built-in name, or a path from `folder`."""
    if model in built_in_names():
        return BUILT_IN / model
    if model in CASE_MODELS:
        raise BadInput(
            f"{model} is made from a grid's case, so it needs a bench; `inspect` and `evaluate` take --bench"
        )
    if model.startswith(DESCRIBED):
        raise BadInput(f"{model} was given from Python as an object, and only that program can load it")
    path = folder / Path(model).expanduser()
    if not path.exists():
        raise BadInput(
            f"there is no file {path}, and {unknown('built-in model', model, [*built_in_names(), *CASE_MODELS])}"
        )
    return (path.parent if path.name in (CARD_FILE, WEIGHTS_FILE) else path).resolve()


def read_card(path: Path) -> Card:
    file = path / CARD_FILE
    try:
        if file.stat().st_size > MAX_CARD_BYTES:
            raise BadInput(f"{file}: larger than the limit of {MAX_CARD_BYTES // 2**20} MiB")
        data = json.loads(file.read_bytes())
        _check_levels(data)
    except OSError:
        raise BadInput(
            f"{path}: not a model, which is a folder with {CARD_FILE}, or a YAML file for your own"
        ) from None
    except RecursionError:
        raise BadInput(f"{file}: nested deeper than the limit of {MAX_LEVELS} levels") from None
    except ValueError as error:
        raise BadInput(f"{file}: not valid JSON: {error}") from None
    if isinstance(data, dict) and data.get("format", FORMAT) != FORMAT:
        raise BadInput(f"{file}: has format {data['format']}, and this gridbench reads {FORMAT}; upgrade gridbench")
    return Document(data, str(file)).parse(Card)


def _check_levels(value: Any, left: int = MAX_LEVELS) -> None:
    if isinstance(value, dict | list):
        if not left:
            raise RecursionError
        for part in value.values() if isinstance(value, dict) else value:
            _check_levels(part, left - 1)


def load(model: str, folder: Path = Path(), liked_by: tuple[Path, ...] = ()) -> Detector:
    """`liked_by` are the models that have led here, by their `like` or by being hardened from this one."""
    if model in _described:
        name, description = model.rpartition(":")[2], _described[model]
        return load_own(Document(dict(description), name), name, model.encode(), load)
    path = locate(model, folder)
    if path in liked_by:
        raise BadInput(f"{path} leads back to itself")
    if path.suffix.lower() in OWN_SUFFIXES:
        return load_own(
            Document.read(path),
            path.stem,
            path.read_bytes(),
            partial(load, folder=path.parent, liked_by=(*liked_by, path)),
        )
    card = read_card(path)
    if card.kind == hardened.KIND:
        return _load_hardened(card, path, liked_by)
    if card.kind not in KINDS:
        raise BadInput(f"{path / CARD_FILE}: {unknown('kind', card.kind, KINDS)}")
    module, name = KINDS[card.kind].split(":")
    return _with_weights(path, partial(getattr(import_module(module), name), card))


def _load_hardened(card: Card, path: Path, liked_by: tuple[Path, ...]) -> Detector:
    file = path / CARD_FILE
    if (version := card.settings.get("version", hardened.VERSION)) != hardened.VERSION:
        raise BadInput(f"{file}: has version {version}, and this gridbench reads {hardened.VERSION}; upgrade gridbench")
    settings = Document(card.settings, f"{file}: settings").parse(hardened.HardenedSettings)
    try:
        model = load(settings.model, path, (*liked_by, path))
    except BadInput as error:
        raise BadInput(f"{file}: needs the model that was hardened, at {settings.model}: {error}") from None
    if isinstance(model, HostedDetector) and settings.threshold is not None:
        model.set_threshold(settings.threshold)

    def make(weights: Weights) -> Detector:
        detector = hardened.HardenedDetector(card, weights, model)
        try:
            detector.check_model_is_unchanged()
        except BadInput as error:
            raise BadInput(f"{path}: {error}") from None
        return detector

    detector = _with_weights(path, make)
    if not settings.digest:  # its own files do not say which of a server's versions this is
        detector.sha256 = hashlib.sha256(f"{detector.sha256} {model.sha256}".encode()).hexdigest()
    return detector


def _with_weights(path: Path, make: Callable[[Weights], Detector]) -> Detector:
    try:
        data = (path / WEIGHTS_FILE).read_bytes()
        detector = make(safetensors.numpy.load(data))
    except OSError as error:
        raise BadInput(f"{path / WEIGHTS_FILE}: {error.strerror}") from None
    except (SafetensorError, RuntimeError, ValueError, KeyError) as error:
        cause = " ".join(str(error).split())[:200]
        raise BadInput(f"{path / WEIGHTS_FILE}: damaged, or not the weights of this card: {cause}") from None
    detector.sha256 = hashlib.sha256((path / CARD_FILE).read_bytes() + data).hexdigest()
    return detector


def save(detector: Detector, path: Path) -> None:
    """Both files get their names only once both are written, so a full disk or a stop leaves no half of a model."""
    path.mkdir(parents=True, exist_ok=True)
    weights, card = (path / f".{name}.part" for name in (WEIGHTS_FILE, CARD_FILE))
    try:
        weights.write_bytes(safetensors.numpy.save(detector.weights()))
        card.write_text(detector.card.model_dump_json(indent=2) + "\n", encoding="utf-8")
        weights.replace(path / WEIGHTS_FILE)
        card.replace(path / CARD_FILE)
    finally:
        weights.unlink(missing_ok=True)
        card.unlink(missing_ok=True)


def reference(model: str, folder: Path = Path()) -> str:
    """A name for the model that holds from any folder."""
    return model if model in (*built_in_names(), *CASE_MODELS, *_described) else str(locate(model, folder))


def reference_to(description: Mapping[str, Any], name: str) -> str:
    """Return a name for a model that is described by what its YAML file would hold, with objects for its code."""
    data = dict(description)
    for kind in ("callable", "torch", "sklearn"):
        if not isinstance(data.get(kind), str | Path | None):
            data[kind] = objects.reference_to(data[kind])
    data = {key: str(value) if isinstance(value, Path) else value for key, value in data.items()}
    replaced = _described.get(str(data.get("like")))
    if replaced and all(replaced.get(key) == value for key, value in data.items() if key != "like"):
        return str(data["like"])  # the very model that it is to replace
    reference = f"{DESCRIBED}{hashlib.sha256(repr(data).encode()).hexdigest()[:16]}>:{name}"
    _described[reference] = data
    return reference


def name_and_model(given: str) -> tuple[str, str]:
    """From NAME=MODEL, or from MODEL alone with no name."""
    if "=" not in given or Path(given).exists():
        return "", given
    name, _, model = given.partition("=")
    return name, model


def is_model(name: str) -> bool:
    path = Path(name)
    is_file = path.name in (CARD_FILE, WEIGHTS_FILE) or path.suffix.lower() in OWN_SUFFIXES
    return name in (*built_in_names(), *CASE_MODELS) or (path / CARD_FILE).is_file() or is_file


def describe(model: str, detector: Detector) -> dict[str, Any]:
    place = model if model in CASE_MODELS else str(locate(model))
    return {"model": place, "sha256": detector.sha256} | detector.card.model_dump(mode="json")
