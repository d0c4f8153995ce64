"""A user's ONNX file, with one input for all of a window or one for each channel."""

from pathlib import Path
from typing import Any

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.models.detectors.own.column_names import channel_named
from gridbench.models.detectors.own.settings import OwnSettings

TYPES: dict[str, Any] = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}
TYPES |= {"tensor(int64)": np.int64, "tensor(int32)": np.int32}


class OnnxModel:
    def __init__(self, path: Path, settings: OwnSettings) -> None:
        self._session, self._settings = _open(path), settings
        self._ports = self._session.get_inputs()
        if not self._ports:
            raise BadInput(f"{path} takes no input")
        for port in self._ports:
            if port.type not in TYPES or not port.shape:
                raise BadInput(f"{path}: its input {port.name} is a {port.type} {port.shape}, and no array of numbers")
        first_size = self._ports[0].shape[0]
        self._batch = first_size if isinstance(first_size, int) and first_size > 0 else None  # fixed by its export
        self._columns = _columns_of(self._ports, settings, path) if len(self._ports) > 1 else None

    def __call__(self, inputs: Floats) -> Any:
        if self._batch is None:
            return self._run(inputs)
        count = len(inputs)
        filled = np.concatenate([inputs, np.repeat(inputs[-1:], -count % self._batch, axis=0)])
        answers = [self._run(filled[first : first + self._batch]) for first in range(0, count, self._batch)]
        if any(len(answer) != self._batch for answer in answers):
            raise ValueError(f"it takes {self._batch} windows at once, and does not answer for each of them")
        return np.concatenate(answers)[:count]

    def _run(self, inputs: Floats) -> Any:
        parts = [inputs] if self._columns is None else self._by_channel(inputs, self._columns)
        feed = {port.name: _as_type(part, port) for port, part in zip(self._ports, parts, strict=True)}
        for port in self._ports:
            if (rank := feed[port.name].ndim) != len(port.shape):
                raise ValueError(f"its input {port.name} has {len(port.shape)} axes, and a batch of windows has {rank}")
        return self._session.run(None, feed)[0]

    def _by_channel(self, inputs: Floats, columns: list[int]) -> list[Floats]:
        settings, count = self._settings, len(inputs)
        if settings.channels_first:
            by_channel = inputs.reshape(count, -1, settings.window)
        else:
            by_channel = inputs.reshape(count, settings.window, -1).swapaxes(1, 2)
        return [
            by_channel[:, at].reshape(count, *self._shape_of(port))
            for port, at in zip(self._ports, columns, strict=True)
        ]

    def _shape_of(self, port: Any) -> list[int]:
        """The shape in which an input takes one channel of one window."""
        sizes = port.shape[1:]
        shape = [size if isinstance(size, int) else 1 for size in sizes]
        if free := [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]:
            shape[free[0]] = -1
        return shape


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


def _columns_of(ports: list[Any], settings: OwnSettings, path: Path) -> list[int]:
    """Match each input to a channel."""
    channels = list(settings.channels)
    columns = []
    for port in ports:
        channel = channel_named(port.name, channels)
        if channel is None:
            names = ", ".join(one.name for one in ports)
            raise BadInput(f"{path} has the inputs {names}, and each must be named after one of `channels`")
        columns.append(channels.index(channel))
    if unused := [name for column, name in enumerate(channels) if column not in columns]:
        raise BadInput(f"{path} has no input for {', '.join(unused)}; take that out of `channels`")
    return columns


def _as_type(values: Floats, port: Any) -> Any:
    kind = TYPES[port.type]
    if np.issubdtype(kind, np.integer) and not (values == np.rint(values)).all():
        raise ValueError(f"its input {port.name} takes whole numbers, and a reading is missing or has a fraction")
    return np.ascontiguousarray(values, kind)
