"""JSON Lines, and JSON files that hold one list of records."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.errors import BadInput
from gridbench.ingest.files.cells import MAX_COLUMNS, check_cells, read_text


def read_json_lines(path: Path) -> tuple[list[tuple[str, Any]], list[int]]:
    """Each column's title with its floats or its text, and each row's line. Nested keys are joined by dots."""
    columns: dict[str, dict[int, Any]] = {}
    lines: list[int] = []
    for line, record in _records(path):
        if not isinstance(record, dict):
            raise BadInput(f"{path}, line {line}: expected a record in braces")
        for title, value in _flattened(record, ""):
            columns.setdefault(title, {})[len(lines)] = value
        lines.append(line)
        if len(columns) > MAX_COLUMNS:
            raise BadInput(f"{path}, line {line}: more than the limit of {MAX_COLUMNS:,} columns")
    if not columns:
        raise BadInput(f"{path}: holds no rows of numbers")
    check_cells(path, len(lines) * len(columns))
    return [(title, _column(cells, len(lines))) for title, cells in columns.items()], lines


def _records(path: Path) -> Iterator[tuple[int, Any]]:
    text = read_text(path)
    is_one_list = text.lstrip().startswith("[")
    for line, part in enumerate([text] if is_one_list else text.split("\n"), start=1):
        try:
            parsed = json.loads(part, parse_int=float) if part.strip() else []
        except json.JSONDecodeError as error:
            raise BadInput(f"{path}, line {line + error.lineno - 1}: not valid JSON: {error.msg}") from None
        except RecursionError:
            raise BadInput(f"{path}, line {line}: nested too deeply") from None
        if is_one_list:
            yield from enumerate(parsed, start=1)
        elif part.strip():
            yield line, parsed


def _flattened(value: Any, title: str) -> Iterator[tuple[str, Any]]:
    pending = [(title, value)]
    while pending:
        title, value = pending.pop()
        if isinstance(value, dict | list):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            pending += reversed([(f"{title}.{key}" if title else str(key), part) for key, part in parts])
        elif value is not None:
            yield title, value


def _column(cells: dict[int, Any], rows: int) -> Any:
    if any(isinstance(value, str) for value in cells.values()):
        column = np.full(rows, "", object)
        column[list(cells)] = [
            value.strip() if isinstance(value, str) else repr(float(value)) for value in cells.values()
        ]
        return column
    numbers = np.full(rows, np.nan)
    numbers[list(cells)] = list(cells.values())
    return numbers
