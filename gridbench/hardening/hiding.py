"""Hides sensors in training windows as `gridbench train` does, for any model."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from gridbench.core.errors import BadInput, unknown
from gridbench.core.streams import sensor_of, sensors_of
from gridbench.models.detectors.torch_network import Network
from gridbench.models.training.perturbations import losses_of_sensors, lost_frames

Scores = Callable[[Any], Any]  # from windows with NaN for what is hidden, to a row of logits for each


class SensorHider:
    """Hides sensors at random in half of a batch, and in the other half the pairs that each class can least spare."""

    def __init__(
        self,
        channels: Collection[str],
        classes: Sequence[str],
        zones: Collection[Collection[str]] = (),
        seed: int | None = None,
    ) -> None:
        """Each zone is some sensors or channels, which are hidden together."""
        known = [*sensors_of(channels), *channels]
        for zone in zones:
            if isinstance(zone, str):
                raise BadInput(f"`zones` is a list of lists of sensors, and {zone!r} is no list")
            if strangers := [member for member in zone if member not in known]:
                raise BadInput(f"zones: {unknown('sensor', strangers[0], known)}")
        held = [{name for name in channels if name in zone or sensor_of(name) in zone} for zone in zones]
        self._losses = [*losses_of_sensors(channels, held), lost_frames(0.3, share=0.05)]
        self._channel_count, self._class_count = len(channels), len(classes)
        self._rng = np.random.default_rng(seed)

    def __call__(self, windows: Any, labels: Any, scores: Scores | None = None) -> Any:
        """Return a copy of the batch, as an array or a tensor, with NaN for what is hidden.

        From the model's `scores` it learns which pairs are hard. Without them, all pairs are as likely.
        """
        is_tensor = isinstance(windows, Tensor)
        batch = windows.detach().clone() if is_tensor else torch.tensor(np.asarray(windows))
        places = torch.as_tensor(labels) if isinstance(labels, Tensor) else torch.tensor(self._numbers(labels))
        self._check(batch, places)
        learner = _Learner(self._class_count, scores, is_tensor)
        with torch.random.fork_rng(devices=[]):  # the caller's random stream stays as it is
            torch.default_generator.manual_seed(int(self._rng.integers(2**63)))
            for lose in self._losses:
                batch = lose(cast(Network, learner), batch, places.long())
        return batch if is_tensor else batch.numpy()

    def _numbers(self, labels: Any) -> Any:
        if np.asarray(labels).dtype.kind not in "iu":
            raise BadInput("`labels` must be whole numbers: each window's place in `classes`")
        return np.asarray(labels, np.int64)

    def _check(self, batch: Tensor, labels: Tensor) -> None:
        if batch.ndim != 3 or batch.shape[2] != self._channel_count or not batch.is_floating_point():
            raise BadInput(
                f"`windows` must be floats, as windows by samples by {self._channel_count} channels; "
                f"these have the shape {tuple(batch.shape)}"
            )
        if labels.shape != batch.shape[:1] or ((labels < 0) | (labels >= self._class_count)).any():
            raise BadInput(f"`labels` must have a number from 0 to {self._class_count - 1} for each window")


@dataclass(frozen=True)
class _Learner:
    """Stands for one of gridbench's nets, of which the losses of sensors need only the classes and the scores."""

    classes: int
    scores: Scores | None
    takes_tensors: bool

    def __call__(self, windows: Tensor) -> Tensor:
        if self.scores is None or not len(windows):
            return torch.zeros(len(windows), self.classes)
        scores = torch.as_tensor(self.scores(windows if self.takes_tensors else windows.numpy())).float()
        if scores.shape != (len(windows), self.classes):
            raise BadInput(f"`scores` must give {self.classes} logits for each window, not {tuple(scores.shape)}")
        return scores.nan_to_num()
