"""A template in which any value can be a distribution or a weighted choice, and the branches that it has."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, model_validator
from scipy.special import ndtri

from gridbench.settings import Document, Name, Offset, Place, Settings, wrong

MAX_BRANCHES, MAX_INPUTS = 64, 20
_KINDS = ("uniform", "loguniform", "normal", "integer", "choice")


class Uncertain(Settings):
    name: Name | None = None
    uniform: tuple[Offset, Offset] | None = None
    loguniform: tuple[Offset, Offset] | None = None
    normal: tuple[Offset, Offset] | None = None
    """Its mean and its standard deviation."""
    integer: tuple[int, int] | None = None
    choice: dict[Any, Any] | list[Any] | None = Field(None, min_length=1)
    """The options, or names for them with the options."""
    weights: tuple[Annotated[float, Field(gt=0)], ...] | None = None
    branch: bool = True
    """Each option is a branch of the probability tree, with a surrogate of its own. If not, it is just chance."""

    @model_validator(mode="after")
    def _valid(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"give one of {', '.join(_KINDS)}")
        for kind in ("uniform", "loguniform", "integer"):
            if (ends := getattr(self, kind)) and not (0 if kind == "loguniform" else -math.inf) < ends[0] < ends[1]:
                raise wrong(kind, "needs its lower end first, and for loguniform one above 0")
        if self.normal and self.normal[1] <= 0:
            raise wrong("normal", "needs a mean and a standard deviation above 0")
        if self.weights and len(self.weights) != len(self.choice or ()):
            raise wrong("weights", "needs one weight for each option of `choice`")
        return self

    def options(self) -> list[tuple[Any, str, float]]:
        """Each option's key, its name and its probability."""
        choice = self.choice or []
        names = (
            {key: str(key) for key in choice}
            if isinstance(choice, dict)
            else {i: str(o)[:40] for i, o in enumerate(choice)}
        )
        weights = self.weights or [1.0] * len(names)
        return [(key, name, weight / sum(weights)) for (key, name), weight in zip(names.items(), weights, strict=True)]

    def at(self, quantile: float) -> Any:
        """The value, or for a choice the option's key, below which that share of the probability lies."""
        if self.uniform:
            return self.uniform[0] + quantile * (self.uniform[1] - self.uniform[0])
        if self.loguniform:
            return self.loguniform[0] * (self.loguniform[1] / self.loguniform[0]) ** quantile
        if self.normal:
            return self.normal[0] + self.normal[1] * float(ndtri(min(max(quantile, 1e-9), 1 - 1e-9)))
        if self.integer:
            return min(self.integer[0] + int(quantile * (self.integer[1] - self.integer[0] + 1)), self.integer[1])
        options = self.options()
        reached = itertools.accumulate(share for _, _, share in options)
        return next(
            (key for (key, _, _), total in zip(options, reached, strict=True) if quantile < total), options[-1][0]
        )


@dataclass(frozen=True)
class Branch:
    picks: dict[str, Any]  # for each choice on the way, the key of its option
    labels: dict[str, str]
    weight: float
    inputs: dict[str, Uncertain]  # what is still to be drawn

    @property
    def name(self) -> str:
        return ", ".join(f"{choice}: {label}" for choice, label in self.labels.items()) or "all"

    @property
    def numeric(self) -> list[str]:
        return [name for name, uncertain in self.inputs.items() if uncertain.choice is None]

    def values(self, quantiles: Any) -> dict[str, Any]:
        return {
            name: uncertain.at(float(q)) for (name, uncertain), q in zip(self.inputs.items(), quantiles, strict=True)
        }


class Template:
    """Inputs with one name are one input, wherever they stand. Without a name, an input is named after its place."""

    def __init__(self, document: Document, keys: tuple[str, ...]) -> None:
        self._document, self._keys = document, keys
        self.branches = list(itertools.islice(self._branches(Branch({}, {}, 1.0, {})), MAX_BRANCHES + 1))
        if len(self.branches) > MAX_BRANCHES:
            raise document.error((), f"the choices make more than {MAX_BRANCHES} branches; give some `branch: false`")

    def fill(self, branch: Branch, quantiles: Any) -> dict[str, Any]:
        values = branch.picks | branch.values(quantiles)
        return {key: self._filled((key,), values) for key in self._keys}

    def _uncertain(self, place: Place) -> tuple[str, Uncertain] | None:
        node = self._document.at(place)
        if not (isinstance(node, dict) and node.keys() & set(_KINDS)):
            return None
        uncertain = self._document.parse(Uncertain, *place)
        return uncertain.name or ".".join(map(str, place[1:] or place)), uncertain

    def _children(self, place: Place) -> list[Any]:
        node = self._document.at(place)
        return list(node) if isinstance(node, dict) else list(range(len(node))) if isinstance(node, list) else []

    def _found(self, place: Place, picks: Mapping[str, Any]) -> Iterator[tuple[str, Uncertain]]:
        if (found := self._uncertain(place)) is None:
            for child in self._children(place):
                yield from self._found((*place, child), picks)
            return
        name, uncertain = found
        keys = [key for key, _, _ in uncertain.options()]
        if name not in picks:
            yield found
        elif picks[name] not in keys:
            raise self._document.error(place, f"every choice named {name} needs the same options")
        for key in [picks[name]] if name in picks else [] if uncertain.branch else keys:
            yield from self._found((*place, "choice", key), picks)

    def _branches(self, branch: Branch) -> Iterator[Branch]:
        inputs = dict(reversed([found for key in self._keys for found in self._found((key,), branch.picks)]))
        inputs = dict(reversed(inputs.items()))
        if len(inputs) > MAX_INPUTS:
            raise self._document.error((), f"a branch may have at most {MAX_INPUTS} inputs")
        name = next((name for name, uncertain in inputs.items() if uncertain.choice and uncertain.branch), None)
        if name is None:
            yield Branch(branch.picks, branch.labels, branch.weight, inputs)
            return
        for key, label, share in inputs[name].options():
            yield from self._branches(
                Branch(branch.picks | {name: key}, branch.labels | {name: label}, branch.weight * share, {})
            )

    def _filled(self, place: Place, values: Mapping[str, Any]) -> Any:
        if found := self._uncertain(place):
            return self._filled((*place, "choice", values[found[0]]), values) if found[1].choice else values[found[0]]
        node = self._document.at(place)
        children = {key: self._filled((*place, key), values) for key in self._children(place)}
        return children if isinstance(node, dict) else list(children.values()) if isinstance(node, list) else node
