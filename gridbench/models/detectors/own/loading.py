"""From a user's YAML file to a detector that has been tried."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gridbench.errors import BadInput
from gridbench.models.card import Inputs
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.own.detectors import OwnDetector, StatefulOwnDetector
from gridbench.models.detectors.own.estimators import (
    estimator_detector,
    saved_estimator,
    with_feature_names,
)
from gridbench.models.detectors.own.onnx_model import OnnxModel
from gridbench.models.detectors.own.outputs import places_of
from gridbench.models.detectors.own.settings import OwnSettings
from gridbench.models.detectors.own.trial import try_out
from gridbench.plugins import load_object, users_code
from gridbench.settings import Document

OF_THE_CLASSES = {"classes", "truth", "detects"}


def load_own(path: Path, load_other: Callable[[str], Detector]) -> Detector:
    document = Document.read(path)
    if isinstance(document.data, dict) and document.data.get("like"):
        with document.blame("like"):
            document.data = _defaults_of(load_other(str(document.data["like"])), document.data) | document.data
    settings = document.parse(OwnSettings)
    settings = settings.model_copy(update={"name": settings.name or path.stem})
    with document.blame(settings.kind):
        model, code = _model(settings, document.folder)
    detector = _torch_detector(document, settings, model) if settings.torch else None
    with document.blame(settings.kind):
        detector = detector or _detector(settings, model)
        try_out(detector)
    parts = [file.read_bytes() for file in (path, code, settings.weights) if file and file.is_file()]
    detector.sha256 = hashlib.sha256(b"".join(parts)).hexdigest()
    return detector


def _defaults_of(other: Detector, own: dict[str, Any]) -> dict[str, Any]:
    has_own_classes = "classes" in own or own.get("output") in ("score", "outlier")
    keys = Inputs.model_fields.keys() - (OF_THE_CLASSES if has_own_classes else set())
    defaults = other.card.model_dump(include=keys)
    if other.scale is not None:
        scale = dict(zip(other.card.channels, other.scale.tolist(), strict=True))
        channels = own.get("channels", scale)
        if isinstance(channels, dict) and channels.keys() <= scale.keys():
            defaults["scale"] = {name: scale[name] for name in channels}
    return defaults


def _model(settings: OwnSettings, folder: Path) -> tuple[Any, Path]:
    """With the file that it comes from."""
    if settings.onnx:
        return OnnxModel(settings.onnx, settings), settings.onnx
    given: str = getattr(settings, settings.kind)
    if settings.sklearn and ":" not in given:
        path = folder / Path(given).expanduser()
        return saved_estimator(path, folder), path
    model, reference = load_object(given, folder)
    if not (callable(model) or settings.sklearn):
        hint = "; name an estimator under `sklearn`" if hasattr(model, "fit") else ""
        raise BadInput(f"{reference} cannot be called{hint}")
    return model, Path(reference.rpartition(":")[0])


def _detector(settings: OwnSettings, model: Any) -> OwnDetector:
    if settings.sklearn:
        return estimator_detector(settings, model)
    if settings.stateful:
        with users_code(lambda cause: BadInput(f"with `stateful`, it makes a model, and takes no arguments: {cause}")):
            model()
        return StatefulOwnDetector(settings, model)
    if isinstance(model, type):
        raise BadInput("it is a class; add `stateful: true`, and each twin gets an instance to call")
    estimator = getattr(model, "__self__", None)  # if it is a method of one
    detector = OwnDetector(settings, with_feature_names(model, estimator, settings))
    own_classes = getattr(estimator, "classes_", None)
    if own_classes is not None:
        detector.reader.places = places_of(list(own_classes), settings.classes)
    return detector


def _torch_detector(document: Document, settings: OwnSettings, made: Any) -> OwnDetector:
    from gridbench.models.detectors.own import torch_module  # torch is slow to import

    with document.blame("torch"):
        module = torch_module.make_module(made)
    if settings.weights:
        with document.blame("weights"):
            torch_module.load_weights(module, settings.weights)
    return (torch_module.stateful_detector if settings.stateful else torch_module.TorchDetector)(settings, module)
