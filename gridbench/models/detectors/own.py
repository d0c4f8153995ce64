"""Detectors of the user's own: a Python callable, a torch module or an ONNX file, described by a small YAML file."""

import hashlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator
from scipy.special import softmax

from gridbench.errors import BadInput, unknown
from gridbench.models.card import Card, Inputs
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.sessions import DetectorFailed
from gridbench.plugins import load_object, users_code
from gridbench.settings import Document, File, Name, wrong
from gridbench.streams import Floats


class OwnSettings(Inputs):
    name: Name | None = None
    about: str = ""
    callable: str | None = None
    """module:function"""
    torch: str | None = None
    """module:name of an nn.Module, or of a class or function that makes one with no arguments."""
    weights: File | None = None
    """A safetensors file for the torch module."""
    onnx: File | None = None
    flatten: bool = False
    """Give it windows by (samples times channels), oldest sample first."""
    missing: Literal["nan", "zero", "hold"] = "nan"
    """What it gets for a missing value. `hold` is the last one present in the window."""
    output: Literal["probabilities", "logits"] | None = None
    """Probabilities from a callable, and logits from the others, by default."""
    scale: dict[str, float] | None = None
    """Each channel's normalised unit, for attacks with `unit: model`."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if sum(given is not None for given in (self.callable, self.torch, self.onnx)) != 1:
            raise ValueError("give one of `callable`, `torch` and `onnx`")
        if self.weights and not self.torch:
            raise wrong("weights", "goes with `torch`")
        if self.scale and (self.scale.keys() != self.channels.keys() or min(self.scale.values()) <= 0):
            raise wrong("scale", "needs a size above 0 for each channel")
        return self


class OwnDetector(Detector):
    is_users_own = True

    def __init__(self, settings: OwnSettings, name: str, kind: str, predict: Callable[[Any], Any]) -> None:
        shared = {key: getattr(settings, key) for key in Inputs.model_fields}
        scale = np.array([settings.scale[channel] for channel in settings.channels]) if settings.scale else None
        super().__init__(Card(name=settings.name or name, about=settings.about, kind=kind, **shared), scale)
        self._settings, self._predict = settings, predict
        # Judges and attacks call from several threads, which a user's code need not expect.
        self._turn = threading.Lock()
        self._logits = (settings.output or ("probabilities" if kind == "callable" else "logits")) == "logits"

    def give_up_call(self) -> None:
        self._turn = threading.Lock()

    def _inputs(self, windows: Floats) -> Floats:
        if self._settings.missing == "hold":
            latest = np.maximum.accumulate(~np.isnan(windows) * np.arange(windows.shape[1])[:, None], axis=1)
            windows = np.take_along_axis(windows, latest, axis=1)
        windows = np.nan_to_num(windows) if self._settings.missing == "zero" else windows.copy()
        return windows.reshape(len(windows), -1) if self._settings.flatten else windows

    def probabilities(self, windows: Floats) -> Floats:
        with self._turn, users_code(DetectorFailed):
            return self._as_probabilities(np.asarray(self._predict(self._inputs(windows))), len(windows))

    def _as_probabilities(self, answer: Any, count: int) -> Floats:
        classes = self.card.classes
        if answer.shape in ((count,), (count, 1)):
            answer = answer.ravel()
            if answer.dtype.kind != "f":  # a class, by its name or its number
                by_name = answer.dtype.kind in "OU"
                known = answer[:, None] == (np.array(classes) if by_name else np.arange(len(classes)))
                if not known.any(axis=1).all():
                    raise ValueError(unknown("class", answer[~known.any(axis=1)][0], classes))
                return known.astype(np.float64)
            answer = np.stack([0 * answer if self._logits else 1 - answer, answer], axis=1)
        if answer.shape != (count, len(classes)):
            raise ValueError(f"it must return one class, or {len(classes)} scores, for each window")
        with np.errstate(invalid="ignore"):
            return softmax(answer.astype(np.float64), axis=1) if self._logits else answer.astype(np.float64)


class TorchDetector(OwnDetector):
    differentiable = True

    def __init__(self, settings: OwnSettings, name: str, made: Any) -> None:
        import safetensors.torch
        import torch

        with users_code(lambda cause: BadInput(f"cannot make the module: {cause}")):
            self._module = made if isinstance(made, torch.nn.Module) else made()
            if settings.weights:
                self._module.load_state_dict(safetensors.torch.load(settings.weights.read_bytes()))
            self._module.eval().requires_grad_(False)
        dtype = next((parameter.dtype for parameter in self._module.parameters()), torch.float32)
        self._tensor = lambda array: torch.tensor(array, dtype=dtype)
        super().__init__(settings, name, "torch", lambda inputs: self._module(self._tensor(inputs)).detach().numpy())

    def gradient(self, windows: Floats, class_weights: Floats) -> Floats:
        import torch

        def refusal(cause: str) -> BadInput:
            return BadInput(f"{self.card.name} gives no gradient ({cause}); use `attack: query`")

        with self._turn, users_code(refusal):
            inputs = self._tensor(self._inputs(windows)).requires_grad_()
            scores = self._module(inputs).reshape(len(windows), -1)
            if scores.shape[1] == 1:
                scores = torch.cat([0 * scores if self._logits else 1 - scores, scores], dim=1)
            scores = scores if self._logits else scores.clamp(min=1e-30).log()
            (gradient,) = torch.autograd.grad((scores * self._tensor(class_weights)).nansum(), inputs)
        return np.nan_to_num(gradient.numpy().astype(np.float64)).reshape(windows.shape) * ~np.isnan(windows)


def _onnx(path: Path) -> Callable[[Any], Any]:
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


def load_own(path: Path) -> Detector:
    document = Document.read(path)
    settings = document.parse(OwnSettings)
    name = path.stem
    detector: Detector
    with document.blame(next(key for key in ("onnx", "torch", "callable") if getattr(settings, key))):
        if settings.onnx:
            detector = OwnDetector(settings, name, "onnx", _onnx(settings.onnx))
            code = settings.onnx
        else:
            thing, reference = load_object(str(settings.torch or settings.callable), document.folder)
            if not callable(thing):
                raise BadInput(f"{reference} cannot be called")
            detector = (
                TorchDetector(settings, name, thing)
                if settings.torch
                else OwnDetector(settings, name, "callable", thing)
            )
            code = Path(reference.rpartition(":")[0])
    parts = [file.read_bytes() for file in (path, code, settings.weights) if file and file.is_file()]
    detector.sha256 = hashlib.sha256(b"".join(parts)).hexdigest()
    return detector
