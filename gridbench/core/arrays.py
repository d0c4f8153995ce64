"""The types of the arrays that all parts pass on, and small helpers for them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Complex = NDArray[np.complex128]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_] | Any  # Any, because NumPy types its reductions as scalars too
Labels = NDArray[np.object_]


def distinct(texts: Sequence[str]) -> tuple[list[str], Ints]:
    """In the order in which they first come, and for each text its place among them."""
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    if len(places) == 1:
        return list(places), np.zeros(len(texts), np.int64)
    return list(places), np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def finite(value: float) -> float | None:
    """JSON has no NaN: what cannot be known is null."""
    return float(value) if math.isfinite(value) else None


def grown(array: NDArray[Any], rows: int, fill: object) -> NDArray[Any]:
    """`array` with at least `rows` rows. It doubles, because streams appear one by one."""
    if rows <= len(array):
        return array
    extra = np.full((max(rows, 2 * len(array)) - len(array), *array.shape[1:]), fill, array.dtype)
    return np.concatenate([array, extra])


def differs(first: Floats, second: Floats) -> Flags:
    """Where two arrays differ. A missing value differs from any number, and not from another that is missing."""
    return (first != second) & ~(np.isnan(first) & np.isnan(second))
