"""`kind: python`"""

import inspect
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from gridbench.core.errors import BadInput
from gridbench.core.plugins import load_object
from gridbench.core.settings import Document, Name, Rate, Settings, wrong
from gridbench.core.streams import MAX_CHANNELS, Group
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.sources.python import OwnSource, PythonSource
from gridbench.links.link import Link, LinkSettings
from gridbench.sim.plants.description import channels_of


class _DeclaredSamples(Settings):
    """What a user's class says of its samples."""

    channels: dict[Name, str] = Field(min_length=1, max_length=MAX_CHANNELS)
    rate_hz: Rate
    nominal_hz: float | None = Field(None, gt=0)


class PythonLinkSettings(LinkSettings):
    if_silent: ClassVar[str] = "its `readings` yields nothing"
    python: str
    """A subclass of gridbench.OwnSource, as module:Class. The module may lie beside this file."""
    settings: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    """The keyword arguments with which the class is made."""

    @field_validator("python")
    @classmethod
    def _found(cls, reference: str, info: ValidationInfo) -> str:
        try:
            kind, from_any_folder = load_object(reference, Path((info.context or {}).get("folder", ".")))
        except BadInput as refusal:
            raise ValueError(str(refusal)) from None
        if not (isinstance(kind, type) and issubclass(kind, OwnSource)):
            raise ValueError(f"{reference} must be a subclass of gridbench.OwnSource")
        if kind.readings is OwnSource.readings:
            raise ValueError(f"{reference} needs a method `readings`, which yields its samples")
        return from_any_folder

    @model_validator(mode="after")
    def _has_one_end(self) -> Self:
        for key in ("url", "emulate", "keep_raw"):
            if getattr(self, key):
                raise wrong(key, "a source of your own has no such setting; its class takes what is under `settings`")
        return self

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> "PythonLink":
        kind, _ = load_object(self.python, Path())
        given = {key: getattr(kind, key) for key in _DeclaredSamples.model_fields if hasattr(kind, key)}
        declared = Document(given, f"the class {kind.__name__}").parse(_DeclaredSamples)
        try:
            inspect.signature(kind).bind(**self.settings)
        except TypeError:
            takes = ", ".join(inspect.signature(kind).parameters) or "none"
            raise BadInput(f"`settings` does not fit the arguments of {kind.__name__}, which takes {takes}") from None
        group = Group(name, channels_of(declared.channels), declared.rate_hz, declared.nominal_hz, [name])
        return PythonLink(PythonSource(inbox, group, kind, self.settings), None, rng)


class PythonLink(Link):
    def wire_directly(self) -> None:
        raise BadInput(f"{self.source.name} is not emulated, so it cannot run in virtual time")

    def open(self, services: ExitStack) -> str:
        return self.source.name  # its class knows where to connect
