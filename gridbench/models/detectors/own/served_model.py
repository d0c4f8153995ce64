"""A user's model on an inference server, as a detector."""

from typing import Any, NamedTuple

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.errors import ServiceFailed
from gridbench.core.words import counted
from gridbench.models.detectors.own.detectors import OwnDetector, Predict
from gridbench.models.detectors.own.inference_client import InferenceClient
from gridbench.models.detectors.own.outputs import as_rows, first_output
from gridbench.models.detectors.own.settings import OwnSettings
from gridbench.models.detectors.own.tensor_inputs import Feed, TensorFeeder, TensorInput
from gridbench.models.detectors.sessions import DetectorFailed

MOST_VALUES = 100_000  # in one request, which is then about 2 MB


class ServedModel(NamedTuple):
    """What a server was found to serve when its model was loaded. Every later answer is held to that."""

    inputs: tuple[TensorInput, ...]
    output_name: str
    reported_version: str | None  # in its answers
    version: str | None  # by its answers, its URL or its metadata
    answered_level: float  # the model answers a window whose readings all have this value
    limits: tuple[str, ...]  # what cannot be known of it, in sentences


def client_of(settings: OwnSettings) -> InferenceClient:
    return InferenceClient(str(settings.server), f"{settings.credentials}_TOKEN", settings.timeout)


def windows_in_a_request(settings: OwnSettings) -> int:
    fitting = MOST_VALUES // (settings.window * len(settings.channels))
    return max(1, min(settings.batch, fitting))


def steady_inputs(settings: OwnSettings, level: float, count: int) -> Floats:
    return np.full((count, *settings.input_shape), level)


class ServedDetector(OwnDetector):
    """Raises DetectorFailed for windows that the model refuses, and ServiceFailed if the server is at fault.

    A guard or a search takes the first as the model's own answer, and must not take the second so.
    """

    def __init__(self, settings: OwnSettings, served: ServedModel) -> None:
        super().__init__(settings, self._answers)
        self.card = self.card.model_copy(update={"limits": served.limits})
        self._served, self._client = served, client_of(settings)
        self._feeder = TensorFeeder(served.inputs, settings, str(settings.server))

    def _rows(self, predict: Predict, inputs: Any) -> Any:
        return as_rows(first_output(predict(inputs), len(inputs), self.card.window), len(inputs))

    def _answers(self, inputs: Floats) -> Any:
        step = windows_in_a_request(self.settings)
        batches = [inputs[first : first + step] for first in range(0, len(inputs), step)]
        try:
            with np.errstate(over="ignore"):
                return np.concatenate([self._feeder.answers(batch, self._infer) for batch in batches])
        except ValueError as error:
            raise DetectorFailed(str(error)) from None
        except DetectorFailed:
            self._check_it_still_answers()
            raise

    def _check_it_still_answers(self) -> None:
        """A broken server and a model that raises give the same status, so ask what it has answered before."""
        try:
            self._feeder.answers(steady_inputs(self.settings, self._served.answered_level, 1), self._infer)
        except DetectorFailed as refusal:
            raise ServiceFailed(str(refusal)) from None

    def _infer(self, feed: Feed) -> Any:
        served = self._served
        inference = self._client.infer(feed, self.settings.output_name)
        if inference.version != served.reported_version:
            now, before = inference.version or "none", served.reported_version or "none"
            raise self._client.failure(f"has changed the model's version from {before} to {now}")
        if served.output_name not in inference.outputs:
            raise self._client.failure(f"sent no output {served.output_name}")
        answer, count = inference.outputs[served.output_name], windows_in(feed)
        if not has_a_row_each(answer, count):
            raise self._client.failure(f"sent the shape {list(answer.shape)} for {counted(count, 'window')}")
        return answer


def windows_in(feed: Feed) -> int:
    return len(next(iter(feed.values())))


def has_a_row_each(answer: Any, count: int) -> bool:
    return bool(answer.size) and answer.shape[:1] == (count,)
