"""Reads what a user's model returns. What does not fit its file is refused, with the setting that would make it fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gridbench.core.arrays import Floats, Ints
from gridbench.core.errors import unknown
from gridbench.core.labels import NORMAL, as_label
from gridbench.core.streams import LARGEST_READING
from gridbench.models.detectors.own.settings import Output
from gridbench.models.detectors.sessions import Assessment, DetectorFailed
from gridbench.models.functions import softmax

ROUNDING = 1e-4
AS_A_SCORE = "`output: score` and a `threshold`"


class DoesNotFit(DetectorFailed):
    pass


def first_output(answer: Any, count: int, window: int) -> Any:
    """As an array or a tensor. A recurrent net may add its state, and answer for each sample."""
    if isinstance(answer, tuple) and answer and tuple(getattr(answer[0], "shape", ()))[:1] == (count,):
        answer = answer[0]
    answer = answer if hasattr(answer, "detach") else np.asarray(answer)
    if len(answer.shape) == 3 and tuple(answer.shape[:2]) == (count, window):
        answer = answer[:, -1]
    return answer


def as_rows(answer: Any, count: int) -> Any:
    if not answer.size or (count > 1 and tuple(answer.shape[:1]) != (count,)):
        raise DoesNotFit(f"for {count} windows it returned the shape {tuple(answer.shape)}, and not a row for each")
    return answer.reshape(count, -1)


def places_of(own_classes: Sequence[Any], classes: Sequence[str]) -> Ints:
    """Where an estimator's `classes_` are among those of the file: by their names, or else by their order."""
    labels = [as_label(name) for name in classes]
    named = [labels.index(as_label(str(own))) if as_label(str(own)) in labels else None for own in own_classes]
    if None not in named:
        return np.array(named)
    if len(own_classes) == len(classes) and all(found in (None, place) for place, found in enumerate(named)):
        return np.arange(len(classes))
    if set(own_classes) <= set(range(len(classes))):
        return np.array(own_classes, int)
    raise DoesNotFit(f"its own classes are {', '.join(map(str, own_classes))}; give one for each, in that order")


@dataclass
class OutputReader:
    classes: tuple[str, ...]
    output: Output
    is_told: bool  # the file names its `output`
    threshold: float = np.nan
    places: Ints | None = None  # of the model's columns among the classes

    def read(self, answer: Any) -> Assessment:
        """`answer` has a row for each window."""
        if answer.shape[1] > 1:
            return Assessment(self._of_columns(answer))
        answer = answer[:, 0]
        if self.output == "score":
            scores = np.clip(answer.astype(np.float64), -LARGEST_READING, LARGEST_READING)
            return Assessment(_of_logit(np.arcsinh((scores - self.threshold) / self.spread)), score=scores)
        if self.output == "outlier":
            if not np.isin(answer, (1, -1)).all():
                raise DoesNotFit(f"with `output: outlier` it must return 1 or -1; for a score, give {AS_A_SCORE}")
            return Assessment(((answer == 1)[:, None] == (np.array(self.classes) == NORMAL)).astype(np.float64))
        if answer.dtype.kind != "f" or len(self.classes) > 2:
            return Assessment(self._of_classes(answer))
        return Assessment(self._of_one_number(answer.astype(np.float64)))

    @property
    def spread(self) -> float:
        """Attacks follow a score through probabilities, which must not level off near its threshold."""
        return abs(self.threshold) or 1.0

    def _of_columns(self, answer: Any) -> Floats:
        columns = answer.shape[1]
        if self.output in ("score", "outlier"):
            raise DoesNotFit(f"it returns {columns} numbers for each window, and `output: {self.output}` takes one")
        if columns != len(self.classes if self.places is None else self.places):
            raise DoesNotFit(f"it returns {columns} numbers for each window, but `classes` has {len(self.classes)}")
        scores = answer.astype(np.float64)
        is_beyond = _is_no_probability(scores).any(axis=1, keepdims=True)
        if is_beyond.any() and self.output == "probabilities" and self.is_told:
            raise DoesNotFit("it returns numbers that are no probabilities; give `output: logits`")
        with np.errstate(invalid="ignore"):
            scores = np.where(is_beyond | (self.output == "logits"), softmax(scores, axis=1), scores)
        if self.places is None:
            return scores
        probabilities = np.zeros((len(scores), len(self.classes)))
        probabilities[:, self.places] = scores
        return probabilities

    def _of_one_number(self, answer: Floats) -> Floats:
        if self.output == "logits":
            return _of_logit(answer)
        if (beyond := answer[_is_no_probability(answer)]).size:
            _refuse_outlier(answer)
            raise DoesNotFit(
                f"it returned {beyond[0]:.4g}, which is no probability; add {AS_A_SCORE}, or `output: logits`"
            )
        return np.stack([1 - answer, answer], axis=1)

    def _of_classes(self, answer: Any) -> Floats:
        """By name or by number."""
        is_absent = np.isnan(answer) if answer.dtype.kind == "f" else np.zeros(len(answer), bool)
        if answer.dtype.kind in "OU":
            known = answer[:, None] == np.array(self.classes)
        else:
            known = answer[:, None] == np.arange(len(self.classes))
        if (strangers := answer[~known.any(axis=1) & ~is_absent]).size:
            if answer.dtype.kind in "OU":
                raise DoesNotFit(f"it returned an {unknown('class', strangers[0], self.classes)}")
            _refuse_outlier(answer)
            raise DoesNotFit(
                f"it returned {strangers[0]:.4g}, but its `classes` are numbered from 0 to {len(self.classes) - 1}; "
                f"for a score, add {AS_A_SCORE}"
            )
        return np.where(is_absent[:, None], np.nan, known)


def _of_logit(logit: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return softmax(np.stack([0 * logit, logit], axis=1), axis=1)


def _is_no_probability(numbers: Floats) -> Any:
    return (numbers < -ROUNDING) | (numbers > 1 + ROUNDING)


def _refuse_outlier(answer: Any) -> None:
    if np.isin(answer, (1, -1)).all():
        raise DoesNotFit("it returned -1; if that marks an outlier and 1 is normal, add `output: outlier`")
