"""Detectors and attacks that a Python program gives as objects, turned into the references that files hold."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gridbench.core.errors import BadInput
from gridbench.hosting import objects
from gridbench.models import files

# What `--detector` takes; or by each detector's name, a model's path, what its YAML file would hold, or an object.
GivenDetectors = Sequence[str] | Mapping[str, Any]
GivenGuards = Sequence[str] | Mapping[str, int]  # what `--guard` takes, or the liars by each detector's name


def with_references(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a bench or a drill file would hold, in place of a dictionary that may hold objects."""
    data = dict(data)
    for key in ("bench", "shadow"):
        if isinstance(data.get(key), Mapping):
            data[key] = with_references(data[key])
    if isinstance(data.get("detectors"), Mapping):
        data["detectors"] = {name: _with_model(str(name), entry) for name, entry in data["detectors"].items()}
    if isinstance(data.get("timeline"), list | tuple):
        data["timeline"] = [_with_attack(step) for step in data["timeline"]]
    return data


def as_swaps(detectors: GivenDetectors, models: Mapping[str, str]) -> Any:
    """Return NAME=MODEL for each. An object alone reads and says what the one of `models` that it replaces does."""
    if not isinstance(detectors, Mapping):
        return detectors
    return [f"{name}={_model_reference(name, model, models.get(name))}" for name, model in detectors.items()]


def as_guards(guards: GivenGuards) -> Any:
    """Return NAME=LIARS for each."""
    return [f"{name}={liars}" for name, liars in guards.items()] if isinstance(guards, Mapping) else guards


def _with_model(name: str, entry: Any) -> Any:
    if not isinstance(entry, Mapping) or not (isinstance(entry.get("model"), Mapping) or _is_code(entry.get("model"))):
        return entry
    return {**entry, "model": _model_reference(name, entry["model"], None)}


def _with_attack(step: Any) -> Any:
    if isinstance(step, Mapping) and callable(step.get("attack")):
        return {**step, "attack": objects.reference_to(step["attack"])}
    return step


def _is_code(model: object) -> bool:
    return callable(model) or hasattr(model, "fit")


def _model_reference(name: str, model: Any, replaced: str | None) -> str:
    if isinstance(model, str | Path):
        return str(model)
    if isinstance(model, Mapping):
        return files.reference_to(model, name)
    if not _is_code(model):
        raise BadInput(
            f"{name}: a model is a path, a dictionary, a function, a module or an estimator, not {model!r:.40}"
        )
    kind = "callable"
    if hasattr(model, "state_dict"):
        kind = "torch"
    elif hasattr(model, "fit"):
        kind = "sklearn"
    if replaced is None:
        raise BadInput(f"{name}: say what this model reads, as in {{'{kind}': model, 'channels': ..., 'classes': ...}}")
    return files.reference_to({kind: model, "like": replaced}, name)
