"""MATLAB files up to version 7: vectors, matrices and structs of them."""

import io
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.errors import BadInput
from gridbench.ingest.files.cells import MAX_COLUMNS, check_cells, read_bytes


def read_matlab(path: Path) -> tuple[list[tuple[str, Any]], list[str]]:
    """Each column's title and its floats, and the names of all else that the file holds."""
    from scipy import io as matlab  # a slow import that most files never need

    data = read_bytes(path)
    try:
        check_cells(path, sum(math.prod(shape) for _, shape, _ in matlab.whosmat(io.BytesIO(data))))
        variables = matlab.loadmat(io.BytesIO(data), simplify_cells=True)
    except BadInput:
        raise
    except NotImplementedError:
        raise BadInput(f"{path}: MATLAB's version 7.3 is not read; save it with -v7") from None
    except Exception:  # its errors share no base class
        raise BadInput(f"{path}: not a MATLAB file, or one that is damaged or cut short; save it with -v7") from None
    found = [part for name, value in variables.items() if name[:2] != "__" for part in _parts(name, value)]
    arrays = [(name, value) for name, value in found if _is_series(value)]
    if not arrays:
        raise BadInput(f"{path}: holds no array of real numbers; save a timeseries or a table as plain arrays")
    lengths = Counter(max(array.shape) for _, array in arrays)
    rows = max(lengths, key=lambda length: (length * lengths[length], length))
    columns = [column for name, array in arrays if rows in array.shape for column in _columns(name, array, rows)]
    if len(columns) > MAX_COLUMNS:
        raise BadInput(f"{path}: more than the limit of {MAX_COLUMNS:,} columns")
    return columns, [name for name, value in found if not _is_series(value) or rows not in value.shape]


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and "values" in value and isinstance(value.get("label"), str):  # a signal of Simulink
        yield value["label"], value["values"]
    elif isinstance(value, dict):
        for key, part in value.items():
            yield from _parts(f"{name}.{key}", part)
    elif isinstance(value, list):
        for number, part in enumerate(value, start=1):
            yield from _parts(f"{name}{number}", part)
    else:
        yield name, value


def _is_series(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim in (1, 2) and value.size > 1


def _columns(name: str, array: Any, rows: int) -> list[tuple[str, Any]]:
    if array.ndim == 1:
        return [(name, array.astype(np.float64))]
    columns = array.T if len(array) == rows else array
    return [(f"{name}_{number}", column.astype(np.float64)) for number, column in enumerate(columns, start=1)]
