"""A template in which any value can be a distribution or a weighted choice, and the branches that it has."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, model_validator
from scipy.special import ndtri

from gridbench.core.settings import Document, Name, Offset, Place, Settings, wrong

MAX_BRANCHES, MAX_INPUTS = 64, 20
_KINDS = ("uniform", "loguniform", "normal", "integer", "choice")


class Option(NamedTuple):
    key: Any  # where it stands in `choice`
    name: str
    chance: float


class Uncertain(Settings):
    name: Name | None = None
    """Names the input in the report."""
    uniform: tuple[Offset, Offset] | None = None
    """The lowest and the highest value of a uniform distribution."""
    loguniform: tuple[Offset, Offset] | None = None
    """The lowest and the highest value of a distribution that is uniform in the logarithm."""
    normal: tuple[Offset, Offset] | None = None
    """The distribution's mean and its standard deviation."""
    integer: tuple[int, int] | None = None
    """The lowest and the highest whole number."""
    choice: dict[Any, Any] | list[Any] | None = Field(None, min_length=1)
    """The options, or names for them with the options."""
    weights: tuple[Annotated[float, Field(gt=0)], ...] | None = None
    """How likely each option of `choice` is, relative to the others."""
    branch: bool = True
    """Each option is a branch of the probability tree, with a surrogate of its own. If not, it is just chance."""

    @model_validator(mode="after")
    def _valid(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"give one of {', '.join(_KINDS)}")
        for kind, floor in (("uniform", -math.inf), ("loguniform", 0), ("integer", -math.inf)):
            ends = getattr(self, kind)
            if ends and not floor < ends[0] < ends[1]:
                raise wrong(kind, "needs its lower end first, and for loguniform one above 0")
        if self.normal and self.normal[1] <= 0:
            raise wrong("normal", "needs a mean and a standard deviation above 0")
        if self.weights and len(self.weights) != len(self.choice or ()):
            raise wrong("weights", "needs one weight for each option of `choice`")
        return self

    def options(self) -> list[Option]:
        if isinstance(self.choice, dict):
            names = {key: str(key) for key in self.choice}
        else:
            names = {index: str(option)[:40] for index, option in enumerate(self.choice or ())}
        weights = self.weights or [1.0] * len(names)
        return [Option(key, names[key], weight / sum(weights)) for key, weight in zip(names, weights, strict=True)]

    def at(self, quantile: float) -> Any:
        """The value, or for a choice the option's key, below which that share of the probability lies."""
        if self.uniform:
            low, high = self.uniform
            return low + quantile * (high - low)
        if self.loguniform:
            low, high = self.loguniform
            return low * (high / low) ** quantile
        if self.normal:
            mean, deviation = self.normal
            return mean + deviation * float(ndtri(min(max(quantile, 1e-9), 1 - 1e-9)))
        if self.integer:
            first, last = self.integer
            return min(first + int(quantile * (last - first + 1)), last)
        reached = 0.0
        for option in self.options():
            reached += option.chance
            if quantile < reached:
                break
        return option.key


@dataclass(frozen=True)
class CampaignBranch:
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

    @property
    def numeric_columns(self) -> list[int]:
        return [list(self.inputs).index(name) for name in self.numeric]

    def values(self, quantiles: Any) -> dict[str, Any]:
        return {
            name: uncertain.at(float(q)) for (name, uncertain), q in zip(self.inputs.items(), quantiles, strict=True)
        }


class Template:
    """Inputs with one name are one input, wherever they stand. Without a name, an input is named after its place."""

    def __init__(self, document: Document, keys: tuple[str, ...]) -> None:
        self._document, self._keys = document, keys
        self.branches = list(itertools.islice(self._branches(CampaignBranch({}, {}, 1.0, {})), MAX_BRANCHES + 1))
        if len(self.branches) > MAX_BRANCHES:
            raise document.error((), f"the choices make more than {MAX_BRANCHES} branches; give some `branch: false`")

    def fill(self, branch: CampaignBranch, quantiles: Any) -> dict[str, Any]:
        values = branch.picks | branch.values(quantiles)
        return {key: self._filled((key,), values) for key in self._keys}

    def in_words(self, place: Place) -> str | None:
        """The name of the input that stands there, if one does."""
        found = self._uncertain(place)
        return found[0] if found else None

    def _uncertain(self, place: Place) -> tuple[str, Uncertain] | None:
        node = self._document.at(place)
        if not (isinstance(node, dict) and node.keys() & set(_KINDS)):
            return None
        uncertain = self._document.parse(Uncertain, *place)
        return uncertain.name or self._name_of(place), uncertain

    def _name_of(self, place: Place) -> str:
        """Such as `offset of step 2`, or `the outcome's min`."""
        if place[0] == "outcome":
            return f"the outcome's {' '.join(map(str, place[1:]))}".removesuffix("'s ")
        keys = [str(key + 1) if isinstance(key, int) else key for key in place[1:] if key != "choice"]
        if keys[:1] != ["timeline"] or len(keys) < 2:
            return " of ".join(reversed(keys)) or "the drill"
        step = self._document.at(place[:3]) if isinstance(place[2], int) else None
        name = step.get("name") if isinstance(step, dict) and not step.keys() & set(_KINDS) else None
        return " of ".join([*reversed(keys[2:]), name if isinstance(name, str) else f"step {keys[1]}"])

    def _children(self, place: Place) -> list[Any]:
        node = self._document.at(place)
        if isinstance(node, dict):
            return list(node)
        return list(range(len(node))) if isinstance(node, list) else []

    def _open_inputs(self, place: Place, picks: Mapping[str, Any]) -> Iterator[tuple[str, Uncertain]]:
        """The inputs at or under a place that are still to be drawn, once these choices are made."""
        found = self._uncertain(place)
        if found is None:
            for child in self._children(place):
                yield from self._open_inputs((*place, child), picks)
            return
        name, uncertain = found
        keys = [option.key for option in uncertain.options()]
        if name in picks:
            if picks[name] not in keys:
                raise self._document.error(place, f"every choice named {name} needs the same options")
            keys = [picks[name]]
        else:
            yield name, uncertain
            if uncertain.branch:  # what lies under it counts only once it is picked
                return
        for key in keys:
            yield from self._open_inputs((*place, "choice", key), picks)

    def _branches(self, branch: CampaignBranch) -> Iterator[CampaignBranch]:
        found = [named for key in self._keys for named in self._open_inputs((key,), branch.picks)]
        # An input that stands in several places is defined by the first, and is drawn in the order of the last.
        definitions = dict(reversed(found))
        inputs = dict(reversed(definitions.items()))
        if len(inputs) > MAX_INPUTS:
            raise self._document.error((), f"a branch may have at most {MAX_INPUTS} inputs")
        name = next((name for name, uncertain in inputs.items() if uncertain.choice and uncertain.branch), None)
        if name is None:
            yield replace(branch, inputs=inputs)
            return
        for option in inputs[name].options():
            picks, labels = branch.picks | {name: option.key}, branch.labels | {name: option.name}
            yield from self._branches(CampaignBranch(picks, labels, branch.weight * option.chance, {}))

    def _filled(self, place: Place, values: Mapping[str, Any]) -> Any:
        if found := self._uncertain(place):
            name, uncertain = found
            return self._filled((*place, "choice", values[name]), values) if uncertain.choice else values[name]
        node = self._document.at(place)
        if isinstance(node, dict):
            return {key: self._filled((*place, key), values) for key in node}
        if isinstance(node, list):
            return [self._filled((*place, index), values) for index in range(len(node))]
        return node
