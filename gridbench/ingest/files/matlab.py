"""MATLAB files up to version 7: vectors, matrices and structs of them."""

import io
import math
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.core.errors import BadInput
from gridbench.ingest.files.cells import MAX_COLUMNS, check_cells, read_bytes


def read_matlab(path: Path) -> tuple[list[tuple[str, Any]], list[str]]:
    """Each column's title and its floats, and the names of all else that the file holds."""
    # A damaged byte can crash SciPy's reader outright, so it runs in a process of its own.
    command = [sys.executable, "-P", "-m", __name__, str(path)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode == BadInput.exit_code:
        raise BadInput(done.stdout.decode(errors="surrogateescape"))
    if done.returncode:
        raise _damaged(path)
    with np.load(io.BytesIO(done.stdout)) as arrays:
        return list(zip(arrays["titles"].tolist(), arrays["columns"], strict=True)), arrays["others"].tolist()


def _damaged(path: Path) -> BadInput:
    return BadInput(f"{path}: not a MATLAB file, or one that is damaged or cut short; save it with -v7")


def _write_columns(path: Path) -> None:
    """Answer `read_matlab` from the child process."""
    try:
        columns, others = _load(path)
    except BadInput as error:
        sys.stdout.buffer.write(str(error).encode(errors="surrogateescape"))
        sys.exit(error.exit_code)
    answer = io.BytesIO()
    np.savez(answer, titles=[title for title, _ in columns], columns=[values for _, values in columns], others=others)
    sys.stdout.buffer.write(answer.getbuffer())


def _load(path: Path) -> tuple[list[tuple[str, Any]], list[str]]:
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
        raise _damaged(path) from None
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
    if isinstance(value, dict) and {"values", "label"} <= value.keys():  # a signal of Simulink
        yield value["label"] if isinstance(value["label"], str) else f"{name}.values", value["values"]
    elif isinstance(value, dict):
        for key, part in value.items():
            unit = " (s)" if key == "time" and "signals" in value else ""  # Simulink's structure with time
            yield from _parts(f"{name}.{key}{unit}", part)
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


if __name__ == "__main__":
    _write_columns(Path(sys.argv[1]))
