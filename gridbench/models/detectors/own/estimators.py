"""A user's ONNX file or scikit-learn estimator."""

from pathlib import Path
from typing import Any

import numpy as np

from gridbench.errors import BadInput
from gridbench.models.detectors.own.detectors import OwnDetector, Predict
from gridbench.models.detectors.own.outputs import places_of
from gridbench.models.detectors.own.settings import OwnSettings
from gridbench.plugins import users_code
from gridbench.streams import NORMAL


def onnx_model(path: Path) -> Predict:
    try:
        import onnxruntime
    except ImportError:
        raise BadInput("ONNX files need the extra: in the checkout, run pip install '.[onnx]'") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        (port,) = session.get_inputs()
    except Exception as error:  # its errors share no base class
        raise BadInput(f"{path} is not an ONNX model with one input: {str(error)[:200]}") from None
    kind = np.float64 if "double" in port.type else np.float32

    def predict(inputs: Any) -> Any:
        batches = inputs[:, None] if port.shape[0] == 1 else [inputs]  # many are exported for one window at a time
        return np.concatenate([session.run(None, {port.name: batch.astype(kind)})[0] for batch in batches])

    return predict


def saved_estimator(path: Path) -> Any:
    import joblib

    with users_code(lambda cause: BadInput(f"cannot load {path}: {cause}")):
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
    return OwnDetector(settings, lambda inputs: -estimator.decision_function(inputs))


def _classifier(settings: OwnSettings, estimator: Any) -> OwnDetector:
    own_classes = estimator.classes_

    def as_columns(inputs: Any) -> Any:
        return estimator.predict(inputs)[:, None] == own_classes

    detector = OwnDetector(settings, getattr(estimator, "predict_proba", as_columns))
    detector.reader.places = places_of(own_classes.tolist(), settings.classes)
    return detector
