"""A user's torch module, with its weights and its gradients."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.core.plugins import users_code
from gridbench.models.detectors.own.detectors import OwnDetector, Predict, StatefulOwnDetector
from gridbench.models.detectors.own.outputs import first_output
from gridbench.models.detectors.own.settings import OwnSettings

CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".tar")
STATE_KEYS = ("state_dict", "model_state_dict", "model")  # under which a checkpoint may hold the weights


def make_module(made: Any) -> torch.nn.Module:
    with users_code(lambda cause: BadInput(f"cannot make the module: {cause}")):
        module: torch.nn.Module = made if isinstance(made, torch.nn.Module) else made()
        return module.eval().requires_grad_(False)


def load_weights(module: torch.nn.Module, path: Path) -> None:
    with users_code(lambda cause: BadInput(f"{path} holds no weights of this module: {cause}")):
        module.load_state_dict(_unwrapped(_read_state(path), module))


def _read_state(path: Path) -> dict[str, torch.Tensor]:
    if path.suffix.lower() not in CHECKPOINT_SUFFIXES:
        return safetensors.torch.load(path.read_bytes())
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError("it could only be read by running code in it; save `module.state_dict()`") from None
    return next((saved[key] for key in STATE_KEYS if isinstance(saved.get(key), dict)), saved)


def _unwrapped(state: dict[str, torch.Tensor], module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """DataParallel, torch.compile and other wrappers put a name of their own before each of the module's."""
    names = module.state_dict().keys()
    inner = state
    while inner.keys() != names:
        wrappers = {name.partition(".")[0] for name in inner}
        if len(wrappers) != 1 or not all("." in name for name in inner):
            return state
        inner = {name.partition(".")[2]: tensor for name, tensor in inner.items()}
    return inner


def _tensor(module: torch.nn.Module, array: Floats) -> torch.Tensor:
    return torch.tensor(array, dtype=next((parameter.dtype for parameter in module.parameters()), torch.float32))


def stateful_detector(settings: OwnSettings, module: torch.nn.Module) -> StatefulOwnDetector:
    def make() -> Predict:
        state = None

        def predict(inputs: Floats) -> Any:
            nonlocal state
            answer, state = module(_tensor(module, inputs), state)
            return answer

        return predict

    return StatefulOwnDetector(settings, make)


class TorchDetector(OwnDetector):
    differentiable = True

    def __init__(self, settings: OwnSettings, module: torch.nn.Module) -> None:
        super().__init__(settings, lambda inputs: module(_tensor(module, inputs)))
        self._module = module

    def gradient(self, windows: Floats, class_weights: Floats) -> Floats:
        def refusal(cause: str) -> BadInput:
            return BadInput(f"{self.card.name} gives no gradient ({cause}); use `attack: query`")

        with users_code(refusal):
            inputs = _tensor(self._module, self.inputs(windows)).requires_grad_()
            answer = first_output(self._module(inputs), len(windows), self.card.window)
            scores = self._class_scores(answer.reshape(len(windows), -1))
            (slopes,) = torch.autograd.grad((scores * _tensor(self._module, class_weights)).nansum(), inputs)
        gradient = np.nan_to_num(slopes.numpy().astype(np.float64))
        if self.settings.channels_first:
            gradient = gradient.reshape(len(windows), -1, self.card.window).swapaxes(1, 2)
        return gradient.reshape(windows.shape) * ~np.isnan(windows)

    def _class_scores(self, answer: torch.Tensor) -> torch.Tensor:
        reader = self.reader
        if reader.output == "probabilities":
            answer = torch.cat([1 - answer, answer], dim=1) if answer.shape[1] == 1 else answer
            return answer.clamp(min=1e-30).log()
        if reader.output == "score":
            answer = torch.asinh((answer - reader.threshold) / reader.spread)
        return torch.cat([0 * answer, answer], dim=1) if answer.shape[1] == 1 else answer
