"""What tells a filler in training how its model would judge a filled window, and which way the verdict improves."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.hardening.answers import Answering
from gridbench.hardening.dense_net import DenseNet
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.filler import Encoding, dense
from gridbench.models.detectors.sessions import DetectorFailed

IMITATOR_WIDTH, IMITATOR_BATCH = 128, 256
ASK_EVERY_STEPS = 4  # since trees and servers answer one large batch much sooner than many small ones
ASKED_OF_EACH_STEP = 192
REMEMBERED_WINDOWS, REMEMBERED_VALUES = 40_000, 20_000_000


class Critic(Protocol):
    def scores(self, windows: Tensor) -> Tensor: ...

    def gradient(self, windows: Tensor, class_weights: Tensor) -> Tensor: ...

    def observe(self, windows: Tensor) -> None:
        """Take note of one step's filled windows."""


def has_gradients(model: Detector, windows: Floats) -> bool:
    """Whether it really gives them. A torch module may hold a step that has none, such as a comparison."""
    if not model.differentiable:
        return False
    class_weights = np.random.default_rng(0).normal(size=(len(windows), len(model.card.classes)))
    try:
        return bool(model.gradient(windows, class_weights).any())
    except DetectorFailed:
        raise
    except BadInput:
        return False


class OwnGradients:
    """The model itself is the critic."""

    def __init__(self, model: Detector) -> None:
        self._model = Answering(model)

    def scores(self, windows: Tensor) -> Tensor:
        return torch.from_numpy(self._model.rough_scores(windows.double().numpy())).float().nan_to_num()

    def gradient(self, windows: Tensor, class_weights: Tensor) -> Tensor:
        slopes = self._model.gradient(windows.double().numpy(), class_weights.double().numpy())
        return torch.from_numpy(slopes).float()

    def observe(self, windows: Tensor) -> None:
        pass


class Imitator:
    """A net that stands in for a model with no gradients.

    It keeps learning the model's answers to the filler's latest windows, so the filler cannot settle on its mistakes.
    """

    def __init__(self, model: Detector, encoding: Encoding, steps: int, generator: torch.Generator) -> None:
        card = model.card
        self._model, self._encoding, self._generator = Answering(model), encoding, generator
        self._net = DenseNet(card, IMITATOR_WIDTH, len(card.classes), steps, generator)
        room = min(REMEMBERED_WINDOWS, REMEMBERED_VALUES // (card.window * len(card.channels)))
        self._windows = torch.zeros(room, card.window, len(card.channels))
        self._answers = torch.zeros(room, len(card.classes))
        self._count = 0
        self._waiting: list[Tensor] = []

    def scores(self, windows: Tensor) -> Tensor:
        return dense(torch, self._net.weights, self._encoding.encode(torch, windows))

    def gradient(self, windows: Tensor, class_weights: Tensor) -> Tensor:
        windows = windows.detach().requires_grad_()
        return torch.autograd.grad(self.scores(windows), windows, class_weights)[0]

    def observe(self, windows: Tensor) -> None:
        self._waiting.append(windows[torch.randperm(len(windows), generator=self._generator)[:ASKED_OF_EACH_STEP]])
        if len(self._waiting) == ASK_EVERY_STEPS or not self._count:
            self._ask(torch.cat(self._waiting))
            self._waiting = []
        rows = torch.randint(min(self._count, len(self._windows)), (IMITATOR_BATCH,), generator=self._generator)
        torch.nn.functional.cross_entropy(self.scores(self._windows[rows]), self._answers[rows]).backward()
        self._net.step()

    def _ask(self, windows: Tensor) -> None:
        """A window that gets no answer has no class, and so adds nothing to the loss."""
        rows = (self._count + torch.arange(len(windows))) % len(self._windows)
        answers = self._model.probabilities(windows.double().numpy())
        self._windows[rows], self._answers[rows] = windows, torch.from_numpy(answers).float().nan_to_num()
        self._count += len(windows)
