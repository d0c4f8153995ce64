"""The YAML file that describes a user's own detector."""

import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from gridbench.core.labels import NORMAL
from gridbench.core.settings import Duration, File, Name, Patterns, split_url, wrong
from gridbench.models.card import Inputs

KINDS = ("callable", "torch", "onnx", "sklearn", "server")
LEAST_RATE_HZ = 1e-5
SERVER_SCHEMES = {"http": 80, "https": 443}
OF_A_SERVER = ("input_name", "output_name", "batch", "timeout", "credentials")
_MODEL_PATH = re.compile(r"/v2/models/[^/]+(?:/versions/(?P<version>[^/]+))?$")

Output = Literal["probabilities", "logits", "score", "outlier"]


class OwnSettings(Inputs):
    name: Name | None = None
    """Names the model in reports."""
    about: str = ""
    """What the model does, in a sentence."""
    like: str | None = None
    """Another model, whose channels, window, rate, classes and scale are the defaults."""
    callable: str | None = None
    """A Python function, as module:function."""
    torch: str | None = None
    """module:name of an nn.Module, or of a class or function that makes one with no arguments."""
    weights: File | None = None
    """A safetensors file for the torch module, or a state dictionary that `torch.save` wrote."""
    onnx: File | None = None
    """An ONNX file."""
    sklearn: str | None = None
    """module:name of a fitted estimator, or a file that joblib or pickle wrote."""
    server: str | None = None
    """The URL of a model on an inference server, such as http://HOST:8080/v2/models/NAME."""
    input_name: Name | None = None
    """The input tensor, for a server that does not declare it."""
    output_name: Name | None = None
    """The output tensor, for a served model that has several."""
    batch: int = Field(256, ge=1)
    """The most windows in one request to the server."""
    timeout: Duration = 5.0
    """How long the server may take over one request."""
    credentials: str = Field("GRIDBENCH_SERVER", pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The server's token comes from the environment variable with this prefix, plus _TOKEN."""
    fitted_as: tuple[Any, ...] = ()
    """The estimator's own label for each of `classes`, where the names differ."""
    flatten: bool = False
    """Give it windows by (samples times channels), oldest sample first."""
    channels_first: bool = False
    """Give it windows by channels by samples, as a convolution takes them."""
    stateful: bool = False
    """The model remembers earlier windows, and so is given those of one stream and one twin, in order."""
    missing: Literal["nan", "zero", "hold"] = "nan"
    """What it gets for a missing value. `hold` is the last one present in the window."""
    output: Output | None = None
    """Probabilities from a callable or a server, and logits from torch and ONNX, by default."""
    threshold: float | None = None
    """A score above this is the second class."""
    false_alarm_rate: float | None = Field(None, gt=0, lt=1)
    """In place of `threshold`: the share of the normal windows of `clean_data` that are to be above it."""
    clean_data: Patterns = ()
    """Runs or files."""
    scale: dict[str, float] | None = None
    """Each channel's normalised unit, for attacks with `unit: model`."""

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        defaults: dict[str, Any] = {}
        if (data.get("output") in ("score", "outlier") or "sklearn" in data) and "classes" not in data:
            defaults |= {"classes": [NORMAL, "alarm"], "truth": {"*": "alarm"}}
        if "window" not in data and "rate_hz" not in data:
            defaults |= {"window": 1, "rate_hz": LEAST_RATE_HZ, "any_rate": True}
        return defaults | data

    @field_validator("server")
    @classmethod
    def _names_a_model(cls, url: str | None) -> str | None:
        if url is None:
            return None
        url = url.rstrip("/")
        parts = split_url(url, SERVER_SCHEMES)
        is_sendable = re.fullmatch(r"[!-~]+", url)
        if not (is_sendable and _MODEL_PATH.search(parts.path)):
            raise ValueError("it should look like http://HOST:8080/v2/models/NAME, which /versions/VERSION may follow")
        return url

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            raise ValueError("give one of `callable`, `torch`, `onnx`, `sklearn` and `server`")
        for key in OF_A_SERVER:
            if key in self.model_fields_set and not self.server:
                raise wrong(key, "goes with `server`")
        if self.weights and not self.torch:
            raise wrong("weights", "goes with `torch`")
        if self.fitted_as and (not self.sklearn or len(self.fitted_as) != len(self.classes)):
            raise wrong("fitted_as", "goes with `sklearn`, and has a label for each of `classes`")
        if self.stateful and not (self.callable or self.torch):
            raise wrong("stateful", "goes with `callable` or `torch`")
        if self.scale and (self.scale.keys() != self.channels.keys() or min(self.scale.values()) <= 0):
            raise wrong("scale", "needs a size above 0 for each channel")
        return self

    @model_validator(mode="after")
    def _has_one_threshold(self) -> Self:
        given = [key for key in ("threshold", "false_alarm_rate") if getattr(self, key) is not None]
        if given and self.output != "score":
            raise wrong(given[0], "goes with `output: score`")
        if self.output == "score" and len(given) != 1:
            raise wrong("output", "a score needs either a `threshold`, or a `false_alarm_rate` with `clean_data`")
        if bool(self.clean_data) != (self.false_alarm_rate is not None):
            raise wrong(given[-1] if given else "clean_data", "`false_alarm_rate` and `clean_data` go together")
        if self.output in ("score", "outlier") and len(self.classes) != 2:
            raise wrong("classes", f"with `output: {self.output}` there are two classes")
        return self

    def saved_files(self, folder: Path) -> list[Path]:
        """The files that it loads, other than code."""
        if self.sklearn and ":" not in self.sklearn:
            return [folder / Path(self.sklearn).expanduser()]
        return [file for file in (self.onnx, self.weights) if file]

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape in which the model is given one window."""
        if self.flatten or self.sklearn:
            return (self.window * len(self.channels),)
        if self.channels_first:
            return len(self.channels), self.window
        return self.window, len(self.channels)

    @property
    def version_in_url(self) -> str | None:
        found = _MODEL_PATH.search(self.server or "")
        return found["version"] if found else None

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)
