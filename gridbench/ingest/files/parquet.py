"""Parquet files, whose columns keep their types."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from gridbench.core.errors import BadInput
from gridbench.ingest.files.cells import MAX_BYTES, MAX_CELL_CHARS, MAX_CELLS, MAX_COLUMNS, check_rows, too_large

ALWAYS_READ_TEXTS, TEXTS_FOR_EACH_BYTE = 1_000_000, 10  # text is slow to understand, and packs without bound


def read_parquet(path: Path) -> list[tuple[str, Any]]:
    """Each column's title, and an array of floats, of times or of text."""
    try:
        schema = pyarrow.parquet.read_schema(path)
        if nested := [field.name for field in schema if pa.types.is_nested(field.type)]:
            raise BadInput(f"{path}: the column {nested[0]!r} holds lists or records, not single values")
        texts = [field.name for field in schema if not _is_typed(field.type)]
        file = pyarrow.parquet.ParquetFile(path, read_dictionary=texts)  # so that a repeated text is held once
        _check_size(path, file.metadata, len(texts))
        table = _stated_rows(file)
        titles = ["" if name.startswith("__index_level_") else name for name in table.column_names]
        return [(title, _array(path, title, column)) for title, column in zip(titles, table.columns, strict=True)]
    except (FileNotFoundError, PermissionError) as error:
        raise BadInput(f"{path}: {os.strerror(error.errno or 0)}") from None
    except (OSError, ValueError, OverflowError, pa.ArrowException):
        raise BadInput(f"{path}: not a Parquet file, or one that is damaged or cut short") from None


def _stated_rows(file: Any) -> Any:
    """Read the rows that the limits were checked for. A file that holds more or fewer is damaged."""
    batches, rows_left = [], file.metadata.num_rows
    for batch in file.iter_batches(batch_size=rows_left):
        batches.append(batch)
        rows_left -= len(batch)
        if rows_left < 0:
            break
    if rows_left:
        raise ValueError
    return pa.Table.from_batches(batches)


def _is_typed(kind: Any) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_timestamp
    return any(test(kind) for test in tests)


def _check_size(path: Path, metadata: Any, text_columns: int) -> None:
    check_rows(path, metadata.num_rows)
    if not metadata.num_rows or not metadata.num_columns:
        raise BadInput(f"{path}: holds no rows of numbers")
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    cells = metadata.num_rows * metadata.num_columns  # Arrow aborts if asked about a damaged column's own count
    if cells > MAX_CELLS or metadata.num_columns > MAX_COLUMNS:
        raise BadInput(f"{path}: more than the limit of {MAX_CELLS:,} cells or {MAX_COLUMNS:,} columns; split it")
    if sum(group.total_byte_size for group in groups) > MAX_BYTES:
        raise too_large(path)
    if metadata.num_rows * text_columns > max(ALWAYS_READ_TEXTS, TEXTS_FOR_EACH_BYTE * path.stat().st_size):
        raise BadInput(f"{path}: more than the limit of {TEXTS_FOR_EACH_BYTE} cells of text for each byte; split it")


def _array(path: Path, title: str, column: Any) -> Any:
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("ns", column.type.tz)).to_numpy()
    if _is_typed(column.type):
        return np.array(column.cast(pa.float64(), safe=False).to_numpy())
    return np.concatenate([_texts(path, title, chunk) for chunk in column.chunks])


def _texts(path: Path, title: str, chunk: Any) -> Any:
    if not pa.types.is_dictionary(chunk.type):
        chunk = chunk.cast(pa.string()).dictionary_encode()
    texts = [str(value).strip() for value in chunk.dictionary.to_pylist()]
    if max(map(len, texts), default=0) > MAX_CELL_CHARS:
        raise BadInput(f"{path}: a cell of {title!r} is longer than the limit of {MAX_CELL_CHARS:,} characters")
    return np.array([*texts, ""], object)[chunk.indices.cast(pa.int64()).fill_null(len(texts)).to_numpy()]
