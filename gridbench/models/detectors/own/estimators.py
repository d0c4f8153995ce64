"""A user's scikit-learn estimator."""

from pathlib import Path
from typing import Any

import numpy as np

from gridbench.core.arrays import Ints
from gridbench.core.errors import BadInput
from gridbench.core.labels import NORMAL, as_label
from gridbench.core.plugins import importing_from, users_code
from gridbench.models.detectors.own.column_names import channel_named
from gridbench.models.detectors.own.detectors import OwnDetector, Predict
from gridbench.models.detectors.own.settings import OwnSettings


def saved_estimator(path: Path, folder: Path) -> Any:
    """A pipeline's own classes may be in modules beside its file, or beside the YAML file in `folder`."""
    import joblib

    def refusal(cause: str) -> BadInput:
        in_a_script = "; define its own classes and functions in a module beside it, and save it again"
        return BadInput(f"cannot load {path}: {cause}{in_a_script if '__main__' in cause else ''}")

    with importing_from(folder), importing_from(path.parent), users_code(refusal):
        return joblib.load(path)


def estimator_detector(settings: OwnSettings, estimator: Any) -> OwnDetector:
    if hasattr(estimator, "classes_"):
        return _classifier(settings, estimator)
    if not (hasattr(estimator, "decision_function") and hasattr(estimator, "score_samples")):
        raise BadInput("it is no fitted classifier or outlier detector; name its method under `callable` instead")
    if len(settings.classes) != 2 or settings.classes[0] != NORMAL:
        raise BadInput("an outlier detector has two `classes`, of which `normal` is the first")
    if settings.output != "score":  # its own `predict` finds an outlier wherever this score is above 0
        settings = settings.model_copy(update={"output": "score", "threshold": 0.0})
    score = with_feature_names(lambda inputs: -estimator.decision_function(inputs), estimator, settings)
    return OwnDetector(settings, score)


def with_feature_names(predict: Predict, estimator: Any, settings: OwnSettings) -> Predict:
    """One that was fitted on a table gets a table. Columns that are named after the channels are put in its order."""
    if not hasattr(estimator, "feature_names_in_"):
        return predict
    import pandas

    names = list(estimator.feature_names_in_)
    if len(names) != settings.window * len(settings.channels):
        raise BadInput(f"it was fitted on {len(names)} columns, which is not `window` times `channels`")
    given = _in_the_channels_order(names, list(settings.channels)) if settings.window == 1 else names
    return lambda inputs: predict(pandas.DataFrame(inputs.reshape(len(inputs), -1), columns=given)[names])


def _in_the_channels_order(names: list[str], channels: list[str]) -> list[str]:
    """Names that say nothing of the channels are taken to be in their order."""
    meant = [channel_named(name, channels) for name in names]
    if set(meant) == set(channels):
        return [names[meant.index(channel)] for channel in channels]
    if any(found not in (None, channel) for found, channel in zip(meant, channels, strict=True)):
        raise BadInput(f"it was fitted on the columns {', '.join(names)}; put `channels` in that order")
    return names


def _classifier(settings: OwnSettings, estimator: Any) -> OwnDetector:
    places = _places(estimator.classes_.tolist(), settings)

    def predict(inputs: Any) -> Any:
        has_probabilities = hasattr(estimator, "predict_proba")
        if settings.output != "score":
            return estimator.predict_proba(inputs) if has_probabilities else _as_columns(estimator, inputs)
        if has_probabilities:
            return estimator.predict_proba(inputs)[:, places.argmax()]
        return estimator.decision_function(inputs) * (1 if places.argmax() else -1)

    detector = OwnDetector(settings, with_feature_names(predict, estimator, settings))
    detector.reader.places = places
    return detector


def _as_columns(estimator: Any, inputs: Any) -> Any:
    return estimator.predict(inputs)[:, None] == estimator.classes_


def _places(own_classes: list[Any], settings: OwnSettings) -> Ints:
    """Where each of its classes is among those of the file. Numbers count from `normal`, if that comes first."""
    by_name = [as_label(str(own)) for own in own_classes], [as_label(name) for name in settings.classes]
    ways: list[tuple[list[Any], list[Any]]] = [by_name]
    if settings.classes[0] == NORMAL:
        ways.append((own_classes, list(range(len(settings.classes)))))
    for own, labels in [(own_classes, list(settings.fitted_as))] if settings.fitted_as else ways:
        if set(own) <= set(labels):
            return np.array([labels.index(label) for label in own])
    raise BadInput(
        f"its own classes are {own_classes}; name them in `classes`, or list in `fitted_as` which of them stands for "
        f"{', '.join(settings.classes)}, in that order"
    )
