"""A user's ONNX file, with one input for all of a window or one for each channel."""

from pathlib import Path
from typing import Any

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.models.detectors.own.settings import OwnSettings
from gridbench.models.detectors.own.tensor_inputs import TensorFeeder, TensorInput

TYPES: dict[str, Any] = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}
TYPES |= {"tensor(int64)": np.int64, "tensor(int32)": np.int32}


class OnnxModel:
    def __init__(self, path: Path, settings: OwnSettings) -> None:
        self._session = _open(path)
        tensors = [_as_input(port, path) for port in self._session.get_inputs()]
        if not tensors:
            raise BadInput(f"{path} takes no input")
        self._feeder = TensorFeeder(tensors, settings, str(path))

    def __call__(self, inputs: Floats) -> Any:
        return self._feeder.answers(inputs, lambda feed: self._session.run(None, feed)[0])


def _as_input(port: Any, path: Path) -> TensorInput:
    if port.type not in TYPES or not port.shape:
        raise BadInput(f"{path}: its input {port.name} is a {port.type} {port.shape}, and no array of numbers")
    shape = tuple(size if isinstance(size, int) and size > 0 else None for size in port.shape)
    return TensorInput(port.name, TYPES[port.type], shape)


def _open(path: Path) -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise BadInput("ONNX files need the extra: in the checkout, run pip install '.[onnx]'") from None
    if not path.is_file():
        raise BadInput(f"there is no file {path}")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no base class
        raise BadInput(
            f"{path} is not an ONNX model that can be run: {str(error).rpartition(' : ')[2][:200]}"
        ) from None
