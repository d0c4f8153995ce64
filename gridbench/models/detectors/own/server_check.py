"""Checks a model on a server against its YAML file before a run, since a server may answer any name and shape."""

import math
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from gridbench.core.errors import BadInput, unknown
from gridbench.core.words import counted
from gridbench.models.detectors.own.inference_client import (
    DATATYPES,
    DeclaredTensor,
    Inference,
    InferenceClient,
    ModelMetadata,
)
from gridbench.models.detectors.own.served_model import (
    ServedModel,
    client_of,
    has_a_row_each,
    steady_inputs,
    windows_in,
    windows_in_a_request,
)
from gridbench.models.detectors.own.settings import OwnSettings
from gridbench.models.detectors.own.tensor_inputs import Feed, TensorFeeder, TensorInput, shape_for_a_channel
from gridbench.models.detectors.own.trial import LEVELS
from gridbench.models.detectors.sessions import DetectorFailed

LAYOUTS = {
    "take out `flatten` and `channels_first`": {"flatten": False, "channels_first": False},
    "give `channels_first: true`, and no `flatten`": {"flatten": False, "channels_first": True},
    "add `flatten: true`": {"flatten": True},
}


def check_server(settings: OwnSettings) -> ServedModel:
    """Raises BadInput if the model does not fit its file, and ServiceFailed if the server fails."""
    with closing(client_of(settings)) as client:
        client.check_ready()
        metadata = client.metadata()
        inputs = _inputs(metadata.inputs or (), settings)
        if settings.output_name and metadata.outputs:
            _check_name("output", settings.output_name, [tensor.name for tensor in metadata.outputs])
        probe = _Probe(client, settings, inputs)
        level = probe.answered_level()
        probe.check_a_full_batch(level)
    version = probe.reported_version or settings.version_in_url or _only_version(metadata)
    limits = _limits(settings, version, is_declared=bool(metadata.inputs))
    return ServedModel(inputs, probe.output_name, probe.reported_version, version, level, limits)


def _inputs(declared: Sequence[DeclaredTensor], settings: OwnSettings) -> tuple[TensorInput, ...]:
    if not declared:
        if not settings.input_name:
            raise BadInput(
                "the server does not declare the model's inputs, so their shape cannot be checked; declare them there, "
                f"or add `input_name` if it takes one tensor of the shape {[-1, *settings.input_shape]}"
            )
        return (TensorInput(settings.input_name, np.float64, (None, *settings.input_shape)),)
    if settings.input_name:
        _check_name("input", settings.input_name, [tensor.name for tensor in declared])
    inputs = tuple(map(_as_input, declared))
    if len(inputs) == 1:
        _check_takes_a_window(inputs[0], settings)
    else:
        for tensor in inputs:
            _check_takes_a_channel(tensor, settings.window)
    return inputs


def _check_name(what: str, name: str, valid: Sequence[str]) -> None:
    if name not in valid:
        raise BadInput(f"`{what}_name` is an {unknown(what, name, valid)}")


def _as_input(tensor: DeclaredTensor) -> TensorInput:
    if tensor.datatype not in DATATYPES or not tensor.shape:
        raise BadInput(
            f"its input {tensor.name} is {tensor.datatype} {list(tensor.shape)}, "
            f"and must be an array of one of {', '.join(DATATYPES)}"
        )
    shape = tuple(size if size > 0 else None for size in tensor.shape)
    return TensorInput(tensor.name, DATATYPES[tensor.datatype], shape)


def _check_takes_a_window(tensor: TensorInput, settings: OwnSettings) -> None:
    if _takes(tensor, settings.input_shape):
        return
    cures = (cure for cure, layout in LAYOUTS.items() if _takes(tensor, settings.model_copy(update=layout).input_shape))
    cure = next(cures, "check `window` and `channels`")
    raise BadInput(f"{_shape_in_words(tensor)}, and a batch of windows has {[-1, *settings.input_shape]}; {cure}")


def _takes(tensor: TensorInput, shape: tuple[int, ...]) -> bool:
    sizes = tensor.shape[1:]
    return len(sizes) == len(shape) and all(size in (None, given) for size, given in zip(sizes, shape, strict=True))


def _check_takes_a_channel(tensor: TensorInput, window: int) -> None:
    if math.prod(shape_for_a_channel(tensor, window)) != window:
        raise BadInput(f"{_shape_in_words(tensor)}, which does not hold a `window` of {counted(window, 'sample')}")


def _shape_in_words(tensor: TensorInput) -> str:
    return f"its input {tensor.name} has the shape {[size or -1 for size in tensor.shape]}"


class _Probe:
    """Asks about made-up windows, since only an answer shows the outputs and the version of some models."""

    def __init__(self, client: InferenceClient, settings: OwnSettings, inputs: Sequence[TensorInput]) -> None:
        self._client, self._settings = client, settings
        self._feeder = TensorFeeder(inputs, settings, "the model")
        self.output_name = ""
        self.reported_version: str | None = None

    def answered_level(self) -> float:
        refusals = []
        for level in LEVELS:
            try:
                self._feeder.answers(steady_inputs(self._settings, level, 1), self._infer)
            except DetectorFailed as refusal:
                refusals.append(refusal)
            else:
                return level
        raise BadInput(f"no made-up window of this `window` and these `channels` was taken: {refusals[0]}")

    def check_a_full_batch(self, level: float) -> None:
        count = windows_in_a_request(self._settings)
        try:
            self._feeder.answers(steady_inputs(self._settings, level, count), self._infer)
        except DetectorFailed as refusal:
            raise BadInput(f"it takes one window, but not {count} at once; give a lower `batch` ({refusal})") from None

    def _infer(self, feed: Feed) -> np.ndarray:
        inference = self._client.infer(feed, self._settings.output_name)
        self.output_name, self.reported_version = self._chosen_output(inference), inference.version
        answer, count = inference.outputs[self.output_name], windows_in(feed)
        if not has_a_row_each(answer, count):
            raise BadInput(
                f"for a batch of {count}, its output {self.output_name} has the shape {list(answer.shape)}, "
                "and not a row for each window"
            )
        return answer

    def _chosen_output(self, inference: Inference) -> str:
        names = list(inference.outputs)
        if not names:
            raise self._client.failure("sent no output")
        if self._settings.output_name:
            _check_name("output", self._settings.output_name, names)
            return self._settings.output_name
        if len(names) > 1:
            raise BadInput(f"it has the outputs {', '.join(names)}; choose one with `output_name`")
        return names[0]


def _only_version(metadata: ModelMetadata) -> str | None:
    versions = metadata.versions or ()
    return versions[0] if len(versions) == 1 else None


def _limits(settings: OwnSettings, version: str | None, is_declared: bool) -> tuple[str, ...]:
    if version:
        limits = [f"It is version {version} at {settings.server}. A change under that version cannot be seen."]
    else:
        limits = [f"{settings.server} reports no version, so the model is never taken to be that of an earlier run."]
    if not is_declared:
        limits.append("The server does not declare its inputs, so their name and shape are not checked.")
    return tuple(limits)
