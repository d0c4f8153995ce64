"""Feeds a model that declares its input tensors: one for all of a window, or one for each channel."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.models.detectors.own.column_names import channel_named
from gridbench.models.detectors.own.settings import OwnSettings

Feed = dict[str, Any]  # an array for each input, by its name


class TensorInput(NamedTuple):
    name: str
    dtype: Any
    shape: tuple[int | None, ...]  # the batch first; None where any size will do


class TensorFeeder:
    def __init__(self, tensors: Sequence[TensorInput], settings: OwnSettings, model: str) -> None:
        """`model` names it in messages."""
        self._tensors, self._settings = tensors, settings
        self._batch = tensors[0].shape[0]  # fixed by its export
        self._columns = _columns_of(tensors, settings, model) if len(tensors) > 1 else None

    def answers(self, inputs: Floats, run: Callable[[Feed], Any]) -> Any:
        """Return what `run` answers for all the windows. Raises ValueError for windows that the model cannot take."""
        if self._batch is None:
            return run(self._feed(inputs))
        count = len(inputs)
        filled = np.concatenate([inputs, np.repeat(inputs[-1:], -count % self._batch, axis=0)])
        answers = [run(self._feed(filled[first : first + self._batch])) for first in range(0, count, self._batch)]
        if any(len(answer) != self._batch for answer in answers):
            raise ValueError(f"it takes {self._batch} windows at once, and does not answer for each of them")
        return np.concatenate(answers)[:count]

    def _feed(self, inputs: Floats) -> Feed:
        parts = [inputs] if self._columns is None else self._by_channel(inputs, self._columns)
        feed = {tensor.name: _as_type(part, tensor) for tensor, part in zip(self._tensors, parts, strict=True)}
        for name, _, shape in self._tensors:
            if (rank := feed[name].ndim) != len(shape):
                raise ValueError(f"its input {name} has {len(shape)} axes, and a batch of windows has {rank}")
        return feed

    def _by_channel(self, inputs: Floats, columns: list[int]) -> list[Floats]:
        settings, count = self._settings, len(inputs)
        if settings.channels_first:
            by_channel = inputs.reshape(count, -1, settings.window)
        else:
            by_channel = inputs.reshape(count, settings.window, -1).swapaxes(1, 2)
        return [
            by_channel[:, at].reshape(count, *shape_for_a_channel(tensor, settings.window))
            for tensor, at in zip(self._tensors, columns, strict=True)
        ]


def shape_for_a_channel(tensor: TensorInput, window: int) -> list[int]:
    """Return the shape in which an input takes one channel of one window."""
    sizes = tensor.shape[1:]
    shape = [size or 1 for size in sizes]
    if None in sizes:
        shape[sizes.index(None)] = window // int(np.prod(shape))
    return shape


def _columns_of(tensors: Sequence[TensorInput], settings: OwnSettings, model: str) -> list[int]:
    """Match each input to a channel."""
    channels = list(settings.channels)
    columns = []
    for tensor in tensors:
        channel = channel_named(tensor.name, channels)
        if channel is None:
            names = ", ".join(one.name for one in tensors)
            raise BadInput(f"{model} has the inputs {names}, and each must be named after one of `channels`")
        columns.append(channels.index(channel))
    if unused := [name for column, name in enumerate(channels) if column not in columns]:
        raise BadInput(f"{model} has no input for {', '.join(unused)}; take that out of `channels`")
    return columns


def _as_type(values: Floats, tensor: TensorInput) -> Any:
    if np.issubdtype(tensor.dtype, np.integer) and not (values == np.rint(values)).all():
        raise ValueError(f"its input {tensor.name} takes whole numbers, and a reading is missing or has a fraction")
    return np.ascontiguousarray(values, tensor.dtype)
