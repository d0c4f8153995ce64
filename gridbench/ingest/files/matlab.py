"""MATLAB files up to version 7: vectors, matrices and structs of them."""

import io
import math
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gridbench.core.errors import BadInput
from gridbench.ingest.files.cells import MAX_COLUMNS, check_cells, read_bytes
from gridbench.ingest.files.options import ask
from gridbench.ingest.files.table import bare
from gridbench.ingest.files.times import is_name_of_time


class _Variable(NamedTuple):
    title: str
    values: Any
    clock: str  # the title of the time in its struct, or in the nearest around it; empty if there is none


def read_matlab(path: Path, time_column: str | None) -> tuple[list[tuple[str, Any]], list[str]]:
    """Each column's title and its floats, and remarks on all else that the file holds."""
    # A damaged byte can crash SciPy's reader outright, so it runs in a process of its own.
    command = [sys.executable, "-P", "-m", __name__, str(path)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode == BadInput.exit_code:
        raise BadInput(done.stdout.decode(errors="surrogateescape"))
    if done.returncode:
        raise _damaged(path)
    with np.load(io.BytesIO(done.stdout)) as arrays:
        columns = list(map(_Variable, arrays["titles"].tolist(), arrays["columns"], arrays["clocks"].tolist()))
        others = arrays["others"].tolist()
    remarks = [f"These are no series of real numbers as long as the rest: {', '.join(others)}."] if others else []
    foreign = _foreign_clocks(columns, time_column)
    for clock in foreign:
        titles = ", ".join(one.title for one in columns if one.clock == clock)
        remarks.append(f"These have other times, and are left out: {titles}. For them, {ask('time_column', clock)}.")
    return [(one.title, one.values) for one in columns if one.clock not in foreign], remarks


def _foreign_clocks(columns: list[_Variable], time_column: str | None) -> list[str]:
    """Name the structs' times that differ from the chosen one, or else from the first."""
    clocks = {one.title: one.values for one in columns if one.title == one.clock}
    wanted = (time_column or "").casefold()
    chosen = [one.clock for one in columns if one.clock in clocks and wanted in (one.title.casefold(), bare(one.title))]
    own = [*chosen, *clocks]
    return [title for title, values in clocks.items() if not np.array_equal(values, clocks[own[0]])]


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
    titles, values, clocks = zip(*columns, strict=True)
    np.savez(answer, titles=titles, columns=values, clocks=clocks, others=others)
    sys.stdout.buffer.write(answer.getbuffer())


def _load(path: Path) -> tuple[list[_Variable], list[str]]:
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
    variables = {name: value for name, value in variables.items() if name[:2] != "__"}
    clock = _time_among(variables)
    found = [part for name, value in variables.items() for part in _parts(name, value, clock)]
    arrays = [one for one in found if _is_series(one.values)]
    if not arrays:
        raise BadInput(f"{path}: holds no array of real numbers; save a timeseries or a table as plain arrays")
    lengths = Counter(max(one.values.shape) for one in arrays)
    rows = max(lengths, key=lambda length: (length * lengths[length], length))
    columns = [column for one in arrays if rows in one.values.shape for column in _columns(one, rows)]
    if len(columns) > MAX_COLUMNS:
        raise BadInput(f"{path}: more than the limit of {MAX_COLUMNS:,} columns")
    return columns, [name for name, value, _ in found if not _is_series(value) or rows not in value.shape]


def _parts(name: str, value: Any, clock: str) -> Iterator[_Variable]:
    if isinstance(value, dict) and {"values", "label"} <= value.keys():  # a signal of Simulink
        yield _Variable(value["label"] if isinstance(value["label"], str) else f"{name}.values", value["values"], clock)
    elif isinstance(value, dict):
        titles = {key: f"{name}.{key}" for key in value}
        if {"time", "signals"} <= value.keys():  # Simulink's structure with time
            titles["time"] += " (s)"
        clock = titles.get(_time_among(value), clock)
        for key, part in value.items():
            yield from _parts(titles[key], part, clock)
    elif isinstance(value, list):
        for number, part in enumerate(value, start=1):
            yield from _parts(f"{name}{number}", part, clock)
    else:
        yield _Variable(name, value, clock)


def _time_among(fields: dict[str, Any]) -> str:
    """Name the field that has the name of a time and never runs back, if there is one."""
    named = (key for key, value in fields.items() if is_name_of_time(key) and _is_series(value) and value.ndim == 1)
    return next((key for key in named if (fields[key][1:] >= fields[key][:-1]).all()), "")


def _is_series(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim in (1, 2) and value.size > 1


def _columns(variable: _Variable, rows: int) -> list[_Variable]:
    name, array, clock = variable
    if array.ndim == 1:
        return [_Variable(name, array.astype(np.float64), clock)]
    columns = (array.T if len(array) == rows else array).astype(np.float64)
    return [_Variable(f"{name}_{number}", column, clock) for number, column in enumerate(columns, start=1)]


if __name__ == "__main__":
    _write_columns(Path(sys.argv[1]))
