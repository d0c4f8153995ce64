"""Makes a user's model into a detector. This runs the user's code, and so is done only in a child process."""

from typing import Any

from gridbench.core.errors import BadInput
from gridbench.core.plugins import users_code
from gridbench.core.settings import Document
from gridbench.hosting.objects import Code
from gridbench.models.detectors.own.detectors import OwnDetector, StatefulOwnDetector
from gridbench.models.detectors.own.estimators import (
    estimator_detector,
    saved_estimator,
    with_feature_names,
)
from gridbench.models.detectors.own.onnx_model import OnnxModel
from gridbench.models.detectors.own.outputs import places_of
from gridbench.models.detectors.own.settings import OwnSettings


def make_detector(document: Document, settings: OwnSettings, code: Code) -> OwnDetector:
    with document.blame(settings.kind):
        model = _model(settings, code)
    if settings.torch:
        return _torch_detector(document, settings, model)
    with document.blame(settings.kind):
        return _detector(settings, model)


def _model(settings: OwnSettings, code: Code) -> Any:
    if settings.onnx:
        return OnnxModel(settings.onnx, settings)
    if settings.sklearn and (saved := settings.saved_files(code.folder)):
        return saved_estimator(saved[0], code.folder)
    model, reference = code.load()
    if not (callable(model) or settings.sklearn):
        hint = "; name an estimator under `sklearn`" if hasattr(model, "fit") else ""
        raise BadInput(f"{reference} cannot be called{hint}")
    return model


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
