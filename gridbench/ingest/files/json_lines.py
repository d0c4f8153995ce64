"""JSON Lines, and JSON files that hold one list of records."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.core.errors import BadInput
from gridbench.ingest.files.cells import MAX_COLUMNS, check_cells, decoded, read_lines
from gridbench.ingest.files.numbers import Typed


class _Record(tuple[tuple[str, Any], ...]):
    """The pairs within braces. A dictionary would keep only the last of those that have one key."""


def read_json_lines(path: Path, encoding: str | None) -> tuple[list[tuple[str, Any]], list[int]]:
    """Each column's title with its floats or its text, and each row's line. Nested keys are joined by dots."""
    columns: dict[tuple[str, int], dict[int, Any]] = {}  # by the title, and by how often a record has had it
    lines: list[int] = []
    for line, record in _records(path, encoding):
        if not isinstance(record, _Record):
            raise BadInput(f"{path}, line {line}: expected a record in braces")
        seen: dict[str, int] = {}
        for title, value in _flattened(record, ""):
            seen[title] = seen.get(title, 0) + 1
            if value is not None:
                columns.setdefault((title, seen[title]), {})[len(lines)] = value
        lines.append(line)
        if len(columns) > MAX_COLUMNS:
            raise BadInput(f"{path}, line {line}: more than the limit of {MAX_COLUMNS:,} columns")
    if not columns:
        raise BadInput(f"{path}: holds no rows of numbers")
    check_cells(path, len(lines) * len(columns))
    return [(_text(title), _column(cells, len(lines))) for (title, _), cells in columns.items()], lines


def _records(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    text = decoded(path, read_lines(path, encoding))
    decoder = json.JSONDecoder(parse_int=float, object_pairs_hook=_Record)
    is_one_list = text.lstrip().startswith("[")
    for line, part in enumerate([text] if is_one_list else text.split("\n"), start=1):
        try:
            parsed = decoder.decode(part) if part.strip() else []
        except json.JSONDecodeError as error:
            place = f"line {line + error.lineno - 1}"
            raise BadInput(f"{path}, {place}: not valid JSON from character {error.colno} on") from None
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
        if isinstance(value, _Record | list):
            parts = value if isinstance(value, _Record) else enumerate(value)
            pending += reversed([(f"{title}.{key}" if title else str(key), part) for key, part in parts])
        else:
            yield title, value


def _text(value: str) -> str:
    return value.strip().encode(errors="replace").decode()  # JSON can spell half a character


def _column(cells: dict[int, Any], rows: int) -> Any:
    if any(isinstance(value, str) for value in cells.values()):
        column = np.full(rows, "", object)
        column[list(cells)] = [
            _text(value) if isinstance(value, str) else Typed(float(value)) for value in cells.values()
        ]
        return column
    numbers = np.full(rows, np.nan)
    numbers[list(cells)] = list(cells.values())
    return numbers
